/* A product of two tensors, as in einsum. A block of the result is vectors along its last index,
 * by rows along an index that the right factor lacks. */

static const idx blocks[5] = {BLOCKS}, block_strides[3][5] = {{LEFT_BLOCKS}, {RIGHT_BLOCKS}, {RESULT_BLOCKS}};
static const idx terms[5] = {TERMS}, term_strides[2][5] = {{LEFT_TERMS}, {RIGHT_TERMS}};

#define FOR_TERM(i, index) for (idx i = 0; i < terms[index]; i++)
#define AT(of) \
    (at[of] + i * term_strides[of][0] + j * term_strides[of][1] + k * term_strides[of][2] + l * term_strides[of][3] + m * term_strides[of][4])

INLINE vec fetch(const float *from, idx stride, int n) {
    if (stride == 0) return splat(*from);
    if (stride == 1) return load(from, n);
#define LANE_APART(i) from[MIN(i, n - 1) * stride]
    return (vec){EACH_LANE(LANE_APART)};
}

INLINE void block(const Args a, const idx *at, int last_lanes) {
    vec sums[BLOCK_VECTORS][BLOCK_ROWS] = {0};
    FOR_TERM(i, 0) FOR_TERM(j, 1) FOR_TERM(k, 2) FOR_TERM(l, 3) FOR_TERM(m, 4) {
        const float *left = a.tensor[LEFT] + AT(0), *right = a.tensor[RIGHT] + AT(1);
        UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) {
            const int n = v + 1 < BLOCK_VECTORS ? LANES : last_lanes;
            const vec shared = fetch(right + v * LANES * RIGHT_LANE, RIGHT_LANE, n);
            UNROLLED for (int row = 0; row < BLOCK_ROWS; row++)
                sums[v][row] += fetch(left + row * LEFT_ROW + v * LANES * LEFT_LANE, LEFT_LANE, n) * shared;
        }
    }
    UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++)
        UNROLLED for (int row = 0; row < BLOCK_ROWS; row++) {
            const int n = v + 1 < BLOCK_VECTORS ? LANES : last_lanes;
            float *to = a.tensor[RESULT] + at[2] + row * RESULT_ROW + v * LANES;
            store(to, ADDS ? load(to, n) + sums[v][row] : sums[v][row], n);
        }
}

void run(const Args *args, idx task, float *scratch, double *partials) {
    for (idx index = task * TILE_BLOCKS; index < MIN((task + 1) * TILE_BLOCKS, ALL_BLOCKS); index++) {
        idx at[3] = {0}, rest = index, is_last = 0;
        UNROLLED for (int loop = 4; loop >= 0; loop--) {
            UNROLLED for (int of = 0; of < 3; of++) at[of] += rest % blocks[loop] * block_strides[of][loop];
            if (loop == LANE_LOOP) is_last = rest % blocks[loop] == blocks[loop] - 1;
            rest /= blocks[loop];
        }
        if (LAST_LANES < LANES && is_last) block(*args, at, LAST_LANES);
        else block(*args, at, LANES);
    }
}
