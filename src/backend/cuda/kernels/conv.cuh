/* Convolutions of every kind, and their transposes, that do not run as a matrix product.
 *
 * A block has a box of cells and TILE_CHANNELS channels. It stages CHUNK input channels of each of its groups at a time,
 * with their weights. A team has THREAD_CHANNELS of the channels, and a thread at each of the box's places.
 * Without STAGES, the windows are too large for shared memory, and the input is evaluated at each use. */

#define LOADS_AT_ONCE 8
#include "box.cuh"
#include "taps.cuh"
#include "results.cuh"

#define TEAMS (TILE_CHANNELS / THREAD_CHANNELS)
#define CHANNEL_TILES (CHANNELS / TILE_CHANNELS)
#define TILE_GROUPS DIV_CEIL(TILE_CHANNELS, GROUP_OUTPUTS)
#define TILE_FRAMES 1
#define FOR_VALUES(j, c) UNROLLED for (int j = 0; j < THREAD_CELLS; j++) UNROLLED for (int c = 0; c < THREAD_CHANNELS; c++)

typedef float Values[THREAD_CELLS][THREAD_CHANNELS];

/* Threads that only fill up the block repeat another's work, and store nothing. */
INLINE bool has_work() { return TEAMS * PLACES == THREADS || THREAD < TEAMS * PLACES; }

#if TALLIES > 0
#include "statistics.cuh"

INLINE float tallied_result(Args a, int which, idx c, idx t, idx p, Lanes<float> n, float computed) { return TALLIED_RESULT; }

/* Each thread leaves the moments of each PIECE of its channels in shared memory, and a warp adds up a unit's. */
INLINE void tally(Args a, idx first, idx own, idx t, idx box, const idx (&cells)[THREAD_CELLS], const Values &results) {
    constexpr bool needs_squares[] = {NEEDS_SQUARES};
    constexpr idx in_unit = UNIT / PIECE * PLACES;
    Moments *pieces = (Moments *)a.shared;
    UNROLLED for (int which = 0; which < TALLIES; which++) {
        const bool has_squares = needs_squares[which];
        Moments found[THREAD_CHANNELS / PIECE] = {};
        FOR_VALUES(j, c) {
            const float value = tallied_result(a, which, first + own + c, t, MAX(cells[j], 0), ONE, results[j][c]);
            if (has_squares && j == 0 && c % PIECE == 0) found[c / PIECE].pivot = cells[0] < 0 ? 0 : value;
            found[c / PIECE].add(value, cells[j] >= 0);
        }
        __syncthreads();
        UNROLLED for (int piece = 0; piece < THREAD_CHANNELS / PIECE && has_work(); piece++) {
            const idx i = (own / PIECE + piece) * PLACES + THREAD % PLACES;
            if (has_squares) pieces[i] = found[piece];
            else a.shared[i] = found[piece].sum;
        }
        __syncthreads();
        ROLLED for (idx unit = WARP; unit < TILE_CHANNELS / UNIT; unit += WARPS) {
            Moments sum = {has_squares ? pieces[unit * in_unit].pivot : 0};
            _Pragma("unroll 8") for (idx round = 0; round < DIV_CEIL(in_unit, 32); round++) {
                const idx i = round * 32 + LANE;
                if (in_unit % 32 && i >= in_unit) continue;
                if (has_squares) sum.add(pieces[unit * in_unit + i]);
                else sum.sum += a.shared[unit * in_unit + i];
            }
            leave_partial<32>(PARTIAL(which, first / UNIT + unit, t, box), sum, has_squares);
        }
    }
    finish_statistics(a, first, t);
}
#endif

/* Neighbouring threads read neighbouring weights. */
INLINE void stage_weights(Args a, float *to, idx first, idx first_input) {
    share_out<TILE_CHANNELS * CHUNK * TAPS, LOADS_AT_ONCE>([&](unsigned i) {
        const unsigned pair = i / TAPS, out = TRANSPOSED ? pair % TILE_CHANNELS : pair / CHUNK;
        const unsigned in = TRANSPOSED ? pair / TILE_CHANNELS : pair % CHUNK;
        to[(in * TAPS + i % TAPS) * WEIGHT_PITCH + out] = weight(a, first + out, first_input + in, i % TAPS);
    });
}

