/* Writes out an expression, for a matrix product that would evaluate it many times over, or for cuBLAS. */

INLINE void run(Args a) {
    for (unsigned i = (a.block * THREADS + THREAD) * (WIDE ? 4 : 1); i < IN_VALUES; i += BLOCKS * THREADS * (WIDE ? 4u : 1u)) {
        const auto value = input(a, i / IN_CELLS / IN_FRAMES, i / IN_CELLS % IN_FRAMES, i % IN_CELLS, FOUR_IF(WIDE));
        store_globally(a.scratch + STAGED_AT + i, value, FOUR_IF(WIDE));
    }
}
