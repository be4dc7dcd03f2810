/* The phi functions, up to the order that the integrators take. A library compiles those that its kernels call, once. */

INLINE int any_lane(ivec mask) {
#if LANES == 16
    return __builtin_ia32_cvtd2mask512(mask) != 0;
#elif LANES == 8
    return __builtin_ia32_movmskps256((vec)mask) != 0;
#else
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

#include "phi.h"

#define SHARED_PHI(order, is_slope, is_real) phi_##order##_##is_slope##_##is_real
#define DEFINE_PHI(order, is_slope, is_real)                                                                    \
    static __attribute__((noinline, const, unused)) Complex SHARED_PHI(order, is_slope, is_real)(vec re, vec im) { \
        return phi(order, is_slope, is_real, complex_of(re, im));                                               \
    }
#define DEFINE_ORDER(order) DEFINE_PHI(order, 0, 0) DEFINE_PHI(order, 0, 1) DEFINE_PHI(order, 1, 0) DEFINE_PHI(order, 1, 1)
DEFINE_ORDER(0) DEFINE_ORDER(1) DEFINE_ORDER(2) DEFINE_ORDER(3)
