//! The tensor IR: a Luminal graph of coarse operations that describes one sample, and the passes
//! that turn it into a plan of fused kernels. Knows nothing of syntax or devices.

pub mod buffers;
pub mod describe;
mod differentiate;
pub mod exponential;
mod fold_tables;
mod folds;
mod fuse;
pub mod ir;
pub mod modes;
pub mod op;
pub mod plan;
mod port;
pub mod primitives;
pub mod rearrange;
mod recompute;
mod round_trips;
pub mod sensitivity;
pub mod shape;
mod simplify;
pub mod spectral;
mod steady;
pub mod substitute;
pub mod tangent;
#[cfg(test)]
mod tests;
mod transpose;
mod verify;
pub mod weights;

use std::cell::RefCell;

use luminal::prelude::{Compiler, Graph};

use crate::base::domain::MAX_STORED_VALUES;
use crate::{Error, Result};
pub use differentiate::Differentiate;
use plan::Plan;
pub use port::{Input, Output};

/// Runs every pass, in order, and leaves `graph` as the last one saw it.
pub fn lower(graph: &mut Graph, gradients: Option<Differentiate>) -> Result<Plan> {
    check(graph, "evaluation")?;
    run(graph, simplify::SkipLoneAttention)?;
    run(graph, round_trips::CancelRoundTrips)?;
    run(graph, simplify::SkipIdentities)?;
    run(graph, simplify::RemoveUnused)?;
    run(graph, fold_tables::FoldTables)?;
    run(graph, simplify::MergeDuplicates)?;
    run(graph, simplify::RemoveUnused)?;
    run(graph, simplify::ComposeLinear)?;
    run(graph, simplify::RemoveUnused)?;
    if let Some(differentiate) = gradients {
        run(graph, differentiate)?;
        run(graph, simplify::SkipIdentities)?;
        run(graph, simplify::RemoveUnused)?;
    }
    let mut plan = fused(graph)?;
    plan.join_folds();
    plan.place_tensors();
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

/// The kernels as fusion leaves them: each fold has its own, and the tensors have no places yet.
pub fn fused(graph: &mut Graph) -> Result<Plan> {
    let plan = RefCell::new(Plan::default());
    run(graph, fuse::Fuse(&plan))?;
    Ok(plan.into_inner())
}

fn run<P: Compiler>(graph: &mut Graph, pass: P) -> Result<()> {
    pass.compile(graph, ());
    check(graph, std::any::type_name::<P>())
}

fn check(graph: &Graph, pass: &str) -> Result<()> {
    if cfg!(debug_assertions) { verify::verify(graph, pass) } else { Ok(()) }
}
