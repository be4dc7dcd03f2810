/* A box of a convolution's results, and the staging of its input in shared memory.
 *
 * The input's expression is evaluated once for each staged cell, halo and padding included. Without STAGES, the
 * windows are too large for shared memory, and it is evaluated at each use. */

#include "window.cuh"

#define X_TILES DIV_CEIL(OUT_X, TILE_X)
#define Y_TILES DIV_CEIL(OUT_Y, TILE_Y)
#define BOXES (X_TILES * Y_TILES * DIV_CEIL(OUT_Z, TILE_Z))
#define TILE_CELLS (TILE_Z * TILE_Y * TILE_X)
#define STAGED_CELLS (STAGED_Z * STAGED_Y * STAGED_X)

INLINE Cell result_cell(idx box, idx i) {
    return {box / (X_TILES * Y_TILES) * TILE_Z + i / (TILE_Y * TILE_X), box / X_TILES % Y_TILES * TILE_Y + i / TILE_X % TILE_Y,
            box % X_TILES * TILE_X + i % TILE_X};
}

INLINE idx tile_cell(idx box, idx i) {
    const Cell o = result_cell(box, i);
    const bool is_outside = (OUT_Z % TILE_Z && o.z >= OUT_Z) || (OUT_Y % TILE_Y && o.y >= OUT_Y) || (OUT_X % TILE_X && o.x >= OUT_X);
    return is_outside ? -1 : (o.z * OUT_Y + o.y) * OUT_X + o.x;
}

/* Where the window of the box's cell i starts among the staged cells. LEAD cells come first, to align the rows. */
INLINE idx staged_start(idx box, idx i) {
    const Cell corner = window_start(result_cell(box, 0)), own = window_start(result_cell(box, i));
    return ((own.z - corner.z) * STAGED_Y + own.y - corner.y) * STAGED_X + own.x - corner.x + LEAD;
}

INLINE idx staged_step(Cell w) { return (w.z * DILATION_Z * STAGED_Y + w.y * DILATION_Y) * STAGED_X + w.x * DILATION_X; }

/* Stages `run` channels from `first` on, in each of `groups` groups. */
INLINE void stage_box(Args a, float *staged, idx t, idx box, idx first, idx run, idx groups) {
    const Cell corner = window_start(result_cell(box, 0));
    for (idx i = THREAD * (WIDE ? 4 : 1); i < groups * run * STAGED_CELLS; i += THREADS * (WIDE ? 4 : 1)) {
        const idx slot = i / STAGED_CELLS, c = first + (groups > 1 ? slot / run * GROUP_INPUTS + slot % run : slot);
        const idx row = row_start(corner.z + i / (STAGED_Y * STAGED_X) % STAGED_Z, corner.y + i / STAGED_X % STAGED_Y);
        const idx x = corner.x - LEAD + i % STAGED_X;
#if WIDE
        /* Wrapping keeps four cells in a row together. */
        const idx from = PADDING_X == WRAP ? source_cell(x, IN_X, WRAP) : x;
        if (row >= 0 && from >= 0 && from < IN_X) {
            store(staged + i, input(a, c, t, row + from, FOUR), FOUR);
            continue;
        }
#endif
        ROLLED for (int lane = 0; lane < (WIDE ? 4 : 1); lane++) {
            const bool is_read = x + lane >= corner.x && x + lane < corner.x + READ_X;
            if (is_read) staged[i + lane] = padded_input(a, c, t, row, x + lane);
        }
    }
}
