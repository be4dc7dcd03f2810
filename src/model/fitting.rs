//! Fits a code to a context by gradient descent: the code whose θ best carries each of its frames to the next.

use std::sync::Mutex;

use itertools::{Itertools, izip};

use super::cpu::for_each_sample;
use super::example::Target;
use super::{Bound, Context, Example, Loss, Offsets, Part, Predictor, Solved, cpu, cuda};
use crate::backend::Device;
use crate::lang::Spec;
use crate::study::metrics::{EPSILON, mean_square_error};
use crate::train::Recipe;
use crate::{Error, Result};

const BETAS: [f64; 2] = [0.5, 0.9];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Code {
    pub size: usize,
    pub steps: usize,
    pub rate: f64,
}

pub struct Fitter {
    code: Code,
    gradients: Gradients,
}

/// To the code alone, for all the pairs of frames in one context.
enum Gradients {
    Cpu(Box<cpu::Backprop>),
    Cuda(Mutex<Box<cuda::Backprop>>, cuda::Weights),
}

impl Code {
    /// Adam from 0, with a rate that falls to 0. `slope` gives the gradient, unless it is not finite.
    fn descend(self, mut slope: impl FnMut(&[f32]) -> Result<Option<Vec<f64>>>) -> Result<Vec<f32>> {
        let (mut code, mut moments) = (vec![0.0; self.size], vec![[0.0; 2]; self.size]);
        let mut last_finite = code.clone();
        for step in 1..=self.steps {
            let Some(gradient) = slope(&code)? else { return Ok(last_finite) };
            last_finite.clone_from(&code);
            let rate = self.rate * (self.steps + 1 - step) as f64 / self.steps as f64;
            let [first, second] = BETAS.map(|beta| 1.0 - beta.powi(step as i32));
            for (value, [mean, square], slope) in izip!(&mut code, &mut moments, gradient) {
                *mean += (1.0 - BETAS[0]) * (slope - *mean);
                *square += (1.0 - BETAS[1]) * (slope * slope - *square);
                *value -= (rate * *mean / first / ((*square / second).sqrt() + 1e-12)) as f32;
            }
        }
        Ok(code)
    }
}

impl Fitter {
    pub fn new(device: &Device, spec: &Spec, predictor: &Predictor, code: Code) -> Result<Fitter> {
        let recipe = Recipe { batch: predictor.context - 1, loss: Loss::Nrmse, ..Recipe::default() };
        let gradients = match device {
            Device::Cpu => Gradients::Cpu(Box::new(cpu::Backprop::new(spec, predictor, &Offsets::new(), &recipe)?)),
            Device::Cuda(gpu) => {
                let rows = |part| {
                    let each =
                        predictor.declared_by(part).iter().map(|(_, weight)| Ok(gpu.rows(1, weight.len())?.for_all()));
                    each.collect::<Result<_>>()
                };
                let weights = [rows(Part::Operator)?, vec![], rows(Part::Head)?];
                let unused = (&gpu.zeros(1, 0)?.for_all(), &Offsets::new());
                let backprop = cuda::Backprop::new(gpu, spec, predictor, &recipe, &weights, unused)?;
                Gradients::Cuda(Mutex::new(Box::new(backprop)), weights)
            }
        };
        Ok(Fitter { code, gradients })
    }

    pub fn fit(&self, predictor: &Predictor, weights: &Bound, contexts: Vec<&mut Context>) -> Result<()> {
        let fit = |context: &mut Context, solve: &dyn Fn(&[Example]) -> Result<Vec<Solved>>| {
            let mut pairs = pairs(predictor, context);
            let slope = |code: &[f32]| {
                pairs.iter_mut().for_each(|pair| code.clone_into(&mut pair.context.frames));
                let solved = match solve(&pairs) {
                    Err(Error::NotFinite { .. }) => return Ok(None),
                    solved => solved?,
                };
                let total = |index: usize| solved.iter().map(|pair| f64::from(pair.code_gradient[index])).sum::<f64>();
                Ok(Some((0..code.len()).map(total).collect_vec())
                    .filter(|gradient| gradient.iter().all(|slope| slope.is_finite())))
            };
            self.code.descend(slope).map(|code| context.frames = code)
        };
        match &self.gradients {
            Gradients::Cpu(backprop) => for_each_sample(contexts, |_, context, threaded| {
                fit(context, &|pairs| backprop.accumulate(weights, pairs, &mut [], threaded))
            })
            .map(drop),
            Gradients::Cuda(backprop, rows) => {
                let backprop = backprop.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
                for part in [Part::Operator, Part::Head] {
                    izip!(&rows[part as usize], &weights[part])
                        .try_for_each(|(rows, &values)| rows.upload([values]))?;
                }
                contexts.into_iter().try_for_each(|context| fit(context, &|pairs| backprop.accumulate(pairs)))
            }
        }
    }
}

/// Each frame with the next as its target. Each field's error counts against that of standing still.
fn pairs(predictor: &Predictor, context: &Context) -> Vec<Example> {
    let cells = predictor.domain.cells();
    let frame = |index: usize| {
        context
            .frames
            .chunks(predictor.context * cells)
            .flat_map(|field| &field[index * cells..][..cells])
            .copied()
            .collect_vec()
    };
    let pair = |(start, state): (Vec<f32>, Vec<f32>)| {
        let changes = izip!(start.chunks(cells), state.chunks(cells))
            .map(|(from, to)| mean_square_error(from, to).sqrt())
            .collect_vec();
        // A field that hardly changes must not drown the others.
        let least = 0.1 * changes.iter().copied().fold(EPSILON, f64::max);
        let weights = changes.iter().map(|change| change.max(least).recip() as f32).collect();
        let context = Context { frames: vec![], constants: context.constants.clone() };
        Example { context, start, targets: vec![Target { state, weights }], seed: 0 }
    };
    (0..predictor.context).map(frame).tuple_windows().map(pair).collect()
}
