/* Gathers statistics by reading back the tile that the block has just stored. A team of lanes has a unit in a frame.
 * The including kernel defines tile_cell(box, i), which is -1 outside the frame. If WIDE, cells come four at a time. */

#if TALLIES == 0
INLINE void tally(Args a, idx first, idx first_frame, idx box) {}
#else
#include "statistics.cuh"

constexpr idx tile_units = DIV_CEIL(TILE_CHANNELS, UNIT) * TILE_FRAMES;
constexpr idx tally_team = tile_units <= 8 ? 32 : tile_units <= 16 ? 16 : tile_units <= 32 ? 8 : 4;

INLINE Moments moments_of_unit(Args a, int which, bool needs_squares, idx first, idx t, idx box) {
    constexpr idx lanes = WIDE ? 4 : 1, at_once = DIV_CEIL(16 / lanes, MAX(TALLIES, RESULT_LOADS));
    Moments own = {needs_squares ? tallied(a, which, first, t, tile_cell(box, 0), ONE) : 0};
    _Pragma("unroll at_once") for (idx round = 0; round < DIV_CEIL(UNIT * TILE_CELLS, tally_team * lanes); round++) {
        const unsigned i = (round * tally_team + LANE % tally_team) * lanes;
        const idx c = first + i / TILE_CELLS, p = tile_cell(box, i % TILE_CELLS);
        const bool counts = (UNIT * TILE_CELLS % (tally_team * lanes) == 0 || i < UNIT * TILE_CELLS) && (CHANNELS % UNIT == 0 || c < CHANNELS) && p >= 0;
        const auto values = tallied(a, which, counts ? c : first, t, counts ? p : tile_cell(box, 0), FOUR_IF(WIDE));
        UNROLLED for (int lane = 0; lane < lanes; lane++) own.add(lane_of(values, lane), counts);
    }
    return own;
}

/* Every thread of the block must call it. */
INLINE void tally(Args a, idx first, idx first_frame, idx box) {
    constexpr bool needs_squares[] = {NEEDS_SQUARES};
    __syncthreads();
    ROLLED for (idx start = WARP * (32 / tally_team); start < tile_units; start += THREADS / tally_team) {
        const idx i = start + LANE / tally_team, c = first + i / TILE_FRAMES * UNIT, t = first_frame + i % TILE_FRAMES;
        const bool is_unit = i < tile_units && c < CHANNELS && t < FRAMES;
        Moments found[TALLIES];
        UNROLLED for (int which = 0; which < TALLIES; which++)
            found[which] = moments_of_unit(a, which, needs_squares[which], is_unit ? c : first, is_unit ? t : first_frame, box);
        UNROLLED for (int which = 0; which < TALLIES; which++)
            leave_partial<tally_team>(is_unit ? PARTIAL(which, c / UNIT, t, box) : nullptr, found[which], needs_squares[which]);
    }
    finish_statistics(a, first, first_frame);
}
#endif
