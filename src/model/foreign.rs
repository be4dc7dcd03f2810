//! The operator on memory that another library owns, which may be on a GPU.

use std::any::Any;
use std::ops::Range;

use itertools::{Itertools, izip};

use super::compiled::for_each_batch;
use super::job::{Batch, Given, Job, Programs};
use crate::Result;
use crate::backend::{Backend, misfit};

/// A row for each sample or, with a stride of 0, one for all.
#[derive(Clone, Copy)]
pub struct ForeignRows {
    pub address: usize,
    pub stride: usize,
    pub len: usize,
}

impl ForeignRows {
    fn addresses(self, samples: Range<usize>) -> Vec<usize> {
        samples.map(|sample| self.address + size_of::<f32>() * sample * self.stride).collect()
    }
}

/// What a job neither reads nor writes has a length of 0.
pub struct ForeignOperands {
    pub samples: usize,
    pub state: ForeignRows,
    pub theta: ForeignRows,
    pub constants: ForeignRows,
    pub cotangent: ForeignRows,
    pub learned: Vec<ForeignRows>,
    /// As in [`Outputs`](super::job::Outputs).
    pub values: ForeignRows,
    pub sums: ForeignRows,
    /// See [`Backend::within_stream`].
    pub stream: Option<usize>,
}

/// What du/dt computed on its way, so that its gradients need not compute that again.
pub struct Tape(Box<dyn Any + Send>);

impl<B: Backend> Programs<B> {
    /// # Safety
    /// As for [`Runner::run_foreign`](super::job::Runner::run_foreign).
    pub(super) unsafe fn run_at(
        &self,
        job: Job,
        operands: &ForeignOperands,
        tape: Option<Tape>,
    ) -> Result<Option<Tape>> {
        let &ForeignOperands { samples, state, theta, constants, cotangent, values, sums, stream, .. } = operands;
        self.build(job)?;
        let taped: Vec<B::Workspace> =
            tape.map_or(Ok(vec![]), |tape| tape.0.downcast().map(|own| *own).or(Err(misfit())))?;
        let taped = taped.into_iter().map(Some).chain(std::iter::repeat_with(|| None));
        let batches = (0..samples).step_by(B::BATCH).map(|first| first..samples.min(first + B::BATCH));
        // SAFETY, for each block below: the caller vouches for the rows and the stream.
        let view = |backend: &B, rows: ForeignRows, samples: &Range<usize>| unsafe {
            backend.view_at(&rows.addresses(samples.clone()), rows.len)
        };
        let work = || {
            let learned: Vec<_> =
                operands.learned.iter().map(|&rows| view(&self.backend, rows, &(0..1))).try_collect()?;
            for_each_batch(&self.backend, izip!(batches, taped), |backend, (samples, workspace)| {
                let given = Given {
                    samples: samples.len(),
                    state: view(backend, state, &samples)?,
                    theta: view(backend, theta, &samples)?,
                    constants: view(backend, constants, &samples)?,
                    cotangent: view(backend, cotangent, &samples)?,
                    forcing: [view(backend, ForeignRows { len: 0, ..state }, &samples)?],
                };
                let mut batch = Batch { workspace, ..self.batch(job, given)? };
                self.run_batch(backend, job, &learned, &mut batch)?;
                for (to, from) in [(values, &batch.values), (sums, &batch.sums)] {
                    unsafe { backend.copy_to(&to.addresses(samples.clone()), to.len, from) }?;
                }
                Ok(batch.workspace)
            })
        };
        let workspaces: Vec<B::Workspace> =
            unsafe { self.backend.within_stream(stream, work) }?.into_iter().flatten().collect();
        Ok((job == Job::TapedRate).then(|| Tape(Box::new(workspaces))))
    }
}
