//! Tiling for weight gradients: `correlate.h` and the templates around it.

use itertools::iproduct;

use super::emit::{DOTS_TASK, block_cost};
use super::source::{Source, Unit};
use super::{product, stencil, winograd};
use crate::backend::source::{even_parts, largest_divisor};
use crate::graph::op::Conv;
use crate::graph::plan::{Expr, TensorId};
use crate::graph::shape::Shape;

/// The most rows, and lines, in a task: more would stage less often, but leave fewer tasks.
const SIDE: usize = 192;
/// Multiply-adds that make a task worth a call.
const TASK_WORK: usize = 256 << 10;
/// Positions between one sum across lanes and the next.
const SPAN: usize = 512;
/// Output channels from which a transpose costs less than sums across lanes once in each `SPAN`.
const MIN_OUTER_ROWS: usize = 24;
/// Rows of the grid that share the loads of a depthwise gradient.
const REUSED_ROWS: usize = 4;

/// A gradient of few weights is divided among tasks by its positions, into this many parts at most.
pub const MAX_PARTS: usize = 32;
const FEW_WEIGHTS: usize = 4 << 10;

pub fn emit(mut source: Source, conv: &Conv, fine: &Expr, coarse: TensorId) -> Unit {
    let (shape, lanes) = (source.plan.tensors[coarse].shape, source.target.lanes());
    let (inputs, outputs) = (fine.shape.channels() / conv.groups, shape.channels() / conv.groups);
    for store in source.kernel.result.iter() {
        source.arg("RESULT", store.to);
        source.sizes(&[("ACCUMULATES", source.plan.accumulates(source.kernel).into())]);
    }
    source.function("input", fine);
    source.arg("COARSE", coarse);
    source.sizes(&[("GROUP_INPUTS", inputs), ("GROUP_OUTPUTS", outputs), ("COARSE_PITCH", source.args.pitch(coarse))]);
    if conv.is_pointwise() && conv.groups == 1 && shape.positions() == 1 {
        let rows = even_parts(outputs, DOTS_TASK / inputs.max(16), 1);
        source.sizes(&[("TILE_ROWS", rows)]);
        return source.finish("dots_gradient.h", outputs.div_ceil(rows), inputs);
    }

    let is_stencil = !conv.is_pointwise() && !conv.is_strided();
    if is_stencil && winograd::pays_in_gradient(conv, [inputs, outputs], shape) {
        return winograd::emit_gradient(source, conv, fine.shape, shape);
    } else if !is_stencil
        && inputs * conv.taps() >= 2 * lanes
        && outputs * SPAN >= MIN_OUTER_ROWS * shape.positions().min(SPAN)
    {
        return outer(source, conv, fine.shape, shape);
    }
    let tile_rows = largest_divisor(outputs, SIDE);
    // Splitting the input channels stages nothing twice.
    let tile_inputs = largest_divisor(inputs, if is_stencil { 27 } else { SIDE } / conv.taps());
    let work = tile_rows * tile_inputs * conv.taps() * shape.positions();
    let tile_groups = largest_divisor(conv.groups, TASK_WORK / work);
    let [_, y, x] = conv.axes;
    let plane = y.kernel * x.kernel;
    let reuses_rows = is_stencil
        && outputs == 1
        && y.kernel > 1
        && y.dilation == 1
        && plane + REUSED_ROWS < source.target.registers();
    let [block_rows, block_lines] = if reuses_rows {
        [1, plane]
    } else {
        register_block(&source, tile_rows, tile_inputs * conv.taps(), is_stencil)
    };
    source.sizes(&[("REUSED_ROWS", if reuses_rows { REUSED_ROWS } else { 0 })]);
    source.sizes(&[("TILE_ROWS", tile_rows), ("TILE_INPUTS", tile_inputs), ("TILE_GROUPS", tile_groups)]);
    source.sizes(&[("BLOCK_ROWS", block_rows), ("BLOCK_LINES", block_lines)]);
    let tiles = conv.groups / tile_groups * (inputs / tile_inputs) * (outputs / tile_rows);
    let (template, spans, scratch) = if is_stencil {
        source.sizes(&[("COARSE_FRAMES", shape.frames())]);
        let tile = stencil::stencil_tile(&source, conv.axes, shape, tile_inputs, [1, 1]);

        let scratch = stencil::define_boxes(&mut source, conv.axes, fine.shape, shape, tile_inputs, tile, [1, 1]);
        ("stencil_gradient.h", stencil::count_boxes(shape, tile), scratch)
    } else {
        let columns = even_parts(shape.positions(), SPAN, lanes);
        let scratch = product::define_columns(&mut source, conv, conv.axes, fine.shape, shape, tile_inputs, columns);
        ("product_gradient.h", shape.positions().div_ceil(columns), scratch)
    };

    finish_in_parts(source, template, [tiles, spans], work, scratch)
}

