//! A spec compiled for one system and grid: context to θ to next frame, in physical units.

use std::ops::Range;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::engine::{Engine, Session, engine};
use super::fitting::Fitter;
use super::frozen::spans;
use super::scaling::{Per, Scaler, Units, convert};
use super::{Code, Context, Course, Lowered, Model, Offsets, Part, System};
use crate::backend::Device;
use crate::data::Dataset;
use crate::domain::Domain;
use crate::graph::weights::Weight;
use crate::lang::Spec;
use crate::solver::{Outcome, Steps, is_finite};
use crate::{Error, Result};

const MAX_INTERVAL: f64 = 10_000.0;

pub struct Predictor {
    pub domain: Domain,
    /// The frames that a prediction starts from.
    pub context: usize,
    pub scaler: Scaler,
    pub course: Course,
    pub theta_len: usize,
    /// For a frozen operator, how many of its own frames lie between two predicted ones.
    pub interval: f64,
    fitter: Option<(Code, Fitter)>,
    engine: Box<dyn Engine>,
    /// Each part's weights, with their keys in a model.
    declared: [Vec<(String, Weight)>; 3],
}

/// A model's weights, for each part in the order that its program takes them.
pub struct Bound<'a>([Vec<&'a [f32]>; 3]);

impl<'a> std::ops::Index<Part> for Bound<'a> {
    type Output = [&'a [f32]];

    fn index(&self, part: Part) -> &[&'a [f32]] {
        &self.0[part as usize]
    }
}

impl Predictor {
    pub fn new(device: &Device, spec: &Spec, system: &System, domain: Domain) -> Result<Predictor> {
        let (operator, discovery) = spec.networks(&domain)?;
        if discovery.is_none() && operator.layout.len() > 0 && operator.settings.course == Course::Discovered {
            let hint = "add a hypernetwork, or mark its layers `weights: learned`";
            return Err(Error::Invalid(format!("nothing in {} gives the operator its θ: {hint}", spec.name())));
        }
        let (course, theta_len) = (operator.settings.course, operator.theta_len());
        let scaler = Scaler {
            rule: operator.settings.scaling,
            has_one_scale: course != Course::Discovered,
            fields: domain.fields,
            cells: domain.cells(),
            dataset: system.statistics.clone(),
            constants: system.constants.iter().map(|own| Units { offset: 0.0, scale: own.scale }).collect(),
        };
        if matches!(scaler.rule.per, Per::Dataset | Per::Frozen) && scaler.dataset.len() != domain.fields {
            return Err(Error::Invalid(format!(
                "{} scales by the data set, but `{}` has not been trained on one",
                spec.name(),
                system.name
            )));
        }
        let keyed = |part, weights: &[Weight]| {
            weights.iter().map(|weight| (system.key(part, weight), weight.clone())).collect_vec()
        };
        let mut declared = [keyed(Part::Operator, &operator.network.weights), vec![], vec![]];
        let (context, mut stages) = (discovery.as_ref().map_or(1, |discovery| discovery.context), vec![]);
        for (part, network) in
            discovery.into_iter().flat_map(|found| [(Part::Hypernetwork, found.hypernetwork), (Part::Head, found.head)])
        {
            declared[part as usize] = keyed(part, &network.weights);
            stages.push((part, Lowered::new(network)?));
        }
        let engine = engine(device, operator, stages)?;
        let mut predictor =
            Predictor { engine, domain, context, scaler, course, theta_len, interval: 1.0, fitter: None, declared };
        if let Course::Fitted(code) = course {
            predictor.fitter = Some((code, Fitter::new(device, spec, &predictor, context - 1)?));
        }
        Ok(predictor)
    }

    /// For frames that are as far apart as those of `data`, if the model can choose.
    pub fn on(device: &Device, model: &Model, system: &System, data: &Dataset) -> Result<Predictor> {
        let predictor = Predictor::new(device, &model.spec, system, model.domain_in(system, data)?)?;
        predictor.every(model.frames_in(data))
    }

    pub fn every(self, interval: f64) -> Result<Predictor> {
        if interval > MAX_INTERVAL {
            return Err(Error::Limit(format!(
                "a step would be over {MAX_INTERVAL} of the operator's own: are the units of time the same?"
            )));
        }
        Ok(Predictor { interval, ..self })
    }

    /// If the model has a code, puts it in the place of each context's frames, which are in standard units.
    pub fn fit<'a>(&self, model: &Model, contexts: impl IntoIterator<Item = &'a mut Context>) -> Result<()> {
        self.fitter.as_ref().map_or(Ok(()), |(code, fitter)| {
            fitter.fit(*code, self, &self.bind(model)?, contexts.into_iter().collect())
        })
    }

    pub fn declared_by(&self, part: Part) -> &[(String, Weight)] {
        &self.declared[part as usize]
    }

    pub fn declared(&self) -> impl Iterator<Item = &(String, Weight)> {
        self.declared.iter().flatten()
    }

    /// The places of the operator's learned weights in the gradient: of all, or of none if it has no place for them.
    pub fn learned_places(&self, offsets: &Offsets) -> Vec<Range<usize>> {
        self.declared_by(Part::Operator)
            .iter()
            .filter_map(|(key, weight)| offsets.get(key).map(|&start| start..start + weight.len()))
            .collect()
    }

