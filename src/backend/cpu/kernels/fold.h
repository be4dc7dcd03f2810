/* The transpose of padding: each cell of the margins is added to the cell that it stood for. */

#include "padding.h"

#define ROWS (OUT_Z * OUT_Y)
#define SPANS DIV_CEIL(ROWS, TILE_ROWS)
#define CHANNEL_TILES DIV_CEIL(CHANNELS, TILE_CHANNELS)

INLINE idx first_channel(idx task) { return task % CHANNEL_TILES * TILE_CHANNELS; }
INLINE idx first_frame(idx task) { return task / SPANS / CHANNEL_TILES; }
#include "tally.h"

/* Cell m of an axis's margins, both taken together, and the cell that it stood for. */
#define MARGIN(axis, m) ((m) < BEFORE_##axis ? (m) : (m) + OUT_##axis)
#define SOURCE(axis, m) source_cell(MARGIN(axis, m) - BEFORE_##axis, OUT_##axis, PADDING_##axis)

INLINE void fold_row(float *to, const float *from, int adds) {
    FOR_VECTORS(x, n, OUT_X, store(to + x, adds ? load(to + x, n) + load(from + BEFORE_X + x, n) : load(from + BEFORE_X + x, n), n));
    for (idx m = 0; m < IN_X - OUT_X; m++) to[SOURCE(X, m)] += from[MARGIN(X, m)];
}

INLINE void fold_plane(float *to, const float *plane, idx y, int adds) {
    fold_row(to, plane + (y + BEFORE_Y) * IN_X, adds);
    for (idx m = 0; m < IN_Y - OUT_Y; m++)
        if (SOURCE(Y, m) == y) fold_row(to, plane + MARGIN(Y, m) * IN_X, 1);
}

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const idx t = first_frame(task), first_row = task / CHANNEL_TILES % SPANS * TILE_ROWS;
    const idx rows = ROWS % TILE_ROWS ? MIN(TILE_ROWS, ROWS - first_row) : TILE_ROWS;
    for (idx c = first_channel(task); c < MIN(first_channel(task) + TILE_CHANNELS, CHANNELS); c++) {
        const float *frame = a.tensor[PADDED] + c * PADDED_PITCH + t * IN_Z * IN_Y * IN_X;
        for (idx row = 0; row < rows; row++) {
            const idx z = OUT_Z == 1 ? 0 : (first_row + row) / OUT_Y, y = first_row + row - z * OUT_Y;
            fold_plane(scratch + row * OUT_X, frame + (z + BEFORE_Z) * IN_Y * IN_X, y, 0);
            for (idx m = 0; m < IN_Z - OUT_Z; m++)
                if (SOURCE(Z, m) == z) fold_plane(scratch + row * OUT_X, frame + MARGIN(Z, m) * IN_Y * IN_X, y, 1);
        }
        FOR_VECTORS(i, n, rows * OUT_X, output(a, c, t, first_row * OUT_X + i, n, load(scratch + i, LANES)));
    }
    clear_tallies(partials, task);
    conclude(a, partials, task, t, first_row * OUT_X, rows * OUT_X);
}
