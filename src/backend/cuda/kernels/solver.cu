/* Runge-Kutta arithmetic and step control, for each sample by itself. The control follows solver/control.rs. */

#include "device.cuh"

struct Control {
    /* The step to try next, and the one that was last accepted. */
    double t, h, taken_t, taken_h;
    int active, accepted, is_last, can_shrink, taken, rejected, forced, failed;
};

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

/* to = from + the sum. Without `control`, h is 1. `clock` is set to clock_start + clock_sign * (t + h * fraction). */
struct Combine {
    Rows to, from, mask, control, clock;
    Sum sum;
    double fraction, clock_start, clock_sign;
    wide length, is_aligned;
};

template <class vec> INLINE void combine_at(const Combine &p, double h, wide i, Lanes<vec> n) {
    const vec sum = weighted(p.sum, h, i, n);
    store(own(p.to) + i, p.from.first ? sum + load(own(p.from) + i, n) : sum, n);
}

KERNEL combine(const Combine p) {
    const wide i = ((wide)blockIdx.x * THREADS + THREAD) * (p.is_aligned ? 4 : 1);
    if (!takes_part(p.mask) || i >= p.length) return;
    const Control *control = (const Control *)own(p.control);
    const double h = p.control.first ? control->h : 1;
    if (p.is_aligned) combine_at(p, h, i, FOUR);
    else combine_at(p, h, i, ONE);
    if (i == 0 && p.clock.first) *own(p.clock) = p.clock_start + p.clock_sign * (control->t + h * p.fraction);
}

/* What `judge` looks at: the first slope, how it changes over a short step, or a step that has been tried. */
enum { SLOPE, CURVATURE, STEP };

struct Judge {
    Rows before, after, control, partials, ticket;
    Sum sum;
    double rtol, atol, shortest;
    wide length, phase, order, is_fixed;
};

INLINE void plan_step(Control &c, double wanted, double shortest) {
    const double length = fmax(wanted, shortest), remaining = 1 - c.t;
    c.is_last = length * SLACK >= remaining;
    c.h = c.is_last ? remaining : length;
    c.can_shrink = (c.is_last ? fmin(length, remaining / SLACK) : length) > shortest;
}

INLINE double growth(double error, wide order) {
    if (error != error) return LEAST_GROWTH;
    return fmin(fmax(SAFETY * pow(error, -1.0 / order), error < 1 ? 1 : LEAST_GROWTH), MOST_GROWTH);
}

/* `size` is that of the sum and `state` that of the state, both in tolerances. */
INLINE void decide(const Judge &p, Control &c, double size, double state) {
    const bool is_finite = state == state;
    if (p.phase == SLOPE) {
        c.failed = !is_finite, c.active = is_finite;
        c.taken_h = size, c.h = state < 1e-5 || size < 1e-5 ? 1e-6 : fmin(0.01 * state / size, 1.0);
        return;
    }
    if (p.phase == CURVATURE) return plan_step(c, fmin(pow(0.01 / fmax(c.taken_h, size / c.h), 1.0 / p.order), 100 * c.h), p.shortest);
    const bool is_accurate = size <= 1 && is_finite;
    const double wanted = p.is_fixed ? p.shortest : c.h * (is_finite ? growth(size, p.order) : LEAST_GROWTH);
    c.accepted = 0;
    if (!is_accurate && c.can_shrink) {
        c.rejected++;
    } else {
        c.taken_t = c.t, c.taken_h = c.h, c.t = c.is_last ? 1 : c.t + c.h;
        c.accepted = is_finite, c.failed = !is_finite, c.active = is_finite && !c.is_last;
        c.taken++, c.forced += !is_accurate;
    }
    plan_step(c, wanted, p.shortest);
}

KERNEL judge(const Judge p) {
    Control &control = *(Control *)own(p.control);
    if (!control.active) {
        if (BLOCK == 0 && THREAD == 0) control.accepted = 0;
        return;
    }
    const double h = p.phase == STEP ? control.h : 1;
    double sums[2] = {};
    for (wide i = (wide)blockIdx.x * THREADS + THREAD; i < p.length; i += (wide)gridDim.x * THREADS) {
        const float after = own(p.after)[i], tolerance = (float)p.atol + (float)p.rtol * fmaxf(fabsf(own(p.before)[i]), fabsf(after));
        const double size = weighted(p.sum, h, i, ONE) / tolerance, state = after / tolerance;
        /* 0 times a value is NaN unless that is finite. */
        sums[0] += size * size, sums[1] += p.phase == SLOPE ? state * state + 0 * after : 0 * after;
    }
    volatile double *partials = (double *)own(p.partials);
    for (int which = 0; which < 2; which++) {
        const double total = block_sum(sums[which]);
        if (THREAD == 0) partials[2 * BLOCK + which] = total;
    }
    if (!is_last_block(own(p.ticket))) return;
    for (int which = 0; which < 2; which++) sums[which] = sqrt(block_sum(THREAD < (int)gridDim.x ? partials[2 * THREAD + which] : 0) / p.length);
    if (THREAD == 0) decide(p, control, sums[0], sums[1]);
}
