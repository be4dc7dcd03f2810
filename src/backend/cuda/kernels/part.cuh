/* Value i of one of the SPLITS parts of a sum. They go to the scratch, for sum_parts.cuh, unless that is the whole of it. */

INLINE void store_part(Args a, idx split, idx i, float value) {
#ifdef PARTS_AT
    a.scratch[PARTS_AT + (wide)split * CHANNELS * FRAMES * CELLS + i] = value;
#else
    output(a, i / (FRAMES * CELLS), i / CELLS % FRAMES, i % CELLS, ONE, value);
#endif
}
