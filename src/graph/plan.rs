//! The fusion plan: what each kernel computes and where each stored tensor lives.
//! It is the same for every device; a back end chooses only the tiling.

use std::collections::HashMap;
use std::sync::Arc;

use super::op::{Attention, Contract, Conv, Margin, Number, Op, Statistic, Transform};
use super::shape::Shape;
use super::{Input, Output};

/// An index into [`Plan::tensors`].
pub type TensorId = usize;

#[derive(Debug, Default)]
pub struct Plan {
    pub tensors: Vec<Stored>,
    /// In the order they run.
    pub kernels: Vec<Kernel>,
    /// Values of working memory that one sample needs.
    pub workspace: usize,
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub name: Arc<str>,
    pub shape: Shape,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Input {
        port: Input,
        offset: usize,
    },
    Output(Output),
    /// Added to, among the sums.
    Sum {
        offset: usize,
    },
    Weight(usize),
    Table(Arc<[Number]>),
    Workspace {
        offset: usize,
    },
}

/// A tensor that is never stored: a kernel computes each value where it needs it.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub shape: Shape,
    pub term: Term,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Load(TensorId),
    /// What the kernel's [`Work`] computed for this position.
    Computed,
    /// An operation for which [`Op::is_local`] holds.
    Apply(Op, Vec<Expr>),
}

impl Expr {
    pub fn operands(&self) -> &[Expr] {
        match &self.term {
            Term::Apply(_, operands) => operands,
            _ => &[],
        }
    }

    /// This expression and all below it, parents first.
    pub fn walk(&self) -> impl Iterator<Item = &Expr> {
        let mut stack = vec![self];
        std::iter::from_fn(move || stack.pop().inspect(|expr| stack.extend(expr.operands().iter().rev())))
    }

    pub fn loads(&self) -> impl Iterator<Item = TensorId> {
        self.walk().filter_map(|expr| match expr.term {
            Term::Load(tensor) => Some(tensor),
            _ => None,
        })
    }

