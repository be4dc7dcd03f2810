//! The operator: du/dt, and a step from one frame to the next.

use super::compiled::{Compiled, Pool};
use crate::Result;
use crate::backend::{Sample, Shared};
use crate::graph::weights::{Layout, Weight};
use crate::graph::{CLOCK, CONSTANT_FIELDS, RESULT, THETA};
use crate::lang::{OperatorNetwork, Settings};
use crate::model::Lowered;
use crate::solver::{self, Stages, Steps};

/// All that the operator reads but its state and the time.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    pub theta: &'a [f32],
    pub constants: &'a [f32],
    pub learned: &'a [&'a [f32]],
}

impl<'a> Parameters<'a> {
    pub fn sample(self, u: &'a [f32], clock: &'a [f32; 1]) -> Sample<'a> {
        Sample::new(u).reading(THETA, self.theta).reading(CONSTANT_FIELDS, self.constants).reading(CLOCK, clock)
    }
}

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

    pub fn rate(&self, t: f64, u: &[f32], parameters: Parameters, du: &mut [f32], threaded: bool) -> Result<()> {
        self.kernels.run(
            parameters.sample(u, &[t as f32]).writing(RESULT, du),
            &mut Shared::weights(parameters.learned),
            threaded,
        )
    }

    /// Advances to t = 1. `on_step` is as for [`solver::advance`].
    pub fn advance(
        &self,
        u: &mut [f32],
        parameters: Parameters,
        threaded: bool,
        on_step: impl FnMut(f64, f64, &[f32]),
    ) -> Result<Steps> {
        let rate = |t: f64, u: &[f32], du: &mut [f32]| self.rate(t, u, parameters, du, threaded);
        let mut stages = self.stages.lend(|| Stages::new(self.solver.method, self.state_len))?;
        solver::advance(&self.solver, &mut stages, u, rate, on_step)
    }
}
