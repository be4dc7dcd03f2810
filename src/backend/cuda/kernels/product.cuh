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

INLINE Cell result_cell(unsigned box, unsigned i) {
    const Cell phase = cell_among(box % PHASES, UP_Y, UP_X), o = cell_among(box / PHASES * TILE_CELLS + i, OUT_Y / UP_Y, OUT_X / UP_X);
    return {o.z * UP_Z + phase.z, o.y * UP_Y + phase.y, o.x * UP_X + phase.x};
}

INLINE idx tile_cell(unsigned box, unsigned i) {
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
    const bool has_cell = CELLS / PHASES % TILE_CELLS == 0 || tile_cell(tile.box, column % TILE_CELLS) >= 0;
    return has_frame && has_cell && (TILE_COLUMNS % TILE_CELLS == 0 || column < TILE_FRAMES * TILE_CELLS);
}

/* Lines past the matrices' ends repeat the first, and their results are dropped. */
template <class vec> INLINE vec left(Args a, Tile tile, idx row, idx k, Lanes<vec> n) {
    row = tile.row + (has_row(tile, row) ? row : 0);
    if (!TRANSPOSED) return load(a.tensor[WEIGHTS] + row * DEPTH + k, n);
    if (POINTWISE) return load(a.tensor[WEIGHTS] + k * CHANNELS + row, n);
    const idx tap = tap_of(result_cell(tile.box, 0), window_cell(k));
    return unless(HAS_GAPS && tap < 0, weight(a, row, (unsigned)k / WINDOW_CELLS, HAS_GAPS ? MAX(tap, 0) : tap));
}

template <class vec> INLINE vec right(Args a, Tile tile, unsigned column, unsigned k, Lanes<vec> n) {
    column = has_column(tile, column) ? column : 0;
    const idx t = tile.frame + column / TILE_CELLS, i = column % TILE_CELLS;
    if (POINTWISE) return input(a, k, t, tile_cell(tile.box, i), n);
    const Cell o = result_cell(tile.box, i), w = window_cell(k);
    const auto read = [&](Cell cell) { return unstaged_input(a, k / WINDOW_CELLS, t, o, cell); };
    if (!IS_FOLDED(Z, o.z, w.z) && !IS_FOLDED(Y, o.y, w.y) && !IS_FOLDED(X, o.x, w.x)) return read(w);
    return with_folds(o, w, read) + (IS_FOLDED(Z, o.z, w.z) ? with_folds(o, {FOLDED_CELL(Z, w.z), w.y, w.x}, read) : 0);
}
#include "tiles.cuh"
#include "results.cuh"

typedef typename Run<WIDE>::vec ResultLanes;
constexpr unsigned result_lanes = WIDE ? 4 : 1, in_pass = PASS_ROWS * TILE_COLUMNS;

INLINE Result<ResultLanes> result_in_pass(Args a, Tile tile, idx first_row, unsigned round) {
    const unsigned i = (round * THREADS + threadIdx.x) * result_lanes, row = i % in_pass / TILE_COLUMNS;
    const bool is_own = (in_pass >= THREADS * result_lanes || i < in_pass) && has_row(tile, first_row + row) && has_column(tile, i % TILE_COLUMNS);
    const unsigned column = is_own ? i % TILE_COLUMNS : 0;
    const idx c = tile.row + (is_own ? first_row + row : 0), t = tile.frame + column / TILE_CELLS;
    return {c, t, tile_cell(tile.box, column % TILE_CELLS), is_own, product_at(a, row, column, FOUR_IF(WIDE))};
}

INLINE void run(Args a) {
    const unsigned block = a.block;
    const Tile tile = {(idx)(block % ROW_TILES * TILE_ROWS), FRAMES > TILE_FRAMES ? (idx)(block / ROW_TILES / BOXES * TILE_FRAMES) : 0, (idx)(block / ROW_TILES % BOXES)};
    multiply(a, tile, 0, [&](idx first_row) {
        store_results<DIV_CEIL(in_pass, THREADS * result_lanes)>(a, FOUR_IF(WIDE), [&](unsigned round) { return result_in_pass(a, tile, first_row, round); });
    });
    tally(a, tile.row, tile.frame, tile.box);
}
