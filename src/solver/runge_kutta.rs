//! Explicit Runge-Kutta steps, from any tableau.

use itertools::Itertools;

use super::{Backward, Evaluations, Extent, Forward, Point, Stepper};
use crate::Result;
use crate::backend::control::Phase;
use crate::backend::{Backend, Stage, Term};
use crate::config::Tableau;
use crate::config::solver::Settings;

pub struct RungeKutta<B: Backend> {
    tableau: &'static Tableau,
    is_adaptive: bool,
    len: usize,
    /// For each stage if stages are kept, and else one for all.
    states: Vec<B::Buffer>,
    times: Vec<B::Buffer>,
    /// For each stage, and with step control for the step's end, which is the first of the next.
    slopes: Vec<B::Buffer>,
    next: B::Buffer,
}

fn weighted<'a, B: Backend>(weights: &[f64], slopes: &'a [B::Buffer]) -> Vec<Term<'a, B>> {
    weights.iter().zip(slopes).map(|(&weight, slope)| (weight, &**slope)).collect()
}

impl<B: Backend> RungeKutta<B> {
    pub fn new(backend: &B, settings: &Settings, extent: Extent, keeps_stages: bool) -> Result<Self> {
        let stages = settings.method.b.len();
        let kept = if keeps_stages { stages } else { 1 };
        let is_adaptive = settings.fixed_steps().is_none();
        Ok(RungeKutta {
            states: (0..kept).map(|_| extent.zeros(backend)).try_collect()?,
            times: (0..kept).map(|_| backend.zeros(extent.samples, 2)).try_collect()?,
            slopes: (0..stages + usize::from(is_adaptive)).map(|_| extent.zeros(backend)).try_collect()?,
            next: extent.zeros(backend)?,
            tableau: settings.method,
            len: extent.len,
            is_adaptive,
        })
    }

    /// Finds a stage's slope, at the state that `weights` lead to from `state`.
    fn evaluate(&mut self, with: &mut Forward<B>, state: &B::Values, stage: usize, weights: &[f64]) -> Result<()> {
        let kept = stage % self.states.len();
        let to = if stage == self.tableau.b.len() { &mut self.next } else { &mut self.states[kept] };
        let terms = weighted::<B>(weights, &self.slopes);
        let time = Some((&mut *self.times[kept], weights.iter().sum()));
        with.backend.combine(to, Stage { from: Some(state), terms, time }, with.controls)?;
        let at = Point { state: &**to, time: &*self.times[kept], controls: Some(&*with.controls), stage };
        with.rhs.evaluate(with.backend, &at, &mut self.slopes[stage])
    }
}

impl<B: Backend> Stepper<B> for RungeKutta<B> {
    /// The first step follows from the first slope, and from how that changes over a short Euler step.
    fn begin(&mut self, with: &mut Forward<B>, state: &B::Values) -> Result<()> {
        self.evaluate(with, state, 0, &[])?;
        with.backend.judge(with.controls, Phase::Slope, state, state, &weighted::<B>(&[1.0], &self.slopes))?;
        self.evaluate(with, state, 1, &[1.0])?;
        with.backend.judge(with.controls, Phase::Curvature, state, state, &weighted::<B>(&[-1.0, 1.0], &self.slopes))
    }

    fn attempt(&mut self, with: &mut Forward<B>, state: &mut B::Buffer) -> Result<()> {
        let Tableau { a, b, error, .. } = *self.tableau;
        let backend = with.backend;
        if self.is_adaptive {
            for (stage, weights) in a.iter().chain([&b]).enumerate().skip(1) {
                self.evaluate(with, state, stage, weights)?;
            }
            backend.judge(with.controls, Phase::Step, state, &self.next, &weighted::<B>(error, &self.slopes))?;
            let (stages, end) = self.slopes.split_at_mut(b.len());
            backend.accept(&mut stages[0], &mut end[0], with.controls)?;
        } else {
            self.repeat(with, state)?;
            let stage = Stage { from: Some(&**state), terms: weighted::<B>(b, &self.slopes), time: None };
            backend.combine(&mut self.next, stage, with.controls)?;
            backend.judge(with.controls, Phase::Step, state, &self.next, &[])?;
        }
        backend.accept(state, &mut self.next, with.controls)
    }

    fn repeat(&mut self, with: &mut Forward<B>, state: &B::Values) -> Result<()> {
        (0..).zip(self.tableau.a).try_for_each(|(stage, weights)| self.evaluate(with, state, stage, weights))
    }

    fn pull_back(&mut self, with: &mut Backward<B>, adjoint: &mut B::Values, sums: &mut B::Values) -> Result<()> {
        let backend = with.backend;
        let controls = &*with.controls;
        let Tableau { a, b, .. } = *self.tableau;
        // From the last stage to the first, each slope's buffer comes to hold its state's gradient.
        let RungeKutta { slopes: gradients, next: cotangent, .. } = self;
        for stage in (0..b.len()).rev() {
            let later = (stage + 1..b.len()).map(|later| (a[later][stage], &*gradients[later]));
            let terms = [(b[stage], &*adjoint)].into_iter().chain(later).collect();
            backend.combine(cotangent, Stage { from: None, terms, time: None }, controls)?;
            let at = Point { state: &*self.states[stage], time: &*self.times[stage], controls: Some(controls), stage };
            with.rhs.pull_back(backend, &at, cotangent, &mut gradients[stage], sums)?;
        }
        gradients[..b.len()]
            .iter()
            .try_for_each(|gradient| backend.add(adjoint, 0, (1.0, gradient), 0..self.len, Some(controls)))
    }

    fn evaluations(&self) -> Evaluations {
        Evaluations { at_start: if self.is_adaptive { 2 } else { 0 }, in_attempt: self.tableau.calls() }
    }
}
