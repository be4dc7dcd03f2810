/* A product of two tensors, as in einsum, as MATRICES matrix products. Macros such as LEFT_ROW(i) give the offset of a
 * row, a column, a depth or a matrix in each tensor. A block sums over one of SPLITS stretches of the depth. */

#include "part.cuh"

#define ROW_TILES DIV_CEIL(ROWS, TILE_ROWS)
#define COLUMN_TILES DIV_CEIL(COLUMNS, TILE_COLUMNS)

struct Tile { unsigned row, column, matrix; };

INLINE float left(Args a, Tile tile, unsigned row, unsigned k, Lanes<float>) {
    row += tile.row;
    return row < ROWS && k < DEPTH ? a.tensor[LEFT][LEFT_MATRIX(tile.matrix) + LEFT_ROW(row) + LEFT_DEPTH(k)] : 0;
}

INLINE float right(Args a, Tile tile, unsigned column, unsigned k, Lanes<float>) {
    column += tile.column;
    return column < COLUMNS && k < DEPTH ? a.tensor[RIGHT][RIGHT_MATRIX(tile.matrix) + RIGHT_COLUMN(column) + RIGHT_DEPTH(k)] : 0;
}
#include "tiles.cuh"

INLINE void run(Args a) {
    const unsigned place = a.block, split = place / ROW_TILES / COLUMN_TILES / MATRICES;
    const Tile tile = {place % ROW_TILES * TILE_ROWS, place / ROW_TILES % COLUMN_TILES * TILE_COLUMNS, place / ROW_TILES / COLUMN_TILES % MATRICES};
    multiply(a, tile, split * SPLIT_DEPTH, MIN((split + 1) * SPLIT_DEPTH, DEPTH));
    for (unsigned i = THREAD; i < TILE_ROWS * TILE_COLUMNS; i += THREADS) {
        const unsigned row = STORES_COLUMNS ? i % TILE_ROWS : i / TILE_COLUMNS, column = STORES_COLUMNS ? i / TILE_ROWS : i % TILE_COLUMNS;
        if (tile.row + row >= ROWS || tile.column + column >= COLUMNS) continue;
        const idx to = RESULT_MATRIX(tile.matrix) + RESULT_ROW(tile.row + row) + RESULT_COLUMN(tile.column + column);
        store_part(a, split, to, a.shared[row * RESULT_PITCH + column]);
    }
}
