/* A convolution's weight gradient: for each channel of the coarse side (a row) and each channel and tap of the
 * fine side, their product summed over positions.
 *
 * A block has every SPLITS-th box, a span of the taps that is SPAN_Y by SPAN_X, and in each of TILE_GROUPS groups ROWS rows
 * and TILE_INPUTS inputs. A job is THREAD_INPUTS of those inputs. The lanes of SHARING warps walk the box for each job. */

#define SPAN (SPAN_Y * SPAN_X)
#define SPANS (TAPS / SPAN)
#define GROUP_JOBS (TILE_INPUTS / THREAD_INPUTS)
#define JOBS (TILE_GROUPS * GROUP_JOBS)
#define JOB_SUMS (ROWS * THREAD_INPUTS * SPAN)
/* Sums that outlast a box leave few registers for staging the next. */
#define LOADS_AT_ONCE (SPLITS < COARSE_FRAMES * BOXES && JOB_SUMS > 36 ? 2 : 8)

#include "box.cuh"
#include "part.cuh"

/* Adds up each of a warp's values, and stores the first `wanted`. Each exchange halves the values that a lane still has. */
template <int count, int across = 16> INLINE void store_warp_sums(float *to, const float (&values)[count], int wanted) {
    if constexpr (across == 0) {
        UNROLLED for (int i = 0; i < count; i++) if (i < wanted) to[i] = values[i];
    } else {
        constexpr int half = DIV_CEIL(count, 2);
        const bool is_upper = LANE & across;
        float kept[half];
        UNROLLED for (int i = 0; i < half; i++) {
            const float lower = values[i], upper = i + half < count ? values[(i + half) % count] : 0;
            kept[i] = (is_upper ? upper : lower) + __shfl_xor_sync(0xffffffff, is_upper ? lower : upper, across);
        }
        store_warp_sums<half, across / 2>(to + is_upper * half, kept, is_upper ? wanted - half : MIN(wanted, half));
    }
}

/* Cells outside the frame are 0. */
INLINE void stage_coarse(Args a, float *to, idx t, idx box, idx first_row) {
    constexpr idx lanes = COARSE_WIDE ? 4 : 1;
    share_out<TILE_GROUPS * ROWS * TILE_CELLS / lanes, LOADS_AT_ONCE>([&](unsigned i) {
        const unsigned slot = i * lanes / TILE_CELLS, row = first_row + slot / ROWS * GROUP_OUTPUTS + slot % ROWS;
        const idx p = frame_cell(result_cell(box, i * lanes % TILE_CELLS));
        const float *from = a.tensor[COARSE] + (row * COARSE_FRAMES + t) * (OUT_Z * OUT_Y * OUT_X) + MAX(p, 0);
        store(to + i * lanes, unless(p < 0, load(from, FOUR_IF(COARSE_WIDE))), FOUR_IF(COARSE_WIDE));
    });
}

INLINE void run(Args a) {
    float *fine = a.shared, *coarse = fine + DIV_CEIL(TILE_GROUPS * TILE_INPUTS * STAGED_CELLS, 4) * 4;
    const unsigned first_tap = (unsigned)a.block % SPANS * SPAN, split = (unsigned)a.block / SPANS % SPLITS;
    const Cell tile = cell_among((unsigned)a.block / SPANS / SPLITS, GROUP_OUTPUTS / ROWS, GROUP_INPUTS / TILE_INPUTS);
    const idx first_group = tile.z * TILE_GROUPS, first_row = first_group * GROUP_OUTPUTS + tile.y * ROWS, first_input = tile.x * TILE_INPUTS;
    const idx job = WARP % JOBS;
    const bool has_work = JOBS * SHARING == WARPS || WARP < JOBS * SHARING;
    float sums[JOB_SUMS] = {};
    ROLLED for (unsigned visited = split; visited < COARSE_FRAMES * BOXES; visited += SPLITS) {
        const idx t = visited / BOXES, box = visited % BOXES;
        if (visited > split) __syncthreads();
        stage_coarse(a, coarse, t, box, first_row);
        const Cell corner = moved(window_start(result_cell(box, 0)), window_cell(first_tap));
        stage_box<TILE_INPUTS, TILE_GROUPS>(a, fine, t, corner, first_group * GROUP_INPUTS + first_input);
        __syncthreads();
        ROLLED for (idx place = WARP / JOBS * 32 + LANE; place < PLACES && has_work; place += SHARING * 32) {
            const idx cell = first_cell(place);
            const float *rows = coarse + job / GROUP_JOBS * ROWS * TILE_CELLS + cell;
            const float *start = fine + job * THREAD_INPUTS * STAGED_CELLS + staged_start(0, cell);
            UNROLLED for (int j = 0; j < THREAD_CELLS; j++)
                UNROLLED for (int i = 0; i < JOB_SUMS; i++) {
                    const idx r = i / (THREAD_INPUTS * SPAN), in = i / SPAN % THREAD_INPUTS, step = staged_step({0, i % SPAN / SPAN_X, i % SPAN_X});
                    sums[i] += rows[r * TILE_CELLS + j * (step_y * TILE_X + step_x)] * start[in * STAGED_CELLS + j * staged_cell_step + step];
                }
        }
        if (SPLITS == COARSE_FRAMES * BOXES) break;
    }
    __syncthreads();
    if (has_work) store_warp_sums(a.shared + WARP * JOB_SUMS, sums, JOB_SUMS);
    __syncthreads();
    for (unsigned i = THREAD; i < JOBS * JOB_SUMS; i += THREADS) {
        float total = 0;
        UNROLLED for (int warp = 0; warp < SHARING; warp++) total += a.shared[warp * JOBS * JOB_SUMS + i];
        const unsigned owner = i / JOB_SUMS, row = first_row + owner / GROUP_JOBS * GROUP_OUTPUTS + i % JOB_SUMS / (THREAD_INPUTS * SPAN);
        const unsigned in = first_input + owner % GROUP_JOBS * THREAD_INPUTS + i / SPAN % THREAD_INPUTS;
        store_part(a, split, (row * GROUP_INPUTS + in) * TAPS + first_tap + i % SPAN, total);
    }
}
