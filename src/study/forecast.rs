//! Rolls a model out on a set's trajectories, and writes the predicted frames.

use std::path::Path;

use itertools::{Itertools, izip};
use serde::Serialize;

use super::ensemble::Ensemble;
use super::matching::Match;
use super::stiffness::{Failure, Verdict};
use crate::backend::Device;
use crate::base::metrics::{Mean, nrmse, vrmse};
use crate::base::outputs::Guard;
use crate::base::sides::Side;
use crate::base::tensors::Tensor;
use crate::base::text::count;
use crate::base::time::TimeUnit;
use crate::config::solver::Settings;
use crate::data::corpus::{Set, Trajectory};
use crate::data::{Dataset, Particulars, Variable, Writer};
use crate::model::adaptation::Adapted;
use crate::model::{Frozen, Model, Predictor, Upcoming};
use crate::solver::Steps;
use crate::{Error, Result};

/// A value counts as outside the range of the training data if it is beyond it by this share of its width.
const MARGIN: f64 = 0.1;
/// A step in the data within this share of the model's counts as the same.
const SAME_STEP: f64 = 0.25;
/// What the name of a variable's deviation over an ensemble ends in.
const DEVIATION: &str = "_deviation";

pub struct Request<'a> {
    pub device: &'a Device,
    /// The context's first frame.
    pub start: usize,
    pub steps: usize,
    /// None leaves it to the spec.
    pub rediscover: Option<bool>,
    /// Between the predicted frames, if not the data's. Only a discovered operator can choose.
    pub time_step: Option<f64>,
    /// Models with other θ. If there are any, their mean and deviation are predicted.
    pub members: &'a [Model],
    /// Without it, the frames stay in memory.
    pub out: Option<&'a Path>,
    pub guard: Guard<'a>,
}

pub struct Outcome {
    /// Empty if they went to a file.
    pub frames: Tensor,
    /// The names of their fields.
    pub fields: Vec<String>,
    /// See [`Writer::times`] and [`Writer::coordinates`].
    pub times: Vec<Vec<f64>>,
    pub coordinates: Vec<Option<Vec<f64>>>,
    /// The index that the first predicted frame has in the data.
    pub first_frame: usize,
    pub steps: Steps,
    /// For each step that the data has too.
    pub errors: Vec<Errors>,
    /// What ended the scoring early.
    pub unscored: Option<Error>,
    /// For each trajectory whose context lacked values: its number, and how many.
    pub filled: Vec<(usize, usize)>,
    pub blow_ups: Vec<BlowUp>,
    /// On the earliest of them.
    pub verdict: Option<Verdict>,
    /// The first field of each trajectory that left the range of the training data, if any did.
    pub excursions: Vec<Excursion>,
    pub solver: Settings,
    /// For each trajectory, if its operator was composed or refined.
    pub adapted: Vec<Adapted>,
}

/// Each is of the prediction, and of repeating the context's last frame.
#[derive(Clone, Default)]
pub struct Errors {
    pub nrmse: [Mean; 2],
    pub vrmse: [Mean; 2],
}

#[derive(Serialize)]
pub struct Excursion {
    pub trajectory: usize,
    /// Counted from 1.
    pub step: usize,
    /// Among the system's.
    pub field: usize,
    pub value: f32,
}

/// Where a trajectory stopped being finite. Its frames from there on are NaN.
#[derive(Serialize)]
pub struct BlowUp {
    /// Its number among all files.
    pub trajectory: usize,
    /// Counted from 1.
    pub step: usize,
    pub frame: usize,
    /// The solver's, from 0 to 1.
    pub time: f64,
}

impl std::fmt::Display for BlowUp {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let BlowUp { trajectory, step, frame, time } = self;
        write!(f, "the state of trajectory {trajectory} is not finite at t = {time} of step {step} (frame {frame})")
    }
}

/// Gives each file the time step that it has in a context from `start`, of `trajectory` or else of its first.
pub fn focus(model: &Model, set: &mut Set, start: usize, trajectory: Option<usize>) -> Result<()> {
    let Some(system) = model.systems.first() else { return Ok(()) };
    let context = model.spec.networks(&system.any_domain(&model.spec)?)?.context;
    let frames = start..start.saturating_add(context);
    set.files.iter_mut().try_for_each(|data| {
        let wanted = data.trajectories().find(|&index| trajectory.is_none_or(|number| data.number(index) == number));
        wanted.map_or(Ok(()), |index| data.focus(index, frames.clone()))
    })
}

