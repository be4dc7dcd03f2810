//! Integration in time, and gradients through it, for any back end and any right-hand side.

pub mod adjoint;
mod runge_kutta;
#[cfg(test)]
mod tests;

use std::ops::Add;

use itertools::{Itertools, izip};
use serde::Serialize;

pub use crate::backend::control::Interval;

use crate::backend::Backend;
use crate::backend::control::{Control, Policy};
use crate::config::solver::Settings;
use crate::{Error, Result};
use runge_kutta::RungeKutta;

/// With step control, a GPU is asked how far it has come once in so many attempts. Those past the end do nothing.
const ATTEMPTS_AT_ONCE: usize = 4;

/// Where a right-hand side is evaluated.
pub struct Point<'a, B: Backend> {
    pub state: &'a B::Values,
    /// The time, and the length of the step.
    pub time: &'a B::Values,
    /// Samples that are not active need no result.
    pub controls: Option<&'a B::Controls>,
    /// Which of a step's stages this is. A [`Differentiable`] remembers its last evaluation of each.
    pub stage: usize,
}

pub trait RightHandSide<B: Backend> {
    /// Writes du/dt.
    fn evaluate(&mut self, backend: &B, at: &Point<B>, slope: &mut B::Values) -> Result<()>;

    /// From here on, it is evaluated on the way to this frame of a rollout, where it may be forced in another way.
    fn enter_frame(&mut self, _frame: usize) {}
}

pub trait Differentiable<B: Backend>: RightHandSide<B> {
    /// Pulls `cotangent` back through the evaluation at this point. Writes the state's gradient, and adds those of
    /// the parameters to `sums`.
    fn pull_back(
        &mut self,
        backend: &B,
        at: &Point<B>,
        cotangent: &B::Values,
        gradient: &mut B::Values,
        sums: &mut B::Values,
    ) -> Result<()>;
}

/// What a stepper works with. The controls give each sample's time and step.
pub struct Stepping<'a, B: Backend, F: ?Sized> {
    pub backend: &'a B,
    pub rhs: &'a mut F,
    pub controls: &'a mut B::Controls,
}

pub type Forward<'a, 'f, B> = Stepping<'a, B, dyn RightHandSide<B> + 'f>;
pub type Backward<'a, 'f, B> = Stepping<'a, B, dyn Differentiable<B> + 'f>;

/// A method of taking one step.
pub trait Stepper<B: Backend> {
    /// With step control: prepares for the first step, and has the controls choose its length.
    fn begin(&mut self, with: &mut Forward<B>, state: &B::Values) -> Result<()>;

    /// Tries a step and has the controls judge it. Only the samples that pass are moved on.
    fn attempt(&mut self, with: &mut Forward<B>, state: &mut B::Buffer) -> Result<()>;

    /// Evaluates all stages of a step from `state` again, for `pull_back`. An attempt at a fixed step serves as well.
    fn repeat(&mut self, with: &mut Forward<B>, state: &B::Values) -> Result<()>;

    /// Turns `adjoint` from the gradient after the step that was last repeated into that before it, and adds to `sums`.
    fn pull_back(&mut self, with: &mut Backward<B>, adjoint: &mut B::Values, sums: &mut B::Values) -> Result<()>;

    fn evaluations(&self) -> Evaluations;
}

/// A stepper's calls of the right-hand side.
pub struct Evaluations {
    pub at_start: usize,
    pub in_attempt: usize,
}

/// What the solver did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Steps {
    /// Steps taken, the forced ones among them.
    pub taken: usize,
    /// Steps that were tried, then replaced by shorter ones.
    pub rejected: usize,
    /// Steps taken above tolerance because they could not be shortened.
    pub forced: usize,
    /// Calls of the operator.
    pub evaluations: usize,
}

impl Add for Steps {
    type Output = Steps;

    fn add(self, other: Steps) -> Steps {
        Steps {
            taken: self.taken + other.taken,
            rejected: self.rejected + other.rejected,
            forced: self.forced + other.forced,
            evaluations: self.evaluations + other.evaluations,
        }
    }
}

impl std::iter::Sum for Steps {
    fn sum<I: Iterator<Item = Steps>>(all: I) -> Steps {
        all.fold(Steps::default(), Add::add)
    }
}

/// What the solver did for one sample, or the share of the interval after which its state stopped being finite.
pub type Outcome = Result<Steps, f64>;

/// Each sample's steps, or an error for the first that failed.
pub fn all_finite(outcomes: impl IntoIterator<Item = Outcome>) -> Result<Vec<Steps>> {
    (0..).zip(outcomes).map(|(sample, outcome)| outcome.map_err(|time| Error::NotFinite { sample, time })).collect()
}

/// The size of a batch's states.
#[derive(Clone, Copy)]
pub struct Extent {
    pub samples: usize,
    pub len: usize,
}

impl Extent {
    pub fn zeros<B: Backend>(self, backend: &B) -> Result<B::Buffer> {
        backend.zeros(self.samples, self.len)
    }

