/* Adds up the PARTS of a weight gradient, in their order. Each has PART_PITCH floats of the partial sums. */

#define PART_PITCH (ROUND_UP(CHANNELS, 16) + 16)

INLINE float *part_of(const double *partials, idx part) { return (float *)partials + part * PART_PITCH; }

#if PARTS > 1 || ALWAYS_IN_PARTS
void finish(const Args *args, const double *partials, double *totals) {
    float *to = args->tensor[RESULT];
    FOR_VECTORS(i, n, CHANNELS, {
        vec total = {0};
        ROLLED for (idx part = 0; part < PARTS; part++) total += load(part_of(partials, part) + i, n);
        store(to + i, ACCUMULATES ? load(to + i, n) + total : total, n);
    });
}
#endif
