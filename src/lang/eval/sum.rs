//! A weighted sum of copies of the operator, each with a θ of its own. It is one right-hand side, so no error comes of
//! splitting it, and the copies share all that does not depend on θ.

use std::collections::HashMap;

use itertools::Itertools;

use super::interpreter::Eval;
use crate::graph::Input;
use crate::graph::ir::{Ir, NodeId};
use crate::graph::modes::{ComplexArithmetic, is_zero};
use crate::graph::op::Op;
use crate::graph::shape::Shape;
use crate::graph::substitute::substitute;
use crate::graph::weights::{Depends, Slice};
use crate::lang::Spec;

impl Eval<'_> {
    /// Replaces each of `roots` by its sum, and the layout by that of the sum.
    pub fn sum_copies(&mut self, roots: Vec<&mut NodeId>) {
        let parts = self.spec.parts;
        let len = self.layout.len();
        let graph = &mut *self.graph;
        let offset_of = |id: NodeId| match graph.node(id).op {
            Op::Input { port: Input::Theta, offset } => Some((id, offset)),
            _ => None,
        };
        let reads = graph.order().into_iter().filter_map(offset_of).collect_vec();
        let theta_at = |offset| Op::Input { port: Input::Theta, offset };
        let mut sums = vec![graph.number(0.0); roots.len()];
        for part in 0..parts {
            let mut moved = HashMap::new();
            for &(id, offset) in reads.iter().filter(|_| part > 0) {
                let node = graph.node(id).clone();
                moved.insert(id, graph.push(theta_at(part * len + offset), node.shape, &[], &node.name));
            }
            let weight = graph.push(theta_at(parts * len + part), Shape::SCALAR, &[], &Spec::SUM_WEIGHTS.into());
            for (sum, root) in sums.iter_mut().zip(&roots) {
                let copy = substitute(graph, **root, moved.clone(), |_| true);
                let weighted = graph.product(weight, copy);
                *sum = graph.add_scaled(*sum, 1.0, weighted);
            }
        }
        roots.into_iter().zip(sums).filter(|(root, _)| !is_zero(graph, **root)).for_each(|(root, sum)| *root = sum);

        let of_part = |(part, slice): (usize, &Slice)| Slice {
            name: format!("part{part}.{}", slice.name),
            offset: part * len + slice.offset,
            ..slice.clone()
        };
        let name = Spec::SUM_WEIGHTS.into();
        let weights =
            Slice { name, shape: vec![parts], offset: parts * len, depends: Depends::Nothing, bound: 1.0, start: None };
        self.layout.0 = (0..parts).cartesian_product(&self.layout.0).map(of_part).chain([weights]).collect();
    }
}
