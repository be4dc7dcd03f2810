/* The weight gradient of a convolution with a stride of 1. Each line is a shifted view of one staged box. */

#include "box.h"

typedef Box Span;
#define SPANS (COARSE_FRAMES * BOXES)
#define LINES (TILE_INPUTS * TAPS)

INLINE Span span_of(idx index) { return box_of(index / BOXES, index % BOXES); }

INLINE const float *stage_span(Args a, float *scratch, idx first, Span box) {
    stage_box(a, scratch + LEAD, first, TILE_INPUTS, box);
    return scratch + LEAD;
}

INLINE idx line_offset(unsigned line) {
    return line / TAPS * CHANNEL_PITCH + line / (KERNEL_Y * KERNEL_X) % KERNEL_Z * DILATION_Z * PLANE_PITCH
         + line / KERNEL_X % KERNEL_Y * DILATION_Y * ROW_PITCH + line % KERNEL_X * DILATION_X;
}

#if REUSED_ROWS
#define ROWS_DONE(box) (box.height - box.height % REUSED_ROWS)

/* With one output channel, each product would take a load of its own. So the taps of one plane take several rows at once. */
INLINE void correlate_rows(vec *sums, const float *coarse, const float *staged, Box box) {
    for (idx z = 0; z < box.depth; z++)
        ROLLED for (idx y = 0; y < ROWS_DONE(box); y += REUSED_ROWS)
            FOR_VECTORS(x, n, box.width, {
                const float *own = coarse + ((box.t * OUT_Z + box.z + z) * OUT_Y + box.y + y) * OUT_X + box.x + x;
                vec rows[REUSED_ROWS];
                UNROLLED for (int row = 0; row < REUSED_ROWS; row++) {
                    if (STREAMS) load(own + (row + REUSED_ROWS) * OUT_X, SOON);
                    rows[row] = in_register(load(own + row * OUT_X, n));
                }
                UNROLLED for (int row = 0; row < REUSED_ROWS + REACH(Y); row++)
                    UNROLLED for (int kx = 0; kx < KERNEL_X; kx++) {
                        const vec cells = in_register(load(staged + z * PLANE_PITCH + (y + row) * ROW_PITCH + x + kx * DILATION_X, n));
                        UNROLLED for (int ky = 0; ky < KERNEL_Y; ky++)
                            if (row >= ky && row - ky < REUSED_ROWS) sums[ky * KERNEL_X + kx] += rows[row - ky] * cells;
                    }
            });
}
#else
#define ROWS_DONE(box) 0
#endif

#define FOR_SPAN(box, at, staged_at, n, ...)                                                          \
    for (idx z = 0; z < box.depth; z++)                                                               \
        ROLLED for (idx y = ROWS_DONE(box); y < box.height; y++)                                        \
            FOR_VECTORS(x, n, box.width, {                                                            \
                const idx at = ((box.t * OUT_Z + box.z + z) * OUT_Y + box.y + y) * OUT_X + box.x + x; \
                const idx staged_at = z * PLANE_PITCH + y * ROW_PITCH + x;                            \
                __VA_ARGS__;                                                                          \
            })

#include "inner.h"
#include "correlate.h"
