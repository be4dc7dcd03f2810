/* A convolution's result cell o reads a window of input cells from o / UP * STRIDE - BEFORE on, DILATION apart. */

#include "padding.h"

#define TAPS (KERNEL_Z * KERNEL_Y * KERNEL_X)
#define WINDOW_CELLS (WINDOW_Z * WINDOW_Y * WINDOW_X)

struct Cell { idx z, y, x; };

INLINE Cell cell_among(unsigned i, unsigned ny, unsigned nx) { return {(idx)(i / (ny * nx)), (idx)(i / nx % ny), (idx)(i % nx)}; }
INLINE Cell window_cell(idx i) { return cell_among((unsigned)i % WINDOW_CELLS, WINDOW_Y, WINDOW_X); }

INLINE Cell window_start(Cell o) {
    const idx z = (unsigned)o.z / UP_Z, y = (unsigned)o.y / UP_Y, x = (unsigned)o.x / UP_X;
    return {z * STRIDE_Z - BEFORE_Z, y * STRIDE_Y - BEFORE_Y, x * STRIDE_X - BEFORE_X};
}

/* As source_cell, but with no branch if the windows reach at most `margin` < n cells past an end. A tile that overhangs
 * may ask for cells further out. It then gets any cell that starts a group of four. */
template <idx n, idx margin, int padding> INLINE idx padded_cell(idx i) {
    if (padding == ZERO) return i >= 0 && i < n ? i : -1;
    if (padding == EDGE) return MIN(MAX(i, 0), n - 1);
    if (margin >= n) return source_cell(i, n, padding);
    if (margin > 0 && padding == WRAP) i += i < 0 ? n : i >= n ? -n : 0;
    if (margin > 0 && padding != WRAP) i = i < 0 ? -i - (padding == MIRROR) : i >= n ? 2 * n - 2 + (padding == MIRROR) - i : i;
    return (unsigned)i < n ? i : 0;
}
#define AFTER(A) ((OUT_##A - 1) / UP_##A * STRIDE_##A + (WINDOW_##A - 1) * DILATION_##A - BEFORE_##A - IN_##A + 1)
#define MARGIN(A) MAX(BEFORE_##A, AFTER(A))
#define HAS_ZEROS(A) (PADDING_##A == ZERO && MARGIN(A) > 0)
/* Without a margin, the kind of padding makes no difference. */
#define PADDED_CELL(A, i) padded_cell<IN_##A, MARGIN(A), (MARGIN(A) > 0 ? PADDING_##A : WRAP)>(i)

template <class vec> INLINE vec padded_input(Args a, idx c, idx t, Cell cell, Lanes<vec> n) {
    const idx z = PADDED_CELL(Z, cell.z), y = PADDED_CELL(Y, cell.y), x = PADDED_CELL(X, cell.x);
    const bool is_zero = (HAS_ZEROS(Z) && z < 0) || (HAS_ZEROS(Y) && y < 0) || (HAS_ZEROS(X) && x < 0);
    return unless(is_zero, input(a, c, t, is_zero ? 0 : (z * IN_Y + y) * IN_X + x, n));
}

INLINE Cell moved(Cell start, Cell w) { return {start.z + w.z * DILATION_Z, start.y + w.y * DILATION_Y, start.x + w.x * DILATION_X}; }

INLINE float unstaged_input(Args a, idx c, idx t, Cell o, Cell w) { return padded_input(a, c, t, moved(window_start(o), w), ONE); }

/* Where a gradient FOLDS the margins of an axis, its windows have three cells. The result that the first margin stood for,
 * INSET cells in, takes in that margin's result: so its last tap also meets the input's first cell. The other end mirrors this. */
#define IS_FOLDED(A, o, w) (FOLDS_##A && (w) != 1 && (o) == ((w) == 2 ? INSET_##A : OUT_##A - 1 - INSET_##A))
#define FOLDED_CELL(A, w) ((w) == 2 ? 1 - INSET_##A : 1 + INSET_##A)

/* All that tap w of result o meets along y and x, where read(w) gives a cell of its window. */
template <class Read> INLINE float with_folds(Cell o, Cell w, Read read) {
    float sum = 0;
    UNROLLED for (int is_folded = 0; is_folded <= (FOLDS_Y && w.y != 1); is_folded++) {
        const idx y = is_folded ? FOLDED_CELL(Y, w.y) : w.y;
        float row = read(Cell{w.z, y, w.x});
        if (FOLDS_X && w.x != 1) row += IS_FOLDED(X, o.x, w.x) * read(Cell{w.z, y, FOLDED_CELL(X, w.x)});
        sum = is_folded ? sum + IS_FOLDED(Y, o.y, w.y) * row : row;
    }
    return sum;
}
