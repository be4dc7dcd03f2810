/* Adds up, in a fixed order, the parts of a sum that an earlier kernel has left in the scratch.
 * A sum OF_THE_BATCH takes the parts of all samples, whose blocks then share out its values. */

INLINE void run(Args a) {
    const idx samples = OF_THE_BATCH ? gridDim.y : 1, own_sample = OF_THE_BATCH ? blockIdx.y : 0;
    const float *parts = a.scratch - own_sample * a.scratch_stride + PARTS_AT;
    for (wide i = ((wide)own_sample * BLOCKS + a.block) * THREADS + THREAD; i < LENGTH; i += (wide)samples * BLOCKS * THREADS) {
        float sum = 0;
        _Pragma("unroll 8") for (idx part = 0; part < samples * PARTS; part++)
            sum += parts[part / PARTS * a.scratch_stride + part % PARTS * (wide)LENGTH + i];
        a.tensor[0][i] = ACCUMULATES ? a.tensor[0][i] + sum : sum;
    }
}
