/* One tile of a matrix product, TILE_ROWS by TILE_COLUMNS, in a block of 256 threads.
 *
 * The including kernel defines a Tile, and its factors as left(a, tile, row, k, n) and right(a, tile, column, k, n), for any line
 * of the tile and any k below DEPTH. Their values are neighbours in memory ALONG_DEPTH or along their lines, and if WIDE come
 * four at a time. One pair of panels is multiplied in shared memory while the next is on its way through registers. */

#define FP32 0
#define TF32 1
#define BF16 2
#include "tensor_cores.cuh"

/* A word of bfloat16 holds the values at k and at k + TILE_DEPTH. */
#define PAIRED (PRECISION == BF16)
#define STEP_DEPTH (TILE_DEPTH * (1 + PAIRED))
#define STEPS (SPLIT_DEPTH / STEP_DEPTH)
/* The results pass through shared memory, at most 64 rows at a time. */
#define PASS_ROWS MIN(TILE_ROWS, 64)
#define PASSES (TILE_ROWS / PASS_ROWS)
#define RESULT_PITCH (TILE_COLUMNS + 4)

template <bool is_right> struct Panel {
    static constexpr idx lines = is_right ? TILE_COLUMNS : TILE_ROWS;
    static constexpr bool along_depth = is_right ? RIGHT_ALONG_DEPTH : LEFT_ALONG_DEPTH, is_wide = is_right ? RIGHT_WIDE : LEFT_WIDE;
    static constexpr idx run = is_wide ? 4 : 1, loads = DIV_CEIL(lines * TILE_DEPTH, THREADS * run);
    /* Tensor cores take a panel as it comes. Without them, a thread reads four lines at once. */
    static constexpr bool is_by_line = along_depth && PRECISION != FP32;
    /* With these pitches, a warp's reads and most of its writes fall in different banks. */
    static constexpr idx pitch = is_by_line ? TILE_DEPTH + 4 : lines + (PRECISION == FP32 ? 4 : 8), words = (is_by_line ? lines : TILE_DEPTH) * pitch;
    /* Packing waits for the loads, but single values would otherwise take too many registers. */
    static constexpr bool packs_early = PAIRED && !is_wide;
    typedef typename Run<is_wide>::vec vec;

    vec held[loads][1 + PAIRED];

    INLINE idx at(idx line, idx k) { return is_by_line ? line * pitch + k : k * pitch + line; }

    /* Calls visit(load, line, k) for each of this thread's loads. Neighbouring threads take a sector or two of one line. */
    template <class Visit> INLINE void for_loads(Visit visit) {
        constexpr unsigned stretch = MIN(is_wide ? 16 : 8, TILE_DEPTH);
        UNROLLED for (int load = 0; load < loads; load++) {
            const unsigned i = (load * THREADS + threadIdx.x) * run % (lines * TILE_DEPTH);
            visit(load, along_depth ? i / stretch % lines : i % lines, along_depth ? i / stretch / lines * stretch + i % stretch : i / lines);
        }
    }

    INLINE vec factor(Args a, Tile tile, idx line, idx k) {
        const bool is_past = DEPTH % SPLIT_DEPTH && k >= DEPTH;
        if constexpr (is_right) return unless(is_past, right(a, tile, line, is_past ? 0 : k, Lanes<vec>()));
        else return unless(is_past, left(a, tile, line, is_past ? 0 : k, Lanes<vec>()));
    }

    __device__ __forceinline__ void fetch(Args a, Tile tile, idx first) {
        for_loads([&](int load, idx line, idx k) {
            UNROLLED for (int half = 0; half <= PAIRED; half++) held[load][half] = factor(a, tile, line, first + k + half * TILE_DEPTH);
            if (packs_early) held[load][0] = word(held[load][0], held[load][PAIRED]);
        });
    }

    INLINE float word(float low, float high) {
#if PRECISION == FP32
        return low;
#else
        return __uint_as_float(PAIRED ? to_bf16_pair(low, high) : to_tf32(low));
#endif
    }

    INLINE Quad word(Quad low, Quad high) { EACH_LANE(word(low.lane[i], high.lane[i])); }

    __device__ __forceinline__ void put(float *to) {
        for_loads([&](int load, idx line, idx k) {
            const vec words = packs_early ? held[load][0] : word(held[load][0], held[load][PAIRED]);
            if (along_depth == is_by_line) store(to + at(line, k), words, Lanes<vec>());
            else UNROLLED for (int lane = 0; lane < run; lane++) to[at(line, k + lane)] = lane_of(words, lane);
        });
    }
};

typedef Panel<false> Left;
typedef Panel<true> Right;

#if PRECISION == FP32
/* A thread has a square of 4 by 4 in each pass. Where that leaves threads over, each slice of them takes a part of the depth. */
struct Sums {
    static constexpr idx across = TILE_COLUMNS / 4, in_slice = PASS_ROWS / 4 * across, slices = THREADS / in_slice;
    Quad of[4 * PASSES];

    /* Shared memory serves a pair of lanes at once if they read the same four values. So four lanes are two by two. */
    INLINE idx first_row() { return (threadIdx.x % in_slice / (2 * across) * 2 + threadIdx.x % 2) * 4; }
    INLINE idx first_column() { return threadIdx.x / 2 % across * 4; }

