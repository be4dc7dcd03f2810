//! Forward-mode differentiation. It adds ordinary nodes, so a tangent's kernels fuse as any others do.

use std::collections::HashMap;

use itertools::Itertools;
use luminal::prelude::{Compiler, Graph, ToIdsMut};

use super::differentiate::Backward;
use super::ir::{Ir, NodeId};
use super::op::{Attention, Binary, Contract, Number, Op, Phi, Statistic, Unary};
use super::plan::Plan;
use super::shape::{CHANNEL, Shape, TIME};
use super::{Input, run, simplify};
use crate::Result;

/// The plan whose result is the graph's Jacobian with respect to `port`, times [`Input::Tangent`].
pub fn lower(graph: &mut Graph, port: Input) -> Result<Plan> {
    run(graph, simplify::SkipLoneAttention)?;
    run(graph, Tangent { port })?;
    super::lower(graph, None)
}

/// Replaces each output by its derivative along a direction of one input.
struct Tangent {
    port: Input,
}

impl Compiler for Tangent {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, mut remap: T) {
        // A node that has none does not depend on the port.
        let mut tangents = HashMap::new();
        for id in graph.order() {
            let node = graph.node(id).clone();
            let inputs = graph.inputs(id);
            let given = inputs.iter().map(|input| tangents.get(input).copied()).collect_vec();
            let name = format!("δ{}", node.name).into();
            match node.op {
                Op::Input { port, offset } if port == self.port => {
                    tangents.insert(id, graph.push(Op::Input { port: Input::Tangent, offset }, node.shape, &[], &name));
                }
                Op::Output(port) => {
                    let tangent = Forward { graph, directions: 1 }.or_zeros(given[0], node.shape);
                    let output = graph.output(tangent, port);
                    graph.replace(id, output, &mut remap);
                }
                _ if given.iter().any(Option::is_some) => {
                    // Made again, it runs just before its tangent. Otherwise every value would be kept until then.
                    let again = graph.push(node.op, node.shape, &inputs, &node.name);
                    graph.replace(id, again, &mut remap);
                    tangents.insert(again, Forward { graph, directions: 1 }.push_forward(again, &given));
                }
                _ => {}
            }
        }
    }
}

pub(super) struct Forward<'a> {
    pub graph: &'a mut Graph,
    /// A tangent has this many frames for each of its value's.
    pub directions: usize,
}

