//! Assigns the graph's nodes to kernels.
//!
//! Each convolution, attention, contraction, transform or solve anchors a kernel. Around the anchors:
//! - local operations (arithmetic, activations, masks, slices, concatenations, rearrangements) are not stored, but
//!   evaluated by each kernel that reads them, unless that would cost more than storing;
//! - arithmetic that alone reads an anchor's result is applied before that result is stored;
//! - statistics over whole frames are gathered by the kernel that stores their input.

use std::cell::RefCell;
use std::collections::HashMap;

use itertools::Itertools;
use luminal::prelude::{Compiler, Graph, ToIdsMut};

use super::Output;
use super::ir::{Ir, NodeId};
use super::op::{Op, Statistic};
use super::plan::{Expr, Gather, Kernel, Place, Plan, Store, Stored, TensorId, Term, Work};

/// Expressions past this many terms are stored, which bounds both generated code and recomputation.
const MAX_TERMS: usize = 48;
/// Bounds the code generated for one kernel.
const MAX_STATISTICS: usize = 8;
/// How many of the latest kernels a statistic may join. One further back would keep its result alive for long.
const SIBLINGS: usize = 8;

pub struct Fuse<'a>(pub &'a RefCell<Plan>);

impl Compiler for Fuse<'_> {
    fn compile<T: ToIdsMut>(&self, graph: &mut Graph, _: T) {
        let mut fuser = Fuser {
            graph,
            plan: Plan::default(),
            values: HashMap::new(),
            open: HashMap::new(),
            writers: HashMap::new(),
            sealed: 0,
        };
        for id in graph.order() {
            fuser.visit(id);
        }
        self.0.replace(fuser.plan);
    }
}

struct Fuser<'a> {
    graph: &'a Graph,
    plan: Plan,
    /// How a consumer gets each node's values.
    values: HashMap<NodeId, Expr>,
    /// Kernels whose result so far is this node, and which may yet take in its one consumer.
    open: HashMap<NodeId, (Kernel, Expr)>,
    /// The index of the kernel that writes each tensor.
    writers: HashMap<TensorId, usize>,
    /// Kernels that take on no more work: the forward pass, once it is whole, runs before there is a cotangent.
    sealed: usize,
}

