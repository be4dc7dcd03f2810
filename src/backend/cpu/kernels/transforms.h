/* Winograd's F(4, 3) along y: four rows of a convolution with three taps take 6 products, not 12
 * (Lavin and Gray, 2016). It evaluates at 0, ±3/4, ±3/2 and infinity, whose powers are exact in binary
 * and stay nearer 1 than those of the usual 0, ±1, ±2. */

#define POINTS 6
#define NEAR 0.75f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* Six rows of the input, `step` apart, to a value at each point. */
INLINE void transform_input(float *to, idx to_step, const float *from, idx step) {
    vec d[POINTS];
    UNROLLED for (int row = 0; row < POINTS; row++) d[row] = load(from + row * step, LANES);
    const vec near_even = d[4] - FAR2 * d[2], near_odd = d[3] - FAR2 * d[1];
    const vec far_even = d[4] - NEAR2 * d[2], far_odd = d[3] - NEAR2 * d[1];
    const vec v[POINTS] = {near_even + NEAR2 * (FAR2 * d[0] - d[2]), near_even + NEAR * near_odd, near_even - NEAR * near_odd,
                           far_even + FAR * far_odd, far_even - FAR * far_odd, (d[5] - FAR2 * d[3]) - NEAR2 * near_odd};
    UNROLLED for (int point = 0; point < POINTS; point++) store(to + point * to_step, v[point], LANES);
}

/* Each tap's share in each point. */
#define NEAR_SCALE (1 / (2.0 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_SCALE (1 / (2.0 * FAR2 * (FAR2 - NEAR2)))
static const float tap_shares[POINTS][3] = {
    {1 / (NEAR2 * FAR2), 0, 0},
    {NEAR_SCALE, NEAR_SCALE * NEAR, NEAR_SCALE * NEAR2}, {NEAR_SCALE, -NEAR_SCALE * NEAR, NEAR_SCALE * NEAR2},
    {FAR_SCALE, FAR_SCALE * FAR, FAR_SCALE * FAR2}, {FAR_SCALE, -FAR_SCALE * FAR, FAR_SCALE * FAR2},
    {0, 0, 1}};

/* The products at the points, to four rows of the output. */
INLINE void transform_output(vec *rows, const vec *m) {
    const vec near_even = m[1] + m[2], near_odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
    rows[0] = m[0] + near_even + far_even;
    rows[1] = NEAR * near_odd + FAR * far_odd;
    rows[2] = NEAR2 * near_even + FAR2 * far_even;
    rows[3] = m[5] + NEAR2 * NEAR * near_odd + FAR2 * FAR * far_odd;
}

/* The transpose of that. */
INLINE void transform_cotangent(vec *m, const vec *rows) {
    const vec near_even = rows[0] + NEAR2 * rows[2], near_odd = rows[1] + NEAR2 * rows[3];
    const vec far_even = rows[0] + FAR2 * rows[2], far_odd = rows[1] + FAR2 * rows[3];
    m[0] = rows[0], m[5] = rows[3];
    m[1] = near_even + NEAR * near_odd, m[2] = near_even - NEAR * near_odd;
    m[3] = far_even + FAR * far_odd, m[4] = far_even - FAR * far_odd;
}

/* A band mixes its rows, so those past the box must not hold what another kernel left there. */
INLINE void clear_last_band(float *staged, idx channels, Box box) {
    for (idx plane = 0; plane < channels * (TILE_Z + REACH(Z)); plane++)
        for (idx i = (box.height + 2) * ROW_PITCH; i < (ROUND_UP(box.height, 4) + 2) * ROW_PITCH; i += LANES)
            store(staged + plane * PLANE_PITCH + i, splat(0), LANES);
}
