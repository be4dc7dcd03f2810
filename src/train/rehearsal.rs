//! Builds all that a run needs and times a few updates, without writing anything.

use std::time::Instant;

use super::learner::Learner;
use super::sampler::Sampler;
use super::setup::{Start, prepare};
use super::{Recipe, Request};
use crate::Result;

/// An update that would take longer than this is not made whole: its time is scaled up from a part.
const SECONDS: f64 = 3.0;

/// An adaptive solver may take other steps later in the run, so this is an estimate.
pub fn seconds_per_step(request: &Request) -> Result<f64> {
    let Start { trained, history, tasks, .. } = prepare(request, &mut drop)?;
    let (whole, seed) = (&history.settings, history.seed);
    let few = Recipe { batch: whole.batch.min(rayon::current_num_threads()), accumulate: 1, ..whole.clone() };
    let [few_examples, all_examples] =
        [&few, whole].map(|recipe| Sampler::new(&tasks, &trained.predictors, recipe, seed, request.ranks));
    let mut learner = Learner::new(request.device, trained, whole, request.ranks)?;
    let mut time = |sampler: &mut Sampler| -> Result<f64> {
        let steps = tasks.len() as u64;
        let each = (0..steps).map(|step| {
            let (batches, began) = (sampler.batches(step)?, Instant::now());
            learner.step(&batches, 0.0, request.ranks).and_then(|_| request.device.synchronise())?;
            Ok(began.elapsed().as_secs_f64() / steps as f64)
        });
        each.sum()
    };
    let (mut few_examples, mut all_examples) = (few_examples?, all_examples?);
    let parts = (whole.batch * whole.accumulate) as f64 / few.batch as f64;
    // The first update also pays for touching its memory.
    let mut part = time(&mut few_examples)?;
    if part < SECONDS {
        part = time(&mut few_examples)?;
    }
    if parts * part < SECONDS { time(&mut all_examples) } else { Ok(parts * part) }
}