/// Divides the `spans` of positions into parts, if each of the `tiles` of weights takes enough `work`.
fn finish_in_parts(
    mut source: Source,
    template: &str,
    [tiles, spans]: [usize; 2],
    work: usize,
    scratch: usize,
) -> Unit {
    let most = if source.kernel.shape.len() <= FEW_WEIGHTS { MAX_PARTS } else { 1 };
    let parts = 1 << (work / (2 * TASK_WORK)).clamp(1, most.min(spans)).ilog2();
    let partials = if parts > 1 { partials_of(&source, parts) } else { 0 };
    source.sizes(&[("PARTS", parts), ("TILES", tiles)]);
    Unit { partials, ..source.finish(template, tiles * parts, scratch) }
}

/// The doubles that `parts.h` takes.
pub fn partials_of(source: &Source, parts: usize) -> usize {
    parts * (source.kernel.shape.len().next_multiple_of(16) + 16) / 2
}

fn outer(mut source: Source, conv: &Conv, fine: Shape, coarse: Shape) -> Unit {
    let (inputs, outputs, lanes) =
        (fine.channels() / conv.groups, coarse.channels() / conv.groups, source.target.lanes());
    let (tile_rows, tile_inputs) =
        (largest_divisor(outputs, 2 * SIDE), largest_divisor(inputs, (SIDE / 2 / conv.taps()).max(2 * lanes)));
    let cost = |&(rows, vectors): &(usize, usize)| {
        let block = |rows: usize| if rows == 0 { 0.0 } else { block_cost(rows, vectors, (rows + vectors) as f64) };
        ((tile_rows / rows) as f64 * block(rows) + block(tile_rows % rows))
            * (tile_inputs * conv.taps()).div_ceil(vectors * lanes) as f64
    };
    let blocks = iproduct!(1..=tile_rows.min(8), 1..=4)
        .filter(|(rows, vectors)| rows * vectors + vectors < source.target.registers());
    let (block_rows, block_vectors) = blocks.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((1, 1));
    let values_in_a_word = 1 + usize::from(source.choose_rounding([inputs, outputs]));
    let columns = even_parts(coarse.positions(), SPAN / 2 * values_in_a_word, lanes);
    source.sizes(&[("TILE_ROWS", tile_rows), ("TILE_INPUTS", tile_inputs), ("TILE_GROUPS", 1)]);
    source.sizes(&[("BLOCK_ROWS", block_rows), ("BLOCK_VECTORS", block_vectors)]);
    let staged = product::define_columns(&mut source, conv, conv.axes, fine, coarse, tile_inputs, columns);
    let work = tile_rows * tile_inputs * conv.taps() * coarse.positions();
    let spans = coarse.positions().div_ceil(columns);
    let tiles = conv.groups * (inputs / tile_inputs) * (outputs / tile_rows);
    finish_in_parts(source, "outer_gradient.h", [tiles, spans], work, staged + columns * block_vectors * lanes)
}

/// The cheapest block of accumulators, as rows by lines.
fn register_block(source: &Source, rows: usize, lines: usize, lines_are_unaligned: bool) -> [usize; 2] {
    let cost = |&(height, width): &(usize, usize)| {
        let loads = height + width * (1 + usize::from(lines_are_unaligned));
        block_cost(height, width, loads as f64) * (rows.div_ceil(height) * lines.div_ceil(width)) as f64
    };
    // Each row is a stream from memory, often at a stride that maps them all to one cache set.
    let blocks = iproduct!(1..=rows.min(4), 1..=lines.min(9));
    let blocks =
        blocks.filter(|(height, width)| height * width + (*height > 1) as usize * width < source.target.registers());
    let (height, width) = blocks.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((1, 1));
    [height, width]
}
