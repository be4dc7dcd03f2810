/* Statistics that keep some space axes, such as a layer norm's. Each thread has one value of each. */

enum { SUM, MEAN, INVERSE_DEVIATION };
struct Statistic { int kind, arg; float eps; };

#define OUT_CELLS (OUT_Z * OUT_Y * OUT_X)
#define COUNT ((float)OVER_CHANNELS * OVER_FRAMES * OVER_Z * OVER_Y * OVER_X)

/* The sum of the distances from `pivot`, and of their squares, over all that value i covers. */
INLINE void add_up(Args a, float *sums, float pivot, idx i) {
    const idx x0 = i % OUT_X, y0 = i / OUT_X % OUT_Y, z0 = i / (OUT_Y * OUT_X) % OUT_Z;
    const idx t0 = i / OUT_CELLS % OUT_FRAMES, c0 = i / OUT_CELLS / OUT_FRAMES * OVER_CHANNELS;
    sums[0] = sums[1] = 0;
    for (idx c = c0; c < c0 + OVER_CHANNELS; c++)
        for (idx t = t0; t < t0 + OVER_FRAMES; t++)
            for (idx z = z0; z < z0 + OVER_Z; z++)
                for (idx y = y0; y < y0 + OVER_Y; y++)
                    for (idx x = x0; x < x0 + OVER_X; x++) {
                        const float distance = input(a, c, t, (z * (OUT_Y * OVER_Y) + y) * (OUT_X * OVER_X) + x, ONE) - pivot;
                        sums[0] += distance, sums[1] += distance * distance;
                    }
}

KERNEL run(const Launch launch) {
    const unsigned i = blockIdx.x * THREADS + threadIdx.x;
    if (!takes_part(launch.mask) || i >= OUT_VALUES) return;
    const Args a = args_of(launch);
    constexpr Statistic statistics[] = {STATISTICS};
    float sums[2];
    add_up(a, sums, 0, i);
    const float pivot = sums[0] / COUNT;
    add_up(a, sums, pivot, i);
    const float shift = sums[0] / COUNT, mean = pivot + shift, variance = f_max(sums[1] / COUNT - shift * shift, 0.0f);
    UNROLLED for (int s = 0; s < (int)(sizeof statistics / sizeof *statistics); s++) {
        const int kind = statistics[s].kind;
        a.tensor[statistics[s].arg][i] = kind == SUM ? mean * COUNT : kind == MEAN ? mean : 1 / sqrtf(variance + statistics[s].eps);
    }
}
