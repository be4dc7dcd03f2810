/* The weight gradient of a linear layer or a strided convolution with few output channels. */

#include "column_spans.h"

INLINE const float *stage_span(Args a, float *scratch, idx first, Span span) {
    stage_columns(a, scratch, first, TILE_INPUTS, span.begin, span.begin + span.length);
    return scratch;
}

INLINE idx line_offset(idx line) { return line * LINE_PITCH; }

#define FOR_SPAN(span, at, staged_at, n, ...)      \
    FOR_VECTORS(staged_at, n, span.length, {       \
        const idx at = span.begin + staged_at;     \
        __VA_ARGS__;                               \
    })

#include "inner.h"
#include "correlate.h"
