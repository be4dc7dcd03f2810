//! Training: batches, optimizers, the loop and its folder. Knows no kernels.

#[cfg(test)]
mod architectures;

mod clip;
mod exchange;
mod folder;
pub mod learner;
mod log;
pub mod optimizer;
mod pool;
mod ranks;

mod refinement;
mod rehearsal;
mod run;
mod sampler;
mod setup;
mod tasks;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Instant;

use serde::Serialize;

pub use folder::{Existing, Folder};
pub use log::Curves;
pub use ranks::Ranks;
pub use rehearsal::seconds_per_step;

use crate::backend::{Collective, Device};
use crate::base::outputs::{Guard, keep_inputs};
use crate::config::{Flags, Reading};
use crate::data::corpus::Set;
use crate::lang::Spec;
use crate::model::Model;
use crate::{Error, Result};

pub struct Request<'a> {
    pub device: &'a Device,
    pub ranks: &'a Ranks,
    pub spec: Spec,
    pub sets: &'a [Set],
    pub flags: &'a Flags,
    /// What `sets` were opened with.
    pub reading: &'a Reading,
    pub seed: Option<u64>,
    /// A model to start from.
    pub from: Option<&'a Path>,
    pub out: &'a Path,
    pub existing: Existing,
    pub guard: Guard<'a>,
    /// Whether one or two trajectories may be split in time.
    pub splits_in_time: bool,
    /// What `minutes` are counted from.
    pub began: Instant,
    /// Asked before each step. Once it says so, the run saves itself and ends.
    pub stop: &'a dyn Fn() -> bool,
}

pub enum Event {
    Notice(String),
    /// `progress` runs from 0 to 1.
    Stepped {
        step: u64,
        progress: f64,
        loss: f64,
    },
    /// The loss or its gradient was not finite, so there was no update.
    Skipped {
        step: u64,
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
    /// Until the last checkpoint, so it stays the same when a finished run is resumed.
    #[serde(skip)]
    pub training_seconds: f64,
    pub skipped: u64,
    pub interrupted: bool,
    pub learned: usize,
    /// The rest are of the best model.
    pub best_step: u64,
    #[serde(skip)]
    pub best: Model,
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
    /// Whether trajectories have frames in several of those.
    #[serde(rename = "split_in_time")]
    pub is_split_in_time: bool,
    pub nrmse: Option<f64>,
    pub persistence: Option<f64>,
    pub vrmse: Option<f64>,
}

/// Only the first rank has a summary, and only it tells of events.
pub fn train(request: &Request, on_event: &mut dyn FnMut(Event)) -> Result<Option<Summary>> {
    if request.ranks.is_first() {
        if request.existing != Existing::Resume {
            let inputs = request
                .from
                .into_iter()
                .flat_map(Model::files)
                .chain(request.sets.iter().flat_map(Set::paths).map(Into::into));
            Folder::files(request.out).try_for_each(|file| keep_inputs(&file, inputs.clone()))?;
        }
        let folder = Folder::claim(request.out, request.existing, request.guard)?;
        return train_in(&folder, request, on_event).map(Some);
    }
    // The first rank goes ahead, so that a mistake is reported once and the kernels are built once.
    request.ranks.wait_for_all();
    let start = setup::prepare(request, &mut drop)?;
    compare_ranks(&start, request)?;
    run::follow(start, request).map(|()| None)
}

/// As the first or only rank, in `request.out`, which is claimed already.
pub fn train_in(folder: &Folder, request: &Request, on_event: &mut dyn FnMut(Event)) -> Result<Summary> {
    let start = setup::prepare(request, on_event)?;
    // Checked before the others start, so that only one rank reports it.
    request.ranks.share(start.history.settings.batch * start.history.settings.accumulate)?;
    request.ranks.wait_for_all();
    compare_ranks(&start, request)?;
    run::run(start, request, folder, on_event)
}

/// Also keeps the first rank from writing until all have read the checkpoint.
fn compare_ranks(start: &setup::Start, Request { ranks, .. }: &Request) -> Result<()> {
    if ranks.count == 1 {
        return Ok(());
    }
    let own = start.checksum().to_le_bytes();
    let mut first = own;
    ranks.broadcast(&mut first);
    if first != own {
        let hint = "all need the same spec, data and options, and must see the same --out folder";
        return Err(Error::Invalid(format!("rank {} starts from another run than rank 0: {hint}", ranks.own)));
    }
    ranks.wait_for_all();
    Ok(())
}
