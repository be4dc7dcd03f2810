//! A run's folder: who may write it, and the checkpoint that a run resumes from. docs/stored.md has the format.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::log;
use super::optimizer::Optimizer;
use crate::base::files::{self, Context};
use crate::base::outputs::{Guard, is_foreign};
use crate::base::tensors::{Borrowed, Notes, Reader};
use crate::model::{BEST, LATEST, Model};
use crate::{Error, Result};

const VERSION: u32 = 2;
const KEY: &str = "discoc.run";
const LOCK: &str = ".lock";
const MOMENTS: [&str; 4] = ["optimizer.0", "optimizer.1", "optimizer.2", "optimizer.3"];

/// What to do if the folder holds a run.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Refuse,
    Resume,
    Overwrite,
}

/// What a checkpoint holds besides its model and the optimizer's moments.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    version: u32,
    pub seconds: f64,
    pub skipped: u64,
    pub is_finished: bool,
    pub threads: usize,
    pub log_bytes: [u64; 2],
    /// Of each data file, in the order that they were given.
    pub fingerprints: Vec<String>,
    /// For each learned tensor, in the order of their keys.
    updates: Vec<u64>,
    /// Of the moments. Format 1 has none.
    #[serde(default)]
    checksum: Option<u32>,
}

pub struct Folder<'a> {
    pub path: PathBuf,
    guard: Guard<'a>,
    /// The system releases it however the process ends.
    _lock: File,
}

impl<'a> Folder<'a> {
    pub fn claim(path: &Path, existing: Existing, guard: Guard<'a>) -> Result<Folder<'a>> {
        Folder::try_claim(path, existing, guard)?
            .ok_or_else(|| Error::file(path, "another discoc is training in this folder"))
    }

    /// None if another process has it.
    pub fn try_claim(path: &Path, existing: Existing, guard: Guard<'a>) -> Result<Option<Folder<'a>>> {
        if path.is_file() {
            return Err(Error::file(path, "this is a file, but a run needs a folder: give --out another name"));
        }
        let lock = std::fs::create_dir_all(path)
            .and_then(|()| File::options().create(true).append(true).open(path.join(LOCK)))
            .at(path)?;
        // Some cluster file systems have no locks, which is no reason not to train.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Ok(None);
        }
        match ([BEST, LATEST].map(|name| is_model(&path.join(name))), existing) {
            ([true, _] | [_, true], Existing::Refuse) => Err(Error::file(
                path,
                "there is a run here already: add --resume to continue it, or --overwrite to replace it",
            )),
            ([true, false], Existing::Resume) => {
                Err(Error::file(path, format!("this run has lost its {LATEST}: start a new one from it with --from")))
            }
            _ => {
                files::remove_drafts(path);
                Ok(Some(Folder { path: path.into(), guard, _lock: lock }))
            }
        }
    }

    /// What a run in this folder writes.
    pub fn files(folder: &Path) -> impl Iterator<Item = PathBuf> {
        [BEST, LATEST].into_iter().chain(log::FILES).map(|name| folder.join(name))
    }

    pub fn has_run(&self) -> bool {
        Model::files(&self.path).iter().any(|file| is_model(file))
    }

    /// Removes an earlier run's files, and sets aside any others that have their names.
    pub fn clear(&self) -> Result<()> {
        for path in Folder::files(&self.path) {
            self.guard.set_aside(&path, Some(log::is_ours))?;
            if path.exists() {
                std::fs::remove_file(&path).at(&path)?;
            }
        }
        Ok(())
    }

    pub fn remove_if_empty(self) {
        _ = std::fs::remove_file(self.path.join(LOCK)).and_then(|()| std::fs::remove_dir(&self.path));
    }

    pub fn save(&self, model: &Model, optimizer: &Optimizer, state: &State) -> Result<()> {
        let path = self.path.join(LATEST);
        let shape = [optimizer.len()];
        let state = State {
            version: VERSION,
            updates: optimizer.slots.iter().map(|slot| slot.updates).collect(),
            checksum: Some(checksum(optimizer)),
            ..state.clone()
        };
        let moments =
            MOMENTS.into_iter().zip(&optimizer.moments).map(|(name, values)| (name, Borrowed(&shape, values)));
        model.save_with(
            &path,
            self.guard,
            moments,
            Notes::from([(KEY.into(), serde_json::to_string(&state).at(&path)?)]),
        )
    }

    /// The score of the best model, which may be newer than the checkpoint.
    pub fn best_score(&self) -> Result<Option<f64>> {
        let path = self.path.join(BEST);
        Ok(path.exists().then(|| Model::load(&path)).transpose()?.and_then(|best| best.history?.merit()))
    }
}

fn is_model(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.len() > 0) && !is_foreign(path, None)
}

fn checksum(optimizer: &Optimizer) -> u32 {
    optimizer.moments.iter().fold(0, |sum, moment| crc32c::crc32c_append(sum, bytemuck::cast_slice(moment)))
}

/// None if the run ended before it had saved anything.
pub fn latest(folder: &Path) -> Result<Option<(Model, State)>> {
    let path = folder.join(LATEST);
    let read =
        || Ok((Model::load(&path)?, Reader::open(&path, "a checkpoint")?.versioned(KEY, "checkpoint", VERSION)?));
    path.exists().then(read).transpose()
}

pub fn restore(folder: &Path, optimizer: &mut Optimizer, state: &State) -> Result<()> {
    let path = folder.join(LATEST);
    let len = optimizer.len();
    let mut reader = Reader::open(&path, "a checkpoint")?;
    for (name, moment) in MOMENTS.into_iter().zip(&mut optimizer.moments) {
        *moment = reader.require(name)?.values;
    }
    if optimizer.moments.iter().any(|moment| moment.len() != len) || state.updates.len() != optimizer.slots.len() {
        return Err(Error::file(&path, "the optimizer's state does not fit the model"));
    } else if state.checksum.is_some_and(|stored| stored != checksum(optimizer)) {
        return Err(Error::file(
            &path,
            "the optimizer's state is damaged: start a new run from this model with --from",
        ));
    }
    optimizer.slots.iter_mut().zip_eq(&state.updates).for_each(|(slot, updates)| slot.updates = *updates);
    Ok(())
}
