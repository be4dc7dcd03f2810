//! A whole graph on stock primitives.

use itertools::Itertools;
use luminal::prelude::{Compiler, Graph, Tensor, ToIdsMut, move_references};

use super::lower;
use super::stock::{Array, Stock};
use crate::graph::ir::Ir;
use crate::graph::op::Op;

/// Replaces every node but the inputs and weights by stock primitives.
pub struct ToPrimitives;

impl Compiler for ToPrimitives {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, mut remap: T) {
        let coarse = graph.order().into_iter().map(|id| (id, graph.node(id).clone(), graph.inputs(id))).collect_vec();
        let mut lowered = std::collections::HashMap::new();
        let mut replaced = vec![];
        for (id, node, inputs) in coarse {
            if matches!(node.op, Op::Input(_) | Op::Weight(_)) {
                lowered.insert(id, Array::new(id, &node.shape.0));
                continue;
            }
            let inputs = inputs.iter().map(|input| lowered[input].clone()).collect_vec();
            let array = lower(&mut Stock(graph), &node.op, node.shape, &inputs).reshape(&node.shape.0);
            move_references(&mut remap, &mut graph.no_delete, &mut graph.to_retrieve, id, array.id);
            lowered.insert(id, array);
            replaced.push(id);
        }
        // Only now, because the graph would give a freed index to the next new node.
        for id in replaced {
            graph.graph.remove_node(id);
        }
    }
}

/// Runs a whole graph on stock primitives, and returns its output slots.
pub fn evaluate(mut graph: Box<Graph>, inputs: &[&[f32]], weights: &[&[f32]]) -> Vec<Vec<f32>> {
    let (mut ports, mut ids) = (vec![], vec![]);
    for id in graph.order() {
        let values = match graph.node(id).op {
            Op::Input(port) => &inputs[port.slot][port.offset..][..graph.shape(id).len()],
            Op::Weight(index) => weights[index],
            Op::Output(port) => {
                ports.push(port);
                ids.push(id);
                continue;
            }
            _ => continue,
        };
        graph.set_tensor(id, 0, Tensor::new(values.to_vec()));
    }
    graph.compile(ToPrimitives, ids.iter_mut().collect_vec());
    graph.execute();
    let mut slots = vec![vec![]; ports.iter().map(|port| port.slot + 1).max().unwrap_or(0)];
    for (port, id) in ports.iter().zip(ids).sorted_by_key(|(port, _)| port.offset) {
        let values = graph.get_tensor_ref(id, 0).and_then(|tensor| tensor.data.as_any().downcast_ref::<Vec<f32>>());
        slots[port.slot].extend(values.into_iter().flatten());
    }
    slots
}
