/* Attention's tiles. The positions of a channel, through all frames, are lines along its axis: [BEFORE][LENGTH][AFTER].
 * A window counts as a line too.
 *
 * A block has one head, and TILE places along each of LINES lines, as its slots. It meets those lines' other places a
 * tile at a time. Each slot has a team of threads, which share out its pairs with the other tile, and its channels. */

#define POSITIONS (FRAMES * CELLS)
#define SCALE (1 / sqrtf(WIDTH))
#define TILES DIV_CEIL(LENGTH, TILE)
#define TEAM (THREADS / SLOTS)
#define SLOT (THREAD % SLOTS)
#define MEMBER (THREAD / SLOTS)
#define OWN_PAIRS DIV_CEIL(TILE, TEAM)
#define OWN_CHANNELS DIV_CEIL(WIDTH, TEAM)
/* The lowest float. Unlike -∞, it may be subtracted from itself. */
#define NO_SCORE -3.402823466e38f

/* Shared memory has two operands as [WIDTH][SLOTS], and then matrices of pairs as [key's place][query's slot]. */
#define OPERAND(which) (a.shared + (which) * WIDTH * SLOTS)
#define PAIRS(which) (OPERAND(2) + (which) * TILE * PAIR_PITCH)

#define FOR_PAIRS(i, j) UNROLLED for (idx i = 0; i < OWN_PAIRS; i++) if (const idx j = MEMBER * OWN_PAIRS + i; j < TILE)
#define FOR_CHANNELS(i, d) UNROLLED for (idx i = 0; i < OWN_CHANNELS; i++) if (const idx d = MEMBER * OWN_CHANNELS + i; d < WIDTH)

enum { QUERY, KEY, VALUE, COTANGENT };

/* Neighbouring slots are neighbours in memory. */
INLINE idx line_of(idx slot) { return AFTER > 1 ? slot % LINES : MIN(slot / TILE, LINES - 1); }
INLINE idx place_of(idx slot) { return AFTER > 1 ? MIN(slot / LINES, TILE - 1) : slot % TILE; }
INLINE idx slot_at(idx place) { return AFTER > 1 ? place * LINES + line_of(SLOT) : line_of(SLOT) * TILE + place; }

INLINE idx own_head(Args a) { return a.block % HEADS; }
INLINE idx own_tile(Args a) { return a.block / HEADS % TILES; }

INLINE idx own_line(Args a) { return a.block / HEADS / TILES * LINES + line_of(SLOT); }

#ifdef WINDOW_X
#include "windows.h"
INLINE idx position_on(idx line, idx j) { return line / FRAME_WINDOWS * CELLS + cell_in_window(line, j); }
INLINE bool is_cut_off(Args a, idx query, idx key) { return piece_of(own_line(a), query) != piece_of(own_line(a), key); }
#else
INLINE idx position_on(idx line, idx j) { return (line / AFTER * LENGTH + j) * AFTER + line % AFTER; }
INLINE bool is_cut_off(Args a, idx query, idx key) { return false; }
#endif

/* That of this thread's slot in a tile, or -1 if there is none. */
INLINE idx position_in(Args a, idx tile) {
    const idx line = own_line(a), j = tile * TILE + place_of(SLOT);
    return SLOT < LINES * TILE && line < BEFORE * AFTER && j < LENGTH ? position_on(line, j) : -1;
}

INLINE void output_at(Args a, idx c, idx position, float value) { output(a, c, position / CELLS, position % CELLS, ONE, value); }

INLINE void stage(Args a, float *to, int which, idx tile) {
    const idx position = position_in(a, tile);
    _Pragma("unroll 4") for (idx d = MEMBER; d < WIDTH; d += TEAM)
        to[d * SLOTS + SLOT] = position < 0 ? 0 : operand(a, which, own_head(a) * WIDTH + d, position / CELLS, position % CELLS, ONE);
}

