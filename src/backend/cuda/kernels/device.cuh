/* What all CUDA kernels share. A launch serves a whole batch: blockIdx.y is the sample. */

#define INLINE static __device__ __forceinline__
/* Left to choose how many blocks share a multiprocessor, the assembler spills registers to fit one more. */
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 2)
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIV_CEIL(a, b) (((a) + (b) - 1) / (b))

#define THREAD ((int)threadIdx.x)
#define LANE (THREAD % 32)
#define WARP (THREAD / 32)
#define WARPS (THREADS / 32)

typedef int idx;
/* Every parameter is 8 bytes wide or made of such, so the host can lay them end to end. */
typedef long long wide;

/* A row of values for each sample. With a stride of 0, all share one. */
struct Rows {
    float *first;
    wide stride;
};

INLINE float *own(Rows rows) {
    float *row = rows.first + blockIdx.y * rows.stride;
#ifdef __CUDA_ARCH__
    /* If the compiler sees this sum, it repeats it within every address. */
    asm("" : "+l"(row));
    __builtin_assume(__isGlobal(row));
#endif
    return row;
}

/* Samples that the solver has finished with sit out its remaining launches. */
INLINE bool takes_part(Rows mask) { return !mask.first || *(const int *)own(mask); }

/* Calls visit(i) for each i below `count`, and for the last perhaps in several threads. With no branch among the calls,
 * the loads of up to `most` of them are under way at once. */
template <int count, int most, class Visit> INLINE void share_out(Visit visit) {
    constexpr int rounds = DIV_CEIL(count, THREADS), at_once = DIV_CEIL(rounds, DIV_CEIL(rounds, most));
    _Pragma("unroll at_once") for (int round = 0; round < rounds; round++) {
        const unsigned i = round * THREADS + THREAD;
        visit(count % THREADS && round == rounds - 1 ? MIN(i, count - 1u) : i);
    }
}

/* Over each `team` of neighbouring lanes. The whole warp must call it. */
template <int team = 32, class T> INLINE T warp_sum(T value) {
    UNROLLED for (int across = team / 2; across; across /= 2) value += __shfl_xor_sync(0xffffffff, value, across);
    return value;
}

/* Every thread must call it, and every thread gets the sum. */
INLINE double block_sum(double value) {
    __shared__ double of_warp[WARPS];
    value = warp_sum(value);
    __syncthreads();
    if (LANE == 0) of_warp[WARP] = value;
    __syncthreads();
    double total = 0;
    for (int warp = 0; warp < WARPS; warp++) total += of_warp[warp];
    return total;
}

/* True in whichever of a sample's `blocks` ends last, which then sees what all the others wrote. It adds up their
 * parts in a fixed order, so a sum needs neither a second launch nor atomic additions. `ticket` returns to 0. */
INLINE bool is_last_block(float *ticket, unsigned blocks) {
    __shared__ bool is_last;
    __syncthreads();
    if (THREAD == 0) {
        /* The barriers extend this thread's release and acquire to its block. */
        unsigned before;
#if __CUDA_ARCH__ >= 700
        asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(ticket), "r"(blocks - 1) : "memory");
#else
        __threadfence(), before = atomicInc((unsigned *)ticket, blocks - 1), __threadfence();
#endif
        is_last = before == blocks - 1;
    }
    __syncthreads();
    return is_last;
}

/* Expressions are templates: they give one value, or four neighbours from 16-byte loads. */
struct Quad {
    float lane[4];
    __device__ Quad() {}
    __device__ Quad(float x) : lane{x, x, x, x} {}
};
template <class vec> struct Lanes {};
template <bool is_wide> struct Run { typedef float vec; };
template <> struct Run<true> { typedef Quad vec; };
#define ONE Lanes<float>()
#define FOUR Lanes<Quad>()
#define FOUR_IF(is_wide) Lanes<typename Run<(is_wide) != 0>::vec>()

#define EACH_LANE(value)                                       \
    Quad result;                                               \
    UNROLLED for (int i = 0; i < 4; i++) result.lane[i] = value; \
    return result

INLINE Quad operator+(Quad a, Quad b) { EACH_LANE(a.lane[i] + b.lane[i]); }
INLINE Quad operator-(Quad a, Quad b) { EACH_LANE(a.lane[i] - b.lane[i]); }
INLINE Quad operator*(Quad a, Quad b) { EACH_LANE(a.lane[i] * b.lane[i]); }
INLINE Quad operator/(Quad a, Quad b) { EACH_LANE(a.lane[i] / b.lane[i]); }

INLINE float lane_of(float value, int) { return value; }
INLINE float lane_of(Quad value, int i) { return value.lane[i]; }
INLINE float unless(bool is_zero, float value) { return is_zero ? 0 : value; }
INLINE Quad unless(bool is_zero, Quad value) { EACH_LANE(is_zero ? 0 : value.lane[i]); }

INLINE float splat(float x) { return x; }
INLINE float unchanging(const float *from) { return *from; }
INLINE float load(const float *from, Lanes<float>) { return *from; }
INLINE void store(float *to, float value, Lanes<float>) { *to = value; }

INLINE Quad load(const float *from, Lanes<Quad>) {
    const float4 values = *(const float4 *)from;
    EACH_LANE(i == 0 ? values.x : i == 1 ? values.y : i == 2 ? values.z : values.w);
}

INLINE void store(float *to, Quad value, Lanes<Quad>) {
    *(float4 *)to = float4{value.lane[0], value.lane[1], value.lane[2], value.lane[3]};
}

/* For global memory, where the compiler would often split a plain store of four values. */
INLINE void store_globally(float *to, float value, Lanes<float>) { *to = value; }
INLINE void store_globally(float *to, Quad value, Lanes<Quad> n) {
#ifdef __CUDA_ARCH__
    __stwb((float4 *)to, float4{value.lane[0], value.lane[1], value.lane[2], value.lane[3]});
#else
    store(to, value, n);
#endif
}
