//! The operator's gradients: of one evaluation, and through the solver.

use super::compiled::{Compiled, Lent, Lowered, Pool, for_each_sample};
use super::{CompiledOperator, Operator};
use crate::Result;
use crate::backend::cpu::{Pass, Program, Workspace};
use crate::backend::{Sample, Shared, zeros};
use crate::graph::{ARGUMENT_GRADIENT, CLOCK, COTANGENT, Differentiate, RESULT, THETA};
use crate::lang::OperatorNetwork;
use crate::solver::Steps;
use crate::solver::adjoint::{Adjoint, Checkpoint, Differentiable, Replay, Tape};

/// θ, and the operator's learned weights.
pub type Parameters<'a> = (&'a [f32], &'a [&'a [f32]]);

/// Its sums are θ's gradient, then that of each learned weight in turn.
pub struct OperatorAdjoint {
    pub kernels: Compiled,
    pub sums_len: usize,
    replays: Pool<Replay>,
}

impl OperatorAdjoint {
    /// The pass that finds all of an operator's gradients, and the length of its sums.
    pub fn gradients(operator: &OperatorNetwork) -> (Differentiate, usize) {
        let mut sums_len = operator.layout.len();
        let offsets = operator.network.weights.iter().map(|weight| {
            sums_len += weight.len();
            Some(sums_len - weight.len())
        });
        (Differentiate { argument: true, weights: offsets.collect(), checkpoints: vec![] }, sums_len)
    }

    pub fn lower(operator: OperatorNetwork) -> Result<(Lowered, usize)> {
        let (gradients, sums_len) = OperatorAdjoint::gradients(&operator);
        Ok((Lowered::with_gradients(operator.network, Some(gradients))?, sums_len))
    }

    pub fn new(operator: OperatorNetwork) -> Result<OperatorAdjoint> {
        let (lowered, sums_len) = OperatorAdjoint::lower(operator)?;
        Ok(OperatorAdjoint { kernels: Compiled::new(&lowered.plan)?, sums_len, replays: Pool::default() })
    }

    /// Advances `start` frame after frame, and pulls back the gradients that `seed(frame, state, gradient)` adds.
    pub fn through_solver(
        &self,
        operator: &CompiledOperator,
        (kind, frames): (Adjoint, usize),
        (start, parameters): (&[f32], Parameters),
        threaded: bool,
        mut seed: impl FnMut(usize, &[f32], &mut [f32]),
    ) -> Result<(Gradients, Steps)> {
        let (settings, stages) = (&operator.solver, operator.solver.method.b.len());
        let mut rate = self.rate(parameters, if kind == Adjoint::Discrete { stages } else { 1 }, threaded)?;
        let mut replay = self.replays.lend(|| Replay::new(settings, start.len()))?;
        let (mut u, mut record) = (start.to_vec(), vec![]);
        for frame in 0..frames {
            let (tape, steps) = match (kind, settings.fixed_steps()) {
                (Adjoint::Discrete, Some(taken)) if frame + 1 == frames => (
                    replay.advance(settings.method, taken, &mut u, &mut rate)?,
                    Steps { taken, evaluations: taken * stages, ..Steps::default() },
                ),
                (Adjoint::Discrete, _) => {
                    let mut taken = vec![];
                    let steps = operator.advance(&mut u, parameters, threaded, |t, h, u| {
                        taken.push(Checkpoint { t, h, u: u.to_vec() })
                    })?;
                    (Tape::Steps(taken), steps)
                }
                (Adjoint::Continuous, _) => {
                    let steps = operator.advance(&mut u, parameters, threaded, |_, _, _| {})?;
                    (Tape::End(u.clone()), steps)
                }
            };
            record.push((tape, u.clone(), steps));
        }
        let mut found = Gradients { u: zeros(start.len())?, sums: zeros(self.sums_len)? };
        for (frame, (tape, end, _)) in record.iter().enumerate().rev() {
            seed(frame, end, &mut found.u);
            replay.pull_back(settings, tape, &mut rate, &mut found.u, &mut found.sums)?;
        }
        Ok((found, record.iter().map(|(.., steps)| *steps).sum()))
    }

