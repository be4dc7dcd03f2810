/* Attention along an axis. Each lane is a line, so softmax needs no shuffles. */

#include "lines.h"
#include "softmax.h"

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const Lines lines = lines_of(task);
    vec *queries = (vec *)scratch, *keys = queries + WIDTH * LENGTH, *values = keys + WIDTH * LENGTH;
    vec *shares = values + WIDTH * LENGTH;
    float *buffer = (float *)(shares + LENGTH);
    UNROLLED for (int which = 0; which < 3; which++) stage_lines(a, which, queries + which * WIDTH * LENGTH, buffer, lines);
    for (idx i = 0; i < LENGTH; i++) {
        attention_shares(a, shares, queries, i, keys, lines.head);
        /* This query is not needed again, so its result takes its place. */
        mix_columns(queries, i, shares, values);
    }
    store_lines(a, queries, buffer, lines, WIDTH, lines.head * WIDTH, 1);
}
