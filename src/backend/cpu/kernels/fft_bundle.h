/* The complex transform of fourier_bundles.h. */

#include "fft.h"

static const float roots[] = {ROOTS};
static const int places[] = {PLACES};

static __attribute__((noinline)) void fft(float *x) {
    const Passes passes = {x, LANES, 0, 0, x, roots, LENGTH};
    PASSES
}
