/* A small product of two weight tensors. */

static const idx sizes[4] = {SIZES}, strides[3][4] = {{LEFT_STRIDES}, {RIGHT_STRIDES}, {RESULT_STRIDES}};

#define AT(operand) (i * strides[operand][0] + j * strides[operand][1] + k * strides[operand][2] + l * strides[operand][3])

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const float *restrict left = a.tensor[LEFT], *restrict right = a.tensor[RIGHT];
    float *restrict sums = scratch;
    for (idx c = 0; c < CHANNELS; c++) sums[c] = 0;
    for (idx i = 0; i < sizes[0]; i++)
        for (idx j = 0; j < sizes[1]; j++)
            for (idx k = 0; k < sizes[2]; k++)
                for (idx l = 0; l < sizes[3]; l++) sums[AT(2)] += left[AT(0)] * right[AT(1)];
    for (idx c = 0; c < CHANNELS; c++) output(a, c, 0, 0, 1, splat(sums[c]));
}
