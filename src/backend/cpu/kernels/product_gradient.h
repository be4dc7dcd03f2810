/* The weight gradient of a linear layer or a strided convolution. */

#include "columns.h"

typedef struct { idx begin, length; } Span;
#define SPANS DIV_CEIL(COLUMNS, TILE_COLUMNS)
#define POSITIONS COLUMNS
#define TAPS WINDOW

INLINE Span span_of(idx index) {
    return (Span){index * TILE_COLUMNS, COLUMNS % TILE_COLUMNS ? MIN(TILE_COLUMNS, COLUMNS - index * TILE_COLUMNS) : TILE_COLUMNS};
}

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

#include "correlate.h"