/* The products of this thread's slot of one operand with its share of another's places. They stay in OPERAND(0) and (1). */
INLINE void dots(Args a, float (&sums)[OWN_PAIRS], int of_queries, idx query_tile, int of_keys, idx key_tile) {
    __syncthreads();
    stage(a, OPERAND(0), of_queries, query_tile), stage(a, OPERAND(1), of_keys, key_tile);
    __syncthreads();
    UNROLLED for (idx i = 0; i < OWN_PAIRS; i++) sums[i] = 0;
    _Pragma("unroll 4") for (idx d = 0; d < WIDTH; d++) FOR_PAIRS(i, j) sums[i] += OPERAND(0)[d * SLOTS + SLOT] * OPERAND(1)[d * SLOTS + slot_at(j)];
}

#ifdef WINDOW_X
INLINE idx bucket_of(idx query_tile, idx key) { return spot(MIN(query_tile * TILE + place_of(SLOT), LENGTH - 1)) - spot(MIN(key, LENGTH - 1)) + BUCKETS / 2; }
#elif BUCKETS
/* By key - query + LENGTH - 1. */
static __device__ const short buckets[] = {BUCKET_OF_OFFSET};

INLINE idx bucket_of(idx query_tile, idx key) { return buckets[MIN(key, LENGTH - 1) - MIN(query_tile * TILE + place_of(SLOT), LENGTH - 1) + LENGTH - 1]; }
#endif

INLINE void find_scores(Args a, float (&scores)[OWN_PAIRS], idx query_tile, idx key_tile) {
    dots(a, scores, QUERY, query_tile, KEY, key_tile);
    FOR_PAIRS(i, j) {
        scores[i] *= SCALE;
#if BUCKETS
        scores[i] += a.tensor[BIASES][bucket_of(query_tile, key_tile * TILE + j) * HEADS + own_head(a)];
#endif
        if (key_tile * TILE + j >= LENGTH || is_cut_off(a, query_tile * TILE + place_of(SLOT), key_tile * TILE + j)) scores[i] = NO_SCORE;
    }
}

INLINE void put_pairs(float *pairs, const float (&values)[OWN_PAIRS]) {
    __syncthreads();
    FOR_PAIRS(i, j) pairs[j * PAIR_PITCH + SLOT] = values[i];
    __syncthreads();
}

INLINE float row_sum(const float *pairs) {
    float sum = 0;
    UNROLLED for (idx j = 0; j < TILE; j++) sum += pairs[j * PAIR_PITCH + SLOT];
    return sum;
}

/* A query's softmax over the keys so far (Milakov and Gimelshein, 2018): the top score, and the sum of exp(score - top). */
struct Softmax {
    float top = NO_SCORE, total = 0;

    /* Turns a tile's scores into those exponentials, also in `pairs`. Gives the factor for what was summed before. */
    __device__ __forceinline__ float take(float *pairs, float (&scores)[OWN_PAIRS]) {
        const float before = top;
        put_pairs(pairs, scores);
        UNROLLED for (idx j = 0; j < TILE; j++) top = f_max(top, pairs[j * PAIR_PITCH + SLOT]);
        FOR_PAIRS(i, j) scores[i] = expf(scores[i] - top);
        put_pairs(pairs, scores);
        const float factor = expf(before - top);
        total = factor * total + row_sum(pairs);
        return factor;
    }
};

/* Adds the other side's places of a staged operand, weighed by their pairs with this slot: a query's, or else a key's. */
INLINE void weigh(float (&sums)[OWN_CHANNELS], const float *pairs, bool is_query, const float *staged) {
    _Pragma("unroll 2") for (idx j = 0; j < TILE; j++) {
        const float share = is_query ? pairs[j * PAIR_PITCH + SLOT] : pairs[place_of(SLOT) * PAIR_PITCH + slot_at(j)];
        FOR_CHANNELS(i, d) sums[i] += share * staged[d * SLOTS + slot_at(j)];
    }
}

/* Stores this slot's channels of the result, or of one of the three gradients. */
INLINE void store_slot(Args a, idx which, const float (&sums)[OWN_CHANNELS], float factor) {
    const idx position = position_in(a, own_tile(a));
    if (position >= 0) FOR_CHANNELS(i, d) output_at(a, (which * HEADS + own_head(a)) * WIDTH + d, position, factor * sums[i]);
}
