/* Positions of a channel, through all frames, as lines along attention's axis: [before][LENGTH][AFTER]. */

#define POSITIONS (FRAMES * CELLS)
#define SCALE (1 / sqrtf(WIDTH))
/* Where the gradient keeps, for one head, the share (0) or the score's gradient (1) between a query and key j of its line. */
#define KEPT(which, head, j, query) (KEPT_AT + (((wide)(which) * HEADS + (head)) * LENGTH + (j)) * POSITIONS + (query))

enum { QUERY, KEY, VALUE, COTANGENT };

INLINE idx along(idx position) { return position / AFTER % LENGTH; }
INLINE idx on_line(idx position, idx j) { return position + (j - along(position)) * AFTER; }
INLINE float operand_at(Args a, int which, idx c, idx position) { return operand(a, which, c, position / CELLS, position % CELLS, ONE); }
INLINE void output_at(Args a, idx c, idx position, float value) { output(a, c, position / CELLS, position % CELLS, ONE, value); }
