/* A convolution's result cell o reads a window of input cells from o / UP * STRIDE - BEFORE on, DILATION apart. */

#include "padding.h"

#define TAPS (KERNEL_Z * KERNEL_Y * KERNEL_X)
#define WINDOW_CELLS (WINDOW_Z * WINDOW_Y * WINDOW_X)

struct Cell { idx z, y, x; };

INLINE Cell cell_among(unsigned i, unsigned ny, unsigned nx) { return {(idx)(i / (ny * nx)), (idx)(i / nx % ny), (idx)(i % nx)}; }
INLINE Cell window_cell(idx i) { return cell_among((unsigned)i % WINDOW_CELLS, WINDOW_Y, WINDOW_X); }

INLINE Cell window_start(Cell o) {
    return {o.z / UP_Z * STRIDE_Z - BEFORE_Z, o.y / UP_Y * STRIDE_Y - BEFORE_Y, o.x / UP_X * STRIDE_X - BEFORE_X};
}

/* Where a row of the input starts in its frame, or -1 if it is all zeros. */
INLINE idx row_start(idx z, idx y) {
    z = source_cell(z, IN_Z, PADDING_Z), y = source_cell(y, IN_Y, PADDING_Y);
    return z < 0 || y < 0 ? -1 : (z * IN_Y + y) * IN_X;
}

INLINE float padded_input(Args a, idx c, idx t, idx row, idx x) {
    x = source_cell(x, IN_X, PADDING_X);
    return row < 0 || x < 0 ? 0 : input(a, c, t, row + x, ONE);
}

INLINE float unstaged_input(Args a, idx c, idx t, Cell o, Cell w) {
    const Cell start = window_start(o);
    return padded_input(a, c, t, row_start(start.z + w.z * DILATION_Z, start.y + w.y * DILATION_Y), start.x + w.x * DILATION_X);
}
