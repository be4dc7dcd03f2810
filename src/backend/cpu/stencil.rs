//! Tiling for `stencil.h`.

use itertools::iproduct;

use super::emit::{block_cost, define_staging};
use super::source::{Source, Tiling, Unit};
use super::{margins, winograd};
use crate::backend::source::even_parts;
use crate::graph::op::{Conv, ConvAxis};
use crate::graph::shape::Shape;

/// Staged values that sit comfortably in the second-level cache, and in the first.
const STAGED_IN_L2: usize = 64 << 10;
const STAGED_IN_L1: usize = 6 << 10;
/// Cells in a row of a box that has several. Memory is several times faster in whole rows than in pieces.
pub const WIDEST: usize = 528;
/// Multiply-adds that make a task worth a call.
const TASK_WORK: usize = 256 << 10;

pub fn emit(mut source: Source, conv: &Conv, input: Shape) -> Unit {
    let shape = source.kernel.shape;
    let (inputs, outputs) = (input.channels() / conv.groups, shape.channels() / conv.groups);
    let reversed = |axis: ConvAxis| ConvAxis { before: axis.reach() - axis.before, ..axis };
    let windows = if conv.transposed { conv.axes.map(reversed) } else { conv.axes };
    if winograd::pays(conv, [inputs, outputs], shape) {
        return winograd::emit(source, conv, windows, input);
    }
    let [block_channels, block_y, block_x] = register_block(&source, outputs, windows[1]);
    let tile = stencil_tile(&source, windows, shape, inputs, [block_y, block_x]);
    let scratch = define_boxes(&mut source, windows, input, shape, inputs, tile, [block_y, block_x])
        + margins::define(&mut source, windows, inputs, tile);
    let group_work = tile.iter().product::<usize>() * inputs * outputs * conv.taps();
    let groups = 1 << (TASK_WORK / group_work).clamp(1, conv.groups).ilog2();

    source.sizes(&[("BLOCK_CHANNELS", block_channels), ("BLOCK_Y", block_y), ("BLOCK_X", block_x)]);
    source.unroll("X_TAP_LOOP", windows[1].kernel == 1 && windows[2].kernel <= 5);
    source.unroll("Y_TAP_LOOP", windows[1].kernel <= 7);
    let is_light = source.place_result();
    source.unroll("RESULT_LOOP", is_light);
    let tasks = conv.groups.div_ceil(groups) * count_boxes(shape, tile);
    source.finish_with_tallies("stencil.h", Tiling { tasks, channels: groups * outputs, frames: 1, scratch })
}

/// The size of the boxes of `output` that stage `channels` and are swept in blocks of rows and vectors.
pub fn stencil_tile(
    source: &Source,
    windows: [ConvAxis; 3],
    output: Shape,
    channels: usize,
    [block_y, block_x]: [usize; 2],
) -> [usize; 3] {
    let (grid, reach, lanes) = (output.grid(), windows.map(ConvAxis::reach), source.target.lanes());
    let tile_x = even_parts(grid[2], if grid[1] == 1 { 1024 } else { WIDEST }, block_x * lanes).min(grid[2]);
    let row_pitch = (tile_x + reach[2]).next_multiple_of(lanes);
    let rows_in = |budget: usize| budget / (channels * row_pitch);
    let (most_z, most_y) = if grid[0] > 1 && reach[0] > 0 {
        let side = rows_in(STAGED_IN_L2).isqrt().min(18);
        (side.saturating_sub(reach[0]).max(4), side.saturating_sub(reach[1]).max(8))
    } else {
        // A thin halo matters more than the nearest cache, since its expression is evaluated twice.
        let thin_halo = (17 * reach[1]).min(rows_in(STAGED_IN_L2).saturating_sub(reach[1]));
        (1, rows_in(STAGED_IN_L1).saturating_sub(reach[1]).max(thin_halo).max(4 * reach[1]))
    };
    [even_parts(grid[0], most_z, 1), even_parts(grid[1], most_y, block_y).min(grid[1]), tile_x]
}

/// Through all frames.
pub fn count_boxes(output: Shape, tile: [usize; 3]) -> usize {
    output.frames() * (0..3).map(|axis| output.grid()[axis].div_ceil(tile[axis])).product::<usize>()
}

/// Defines what `box.h` needs to stage `channels` of `input` for a `tile` of `output`. Gives the scratch that it takes.
pub fn define_boxes(
    source: &mut Source,
    windows: [ConvAxis; 3],
    input: Shape,
    output: Shape,
    channels: usize,
    tile: [usize; 3],
    [block_y, block_x]: [usize; 2],
) -> usize {
    let (grid, reach, lanes) = (output.grid(), windows.map(ConvAxis::reach), source.target.lanes());
    let row_pitch = (tile[2] + reach[2]).next_multiple_of(lanes);
    let plane_pitch = (tile[1].next_multiple_of(block_y) + reach[1]) * row_pitch;
    let channel_pitch = (tile[0] + reach[0]) * plane_pitch;
    define_staging(source, input.grid(), windows, grid);
    source.per_axis("KERNEL", windows.map(|window| window.kernel));
    source.per_axis("OUT", grid);
    source.per_axis("TILE", tile);
    source.sizes(&[("ROW_PITCH", row_pitch), ("PLANE_PITCH", plane_pitch), ("CHANNEL_PITCH", channel_pitch)]);
    // The last block of a row reads on past it.
    channels * channel_pitch + reach[2] + (block_x + 2) * lanes
}

/// The cheapest block of accumulators: output channels, rows, and vectors along a row.
fn register_block(source: &Source, outputs: usize, y: ConvAxis) -> [usize; 3] {
    let [_, height, width] = source.kernel.shape.grid();
    let vectors = width.div_ceil(source.target.lanes());
    let rows_loaded = |rows: usize| (rows + y.reach()).min(rows * y.kernel);
    let fits = |&(channels, rows, across): &(usize, usize, usize)| {
        let held = if channels == 1 { 1 } else { rows_loaded(rows).min(rows + 2) * across };
        // A depthwise block has few products for each result, and a long run of stores holds up the next block.
        channels * rows * across + held + 2 <= source.target.registers() && (outputs > 1 || rows * across <= 8)
    };
    let cost = |&(channels, rows, across): &(usize, usize, usize)| {
        // Unaligned loads cost double.
        let loads = |channels: usize| channels as f64 + (2 * rows_loaded(rows) * across) as f64 / y.kernel as f64;
        let step =
            |channels: usize| if channels == 0 { 0.0 } else { block_cost(channels, rows * across, loads(channels)) };
        let sweep = (outputs / channels) as f64 * step(channels) + step(outputs % channels);
        sweep * (height.div_ceil(rows) * vectors.div_ceil(across)) as f64
    };
    let blocks = iproduct!(1..=outputs.min(12), 1..=height.min(8), 1..=vectors.min(8));
    let (channels, rows, across) = blocks.filter(fits).min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((1, 1, 1));
    [channels, rows, across]
}
