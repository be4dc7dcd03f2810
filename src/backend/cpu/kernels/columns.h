/* Stages a convolution's input as a matrix. Its columns are positions of the coarse side, through all
 * frames, so narrow grids still fill vectors. It has a line for each channel and cell of the window. */

#include "rows.h"

#define COLUMNS (COARSE_FRAMES * COARSE_Z * COARSE_Y * COARSE_X)
#define WINDOW (WINDOW_Z * WINDOW_Y * WINDOW_X)

/* The columns from `column` to the end of their tile or of their run of `run`. */
INLINE idx piece_length(idx column, idx end, idx run) {
    if (TILE_COLUMNS % run == 0) return run;
    if (run % TILE_COLUMNS == 0) return TILE_COLUMNS;
    return MIN(end - column, run - column % run);
}

typedef struct { idx t, z, y, x; } Cell;

INLINE Cell coarse_cell(unsigned long column) {
    return (Cell){COARSE_FRAMES == 1 ? 0 : column / (COLUMNS / COARSE_FRAMES), column / (COARSE_Y * COARSE_X) % COARSE_Z,
                  column / COARSE_X % COARSE_Y, column % COARSE_X};
}

INLINE void stage_columns(Args a, float *staged, idx first, idx channels, idx begin, idx end) {
    float *row = staged + channels * WINDOW * LINE_PITCH;
    for (idx column = begin, length; column < end; column += length) {
        length = piece_length(column, end, COARSE_X);
        const Cell cell = coarse_cell(column);
        const idx from = cell.x * STRIDE_X - BEFORE_X, count = (length - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1;
        ROLLED for (unsigned long line = 0; line < channels * WINDOW_Z * WINDOW_Y; line++) {
            const idx c = first + line / (WINDOW_Z * WINDOW_Y);
            const idx z = cell.z * STRIDE_Z + line / WINDOW_Y % WINDOW_Z * DILATION_Z - BEFORE_Z;
            const idx y = cell.y * STRIDE_Y + line % WINDOW_Y * DILATION_Y - BEFORE_Y;
            float *to = staged + line * WINDOW_X * LINE_PITCH + column - begin;
            const int direct = WINDOW_X == 1 && STRIDE_X == 1;
            stage_row(a, direct ? to : row, c, cell.t, z, y, from, count);
            if (direct) continue;
            for (idx i = 0; i < length; i += LANES)
                UNROLLED for (idx k = 0; k < WINDOW_X; k++) {
                    const idx phase = k * DILATION_X % STRIDE_X;
                    const float *cells = row + i * STRIDE_X + k * DILATION_X - phase;
                    store(to + k * LINE_PITCH + i, load_strided(cells, STRIDE_X, phase), LANES);
                }
        }
    }
}
