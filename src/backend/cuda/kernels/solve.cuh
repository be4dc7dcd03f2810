/* A block solves one group's system by Cholesky's method, as L D L^T in doubles. It reads the lower triangle.
 * The right-hand side rides along as one more row, which is the forward substitution. */

INLINE void run(Args a) {
    const float *matrix = a.tensor[MATRICES] + a.block * UNKNOWNS * UNKNOWNS, *right = a.tensor[RIGHT] + a.block * UNKNOWNS;
    double(*lower)[UNKNOWNS] = (double(*)[UNKNOWNS])(a.scratch + FACTORS_AT) + (wide)a.block * (UNKNOWNS + 2);
    double *x = lower[UNKNOWNS], *column = lower[UNKNOWNS + 1];
    for (idx i = THREAD; i < UNKNOWNS * UNKNOWNS; i += THREADS) lower[i / UNKNOWNS][i % UNKNOWNS] = matrix[i];
    for (idx i = THREAD; i < UNKNOWNS; i += THREADS) x[i] = right[i];
    __syncthreads();
    for (idx k = 0; k < UNKNOWNS; k++) {
        const bool is_kept = lower[k][k] > 0 && lower[k][k] > LEAST_PIVOT * matrix[k * UNKNOWNS + k];
        for (idx i = k + 1 + THREAD; i <= UNKNOWNS; i += THREADS) {
            if (i < UNKNOWNS) column[i] = is_kept ? lower[i][k] : 0;
            lower[i][k] = is_kept ? lower[i][k] / lower[k][k] : 0;
        }
        __syncthreads();
        for (idx i = k + 1 + WARP; i <= UNKNOWNS; i += WARPS)
            for (idx j = k + 1 + LANE; j <= MIN(i, UNKNOWNS - 1); j += 32) lower[i][j] -= lower[i][k] * column[j];
        __syncthreads();
    }
    for (idx k = UNKNOWNS - 1; k > 0; k--) {
        for (idx j = THREAD; j < k; j += THREADS) x[j] -= lower[k][j] * x[k];
        __syncthreads();
    }
    for (idx k = THREAD; k < UNKNOWNS; k += THREADS) output(a, a.block * UNKNOWNS + k, 0, 0, ONE, (float)x[k]);
}
