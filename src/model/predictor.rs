//! A spec compiled for one system and grid: context to θ to next frame, in physical units.

use std::sync::Mutex;

use itertools::Itertools;

use super::adaptation::{Adapted, Adapter};
use super::session::{Engine, engine};
use super::{Clock, Constant, Context, Model, Rollout, Scaler, System};
use crate::backend::Device;
use crate::base::domain::Domain;
use crate::base::locks::locked;
use crate::base::values::Units;
use crate::config::scaling::Per;
use crate::config::solver::Settings;
use crate::graph::weights::Weight;
use crate::lang::{Architecture, Network, Part, PerPart, Spec, ThetaSource};
use crate::{Error, Result};

pub struct Predictor {
    pub domain: Domain,
    /// The frames that a prediction starts from.
    pub context: usize,
    pub scaler: Scaler,
    pub architecture: Architecture,
    pub theta_len: usize,
    pub solver: Settings,
    pub has_hidden_fields: bool,
    pub has_lead_time: bool,
    /// Without it, each frame of the data is one of the model's.
    pub clock: Option<Clock>,
    /// Each part's weights, with their keys in a model.
    pub declared: PerPart<Vec<(String, Weight)>>,
    engine: Box<dyn Engine>,
    adapting: Option<Adapting>,
}

struct Adapting {
    adapter: Box<dyn Adapter>,
    /// That of a sum of operators.
    engine: Option<Box<dyn Engine>>,
    log: Mutex<Vec<Adapted>>,
}

impl Predictor {
    pub fn new(device: &Device, spec: &Spec, system: &System, domain: Domain) -> Result<Predictor> {
        let networks = spec.networks(&domain)?;
        let mut declared = PerPart::<Vec<_>>::default();
        let (parts, architecture) = networks.architecture.as_ref().split();
        let has_hidden_fields = parts.iter().any(|(_, network)| network.roots.start.is_some());
        for (part, Network { weights, .. }) in parts {
            declared[part] = weights.iter().map(|weight| (system.key(part, weight), weight.clone())).collect();
        }
        let theta_len = networks.layout.len();
        if matches!(architecture, Architecture::Ode { theta: ThetaSource::Given, .. })
            && theta_len > 0
            && !spec.is_frozen
        {
            let hint = "add a hypernetwork, or mark its layers `weights: learned`. \
                With `scaling { per: none }`, it is an equation, which `discoc discover` fits with no training";
            return Err(Error::Invalid(format!("nothing in {} gives the operator its θ: {hint}", spec.name())));
        }
        let of_constant = |own: &Constant| match networks.settings.scaling.per {
            Per::None => Units::PHYSICAL,
            _ => Units { offset: 0.0, scale: own.scale },
        };
        let mut rule = networks.settings.scaling;
        // A system that borrows its weights has no data set of its own.
        if rule.per == Per::Dataset && system.lender.is_some() {
            rule.per = Per::Sample;
        }
        let scaler = Scaler {
            rule,
            has_one_scale: architecture.is_direct() || architecture.code().is_some() || has_hidden_fields,
            fields: domain.fields,
            cells: domain.cells(),
            dataset: system.statistics.clone(),
            magnitudes: system.magnitudes.iter().copied().pad_using(domain.fields, |_| 1.0).collect(),
            constants: system.constants.iter().map(of_constant).collect(),
            inputs: system.inputs.iter().map(of_constant).collect(),
            is_masked: domain.is_masked,
            fixed: system.fixed_values(),
        };
        if matches!(scaler.rule.per, Per::Dataset | Per::Frozen) && scaler.dataset.len() != domain.fields {
            return Err(Error::Invalid(format!(
                "{} scales by the data set, but `{}` has not been trained on one",
                spec.name(),
                system.name
            )));
        }
        Ok(Predictor {
            context: networks.context,
            solver: networks.settings.solver,
            has_lead_time: networks.has_lead_time(),
            engine: engine(device, spec, &domain, networks)?,
            clock: None,
            adapting: None,
            domain,
            scaler,
            architecture,
            theta_len,
            has_hidden_fields,
            declared,
        })
    }

    pub fn all_declared(&self) -> impl Iterator<Item = &(String, Weight)> {
        self.declared.0.iter().flatten()
    }

    pub fn weights_of<'a>(&self, model: &'a Model) -> Result<PerPart<Vec<&'a [f32]>>> {
        self.declared.try_map(|(key, weight)| model.values(key, &weight.shape))
    }

    /// Puts a model's weights on the device.
    pub fn rollout<'a>(&'a self, model: &'a Model) -> Result<Rollout<'a>> {
        let theta = if model.frozen.is_some() { model.theta(&self.domain)? } else { vec![] };
        let weights = self.weights_of(model)?;
        let mut of_operator = PerPart::default();
        of_operator[Part::Operator] = weights[Part::Operator].clone();
        let summing = self.adapting.as_ref().and_then(|own| own.engine.as_ref());
        let summing = summing.map(|engine| engine.session(of_operator, vec![])).transpose()?;
        Ok(Rollout::new(self, self.engine.session(weights, theta)?, summing, model.frozen.is_some()))
    }

    /// Has each rollout keep the operator that `adapter` makes of its first context, which `sum` runs if it is composed.
    pub fn adapt_with(&mut self, device: &Device, adapter: Box<dyn Adapter>, sum: Option<&Spec>) -> Result<()> {
        let engine = sum.map(|spec| engine(device, spec, &self.domain, spec.networks(&self.domain)?)).transpose()?;
        self.adapting = Some(Adapting { adapter, engine, log: Mutex::default() });
        Ok(())
    }

    pub fn adapts(&self) -> bool {
        self.adapting.is_some()
    }

    /// See [`Adapter::adapt`].
    pub fn adapt(&self, context: &Context, units: &[Units], theta: &[f32]) -> Result<Vec<f32>> {
        let Some(Adapting { adapter, log, .. }) = &self.adapting else { return Ok(theta.into()) };
        let (theta, adapted) = adapter.adapt(context, units, theta)?;
        locked(log).push(adapted);
        Ok(theta)
    }

    /// What came of each context that was adapted since this was last called.
    pub fn take_adapted(&self) -> Vec<Adapted> {
        let take = |own: &Adapting| std::mem::take(&mut *locked(&own.log));
        self.adapting.iter().flat_map(take).collect()
    }

    /// How many samples to roll out together.
    pub fn batch_len(&self) -> usize {
        self.engine.samples_at_once(self.context * self.domain.state_len())
    }
}
