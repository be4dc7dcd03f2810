/* Runs kernels on the memory in a file. Each line of the input is a call: a library, its tasks, its floats of scratch
 * and doubles of partial sums, and the number and the offsets of its tensors. */

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **words) {
    const int file = open(words[1], O_RDWR);
    float *memory = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    char path[4096];
    long tasks, floats, doubles, tensors;
    while (scanf(" %4095[^\t] %ld %ld %ld %ld", path, &tasks, &floats, &doubles, &tensors) == 5) {
        float *args[tensors];
        for (long i = 0, offset; i < tensors && scanf("%ld", &offset) == 1; i++) args[i] = memory + offset;
        void *library = dlopen(path, RTLD_NOW);
        if (!library) return fputs(dlerror(), stderr), 1;
        void (*run)(float **, long, float *, double *) = dlsym(library, "run");
        void (*finish)(float **, double *, float *) = dlsym(library, "finish");
        float *scratch = aligned_alloc(64, 64 * (floats / 16 + 1));
        double *partials = calloc(doubles + 1, sizeof(double));
        for (long task = 0; task < tasks; task++) run(args, task, scratch, partials);
        if (doubles) finish(args, partials, scratch);
        free(scratch), free(partials);
    }
    return !feof(stdin);
}
