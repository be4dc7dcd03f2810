/* A convolution's weight gradient: for each channel of the coarse side (a row) and each channel and tap
 * of the fine side (a line), their product summed over all positions.
 *
 * A task owns TILE_ROWS rows by the lines of TILE_INPUTS channels, in each of TILE_GROUPS groups, for one of
 * PARTS of the positions. The including kernel defines LINES, SPANS, span_of and correlate_span. */

#define ALWAYS_IN_PARTS 0
#include "parts.h"

#define INPUT_TILES (GROUP_INPUTS / TILE_INPUTS)
#define ROW_TILES (GROUP_OUTPUTS / TILE_ROWS)

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const idx tile = task % TILES, part = task / TILES, pitch = GROUP_INPUTS * TAPS;
    const idx first_input = tile % INPUT_TILES * TILE_INPUTS, first_group = tile / (INPUT_TILES * ROW_TILES) * TILE_GROUPS;
    float *sums = PARTS > 1 ? part_of(partials, part) : a.tensor[RESULT];
    for (idx group = first_group; group < first_group + TILE_GROUPS; group++) {
        const idx first_row = group * GROUP_OUTPUTS + tile / INPUT_TILES % ROW_TILES * TILE_ROWS;
        const idx corner = first_row * pitch + first_input * TAPS;
        for (idx row = 0; row < TILE_ROWS && (PARTS > 1 || !ACCUMULATES); row++)
            FOR_VECTORS(i, n, LINES, store(sums + corner + row * pitch + i, splat(0), n));
        for (idx index = part * SPANS / PARTS; index < (part + 1) * SPANS / PARTS; index++)
            correlate_span(a, a.tensor[COARSE] + first_row * COARSE_PITCH, scratch, sums + corner,
                           group * GROUP_INPUTS + first_input, span_of(index));
    }
}
