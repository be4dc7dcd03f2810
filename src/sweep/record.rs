//! What a sweep stores about each run, in that run's folder. No file is shared, so processes need not agree on anything.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::vary::Assignments;
use crate::Result;
use crate::base::files::{self, Context};
use crate::model::LATEST;

const VERSION: u32 = 1;
pub const FILE: &str = "run.json";
/// The folder of all runs.
pub const RUNS: &str = "runs";

/// All that a run's result follows from, but its seed: the value of each parameter and setting, and digests of the rest.
pub type Identity = BTreeMap<String, String>;

/// All but `learned` are for the first system.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub theta: usize,
    pub learned: usize,
    pub context: usize,
    /// Of one call of the operator, or of `next`.
    pub flops: u64,
    /// From a context to θ.
    pub discovery_flops: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Unfinished,
    Finished,
    Diverged,
    Invalid,
    /// For a reason that may pass, such as a full disk.
    Failed,
}

/// How all runs in a folder are scored, so that they predict the very same frames.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scoring {
    /// The longest of any run.
    pub context: usize,
    pub windows: usize,
    pub horizons: Vec<usize>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub scoring: Scoring,
    /// Scored trajectories that are not held out for testing, because the data has too few.
    pub seen: usize,
    pub steps: u64,
    pub seconds: f64,
    pub milliseconds_per_frame: f64,
    pub valid_nrmse: Option<f64>,
    /// Where the data ends before the last horizon: the frame at which a rollout beyond it first outgrows the data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outgrows_at: Option<usize>,
    /// Each metric, by horizon. None where it is infinite.
    pub scores: BTreeMap<String, BTreeMap<usize, Option<f64>>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// Its name among the runs.
    #[serde(skip)]
    pub folder: String,
    pub spec: String,
    pub varied: Assignments,
    /// The names that had one value for the whole sweep.
    pub fixed: Vec<String>,
    pub identity: Identity,
    pub seed: u64,
    pub sizes: Option<Sizes>,
    pub status: Status,
    pub message: Option<String>,
    pub outcome: Option<Outcome>,
}

impl Status {
    /// Whether running again would only give the same.
    pub fn is_final(self) -> bool {
        matches!(self, Status::Finished | Status::Diverged)
    }

    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Outcome {
    pub fn score(&self, metric: &str, ahead: usize) -> Option<f64> {
        self.scores.get(metric)?.get(&ahead).map(|score| score.unwrap_or(f64::INFINITY))
    }
}

impl Record {
    pub fn new(point: &super::Point, fixed: &[String], seed: u64) -> Record {
        let built = point.built.as_ref().ok();
        let label = point.varied.iter().map(|(name, value)| format!("{}={value},", super::short_name(name)));
        Record {
            version: VERSION,
            folder: crate::base::text::file_name(&format!("{}seed={seed}", label.collect::<String>())),
            spec: built.map_or("", |built| built.spec.name()).into(),
            varied: point.varied.clone(),
            fixed: fixed.to_vec(),
            identity: built.map(|built| built.identity.clone()).unwrap_or_default(),
            seed,
            sizes: built.map(|built| built.sizes),
            status: if built.is_some() { Status::Unfinished } else { Status::Invalid },
            message: point.built.as_ref().err().cloned(),
            outcome: None,
        }
    }

    /// The first name that has another value here than in `other`. Settings that one discoc lacks do not count.
    pub fn difference<'a>(&self, other: &Record, names: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
        names
            .into_iter()
            .find(|&name| self.identity.get(name).zip(other.identity.get(name)).is_some_and(|(a, b)| a != b))
    }

    pub fn is_same_point(&self, other: &Record) -> bool {
        // A setting that is unset is not in an identity, and differs from any value that another point varies it to.
        let agrees = |(name, _): &(String, String)| self.identity.get(name) == other.identity.get(name);
        match self.identity.is_empty() || other.identity.is_empty() {
            true => self.varied == other.varied,
            false => {
                self.difference(other, self.identity.keys()).is_none()
                    && self.varied.iter().chain(&other.varied).all(agrees)
            }
        }
    }

    pub fn save(&self, out: &Path) -> Result<()> {
        let path = out.join(RUNS).join(&self.folder).join(FILE);
        files::save(&path, serde_json::to_string_pretty(self).at(&path)? + "\n")
    }

    pub fn load(out: &Path, folder: &str) -> Result<Option<Record>> {
        let path = out.join(RUNS).join(folder).join(FILE);
        if !path.is_file() {
            return Ok(None);
        }
        let text = std::fs::read_to_string(&path).at(&path)?;
        let record: Record = files::versioned(&text, "run", VERSION)
            .map_err(|cause| format!("{cause}. Remove its folder to go on without it"))
            .at(&path)?;
        Ok(Some(Record { folder: folder.into(), ..record }))
    }

    /// The runs' folders, in order.
    pub fn folders(out: &Path) -> Result<Vec<String>> {
        let runs = out.join(RUNS);
        let entries = runs.is_dir().then(|| runs.read_dir()).transpose().at(&runs)?.into_iter().flatten();
        let names: Vec<String> =
            entries.map_ok(|entry| entry.file_name().to_string_lossy().into()).collect::<Result<_, _>>().at(&runs)?;
        Ok(names.into_iter().filter(|name| runs.join(name).join(FILE).is_file()).sorted().collect())
    }

    /// The checkpoint of one of the runs, if any has saved one.
    pub fn any_model(out: &Path) -> Result<Option<PathBuf>> {
        Ok(Record::folders(out)?
            .iter()
            .map(|folder| out.join(RUNS).join(folder).join(LATEST))
            .find(|path| path.is_file()))
    }

    pub fn load_all(out: &Path) -> Result<Vec<Record>> {
        Record::folders(out)?.iter().map(|folder| Record::load(out, folder)).flatten_ok().collect()
    }
}
