//! Runs a spec for the sake of its shapes, as far as it will go.

use std::sync::{Arc, Mutex};

use super::Edit;
use crate::base::diagnostic::Diagnostic;
use crate::base::domain::Domain;
use crate::base::locks::locked;
use crate::lang::syntax::Span;
use crate::lang::trace::{Site, Trace};
use crate::lang::{Spec, eval};

pub struct Evaluation {
    pub domain: Domain,
    pub trace: Trace,
    pub theta: Option<ThetaSize>,
}

#[derive(Clone, Copy)]
pub struct ThetaSize {
    pub len: usize,
    /// Such as `operator(u)`.
    pub heading: Span,
    /// Whether it is that of an earlier text of the file.
    pub is_outdated: bool,
}

impl Evaluation {
    pub fn run(spec: &Spec, domain: Domain) -> (Evaluation, Vec<Diagnostic>) {
        let trace = Arc::new(Mutex::new(Trace::default()));
        let (layout, faults) = match eval::networks(&Spec { trace: Some(trace.clone()), ..spec.clone() }, &domain) {
            Ok(networks) => (Some(networks.layout), vec![]),
            // A fault in another network leaves θ as it is.
            Err(faults) => (eval::operator(spec, &domain).ok().map(|operator| operator.layout), faults),
        };
        let theta = layout.zip(operator_heading(spec));
        let theta = theta.map(|(layout, heading)| ThetaSize { len: layout.len(), heading, is_outdated: false });
        let trace = std::mem::take(&mut *locked(&trace));
        (Evaluation { domain, trace, theta }, faults)
    }

    /// Takes what it did not reach from the evaluation before `edit`.
    pub fn fill_gaps(&mut self, earlier: &Evaluation, edit: Edit) {
        if earlier.domain != self.domain {
            return;
        }
        for (span, site) in &earlier.trace.0 {
            if let Some(span) = edit.moved(*span) {
                self.trace.0.entry(span).or_insert_with(|| Site { is_outdated: true, ..site.clone() });
            }
        }
        let moved =
            |theta: ThetaSize| Some(ThetaSize { heading: edit.moved(theta.heading)?, is_outdated: true, ..theta });
        self.theta = self.theta.or(earlier.theta.and_then(moved));
    }
}

fn operator_heading(spec: &Spec) -> Option<Span> {
    let operator = spec.modules.network("operator")?;
    let last = operator.formals.last()?.name.span.end;
    Some(Span { end: last + spec.text()[last..].find(')')? + 1, ..operator.name.span })
}
