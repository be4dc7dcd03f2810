/* Evaluates an expression, stores it if it is wanted, and gathers statistics. */

#define SPANS DIV_CEIL(CELLS, TILE_CELLS)
#define CHANNEL_TILES DIV_CEIL(CHANNELS, TILE_CHANNELS)

INLINE idx first_channel(idx task) { return task % CHANNEL_TILES * TILE_CHANNELS; }
INLINE idx first_frame(idx task) { return task / SPANS / CHANNEL_TILES; }
#include "tally.h"

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const idx first = first_channel(task), t = first_frame(task), p = task / CHANNEL_TILES % SPANS * TILE_CELLS;
    const idx length = CELLS % TILE_CELLS ? MIN(TILE_CELLS, CELLS - p) : TILE_CELLS;
    for (idx c = first; c < MIN(first + TILE_CHANNELS, CHANNELS); c++)
        FOR_VECTORS(i, n, length, {
            if (STREAMS) output(a, c, t, p + i + READ_AHEAD, SOON, splat(0));
            output(a, c, t, p + i, n, splat(0));
        });
    clear_tallies(partials, task);
    conclude(a, partials, task, t, p, length);
}
