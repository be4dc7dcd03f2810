//! Rewrites that remove work without changing what a graph computes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use luminal::prelude::{Compiler, Graph, ToIdsMut};

use super::ir::{Ir, NodeId};
use super::op::{Binary, Contract, Conv, Number, Op};
use super::shape::Shape;

/// Attention to a single key returns its values, so its queries and keys are dead.
pub struct SkipLoneAttention;

impl Compiler for SkipLoneAttention {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, mut remap: T) {
        for id in graph.order() {
            if matches!(graph.node(id).op, Op::Attention(attention) if attention.keys(graph.shape(id)) == 1) {
                graph.replace(id, graph.inputs(id)[2], &mut remap);
            }
        }
    }
}

/// Products with 1, sums with 0, and slices that take a part of a concatenation back out.
pub struct SkipIdentities;

impl Compiler for SkipIdentities {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, mut remap: T) {
        for id in graph.order() {
            if let Some(same) = repeated(graph, id).filter(|&same| graph.shape(same) == graph.shape(id)) {
                graph.replace(id, same, &mut remap);
            }
        }
    }
}

/// An earlier node that has the values of `id`, if it has its shape.
fn repeated(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let inputs = graph.inputs(id);
    let is = |operand: usize, value: f32| graph.node(inputs[operand]).op == Op::Constant(Number::new(value));
    match graph.node(id).op {
        Op::Binary(Binary::Mul | Binary::Div) if is(1, 1.0) => Some(inputs[0]),
        Op::Binary(Binary::Add | Binary::Sub) if is(1, 0.0) => Some(inputs[0]),
        Op::Binary(Binary::Mul) if is(0, 1.0) => Some(inputs[1]),
        Op::Binary(Binary::Add) if is(0, 0.0) => Some(inputs[1]),
        Op::Slice { axis, mut start } => {
            let (mut part, len) = (inputs[0], graph.shape(id)[axis]);
            while graph.node(part).op == (Op::Concat { axis }) && graph.shape(part)[axis] > len {
                let halves = graph.inputs(part);
                let beyond = start.checked_sub(graph.shape(halves[0])[axis]);
                (part, start) = beyond.map_or((halves[0], start), |start| (halves[1], start));
            }
            (start == 0).then_some(part)
        }
        _ => None,
    }
}

/// Common subexpressions, in one sweep. Luminal's own `CSE` starts over after each merge.
pub struct MergeDuplicates;

impl Compiler for MergeDuplicates {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, mut remap: T) {
        let mut seen = HashMap::new();
        for id in graph.order() {
            match seen.entry((graph.node(id).op.clone(), graph.shape(id), graph.inputs(id))) {
                Entry::Occupied(twin) => graph.replace(id, *twin.get(), &mut remap),
                Entry::Vacant(entry) => _ = entry.insert(id),
            }
        }
    }
}

/// Removes all that no output needs.
pub struct RemoveUnused;

impl Compiler for RemoveUnused {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, _: T) {
        for id in graph.order().into_iter().rev() {
            if !graph.no_delete.contains(&id) && graph.consumers(id).is_empty() {
                graph.graph.remove_node(id);
            }
        }
    }
}

/// Folds a pointwise layer into the convolution that follows it, by multiplying their weights,
/// where that is less work. A field embedding would otherwise be the model's largest tensor.
pub struct ComposeLinear;

impl Compiler for ComposeLinear {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, mut remap: T) {
        for id in graph.order() {
            if let Some(composed) = compose(graph, id) {
                let inner = graph.inputs(id)[0];
                graph.replace(id, composed, &mut remap);
                graph.graph.remove_node(inner);
            }
        }
    }
}

fn dense_conv(graph: &Graph, id: NodeId) -> Option<(Conv, NodeId, NodeId)> {
    match (&graph.node(id).op, &graph.inputs(id)[..]) {
        (Op::Conv(conv), &[input, weights]) if conv.groups == 1 => Some((*conv, input, weights)),
        _ => None,
    }
}

fn compose(graph: &mut Graph, id: NodeId) -> Option<NodeId> {
    let (outer, middle, outer_weights) = dense_conv(graph, id).filter(|(conv, ..)| !conv.transposed)?;
    let (inner, input, inner_weights) = dense_conv(graph, middle).filter(|(conv, ..)| conv.is_pointwise())?;
    let [inputs, between, outputs] = [input, middle, id].map(|node| graph.shape(node).channels());
    let taps = outer.taps();
    let inner_order = if inner.transposed { [1, 2] } else { [2, 1] };
    let product =
        Op::Contract(Contract::new(&[outputs, inputs, between, taps], [&[0, 2, 3], &inner_order, &[0, 1, 3]]));
    let (shape, weights_shape) = (graph.shape(id), Shape::vector(outputs * inputs * taps));
    // The product of the weights may not fill its vectors, so its work counts for more.
    let composed = Op::Conv(outer).flops(graph.shape(input), shape);
    let composed = composed.saturating_add(product.flops(weights_shape, weights_shape).saturating_mul(16));
    if graph.consumers(middle) != [id] || composed >= Op::Conv(outer).flops(graph.shape(middle), shape) {
        return None;
    }
    let name = graph.node(id).name.clone();
    let weights = graph.push(product, weights_shape, &[outer_weights, inner_weights], &name);
    Some(graph.push(Op::Conv(outer), shape, &[input, weights], &name))
}
