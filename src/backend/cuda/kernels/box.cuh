/* A box of a convolution's results, and the staging of its input in shared memory.
 *
 * The input's expression is evaluated once for each staged cell, halo and padding included. A box has PLACES for threads,
 * each with THREAD_CELLS cells. Those are neighbours ALONG_Y, so that their windows share loads, or else lie apart along x. */

#include "window.cuh"

#define X_TILES DIV_CEIL(OUT_X, TILE_X)
#define Y_TILES DIV_CEIL(OUT_Y, TILE_Y)
#define BOXES (X_TILES * Y_TILES * DIV_CEIL(OUT_Z, TILE_Z))
#define TILE_CELLS (TILE_Z * TILE_Y * TILE_X)
#define STAGED_CELLS (STAGED_Z * STAGED_Y * STAGED_X)
#define PLACES (TILE_CELLS / THREAD_CELLS)

INLINE Cell result_cell(unsigned box, unsigned i) {
    const Cell tile = cell_among(box, Y_TILES, X_TILES), own = cell_among(i, TILE_Y, TILE_X);
    return {tile.z * TILE_Z + own.z, tile.y * TILE_Y + own.y, tile.x * TILE_X + own.x};
}

/* Its place in the frame, or -1. */
INLINE idx frame_cell(Cell o) {
    const bool is_outside = (OUT_Z % TILE_Z && o.z >= OUT_Z) || (OUT_Y % TILE_Y && o.y >= OUT_Y) || (OUT_X % TILE_X && o.x >= OUT_X);
    return is_outside ? -1 : (o.z * OUT_Y + o.y) * OUT_X + o.x;
}

/* From one of a thread's cells to the next, among the results and among the staged cells. They are all of one phase. */
constexpr idx step_y = ALONG_Y ? UP_Y : 0, step_x = ALONG_Y ? 0 : TILE_X / THREAD_CELLS;
constexpr idx staged_cell_step = ALONG_Y ? STRIDE_Y * STAGED_X : step_x / UP_X * STRIDE_X;

/* Among the box's cells. */
INLINE idx first_cell(unsigned place) {
    constexpr unsigned run = step_y * TILE_X + step_x;
    return place / run * run * THREAD_CELLS + place % run;
}

/* Where the window of the box's cell i starts among the staged cells. LEAD cells come first, to align the rows. */
INLINE idx staged_start(idx box, idx i) {
    const Cell corner = window_start(result_cell(box, 0)), own = window_start(result_cell(box, i));
    return ((own.z - corner.z) * STAGED_Y + own.y - corner.y) * STAGED_X + own.x - corner.x + LEAD;
}

INLINE idx staged_step(Cell w) { return (w.z * DILATION_Z * STAGED_Y + w.y * DILATION_Y) * STAGED_X + w.x * DILATION_X; }

/* The body of a staged row comes four cells at a time, if each four lie all within the input, or all wrap, or are all zeros. */
constexpr idx body_start = DIV_CEIL(LEAD, 4), body_end = (LEAD + READ_X) / 4;
constexpr bool is_body_within = BEFORE_X < 4 && (X_TILES - 1) * TILE_X / UP_X * STRIDE_X - BEFORE_X - LEAD + 4 * body_end <= IN_X;
constexpr idx body_quads = WIDE && (is_body_within || PADDING_X == WRAP || PADDING_X == ZERO) ? MAX(body_end - body_start, 0) : 0;
constexpr idx rim_cells = READ_X - 4 * body_quads;

/* Where the input is two tensors that meet at a SEAM of the channels, a branch for each cell would have each load wait for the last. */
enum Side { EITHER, FRONT, BACK };

template <idx run, idx groups, class vec>
INLINE void stage_cells(Args a, float *staged, idx t, Cell corner, idx first, Side side, unsigned line, idx x, Lanes<vec> n) {
    const unsigned slot = line / (STAGED_Z * STAGED_Y);
    const idx c = first + (groups > 1 ? slot / run * GROUP_INPUTS + slot % run : slot);
    if (side == FRONT) __builtin_assume(c < SEAM);
    if (side == BACK) __builtin_assume(c >= SEAM);
    const Cell cell = {corner.z + (idx)(line / STAGED_Y % STAGED_Z), corner.y + (idx)(line % STAGED_Y), corner.x - LEAD + x};
    store(staged + line * STAGED_X + x, padded_input(a, c, t, cell, n), n);
}

template <idx run, idx groups> INLINE void stage_side(Args a, float *staged, idx t, Cell corner, idx first, Side side) {
    constexpr idx lines = groups * run * STAGED_Z * STAGED_Y;
    if constexpr (rim_cells > 0) share_out<lines * rim_cells, LOADS_AT_ONCE>([&](unsigned i) {
        const idx x = LEAD + i % rim_cells;
        stage_cells<run, groups>(a, staged, t, corner, first, side, i / rim_cells, x < 4 * body_start ? x : x + 4 * body_quads, ONE);
    });
    if constexpr (body_quads > 0) share_out<lines * body_quads, LOADS_AT_ONCE>([&](unsigned i) {
        stage_cells<run, groups>(a, staged, t, corner, first, side, i / body_quads, 4 * (body_start + i % body_quads), FOUR);
    });
}

/* Stages `run` channels from `first` on, in each of `groups` groups. */
template <idx run, idx groups> INLINE void stage_box(Args a, float *staged, idx t, Cell corner, idx first) {
    if constexpr (SEAM == 0 || SEAM % (groups > 1 ? groups * GROUP_INPUTS : run)) stage_side<run, groups>(a, staged, t, corner, first, EITHER);
    else if (first < SEAM) stage_side<run, groups>(a, staged, t, corner, first, FRONT);
    else stage_side<run, groups>(a, staged, t, corner, first, BACK);
}
