//! Tiling for `winograd.h` and `winograd_gradient.h`.

use itertools::iproduct;

use super::emit::block_cost;
use super::margins;
use super::source::{Source, Tiling, Unit};
use super::stencil::{WIDEST, count_boxes, define_boxes, stencil_tile};
use crate::backend::source::even_parts;
use crate::graph::op::{Conv, ConvAxis};
use crate::graph::shape::Shape;

const POINTS: usize = 6;
const BAND: usize = 4;

/// At each point, for each channel that is transformed.
const MIN_PRODUCTS: usize = 6;
/// Past this, transforming the weights in every task costs too much.
const MAX_GROUP_WEIGHTS: usize = 16 << 10;
/// Transformed cotangents that stay in the second-level cache beside a channel's input.
const COTANGENTS_IN_L2: usize = 48 << 10;

/// Whether halving the products saves more than the transforms cost.
pub fn pays(conv: &Conv, channels: [usize; 2], output: Shape) -> bool {
    has_products(conv, channels, output, MIN_PRODUCTS)
}

/// A direct weight gradient loads more for each product than a direct convolution, so this pays sooner.
pub fn pays_in_gradient(conv: &Conv, channels: [usize; 2], output: Shape) -> bool {
    has_products(conv, channels, output, MIN_PRODUCTS * 3 / 4)
}

fn has_products(conv: &Conv, [inputs, outputs]: [usize; 2], output: Shape, least: usize) -> bool {
    let ([z, y, x], [_, height, width]) = (conv.axes, output.grid());
    let (terms, weights) = (z.kernel * x.kernel, inputs * outputs * conv.taps());
    let fits = y.kernel == 3 && y.dilation == 1 && z.reach() < z.kernel && z.kernel <= 3 && x.kernel <= 3;
    fits && height >= 16
        && width >= 16
        && weights <= MAX_GROUP_WEIGHTS
        && inputs * outputs * terms >= least * (inputs + outputs)
}

/// Gives the length of a transformed row.
fn define_band(source: &mut Source, tile: [usize; 3], windows: [ConvAxis; 3]) -> usize {
    let lanes = source.target.lanes();
    let pitch = (tile[2].next_multiple_of(lanes) + windows[2].reach()).next_multiple_of(lanes);
    source.sizes(&[("BAND_PITCH", pitch)]);
    pitch
}

pub fn emit(mut source: Source, conv: &Conv, windows: [ConvAxis; 3], input: Shape) -> Unit {
    let (shape, lanes) = (source.kernel.shape, source.target.lanes());
    let (inputs, outputs) = (input.channels() / conv.groups, shape.channels() / conv.groups);
    let tile = stencil_tile(&source, windows, shape, inputs, [BAND, 1]);
    let staged = define_boxes(&mut source, windows, input, shape, inputs, tile, [BAND, 1])
        + margins::define(&mut source, windows, inputs, tile);
    let (vectors, band_pitch, weight_pitch) =
        (tile[2].div_ceil(lanes), define_band(&mut source, tile, windows), outputs.next_multiple_of(lanes));
    let [block_channels, block_x] = register_block(&source, outputs, vectors);
    source.sizes(&[("BLOCK_CHANNELS", block_channels), ("BLOCK_X", block_x), ("WEIGHT_PITCH", weight_pitch)]);

    let is_light = source.place_result();
    source.unroll("RESULT_LOOP", is_light);
    let per_point =
        outputs * vectors * lanes + inputs * windows[0].kernel * (windows[2].kernel * weight_pitch + band_pitch);

    let tiling = Tiling {
        tasks: conv.groups * count_boxes(shape, tile),
        channels: outputs,
        frames: 1,
        scratch: POINTS * per_point + staged,
    };
    source.finish_with_tallies("winograd.h", tiling)
}

/// The cheapest block of accumulators: output channels by vectors along a row.
fn register_block(source: &Source, outputs: usize, vectors: usize) -> [usize; 2] {
    let parts =
        |len: usize, block: usize| [(len / block, block), (1, len % block)].into_iter().filter(|(_, size)| *size > 0);
    let cost = |&(channels, across): &(usize, usize)| {
        let each = iproduct!(parts(outputs, channels), parts(vectors, across));
        each.map(|((high, rows), (wide, columns))| {
            (high * wide) as f64 * block_cost(rows, columns, (rows + 2 * columns) as f64)
        })
        .sum::<f64>()
    };
    let blocks = iproduct!(1..=outputs.min(12), 1..=vectors.min(6));
    let blocks = blocks.filter(|(channels, across)| channels * across + across < source.target.registers());
    blocks.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((1, 1)).into()
}

pub fn emit_gradient(mut source: Source, conv: &Conv, input: Shape, coarse: Shape) -> Unit {
    let (lanes, grid, [z, _, x]) = (source.target.lanes(), coarse.grid(), conv.axes);
    let (inputs, outputs) = (input.channels() / conv.groups, coarse.channels() / conv.groups);
    let block_rows = even_parts(outputs, ((source.target.registers() - 1) / x.kernel - 1).min(8), 1);
    let tile_x = even_parts(grid[2], WIDEST, lanes).min(grid[2]);
    // A box in three dimensions has a halo on more sides, so it gains more from its size than from the cache.
    let rows = ((COTANGENTS_IN_L2 << usize::from(z.kernel > 1)) * BAND / (POINTS * outputs * tile_x)).max(BAND);
    let tile_y =
        even_parts(grid[1], if z.kernel > 1 { rows.isqrt().next_multiple_of(BAND) } else { rows.min(32) }, BAND)
            .min(grid[1]);
    let tile = [even_parts(grid[0], if z.kernel > 1 { (rows / tile_y).max(2) } else { 1 }, 1), tile_y, tile_x];
    let staged = define_boxes(&mut source, conv.axes, input, coarse, 1, tile, [BAND, 1]);
    let (band_pitch, bands, blocks) =
        (define_band(&mut source, tile, conv.axes), tile_y.div_ceil(BAND), outputs.div_ceil(block_rows));
    let parts = count_boxes(coarse, tile).min(super::correlate::MAX_PARTS);
    source.sizes(&[("BLOCK_ROWS", block_rows), ("PARTS", parts), ("COARSE_FRAMES", coarse.frames())]);
    let cotangents = blocks * (tile[0] * bands * tile_x.div_ceil(lanes) * block_rows + 2) * lanes;
    let sums = inputs * blocks * z.kernel * (block_rows * x.kernel).next_multiple_of(lanes);
    let scratch = POINTS * (cotangents + sums + (tile[0] + z.reach()) * bands * band_pitch) + staged;
    Unit {
        partials: super::correlate::partials_of(&source, parts),
        ..source.finish("winograd_gradient.h", conv.groups * parts, scratch)
    }
}
