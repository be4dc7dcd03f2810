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

#define FOR_SPAN(box, at, staged_at, n, ...)                                                          \
    for (idx z = 0; z < box.depth; z++)                                                               \
        ROLLED for (idx y = 0; y < box.height; y++)                                                   \
            FOR_VECTORS(x, n, box.width, {                                                            \
                const idx at = ((box.t * OUT_Z + box.z + z) * OUT_Y + box.y + y) * OUT_X + box.x + x; \
                const idx staged_at = z * PLANE_PITCH + y * ROW_PITCH + x;                            \
                __VA_ARGS__;                                                                          \
            })

#include "inner.h"
#include "correlate.h"
