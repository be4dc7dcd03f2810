/* Moves lines along one axis between a tensor and vectors in which each lane is a line.
 *
 * A channel is [BEFORE][LENGTH][AFTER]. A task has one head and up to LANES lines: neighbours along
 * AFTER where that fills a vector, and otherwise all the lines of SLABS successive slabs. */

#define WIDE (AFTER >= LANES)
#define SLABS (WIDE ? 1 : LANES / AFTER)
#define PIECES (WIDE ? DIV_CEIL(AFTER, LANES) : 1)

typedef struct { idx head, start, slabs, lines; } Lines;

INLINE Lines lines_of(idx task) {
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

/* to[channel of the head][position along the line], for one of the kernel's operands. */
INLINE void stage_lines(Args a, int which, vec *to, float *buffer, Lines lines) {
    for (idx d = 0; d < WIDTH; d++, to += LENGTH) {
        const idx c = lines.head * WIDTH + d;
        if (WIDE) {
            for (idx along = 0; along < LENGTH; along++) {
                const idx at = lines.start + along * AFTER;
                to[along] = operand(a, which, c, at / CELLS, at % CELLS, lines.lines);
            }
            continue;
        }
        FOR_POSITIONS(lines.start, lines.slabs * LENGTH * AFTER, store(buffer + i, operand(a, which, c, t, p, n), LANES));
        FOR_SLAB_VALUES(lines, ((float *)to)[staged] = buffer[flat]);
    }
}

/* The reverse: hands from[d][position] to the kernel's output, as channel first + d * step. */
INLINE void store_lines(Args a, const vec *from, float *buffer, Lines lines, idx count, idx first, idx step) {
    for (idx d = 0; d < count; d++, from += LENGTH) {
        const idx c = first + d * step;
        if (WIDE) {
            for (idx along = 0; along < LENGTH; along++) {
                const idx at = lines.start + along * AFTER;
                output(a, c, at / CELLS, at % CELLS, lines.lines, from[along]);
            }
            continue;
        }
        FOR_SLAB_VALUES(lines, buffer[flat] = ((const float *)from)[staged]);
        FOR_POSITIONS(lines.start, lines.slabs * LENGTH * AFTER, output(a, c, t, p, n, load(buffer + i, LANES)));
    }
}
