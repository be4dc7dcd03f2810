/* The arithmetic of attention, for a vector of queries at a time.
 *
 * Queries are staged as [WIDTH][QUERIES] vectors, and keys as [WIDTH][KEYS] of `Key`: a vector if each lane has its own. */

#define BLOCK 8
#define MATRIX (WIDTH * QUERIES)

/* products[j] = the sum over d of left[d][i] * right[d][j]. */
INLINE void dot_columns(vec *products, const vec *left, idx i, const Key *right) {
    for (idx first = 0; first < LENGTH; first += BLOCK) {
        vec sums[BLOCK] = {0};
        ROLLED for (idx d = 0; d < WIDTH; d++)
            UNROLLED for (int j = 0; j < MIN(BLOCK, LENGTH); j++)
                sums[j] += left[d * QUERIES + i] * right[d * KEYS + (LENGTH % BLOCK ? MIN(first + j, LENGTH - 1) : first + j)];
        UNROLLED for (int j = 0; j < BLOCK; j++) if (first + j < LENGTH) products[first + j] = sums[j];
    }
}

/* to[d][i] = the sum over j of shares[j] * from[d][j]. */
INLINE void mix_columns(vec *to, idx i, const vec *shares, const Key *from) {
    for (idx first = 0; first < WIDTH; first += BLOCK) {
        vec sums[BLOCK] = {0};
        ROLLED for (idx j = 0; j < LENGTH; j++)
            UNROLLED for (int d = 0; d < BLOCK; d++)
                sums[d] += shares[j] * from[(WIDTH % BLOCK ? MIN(first + d, WIDTH - 1) : first + d) * KEYS + j];
        UNROLLED for (int d = 0; d < BLOCK; d++) if (first + d < WIDTH) to[(first + d) * QUERIES + i] = sums[d];
    }
}

/* The share of its attention that query i gives to each key. */
INLINE void attention_shares(Args a, vec *shares, const vec *queries, idx i, const Key *keys, Lines lines) {
    dot_columns(shares, queries, i, keys);
    vec top = splat(-__builtin_inff()), total = {0};
    for (idx j = 0; j < LENGTH; j++) {
        shares[j] = biased(a, shares[j] * (1 / __builtin_sqrtf(WIDTH)), lines, i, j);
        top = f_max(shares[j], top);
    }
    for (idx j = 0; j < LENGTH; j++) total += shares[j] = f_exp(shares[j] - top);
    total = 1.0f / total;
    for (idx j = 0; j < LENGTH; j++) shares[j] *= total;
}
