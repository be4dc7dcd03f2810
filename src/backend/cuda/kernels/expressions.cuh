/* What a plan's expressions call, and the arguments of the kernels that are made from a plan. */

#include "device.cuh"

#define FUNCTION(name, value)                  \
    INLINE float name(float x) { return value; } \
    INLINE Quad name(Quad x) { EACH_LANE(name(x.lane[i])); }
FUNCTION(f_neg, -x)
FUNCTION(f_abs, fabsf(x))
FUNCTION(f_sign, (x > 0) - (x < 0))
FUNCTION(f_sqrt, sqrtf(x))
FUNCTION(f_exp, expf(x))
FUNCTION(f_log, logf(x))
FUNCTION(f_sin, sinf(x))
FUNCTION(f_cos, cosf(x))
FUNCTION(f_tanh, tanhf(x))
FUNCTION(f_sigmoid, 1.0f / (1.0f + expf(-x)))

INLINE float two_to_the(float x) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return exp2f(x);
#endif
}

/* P(Z > a) for a >= 0, within 6e-8. The polynomial is a minimax fit of its logarithm, and falls for ever. */
INLINE float normal_tail(float a) {
    constexpr float factors[] = {2.52884747e-5f, -1.23682927e-4f, -2.75599334e-4f, 7.22595444e-3f, -5.25936261e-2f, -0.459181875f, -1.15110743f, -1};
    float sum = -1.58958858e-6f;
    UNROLLED for (float factor : factors) sum = sum * a + factor;
    return two_to_the(sum);
}
FUNCTION(f_gelu, fmaxf(x, 0) - fabsf(x) * normal_tail(fabsf(x)))
FUNCTION(f_gelu_slope, 0.5f + copysignf(0.5f - normal_tail(fabsf(x)), x) + 0.39894228f * x * two_to_the(-0.72134752f * x * x))

/* Unlike fmaxf, these let a NaN in their first argument through. */
INLINE float f_max(float a, float b) { return a < b ? b : a; }
INLINE float f_min(float a, float b) { return b < a ? b : a; }
INLINE Quad f_max(Quad a, Quad b) { EACH_LANE(f_max(a.lane[i], b.lane[i])); }
INLINE Quad f_min(Quad a, Quad b) { EACH_LANE(f_min(a.lane[i], b.lane[i])); }

/* Cell p of a ? x ny x nx frame, from a tensor that has only some of its axes: a missing axis has step 0. */
INLINE float load_stretched(const float *from, idx p, Lanes<float>, idx ny, idx nx, idx step_z, idx step_y, idx step_x) {
    return from[p / (ny * nx) * step_z + p / nx % ny * step_y + p % nx * step_x];
}

INLINE Quad load_stretched(const float *from, idx p, Lanes<Quad>, idx ny, idx nx, idx step_z, idx step_y, idx step_x) {
    EACH_LANE(load_stretched(from, p + i, ONE, ny, nx, step_z, step_y, step_x));
}

/* Bit i is whether cell p + i is the first or last along an axis. */
INLINE int on_face(idx p, unsigned step, unsigned length) {
    int bits = 0;
    UNROLLED for (int i = 0; i < 4; i++) bits |= ((p + i) / step % length == 0 || (p + i) / step % length == length - 1) << i;
    return bits;
}

INLINE float marked(int bits, Lanes<float>) { return bits & 1; }
INLINE Quad marked(int bits, Lanes<Quad>) { EACH_LANE(bits >> i & 1); }

/* What a block knows of its kernel and its sample. Several kernels may share a launch, so `block` counts within the kernel. */
template <int count> struct Arguments {
    float *tensor[count], *scratch, *ticket, *shared;
    /* From one sample's scratch to the next's. */
    wide scratch_stride;
    idx block;
};

/* The kernels that share a launch share one array too. The emulator puts each one's floats before a page that it may not touch. */
#ifndef SHARED_PART
#define SHARED_PART(all, floats) all
#endif

/* Runs `kernel` in the blocks from `first_block` on, for `copies` sets of tensors, each of which ends with its scratch. */
#define SERVE(kernel, first_block, first_row, first_ticket, copies)                              \
    if (blockIdx.x < first_block + copies * kernel::blocks) {                                    \
        const idx block = blockIdx.x - first_block, copy = copies > 1 ? block / kernel::blocks : 0; \
        const idx row = first_row + copy * (kernel::arguments + 1);                              \
        kernel::Args a;                                                                          \
        UNROLLED for (int i = 0; i < kernel::arguments; i++) a.tensor[i] = own(launch.rows[row + i]); \
        a.scratch = own(launch.rows[row + kernel::arguments]);                                   \
        a.scratch_stride = launch.rows[row + kernel::arguments].stride;                          \
        a.ticket = own(launch.tickets) + first_ticket + copy;                                    \
        a.shared = SHARED_PART(shared, kernel::shared_floats);                                   \
        a.block = block - copy * kernel::blocks;                                                 \
        return kernel::run(a);                                                                   \
    }
