//! How discoc's operations live in a Luminal graph.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use luminal::op::{InputTensor, Operator};
use luminal::prelude::petgraph::Direction::{Incoming, Outgoing};
use luminal::prelude::petgraph::algo::toposort;
use luminal::prelude::petgraph::visit::EdgeRef;
use luminal::prelude::{
    Dependency, Graph, ShapeTracker, Tensor, ToIdsMut, move_outgoing_edge, move_references, symbolic::Expression,
};

use super::op::{Binary, Contract, Number, Op, Phi, Transform, Unary};
use super::rearrange::Rearrangement;
use super::shape::Shape;
use super::{Input, Output, primitives};

pub type NodeId = luminal::prelude::NodeIndex;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub op: Op,
    pub shape: Shape,
    /// The layer that this node belongs to, for people to read.
    pub name: Arc<str>,
    /// Rises with each node made. The graph reuses freed indices, so they cannot give the order.
    serial: u64,
}

/// Lets Luminal execute the graph as it stands, one operation at a time.
impl Operator for Node {
    fn process(&mut self, inputs: Vec<(InputTensor, ShapeTracker)>) -> Vec<Tensor> {
        let inputs = inputs.into_iter().map(|(tensor, tracker)| {
            let shape = std::array::from_fn(|axis| tracker.dims[axis].to_usize().unwrap_or(1));
            (tensor.cloned(), Shape(shape))
        });
        vec![primitives::evaluate_one(&self.op, self.shape, inputs.collect())]
    }
}

pub fn tracker(dims: &[usize]) -> ShapeTracker {
    ShapeTracker::new(&dims.iter().map(|&len| Expression::from(len)).collect_vec())
}

/// Reading and editing a graph whose nodes are all [`Node`]s.
pub trait Ir {
    fn node(&self, id: NodeId) -> &Node;
    fn inputs(&self, id: NodeId) -> Vec<NodeId>;
    /// Each node that reads `id`, once.
    fn consumers(&self, id: NodeId) -> Vec<NodeId>;
    /// In the order of making, but for what a pass has made since, which comes just before the node that needs it.
    /// Left at the end, it would hold up all but the weights, and their gradients would keep every activation alive.
    fn order(&self) -> Vec<NodeId>;
    fn push(&mut self, op: Op, shape: Shape, inputs: &[NodeId], name: &Arc<str>) -> NodeId;
    /// Hands the consumers of `old`, and its places in `remap`, to `new`, and removes `old`.
    fn replace(&mut self, old: NodeId, new: NodeId, remap: impl ToIdsMut);

    fn shape(&self, id: NodeId) -> Shape {
        self.node(id).shape
    }

    /// Adds a node to the layer of its first input.
    fn derive(&mut self, op: Op, shape: Shape, inputs: &[NodeId]) -> NodeId {
        let name = inputs.first().map_or_else(|| "constant".into(), |&first| self.node(first).name.clone());
        self.push(op, shape, inputs, &name)
    }

    fn number(&mut self, value: f32) -> NodeId {
        self.derive(Op::Constant(Number::new(value)), Shape::SCALAR, &[])
    }

    fn unary(&mut self, op: Unary, x: NodeId) -> NodeId {
        self.derive(Op::Unary(op), self.shape(x), &[x])
    }

    fn binary(&mut self, op: Binary, a: NodeId, b: NodeId) -> NodeId {
        let larger = if self.shape(a).len() > self.shape(b).len() { a } else { b };
        let name = self.node(larger).name.clone();
        self.push(Op::Binary(op), self.shape(a).join(self.shape(b)), &[a, b], &name)
    }

    fn scale(&mut self, x: NodeId, factor: f32) -> NodeId {
        if factor == 1.0 {
            return x;
        }
        let factor = self.number(factor);
        self.binary(Binary::Mul, factor, x)
    }

    /// The real and imaginary parts of [`Phi`] of `z`, which is given in the same way.
    fn phi(&mut self, order: usize, z: [NodeId; 2]) -> [NodeId; 2] {
        let shape = self.shape(z[0]).join(self.shape(z[1]));
        let part = |imaginary| Op::Phi(Phi { order, imaginary, slope: false });
        if matches!(self.node(z[1]).op, Op::Constant(value) if value.get() == 0.0) && shape == self.shape(z[0]) {
            return [self.derive(part(false), shape, &z[..1]), self.broadcast(z[1], shape)];
        }
        [false, true].map(|imaginary| self.derive(part(imaginary), shape, &z))
    }

    /// Channel `t * groups + g` becomes channel `g * (channels / groups) + t`.
    fn regroup(&mut self, x: NodeId, groups: usize) -> NodeId {
        let shape = self.shape(x);
        if groups == 1 || groups == shape.channels() { x } else { self.derive(Op::Regroup { groups }, shape, &[x]) }
    }

