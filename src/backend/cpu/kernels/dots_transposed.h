/* A transposed linear layer at a single position. Each task adds up its own rows of weights. */

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    FOR_VECTORS(i, n, CHANNELS, store(scratch + i, splat(0), LANES));
    for (idx row = task * TILE_ROWS; row < MIN((task + 1) * TILE_ROWS, GROUP_INPUTS); row++) {
        const float factor = input(a, row, 0, 0, 1)[0], *weights = a.tensor[WEIGHTS] + row * CHANNELS;
        FOR_VECTORS(i, n, CHANNELS, store(scratch + i, load(scratch + i, LANES) + factor * load(weights + i, n), LANES));
    }
    for (idx c = 0; c < CHANNELS; c++) partials[task * CHANNELS + c] = scratch[c];
}

void finish(const Args *args, const double *partials, double *totals) {
    const Args a = *args;
    for (idx c = 0; c < CHANNELS; c++) totals[c] = 0;
    for (idx task = 0; task < DIV_CEIL(GROUP_INPUTS, TILE_ROWS); task++)
        for (idx c = 0; c < CHANNELS; c++) totals[c] += partials[task * CHANNELS + c];
    for (idx c = 0; c < CHANNELS; c++) output(a, c, 0, 0, 1, splat(totals[c]));
}
