/* What follows a tile's arithmetic, while it is in the cache: a deferred expression, and statistics over whole frames.
 *
 * A tile adds up its values in floats, as distances from a pivot near their mean, so that a large
 * mean costs no precision. It leaves the sum and the sum of squares as doubles in its own part of
 * `partials`. `finish` adds those in the order of the tasks, whichever threads ran them.
 *
 * The including kernel defines first_channel(task) and first_frame(task). A tile has at most
 * TILE_CHANNELS channels and TILE_FRAMES frames, and keeps sums for each UNIT channels. */

#ifdef DEFERRED
/* The result's place holds what was computed, until `conclude` applies the result's expression. */
INLINE float *destination(Args a, idx c, idx t, idx p) { return DEFERRED; }
INLINE void hand_over(Args a, idx c, idx t, idx p, int n, vec computed) { store(destination(a, c, t, p), computed, n); }
INLINE void apply_deferred(Args a, idx first, idx channels, idx t, idx p, idx length) {
    ROLLED for (idx c = first; HAS_EXPRESSION && c < first + channels; c++)
        FOR_VECTORS(i, n, length, output(a, c, t, p + i, n, load(destination(a, c, t, p + i), n)));
}
#else
#define hand_over output
INLINE void apply_deferred(Args a, idx first, idx channels, idx t, idx p, idx length) {}
#endif

INLINE void deliver(Args a, idx c, idx t, idx p, int n, vec computed) {
    if (STREAMS) output(a, c, t, p + WRITE_AHEAD, SOON, computed);
    hand_over(a, c, t, p, n, computed);
}

#if TALLIES == 0
INLINE void clear_tallies(double *partials, idx task) {}
INLINE void conclude(Args a, double *partials, idx task, idx t, idx p, idx length) {
    apply_deferred(a, first_channel(task), MIN(TILE_CHANNELS, CHANNELS - first_channel(task)), t, p, length);
}
#else

#define UNITS (TILE_CHANNELS / UNIT)
#define TASK_PARTIALS (TALLIES * TILE_FRAMES * UNITS * 2)

enum { SUM, MEAN, INVERSE_DEVIATION };
static const struct { int tally, kind, arg; idx groups, frames; double eps; } statistics[] = {STATISTICS};
static const int needs_squares[TALLIES] = {NEEDS_SQUARES};

INLINE idx partial_index(idx task, int which, idx frame, idx unit) {
    return task * TASK_PARTIALS + ((which * TILE_FRAMES + frame) * UNITS + unit) * 2;
}

INLINE void clear_tallies(double *partials, idx task) {
    for (idx i = 0; i < TASK_PARTIALS; i++) partials[task * TASK_PARTIALS + i] = 0;
}

/* `sums` are those of the first tally. */
INLINE void tally_unit(Args a, double *sums, idx first, idx t, idx p, idx length) {
    const int sampled = MIN(length, LANES);
    float pivot[TALLIES];
    UNROLLED for (int which = 0; which < TALLIES; which++)
        pivot[which] = sum_lanes(keep(tallied(a, which, first, t, p, sampled), sampled)) / sampled;
    /* Two chains, to hide the latency of an addition. */
    vec sum[TALLIES][2] = {0}, squares[TALLIES][2] = {0};
#define TALLY(chain, i, n)                                                            \
    UNROLLED for (int which = 0; which < TALLIES; which++) {                          \
        const vec distance = keep(tallied(a, which, c, t, p + i, n) - pivot[which], n); \
        sum[which][chain] += distance;                                                \
        if (needs_squares[which]) squares[which][chain] += distance * distance;       \
    }
    ROLLED for (idx c = first; c < first + UNIT; c++) {
        const idx paired = length & -(2 * LANES);
        ROLLED for (idx i = 0; i < paired; i += 2 * LANES) {
            TALLY(0, i, LANES)
            TALLY(1, i + LANES, LANES)
        }
        FOR_VECTORS(i, n, length - paired, TALLY(0, paired + i, n));
    }
    UNROLLED for (int which = 0; which < TALLIES; which++) {
        const double distances = sum_lanes(sum[which][0] + sum[which][1]), shift = (double)pivot[which] * (UNIT * length);
        double *own = sums + partial_index(0, which, 0, 0);
        own[0] += shift + distances;
        if (needs_squares[which]) own[1] += sum_lanes(squares[which][0] + squares[which][1]) + pivot[which] * (shift + 2 * distances);
    }
}

/* Finishes cells p..p+length of frame t, for all of the tile's channels. */
INLINE void conclude(Args a, double *partials, idx task, idx t, idx p, idx length) {
    const idx first = first_channel(task), units = MIN(TILE_CHANNELS, CHANNELS - first) / UNIT;
    ROLLED for (idx unit = 0; unit < units; unit++) {
        apply_deferred(a, first + unit * UNIT, UNIT, t, p, length);
        tally_unit(a, partials + partial_index(task, 0, t - first_frame(task), unit), first + unit * UNIT, t, p, length);
    }
}

void finish(const Args *args, const double *partials, double *totals) {
    ROLLED for (int s = 0; s < (int)(sizeof statistics / sizeof *statistics); s++) {
        const idx groups = statistics[s].groups, frames = statistics[s].frames, group_units = CHANNELS / UNIT / groups;
        for (idx i = 0; i < groups * frames * 2; i++) totals[i] = 0;
        for (idx task = 0; task < TASKS; task++) {
            const idx t0 = first_frame(task), unit0 = first_channel(task) / UNIT;
            for (idx frame = 0; frame < MIN(TILE_FRAMES, FRAMES - t0); frame++) {
                idx group = unit0 / group_units, within = unit0 % group_units;
                for (idx unit = 0; unit < MIN(UNITS, CHANNELS / UNIT - unit0); unit++) {
                    const double *sums = partials + partial_index(task, statistics[s].tally, frame, unit);
                    double *total = totals + (group * frames + (frames > 1 ? t0 + frame : 0)) * 2;
                    total[0] += sums[0], total[1] += sums[1];
                    if (++within == group_units) group++, within = 0;
                }
            }
        }
        const double count = (double)CHANNELS * FRAMES * CELLS / (groups * frames);
        for (idx i = 0; i < groups * frames; i++) {
            const double mean = totals[2 * i] / count, variance = totals[2 * i + 1] / count - mean * mean;
            args->tensor[statistics[s].arg][i] = statistics[s].kind == SUM ? totals[2 * i]
                : statistics[s].kind == MEAN ? mean
                : 1 / __builtin_sqrt((variance < 0 ? 0 : variance) + statistics[s].eps);
        }
    }
}
#endif
