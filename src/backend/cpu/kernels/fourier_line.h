/* Transforms of one line at a time, by fft_line.h. */

#define VECTORS(values) DIV_CEIL(values, LANES)
INLINE idx place(idx i) { return i * LANES; }
INLINE Complex factor(const float *table, idx i) { return table_vector(table, i); }
#include "fourier.h"

#define LANE_REVERSED(i) (LANES - 1 - (i))
INLINE vec backwards(vec odd_cells) { return SHUFFLE(odd_cells, odd_cells, EACH_LANE(LANE_REVERSED)) * (IS_ODD ? -1.0f : 1.0f); }

/* Into the order of `folded`, and out of it. Both read up to two vectors beyond either end. */
INLINE void fold(const float *cells, float *x) {
    for (idx i = 0; i < (INPUTS + 1) / 2; i += LANES) store(x + i, load_strided(cells + 2 * i, 2, 0), LANES);
    for (idx i = (INPUTS + 1) / 2; i < INPUTS; i += LANES)
        store(x + i, backwards(load_strided(cells + 2 * (INPUTS - i - LANES), 2, 1)), LANES);
    if (INPUTS % LANES) store(x + INPUTS, splat(0), LANES);
}

INLINE void unfold(const float *x, float *cells) {
    for (idx i = 0; 2 * i < OUTPUTS; i += LANES)
        interleave((vec *)(cells + 2 * i), (vec[]){load(x + i, LANES), backwards(load(x + OUTPUTS - LANES - i, LANES))}, 2);
}

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    float *x = scratch + 2 * LANES, *staged = x + WORK;
    ROLLED for (idx index = task * TILE; index < MIN((task + 1) * TILE, LINES); index++) {
        const Line line = line_at(index);
        ROLLED for (idx part = 0; part < IN_PARTS; part++) read_line(a, line, part, FOLDS_INPUT ? staged : x + PLANE_OF(part));
        if (FOLDS_INPUT) fold(staged, x);
        for (idx i = 0; i < INPUTS && IN_PARTS == 1; i += LANES) store(x + PLANE + i, in_register(splat(0)), LANES);
        for (idx i = ROUND_UP(INPUTS, LANES); i < LENGTH; i += LANES) put(x + i, complex_of(splat(0), splat(0)));
        const float *result = transform(x, x + SPARE);
        if (FOLDS_OUTPUT) unfold(result, staged);
        ROLLED for (idx part = 0; part < OUT_PARTS; part++) write_line(a, line, part, FOLDS_OUTPUT ? staged : result + PLANE_OF(part));
    }
}
