/* Stores an expression of compute(a, c, t, p), which the including kernel defines, and gathers statistics. */

#define BOXES DIV_CEIL(CELLS, TILE_CELLS)
#define CHANNEL_TILES DIV_CEIL(CHANNELS, TILE_CHANNELS)

INLINE idx tile_cell(idx box, idx i) { return i < CELLS - box * TILE_CELLS ? box * TILE_CELLS + i : -1; }
#include "tally.cuh"

KERNEL run(const Launch launch) {
    if (!takes_part(launch.mask)) return;
    const Args a = args_of(launch);
    const idx box = BLOCK % BOXES, t = BLOCK / BOXES % FRAMES, first = BLOCK / BOXES / FRAMES * TILE_CHANNELS;
    for (idx i = THREAD; i < MIN(TILE_CHANNELS, CHANNELS - first) * TILE_CELLS; i += THREADS) {
        const idx c = first + i / TILE_CELLS, p = tile_cell(box, i % TILE_CELLS);
        if (p >= 0) output(a, c, t, p, ONE, compute(a, c, t, p));
    }
    tally(a, first, t, box);
}
