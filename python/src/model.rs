//! Specs, models and discovered operators.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use discoc::{DiscoverOptions, EvalOptions, ExportOptions, Place, PredictOptions, Theta, TrainOptions};
use numpy::{PyArrayDyn, PyReadonlyArrayDyn};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::data::{Data, Options, Texts, texts};
use crate::errors::{guarded, invalid};
use crate::tensors::to_numpy;
use crate::threads::{Run, Stop, briefly};

#[pyclass(frozen, module = "discoc._native")]
pub struct Spec(pub discoc::Spec);

/// The other options of [`TrainOptions`], by their names.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Training {
    out: PathBuf,
    seed: Option<u64>,
    from: Option<PathBuf>,
    resume: bool,
    report: Option<PathBuf>,
}

#[pymethods]
impl Spec {
    #[staticmethod]
    fn load(py: Python, run: Run, path: PathBuf) -> PyResult<Spec> {
        run.watch(py, Stop::Discarding, move |runtime| runtime.load_spec(path, &[]).map(Spec))
    }

    #[staticmethod]
    fn parse(py: Python, name: &str, text: &str) -> PyResult<Spec> {
        briefly(py, 1, || discoc::Spec::parse(name, text).map(Spec))
    }

    fn set(&self, py: Python, parameters: Options) -> PyResult<Spec> {
        briefly(py, 1, || {
            parameters.iter().try_fold(self.0.clone(), |spec, (name, value)| spec.set(name, value)).map(Spec)
        })
    }

    fn text(&self) -> &str {
        self.0.text()
    }

    fn model(&self) -> Model {
        Model::of(self.0.clone().into())
    }

    fn train(&self, py: Python, run: Run, data: Data, settings: Options, given: Training) -> PyResult<(Model, Texts)> {
        let spec = self.0.clone();
        run.watch(py, Stop::Saving, move |runtime| {
            let options = TrainOptions::new(given.out);
            let mut options = settings.iter().try_fold(options, |options, (name, value)| options.set(name, value))?;
            options.seed = given.seed;
            options.from = given.from;
            options.resume = given.resume;
            options.report = given.report;
            let trained = runtime.train(&spec, &data.0, &options)?;
            Ok((Model::of(trained.model), texts(&trained.report)))
        })
    }
}

/// The options that `predict`, `evaluate` and `discover` share.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Adapting {
    system: Option<String>,
    compose: bool,
    dictionary: Option<Data>,
    refine: usize,
    refine_rate: Option<f64>,
}

