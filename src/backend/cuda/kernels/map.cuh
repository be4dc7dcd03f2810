/* Stores an expression of compute(a, c, t, p, n), which the including kernel defines, and gathers statistics. */

#define BOXES DIV_CEIL(CELLS, TILE_CELLS)
#define CHANNEL_TILES DIV_CEIL(CHANNELS, TILE_CHANNELS)

INLINE idx tile_cell(idx box, idx i) { return i < CELLS - box * TILE_CELLS ? box * TILE_CELLS + i : -1; }
#include "tally.cuh"

INLINE void run(Args a) {
    const idx box = a.block % BOXES, t = a.block / BOXES % FRAMES, first = a.block / BOXES / FRAMES * TILE_CHANNELS;
    constexpr idx lanes = WIDE ? 4 : 1;
    ROLLED for (idx round = 0; round < DIV_CEIL(TILE_CHANNELS * TILE_CELLS, THREADS * lanes); round++) {
        const idx i = (round * THREADS + THREAD) * lanes, c = first + i / TILE_CELLS, p = tile_cell(box, i % TILE_CELLS);
        if (i >= TILE_CHANNELS * TILE_CELLS || c >= CHANNELS || p < 0) continue;
        output(a, c, t, p, FOUR_IF(WIDE), compute(a, c, t, p, FOUR_IF(WIDE)));
    }
    tally(a, first, t, 1, box);
}
