//! A model in training: batches in, updates out.

use std::collections::HashSet;
use std::time::Instant;

use itertools::{Itertools, izip};

use super::optimizer::{Optimizer, Update};
use super::{Ranks, Recipe, cpu, cuda};
use crate::backend::Device;
use crate::model::{Course, Example, Model, Predictor, Solved};
use crate::{Error, Result};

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

/// What is trained. A device may hold newer weights and moments than these.
pub struct State {
    pub model: Model,
    pub optimizer: Optimizer,
    /// One for each task.
    pub predictors: Vec<Predictor>,
}

/// What a device does in training. It keeps a gradient, which is all zeros between updates.
pub trait Trainer {
    /// Adds each example's gradient, and says what came of it.
    fn accumulate(&mut self, state: &State, batch: &Batch) -> Result<Vec<Solved>>;
    /// Gives every rank the sum of all their gradients.
    fn pool(&mut self, ranks: &Ranks) -> Result<()>;
    fn sum_of_squares(&mut self) -> Result<f64>;
    fn discard(&mut self) -> Result<()>;
    /// `updates` has one for each of the optimizer's slots that is used.
    fn update(&mut self, state: &mut State, updates: Vec<Option<Update>>) -> Result<()>;
    /// Brings the weights, and if asked the moments, up to date.
    fn fetch(&self, state: &mut State, moments: bool) -> Result<()>;
}

pub struct Learner {
    state: State,
    trainer: Box<dyn Trainer>,
    /// For each task, which of the optimizer's slots it uses.
    uses: Vec<Vec<bool>>,
    clip: f64,
}

impl State {
    /// `model` has the weights of all `predictors`.
    pub fn new(model: Model, predictors: Vec<Predictor>, recipe: &Recipe) -> Result<State> {
        predictors.iter().try_for_each(|predictor| predictor.bind(&model).map(drop))?;
        let optimizer = Optimizer::new(recipe, predictors.iter().flat_map(Predictor::declared))?;
        if optimizer.len() == 0 {
            return Err(Error::Invalid(format!(
                "{} has no weights to learn: it can predict as it is",
                model.spec.name()
            )));
        }
        Ok(State { model, optimizer, predictors })
    }
}

impl Learner {
    pub fn new(device: &Device, state: State, recipe: &Recipe, ranks: &Ranks) -> Result<Learner> {
        let share = ranks.share(recipe.batch * recipe.accumulate)?;
        let recipe = &Recipe { batch: recipe.batch.min(share.len()), ..recipe.clone() };
        let uses = state.predictors.iter().map(|predictor| {
            let keys: HashSet<_> = predictor.declared().map(|(key, _)| key).collect();
            state.optimizer.slots.iter().map(|slot| keys.contains(&slot.key)).collect()
        });
        let trainer: Box<dyn Trainer> = match device {
            Device::Cpu => Box::new(cpu::Lanes::new(&state, recipe)?),
            Device::Cuda(gpu) => Box::new(cuda::Resident::new(gpu, &state, recipe)?),
        };
        Ok(Learner { uses: uses.collect(), trainer, state, clip: recipe.clip })
    }

    /// With the newest weights and, if asked, moments.
    pub fn state(&mut self, moments: bool) -> Result<&mut State> {
        self.trainer.fetch(&mut self.state, moments).map(|()| &mut self.state)
    }

    pub fn into_predictors(self) -> Vec<Predictor> {
        self.state.predictors
    }

    fn accumulate(&mut self, batch: &Batch) -> Result<Vec<Solved>> {
        let course = self.state.predictors[batch.task].course;
        if course == Course::Discovered {
            return self.trainer.accumulate(&self.state, batch);
        }
        let mut own = Batch { task: batch.task, examples: batch.examples.clone() };
        if course != Course::Direct {
            // The gradient holds each code fixed, as it may where the code is at its best.
            let State { model, predictors, .. } = self.state(false)?;
            predictors[own.task].fit(model, own.examples.iter_mut().map(|example| &mut example.context))?;
            return self.trainer.accumulate(&self.state, &own);
        }
        // Each prediction joins the context for the next, and no gradient goes back through it (the pushforward trick).
        let mut totals = vec![Solved::default(); own.examples.len()];
        for frame in 0..batch.examples[0].targets.len() {
            izip!(&mut own.examples, &batch.examples)
                .for_each(|(own, whole)| own.targets = vec![whole.targets[frame].clone()]);
            let solved = self.trainer.accumulate(&self.state, &own)?;
            for (total, example, solved) in izip!(&mut totals, &mut own.examples, solved) {
                self.state.predictors[batch.task].slide(&mut example.context.frames, &solved.prediction);
                total.loss += solved.loss;
            }
        }
        Ok(totals)
    }

    /// One update. If the loss or its gradient is not finite, nothing changes and there are no measures.
    pub fn step(&mut self, batches: &[Batch], rate: f64, ranks: &Ranks) -> Result<Option<Measures>> {
        let began = Instant::now();
        let own = batches.iter().filter(|batch| !batch.examples.is_empty());
        let outcomes = match own.map(|batch| self.accumulate(batch)).flatten_ok().collect() {
            Err(Error::NotFinite { .. }) => vec![Solved { loss: f64::NAN, ..Solved::default() }],
            outcomes => outcomes?,
        };
        let seconds = began.elapsed().as_secs_f64();
        let [count, loss, steps] = ranks.totals([
            outcomes.len() as f64,
            outcomes.iter().map(|solved| solved.loss).sum(),
            outcomes.iter().map(|solved| solved.steps.taken as f64).sum(),
        ]);
        if ranks.count > 1 {
            self.trainer.pool(ranks)?;
        }
        let gradient_norm = self.trainer.sum_of_squares()?.sqrt() / count;
        let measures = Measures { loss: loss / count, gradient_norm, solver_steps: steps / count, seconds };
        // The optimizer squares the gradient in 32 bits.
        if !measures.loss.is_finite() || !(measures.gradient_norm.powi(2) as f32).is_finite() {
            return self.trainer.discard().map(|()| None);
        }
        let clipping = if self.clip > 0.0 { (self.clip / measures.gradient_norm).min(1.0) } else { 1.0 };
        let used = (0..self.state.optimizer.slots.len())
            .map(|slot| batches.iter().any(|batch| self.uses[batch.task][slot]))
            .collect_vec();
        let updates = self.state.optimizer.next_updates(&used, rate, clipping / count);
        self.trainer.update(&mut self.state, updates).map(|()| Some(measures))
    }
}
