/* Linear layers, strided convolutions and their transposes, as matrix products.
 *
 * A task stages TILE_COLUMNS columns, and multiplies them by the weights where those lie,
 * BLOCK_ROWS rows by BLOCK_VECTORS vectors at a time.
 * A row is an output channel or, when transposed, one of the UP_Z x UP_Y x UP_X cells that a coarse
 * cell becomes in an output channel. */

#include "columns.h"

#define CHANNEL_TILES DIV_CEIL(CHANNELS, TILE_CHANNELS)
#define PHASES (UP_Z * UP_Y * UP_X)
/* How many columns in a row give contiguous output. */
#define RUN (PHASES == 1 ? CELLS : COARSE_X)
/* The output channels that one staging serves. */
#define SHARE MIN(TILE_CHANNELS, GROUP_OUTPUTS)

INLINE idx first_column(idx task) { return task / CHANNEL_TILES * TILE_COLUMNS; }
INLINE idx first_channel(idx task) { return task % CHANNEL_TILES * TILE_CHANNELS; }
INLINE idx first_frame(idx task) { return first_column(task) / (COLUMNS / FRAMES); }
#include "tally.h"

/* Where in its frame the output of a column starts, for the phase with this y and z. */
INLINE idx output_cell(unsigned long column, idx phase_zy) {
    if (PHASES == 1) return FRAMES == 1 ? column : column % CELLS;
    const Cell cell = coarse_cell(column);
    const idx z = cell.z * UP_Z + phase_zy / UP_Y, y = cell.y * UP_Y + phase_zy % UP_Y;
    return ((z * (COARSE_Y * UP_Y) + y) * COARSE_X + cell.x) * UP_X;
}

#if TRANSPOSED && !TAPS_ARE_PHASES
/* For each axis, the tap that joins a phase to a cell of the window, or -1. */
static const int taps_z[] = {TAPS_Z}, taps_y[] = {TAPS_Y}, taps_x[] = {TAPS_X};
#endif

INLINE float weight(const float *weights, unsigned long row, unsigned long line) {
#if !TRANSPOSED
    return weights[row * (GROUP_INPUTS * WINDOW) + line];
#elif TAPS_ARE_PHASES
    return weights[line * (GROUP_OUTPUTS * PHASES) + row];
#else
    const int z = taps_z[row / (UP_Y * UP_X) % UP_Z * WINDOW_Z + line / (WINDOW_Y * WINDOW_X) % WINDOW_Z];
    const int y = taps_y[row / UP_X % UP_Y * WINDOW_Y + line / WINDOW_X % WINDOW_Y];
    const int x = taps_x[row % UP_X * WINDOW_X + line % WINDOW_X];
    const idx pair = line / WINDOW * GROUP_OUTPUTS + row / PHASES;
    return (z | y | x) < 0 ? 0 : weights[((pair * KERNEL_Z + z) * KERNEL_Y + y) * KERNEL_X + x];
#endif
}

/* One vector of columns, for the UP_X rows that start at `row` of all groups' rows. */
INLINE void store_columns(Args a, const vec *phases, unsigned long row, idx column) {
    const idx c = row / PHASES, phase_zy = row % PHASES / UP_X;
    vec cells[UP_X + 1];
    interleave(cells, phases, UP_X);
    if (RUN % LANES == 0) {
        UNROLLED for (int v = 0; v < UP_X; v++)
            deliver(a, c, coarse_cell(column).t, output_cell(column, phase_zy) + v * LANES, LANES, cells[v]);
        return;
    }
    cells[UP_X] = splat(0);
    for (idx done = 0, length; done < MIN(LANES, COLUMNS - column); done += length) {
        length = LANES % RUN == 0 ? RUN : MIN(LANES - done, RUN - (column + done) % RUN);
        const idx t = coarse_cell(column + done).t, p = output_cell(column + done, phase_zy);
        FOR_VECTORS(i, n, length * UP_X, deliver(a, c, t, p + i, n, load((float *)cells + done * UP_X + i, LANES)));
    }
}

#define LINES (GROUP_INPUTS * WINDOW)

#if ROUNDS
#include "bfloat.h"

#define PAIRS DIV_CEIL(LINES, 2)
#define WORD(row, pair) (TRANSPOSED ? (pair) * ROUND_UP(BLOCK_ROWS, LANES) + (row) : (row) * ROUND_UP(PAIRS, LANES) + (pair))

/* Each pair of lines becomes one line of words. */
INLINE void round_lines(float *staged) {
    ROLLED for (idx pair = 0; pair < PAIRS; pair++)
        for (idx i = 0; i < TILE_COLUMNS; i += LANES) {
            const float *first = staged + 2 * pair * LINE_PITCH + i;
            const vec second = 2 * pair + 1 < LINES ? load(first + LINE_PITCH, LANES) : splat(0);
            store(staged + pair * LINE_PITCH + i, paired(load(first, LANES), second), LANES);
        }
}

INLINE vec weights_of_line(const float *weights, idx first, int rows, idx line) {
    vec found = {0};
    if (LINES % 2 && line == LINES) return found;
    if (TAPS_ARE_PHASES) return load(weights + line * (GROUP_OUTPUTS * PHASES) + first, rows);
    for (int row = 0; row < rows; row++) found[row] = weight(weights, first + row, line);
    return found;
}

