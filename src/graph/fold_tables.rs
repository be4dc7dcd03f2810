//! Does the arithmetic on tables at compile time, such as that which makes a filter of the wavenumbers.

use itertools::Itertools;
use luminal::prelude::{Compiler, Graph, ToIdsMut};

use super::ir::{Ir, NodeId};
use super::op::{Binary, Number, Op, Unary};

/// Each result takes room in the program and in its exports, so those of large grids are left to the kernels.
const MAX_VALUES: usize = 16 << 10;

pub struct FoldTables;

impl Compiler for FoldTables {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, mut remap: T) {
        for id in graph.order() {
            if let Some(values) = folded(graph, id) {
                let node = graph.node(id).clone();
                let table = graph.push(Op::Table(values.into()), node.shape, &[], &node.name);
                graph.replace(id, table, &mut remap);
            }
        }
    }
}

fn folded(graph: &Graph, id: NodeId) -> Option<Vec<Number>> {
    let (node, inputs) = (graph.node(id), graph.inputs(id));
    let known = |&input: &NodeId| match &graph.node(input).op {
        Op::Table(values) if graph.shape(input) == node.shape => Some(&values[..]),
        Op::Constant(value) => Some(std::slice::from_ref(value)),
        _ => None,
    };
    let operands: Vec<_> = inputs.iter().map(known).collect::<Option<_>>()?;
    let len = operands.iter().map(|values| values.len()).max().filter(|len| (2..=MAX_VALUES).contains(len))?;
    let at = |operand: usize, index: usize| operands[operand][index.min(operands[operand].len() - 1)].get();
    let value = |index: usize| match node.op {
        Op::Unary(op) => unary(op, at(0, index)),
        Op::Binary(op) => Some(binary(op, at(0, index), at(1, index))),
        _ => None,
    };
    (0..len).map(|index| value(index).map(Number::new).ok_or(())).try_collect().ok()
}

/// By `libm`, whose results are the same on every machine.
fn unary(op: Unary, x: f32) -> Option<f32> {
    Some(match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => flushed(libm::expf(x)),
        Unary::Log => libm::logf(x),
        Unary::Sin => libm::sinf(x),
        Unary::Cos => libm::cosf(x),
        Unary::Tanh => libm::tanhf(x),
        Unary::Sigmoid | Unary::Gelu | Unary::Sign | Unary::GeluSlope => return None,
    })
}

/// As in the kernels, where subnormal factors are slow.
fn flushed(x: f32) -> f32 {
    if x.is_subnormal() { 0.0 } else { x }
}

fn binary(op: Binary, a: f32, b: f32) -> f32 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Max if a < b => b,
        Binary::Min if b < a => b,
        Binary::Max | Binary::Min => a,
    }
}
