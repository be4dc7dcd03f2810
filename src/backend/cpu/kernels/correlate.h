/* A convolution's weight gradient: for each channel of the coarse side (a row) and each channel and tap
 * of the fine side (a line), their product summed over all positions.
 *
 * A task owns TILE_ROWS rows by the lines of TILE_INPUTS channels, in each of TILE_GROUPS groups, and
 * walks all positions, so no sums are shared. Vectors run along positions. The including kernel defines
 * TAPS, a Span of positions that it can stage, and the functions used below. */

#define LINES (TILE_INPUTS * TAPS)
#define INPUT_TILES (GROUP_INPUTS / TILE_INPUTS)
#define ROW_TILES (GROUP_OUTPUTS / TILE_ROWS)
#define BLOCK (BLOCK_ROWS * BLOCK_LINES)

INLINE void correlate_block(const float *coarse, const float *staged, float *to, Span span, idx row, idx line) {
    const float *rows[BLOCK_ROWS], *lines[BLOCK_LINES];
    UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
        rows[r] = coarse + (TILE_ROWS % BLOCK_ROWS ? MIN(row + r, TILE_ROWS - 1) : row + r) * POSITIONS;
    UNROLLED for (int l = 0; l < BLOCK_LINES; l++)
        lines[l] = staged + line_offset(LINES % BLOCK_LINES ? MIN(line + l, LINES - 1) : line + l);
    vec sums[ROUND_UP(BLOCK, LANES)] = {0};
    FOR_SPAN(span, at, staged_at, n, {
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
            UNROLLED for (int l = 0; l < BLOCK_LINES; l++)
                sums[r * BLOCK_LINES + l] += load(rows[r] + at, n) * load(lines[l] + staged_at, n);
    });
    float totals[ROUND_UP(BLOCK, LANES)];
    UNROLLED for (int i = 0; i < BLOCK; i += LANES) store(totals + i, sum_each(sums + i), LANES);
    UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
        UNROLLED for (int l = 0; l < BLOCK_LINES; l++)
            if ((TILE_ROWS % BLOCK_ROWS == 0 || row + r < TILE_ROWS) && (LINES % BLOCK_LINES == 0 || line + l < LINES))
                to[(row + r) * GROUP_INPUTS * TAPS + line + l] += totals[r * BLOCK_LINES + l];
}

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const idx first_input = task % INPUT_TILES * TILE_INPUTS, first_group = task / (INPUT_TILES * ROW_TILES) * TILE_GROUPS;
    for (idx group = first_group; group < first_group + TILE_GROUPS; group++) {
        const idx first_row = group * GROUP_OUTPUTS + task / INPUT_TILES % ROW_TILES * TILE_ROWS;
        float *to = a.tensor[RESULT] + (first_row * GROUP_INPUTS + first_input) * TAPS;
        for (idx row = 0; row < TILE_ROWS && !ACCUMULATES; row++)
            FOR_VECTORS(i, n, LINES, store(to + row * GROUP_INPUTS * TAPS + i, splat(0), n));
        for (idx index = 0; index < SPANS; index++) {
            const Span span = span_of(index);
            const float *staged = stage_span(a, scratch, group * GROUP_INPUTS + first_input, span);
            ROLLED for (idx row = 0; row < TILE_ROWS; row += BLOCK_ROWS)
                ROLLED for (idx line = 0; line < LINES; line += BLOCK_LINES)
                    correlate_block(a.tensor[COARSE] + first_row * POSITIONS, staged, to, span, row, line);
        }
    }
}
