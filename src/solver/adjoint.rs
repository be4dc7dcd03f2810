//! Gradients through the solver. Step lengths count as constants.

use itertools::{Itertools, izip};

use super::{
    Checkpoint, Differentiable, Extent, Interval, Point, RightHandSide, Solve, Solver, Stepping, Steps, all_finite,
};
use crate::Result;
use crate::backend::Backend;
use crate::config::Adjoint;
use crate::config::solver::Settings;

/// A batch's way through several frames, and back.
pub struct Problem<'a, B: Backend> {
    pub settings: &'a Settings,
    pub adjoint: Adjoint,
    pub extent: Extent,
    /// For each frame, each sample's way to it.
    pub intervals: &'a [Vec<Interval>],
    /// The values in each sample's sums.
    pub sums_len: usize,
    /// The right-hand side without gradients, which is faster.
    pub plain: &'a mut dyn RightHandSide<B>,
    pub differentiable: &'a mut dyn Differentiable<B>,
}

pub struct Gradients<B: Backend> {
    pub of_state: B::Buffer,
    pub sums: B::Buffer,
    /// The gradients have a meaning only if these have ended well.
    pub solves: Solves<B>,
}

/// Those of each frame, and then the continuous adjoint's.
pub struct Solves<B: Backend> {
    samples: usize,
    forward: Vec<Solve<B>>,
    backward: Vec<Solve<B>>,
}

impl<B: Backend> Solves<B> {
    pub fn none(samples: usize) -> Self {
        Solves { samples, forward: vec![], backward: vec![] }
    }

    /// For each sample, over all frames. It may wait for the device.
    pub fn steps(self, backend: &B) -> Result<Vec<Steps>> {
        let mut totals = vec![Steps::default(); self.samples];
        for solve in self.forward {
            izip!(&mut totals, all_finite(solve.outcomes(backend)?)?).for_each(|(total, own)| *total = *total + own);
        }
        self.backward.into_iter().try_for_each(|solve| all_finite(solve.outcomes(backend)?).map(drop))?;
        Ok(totals)
    }
}