impl Fuser<'_> {
    fn visit(&mut self, id: NodeId) {
        let (node, inputs) = (self.graph.node(id), self.graph.inputs(id));
        let work = match &node.op {
            &Op::Input { port, offset } => return self.source(id, Place::Input { port, offset }),
            Op::Weight(index) => return self.source(id, Place::Weight(*index)),
            Op::Table(values) => return self.source(id, Place::Table(values.clone())),
            Op::Reduce(statistic) => return self.gather(id, *statistic, inputs[0]),
            Op::Conv(conv) => {
                Work::Conv { conv: *conv, input: self.value(inputs[0]), weights: self.in_memory(inputs[1]) }
            }
            Op::Correlate(conv) => {
                Work::Correlate { conv: *conv, fine: self.value(inputs[0]), coarse: self.in_memory(inputs[1]) }
            }
            Op::Fold(margins) => Work::Fold { margins: *margins, padded: self.in_memory(inputs[0]) },
            Op::Attention(attention) | Op::AttentionGradient(attention) => {
                let (operands, table) = inputs.split_at(inputs.len() - usize::from(attention.buckets > 0));
                let operands = operands.iter().map(|&operand| self.value(operand)).collect();
                Work::Attention {
                    attention: *attention,
                    operands,
                    biases: table.first().map(|&table| self.in_memory(table)),
                }
            }
            Op::Contract(contract) => {
                Work::Contract { contract: *contract, factors: [0, 1].map(|operand| self.in_memory(inputs[operand])) }
            }
            &Op::Transform(transform) => Work::Transform { transform, input: self.value(inputs[0]) },
            &Op::Solve { groups } => {
                Work::Solve { groups, matrices: self.in_memory(inputs[0]), right: self.in_memory(inputs[1]) }
            }
            // Each lane gathers its own cell, so there must be a tensor to gather from.
            Op::Rearrange(_) => {
                self.in_memory(inputs[0]);
                return self.apply(id, &inputs);
            }
            local => {
                debug_assert!(local.is_local());
                return self.apply(id, &inputs);
            }
        };
        let flops = node.op.flops(self.graph.shape(inputs[0]), node.shape);
        self.extend(id, Kernel { flops, ..self.kernel(id, work) }, Expr { shape: node.shape, term: Term::Computed });
    }

    fn source(&mut self, id: NodeId, place: Place) {
        self.store(id, place);
    }

    fn kernel(&self, id: NodeId, work: Work) -> Kernel {
        let node = self.graph.node(id);
        Kernel {
            name: node.name.clone(),
            shape: node.shape,
            work,
            result: None,
            statistics: vec![],
            flops: 0,
            folds: None,
        }
    }

    fn apply(&mut self, id: NodeId, inputs: &[NodeId]) {
        let host = inputs.iter().rev().find_map(|input| self.open.remove_entry(input));
        let operands = inputs.iter().map(|input| match &host {
            Some((result, (_, value))) if result == input => value.clone(),
            _ => self.value(*input),
        });
        let operands = operands.collect();
        let node = self.graph.node(id);
        let value = Expr { shape: node.shape, term: Term::Apply(node.op.clone(), operands) };
        match host {
            Some((_, (kernel, _))) => self.extend(id, kernel, value),
            None if self.is_worth_storing(id, &value) => _ = self.close(id, self.kernel(id, Work::Map), value),
            None => _ = self.values.insert(id, value),
        }
    }

    fn is_worth_storing(&self, id: NodeId, value: &Expr) -> bool {
        let consumers = self.graph.consumers(id);
        let full_reads = value.loads().unique().filter(|&tensor| self.plan.tensors[tensor].shape == value.shape);
        let is_stretched = |&consumer: &NodeId| {
            let node = self.graph.node(consumer);
            matches!(node.op, Op::Binary(_) | Op::Phi(_) | Op::Broadcast | Op::Tile) && node.shape != value.shape
        };
        let has_phi = value.walk().any(|part| matches!(part.term, Term::Apply(Op::Phi(_), _)));
        consumers.is_empty()
            || value.walk().count() > MAX_TERMS
            || consumers.len() > 1 && (has_phi || full_reads.count() > 1)
            || value.is_costly() && consumers.iter().any(is_stretched)
    }

    /// Makes `value` the result of `kernel`, and leaves the kernel open if its consumer can join it.
    fn extend(&mut self, id: NodeId, kernel: Kernel, value: Expr) {
        let can_join = |consumer: NodeId| {
            let node = self.graph.node(consumer);
            match kernel.work {
                // One adds up in place, and the other has no channels and cells, so neither can apply arithmetic.
                Work::Correlate { .. } | Work::Contract { .. } => node.op.is_sink(),
                _ => {
                    (matches!(node.op, Op::Unary(_) | Op::Binary(_)) || node.op.is_sink()) && node.shape == value.shape
                }
            }
        };
        let has_room = value.walk().count() < MAX_TERMS;
        match self.graph.consumers(id)[..] {
            [consumer] if has_room && can_join(consumer) => _ = self.open.insert(id, (kernel, value)),
            _ => _ = self.close(id, kernel, value),
        }
    }

    fn close(&mut self, id: NodeId, kernel: Kernel, value: Expr) -> TensorId {
        let to = match self.graph.node(id).op {
            Op::Output(port) => self.store(id, Place::Output(port)),
            Op::Accumulate { offset } => self.store(id, Place::Sum { offset }),
            _ => self.store(id, Place::Workspace { offset: 0 }),
        };
        if !matches!(self.plan.tensors[to].place, Place::Output(_)) {
            self.plan.tensors[to].name = kernel.name.clone();
        }
        self.writers.insert(to, self.plan.kernels.len());
        self.plan.kernels.push(Kernel { result: Some(Store { value, to }), ..kernel });
        if self.plan.tensors[to].place == Place::Output(Output::Result) {
            self.sealed = self.plan.kernels.len();
        }
        to
    }

    fn store(&mut self, id: NodeId, place: Place) -> TensorId {
        let (node, tensor) = (self.graph.node(id), self.plan.tensors.len());
        self.plan.tensors.push(Stored { name: node.name.clone(), shape: node.shape, place });
        self.values.insert(id, Expr { shape: node.shape, term: Term::Load(tensor) });
        tensor
    }

    fn value(&mut self, id: NodeId) -> Expr {
        if let Some((kernel, value)) = self.open.remove(&id) {
            self.close(id, kernel, value);
        }
        self.values[&id].clone()
    }

    fn in_memory(&mut self, id: NodeId) -> TensorId {
        let value = self.value(id);
        match value.term {
            Term::Load(tensor) => tensor,
            _ => self.close(id, self.kernel(id, Work::Map), value),
        }
    }

    fn gather(&mut self, id: NodeId, statistic: Statistic, input: NodeId) {
        let of = self.value(input);
        let shape = self.graph.shape(id);
        let whole_frames = shape.cells() == 1;
        let producer = of.loads().filter_map(|tensor| self.writers.get(&tensor).copied()).max();
        let siblings = (producer.unwrap_or(0)..self.plan.kernels.len()).rev().take(SIBLINGS);
        let can_host = |&index: &usize| {
            let kernel = &self.plan.kernels[index];
            let suits = match (&kernel.work, &kernel.result) {
                (Work::Reduce, _) => {
                    let first = &kernel.statistics[0];
                    first.of == of && self.plan.tensors[first.to].shape == shape
                }
                (Work::Map, None) => whole_frames,
                (Work::Conv { .. }, _) if kernel.shape.positions() == 1 => false,
                (Work::Map | Work::Conv { .. } | Work::Fold { .. }, Some(store)) => {
                    whole_frames && Some(index) == producer && reads_in_place(&of, store.to)
                }
                _ => false,
            };
            let needs_its_statistics = of.loads().any(|read| kernel.statistics.iter().any(|gather| gather.to == read));
            suits && kernel.shape == of.shape && kernel.statistics.len() < MAX_STATISTICS && !needs_its_statistics
        };
        let host =
            producer.into_iter().chain(siblings).filter(|&index| index >= self.sealed).find(can_host).unwrap_or_else(
                || {
                    let kernel = self.kernel(input, if whole_frames { Work::Map } else { Work::Reduce });
                    self.plan.kernels.push(kernel);
                    self.plan.kernels.len() - 1
                },
            );
        let to = self.store(id, Place::Workspace { offset: 0 });
        self.plan.tensors[to].name = format!("{}.{}", self.plan.tensors[to].name, statistic.name()).into();
        self.writers.insert(to, host);
        self.plan.kernels[host].statistics.push(Gather { statistic, of, to });
    }
}

/// Whether each value of `expr` reads `tensor` only at its own position, which its tile has just written.
fn reads_in_place(expr: &Expr, tensor: TensorId) -> bool {
    let moves = |part: &&Expr| matches!(&part.term, Term::Apply(op, _) if op.moves_values());
    !expr.walk().filter(moves).any(|part| part.loads().contains(&tensor))
}
