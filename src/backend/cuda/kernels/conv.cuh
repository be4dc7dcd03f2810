/* Convolutions of every kind, and their transposes, that do not run as a matrix product.
 *
 * A block has a box of cells and TILE_CHANNELS channels. It stages CHUNK input channels of each of its groups at a time,
 * with their weights. Each team of CELL_THREADS threads has THREAD_CHANNELS of the channels, and each thread THREAD_CELLS cells. */

#include "box.cuh"
#include "taps.cuh"
#include "tally.cuh"

#define TEAMS (TILE_CHANNELS / THREAD_CHANNELS)
#define CHANNEL_TILES (CHANNELS / TILE_CHANNELS)
#define TILE_GROUPS DIV_CEIL(TILE_CHANNELS, GROUP_OUTPUTS)

/* Neighbouring threads read neighbouring weights. */
INLINE void stage_weights(Args a, float *to, idx first, idx first_input) {
    for (idx i = THREAD; i < TILE_CHANNELS * CHUNK * TAPS; i += THREADS) {
        const idx pair = i / TAPS, out = TRANSPOSED ? pair % TILE_CHANNELS : pair / CHUNK;
        const idx in = TRANSPOSED ? pair / TILE_CHANNELS : pair % CHUNK;
        to[(in * TAPS + i % TAPS) * WEIGHT_PITCH + out] = weight(a, first + out, first_input + in, i % TAPS);
    }
}

INLINE void run(Args a) {
    float *staged = a.shared, *weights = staged + DIV_CEIL(TILE_GROUPS * CHUNK * STAGED_CELLS, 4) * 4;
    const idx first = a.block % CHANNEL_TILES * TILE_CHANNELS, box = a.block / CHANNEL_TILES % BOXES, t = a.block / CHANNEL_TILES / BOXES;
    /* Threads that only fill up the block repeat another's work, and store nothing. */
    const idx own = MIN(THREAD / CELL_THREADS, TEAMS - 1) * THREAD_CHANNELS, group = TILE_GROUPS > 1 ? own / GROUP_OUTPUTS : 0;
    const idx first_input = first / GROUP_OUTPUTS * GROUP_INPUTS;
    idx cells[THREAD_CELLS], starts[THREAD_CELLS];
    UNROLLED for (int j = 0; j < THREAD_CELLS; j++) {
        cells[j] = MIN(THREAD % CELL_THREADS + j * CELL_THREADS, TILE_CELLS - 1);
        starts[j] = group * CHUNK * STAGED_CELLS + staged_start(box, cells[j]);
    }
    float sums[THREAD_CELLS][THREAD_CHANNELS] = {};
    ROLLED for (idx chunk = 0; chunk < GROUP_INPUTS; chunk += CHUNK) {
        if (STAGES) {
            if (chunk > 0) __syncthreads();
            stage_box(a, staged, t, box, first_input + chunk, CHUNK, TILE_GROUPS);
            stage_weights(a, weights, first, chunk);
            __syncthreads();
        }
        INPUT_LOOP for (idx in = 0; in < CHUNK; in++)
            ROLLED for (idx z = 0; z < WINDOW_Z; z++)
                WINDOW_LOOP for (idx i = 0; i < WINDOW_Y * WINDOW_X; i++) {
                    const Cell w = {z, i / WINDOW_X, i % WINDOW_X};
                    const idx tap = tap_of(result_cell(box, cells[0]), w);
                    if (tap < 0) continue;
                    UNROLLED for (int j = 0; j < THREAD_CELLS; j++) {
                        const float value = STAGES ? staged[starts[j] + in * STAGED_CELLS + staged_step(w)]
                            : unstaged_input(a, first_input + group * GROUP_INPUTS + chunk + in, t, result_cell(box, cells[j]), w);
                        UNROLLED for (int c = 0; c < THREAD_CHANNELS; c++)
                            sums[j][c] += value * (STAGES ? weights[(in * TAPS + tap) * WEIGHT_PITCH + own + c]
                                                          : weight(a, first + own + c, chunk + in, tap));
                    }
                }
    }
    UNROLLED for (int j = 0; j < THREAD_CELLS; j++) {
        const idx i = THREAD % CELL_THREADS + j * CELL_THREADS, p = tile_cell(box, cells[j]);
        if (THREAD >= TEAMS * CELL_THREADS || i >= TILE_CELLS || p < 0) continue;
        UNROLLED for (int c = 0; c < THREAD_CHANNELS; c++) output(a, first + own + c, t, p, ONE, sums[j][c]);
    }
    tally(a, first, t, 1, box);
}
