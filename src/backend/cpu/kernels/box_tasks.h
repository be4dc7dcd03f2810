/* A task of a convolution with a stride of 1: one box, for TILE_CHANNELS output channels. */

#include "box.h"

#define CHANNEL_TILES DIV_CEIL(CHANNELS, TILE_CHANNELS)

INLINE idx first_channel(idx task) { return task % CHANNEL_TILES * TILE_CHANNELS; }
INLINE idx first_frame(idx task) { return task / BOXES / CHANNEL_TILES; }
INLINE Box own_box(idx task) { return box_of(first_frame(task), task / CHANNEL_TILES % BOXES); }
#include "tally.h"

/* A transposed convolution is this one with its taps reversed and its weights' channel axes swapped. */
INLINE float weight(const float *weights, idx out, idx in, idx tap) {
    return TRANSPOSED ? weights[(in * GROUP_OUTPUTS + out) * TAPS + TAPS - 1 - tap]
                      : weights[(out * GROUP_INPUTS + in) * TAPS + tap];
}

#ifdef FOLDS_X
#include "margins.h"
#else
INLINE void add_margins(Args a, float *staged, idx group, Box box) {}
#endif

INLINE void conclude_box(Args a, double *partials, idx task, Box box) {
    clear_tallies(partials, task);
    /* The box's cells, in spans as long as they are contiguous. */
    const idx rows = X_TILES == 1 ? box.height : 1, planes = X_TILES * Y_TILES == 1 ? box.depth : 1;
    for (idx z = 0; z < box.depth; z += planes)
        for (idx y = 0; y < box.height; y += rows)
            conclude(a, partials, task, box.t, ((box.z + z) * OUT_Y + box.y + y) * OUT_X + box.x, planes * rows * box.width);
}
