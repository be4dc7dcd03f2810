//! The training loop: when to update, log, validate, save and stop.

use std::time::Instant;

use itertools::{Itertools, izip};

use super::folder::{Folder, State};
use super::learner::{self, Learner, Measures, learner};
use super::log::Log;
use super::sampler::{Feed, Sampler};
use super::setup::Start;
use super::tasks::Task;
use super::{Event, Request, Summary, SystemSummary, refinement};
use crate::base::metrics::Mean;
use crate::config::Adjoint;
use crate::data::corpus::Set;
use crate::data::splits::Split;
use crate::model::{BEST, History, Model, Predictor};
use crate::study::dictionary;
use crate::study::score::{Scorer, Theta};
use crate::study::windows::{Window, windows};
use crate::{Error, Result};

/// Validations in a run, unless that would put them closer than `LEAST_STEPS` or cost a tenth of its time.
const ROUNDS: u64 = 20;
const LEAST_STEPS: u64 = 50;
/// A run is also saved this often, unless saving would cost a twentieth of its time.
const SAVE_SECONDS: f64 = 60.0;
const LOG_STEPS: u64 = 10;
/// Skipped updates in a row that end a run.
const PATIENCE: u64 = 20;
/// The score of rollouts that blow up: worse than any other, but finite, since JSON has no infinity.
const BLOWN_UP: f64 = f32::MAX as f64;

struct Run<'a> {
    learner: Box<dyn Learner>,
    history: History,
    state: State,
    /// See [`History::merit`].
    best: Option<f64>,
    tasks: &'a [Task<'a>],
    /// For each task.
    validation: Vec<Vec<Window>>,
    folder: &'a Folder<'a>,
    log: Log,
    request: &'a Request<'a>,
    on_event: &'a mut dyn FnMut(Event),
    /// The run's seconds before this process began.
    earlier: f64,
    timing: Timing,
    unlogged: Vec<Measures>,
    /// Solver steps that the other ranks have yet to adopt.
    unshared_steps: Option<usize>,
}

/// Seconds: how long each last took, and when on the run's clock each last ended.
#[derive(Default)]
struct Timing {
    validating: f64,
    saving: f64,
    validated_at: f64,
    saved_at: f64,
    logged_at: f64,
    /// For batches, since the last line of the log.
    waited: f64,
}

pub fn run(start: Start, request: &Request, folder: &Folder, on_event: &mut dyn FnMut(Event)) -> Result<Summary> {
    let Start { trained, history, state, is_resumed, tasks } = start;
    let recipe = history.settings.clone();
    let sampler = Sampler::new(&tasks, &trained.predictors, &recipe, history.seed, request)?;
    let validation = tasks
        .iter()
        .zip(&trained.predictors)
        .map(|(task, predictor)| held_out(task, predictor, Split::Valid, recipe.windows))
        .collect_vec();
    if validation.iter().all(Vec::is_empty) {
        on_event(Event::Notice(
            "nothing is left for validation, as the data is too short or trained on already: the last model counts as the best".into(),
        ));
    }
    if recipe.adjoint == Adjoint::Continuous && trained.predictors.iter().any(|own| own.solver.method.is_exponential) {
        on_event(Event::Notice(
            "an exponential integrator cannot go backwards in time, so it takes the discrete adjoint".into(),
        ));
    }
    let learned = trained.optimizer.len();
    let learner = learner(request.device, trained, &recipe, request.ranks)?;
    if !is_resumed {
        if folder.has_run() {
            // Faulty data would otherwise show only once the earlier run is gone.
            request.sets.iter().try_for_each(Set::check_values)?;
        }
        folder.clear()?;
    }
    let log = Log::open(&folder.path, state.log_bytes)?;
    let best = folder.best_score()?;
    let earlier = state.seconds;
    let first = history.step;
    let timing = Timing { validated_at: earlier, saved_at: earlier, logged_at: earlier, ..Timing::default() };
    let mut run = Run {
        learner,
        history,
        state,
        best,
        tasks: &tasks,
        validation,
        folder,
        log,
        request,
        on_event,
        earlier,
        timing,
        unlogged: vec![],
        unshared_steps: None,
    };
    if !is_resumed {
        run.save()?;
    }
    if run.state.is_finished {
        request.ranks.agree_on(0.0, true);
    } else {
        sampler.feed(first, |feed| run.update_until_done(feed))?;
    }
    request.ranks.disband();
    run.summary(learned)
}