INLINE void round_weights(float *words, const float *weights, idx first, int rows) {
    ROLLED for (idx row = 0; row < rows && !TRANSPOSED; row++) round_run(words + WORD(row, 0), weights + (first + row) * LINES, LINES);
    for (idx row = 0; row < rows && TRANSPOSED; row += LANES)
        ROLLED for (idx pair = 0; pair < PAIRS; pair++) {
            const int n = MIN(LANES, rows - row);
            const vec even = weights_of_line(weights, first + row, n, 2 * pair), odd = weights_of_line(weights, first + row, n, 2 * pair + 1);
            store(words + WORD(row, pair), paired(even, odd), LANES);
        }
}

INLINE void multiply(vec (*sums)[BLOCK_VECTORS], const float *words, const float *staged, idx first, int rows) {
    ROLLED for (idx pair = 0; pair < PAIRS; pair++)
        UNROLLED for (int row = 0; row < rows; row++)
            UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++)
                sums[row][v] = add_products(sums[row][v], each_lane(words + WORD(row, pair)), load(staged + pair * LINE_PITCH + v * LANES, LANES));
}
#else
INLINE void multiply(vec (*sums)[BLOCK_VECTORS], const float *weights, const float *staged, idx first, int rows) {
    ROLLED for (idx line = 0; line < LINES; line++)
        UNROLLED for (int row = 0; row < rows; row++) {
            const float w = weight(weights, first + row, line);
            UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++)
                sums[row][v] += w * load(staged + line * LINE_PITCH + v * LANES, LANES);
        }
}
#endif

INLINE void compute_block(Args a, const float *weights, const float *staged, idx group, idx first, int rows, idx column) {
    vec sums[BLOCK_ROWS][BLOCK_VECTORS] = {0};
    multiply(sums, weights, staged, first, rows);
    /* A copy, so that a loop over the results does not keep the sums out of registers. */
    vec results[BLOCK_ROWS / UP_X * BLOCK_VECTORS][UP_X];
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) results[row / UP_X * BLOCK_VECTORS + v][row % UP_X] = sums[row][v];
    RESULT_LOOP for (unsigned i = 0; i < rows / UP_X * BLOCK_VECTORS; i++) {
        const idx at = column + i % BLOCK_VECTORS * LANES;
        if (COLUMNS % (BLOCK_VECTORS * LANES) && at >= COLUMNS) continue;
        store_columns(a, results[i], group * GROUP_OUTPUTS * PHASES + first + i / BLOCK_VECTORS * UP_X, at);
    }
}

/* Rows first..last in whole blocks and then the rest, for the staged columns. */
#define REST (SHARE * PHASES % BLOCK_ROWS)

#if ROUNDS
INLINE void compute_rows(Args a, const float *weights, float *scratch, idx group, idx first, int rows, idx begin, idx end) {
    round_weights(scratch + WORDS_START, weights, first, rows);
    ROLLED for (idx i = 0; i < end - begin; i += BLOCK_VECTORS * LANES)
        compute_block(a, scratch + WORDS_START, scratch + i, group, first, rows, begin + i);
}

INLINE void sweep(Args a, const float *weights, float *scratch, idx group, idx first, idx last, idx begin, idx end) {
    round_lines(scratch);
    ROLLED for (idx row = first; row < last; row += BLOCK_ROWS) compute_rows(a, weights, scratch, group, row, BLOCK_ROWS, begin, end);
    if (REST) compute_rows(a, weights, scratch, group, last, REST, begin, end);
}
#else
INLINE void sweep(Args a, const float *weights, float *scratch, idx group, idx first, idx last, idx begin, idx end) {
    ROLLED for (idx i = 0; i < end - begin; i += BLOCK_VECTORS * LANES) {
        ROLLED for (idx row = first; row < last; row += BLOCK_ROWS) compute_block(a, weights, scratch + i, group, row, BLOCK_ROWS, begin + i);
        if (REST) compute_block(a, weights, scratch + i, group, last, REST, begin + i);
    }
}
#endif

void run(const Args *args, idx task, float *scratch, double *partials) {
    const Args a = *args;
    const idx begin = first_column(task), end = COLUMNS % TILE_COLUMNS ? MIN(begin + TILE_COLUMNS, COLUMNS) : begin + TILE_COLUMNS;
    for (idx c = first_channel(task); c < MIN(first_channel(task) + TILE_CHANNELS, CHANNELS); c += SHARE) {
        const idx group = c / GROUP_OUTPUTS, first = c % GROUP_OUTPUTS * PHASES;
        const float *weights = a.tensor[WEIGHTS] + group * GROUP_OUTPUTS * GROUP_INPUTS * KERNEL_Z * KERNEL_Y * KERNEL_X;
        stage_columns(a, scratch, group * GROUP_INPUTS, GROUP_INPUTS, begin, end);
        sweep(a, weights, scratch, group, first, first + SHARE * PHASES - REST, begin, end);
    }
    clear_tallies(partials, task);
    /* The outputs of whole rows are contiguous through their phases along y. */
    const idx joined = PHASES > 1 && TILE_COLUMNS % COARSE_X == 0 ? UP_Y : 1;
    for (idx column = begin, length; column < end; column += length) {
        length = piece_length(column, end, joined > 1 ? COARSE_Y * COARSE_X : RUN);
        ROLLED for (idx phase_zy = 0; phase_zy < UP_Z * UP_Y; phase_zy += joined)
            conclude(a, partials, task, coarse_cell(column).t, output_cell(column, phase_zy), length * UP_X * joined);
    }
}
