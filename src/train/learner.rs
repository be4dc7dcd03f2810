//! A model in training: batches in, updates out.

use itertools::Itertools;
use rayon::prelude::*;

use super::Recipe;
use super::optimizer::{CHUNK, Optimizer};
use crate::backend::zeros;
use crate::model::scaling::sum;
use crate::model::{Backprop, Example, Model, Predictor};
use crate::solver::Steps;
use crate::solver::adjoint::add_scaled;
use crate::{Error, Result};

/// Each thread has a gradient of its own while all together are no more values than this.
const LANE_VALUES: usize = 32 << 20;

/// Examples of one system on one grid.
pub struct Batch {
    pub task: usize,
    pub examples: Vec<Example>,
}

/// What one update saw. The first two are for a mean over its examples.
pub struct Measures {
    pub loss: f64,
    pub gradient_norm: f64,
    pub solver_steps: f64,
}

pub struct Learner {
    pub model: Model,
    pub optimizer: Optimizer,
    tasks: Vec<Backprop>,
    /// For each task, which of the optimizer's slots it uses.
    uses: Vec<Vec<bool>>,
    /// Gradients, all zeros between updates. Each takes its share of every batch.
    lanes: Vec<Vec<f32>>,
    clip: f64,
}

impl Learner {
    /// `predictors` has one for each task. `model` has all their weights.
    pub fn new(model: Model, predictors: Vec<Predictor>, recipe: &Recipe) -> Result<Learner> {
        predictors.iter().try_for_each(|predictor| predictor.bind(&model).map(drop))?;
        let optimizer = Optimizer::new(recipe, predictors.iter().flat_map(Predictor::declared))?;
        if optimizer.len() == 0 {
            return Err(Error::Invalid(format!(
                "{} has no weights to learn: it can predict as it is",
                model.spec.name()
            )));
        }
        let uses = predictors.iter().map(|predictor| {
            let keys: std::collections::HashSet<_> = predictor.declared().map(|(key, _)| key).collect();
            optimizer.slots.iter().map(|slot| keys.contains(&slot.key)).collect()
        });
        let (uses, offsets) = (uses.collect(), optimizer.offsets());
        let tasks = predictors
            .into_iter()
            .map(|predictor| Backprop::new(&model.spec, predictor, &offsets, recipe))
            .try_collect()?;
        let lanes = rayon::current_num_threads().min(recipe.batch);
        let lanes = if lanes * optimizer.len() <= LANE_VALUES { lanes } else { 1 };
        let lanes = (0..lanes).map(|_| zeros(optimizer.len())).try_collect()?;
        Ok(Learner { model, optimizer, tasks, uses, lanes, clip: recipe.clip })
    }

    pub fn predictor(&self, task: usize) -> &Predictor {
        &self.tasks[task].predictor
    }

    pub fn into_predictors(self) -> Vec<Predictor> {
        self.tasks.into_iter().map(|task| task.predictor).collect()
    }

    /// One update. If the loss or its gradient is not finite, nothing changes and there are no measures.
    pub fn step(&mut self, batches: &[Batch], rate: f64) -> Result<Option<Measures>> {
        let outcomes = match batches.iter().map(|batch| self.accumulate(batch)).flatten_ok().collect() {
            Err(Error::NotFinite { .. }) => vec![(f64::NAN, Steps::default())],
            outcomes => outcomes?,
        };
        let count = outcomes.len() as f64;
        let measures = Measures {
            loss: outcomes.iter().map(|(loss, _)| loss).sum::<f64>() / count,
            gradient_norm: self.gather().sqrt() / count,
            solver_steps: outcomes.iter().map(|(_, steps)| steps.taken).sum::<usize>() as f64 / count,
        };
        // The optimizer squares the gradient in 32 bits.
        if !measures.loss.is_finite() || !(measures.gradient_norm.powi(2) as f32).is_finite() {
            self.lanes[0].fill(0.0);
            return Ok(None);
        }
        let clipping = if self.clip > 0.0 { (self.clip / measures.gradient_norm).min(1.0) } else { 1.0 };
        let used = (0..self.optimizer.slots.len())
            .map(|slot| batches.iter().any(|batch| self.uses[batch.task][slot]))
            .collect_vec();
        self.optimizer.update(&mut self.model.weights, &mut self.lanes[0], &used, rate, clipping / count);
        Ok(Some(measures))
    }

    fn accumulate(&mut self, Batch { task, examples }: &Batch) -> Result<Vec<(f64, Steps)>> {
        let (task, lanes) = (&self.tasks[*task], self.lanes.len());
        let (weights, threaded) = (task.predictor.bind(&self.model)?, lanes < rayon::current_num_threads());
        let share = |lane: usize| &examples[lane * examples.len() / lanes..(lane + 1) * examples.len() / lanes];
        let each = self.lanes.par_iter_mut().with_max_len(1).enumerate();
        let each: Vec<_> = each.map(|(lane, sums)| task.accumulate(&weights, share(lane), sums, threaded)).collect();
        each.into_iter().flatten_ok().collect()
    }

    /// Moves all lanes into the first, and gives its sum of squares.
    fn gather(&mut self) -> f64 {
        let mut lanes = self.lanes.iter_mut().map(|lane| lane.chunks_mut(CHUNK)).collect_vec();
        let pieces =
            std::iter::from_fn(|| lanes.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>()).collect_vec();
        let squares = pieces.into_par_iter().filter_map(|mut piece| {
            let (first, others) = piece.split_first_mut()?;
            for other in others {
                add_scaled(first, 1.0, other);
                other.fill(0.0);
            }
            Some(sum(first, |value| value * value))
        });
        squares.collect::<Vec<_>>().iter().sum()
    }
}
