//! The compiled operator: du/dt, and a step from one frame to the next.

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::compiled::{Compiled, Lowered, Pool, for_each_sample};
use crate::backend::{Sample, Shared, zeros};
use crate::domain::Domain;
use crate::graph::weights::{Layout, Slice, Weight};
use crate::graph::{CLOCK, RESULT, THETA};
use crate::lang::{OperatorNetwork, Settings, Spec};
use crate::solver::{self, Stages, Steps};
use crate::text::suggest;
use crate::{Error, Result};

/// The operator's kernels and solver. Its learned weights, if any, are the caller's.
pub struct CompiledOperator {
    pub kernels: Compiled,
    pub layout: Layout,
    pub solver: solver::Settings,
    pub declared: Vec<Weight>,
    pub state_len: usize,
    stages: Pool<Stages>,
}

impl CompiledOperator {
    pub fn new(operator: OperatorNetwork) -> Result<CompiledOperator> {
        let OperatorNetwork { network, layout, settings: Settings { solver, .. } } = operator;
        let state_len = network.output().len();
        let Lowered { network, plan } = Lowered::new(network)?;
        let kernels = Compiled::new(&plan)?;
        Ok(CompiledOperator { kernels, layout, solver, declared: network.weights, state_len, stages: Pool::default() })
    }

    pub fn rate(
        &self,
        t: f64,
        u: &[f32],
        theta: &[f32],
        learned: &[&[f32]],
        du: &mut [f32],
        threaded: bool,
    ) -> Result<()> {
        let clock = [t as f32];
        let sample = Sample::new(u).reading(THETA, theta).reading(CLOCK, &clock).writing(RESULT, du);
        self.kernels.run(sample, &mut Shared::weights(learned), threaded)
    }

    /// Advances to t = 1. `on_step` is as for [`solver::advance`].
    pub fn advance(
        &self,
        u: &mut [f32],
        (theta, learned): (&[f32], &[&[f32]]),
        threaded: bool,
        on_step: impl FnMut(f64, f64, &[f32]),
    ) -> Result<Steps> {
        let rate = |t: f64, u: &[f32], du: &mut [f32]| self.rate(t, u, theta, learned, du, threaded);
        let mut stages = self.stages.lend(|| Stages::new(self.solver.method, self.state_len))?;
        solver::advance(&self.solver, &mut stages, u, rate, on_step)
    }
}

/// A spec's operator, compiled for one [`Domain`].
///
/// A state is `[field, grid..]`, row-major. A batch is states end to end, with one θ for each or
/// one for all. A sample's result never depends on its batch or on the number of threads.
pub struct Operator {
    pub(crate) compiled: CompiledOperator,
    learned: Vec<Option<Vec<f32>>>,
}

impl Spec {
    /// Builds the operator's kernels, or finds them in the cache.
    pub fn compile(&self, domain: &Domain) -> Result<Operator> {
        let compiled = CompiledOperator::new(self.operator(domain)?)?;
        Ok(Operator { learned: vec![None; compiled.declared.len()], compiled })
    }
}

impl Operator {
    /// The slices of θ, in order.
    pub fn layout(&self) -> &[Slice] {
        &self.compiled.layout.0
    }

    /// The number of values in θ.
    pub fn theta_len(&self) -> usize {
        self.compiled.layout.len()
    }

    /// A θ with each weight uniform within 1/sqrt(fan-in).
    pub fn random_theta(&self, seed: u64) -> Vec<f32> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let bounds = self.layout().iter().flat_map(|slice| slice.range().map(|_| slice.bound));
        bounds.map(|bound| bound * random.random_range(-1.0..1.0)).collect()
    }

    /// Gives the values of a layer that the spec marks `weights: learned`.
    pub fn set_learned(&mut self, name: &str, values: &[f32]) -> Result<()> {
        let declared = &self.compiled.declared;
        let Some((index, weight)) = declared.iter().find_position(|weight| weight.name == name) else {
            let hint = suggest(name, declared.iter().map(|weight| &*weight.name));
            return Err(Error::Invalid(format!("the operator has no learned weights `{name}`: {hint}")));
        };
        if values.len() != weight.len() {
            return Err(Error::Invalid(format!(
                "`{name}` has shape {:?}, but {} values are given",
                weight.shape,
                values.len()
            )));
        }
        self.learned[index] = Some(values.to_vec());
        Ok(())
    }

    /// du/dt at t = 0, for a batch of states.
    pub fn rate(&self, theta: &[f32], u: &[f32]) -> Result<Vec<f32>> {
        let (learned, thetas, mut du) = (self.learned()?, self.thetas(theta, u)?, zeros(u.len())?);
        let samples = u.chunks(self.compiled.state_len).zip(du.chunks_mut(self.compiled.state_len));
        for_each_sample(samples, |index, (u, du), threaded| {
            self.compiled.rate(0.0, u, thetas[index], &learned, du, threaded)
        })?;
        Ok(du)
    }

    /// Advances a batch of states from t = 0 to 1, with the spec's solver.
    pub fn step(&self, theta: &[f32], u: &mut [f32]) -> Result<Vec<Steps>> {
        let (learned, thetas) = (self.learned()?, self.thetas(theta, u)?);
        let samples = u.chunks_mut(self.compiled.state_len);
        for_each_sample(samples, |index, u, threaded| {
            self.compiled.advance(u, (thetas[index], &learned), threaded, |_, _, _| {})
        })
    }

    pub(crate) fn learned(&self) -> Result<Vec<&[f32]>> {
        let missing = |weight: &Weight| {
            Error::Invalid(format!("the operator needs learned weights `{}` of shape {:?}", weight.name, weight.shape))
        };
        self.learned
            .iter()
            .zip(&self.compiled.declared)
            .map(|(values, weight)| values.as_deref().ok_or_else(|| missing(weight)))
            .collect()
    }

    /// Each sample's θ.
    pub(crate) fn thetas<'a>(&self, theta: &'a [f32], u: &[f32]) -> Result<Vec<&'a [f32]>> {
        let (state_len, len) = (self.compiled.state_len, self.theta_len());
        if !u.len().is_multiple_of(state_len) {
            return Err(Error::Invalid(format!(
                "u has {} values, which is no multiple of a state's {state_len}",
                u.len()
            )));
        }
        let batch = u.len() / state_len;
        let each = if theta.len() != len && batch > 0 && theta.len().is_multiple_of(batch) {
            theta.len() / batch
        } else {
            theta.len()
        };
        match self.compiled.layout.misfit(each) {
            Some(misfit) => Err(Error::Invalid(misfit)),
            None if theta.len() == len => Ok(vec![theta; batch]),
            None => Ok(theta.chunks(len).collect()),
        }
    }
}
