//! Cancels a transform to modes against the inverse transform that made its input, so that a chain of spectral
//! operators stays among the modes.
//!
//! The inverse gives a real field, and so drops the part of a spectrum that no real field has. The two therefore cancel
//! only if the real part of the spectrum is even in the wavenumber and its imaginary part is odd, which is proved here.

use std::collections::HashMap;

use itertools::Itertools;
use luminal::prelude::{Compiler, Graph, ToIdsMut};

use super::ir::{Ir, NodeId};
use super::modes::{Modes, Parity, is_zero};
use super::op::{Basis, Binary, Op, Transform, Unary};
use super::shape::CHANNEL;

pub struct CancelRoundTrips;

impl Compiler for CancelRoundTrips {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, mut remap: T) {
        let mut proofs = Proofs::default();
        for id in graph.order() {
            if let Some((modes, spectrum)) = round_trip(graph, id)
                && proofs.is_of_real_field(graph, &modes, spectrum)
            {
                graph.replace(id, spectrum, &mut remap);
            }
        }
    }
}

/// The transforms that end at `id` and go in one direction, from the last, and what the first one reads.
fn transforms(graph: &Graph, mut id: NodeId, transposed: bool) -> (Vec<Transform>, NodeId) {
    let mut all = vec![];
    while let Op::Transform(transform) = graph.node(id).op
        && transform.transposed == transposed
    {
        all.push(Transform { transposed: false, ..transform });
        id = graph.inputs(id)[0];
    }
    (all, id)
}

/// If `id` is [`Modes::forward`] of [`Modes::inverse`]: the spectrum that went in, with its parts end to end.
fn round_trip(graph: &Graph, id: NodeId) -> Option<(Modes, NodeId)> {
    let (forward, field) = transforms(graph, id, false);
    let modes = Modes::of_transforms(forward.iter().rev(), graph.shape(field))?;
    let (inverse, weighted) = transforms(graph, field, true);
    let (Op::Binary(Binary::Mul), &[weights, spectrum]) = (&graph.node(weighted).op, &graph.inputs(weighted)[..])
    else {
        return None;
    };
    let is_whole = graph.shape(spectrum) == graph.shape(id) && graph.shape(id).grid() == modes.shape().grid();
    let undoes = inverse.iter().rev().eq(&forward) && graph.node(weights).op == Op::Table(modes.inverse_weights());
    (is_whole && undoes).then_some((modes, spectrum))
}

/// Each node's parity, where all its channels are known to have the same.
#[derive(Default)]
struct Proofs(HashMap<NodeId, Option<Parity>>);

impl Proofs {
    fn is_of_real_field(&mut self, graph: &Graph, modes: &Modes, spectrum: NodeId) -> bool {
        !modes.is_complex() || (0..2).all(|part| self.half(graph, modes, spectrum, part))
    }

    /// Whether the real (0) or the imaginary (1) channels of a whole spectrum are as those of a real field.
    fn half(&mut self, graph: &Graph, modes: &Modes, spectrum: NodeId, part: usize) -> bool {
        let inputs = graph.inputs(spectrum);
        match graph.node(spectrum).op {
            Op::Concat { axis: CHANNEL } if graph.shape(inputs[0]) == graph.shape(inputs[1]) => {
                self.parity(graph, modes, inputs[part]).is_some_and(|own| own.is(PARTS[part]))
            }
            Op::Transform(_) => {
                let (forward, field) = transforms(graph, spectrum, false);
                forward.iter().any(|own| own.basis == Basis::Real)
                    && Modes::of_transforms(forward.iter().rev(), graph.shape(field)).as_ref() == Some(modes)
            }
            _ => false,
        }
    }

    fn parity(&mut self, graph: &Graph, modes: &Modes, id: NodeId) -> Option<Parity> {
        if let Some(&known) = self.0.get(&id) {
            return known;
        }
        // A graph may be too deep for the thread's own stack.
        let found = stacker::maybe_grow(64 << 10, 1 << 20, || self.derive(graph, modes, id));
        *self.0.entry(id).or_insert(found)
    }

    fn derive(&mut self, graph: &Graph, modes: &Modes, id: NodeId) -> Option<Parity> {
        let (node, inputs) = (graph.node(id), graph.inputs(id));
        if is_zero(graph, id) {
            return Some(Parity::ANY);
        } else if node.shape.cells() == 1 {
            return Some(Parity::EVEN);
        }
        if let Op::Slice { axis: CHANNEL, start } = node.op
            && graph.shape(inputs[0]).channels() == 2 * node.shape.channels()
            && start.is_multiple_of(node.shape.channels())
            && self.half(graph, modes, inputs[0], usize::from(start > 0))
        {
            return Some(PARTS[usize::from(start > 0)]);
        }
        if let Op::Table(values) = &node.op {
            return (node.shape == modes.shape()).then(|| modes.parity(values))?;
        } else if !node.op.is_local() || inputs.is_empty() {
            return None;
        }
        let each: Vec<Parity> = inputs.iter().map(|&input| self.parity(graph, modes, input)).collect::<Option<_>>()?;
        let known = each.iter().copied().filter(|&own| own != Parity::ANY);
        use Unary::{Abs, Cos, Neg, Sign, Sin, Tanh};
        match node.op {
            Op::Rearrange(_) => None,
            // Any other divisor is 0 at the modes that are their own opposites.
            Op::Binary(Binary::Div) if each[1] != Parity::EVEN => None,
            Op::Binary(Binary::Mul | Binary::Div) => Some(each[0].times(each[1])),
            Op::Binary(Binary::Add | Binary::Sub) | Op::Concat { .. } => {
                known.dedup().at_most_one().ok().map(|own| own.unwrap_or(Parity::ANY))
            }
            Op::Unary(Abs | Cos) => Some(Parity::EVEN),
            Op::Unary(Neg | Sign | Sin | Tanh) | Op::Broadcast | Op::Tile | Op::Regroup { .. } | Op::Slice { .. } => {
                Some(each[0])
            }
            // A function with a real series takes conjugates to conjugates.
            Op::Phi(phi) if each[0].is(Parity::EVEN) && phi.imaginary => each.get(1).copied(),
            Op::Phi(_) if each[0].is(Parity::EVEN) => Some(Parity::EVEN),
            _ => each.iter().all(|own| own.is(Parity::EVEN)).then_some(Parity::EVEN),
        }
    }
}

const PARTS: [Parity; 2] = [Parity::EVEN, Parity::ODD];
