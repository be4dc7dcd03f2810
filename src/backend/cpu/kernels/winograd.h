/* Convolution with a stride of 1, three taps along y and many channels.
 *
 * A task stages a box as in stencil.h, and takes it in bands of four rows. For each point, a band is a
 * matrix product over input channels and the taps along z and x. A ring holds the last KERNEL_Z planes. */

#include "box_tasks.h"
#include "transforms.h"

#define VECTORS DIV_CEIL(TILE_X, LANES)
#define TERMS (GROUP_INPUTS * KERNEL_Z * KERNEL_X)
#define POINT_PITCH (GROUP_INPUTS * BAND_PITCH)
#define PLANE (POINTS * POINT_PITCH)

/* to[point][kz][in][kx][out] */
INLINE void transform_weights(float *to, const float *weights) {
    for (idx term = 0; term < TERMS; term++) {
        const idx kz = term / (GROUP_INPUTS * KERNEL_X), in = term / KERNEL_X % GROUP_INPUTS, kx = term % KERNEL_X;
        ROLLED for (idx out = 0; out < GROUP_OUTPUTS; out += LANES) {
            vec taps[3] = {0};
            UNROLLED for (int ky = 0; ky < 3; ky++)
                UNROLLED for (int lane = 0; lane < MIN(LANES, GROUP_OUTPUTS); lane++)
                    taps[ky][lane] = weight(weights, MIN(out + lane, GROUP_OUTPUTS - 1), in, (kz * 3 + ky) * KERNEL_X + kx);
            UNROLLED for (int point = 0; point < POINTS; point++)
                store(to + (point * TERMS + term) * WEIGHT_PITCH + out,
                      tap_shares[point][0] * taps[0] + tap_shares[point][1] * taps[1] + tap_shares[point][2] * taps[2], LANES);
        }
    }
}

INLINE void multiply_block(vec *to, const float *weights, const float *ring, idx z, int channels, int vectors) {
    vec sums[BLOCK_CHANNELS][BLOCK_X] = {0};
    ROLLED for (idx kz = 0; kz < KERNEL_Z; kz++) {
        const float *row = ring + (unsigned long)(z + kz) % KERNEL_Z * PLANE;
        ROLLED for (idx in = 0; in < GROUP_INPUTS; in++, row += BAND_PITCH, weights += KERNEL_X * WEIGHT_PITCH)
            UNROLLED for (idx kx = 0; kx < KERNEL_X; kx++)
                UNROLLED for (int c = 0; c < channels; c++)
                    UNROLLED for (int v = 0; v < vectors; v++)
                        sums[c][v] += weights[kx * WEIGHT_PITCH + c] * load(row + v * LANES + kx * DILATION_X, LANES);
    }
    UNROLLED for (int c = 0; c < channels; c++)
        UNROLLED for (int v = 0; v < vectors; v++) to[(c * VECTORS + v) * POINTS] = sums[c][v];
}

/* products[channel][vector][point], for some output channels. */
INLINE void multiply_row(vec *products, const float *weights, const float *ring, idx z, int channels) {
    const idx whole = VECTORS - VECTORS % BLOCK_X;
    ROLLED for (idx v = 0; v < whole; v += BLOCK_X) multiply_block(products + v * POINTS, weights, ring + v * LANES, z, channels, BLOCK_X);
    if (whole < VECTORS) multiply_block(products + whole * POINTS, weights, ring + whole * LANES, z, channels, VECTORS - whole);
}

INLINE void compute_band(Args a, vec *products, const float *weights, const float *ring, idx group, Box box, idx z, idx y) {
    const idx whole = GROUP_OUTPUTS - GROUP_OUTPUTS % BLOCK_CHANNELS;
    ROLLED for (idx point = 0; point < POINTS; point++) {
        const float *own = weights + point * TERMS * WEIGHT_PITCH, *rows = ring + point * POINT_PITCH;
        ROLLED for (idx c = 0; c < whole; c += BLOCK_CHANNELS)
            multiply_row(products + c * VECTORS * POINTS + point, own + c, rows, z, BLOCK_CHANNELS);
        if (whole < GROUP_OUTPUTS) multiply_row(products + whole * VECTORS * POINTS + point, own + whole, rows, z, GROUP_OUTPUTS - whole);
    }
    const idx corner = ((box.z + z) * OUT_Y + box.y + y) * OUT_X + box.x;
    ROLLED for (idx c = 0; c < GROUP_OUTPUTS; c++)
        FOR_VECTORS(x, n, box.width, {
            vec rows[4];
            transform_output(rows, products + (c * VECTORS + x / LANES) * POINTS);
            RESULT_LOOP for (int row = 0; row < 4; row++)
                if (OUT_Y % 4 == 0 || y + row < box.height)
                    deliver(a, group * GROUP_OUTPUTS + c, box.t, corner + row * OUT_X + x, n, rows[row]);
        });
}

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const Box box = own_box(task);
    const idx group = first_channel(task) / GROUP_OUTPUTS;
    vec *products = (vec *)scratch;
    float *weights = (float *)(products + GROUP_OUTPUTS * VECTORS * POINTS), *ring = weights + POINTS * TERMS * WEIGHT_PITCH;
    float *staged = ring + KERNEL_Z * PLANE + LEAD;
    transform_weights(weights, a.tensor[WEIGHTS] + group * GROUP_OUTPUTS * GROUP_INPUTS * TAPS);
    stage_box(a, staged, group * GROUP_INPUTS, GROUP_INPUTS, box);
    if (OUT_Y % 4) clear_last_band(staged, GROUP_INPUTS, box);
    for (idx y = 0; y < box.height; y += 4)
        ROLLED for (idx z = 0; z < box.depth + REACH(Z); z++) {
            ROLLED for (idx in = 0; in < GROUP_INPUTS; in++)
                ROLLED for (idx x = 0; x < box.width + REACH(X); x += LANES)
                    transform_input(ring + (unsigned long)z % KERNEL_Z * PLANE + in * BAND_PITCH + x, POINT_PITCH,
                                    staged + in * CHANNEL_PITCH + z * PLANE_PITCH + y * ROW_PITCH + x, ROW_PITCH);
            if (z >= REACH(Z)) compute_band(a, products, weights, ring, group, box, z - REACH(Z), y);
        }
    add_margins(a, staged, group, box);
    conclude_box(a, partials, task, box);
}
