/* Adds what a gradient's margins hold to the cells that they stood for, while the box is still staged.
 *
 * Along an axis that FOLDS there are three taps, so each end's margin is one cell, which one tap joins to the last cell
 * inside. The sweep has left the box's own cells at their destination. */

typedef struct {
    /* Where in the box the line is added. */
    idx to;
    /* Its taps first..last read from this staged line on. */
    idx from, first, last;
} Line;

/* Of the lines -1..length along an axis, where the box starts at `start`. The first and the last are the margins,
 * which have no taps unless the box holds the cell that they stood for. */
INLINE Line line_of(idx index, idx start, idx length, idx cells, idx taps, int folds, int inset) {
    if (index >= 0 && index < length) return (Line){index, index, 0, taps - 1};
    const idx to = (index < 0 ? inset : cells - 1 - inset) - start, tap = index < 0 ? 2 : 0;
    return (Line){to, (index < 0 ? -1 : cells) - start, tap, folds && to >= 0 && to < length ? tap : -1};
}

#define LINE_OF(axis, index, start, length) line_of(index, start, length, OUT_##axis, KERNEL_##axis, FOLDS_##axis, INSET_##axis)

INLINE float *row_of(Args a, idx c, Box box, idx z, idx y) {
    return destination(a, c, box.t, ((box.z + z) * OUT_Y + box.y + y) * OUT_X + box.x);
}

#define FOR_TERMS(z, y)                                      \
    ROLLED for (idx in = 0; in < GROUP_INPUTS; in++)         \
        ROLLED for (idx kz = z.first; kz <= z.last; kz++)    \
            ROLLED for (idx ky = y.first; ky <= y.last; ky++)

/* A row that lies in the margin of z or of y, with its own ends. */
INLINE void add_row(Args a, const float *staged, const float *weights, idx c, Box box, Line z, Line y) {
    float *to = row_of(a, c, box, z.to, y.to);
#define TAP(kx) weight(weights, c % GROUP_OUTPUTS, in, (kz * KERNEL_Y + ky) * KERNEL_X + (kx))
#define ROW (staged + in * CHANNEL_PITCH + (z.from + kz * DILATION_Z) * PLANE_PITCH + (y.from + ky * DILATION_Y) * ROW_PITCH)
    ROLLED for (idx x = 0; x < box.width; x += LANES) {
        vec sum = {0};
        FOR_TERMS(z, y) UNROLLED for (idx kx = 0; kx < KERNEL_X; kx++) sum += TAP(kx) * load(ROW + x + kx * DILATION_X, LANES);
        const int n = OUT_X % LANES ? MIN(LANES, box.width - x) : LANES;
        store(to + x, load(to + x, n) + sum, n);
    }
    ROLLED for (idx end = -1; FOLDS_X && end <= box.width; end += box.width + 1) {
        const Line x = LINE_OF(X, end, box.x, box.width);
        if (x.last < 0) continue;
        float sum = 0;
        FOR_TERMS(z, y) sum += TAP(x.first) * ROW[x.from + x.first];
        to[x.to] += sum;
    }
}

/* One end of all the other rows. The cells that it reads are gathered first, so that vectors can run along y. */
#define COLUMN_PITCH (ROUND_UP(TILE_Y, LANES) + REACH(Y))

INLINE void add_column(Args a, const float *staged, float *columns, const float *weights, idx group, Box box, Line x) {
    const idx planes = box.depth + REACH(Z);
    ROLLED for (idx in = 0; in < GROUP_INPUTS; in++)
        for (idx z = 0; z < planes; z++)
            ROLLED for (idx y = 0; y < box.height + REACH(Y); y++)
                columns[(in * planes + z) * COLUMN_PITCH + y] = staged[in * CHANNEL_PITCH + z * PLANE_PITCH + y * ROW_PITCH + x.from + x.first];
    ROLLED for (idx out = 0; out < GROUP_OUTPUTS; out++)
        for (idx z = 0; z < box.depth; z++)
            ROLLED for (idx y = 0; y < box.height; y += LANES) {
                vec sum = {0};
                ROLLED for (idx in = 0; in < GROUP_INPUTS; in++)
                    ROLLED for (idx kz = 0; kz < KERNEL_Z; kz++)
                        UNROLLED for (idx ky = 0; ky < KERNEL_Y; ky++)
                            sum += weight(weights, out, in, (kz * KERNEL_Y + ky) * KERNEL_X + x.first)
                                 * load(columns + (in * planes + z + kz * DILATION_Z) * COLUMN_PITCH + y + ky * DILATION_Y, LANES);
                float *to = row_of(a, group * GROUP_OUTPUTS + out, box, z, y) + x.to;
                ROLLED for (idx row = 0; row < MIN(LANES, box.height - y); row++) to[row * OUT_X] += sum[row];
            }
}

INLINE void add_margins(Args a, float *staged, idx group, Box box) {
    const float *weights = a.tensor[WEIGHTS] + group * GROUP_OUTPUTS * GROUP_INPUTS * TAPS;
    ROLLED for (idx end = -1; FOLDS_X && end <= box.width; end += box.width + 1) {
        const Line x = LINE_OF(X, end, box.x, box.width);
        if (x.last >= 0) add_column(a, staged, staged + GROUP_INPUTS * CHANNEL_PITCH, weights, group, box, x);
    }
    ROLLED for (idx plane = -FOLDS_Z; plane < box.depth + FOLDS_Z; plane++) {
        const idx step = plane < 0 || plane == box.depth ? 1 : box.height + 1;
        ROLLED for (idx row = -1; row <= box.height; row += step) {
            const Line z = LINE_OF(Z, plane, box.z, box.depth), y = LINE_OF(Y, row, box.y, box.height);
            if (z.last < 0 || y.last < 0) continue;
            ROLLED for (idx c = group * GROUP_OUTPUTS; c < (group + 1) * GROUP_OUTPUTS; c++) add_row(a, staged, weights, c, box, z, y);
        }
    }
}