INLINE void run(Args a) {
    float *staged = a.shared, *weights = staged + DIV_CEIL(TILE_GROUPS * CHUNK * STAGED_CELLS, 4) * 4;
    const unsigned block = a.block;
    const idx first = block % CHANNEL_TILES * TILE_CHANNELS, box = block / CHANNEL_TILES % BOXES, t = FRAMES > 1 ? block / CHANNEL_TILES / BOXES : 0;
    const idx own = MIN(THREAD / PLACES, TEAMS - 1) * THREAD_CHANNELS, group = TILE_GROUPS > 1 ? own / GROUP_OUTPUTS : 0;
    const idx first_input = first / GROUP_OUTPUTS * GROUP_INPUTS, cell = first_cell(THREAD % PLACES);
    const float *start = staged + group * CHUNK * STAGED_CELLS + staged_start(box, cell);
    const Cell o = result_cell(box, cell);
    Values sums = {};
    ROLLED for (idx chunk = 0; chunk < GROUP_INPUTS; chunk += CHUNK) {
        if (STAGES) {
            if (chunk > 0) __syncthreads();
            stage_weights(a, weights, first, chunk);
            stage_box<CHUNK, TILE_GROUPS>(a, staged, t, window_start(result_cell(box, 0)), first_input + chunk);
            __syncthreads();
        }
        /* Two more planes follow the window's own if it folds along z. */
        ROLLED for (idx plane = 0; plane < WINDOW_Z + 2 * FOLDS_Z; plane++) {
            const idx z = plane < WINDOW_Z ? plane : 2 * (plane - WINDOW_Z), read_z = plane < WINDOW_Z ? z : FOLDED_CELL(Z, z);
            if (plane >= WINDOW_Z && !IS_FOLDED(Z, o.z, z)) continue;
            INPUT_LOOP for (idx in = 0; in < CHUNK; in++)
                WINDOW_LOOP for (idx i = 0; i < WINDOW_Y * WINDOW_X; i++) {
                    const idx tap = tap_of(o, {z, i / WINDOW_X, i % WINDOW_X});
                    if (HAS_GAPS && tap < 0) continue;
                    UNROLLED for (int j = 0; j < THREAD_CELLS; j++) {
                        const Cell result = {o.z, o.y + j * step_y, o.x + j * step_x};
                        const float value = with_folds(result, {read_z, i / WINDOW_X, i % WINDOW_X}, [&](Cell w) {
                            return STAGES ? start[in * STAGED_CELLS + j * staged_cell_step + staged_step(w)]
                                          : unstaged_input(a, first_input + group * GROUP_INPUTS + chunk + in, t, result, w);
                        });
                        UNROLLED for (int c = 0; c < THREAD_CHANNELS; c++)
                            sums[j][c] += value * (STAGES ? weights[(in * TAPS + tap) * WEIGHT_PITCH + own + c]
                                                          : weight(a, first + own + c, chunk + in, tap));
                    }
                }
        }
    }
    idx cells[THREAD_CELLS];
    UNROLLED for (int j = 0; j < THREAD_CELLS; j++) cells[j] = frame_cell({o.z, o.y + j * step_y, o.x + j * step_x});
    UNROLLED for (int j = 0; j < THREAD_CELLS; j++) __builtin_assume(OUT_Z % TILE_Z || OUT_Y % TILE_Y || OUT_X % TILE_X || cells[j] >= 0);
    FOR_VALUES(j, c) sums[j][c] = finished(a, first + own + c, t, MAX(cells[j], 0), ONE, sums[j][c]);
    FOR_VALUES(j, c) if (has_work() && cells[j] >= 0) store_result(a, first + own + c, t, cells[j], ONE, sums[j][c]);
#if TALLIES > 0
    tally(a, first, own, t, box, cells, sums);
#endif
}
