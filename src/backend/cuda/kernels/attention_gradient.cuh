/* Attention's gradients: OF_QUERIES and of the biases, or OF_KEYS and of the values. Scores are computed again, tile by tile.
 * Where one tile spans a line, one kernel does both. Otherwise the first leaves three numbers of each query for the second. */

#include "lines.cuh"

#define SHARES PAIRS(0)
#define SLOPES PAIRS(1)
#define KEPT(position) (a.scratch + KEPT_AT + 3 * ((wide)own_head(a) * POSITIONS + (position)))

/* A query's softmax over all keys, and the mean by it of the shares' gradients. */
struct Query {
    Softmax softmax;
    float expected = 0;
};

/* The scores, and the gradients of the shares. It leaves the queries and the keys staged. */
INLINE void find_pairs(Args a, float (&scores)[OWN_PAIRS], float (&slopes)[OWN_PAIRS], idx query_tile, idx key_tile) {
    dots(a, slopes, COTANGENT, query_tile, VALUE, key_tile);
    find_scores(a, scores, query_tile, key_tile);
}

/* Puts the shares and the scores' gradients in shared memory, from the exponentials and the shares' gradients. */
INLINE void put_gradients(Args a, float (&shares)[OWN_PAIRS], float (&slopes)[OWN_PAIRS], Query query, bool is_query) {
    FOR_PAIRS(i, j) shares[i] = is_query ? shares[i] / query.softmax.total : 0, slopes[i] = shares[i] * (slopes[i] - query.expected);
    put_pairs(SHARES, shares), put_pairs(SLOPES, slopes);
}

INLINE void repeat_pairs(Args a, Query query, idx query_tile, idx key_tile) {
    float shares[OWN_PAIRS], slopes[OWN_PAIRS];
    find_pairs(a, shares, slopes, query_tile, key_tile);
    FOR_PAIRS(i, j) shares[i] = expf(shares[i] - query.softmax.top);
    put_gradients(a, shares, slopes, query, position_in(a, query_tile) >= 0);
}

#ifdef WINDOW_X
/* Whether the window has a key at the offset from this query that the bucket stands for. */
INLINE bool has_key(unsigned query, unsigned bucket) {
    const unsigned z = bucket / ((2 * WINDOW_Y - 1) * (2 * WINDOW_X - 1)) - query / (WINDOW_Y * WINDOW_X);
    const unsigned y = bucket / (2 * WINDOW_X - 1) % (2 * WINDOW_Y - 1) - query / WINDOW_X % WINDOW_Y;
    return z < WINDOW_Z && y < WINDOW_Y && bucket % (2 * WINDOW_X - 1) - query % WINDOW_X < WINDOW_X;
}
#endif

INLINE void of_queries(Args a) {
    const idx position = position_in(a, own_tile(a));
    Query query;
    float shares[OWN_PAIRS], slopes[OWN_PAIRS], weighed[OWN_PAIRS];
    ROLLED for (idx tile = 0; tile < TILES; tile++) {
        find_pairs(a, shares, slopes, own_tile(a), tile);
        const float factor = query.softmax.take(SHARES, shares);
        FOR_PAIRS(i, j) weighed[i] = shares[i] * slopes[i];
        put_pairs(SLOPES, weighed);
        query.expected = factor * query.expected + row_sum(SLOPES);
    }
    query.expected /= query.softmax.total;
    if (TILES > 1 && position >= 0 && MEMBER == 0) *(Query *)KEPT(position) = query;
    float sums[OWN_CHANNELS] = {};
    ROLLED for (idx tile = 0; tile < TILES; tile++) {
        if (TILES > 1) repeat_pairs(a, query, own_tile(a), tile);
        else put_gradients(a, shares, slopes, query, position >= 0);
        weigh(sums, SLOPES, true, OPERAND(1));
#if BUCKETS && defined WINDOW_X
        /* Each key has a bucket to itself, and the buckets that lead out of the window get 0. */
        FOR_PAIRS(i, j) if (const idx key = tile * TILE + j; position >= 0 && key < LENGTH)
            output_at(a, (3 * WIDTH + bucket_of(own_tile(a), key)) * HEADS + own_head(a), position, SLOPES[j * PAIR_PITCH + SLOT]);
        ROLLED for (idx bucket = MEMBER; bucket < BUCKETS && tile == 0 && position >= 0; bucket += TEAM)
            if (!has_key(own_tile(a) * TILE + place_of(SLOT), bucket)) output_at(a, (3 * WIDTH + bucket) * HEADS + own_head(a), position, 0);
#elif BUCKETS
        /* Each query's part of the biases' gradient gathers in shared memory, where one thread has each bucket. */
        float *of_buckets = PAIRS(2) + SLOT;
        for (idx bucket = MEMBER; bucket < BUCKETS && tile == 0; bucket += TEAM) of_buckets[bucket * SLOTS] = 0;
        ROLLED for (idx j = 0; j < TILE; j++) {
            const idx bucket = bucket_of(own_tile(a), tile * TILE + j);
            if (bucket % TEAM == MEMBER) of_buckets[bucket * SLOTS] += SLOPES[j * PAIR_PITCH + SLOT];
        }
        for (idx bucket = MEMBER; bucket < BUCKETS && tile == TILES - 1 && position >= 0; bucket += TEAM)
            output_at(a, (3 * WIDTH + bucket) * HEADS + own_head(a), position, of_buckets[bucket * SLOTS]);
#endif
    }
    store_slot(a, QUERY, sums, SCALE);
}

INLINE void of_keys(Args a) {
    float of_key[OWN_CHANNELS] = {}, of_value[OWN_CHANNELS] = {};
    ROLLED for (idx tile = 0; tile < TILES; tile++) {
        const idx position = position_in(a, tile);
        if (TILES > 1) repeat_pairs(a, position < 0 ? Query() : *(const Query *)KEPT(position), tile, own_tile(a));
        __syncthreads();
        stage(a, OPERAND(1), COTANGENT, tile);
        __syncthreads();
        weigh(of_key, SLOPES, false, OPERAND(0));
        weigh(of_value, SHARES, false, OPERAND(1));
    }
    store_slot(a, KEY, of_key, SCALE);
    store_slot(a, VALUE, of_value, 1);
}

INLINE void run(Args a) {
    if (OF_QUERIES) of_queries(a);
    if (OF_KEYS) of_keys(a);
}
