//! Draws each step's batches. They follow from the seed and the step alone, so a run can resume anywhere.

use std::collections::HashMap;
use std::iter::Flatten;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{IntoIter, sync_channel};

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::Request;
use super::clip::{Clip, Clips};
use super::learner::Batch;
use super::pool::Pool;
use super::tasks::Task;
use crate::base::values::Units;
use crate::config::Recipe;
use crate::data::corpus::Trajectory;
use crate::data::splits::Split;
use crate::data::symmetry::Symmetries;
use crate::model::{Clock, Context, Example, Predictor, Scaler, Upcoming, some_frames};
use crate::study::windows::View;
use crate::{Error, Result};

/// Training data of no more values than this is read once and kept.
const KEPT_VALUES: usize = 64 << 20;
/// Batches are read ahead by so many parcels.
const PREFETCHED: usize = 2;
/// A parcel holds as many steps as have these values, because waking the reader can cost a tenth of a small step.
const PARCEL_VALUES: usize = 128 << 10;
const MAX_PARCEL_STEPS: usize = 32;

pub struct Sampler<'a> {
    sources: Vec<Source<'a>>,
    recipe: &'a Recipe,
    seed: u64,
    /// Of each update's examples, those that this rank takes.
    share: Range<usize>,
    /// They share out those examples. With none, the feeding thread reads them all.
    readers: Option<ThreadPool>,
}

struct Source<'a> {
    view: View<'a>,
    segments: Vec<Counted>,
    context: usize,
    scaler: Scaler,
    symmetries: Symmetries,
    clock: Option<Clock>,
    /// The most frames that an example predicts.
    horizon: usize,
    /// The most frames of the data from one of those to the next.
    max_lead: usize,
    kept: Option<Clips<Trajectory>>,
    /// By the index of each file that is a simulator.
    pools: HashMap<usize, Pool>,
}

struct Counted {
    trajectory: Trajectory,
    first_start: usize,
    /// The frames that a rollout can start from.
    origins: Range<usize>,
    /// The number of windows in it and in all segments before it.
    windows: usize,
}

