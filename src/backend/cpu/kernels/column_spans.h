/* Divides the columns of a weight gradient into spans that are staged at once. */

#include "columns.h"

typedef struct { idx begin, length; } Span;
#define SPANS DIV_CEIL(COLUMNS, TILE_COLUMNS)
#define TAPS WINDOW
#define LINES (TILE_INPUTS * TAPS)

INLINE Span span_of(idx index) {
    return (Span){index * TILE_COLUMNS, COLUMNS % TILE_COLUMNS ? MIN(TILE_COLUMNS, COLUMNS - index * TILE_COLUMNS) : TILE_COLUMNS};
}
