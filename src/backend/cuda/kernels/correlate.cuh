/* A convolution's weight gradient: for each channel of the coarse side (a row) and each channel and tap of the
 * fine side (a line), their product summed over positions.
 *
 * A block has ROWS rows and every SPLITS-th box. Each of LINE_WARPS warps has LINES lines, and its lanes walk the box's cells. */

#include "box.cuh"
#include "part.cuh"

#define ALL_LINES (GROUP_INPUTS * TAPS)
#define LINE_TILES DIV_CEIL(ALL_LINES, LINE_WARPS * LINES)

INLINE void run(Args a) {
    float *staged = a.shared;
    const idx split = a.block % SPLITS, first_line = a.block / SPLITS % LINE_TILES * LINE_WARPS * LINES, row = a.block / SPLITS / LINE_TILES * ROWS;
    const idx group_input = row / GROUP_OUTPUTS * GROUP_INPUTS, first_input = MIN(first_line / TAPS, GROUP_INPUTS - STAGED_CHANNELS);
    idx lines[LINES], steps[LINES];
    UNROLLED for (int l = 0; l < LINES; l++) {
        lines[l] = MIN(first_line + WARP * LINES + l, ALL_LINES - 1);
        steps[l] = (lines[l] / TAPS - first_input) * STAGED_CELLS + staged_step(window_cell(lines[l]));
    }
    float sums[ROWS][LINES] = {};
    ROLLED for (idx span = split; span < COARSE_FRAMES * BOXES; span += SPLITS) {
        const idx t = span / BOXES, box = span % BOXES;
        if (STAGES) {
            if (span > split) __syncthreads();
            stage_box(a, staged, t, box, group_input + first_input, STAGED_CHANNELS, 1);
            __syncthreads();
        }
        ROLLED for (idx i = LANE; i < TILE_CELLS && WARP < LINE_WARPS; i += 32) {
            const idx p = tile_cell(box, i), start = staged_start(box, i);
            if (p < 0) continue;
            float coarse[ROWS];
            UNROLLED for (int r = 0; r < ROWS; r++) coarse[r] = a.tensor[COARSE][((row + r) * COARSE_FRAMES + t) * (OUT_Z * OUT_Y * OUT_X) + p];
            UNROLLED for (int l = 0; l < LINES; l++) {
                const float fine = STAGES ? staged[start + steps[l]]
                    : unstaged_input(a, group_input + lines[l] / TAPS, t, result_cell(box, i), window_cell(lines[l]));
                UNROLLED for (int r = 0; r < ROWS; r++) sums[r][l] += coarse[r] * fine;
            }
        }
    }
    if (WARP >= LINE_WARPS) return;
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int l = 0; l < LINES; l++) {
            const float total = warp_sum(sums[r][l]);
            if (LANE == 0 && first_line + WARP * LINES + l < ALL_LINES) store_part(a, split, (row + r) * ALL_LINES + lines[l], total);
        }
}