impl Forward<'_> {
    /// An elementwise function's Jacobian is diagonal, so the reverse pass's rules serve in both directions.
    fn slopes(&mut self) -> Backward<'_> {
        Backward { graph: self.graph }
    }

    fn times(&mut self, a: NodeId, b: NodeId) -> NodeId {
        self.graph.binary(Binary::Mul, a, b)
    }

    fn sum(&mut self, terms: Vec<NodeId>) -> NodeId {
        terms.into_iter().reduce(|sum, term| self.graph.binary(Binary::Add, sum, term)).expect("an input has a tangent")
    }

    /// The shape of the tangent of a value that has this one.
    pub fn widened(&self, shape: Shape) -> Shape {
        shape.with(TIME, self.directions * shape.frames())
    }

    pub fn or_zeros(&mut self, tangent: Option<NodeId>, shape: Shape) -> NodeId {
        tangent.unwrap_or_else(|| {
            let zero = self.graph.number(0.0);
            self.graph.broadcast(zero, self.widened(shape))
        })
    }

    /// The operation of `id`, with `tangent` in the place of its input number `index`.
    fn applied_to(&mut self, id: NodeId, index: usize, tangent: NodeId) -> NodeId {
        let node = self.graph.node(id).clone();
        let mut inputs = self.graph.inputs(id);
        inputs[index] = tangent;
        self.graph.push(node.op, self.widened(node.shape), &inputs, &format!("δ{}", node.name).into())
    }

    /// The tangent of `id`, from those that its inputs have.
    pub fn push_forward(&mut self, id: NodeId, tangents: &[Option<NodeId>]) -> NodeId {
        let node = self.graph.node(id).clone();
        let inputs = self.graph.inputs(id);
        let terms = match node.op {
            Op::Concat { .. } => {
                let parts = [0, 1].map(|index| self.or_zeros(tangents[index], self.graph.shape(inputs[index])));
                vec![self.graph.derive(node.op, self.widened(node.shape), &parts)]
            }
            Op::Attention(attention) => {
                let of_values = tangents[2].map(|values| self.applied_to(id, 2, values));
                let of_scores = self.attention_scores(attention, &inputs, [tangents[0], tangents[1]]);
                let of_biases =
                    tangents.get(3).and_then(|&biases| Some(self.attention_biases(attention, &inputs, biases?)));
                [of_values, of_scores, of_biases].into_iter().flatten().collect()
            }
            _ => {
                let terms = tangents.iter().enumerate();
                terms.filter_map(|(index, &tangent)| Some(self.term(id, index, tangent?))).collect()
            }
        };
        self.sum(terms)
    }

    /// What the `tangent` of input number `index` adds to that of `id`.
    fn term(&mut self, id: NodeId, index: usize, tangent: NodeId) -> NodeId {
        let node = self.graph.node(id).clone();
        let inputs = self.graph.inputs(id);
        match node.op {
            Op::Unary(op) => self.slopes().unary(op, inputs[0], id, tangent),
            Op::Binary(op) => {
                // The reverse rule adds up over what an operand is stretched to, so nothing is left to stretch.
                let mut operands = [inputs[0], inputs[1]];
                let shape = self.widened(node.shape);
                operands[index] = self.graph.broadcast(operands[index], shape);
                let tangent = self.graph.broadcast(tangent, shape);
                self.slopes().binary(op, operands, index, id, tangent)
            }
            Op::Phi(phi) => self.phi(phi, id, index, tangent),
            Op::Reduce(Statistic::InverseDeviation { .. }) => self.inverse_deviation(inputs[0], id, tangent),
            Op::Solve { groups } if index == 0 => {
                // A x = b gives A δx = -δA x.
                let unknowns = node.shape.len() / groups;
                let product = Contract::new(&[groups, unknowns, unknowns], [&[0, 1, 2], &[0, 2], &[0, 1]]);
                let moved = self.graph.contract(product, [tangent, id], &node.name);
                let solved = self.applied_to(id, 1, moved);
                self.graph.unary(Unary::Neg, solved)
            }
            // Each is linear in this input.
            Op::Broadcast
            | Op::Tile
            | Op::Regroup { .. }
            | Op::Rearrange(_)
            | Op::Slice { .. }
            | Op::Reduce(Statistic::Sum | Statistic::Mean)
            | Op::Conv(_)
            | Op::Correlate(_)
            | Op::Contract(_)
            | Op::Fold(_)
            | Op::Transform(_)
            | Op::Solve { .. } => self.applied_to(id, index, tangent),
            Op::Input { .. } | Op::Weight(_) | Op::Table(_) | Op::Constant(_) | Op::Faces(_) => {
                unreachable!("{:?} has no inputs", node.op)
            }
            Op::Concat { .. } | Op::Attention(_) | Op::Output(_) => unreachable!("{:?} is taken whole", node.op),
            Op::AttentionGradient(_) | Op::Accumulate { .. } => unreachable!("no spec makes {:?}", node.op),
        }
    }

    /// A step along the imaginary axis multiplies the complex slope by i.
    fn phi(&mut self, phi: Phi, id: NodeId, index: usize, tangent: NodeId) -> NodeId {
        let part = Phi { imaginary: phi.imaginary != (index == 1), slope: true, ..phi };
        let slope = self.graph.derive(Op::Phi(part), self.graph.shape(id), &self.graph.inputs(id));
        let term = self.times(slope, tangent);
        if index == 1 && !phi.imaginary { self.graph.unary(Unary::Neg, term) } else { term }
    }

    /// With y = (variance + eps)^(-1/2), δy = -y³ mean((x - mean x) δx).
    fn inverse_deviation(&mut self, x: NodeId, y: NodeId, tangent: NodeId) -> NodeId {
        let reduced = self.graph.shape(y);
        let mean = self.graph.derive(Op::Reduce(Statistic::Mean), reduced, &[x]);
        let centred = self.graph.binary(Binary::Sub, x, mean);
        let product = self.times(centred, tangent);
        let covariance = self.graph.derive(Op::Reduce(Statistic::Mean), reduced, &[product]);
        let negated = self.graph.unary(Unary::Neg, covariance);
        [y; 3].into_iter().fold(negated, |product, factor| self.times(product, factor))
    }

    /// `operands` are queries, keys, values and a cotangent. `biases` are none or one table.
    fn attention_gradient(&mut self, attention: Attention, operands: [NodeId; 4], biases: &[NodeId]) -> NodeId {
        let shape = self.graph.shape(operands[0]);
        let channels = 3 * shape.channels() + attention.buckets * attention.heads;
        let inputs = [&operands, biases].concat();
        self.graph.derive(Op::AttentionGradient(attention), shape.with(CHANNEL, channels), &inputs)
    }

    /// When scores move by δs, a query's result moves by the covariance of δs and the values, under its shares.
    ///
    /// The queries' gradient is such a covariance: of `cotangent · value` and the keys. So heads of twice the width
    /// give this one. Their queries [q, 0] and keys [k, v] keep the shares, their cotangents [δq, q] and values
    /// [k, δk] make δs, and the second half of the gradient is the answer.
    fn attention_scores(
        &mut self,
        attention: Attention,
        inputs: &[NodeId],
        tangents: [Option<NodeId>; 2],
    ) -> Option<NodeId> {
        tangents[0].or(tangents[1])?;
        let [queries, keys, values] = [0, 1, 2].map(|index| inputs[index]);
        let shape = self.graph.shape(queries);
        let [moved_queries, moved_keys] = tangents.map(|tangent| self.or_zeros(tangent, shape));
        let zeros = self.or_zeros(None, shape);
        // Scores are divided by the root of the width.
        let scaled = self.graph.scale(queries, std::f32::consts::SQRT_2);
        let pairs = [[scaled, zeros], [keys, values], [keys, moved_keys], [moved_queries, queries]];
        let interleaved = pairs.map(|pair| {
            let joined = self.graph.concat(&pair, CHANNEL);
            self.graph.regroup(joined, shape.channels())
        });
        let gradients = self.attention_gradient(attention, interleaved, &inputs[3..]);
        let of_queries = self.graph.slice(gradients, CHANNEL, 0, 2 * shape.channels());
        let halves = self.graph.regroup(of_queries, 2);
        let covariance = self.graph.slice(halves, CHANNEL, shape.channels(), shape.channels());
        Some(self.graph.scale(covariance, std::f32::consts::SQRT_2))
    }

    /// The gradient kernel gives a row of the Jacobian for each query and head, so it runs once for each channel of a head.
    fn attention_biases(&mut self, attention: Attention, inputs: &[NodeId], tangent: NodeId) -> NodeId {
        let shape = self.graph.shape(inputs[0]);
        let width = shape.channels() / attention.heads;
        let terms = (0..width).map(|chosen| {
            let unit = (0..shape.channels()).map(|channel| Number::new(f32::from(channel % width == chosen)));
            let unit = self.graph.derive(Op::Table(unit.collect()), Shape::vector(shape.channels()), &[]);
            let cotangent = self.graph.broadcast(unit, shape);
            let gradients =
                self.attention_gradient(attention, [inputs[0], inputs[1], inputs[2], cotangent], &inputs[3..]);
            let rows = self.graph.slice(gradients, CHANNEL, 3 * shape.channels(), attention.buckets * attention.heads);
            let products = self.times(rows, tangent);
            let of_heads = self.slopes().add_repeats(products, attention.heads);
            self.times(of_heads, unit)
        });
        let terms = terms.collect();
        self.sum(terms)
    }
}
