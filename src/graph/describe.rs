//! Graphs and plans as text.

use std::collections::HashMap;
use std::fmt::Write;

use itertools::Itertools;
use luminal::prelude::Graph;

use super::Input;
use super::ir::{Ir, NodeId};
use super::op::{Among, Binary, Conv, ConvAxis, Op, Statistic, Windows};
use super::plan::{Expr, Kernel, Place, Plan, TensorId, Term, Work};
use super::rearrange::Factor;

const AXES: [&str; 5] = ["channel", "time", "z", "y", "x"];

/// One line for each node.
pub fn listing(graph: &Graph) -> String {
    let (order, numbers) = numbered(graph);
    let lines = order.iter().map(|&id| {
        let (node, inputs) = (graph.node(id), graph.inputs(id).iter().map(|i| format!(" %{}", numbers[i])).join(""));
        format!("%{} = {}{inputs} : {:?}  // {}\n", numbers[&id], operation(&node.op), node.shape, node.name)
    });
    lines.collect()
}

/// The graph in Graphviz's language.
pub fn dot(graph: &Graph, title: &str) -> String {
    let (order, numbers) = numbered(graph);
    let mut text = format!("digraph {title} {{\n  node [shape=box];\n");
    for id in order {
        let node = graph.node(id);
        let label = format!("{}\n{}\n{:?}", node.name, operation(&node.op), node.shape);
        _ = writeln!(text, "  n{} [label={label:?}];", numbers[&id]);
        for input in graph.inputs(id) {
            _ = writeln!(text, "  n{} -> n{};", numbers[&input], numbers[&id]);
        }
    }
    text + "}\n"
}

fn numbered(graph: &Graph) -> (Vec<NodeId>, HashMap<NodeId, usize>) {
    let order = graph.order();
    let numbers = order.iter().enumerate().map(|(number, &id)| (id, number)).collect();
    (order, numbers)
}

fn operation(op: &Op) -> String {
    match op {
        Op::Input { port, offset } => format!("input {port}+{offset}"),
        Op::Output(port) => format!("output {port}"),
        Op::Weight(index) => format!("weight {index}"),
        Op::Table(_) => "table".into(),
        Op::Constant(value) => format!("{value:?}"),
        Op::Faces(_) => "faces".into(),
        Op::Unary(op) => op.name(),
        Op::Binary(op) => format!("{op:?}").to_lowercase(),
        Op::Phi(phi) => {
            let part = if phi.imaginary { "imaginary_" } else { "" };
            format!("{part}phi{}{}", phi.order, if phi.slope { "_slope" } else { "" })
        }
        Op::Regroup { groups } => format!("regroup[{groups}]"),
        Op::Rearrange(rearrangement) => {
            let moved =
                rearrangement.factors.iter().filter_map(|&Factor { len, places: [from, to], shift }| match shift {
                    0 => (from.axis != to.axis).then(|| format!("{len} of {} to {}", AXES[from.axis], AXES[to.axis])),
                    _ => Some(format!("{} from {shift}", AXES[from.axis])),
                });
            format!("rearrange[{}]", moved.format(", "))
        }
        Op::Broadcast => "broadcast".into(),
        Op::Tile => "tile".into(),
        Op::Slice { axis, start } => format!("slice[{} from {start}]", AXES[*axis]),
        Op::Concat { .. } => "concat".into(),
        Op::Reduce(statistic) => statistic.name().into(),
        Op::Conv(conv) => convolution(conv),
        Op::Attention(attention) => format!("attention[{}, {} heads]", among(attention.among), attention.heads),
        Op::Contract(_) => "contract".into(),
        Op::Transform(transform) => {
            let basis = format!("{:?}", transform.basis).to_lowercase();
            let transposed = if transform.transposed { "_transpose" } else { "" };
            format!("transform{transposed}[{basis}, {}]", AXES[transform.axis])
        }
        Op::Solve { groups } => format!("solve[{groups} groups]"),
        Op::Correlate(conv) => format!("weights_of_{}", convolution(conv)),
        Op::Fold(_) => "fold".into(),
        Op::AttentionGradient(attention) => format!("gradient_of_{}", operation(&Op::Attention(*attention))),
        Op::Accumulate { .. } => "accumulate".into(),
    }
}

fn among(among: Among) -> String {
    match among {
        Among::Lines(axis) => AXES[axis].into(),
        Among::Windows(Windows { size, shift, .. }) => {
            let shifted = if shift == [0; 3] { "" } else { "shifted " };
            format!("{shifted}windows of {}", size.iter().skip_while(|&&len| len == 1).join("x"))
        }
    }
}

