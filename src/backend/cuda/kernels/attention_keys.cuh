/* The gradients of attention's keys and values, from what attention.cuh has kept. Each thread has one of each. */

#include "lines.cuh"

KERNEL run(const Launch launch) {
    const unsigned i = blockIdx.x * THREADS + threadIdx.x;
    if (!takes_part(launch.mask) || i >= HEADS * WIDTH * POSITIONS) return;
    const Args a = args_of(launch);
    const idx c = i / POSITIONS, key = i % POSITIONS;
    float of_key = 0, of_value = 0;
    for (idx j = 0; j < LENGTH; j++) {
        const idx query = on_line(key, j);
        of_value += a.scratch[KEPT(0, c / WIDTH, along(key), query)] * operand_at(a, COTANGENT, c, query);
        of_key += a.scratch[KEPT(1, c / WIDTH, along(key), query)] * operand_at(a, QUERY, c, query);
    }
    output_at(a, HEADS * WIDTH + c, key, SCALE * of_key);
    output_at(a, 2 * HEADS * WIDTH + c, key, of_value);
}
