//! The `.disco` language: text to syntax tree to Luminal graph, with diagnostics. Knows nothing of devices.

mod advice;
pub mod analysis;
pub mod equation;
mod eval;
mod format;
mod modules;
mod network;
mod parse;
mod resolve;
mod search;
mod spec;
mod syntax;
mod syntax_error;
#[cfg(test)]
mod tests;
mod trace;

pub use format::format;
pub use modules::SHIPPED;
pub use network::{Architecture, Lowered, Network, Networks, OperatorNetwork, Part, PerPart, ThetaSource};
pub use spec::{Spec, StoredSpec};
