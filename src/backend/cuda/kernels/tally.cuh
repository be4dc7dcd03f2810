/* Statistics over whole frames, gathered by the block that has just stored a tile.
 *
 * A warp adds up UNIT channels of the tile, as distances from one of its values so that a large mean costs no
 * precision, and leaves two doubles in the scratch. The sample's last block adds those up.
 * The including kernel defines BOXES and tile_cell(box, i), which is -1 outside the frame. */

#if TALLIES == 0
INLINE void tally(Args a, idx first, idx first_frame, idx frames, idx box) {}
#else

#define ALL_UNITS DIV_CEIL(CHANNELS, UNIT)
#define PARTIAL(which, unit, t, box) (2 * ((((wide)(which) * ALL_UNITS + (unit)) * FRAMES + (t)) * BOXES + (box)))

enum { SUM, MEAN, INVERSE_DEVIATION };
struct Statistic { int tally, kind, arg; idx groups, frames; double eps; };

INLINE void tally_unit(Args a, int which, bool needs_squares, idx first, idx t, idx box) {
    const float pivot = needs_squares ? tallied(a, which, first, t, tile_cell(box, 0), ONE) : 0;
    float sum = 0, squares = 0, count = 0;
    for (idx i = LANE; i < MIN(UNIT, CHANNELS - first) * TILE_CELLS; i += 32) {
        const idx p = tile_cell(box, i % TILE_CELLS);
        if (p < 0) continue;
        const float distance = tallied(a, which, first + i / TILE_CELLS, t, p, ONE) - pivot;
        sum += distance, squares += distance * distance, count++;
    }
    sum = warp_sum(sum);
    if (needs_squares) squares = warp_sum(squares), count = warp_sum(count);
    if (LANE > 0) return;
    double *to = (double *)(a.scratch + PARTIALS_AT) + PARTIAL(which, first / UNIT, t, box);
    const double shift = (double)pivot * count;
    to[0] = shift + sum, to[1] = squares + pivot * (shift + 2.0 * sum);
}

INLINE void finish(Args a, Statistic s) {
    const idx units = ALL_UNITS / s.groups, run = FRAMES / s.frames * BOXES, team = units * run > 16 ? 32 : 1;
    for (idx i = THREAD / team; i < s.groups * s.frames; i += THREADS / team) {
        double sum = 0, squares = 0;
        for (idx term = THREAD % team; term < units * run; term += team) {
            const volatile double *from = (double *)(a.scratch + PARTIALS_AT)
                + PARTIAL(s.tally, i / s.frames * units + term / run, i % s.frames, term % run);
            sum += from[0];
            if (s.kind == INVERSE_DEVIATION) squares += from[1];
        }
        if (team > 1) sum = warp_sum(sum);
        if (team > 1 && s.kind == INVERSE_DEVIATION) squares = warp_sum(squares);
        const double share = (double)s.groups * s.frames / ((double)CHANNELS * FRAMES * CELLS);
        const double mean = sum * share, variance = squares * share - mean * mean;
        if (THREAD % team > 0) continue;
        a.tensor[s.arg][i] = s.kind == SUM ? sum : s.kind == MEAN ? mean : 1 / sqrtf((variance < 0 ? 0 : variance) + s.eps);
    }
}

/* Every thread of the block must call it. */
INLINE void tally(Args a, idx first, idx first_frame, idx frames, idx box) {
    constexpr bool needs_squares[] = {NEEDS_SQUARES};
    constexpr Statistic statistics[] = {STATISTICS};
    __syncthreads();
    for (idx i = WARP; i < DIV_CEIL(TILE_CHANNELS, UNIT) * frames; i += WARPS) {
        const idx c = first + i / frames * UNIT, t = first_frame + i % frames;
        if (c >= CHANNELS || t >= FRAMES) continue;
        UNROLLED for (int which = 0; which < TALLIES; which++) tally_unit(a, which, needs_squares[which], c, t, box);
    }
    if (!is_last_block(a.ticket, BLOCKS)) return;
    UNROLLED for (int s = 0; s < (int)(sizeof statistics / sizeof *statistics); s++) finish(a, statistics[s]);
}
#endif
