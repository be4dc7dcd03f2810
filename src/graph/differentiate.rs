//! Reverse-mode differentiation. It adds ordinary nodes, so backward kernels fuse as forward ones do.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use luminal::prelude::{Compiler, Graph, ToIdsMut};

use super::ir::{Ir, NodeId};
use super::op::{Binary, Contract, Op, Port, Statistic, Unary};
use super::shape::{CHANNEL, Shape};
use super::{ARGUMENT, ARGUMENT_GRADIENT, COTANGENT, THETA, transpose};

/// Extends a graph with one output by the product of a cotangent with its Jacobian.
#[derive(Clone, Default)]
pub struct Differentiate {
    /// Whether to write the argument's gradient.
    pub argument: bool,
    /// Where among the sums each weight's gradient is added, if it is wanted. θ's is added at their start.
    pub weights: Vec<Option<usize>>,
    /// If there are any, only these forward values are kept; those between them are computed again.
    pub checkpoints: Vec<NodeId>,
}

impl Differentiate {
    /// The operation that takes a source's gradient.
    fn sink(&self, source: &Op) -> Option<Op> {
        match *source {
            Op::Input(Port { slot: ARGUMENT, .. }) if self.argument => Some(Op::Output(Port::whole(ARGUMENT_GRADIENT))),
            Op::Input(Port { slot: THETA, offset }) => Some(Op::Accumulate { offset }),
            Op::Weight(index) => self.weights.get(index).copied().flatten().map(|offset| Op::Accumulate { offset }),
            _ => None,
        }
    }
}

impl Compiler for Differentiate {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, _: T) {
        let (order, mut active) = (graph.order(), HashSet::new());
        for &id in &order {
            if self.sink(&graph.node(id).op).is_some() || graph.inputs(id).iter().any(|input| active.contains(input)) {
                active.insert(id);
            }
        }
        let is_kept = |&id: &NodeId| self.checkpoints.is_empty() || graph.inputs(id).is_empty();
        let kept = order.iter().copied().filter(is_kept).chain(self.checkpoints.iter().copied());
        let mut backward = Backward { primals: kept.map(|id| (id, id)).collect(), graph };
        let mut cotangents = HashMap::new();
        for id in order.into_iter().rev().filter(|id| active.contains(id)) {
            let node = backward.graph.node(id).clone();
            let name = format!("∂{}", node.name).into();
            let cotangent = match (&node.op, cotangents.remove(&id)) {
                (Op::Output(_), _) => backward.graph.push(Op::Input(Port::whole(COTANGENT)), node.shape, &[], &name),
                (_, Some(cotangent)) => cotangent,
                (_, None) => continue,
            };
            if let Some(sink) = self.sink(&node.op) {
                backward.graph.push(sink, node.shape, &[cotangent], &name);
            }
            let inputs = backward.graph.inputs(id);
            let mut shared = None;
            for (index, input) in inputs.into_iter().enumerate().filter(|(_, input)| active.contains(input)) {
                let part = backward.pull(id, index, cotangent, &mut shared);
                let total = cotangents.get(&input).map_or(part, |&sum| backward.graph.binary(Binary::Add, sum, part));
                cotangents.insert(input, total);
            }
        }
    }
}

struct Backward<'a> {
    graph: &'a mut Graph,
    /// The node from which the backward pass reads each forward value.
    primals: HashMap<NodeId, NodeId>,
}

