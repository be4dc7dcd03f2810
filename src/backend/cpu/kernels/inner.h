/* A span's share of a weight gradient, with vectors along its positions. */

#define BLOCK (BLOCK_ROWS * BLOCK_LINES)

INLINE void correlate_block(const float *coarse, const float *staged, float *to, Span span, idx row, idx line) {
    const float *rows[BLOCK_ROWS], *lines[BLOCK_LINES];
    UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
        rows[r] = coarse + (TILE_ROWS % BLOCK_ROWS ? MIN(row + r, TILE_ROWS - 1) : row + r) * COARSE_PITCH;
    UNROLLED for (int l = 0; l < BLOCK_LINES; l++)
        lines[l] = staged + line_offset(LINES % BLOCK_LINES ? MIN(line + l, LINES - 1) : line + l);
    vec sums[ROUND_UP(BLOCK, LANES)] = {0};
#if REUSED_ROWS
    correlate_rows(sums, rows[0], lines[0], span);
#endif
    FOR_SPAN(span, at, staged_at, n, {
        UNROLLED for (int r = 0; r < BLOCK_ROWS && STREAMS ; r++) load(rows[r] + at + READ_AHEAD, SOON);
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
            UNROLLED for (int l = 0; l < BLOCK_LINES; l++)
                sums[r * BLOCK_LINES + l] += in_register(load(rows[r] + at, n)) * load(lines[l] + staged_at, n);
    });
    float totals[ROUND_UP(BLOCK, LANES)];
    UNROLLED for (int i = 0; i < BLOCK; i += LANES) store(totals + i, sum_each(sums + i), LANES);
    UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
        UNROLLED for (int l = 0; l < BLOCK_LINES; l++)
            if ((TILE_ROWS % BLOCK_ROWS == 0 || row + r < TILE_ROWS) && (LINES % BLOCK_LINES == 0 || line + l < LINES))
                to[(row + r) * GROUP_INPUTS * TAPS + line + l] += totals[r * BLOCK_LINES + l];
}

INLINE void correlate_span(Args a, const float *coarse, float *scratch, float *to, idx first_input, Span span) {
    const float *staged = stage_span(a, scratch, first_input, span);
    ROLLED for (idx row = 0; row < TILE_ROWS; row += BLOCK_ROWS)
        ROLLED for (idx line = 0; line < LINES; line += BLOCK_LINES) correlate_block(coarse, staged, to, span, row, line);
}
