//! Where a run starts: from nothing, from another model, or from its own checkpoint.

use itertools::{Itertools, izip};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde_json::json;

use super::folder::{self, Existing, State};
use super::tasks::{self, Task};
use super::{Event, Request, learner, refinement};
use crate::base::text::{count, grouped};
use crate::config::Recipe;
use crate::config::recipe::is_length;
use crate::config::{Axes, Reading};
use crate::data::Dataset;
use crate::data::seen::Memory;
use crate::lang::Spec;
use crate::model::provenance::ReadingRecord;
use crate::model::{History, Model, System};
use crate::{Error, Result};

pub struct Start<'a> {
    pub trained: learner::State,
    pub history: History,
    pub state: State,
    pub is_resumed: bool,
    pub tasks: Vec<Task<'a>>,
}

pub fn prepare<'a>(request: &Request<'a>, on_event: &mut dyn FnMut(Event)) -> Result<Start<'a>> {
    let sets = request.sets;
    let mut notice = |text: String| on_event(Event::Notice(text));
    let fingerprints = sets.iter().flat_map(|set| &set.files).map(Dataset::fingerprint).collect_vec();
    let saved = if request.existing == Existing::Resume { folder::latest(request.out)? } else { None };
    let is_resumed = saved.is_some();
    let (mut model, mut state) = match (saved, request.from) {
        (Some(saved), _) => saved,
        (None, Some(path)) => (fine_tuned(Model::load(path)?, &request.spec)?, State::default()),
        (None, None) => (Model::untrained(request.spec.clone(), vec![]), State::default()),
    };
    if request.existing == Existing::Resume && !is_resumed {
        notice("nothing is saved to resume from: starting the run".into());
    }
    let refusal =
        |differs| Error::file(request.out, format!("{differs}. To go on with a change, start a new run with --from"));
    let resumed = model.history.as_ref().filter(|_| is_resumed).map(|saved| same_run(request, &model.spec, saved));
    let resumed = resumed.transpose().map_err(refusal)?;
    // A general system only lends its weights to those of a new run. Training would leave it behind.
    let donors = model.systems.clone();
    model.systems.retain(|system| is_resumed || !system.is_general);
    let known_systems = model.systems.len();
    if is_resumed {
        same_data(request, &model, &state.fingerprints, &fingerprints).map_err(refusal)?;
    }
    let tasks = tasks::assign(&mut model, request, &mut notice)?;
    let predictors = refinement::predictors(request.device, &model, &tasks)?;
    let threads = rayon::current_num_threads();
    let history = match (model.history.take(), resumed) {
        (Some(saved), Some(settings)) => {
            state.is_finished &= settings == saved.settings;
            notice(format!("resuming after step {}", grouped(saved.step)));
            if threads != state.threads {
                notice(format!(
                    "the run had {}, so its sums will now be rounded differently",
                    count(state.threads, "thread")
                ));
            }
            History { settings, reading: request.reading.clone(), ..saved }
        }
        (earlier, _) => {
            let seed = request.seed.unwrap_or(0);
            let known = model.weights.len();
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            for (task, predictor) in tasks.iter().zip(&predictors) {
                if let Some(donor) =
                    donor(&donors, &model.systems[task.system]).filter(|_| task.system >= known_systems)
                {
                    notice(format!(
                        "`{}` starts from the weights of `{}`",
                        model.systems[task.system].name, donor.name
                    ));
                    model.inherit(predictor, &donor);
                }
                model.initialise(predictor, &mut random);
            }
            if donors.iter().any(|donor| donor.is_general) {
                let needed: Vec<_> = model.systems.iter().map(|system| system.keys(&model.spec)).try_collect()?;
                model.weights.retain(|key, _| needed.iter().any(|keys| keys.contains(key)));
            } else if request.from.is_some() {
                notice(format!("keeping {}, and adding {}", count(known, "tensor"), model.weights.len() - known));
            }
            let data = tasks.iter().flat_map(Task::seen).chain(earlier.into_iter().flat_map(|earlier| earlier.data));
            let settings = model.spec.networks(&predictors[0].domain)?.settings.training.with_flags(request.flags)?;
            History {
                seed,
                settings,
                reading: request.reading.clone(),
                step: 0,
                validation: None,
                rollout: None,
                data: data.unique().collect(),
            }
        }
    };
    let moves_axes = [history.settings.flips, history.settings.transposes] != [Axes::NONE; 2];
    for task in tasks.iter().filter(|task| moves_axes && !task.set.files[0].knows_vectors()) {
        let description = task.set.description();
        let scalars = izip!(description.fields(), description.directions()).filter(|(_, own)| own.axes.is_empty());
        let scalars = scalars.map(|(name, _)| name).join(", ");
        let axis = &description.axes[0].name;
        if !scalars.is_empty() {
            let hint = format!(
                "Name a vector's components like velocity_{axis} (see --names), or add --flips none --transposes none"
            );
            notice(format!("flips and transposes take {scalars} as scalar. {hint}"));
        }
    }
    (state.threads, state.fingerprints) = (threads, fingerprints);
    let mut trained = learner::State::new(model, predictors, &history.settings)?;
    if is_resumed {
        folder::restore(request.out, &mut trained.optimizer, &state)?;
    }
    Ok(Start { trained, history, state, is_resumed, tasks })
}

