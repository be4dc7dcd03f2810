//! Tiling for `product.h`.

use itertools::{Itertools, iproduct};

use super::emit::{block_cost, define_staging};
use super::source::{Source, Tiling, Unit, gcd};
use crate::graph::op::{Conv, ConvAxis};
use crate::graph::shape::Shape;

/// Staged values that leave room in the first-level cache for weights and results.
const STAGED_IN_L1: usize = 4 << 10;

pub fn emit(mut source: Source, conv: &Conv, input: Shape) -> Unit {
    let (shape, lanes) = (source.kernel.shape, source.isa.lanes());
    let (inputs, outputs) = (input.channels() / conv.groups, shape.channels() / conv.groups);
    let windows = conv.axes.map(|axis| if conv.transposed { axis.transposed_window() } else { axis });
    let up = conv.axes.map(|axis| if conv.transposed { axis.stride } else { 1 });
    let (input_grid, coarse) = match conv.is_pointwise() {
        // A frame is then one long row.
        true => ([1, 1, shape.cells()], [1, 1, shape.cells()]),
        false => (input.grid(), [0, 1, 2].map(|axis| shape.grid()[axis] / up[axis])),
    };
    let (phases, frame_columns) = (up.iter().product::<usize>(), coarse.iter().product::<usize>());
    let columns = shape.frames() * frame_columns;
    let lines = inputs * windows.iter().map(|window| window.kernel).product::<usize>();

    let [block_rows, block_vectors] = register_block(&source, outputs * phases, up[2], columns, coarse[2]);
    let block = block_vectors * lanes;
    let blocks = 1 << (STAGED_IN_L1 / (lines * block)).clamp(1, columns.div_ceil(block)).ilog2();
    let tile_columns = blocks * block;
    let column_tiles = columns.div_ceil(tile_columns);
    // Staging writes whole vectors, so lines need slack unless its pieces are whole vectors too.
    let line_pitch = tile_columns + if coarse[2].is_multiple_of(lanes) && windows[2].before == 0 { 0 } else { lanes };
    // Few columns would leave threads idle, so many rows are split too, at the price of staging again.
    let mut channels = outputs;
    while conv.groups == 1
        && column_tiles * (outputs / channels) < 8
        && channels.is_multiple_of(2)
        && channels * phases >= 512
    {
        channels /= 2;
    }

    define_staging(&mut source, input_grid, windows, coarse);
    source.per_axis("KERNEL", conv.axes.map(|axis| axis.kernel));
    source.per_axis("WINDOW", windows.map(|window| window.kernel));
    source.per_axis("STRIDE", windows.map(|window| window.stride));
    source.per_axis("UP", up);
    source.per_axis("COARSE", coarse);
    let taps_are_phases = conv.axes.iter().all(|axis| axis.kernel == axis.stride && axis.reach() < axis.stride);
    source.sizes(&[("TAPS_ARE_PHASES", taps_are_phases.into())]);
    if conv.transposed && !taps_are_phases {
        for (name, axis) in ["TAPS_Z", "TAPS_Y", "TAPS_X"].into_iter().zip(conv.axes) {
            source.define(name, phase_taps(axis).format(", "));
        }
    }
    source.sizes(&[("BLOCK_ROWS", block_rows), ("BLOCK_VECTORS", block_vectors)]);
    source.sizes(&[("TILE_COLUMNS", tile_columns), ("LINE_PITCH", line_pitch)]);
    let run = if phases == 1 { shape.cells() } else { coarse[2] };
    source.unroll("RESULT_LOOP", source.has_light_result() && up[2] <= 2 && run.is_multiple_of(lanes));
    let straddled = (tile_columns + frame_columns - gcd(tile_columns, frame_columns)).div_ceil(frame_columns);
    let row = (tile_columns + 2 * lanes) * windows[2].stride + windows[2].reach();
    let tiling = Tiling {
        tasks: column_tiles * (shape.channels() / channels),
        channels,
        frames: straddled.min(shape.frames()),
        scratch: lines * line_pitch + row,
    };
    source.finish_with_tallies("product.h", tiling)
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
    let lanes = source.isa.lanes();
    let cost = |&(height, vectors): &(usize, usize)| {
        let block =
            |height: usize| if height == 0 { 0.0 } else { block_cost(height, vectors, (height + 2 * vectors) as f64) };
        let sweep = (rows / height) as f64 * block(height) + block(rows % height);
        // Blocks that cut rows of the grid unevenly are staged in pieces of unknown length.
        let is_even = width.is_multiple_of(vectors * lanes) || (vectors * lanes).is_multiple_of(width);
        sweep * columns.div_ceil(vectors * lanes) as f64 * if is_even { 1.0 } else { 1.1 }
    };
    let blocks = iproduct!((step..=rows.min(16)).step_by(step), 1..=6);
    let blocks = blocks.filter(|(height, vectors)| height * vectors + vectors < source.isa.registers());
    let (height, vectors) = blocks.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((step, 1));
    [height, vectors]
}
