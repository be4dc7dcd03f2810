//! How far an operator reads from each cell, which is the sparsity of its Jacobian.

use std::collections::HashMap;

use luminal::prelude::Graph;

use crate::base::domain::Domain;
use crate::graph::Input;
use crate::graph::ir::{Ir, NodeId};
use crate::graph::op::{Op, Padding};
use crate::graph::shape::SPACE;

/// Along one axis, in either direction. It may overstate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    pub cells: usize,
    /// Whether the two ends are neighbours. That follows from the padding, which a spec may choose against the domain.
    pub wraps: bool,
}

impl Reach {
    const NONE: Reach = Reach { cells: 0, wraps: false };
    const ALL: Reach = Reach { cells: usize::MAX, wraps: false };

    /// Of the graph's result into the state, for each axis of `domain`.
    pub fn of(graph: &Graph, domain: &Domain) -> Vec<Reach> {
        let along = |(&len, axis): (&usize, usize)| {
            let reach = along(graph, axis);
            Reach { cells: reach.cells.min(len - 1), ..reach }
        };
        domain.grid.iter().zip(SPACE + 3 - domain.rank()..).map(along).collect()
    }

    fn or(self, other: Reach) -> Reach {
        Reach { cells: self.cells.max(other.cells), wraps: self.wraps || other.wraps }
    }

    fn then(self, other: Reach) -> Reach {
        Reach { cells: self.cells.saturating_add(other.cells), ..self.or(other) }
    }
}

fn along(graph: &Graph, axis: usize) -> Reach {
    // A node that has none does not depend on the state.
    let mut reaches = HashMap::new();
    let mut of_result = Reach::NONE;
    for id in graph.order() {
        let inputs = graph.inputs(id).into_iter().enumerate();
        let through =
            inputs.filter_map(|(index, input)| Some(step(graph, id, index, axis).then(*reaches.get(&input)?)));
        match (&graph.node(id).op, through.reduce(Reach::or)) {
            (Op::Input { port: Input::State, .. }, _) => _ = reaches.insert(id, Reach::NONE),
            (Op::Output(_), Some(reach)) => of_result = of_result.or(reach),
            (_, Some(reach)) => _ = reaches.insert(id, reach),
            (_, None) => {}
        }
    }
    of_result
}

/// Of `id` into its input number `index`.
fn step(graph: &Graph, id: NodeId, index: usize, axis: usize) -> Reach {
    let node = graph.node(id);
    if graph.shape(graph.inputs(id)[index])[axis] != node.shape[axis] {
        return Reach::ALL;
    }
    match &node.op {
        Op::Conv(conv) if index == 0 && conv.axes[axis - SPACE].stride == 1 => {
            let taps = conv.axes[axis - SPACE];
            // A cell that mirrors or repeats another lies no nearer than that one.
            Reach { cells: taps.overhang(), wraps: taps.padding == Padding::Wrap && taps.overhang() > 0 }
        }
        Op::Attention(attention) if index < 3 && !attention.mixes(axis) => Reach::NONE,
        Op::Transform(transform) if transform.axis != axis => Reach::NONE,
        Op::Slice { axis: own, .. } | Op::Concat { axis: own } if *own == axis => Reach::ALL,
        Op::Rearrange(_) => Reach::ALL,
        Op::Reduce(_) => Reach::NONE,
        op if op.is_local() => Reach::NONE,
        _ => Reach::ALL,
    }
}

#[test]
fn reach_adds_up_through_layers_and_is_whole_where_an_axis_is_mixed() {
    use itertools::Itertools;

    use crate::testing::{domain, spec};
    let domain = domain(&[20, 30], 2, "pw").with_constants(1).unwrap();
    let of = |body: &str| {
        let operator = spec(&format!("operator(u) {{ {body} }}")).operator(&domain).unwrap();
        let reach = Reach::of(&operator.network.lower(None).unwrap().network.graph, &domain);
        reach.iter().map(|axis| format!("{}{}", axis.cells, if axis.wraps { " wraps" } else { "" })).join(", ")
    };
    assert_eq!(of("u * mean(u, channel) |> linear(4) |> layer_norm |> linear(fields)"), "0, 0");
    assert_eq!(of("(u |> conv(3) |> tanh |> conv(fields, dilation: 2)) + conv(u, fields, 5)"), "3 wraps, 3");
    assert_eq!(of("conv(u, fields, 4, padding: wrap)"), "2 wraps, 2 wraps");
    assert_eq!(of("u * (u |> faces |> conv(1, 7) |> mean(space))"), "0, 0");
    assert_eq!(of("conv(u, fields, padding: edge) * mean(u, space[1])"), "1, 29");
    assert_eq!(of("attention(u, space[0])"), "19, 0");
    assert_eq!(of("attend_windows(u, u, u, [1, 5])"), "0, 29");
    for whole in [
        "roll(u, space, 1)",
        "group_norm(u, 1)",
        "spectral_conv(u, fields, 2)",
        "u |> conv(2, 2, 2) |> conv_transpose(2, 2, 2)",
    ] {
        assert_eq!(of(whole), "19, 29", "{whole}");
    }
}