/// The frame after a context, if the trajectory holds all of that context, with no gap in it.
pub fn end_of_context(data: &Dataset, trajectory: usize, start: usize, context: usize) -> Result<usize> {
    let end = start.saturating_add(context);
    if end > data.frames() {
        let hint =
            data.frames().checked_sub(context).map_or(String::new(), |last| format!(": --start can be {last} at most"));
        let has = count(data.frames(), "frame");
        return Err(Error::file(
            data.path(),
            format!("it has {has}, too few for a context of {context} from frame {start}{hint}"),
        ));
    }
    let stretches = data.stretches(trajectory)?;
    let Some(broken) = stretches.iter().find(|stretch| stretch.contains(&start) && stretch.end < end) else {
        return Ok(end);
    };
    let whole =
        stretches.iter().filter(|stretch| stretch.len() >= context).min_by_key(|stretch| stretch.start.abs_diff(start));
    let hint = whole
        .map_or("if the times are wrong, give --dt".into(), |stretch| format!("--start {} has none", stretch.start));
    Err(Error::file(
        data.path(),
        format!("a context of {context} from frame {start} spans the gap before frame {}: {hint}", broken.end),
    ))
}

/// The times of the predicted frames, and how many of those the data has too. After a lone frame, they are the model's `own_step` apart.
fn predicted_times(
    data: &Dataset,
    trajectory: usize,
    first_frame: usize,
    request: &Request,
    follows_times: bool,
    own_step: Option<f64>,
) -> Result<(Vec<f64>, usize)> {
    let has_lone_time = data.has_lone_time(trajectory)?;
    let step = request.time_step.or(own_step.filter(|_| has_lone_time)).unwrap_or(data.frame_interval());
    let mut times = data.times(trajectory, first_frame - 1..data.frames().min(first_frame + request.steps))?;
    let is_in_step = |(earlier, later): &(&f64, &f64)| {
        request.time_step.is_none() && (*later - *earlier - step).abs() <= SAME_STEP * step
    };
    let mut known = times.iter().tuple_windows().take_while(is_in_step).count();
    if follows_times && data.is_uneven() && request.time_step.is_none() {
        let stretch = data.stretches(trajectory)?.into_iter().find(|stretch| stretch.contains(&(first_frame - 1)));
        known = stretch.map_or(0, |stretch| stretch.end - first_frame).min(request.steps);
    }
    let last = times[known];
    times.truncate(1 + known);
    times.extend((1..=request.steps - known).map(|beyond| last + beyond as f64 * step));
    Ok((times.split_off(1), known))
}

/// The time step that a model was found or trained with, in the unit of `data`.
fn own_step(model: &Model, matched: &Match, data: &Dataset) -> Option<f64> {
    let (step, unit) = match &model.frozen {
        Some(found) => (found.has_times.then_some(found.time_step), found.time_unit.as_ref()),
        None => (matched.system.readings.iter().find_map(|known| known.time_step), matched.system.time_unit()),
    };
    Some(step? * TimeUnit::ratio(unit, data.time_unit()))
}

