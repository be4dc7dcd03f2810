/* The gradients of attention. The shares are computed again, so the forward pass keeps none. */

#include "softmax.h"

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    vec *queries = (vec *)scratch, *keys = queries + MATRIX, *values = keys + MATRIX, *cotangents = values + MATRIX;
    vec *d_queries = cotangents + MATRIX, *d_keys = d_queries + MATRIX, *d_values = d_keys + MATRIX;
    vec *d_biases = d_values + MATRIX, *shares = d_biases + BUCKETS * QUERIES, *d_scores = shares + LENGTH;
    float *buffer = (float *)(d_scores + LENGTH);
    const Lines lines = lines_of(a, task, buffer);
    UNROLLED for (int which = 0; which < 4; which++) stage_lines(a, which, queries + which * MATRIX, buffer, lines);
    for (vec *v = d_keys; v < shares; v++) *v = splat(0);
    for (idx i = 0; i < QUERIES; i++) {
        attention_shares(a, shares, queries, i, (Key *)keys, lines);
        dot_columns(d_scores, cotangents, i, (Key *)values);
        vec expected = {0};
        for (idx j = 0; j < LENGTH; j++) expected += shares[j] * d_scores[j];
        for (idx j = 0; j < LENGTH; j++) {
            const vec d_score = shares[j] * (d_scores[j] - expected);
            add_to_bucket(d_biases, d_score, lines, i, j);
            d_scores[j] = d_score * (1 / __builtin_sqrtf(WIDTH));
        }
        mix_columns(d_queries, i, d_scores, (Key *)keys);
        add_outer(d_keys, d_scores, queries, i);
        add_outer(d_values, shares, cotangents, i);
    }
    ROLLED for (int part = 0; part < 4; part++) {
        const idx first = part * HEADS * WIDTH + lines.head * (part < 3 ? WIDTH : 1);
        store_lines(a, d_queries + part * MATRIX, buffer, lines, part < 3 ? WIDTH : BUCKETS, first, part < 3 ? 1 : HEADS);
    }
}
