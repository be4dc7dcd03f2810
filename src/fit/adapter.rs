//! Composes and refines the operator of each context that a predictor meets.

use itertools::Itertools;

use super::compose::Composer;
use super::recording::Run;
use super::refine::Refiner;
use crate::backend::Device;
use crate::base::values::Units;
use crate::config::scaling::{Per, Rule};
use crate::lang::{Part, Spec};
use crate::model::adaptation::{Adapted, Adapter, PARTS, places_in_use};
use crate::model::{Context, Model, Predictor, Scaler, System};
use crate::{Error, Result};

struct Fitting {
    scaler: Scaler,
    composer: Option<Composer>,
    refiner: Option<Refiner>,
}

/// Has `predictor` do what the model's [`Adaptation`](crate::model::adaptation::Adaptation) asks for, if anything.
/// `spec` is the predictor's.
pub fn attach_adapter(
    device: &Device,
    model: &Model,
    spec: &Spec,
    system: &System,
    predictor: &mut Predictor,
) -> Result<()> {
    let adaptation = model.adaptation;
    if !adaptation.is_asked_for() {
        return Ok(());
    }
    let (flag, noun) = if adaptation.compose { ("--compose", "composing") } else { ("--refine", "refining") };
    if predictor.context < 3 || predictor.theta_len == 0 {
        return Err(Error::Invalid(format!("{noun} takes an operator with θ, and a context of three frames or more")));
    } else if predictor.has_hidden_fields {
        return Err(Error::Invalid(format!(
            "{flag} steps from each frame to the next, but no frame holds this model's hidden fields: leave it out"
        )));
    }
    let learned = predictor.weights_of(model)?[Part::Operator].iter().map(|values| values.to_vec()).collect_vec();
    let single = spec.frozen();
    let sum = adaptation.compose.then(|| single.sum_of(PARTS));
    let domain = &predictor.domain;
    let composer = |_| {
        if system.dictionary.is_empty() {
            let hint = "name data to take one from, such as its training data, with --dictionary DATA";
            return Err(Error::Invalid(format!(
                "the model has no dictionary of operators for `{}`: {hint}",
                system.name
            )));
        }
        let thetas = model.values(&system.dictionary_key(), &[system.dictionary.len(), predictor.theta_len])?;
        Composer::new(device, &single, domain, &learned, thetas.chunks(predictor.theta_len).map(Vec::from).collect())
    };
    let refiner = || Refiner::new(device, sum.as_ref().unwrap_or(&single), domain, &learned, adaptation);
    let fitting = Fitting {
        scaler: Scaler { rule: Rule { per: Per::Frozen, ..predictor.scaler.rule }, ..predictor.scaler.clone() },
        composer: sum.as_ref().map(composer).transpose()?,
        refiner: (adaptation.refine > 0).then(refiner).transpose()?,
    };
    predictor.adapt_with(device, Box::new(fitting), sum.as_ref())
}

impl Adapter for Fitting {
    fn adapt(&self, context: &Context, units: &[Units], discovered: &[f32]) -> Result<(Vec<f32>, Adapted)> {
        let scaler = Scaler { dataset: units.into(), ..self.scaler.clone() };
        let gaps = context.times.iter().tuple_windows().map(|(earlier, later)| f64::from(later - earlier));
        let run = Run::new(&scaler, context, &context.frames, &gaps.collect_vec())?;
        let composed = self.composer.as_ref().map(|composer| composer.compose(&run, discovered)).transpose()?;
        let (theta, composition) = composed.unzip();
        let theta = theta.unwrap_or_else(|| discovered.into());
        let Some(refiner) = &self.refiner else { return Ok((theta, Adapted { composition, refinement: None })) };
        let parts = composition.as_ref().map_or(1, |own| own.entries.len().max(1));
        let free = places_in_use(parts, discovered.len()).filter(|&place| place < theta.len()).collect_vec();
        let (refinement, refined) = refiner.refine(&scaler.standardise(context)?.0, run, &theta, free)?.unzip();
        Ok((refined.unwrap_or(theta), Adapted { composition, refinement }))
    }
}
