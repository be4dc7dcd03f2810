/* Attention's windows, in the place of lines.h. A task has one head and one window.
 * Windows are too few to fill vectors, so the lanes are neighbouring queries, and they share each key. */

#include "windows.h"

#define QUERIES DIV_CEIL(LENGTH, LANES)
#define KEYS (QUERIES * LANES)
typedef float Key;

/* It holds each place's spot and piece, and the head's biases. The lanes beyond the last place repeat it. */
typedef struct { idx head, window; const int *spots; const float *pieces, *biases; } Lines;

INLINE Lines lines_of(Args a, idx task, float *buffer) {
    const idx head = task % HEADS, window = task / HEADS;
    int *spots = (int *)buffer;
    float *pieces = buffer + KEYS, *biases = pieces + KEYS;
    for (idx j = 0; j < KEYS; j++) spots[j] = spot(MIN(j, LENGTH - 1)), pieces[j] = piece_of(window, MIN(j, LENGTH - 1));
#if BUCKETS
    for (idx bucket = 0; bucket < BUCKETS; bucket++) biases[bucket] = a.tensor[BIASES][bucket * HEADS + head];
#endif
    return (Lines){head, window, spots, pieces, biases};
}

/* Runs a statement for each vector of a window's rows. It sees the frame `t`, the cell `p`, the live lanes `n`, and the place `j`. */
#define FOR_PLACES(window, ...)                                                                     \
    ROLLED for (idx first_ = 0, length_; first_ < LENGTH; first_ += length_) {                      \
        const idx t = (window) / FRAME_WINDOWS, p_ = cell_in_window(window, first_);                \
        length_ = SHIFT_X ? MIN(WINDOW_X - first_ % WINDOW_X, GRID_X - p_ % GRID_X) : WINDOW_X;     \
        FOR_VECTORS(i_, n, length_, {                                                               \
            const idx p = p_ + i_, j = first_ + i_;                                                 \
            __VA_ARGS__;                                                                            \
        });                                                                                         \
    }

/* to[channel of the head][place], for one of the kernel's operands. */
INLINE void stage_lines(Args a, int which, vec *to, float *buffer, Lines lines) {
    for (idx d = 0; d < WIDTH; d++) to[d * QUERIES + QUERIES - 1] = splat(0);
    FOR_PLACES(lines.window, {
        ROLLED for (idx d = 0; d < WIDTH; d++) store((float *)to + d * KEYS + j, operand(a, which, lines.head * WIDTH + d, t, p, n), n);
    });
}

/* The reverse: hands from[d][place] to the kernel's output, as channel first + d * step. */
INLINE void store_lines(Args a, const vec *from, float *buffer, Lines lines, idx count, idx first, idx step) {
    ROLLED for (idx d = 0; d < count; d++)
        FOR_PLACES(lines.window, output(a, first + d * step, t, p, n, load((const float *)from + d * KEYS + j, n)));
}

INLINE idx bucket_of(Lines lines, idx query, idx key) { return lines.spots[query] - lines.spots[key] + BUCKETS / 2; }

INLINE vec biased(Args a, vec score, Lines lines, idx i, idx j) {
#define LANE_BIAS(lane) lines.biases[bucket_of(lines, i * LANES + (lane), j)]
    if (BUCKETS) score += WINDOW_X % LANES ? (vec){EACH_LANE(LANE_BIAS)} : load(&LANE_BIAS(0), LANES);
    if (!(CUT_Z || CUT_Y || CUT_X)) return score;
    return choose(load(lines.pieces + i * LANES, LANES) == lines.pieces[j], score, splat(-__builtin_inff()));
}

/* No two keys of a query share a bucket. */
INLINE void add_to_bucket(vec *to, vec d_score, Lines lines, idx i, idx j) {
    UNROLLED for (int lane = 0; BUCKETS && lane < LANES; lane++)
        ((float *)to)[bucket_of(lines, i * LANES + lane, j) * KEYS + i * LANES + lane] = d_score[lane];
}

/* to[d][j] += the sum over the lanes of factors[j] * from[d][i]. */
INLINE void add_outer(vec *to, const vec *factors, const vec *from, idx i) {
    for (idx keys = 0; keys < QUERIES; keys++) {
        vec of_query[LANES];
        UNROLLED for (int j = 0; j < LANES; j++) of_query[j] = factors[MIN(keys * LANES + j, LENGTH - 1)];
        transpose(of_query);
        ROLLED for (idx d = 0; d < WIDTH; d++) {
            const float *values = (const float *)(from + d * QUERIES + i);
            vec sums[2] = {to[d * QUERIES + keys]};
            UNROLLED for (int lane = 0; lane < LANES; lane++) sums[lane % 2] += of_query[lane] * values[lane];
            to[d * QUERIES + keys] = sums[0] + sums[1];
        }
    }
}