impl<B: Backend> Problem<'_, B> {
    /// Advances `start` frame after frame, and pulls back the gradients that `seed(frame, state, gradient)` adds.
    pub fn gradients(
        mut self,
        backend: &B,
        start: &B::Values,
        mut seed: impl FnMut(usize, &B::Values, &mut B::Values) -> Result<()>,
    ) -> Result<Gradients<B>> {
        let is_discrete = self.adjoint == Adjoint::Discrete;
        // With few steps, it saves much of the work if the last one need not be repeated.
        let holds_last_step = is_discrete && self.settings.fixed_steps().is_some();
        let mut solver = Solver::new(backend, self.settings, self.extent, is_discrete)?;
        let solves = Solves::none(self.extent.samples);
        let sums = backend.zeros(self.extent.samples, self.sums_len)?;
        let mut found = Gradients::<B> { of_state: self.extent.zeros(backend)?, sums, solves };
        let mut frames: Vec<(_, B::Buffer)> = vec![];
        for (frame, intervals) in self.intervals.iter().enumerate() {
            let latest: &B::Values = if let Some((_, end)) = frames.last() { end } else { start };
            let mut state = self.extent.copy_of(backend, latest)?;
            let mut tape = vec![];
            let rhs = if holds_last_step && frame + 1 == self.intervals.len() {
                &mut *self.differentiable
            } else {
                &mut *self.plain
            };
            rhs.enter_frame(frame);
            let solve = solver.advance(backend, rhs, &mut state, intervals, is_discrete.then_some(&mut tape))?;
            found.solves.forward.push(solve);
            frames.push((tape, state));
        }

        for (frame, (tape, end)) in frames.into_iter().enumerate().rev() {
            seed(frame, &end, &mut found.of_state)?;
            self.differentiable.enter_frame(frame);
            match self.adjoint {
                Adjoint::Discrete => {
                    let is_held = holds_last_step && frame + 1 == self.intervals.len();
                    self.discrete(backend, &mut solver, tape, is_held, end, &mut found)?
                }
                Adjoint::Continuous => self.continuous(backend, &self.intervals[frame], &end, &mut found)?,
            }
        }
        Ok(found)
    }

    /// The exact gradient of the steps on a tape. If the last `is_held`, the solver still has its stages.
    /// Each step's start passes through `state`, so that all are the same work on the same buffers.
    fn discrete(
        &mut self,
        backend: &B,
        Solver { stepper, controls, .. }: &mut Solver<B>,
        tape: Vec<Checkpoint<B>>,
        mut is_held: bool,
        mut state: B::Buffer,
        found: &mut Gradients<B>,
    ) -> Result<()> {
        let [mut forward, mut backward]: [B::Recording; 2] = Default::default();
        for mut checkpoint in tape.into_iter().rev() {
            backend
                .set_controls(controls, &checkpoint.controls.iter().map(|control| control.repeating()).collect_vec())?;
            if !std::mem::take(&mut is_held) {
                backend.accept(&mut state, &mut checkpoint.state, controls)?;
                backend.replay(&mut forward, |backend| {
                    stepper.repeat(&mut Stepping { backend, rhs: self.differentiable, controls }, &state)
                })?;
            }
            backend.replay(&mut backward, |backend| {
                let with = &mut Stepping { backend, rhs: self.differentiable, controls };
                stepper.pull_back(with, &mut found.of_state, &mut found.sums)
            })?;
        }
        Ok(())
    }

    /// From the state at the end alone: Chen et al. (2018), with the solver's own step control on state, adjoint and
    /// sums together. Strong diffusion is unstable backwards, and spoils it.
    fn continuous(
        &mut self,
        backend: &B,
        intervals: &[Interval],
        end: &B::Values,
        found: &mut Gradients<B>,
    ) -> Result<()> {
        let Extent { samples, len } = self.extent;
        let extent = Extent { samples, len: 2 * len + self.sums_len };
        let mut joined = extent.zeros(backend)?;
        backend.add(&mut joined, 0, (1.0, end), 0..len, None)?;
        backend.add(&mut joined, len, (1.0, &found.of_state), 0..len, None)?;
        let mut rhs = AdjointEquation {
            rhs: &mut *self.differentiable,
            len,
            sums_len: self.sums_len,
            adjoint: self.extent.zeros(backend)?,
            slope: self.extent.zeros(backend)?,
            gradient: self.extent.zeros(backend)?,
            sums: backend.zeros(samples, self.sums_len)?,
        };
        let mut solver = Solver::new(backend, self.settings, extent, false)?;
        let backwards = intervals.iter().map(|interval| interval.reversed()).collect_vec();
        found.solves.backward.push(solver.advance(backend, &mut rhs, &mut joined, &backwards, None)?);
        backend.clear(&mut found.of_state)?;
        backend.add(&mut found.of_state, 0, (1.0, &joined), len..2 * len, None)?;
        backend.add(&mut found.sums, 0, (1.0, &joined), 2 * len..extent.len, None)
    }
}

/// du/dt = f, da/dt = -a ∂f/∂u and ds/dt = -a ∂f/∂θ, on rows that hold u, a and s end to end.
struct AdjointEquation<'a, B: Backend> {
    rhs: &'a mut dyn Differentiable<B>,
    len: usize,
    sums_len: usize,
    adjoint: B::Buffer,
    slope: B::Buffer,
    gradient: B::Buffer,
    sums: B::Buffer,
}

impl<B: Backend> RightHandSide<B> for AdjointEquation<'_, B> {
    fn evaluate(&mut self, backend: &B, joined: &Point<B>, joined_slope: &mut B::Values) -> Result<()> {
        let len = self.len;
        // The right-hand side reads only the start of each row.
        let at = Point { stage: 0, ..*joined };
        backend.clear(&mut self.adjoint)?;
        backend.add(&mut self.adjoint, 0, (-1.0, at.state), len..2 * len, at.controls)?;
        backend.clear(&mut self.sums)?;
        self.rhs.evaluate(backend, &at, &mut self.slope)?;
        self.rhs.pull_back(backend, &at, &self.adjoint, &mut self.gradient, &mut self.sums)?;
        backend.clear(joined_slope)?;
        backend.add(joined_slope, 0, (1.0, &self.slope), 0..len, at.controls)?;
        backend.add(joined_slope, len, (1.0, &self.gradient), 0..len, at.controls)?;
        backend.add(joined_slope, 2 * len, (1.0, &self.sums), 0..self.sums_len, at.controls)
    }
}
