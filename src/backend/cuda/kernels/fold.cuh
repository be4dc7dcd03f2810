/* The transpose of padding: each cell takes in the cells of the margins that stood for it. */

#include "padding.h"

/* Candidate 0 is the cell itself, and the others are the margins. -1 if it stood for another cell. */
INLINE idx stand_in(idx candidate, idx cell, idx length, idx before, int padding) {
    if (candidate == 0) return cell + before;
    const idx padded = candidate - 1 < before ? candidate - 1 : candidate - 1 + length;
    return source_cell(padded - before, length, padding) == cell ? padded : -1;
}

#define FOR_STAND_INS(found, axis, cell)                                                 \
    for (idx candidate = 0, found; candidate <= IN_##axis - OUT_##axis; candidate++)     \
        if ((found = stand_in(candidate, cell, OUT_##axis, BEFORE_##axis, PADDING_##axis)) >= 0)

INLINE float compute(Args a, idx c, idx t, idx p, Lanes<float>) {
    float sum = 0;
    FOR_STAND_INS(z, Z, p / (OUT_Y * OUT_X))
        FOR_STAND_INS(y, Y, p / OUT_X % OUT_Y)
            FOR_STAND_INS(x, X, p % OUT_X) sum += a.tensor[PADDED][(((c * FRAMES + t) * IN_Z + z) * IN_Y + y) * IN_X + x];
    return sum;
}
#include "map.cuh"
