/* Writes out an expression, for cuBLAS to read. */

KERNEL run(const Launch launch) {
    const Args a = args_of(launch);
    const unsigned i = blockIdx.x * THREADS + threadIdx.x;
    if (i < IN_VALUES) a.scratch[(wide)STAGED_AT + i] = input(a, i / IN_CELLS / IN_FRAMES, i / IN_CELLS % IN_FRAMES, i % IN_CELLS, ONE);
}
