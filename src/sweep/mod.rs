//! Sweeps: many training runs in one folder, which any number of processes may share. Knows no kernels.

pub mod experiment;
pub mod file;
mod point;
pub mod record;
mod run;
mod shard;
pub mod table;
mod vary;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

pub use point::Point;
pub use run::Event;
pub use shard::Shard;
pub use vary::{Assignments, MAX_RUNS, Vary};

use crate::backend::Device;
use crate::base::outputs::{Guard, keep_inputs};
use crate::base::text::{digest, significant};
use crate::config::recipe::is_length;
use crate::config::{Flags, Reading};
use crate::data::corpus::Set;
use crate::lang::Spec;
use crate::model::Model;
use crate::train::Folder;
use crate::{Error, Result};
use record::{Identity, RUNS, Record, Scoring, Status};
use table::Table;

/// What a varied name may be: the spec, or with these prefixes, a parameter or a training setting.
const SPEC: &str = "spec";
const PARAM: &str = "param.";
const TRAINING: &str = "training.";
/// In an identity: all the data's values and steps. Runs of the first release have only `data`, which is from three frames.
const VALUES: &str = "values";

/// What a sweep file, or the command line, asks for.
#[derive(Default)]
pub struct Design {
    /// None if each point names its own.
    pub spec: Option<PathBuf>,
    pub data: Vec<PathBuf>,
    pub seeds: usize,
    pub settings: Assignments,
    pub flags: Flags,
    pub grids: Vec<Vec<Vary>>,
}

pub struct Request<'a> {
    pub device: &'a Device,
    pub design: &'a Design,
    pub sets: &'a [Set],
    /// What `sets` were opened with.
    pub reading: &'a Reading,
    pub first_seed: u64,
    /// A model that every run starts from.
    pub from: Option<&'a Path>,
    pub horizons: &'a [usize],
    pub out: &'a Path,
    pub shard: Shard,
    /// Whether to replace the runs that `out` holds.
    pub overwrite: bool,
    pub guard: Guard<'a>,
    /// Once it says so, the current run saves itself and the sweep ends.
    pub stop: &'a dyn Fn() -> bool,
}

pub struct Sweep<'a> {
    request: &'a Request<'a>,
    pub points: Vec<Point>,
    pub runs: Vec<Run>,
    scoring: Scoring,
    /// False beside runs of the first release, which held out only whole trajectories.
    splits_in_time: bool,
}

pub struct Run {
    pub point: usize,
    /// As it was stored when the sweep was planned, or else as it will start.
    pub record: Record,
    /// Whether this process is to work on it.
    pub is_due: bool,
    was_started: bool,
}

pub fn short_name(name: &str) -> &str {
    name.strip_prefix(PARAM).or(name.strip_prefix(TRAINING)).unwrap_or(name)
}

/// Steps and minutes are two ways to give one thing.
fn length_as_one(name: &str) -> &str {
    if name.strip_prefix(TRAINING).is_some_and(is_length) { "a run's length" } else { name }
}

/// In one line.
fn brief(fault: &Error) -> String {
    match fault {
        Error::Spec(faults) => faults.brief(),
        Error::Diverged { cause, .. } => cause.clone(),
        other => other.to_string().lines().map(str::trim).join(" "),
    }
}

/// A shipped spec keeps the text that the runs in `out`, or their `base`, were made from.
fn as_begun(spec: Spec, base: Option<&Spec>, stored: &[Record], out: &Path) -> Result<Spec> {
    let is_earlier =
        |run: &&Record| run.spec == spec.name() && run.identity.get(SPEC).is_some_and(|own| *own != spec.digest());
    let mut earlier = stored.iter().filter(|_| spec.is_shipped).filter(is_earlier);
    let model = earlier.find_map(|run| Model::load(&out.join(RUNS).join(&run.folder)).ok());
    model.as_ref().map(|model| &model.spec).or(base).map_or_else(|| Ok(spec.clone()), |begun| spec.continuing(begun))
}

