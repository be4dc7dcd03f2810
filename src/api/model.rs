//! Models as a user holds them, and how they meet data.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::json;

use super::{Data, Report, Runtime};
use crate::base::outputs::keep_inputs;
use crate::base::tensors::Tensor;
use crate::base::text::{count, grouped};
use crate::config::{Reading, Setting, solver};
use crate::data::Guide;
use crate::data::corpus::Set;
use crate::lang::Spec;
use crate::model::adaptation::DICTIONARY;
use crate::model::import::{Imported, import};
use crate::model::provenance::ReadingRecord;
use crate::model::{self, Frozen, System};
use crate::study::matching::{self, Match};
use crate::study::windows::View;
use crate::{Error, Result};

/// All that a prediction needs: a trained or imported model, a discovered operator, or a spec with nothing to learn.
#[derive(Clone)]
pub struct Model {
    /// That of a spec has no systems until it meets data.
    pub(super) inner: model::Model,
    /// Where it was loaded from, or its spec's name.
    pub(super) path: PathBuf,
}

impl Model {
    /// Reads a model's or an operator's file, the best model in a run's folder, or a spec as [`Spec::load`] does.
    /// `pretrained` is the model that ships with discoc.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        let is_spec = path.extension().is_some_and(|ending| ending == "disco")
            || !path.exists() && Spec::ships(&path.to_string_lossy());
        let inner =
            if is_spec { model::Model::untrained(Spec::load(path)?, vec![]) } else { model::Model::load(path)? };
        Ok(Model { inner, path: path.into() })
    }

    /// A weight or a slice of a discovered operator's θ, by its name in a model's file: `theta.speed_x`.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.inner.weights.get(name)
    }

    /// What its file would hold. Unlike a file, it can also hold a spec alone.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.inner.to_bytes(&self.path)
    }

    /// Reads what [`Model::to_bytes`] gave, or a model's file. Messages call it `name`.
    pub fn from_bytes(name: impl AsRef<Path>, bytes: &[u8]) -> Result<Model> {
        let path = name.as_ref();
        Ok(Model { inner: model::Model::from_bytes(path, bytes)?, path: path.into() })
    }

    /// With the parameters that it was given.
    pub fn spec(&self) -> &Spec {
        &self.inner.spec
    }

    /// Its spec, its size and its systems. For a discovered operator it is what `discoc inspect` says, with `found` in its JSON.
    pub fn describe(&self) -> Result<Report> {
        let model::Model { spec, systems, weights, frozen, .. } = &self.inner;
        if frozen.is_some() {
            return super::discover::describe(&self.inner, &Default::default());
        }
        let learned = weights.iter().filter(|(key, _)| !key.starts_with(DICTIONARY));
        let learned: usize = learned.map(|(_, tensor)| tensor.values.len()).sum();
        let context =
            systems.first().map(|system| spec.networks(&system.any_domain(spec)?)).transpose()?.map(|own| own.context);
        let given = spec.given().iter().map(|(name, value)| format!(", {name}={value}")).join("");
        let mut text = format!("{}{given}", spec.name());
        text.extend(
            context
                .map(|frames| format!(": {}, and a context of {}", count(learned, "weight"), count(frames, "frame"))),
        );
        text.extend(systems.iter().map(|system| format!("\n  {system}")));
        let names = systems.iter().map(|system| &system.name).collect_vec();
        let json = json!({"spec": spec.name(), "parameters": spec.given(), "weights": learned, "context": context, "systems": names});
        Ok(Report::new(text + "\n", json))
    }

    /// The options of [`Model::with_solver`].
    pub const SOLVER_SETTINGS: &[Setting] = solver::SETTINGS;

    /// With another value for one of its solver's settings, written as on the command line.
    ///
    /// ```
    /// let stiff = discoc::Model::load("heat")?.with_solver("method", "rkc")?.with_solver("stages", 16)?;
    /// assert!(stiff.with_solver("method", "rk5").is_err());
    /// # Ok::<(), discoc::Error>(())
    /// ```
    pub fn with_solver(mut self, name: &str, value: impl ToString) -> Result<Model> {
        if self.inner.spec.is_direct() {
            return Err(Error::Invalid(format!(
                "{} has no solver: it maps frames straight to the next",
                self.inner.spec.name()
            )));
        }
        self.inner.spec.solver.set(name, &value.to_string()).map(|()| self)
    }

    /// Refuses to write over the data or the model that a command reads.
    pub(super) fn keep_inputs(&self, out: &Path, set: &Set) -> Result<()> {
        keep_inputs(out, set.paths().map(PathBuf::from).chain(model::Model::files(&self.path)))
    }
}

