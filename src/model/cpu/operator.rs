//! The operator: du/dt, and a step from one frame to the next.

use super::compiled::{Compiled, Pool};
use crate::Result;
use crate::backend::{Sample, Shared};
use crate::graph::weights::{Layout, Weight};
use crate::graph::{CLOCK, RESULT, THETA};
use crate::lang::{OperatorNetwork, Settings};
use crate::model::Lowered;
use crate::solver::{self, Stages, Steps};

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
