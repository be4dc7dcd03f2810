/* A linear layer at a single position, such as a head's: vectors run along the input channels. */

#define BLOCK 4

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const idx end = MIN(task * TILE_CHANNELS + TILE_CHANNELS, CHANNELS);
    for (idx c = 0; c < GROUP_INPUTS; c++) scratch[c] = input(a, c, 0, 0, 1)[0];
    for (idx first = task * TILE_CHANNELS; first < end; first += BLOCK) {
        vec sums[BLOCK] = {0};
        FOR_VECTORS(i, n, GROUP_INPUTS, {
            UNROLLED for (int row = 0; row < BLOCK; row++)
                sums[row] += load(scratch + i, n) * load(a.tensor[WEIGHTS] + MIN(first + row, end - 1) * GROUP_INPUTS + i, n);
        });
        UNROLLED for (int row = 0; row < BLOCK; row++)
            if (first + row < end) output(a, first + row, 0, 0, 1, splat(sum_lanes(sums[row])));
    }
}
