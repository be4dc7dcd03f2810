/* A product of two tensors, as in einsum, that tiles do not suit. Each thread has one value of the result. */

/* An index that the result has is fixed by the value's place. The others are summed over. */
#define FOR_INDEX(i, axis)                                                                                  \
    _Pragma("unroll 4") for (idx i##_ = 0, i = strides[2][axis] ? place / (strides[2][axis] + !strides[2][axis]) % sizes[axis] : 0; \
         i##_ < (strides[2][axis] ? 1 : sizes[axis]); i##_++, i++)
#define AT(of) (i * strides[of][0] + j * strides[of][1] + k * strides[of][2] + l * strides[of][3] + m * strides[of][4])

INLINE float compute(Args a, idx c, idx t, idx p, Lanes<float>) {
    constexpr idx sizes[5] = {SIZES}, strides[3][5] = {{LEFT_STRIDES}, {RIGHT_STRIDES}, {RESULT_STRIDES}};
    const idx place = (c * FRAMES + t) * CELLS + p;
    float sum = 0;
    FOR_INDEX(i, 0) FOR_INDEX(j, 1) FOR_INDEX(k, 2) FOR_INDEX(l, 3) FOR_INDEX(m, 4)
        sum += a.tensor[LEFT][AT(0)] * a.tensor[RIGHT][AT(1)];
    return sum;
}
#include "map.cuh"
