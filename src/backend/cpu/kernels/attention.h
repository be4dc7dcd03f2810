/* Attention. Each lane has a query of its own, so softmax needs no shuffles. */

#include "softmax.h"

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    vec *queries = (vec *)scratch, *keys = queries + MATRIX, *values = keys + MATRIX, *shares = values + MATRIX;
    float *buffer = (float *)(shares + LENGTH);
    const Lines lines = lines_of(a, task, buffer);
    UNROLLED for (int which = 0; which < 3; which++) stage_lines(a, which, queries + which * MATRIX, buffer, lines);
    for (idx i = 0; i < QUERIES; i++) {
        attention_shares(a, shares, queries, i, (Key *)keys, lines);
        /* This query is not needed again, so its result takes its place. */
        mix_columns(queries, i, shares, (Key *)values);
    }
    store_lines(a, queries, buffer, lines, WIDTH, lines.head * WIDTH, 1);
}
