/* The part of CUDA C++ that the kernels use, for a host compiler. */

#include "host.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __builtin_assume(holds) ((holds) ? (void)0 : __builtin_trap())
#define __align__(bytes) __attribute__((aligned(bytes)))
/* A block's threads are fibres on one thread of the host. */
#define __shared__ static __thread
#define SHARED_PART(all, floats) (host->shared_end - (floats))

static __thread Host *host;
struct Index { unsigned x, y; };
#define threadIdx (Index{host->thread, 0})
#define blockIdx (Index{host->block_x, host->block_y})
#define gridDim (Index{host->blocks_x, host->blocks_y})

struct __align__(16) float4 { float x, y, z, w; };

/* <math.h> would take longer to parse than a kernel. */
extern "C" {
float fabsf(float), sqrtf(float), expf(float), logf(float), sinf(float), cosf(float), tanhf(float), exp2f(float);
float fmaxf(float, float), copysignf(float, float);
double fabs(double), round(double), sqrt(double), pow(double, double), fmax(double, double), fmin(double, double);
}

static inline void __syncthreads() { host->pause(host, AT_BARRIER); }
static inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

/* Gives what each lane of the warp has offered. */
static inline auto exchange(const void *value, unsigned bytes) {
    Host *const own = host;
    const auto offered = own->offered[own->turn % 2];
    __builtin_memcpy(offered[own->thread % 32], value, bytes);
    own->pause(own, AT_SHUFFLE);
    return offered;
}

template <class T> static inline T __shfl_xor_sync(unsigned, T value, int across) {
    const auto offered = exchange(&value, sizeof value);
    __builtin_memcpy(&value, offered[host->thread % 32 ^ across], sizeof value);
    return value;
}

static inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

/* What tensor_cores.cuh asks of PTX, as its manual defines it. TF32 rounds ties away from 0, and bfloat16 to even. */
static inline unsigned to_tf32(float x) { return x != x ? 0x7fffe000 : (__float_as_uint(x) + 0x1000) & ~0x1fffu; }
static inline unsigned to_bf16(float x) { return x != x ? 0x7fff : (__float_as_uint(x) + 0x7fff + (__float_as_uint(x) >> 16 & 1)) >> 16; }
static inline unsigned to_bf16_pair(float low, float high) { return to_bf16(high) << 16 | to_bf16(low); }

template <bool is_paired> static inline void mma(float (&sums)[4], const unsigned (&left)[4], const unsigned (&right)[2]) {
    const unsigned own[] = {left[0], left[1], left[2], left[3], right[0], right[1]};
    const auto lanes = exchange(own, sizeof own);
    for (int i = 0; i < 4; i++) {
        const int row = host->thread % 32 / 4 + i / 2 * 8, column = host->thread % 4 * 2 + i % 2;
        for (int k = 0; k < 8; k++) {
            const unsigned x = lanes[row % 8 * 4 + k % 4][row / 8 + k / 4 * 2], y = lanes[column * 4 + k % 4][4 + k / 4];
            const unsigned kept = is_paired ? 0xffff0000 : 0xffffe000;
            sums[i] += __uint_as_float(x & kept) * __uint_as_float(y & kept);
            if (is_paired) sums[i] += __uint_as_float(x << 16) * __uint_as_float(y << 16);
        }
    }
}

static inline unsigned atomicInc(unsigned *at, unsigned most) {
    unsigned old = __atomic_load_n(at, __ATOMIC_SEQ_CST);
    while (!__atomic_compare_exchange_n(at, &old, old >= most ? 0 : old + 1, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {}
    return old;
}

template <class Parameters> static inline void call(void (*kernel)(Parameters), const void *bytes) { kernel(*(const Parameters *)bytes); }
template <class Parameters> constexpr unsigned parameter_bytes(void (*)(Parameters)) { return sizeof(Parameters); }

#define ENTRY(kernel)                                                                                             \
    extern "C" const Entry kernel##_entry = {[](const void *bytes, Host *own) { host = own, call(kernel, bytes); }, \
                                             parameter_bytes(kernel), THREADS};
