/* The vector operations of solvers and optimizers, for each sample by itself. */

#include "device.cuh"
#include "control.h"

/* h times the sum of weights[i] * terms[i]. */
struct Sum {
    Rows terms[MOST_TERMS];
    double weights[MOST_TERMS];
    wide count;
};

template <class vec> INLINE vec weighted(const Sum &sum, double h, wide i, Lanes<vec> n) {
    vec total = 0.0f;
    UNROLLED for (int term = 0; term < MOST_TERMS; term++)
        if (term < sum.count) total = total + (float)(h * sum.weights[term]) * load(own(sum.terms[term]) + i, n);
    return total;
}

/* to = from + the sum. Without `control`, h is 1. `time` is set to that at `fraction` of the step, and h. */
struct Combine {
    Rows to, from, mask, time, control;
    Sum sum;
    double fraction;
    wide length, is_aligned;
};

template <class vec> INLINE void combine_at(const Combine &p, double h, wide i, Lanes<vec> n) {
    const vec sum = weighted(p.sum, h, i, n);
    store_globally(own(p.to) + i, p.from.first ? sum + load(own(p.from) + i, n) : sum, n);
}

KERNEL combine(const Combine p) {
    const wide i = ((wide)blockIdx.x * THREADS + THREAD) * (p.is_aligned ? 4 : 1);
    if (!takes_part(p.mask) || i >= p.length) return;
    const Control *control = (const Control *)own(p.control);
    const double h = p.control.first ? scale_of(control, STEP) : 1;
    if (p.is_aligned) combine_at(p, h, i, FOUR);
    else combine_at(p, h, i, ONE);
    if (i == 0 && p.time.first) own(p.time)[0] = time_at(control, p.fraction), own(p.time)[1] = h;
}

struct Judge {
    Rows before, after, control, partials, ticket;
    Sum sum;
    Policy policy;
    wide length, phase;
};

KERNEL judge(const Judge p) {
    Control &control = *(Control *)own(p.control);
    if (!control.is_active) {
        if (blockIdx.x == 0 && THREAD == 0) control.is_accepted = 0;
        return;
    }
    const double h = scale_of(&control, p.phase);
    double sums[2] = {};
    for (wide i = (wide)blockIdx.x * THREADS + THREAD; i < p.length; i += (wide)gridDim.x * THREADS) {
        const float after = own(p.after)[i], tolerance = (float)p.policy.atol + (float)p.policy.rtol * fmaxf(fabsf(own(p.before)[i]), fabsf(after));
        const double size = weighted(p.sum, h, i, ONE) / tolerance, state = after / tolerance;
        /* 0 times a value is NaN unless that is finite. */
        sums[0] += size * size, sums[1] += p.phase == SLOPE ? state * state + 0 * after : 0 * after;
    }
    volatile double *partials = (double *)own(p.partials);
    for (int which = 0; which < 2; which++) {
        const double total = block_sum(sums[which]);
        if (THREAD == 0) partials[2 * blockIdx.x + which] = total;
    }
    if (!is_last_block(own(p.ticket), gridDim.x)) return;
    for (int which = 0; which < 2; which++) sums[which] = sqrt(block_sum(THREAD < (int)gridDim.x ? partials[2 * THREAD + which] : 0) / p.length);
    if (THREAD == 0) decide(&control, &p.policy, p.phase, Norms{sums[0], sums[1]});
}

/* Adds the rows of `samples` samples, in order, to one. */
struct Add {
    Rows to, from, mask;
    double weight;
    wide length, samples;
};

KERNEL add(const Add p) {
    const wide i = (wide)blockIdx.x * THREADS + THREAD;
    if (!takes_part(p.mask) || i >= p.length) return;
    float sum = 0;
    for (wide sample = 0; sample < p.samples; sample++) sum += own(p.from)[sample * p.from.stride + i];
    own(p.to)[i] += (float)p.weight * sum;
}

/* Keeps each control's bits, which arithmetic on them as floats would not. */
struct Record {
    Rows to, control;
};

KERNEL record(const Record p) {
    if (THREAD < (int)(sizeof(Control) / 4)) ((unsigned *)own(p.to))[THREAD] = ((const unsigned *)own(p.control))[THREAD];
}

/* Each block leaves a double: its part of the sum of squares. */
struct Squares {
    Rows values, parts;
    wide length;
};

KERNEL squares(const Squares p) {
    double sum = 0;
    for (wide i = (wide)blockIdx.x * THREADS + THREAD; i < p.length; i += (wide)gridDim.x * THREADS) sum += (double)p.values.first[i] * p.values.first[i];
    sum = block_sum(sum);
    if (THREAD == 0) ((double *)p.parts.first)[blockIdx.x] = sum;
}
