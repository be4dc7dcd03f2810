#include <cuda_runtime.h>

/* Every kernel has all the helpers, whether or not it calls them. */
#pragma nv_diag_suppress declared_but_not_referenced

#define run @KERNEL@_run
namespace @KERNEL@_own {

@BODY@
static int launch_with(float *const *tensors, float *scratch, float *ticket) {
    Launch launch = {};
    for (int i = 0; i < kernel0::arguments; i++) launch.rows[i].first = tensors[i];
    launch.rows[kernel0::arguments].first = scratch, launch.tickets.first = ticket;
    const cudaLaunchConfig_t config = {dim3(kernel0::blocks), dim3(THREADS)};
    return cudaLaunchKernelEx(&config, run, launch) != cudaSuccess;
}

}

int @KERNEL@(float *const *tensors, float *scratch, void *ticket) { return @KERNEL@_own::launch_with(tensors, scratch, (float *)ticket); }
