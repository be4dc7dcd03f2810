/* One tile of a matrix product, TILE_ROWS by TILE_COLUMNS, in a block of 256 threads.
 *
 * The including kernel defines a Tile, and its factors as left(a, tile, row, k, n) and right(a, tile, column, k, n),
 * which are 0 outside the matrices. Their values are neighbours in memory ALONG_DEPTH or along their lines, and if WIDE
 * come four at a time. A panel of each goes through shared memory, while the next is on its way into registers. */

#define FP32 0
#define TF32 1
#define BF16 2
#include "tensor_cores.cuh"

/* A word of bfloat16 holds the values at k and at k + TILE_DEPTH. */
#define PAIRED (PRECISION == BF16)
#define STEP_DEPTH (TILE_DEPTH * (1 + PAIRED))
#define RESULT_PITCH (TILE_COLUMNS + 4)

template <bool is_right> struct Panel {
    static constexpr idx lines = is_right ? TILE_COLUMNS : TILE_ROWS;
    static constexpr bool along_depth = is_right ? RIGHT_ALONG_DEPTH : LEFT_ALONG_DEPTH, is_wide = is_right ? RIGHT_WIDE : LEFT_WIDE;
    static constexpr idx run = is_wide ? 4 : 1, loads = DIV_CEIL(lines * TILE_DEPTH, THREADS * run);
    /* With these pitches, a warp's reads and writes fall in different banks. */
    static constexpr idx pitch = along_depth ? TILE_DEPTH + 4 : lines + 8, words = (along_depth ? lines : TILE_DEPTH) * pitch;
    /* Packing waits for the loads, but single values would otherwise take too many registers. */
    static constexpr bool packs_early = PAIRED && !is_wide;
    typedef typename Run<is_wide>::vec vec;

    float *shared;
    vec held[loads][1 + PAIRED];

    __device__ __forceinline__ float *at(idx line, idx k) const { return shared + (along_depth ? line * pitch + k : k * pitch + line); }

    /* Calls visit(load, line, k) for each of this thread's loads. */
    template <class Visit> INLINE void for_loads(Visit visit) {
        UNROLLED for (int load = 0; load < loads; load++) {
            const unsigned i = (load * THREADS + THREAD) * run;
            if (lines * TILE_DEPTH % (THREADS * run) && i >= lines * TILE_DEPTH) continue;
            visit(load, along_depth ? i / TILE_DEPTH : i % lines, along_depth ? i % TILE_DEPTH : i / lines);
        }
    }

    __device__ __forceinline__ void fetch(Args a, Tile tile, idx first) {
        for_loads([&](int load, idx line, idx k) {
            UNROLLED for (int half = 0; half <= PAIRED; half++) {
                if constexpr (is_right) held[load][half] = right(a, tile, line, first + k + half * TILE_DEPTH, Lanes<vec>());
                else held[load][half] = left(a, tile, line, first + k + half * TILE_DEPTH, Lanes<vec>());
            }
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

    __device__ __forceinline__ void put() {
        for_loads([&](int load, idx line, idx k) {
            store(at(line, k), packs_early ? held[load][0] : word(held[load][0], held[load][PAIRED]), Lanes<vec>());
        });
    }

    /* Without tensor cores, the threads are 16 by 16. This is line i of the one at `place` along this panel. */
    static constexpr idx each = lines / 16;
    INLINE idx own_line(idx place, idx i) { return along_depth ? i * 16 + place : each < 4 ? place * each + i : i / 4 * 64 + place * 4 + i % 4; }

    /* Its lines, at four depths from k on. */
    __device__ __forceinline__ void read(float (&to)[each][4], idx place, idx k) const {
        UNROLLED for (int i = 0; i < each; i++) {
            if (!along_depth && each < 4) {
                UNROLLED for (int j = 0; j < 4; j++) to[i][j] = *at(own_line(place, i), k + j);
                continue;
            }
            const Quad four = load(along_depth ? at(own_line(place, i), k) : at(own_line(place, i / 4 * 4), k + i % 4), FOUR);
            UNROLLED for (int j = 0; j < 4; j++) (along_depth ? to[i][j] : to[(i / 4 * 4 + j) % each][i % 4]) = four.lane[j];
        }
    }
};

typedef Panel<false> Left;
typedef Panel<true> Right;

#if PRECISION == FP32
struct Sums {
    float of[Left::each][Right::each];

    __device__ __forceinline__ void add(const Left &left, const Right &right) {
        /* Any more at once would spill registers. */
        constexpr int at_once = DIV_CEIL(16, Left::each * Right::each);
        _Pragma("unroll at_once") for (idx k = 0; k < TILE_DEPTH; k += 4) {
            float rows[Left::each][4], columns[Right::each][4];
            left.read(rows, THREAD / 16, k), right.read(columns, THREAD % 16, k);
            UNROLLED for (int j = 0; j < 4; j++)
                UNROLLED for (int r = 0; r < Left::each; r++)
                    UNROLLED for (int c = 0; c < Right::each; c++) of[r][c] += rows[r][j] * columns[c][j];
        }
    }

    __device__ __forceinline__ void leave(float *to) const {
        UNROLLED for (int r = 0; r < Left::each; r++)
            UNROLLED for (int c = 0; c < Right::each; c++)
                to[Left::own_line(THREAD / 16, r) * RESULT_PITCH + Right::own_line(THREAD % 16, c)] = of[r][c];
    }
};
#else
/* Each warp has a patch of the tile, made of fragments of 16 by 8. The smallest tiles leave some warps without one. */
struct Sums {
    static constexpr idx warp_rows = MIN(4, TILE_ROWS / 16), warp_columns = MIN(WARPS / warp_rows, TILE_COLUMNS / 8);
    static constexpr idx rows = TILE_ROWS / 16 / warp_rows, columns = TILE_COLUMNS / 8 / warp_columns;
    float of[rows][columns][4];

    INLINE idx first_row(idx r) { return (WARP % warp_rows * rows + r) * 16; }
    INLINE idx first_column(idx c) { return (WARP / warp_rows * columns + c) * 8; }

    __device__ __forceinline__ void add(const Left &left, const Right &right) {
        if (WARP >= warp_rows * warp_columns) return;
        UNROLLED for (idx first = 0; first < TILE_DEPTH; first += 8) {
            const idx k = first + LANE % 4;
            unsigned of_rows[rows][4], of_columns[columns][2];
            UNROLLED for (int i = 0; i < 4 * rows; i++)
                of_rows[i / 4][i % 4] = __float_as_uint(*left.at(first_row(i / 4) + LANE / 4 + i % 2 * 8, k + i % 4 / 2 * 4));
            UNROLLED for (int i = 0; i < 2 * columns; i++)
                of_columns[i / 2][i % 2] = __float_as_uint(*right.at(first_column(i / 2) + LANE / 4, k + i % 2 * 4));
            UNROLLED for (int r = 0; r < rows; r++)
                UNROLLED for (int c = 0; c < columns; c++) mma<PAIRED>(of[r][c], of_rows[r], of_columns[c]);
        }
    }

    __device__ __forceinline__ void leave(float *to) const {
        if (WARP >= warp_rows * warp_columns) return;
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int c = 0; c < columns; c++)
                UNROLLED for (int i = 0; i < 4; i++)
                    to[(first_row(r) + LANE / 4 + i / 2 * 8) * RESULT_PITCH + first_column(c) + LANE % 4 * 2 + i % 2] = of[r][c][i];
    }
};
#endif

/* Sums over the depths from `first` to `end`, and leaves the tile in shared memory, with rows RESULT_PITCH apart. */
INLINE void multiply(Args a, Tile tile, idx first, idx end) {
    Left left;
    Right right;
    left.shared = a.shared, right.shared = a.shared + Left::words;
    Sums sums = {};
    /* The first round only fetches, so that the factors' expressions are compiled once. */
    ROLLED for (idx k = first;; k += STEP_DEPTH) {
        if (k < end) left.fetch(a, tile, k), right.fetch(a, tile, k);
        if (k > first) sums.add(left, right);
        __syncthreads();
        if (k >= end) break;
        left.put(), right.put();
        __syncthreads();
    }
    sums.leave(a.shared);
    __syncthreads();
}