    pub fn bind<'a>(&self, model: &'a Model) -> Result<Bound<'a>> {
        let [operator, hypernetwork, head] = self
            .declared
            .each_ref()
            .map(|part| part.iter().map(|(key, weight)| model.values(key, &weight.shape)).try_collect());
        Ok(Bound([operator?, hypernetwork?, head?]))
    }

    /// Puts a model's weights on the device.
    pub fn rollout<'a>(&'a self, model: &'a Model) -> Result<Rollout<'a>> {
        Ok(Rollout {
            predictor: self,
            model,
            session: self.engine.session(self.bind(model)?)?,
            contexts: vec![],
            units: vec![],
            rediscover: true,
            frozen: model.frozen.as_ref().map(|_| model.theta(&self.domain)).transpose()?,
            elapsed: 0.0,
            states: vec![],
        })
    }

    /// How many samples to roll out together.
    pub fn batch_len(&self) -> usize {
        self.engine.batch_len(self.context * self.domain.state_len())
    }

    /// Drops the first frame of a context, and appends `frame`.
    pub fn slide(&self, context: &mut [f32], frame: &[f32]) {
        let cells = self.domain.cells();
        for (field, newest) in context.chunks_mut(self.context * cells).zip(frame.chunks(cells)) {
            field.copy_within(cells.., 0);
            field[(self.context - 1) * cells..].copy_from_slice(newest);
        }
    }
}

/// Predicts frame after frame for a batch of contexts, each prediction joining its context.
pub struct Rollout<'a> {
    predictor: &'a Predictor,
    model: &'a Model,
    pub session: Box<dyn Session + 'a>,
    contexts: Vec<Context>,
    /// Those that each sample's θ works in. Empty until it is discovered.
    units: Vec<Vec<Units>>,
    rediscover: bool,
    /// A frozen operator's θ.
    frozen: Option<Vec<f32>>,
    /// In a frozen operator's own frames.
    elapsed: f64,
    /// Its states, in standard units: rounding to the data's could swallow the change of a short step.
    states: Vec<Vec<f32>>,
}

impl Rollout<'_> {
    /// Without `rediscover`, the first θ and its scaling serve for all frames.
    pub fn start(&mut self, contexts: Vec<Context>, rediscover: bool) {
        (self.elapsed, self.states) = (0.0, vec![]);
        (self.contexts, self.units, self.rediscover) =
            (contexts, vec![], rediscover || self.predictor.course == Course::Direct);
    }

    /// Gives the units of each context's state.
    pub fn discover(&mut self, contexts: &[Context]) -> Result<Vec<Vec<Units>>> {
        let scaler = &self.predictor.scaler;
        let standardised =
            contexts.par_iter().map(|context| scaler.standardise(context).map(|(own, scaling)| (own, scaling.state)));
        let (mut standard, units): (Vec<_>, _) = standardised.collect::<Result<_>>()?;
        self.predictor.fit(self.model, &mut standard)?;
        if let Some(theta) = &self.frozen {
            standard.iter_mut().for_each(|context| context.frames.clone_from(theta));
        }
        self.session.discover(standard).map(|()| units)
    }

    /// Keeps the θ of other frames for all steps, to show how much θ matters.
    pub fn take_theta_of(&mut self, donors: Vec<Vec<f32>>) -> Result<()> {
        if self.predictor.course == Course::Direct || self.frozen.is_some() {
            return Err(Error::Invalid("this model has no θ to swap".into()));
        }
        let units = self.contexts.iter().map(|context| self.predictor.scaler.of(&context.frames).state);
        (self.units, self.rediscover) = (units.collect(), false);
        let mixed =
            izip!(donors, &self.contexts).map(|(frames, own)| Context { frames, constants: own.constants.clone() });
        self.discover(&mixed.collect_vec()).map(drop)
    }

    /// Carries states through all spans of a frozen operator's interval.
    fn advance_frozen(&mut self, contexts: &[Context], states: &mut [Vec<f32>]) -> Result<Vec<Outcome>> {
        let mut outcomes = vec![Ok(Steps::default()); states.len()];
        states.iter_mut().zip(std::mem::take(&mut self.states)).for_each(|(state, kept)| *state = kept);
        for span in spans(self.elapsed, self.predictor.interval) {
            self.frozen.iter_mut().for_each(|theta| theta[..span.len()].copy_from_slice(&span));
            self.discover(contexts)?;
            for (total, outcome) in izip!(&mut outcomes, self.session.advance(states)?) {
                *total = total.and_then(|before| Ok([before, outcome?].into_iter().sum()));
            }
        }
        (self.elapsed, self.states) = (self.elapsed + self.predictor.interval, states.into());
        izip!(&mut self.states, &outcomes)
            .filter(|(_, outcome)| outcome.is_err())
            .for_each(|(state, _)| state.fill(f32::INFINITY));
        Ok(outcomes)
    }

    /// Each sample's next frame. Once a sample has failed, all its frames are infinite.
    pub fn advance(&mut self) -> Result<(Vec<Vec<f32>>, Vec<Outcome>)> {
        let (predictor, mut contexts) = (self.predictor, std::mem::take(&mut self.contexts));
        if self.rediscover && self.frozen.is_none() || self.units.is_empty() {
            self.units = self.discover(&contexts)?;
        }
        let states = izip!(&contexts, &self.units)
            .map(|(context, units)| convert(&predictor.scaler.last_frame(&context.frames), units, Units::standardise));
        let mut frames: Vec<_> = states.try_collect()?;
        let mut outcomes = if self.frozen.is_some() {
            self.advance_frozen(&contexts, &mut frames)?
        } else {
            self.session.advance(&mut frames)?
        };
        for (frame, outcome, units, context) in izip!(&mut frames, &mut outcomes, &self.units, &mut contexts) {
            *frame = convert(frame, units, Units::restore)?;
            *outcome = outcome.and_then(|steps| if is_finite(frame) { Ok(steps) } else { Err(1.0) });
            if outcome.is_err() {
                frame.fill(f32::INFINITY);
            }
            predictor.slide(&mut context.frames, frame);
        }
        self.contexts = contexts;
        Ok((frames, outcomes))
    }
}
