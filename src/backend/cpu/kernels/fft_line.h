/* The complex transform of one line, in four steps. The line is a matrix of ROWS by COLUMNS: its columns are
 * transformed, it is transposed and twiddled, and its columns are transformed again. */

#include "fft.h"

#define ROW_BLOCKS DIV_CEIL(ROWS, LANES)
#define COLUMN_BLOCKS DIV_CEIL(COLUMNS, LANES)

static const float first_roots[] = {FIRST_ROOTS}, second_roots[] = {SECOND_ROOTS}, twiddles[] __attribute__((aligned(64))) = {TWIDDLES};
static const int first_places[] = {FIRST_PLACES}, second_places[] = {SECOND_PLACES};

/* It uses the scratch from WORK floats after the line. */
static __attribute__((noinline)) void fft(float *x) {
    float *columns = x + WORK, *turned = columns + ROWS * LANES;
    ROLLED for (idx block = 0; block < COLUMN_BLOCKS; block++) {
        const Passes passes = {x + block * LANES, COLUMNS, 0, 0, columns, first_roots, ROWS};
        FIRST_PASSES
        ROLLED for (idx plane = 0; plane <= PLANE; plane += PLANE)
            ROLLED for (idx k = 0; k < ROWS; k += LANES) {
                vec square[LANES];
                UNROLLED for (int i = 0; i < LANES; i++) square[i] = load(columns + plane + first_places[MIN(k + i, ROWS - 1)] * LANES, LANES);
                transpose(square);
                UNROLLED for (int i = 0; i < MIN(LANES, COLUMNS); i++)
                    store(turned + plane + (k * COLUMN_BLOCKS + block * LANES + i) * LANES, square[i], LANES);
            }
    }
    ROLLED for (idx block = 0; block < ROW_BLOCKS; block++) {
        float *own = turned + block * COLUMN_BLOCKS * LANES * LANES;
        const Passes passes = {own, LANES, 1, twiddles + 2 * block * COLUMNS * LANES, own, second_roots, COLUMNS};
        SECOND_PASSES
    }
    /* In this order, each row overwrites what the last one wrote beyond its end. */
    ROLLED for (idx k = 0; k < KEPT_COLUMNS; k++)
        for (idx block = 0; block < ROW_BLOCKS; block++)
            put(x + k * ROWS + block * LANES, get(turned + (block * COLUMN_BLOCKS * LANES + second_places[k]) * LANES));
}