/// Gives them to any of the three types of options.
macro_rules! adapted {
    ($options:expr, $adapting:expr) => {{
        let mut options = $options;
        options.system = $adapting.system;
        options.compose = $adapting.compose;
        options.dictionary = $adapting.dictionary.map(|data| data.0);
        options.refine = $adapting.refine;
        options.refine_rate = $adapting.refine_rate.unwrap_or(options.refine_rate);
        options
    }};
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Predicting {
    steps: usize,
    start: usize,
    time_step: Option<f64>,
    discover_once: bool,
    rediscover: bool,
    samples: usize,
    seed: u64,
    out: Option<PathBuf>,
}

#[derive(IntoPyObject)]
struct Predicted<'py> {
    frames: Bound<'py, PyArrayDyn<f32>>,
    axes: Vec<String>,
    coordinates: Vec<Option<Vec<f64>>>,
    times: Vec<Vec<f64>>,
    time_unit: Option<String>,
    trajectories: Vec<usize>,
    places: Vec<(String, Vec<usize>, bool, usize)>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Evaluating {
    split: String,
    horizons: Option<Vec<usize>>,
    windows: Option<NonZeroUsize>,
    discover_once: bool,
    rediscover: bool,
    swap_theta: bool,
    report: Option<PathBuf>,
}

type ByHorizon = BTreeMap<usize, f64>;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Discovering {
    trajectory: Option<usize>,
    start: usize,
    out: Option<PathBuf>,
    spec_out: Option<PathBuf>,
    report: Option<PathBuf>,
}

#[pyclass(frozen, module = "discoc._native")]
pub struct Model(Arc<discoc::Model>);

impl Model {
    fn of(model: discoc::Model) -> Model {
        Model(model.into())
    }

    fn watch<T: Send + 'static>(
        &self,
        py: Python,
        run: Run,
        job: impl FnOnce(&discoc::Runtime, &discoc::Model) -> discoc::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let model = self.0.clone();
        run.watch(py, Stop::Discarding, move |runtime| job(runtime, &model))
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python, run: Run, path: PathBuf, parameters: Options) -> PyResult<Model> {
        run.watch(py, Stop::Discarding, move |runtime| runtime.load_model(path, &parameters).map(Model::of))
    }

    #[staticmethod]
    fn from_bytes(py: Python, name: &str, bytes: &[u8]) -> PyResult<Model> {
        briefly(py, 1, || discoc::Model::from_bytes(name, bytes).map(Model::of))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &briefly(py, 1, || self.0.to_bytes())?))
    }

    fn spec(&self) -> Spec {
        Spec(self.0.spec().clone())
    }

    fn describe(&self, py: Python) -> PyResult<Texts> {
        briefly(py, 1, || Ok(texts(&self.0.describe()?)))
    }

    fn tensor<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyArrayDyn<f32>>>> {
        self.0.tensor(name).map(|tensor| to_numpy(py, tensor.clone())).transpose()
    }

    fn with_solver(&self, settings: Options) -> PyResult<Model> {
        let model = discoc::Model::clone(&self.0);
        guarded(|| {
            settings.iter().try_fold(model, |model, (name, value)| model.with_solver(name, value)).map(Model::of)
        })
    }

    fn save(&self, py: Python, run: Run, out: PathBuf) -> PyResult<()> {
        self.watch(py, run, move |runtime, model| runtime.save(model, out))
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        data: Data,
        adapting: Adapting,
        given: Predicting,
    ) -> PyResult<(Predicted<'py>, Texts)> {
        let mut options = adapted!(PredictOptions::new(given.steps), adapting);
        options.start = given.start;
        options.time_step = given.time_step;
        options.discover_once = given.discover_once;
        options.rediscover = given.rediscover;
        options.samples = given.samples;
        options.seed = given.seed;
        options.out = given.out;
        let predicted = self.watch(py, run, move |runtime, model| runtime.predict(model, &data.0, &options))?;
        let discoc::Predicted { mut frames, axes, coordinates, times, time_unit, trajectories, places, report, .. } =
            predicted;
        if frames.shape.is_empty() {
            frames.shape.push(0);
        }
        let place = |Place { array, axes, is_imaginary, component, .. }| (array, axes, is_imaginary, component);
        let places = places.into_iter().map(place).collect();
        let frames = to_numpy(py, frames)?;
        Ok((Predicted { frames, axes, coordinates, times, time_unit, trajectories, places }, texts(&report)))
    }

    fn evaluate(
        &self,
        py: Python,
        run: Run,
        data: Data,
        adapting: Adapting,
        given: Evaluating,
    ) -> PyResult<(ByHorizon, ByHorizon, Texts)> {
        self.watch(py, run, move |runtime, model| {
            let mut options = adapted!(EvalOptions::default(), adapting);
            options.split = given.split.parse().map_err(|_| invalid("`split` is test, valid or all"))?;
            options.horizons = given.horizons.unwrap_or(options.horizons);
            options.windows = given.windows;
            options.report = given.report;
            options.theta = match [given.swap_theta, given.discover_once, given.rediscover] {
                [true, ..] => Theta::Swapped,
                [_, true, _] => Theta::DiscoveredOnce,
                [.., true] => Theta::Rediscovered,
                _ => Theta::AsSpecified,
            };
            let scores = runtime.evaluate(model, &data.0, &options)?;
            Ok((scores.nrmse, scores.persistence, texts(&scores.report)))
        })
    }

    fn discover(
        &self,
        py: Python,
        run: Run,
        data: Data,
        adapting: Adapting,
        given: Discovering,
    ) -> PyResult<(Model, Texts)> {
        let mut options = adapted!(DiscoverOptions::default(), adapting);
        options.trajectory = given.trajectory;
        options.start = given.start;
        options.out = given.out;
        options.spec_out = given.spec_out;
        options.report = given.report;
        let found = self.watch(py, run, move |runtime, model| runtime.discover(model, &data.0, &options))?;
        Ok((Model::of(found.operator), texts(&found.report)))
    }

    fn export(&self, py: Python, run: Run, out: PathBuf, given: Exporting) -> PyResult<Texts> {
        self.watch(py, run, move |runtime, model| {
            let mut options = ExportOptions::default();
            options.grid = given.grid;
            options.spacing = given.spacing;
            options.target = given.target.parse().map_err(|_| invalid("`target` is cpu or cuda"))?;
            options.name = given.name.unwrap_or(options.name);
            Ok(texts(&runtime.export(model, &options, out)?))
        })
    }

    fn dynamics(&self, py: Python, run: Run) -> PyResult<Dynamics> {
        self.watch(py, run, |runtime, model| runtime.dynamics(model).map(Dynamics))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Exporting {
    grid: Option<Vec<usize>>,
    spacing: Vec<f64>,
    target: String,
    name: Option<String>,
}

#[pyclass(frozen, module = "discoc._native")]
pub struct Dynamics(discoc::Dynamics);

#[pymethods]
impl Dynamics {
    fn shape(&self) -> Vec<usize> {
        self.0.shape()
    }

    fn rate<'py>(
        &self,
        py: Python<'py>,
        t: f64,
        u: PyReadonlyArrayDyn<f32>,
        inputs: PyReadonlyArrayDyn<f32>,
    ) -> PyResult<Bound<'py, PyArrayDyn<f32>>> {
        let [u, inputs] = [u.as_slice()?, inputs.as_slice()?];
        let values = briefly(py, 0, || self.0.rate(t, u, inputs))?;
        to_numpy(py, discoc::Tensor { shape: self.0.shape(), values })
    }
}
