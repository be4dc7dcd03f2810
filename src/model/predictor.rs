//! A spec compiled for one system and grid: context to θ to next frame.

use itertools::{Itertools, izip};

use super::compiled::{Compiled, Lowered, for_each_sample};
use super::scaling::{Per, Rule, Scaling, Units, convert};
use super::{CompiledOperator, Model, Part, System};
use crate::backend::cpu::Pass;
use crate::backend::{Sample, Shared, zeros};
use crate::domain::Domain;
use crate::graph::RESULT;
use crate::graph::weights::Weight;
use crate::lang::{Discovery, Spec};
use crate::solver::Steps;
use crate::{Error, Result};

pub struct Predictor {
    pub domain: Domain,
    /// The frames that a prediction starts from.
    pub context: usize,
    pub operator: CompiledOperator,
    pub scaler: Scaler,
    discovery: Option<CompiledDiscovery>,
    /// Each part's weights, with their keys in a model.
    declared: [Vec<(String, Weight)>; 3],
}

/// A spec's rule for scaling, with all that it needs to know of a system.
#[derive(Clone)]
pub struct Scaler {
    rule: Rule,
    pub fields: usize,
    pub cells: usize,
    dataset: Vec<Units>,
}

impl Scaler {
    pub fn of(&self, context: &[f32]) -> Scaling {
        self.rule.apply(context, self.fields, self.cells, &self.dataset)
    }
}

struct CompiledDiscovery {
    hypernetwork: Compiled,
    token_len: usize,
    head: Compiled,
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
    pub fn new(spec: &Spec, system: &System, grid: &[usize]) -> Result<Predictor> {
        let domain = system.domain(grid)?;
        let (operator, discovery) = spec.networks(&domain)?;
        if discovery.is_none() && operator.layout.len() > 0 {
            let hint = "add a hypernetwork, or mark its layers `weights: learned`";
            return Err(Error::Invalid(format!("nothing in {} gives the operator its θ: {hint}", spec.name())));
        }
        let scaler = Scaler {
            rule: operator.settings.scaling,
            fields: domain.fields,
            cells: domain.cells(),
            dataset: system.statistics.clone(),
        };
        if scaler.rule.per == Per::Dataset && scaler.dataset.len() != domain.fields {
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
        let context = discovery.as_ref().map_or(1, |discovery| discovery.context);
        let discovery = discovery.map(|Discovery { hypernetwork, head, .. }| {
            declared[Part::Hypernetwork as usize] = keyed(Part::Hypernetwork, &hypernetwork.weights);
            declared[Part::Head as usize] = keyed(Part::Head, &head.weights);
            let token_len = hypernetwork.output().len();
            let [hypernetwork, head] = [hypernetwork, head].map(|network| Compiled::new(&Lowered::new(network)?.plan));
            Ok::<_, Error>(CompiledDiscovery { hypernetwork: hypernetwork?, token_len, head: head? })
        });
        Ok(Predictor {
            domain,
            context,
            scaler,
            discovery: discovery.transpose()?,
            operator: CompiledOperator::new(operator)?,
            declared,
        })
    }

    pub fn declared_by(&self, part: Part) -> &[(String, Weight)] {
        &self.declared[part as usize]
    }

    pub fn declared(&self) -> impl Iterator<Item = &(String, Weight)> {
        self.declared.iter().flatten()
    }

    pub fn bind<'a>(&self, model: &'a Model) -> Result<Bound<'a>> {
        let [operator, hypernetwork, head] = self
            .declared
            .each_ref()
            .map(|part| part.iter().map(|(key, weight)| model.values(key, weight)).try_collect());
        Ok(Bound([operator?, hypernetwork?, head?]))
    }

    /// θ for each context, which is `[field, frame, grid..]` in physical units.
    pub fn discover(&self, weights: &Bound, contexts: &[Vec<f32>]) -> Result<Vec<Vec<f32>>> {
        let mut thetas: Vec<Vec<f32>> = contexts.iter().map(|_| zeros(self.operator.layout.len())).try_collect()?;
        let Some(discovery) = &self.discovery else { return Ok(thetas) };
        let tokens = for_each_sample(contexts, |_, context, threaded| {
            let standard = convert(context, &self.scaler.of(context).context, Units::standardise)?;
            let mut token = zeros(discovery.token_len)?;
            let sample = Sample::new(&standard).writing(RESULT, &mut token);
            discovery.hypernetwork.run(sample, &mut Shared::weights(&weights[Part::Hypernetwork]), threaded)?;
            Ok(token)
        })?;
        let mut workspaces = discovery.head.workspaces(tokens.len())?;
        let samples = izip!(&tokens, &mut thetas, &mut workspaces);
        let samples =
            samples.map(|(token, theta, workspace)| (Sample::new(token).writing(RESULT, theta), &mut **workspace));
        discovery.head.program.run_together(Pass::Both, samples, &mut Shared::weights(&weights[Part::Head]), true)?;
        Ok(thetas)
    }

    /// How many samples to roll out together.
    pub fn batch_len(&self) -> usize {
        let fitting = (1 << 22) / (self.context * self.domain.state_len());
        fitting.clamp(1, 4) * rayon::current_num_threads()
    }

    /// The last frame of a context.
    pub fn last_frame(&self, context: &[f32]) -> Vec<f32> {
        let cells = self.domain.cells();
        context.chunks(self.context * cells).map(|field| &field[field.len() - cells..]).collect_vec().concat()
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
    weights: &'a Bound<'a>,
    contexts: Vec<Vec<f32>>,
    rediscover: bool,
    /// Each sample's θ, and the units that it works in.
    discovered: Vec<(Vec<f32>, Vec<Units>)>,
}

