//! What evaluation met at each name in the spec's own file.

use std::collections::HashMap;

use super::syntax::Span;

/// A name in a loop or a block is met many times, and a hover has room for few.
const MAX_OBSERVATIONS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Trace(pub HashMap<Span, Site>);

#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Each is unlike the others.
    pub observations: Vec<Observation>,
    pub has_more: bool,
    /// Whether it was met only in an earlier text of the file.
    pub is_outdated: bool,
}

/// A name's value, or one call of a layer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub input: Option<String>,
    pub value: String,
    pub theta: Vec<NamedShape>,
    pub learned: Vec<NamedShape>,
}

pub type NamedShape = (String, Vec<usize>);

impl Trace {
    pub fn note(&mut self, span: Span, observe: impl FnOnce() -> Observation) {
        let site = self.0.entry(span).or_default();
        if site.has_more {
            return;
        }
        match observe() {
            known if site.observations.contains(&known) => {}
            _ if site.observations.len() == MAX_OBSERVATIONS => site.has_more = true,
            new => site.observations.push(new),
        }
    }

    /// A name's site may take in the brackets around it.
    pub fn at(&self, name: Span) -> Option<&Site> {
        self.0
            .iter()
            .filter(|(span, _)| span.contains(name))
            .min_by_key(|(_, site)| site.is_outdated)
            .map(|(_, site)| site)
    }
}
