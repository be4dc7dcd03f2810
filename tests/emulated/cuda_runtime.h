/* As much of CUDA's runtime as an exported library calls, on discoc's emulator. */

#include <stdlib.h>
#include <string.h>

#include "shim.h"

enum cudaError_t { cudaSuccess, cudaErrorUnknown };
enum { cudaMemcpyDefault };
struct dim3 {
    unsigned x;
    dim3(unsigned x = 1) : x(x) {}
};
struct cudaLaunchConfig_t { dim3 blocks, threads; };

extern "C" const char *run_block(const Entry *entry, const void *parameters, const Block *block);

template <class... Parameters, class... Given>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...), Given... given) {
    const auto call = [&] { kernel(given...); };
    const Entry entry = {[](const void *own, Host *at) { host = at, (*(decltype(&call))own)(); }, 0, config->threads.x};
    for (unsigned block = 0; block < config->blocks.x; block++) {
        const Block own = {0, config->threads.x, block, 0, config->blocks.x, 1, 0};
        if (run_block(&entry, &call, &own)) return cudaErrorUnknown;
    }
    return cudaSuccess;
}

/* New memory is NaN, so that reading what was never written shows. */
static inline cudaError_t cudaMalloc(void **to, size_t bytes) { return memset(*to = malloc(bytes), 0xff, bytes), cudaSuccess; }
static inline cudaError_t cudaFree(void *address) { return free(address), cudaSuccess; }
static inline cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes) { return memset(to, byte, bytes), cudaSuccess; }
static inline cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, int) { return memcpy(to, from, bytes), cudaSuccess; }
template <class Array> static cudaError_t cudaGetSymbolAddress(void **to, const Array &array) { return *to = (void *)&array, cudaSuccess; }
