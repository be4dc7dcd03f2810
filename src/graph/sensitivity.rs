//! The sensitivity equations of an operator: it advances its state together with that state's tangents.
//!
//! The result is an operator like any other, so every solver integrates it, and with equal steps its tangents are exactly
//! those of the solver's own result. Its state is `[field, 1 + directions, grid..]`. Its θ is the operator's, and then
//! `[index, direction]`. Directions lie along the axis of time, so they share each kernel and all work on the state.

use std::collections::HashMap;

use itertools::Itertools;
use luminal::prelude::Graph;

use super::ir::{Ir, NodeId};
use super::op::{Op, Statistic};
use super::shape::TIME;
use super::tangent::Forward;
use super::{Input, Output, run, simplify};
use crate::Result;

/// Gives the new result, and the number of directions: `most`, or 1 if a layer cannot take several.
pub fn extend(graph: &mut Graph, result: NodeId, theta_len: usize, most: usize) -> Result<(NodeId, usize)> {
    let output = graph.output(result, Output::Result);
    run(graph, simplify::SkipLoneAttention)?;
    run(graph, simplify::MergeDuplicates)?;
    run(graph, simplify::RemoveUnused)?;
    let directions = if takes_frames(graph) { most } else { 1 };
    let result = graph.inputs(output)[0];
    graph.no_delete.remove(&output);
    graph.to_retrieve.remove(&output);
    graph.graph.remove_node(output);
    Ok((with_tangents(graph, result, theta_len, directions), directions))
}

/// Whether every operation that θ or the state reaches treats frames alike and apart.
fn takes_frames(graph: &Graph) -> bool {
    let mut moves: HashMap<NodeId, bool> = HashMap::new();
    graph.order().into_iter().all(|id| {
        let node = graph.node(id);
        let inputs = graph.inputs(id).iter().map(|input| moves[input]).collect_vec();
        let is_moved = inputs.contains(&true) || matches!(node.op, Op::Input { port: Input::State | Input::Theta, .. });
        moves.insert(id, is_moved);
        let is_framewise = match node.op {
            Op::Conv(_) => !inputs[1],
            Op::Input { .. } | Op::Transform(_) | Op::Reduce(Statistic::Sum | Statistic::Mean) => true,
            Op::Rearrange(_) => false,
            ref op => op.is_local(),
        };
        !is_moved || is_framewise && node.shape.frames() == 1
    })
}

fn with_tangents(graph: &mut Graph, result: NodeId, theta_len: usize, directions: usize) -> NodeId {
    // Each value that moves is made again, so that it runs just before its tangent.
    let mut pairs: HashMap<NodeId, [NodeId; 2]> = HashMap::new();
    for id in graph.order() {
        let node = graph.node(id).clone();
        let inputs = graph.inputs(id);
        let pair = match node.op {
            Op::Input { port: Input::State, .. } => {
                let both = graph.push(node.op, node.shape.with(TIME, 1 + directions), &[], &node.name);
                [graph.slice(both, TIME, 0, 1), graph.slice(both, TIME, 1, directions)]
            }
            Op::Input { port: Input::Theta, offset } => {
                let op = Op::Input { port: Input::Theta, offset: theta_len + offset * directions };
                [id, graph.push(op, node.shape.with(TIME, directions), &[], &node.name)]
            }
            _ if inputs.iter().any(|input| pairs.contains_key(input)) => {
                let values = inputs.iter().map(|input| pairs.get(input).map_or(*input, |pair| pair[0]));
                let tangents = inputs.iter().map(|input| Some(pairs.get(input)?[1])).collect_vec();
                let again = graph.push(node.op, node.shape, &values.collect_vec(), &node.name);
                let mut forward = Forward { graph, directions };
                let tangent = forward.push_forward(again, &tangents);
                let shape = forward.widened(node.shape);
                [again, graph.broadcast(tangent, shape)]
            }
            _ => continue,
        };
        pairs.insert(id, pair);
    }
    let shape = graph.shape(result);
    let pair =
        pairs.get(&result).copied().unwrap_or_else(|| [result, Forward { graph, directions }.or_zeros(None, shape)]);
    graph.concat(&pair, TIME)
}
