/* Staging: evaluates a convolution's input one row at a time, with the padding that the row needs. */

#include "padding.h"

/* Fills row[j] with padding; row[low..high) already holds the cells from + low onwards. */
INLINE void stage_padding(Args a, float *row, idx j, idx c, idx t, idx start, idx from, idx low, idx high) {
    const idx x = source_cell(from + j, IN_X, PADDING_X);
    if (x < 0) row[j] = 0;
    else if (x - from >= low && x - from < high) row[j] = row[x - from];
    else row[j] = input(a, c, t, start + x, 1)[0];
}

/* row[j] = input at (z, y, from + j) for j < count. Up to LANES - 1 values after those are overwritten. */
INLINE void stage_row(Args a, float *row, idx c, idx t, idx z, idx y, idx from, idx count) {
    if (PADS_Z) z = source_cell(z, IN_Z, PADDING_Z);
    if (PADS_Y) y = source_cell(y, IN_Y, PADDING_Y);
    if ((PADS_Z && PADDING_Z == ZERO && z < 0) || (PADS_Y && PADDING_Y == ZERO && y < 0)) {
        FOR_VECTORS(i, n, count, store(row + i, splat(0), LANES));
        return;
    }
    const idx start = (z * IN_Y + y) * IN_X;
    const idx low = PADS_X ? MIN(MAX(-from, 0), count) : 0;
    const idx high = PADS_X ? MIN(MAX(IN_X - from, low), count) : count;
    FOR_VECTORS(i, n, high - low, {
        if (STREAMS) input(a, c, t, start + from + low + i + READ_AHEAD, SOON);
        store(row + low + i, input(a, c, t, start + from + low + i, n), LANES);
    });
    for (idx j = 0; j < low; j++) stage_padding(a, row, j, c, t, start, from, low, high);
    for (idx j = high; j < count; j++) stage_padding(a, row, j, c, t, start, from, low, high);
}
