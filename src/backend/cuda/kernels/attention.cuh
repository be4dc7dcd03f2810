/* Attention along an axis, or in windows. A block has a tile of queries, and no score leaves it (Dao et al., 2022). */

#include "lines.cuh"

INLINE void run(Args a) {
    Softmax softmax;
    float scores[OWN_PAIRS], sums[OWN_CHANNELS] = {};
    ROLLED for (idx tile = 0; tile < TILES; tile++) {
        find_scores(a, scores, own_tile(a), tile);
        const float factor = softmax.take(PAIRS(0), scores);
        FOR_CHANNELS(i, d) sums[i] *= factor;
        stage(a, OPERAND(1), VALUE, tile);
        __syncthreads();
        weigh(sums, PAIRS(0), true, OPERAND(1));
    }
    store_slot(a, 0, sums, 1 / softmax.total);
}
