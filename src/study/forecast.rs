//! Rolls a model out on a set's trajectories, and writes the predicted frames.

use std::path::Path;

use itertools::Itertools;

use super::matching::Match;
use super::metrics::{Mean, nrmse};
use super::score::Window;
use crate::backend::Device;
use crate::data::corpus::Set;
use crate::data::{Dataset, Particulars, WellWriter};
use crate::model::{Model, Predictor};
use crate::solver::Steps;
use crate::text::count;
use crate::{Error, Result};

pub struct Request<'a> {
    pub device: &'a Device,
    /// The context's first frame.
    pub start: usize,
    pub steps: usize,
    pub rediscover: bool,
    /// Between the predicted frames, if not the data's. Only a discovered operator can choose.
    pub time_step: Option<f64>,
    pub out: &'a Path,
}

pub struct Outcome {
    /// The index that the first predicted frame has in the data.
    pub first_frame: usize,
    pub steps: Steps,
    /// For each step that the data has too, the mean NRMSE of the prediction and of repeating the context's last frame.
    pub errors: Vec<[f64; 2]>,
    /// What ended the scoring early.
    pub unscored: Option<Error>,
}

/// The frame after a context, if the file holds all of that context.
pub fn end_of_context(data: &Dataset, start: usize, context: usize) -> Result<usize> {
    let end = start.saturating_add(context);
    if end <= data.frames() {
        return Ok(end);
    }
    let hint =
        data.frames().checked_sub(context).map_or(String::new(), |last| format!(": --start can be {last} at most"));
    let has = count(data.frames(), "frame");
    Err(Error::file(data.path(), format!("it has {has}, too few for a context of {context} from frame {start}{hint}")))
}

/// `on_frames` is told of each few frames done.
pub fn forecast(
    model: &Model,
    matched: &Match,
    set: &Set,
    request: &Request,
    on_frames: impl Fn(usize),
) -> Result<Outcome> {
    let mut predictor = Predictor::on(request.device, model, matched.system, &set.files[0])?;
    if let Some(time_step) = request.time_step {
        let own = model
            .frozen
            .as_ref()
            .ok_or_else(|| Error::Invalid("--time-step is for an operator that `discoc discover` has saved".into()))?;
        predictor = predictor.every(time_step / own.time_step)?;
    }
    let (mut rollout, cells) = (predictor.rollout(model)?, predictor.domain.cells());
    let mut ends = set.files.iter().map(|data| end_of_context(data, request.start, predictor.context));
    let first_frame = ends.fold_ok(0, usize::max)?;
    let (view, trajectories) = (matched.view(set), set.trajectories().collect_vec());
    let constants = matched.constants.iter().copied().sorted().collect_vec();
    let (mut description, written) = set.description().subset(&[&matched.fields[..], &constants].concat());
    description
        .axes
        .iter_mut()
        .zip(&matched.system.boundary)
        .for_each(|(axis, own)| _ = axis.boundary.get_or_insert(*own));
    let places = written.iter().filter_map(|field| matched.fields.iter().position(|own| own == field)).collect_vec();
    let mut writer = WellWriter::create(request.out, &description, trajectories.len(), request.steps)?;

    let known = set
        .files
        .iter()
        .map(|data| data.frames() - first_frame)
        .min()
        .filter(|_| request.time_step.is_none())
        .unwrap_or(0);
    let mut errors = vec![[0.0; 2]; request.steps.min(known)];
    let (mut steps, mut unscored, batch_len) = (Steps::default(), None, predictor.batch_len());
    for (batch_index, batch) in trajectories.chunks(batch_len).enumerate() {
        let mut contexts = vec![];
        for &trajectory in batch {
            let (data, index) = (&set.files[trajectory.file], trajectory.index);
            contexts.push(view.context(Window { trajectory, start: request.start }, predictor.context)?);
            let mut times = data.times(index, first_frame - 1..first_frame + request.steps)?;
            let start = times.remove(0);
            if let Some(time_step) = request.time_step {
                times = (1..=request.steps).map(|step| start + step as f64 * time_step).collect();
            }
            writer.introduce(Particulars {
                times,
                coefficients: data.coefficients(index)?,
                constants: data.constants(index, &constants)?,
            })?;
        }
        let last_frames = contexts.iter().map(|context| predictor.scaler.last_frame(&context.frames)).collect_vec();
        rollout.start(contexts, request.rediscover);
        for step in 0..request.steps {
            let (frames, outcomes) = rollout.advance()?;
            for (sample, (frame, outcome)) in frames.iter().zip(outcomes).enumerate() {
                let taken = outcome.map_err(|time| {
                    let at = format!("t = {time} of step {} (frame {})", step + 1, first_frame + step);
                    Error::Invalid(format!(
                        "the state of trajectory {} is not finite at {at}. Try fewer --steps, or more solver steps",
                        set.files[batch[sample].file].number(batch[sample].index)
                    ))
                })?;
                writer.write(
                    batch_index * batch_len + sample,
                    step,
                    places.iter().map(|place| &frame[place * cells..][..cells]),
                )?;
                steps = [steps, taken].into_iter().sum();
                let truth = (step < errors.len()).then(|| view.read(batch[sample], first_frame + step, 1));
                match truth {
                    Some(Ok(truth)) => {
                        for (total, guess) in errors[step].iter_mut().zip([frame, &last_frames[sample]]) {
                            let each =
                                guess.chunks(cells).zip(truth.chunks(cells)).map(|(guess, truth)| nrmse(guess, truth));
                            *total += Mean::of(each).unwrap_or(0.0) / trajectories.len() as f64;
                        }
                    }
                    // The prediction does not need these frames, so a fault in them only ends the scoring.
                    Some(Err(fault)) => {
                        errors.truncate(step);
                        unscored = Some(fault);
                    }
                    None => {}
                }
            }
            on_frames(batch.len());
        }
    }
    writer.finish()?;
    Ok(Outcome { first_frame, steps, errors, unscored })
}
