//! Predicts frame after frame for a batch of contexts, each prediction joining its context.

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::frozen::intervals;
use super::session::{Leg, Session};
use super::{Context, Predictor, Upcoming};
use crate::base::values::{Units, convert, equal_parts, is_finite};
use crate::solver::{Interval, Outcome, Steps};
use crate::{Error, Result};

const MAX_FRAMES_PER_STEP: f64 = 10_000.0;

pub struct Rollout<'a> {
    predictor: &'a Predictor,
    session: Box<dyn Session + 'a>,
    /// It advances the states in the place of `session`, if operators are composed.
    summing: Option<Box<dyn Session + 'a>>,
    /// Whether the model is a discovered operator.
    is_frozen: bool,
    contexts: Vec<Context>,
    /// Those that each sample's θ works in. Empty until it is discovered.
    units: Vec<Vec<Units>>,
    rediscover: bool,
    /// For each sample, in the operator's own frames.
    elapsed: Vec<f64>,
    /// The solver's, in standard units, while θ stays. They hold any hidden fields, and rounding to the data's units could
    /// swallow the change of a short step.
    states: Option<Vec<Vec<f32>>>,
}

impl<'a> Rollout<'a> {
    pub(super) fn new(
        predictor: &'a Predictor,
        session: Box<dyn Session + 'a>,
        summing: Option<Box<dyn Session + 'a>>,
        is_frozen: bool,
    ) -> Rollout<'a> {
        Rollout {
            predictor,
            session,
            summing,
            is_frozen,
            contexts: vec![],
            units: vec![],
            rediscover: true,
            elapsed: vec![],
            states: None,
        }
    }

    /// Unless θ is rediscovered, the first one and its scaling serve for all frames. None leaves that to the spec.
    pub fn start(&mut self, contexts: Vec<Context>, rediscover: Option<bool>) {
        self.elapsed = vec![0.0; contexts.len()];
        self.contexts = contexts;
        self.units.clear();
        self.rediscover =
            rediscover.unwrap_or(self.predictor.solver.rediscover) && !self.is_frozen && !self.predictor.adapts();
        self.states = None;
    }

    /// Each context in standard units, and the units of its state.
    fn standardised(&self, contexts: &[Context]) -> Result<(Vec<Context>, Vec<Vec<Units>>)> {
        let scaler = &self.predictor.scaler;
        contexts
            .par_iter()
            .map(|context| scaler.standardise(context).map(|(own, scaling)| (own, scaling.state)))
            .collect()
    }

    /// Gives the units of each context's state.
    pub fn discover(&mut self, contexts: &[Context]) -> Result<Vec<Vec<Units>>> {
        let (standard, units) = self.standardised(contexts)?;
        self.session.discover(&standard).map(|()| units)
    }

    /// Those that were last discovered, end to end.
    pub fn thetas(&self) -> Result<Vec<f32>> {
        self.session.thetas()
    }

    /// Keeps the θ of other contexts for all steps, to show how much θ matters.
    pub fn take_theta_of(&mut self, donors: Vec<Context>) -> Result<()> {
        if self.predictor.architecture.is_direct() || self.is_frozen {
            return Err(Error::Invalid("this model has no θ to swap".into()));
        }
        let (own, units) = self.standardised(&self.contexts)?;
        let mixed =
            izip!(self.standardised(&donors)?.0, own).map(|(donor, own)| Context { constants: own.constants, ..donor });
        self.units = units;
        self.rediscover = false;
        self.session.discover(&mixed.collect_vec())
    }

    /// Each sample's next frame, which is NaN outside the domain. Once a sample has failed, all its frames are infinite.
    pub fn advance(&mut self, upcoming: &[Upcoming]) -> Result<(Vec<Vec<f32>>, Vec<Outcome>)> {
        let Predictor { architecture, domain, .. } = self.predictor;
        let (mut frames, mut outcomes) =
            if architecture.is_direct() { self.map(upcoming)? } else { self.solve(upcoming)? };
        for (frame, outcome, units, context, upcoming) in
            izip!(&mut frames, &mut outcomes, &self.units, &mut self.contexts, upcoming)
        {
            *frame = convert(&frame[..domain.state_len()], units, Units::restore)?;
            *outcome = outcome.and_then(|steps| if is_finite(frame) { Ok(steps) } else { Err(1.0) });
            if outcome.is_err() {
                frame.fill(f32::INFINITY);
            }
            if domain.is_masked {
                let earlier = context.frames[..domain.cells()].iter().cycle();
                izip!(&mut *frame, earlier)
                    .filter(|(_, earlier)| earlier.is_nan())
                    .for_each(|(value, _)| *value = f32::NAN);
            }
            context.slide(domain.cells(), frame, upcoming);
        }
        Ok((frames, outcomes))
    }

    /// The next states, by `next`.
    fn map(&mut self, upcoming: &[Upcoming]) -> Result<(Vec<Vec<f32>>, Vec<Outcome>)> {
        let (standard, units) = self.standardised(&self.contexts)?;
        self.units = units;
        let leads = upcoming.iter().map(|own| own.interval as f32).collect_vec();
        Ok((self.session.next_frames(&standard, &leads)?, vec![Ok(Steps::default()); standard.len()]))
    }

    /// Discovers θ if that is due, and gives the states that the contexts end in.
    fn first_states(&mut self) -> Result<Vec<Vec<f32>>> {
        let (standard, units) = self.standardised(&self.contexts)?;
        if self.rediscover || self.units.is_empty() {
            self.session.discover(&standard)?;
            self.units = units;
            if self.predictor.adapts() {
                let discovered = self.session.thetas()?;
                let each = izip!(&self.contexts, &self.units, equal_parts(&discovered, standard.len()));
                let thetas: Vec<_> =
                    each.map(|(context, units, theta)| self.predictor.adapt(context, units, theta)).try_collect()?;
                self.summing.as_mut().unwrap_or(&mut self.session).assume(&standard, &thetas)?;
            }
        }
        let scaler = &self.predictor.scaler;
        let last_frames = izip!(&self.contexts, &self.units)
            .map(|(context, units)| scaler.standard(&scaler.last_frame(&context.frames), units));
        self.session.start(&standard)?.map_or_else(|| last_frames.try_collect(), Ok)
    }

    /// A sample's solves up to its next frame. A frozen operator's time starts again with each of its own frames.
    fn legs(&self, sample: usize, Upcoming { interval: length, inputs }: &Upcoming) -> Result<Vec<Leg>> {
        if !(0.0..=MAX_FRAMES_PER_STEP).contains(length) {
            return Err(Error::Limit(format!(
                "a step would be over {MAX_FRAMES_PER_STEP} of the operator's own: are the units of time the same?"
            )));
        }
        let whole = vec![Interval { start: 0.0, end: *length }];
        let before = self.contexts[sample].last_inputs(self.predictor.domain.cells());
        let mut done = 0.0;
        let leg = |interval: Interval| {
            let forcing = self.predictor.scaler.forcing([&before, inputs], interval.start - done, *length)?;
            done += interval.length();
            Ok(Leg { interval, forcing })
        };
        if self.is_frozen { intervals(self.elapsed[sample], *length).collect() } else { whole }
            .into_iter()
            .map(leg)
            .collect()
    }

    /// The next states, by the operator.
    fn solve(&mut self, upcoming: &[Upcoming]) -> Result<(Vec<Vec<f32>>, Vec<Outcome>)> {
        let mut states = self.states.take().map_or_else(|| self.first_states(), Ok)?;
        let mut outcomes = vec![Ok(Steps::default()); states.len()];
        let mut legs: Vec<_> =
            (0..).zip(upcoming).map(|(sample, own)| self.legs(sample, own).map(Vec::into_iter)).try_collect()?;
        let forcing_len = 2 * self.predictor.domain.inputs * self.predictor.domain.cells();
        while legs.iter().any(|own| own.len() > 0) {
            let is_moving = legs.iter().map(|own| own.len() > 0).collect_vec();
            // A sample that has arrived stands still while the others go on.
            let rest = || Leg { interval: Interval { start: 0.0, end: 0.0 }, forcing: vec![0.0; forcing_len] };
            let round = legs.iter_mut().map(|own| own.next().unwrap_or_else(rest)).collect_vec();
            for (total, outcome, is_moving) in izip!(
                &mut outcomes,
                self.summing.as_ref().unwrap_or(&self.session).advance(&mut states, &round)?,
                is_moving
            ) {
                *total = total.and_then(|before| Ok(if is_moving { before + outcome? } else { before }));
            }
        }
        izip!(&mut states, &outcomes)
            .filter(|(_, outcome)| outcome.is_err())
            .for_each(|(state, _)| state.fill(f32::INFINITY));
        izip!(&mut self.elapsed, upcoming).for_each(|(elapsed, own)| *elapsed += own.interval);
        self.states = (!self.rediscover).then(|| states.clone());
        Ok((states, outcomes))
    }
}
