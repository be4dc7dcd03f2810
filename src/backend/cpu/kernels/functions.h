/* The functions that elementwise expressions call. NaN in a first argument comes through all but f_sign. */

#define LANEWISE(name, scalar)                                           \
    INLINE vec name(vec x) {                                             \
        for (int lane = 0; lane < LANES; lane++) x[lane] = scalar(x[lane]); \
        return x;                                                        \
    }
LANEWISE(f_sqrt, __builtin_sqrtf)
LANEWISE(f_log, __builtin_logf)
LANEWISE(f_sin, __builtin_sinf)
LANEWISE(f_cos, __builtin_cosf)

INLINE vec f_neg(vec x) { return -x; }
INLINE vec f_abs(vec x) { return (vec)((ivec)x & 0x7fffffff); }
INLINE vec f_sign(vec x) { return indicator(x > 0.0f) - indicator(x < 0.0f); }
#if LANES == 8
INLINE vec f_max(vec a, vec b) { return __builtin_ia32_maxps256(b, a); }
INLINE vec f_min(vec a, vec b) { return __builtin_ia32_minps256(b, a); }
#else
INLINE vec f_max(vec a, vec b) { return choose(a < b, b, a); }
INLINE vec f_min(vec a, vec b) { return choose(b < a, b, a); }
#endif

/* 1.5 * 2^23: adding it leaves the nearest integer in the low bits. */
#define ROUNDER 12582912.0f

/* e^x = 2^k e^r with |r| <= ln(2) / 2, where the Taylor series to r^7 is good to 1e-8. */
INLINE vec f_exp(vec x) {
    vec bounded = f_min(f_max(x, splat(-87.0f)), splat(89.0f));
    vec shifted = bounded * 1.44269504f + ROUNDER, k = shifted - ROUNDER;
    vec r = bounded - k * 0.693359375f + k * 2.12194440e-4f; /* ln 2 in two parts; the first product is exact */
    vec series = ((r * (1.0f / 5040) + 1.0f / 720) * r + 1.0f / 120) * r + 1.0f / 24;
    series = (((series * r + 1.0f / 6) * r + 0.5f) * r + 1.0f) * r + 1.0f;
    vec half_power = (vec)(((uvec)shifted + 126) << 23); /* 2^128 itself is not a float */
    return choose(x < -87.0f, splat(0), (series + series) * half_power);
}

INLINE vec f_sigmoid(vec x) { return 1.0f / (1.0f + f_exp(-x)); }

/* Near 0 the exponential form cancels, so Lambert's continued fraction takes over there. */
INLINE vec f_tanh(vec x) {
    vec square = x * x, power = f_exp(-2.0f * f_abs(x));
    ivec small = square < 0.36f;
    vec above = choose(small, f_abs(x) * ((square + 105.0f) * square + 945.0f), 1.0f - power);
    vec below = choose(small, (15.0f * square + 420.0f) * square + 945.0f, 1.0f + power);
    return (vec)((uvec)(above / below) | ((uvec)x & 0x80000000u));
}
