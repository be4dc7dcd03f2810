/* A small product of two weight tensors. Each thread has one value of the result. */

/* An index that the result has is fixed by c. The others are summed over. */
#define FOR_INDEX(i, axis)                                                                           \
    for (idx i##_ = 0, i = strides[2][axis] ? c / (strides[2][axis] + !strides[2][axis]) % sizes[axis] : 0; \
         i##_ < (strides[2][axis] ? 1 : sizes[axis]); i##_++, i++)
#define AT(operand) (i * strides[operand][0] + j * strides[operand][1] + k * strides[operand][2] + l * strides[operand][3])

INLINE float compute(Args a, idx c, idx t, idx p) {
    constexpr idx sizes[4] = {SIZES}, strides[3][4] = {{LEFT_STRIDES}, {RIGHT_STRIDES}, {RESULT_STRIDES}};
    float sum = 0;
    FOR_INDEX(i, 0) FOR_INDEX(j, 1) FOR_INDEX(k, 2) FOR_INDEX(l, 3) sum += a.tensor[LEFT][AT(0)] * a.tensor[RIGHT][AT(1)];
    return sum;
}
#include "map.cuh"
