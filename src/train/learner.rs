//! A model in training: batches in, updates out.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use itertools::{Itertools, izip};

use super::Ranks;
use super::exchange::Exchange;
use super::optimizer::{Optimizer, StepSize};
use crate::backend::elementwise::{Elementwise, Real, Segment};
use crate::backend::{Backend, Device, on_device};
use crate::base::values::zeros;
use crate::config::Recipe;
use crate::lang::{Architecture, ThetaSource};
use crate::model::assessment::{Assessing, Assessment};
use crate::model::backprop::{Backprop, OnStretch};
use crate::model::compiled::Weights;
use crate::model::fitting::Fitter;
use crate::model::{Conditioning, Example, Model, Predictor, Sample, Upcoming};
use crate::{Error, Result};

/// Each worker has a gradient of its own while all together are no more values than this.
const PRIVATE_GRADIENT_VALUES: usize = 32 << 20;

/// Examples of one system on one grid. There are none if other ranks have them all.
pub struct Batch {
    pub task: usize,
    pub examples: Vec<Example>,
}

/// What one update saw, as means over its examples.
pub struct Measures {
    pub loss: f64,
    pub gradient_norm: f64,
    pub solver_steps: f64,
    /// Spent on the examples, which leaves out the update itself.
    pub seconds: f64,
}

/// What is trained.
pub struct State {
    pub model: Model,
    pub optimizer: Optimizer,
    /// One for each task.
    pub predictors: Vec<Predictor>,
}

impl State {
    /// `model` has the weights of all `predictors`.
    pub fn new(model: Model, predictors: Vec<Predictor>, recipe: &Recipe) -> Result<State> {
        predictors.iter().try_for_each(|predictor| predictor.weights_of(&model).map(drop))?;
        let optimizer = Optimizer::new(recipe, predictors.iter().flat_map(Predictor::all_declared))?;
        if optimizer.len() == 0 {
            return Err(Error::Invalid(format!(
                "{} has no weights to learn: it can predict as it is",
                model.spec.name()
            )));
        }
        Ok(State { model, optimizer, predictors })
    }
}

/// Training on some device. It hides which from the loop.
pub trait Learner {
    /// One update. If the loss or its gradient is not finite, nothing changes and there are no measures.
    fn step(&mut self, batches: &[Batch], rate: f64, ranks: &Ranks) -> Result<Option<Measures>>;

    /// With the weights, and if asked the moments, taken back from the device.
    fn state(&mut self, with_moments: bool) -> Result<&mut State>;

    /// Takes the solver's settings from the state's predictors again.
    fn follow_predictors(&mut self);

    fn into_predictors(self: Box<Self>) -> Vec<Predictor>;
}

pub fn learner(device: &Device, state: State, recipe: &Recipe, ranks: &Ranks) -> Result<Box<dyn Learner>> {
    let batch = recipe.batch.min(ranks.share(recipe.batch * recipe.accumulate)?.len());
    on_device!(device, |backend| Ok(Box::new(Trainer::new(backend, state, recipe, batch)?)))
}

struct Trainer<B: Backend> {
    backend: B,
    state: State,
    tasks: Vec<Task<B>>,
    clip: f64,
    /// These are moved out of `state` for updates, and back when it is asked for. On the CPU that copies nothing.
    weights: BTreeMap<String, B::Buffer>,
    moments: Vec<B::Buffer>,
    /// All zeros between updates. While a model is small, each worker has one, and takes its share of a batch from end to end.
    gradients: Vec<B::Buffer>,
    exchange: Exchange<B>,
}

struct Task<B: Backend> {
    backprop: Backprop<B>,
    /// For [`ThetaSource::Fitted`].
    fitter: Option<Fitter<B>>,
    keys: HashSet<String>,
}

/// Adds one gradient to another, and clears it.
struct Gather;

impl Elementwise for Gather {
    const ARRAYS: usize = 2;
    const NUMBERS: usize = 0;

    fn apply<T: Real>(values: &mut [T], _: &[T]) {
        values[0] = values[0] + std::mem::replace(&mut values[1], 0.0.into());
    }
}

