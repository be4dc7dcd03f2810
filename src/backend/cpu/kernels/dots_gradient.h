/* The weight gradient of a linear layer at a single position: an outer product. */

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    for (idx c = 0; c < GROUP_INPUTS; c++) scratch[c] = input(a, c, 0, 0, 1)[0];
    for (idx row = task * TILE_ROWS; row < MIN((task + 1) * TILE_ROWS, GROUP_OUTPUTS); row++) {
        float *to = a.tensor[RESULT] + row * GROUP_INPUTS;
        const float factor = a.tensor[COARSE][row];
        FOR_VECTORS(i, n, GROUP_INPUTS, store(to + i, (ACCUMULATES ? load(to + i, n) : splat(0)) + factor * load(scratch + i, n), n));
    }
}
