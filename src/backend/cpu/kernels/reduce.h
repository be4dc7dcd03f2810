/* Statistics that keep some space axes, such as a layer norm's. Each lane has its own sums.
 * A task is one span of one output row. */

enum { SUM, MEAN, INVERSE_DEVIATION };
static const struct { int kind, arg; float eps; } statistics[] = {STATISTICS};

#define SPANS DIV_CEIL(OUT_X, TILE_CELLS)
#define ROWS (OUT_FRAMES * OUT_Z * OUT_Y)
#define COUNT ((float)(OVER_CHANNELS * OVER_FRAMES * OVER_Z * OVER_Y * OVER_X))

/* The sum of the distances from `pivot`, and of their squares, over all that one output vector covers. */
INLINE void add_up(Args a, vec *sums, vec pivot, idx row, idx x, int n) {
    const idx y0 = row % OUT_Y, z0 = row / OUT_Y % OUT_Z;
    const idx t0 = row / (OUT_Y * OUT_Z) % OUT_FRAMES, c0 = row / ROWS * OVER_CHANNELS;
    sums[0] = sums[1] = splat(0);
    for (idx c = c0; c < c0 + OVER_CHANNELS; c++)
        for (idx t = t0; t < t0 + OVER_FRAMES; t++)
            for (idx z = z0; z < z0 + OVER_Z; z++)
                for (idx y = y0; y < y0 + OVER_Y; y++) {
                    const idx p = (z * (OUT_Y * OVER_Y) + y) * (OUT_X * OVER_X) + x;
                    for (idx i = 0; i < OVER_X; i++) {
                        const vec distance = input(a, c, t, p + i, n) - pivot;
                        sums[0] += distance, sums[1] += distance * distance;
                    }
                }
}

INLINE void reduce(Args a, idx row, idx x, int n) {
    vec sums[2];
    add_up(a, sums, splat(0), row, x, n);
    const vec pivot = sums[0] / COUNT;
    add_up(a, sums, pivot, row, x, n);
    const vec shift = sums[0] / COUNT, variance = f_max(sums[1] / COUNT - shift * shift, splat(0));
    UNROLLED for (int s = 0; s < (int)(sizeof statistics / sizeof *statistics); s++) {
        vec value = pivot + shift;
        if (statistics[s].kind == SUM) value *= COUNT;
        if (statistics[s].kind == INVERSE_DEVIATION) value = 1.0f / f_sqrt(variance + statistics[s].eps);
        store(a.tensor[statistics[s].arg] + row / ROWS * OUT_PITCH + row % ROWS * OUT_X + x, value, n);
    }
}

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const idx x = task % SPANS * TILE_CELLS, length = OUT_X % TILE_CELLS ? MIN(TILE_CELLS, OUT_X - x) : TILE_CELLS;
    FOR_VECTORS(i, n, length, reduce(a, task / SPANS, x + i, n));
}
