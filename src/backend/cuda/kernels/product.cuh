/* A linear layer or a convolution as a matrix product: its rows are the outputs, its columns the cells, and its depth
 * each input at each cell of a window.
 *
 * A tile has TILE_CELLS cells in each of TILE_FRAMES frames. In a strided transpose they are all of one phase: they lie
 * UP apart, and so share their weights. */

#include "window.cuh"
#include "taps.cuh"

#define DEPTH (GROUP_INPUTS * WINDOW_CELLS)
#define PHASES (UP_Z * UP_Y * UP_X)
#define BOXES (PHASES * DIV_CEIL(CELLS / PHASES, TILE_CELLS))
#define ROW_TILES DIV_CEIL(CHANNELS, TILE_ROWS)
#define TILE_FRAMES (TILE_COLUMNS / TILE_CELLS)

INLINE Cell result_cell(idx box, idx i) {
    const Cell phase = cell_among(box % PHASES, UP_Y, UP_X), o = cell_among(box / PHASES * TILE_CELLS + i, OUT_Y / UP_Y, OUT_X / UP_X);
    return {o.z * UP_Z + phase.z, o.y * UP_Y + phase.y, o.x * UP_X + phase.x};
}

INLINE idx tile_cell(idx box, idx i) {
    const idx place = box / PHASES * TILE_CELLS + i;
    if (CELLS / PHASES % TILE_CELLS && place >= CELLS / PHASES) return -1;
    const Cell o = result_cell(box, i);
    return PHASES == 1 ? place : (o.z * OUT_Y + o.y) * OUT_X + o.x;
}
#include "tally.cuh"

struct Tile { idx row, frame, box; };

INLINE bool has_row(Tile tile, idx row) { return CHANNELS % TILE_ROWS == 0 || tile.row + row < CHANNELS; }

INLINE bool has_column(Tile tile, unsigned column) {
    const bool has_frame = FRAMES % TILE_FRAMES == 0 || tile.frame + column / TILE_CELLS < FRAMES;
    return has_frame && column < TILE_FRAMES * TILE_CELLS && tile_cell(tile.box, column % TILE_CELLS) >= 0;
}

template <class vec> INLINE vec left(Args a, Tile tile, idx row, idx k, Lanes<vec> n) {
    if (!has_row(tile, row) || k >= DEPTH) return splat(0);
    if (!TRANSPOSED) return load(a.tensor[WEIGHTS] + (tile.row + row) * DEPTH + k, n);
    if (POINTWISE) return load(a.tensor[WEIGHTS] + k * CHANNELS + tile.row + row, n);
    const idx tap = tap_of(result_cell(tile.box, 0), window_cell(k));
    return tap < 0 ? 0 : weight(a, tile.row + row, k / WINDOW_CELLS, tap);
}

template <class vec> INLINE vec right(Args a, Tile tile, unsigned column, idx k, Lanes<vec> n) {
    if (!has_column(tile, column) || k >= DEPTH) return splat(0);
    const idx t = tile.frame + column / TILE_CELLS, i = column % TILE_CELLS;
    if (POINTWISE) return input(a, k, t, tile_cell(tile.box, i), n);
    return unstaged_input(a, (unsigned)k / WINDOW_CELLS, t, result_cell(tile.box, i), window_cell(k));
}
#include "tiles.cuh"

INLINE void run(Args a) {
    const Tile tile = {a.block % ROW_TILES * TILE_ROWS, a.block / ROW_TILES / BOXES * TILE_FRAMES, a.block / ROW_TILES % BOXES};
    multiply(a, tile, 0, DEPTH);
    _Pragma("unroll 2") for (unsigned i = THREAD * (WIDE ? 4 : 1); i < TILE_ROWS * TILE_COLUMNS; i += THREADS * (WIDE ? 4 : 1)) {
        const unsigned row = i / TILE_COLUMNS, column = i % TILE_COLUMNS;
        if (!has_row(tile, row) || !has_column(tile, column)) continue;
        const auto computed = load(a.shared + row * RESULT_PITCH + column, FOUR_IF(WIDE));
        output(a, tile.row + row, tile.frame + column / TILE_CELLS, tile_cell(tile.box, column % TILE_CELLS), FOUR_IF(WIDE), computed);
    }
    tally(a, tile.row, tile.frame, TILE_FRAMES, tile.box);
}
