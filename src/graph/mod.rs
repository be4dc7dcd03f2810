//! The tensor IR: a Luminal graph of coarse operations that describes one sample, and the passes
//! that turn it into a plan of fused kernels. Knows nothing of syntax or devices.

mod buffers;
pub mod describe;
mod fuse;
pub mod ir;
pub mod op;
pub mod plan;
pub mod primitives;
pub mod shape;
mod simplify;
#[cfg(test)]
mod tests;
pub mod weights;

use std::cell::RefCell;

use luminal::prelude::Graph;

use crate::{Error, Result};
use plan::Plan;

/// The input slots of every network: what it acts on, θ, and the time.
pub const ARGUMENT: usize = 0;
pub const THETA: usize = 1;
pub const CLOCK: usize = 2;

/// The most values in one stored tensor. Luminal counts in 32 bits.
pub const MAX_STORED_VALUES: usize = i32::MAX as usize;

/// Runs every pass, in order. `graph` is left simplified.
pub fn lower(graph: &mut Graph) -> Result<Plan> {
    let plan = RefCell::new(Plan::default());
    let passes = (
        simplify::SkipLoneAttention,
        simplify::MergeDuplicates,
        simplify::RemoveUnused,
        simplify::ComposeLinear,
        simplify::RemoveUnused,
        fuse::Fuse(&plan),
        buffers::PlanBuffers(&plan),
    );
    graph.compile(passes, ());
    let plan = plan.into_inner();
    match plan.tensors.iter().find(|tensor| tensor.shape.len() > MAX_STORED_VALUES) {
        Some(tensor) => Err(Error::Limit(format!(
            "`{}` would store {} values for one sample; the limit is {MAX_STORED_VALUES}. \
             Use a smaller grid or fewer channels",
            tensor.name,
            tensor.shape.len()
        ))),
        None => Ok(plan),
    }
}
