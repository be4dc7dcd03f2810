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
INLINE vec f_max(vec a, vec b) { return choose(a < b, b, a); }
INLINE vec f_min(vec a, vec b) { return choose(b < a, b, a); }

/* e^x = 2^k e^r with |r| <= ln(2) / 2, where the Taylor series to r^7 is good to 1e-8. */
INLINE vec f_exp(vec x) {
    const float rounder = 12582912.0f; /* 1.5 * 2^23: adding it leaves the nearest integer in the low bits */
    vec bounded = f_min(f_max(x, splat(-87.0f)), splat(89.0f));
    vec shifted = bounded * 1.44269504f + rounder, k = shifted - rounder;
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

/* For a >= 0, P(Z > a) is this to the power -16, within 1.5e-7 and with no exp: Abramowitz and Stegun 26.2.19.
 * Their factor of 1/2 is inside the coefficients. */
#define TAIL(coefficient) ((float)(1.0442737824274138 * (coefficient)))
INLINE vec tail_polynomial(vec a) {
    vec p = ((a * TAIL(0.0000053830) + TAIL(0.0000488906)) * a + TAIL(0.0000380036)) * a + TAIL(0.0032776263);
    return ((p * a + TAIL(0.0211410061)) * a + TAIL(0.0498673470)) * a + TAIL(1.0);
}

INLINE vec sixteenth_power(vec x) {
    x *= x, x *= x, x *= x;
    return x * x;
}

/* x P(Z < x) = max(x, 0) - |x| P(Z > |x|). */
INLINE vec f_gelu(vec x) {
    vec a = f_abs(x), positive = (vec)((ivec)x & ~((ivec)x >> 31));
    return positive - a / sixteenth_power(tail_polynomial(a));
}

/* The derivative of f_gelu as it is computed, which is within 2e-6 of the true one. */
INLINE vec f_gelu_slope(vec x) {
    vec a = f_min(f_abs(x), splat(10)), inverse = 1.0f / tail_polynomial(a), tail = sixteenth_power(inverse);
    vec slope = (a * TAIL(96 * 0.0000053830) + TAIL(80 * 0.0000488906)) * a + TAIL(64 * 0.0000380036);
    slope = ((slope * a + TAIL(48 * 0.0032776263)) * a + TAIL(32 * 0.0211410061)) * a + TAIL(16 * 0.0498673470);
    vec below = tail - tail * (a * slope * inverse);
    return choose(x < 0.0f, below, 1.0f - below);
}
