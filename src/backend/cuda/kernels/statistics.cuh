/* Statistics over whole frames, from what each block has found in its tile of TILE_CHANNELS, TILE_FRAMES and one of BOXES boxes.
 *
 * A block leaves two doubles in the scratch for each UNIT of channels. It adds up those of any statistic that lies within
 * its tile, and the sample's last block adds up the others. */

#define ALL_UNITS DIV_CEIL(CHANNELS, UNIT)
#define PARTIAL(which, unit, t, box) ((double *)(a.scratch + PARTIALS_AT) + 2 * ((((wide)(which) * ALL_UNITS + (unit)) * FRAMES + (t)) * BOXES + (box)))

enum { SUM, MEAN, INVERSE_DEVIATION };
struct Statistic { int tally, kind, arg; idx groups, frames; double eps; };

/* Values count as distances from one of them, the pivot, so that a large mean costs no precision. */
struct __align__(16) Moments {
    float pivot, sum, squares, count;

    __device__ __forceinline__ void add(float value, bool counts) {
        const float distance = counts ? value - pivot : 0;
        sum += distance, squares += distance * distance, count += counts;
    }

    __device__ __forceinline__ void add(Moments other) {
        const float distance = other.pivot - pivot, shift = other.count * distance;
        sum += other.sum + shift, squares += other.squares + distance * (2 * other.sum + shift), count += other.count;
    }
};

/* Adds up the moments of a team of lanes, which have one pivot. Without squares, that is 0. The whole warp must call it. */
template <int team> INLINE void leave_partial(double *to, Moments own, bool needs_squares) {
    const float sum = warp_sum<team>(own.sum);
    const float squares = needs_squares ? warp_sum<team>(own.squares) : 0, count = needs_squares ? warp_sum<team>(own.count) : 0;
    if (LANE % team > 0 || !to) return;
    const double shift = (double)own.pivot * count;
    to[0] = needs_squares ? shift + sum : sum;
    if (needs_squares) to[1] = squares + own.pivot * (shift + 2.0 * sum);
}

INLINE bool is_within_tile(Statistic s) {
    const bool has_channels = TILE_CHANNELS >= CHANNELS || TILE_CHANNELS % (CHANNELS / s.groups) == 0;
    return BOXES == 1 && has_channels && (TILE_FRAMES >= FRAMES || s.frames == FRAMES);
}

/* Its values for so many channels and frames, from those given on. Statistics in `turn` start on different warps. */
INLINE void finish(Args a, Statistic s, int turn, idx first, idx channels, idx first_frame, idx frames) {
    const idx units = ALL_UNITS / s.groups, run = FRAMES / s.frames * BOXES, size = CHANNELS / s.groups;
    const idx groups = DIV_CEIL(channels, size), own_frames = MIN(frames, s.frames), count = groups * own_frames;
    const idx team = units * run > 16 ? 32 : 1, teams = THREADS / team, busy = DIV_CEIL(count * team, 32) * 32 / team;
    for (idx i = (THREAD / team + turn * busy) % teams; i < count; i += teams) {
        const idx group = first / size + i / own_frames, t = first_frame + i % own_frames;
        if (group >= s.groups || t >= s.frames) continue;
        double sum = 0, squares = 0;
        _Pragma("unroll 8") for (idx round = 0; round < DIV_CEIL(units * run, team); round++) {
            const idx term = round * team + THREAD % team, read = MIN(term, units * run - 1);
            const double *from = PARTIAL(s.tally, group * units + read / run, t, read % run);
            const double own_sum = from[0], own_squares = s.kind == INVERSE_DEVIATION ? from[1] : 0;
            if (term == read) sum += own_sum, squares += own_squares;
        }
        if (team > 1) sum = warp_sum(sum);
        if (team > 1 && s.kind == INVERSE_DEVIATION) squares = warp_sum(squares);
        const double share = (double)s.groups * s.frames / ((double)CHANNELS * FRAMES * CELLS);
        const double mean = sum * share, variance = squares * share - mean * mean;
        if (THREAD % team > 0) continue;
        a.tensor[s.arg][group * s.frames + t] = s.kind == SUM ? sum : s.kind == MEAN ? mean : 1 / sqrtf((variance < 0 ? 0 : variance) + s.eps);
    }
}

/* Every thread of the block must call it, once the tile's partial sums are left. */
INLINE void finish_statistics(Args a, idx first, idx first_frame) {
    constexpr Statistic statistics[] = {STATISTICS};
    constexpr int count = sizeof statistics / sizeof *statistics;
    int within = 0;
    UNROLLED for (int s = 0; s < count; s++) within += is_within_tile(statistics[s]);
    if (within > 0) __syncthreads();
    UNROLLED for (int s = 0; s < count; s++)
        if (is_within_tile(statistics[s])) finish(a, statistics[s], s, first, TILE_CHANNELS, first_frame, TILE_FRAMES);
    if (within == count || !is_last_block(a.ticket, BLOCKS)) return;
    UNROLLED for (int s = 0; s < count; s++)
        if (!is_within_tile(statistics[s])) finish(a, statistics[s], s, 0, CHANNELS, 0, FRAMES);
}
