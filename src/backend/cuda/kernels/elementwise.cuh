/* Arithmetic alone, or on a matrix product that cuBLAS has left in the scratch. */

template <class vec> INLINE vec compute(Args a, idx c, idx t, idx p, Lanes<vec> n) {
#ifdef PRODUCT_AT
    return load(a.scratch + PRODUCT_AT + (wide)(c * FRAMES + t) * CELLS + p, n);
#else
    return splat(0);
#endif
}
#include "map.cuh"
