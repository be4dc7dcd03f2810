//! Emits, caches, loads and runs kernels. All that runs on a device goes through [`Backend`].

pub mod control;
pub mod cpu;
pub mod cuda;
mod device;
pub mod elementwise;
pub mod expr;
mod fourier;
mod pool;
mod ports;
mod precision;
pub mod source;
#[cfg(test)]
mod tests;
mod toolchain;

use std::borrow::Cow;
use std::ops::{DerefMut, Range};

pub use device::{Device, DeviceName};
pub(crate) use device::{Processor, on_device};
pub use ports::{Call, Pass, Ports, Shared, Sums};
pub use precision::Precision;
pub use toolchain::compiler_version;

use crate::Result;
use crate::graph::plan::Plan;
use control::{Control, Phase, Policy};
use elementwise::{Elementwise, Segment};

/// A device's memory, its programs, and the few vector operations that solvers and optimizers need.
///
/// Values come in batches, with a row for each sample, and each operation acts on all rows at once. On a GPU a batch
/// is as large as the job. On the CPU it is one sample, which a thread takes through a whole solve within its own cache.
///
/// Where an operation is given `Controls`, it leaves alone the samples that are not active.
pub trait Backend: Clone + Send + Sync + 'static {
    /// A batch's rows, or one row that all samples share. It is to `Buffer` as `str` is to `String`.
    type Values: ?Sized + ToOwned<Owned: Send + Sync> + Send + Sync;
    type Buffer: DerefMut<Target = Self::Values> + Send + Sync;
    type Program: Send + Sync;
    /// Once dropped, its memory serves any other program.
    type Workspace: Send;
    /// A [`Control`] for each sample.
    type Controls: Send;
    /// See [`Backend::replay`].
    type Recording: Default;
    /// See [`Backend::start_sum`].
    type Link: Default;

    /// The most samples in a batch.
    const BATCH: usize;
    /// Whether it works while the caller goes on. The caller then waits for it as seldom as it can.
    const IS_ASYNCHRONOUS: bool;

    fn name(&self) -> String;
    /// How many batches [`Backend::for_each`] works on at once.
    fn workers(&self) -> usize;
    /// How many samples are best given to the device together, if each has so many values.
    fn samples_at_once(&self, len: usize) -> usize;
    /// Of several errors, it gives that of the first item.
    fn for_each<S: Send, R: Send>(&self, items: Vec<S>, work: impl Fn(&Self, S) -> Result<R> + Sync) -> Result<Vec<R>>;
    /// Waits for all work that has been started.
    fn synchronise(&self) -> Result<()>;
    /// Does `work`, which neither uploads nor downloads. It must be the same work each time for one `recording`,
    /// because a GPU records it the first time and then replays it as one graph.
    fn replay(&self, recording: &mut Self::Recording, work: impl FnOnce(&Self) -> Result<()>) -> Result<()>;

    fn zeros(&self, samples: usize, len: usize) -> Result<Self::Buffer>;
    fn upload(&self, rows: &[&[f32]]) -> Result<Self::Buffer>;
    /// As `upload`, for values that are only read. The CPU copies nothing for this or the next four.
    fn view<'a>(&self, rows: &[&'a [f32]]) -> Result<Cow<'a, Self::Values>>;
    /// One row for all samples.
    fn share<'a>(&self, values: &'a [f32]) -> Result<Cow<'a, Self::Values>>;
    /// As `share`, for values that change.
    fn adopt(&self, values: Vec<f32>) -> Result<Self::Buffer>;
    /// All rows, end to end.
    fn download<'a>(&self, values: &'a Self::Values) -> Result<Cow<'a, [f32]>>;
    fn release(&self, buffer: Self::Buffer) -> Result<Vec<f32>>;

    /// As `view`, for rows of `len` values that another library keeps at these addresses. One row serves all samples.
    ///
    /// # Safety
    /// The device can read each row, and nothing writes it, for as long as the view is in use.
    unsafe fn view_at<'a>(&self, addresses: &[usize], len: usize) -> Result<Cow<'a, Self::Values>>;
    /// Writes `len` values of each row to its address.
    ///
    /// # Safety
    /// The device can write there, and nothing else reads or writes there meanwhile.
    unsafe fn copy_to(&self, addresses: &[usize], len: usize, values: &Self::Values) -> Result<()>;
    /// Puts `work` after all that is on another library's CUDA stream, and before all that is put there later.
    /// Without a stream, it waits for the work.
    ///
    /// # Safety
    /// The stream is a live one.
    unsafe fn within_stream<R>(&self, stream: Option<usize>, work: impl FnOnce() -> Result<R>) -> Result<R>;

    fn compile(&self, plan: &Plan, sums: Sums) -> Result<Self::Program>;
    fn workspace(&self, program: &Self::Program, samples: usize) -> Result<Self::Workspace>;
    /// Several batches go through each kernel together, so that large shared weights are read once.
    fn run(&self, program: &Self::Program, pass: Pass, batches: &mut [Call<Self>], shared: Shared<Self>) -> Result<()>;
    /// For each [`Pass::Stretch`], the parts of the sums that it may add to.
    fn stretches(&self, program: &Self::Program) -> Vec<Vec<Range<usize>>>;

    fn clear(&self, values: &mut Self::Values) -> Result<()>;
    fn copy(&self, to: &mut Self::Values, from: &Self::Values) -> Result<()>;
    /// Adds the `part` of a term to the values from `offset` on. If `to` is one row for all, it gets all samples' terms.
    fn add(
        &self,
        to: &mut Self::Values,
        offset: usize,
        term: Term<Self>,
        part: Range<usize>,
        controls: Option<&Self::Controls>,
    ) -> Result<()>;
    /// Of one shared row.
    fn sum_of_squares(&self, values: &Self::Values) -> Result<f64>;
    /// Applies a rule to each value of each segment, and to those that lie at the same place in each of `arrays`.
    fn update<R: Elementwise>(&self, segments: Vec<Segment<Self>>, arrays: Vec<&mut Self::Values>) -> Result<()>;
    /// Starts to give every rank the sum of a `part` of all their values, which nothing may touch until `finish_sums`.
    /// All ranks must give the same parts in the same order. `link` keeps the connection from one call to the next.
    fn start_sum(
        &self,
        link: &mut Self::Link,
        values: &mut Self::Values,
        part: Range<usize>,
        ranks: &dyn Collective,
    ) -> Result<()>;
    fn finish_sums(&self, link: &mut Self::Link, ranks: &dyn Collective) -> Result<()>;

    /// For states of `len` values.
    fn controls(&self, policy: Policy, samples: usize, len: usize) -> Result<Self::Controls>;
    fn set_controls(&self, controls: &mut Self::Controls, values: &[Control]) -> Result<()>;
    /// Copies each sample's control into its row of `log`, in which each slot has [`Control::WORDS`] values.
    fn record_controls(&self, controls: &Self::Controls, log: &mut Self::Values, slot: usize) -> Result<()>;
    /// `to = from + h Σ weight · term`, where h is the length of each sample's step.
    fn combine(&self, to: &mut Self::Values, stage: Stage<Self>, controls: &Self::Controls) -> Result<()>;
    /// Measures the sum of `terms` against the tolerances at `before` and `after`, and has each control decide.
    fn judge(
        &self,
        controls: &mut Self::Controls,
        phase: Phase,
        before: &Self::Values,
        after: &Self::Values,
        terms: &[Term<Self>],
    ) -> Result<()>;
    /// Moves the rows of the samples whose step was accepted. What is left in `from` has no meaning.
    fn accept(&self, to: &mut Self::Buffer, from: &mut Self::Buffer, controls: &Self::Controls) -> Result<()>;
}

/// A weight and the values that it multiplies.
pub type Term<'a, B> = (f64, &'a <B as Backend>::Values);

/// See [`Backend::combine`].
pub struct Stage<'a, B: Backend> {
    pub from: Option<&'a B::Values>,
    pub terms: Vec<Term<'a, B>>,
    /// Where to write each sample's time at this share of its step, and then the step's length.
    pub time: Option<(&'a mut B::Values, f64)>,
}

/// The processes that train together, as a device needs them.
pub trait Collective {
    fn own(&self) -> usize;
    fn count(&self) -> usize;
    fn sum(&self, values: &mut [f32]);
    /// From the first.
    fn broadcast(&self, bytes: &mut [u8]);
    /// For a wait on the others by any other means. It ends the job if that takes too long.
    fn watching(&self, wait: &mut dyn FnMut() -> Result<()>) -> Result<()>;
}

pub fn misfit() -> crate::Error {
    crate::Error::Invalid("a buffer does not fit the compiled program".into())
}
