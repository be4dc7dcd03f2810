/* Convolution with a stride of 1.
 *
 * A task stages one box of one group's input, with its halo, so the input's expression and padding
 * are evaluated once for all taps. It then sweeps the box with a block of accumulators: BLOCK_CHANNELS
 * output channels by BLOCK_Y rows by BLOCK_X vectors along x. */

#include "box_tasks.h"

/* Output channels first..first+channels of the group, at (z, y, x) within the box. */
INLINE void compute_block(Args a, const float *staged, idx group, idx first, int channels, Box box, idx z, idx y, idx x) {
    const float *weights = a.tensor[WEIGHTS] + group * GROUP_OUTPUTS * GROUP_INPUTS * TAPS;
    vec sums[BLOCK_CHANNELS][BLOCK_Y][BLOCK_X] = {0};
    ROLLED for (idx in = 0; in < GROUP_INPUTS; in++)
        ROLLED for (idx kz = 0; kz < KERNEL_Z; kz++) {
            const float *corner = staged + in * CHANNEL_PITCH + (z + kz * DILATION_Z) * PLANE_PITCH + y * ROW_PITCH + x;
            /* With y innermost, neighbouring taps share the rows that they load. */
            X_TAP_LOOP for (idx kx = 0; kx < KERNEL_X; kx++)
                Y_TAP_LOOP for (idx ky = 0; ky < KERNEL_Y; ky++)
                    UNROLLED for (int c = 0; c < channels; c++) {
                        const float w = weight(weights, first + c, in, (kz * KERNEL_Y + ky) * KERNEL_X + kx);
                        UNROLLED for (int row = 0; row < BLOCK_Y; row++)
                            UNROLLED for (int v = 0; v < BLOCK_X; v++)
                                sums[c][row][v] += w * load(corner + (row + ky * DILATION_Y) * ROW_PITCH
                                                            + v * LANES + kx * DILATION_X, LANES);
                    }
        }
    /* A copy, so that a loop over the results does not keep the sums out of registers. */
    vec results[BLOCK_CHANNELS * BLOCK_Y * BLOCK_X];
    UNROLLED for (int i = 0; i < channels * BLOCK_Y * BLOCK_X; i++)
        results[i] = sums[i / (BLOCK_Y * BLOCK_X)][i / BLOCK_X % BLOCK_Y][i % BLOCK_X];
    RESULT_LOOP for (unsigned i = 0; i < channels * BLOCK_Y * BLOCK_X; i++) {
        const idx row = y + i / BLOCK_X % BLOCK_Y, column = x + i % BLOCK_X * LANES;
        if ((OUT_Y % BLOCK_Y && row >= box.height) || (OUT_X % (BLOCK_X * LANES) && column >= box.width)) continue;
        deliver(a, group * GROUP_OUTPUTS + first + i / (BLOCK_Y * BLOCK_X), box.t,
               ((box.z + z) * OUT_Y + box.y + row) * OUT_X + box.x + column,
               OUT_X % LANES ? MIN(LANES, box.width - column) : LANES, results[i]);
    }
}

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const Box box = own_box(task);
    float *staged = scratch + LEAD;
    const idx first = first_channel(task), rest = GROUP_OUTPUTS % BLOCK_CHANNELS;
    for (idx group = first / GROUP_OUTPUTS; group < MIN(first + TILE_CHANNELS, CHANNELS) / GROUP_OUTPUTS; group++) {
        stage_box(a, staged, group * GROUP_INPUTS, GROUP_INPUTS, box);
        for (idx z = 0; z < box.depth; z++)
            for (idx y = 0; y < box.height; y += BLOCK_Y)
                ROLLED for (idx x = 0; x < box.width; x += BLOCK_X * LANES) {
                    ROLLED for (idx c = 0; c < GROUP_OUTPUTS - rest; c += BLOCK_CHANNELS)
                        compute_block(a, staged, group, c, BLOCK_CHANNELS, box, z, y, x);
                    if (rest) compute_block(a, staged, group, GROUP_OUTPUTS - rest, rest, box, z, y, x);
                }
        add_margins(a, staged, group, box);
    }
    conclude_box(a, partials, task, box);
}