impl Design {
    /// Gives the command line's values in place of the design's own. Each `vary` joins every grid.
    pub fn amend(&mut self, settings: &Assignments, flags: &Flags, vary: &[Vary]) -> Result<()> {
        self.settings.extend(settings.iter().cloned());
        flags.given().iter().for_each(|(key, text)| self.flags.set(key, text));
        self.grids.resize(self.grids.len().max(1), vec![]);
        for grid in &mut self.grids {
            let is_replaced = |name: &String| vary.iter().any(|new| new.names.contains(name));
            if let Some(tuple) = grid.iter().find(|own| !own.names.iter().map(is_replaced).all_equal()) {
                return Err(Error::Invalid(format!(
                    "the sweep file varies {} together: give --vary all of them, or none",
                    tuple.names.join(":")
                )));
            }
            grid.retain(|own| !own.names.iter().any(is_replaced));
            grid.extend(vary.iter().cloned());
        }
        let given = settings.iter().map(|(name, _)| (PARAM, name.as_str()));
        for (prefix, name) in given.chain(flags.given().iter().map(|(key, _)| (TRAINING, *key))) {
            let is_it = |typed: &String| {
                let typed = typed.strip_prefix(prefix).unwrap_or(typed).replace('-', "_");
                typed == name || prefix == TRAINING && is_length(name) && is_length(&typed)
            };
            if self.grids.iter().all(|grid| grid.iter().flat_map(|vary| &vary.names).any(is_it)) {
                return Err(Error::Invalid(format!(
                    "{name} is given one value, but is also varied: leave out one of the two"
                )));
            }
        }
        Ok(())
    }
}

