/* A weight gradient as a matrix product: its rows are the channels of the coarse side, its columns each channel and tap of
 * the fine side, and its depth the positions. A block sums over one of SPLITS stretches of those. */

#include "window.cuh"
#include "part.cuh"

#define COLUMNS (GROUP_INPUTS * TAPS)
#define OUT_CELLS (OUT_Z * OUT_Y * OUT_X)
#define DEPTH (COARSE_FRAMES * OUT_CELLS)
#define ROW_TILES DIV_CEIL(GROUP_OUTPUTS, TILE_ROWS)
#define COLUMN_TILES DIV_CEIL(COLUMNS, TILE_COLUMNS)

struct Tile { idx row, column; };

template <class vec> INLINE vec left(Args a, Tile tile, idx row, idx k, Lanes<vec> n) {
    if (tile.row + row >= GROUP_OUTPUTS || k >= DEPTH) return splat(0);
    return load(a.tensor[COARSE] + (tile.row + row) * DEPTH + k, n);
}

template <class vec> INLINE vec right(Args a, Tile tile, idx column, unsigned k, Lanes<vec> n) {
    const unsigned line = tile.column + column;
    if (line >= COLUMNS || k >= DEPTH) return splat(0);
    if (POINTWISE) return input(a, line, k / OUT_CELLS, k % OUT_CELLS, n);
    return unstaged_input(a, line / TAPS, k / OUT_CELLS, cell_among(k % OUT_CELLS, OUT_Y, OUT_X), window_cell(line));
}
#include "tiles.cuh"

INLINE void run(Args a) {
    const Tile tile = {a.block % ROW_TILES * TILE_ROWS, a.block / ROW_TILES % COLUMN_TILES * TILE_COLUMNS};
    const idx split = a.block / ROW_TILES / COLUMN_TILES;
    multiply(a, tile, split * SPLIT_DEPTH, MIN((split + 1) * SPLIT_DEPTH, DEPTH));
    for (unsigned i = THREAD; i < TILE_ROWS * TILE_COLUMNS; i += THREADS) {
        const idx row = i / TILE_COLUMNS, column = i % TILE_COLUMNS;
        if (tile.row + row >= GROUP_OUTPUTS || tile.column + column >= COLUMNS) continue;
        store_part(a, split, (tile.row + row) * COLUMNS + tile.column + column, a.shared[row * RESULT_PITCH + column]);
    }
}
