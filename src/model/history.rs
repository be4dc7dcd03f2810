//! What a model remembers of its training.

use serde::{Deserialize, Serialize};

use crate::data::Reading;
use crate::data::splits::Split;
use crate::train::Recipe;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub seed: u64,
    pub settings: Recipe,
    #[serde(default)]
    pub reading: Reading,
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
    /// Left out by `--trajectories` or `--skip`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unused: Vec<usize>,
}

impl Seen {
    /// None if it was not used.
    pub fn split(&self, trajectory: usize) -> Option<Split> {
        match [&self.valid, &self.test, &self.unused].map(|listed| listed.binary_search(&trajectory).is_ok()) {
            [true, ..] => Some(Split::Valid),
            [_, true, _] => Some(Split::Test),
            [.., true] => None,
            _ => Some(Split::Train),
        }
    }
}