fn convolution(conv: &Conv) -> String {
    if conv.is_pointwise() && conv.groups == 1 {
        return "linear".into();
    }
    let axes = conv.axes.iter().skip_while(|axis| axis.kernel == 1 && axis.stride == 1).collect_vec();
    let each = |size: fn(&ConvAxis) -> usize| axes.iter().map(|axis| size(axis)).join("x");
    let mut parts = vec![if axes.is_empty() { "1".into() } else { each(|axis| axis.kernel) }];
    if conv.is_strided() {
        parts.push(format!("stride {}", each(|axis| axis.stride)));
    }
    if axes.iter().any(|axis| axis.dilation > 1) {
        parts.push(format!("dilation {}", each(|axis| axis.dilation)));
    }
    if conv.groups > 1 {
        parts.push(format!("{} groups", conv.groups));
    }
    if axes.iter().any(|axis| axis.overhang() > 0) {
        parts.push(axes.iter().map(|axis| format!("{:?}", axis.padding).to_lowercase()).dedup().join("/"));
    }
    format!("conv{}[{}]", if conv.transposed { "_transpose" } else { "" }, parts.join(", "))
}

/// All that `kernel` does, as one formula.
pub fn formula(plan: &Plan, kernel: &Kernel) -> String {
    let writer = Formula { plan, kernel };
    let result = kernel.result.iter().map(|store| writer.expr(&store.value, false));
    let statistics = kernel.statistics.iter().chunk_by(|gather| &gather.of);
    let statistics = statistics.into_iter().map(|(of, gathers)| {
        let names = gathers.map(|gather| gather.statistic.name()).join(", ");
        match (&of.term, &kernel.result) {
            (Term::Load(tensor), Some(store)) if *tensor == store.to => format!("its {names}"),
            _ => format!("{names} of {}", writer.expr(of, false)),
        }
    });
    result.chain(statistics).join("; ").replace("mean, inverse_deviation", "moments")
}

struct Formula<'a> {
    plan: &'a Plan,
    kernel: &'a Kernel,
}

impl Formula<'_> {
    fn tensor(&self, tensor: TensorId) -> String {
        let stored = &self.plan.tensors[tensor];
        match stored.place {
            Place::Input { port: Input::Theta, .. } => format!("θ.{}", stored.name),
            _ => stored.name.to_string(),
        }
    }

    fn list(&self, operands: &[Expr]) -> String {
        operands.iter().map(|operand| self.expr(operand, false)).join(", ")
    }

    fn expr(&self, expr: &Expr, is_operand: bool) -> String {
        if let Some(input) = self.normalised(expr) {
            return format!("norm({})", self.expr(input, false));
        }
        match &expr.term {
            Term::Load(tensor) => self.tensor(*tensor),
            Term::Computed => self.work(),
            Term::Apply(Op::Output(_) | Op::Broadcast, operands) => self.expr(&operands[0], is_operand),
            Term::Apply(Op::Binary(op), operands) if op.is_infix() => {
                let text = operands.iter().map(|operand| self.expr(operand, true)).join(&format!(" {} ", op.symbol()));
                if is_operand { format!("({text})") } else { text }
            }
            Term::Apply(op, operands) if operands.is_empty() => operation(op),
            Term::Apply(op, operands) => format!("{}({})", operation(op), self.list(operands)),
        }
    }

    fn work(&self) -> String {
        match &self.kernel.work {
            Work::Conv { conv, input, .. } => {
                let convolved = format!("{}({})", convolution(conv), self.expr(input, false));
                if self.kernel.folds.is_some() { format!("fold({convolved})") } else { convolved }
            }
            Work::Correlate { conv, fine, coarse } => {
                format!("{}({}, {})", operation(&Op::Correlate(*conv)), self.expr(fine, false), self.tensor(*coarse))
            }
            Work::Fold { padded, .. } => format!("fold({})", self.tensor(*padded)),
            Work::Attention { attention, operands, .. } => {
                let op = if operands.len() == 3 { Op::Attention } else { Op::AttentionGradient };
                format!("{}({})", operation(&op(*attention)), self.list(operands))
            }
            Work::Contract { factors, .. } => format!("contract({})", factors.map(|f| self.tensor(f)).join(", ")),
            Work::Transform { transform, input } => {
                format!("{}({})", operation(&Op::Transform(*transform)), self.expr(input, false))
            }
            Work::Solve { matrices, right, .. } => {
                format!("solve({}, {})", self.tensor(*matrices), self.tensor(*right))
            }
            Work::Map | Work::Reduce => String::new(),
        }
    }

    /// The `x` of `(x - mean) * inverse_deviation`.
    fn normalised<'e>(&self, expr: &'e Expr) -> Option<&'e Expr> {
        let Term::Apply(Op::Binary(Binary::Mul), factors) = &expr.term else { return None };
        let (Term::Apply(Op::Binary(Binary::Sub), terms), Term::Load(scale)) = (&factors[0].term, &factors[1].term)
        else {
            return None;
        };
        let mut gathers = self.plan.kernels.iter().flat_map(|kernel| &kernel.statistics);
        let gather = gathers.find(|gather| gather.to == *scale)?;
        matches!(gather.statistic, Statistic::InverseDeviation { .. }).then_some(&terms[0])
    }
}
