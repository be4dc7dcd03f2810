/* A block transforms TILE lines, in shared memory or, if one line is too long for that, in the scratch.
 * Each is a complex transform of LENGTH values: factors before it, Bluestein's filter and a second transform if the
 * length has a large prime factor, and factors after it. Passes decimate in frequency and work in place, a butterfly
 * to a thread, which leaves mode k at places[k]. */

#include "butterfly.h"

static __device__ const float roots[] = {ROOTS};
static __device__ const int places[] = {PLACES};
#ifdef BEFORE
static __device__ const float before[] = {BEFORE};
#endif
#ifdef FILTER
static __device__ const float filter[] = {FILTER};
#endif
#ifdef AFTER
static __device__ const float after[] = {AFTER};
#endif

/* Shares `count` values of each line among the threads, so that neighbours touch neighbours in the tensors. */
#define FOR_VALUES(line, j, count)                                                                            \
    for (idx i_ = THREAD, line, j; line = INNER > 1 ? i_ % TILE : i_ / (count), j = INNER > 1 ? i_ / TILE : i_ % (count), \
             i_ < TILE * (count); i_ += THREADS)

/* Splits each transform of length `span` into `radix` shorter ones. */
template <int radix, idx span> INLINE void pass(Complex *lines) {
    constexpr idx apart = span / radix;
    FOR_VALUES(line, index, LENGTH / radix) {
        const idx j = index % apart;
        Complex x[MAX_RADIX], *own = lines + line * PITCH + index / apart * span + j;
        UNROLLED for (int i = 0; i < radix; i++) x[i] = own[i * apart];
        butterfly(x, radix, roots, LENGTH / radix);
        UNROLLED for (int i = 0; i < radix; i++) {
            const int k = butterfly_mode(i, radix);
            own[k * apart] = apart > 1 && k > 0 ? times(x[i], root(roots, j * k * (LENGTH / span))) : x[i];
        }
    }
    __syncthreads();
}

#define PASS(radix, span) pass<radix, span>(lines);
INLINE void fft(Complex *lines) {
    __syncthreads();
    PASSES
}

struct Position { idx c, t, p; };

/* Of value j, of `count`, along a line of the real parts. */
INLINE Position position(idx line, idx j, idx count) {
    return {line / (INNER * OUTER * FRAMES), line / (INNER * OUTER) % FRAMES, (line / INNER % OUTER * count + j) * INNER + line % INNER};
}

INLINE void run(Args a) {
#ifdef LINES_AT
    Complex *lines = (Complex *)(a.scratch + LINES_AT) + (wide)a.block * TILE * PITCH;
#else
    Complex *lines = (Complex *)a.shared;
#endif
    FOR_VALUES(line, j, LENGTH) {
        const idx to = FOLDS_INPUT && j < INPUTS ? folded(j, INPUTS) : j;
        Complex z = complex_of(0, 0);
        if (j < INPUTS && a.block * TILE + line < LINES) {
            const Position at = position(a.block * TILE + line, j, INPUTS);
            z = complex_of(input(a, at.c, at.t, at.p, ONE), IN_PARTS > 1 ? input(a, FIELDS + at.c, at.t, at.p, ONE) : 0);
            if (FOLDS_INPUT && IS_ODD && j % 2) z.re = -z.re;
            if (SWAPS) z = swapped(z);
#ifdef BEFORE
            z = times(z, root(before, to));
#endif
        }
        lines[line * PITCH + to] = z;
    }
    fft(lines);
#ifdef FILTER
    FOR_VALUES(line, k, LENGTH) lines[line * PITCH + LENGTH + k] = swapped(times(lines[line * PITCH + places[k]], root(filter, k)));
    fft(lines += LENGTH);
#endif
    FOR_VALUES(line, k, OUTPUTS) {
        if (a.block * TILE + line >= LINES) continue;
        const idx from = FOLDS_OUTPUT ? folded(k, OUTPUTS) : k;
        Complex z = lines[line * PITCH + places[from]];
#ifdef AFTER
        z = times(IS_FILTERED ? swapped(z) : z, root(after, from));
#endif
        if (SWAPS) z = swapped(z);
        const Position at = position(a.block * TILE + line, k, OUTPUTS);
        output(a, at.c, at.t, at.p, ONE, FOLDS_OUTPUT && IS_ODD && k % 2 ? -z.re : z.re);
        if (OUT_PARTS > 1) output(a, FIELDS + at.c, at.t, at.p, ONE, z.im);
    }
}
