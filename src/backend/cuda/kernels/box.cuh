/* A box of a convolution's results, and the staging of its input in shared memory.
 *
 * Result cell o reads a window of input cells from o / UP * STRIDE - BEFORE on, DILATION apart. The input's
 * expression is evaluated once for each staged cell, halo and padding included. Without STAGES, the windows are
 * too large for shared memory, and it is evaluated at each use. */

#include "padding.h"

#define X_TILES DIV_CEIL(OUT_X, TILE_X)
#define Y_TILES DIV_CEIL(OUT_Y, TILE_Y)
#define BOXES (X_TILES * Y_TILES * DIV_CEIL(OUT_Z, TILE_Z))
#define TILE_CELLS (TILE_Z * TILE_Y * TILE_X)
#define TAPS (KERNEL_Z * KERNEL_Y * KERNEL_X)
#define STAGED_CELLS (STAGED_Z * STAGED_Y * STAGED_X)

struct Cell { idx z, y, x; };

INLINE Cell result_cell(idx box, idx i) {
    return {box / (X_TILES * Y_TILES) * TILE_Z + i / (TILE_Y * TILE_X), box / X_TILES % Y_TILES * TILE_Y + i / TILE_X % TILE_Y,
            box % X_TILES * TILE_X + i % TILE_X};
}

INLINE idx tile_cell(idx box, idx i) {
    const Cell o = result_cell(box, i);
    const bool is_outside = (OUT_Z % TILE_Z && o.z >= OUT_Z) || (OUT_Y % TILE_Y && o.y >= OUT_Y) || (OUT_X % TILE_X && o.x >= OUT_X);
    return is_outside ? -1 : (o.z * OUT_Y + o.y) * OUT_X + o.x;
}

INLINE Cell window_start(Cell o) {
    return {o.z / UP_Z * STRIDE_Z - BEFORE_Z, o.y / UP_Y * STRIDE_Y - BEFORE_Y, o.x / UP_X * STRIDE_X - BEFORE_X};
}

/* Where the window of the box's cell i starts among the staged cells. LEAD cells come first, to align the rows. */
INLINE idx staged_start(idx box, idx i) {
    const Cell corner = window_start(result_cell(box, 0)), own = window_start(result_cell(box, i));
    return ((own.z - corner.z) * STAGED_Y + own.y - corner.y) * STAGED_X + own.x - corner.x + LEAD;
}

INLINE idx staged_step(Cell w) { return (w.z * DILATION_Z * STAGED_Y + w.y * DILATION_Y) * STAGED_X + w.x * DILATION_X; }

/* Where a row of the input starts in its frame, or -1 if it is all zeros. */
INLINE idx row_start(idx z, idx y) {
    z = source_cell(z, IN_Z, PADDING_Z), y = source_cell(y, IN_Y, PADDING_Y);
    return z < 0 || y < 0 ? -1 : (z * IN_Y + y) * IN_X;
}

INLINE float padded_input(Args a, idx c, idx t, idx row, idx x) {
    x = source_cell(x, IN_X, PADDING_X);
    return row < 0 || x < 0 ? 0 : input(a, c, t, row + x, ONE);
}

INLINE float unstaged_input(Args a, idx c, idx t, Cell o, Cell w) {
    const Cell start = window_start(o);
    return padded_input(a, c, t, row_start(start.z + w.z * DILATION_Z, start.y + w.y * DILATION_Y), start.x + w.x * DILATION_X);
}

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
