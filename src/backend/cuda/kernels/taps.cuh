/* Which of a convolution's weights meets which cell of a window. */

INLINE float weight(Args a, idx out, idx in, idx tap) {
    const idx pair = TRANSPOSED ? (out / GROUP_OUTPUTS * GROUP_INPUTS + in) * GROUP_OUTPUTS + out % GROUP_OUTPUTS : out * GROUP_INPUTS + in;
    return a.tensor[WEIGHTS][pair * TAPS + tap];
}

/* The tap that joins result cell o to cell w of its window. If a strided transpose HAS_GAPS, that may be none, or -1. */
INLINE idx axis_tap(idx o, idx w, idx kernel, idx up, idx offset, idx dilation) {
    if (!PHASED) return TRANSPOSED ? kernel - 1 - w : w;
    const idx distance = (unsigned)o % up + offset - w * up;
    return HAS_GAPS && (distance < 0 || distance % dilation || distance / dilation >= kernel) ? -1 : distance / dilation;
}
#define AXIS_TAP(A, a) axis_tap(o.a, w.a, KERNEL_##A, UP_##A, TAP_OFFSET_##A, TAP_DILATION_##A)

INLINE idx tap_of(Cell o, Cell w) {
    const idx z = AXIS_TAP(Z, z), y = AXIS_TAP(Y, y), x = AXIS_TAP(X, x);
    return HAS_GAPS && (z | y | x) < 0 ? -1 : (z * KERNEL_Y + y) * KERNEL_X + x;
}
