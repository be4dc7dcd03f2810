/* Arithmetic alone, or on a matrix product that cuBLAS has left in the scratch. */

INLINE float compute(Args a, idx c, idx t, idx p) {
#ifdef PRODUCT_AT
    return a.scratch[PRODUCT_AT + (wide)(c * FRAMES + t) * CELLS + p];
#else
    return 0;
#endif
}
#include "map.cuh"
