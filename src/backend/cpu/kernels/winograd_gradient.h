/* The weight gradient of a convolution that winograd.h suits, by the transpose of its algorithm.
 *
 * A task takes a run of boxes, for all weights of one group. For each box it transforms the cotangent, and then
 * each input channel in turn. Vectors run along positions. */

#include "box.h"
#include "transforms.h"
#define ALWAYS_IN_PARTS 1
#include "parts.h"

#define VECTORS DIV_CEIL(TILE_X, LANES)
#define BANDS DIV_CEIL(TILE_Y, 4)
#define SPANS (COARSE_FRAMES * BOXES)
#define GROUP_WEIGHTS (GROUP_OUTPUTS * GROUP_INPUTS * TAPS)
/* Sums are kept for whole blocks. */
#define ROW_BLOCKS DIV_CEIL(GROUP_OUTPUTS, BLOCK_ROWS)
#define BLOCK ROUND_UP(BLOCK_ROWS * KERNEL_X, LANES)
#define POINT_PITCH ((TILE_Z + REACH(Z)) * BANDS * BAND_PITCH)
#define COTANGENT_PITCH (TILE_Z * BANDS * VECTORS * BLOCK_ROWS + 2)

/* to[point][block][z][band][vector][row of the block], with zeros past the box. */
INLINE void transform_cotangents(vec *to, const float *coarse, Box box) {
    ROLLED for (idx out = 0; out < GROUP_OUTPUTS; out++)
        for (idx z = 0; z < box.depth; z++)
            ROLLED for (idx y = 0; y < box.height; y += 4) {
                const float *from = coarse + out * COARSE_PITCH + ((box.t * OUT_Z + box.z + z) * OUT_Y + box.y + y) * OUT_X + box.x;
                vec *band = to + out / BLOCK_ROWS * COTANGENT_PITCH + (z * BANDS + y / 4) * VECTORS * BLOCK_ROWS + out % BLOCK_ROWS;
                FOR_VECTORS(x, n, box.width, {
                    vec rows[4], m[POINTS];
                    UNROLLED for (int row = 4; row < 8 && STREAMS; row++) load(from + row * OUT_X + x, SOON);
                    UNROLLED for (int row = 0; row < 4; row++)
                        rows[row] = OUT_Y % 4 == 0 || y + row < box.height ? load(from + row * OUT_X + x, n) : splat(0);
                    transform_cotangent(m, rows);
                    UNROLLED for (int point = 0; point < POINTS; point++)
                        band[point * ROW_BLOCKS * COTANGENT_PITCH + x / LANES * BLOCK_ROWS] = m[point];
                });
            }
}

INLINE void correlate_block(float *to, const vec *cotangents, const float *inputs, Box box, int rows) {
    vec sums[BLOCK] = {0};
    for (idx z = 0; z < box.depth; z++)
        ROLLED for (idx band = z * BANDS; band < z * BANDS + DIV_CEIL(box.height, 4); band++) {
            const vec *own = cotangents + band * VECTORS * BLOCK_ROWS;
            FOR_VECTORS(x, n, box.width, {
                UNROLLED for (int row = 0; row < rows; row++)
                    UNROLLED for (int kx = 0; kx < KERNEL_X; kx++)
                        sums[row * KERNEL_X + kx] += in_register(own[row]) * keep(load(inputs + band * BAND_PITCH + x + kx * DILATION_X, LANES), n);
                own += BLOCK_ROWS;
            });
        }
    UNROLLED for (int i = 0; i < rows * KERNEL_X; i += LANES) store(to + i, load(to + i, LANES) + sum_each(sums + i), LANES);
}

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const idx group = task / PARTS, part = task % PARTS, rest = GROUP_OUTPUTS % BLOCK_ROWS;
    vec *cotangents = (vec *)scratch;
    float *sums = (float *)(cotangents + POINTS * ROW_BLOCKS * COTANGENT_PITCH);
    float *inputs = sums + GROUP_INPUTS * POINTS * ROW_BLOCKS * KERNEL_Z * BLOCK, *staged = inputs + POINTS * POINT_PITCH + LEAD;
    for (float *sum = sums; sum < inputs; sum += LANES) store(sum, splat(0), LANES);
    for (idx index = part * SPANS / PARTS; index < (part + 1) * SPANS / PARTS; index++) {
        const Box box = box_of(index / BOXES, index % BOXES);
        transform_cotangents(cotangents, a.tensor[COARSE] + group * GROUP_OUTPUTS * COARSE_PITCH, box);
        float *to = sums;
        ROLLED for (idx in = 0; in < GROUP_INPUTS; in++) {
            stage_box(a, staged, group * GROUP_INPUTS + in, 1, box);
            if (OUT_Y % 4) clear_last_band(staged, 1, box);
            for (idx z = 0; z < box.depth + REACH(Z); z++)
                ROLLED for (idx y = 0; y < box.height; y += 4)
                    ROLLED for (idx x = 0; x < box.width + REACH(X); x += LANES)
                        transform_input(inputs + (z * BANDS + y / 4) * BAND_PITCH + x, POINT_PITCH,
                                        staged + z * PLANE_PITCH + y * ROW_PITCH + x, ROW_PITCH);
            ROLLED for (idx block = 0; block < POINTS * ROW_BLOCKS; block++)
                ROLLED for (idx kz = 0; kz < KERNEL_Z; kz++, to += BLOCK) {
                    const float *own = inputs + block / ROW_BLOCKS * POINT_PITCH + kz * BANDS * BAND_PITCH;
                    if (rest && block % ROW_BLOCKS == ROW_BLOCKS - 1) correlate_block(to, cotangents + block * COTANGENT_PITCH, own, box, rest);
                    else correlate_block(to, cotangents + block * COTANGENT_PITCH, own, box, BLOCK_ROWS);
                }
        }
    }
    float *own = part_of(partials, part) + group * GROUP_WEIGHTS;
    for (idx out = 0; out < GROUP_OUTPUTS; out++)
        for (idx in = 0; in < GROUP_INPUTS; in++)
            for (idx kz = 0; kz < KERNEL_Z; kz++)
                ROLLED for (idx kx = 0; kx < KERNEL_X; kx++) {
                    const float *sum = sums + ((in * POINTS * ROW_BLOCKS + out / BLOCK_ROWS) * KERNEL_Z + kz) * BLOCK + out % BLOCK_ROWS * KERNEL_X + kx;
                    UNROLLED for (int ky = 0; ky < 3; ky++) {
                        double total = 0;
                        UNROLLED for (int point = 0; point < POINTS; point++)
                            if (tap_shares[point][ky] != 0) total += (double)tap_shares[point][ky] * sum[point * ROW_BLOCKS * KERNEL_Z * BLOCK];
                        own[(out * GROUP_INPUTS + in) * TAPS + (kz * 3 + ky) * KERNEL_X + kx] = total;
                    }
                }
}