/// What all ranks but the first do: make the updates that it asks for.
pub fn follow(Start { trained, history, tasks, .. }: Start, request: &Request) -> Result<()> {
    let Request { device, ranks, stop, .. } = *request;
    let sampler = Sampler::new(&tasks, &trained.predictors, &history.settings, history.seed, request)?;
    let mut learner = learner(device, trained, &history.settings, ranks)?;
    sampler.feed(history.step, |mut feed| {
        let recipe = &history.settings;
        while let Some(progress) = ranks.agree_on(0.0, stop()) {
            if let Some(steps) = refinement::shared(ranks, None) {
                refinement::adopt(device, &mut *learner, &tasks, steps)?;
            }
            learner.step(&feed.batches(recipe.horizon_at(progress))?, recipe.rate_at(progress), ranks)?;
        }
        ranks.disband();
        Ok(())
    })
}

fn held_out(task: &Task, predictor: &Predictor, split: Split, most: usize) -> Vec<Window> {
    windows(task.segments(split), predictor.context, most)
}

impl Run<'_> {
    fn clock(&self) -> f64 {
        self.earlier + self.request.began.elapsed().as_secs_f64()
    }

    /// From 0 to 1, for a loop that began at `began`. Under `minutes`, time is set aside for the final scores.
    fn progress(&self, began: f64) -> f64 {
        let recipe = &self.history.settings;
        if let Some(steps) = recipe.steps {
            return self.history.step as f64 / steps as f64;
        }
        let allowed = 60.0 * recipe.minutes.unwrap_or(0.0);
        let done = (self.earlier / allowed).min(1.0);
        let closing = 3.0 * self.timing.validating + 3.0 * self.timing.saving;
        done + (1.0 - done) * (self.clock() - began)
            / (allowed - began - closing).max((allowed - began) / 2.0).max(1e-3)
    }

    fn update_until_done(&mut self, mut feed: Feed) -> Result<()> {
        let began = self.clock();
        let recipe = self.history.settings.clone();
        let mut skipped_in_a_row = 0;
        let Request { ranks, stop, .. } = *self.request;
        while self.progress(began) < 1.0 || self.history.step == 0 {
            let before = self.progress(began).min(1.0);
            if ranks.agree_on(before, stop()).is_none() {
                return self.save();
            }
            refinement::shared(ranks, self.unshared_steps.take());
            let rate = recipe.rate_at(before);
            let asked = Instant::now();
            let batches = match feed.batches(recipe.horizon_at(before)) {
                Ok(batches) => batches,
                Err(fault) => return self.save().and(Err(fault)),
            };
            self.timing.waited += asked.elapsed().as_secs_f64();
            let measures = self.learner.step(&batches, rate, ranks)?;
            self.history.step += 1;
            self.history.validation = None;
            self.history.rollout = None;
            if self.timing.validating == 0.0 {
                // A guess until there is a measurement: a forward pass is a third of an example's work.
                let windows = self.validation.iter().map(Vec::len).sum::<usize>() as f64;
                self.timing.validating = asked.elapsed().as_secs_f64() / 3.0 * windows * ranks.count as f64
                    / (recipe.batch * recipe.accumulate) as f64;
            }
            let step = self.history.step;
            let progress = self.progress(began).min(1.0);
            let Some(measures) = measures else {
                skipped_in_a_row += 1;
                self.skip(skipped_in_a_row)?;
                continue;
            };
            skipped_in_a_row = 0;
            (self.on_event)(Event::Stepped { step, progress, loss: measures.loss });
            self.unlogged.push(measures);
            if step.is_multiple_of(LOG_STEPS) || progress == 1.0 || self.clock() > self.timing.logged_at + 10.0 {
                self.log_steps(rate)?;
            }
            let is_due = match recipe.steps {
                Some(steps) => step.is_multiple_of((steps / ROUNDS).max(LEAST_STEPS)),
                None => {
                    let is_affordable = self.clock() - self.timing.validated_at > 9.0 * self.timing.validating;
                    (ROUNDS as f64 * progress).floor() > (ROUNDS as f64 * before).floor() && is_affordable
                }
            };
            let is_unsaved = self.clock() - self.timing.saved_at > SAVE_SECONDS.max(19.0 * self.timing.saving);
            if progress < 1.0 && if is_due { self.validate()? } else { is_unsaved } {
                self.save()?;
            }
        }
        ranks.agree_on(0.0, true);
        if skipped_in_a_row > 0 && skipped_in_a_row == self.history.step || !self.validate()? {
            return Err(self.diverged("the run has ended on a model whose predictions are not finite"));
        }
        self.state.is_finished = true;
        self.save()
    }

    fn skip(&mut self, in_a_row: u64) -> Result<()> {
        let step = self.history.step;
        self.state.skipped += 1;
        self.log.write(step, self.clock(), vec![("skipped".into(), self.state.skipped as f64)])?;
        (self.on_event)(Event::Skipped { step });
        if in_a_row == PATIENCE {
            Err(self.diverged(&format!("the loss has not been finite for {PATIENCE} steps")))
        } else {
            Ok(())
        }
    }

    fn diverged(&self, what: &str) -> Error {
        Error::Diverged { path: self.folder.path.clone(), cause: what.into() }
    }

    fn log_steps(&mut self, rate: f64) -> Result<()> {
        let seen = std::mem::take(&mut self.unlogged);
        let now = self.clock();
        let mean = |measure: fn(&Measures) -> f64| seen.iter().map(measure).sum::<f64>() / seen.len() as f64;
        let metrics = [
            ("loss", mean(|seen| seen.loss)),
            ("rate", rate),
            ("gradient_norm", mean(|seen| seen.gradient_norm)),
            ("solver_steps", mean(|seen| seen.solver_steps)),
            ("data_wait_seconds", std::mem::take(&mut self.timing.waited)),
        ];
        self.timing.logged_at = now;
        self.log.write(self.history.step, now, metrics.map(|(name, value)| (name.into(), value)).into())
    }

    /// Scores the model, keeps it if it is the best so far, and says whether its predictions were finite.
    fn validate(&mut self) -> Result<bool> {
        let began = self.clock();
        let mut metrics = vec![];
        let mut rollouts = vec![];
        let learner::State { model, predictors, .. } = self.learner.state(false)?;
        for (task, windows, predictor) in izip!(self.tasks, &self.validation, &*predictors) {
            let scorer = Scorer { predictor, model, view: task.view(), theta: Theta::AsSpecified };
            let name =
                format!("valid_nrmse/{} {}", model.systems[task.system].name, predictor.domain.grid.iter().join("x"));
            metrics.extend(scorer.next_frame(windows)?.map(|nrmse| (name, nrmse)));
            let longest = self.history.settings.valid_horizon;
            rollouts.extend(longest.map(|longest| scorer.rollout_error(windows, longest)).transpose()?);
        }
        let score = Mean::of(metrics.iter().map(|(_, nrmse)| Some(*nrmse)));
        let rollout = Mean::of(rollouts).map(|error| error.min(BLOWN_UP));
        (self.timing.validating, self.timing.validated_at) = (self.clock() - began, self.clock());
        if let Some(nrmse) = score {
            metrics.insert(0, ("valid_nrmse".into(), nrmse));
            metrics.extend(rollout.map(|error| ("valid_rollout".into(), error)));
            self.log.write(self.history.step, self.clock(), metrics)?;
            (self.on_event)(Event::Validated { step: self.history.step, nrmse });
        }
        if score.is_some_and(|score| !score.is_finite()) {
            return Ok(false);
        }
        self.history.validation = score;
        self.history.rollout = rollout;
        if rollout.is_some_and(|error| !refinement::is_sound(error)) && self.refine_steps()? {
            return self.validate();
        }
        if self.history.merit().zip(self.best).is_none_or(|(merit, best)| merit < best) {
            self.best = self.history.merit();
            let model = &mut self.learner.state(false)?.model;
            model.history = Some(self.history.clone());
            model.save(&self.folder.path.join(BEST), self.request.guard)?;
        }
        Ok(true)
    }

    /// Says whether shorter steps have cured rollouts that blew up.
    fn refine_steps(&mut self) -> Result<bool> {
        let device = self.request.device;
        let longest = self.history.settings.valid_horizon.unwrap_or(1);
        let found = refinement::sufficient_steps(device, &mut *self.learner, self.tasks, &self.validation, longest)?;
        let Some(steps) = found else { return Ok(false) };
        refinement::adopt(device, &mut *self.learner, self.tasks, steps)?;
        self.unshared_steps = found;
        (self.on_event)(Event::Notice(format!(
            "the operator has grown stiff: taking {steps} solver steps in a frame from here on"
        )));
        Ok(true)
    }

    fn save(&mut self) -> Result<()> {
        (self.state.seconds, self.state.log_bytes) = (self.clock(), self.log.save()?);
        let learner::State { model, optimizer, .. } = self.learner.state(true)?;
        model.history = Some(self.history.clone());
        self.folder.save(model, optimizer, &self.state)?;
        (self.timing.saving, self.timing.saved_at) = (self.clock() - self.state.seconds, self.clock());
        Ok(())
    }

    /// Scores the best model as it was saved, and as `eval` would.
    fn summary(mut self, learned: usize) -> Result<Summary> {
        let solver = self.learner.state(false)?.model.spec.solver.clone();
        let mut predictors = self.learner.into_predictors();
        let mut best = Model::load(&self.folder.path)?;
        if best.spec.solver != solver {
            predictors = refinement::predictors(self.request.device, &best, self.tasks)?;
        }
        if best.history.as_ref().and_then(|history| history.rollout).is_some_and(|error| !refinement::is_sound(error)) {
            (self.on_event)(Event::Notice(
                "even the best model's rollouts blow up in validation: `eval` says where".into(),
            ));
        }
        if self.state.is_finished && best.systems.iter().all(|system| system.dictionary.is_empty()) {
            for (task, predictor) in izip!(self.tasks, &predictors).unique_by(|(task, _)| task.system) {
                let met = windows(task.segments(Split::Train), predictor.context, 2 * self.history.settings.windows);
                dictionary::gather(&best, predictor, task.view(), &met)?
                    .give_to(&mut best.systems[task.system], &mut best.weights);
            }
            best.save(&self.folder.path.join(BEST), self.request.guard)?;
        }
        let mut systems = vec![];
        for (task, predictor) in self.tasks.iter().zip(&predictors).filter(|_| self.state.is_finished) {
            let scorer = Scorer { predictor, model: &best, view: task.view(), theta: Theta::AsSpecified };
            let scores =
                scorer.score(&held_out(task, predictor, Split::Test, self.history.settings.windows), &[1], drop)?;
            systems.push(SystemSummary {
                system: best.systems[task.system].name.clone(),
                grid: predictor.domain.grid.clone(),
                trajectories: task.division.sizes(),
                is_split_in_time: task.division.is_in_time(),
                nrmse: scores.horizons.first().and_then(|row| row.mean(|field| field.nrmse)),
                persistence: scores.horizons.first().and_then(|row| row.mean(|field| field.persistence)),
                vrmse: scores.horizons.first().and_then(|row| row.mean(|field| field.vrmse)),
            });
        }
        Ok(Summary {
            steps: self.history.step,
            seconds: self.earlier + self.request.began.elapsed().as_secs_f64(),
            training_seconds: self.state.seconds,
            skipped: self.state.skipped,
            interrupted: !self.state.is_finished,
            learned,
            best_step: best.history.as_ref().map_or(0, |history| history.step),
            valid_nrmse: best.history.as_ref().and_then(|history| history.validation),
            test_nrmse: Mean::of(systems.iter().map(|system| system.nrmse)),
            systems,
            best,
        })
    }
}