impl Start<'_> {
    /// Of all that ranks must agree on.
    pub fn checksum(&self) -> u32 {
        let History { seed, settings, reading, step, .. } = &self.history;
        let model = &self.trained.model;
        let about =
            json!([seed, settings, reading, step, self.state.fingerprints, model.spec.digest(), model.spec.given()]);
        crc32c::crc32c_append(model.checksum(), about.to_string().as_bytes())
    }
}

fn fine_tuned(mut base: Model, spec: &Spec) -> Result<Model> {
    if base.frozen.is_some() {
        return Err(Error::Invalid("--from takes a model, but this is a discovered operator".into()));
    }
    base.forget_dictionaries();
    let spec = spec.continuing(&base.spec)?.inheriting(&base.spec)?;
    let name = base.spec.name().to_owned();
    base.with_spec(spec).map_err(|fault| match fault {
        Error::Invalid(cause) => Error::Invalid(format!("{cause}. The model of --from was trained with {name}")),
        fault => fault,
    })
}

/// The known system that is most like a new one, among those with its rank and its number of fields.
fn donor(known: &[System], new: &System) -> Option<System> {
    let alike = known.iter().filter(|known| known.rank() == new.rank() && known.fields.len() == new.fields.len());
    alike
        .min_by_key(|known| {
            let renamed = izip!(&known.fields, &new.fields).filter(|(a, b)| a != b && !known.is_general).count();
            (renamed, known.boundary != new.boundary, known.has_walls() != new.has_walls())
        })
        .cloned()
}

/// What differs from the data that a run was saved with, if anything. Only whole files that are now skipped may be missing.
fn same_data(request: &Request, model: &Model, saved: &[String], given: &[String]) -> Result<(), String> {
    let memory = Memory::new(model.seen());
    let readings = model.readings();
    let is_sampled_alike =
        |data: &Dataset| !memory.has_marks() || readings.iter().any(|known| known.is_like(&ReadingRecord::of(data)));
    let is_new =
        |data: &&Dataset| !saved.contains(&data.fingerprint()) || memory.lacks_any(data) || !is_sampled_alike(data);
    let mut earlier = saved.iter();
    let has_only_lost_files = !request.reading.skip.is_empty() && given.iter().all(|own| earlier.contains(own));
    match request.sets.iter().flat_map(|set| &set.files).find(is_new) {
        Some(data) => {
            Err(format!("this run was trained on other data: {} has changed, or is new", data.path().display()))
        }
        None if given == saved || has_only_lost_files => Ok(()),
        None => Err("this run was trained on other data: it needs the same files, in the same order".into()),
    }
}

/// The settings to go on with, or what the request has changed. Only a run's length may change, and more may be skipped.
fn same_run(request: &Request, spec: &Spec, saved: &History) -> Result<Recipe, String> {
    let settings = saved.settings.clone().with_flags(request.flags).map_err(|fault| fault.to_string())?;
    let old = json!(saved.settings);
    let new = json!(settings);
    let parameters = spec.given();
    let is_changed = |key: &&&str| !is_length(key) && old[**key] != new[**key];
    if let Some(key) = Recipe::KEYS.iter().find(is_changed) {
        Err(format!("this run has {key} {}, not {}", old[key], new[key]))
    } else if let Some((name, value)) =
        request.spec.given().into_iter().find(|(name, value)| parameters.get(name) != Some(value))
    {
        Err(format!("this run was not started with --set {name}={value}"))
    } else if request.spec.digest() != spec.digest() && !(request.spec.is_shipped && request.spec.name() == spec.name())
    {
        Err(format!("{} is not the spec that this run was started with", request.spec.name()))
    } else if saved.reading != (Reading { skip: saved.reading.skip.clone(), ..request.reading.clone() })
        || !saved.reading.skip.iter().all(|span| request.reading.skip.contains(span))
    {
        let flags = Some(saved.reading.flags().join(" ")).filter(|flags| !flags.is_empty());
        Err(format!("this run reads its data with {}", flags.as_deref().unwrap_or("no options")))
    } else if request.seed.is_some_and(|seed| seed != saved.seed) {
        Err(format!("this run has seed {}", saved.seed))
    } else {
        Ok(settings)
    }
}