/// `on_frames` is told of each few frames done.
pub fn forecast(
    model: &Model,
    matched: &Match,
    set: &Set,
    request: &Request,
    on_frames: impl Fn(usize),
) -> Result<Outcome> {
    let predictor = Predictor::on(request.device, model, &matched.system, &set.files[0])?;
    let mut chosen_interval = None;
    if let Some(time_step) = request.time_step {
        let of_next = matched.system.clock.clone().filter(|_| predictor.has_lead_time);
        let Some(own) = model.frozen.as_ref().map(Frozen::clock).or(of_next) else {
            let users = "an operator that `discoc discover` has saved, or a model that reads `lead_time()`";
            return Err(Error::Invalid(format!("--time-step is for {users}")));
        };
        if !matched.inputs.is_empty() {
            return Err(Error::Invalid(
                "an operator with inputs predicts the frames that they are given at: leave out --time-step".into(),
            ));
        }
        let in_own_unit = time_step * TimeUnit::ratio(set.files[0].time_unit(), own.time_unit.as_ref());
        chosen_interval = Some(in_own_unit / own.time_step);
    }
    let members = if request.members.is_empty() { std::slice::from_ref(model) } else { request.members };
    let mut rollout = Ensemble::new(&predictor, members)?;
    let cells = predictor.domain.cells();
    let view = matched.view(set);
    let trajectories = set.trajectories().collect_vec();
    let end = |own: &Trajectory| end_of_context(&set.files[own.file], own.index, request.start, predictor.context);
    let first_frame = trajectories.iter().map(end).fold_ok(0, usize::max)?;
    trajectories.iter().try_for_each(|&own| view.inputs(own, first_frame + request.steps - 1, 1).map(drop))?;
    let constants = matched.constants.iter().copied().sorted().collect_vec();
    let (mut description, written) = set.description().subset(&[&matched.fields[..], &constants].concat());
    izip!(&mut description.axes, &matched.system.boundary)
        .for_each(|(axis, own)| _ = axis.boundary.get_or_insert(*own));
    let mut places =
        written.iter().filter_map(|field| matched.fields.iter().position(|own| own == field)).collect_vec();
    if members.len() > 1 {
        let names = description.channels();
        let deviation = |own: &Variable| Variable { name: format!("{}{DEVIATION}", own.name), order: own.order };
        description.variables.extend(description.variables.iter().map(deviation).collect_vec());
        if let Some(taken) = description.fields().split_off(places.len()).iter().find(|name| names.contains(name)) {
            return Err(Error::Invalid(format!(
                "--samples would write `{taken}`, which the data has already: rename it with --names"
            )));
        }
        places.extend(places.clone().into_iter().map(|place| place + matched.fields.len()));
        // Nothing varies where a side holds the fields.
        for side in description.axes.iter_mut().flat_map(|axis| &mut axis.sides) {
            if let Side::Fixed(values) = side.for_fields(0..matched.fields.len()) {
                *side = Side::Fixed([values, vec![0.0; matched.fields.len()]].concat());
            }
        }
    }
    let mut writer = match request.out {
        Some(path) => Writer::create(path, request.guard, &description, trajectories.len(), request.steps)?,
        None => Writer::in_memory(&description, trajectories.len(), request.steps)?,
    };

    let stored = set.files.iter().map(|data| data.frames() - first_frame).min().filter(|_| request.time_step.is_none());
    let errors = vec![Errors::default(); request.steps.min(stored.unwrap_or(0))];
    let mut outcome = Outcome {
        frames: Tensor::default(),
        fields: description.fields(),
        times: vec![],
        coordinates: writer.coordinates(),
        first_frame,
        steps: Steps::default(),
        errors,
        unscored: None,
        filled: vec![],
        blow_ups: vec![],
        verdict: None,
        excursions: vec![],
        solver: predictor.solver,
        adapted: vec![],
    };
    let magnitudes = view.magnitudes();
    let missing = vec![f32::NAN; cells];
    for (batch_index, batch) in trajectories.chunks(predictor.batch_len()).enumerate() {
        let mut contexts = vec![];
        // For each trajectory: the intervals up to the frames that the data has too, and that of all later ones.
        let mut schedules = vec![];
        for &trajectory in batch {
            let (data, index) = (&set.files[trajectory.file], trajectory.index);
            let context = view.context(&predictor, trajectory, request.start)?;
            let stored = view.read(trajectory, request.start, predictor.context)?;
            let filled =
                izip!(stored, &context.frames).filter(|(stored, own)| stored.is_nan() && !own.is_nan()).count();
            outcome.filled.extend((filled > 0).then(|| (data.number(index), filled)));
            contexts.push(context);
            let (times, known) = predicted_times(
                data,
                index,
                first_frame,
                request,
                predictor.clock.is_some(),
                own_step(model, matched, data),
            )?;
            if known < request.steps && !matched.inputs.is_empty() {
                let cause = format!(
                    "its times have a gap before frame {}, where its inputs are not known",
                    first_frame + known
                );
                return Err(Error::file(data.path(), format!("{cause}: --steps can be {known} at most")));
            }
            let usual = predictor.clock.as_ref().map_or(1.0, |clock| clock.frames_in(data.frame_interval(), data));
            let stored =
                view.intervals(predictor.clock.as_ref(), trajectory, first_frame - 1..first_frame - 1 + known)?;
            schedules.push((stored, chosen_interval.unwrap_or(usual)));
            if known < outcome.errors.len() {
                outcome.stop_scoring(
                    known,
                    Error::file(data.path(), format!("its time step changes at frame {}", first_frame + known)),
                );
            }
            let constants = data.constants(index, &constants)?;
            writer.introduce(Particulars {
                times,
                coefficients: data.coefficients(index)?,
                constants,
                origin: None,
            })?;
        }
        let last_frames = contexts.iter().map(|context| predictor.scaler.last_frame(&context.frames)).collect_vec();
        let mut has_failed = vec![false; batch.len()];
        let mut has_strayed = has_failed.clone();
        let mut frames = vec![];
        rollout.start(contexts, request.rediscover);
        let upcoming = |sample: usize, step: usize| {
            let (stored, later) = &schedules[sample];
            let inputs = view.inputs(batch[sample], first_frame + step, 1)?;
            Ok(Upcoming { interval: *stored.get(step).unwrap_or(later), inputs })
        };
        for step in 0..request.steps {
            let mut solves = vec![];
            if has_failed.contains(&false) {
                let all: Result<Vec<_>> = (0..batch.len()).map(|sample| upcoming(sample, step)).collect();
                (frames, solves) = rollout.advance(&all?)?;
            }
            let is_earliest = |_: &usize| outcome.blow_ups.iter().all(|own| own.step > step + 1);
            if let Some(sample) = solves.iter().position(Result::is_err).filter(is_earliest) {
                let context = view.context(&predictor, batch[sample], request.start)?;
                let Request { device, rediscover, .. } = *request;
                let failure = Failure { device, model, system: &matched.system, context, rediscover };
                outcome.verdict = failure.diagnose(&predictor, (0..=step).map(|step| upcoming(sample, step)))?;
            }
            for (solve, has_failed, own) in
                izip!(solves, &mut has_failed, batch).filter(|(_, has_failed, _)| !**has_failed)
            {
                *has_failed = solve.is_err();
                let trajectory = set.files[own.file].number(own.index);
                match solve {
                    Ok(taken) => outcome.steps = outcome.steps + taken,
                    Err(time) => {
                        outcome.blow_ups.push(BlowUp { trajectory, step: step + 1, frame: first_frame + step, time })
                    }
                }
            }
            for (sample, frame) in frames.iter().enumerate() {
                if !has_failed[sample]
                    && !has_strayed[sample]
                    && let Some((field, value)) = stray(&frame[..predictor.domain.state_len()], &matched.system.ranges)
                {
                    let trajectory = set.files[batch[sample].file].number(batch[sample].index);
                    outcome.excursions.push(Excursion { trajectory, step: step + 1, field, value });
                    has_strayed[sample] = true;
                }
                let field =
                    |place: &usize| if has_failed[sample] { &missing[..] } else { &frame[place * cells..][..cells] };
                writer.write(batch_index * predictor.batch_len() + sample, step, places.iter().map(field))?;
                match (step < outcome.errors.len()).then(|| view.read(batch[sample], first_frame + step, 1)) {
                    Some(Ok(truth)) => {
                        let Errors { nrmse: plain, vrmse: centred } = &mut outcome.errors[step];
                        for (plain, centred, guess) in izip!(plain, centred, [frame, &last_frames[sample]]) {
                            let each = || izip!(guess.chunks(cells), truth.chunks(cells), &magnitudes);
                            plain.add(Mean::of(each().map(|(guess, truth, &size)| nrmse(guess, truth, size))));
                            centred.add(Mean::of(each().map(|(guess, truth, &size)| vrmse(guess, truth, size))));
                        }
                    }
                    // The prediction does not need these frames, so a fault in them only ends the scoring.
                    Some(Err(fault)) => outcome.stop_scoring(step, fault),
                    None => {}
                }
            }
            on_frames(batch.len());
        }
    }
    if outcome.blow_ups.iter().filter(|own| own.step == 1).count() == trajectories.len() {
        let cause = outcome.verdict.map_or(String::new(), |verdict| format!("; {verdict}"));
        return Err(Error::Invalid(format!("{}, and no frame is left to write{cause}", outcome.blow_ups[0])));
    }
    outcome.blow_ups.sort_by_key(|own| own.trajectory);
    outcome.times = writer.times();
    writer.finish().map(|frames| Outcome { frames, adapted: predictor.take_adapted(), ..outcome })
}

/// A field of `frame` that is well outside its range, and its value there.
fn stray(frame: &[f32], ranges: &[[f64; 2]]) -> Option<(usize, f32)> {
    izip!(0.., frame.chunks(frame.len() / ranges.len().max(1)), ranges).find_map(|(field, values, [least, most])| {
        // A field that never varied has no width, and no scale either if it was 0.
        let margin = MARGIN
            * if most > least {
                most - least
            } else if *most == 0.0 {
                1.0
            } else {
                most.abs()
            };
        let allowed = (least - margin) as f32..=(most + margin) as f32;
        values.iter().find(|value| !value.is_nan() && !allowed.contains(*value)).map(|&value| (field, value))
    })
}

impl Outcome {
    fn stop_scoring(&mut self, step: usize, cause: Error) {
        self.errors.truncate(step);
        self.unscored = Some(cause);
    }
}