    fn rearrange(&mut self, x: NodeId, rearrangement: Rearrangement) -> NodeId {
        let [input, result] = rearrangement.shapes();
        if rearrangement == Rearrangement::of(input) {
            x
        } else {
            self.derive(Op::Rearrange(rearrangement), result, &[x])
        }
    }

    /// `cells` is the length of the axis on the physical side.
    fn transform(&mut self, x: NodeId, transform: Transform, cells: usize) -> NodeId {
        self.derive(Op::Transform(transform), transform.result(self.shape(x), cells), &[x])
    }

    fn solve(&mut self, matrices: NodeId, right: NodeId, groups: usize) -> NodeId {
        self.derive(Op::Solve { groups }, self.shape(right), &[matrices, right])
    }

    fn broadcast(&mut self, x: NodeId, shape: Shape) -> NodeId {
        if self.shape(x) == shape { x } else { self.derive(Op::Broadcast, shape, &[x]) }
    }

    fn slice(&mut self, x: NodeId, axis: usize, start: usize, len: usize) -> NodeId {
        let shape = self.shape(x).with(axis, len);
        if self.shape(x) == shape { x } else { self.derive(Op::Slice { axis, start }, shape, &[x]) }
    }

    /// Joins one part or more, as a balanced tree of pairs.
    fn concat(&mut self, parts: &[NodeId], axis: usize) -> NodeId {
        if let [only] = parts {
            return *only;
        }
        let (front, back) = parts.split_at(parts.len() / 2);
        let (front, back) = (self.concat(front, axis), self.concat(back, axis));
        let shape = self.shape(front).with(axis, self.shape(front)[axis] + self.shape(back)[axis]);
        self.derive(Op::Concat { axis }, shape, &[front, back])
    }

    /// Its result is flat.
    fn contract(&mut self, contract: Contract, factors: [NodeId; 2], name: &Arc<str>) -> NodeId {
        self.push(Op::Contract(contract), Shape::vector(contract.result_len()), &factors, name)
    }

    fn input(&mut self, port: Input, shape: Shape, name: &str) -> NodeId {
        self.push(Op::Input { port, offset: 0 }, shape, &[], &name.into())
    }

    fn output(&mut self, x: NodeId, port: Output) -> NodeId {
        self.push(Op::Output(port), self.shape(x), &[x], &"output".into())
    }
}

impl Ir for Graph {
    fn node(&self, id: NodeId) -> &Node {
        self.graph[id].as_any().downcast_ref().expect("stock primitives appear only after the last pass")
    }

    fn inputs(&self, id: NodeId) -> Vec<NodeId> {
        let numbered = self.graph.edges_directed(id, Incoming).filter_map(|edge| match edge.weight() {
            Dependency::Data { input_order, .. } => Some((*input_order, edge.source())),
            Dependency::Schedule => None,
        });
        numbered.sorted().map(|(_, source)| source).collect()
    }

    fn consumers(&self, id: NodeId) -> Vec<NodeId> {
        self.graph.neighbors_directed(id, Outgoing).sorted().dedup().collect()
    }

    fn order(&self) -> Vec<NodeId> {
        let sorted = toposort(&self.graph, None).expect("a node is made from nodes that exist already");
        // For each node, the first serial number that needs it, and how many nodes lie between the two.
        let mut places: HashMap<NodeId, (u64, Reverse<usize>)> = HashMap::new();
        for &id in sorted.iter().rev() {
            let consumers = self.graph.neighbors_directed(id, Outgoing).map(|consumer| places[&consumer]);
            let before = consumers.map(|(serial, Reverse(between))| (serial, Reverse(between + 1)));
            places.insert(id, before.fold((self.node(id).serial, Reverse(0)), Ord::min));
        }
        sorted.into_iter().sorted_by_cached_key(|&id| (places[&id], self.node(id).serial)).collect()
    }

    fn push(&mut self, op: Op, shape: Shape, inputs: &[NodeId], name: &Arc<str>) -> NodeId {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let shapes = inputs.iter().map(|&input| self.shape(input)).collect_vec();
        let is_output = op.is_sink();
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let mut new = self.add_op(Node { op, shape, name: name.clone(), serial });
        for (&input, shape) in inputs.iter().zip(shapes) {
            new = new.input(input, 0, tracker(&shape.0));
        }
        let id = new.finish();
        if is_output {
            self.retrieve_tensors(id);
        }
        id
    }

    fn replace(&mut self, old: NodeId, new: NodeId, remap: impl ToIdsMut) {
        move_references(remap, &mut self.no_delete, &mut self.to_retrieve, old, new);
        move_outgoing_edge(old, new, &mut self.graph);
        self.graph.remove_node(old);
    }
}
