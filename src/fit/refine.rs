//! Fits a discovered operator's θ to all pairs of its context's frames but the last, and keeps the θ that does best on that one.

use nalgebra::DVector;

use super::newton::Unknowns;
use super::recording::{Recording, Run};
use super::shooting::{Estimate, Misfit, Programs, Shooting};
use crate::Result;
use crate::backend::{Backend, Device, on_device};
use crate::base::domain::Domain;
use crate::base::metrics::rms;
use crate::config::solver::Settings;
use crate::graph::weights::Layout;
use crate::lang::{Part, PerPart, Spec};
use crate::model::adaptation::{Adaptation, Refinement};
use crate::model::fitting::{Descent, Fitter};
use crate::model::{Conditioning, Context};

/// Up to this many values, θ is refined by Gauss-Newton. Beyond, its Jacobian would cost more than descent does.
const SMALL: usize = 64;

/// None if the operator is not finite on its own context.
type Refined = Option<(Refinement, Vec<f32>)>;

pub struct Refiner {
    method: Method,
    adaptation: Adaptation,
    layout: Layout,
    settings: Settings,
    domain: Domain,
}

enum Method {
    GaussNewton(Programs),
    Descent(Box<dyn Descend>),
}

trait Descend: Send + Sync {
    fn descend(&self, context: &Context, theta: Vec<f32>, descent: Descent) -> Result<Refined>;
}

struct OnDevice<B: Backend> {
    backend: B,
    fitter: Fitter<B>,
    learned: Vec<Vec<f32>>,
}

impl Refiner {
    /// `spec` is frozen.
    pub fn new(
        device: &Device,
        spec: &Spec,
        domain: &Domain,
        learned: &[Vec<f32>],
        adaptation: Adaptation,
    ) -> Result<Refiner> {
        let operator = spec.operator(domain)?;
        let method = if operator.layout.len() <= SMALL {
            Method::GaussNewton(Programs::new(device, spec, domain, learned)?)
        } else {
            on_device!(device, |backend| Method::Descent(Box::new(OnDevice {
                fitter: Fitter::new(backend, spec, domain)?,
                backend: backend.clone(),
                learned: learned.into(),
            })))
        };
        Ok(Refiner {
            method,
            adaptation,
            layout: operator.layout,
            settings: operator.settings.solver,
            domain: domain.clone(),
        })
    }

    /// `context` is in standard units, and `run` has the same frames. Only the `free` values of θ move.
    pub fn refine(&self, context: &Context, run: Run, theta: &[f32], free: Vec<usize>) -> Result<Refined> {
        match &self.method {
            Method::GaussNewton(programs) => {
                self.shoot(programs, run, theta, &Unknowns { indices: free.clone(), ..Unknowns::all(free.len()) })
            }
            Method::Descent(descender) => {
                let mut sizes = vec![0.0; theta.len()];
                self.layout.0.iter().for_each(|slice| sizes[slice.range()].fill(rms(&theta[slice.range()])));
                let mut rates = vec![0.0; theta.len()];
                free.into_iter().for_each(|index| rates[index] = self.adaptation.refine_rate * sizes[index]);
                descender.descend(context, theta.into(), Descent::new(self.adaptation.refine, rates))
            }
        }
    }

    fn shoot(&self, programs: &Programs, run: Run, theta: &[f32], unknowns: &Unknowns) -> Result<Refined> {
        let recording = Recording::new(&self.domain, vec![run]);
        let shooting = Shooting {
            programs,
            settings: self.settings,
            tangent_steps: None,
            scales: &[],
            recording: &recording,
            starts: None,
        };
        let mut segments = shooting.own_segments(2);
        let last = segments.split_off(segments.len() - 1);
        let held_out = |theta: &DVector<f64>| -> Result<f64> {
            let misfit = shooting.misfits(&Estimate { theta: theta.clone(), segments: last.clone() })?[0];
            Ok((misfit.squares / misfit.still.max(f64::MIN_POSITIVE)).sqrt())
        };
        let mut estimate = Estimate { theta: DVector::from_column_slice(theta).cast(), segments };
        let mut misfit = Misfit::total(&shooting.misfits(&estimate)?);
        let before = held_out(&estimate.theta)?;
        if !(before + misfit.squares).is_finite() {
            return Ok(None);
        }
        let mut best = (Refinement { before, after: before, steps_kept: 0 }, theta.to_vec());
        for step in (1..=self.adaptation.refine).take_while(|_| !unknowns.indices.is_empty()) {
            let next = shooting.step(estimate, misfit, unknowns)?;
            let Some((fit, _)) = next.filter(|(fit, _)| fit.misfit.cost() < 0.999 * misfit.cost()) else { break };
            let after = held_out(&fit.estimate.theta)?;
            if after < best.0.after {
                best = (
                    Refinement { before, after, steps_kept: step },
                    fit.estimate.theta.iter().map(|&value| value as f32).collect(),
                );
            }
            estimate = fit.estimate;
            misfit = fit.misfit;
        }
        Ok(Some(best))
    }
}

impl<B: Backend> Descend for OnDevice<B> {
    fn descend(&self, context: &Context, mut theta: Vec<f32>, mut descent: Descent) -> Result<Refined> {
        let OnDevice { backend, fitter, learned } = self;
        let mut weights = PerPart::<Vec<_>>::default();
        weights[Part::Operator] = learned.iter().map(|values| backend.share(values)).collect::<Result<_>>()?;
        let pairs = fitter.pairs(context);
        let mut best: Refined = None;
        for step in 0..=descent.steps {
            let trial = fitter.trial(backend, &weights, &pairs, Conditioning::Theta(&theta))?;
            let Some([fitted @ .., held_out]) = trial.as_deref() else { break };
            if best.as_ref().is_none_or(|(best, _)| held_out.loss < best.after) {
                let before = best.map_or(held_out.loss, |(best, _)| best.before);
                best = Some((Refinement { before, after: held_out.loss, steps_kept: step }, theta.clone()));
            }
            descent.take(step, &mut theta, fitted);
        }
        Ok(best)
    }
}