impl<'a> Sampler<'a> {
    pub fn new(
        tasks: &'a [Task<'a>],
        predictors: &[Predictor],
        recipe: &'a Recipe,
        seed: u64,
        Request { ranks, device, .. }: &Request,
    ) -> Result<Sampler<'a>> {
        let (mut room, share) = (KEPT_VALUES, ranks.share(recipe.batch * recipe.accumulate)?);
        let source = |(task, predictor): (&'a Task, &Predictor)| {
            let view = task.view();
            let context = predictor.context;
            let segments = task.segments(Split::Train);
            view.require_window(segments, context, recipe.horizon)?;
            let longest = segments.iter().map(|own| own.starts(context, 1).len()).max().unwrap_or(1);
            // Longer rollouts must leave a good share of the windows.
            let horizon = recipe.final_horizon.unwrap_or(0).min(longest.div_ceil(3)).max(recipe.horizon);
            let frames: usize = segments.iter().map(|own| own.trajectory).dedup().map(|own| view.frames(own)).sum();
            let left = room
                .checked_sub(frames.saturating_mul((view.fields.len() + view.inputs.len()) * predictor.domain.cells()))
                .inspect(|&left| room = left);
            let starts = segments.iter().map(|own| (own, own.starts(context, horizon)));
            let counted = starts.filter(|(_, starts)| !starts.is_empty()).scan(0, |windows, (own, starts)| {
                *windows += starts.len();
                let origins = own.starts(1, horizon);
                Some(Counted { trajectory: own.trajectory, first_start: starts.start, origins, windows: *windows })
            });
            if recipe.elsewhere > Some(0.0) && (predictor.has_hidden_fields || predictor.architecture.is_direct()) {
                let cause = "this model's next frame needs the frames just before it";
                return Err(Error::Invalid(format!(
                    "{cause}, so its rollouts cannot start `elsewhere`: set that to 0"
                )));
            }
            if recipe.max_lead > Some(1) && !predictor.has_lead_time {
                let cause = "this model does not read `lead_time()`";
                return Err(Error::Invalid(format!("{cause}, so it cannot learn from a `max_lead` above 1")));
            }
            let simulators = (0..).zip(&task.set.files).filter_map(|(file, data)| Some((file, data.simulator()?)));
            let pools = simulators.map(|(file, simulator)| (file, Pool::new(view, file, simulator.reuse, seed)));
            Ok(Source {
                pools: pools.collect(),
                segments: counted.collect(),
                symmetries: Symmetries::new(
                    task.set.description(),
                    &[view.fields, view.constants, view.inputs].concat(),
                    [recipe.flips, recipe.transposes, recipe.shifts],
                ),
                scaler: predictor.scaler.clone(),
                kept: left.map(|_| Clips::new()),
                clock: predictor.clock.clone(),
                max_lead: recipe.max_lead.unwrap_or(1).min(longest / horizon).max(1),
                horizon,
                view,
                context,
            })
        };
        let sources = tasks.iter().zip(predictors).map(source).collect::<Result<_>>()?;
        let threads = device.readers().min(share.len());
        let readers = (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads).build()).transpose();
        let readers = readers.map_err(|fault| Error::Limit(format!("cannot start threads: {fault}")))?;
        Ok(Sampler { sources, recipe, seed, share, readers })
    }

    /// Systems take turns, whatever their amounts of data.
    pub fn batches(&self, step: u64) -> Result<Vec<Batch>> {
        let Recipe { batch, accumulate, .. } = *self.recipe;
        let sources = self.sources.len() as u64;
        let turn = |part: usize| step * accumulate as u64 + part as u64;
        let example = |sample: usize| {
            let turn = turn(sample / batch);
            let random = ChaCha8Rng::from_seed(bytemuck::cast([self.seed, step, sample as u64, 0].map(u64::to_le)));
            self.sources[(turn % sources) as usize].example(self.recipe, step, turn / sources * batch as u64, random)
        };
        let examples: Vec<_> = match &self.readers {
            Some(readers) => readers.install(|| self.share.clone().into_par_iter().map(example).collect()),
            None => self.share.clone().map(example).collect(),
        };
        let empty = |part: usize| Batch { task: (turn(part) % sources) as usize, examples: vec![] };
        let mut batches = (0..accumulate).map(empty).collect_vec();
        for (sample, example) in self.share.clone().zip(examples) {
            batches[sample / batch].examples.push(example?);
        }
        Ok(batches)
    }

    /// Reads the batches from step `first` on in a second thread, for as long as `train` runs.
    pub fn feed<T>(self, first: u64, train: impl FnOnce(Feed) -> T) -> T {
        let window = |source: &Source| (source.context + source.horizon) * source.scaler.fields * source.scaler.cells;
        let values = self.share.len() * self.sources.iter().map(window).max().unwrap_or(1);
        let steps = (PARCEL_VALUES / values).clamp(1, MAX_PARCEL_STEPS);
        std::thread::scope(|scope| {
            let (sender, receiver) = sync_channel(PREFETCHED);
            let parcel = move |first: u64| (first..).take(steps).map(|step| self.batches(step)).collect();
            scope.spawn(move || (first..).step_by(steps).try_for_each(|first| sender.send(parcel(first)).ok()));
            train(Feed(receiver.into_iter().flatten()))
        })
    }
}

pub struct Feed(Flatten<IntoIter<Vec<Result<Vec<Batch>>>>>);

impl Feed {
    /// Their examples predict `horizon` frames at most.
    pub fn batches(&mut self, horizon: usize) -> Result<Vec<Batch>> {
        let mut batches = self.0.next().unwrap_or_else(|| Err(Error::Invalid("reading data has stopped".into())))?;
        batches.iter_mut().flat_map(|batch| &mut batch.examples).for_each(|example| example.shorten(horizon));
        Ok(batches)
    }
}

