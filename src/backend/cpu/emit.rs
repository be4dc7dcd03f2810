//! Chooses a template and a tiling for each kernel of a plan.

use super::source::{Source, Tiling, Unit};
use super::{Isa, contract, correlate, fourier, product, stencil};
use crate::backend::source::even_parts;
use crate::graph::op::{Among, Attention, ConvAxis, Margin};
use crate::graph::plan::{Expr, Kernel, Plan, TensorId, Work};

/// Values in a task with little arithmetic: enough to hide the cost of a call, few enough to stay in the cache.
pub const LIGHT_TASK: usize = 16 << 10;
/// Weights in a task at a single position. They stay in the cache while each sample of a batch takes its turn.
pub const DOTS_TASK: usize = 64 << 10;

pub fn emit(plan: &Plan, kernel: &Kernel, isa: Isa) -> Unit {
    let mut source = Source::new(plan, kernel, isa);
    match &kernel.work {
        Work::Map => map(source),
        Work::Reduce => reduce(source),
        Work::Conv { conv, input, weights } => {
            source.function("input", input);
            source.arg("WEIGHTS", *weights);
            let (inputs, outputs) = (input.shape.channels() / conv.groups, kernel.shape.channels() / conv.groups);
            source.sizes(&[
                ("GROUP_INPUTS", inputs),
                ("GROUP_OUTPUTS", outputs),
                ("TRANSPOSED", conv.transposed.into()),
            ]);
            if conv.is_pointwise() && conv.groups == 1 && kernel.shape.positions() == 1 {
                dots(source, inputs, conv.transposed)
            } else if conv.is_pointwise() || conv.is_strided() {
                product::emit(source, conv, input.shape)
            } else {
                stencil::emit(source, conv, input.shape)
            }
        }
        Work::Correlate { conv, fine, coarse } => correlate::emit(source, conv, fine, *coarse),
        Work::Fold { margins, padded } => fold(source, margins, *padded),
        Work::Attention { attention: op, operands, biases } => attention(source, op, operands, *biases),
        Work::Contract { contract: op, factors } => contract::emit(source, op, *factors),
        Work::Transform { transform, input } => fourier::emit(source, *transform, input),
        Work::Solve { groups, matrices, right } => {
            let scratch = source.solve(*groups, *matrices, *right);
            source.finish("solve.h", *groups, scratch)
        }
    }
}

/// Defines what `rows.h` needs to stage `windows` of an input, for `results` positions along each axis.
pub fn define_staging(source: &mut Source, input: [usize; 3], windows: [ConvAxis; 3], results: [usize; 3]) {
    source.per_axis("IN", input);
    source.per_axis("DILATION", windows.map(|window| window.dilation));
    let pads = |axis: usize| {
        let window = windows[axis];
        window.before > 0 || (results[axis] - 1) * window.stride + window.reach() >= input[axis]
    };
    source.per_axis("PADS", [0, 1, 2].map(|axis| pads(axis).into()));
    source.margins(windows.map(|window| Margin { before: window.before, padding: window.padding }));
}

fn map(mut source: Source) -> Unit {
    let shape = source.kernel.shape;
    let cells = even_parts(shape.cells(), LIGHT_TASK / 4, source.target.lanes()).min(shape.cells());
    let channels = even_parts(shape.channels(), LIGHT_TASK / cells.max(16), 1);
    source.sizes(&[("TILE_CELLS", cells)]);
    let tasks = shape.frames() * shape.channels().div_ceil(channels) * shape.cells().div_ceil(cells);
    source.finish_with_tallies("map.h", Tiling { tasks, channels, frames: 1, scratch: 0 })
}

fn reduce(mut source: Source) -> Unit {
    let (shape, reduced) = (source.kernel.shape, source.reduction());
    // With all cells kept, a frame is one long row.
    let kept = if reduced.grid() == shape.grid() { [1, 1, shape.cells()] } else { reduced.grid() };
    let cells = even_parts(kept[2], LIGHT_TASK / (shape.len() / reduced.len()), source.target.lanes()).min(kept[2]);
    let pitch = source.args.pitch(source.kernel.statistics[0].to);
    source.sizes(&[("TILE_CELLS", cells), ("OUT_PITCH", pitch)]);
    source.per_axis("OUT", kept);
    source.finish("reduce.h", reduced.len() / kept[2] * kept[2].div_ceil(cells), 0)
}

fn dots(mut source: Source, inputs: usize, transposed: bool) -> Unit {
    let (outputs, lanes) = (source.kernel.shape.channels(), source.target.lanes());
    if transposed {
        let rows = even_parts(inputs, (DOTS_TASK / outputs.max(16)).clamp(16, 512), 1);
        let tasks = inputs.div_ceil(rows);
        source.sizes(&[("TILE_ROWS", rows)]);
        return Unit { partials: tasks * outputs, ..source.finish("dots_transposed.h", tasks, 2 * outputs + lanes) };
    }
    let channels = even_parts(outputs, DOTS_TASK / inputs.max(16), 4);
    source.sizes(&[("TILE_CHANNELS", channels)]);
    source.finish("dots.h", outputs.div_ceil(channels), inputs)
}

fn fold(mut source: Source, margins: &[Margin; 3], padded: TensorId) -> Unit {
    let shape = source.kernel.shape;
    let (width, all_rows) = (shape.grid()[2], shape.cells() / shape.grid()[2]);
    let rows = even_parts(all_rows, LIGHT_TASK / 4 / width, 1);
    let channels = even_parts(shape.channels(), LIGHT_TASK / (rows * width).max(16), 1);
    source.fold(*margins, padded);
    source.sizes(&[("TILE_ROWS", rows), ("PADDED_PITCH", source.args.pitch(padded))]);
    let tasks = shape.frames() * shape.channels().div_ceil(channels) * all_rows.div_ceil(rows);
    let scratch = rows * width + source.target.lanes();
    source.finish_with_tallies("fold.h", Tiling { tasks, channels, frames: 1, scratch })
}

fn attention(mut source: Source, attention: &Attention, operands: &[Expr], biases: Option<TensorId>) -> Unit {
    let ([before, length, after, width], lanes) =
        (source.attention(attention, operands, biases), source.target.lanes());
    // The vectors in a staged channel, and the floats that the layout itself needs.
    let (layout, bundles, vectors, buffer) = match attention.among {
        Among::Lines(_) => {
            let bundles = if after >= lanes { before * after.div_ceil(lanes) } else { before.div_ceil(lanes / after) };
            ("lines.h", bundles, length, (length + 1) * lanes)
        }
        Among::Windows(_) => {
            ("window_lines.h", before, length.div_ceil(lanes), 2 * length.next_multiple_of(lanes) + attention.buckets)
        }
    };
    source.include(layout);
    let (template, staged) = match operands.len() {
        3 => ("attention.h", 3 * width * vectors + length),
        _ => ("attention_gradient.h", (7 * width + attention.buckets) * vectors + 2 * length),
    };
    source.finish(template, attention.heads * bundles, staged * lanes + buffer)
}

/// Cycles, roughly, for one step of a block of `rows` by `vectors` accumulators that makes `loads` loads:
/// it waits on its multiply-adds, on its loads, or on the latency of each accumulator.
pub fn block_cost(rows: usize, vectors: usize, loads: f64) -> f64 {
    let multiply_adds = (rows * vectors) as f64;
    multiply_adds.max(8.0).max(1.5 * loads) + 0.25 * loads + 0.5
}
