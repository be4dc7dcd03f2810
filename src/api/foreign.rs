//! An [`Operator`] on another library's tensors, wherever they lie.

use super::Operator;
use crate::config::Adjoint;
use crate::model::foreign::{ForeignOperands, ForeignRows, Tape};
use crate::model::job::Job;
use crate::solver::Interval;
use crate::{Error, Result};

/// 32-bit floats without gaps, in the host's memory or on the operator's GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Floats {
    /// Of the first.
    pub address: usize,
    /// How many there are.
    pub len: usize,
}

/// What [`Operator::run_at`] computes.
#[non_exhaustive]
pub enum Work {
    /// As [`Operator::rate`].
    Rate,
    /// The same, and a [`Tape`] for its gradients.
    TapedRate,
    /// As [`Operator::step`].
    Step,
    /// As [`Operator::rate_gradients`]. Without a tape, du/dt is computed again.
    RateGradients(Option<Tape>),
    /// As [`Operator::step_gradients`].
    StepGradients(Adjoint),
}

/// For [`Operator::run_at`]. Leave empty what the operator or the work has no use for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Buffers {
    /// For each sample, or one for all.
    pub theta: Floats,
    /// A batch of states.
    pub u: Floats,
    /// For each sample, or once for all.
    pub constants: Floats,
    /// The learned weights, end to end in the order of [`Operator::initial_learned`].
    pub learned: Floats,
    /// As long as `u`.
    pub cotangent: Floats,
    /// As long as `u`. It gets du/dt, the next state, or the state's gradient.
    pub result: Floats,
    /// For each sample, it gets the gradient of θ and then those of the learned weights.
    pub sums: Floats,
    /// A CUDA stream. The work follows all that is on it, whatever is put on it later follows the work, and the call
    /// need not wait for the GPU. Without it, the work has ended when the call returns.
    pub stream: Option<usize>,
}

impl Operator {
    /// Runs on the caller's buffers, with the constant fields and learned weights that are among them. Nothing passes through the host.
    ///
    /// # Safety
    /// The buffers are aligned, the operator's device can reach them, and they and the stream last until the work has ended.
    /// Nothing else writes them meanwhile, and `result` and `sums` overlap no other.
    /// A tape comes from this operator, on the same inputs.
    pub unsafe fn run_at(&self, work: Work, buffers: &Buffers) -> Result<Option<Tape>> {
        let (job, tape) = match work {
            Work::Rate => (Job::Rate, None),
            Work::TapedRate => (Job::TapedRate, None),
            Work::Step => (Job::Step(Interval::FRAME), None),
            Work::RateGradients(tape) => (Job::RateGradients, tape),
            Work::StepGradients(adjoint) => (Job::StepGradients(adjoint), None),
        };
        let samples = self.samples_in(buffers.u.len)?;
        let rows = |name: &str, given: Floats, len: usize, may_share: bool| match given.len {
            all if all == samples * len => Ok(ForeignRows { address: given.address, stride: len, len }),
            one if one == len && may_share => Ok(ForeignRows { address: given.address, stride: 0, len }),
            other => {
                Err(Error::Invalid(format!("`{name}` has {other} values, but each of {samples} samples takes {len}")))
            }
        };
        let learned_len: usize = self.declared.iter().map(|weight| weight.len()).sum();
        if buffers.learned.len != learned_len {
            let given = buffers.learned.len;
            return Err(Error::Invalid(format!(
                "the operator has {learned_len} learned weights, but {given} are given"
            )));
        }
        let learned = self.declared.iter().scan(buffers.learned.address, |address, weight| {
            let rows = ForeignRows { address: *address, stride: 0, len: weight.len() };
            *address += size_of::<f32>() * weight.len();
            Some(rows)
        });
        let for_gradients = |len: usize| if job.has_gradients() { len } else { 0 };
        let operands = ForeignOperands {
            samples,
            state: rows("u", buffers.u, self.state_len, false)?,
            theta: rows("theta", buffers.theta, self.theta_len(), true)?,
            constants: rows("constants", buffers.constants, self.domain.constants_len(), true)?,
            cotangent: rows("cotangent", buffers.cotangent, for_gradients(self.state_len), false)?,
            learned: learned.collect(),
            values: rows("result", buffers.result, self.state_len, false)?,
            sums: rows("sums", buffers.sums, for_gradients(self.theta_len() + learned_len), false)?,
            stream: buffers.stream,
        };
        // SAFETY: each has the length that the programs take, and the caller vouches for the rest.
        unsafe { self.runner.run_foreign(job, &operands, tape) }
    }
}