impl Source<'_> {
    /// The whole trajectory, if it is simulated or kept. A simulator gives any of those in its pool.
    fn whole(&self, trajectory: Trajectory, taken: u64, random: &mut ChaCha8Rng) -> Result<Option<Arc<Clip>>> {
        if let Some(pool) = self.pools.get(&trajectory.file) {
            return pool.choose(self.view, self.clock.as_ref(), taken, random).map(Some);
        }
        let read = || Clip::read(self.view, self.clock.as_ref(), trajectory, 0, self.view.frames(trajectory));
        self.kept.as_ref().map(|kept| kept.get_or_read(trajectory, read)).transpose()
    }

    /// A window's segment and first frame, and its lead. Each pair of window and lead that fits its segment is as likely.
    fn draw(&self, random: &mut ChaCha8Rng) -> (&Counted, usize, usize) {
        loop {
            let drawn = random.random_range(0..self.segments.last().map_or(1, |last| last.windows));
            let segment = &self.segments[self.segments.partition_point(|own| own.windows <= drawn)];
            let first = segment.first_start + segment.windows - 1 - drawn;
            let lead = if self.max_lead > 1 { random.random_range(1..=self.max_lead) } else { 1 };
            // Origins end where the frames of a rollout with a lead of 1 would run out.
            if first + self.context + (lead - 1) * self.horizon <= segment.origins.end {
                return (segment, first, lead);
            }
        }
    }

    /// `taken` counts the examples of this source's earlier batches.
    fn example(&self, recipe: &Recipe, step: u64, taken: u64, mut random: ChaCha8Rng) -> Result<Example> {
        let horizon = self.horizon.min(recipe.longest_horizon(step));
        let (segment, first, lead) = self.draw(&mut random);
        let (trajectory, origins) = (segment.trajectory, segment.origins.clone());
        let whole = self.whole(trajectory, taken, &mut random)?;
        let cells = self.scaler.cells;
        let read = |first: usize, frames: usize| match &whole {
            Some(whole) => Ok(whole.part(cells, first, frames)),
            None => Clip::read(self.view, self.clock.as_ref(), trajectory, first, frames),
        };
        let is_elsewhere = recipe.elsewhere.is_some_and(|share| random.random_bool(share));
        let clip = match is_elsewhere {
            true => {
                let rollout = read(random.random_range(origins), 1 + horizon)?;
                read(first, self.context)?.with_gaps_filled(cells, self.context).then(
                    cells,
                    0.0,
                    rollout.with_gaps_filled(cells, 1),
                )
            }
            false if lead > 1 => {
                let mut clip = read(first, self.context)?.with_gaps_filled(cells, self.context);
                for before in (first + self.context - 1..).step_by(lead).take(horizon) {
                    let skipped = self.view.intervals(self.clock.as_ref(), trajectory, before..before + lead)?;
                    clip = clip.then(cells, skipped.iter().sum(), read(before + lead, 1)?);
                }
                clip
            }
            false => read(first, self.context + horizon)?.with_gaps_filled(cells, self.context),
        };
        let frames = clip.intervals.len() + 1;
        let given = frames - horizon;
        let [window, constants, inputs] =
            self.symmetries.apply([&clip.frames, &clip.constants, &clip.inputs], frames, &mut random);
        let part = |values: &[f32], first: usize, len: usize| some_frames(values, [frames, cells], first, len);
        let context_of = |first: usize, len: usize| Context {
            frames: part(&window, first, len),
            inputs: part(&inputs, first, len),
            times: Context::times_of(&clip.intervals[first..first + len - 1]),
            constants: constants.clone(),
        };
        let mut context = context_of(0, self.context);
        let origin = is_elsewhere.then(|| context_of(self.context, 1));
        let upcoming = |frame: usize| Upcoming { interval: clip.intervals[frame - 1], inputs: part(&inputs, frame, 1) };
        let future = (given..frames).map(|frame| (part(&window, frame, 1), upcoming(frame))).collect_vec();
        for field in context.frames.chunks_mut(self.context * cells).filter(|_| recipe.noise > 0.0) {
            let size = (recipe.noise * Units::of(field).scale) as f32;
            field.iter_mut().for_each(|value| *value += size * random.sample::<f32, _>(StandardNormal));
        }
        Example::starting_after(
            origin.as_ref().unwrap_or(&context),
            &context,
            &future,
            &self.scaler,
            recipe.loss,
            random.random(),
        )
    }
}
