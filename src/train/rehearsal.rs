//! Builds all that a run needs and times a few updates, without writing anything.

use std::time::Instant;

use super::Request;
use super::learner::learner;
use super::sampler::Sampler;
use super::setup::{Start, prepare};
use crate::Result;
use crate::config::Recipe;

/// An update that would take longer than this is not made whole: its time is scaled up from a part.
const SECONDS: f64 = 3.0;

/// An adaptive solver may take other steps later in the run, so this is an estimate.
pub fn seconds_per_step(request: &Request) -> Result<f64> {
    let Start { trained, history, tasks, .. } = prepare(request, &mut drop)?;
    let whole = &history.settings;
    let seed = history.seed;
    let few = Recipe { batch: whole.batch.min(rayon::current_num_threads()), accumulate: 1, ..whole.clone() };
    let [few_examples, all_examples] =
        [&few, whole].map(|recipe| Sampler::new(&tasks, &trained.predictors, recipe, seed, request));
    let mut learner = learner(request.device, trained, whole, request.ranks)?;
    // The seconds that an update would take with `parts` times the sampler's examples.
    let mut time = |sampler: &mut Sampler, parts: f64| -> Result<f64> {
        let steps = tasks.len() as u64;
        let each = (0..steps).map(|step| {
            let batches = sampler.batches(step)?;
            let began = Instant::now();
            let measures = learner.step(&batches, 0.0, request.ranks)?;
            request.device.synchronise()?;
            Ok((began.elapsed().as_secs_f64() + (parts - 1.0) * measures.map_or(0.0, |own| own.seconds)) / steps as f64)
        });
        each.sum()
    };
    let mut few_examples = few_examples?;
    let parts = (whole.batch * whole.accumulate) as f64 / few.batch as f64;
    let began = Instant::now();
    let mut seconds = time(&mut few_examples, parts)?;
    // The first update also pays for touching its memory.
    if began.elapsed().as_secs_f64() < 10.0 * SECONDS {
        seconds = time(&mut few_examples, parts)?;
    }
    if seconds < SECONDS { time(&mut all_examples?, 1.0) } else { Ok(seconds) }
}
