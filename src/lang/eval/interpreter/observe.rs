//! Writes the spec's trace, if it has one.

use super::Eval;
use crate::base::locks::locked;
use crate::graph::ir::Ir;
use crate::lang::eval::value::{Kind, Value};
use crate::lang::syntax::{Call, Span};
use crate::lang::trace::Observation;

const MAX_ENTRIES_SHOWN: usize = 12;

/// How many tensors of weights have been declared.
#[derive(Clone, Copy)]
pub struct Tally {
    slices: usize,
    stored: usize,
}

impl Eval<'_> {
    pub(super) fn tally(&self) -> Tally {
        Tally { slices: self.layout.0.len(), stored: self.weights.len() }
    }

    pub(super) fn observe(&self, name: Span, value: &Value) {
        self.note(name, || Observation { value: self.summary(value), ..Observation::default() });
    }

    /// A word that stands for itself, such as `wrap`, tells nothing.
    pub(super) fn observe_mention(&self, name: &str, span: Span, value: &Value) {
        if !matches!(value.kind, Kind::Word(word) if word == name) {
            self.observe(span, value);
        }
    }

    pub(super) fn observe_call(&self, call: &Call, first_argument: Option<&Value>, value: &Value, before: Tally) {
        self.note(call.callee.span, || {
            let input = first_argument.filter(|argument| matches!(argument.kind, Kind::Tensor(_)));
            let slices = self.layout.0.iter().skip(before.slices);
            let learned = self.weights.iter().skip(before.stored).filter(|weight| weight.learned);
            Observation {
                input: input.map(|input| self.summary(input)),
                value: self.summary(value),
                theta: slices.map(|slice| (slice.name.clone(), slice.shape.clone())).collect(),
                learned: learned.map(|weight| (weight.name.clone(), weight.shape.clone())).collect(),
            }
        });
    }

    fn note(&self, name: Span, observe: impl FnOnce() -> Observation) {
        if let Some(trace) = self.spec.trace.as_ref().filter(|_| name.file == 0) {
            locked(trace).note(name, observe);
        }
    }

    fn summary(&self, value: &Value) -> String {
        let is_plain = |entry: &Value| !matches!(entry.kind, Kind::List(_) | Kind::Tensor(_));
        match &value.kind {
            Kind::Tensor(node) => self.describe(self.graph.shape(*node)),
            Kind::List(entries) if entries.len() > MAX_ENTRIES_SHOWN || !entries.iter().all(is_plain) => {
                value.describe()
            }
            _ => format!("`{}`", value.text()),
        }
    }
}
