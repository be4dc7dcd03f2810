/* Statistics that keep some space axes, such as a layer norm's. A team of TEAM threads has one value of each. */

enum { SUM, MEAN, INVERSE_DEVIATION };
struct Statistic { int kind, arg; float eps; };

#define OUT_CELLS (OUT_Z * OUT_Y * OUT_X)
#define TERMS (OVER_CHANNELS * OVER_FRAMES * OVER_Z * OVER_Y * OVER_X)
#define TEAMS (THREADS / TEAM)
/* Neighbouring threads read neighbouring cells: as members of one team if x is summed over, and else of neighbouring teams. */
#define OWN_TEAM (OVER_X > 1 ? THREAD / TEAM : THREAD % TEAMS)
#define MEMBER (OVER_X > 1 ? THREAD % TEAM : THREAD / TEAMS)

/* Term j of all that value i covers. */
INLINE float term(Args a, unsigned i, unsigned j) {
    const idx x = i % OUT_X + j % OVER_X, y = i / OUT_X % OUT_Y + j / OVER_X % OVER_Y;
    const idx z = i / (OUT_Y * OUT_X) % OUT_Z + j / (OVER_Y * OVER_X) % OVER_Z;
    const idx t = i / OUT_CELLS % OUT_FRAMES + j / (OVER_Z * OVER_Y * OVER_X) % OVER_FRAMES;
    const idx c = i / OUT_CELLS / OUT_FRAMES * OVER_CHANNELS + j / (TERMS / OVER_CHANNELS);
    return input(a, c, t, (z * (OUT_Y * OVER_Y) + y) * (OUT_X * OVER_X) + x, ONE);
}

INLINE float team_sum(Args a, float value) {
    if (TEAM == 1) return value;
    __syncthreads();
    a.shared[MEMBER * TEAMS + OWN_TEAM] = value;
    __syncthreads();
    float total = 0;
    for (idx member = 0; member < TEAM; member++) total += a.shared[member * TEAMS + OWN_TEAM];
    return total;
}

/* Value i's mean distance from `pivot`, and the mean of that squared. */
INLINE void add_up(Args a, float *means, float pivot, idx i) {
    float sum = 0, squares = 0;
    for (idx j = MEMBER; j < TERMS && i < OUT_VALUES; j += TEAM) {
        const float distance = term(a, i, j) - pivot;
        sum += distance, squares += distance * distance;
    }
    means[0] = team_sum(a, sum) / TERMS, means[1] = team_sum(a, squares) / TERMS;
}

INLINE void run(Args a) {
    constexpr Statistic statistics[] = {STATISTICS};
    const idx i = a.block * TEAMS + OWN_TEAM;
    float means[2];
    add_up(a, means, 0, i);
    const float pivot = means[0];
    add_up(a, means, pivot, i);
    if (i >= OUT_VALUES || MEMBER > 0) return;
    const float mean = pivot + means[0], variance = f_max(means[1] - means[0] * means[0], 0.0f);
    UNROLLED for (int s = 0; s < (int)(sizeof statistics / sizeof *statistics); s++) {
        const int kind = statistics[s].kind;
        a.tensor[statistics[s].arg][i] = kind == SUM ? mean * TERMS : kind == MEAN ? mean : 1 / sqrtf(variance + statistics[s].eps);
    }
}
