/* Explicit Runge-Kutta steps from 0 to 1, with discoc's own step control, so that both take the same steps. */

static Sum sum_of(const Workspace *w, double h, const double *weights) {
    Sum sum;
    for (int i = 0; i <= STAGES; i++) sum.terms[i] = w->slopes[i], sum.weights[i] = h * weights[i];
    return sum;
}

/* The root mean square of a sum, each value over its tolerance. */
static double size_of(Workspace *w, Sum sum, const float *after) { return sqrt(scaled_squares(w, sum, w->state, after) / LEN); }

static int is_finite(Workspace *w, const float *values) {
    const Sum itself = {{values}, {1}};
    return !isnan(scaled_squares(w, itself, values, values));
}

/* A guess from the first slope and from how it changes over a short Euler step. */
static double first_step(Workspace *w) {
    const double first[STAGES + 1] = {1}, change[STAGES + 1] = {-1, 1};
    const Sum itself = {{w->state}, {1}};
    const double slope = size_of(w, sum_of(w, 1, first), w->state), state = size_of(w, itself, w->state);
    const double probe = state < 1e-5 || slope < 1e-5 ? 1e-6 : fmin(0.01 * state / slope, 1);
    combine(w, w->next, w->state, sum_of(w, probe, first));
    rate(w, probe, w->next, w->slopes[1]);
    const double curvature = size_of(w, sum_of(w, 1, change), w->state) / probe;
    return fmin(pow(0.01 / fmax(slope, curvature), 1.0 / ORDER), 100 * probe);
}

static double growth(double error) {
    return isnan(error) ? LEAST_GROWTH : fmin(fmax(SAFETY * pow(error, -1.0 / ORDER), error < 1 ? 1 : LEAST_GROWTH), MOST_GROWTH);
}

/* Whether the state stayed finite. */
static int solve(Workspace *w) {
    static const double stages[STAGES][STAGES + 1] = {STAGE_WEIGHTS}, step[STAGES + 1] = STEP_WEIGHTS, errors[STAGES + 1] = ERROR_WEIGHTS;
    rate(w, 0, w->state, w->slopes[0]);
    for (double t = 0, wanted = IS_FIXED ? SHORTEST : first_step(w); t < 1;) {
        const double length = fmax(wanted, SHORTEST), remaining = 1 - t;
        const int is_last = length * SLACK >= remaining, can_shrink = (is_last ? fmin(length, remaining / SLACK) : length) > SHORTEST;
        const double h = is_last ? remaining : length, end = is_last ? 1 : t + h;
        for (int stage = 1; stage < STAGES; stage++) {
            double fraction = 0;
            for (int i = 0; i < stage; i++) fraction += stages[stage][i];
            combine(w, w->next, w->state, sum_of(w, h, stages[stage]));
            rate(w, t + h * fraction, w->next, w->slopes[stage]);
        }
        combine(w, w->next, w->state, sum_of(w, h, step));
        if (!IS_FIXED || !is_last) rate(w, end, w->next, w->slopes[STAGES]);
        if (!IS_FIXED) {
            const double error = size_of(w, sum_of(w, h, errors), w->next);
            const int stays_finite = is_finite(w, w->next);
            wanted = h * (stays_finite ? growth(error) : LEAST_GROWTH);
            if (!(error <= 1 && stays_finite) && can_shrink && !w->has_failed) continue;
            if (!stays_finite || w->has_failed) return 0;
        }
        /* The slope at the end of one step is the first of the next. */
        float *const state = w->state, *const slope = w->slopes[0];
        w->state = w->next, w->next = state, w->slopes[0] = w->slopes[STAGES], w->slopes[STAGES] = slope;
        t = end;
    }
    return is_finite(w, w->state);
}
