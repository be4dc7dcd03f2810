//! Training on a GPU. Weights, gradient and moments stay there; the host fetches them to validate and to save.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bytemuck::Zeroable;
use itertools::Itertools;

use super::learner::{Batch, State, Trainer};
use super::optimizer::Update;
use super::{Ranks, Recipe};
use crate::Result;
use crate::backend::cuda::library::TrainingKernels;
use crate::backend::cuda::{Command, Gpu, Nccl, Rows};
use crate::graph::weights::Weight;
use crate::model::cuda::Backprop;
use crate::model::{Part, Solved};

pub struct Resident {
    gpu: Gpu,
    kernels: TrainingKernels,
    recipe: Recipe,
    /// By task and by the size of its batch, which under MPI may be a part of the recipe's.
    programs: HashMap<(usize, usize), Backprop>,
    /// These are laid out alike, by the optimizer's slots.
    weights: Rows,
    gradient: Rows,
    moments: Vec<Rows>,
    updates: Rows,
    optimize: [Command; 1],
    nccl: Option<Nccl>,
}

impl Resident {
    pub fn new(gpu: &Gpu, state: &State, recipe: &Recipe) -> Result<Resident> {
        let State { model, optimizer, predictors } = state;
        let kernels = TrainingKernels::new(gpu)?;
        let (weights, gradient) = (gpu.rows(1, optimizer.len())?.for_all(), gpu.zeros(1, optimizer.len())?.for_all());
        for slot in &optimizer.slots {
            weights.part(slot.range.start, slot.range.len())?.upload([&model.weights[&slot.key].values[..]])?;
        }
        let moments: Vec<Rows> = optimizer.moments.iter().map(|values| gpu.constant(values)).try_collect()?;
        let (slots, updates) = (
            optimizer.slots.iter().map(|slot| slot.range.clone()).collect_vec(),
            gpu.constant(&vec![Update::zeroed(); optimizer.slots.len()])?,
        );
        let optimize = [kernels.optimize([&weights, &gradient], &moments, &slots, &updates)?];
        let (gpu, recipe, programs) = (gpu.clone(), recipe.clone(), HashMap::new());
        let mut resident =
            Resident { gpu, kernels, recipe, programs, weights, gradient, moments, updates, optimize, nccl: None };
        (0..predictors.len()).try_for_each(|task| resident.program(state, task, resident.recipe.batch).map(drop))?;
        Ok(resident)
    }

    fn program(
        &mut self,
        State { model, optimizer, predictors }: &State,
        task: usize,
        batch: usize,
    ) -> Result<&Backprop> {
        let place = match self.programs.entry((task, batch)) {
            Entry::Occupied(built) => return Ok(built.into_mut()),
            Entry::Vacant(place) => place,
        };
        let (predictor, offsets) = (&predictors[task], optimizer.offsets());
        let on_device = |(key, weight): &(String, Weight)| match offsets.get(key) {
            Some(&offset) => self.weights.part(offset, weight.len()),
            None => self.gpu.constant(&model.weights[key].values),
        };
        let of = |part| predictor.declared_by(part).iter().map(on_device).collect::<Result<_>>();
        let (weights, recipe) =
            ([of(Part::Operator)?, of(Part::Hypernetwork)?, of(Part::Head)?], Recipe { batch, ..self.recipe.clone() });
        Ok(place.insert(Backprop::new(
            &self.gpu,
            &model.spec,
            predictor,
            &recipe,
            &weights,
            (&self.gradient, &offsets),
        )?))
    }
}

impl Trainer for Resident {
    fn accumulate(&mut self, state: &State, batch: &Batch) -> Result<Vec<Solved>> {
        self.program(state, batch.task, batch.examples.len())?.accumulate(&batch.examples)
    }

    fn pool(&mut self, ranks: &Ranks) -> Result<()> {
        if self.nccl.is_none() {
            ranks.watching(|| {
                Nccl::join(&self.gpu, ranks.own, ranks.count, |id| ranks.broadcast(id)).map(|nccl| self.nccl = nccl)
            })?;
        }
        if let Some(nccl) = &self.nccl {
            return ranks.watching(|| nccl.sum(&self.gradient));
        }
        let mut emulated = self.gradient.download()?;
        ranks.sum(&mut emulated);
        self.gradient.upload([&emulated[..]])
    }

    fn sum_of_squares(&mut self) -> Result<f64> {
        self.kernels.sum_of_squares(&self.gradient)
    }

    fn discard(&mut self) -> Result<()> {
        self.gpu.run(&[Command::Zero(self.gradient.clone())])
    }

    fn update(&mut self, _: &mut State, updates: Vec<Option<Update>>) -> Result<()> {
        self.updates
            .upload([&updates.into_iter().map(|update| update.unwrap_or(Update::zeroed())).collect_vec()[..]])?;
        self.gpu.run(&self.optimize)
    }

    fn fetch(&self, State { model, optimizer, .. }: &mut State, moments: bool) -> Result<()> {
        for slot in &optimizer.slots {
            let values = self.weights.part(slot.range.start, slot.range.len())?.download()?;
            model.weights.entry(slot.key.clone()).and_modify(|tensor| tensor.values = values);
        }
        for (moment, rows) in optimizer.moments.iter_mut().zip(&self.moments).filter(|_| moments) {
            *moment = rows.download()?;
        }
        Ok(())
    }
}
