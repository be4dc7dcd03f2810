//! A language and compiler for neural PDE operators.
//!
//! Write a [`Spec`], bind its parameters, compile it for a [`Domain`], and step a state:
//!
//! ```
//! use discoc::{Boundary, Domain, disco};
//!
//! let spec = disco! {
//!     param speed = 1.0;
//!     operator(u) { -speed * weight(fields) as decay * u }
//! }?;
//! let domain = Domain::new(&[64], 1, &[Boundary::Periodic])?;
//! let operator = spec.set("speed", 2.0)?.compile(&domain)?;
//!
//! let mut u = vec![1.0; domain.state_len()];
//! operator.step(&[0.5], &mut u)?;
//! assert!((u[0] - (-1.0f32).exp()).abs() < 1e-4);
//! # Ok::<(), discoc::Error>(())
//! ```

#![warn(missing_docs)]

mod api;
mod backend;
mod base;
#[doc(hidden)]
pub mod cli;
mod config;
mod data;
mod export;
mod fit;
mod graph;
mod lang;
mod model;
mod report;
mod solver;
mod study;
mod sweep;
#[cfg(test)]
mod testing;
mod train;

pub use api::{
    ApplyOptions, BenchJob, BenchOptions, Buffers, CompileOptions, Data, DiscoverOptions, Discovered, Dynamics, Emit,
    EvalOptions, Evaluated, Event, ExportOptions, Floats, Gradients, Model, Operator, PredictOptions, Predicted,
    Report, Runtime, SimulateOptions, SweepOptions, TrainOptions, Trained, Work,
};
pub use backend::Precision;
pub use backend::cuda::estimate::Card;
pub use backend::{Device, DeviceName};
pub use base::diagnostic::Diagnostics;
pub use base::domain::{Boundary, Domain};
pub use base::error::{Error, Result};
pub use base::tensors::Tensor;
pub use config::{Adjoint, Grid, Setting};
pub use data::{Array, Place};
pub use export::Target;
pub use graph::weights::Slice;
pub use lang::{Part, Spec};
pub use model::foreign::Tape;
pub use solver::Steps;
pub use study::evaluate::Subset;
pub use study::score::Theta;
pub use train::Ranks;
