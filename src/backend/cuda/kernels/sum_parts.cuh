/* Adds up, in a fixed order, the parts of a sum that an earlier kernel has left in the scratch. Each value has a TEAM of threads.
 * A sum OF_THE_BATCH takes the parts of all samples, whose blocks then share out its values. */

#define VALUES (THREADS / TEAM)

INLINE void run(Args a) {
    const idx samples = OF_THE_BATCH ? gridDim.y : 1, own_sample = OF_THE_BATCH ? blockIdx.y : 0;
    const float *parts = a.scratch - own_sample * a.scratch_stride + PARTS_AT;
    for (wide first = ((wide)own_sample * BLOCKS + a.block) * VALUES; first < LENGTH; first += (wide)samples * BLOCKS * VALUES) {
        const wide i = MIN(first + THREAD % VALUES, LENGTH - 1);
        const bool is_writer = THREAD < VALUES && first + THREAD < LENGTH;
        const float before = ACCUMULATES && is_writer ? a.tensor[0][i] : 0;
        float sum = 0;
        _Pragma("unroll 8") for (unsigned part = THREAD / VALUES; part < samples * PARTS; part += TEAM)
            sum += parts[part / PARTS * a.scratch_stride + part % PARTS * (wide)LENGTH + i];
        if (TEAM > 1) {
            __syncthreads();
            a.shared[THREAD] = sum;
            __syncthreads();
            UNROLLED for (int member = 1; member < TEAM; member++) sum += a.shared[member * VALUES + THREAD % VALUES];
        }
        if (is_writer) a.tensor[0][i] = before + sum;
    }
}
