/* Vectors of LANES floats, in the vector extensions that GCC and Clang share.
 * <immintrin.h> is left out: parsing it takes longer than compiling a kernel. */

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("nounroll")
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define UNROLLED _Pragma("GCC unroll 64")
#define ROLLED _Pragma("GCC unroll 1")
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIV_CEIL(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (DIV_CEIL(a, b) * (b))

typedef long idx;
typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int ivec __attribute__((vector_size(4 * LANES)));
typedef unsigned uvec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4)));

#if LANES == 16
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#elif LANES == 8
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#endif
#define LANE_OWN(i) (i)
#define LANE_EVEN(i) (2 * (i))
#define LANE_ODD(i) (2 * (i) + 1)
#define LANE_ZIP_LOW(i) ((i) / 2 + (i) % 2 * LANES)
#define LANE_ZIP_HIGH(i) (LANE_ZIP_LOW(i) + LANES / 2)
#define LANE_ACROSS_1(i) ((i) ^ 1)
#define LANE_ACROSS_2(i) ((i) ^ 2)
#define LANE_ACROSS_4(i) (((i) ^ 4) % LANES)
#define LANE_ACROSS_8(i) (((i) ^ 8) % LANES)
#define LANE_INDICES ((ivec){EACH_LANE(LANE_OWN)})

/* Runs a statement for each vector of `length` values: `i` is its start and `n` its live lanes. */
#define FOR_VECTORS(i, n, length, ...)                  \
    do {                                                \
        const idx whole_ = (length) & -LANES;           \
        for (idx i = 0; i < whole_; i += LANES) {       \
            const int n = LANES;                        \
            __VA_ARGS__;                                \
        }                                               \
        if (whole_ < (length)) {                        \
            const idx i = whole_;                       \
            const int n = (length) & (LANES - 1);       \
            __VA_ARGS__;                                \
        }                                               \
    } while (0)

INLINE vec splat(float x) { return x - (vec){0}; }

/* A value that this kernel does not write. Read as an int, it cannot alias the floats that are stored, so the
 * compiler lifts it, and all arithmetic on such values alone, out of loops. */
INLINE vec unchanging(const float *from) { return (vec)(*(const int *)from - (ivec){0}); }

/* Keeps the compiler from loading a value again for each of its uses. */
INLINE vec in_register(vec v) {
#ifdef __AVX512F__
    __asm__("" : "+v"(v));
#elif defined __AVX2__ && LANES == 8
    __asm__("" : "+x"(v));
#endif
    return v;
}

INLINE vec choose(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }

/* Zero beyond the first n lanes. */
INLINE vec keep(vec v, int n) { return n == LANES ? v : (vec)((LANE_INDICES < n) & (ivec)v); }

/* Given as the count of lanes, this turns any expression into prefetches of what it would read and write. */
#define SOON (-1)
/* How many cells ahead a kernel that STREAMS from memory asks for them. Blocks write several rows at once. */
#define READ_AHEAD 512
#define WRITE_AHEAD 2048

/* Loads and stores touch exactly n values: a caller's buffer may end after the last one. */
INLINE vec load(const float *from, int n) {
    if (n == LANES) return *(const unaligned_vec *)from;
    if (n == SOON) return __builtin_prefetch(from, 0, 2), (vec){0};
    if (__builtin_constant_p(n) && n == 1) return (vec){*from};
#if LANES == 16
    return __builtin_ia32_loadups512_mask(from, (vec){0}, (1u << n) - 1);
#elif LANES == 8
    return __builtin_ia32_maskloadps256((const vec *)from, LANE_INDICES < n);
#else
    vec v = {0};
    UNROLLED for (int lane = 0; lane < LANES - 1; lane++) v[lane] = lane < n ? from[lane] : 0;
    return v;
#endif
}

INLINE void store(float *to, vec v, int n) {
    if (n == LANES) *(unaligned_vec *)to = v;
    else if (n == SOON) __builtin_prefetch(to, 0, 2);
#if LANES == 16
    else if (__builtin_constant_p(n) && n == 1) *to = v[0];
    else __builtin_ia32_storeups512_mask(to, v, (1u << n) - 1);
#else
    else for (int lane = 0; lane < n; lane++) to[lane] = v[lane];
#endif
}