impl<'a> Sweep<'a> {
    /// Checks every point, and finds what the folder holds of it. Nothing is written.
    pub fn plan(request: &'a Request<'a>) -> Result<Sweep<'a>> {
        let Request { design, sets, out, first_seed, .. } = *request;
        if out.is_file() {
            return Err(Error::file(out, "this is a file, but a sweep needs a folder: give --out another name"));
        }
        let inputs =
            request.from.into_iter().flat_map(Model::files).chain(sets.iter().flat_map(Set::paths).map(Into::into));
        for run in Record::folders(out)?.iter().filter(|_| request.overwrite && out != Path::new("")) {
            Folder::files(&out.join(RUNS).join(run)).try_for_each(|file| keep_inputs(&file, inputs.clone()))?;
        }
        let marks = sets.iter().flat_map(|set| set.trajectories().map(|own| set.identity(own).mark.to_string()));
        let steps = sets.iter().flat_map(|set| &set.files).flat_map(|data| {
            let cell_sizes = data.description().axes.iter().map(|axis| axis.cell_size());
            cell_sizes.chain([data.time_step()]).map(|step| significant(step.unwrap_or(1.0)))
        });
        let from = request.from.map(Model::load).transpose()?;
        let shared = Identity::from([
            ("data".into(), digest(sets.iter().flat_map(|set| &set.files).map(|file| file.fingerprint()))),
            (VALUES.into(), digest(marks.chain(steps))),
            ("reading".into(), request.reading.flags().join(" ")),
            ("from".into(), from.as_ref().map_or(String::new(), |model| format!("{:08x}", model.checksum()))),
        ]);
        let stored = if request.overwrite { vec![] } else { Record::load_all(out)? };
        let base = from.as_ref().map(|model| &model.spec);
        let load = |path: &Path| as_begun(Spec::load(path)?, base, &stored, out);
        let points = point::points(design, sets, base, &shared, load)?;
        let settings = design.settings.iter().map(|(name, _)| format!("{PARAM}{name}"));
        let flags = design.flags.given().iter().map(|(key, _)| format!("{TRAINING}{key}"));
        let fixed = shared.into_keys().chain([SPEC.into()]).chain(settings).chain(flags).collect_vec();
        let by_seed = stored.iter().into_group_map_by(|record| record.seed);
        let (mut runs, mut valid_runs) = (vec![], 0..);
        for ((index, point), seed) in points.iter().enumerate().cartesian_product(0..design.seeds as u64) {
            let fresh = Record::new(point, &fixed, first_seed.wrapping_add(seed));
            let is_own = point.built.is_ok() && valid_runs.next().is_some_and(|run| request.shard.takes(run));
            let earlier = by_seed.get(&fresh.seed).into_iter().flatten().find(|earlier| earlier.is_same_point(&fresh));
            let record = earlier.filter(|_| point.built.is_ok()).map_or(fresh, |&earlier| earlier.clone());
            let is_due = is_own && !record.status.is_final();
            runs.push(Run { point: index, is_due, was_started: earlier.is_some(), record });
        }
        let frames = sets.iter().flat_map(|set| &set.files).map(|file| file.frames()).min().unwrap_or(0);
        let own = points.iter().flat_map(|point| &point.built).map(|built| (built.sizes.context, built.recipe.windows));
        let earlier = stored
            .iter()
            .flat_map(|run| &run.outcome)
            .map(|outcome| (outcome.scoring.context, outcome.scoring.windows));
        let fitting = own.chain(earlier).filter(|&(context, _)| context < frames);
        let (context, windows) = fitting.fold((1, 1), |most, own| (most.0.max(own.0), most.1.max(own.1)));
        let splits_in_time = stored.iter().all(|run| run.identity.is_empty() || run.identity.contains_key(VALUES));
        let sweep = Sweep {
            request,
            splits_in_time,
            points,
            runs,
            scoring: Scoring { context, windows, horizons: request.horizons.into() },
        };
        sweep.require_comparable(&stored, &fixed).map(|()| sweep)
    }

    /// One table must not mix runs that differ in what it has no column for.
    fn require_comparable(&self, stored: &[Record], fixed: &[String]) -> Result<()> {
        let all_varied =
            stored.iter().map(|record| &record.varied).chain(self.points.iter().map(|point| &point.varied));
        let varied = all_varied.flatten().map(|(name, _)| length_as_one(name)).unique().collect_vec();
        let Some(point) = self.points.iter().find(|point| point.built.is_ok()) else { return Ok(()) };
        let (new, by_folder) = (
            Record::new(point, fixed, 0),
            self.runs.iter().map(|run| (&run.record.folder, &run.record)).collect::<HashMap<_, _>>(),
        );
        let fresh = self.points.iter().map(|point| Record::new(point, fixed, 0));
        let (by_spec, spec): (HashMap<_, _>, _) = (fresh.map(|own| (own.spec.clone(), own)).collect(), SPEC.to_owned());
        for old in stored.iter().filter(|old| old.status != Status::Invalid) {
            let names = old.fixed.iter().chain(fixed).filter(|name| !varied.contains(&length_as_one(name)));
            let namesake =
                by_folder.get(&old.folder).and_then(|own| Some((*own, old.difference(own, old.identity.keys())?)));
            let edited = by_spec.get(&old.spec).and_then(|own| Some((own, old.difference(own, [&spec])?)));
            if let Some((new, name)) = old.difference(&new, names).map(|name| (&new, name)).or(namesake).or(edited) {
                let [old, new] =
                    [old, new].map(|own| Some(&*own.identity[name]).filter(|text| !text.is_empty()).unwrap_or("none"));
                let differs = match &**name {
                    "data" | VALUES => "were trained on other data".into(),
                    "from" => "started from other weights (--from)".into(),
                    SPEC => "were made from another text of the spec".into(),
                    _ => format!("have {} {old}, not {new}", short_name(name)),
                };
                let hint = "Give the same again, or use another --out, or add --overwrite";
                return Err(Error::file(self.request.out, format!("the runs here {differs}. {hint}")));
            }
        }
        Ok(())
    }

    /// This sweep's runs as they are stored now, and all others in the folder that have ended.
    pub fn table(&self) -> Result<Table> {
        let stored = Record::load_all(self.request.out)?;
        let mut stored: HashMap<String, Record> = stored.into_iter().map(|own| (own.folder.clone(), own)).collect();
        let now = |run: &Run| match stored.remove(&run.record.folder) {
            Some(record) if self.points[run.point].built.is_ok() => record,
            _ => run.record.clone(),
        };
        let own = self.runs.iter().map(now).collect_vec();
        let others = stored.into_values().filter(|record| record.status.is_final());
        Ok(Table::new(own.into_iter().chain(others.sorted_by(|a, b| a.folder.cmp(&b.folder))).collect()))
    }

    /// Has `write` store the table. Another process may be storing an older one, so it ends only on one that is still current.
    pub fn publish(&self, mut write: impl FnMut(&Table) -> Result<()>) -> Result<Table> {
        let mut table = self.table()?;
        loop {
            write(&table)?;
            let written = std::mem::replace(&mut table, self.table()?);
            if written == table {
                return Ok(table);
            }
        }
    }
}