impl<'a> Rollout<'a> {
    /// Without `rediscover`, the first θ and its scaling serve for all frames: one fixed operator.
    pub fn new(predictor: &'a Predictor, weights: &'a Bound, contexts: Vec<Vec<f32>>, rediscover: bool) -> Rollout<'a> {
        Rollout { predictor, weights, contexts, rediscover, discovered: vec![] }
    }

    /// Keeps the θ of other contexts for all frames, to show how much θ matters.
    pub fn with_theta_of(mut self, donors: &[Vec<f32>]) -> Result<Rollout<'a>> {
        let units = self.contexts.iter().map(|context| self.predictor.scaler.of(context).state);
        self.discovered = self.predictor.discover(self.weights, donors)?.into_iter().zip(units).collect();
        Ok(Rollout { rediscover: false, ..self })
    }

    /// Each sample's next frame, in physical units.
    pub fn advance(&mut self) -> Result<Vec<(Vec<f32>, Steps)>> {
        let Rollout { predictor, weights, .. } = *self;
        if self.rediscover || self.discovered.is_empty() {
            let units = self.contexts.iter().map(|context| predictor.scaler.of(context).state);
            self.discovered = predictor.discover(weights, &self.contexts)?.into_iter().zip(units).collect();
        }
        let frames = for_each_sample(
            self.contexts.iter().zip(&self.discovered),
            |sample, (context, (theta, units)), threaded| {
                let mut state = convert(&predictor.last_frame(context), units, Units::standardise)?;
                let steps = predictor.operator.advance(
                    &mut state,
                    (theta, &weights[Part::Operator]),
                    threaded,
                    |_, _, _| {},
                )?;
                let frame = convert(&state, units, Units::restore)?;
                if crate::solver::is_finite(&frame) {
                    Ok((frame, steps))
                } else {
                    Err(Error::NotFinite { sample, time: 1.0 })
                }
            },
        )?;
        self.contexts.iter_mut().zip(&frames).for_each(|(context, (frame, _))| predictor.slide(context, frame));
        Ok(frames)
    }

    /// Gives up a sample after [`Rollout::advance`] has failed on it. The others are as they were before that call.
    pub fn remove(&mut self, sample: usize) {
        self.contexts.remove(sample);
        self.discovered.remove(sample);
    }
}
