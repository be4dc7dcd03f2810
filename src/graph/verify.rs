//! Checks that each node's shape follows from those of its inputs. Debug builds do so after every pass.

use itertools::Itertools;
use luminal::prelude::Graph;

use super::ir::Ir;
use super::op::{Among, Contract, Conv, Op, Transform};
use super::shape::{CHANNEL, SPACE, Shape, TIME};
use crate::{Error, Result};

pub fn verify(graph: &Graph, pass: &str) -> Result<()> {
    for id in graph.order() {
        let node = graph.node(id);
        let inputs = graph.inputs(id).into_iter().map(|input| graph.shape(input)).collect_vec();
        if !fits(&node.op, &inputs, node.shape) {
            return Err(Error::Invalid(format!(
                "a fault in discoc: after {pass}, `{}` has shape {:?}, which {:?} cannot make of {inputs:?}",
                node.name, node.shape, node.op
            )));
        }
    }
    Ok(())
}

fn fits(op: &Op, inputs: &[Shape], shape: Shape) -> bool {
    match (op, inputs) {
        (Op::Input { .. } | Op::Weight(_) | Op::Constant(_) | Op::Faces(_), []) => true,
        (Op::Table(values), []) => values.len() == shape.len(),
        (Op::Unary(_) | Op::Phi(_) | Op::Output(_) | Op::Accumulate { .. }, &[x]) => x == shape,
        (Op::Binary(_) | Op::Phi(_), &[a, b]) => a.join(b) == shape && stretches(a, shape) && stretches(b, shape),
        (Op::Broadcast, &[x]) => stretches(x, shape),
        (Op::Reduce(_), &[x]) => stretches(shape, x),
        (Op::Tile, &[x]) => stretches(x, shape) && x.with(CHANNEL, shape.channels()) == shape,
        (&Op::Regroup { groups }, &[x]) => x == shape && x.channels().is_multiple_of(groups),
        (Op::Rearrange(rearrangement), &[x]) => rearrangement.shapes() == [x, shape],
        (&Op::Slice { axis, start }, &[x]) => start + shape[axis] <= x[axis] && x.with(axis, shape[axis]) == shape,
        (&Op::Concat { axis }, &[a, b]) => a.with(axis, b[axis]) == b && a.with(axis, a[axis] + b[axis]) == shape,
        (Op::Conv(conv), &[x, weights]) if conv.transposed => convolves(conv, shape, x, weights),
        (Op::Conv(conv), &[x, weights]) => convolves(conv, x, shape, weights),
        (Op::Correlate(conv), &[fine, coarse]) => convolves(conv, fine, coarse, shape),
        (Op::Fold(margins), &[padded]) => {
            let holds = (SPACE..).zip(margins).all(|(axis, margin)| padded[axis] >= shape[axis] + margin.before);
            holds && padded.0[..SPACE] == shape.0[..SPACE]
        }
        (Op::Attention(attention), [queries, keys, values, biases @ ..]) => {
            let table: usize = biases.iter().map(|biases| biases.len()).sum();
            let is_tiled = match attention.among {
                Among::Lines(_) => true,
                Among::Windows(windows) => (0..3).all(|axis| shape.grid()[axis].is_multiple_of(windows.size[axis])),
            };
            is_tiled && [queries, keys, values] == [&shape; 3] && table == attention.buckets * attention.heads
        }
        (Op::AttentionGradient(attention), [queries, keys, values, cotangent, ..]) => {
            let channels = 3 * queries.channels() + attention.buckets * attention.heads;
            [keys, values, cotangent] == [queries; 3] && queries.with(CHANNEL, channels) == shape
        }
        (Op::Contract(Contract { sizes, strides }), &[a, b]) => {
            let last =
                |strides: &[usize]| sizes.iter().zip(strides).map(|(size, step)| (size - 1) * step).sum::<usize>();
            strides.iter().zip([a, b, shape]).all(|(strides, tensor)| last(strides) < tensor.len())
        }
        (Op::Transform(transform), &[x]) => {
            let [physical, spectral] = if transform.transposed { [shape, x] } else { [x, shape] };
            let axis = transform.axis;
            let all = Transform { transposed: false, ..*transform }.result(physical, physical[axis]);
            let has_all_parts = physical.channels().is_multiple_of(transform.basis.parts()[0]);
            axis >= SPACE && has_all_parts && spectral[axis] <= all[axis] && spectral.with(axis, all[axis]) == all
        }
        (&Op::Solve { groups }, &[matrices, right]) => {
            let unknowns = right.len() / groups;
            [matrices, right, shape] == [unknowns, 1, 1].map(|columns| Shape::vector(groups * unknowns * columns))
        }
        _ => false,
    }
}

/// As [`Op::Broadcast`] does.
fn stretches(from: Shape, to: Shape) -> bool {
    to.channels().is_multiple_of(from.channels()) && (TIME..5).all(|axis| from[axis] == 1 || from[axis] == to[axis])
}

/// The grids are left out: a side that has its padding written out may be any number of cells longer.
fn convolves(conv: &Conv, fine: Shape, coarse: Shape, weights: Shape) -> bool {
    let has_whole_groups = [fine, coarse].iter().all(|side| side.channels().is_multiple_of(conv.groups));
    let len = coarse.channels().saturating_mul(fine.channels() / conv.groups).saturating_mul(conv.taps());
    has_whole_groups && fine.frames() == coarse.frames() && weights.len() == len
}
