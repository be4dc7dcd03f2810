/* Twelve chains of multiply-adds: enough to keep two units busy, whatever their latency. */

float spin(idx rounds, float factor) {
    vec sums[12], total = {0};
    UNROLLED for (int i = 0; i < 12; i++) sums[i] = splat(i);
    for (idx round = 0; round < rounds; round++)
        UNROLLED for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + factor;
    UNROLLED for (int i = 0; i < 12; i++) total += sums[i];
    return sum_lanes(total);
}
