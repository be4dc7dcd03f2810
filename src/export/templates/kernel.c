#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-parameter"

@VARIANTS@#endif

int @KERNEL@(float *const *tensors, float *scratch, void *partials) {
    Args args;
    for (int i = 0; i < ARGUMENTS; i++) args.tensor[i] = tensors[i];
    /* Kernels read some floats as integers, so no optimiser may move memory accesses across their bounds. */
    __asm__ volatile("" ::: "memory");
    for (idx task = 0; task < ALL_TASKS; task++) run(&args, task, scratch, partials);
#if FINISHES
    finish(&args, partials, (double *)scratch);
#endif
    __asm__ volatile("" ::: "memory");
    return 0;
}
