//! Tiling for weight gradients: `correlate.h` and the templates around it.

use itertools::iproduct;

use super::emit::{DOTS_TASK, block_cost};
use super::source::{Source, Unit};
use super::{product, stencil};
use crate::backend::source::{even_parts, largest_divisor};
use crate::graph::op::Conv;
use crate::graph::plan::{Expr, TensorId};

/// The most rows, and lines, in a task: more would stage less often, but leave fewer tasks.
const SIDE: usize = 192;
/// Multiply-adds that make a task worth a call.
const TASK_WORK: usize = 256 << 10;
/// Positions between one sum across lanes and the next.
const SPAN: usize = 512;

pub fn emit(mut source: Source, conv: &Conv, fine: &Expr, coarse: TensorId) -> Unit {
    let (shape, lanes) = (source.plan.tensors[coarse].shape, source.target.lanes());
    let (inputs, outputs) = (fine.shape.channels() / conv.groups, shape.channels() / conv.groups);
    for store in source.kernel.result.iter() {
        source.arg("RESULT", store.to);
        source.sizes(&[("ACCUMULATES", source.plan.accumulates(source.kernel).into())]);
    }
    source.function("input", fine);
    source.arg("COARSE", coarse);
    source.sizes(&[("GROUP_INPUTS", inputs), ("GROUP_OUTPUTS", outputs)]);
    if conv.is_pointwise() && conv.groups == 1 && shape.positions() == 1 {
        let rows = even_parts(outputs, DOTS_TASK / inputs.max(16), 1);
        source.sizes(&[("TILE_ROWS", rows)]);
        return source.finish("dots_gradient.h", outputs.div_ceil(rows), inputs);
    }

    let is_stencil = !conv.is_pointwise() && !conv.is_strided();
    let tile_rows = largest_divisor(outputs, SIDE);
    // Splitting the input channels stages nothing twice.
    let tile_inputs = largest_divisor(inputs, if is_stencil { 27 } else { SIDE } / conv.taps());
    let work = tile_rows * tile_inputs * conv.taps() * shape.positions();
    let tile_groups = largest_divisor(conv.groups, TASK_WORK / work);
    let [block_rows, block_lines] = register_block(&source, tile_rows, tile_inputs * conv.taps(), is_stencil);
    source.sizes(&[("TILE_ROWS", tile_rows), ("TILE_INPUTS", tile_inputs), ("TILE_GROUPS", tile_groups)]);
    source.sizes(&[("BLOCK_ROWS", block_rows), ("BLOCK_LINES", block_lines)]);
    let tasks = conv.groups / tile_groups * (inputs / tile_inputs) * (outputs / tile_rows);
    if is_stencil {
        source.sizes(&[("COARSE_FRAMES", shape.frames())]);
        let (_, scratch) = stencil::define_boxes(&mut source, conv.axes, fine.shape, shape, tile_inputs, [1, 1]);
        source.finish("stencil_gradient.h", tasks, scratch)
    } else {
        let columns = even_parts(shape.positions(), SPAN, lanes);
        let scratch = product::define_columns(&mut source, conv, conv.axes, fine.shape, shape, tile_inputs, columns);
        source.finish("product_gradient.h", tasks, scratch)
    }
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
