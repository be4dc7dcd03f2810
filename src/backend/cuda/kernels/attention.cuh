/* Attention along an axis or, with GRADIENT, the gradients of its queries and biases.
 * A block has one head and QUERIES neighbouring positions. Their scores never leave shared memory in the forward pass. */

#include "lines.cuh"

#if BUCKETS
/* By key - query + LENGTH - 1. */
static __device__ const short buckets[] = {BUCKET_OF_OFFSET};
#define BUCKET(query, j) buckets[j - along(query) + LENGTH - 1]
#endif

INLINE float dot(Args a, idx head, int left, idx query, int right, idx key) {
    float sum = 0;
    for (idx c = head * WIDTH; c < (head + 1) * WIDTH; c++) sum += operand_at(a, left, c, query) * operand_at(a, right, c, key);
    return sum;
}

/* For one query: scores become shares, and the gradients of the shares those of the scores. */
INLINE void softmax(float *shares, float *slopes) {
    float top = shares[0], total = 0, expected = 0;
    for (idx j = 0; j < LENGTH; j++) top = f_max(shares[j * QUERIES], top);
    for (idx j = 0; j < LENGTH; j++) total += shares[j * QUERIES] = expf(shares[j * QUERIES] - top);
    for (idx j = 0; j < LENGTH; j++) shares[j * QUERIES] *= 1 / total;
    for (idx j = 0; j < LENGTH && GRADIENT; j++) expected += shares[j * QUERIES] * slopes[j * QUERIES];
    for (idx j = 0; j < LENGTH && GRADIENT; j++) slopes[j * QUERIES] = shares[j * QUERIES] * (slopes[j * QUERIES] - expected);
}

/* Shares out rows 0..count of the block's queries. */
#define FOR_QUERIES(row, count)                                                                    \
    for (idx row = THREAD / QUERIES; row < (count) && query < POSITIONS; row += THREADS / QUERIES)

KERNEL run(const Launch launch) {
    if (!takes_part(launch.mask)) return;
    const Args a = args_of(launch);
    __shared__ float all[(1 + GRADIENT) * LENGTH * QUERIES];
    float *shares = all + THREAD % QUERIES, *slopes = shares + GRADIENT * LENGTH * QUERIES;
    const idx head = BLOCK % HEADS, query = BLOCK / HEADS * QUERIES + THREAD % QUERIES;
    FOR_QUERIES(j, LENGTH) {
        shares[j * QUERIES] = SCALE * dot(a, head, QUERY, query, KEY, on_line(query, j));
#if BUCKETS
        shares[j * QUERIES] += a.tensor[BIASES][BUCKET(query, j) * HEADS + head];
#endif
        if (GRADIENT) slopes[j * QUERIES] = dot(a, head, COTANGENT, query, VALUE, on_line(query, j));
    }
    __syncthreads();
    FOR_QUERIES(only, 1) softmax(shares, slopes);
    __syncthreads();
    FOR_QUERIES(d, WIDTH) {
        float sum = 0;
        for (idx j = 0; j < LENGTH; j++) sum += slopes[j * QUERIES] * operand_at(a, GRADIENT ? KEY : VALUE, head * WIDTH + d, on_line(query, j));
        output_at(a, head * WIDTH + d, query, GRADIENT ? SCALE * sum : sum);
    }
#if GRADIENT
    FOR_QUERIES(j, LENGTH) a.scratch[KEPT(0, head, j, query)] = shares[j * QUERIES], a.scratch[KEPT(1, head, j, query)] = slopes[j * QUERIES];
#if BUCKETS
    FOR_QUERIES(bucket, BUCKETS) {
        float sum = 0;
        for (idx j = 0; j < LENGTH; j++) sum += BUCKET(query, j) == bucket ? slopes[j * QUERIES] : 0;
        output_at(a, (3 * WIDTH + bucket) * HEADS + head, query, sum);
    }
#endif
#endif
}
