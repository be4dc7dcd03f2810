//! A run's folder: who may write it, and the checkpoint that a run resumes from. docs/training.md has the format.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::log;
use super::optimizer::Optimizer;
use crate::files::{self, Context};
use crate::model::{BEST, LATEST, Model};
use crate::tensors::{Borrowed, Notes, Reader};
use crate::{Error, Result};

const VERSION: u32 = 1;
const KEY: &str = "discoc.run";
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
}

pub struct Folder {
    pub path: PathBuf,
    /// The system releases it however the process ends.
    _lock: File,
}

impl Folder {
    pub fn claim(path: &Path, existing: Existing) -> Result<Folder> {
        Folder::try_claim(path, existing)?.ok_or_else(|| Error::file(path, "another discoc is training in this folder"))
    }

    /// None if another process has it.
    pub fn try_claim(path: &Path, existing: Existing) -> Result<Option<Folder>> {
        if path.is_file() {
            return Err(Error::file(path, "this is a file, but a run needs a folder: give --out another name"));
        }
        let lock = std::fs::create_dir_all(path).and_then(|()| File::create(path.join(".lock"))).at(path)?;
        // Some cluster file systems have no locks, which is no reason not to train.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Ok(None);
        }
        match ([BEST, LATEST].map(|name| path.join(name).exists()), existing) {
            ([true, _] | [_, true], Existing::Refuse) => Err(Error::file(
                path,
                "there is a run here already: add --resume to continue it, or --overwrite to replace it",
            )),
            ([true, false], Existing::Resume) => {
                Err(Error::file(path, format!("this run has lost its {LATEST}: start a new one from it with --from")))
            }
            _ => files::remove_drafts(path).map(|()| Some(Folder { path: path.into(), _lock: lock })),
        }
    }

    /// Removes an earlier run's files, and no others.
    pub fn clear(&self) -> Result<()> {
        let paths = [BEST, LATEST].into_iter().chain(log::FILES).map(|name| self.path.join(name));
        paths.filter(|path| path.exists()).try_for_each(|path| std::fs::remove_file(&path).at(&path))
    }

    pub fn save(&self, model: &Model, optimizer: &Optimizer, state: &State) -> Result<()> {
        let (path, shape) = (self.path.join(LATEST), [optimizer.len()]);
        let state = State {
            version: VERSION,
            updates: optimizer.slots.iter().map(|slot| slot.updates).collect(),
            ..state.clone()
        };
        let moments =
            MOMENTS.into_iter().zip(&optimizer.moments).map(|(name, values)| (name, Borrowed(&shape, values)));
        model.save_with(&path, moments, Notes::from([(KEY.into(), serde_json::to_string(&state).at(&path)?)]))
    }

    /// The score of the best model, which may be newer than the checkpoint.
    pub fn best_score(&self) -> Result<Option<f64>> {
        let path = self.path.join(BEST);
        Ok(path.exists().then(|| Model::load(&path)).transpose()?.and_then(|best| best.history?.validation))
    }
}

/// None if the run ended before it had saved anything.
pub fn latest(folder: &Path) -> Result<Option<(Model, State)>> {
    let path = folder.join(LATEST);
    let read =
        || Ok((Model::load(&path)?, Reader::open(&path, "a checkpoint")?.versioned(KEY, "checkpoint", VERSION)?));
    path.exists().then(read).transpose()
}

pub fn restore(folder: &Path, optimizer: &mut Optimizer, state: &State) -> Result<()> {
    let (path, len) = (folder.join(LATEST), optimizer.len());
    let mut reader = Reader::open(&path, "a checkpoint")?;
    for (name, moment) in MOMENTS.into_iter().zip(&mut optimizer.moments) {
        *moment = reader.require(name)?.values;
    }
    if optimizer.moments.iter().any(|moment| moment.len() != len) || state.updates.len() != optimizer.slots.len() {
        return Err(Error::file(&path, "the optimizer's state does not fit the model"));
    }
    optimizer.slots.iter_mut().zip_eq(&state.updates).for_each(|(slot, updates)| slot.updates = *updates);
    Ok(())
}
