//! An experiment: stages of runs, each of which may start from a run of an earlier stage. docs/sweeps.md has the format.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;
use toml::Table;

use super::file::{beside, reading_options, spec_beside, text};
use super::vary::Assignments;
use crate::base::files::{self, Context};
use crate::base::text::{file_name, suggest};
use crate::config::recipe::is_length;
use crate::config::{Flags, Reading};
use crate::model::PRETRAINED;
use crate::study::evaluate::HORIZONS;
use crate::study::score::Horizon;
use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    title: Option<String>,
    #[serde(default)]
    set: Table,
    #[serde(default)]
    training: Table,
    stage: Vec<StageTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StageTable {
    name: String,
    title: Option<String>,
    data: Vec<String>,
    horizons: Option<Vec<usize>>,
    #[serde(default)]
    training: Table,
    #[serde(default)]
    reading: Table,
    run: Vec<RunTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RunTable {
    name: String,
    spec: String,
    from: Option<String>,
    published: Option<f64>,
    #[serde(default)]
    map: bool,
    #[serde(default)]
    set: Table,
    #[serde(default)]
    training: Table,
}

pub struct Experiment {
    pub title: String,
    pub stages: Vec<Stage>,
}

pub struct Stage {
    pub name: String,
    pub title: String,
    pub data: Vec<PathBuf>,
    pub reading: Assignments,
    pub horizons: Vec<usize>,
    pub runs: Vec<Run>,
}

pub struct Run {
    pub name: String,
    /// Within the experiment's.
    pub folder: PathBuf,
    pub spec: PathBuf,
    pub parameters: Assignments,
    pub settings: Assignments,
    /// The folder of the run that it starts from, or the pretrained model's name.
    pub from: Option<PathBuf>,
    /// An NRMSE at t+1 to compare the order of the runs with.
    pub published: Option<f64>,
    /// Whether the report maps its θ.
    pub map: bool,
}

/// A stage's runs on one system.
pub struct Comparison {
    pub system: String,
    /// Of what, such as `128 contexts of 6 test trajectories`.
    pub subject: String,
    /// For each run.
    pub scores: Vec<Vec<Horizon>>,
}

/// Later tables take the place of earlier ones. `steps` and `minutes` count as one.
fn merged(tables: &[&Table]) -> Assignments {
    let mut all = Assignments::new();
    for table in tables {
        all.retain(|(own, _)| !table.keys().any(|key| key == own || is_length(key) && is_length(own)));
        all.extend(table.iter().map(|(key, value)| (key.clone(), text(value))));
    }
    all.into_iter().sorted().collect()
}

pub fn read(path: &Path) -> Result<Experiment> {
    let file: File = toml::from_str(&files::read_text(path, "an experiment")?).at(path)?;
    let mut stages: Vec<Stage> = vec![];
    for stage in &file.stage {
        let run = |run: &RunTable| {
            let fault = |cause: String| Error::file(path, format!("in the run `{}/{}`: {cause}", stage.name, run.name));
            if [&stage.name, &run.name].iter().any(|name| name.is_empty() || name.starts_with('.')) {
                return Err(fault("a name is also that of a folder, so it cannot be empty or start with a dot".into()));
            }
            let settings = merged(&[&file.training, &stage.training, &run.training]);
            Flags::new(&settings).map_err(|cause| fault(cause.to_string()))?;
            Ok::<_, Error>(Run {
                name: run.name.clone(),
                folder: [&stage.name, &run.name].map(|name| file_name(name)).iter().collect(),
                published: run.published,
                map: run.map,
                spec: spec_beside(path, &run.spec),
                parameters: merged(&[&file.set, &run.set]),
                from: run.from.as_deref().map(|name| earlier(&stages, name)).transpose().map_err(fault)?,
                settings,
            })
        };
        let runs: Vec<_> = stage.run.iter().map(run).try_collect()?;
        let reading = reading_options(&stage.reading);
        Reading::new(&reading).map_err(|cause| Error::file(path, format!("in the stage `{}`: {cause}", stage.name)))?;
        if runs.is_empty() || stage.data.is_empty() {
            return Err(Error::file(path, format!("the stage `{}` needs data and at least one run", stage.name)));
        }
        stages.push(Stage {
            name: stage.name.clone(),
            title: stage.title.clone().unwrap_or(stage.name.clone()),
            data: stage.data.iter().map(|name| beside(path, name)).collect(),
            horizons: stage.horizons.clone().unwrap_or(HORIZONS.into()),
            reading,
            runs,
        });
    }
    // Some file systems do not tell capitals from small letters.
    let folders = stages.iter().flat_map(|stage| &stage.runs).map(|run| run.folder.to_string_lossy().to_lowercase());
    match folders.duplicates().next() {
        Some(twice) => Err(Error::file(path, format!("two runs would share the folder {twice}: rename one"))),
        None => Ok(Experiment { title: file.title.unwrap_or(path.display().to_string()), stages }),
    }
}

fn earlier(stages: &[Stage], name: &str) -> Result<PathBuf, String> {
    if name == PRETRAINED {
        return Ok(name.into());
    }
    let runs =
        stages.iter().flat_map(|stage| stage.runs.iter().map(|run| (format!("{}/{}", stage.name, run.name), run)));
    let runs = runs.collect_vec();
    let hint = || suggest(name, runs.iter().map(|(own, _)| &**own));
    let (_, run) = runs.iter().find(|(own, _)| own == name).ok_or_else(|| {
        format!("`from` must name a run of an earlier stage, as `stage/run`, but it is `{name}`: {}", hint())
    })?;
    Ok(run.folder.clone())
}

impl Comparison {
    pub fn nrmse(&self, run: usize, ahead: usize) -> Option<f64> {
        self.scores[run].iter().find(|row| row.ahead == ahead)?.mean(|field| field.nrmse)
    }

    pub fn persistence(&self, ahead: usize) -> Option<f64> {
        self.scores[0].iter().find(|row| row.ahead == ahead)?.mean(|field| field.persistence)
    }

    pub fn horizons(&self) -> impl Iterator<Item = usize> {
        self.scores[0].iter().map(|row| row.ahead)
    }

    /// Its titles and its rows.
    pub fn table(&self, runs: &[Run]) -> (Vec<String>, Vec<Vec<String>>) {
        let has_published = runs.iter().any(|run| run.published.is_some());
        let row = |name: &str, error: &dyn Fn(usize) -> Option<f64>, published: Option<f64>| {
            let figures = self.horizons().map(error).chain(has_published.then_some(published));
            [name.to_owned()].into_iter().chain(figures.map(crate::base::text::score)).collect_vec()
        };
        let rows = runs
            .iter()
            .enumerate()
            .map(|(index, run)| row(&run.name, &|ahead| self.nrmse(index, ahead), run.published));
        let rows = rows.chain([row("last frame repeated", &|ahead| self.persistence(ahead), None)]).collect();
        let titles = ["NRMSE".into()].into_iter().chain(self.horizons().map(|ahead| format!(">t+{ahead}")));
        (titles.chain(has_published.then(|| ">published".into())).collect(), rows)
    }

    /// Where the order at t+1 is the published one, and where it is not. None unless two runs have published figures.
    pub fn verdict(&self, runs: &[Run]) -> Option<String> {
        let known =
            runs.iter().enumerate().filter_map(|(index, run)| Some((&run.name, run.published?, self.nrmse(index, 1)?)));
        let pairs = known
            .sorted_by(|a, b| a.1.total_cmp(&b.1))
            .array_combinations::<2>()
            .filter(|[a, b]| a.1 < b.1)
            .collect_vec();
        let reversed = pairs.iter().filter(|[better, worse]| better.2 >= worse.2);
        let reversed = reversed.map(|[better, worse]| format!("{} does not beat {}", better.0, worse.0)).collect_vec();
        let held = format!("The published order holds for {} of {} pairs", pairs.len() - reversed.len(), pairs.len());
        let verdict =
            if reversed.is_empty() { format!("{held}.") } else { format!("{held}. Here {}.", reversed.join(", ")) };
        (!pairs.is_empty()).then_some(verdict)
    }
}
