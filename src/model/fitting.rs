//! Fits a code to a context by gradient descent, so that each of its frames is carried to the next.

use itertools::{Itertools, izip};

use super::assessment::Assessment;
use super::backprop::{Backprop, Offsets};
use super::compiled::Weights;
use super::example::Target;
use super::{Conditioning, Context, Example, some_frames};
use crate::backend::Backend;
use crate::base::domain::Domain;
use crate::base::metrics::{EPSILON, mean_square_error};
use crate::base::values::is_finite;
use crate::config::{Code, Loss, Recipe};
use crate::lang::Spec;
use crate::{Error, Result};

const BETAS: [f64; 2] = [0.5, 0.9];

/// Adam on the host, with a rate for each value that falls to 0.
pub struct Descent {
    pub steps: usize,
    rates: Vec<f64>,
    moments: Vec<[f64; 2]>,
}

impl Descent {
    pub fn new(steps: usize, rates: Vec<f64>) -> Descent {
        Descent { steps, moments: vec![[0.0; 2]; rates.len()], rates }
    }

    /// Along the sum of the pairs' gradients. `step` counts from 0.
    pub fn take(&mut self, step: usize, values: &mut [f32], pairs: &[Assessment]) {
        let [first, second] = BETAS.map(|beta| 1.0 - beta.powf(step as f64 + 1.0));
        for (index, value, rate, [mean, square]) in izip!(0.., values, &self.rates, &mut self.moments) {
            let slope: f64 =
                pairs.iter().flat_map(|pair| &pair.gradient).map(|gradient| f64::from(gradient[index])).sum();
            *mean += (1.0 - BETAS[0]) * (slope - *mean);
            *square += (1.0 - BETAS[1]) * (slope * slope - *square);
            let rate = rate * (self.steps - step) as f64 / self.steps as f64;
            *value -= (rate * *mean / first / ((*square / second).sqrt() + 1e-12)) as f32;
        }
    }
}

/// Finds the gradients of a code, or of θ, and of no weights. Its contexts are in standard units.
pub struct Fitter<B: Backend> {
    backprop: Backprop<B>,
    domain: Domain,
}

impl<B: Backend> Fitter<B> {
    pub fn new(backend: &B, spec: &Spec, domain: &Domain) -> Result<Self> {
        let recipe = Recipe { loss: Loss::Nrmse, ..Recipe::default() };
        Ok(Fitter {
            backprop: Backprop::new(backend, spec, domain, &Offsets::default(), &recipe)?,
            domain: domain.clone(),
        })
    }

    /// Each frame with the next as its target. Each field's error counts against that of standing still.
    pub fn pairs(&self, context: &Context) -> Vec<Example> {
        let cells = self.domain.cells();
        let extent = [context.times.len(), cells];
        let mask = self.domain.is_masked.then(|| &context.constants[self.domain.surroundings().mask..][..cells]);
        let pair = |first: usize| {
            let (Context { frames: start, constants, inputs, times }, upcoming) = context.part(cells, first, 1);
            let mut state = some_frames(&context.frames, extent, first + 1, 1);
            let changes = izip!(start.chunks(cells), state.chunks(cells))
                .map(|(from, to)| mean_square_error(from, to).sqrt())
                .collect_vec();
            // A field that hardly changes must not drown the others.
            let least = 0.1 * changes.iter().copied().fold(EPSILON, f64::max);
            let weights =
                changes.iter().map(|change| (change.max(least) * changes.len() as f64).recip() as f32).collect();
            state.extend((0..start.len()).map(|place| mask.map_or(1.0, |mask| mask[place % cells])));
            let slopes =
                izip!(&inputs, &upcoming.inputs).map(|(before, after)| (after - before) / upcoming.interval as f32);
            let forcing = inputs.iter().copied().chain(slopes).collect();
            let target = Target { state, weights, interval: upcoming.interval, forcing };
            Example {
                context: Context { frames: vec![], constants, inputs, times },
                start,
                targets: vec![target],
                seed: 0,
            }
        };
        (0..context.times.len() - 1).map(pair).collect()
    }

    /// What comes of each pair, unless that is not finite.
    pub fn trial(
        &self,
        backend: &B,
        weights: &Weights<B>,
        pairs: &[Example],
        conditioning: Conditioning,
    ) -> Result<Option<Vec<Assessment>>> {
        let samples = pairs.iter().map(|pair| pair.given(conditioning)).collect_vec();
        match self.backprop.accumulate(backend, weights, &samples, None, None).and_then(|assess| assess()) {
            Err(Error::NotFinite { .. }) => Ok(None),
            all => Ok(Some(all?).filter(|all| all.iter().flat_map(|pair| &pair.gradient).all(|own| is_finite(own)))),
        }
    }

    /// Each context's code, from a start at 0. Where a step leads to no finite loss, the code before it stands.
    pub fn fit(&self, backend: &B, weights: &Weights<B>, code: Code, contexts: Vec<&Context>) -> Result<Vec<Vec<f32>>> {
        backend.for_each(contexts, |backend, context| {
            let pairs = self.pairs(context);
            let mut descent = Descent::new(code.steps, vec![code.rate; code.size]);
            let mut values = vec![0.0; code.size];
            let mut last_good = values.clone();
            for step in 0..code.steps {
                let Some(trial) = self.trial(backend, weights, &pairs, Conditioning::Code(&values))? else {
                    return Ok(last_good);
                };
                last_good.clone_from(&values);
                descent.take(step, &mut values, &trial);
            }
            Ok(values)
        })
    }
}