impl<B: Backend> Trainer<B> {
    fn new(backend: &B, state: State, recipe: &Recipe, batch: usize) -> Result<Self> {
        let State { model, optimizer, predictors } = &state;
        let task = |predictor: &Predictor| {
            let offsets = predictor.declared.try_map(|(key, _)| Ok(optimizer.offset(key)))?;
            Ok::<_, Error>(Task {
                backprop: Backprop::new(backend, &model.spec, &predictor.domain, &offsets, recipe)?,
                fitter: predictor
                    .architecture
                    .code()
                    .map(|_| Fitter::new(backend, &model.spec, &predictor.domain))
                    .transpose()?,
                keys: predictor.all_declared().map(|(key, _)| key.clone()).collect(),
            })
        };
        let workers = backend.workers().min(batch);
        let gradients = if workers * optimizer.len() <= PRIVATE_GRADIENT_VALUES { workers } else { 1 };
        let tasks: Vec<_> = predictors.iter().map(task).try_collect()?;
        Ok(Trainer {
            exchange: Exchange::new(optimizer.len(), &tasks[0].backprop.stretches(backend)),
            tasks,
            gradients: (0..gradients).map(|_| backend.adopt(zeros(optimizer.len())?)).try_collect()?,
            backend: backend.clone(),
            clip: recipe.clip,
            weights: BTreeMap::new(),
            moments: vec![],
            state,
        })
    }

    fn move_to_device(&mut self) -> Result<()> {
        if self.weights.is_empty() {
            let is_used = |key: &String| self.tasks.iter().any(|task| task.keys.contains(key));
            for (key, tensor) in self.state.model.weights.iter_mut().filter(|(key, _)| is_used(key)) {
                self.weights.insert(key.clone(), self.backend.adopt(std::mem::take(&mut tensor.values))?);
            }
        }
        for moment in self.state.optimizer.moments.drain(..) {
            self.moments.push(self.backend.adopt(moment)?);
        }
        Ok(())
    }

    /// Adds each example's gradient. Other ranks are sent the finished parts of one that `is_last` and is alone.
    fn accumulate(&mut self, Batch { task, examples }: &Batch, is_last: bool, ranks: &Ranks) -> Result<Vec<Assessing>> {
        let backend = &self.backend;
        let predictor = &self.state.predictors[*task];
        let task = &self.tasks[*task];
        let weights = predictor.declared.try_map(|(key, _)| Ok(Cow::Borrowed(&*self.weights[key])))?;
        if B::IS_ASYNCHRONOUS
            && is_last
            && ranks.count > 1
            && let [gradient] = &mut self.gradients[..]
        {
            let mut offer =
                |sums: &mut B::Values, unfinished: &[_]| self.exchange.offer(backend, sums, unfinished, ranks);
            return Ok(vec![task.accumulate(backend, predictor, &weights, examples, gradient, Some(&mut offer))?]);
        }
        let shares = self.gradients.len();
        let share = |index: usize| &examples[index * examples.len() / shares..(index + 1) * examples.len() / shares];
        backend.for_each(self.gradients.iter_mut().enumerate().collect(), |backend, (index, gradient)| {
            task.accumulate(backend, predictor, &weights, share(index), gradient, None)
        })
    }

    /// Adds up the workers' gradients in the first, and starts on what is left of its sum over the ranks.
    fn gather_gradients(&mut self, ranks: &Ranks) -> Result<()> {
        let (first, others) = self.gradients.split_at_mut(1);
        for other in others {
            let segment = Segment { values: &mut *first[0], offset: 0, numbers: vec![] };
            self.backend.update::<Gather>(vec![segment], vec![other])?;
        }
        if ranks.count > 1 { self.exchange.offer(&self.backend, &mut first[0], &[], ranks) } else { Ok(()) }
    }
}