impl Backward<'_> {
    /// A forward value: the node itself if it is kept, and else a copy computed from what is.
    fn primal(&mut self, id: NodeId) -> NodeId {
        let mut pending = vec![id];
        while let Some(&next) = pending.last() {
            if self.primals.contains_key(&next) {
                pending.pop();
                continue;
            }
            let inputs = self.graph.inputs(next);
            match inputs.iter().map(|input| self.primals.get(input).copied()).collect::<Option<Vec<_>>>() {
                Some(copies) => {
                    let node = self.graph.node(next).clone();
                    self.primals.insert(next, self.graph.push(node.op, node.shape, &copies, &node.name));
                }
                None => pending.extend(inputs.into_iter().rev()),
            }
        }
        self.primals[&id]
    }

    fn times(&mut self, a: NodeId, b: NodeId) -> NodeId {
        self.graph.binary(Binary::Mul, a, b)
    }

    fn one_minus(&mut self, x: NodeId) -> NodeId {
        let one = self.graph.number(1.0);
        self.graph.binary(Binary::Sub, one, x)
    }

    fn sum_to(&mut self, x: NodeId, shape: Shape) -> NodeId {
        if self.graph.shape(x) == shape { x } else { self.graph.derive(Op::Reduce(Statistic::Sum), shape, &[x]) }
    }

    /// What input number `index` of `id` gets of its cotangent `g`. `shared` is for work that serves several inputs.
    fn pull(&mut self, id: NodeId, index: usize, g: NodeId, shared: &mut Option<NodeId>) -> NodeId {
        let (node, inputs) = (self.graph.node(id).clone(), self.graph.inputs(id));
        let (shape, name) = (self.graph.shape(inputs[index]), format!("∂{}", node.name).into());
        match node.op {
            Op::Unary(op) => self.unary(op, inputs[0], id, g),
            Op::Binary(op) => self.binary(op, [inputs[0], inputs[1]], index, id, g),
            Op::Tile => self.add_repeats(g, shape.channels()),
            Op::Slice { axis, start } => {
                let zero = self.graph.number(0.0);
                let mut zeros = |len| (len > 0).then(|| self.graph.broadcast(zero, shape.with(axis, len)));
                let parts = [zeros(start), Some(g), zeros(shape[axis] - start - node.shape[axis])];
                self.graph.concat(&parts.into_iter().flatten().collect_vec(), axis)
            }
            Op::Concat { axis } => self.graph.slice(g, axis, index * (node.shape[axis] - shape[axis]), shape[axis]),
            Op::Reduce(statistic) => self.statistic(statistic, inputs[0], id, g),
            Op::Conv(conv) => {
                let other = self.primal(inputs[1 - index]);
                let gradient = if index == 0 { transpose::input_gradient } else { transpose::weight_gradient };
                gradient(self.graph, conv, g, other, shape, &name)
            }
            Op::Attention(attention) => {
                let (channels, biases) = (node.shape.channels(), attention.buckets * attention.heads);
                let all = *shared.get_or_insert_with(|| {
                    let mut operands = inputs.iter().map(|&input| self.primal(input)).collect_vec();
                    operands.insert(3, g);
                    self.graph.push(
                        Op::AttentionGradient(attention),
                        node.shape.with(CHANNEL, 3 * channels + biases),
                        &operands,
                        &name,
                    )
                });
                let part = self.graph.slice(all, CHANNEL, index * channels, shape.channels());
                self.sum_to(part, shape)
            }
            Op::Contract(Contract { sizes, strides }) => {
                let (other, strides) =
                    (self.primal(inputs[1 - index]), [strides[2], strides[1 - index], strides[index]]);
                self.graph.push(Op::Contract(Contract { sizes, strides }), shape, &[g, other], &name)
            }
            Op::Broadcast | Op::Output(_) => self.sum_to(g, shape),
            ref op => unreachable!("{op:?} has no inputs, or is made only by this pass"),
        }
    }

    fn unary(&mut self, op: Unary, x: NodeId, y: NodeId, g: NodeId) -> NodeId {
        if op == Unary::Neg {
            return self.graph.unary(Unary::Neg, g);
        }
        let uses_result = matches!(op, Unary::Sqrt | Unary::Exp | Unary::Tanh | Unary::Sigmoid);
        let value = self.primal(if uses_result { y } else { x });
        let slope = match op {
            Unary::Log => return self.graph.binary(Binary::Div, g, value),
            Unary::Sqrt => {
                let twice = self.graph.scale(value, 2.0);
                return self.graph.binary(Binary::Div, g, twice);
            }
            Unary::Exp => value,
            Unary::Abs => self.graph.unary(Unary::Sign, value),
            Unary::Gelu => self.graph.unary(Unary::GeluSlope, value),
            Unary::Sin => self.graph.unary(Unary::Cos, value),
            Unary::Cos => {
                let sine = self.graph.unary(Unary::Sin, value);
                self.graph.unary(Unary::Neg, sine)
            }
            Unary::Tanh => {
                let square = self.times(value, value);
                self.one_minus(square)
            }
            Unary::Sigmoid => {
                let rest = self.one_minus(value);
                self.times(value, rest)
            }
            Unary::Neg | Unary::Sign | Unary::GeluSlope => {
                unreachable!("{op:?} is handled above, or is made only by this pass")
            }
        };
        self.times(slope, g)
    }

    fn binary(&mut self, op: Binary, operands: [NodeId; 2], index: usize, y: NodeId, g: NodeId) -> NodeId {
        let whole = match op {
            Binary::Add | Binary::Sub => g,
            Binary::Mul => {
                let other = self.primal(operands[1 - index]);
                self.times(other, g)
            }
            Binary::Div => {
                let divisor = self.primal(operands[1]);
                let scaled = self.graph.binary(Binary::Div, g, divisor);
                let quotient = (index == 1).then(|| self.primal(y));
                quotient.map_or(scaled, |quotient| self.times(quotient, scaled))
            }
            // A tie is shared, so that max(x, 0) + min(x, 0) has slope 1 at 0 too.
            Binary::Max | Binary::Min => {
                let [own, other] = [index, 1 - index].map(|operand| self.primal(operands[operand]));
                let lead = self.graph.binary(Binary::Sub, own, other);
                let sign = self.graph.unary(Unary::Sign, lead);
                let (half, side) =
                    (self.graph.number(0.5), self.graph.scale(sign, if op == Binary::Max { 0.5 } else { -0.5 }));
                let share = self.graph.binary(Binary::Add, half, side);
                self.times(share, g)
            }
        };
        let summed = self.sum_to(whole, self.graph.shape(operands[index]));
        if index == 1 && matches!(op, Binary::Sub | Binary::Div) {
            self.graph.unary(Unary::Neg, summed)
        } else {
            summed
        }
    }

    fn statistic(&mut self, statistic: Statistic, x: NodeId, y: NodeId, g: NodeId) -> NodeId {
        let (shape, reduced) = (self.graph.shape(x), self.graph.shape(y));
        let share = reduced.len() as f32 / shape.len() as f32;
        let Statistic::InverseDeviation { .. } = statistic else {
            let each = self.graph.scale(g, if statistic == Statistic::Mean { share } else { 1.0 });
            return self.graph.broadcast(each, shape);
        };
        // With r = (variance + eps)^(-1/2), dr/dx = -r³ (x - mean) / count.
        let is_mean =
            |&id: &NodeId| self.graph.node(id).op == Op::Reduce(Statistic::Mean) && self.graph.shape(id) == reduced;
        let known = self.graph.consumers(x).into_iter().find(is_mean);
        let (x, r) = (self.primal(x), self.primal(y));
        let mean = match known {
            Some(mean) => self.primal(mean),
            None => self.graph.derive(Op::Reduce(Statistic::Mean), reduced, &[x]),
        };
        let (scaled, centred) = (self.graph.scale(g, -share), self.graph.binary(Binary::Sub, x, mean));
        [r, r, r, centred].into_iter().fold(scaled, |product, factor| self.times(product, factor))
    }

    /// Adds up runs of `channels` channels, by halves.
    fn add_repeats(&mut self, g: NodeId, channels: usize) -> NodeId {
        let repeats = self.graph.shape(g).channels() / channels;
        if repeats == 1 {
            return g;
        }
        let half = repeats / 2 * channels;
        let [front, back] = [0, half].map(|start| self.graph.slice(g, CHANNEL, start, half));
        let pairs = self.graph.binary(Binary::Add, front, back);
        let sum = self.add_repeats(pairs, channels);
        let odd = (repeats % 2 == 1).then(|| self.graph.slice(g, CHANNEL, 2 * half, channels));
        odd.map_or(sum, |odd| self.graph.binary(Binary::Add, sum, odd))
    }
}
