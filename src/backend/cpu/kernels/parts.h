/* Adds up the PARTS of a weight gradient, in their order. */

void finish(const Args *args, const double *partials, double *totals) {
    float *to = args->tensor[RESULT];
    for (idx i = 0; i < CHANNELS; i++) {
        double total = ACCUMULATES ? to[i] : 0;
        for (idx part = 0; part < PARTS; part++) total += partials[part * CHANNELS + i];
        to[i] = total;
    }
}