    /// Whether evaluating it takes more than a few cheap instructions.
    pub fn is_costly(&self) -> bool {
        use super::op::{Binary::Div, Unary::Neg};
        self.walk().any(|expr| match &expr.term {
            Term::Apply(Op::Unary(op), _) => *op != Neg,
            Term::Apply(op, _) => matches!(op, Op::Binary(Div) | Op::Phi(_) | Op::Rearrange(_)),
            _ => false,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: Arc<str>,
    /// The positions that the kernel visits: the shape of its result and of what its statistics read.
    pub shape: Shape,
    pub work: Work,
    pub result: Option<Store>,
    /// Gathered from each tile of the result as it is made.
    pub statistics: Vec<Gather>,
    pub flops: u64,
    /// A convolution that has taken in the [`Work::Fold`] after it. See `folds.rs`.
    pub folds: Option<[Margin; 3]>,
}

#[derive(Clone, Debug)]
pub enum Work {
    /// Nothing beyond the result's expression, and statistics over whole frames.
    Map,
    /// Statistics of one expression that keep some of its space axes.
    Reduce,
    Conv {
        conv: Conv,
        input: Expr,
        weights: TensorId,
    },
    Correlate {
        conv: Conv,
        fine: Expr,
        coarse: TensorId,
    },
    Fold {
        margins: [Margin; 3],
        padded: TensorId,
    },
    /// Of queries, keys and values; with a cotangent as a fourth operand, its gradient.
    Attention {
        attention: Attention,
        operands: Vec<Expr>,
        biases: Option<TensorId>,
    },
    Contract {
        contract: Contract,
        factors: [TensorId; 2],
    },
    Transform {
        transform: Transform,
        input: Expr,
    },
    Solve {
        groups: usize,
        matrices: TensorId,
        right: TensorId,
    },
}

#[derive(Clone, Debug)]
pub struct Store {
    pub value: Expr,
    pub to: TensorId,
}

#[derive(Clone, Debug)]
pub struct Gather {
    pub statistic: Statistic,
    pub of: Expr,
    pub to: TensorId,
}

impl Kernel {
    /// The same work on other tensors, where `renames` has any.
    pub fn renamed(&self, renames: &HashMap<TensorId, TensorId>) -> Kernel {
        let mut kernel = self.clone();
        let (mut exprs, mut tensors): (Vec<&mut Expr>, Vec<&mut TensorId>) = match &mut kernel.work {
            Work::Map | Work::Reduce => (vec![], vec![]),
            Work::Conv { input, weights, .. } => (vec![input], vec![weights]),
            Work::Correlate { fine, coarse, .. } => (vec![fine], vec![coarse]),
            Work::Fold { padded, .. } => (vec![], vec![padded]),
            Work::Attention { operands, biases, .. } => (operands.iter_mut().collect(), biases.iter_mut().collect()),
            Work::Contract { factors, .. } => (vec![], factors.iter_mut().collect()),
            Work::Transform { input, .. } => (vec![input], vec![]),
            Work::Solve { matrices, right, .. } => (vec![], vec![matrices, right]),
        };
        let stores = kernel.result.iter_mut().map(|Store { value, to }| (value, to));
        for (expr, to) in stores.chain(kernel.statistics.iter_mut().map(|Gather { of, to, .. }| (of, to))) {
            exprs.push(expr);
            tensors.push(to);
        }
        while let Some(expr) = exprs.pop() {
            match &mut expr.term {
                Term::Load(tensor) => tensors.push(tensor),
                Term::Apply(_, operands) => exprs.extend(operands),
                Term::Computed => {}
            }
        }
        tensors.into_iter().for_each(|tensor| *tensor = renames.get(tensor).copied().unwrap_or(*tensor));
        kernel
    }

    /// All that it evaluates.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let inputs = match &self.work {
            Work::Conv { input, .. } | Work::Correlate { fine: input, .. } | Work::Transform { input, .. } => {
                std::slice::from_ref(input)
            }
            Work::Attention { operands, .. } => operands,
            Work::Map | Work::Reduce | Work::Fold { .. } | Work::Contract { .. } | Work::Solve { .. } => &[],
        };
        let result = self.result.iter().map(|store| &store.value);
        inputs.iter().chain(result).chain(self.statistics.iter().map(|gather| &gather.of))
    }

    pub fn writes(&self) -> impl Iterator<Item = TensorId> {
        self.result.iter().map(|store| store.to).chain(self.statistics.iter().map(|gather| gather.to))
    }

    /// Every tensor that the kernel touches, with repeats.
    pub fn tensors(&self) -> Vec<TensorId> {
        let mut tensors: Vec<TensorId> = match &self.work {
            Work::Map | Work::Reduce => vec![],
            Work::Conv { input, weights, .. } => input.loads().chain([*weights]).collect(),
            Work::Correlate { fine, coarse, .. } => fine.loads().chain([*coarse]).collect(),
            Work::Fold { padded, .. } => vec![*padded],
            Work::Attention { operands, biases, .. } => operands.iter().flat_map(Expr::loads).chain(*biases).collect(),
            Work::Contract { factors, .. } => factors.to_vec(),
            Work::Transform { input, .. } => input.loads().collect(),
            Work::Solve { matrices, right, .. } => vec![*matrices, *right],
        };
        tensors.extend(self.result.iter().flat_map(|store| store.value.loads()));
        tensors.extend(self.statistics.iter().flat_map(|gather| gather.of.loads()));
        tensors.extend(self.writes());
        tensors
    }
}

impl Plan {
    /// The kernels up to the one that writes the result. The rest are the backward pass.
    pub fn forward_kernels(&self) -> usize {
        let is_result = |tensor: TensorId| self.tensors[tensor].place == Place::Output(Output::Result);
        self.kernels.iter().position(|kernel| kernel.writes().any(is_result)).map_or(0, |last| last + 1)
    }

    /// Whether a kernel adds its result to the sums.
    pub fn accumulates(&self, kernel: &Kernel) -> bool {
        kernel.result.iter().any(|store| matches!(self.tensors[store.to].place, Place::Sum { .. }))
    }

    /// It does not if the result is the same for any value of the input that it is differentiated by.
    pub fn writes_gradient(&self) -> bool {
        self.tensors.iter().any(|tensor| tensor.place == Place::Output(Output::Gradient))
    }

    pub fn result_len(&self) -> usize {
        let result = self.tensors.iter().find(|tensor| tensor.place == Place::Output(Output::Result));
        result.map_or(0, |tensor| tensor.shape.len())
    }

    pub fn flops(&self) -> u64 {
        self.kernels.iter().fold(0, |flops, kernel| kernel.flops.saturating_add(flops))
    }
}
