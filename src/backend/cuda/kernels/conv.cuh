/* Convolutions of every kind, their transposes, and linear layers whose weights are a sample's own.
 *
 * A block has a box of cells and TILE_CHANNELS channels. It stages CHUNK input channels of each of its groups at a time,
 * with their weights. Each team of CELL_THREADS threads has THREAD_CHANNELS of the channels, and each thread THREAD_CELLS cells. */

#include "box.cuh"
#include "tally.cuh"

#define TEAMS (TILE_CHANNELS / THREAD_CHANNELS)
#define CHANNEL_TILES (CHANNELS / TILE_CHANNELS)
#define TILE_GROUPS DIV_CEIL(TILE_CHANNELS, GROUP_OUTPUTS)

INLINE float weight(Args a, idx out, idx in, idx tap) {
    const idx pair = TRANSPOSED ? (out / GROUP_OUTPUTS * GROUP_INPUTS + in) * GROUP_OUTPUTS + out % GROUP_OUTPUTS : out * GROUP_INPUTS + in;
    return a.tensor[WEIGHTS][pair * TAPS + tap];
}

/* Neighbouring threads read neighbouring weights. */
INLINE void stage_weights(Args a, float *to, idx first, idx first_input) {
    for (idx i = THREAD; i < TILE_CHANNELS * CHUNK * TAPS; i += THREADS) {
        const idx pair = i / TAPS, out = TRANSPOSED ? pair % TILE_CHANNELS : pair / CHUNK;
        const idx in = TRANSPOSED ? pair / TILE_CHANNELS : pair % CHUNK;
        to[(in * TAPS + i % TAPS) * WEIGHT_PITCH + out] = weight(a, first + out, first_input + in, i % TAPS);
    }
}

/* The tap that joins result cell o to cell w of its window, or -1. Only a strided transpose has gaps. */
INLINE idx axis_tap(idx o, idx w, idx kernel, idx up, idx offset, idx dilation) {
    if (!PHASED) return TRANSPOSED ? kernel - 1 - w : w;
    const idx distance = o % up + offset - w * up;
    return distance < 0 || distance % dilation || distance / dilation >= kernel ? -1 : distance / dilation;
}
#define AXIS_TAP(A, a) axis_tap(o.a, w.a, KERNEL_##A, UP_##A, TAP_OFFSET_##A, TAP_DILATION_##A)

INLINE idx tap_of(Cell o, Cell w) {
    const idx z = AXIS_TAP(Z, z), y = AXIS_TAP(Y, y), x = AXIS_TAP(X, x);
    return (z | y | x) < 0 ? -1 : (z * KERNEL_Y + y) * KERNEL_X + x;
}

KERNEL run(const Launch launch) {
    if (!takes_part(launch.mask)) return;
    const Args a = args_of(launch);
    __shared__ __align__(16) float staged[STAGES ? TILE_GROUPS * CHUNK * STAGED_CELLS : 1];
    __shared__ __align__(16) float weights[STAGES ? CHUNK * TAPS * WEIGHT_PITCH : 1];
    const idx first = BLOCK % CHANNEL_TILES * TILE_CHANNELS, box = BLOCK / CHANNEL_TILES % BOXES, t = BLOCK / CHANNEL_TILES / BOXES;
    /* Threads that only fill up a warp repeat another's work, and store nothing. */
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
    tally(a, first, t, box);
}
