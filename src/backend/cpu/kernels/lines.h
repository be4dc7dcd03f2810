/* Attention's lines along one axis, as vectors in which each lane is a line.
 *
 * A channel is [BEFORE][LENGTH][AFTER]. A task has one head and up to LANES lines: neighbours along
 * AFTER where that fills a vector, and otherwise all the lines of SLABS successive slabs. */

#define WIDE (AFTER >= LANES)
#define SLABS (WIDE ? 1 : LANES / AFTER)
#define PIECES (WIDE ? DIV_CEIL(AFTER, LANES) : 1)

/* A task has only a few cache lines of each channel, too few for the processor to foresee. */
#define CHANNELS_AHEAD 4

#define QUERIES LENGTH
#define KEYS LENGTH
typedef vec Key;

typedef struct { idx head, start, slabs, lines; } Lines;

INLINE Lines lines_of(Args a, idx task, float *buffer) {
    const idx slab = task / HEADS / PIECES * SLABS, offset = task / HEADS % PIECES * LANES;
    const idx slabs = BEFORE % SLABS ? MIN(SLABS, BEFORE - slab) : SLABS;
    return (Lines){task % HEADS, slab * LENGTH * AFTER + offset, slabs,
                   !WIDE ? slabs * AFTER : AFTER % LANES ? MIN(LANES, AFTER - offset) : LANES};
}

/* Runs a statement for each vector of positions start..start+count, split at the ends of frames.
 * It sees the frame `t`, the cell `p`, the live lanes `n`, and `i`, the distance from `start`. */
#define FOR_POSITIONS(start, count, ...)                                    \
    for (idx done_ = 0, length_; done_ < (count); done_ += length_) {       \
        const idx t = ((start) + done_) / CELLS, p_ = ((start) + done_) % CELLS; \
        length_ = MIN((count) - done_, CELLS - p_);                         \
        FOR_VECTORS(i_, n, length_, {                                       \
            const idx p = p_ + i_, i = done_ + i_;                          \
            __VA_ARGS__;                                                    \
        });                                                                 \
    }

/* Runs a statement for each value of the slabs: `flat` is its place in them, `staged` in the vectors. */
#define FOR_SLAB_VALUES(lines, ...)                                         \
    for (idx slab = 0; slab < lines.slabs; slab++)                          \
        for (idx along = 0; along < LENGTH; along++)                        \
            for (idx after = 0; after < AFTER; after++) {                   \
                const idx flat = (slab * LENGTH + along) * AFTER + after, staged = along * LANES + slab * AFTER + after; \
                __VA_ARGS__;                                                \
            }

/* Where slabs fill the vectors exactly, riffling their two halves log2(SLABS) times does the same for all values. */
#define RIFFLES (SLABS * AFTER == LANES && LENGTH % 2 == 0 && LENGTH <= 64)
#define RUN MIN(AFTER, LANES)
#define LANE_RIFFLE_LOW(i) ((i) / (2 * RUN) * RUN + (i) % RUN + (i) / RUN % 2 * LANES)
#define LANE_RIFFLE_HIGH(i) (LANE_RIFFLE_LOW(i) + LANES / 2)
#define LANE_DEAL_FIRST(i) (((i) / RUN * 2 * RUN + (i) % RUN) % (2 * LANES))
#define LANE_DEAL_SECOND(i) ((LANE_DEAL_FIRST(i) + RUN) % (2 * LANES))

INLINE void riffle(vec *to, const vec *from, int backwards) {
    vec rounds[2][LENGTH];
    UNROLLED for (int round = 1; 1 << round <= SLABS; round++) {
        vec *next = 1 << round == SLABS ? to : rounds[round % 2];
        for (idx i = 0, half = LENGTH / 2; i < half; i++) {
            if (backwards) {
                next[i] = SHUFFLE(from[2 * i], from[2 * i + 1], EACH_LANE(LANE_DEAL_FIRST));
                next[half + i] = SHUFFLE(from[2 * i], from[2 * i + 1], EACH_LANE(LANE_DEAL_SECOND));
            } else {
                next[2 * i] = SHUFFLE(from[i], from[half + i], EACH_LANE(LANE_RIFFLE_LOW));
                next[2 * i + 1] = SHUFFLE(from[i], from[half + i], EACH_LANE(LANE_RIFFLE_HIGH));
            }
        }
        from = next;
    }
}

/* to[channel of the head][position along the line], for one of the kernel's operands. */
INLINE void stage_lines(Args a, int which, vec *to, float *buffer, Lines lines) {
    for (idx d = 0; d < WIDTH; d++, to += LENGTH) {
        const idx c = lines.head * WIDTH + d, later = lines.head * WIDTH + MIN(d + CHANNELS_AHEAD, WIDTH - 1);
        if (WIDE) {
            for (idx along = 0; along < LENGTH; along++) {
                const idx at = lines.start + along * AFTER;
                operand(a, which, later, at / CELLS, at % CELLS, SOON);
                to[along] = operand(a, which, c, at / CELLS, at % CELLS, lines.lines);
            }
            continue;
        }
        FOR_POSITIONS(lines.start, lines.slabs * LENGTH * AFTER, {
            operand(a, which, later, t, p, SOON);
            store(buffer + i, operand(a, which, c, t, p, n), LANES);
        });
        if (RIFFLES) riffle(to, (vec *)buffer, 0);
        else FOR_SLAB_VALUES(lines, ((float *)to)[staged] = buffer[flat]);
    }
}

/* The reverse: hands from[d][position] to the kernel's output, as channel first + d * step. */
INLINE void store_lines(Args a, const vec *from, float *buffer, Lines lines, idx count, idx first, idx step) {
    for (idx d = 0; d < count; d++, from += LENGTH) {
        const idx c = first + d * step, later = first + MIN(d + CHANNELS_AHEAD, count - 1) * step;
        if (WIDE) {
            for (idx along = 0; along < LENGTH; along++) {
                const idx at = lines.start + along * AFTER;
                output(a, later, at / CELLS, at % CELLS, SOON, splat(0));
                output(a, c, at / CELLS, at % CELLS, lines.lines, from[along]);
            }
            continue;
        }
        if (RIFFLES) riffle((vec *)buffer, from, 1);
        else FOR_SLAB_VALUES(lines, buffer[flat] = ((const float *)from)[staged]);
        FOR_POSITIONS(lines.start, lines.slabs * LENGTH * AFTER, {
            output(a, later, t, p, SOON, splat(0));
            output(a, c, t, p, n, load(buffer + i, LANES));
        });
    }
}

#if BUCKETS
/* By key - query + LENGTH - 1. */
static const short buckets[] = {BUCKET_OF_OFFSET};

INLINE vec biased(Args a, vec score, Lines lines, idx i, idx j) { return score + a.tensor[BIASES][buckets[j - i + LENGTH - 1] * HEADS + lines.head]; }
INLINE void add_to_bucket(vec *to, vec d_score, Lines lines, idx i, idx j) { to[buckets[j - i + LENGTH - 1] * LENGTH + i] += d_score; }
#else
INLINE vec biased(Args a, vec score, Lines lines, idx i, idx j) { return score; }
INLINE void add_to_bucket(vec *to, vec d_score, Lines lines, idx i, idx j) {}
#endif

/* to[d][j] += factors[j] * from[d][i]. */
INLINE void add_outer(vec *to, const vec *factors, const vec *from, idx i) {
    for (idx d = 0; d < WIDTH; d++) {
        const vec value = from[d * LENGTH + i];
        for (idx j = 0; j < LENGTH; j++) to[d * LENGTH + j] += factors[j] * value;
    }
}
