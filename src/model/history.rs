//! What a model remembers of its training.

use serde::{Deserialize, Serialize};

use crate::data::corpus::Split;
use crate::train::Recipe;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub seed: u64,
    pub settings: Recipe,
    /// Updates made.
    pub step: u64,
    /// NRMSE at t+1 on the validation trajectories, if these very weights were scored.
    pub validation: Option<f64>,
    /// The files of this run, and then those of the runs that it was fine-tuned from.
    pub data: Vec<Seen>,
}

/// A file that a model was trained on, and the trajectories that were held out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub path: String,
    pub fingerprint: String,
    pub valid: Vec<usize>,
    pub test: Vec<usize>,
}

impl Seen {
    pub fn split(&self, trajectory: usize) -> Split {
        match [&self.valid, &self.test].map(|held_out| held_out.binary_search(&trajectory).is_ok()) {
            [true, _] => Split::Valid,
            [_, true] => Split::Test,
            _ => Split::Train,
        }
    }
}
