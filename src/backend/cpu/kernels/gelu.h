/* GELU and its slope, which take more of an operator's time than any one convolution. */

#ifdef PIECE_DENSITY

/* AVX-512 looks up one of 32 values in one instruction, so each piece of |x| has a cubic of its own. */
static const union { float values[4][32]; vec halves[4][2]; } tail_pieces = {{TAIL_PIECES}}, slope_pieces = {{SLOPE_PIECES}};

INLINE vec look_up(const vec *halves, vec piece) {
    __asm__("vpermi2ps %2, %1, %0" : "+v"(piece) : "v"(halves[0]), "vm"(halves[1]));
    return piece;
}

INLINE vec piecewise(const vec (*table)[2], vec a) {
    const vec piece = a * PIECE_DENSITY + ROUNDER;
    vec sum = look_up(table[3], piece);
    UNROLLED for (int power = 2; power >= 0; power--) sum = sum * a + look_up(table[power], piece);
    return sum;
}

/* |x|, up to the last piece. Of a number and a NaN, vminps and vmaxps give their second operand. */
INLINE vec bounded_magnitude(vec x) {
    __asm__("vminps %2, %1, %0" : "=v"(x) : "v"(splat(31 / PIECE_DENSITY)), "v"(f_abs(x)));
    return x;
}

/* x P(Z < x) = max(x, 0) - |x| P(Z > |x|). */
INLINE vec f_gelu(vec x) {
    vec a = bounded_magnitude(x), positive;
    __asm__("vmaxps %2, %1, %0" : "=v"(positive) : "v"(splat(0)), "v"(x));
    return positive - a * piecewise(tail_pieces.halves, a);
}

/* The slope, less a half, is odd. */
INLINE vec f_gelu_slope(vec x) {
    return 0.5f + (vec)((uvec)piecewise(slope_pieces.halves, bounded_magnitude(x)) ^ ((uvec)x & 0x80000000u));
}

#else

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
    const vec a = f_abs(x);
    return f_max(x, splat(0)) - a / sixteenth_power(tail_polynomial(a));
}

/* The slope, less a half, is odd. For a >= 0 it is 1 + above(a) / below(a)^8, by a minimax fit that is within 7e-7. */
INLINE vec f_gelu_slope(vec x) {
    const vec a = f_min(f_abs(x), splat(10)), above = ((a * 0.0182528035f - 0.233388668f) * a + 0.83022071f) * a - 0.5f;
    vec below = ((a * 0.000247642143f - 4.4009903e-5f) * a + 0.00380087231f) * a + 0.0452910729f;
    below = (below * a - 0.00809081243f) * a + 1.0f;
    below *= below, below *= below;
    return 0.5f + (vec)((uvec)(0.5f + above / (below * below)) ^ ((uvec)x & 0x80000000u));
}

#endif