    pub fn copy_of<B: Backend>(self, backend: &B, values: &B::Values) -> Result<B::Buffer> {
        let mut copy = self.zeros(backend)?;
        backend.copy(&mut copy, values).map(|()| copy)
    }
}

/// A step that some sample took: the states before it, and the controls after it.
pub struct Checkpoint<B: Backend> {
    state: B::Buffer,
    controls: Vec<Control>,
}

/// Takes a batch through intervals, each sample with steps of its own.
pub struct Solver<B: Backend> {
    policy: Policy,
    extent: Extent,
    stepper: Box<dyn Stepper<B>>,
    controls: B::Controls,
}

impl<B: Backend> Solver<B> {
    /// With `keeps_stages`, its steps can be pulled back through.
    pub fn new(backend: &B, settings: &Settings, extent: Extent, keeps_stages: bool) -> Result<Solver<B>> {
        let policy = Policy::new(settings);
        Ok(Solver {
            stepper: Box::new(RungeKutta::new(backend, settings, extent, keeps_stages)?),
            controls: backend.controls(policy, extent.samples, extent.len)?,
            policy,
            extent,
        })
    }

    /// Each sample has an interval. A `tape` gets what the discrete adjoint needs.
    pub fn advance(
        &mut self,
        backend: &B,
        rhs: &mut dyn RightHandSide<B>,
        state: &mut B::Buffer,
        intervals: &[Interval],
        mut tape: Option<&mut Vec<Checkpoint<B>>>,
    ) -> Result<Solve<B>> {
        let Solver { policy, extent, stepper, controls } = self;
        let mut latest = intervals.iter().map(|&own| Control::new(policy, own)).collect_vec();
        backend.set_controls(controls, &latest)?;
        let is_fixed = policy.is_fixed > 0;
        if !is_fixed {
            backend.replay(&mut Default::default(), |backend| {
                stepper.begin(&mut Stepping { backend, rhs, controls }, state)
            })?;
        }
        let attempts = if B::IS_ASYNCHRONOUS && !is_fixed { ATTEMPTS_AT_ONCE } else { 1 };
        let mut log = backend.zeros(extent.samples, attempts * Control::WORDS)?;
        let mut step = B::Recording::default();
        while latest.iter().any(|control| control.is_active > 0) {
            let mut starts = vec![];
            for slot in 0..attempts {
                starts.push(tape.is_some().then(|| extent.copy_of(backend, state)).transpose()?);
                backend
                    .replay(&mut step, |backend| stepper.attempt(&mut Stepping { backend, rhs, controls }, state))?;
                if !is_fixed {
                    backend.record_controls(controls, &mut log, slot)?;
                }
            }
            let after = match is_fixed {
                true => vec![latest.iter().map(|control| control.foreseen(policy)).collect()],
                false => read_log(backend, &log, attempts)?,
            };
            for (start, controls) in izip!(starts, after) {
                if let Some((tape, state)) = tape.as_mut().zip(start)
                    && controls.iter().any(|control| control.is_accepted > 0)
                {
                    tape.push(Checkpoint { state, controls: controls.clone() });
                }
                latest = controls;
            }
        }
        let end = if is_fixed {
            backend.record_controls(controls, &mut log, 0).map(|()| End::Logged(log))?
        } else {
            End::Read(latest)
        };
        Ok(Solve { end, evaluations: stepper.evaluations() })
    }
}

/// For each slot, each sample's control. It waits for the device.
fn read_log<B: Backend>(backend: &B, log: &B::Values, slots: usize) -> Result<Vec<Vec<Control>>> {
    let values = backend.download(log)?;
    let all = values.chunks(Control::WORDS).map(|words| bytemuck::pod_read_unaligned(bytemuck::cast_slice(words)));
    Ok((0..slots).map(|slot| all.clone().skip(slot).step_by(slots).collect()).collect())
}

/// A batch's way through an interval. With fixed steps, a device may still be on it.
pub struct Solve<B: Backend> {
    end: End<B>,
    evaluations: Evaluations,
}

/// The last controls.
enum End<B: Backend> {
    Read(Vec<Control>),
    Logged(B::Buffer),
}

impl<B: Backend> Solve<B> {
    /// It may wait for the device, so it is best left until all other work is under way.
    pub fn outcomes(self, backend: &B) -> Result<Vec<Outcome>> {
        let controls = match self.end {
            End::Read(controls) => controls,
            End::Logged(log) => read_log(backend, &log, 1)?.remove(0),
        };
        let outcome = |control: Control| {
            let [taken, rejected, forced] =
                [control.taken, control.rejected, control.forced].map(|count| count as usize);
            let evaluations = self.evaluations.at_start + (taken + rejected) * self.evaluations.in_attempt;
            if control.has_failed > 0 {
                Err(control.progress)
            } else {
                Ok(Steps { taken, rejected, forced, evaluations })
            }
        };
        Ok(controls.into_iter().map(outcome).collect())
    }
}
