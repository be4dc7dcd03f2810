/* The parts of each phi function that a kernel uses. Both parts of one value come from one call. */

#define PHI_FUNCTION(name, order, is_slope, is_real)                                                    \
    INLINE vec name##_re(vec re, vec im) { return SHARED_PHI(order, is_slope, is_real)(re, im).re; }    \
    INLINE vec name##_im(vec re, vec im) { return SHARED_PHI(order, is_slope, is_real)(re, im).im; }
PHI_FUNCTIONS