    __device__ __forceinline__ void clear() { UNROLLED for (Quad &row : of) row = 0.0f; }

    __device__ __forceinline__ void add(const float *left, const float *right) {
        const idx first = threadIdx.x / in_slice * (TILE_DEPTH / slices);
        UNROLLED for (idx k = 0; k < TILE_DEPTH / slices; k++) {
            const Quad columns = load(right + Right::at(first_column(), first + k), FOUR);
            UNROLLED for (int pass = 0; pass < PASSES; pass++) {
                const Quad rows = load(left + Left::at(pass * PASS_ROWS + first_row(), first + k), FOUR);
                UNROLLED for (int r = 0; r < 4; r++) of[4 * pass + r] = of[4 * pass + r] + rows.lane[r] * columns;
            }
        }
    }

    __device__ __forceinline__ void leave(float *to, int pass) const {
        to += (threadIdx.x / in_slice * PASS_ROWS + first_row()) * RESULT_PITCH + first_column();
        UNROLLED for (int r = 0; r < 4; r++) store(to + r * RESULT_PITCH, of[4 * pass + r], FOUR);
    }
};
#else
/* Each warp has a patch in each pass, made of fragments of 16 by 8. The smallest tiles leave some warps without one. */
struct Sums {
    static constexpr idx warp_rows = PASS_ROWS / 16, warp_columns = MIN(WARPS / warp_rows, TILE_COLUMNS / 8);
    static constexpr idx columns = TILE_COLUMNS / 8 / warp_columns, slices = 1;
    float of[PASSES][columns][4];

    INLINE bool has_patch() { return warp_rows * warp_columns == WARPS || WARP < warp_rows * warp_columns; }
    INLINE idx first_row() { return WARP % warp_rows * 16 + LANE / 4; }
    INLINE idx first_column(idx c) { return (WARP / warp_rows * columns + c) * 8; }

    __device__ __forceinline__ void clear() { *this = {}; }

    __device__ __forceinline__ void add(const float *left, const float *right) {
        if (!has_patch()) return;
        UNROLLED for (idx first = 0; first < TILE_DEPTH; first += 8) {
            const idx k = first + LANE % 4;
            unsigned of_rows[PASSES][4];
            UNROLLED for (int i = 0; i < 4 * PASSES; i++)
                of_rows[i / 4][i % 4] = __float_as_uint(left[Left::at(i / 4 * PASS_ROWS + first_row() + i % 2 * 8, k + i % 4 / 2 * 4)]);
            UNROLLED for (int c = 0; c < columns; c++) {
                unsigned of_column[2];
                UNROLLED for (int i = 0; i < 2; i++) of_column[i] = __float_as_uint(right[Right::at(first_column(c) + LANE / 4, k + i * 4)]);
                UNROLLED for (int r = 0; r < PASSES; r++) mma<PAIRED>(of[r][c], of_rows[r], of_column);
            }
        }
    }

    __device__ __forceinline__ void leave(float *to, int pass) const {
        if (!has_patch()) return;
        UNROLLED for (int c = 0; c < columns; c++)
            UNROLLED for (int i = 0; i < 4; i++)
                to[(first_row() + i / 2 * 8) * RESULT_PITCH + first_column(c) + LANE % 4 * 2 + i % 2] = of[pass][c][i];
    }
};
#endif

/* A row of the present pass. */
template <class vec> INLINE vec product_at(Args a, idx row, idx column, Lanes<vec> n) {
    const float *from = a.shared + row * RESULT_PITCH + column;
    vec sum = load(from, n);
    UNROLLED for (int slice = 1; slice < Sums::slices; slice++) sum = sum + load(from + slice * PASS_ROWS * RESULT_PITCH, n);
    return sum;
}

/* Sums over SPLIT_DEPTH from `first` on. For each pass, take(first_row) then finds its results by product_at. */
template <class Take> INLINE void multiply(Args a, Tile tile, idx first, Take take) {
    constexpr idx pair = Left::words + Right::words, at_once = STEPS > 2 ? 1 : STEPS;
    Left left;
    Right right;
    Sums sums;
    sums.clear();
    left.fetch(a, tile, first), right.fetch(a, tile, first);
    left.put(a.shared), right.put(a.shared + Left::words);
    __syncthreads();
    _Pragma("unroll at_once") for (idx step = 0; step < STEPS; step++) {
        /* A long loop fetches its last panels twice. A branch would keep the loads from overlapping the arithmetic. */
        const bool fetches = STEPS > 2 || step + 1 < STEPS;
        const idx next = first + MIN(step + 1, STEPS - 1) * STEP_DEPTH;
        float *present = a.shared + step % 2 * pair, *other = a.shared + (1 - step % 2) * pair;
        if (fetches) left.fetch(a, tile, next), right.fetch(a, tile, next);
        sums.add(present, present + Left::words);
        if (fetches) left.put(other), right.put(other + Left::words);
        __syncthreads();
    }
    UNROLLED for (int pass = 0; pass < PASSES; pass++) {
        if (pass > 0) __syncthreads();
        sums.leave(a.shared, pass);
        __syncthreads();
        take(pass * PASS_ROWS);
    }
}
