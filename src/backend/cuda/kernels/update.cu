/* Applies an elementwise rule, `apply`, to many tensors in one launch. A block has one piece of one tensor. */

#include "device.cuh"

/* A tensor of its own, which lies at `offset` in the other arrays. */
struct Segment {
    float *values;
    wide offset, length, first_block;
    /* C has no empty arrays. */
    double numbers[NUMBERS + 1];
};

struct Update {
    Rows segments, arrays[ARRAYS - 1];
    wide count;
};

KERNEL update(const Update p) {
    const Segment *segments = (const Segment *)p.segments.first;
    wide first = 0, end = p.count;
    while (end - first > 1) {
        const wide middle = (first + end) / 2;
        if (segments[middle].first_block <= blockIdx.x) first = middle;
        else end = middle;
    }
    const Segment *segment = segments + first;
    float numbers[NUMBERS + 1], values[ARRAYS];
    UNROLLED for (int i = 0; i < NUMBERS; i++) numbers[i] = segment->numbers[i];
    const wide start = (blockIdx.x - segment->first_block) * PIECE;
    for (wide i = start + THREAD; i < MIN(start + PIECE, segment->length); i += THREADS) {
        values[0] = segment->values[i];
        UNROLLED for (int array = 1; array < ARRAYS; array++) values[array] = p.arrays[array - 1].first[segment->offset + i];
        apply(values, numbers);
        segment->values[i] = values[0];
        UNROLLED for (int array = 1; array < ARRAYS; array++) p.arrays[array - 1].first[segment->offset + i] = values[array];
    }
}
