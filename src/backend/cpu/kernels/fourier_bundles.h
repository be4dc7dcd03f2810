/* Transforms of many lines. A bundle has a line in each lane: neighbours along the later axes or, for the last axis,
 * lines that follow each other, which are transposed on their way in and out. */

#define VECTORS(values) (values)
INLINE idx place(idx k) { return places[k] * LANES; }
INLINE Complex factor(const float *table, idx i) { return root(table, i); }
#include "fourier.h"

INLINE void set_input(float *x, unsigned long j, vec value) {
    store(x + (FOLDS_INPUT ? folded(j, INPUTS) : j) * LANES, FOLDS_INPUT && IS_ODD && j % 2 ? -value : value, LANES);
}

INLINE vec result(const float *x, unsigned long k) {
    const vec value = load(x + place(FOLDS_OUTPUT ? folded(k, OUTPUTS) : k), LANES);
    return FOLDS_OUTPUT && IS_ODD && k % 2 ? -value : value;
}

#if INNER > 1
#define BLOCKS DIV_CEIL(INNER, LANES)

INLINE int lines_in(idx bundle) { return INNER % LANES && bundle % BLOCKS == BLOCKS - 1 ? INNER % LANES : LANES; }

INLINE void read_bundle(Args a, idx bundle, idx part, float *x, float *staged) {
    const Line line = line_at(bundle / BLOCKS);
    const idx first = line.outer * INPUTS * INNER + bundle % BLOCKS * LANES;
    ROLLED for (idx j = 0; j < INPUTS; j++) set_input(x, j, input(a, part * FIELDS + line.c, line.t, first + j * INNER, lines_in(bundle)));
}

INLINE void write_bundle(Args a, idx bundle, idx part, const float *x, float *staged) {
    const Line line = line_at(bundle / BLOCKS);
    const idx first = line.outer * OUTPUTS * INNER + bundle % BLOCKS * LANES;
    ROLLED for (idx k = 0; k < OUTPUTS; k++) output(a, part * FIELDS + line.c, line.t, first + k * INNER, lines_in(bundle), result(x, k));
}
#else
INLINE int lines_in(idx bundle) { return LINES % LANES ? MIN(LANES, LINES - bundle * LANES) : LANES; }

INLINE void read_bundle(Args a, idx bundle, idx part, float *x, float *staged) {
    ROLLED for (idx lane = 0; lane < lines_in(bundle); lane++) read_line(a, line_at(bundle * LANES + lane), part, staged + lane * STAGED_PITCH);
    ROLLED for (idx lane = lines_in(bundle); lane < LANES; lane++)
        for (idx j = 0; j < INPUTS; j += LANES) store(staged + lane * STAGED_PITCH + j, splat(0), LANES);
    ROLLED for (idx j = 0; j < INPUTS; j += LANES) {
        vec block[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) block[i] = load(staged + i * STAGED_PITCH + j, LANES);
        transpose(block);
        UNROLLED for (int i = 0; i < LANES; i++)
            if (i < INPUTS % LANES || j + LANES <= INPUTS || INPUTS % LANES == 0) set_input(x, j + i, block[i]);
    }
}

INLINE void write_bundle(Args a, idx bundle, idx part, const float *x, float *staged) {
    ROLLED for (idx k = 0; k < OUTPUTS; k += LANES) {
        vec block[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) block[i] = result(x, i < OUTPUTS % LANES || OUTPUTS % LANES == 0 ? k + i : MIN(k + i, OUTPUTS - 1));
        transpose(block);
        UNROLLED for (int i = 0; i < LANES; i++) store(staged + i * STAGED_PITCH + k, block[i], LANES);
    }
    ROLLED for (idx lane = 0; lane < lines_in(bundle); lane++) write_line(a, line_at(bundle * LANES + lane), part, staged + lane * STAGED_PITCH);
}
#endif

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    float *staged = scratch + 2 * PLANE;
    ROLLED for (idx bundle = task * TILE; bundle < MIN((task + 1) * TILE, BUNDLES); bundle++) {
        ROLLED for (idx part = 0; part < IN_PARTS; part++) read_bundle(a, bundle, part, scratch + PLANE_OF(part), staged);
        for (idx j = 0; j < INPUTS && IN_PARTS == 1; j++) store(scratch + PLANE + j * LANES, in_register(splat(0)), LANES);
        for (idx j = INPUTS; j < LENGTH; j++) put(scratch + j * LANES, complex_of(splat(0), splat(0)));
        const float *x = transform(scratch, scratch + LENGTH * LANES);
        ROLLED for (idx part = 0; part < OUT_PARTS; part++) write_bundle(a, bundle, part, x + PLANE_OF(part), staged);
    }
}
