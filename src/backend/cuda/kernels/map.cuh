/* Stores an expression of compute(a, c, t, p, n), which the including kernel defines, and gathers statistics. */

#define BOXES DIV_CEIL(CELLS, TILE_CELLS)
#define TILE_FRAMES 1

INLINE idx tile_cell(idx box, idx i) { return CELLS % TILE_CELLS == 0 || i < CELLS - box * TILE_CELLS ? box * TILE_CELLS + i : -1; }
#include "tally.cuh"
#include "results.cuh"

INLINE void run(Args a) {
    const unsigned block = a.block;
    const idx box = block % BOXES, t = block / BOXES % FRAMES, first = block / BOXES / FRAMES * TILE_CHANNELS;
    constexpr unsigned lanes = WIDE ? 4 : 1, values = TILE_CHANNELS * TILE_CELLS;
    store_results<DIV_CEIL(values, THREADS * lanes)>(a, FOUR_IF(WIDE), [&](unsigned round) {
        const unsigned i = (round * THREADS + threadIdx.x) * lanes, own = i / TILE_CELLS;
        const bool has_channel = (values % (THREADS * lanes) == 0 || i < values) && (CHANNELS % TILE_CHANNELS == 0 || first + own < CHANNELS);
        const bool is_own = has_channel && (CELLS % TILE_CELLS == 0 || tile_cell(box, i % TILE_CELLS) >= 0);
        const idx c = first + (is_own ? own : 0), p = tile_cell(box, is_own ? i % TILE_CELLS : 0);
        return Result<typename Run<WIDE>::vec>{c, t, p, is_own, compute(a, c, t, p, FOUR_IF(WIDE))};
    });
    tally(a, first, t, box);
}
