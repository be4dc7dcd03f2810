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

/* Lines past the matrices' ends repeat the last, and their results are dropped. */
template <class vec> INLINE vec left(Args a, Tile tile, idx row, idx k, Lanes<vec> n) {
    return load(a.tensor[COARSE] + MIN(tile.row + row, GROUP_OUTPUTS - 1) * DEPTH + k, n);
}

template <class vec> INLINE vec right(Args a, Tile tile, idx column, unsigned k, Lanes<vec> n) {
    const unsigned line = MIN(tile.column + column, COLUMNS - 1);
    if (POINTWISE) return input(a, line, k / OUT_CELLS, k % OUT_CELLS, n);
    return unstaged_input(a, line / TAPS, k / OUT_CELLS, cell_among(k % OUT_CELLS, OUT_Y, OUT_X), window_cell(line));
}
#include "tiles.cuh"

INLINE void run(Args a) {
    const Cell place = cell_among(a.block, COLUMN_TILES, ROW_TILES);
    const Tile tile = {place.x * TILE_ROWS, place.y * TILE_COLUMNS};
    multiply(a, tile, place.z * SPLIT_DEPTH, [&](idx first_row) {
        _Pragma("unroll 4") for (unsigned i = THREAD; i < PASS_ROWS * TILE_COLUMNS; i += THREADS) {
            const idx row = tile.row + first_row + i / TILE_COLUMNS, column = tile.column + i % TILE_COLUMNS;
            if (row < GROUP_OUTPUTS && column < COLUMNS)
                store_part(a, place.z, row * COLUMNS + column, product_at(a, i / TILE_COLUMNS, i % TILE_COLUMNS, ONE));
        }
    });
}