impl From<Spec> for Model {
    fn from(spec: Spec) -> Model {
        Model { path: spec.name().into(), inner: model::Model::untrained(spec, vec![]) }
    }
}

impl Runtime<'_> {
    /// As [`Model::load`], with values for several of its spec's parameters.
    pub fn load_model(&self, path: impl AsRef<Path>, parameters: &[(String, String)]) -> Result<Model> {
        let Model { inner, path } = Model::load(path)?;
        if inner.systems.is_empty() {
            self.note_shadowed(&path);
        }
        let spec = parameters.iter().try_fold(inner.spec.clone(), |spec, (name, value)| spec.set(name, value))?;
        Ok(Model { inner: if parameters.is_empty() { inner } else { inner.with_spec(spec)? }, path })
    }

    /// Writes a model or an operator to a file of its own.
    pub fn save(&self, model: &Model, out: impl AsRef<Path>) -> Result<()> {
        if model.inner.systems.is_empty() {
            return Err(Error::Invalid(format!(
                "{} is only a spec: there is no model to save",
                model.inner.spec.name()
            )));
        }
        model.inner.save(out.as_ref(), self.guard())
    }

    /// Turns a checkpoint from the DISCO authors' code into a model, which it also writes to `out`.
    /// `parameters` give what a checkpoint does not store: `context` and `max_steps`.
    pub fn import(
        &self,
        checkpoint: impl AsRef<Path>,
        parameters: &[(String, String)],
        out: impl AsRef<Path>,
    ) -> Result<(Model, Report)> {
        let out = out.as_ref();
        keep_inputs(out, [&checkpoint])?;
        let Imported { model, parameters: implied, skipped } = import(checkpoint.as_ref(), parameters)?;
        for name in &skipped {
            self.notice(format!(
                "the system `{name}` is left out: it is not one of the authors', so its fields are not known"
            ));
        }
        for name in ["context", "max_steps"].iter().filter(|name| !parameters.iter().any(|(given, _)| given == *name)) {
            self.notice(format!(
                "checkpoints do not store `{name}`: taking the release's value. If yours differed, add --set {name}=N"
            ));
        }
        model.save(out, self.guard())?;
        let weights: usize = model.weights.values().map(|tensor| tensor.values.len()).sum();
        let sizes = implied.iter().map(|(name, value)| format!("{name}={value}")).join(", ");
        let systems = model.systems.iter().map(|system| format!("  {system}\n")).join("");
        let text = format!("wrote {}: {} weights, {sizes}\n{systems}", out.display(), grouped(weights));
        let json = json!({"weights": weights, "parameters": implied.into_iter().collect::<serde_json::Value>(), "systems": model.systems});
        Ok((Model { inner: model, path: out.into() }, Report::new(text, json)))
    }

    /// A model and its data, read as the model's own was. A spec with nothing to learn is a model of any data.
    /// Without `same_frames`, the frames that training chose are not chosen again.
    pub(super) fn open_with<'m>(
        &self,
        model: &'m Model,
        data: &Data,
        same_frames: bool,
    ) -> Result<(Cow<'m, model::Model>, Vec<Set>)> {
        let Model { inner: model, path } = model;
        if model.systems.is_empty() {
            let sets = self.open(data, Guide::None)?;
            return Ok((Cow::Owned(of_spec(&model.spec, path, &sets, &mut |text| self.notice(text))?), sets));
        }
        if model.is_general() {
            return Ok((Cow::Borrowed(model), self.open(data, Guide::None)?));
        }
        let mut readings = model.readings();
        readings.iter_mut().filter(|_| !same_frames).for_each(|known| known.options.frames = None);
        let data = if data.is_bare_array() { &self.sampled_as(&mut readings, data)? } else { data };
        let sets = self.open(data, Guide::Applied(&readings))?;
        if let (Some(Frozen { trajectory, file, .. }), 2..) =
            (&model.frozen, sets.iter().flat_map(Set::trajectories).count())
        {
            self.notice(format!(
                "this operator is that of trajectory {trajectory} of {file}, and others may obey other equations: see --trajectories"
            ));
        }
        Ok((Cow::Borrowed(model), sets))
    }

    /// An array may well be what `read` or `predict` gave, so the options that thinned out the model's data must not act
    /// on it again. It is taken to have the steps that they led to, unless it gives its own.
    fn sampled_as(&self, readings: &mut [ReadingRecord], array: &Data) -> Result<Data> {
        let own = array.reading()?;
        let time_step = readings.iter().map(|known| known.time_step).all_equal_value().ok().flatten();
        let time_step = time_step.filter(|_| own.dt.is_none()).map(|step| step / f64::from(own.stride.unwrap_or(1)));
        let mut spacing = readings.iter().map(|known| known.cell_size.iter().copied().collect::<Option<Vec<_>>>());
        let spacing =
            spacing.all_equal_value().ok().flatten().filter(|_| own.spacing.is_empty() && own.resample.is_none());
        for ReadingRecord { options, .. } in readings {
            let Reading { format, names, fields, inputs, boundary, sides, mask, .. } = std::mem::take(options);
            *options = Reading { format, names, fields, inputs, boundary, sides, mask, ..Reading::default() };
        }
        let steps =
            [("dt", time_step.map(|step| step.to_string())), ("spacing", spacing.map(|sizes| sizes.iter().join(",")))];
        steps.into_iter().filter_map(|(name, value)| Some((name, value?))).try_fold(
            array.clone(),
            |array, (name, value)| {
                self.notice(format!("the array is taken to have the model's {name}, {value}"));
                array.set(name, value)
            },
        )
    }

    /// The model's system for a set whose contexts begin at the frame `start` or later. Says what was assumed.
    pub(super) fn matched(&self, model: &model::Model, system: Option<&str>, set: &Set, start: usize) -> Result<Match> {
        let matched = matching::find_from(model, system, set, start)?;
        self.notices(&matched.notices);
        let data = &set.files[0];
        let lacking = match &model.frozen {
            Some(found) => matching::lacking_found_units(found, &matched.system, data),
            None => matching::lacking_units(&model.spec, &matched.system.domain_in(data)?, data)?,
        };
        lacking.inspect(|text| self.notice(text));
        Ok(matched)
    }
}

/// With a system for each kind of data among `sets`.
fn of_spec(spec: &Spec, path: &Path, sets: &[Set], notice: &mut dyn FnMut(String)) -> Result<model::Model> {
    let mut systems: Vec<System> = vec![];
    for set in sets {
        let description = set.description();
        let order = set.files[0].fields_in_order();
        let fields = order.iter().map(|&field| description.fields()[field].clone()).collect_vec();
        let system = System::new(&description.name, &description.boundary(), &fields);
        let mut system = system.offered(&set.files[0], &order, spec, notice)?;
        system.set_magnitudes(View { set, fields: &order, constants: &[], inputs: &[] }.magnitudes());
        if spec
            .networks(&system.domain(&description.grid())?)?
            .into_parts()
            .iter()
            .any(|(_, network)| network.learned() > 0)
        {
            return Err(Error::file(path, "this spec has weights to learn: train it, and give the model"));
        }
        if !systems.iter().any(|known| {
            *known == System { magnitudes: known.magnitudes.clone(), clock: known.clock.clone(), ..system.clone() }
        }) {
            systems.push(system);
        }
    }
    Ok(model::Model::untrained(spec.clone(), systems))
}
