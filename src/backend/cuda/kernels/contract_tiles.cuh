/* A product of two tensors, as in einsum, as MATRICES matrix products. Macros such as LEFT_ROW(i) give the offset of a
 * row, a column, a depth or a matrix in each tensor. A block sums over one of SPLITS stretches of the depth. */

#include "part.cuh"

#define ROW_TILES DIV_CEIL(ROWS, TILE_ROWS)
#define COLUMN_TILES DIV_CEIL(COLUMNS, TILE_COLUMNS)

struct Tile { unsigned row, column, matrix; };

INLINE float left(Args a, Tile tile, unsigned row, unsigned k, Lanes<float>) {
    row = MIN(tile.row + row, ROWS - 1);
    return a.tensor[LEFT][LEFT_MATRIX(tile.matrix) + LEFT_ROW(row) + LEFT_DEPTH(k)];
}

INLINE float right(Args a, Tile tile, unsigned column, unsigned k, Lanes<float>) {
    column = MIN(tile.column + column, COLUMNS - 1);
    return a.tensor[RIGHT][RIGHT_MATRIX(tile.matrix) + RIGHT_COLUMN(column) + RIGHT_DEPTH(k)];
}
#include "tiles.cuh"

INLINE void run(Args a) {
    const unsigned place = a.block, split = place / ROW_TILES / COLUMN_TILES / MATRICES;
    const Tile tile = {place % ROW_TILES * TILE_ROWS, place / ROW_TILES % COLUMN_TILES * TILE_COLUMNS, place / ROW_TILES / COLUMN_TILES % MATRICES};
    multiply(a, tile, split * SPLIT_DEPTH, [&](idx first_row) {
        for (unsigned i = THREAD; i < PASS_ROWS * TILE_COLUMNS; i += THREADS) {
            const unsigned own_row = STORES_COLUMNS ? i % PASS_ROWS : i / TILE_COLUMNS, own_column = STORES_COLUMNS ? i / PASS_ROWS : i % TILE_COLUMNS;
            const unsigned row = tile.row + first_row + own_row, column = tile.column + own_column;
            if (row >= ROWS || column >= COLUMNS) continue;
            store_part(a, split, RESULT_MATRIX(tile.matrix) + RESULT_ROW(row) + RESULT_COLUMN(column), product_at(a, own_row, own_column, ONE));
        }
    });
}
