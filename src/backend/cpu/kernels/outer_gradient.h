/* The weight gradient of a linear layer or a strided convolution with many output channels, as a sum of outer
 * products. Vectors run along the lines, so there are no sums across lanes; the price is a transpose. */

#include "column_spans.h"

#define PANEL (BLOCK_VECTORS * LANES)

/* panel[position][vector], for the lines from `first`. */
INLINE void transpose_panel(vec *panel, const float *staged, idx first, Span span) {
    ROLLED for (idx v = 0; v < BLOCK_VECTORS; v++)
        ROLLED for (idx at = 0; at < span.length; at += LANES) {
            vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) {
                const idx line = first + v * LANES + i;
                square[i] = load(staged + (LINES % PANEL ? MIN(line, LINES - 1) : line) * LINE_PITCH + at, LANES);
            }
            transpose(square);
            UNROLLED for (int i = 0; i < LANES; i++) panel[(at + i) * BLOCK_VECTORS + v] = square[i];
        }
}

#if ROUNDS
#include "bfloat.h"

/* Each pair of positions becomes one position of words. */
INLINE void round_panel(vec *panel, idx length) {
    for (idx at = 0; at < length; at += 2)
        UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++)
            panel[at / 2 * BLOCK_VECTORS + v] = paired(panel[at * BLOCK_VECTORS + v], at + 1 < length ? panel[(at + 1) * BLOCK_VECTORS + v] : splat(0));
}

INLINE void multiply(vec (*sums)[BLOCK_VECTORS], const float *coarse, const vec *panel, idx length, int rows) {
    vec words[BLOCK_ROWS][DIV_CEIL(TILE_COLUMNS, 2 * LANES)];
    ROLLED for (int row = 0; row < rows; row++) round_run((float *)words[row], coarse + row * COARSE_PITCH, length);
    ROLLED for (idx pair = 0; pair < DIV_CEIL(length, 2); pair++)
        UNROLLED for (int row = 0; row < rows; row++)
            UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++)
                sums[row][v] = add_products(sums[row][v], each_lane((float *)words[row] + pair), panel[pair * BLOCK_VECTORS + v]);
}
#else
INLINE void round_panel(vec *panel, idx length) {}

INLINE void multiply(vec (*sums)[BLOCK_VECTORS], const float *coarse, const vec *panel, idx length, int rows) {
    _Pragma("GCC unroll 2") for (idx at = 0; at < length; at++)
        UNROLLED for (int row = 0; row < rows; row++)
            UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) sums[row][v] += coarse[row * COARSE_PITCH + at] * panel[at * BLOCK_VECTORS + v];
}
#endif

INLINE void correlate_block(const float *coarse, const vec *panel, float *to, idx length, int rows, idx lines) {
    vec sums[BLOCK_ROWS][BLOCK_VECTORS] = {0};
    multiply(sums, coarse, panel, length, rows);
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) {
            float *own = to + row * GROUP_INPUTS * TAPS + v * LANES;
            const idx n = LINES % PANEL ? MIN(LANES, lines - v * LANES) : LANES;
            if (n > 0) store(own, load(own, n) + sums[row][v], n);
        }
}

INLINE void correlate_span(Args a, const float *coarse, float *scratch, float *to, idx first_input, Span span) {
    const idx whole = TILE_ROWS - TILE_ROWS % BLOCK_ROWS, pitch = GROUP_INPUTS * TAPS;
    float *staged = scratch + TILE_COLUMNS * PANEL;
    stage_columns(a, staged, first_input, TILE_INPUTS, span.begin, span.begin + span.length);
    coarse += span.begin;
    ROLLED for (idx line = 0; line < LINES; line += PANEL) {
        transpose_panel((vec *)scratch, staged, line, span);
        round_panel((vec *)scratch, span.length);
        ROLLED for (idx row = 0; row < whole; row += BLOCK_ROWS)
            correlate_block(coarse + row * COARSE_PITCH, (vec *)scratch, to + row * pitch + line, span.length, BLOCK_ROWS, LINES - line);
        if (whole < TILE_ROWS)
            correlate_block(coarse + whole * COARSE_PITCH, (vec *)scratch, to + whole * pitch + line, span.length, TILE_ROWS - whole, LINES - line);
    }
}

#include "correlate.h"
