//! Training: batches, optimizers, the loop and its folder. Knows no kernels.

mod cpu;
mod cuda;
mod folder;
pub mod learner;
mod log;
mod optimizer;
mod recipe;
mod run;
mod sampler;
mod setup;
mod tasks;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use serde::Serialize;

pub use folder::Existing;
pub use optimizer::EPSILON;
pub use recipe::{Flags, Recipe};

use crate::Result;
use crate::backend::Device;
use crate::data::Reading;
use crate::data::corpus::Set;
use crate::lang::Spec;

pub struct Request<'a> {
    pub device: &'a Device,
    pub spec: Spec,
    pub flags: &'a Flags,
    /// What `sets` were opened with.
    pub reading: &'a Reading,
    pub seed: Option<u64>,
    /// A model to start from.
    pub from: Option<&'a Path>,
    pub out: &'a Path,
    pub existing: Existing,
    /// What `minutes` are counted from.
    pub began: Instant,
    /// Once set, the run saves itself and ends.
    pub stop: &'a AtomicBool,
}

pub enum Event {
    Notice(String),
    /// `progress` runs from 0 to 1.
    Stepped {
        step: u64,
        progress: f64,
        loss: f64,
    },
    Validated {
        step: u64,
        nrmse: f64,
    },
}

#[derive(Serialize)]
pub struct Summary {
    pub steps: u64,
    pub seconds: f64,
    pub skipped: u64,
    pub interrupted: bool,
    pub learned: usize,
    /// The rest are of the best model.
    pub best_step: u64,
    pub valid_nrmse: Option<f64>,
    pub test_nrmse: Option<f64>,
    pub systems: Vec<SystemSummary>,
}

/// Errors at t+1 on the test trajectories.
#[derive(Serialize)]
pub struct SystemSummary {
    pub system: String,
    pub grid: Vec<usize>,
    /// For training, validation and test.
    pub trajectories: [usize; 3],
    pub nrmse: Option<f64>,
    pub persistence: Option<f64>,
}

pub fn train(request: &Request, sets: Vec<Set>, on_event: &mut dyn FnMut(Event)) -> Result<Summary> {
    let folder = folder::Folder::claim(request.out, request.existing)?;
    run::run(setup::prepare(request, sets, &folder, on_event)?, request, &folder, on_event)
}