INLINE float sum_lanes(vec v) {
    if (LANES > 8) v += SHUFFLE(v, v, EACH_LANE(LANE_ACROSS_8));
    if (LANES > 4) v += SHUFFLE(v, v, EACH_LANE(LANE_ACROSS_4));
    v += SHUFFLE(v, v, EACH_LANE(LANE_ACROSS_2));
    v += SHUFFLE(v, v, EACH_LANE(LANE_ACROSS_1));
    return v[0];
}

INLINE vec alternate_lanes(vec a, vec b, int odd) {
    return odd ? SHUFFLE(a, b, EACH_LANE(LANE_ODD)) : SHUFFLE(a, b, EACH_LANE(LANE_EVEN));
}

/* Lane i of the result is the sum of the lanes of v[i]. It overwrites the LANES vectors at v. */
INLINE vec sum_each(vec *v) {
    UNROLLED for (int level = 1; level <= __builtin_ctz(LANES); level++)
        UNROLLED for (int i = 0; i < LANES >> level; i++)
            v[i] = alternate_lanes(v[2 * i], v[2 * i + 1], 0) + alternate_lanes(v[2 * i], v[2 * i + 1], 1);
    return v[0];
}

/* from[phase], from[phase + stride], ... It may read all of the stride * LANES values at `from`. */
INLINE vec load_strided(const float *from, int stride, int phase) {
    if (stride == 1) return load(from, LANES);
    if (stride == 2 || stride == 4) {
        vec front = alternate_lanes(load(from, LANES), load(from + LANES, LANES), phase & 1);
        if (stride == 2) return front;
        vec back = alternate_lanes(load(from + 2 * LANES, LANES), load(from + 3 * LANES, LANES), phase & 1);
        return alternate_lanes(front, back, phase & 2);
    }
    vec v = {0};
    for (int lane = 0; lane < LANES; lane++) v[lane] = from[lane * stride + phase];
    return v;
}

/* The reverse of load_strided: lane l of phases[r] becomes value l * stride + r of `cells`. */
INLINE void interleave(vec *cells, const vec *phases, int stride) {
    if (stride == 1) {
        cells[0] = phases[0];
    } else if (stride == 2) {
        cells[0] = SHUFFLE(phases[0], phases[1], EACH_LANE(LANE_ZIP_LOW));
        cells[1] = SHUFFLE(phases[0], phases[1], EACH_LANE(LANE_ZIP_HIGH));
    } else {
        for (int i = 0; i < stride * LANES; i++) cells[i / LANES][i % LANES] = phases[i % stride][i / stride];
    }
}

/* Of LANES vectors, in place. */
INLINE void transpose(vec *v) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) interleave(zipped + 2 * i, (vec[]){v[i], v[i + LANES / 2]}, 2);
        UNROLLED for (int i = 0; i < LANES; i++) v[i] = zipped[i];
    }
}

/* Cells p.. of a ? x ny x nx frame, from a tensor that has only some of its axes: a missing axis has step 0. */
INLINE vec load_stretched(const float *from, idx p, int n, idx ny, idx nx, idx step_z, idx step_y, idx step_x) {
    vec v = {0};
    for (int lane = 0; lane < n; lane++, p++)
        v[lane] = from[p / (ny * nx) * step_z + p / nx % ny * step_y + p % nx * step_x];
    return v;
}

/* For cells p..: whether their coordinate along an axis is its first or last. */
INLINE ivec on_face(idx p, unsigned step, unsigned length) {
    uvec coordinate = ((uvec)LANE_INDICES + (unsigned)p) / step % length;
    return (coordinate == 0) | (coordinate == length - 1);
}

INLINE vec indicator(ivec mask) { return (vec)(mask & (ivec)splat(1)); }
INLINE vec marked(ivec mask, int n) { return indicator(mask); }
