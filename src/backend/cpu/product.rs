//! Tiling for `product.h`.

use itertools::{Itertools, iproduct};

use super::emit::{block_cost, define_staging};
use super::source::{Source, Tiling, Unit};
use crate::backend::source::gcd;
use crate::graph::op::{Conv, ConvAxis};
use crate::graph::shape::Shape;

/// Staged values that leave room in the first-level cache for weights and results.
const STAGED_IN_L1: usize = 4 << 10;
/// Longer runs of each channel matter more where they come from memory.
const STAGED_FROM_MEMORY: usize = 16 << 10;

pub fn emit(mut source: Source, conv: &Conv, input: Shape) -> Unit {
    let (shape, lanes) = (source.kernel.shape, source.target.lanes());
    let (inputs, outputs) = (input.channels() / conv.groups, shape.channels() / conv.groups);
    let windows = conv.axes.map(|axis| if conv.transposed { axis.transposed_window() } else { axis });
    let up = conv.axes.map(|axis| if conv.transposed { axis.stride } else { 1 });
    let coarse = Shape::new(1, shape.frames(), &[0, 1, 2].map(|axis| shape.grid()[axis] / up[axis]));
    let (phases, width) = (up.iter().product::<usize>(), rows_of(conv, coarse)[2]);
    let lines = inputs * windows.iter().map(|window| window.kernel).product::<usize>();

    let [block_rows, block_vectors] = register_block(&source, outputs * phases, up[2], coarse.positions(), width);
    let (block, staged) = (block_vectors * lanes, if source.streams() { STAGED_FROM_MEMORY } else { STAGED_IN_L1 });
    let rounds = source.choose_rounding([inputs, outputs]);
    // Each task rounds all the weights again.
    let blocks = (staged / (lines * block)).max(if rounds { 2 } else { 1 });
    let tile_columns = block << blocks.min(coarse.positions().div_ceil(block)).ilog2();
    let column_tiles = coarse.positions().div_ceil(tile_columns);
    // Few columns would leave threads idle, so many rows are split too, at the price of staging again.
    let mut channels = outputs;
    let can_split = |channels: usize| conv.groups == 1 && channels.is_multiple_of(2) && channels * phases >= 512;
    while column_tiles * (outputs / channels) < 8 && can_split(channels) {
        channels /= 2;
    }

    let mut scratch = define_columns(&mut source, conv, windows, input, coarse, inputs, tile_columns);
    if rounds {
        source.sizes(&[("WORDS_START", scratch.next_multiple_of(lanes))]);
        scratch += lanes + lines.div_ceil(2).next_multiple_of(lanes) * block_rows.next_multiple_of(lanes);
    }
    source.per_axis("KERNEL", conv.axes.map(|axis| axis.kernel));
    source.per_axis("UP", up);
    let taps_are_phases = conv.axes.iter().all(|axis| axis.kernel == axis.stride && axis.reach() < axis.stride);
    source.sizes(&[("TAPS_ARE_PHASES", taps_are_phases.into())]);
    if conv.transposed && !taps_are_phases {
        for (name, axis) in ["TAPS_Z", "TAPS_Y", "TAPS_X"].into_iter().zip(conv.axes) {
            source.define(name, phase_taps(axis).format(", "));
        }
    }
    source.sizes(&[("BLOCK_ROWS", block_rows), ("BLOCK_VECTORS", block_vectors)]);
    let run = if phases == 1 { shape.cells() } else { width };
    let is_light = source.place_result();
    source.unroll("RESULT_LOOP", is_light && up[2] <= 2 && run.is_multiple_of(lanes));
    let straddled = (tile_columns + coarse.cells() - gcd(tile_columns, coarse.cells())).div_ceil(coarse.cells());
    let tasks = column_tiles * (shape.channels() / channels);
    source.finish_with_tallies("product.h", Tiling { tasks, channels, frames: straddled.min(shape.frames()), scratch })
}

/// To a pointwise layer, a frame is one long row.
fn rows_of(conv: &Conv, shape: Shape) -> [usize; 3] {
    if conv.is_pointwise() { [1, 1, shape.cells()] } else { shape.grid() }
}

/// Defines what `columns.h` needs to stage `channels` of `input` for `columns` positions of `coarse`.
/// Gives the scratch that takes.
pub fn define_columns(
    source: &mut Source,
    conv: &Conv,
    windows: [ConvAxis; 3],
    input: Shape,
    coarse: Shape,
    channels: usize,
    columns: usize,
) -> usize {
    let (grid, lanes, along_x) = (rows_of(conv, coarse), source.target.lanes(), windows[2]);
    // Staging writes whole vectors, so lines need slack unless its pieces are whole vectors too.
    // Long lines take it anyway, to spread over the cache's sets.
    let is_tight = grid[2].is_multiple_of(lanes) && along_x.before == 0 && columns < 256;
    let line_pitch = columns + if is_tight { 0 } else { lanes };
    define_staging(source, rows_of(conv, input), windows, grid);
    source.per_axis("WINDOW", windows.map(|window| window.kernel));
    source.per_axis("STRIDE", windows.map(|window| window.stride));
    source.per_axis("COARSE", grid);
    source.sizes(&[("COARSE_FRAMES", coarse.frames()), ("TILE_COLUMNS", columns), ("LINE_PITCH", line_pitch)]);
    let lines = channels * windows.iter().map(|window| window.kernel).product::<usize>();
    lines * line_pitch + (columns + 2 * lanes) * along_x.stride + along_x.reach()
}

/// For each phase of a transposed convolution and each cell of its window, the tap between them, or -1.
fn phase_taps(axis: ConvAxis) -> impl Iterator<Item = isize> {
    let window = axis.transposed_window();
    iproduct!(0..axis.stride, 0..window.kernel).map(move |(phase, cell)| {
        let distance = (phase + axis.before + window.before * axis.stride).checked_sub(cell * axis.stride);
        let distance = distance.filter(|&distance| distance.is_multiple_of(axis.dilation) && distance <= axis.reach());
        distance.map_or(-1, |distance| (distance / axis.dilation) as isize)
    })
}

/// The cheapest block of accumulators: a multiple of `step` rows, by vectors of columns.
fn register_block(source: &Source, rows: usize, step: usize, columns: usize, width: usize) -> [usize; 2] {
    let lanes = source.target.lanes();
    let cost = |&(height, vectors): &(usize, usize)| {
        let block =
            |height: usize| if height == 0 { 0.0 } else { block_cost(height, vectors, (height + 2 * vectors) as f64) };
        let sweep = (rows / height) as f64 * block(height) + block(rows % height);
        // Blocks that cut rows of the grid unevenly are staged in pieces of unknown length.
        let is_even = width.is_multiple_of(vectors * lanes) || (vectors * lanes).is_multiple_of(width);
        sweep * columns.div_ceil(vectors * lanes) as f64 * if is_even { 1.0 } else { 1.1 }
    };
    let blocks = iproduct!((step..=rows.min(16)).step_by(step), 1..=6);
    let blocks = blocks.filter(|(height, vectors)| height * vectors + vectors < source.target.registers());
    let (height, vectors) = blocks.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((step, 1));
    [height, vectors]
}
