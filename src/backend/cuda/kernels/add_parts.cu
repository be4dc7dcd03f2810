/* Adds up, in a fixed order, the parts that each of `samples` samples has left of a sum. */

#include "device.cuh"

struct Parts {
    Rows to, from, mask;
    wide length, parts, samples, accumulates;
};

KERNEL add_parts(const Parts p) {
    const wide i = (wide)blockIdx.x * THREADS + THREAD;
    if (!takes_part(p.mask) || i >= p.length) return;
    float sum = 0;
    for (wide sample = 0; sample < p.samples; sample++) {
        const float *from = own(p.from) + sample * p.from.stride + i;
        for (wide part = 0; part < p.parts; part++) sum += from[part * p.length];
    }
    own(p.to)[i] = p.accumulates ? own(p.to)[i] + sum : sum;
}
