/* Attention's windows. A frame has GRID cells along each axis, and the first window starts SHIFT cells in, so the last wraps round.
 * Windows are counted through all frames, and each has LENGTH places. */

#define FRAME_WINDOWS (CELLS / LENGTH)

/* The coordinates of place j of a window, before they wrap round. */
INLINE unsigned window_z(unsigned window, unsigned j) {
    return window % FRAME_WINDOWS / (GRID_Y / WINDOW_Y * (GRID_X / WINDOW_X)) * WINDOW_Z + j / (WINDOW_Y * WINDOW_X) + SHIFT_Z;
}
INLINE unsigned window_y(unsigned window, unsigned j) {
    return window / (GRID_X / WINDOW_X) % (GRID_Y / WINDOW_Y) * WINDOW_Y + j / WINDOW_X % WINDOW_Y + SHIFT_Y;
}
INLINE unsigned window_x(unsigned window, unsigned j) { return window % (GRID_X / WINDOW_X) * WINDOW_X + j % WINDOW_X + SHIFT_X; }

INLINE idx cell_in_window(unsigned window, unsigned j) {
    return (window_z(window, j) % GRID_Z * GRID_Y + window_y(window, j) % GRID_Y) * GRID_X + window_x(window, j) % GRID_X;
}

/* A query sees only the keys of its own piece. An axis that is CUT parts a window where it wraps round. */
INLINE int piece_of(unsigned window, unsigned j) {
    return (CUT_Z && window_z(window, j) >= GRID_Z) | (CUT_Y && window_y(window, j) >= GRID_Y) << 1 | (CUT_X && window_x(window, j) >= GRID_X) << 2;
}

/* A pair's bucket is the query's `spot`, less the key's, plus BUCKETS / 2. */
INLINE int spot(unsigned j) {
    return (j / (WINDOW_Y * WINDOW_X) * (2 * WINDOW_Y - 1) + j / WINDOW_X % WINDOW_Y) * (2 * WINDOW_X - 1) + j % WINDOW_X;
}
