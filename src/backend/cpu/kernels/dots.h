/* A linear layer at a single position, such as a head's: vectors run along the input channels. */

INLINE idx first_channel(idx task) { return task * TILE_CHANNELS; }
INLINE idx first_frame(idx task) { return 0; }
#include "tally.h"

#define BLOCK 4

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const idx end = MIN(first_channel(task) + TILE_CHANNELS, CHANNELS);
    for (idx c = 0; c < INPUTS; c++) scratch[c] = input(a, c, 0, 0, 1)[0];
    for (idx first = first_channel(task); first < end; first += BLOCK) {
        vec sums[BLOCK] = {0};
        FOR_VECTORS(i, n, INPUTS, {
            UNROLLED for (int row = 0; row < BLOCK; row++)
                sums[row] += load(scratch + i, n) * load(a.tensor[WEIGHTS] + MIN(first + row, end - 1) * INPUTS + i, n);
        });
        UNROLLED for (int row = 0; row < BLOCK; row++)
            if (first + row < end) output(a, first + row, 0, 0, 1, splat(sum_lanes(sums[row])));
    }
    clear_tallies(partials, task);
    tally(a, partials, task, 0, 0, 1);
}
