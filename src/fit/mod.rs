//! Fits θ to frames: an equation from nothing, a sum of known operators, or a discovered operator from where it is.
//! docs/equations.md has the method.

mod adapter;
mod basis;
mod compose;
mod discovery;
mod guess;
mod newton;
mod noise;
mod profile;
mod recording;
mod refine;
mod schedule;
mod shooting;
mod starts;
mod subsets;
#[cfg(test)]
mod tests;
mod trial;
mod weak;

pub use adapter::attach_adapter;
pub use discovery::{Discovery, HeldBack, Rival, STAGES, discover};
pub use recording::Run;