impl<B: Backend> Task<B> {
    fn accumulate(
        &self,
        backend: &B,
        predictor: &Predictor,
        weights: &Weights<B>,
        examples: &[Example],
        gradient: &mut B::Values,
        mut on_stretch: Option<OnStretch<B>>,
    ) -> Result<Assessing> {
        let mut accumulate = |samples: Vec<Sample>, is_last: bool| {
            self.backprop.accumulate(backend, weights, &samples, Some(gradient), on_stretch.take_if(|_| is_last))
        };
        let each = examples.iter();
        match predictor.architecture {
            Architecture::Ode { theta: ThetaSource::Given, .. } => {
                accumulate(each.map(|own| own.given(Conditioning::Theta(&[]))).collect(), true)
            }
            Architecture::Ode { theta: ThetaSource::Inferred { .. }, .. } => {
                accumulate(each.map(|own| own.given(Conditioning::Frames(&own.context.frames))).collect(), true)
            }
            // The gradient holds each code fixed, as it may where the code is at its best.
            Architecture::Ode { theta: ThetaSource::Fitted { code, .. }, .. } => {
                let contexts = || examples.iter().map(|example| &example.context).collect();
                let codes: Vec<_> = self
                    .fitter
                    .iter()
                    .map(|fitter| fitter.fit(backend, weights, code, contexts()))
                    .flatten_ok()
                    .try_collect()?;
                accumulate(izip!(each, &codes).map(|(own, code)| own.given(Conditioning::Code(code))).collect(), true)
            }
            // Each prediction joins the context for the next, and no gradient goes back through it (the pushforward trick).
            Architecture::Direct { .. } => {
                let mut contexts = each.map(|example| example.context.clone()).collect_vec();
                let mut totals = vec![Assessment::default(); examples.len()];
                let frames = examples.first().map_or(0, |example| example.targets.len());
                for frame in 0..frames {
                    let samples = izip!(examples, &contexts).map(|(own, context)| Sample {
                        targets: &own.targets[frame..=frame],
                        ..own.given(Conditioning::Frames(&context.frames))
                    });
                    // A model with `next` has no solver, so this is no `NotFinite`.
                    let assessments = accumulate(samples.collect(), frame + 1 == frames)?()?;
                    for (total, context, assessment) in izip!(&mut totals, &mut contexts, assessments) {
                        assessment.prediction.inspect(|prediction| {
                            context.slide(predictor.domain.cells(), prediction, &Upcoming::default())
                        });
                        total.loss += assessment.loss;
                    }
                }
                Ok(Box::new(|| Ok(totals)))
            }
        }
    }
}

impl<B: Backend> Learner for Trainer<B> {
    fn step(&mut self, batches: &[Batch], rate: f64, ranks: &Ranks) -> Result<Option<Measures>> {
        self.move_to_device()?;
        let began = Instant::now();
        let last = batches.iter().rposition(|batch| !batch.examples.is_empty());
        let started =
            batches.iter().enumerate().map(|(index, batch)| self.accumulate(batch, Some(index) == last, ranks));
        let started: Vec<_> = started.flatten_ok().try_collect()?;
        let seconds = began.elapsed().as_secs_f64();
        // No rank may wait for another, or for its device, until it has started all its sums.
        self.gather_gradients(ranks)?;
        let began = Instant::now();
        let assessments = match started.into_iter().map(|assess| assess()).flatten_ok().collect() {
            Err(Error::NotFinite { .. }) => vec![Assessment { loss: f64::NAN, ..Assessment::default() }],
            assessments => assessments?,
        };
        let seconds = seconds + began.elapsed().as_secs_f64();
        let [count, loss, steps] = ranks.totals([
            assessments.len() as f64,
            assessments.iter().map(|own| own.loss).sum(),
            assessments.iter().map(|own| own.steps.taken as f64).sum(),
        ]);
        if ranks.count > 1 {
            self.exchange.finish(&self.backend, ranks)?;
        }
        let gradient = &mut *self.gradients[0];
        let gradient_norm = self.backend.sum_of_squares(gradient)?.sqrt() / count;
        // The optimizer squares the gradient in 32 bits.
        if !loss.is_finite() || !(gradient_norm.powi(2) as f32).is_finite() {
            return self.backend.clear(gradient).map(|()| None);
        }
        let clipping = if self.clip > 0.0 { (self.clip / gradient_norm).min(1.0) } else { 1.0 };
        let size = StepSize { rate, scale: clipping / count };
        let is_used = |key: &str| batches.iter().any(|batch| self.tasks[batch.task].keys.contains(key));
        self.state.optimizer.update(&self.backend, size, &mut self.weights, is_used, gradient, &mut self.moments)?;
        Ok(Some(Measures { loss: loss / count, gradient_norm, solver_steps: steps / count, seconds }))
    }

    fn state(&mut self, with_moments: bool) -> Result<&mut State> {
        while let Some((key, buffer)) = self.weights.pop_first() {
            let values = self.backend.release(buffer)?;
            self.state.model.weights.entry(key).and_modify(|tensor| tensor.values = values);
        }
        if with_moments {
            for moment in self.moments.drain(..) {
                self.state.optimizer.moments.push(self.backend.release(moment)?);
            }
        }
        Ok(&mut self.state)
    }

    fn follow_predictors(&mut self) {
        izip!(&mut self.tasks, &self.state.predictors).for_each(|(task, own)| task.backprop.set_solver(own.solver));
    }

    fn into_predictors(self: Box<Self>) -> Vec<Predictor> {
        self.state.predictors
    }
}
