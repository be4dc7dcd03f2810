//! Reverse-mode differentiation. It adds ordinary nodes, so backward kernels fuse as forward ones do.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use luminal::prelude::{Compiler, Graph, ToIdsMut};

use super::ir::{Ir, NodeId};
use super::op::{Binary, Contract, Op, Phi, Statistic, Transform, Unary};
use super::shape::{CHANNEL, Shape};
use super::{Input, Output, transpose};

/// Extends a graph with one output by the product of a cotangent with its Jacobian.
#[derive(Clone, Default)]
pub struct Differentiate {
    /// The input whose gradient is written, if any.
    pub input: Option<Input>,
    /// Where among the sums each weight's gradient is added, if it is wanted. θ's is added at their start.
    pub weights: Vec<Option<usize>>,
}

impl Differentiate {
    /// The operation that takes a source's gradient.
    fn sink(&self, source: &Op) -> Option<Op> {
        match *source {
            Op::Input { port, .. } if self.input == Some(port) => Some(Op::Output(Output::Gradient)),
            Op::Input { port: Input::Theta, offset } => Some(Op::Accumulate { offset }),
            Op::Weight(index) => self.weights.get(index).copied().flatten().map(|offset| Op::Accumulate { offset }),
            _ => None,
        }
    }
}

impl Compiler for Differentiate {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, _: T) {
        let order = graph.order();
        let mut active = HashSet::new();
        for &id in &order {
            if self.sink(&graph.node(id).op).is_some() || graph.inputs(id).iter().any(|input| active.contains(input)) {
                active.insert(id);
            }
        }
        let mut backward = Backward { graph };
        let mut cotangents = HashMap::new();
        for id in order.into_iter().rev().filter(|id| active.contains(id)) {
            let node = backward.graph.node(id).clone();
            let name: Arc<str> = format!("∂{}", node.name).into();
            let cotangent = match (&node.op, cotangents.remove(&id)) {
                (Op::Output(_), _) => backward.graph.input(Input::Cotangent, node.shape, &name),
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

pub(super) struct Backward<'a> {
    pub graph: &'a mut Graph,
}

impl Backward<'_> {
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
        let node = self.graph.node(id).clone();
        let inputs = self.graph.inputs(id);
        let shape = self.graph.shape(inputs[index]);
        let name = format!("∂{}", node.name).into();
        match node.op {
            Op::Unary(op) => self.unary(op, inputs[0], id, g),
            Op::Binary(op) => self.binary(op, [inputs[0], inputs[1]], index, id, g),
            Op::Phi(phi) => {
                // The Cauchy-Riemann equations give all four derivatives from the two parts of the slope.
                let part = Phi { imaginary: phi.imaginary != (index == 1), slope: true, ..phi };
                let slope = self.graph.push(Op::Phi(part), node.shape, &inputs, &name);
                let whole = self.times(slope, g);
                let summed = self.sum_to(whole, shape);
                if index == 1 && !phi.imaginary { self.graph.unary(Unary::Neg, summed) } else { summed }
            }
            Op::Regroup { groups } => self.graph.regroup(g, shape.channels() / groups),
            Op::Rearrange(rearrangement) => self.graph.rearrange(g, rearrangement.inverse()),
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
                let gradient = if index == 0 { transpose::input_gradient } else { transpose::weight_gradient };
                gradient(self.graph, conv, g, inputs[1 - index], shape, &name)
            }
            Op::Correlate(conv) if index == 0 => {
                transpose::input_gradient(self.graph, conv, inputs[1], g, shape, &name)
            }
            Op::Correlate(conv) => self.graph.push(Op::Conv(conv), shape, &[inputs[0], g], &name),
            Op::Transform(transform) => {
                let transpose = Transform { transposed: !transform.transposed, ..transform };
                self.graph.push(Op::Transform(transpose), shape, &[g], &name)
            }
            Op::Solve { groups } => {
                let of_right =
                    *shared.get_or_insert_with(|| self.graph.push(node.op.clone(), node.shape, &[inputs[0], g], &name));
                if index == 1 {
                    return of_right;
                }
                let unknowns = node.shape.len() / groups;
                let outer = Contract::new(&[groups, unknowns, unknowns], [&[0, 1], &[0, 2], &[0, 1, 2]]);
                let negated = self.graph.unary(Unary::Neg, of_right);
                self.graph.contract(outer, [negated, id], &name)
            }
            Op::Attention(attention) => {
                let channels = node.shape.channels();
                let biases = attention.buckets * attention.heads;
                let all = *shared.get_or_insert_with(|| {
                    let mut operands = inputs.clone();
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
                let strides = [strides[2], strides[1 - index], strides[index]];
                self.graph.push(Op::Contract(Contract { sizes, strides }), shape, &[g, inputs[1 - index]], &name)
            }
            Op::Broadcast | Op::Output(_) => self.sum_to(g, shape),
            ref op => unreachable!("{op:?} has no inputs, or is made only by this pass"),
        }
    }

    pub fn unary(&mut self, op: Unary, x: NodeId, y: NodeId, g: NodeId) -> NodeId {
        if op == Unary::Neg {
            return self.graph.unary(Unary::Neg, g);
        }
        let uses_result = matches!(op, Unary::Sqrt | Unary::Exp | Unary::Tanh | Unary::Sigmoid);
        let value = if uses_result { y } else { x };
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

    pub fn binary(&mut self, op: Binary, operands: [NodeId; 2], index: usize, y: NodeId, g: NodeId) -> NodeId {
        let whole = match op {
            Binary::Add | Binary::Sub => g,
            Binary::Mul => self.times(operands[1 - index], g),
            Binary::Div => {
                let scaled = self.graph.binary(Binary::Div, g, operands[1]);
                if index == 1 { self.times(y, scaled) } else { scaled }
            }
            // A tie is shared, so that max(x, 0) + min(x, 0) has slope 1 at 0 too.
            Binary::Max | Binary::Min => {
                let lead = self.graph.binary(Binary::Sub, operands[index], operands[1 - index]);
                let sign = self.graph.unary(Unary::Sign, lead);
                let half = self.graph.number(0.5);
                let side = self.graph.scale(sign, if op == Binary::Max { 0.5 } else { -0.5 });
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
        // With y = (variance + eps)^(-1/2), dy/dx = -y³ (x - mean) / count.
        let is_mean =
            |&id: &NodeId| self.graph.node(id).op == Op::Reduce(Statistic::Mean) && self.graph.shape(id) == reduced;
        let known = self.graph.consumers(x).into_iter().find(is_mean);
        let mean = known.unwrap_or_else(|| self.graph.derive(Op::Reduce(Statistic::Mean), reduced, &[x]));
        let scaled = self.graph.scale(g, -share);
        let centred = self.graph.binary(Binary::Sub, x, mean);
        [y, y, y, centred].into_iter().fold(scaled, |product, factor| self.times(product, factor))
    }

    /// Adds up runs of `channels` channels, by halves.
    pub fn add_repeats(&mut self, g: NodeId, channels: usize) -> NodeId {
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