    fn rate<'a>(&'a self, parameters: Parameters<'a>, stages: usize, threaded: bool) -> Result<Rate<'a>> {
        Ok(Rate { program: &self.kernels.program, workspaces: self.kernels.workspaces(stages)?, parameters, threaded })
    }
}

/// One sample's gradients.
pub struct Gradients {
    pub u: Vec<f32>,
    pub sums: Vec<f32>,
}

impl Operator {
    /// For each sample, the gradients of `cotangent · du/dt`.
    pub(crate) fn rate_gradients(
        &self,
        adjoint: &OperatorAdjoint,
        theta: &[f32],
        u: &[f32],
        cotangent: &[f32],
    ) -> Result<Vec<Gradients>> {
        let (learned, thetas, len) = (self.learned()?, self.thetas(theta, u)?, self.compiled.state_len);
        for_each_sample(u.chunks(len).zip(cotangent.chunks(len)), |index, (u, cotangent), threaded| {
            let (mut du, mut found) = (zeros(len)?, Gradients { u: zeros(len)?, sums: zeros(adjoint.sums_len)? });
            let mut rate = adjoint.rate((thetas[index], &learned), 1, threaded)?;
            rate.forward(0, 0.0, u, &mut du)?;
            rate.backward(0, 0.0, u, cotangent, &mut found.u, &mut found.sums)?;
            Ok(found)
        })
    }

    /// For each sample, the gradients of `cotangent · u(1)`.
    pub(crate) fn step_gradients(
        &self,
        adjoint: &OperatorAdjoint,
        kind: Adjoint,
        theta: &[f32],
        u: &[f32],
        cotangent: &[f32],
    ) -> Result<Vec<Gradients>> {
        let (learned, thetas, len) = (self.learned()?, self.thetas(theta, u)?, self.compiled.state_len);
        for_each_sample(u.chunks(len).zip(cotangent.chunks(len)), |index, (u, cotangent), threaded| {
            let seed = |_, _: &[f32], gradient: &mut [f32]| gradient.copy_from_slice(cotangent);
            Ok(adjoint.through_solver(&self.compiled, (kind, 1), (u, (thetas[index], &learned)), threaded, seed)?.0)
        })
    }
}

struct Rate<'a> {
    program: &'a Program,
    workspaces: Vec<Lent<'a, Workspace>>,
    parameters: Parameters<'a>,
    threaded: bool,
}

impl Differentiable for Rate<'_> {
    fn forward(&mut self, stage: usize, t: f64, u: &[f32], du: &mut [f32]) -> Result<()> {
        let ((theta, weights), clock) = (self.parameters, [t as f32]);
        let sample = Sample::new(u).reading(THETA, theta).reading(CLOCK, &clock).writing(RESULT, du);
        self.program.run(
            Pass::Forward,
            sample,
            &mut Shared::weights(weights),
            &mut self.workspaces[stage],
            self.threaded,
        )
    }

    fn backward(
        &mut self,
        stage: usize,
        t: f64,
        u: &[f32],
        cotangent: &[f32],
        gradient: &mut [f32],
        sums: &mut [f32],
    ) -> Result<()> {
        let ((theta, weights), clock) = (self.parameters, [t as f32]);
        // An operator that ignores its state has no kernel to write this.
        gradient.fill(0.0);
        let sample = Sample::new(u).reading(THETA, theta).reading(CLOCK, &clock).reading(COTANGENT, cotangent);
        let sample = sample.writing(ARGUMENT_GRADIENT, gradient);
        self.program.run(
            Pass::Backward,
            sample,
            &mut Shared { weights, sums },
            &mut self.workspaces[stage],
            self.threaded,
        )
    }
}
