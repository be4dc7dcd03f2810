//! The operator alone, on the caller's own θ and states.

use std::sync::OnceLock;

use itertools::Itertools;

use super::compiled::{Compiled, DifferentiableOperator, Parameters, View, for_each_batch, view_of};
use super::foreign::{ForeignOperands, Tape};
use crate::Result;
use crate::backend::{Backend, Device, on_device};
use crate::base::domain::Domain;
use crate::config::Adjoint;
use crate::config::solver::Settings;
use crate::lang::{Lowered, OperatorNetwork, Part, Spec};
use crate::solver::{Differentiable, Extent, Interval, Point, RightHandSide, Steps, all_finite};

/// Gradients are those of the result's product with a cotangent.
#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// At t = 0.
    Rate,
    /// At a time within the frame.
    RateAt(f32),
    /// As `Rate`, and it keeps what `RateGradients` would compute again.
    TapedRate,
    RateGradients,
    Step(Interval),
    /// Over one frame.
    StepGradients(Adjoint),
}

impl Job {
    pub fn has_gradients(self) -> bool {
        matches!(self, Job::RateGradients | Job::StepGradients(_))
    }
}

/// One sample's. What a job or an operator does not read may be empty.
#[derive(Clone, Copy, Default)]
pub struct Operands<'a> {
    pub state: &'a [f32],
    pub theta: &'a [f32],
    pub constants: &'a [f32],
    pub cotangent: &'a [f32],
    pub forcing: &'a [f32],
}

/// Each has its samples end to end.
#[derive(Default)]
pub struct Outputs {
    /// du/dt or the next state, or for a job with gradients, the state's gradient.
    pub values: Vec<f32>,
    /// The gradients of θ and of each learned weight.
    pub sums: Vec<f32>,
    /// Empty for a job without the solver.
    pub steps: Vec<Steps>,
}

/// An operator's programs on some device.
pub trait Runner: Send + Sync {
    fn prepare<'a>(
        &'a self,
        job: Job,
        samples: &'a [Operands],
        learned: &[&'a [f32]],
    ) -> Result<Box<dyn Prepared + 'a>>;

    fn run(&self, job: Job, samples: &[Operands], learned: &[&[f32]]) -> Result<Outputs> {
        let mut prepared = self.prepare(job, samples, learned)?;
        prepared.run().and_then(|()| prepared.outputs())
    }

    /// # Safety
    /// Each of the rows has the length that the job takes, and is fit for [`Backend::view_at`] or [`Backend::copy_to`].
    unsafe fn run_foreign(&self, job: Job, operands: &ForeignOperands, tape: Option<Tape>) -> Result<Option<Tape>>;
}

/// A job whose inputs are on its device.
pub trait Prepared {
    /// The device may still be at work when it returns.
    fn run(&mut self) -> Result<()>;

    fn outputs(self: Box<Self>) -> Result<Outputs>;
}

pub fn runner(device: &Device, spec: &Spec, domain: &Domain) -> Result<Box<dyn Runner>> {
    let operator = spec.operator(domain)?;
    let solver = operator.settings.solver;
    let sums_len = operator.network.sums_len(operator.layout.len());
    let lowered = operator.network.lower(None)?;
    on_device!(device, |backend| Ok(Box::new(Programs {
        rate: Compiled::new(backend, Part::Operator, lowered)?,
        rate_with_gradients: OnceLock::new(),
        increment: OnceLock::new(),
        differentiable: OnceLock::new(),
        backend: backend.clone(),
        spec: spec.clone(),
        domain: domain.clone(),
        solver,
        sums_len,
    })))
}

pub(super) struct Programs<B: Backend> {
    pub backend: B,
    spec: Spec,
    domain: Domain,
    solver: Settings,
    sums_len: usize,
    rate: Compiled<B>,
    /// The rest are built when they are first asked for.
    rate_with_gradients: OnceLock<Compiled<B>>,
    increment: OnceLock<Compiled<B>>,
    differentiable: OnceLock<DifferentiableOperator<B>>,
}

fn built_once<T>(cell: &OnceLock<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(built) = cell.get() {
        return Ok(built);
    }
    // Outside the lock: a thread that builds kernels may take up another caller's work meanwhile.
    let built = build()?;
    Ok(cell.get_or_init(|| built))
}

impl<B: Backend> Programs<B> {
    fn compile(&self, lower: impl FnOnce(OperatorNetwork) -> Result<Lowered>) -> Result<Compiled<B>> {
        Compiled::new(&self.backend, Part::Operator, lower(self.spec.operator(&self.domain)?)?)
    }

    fn rate_with_gradients(&self) -> Result<&Compiled<B>> {
        built_once(&self.rate_with_gradients, || self.compile(OperatorNetwork::lower_with_gradients))
    }

    fn for_solver(&self) -> Result<&Compiled<B>> {
        if !self.solver.method.is_exponential {
            return Ok(&self.rate);
        }
        built_once(&self.increment, || self.compile(|operator| operator.network.for_solver().lower(None)))
    }

    fn differentiable(&self) -> Result<&DifferentiableOperator<B>> {
        built_once(&self.differentiable, || DifferentiableOperator::new(&self.backend, &self.spec, &self.domain))
    }

    /// Kernels are built here, and not by whichever thread comes first.
    pub(super) fn build(&self, job: Job) -> Result<()> {
        match job {
            Job::Rate | Job::RateAt(_) => Ok(()),
            Job::TapedRate | Job::RateGradients => self.rate_with_gradients().map(drop),
            Job::Step(_) => self.for_solver().map(drop),
            Job::StepGradients(_) => self.differentiable().map(drop),
        }
    }

    pub(super) fn batch<'a>(&self, job: Job, given: Given<'a, B>) -> Result<Batch<'a, B>> {
        let backend = &self.backend;
        let extent = Extent { samples: given.samples, len: self.rate.result_len };
        Ok(Batch {
            time: match job {
                Job::RateAt(time) => backend.upload(&vec![&[time][..]; extent.samples])?,
                _ => backend.zeros(extent.samples, 1)?,
            },
            values: extent.zeros(backend)?,
            sums: backend.zeros(extent.samples, if job.has_gradients() { self.sums_len } else { 0 })?,
            steps: vec![],
            workspace: None,
            given,
        })
    }

    pub(super) fn run_batch(&self, backend: &B, job: Job, learned: &[View<B>], batch: &mut Batch<B>) -> Result<()> {
        let Batch { given, time, values, sums, steps, workspace } = batch;
        let Given { samples, state, theta, constants, cotangent, forcing } = &*given;
        let parameters =
            Parameters { samples: *samples, theta: &**theta, constants: &**constants, learned, forcings: forcing };
        let at = Point { state: &**state, time: &**time, controls: None, stage: 0 };
        match job {
            Job::Rate | Job::RateAt(_) | Job::TapedRate => {
                let operator = if job == Job::TapedRate { self.rate_with_gradients()? } else { &self.rate };
                let mut rate = operator.bind(backend, parameters, 1)?;
                backend.replay(&mut Default::default(), |backend| rate.evaluate(backend, &at, values))?;
                *workspace = rate.into_workspace().filter(|_| job == Job::TapedRate);
                Ok(())
            }
            Job::RateGradients => {
                let operator = self.rate_with_gradients()?;
                let is_taped = workspace.is_some();
                let mut rate = match workspace.take() {
                    Some(taped) => operator.resume(parameters, taped),
                    None => operator.bind(backend, parameters, 1)?,
                };
                backend.replay(&mut Default::default(), |backend| {
                    backend.clear(sums)?;
                    if !is_taped {
                        // No gradient reads du/dt, so the state's may take its place.
                        rate.evaluate(backend, &at, values)?;
                    }
                    rate.pull_back(backend, &at, cotangent, values, sums)
                })
            }
            Job::Step(interval) => {
                backend.copy(values, state)?;
                let intervals = vec![interval; *samples];
                let outcomes = self.for_solver()?.advance(backend, &self.solver, parameters, values, &intervals)?;
                all_finite(outcomes).map(|taken| *steps = taken)
            }
            Job::StepGradients(adjoint) => {
                let seed = |_, _: &B::Values, gradient: &mut B::Values| backend.copy(gradient, cotangent);
                let intervals = [vec![Interval::FRAME; *samples]];
                let found =
                    self.differentiable()?.through_solver(backend, adjoint, parameters, state, &intervals, seed)?;
                *values = found.of_state;
                *sums = found.sums;
                found.solves.steps(backend).map(|taken| *steps = taken)
            }
        }
    }
}

impl<B: Backend> Runner for Programs<B> {
    fn prepare<'a>(
        &'a self,
        job: Job,
        samples: &'a [Operands],
        learned: &[&'a [f32]],
    ) -> Result<Box<dyn Prepared + 'a>> {
        let backend = &self.backend;
        self.build(job)?;
        let batch = |samples: &'a [Operands]| {
            let given = Given {
                samples: samples.len(),
                state: view_of(backend, samples, |sample| sample.state)?,
                theta: view_of(backend, samples, |sample| sample.theta)?,
                constants: view_of(backend, samples, |sample| sample.constants)?,
                cotangent: view_of(backend, samples, |sample| sample.cotangent)?,
                forcing: [view_of(backend, samples, |sample| sample.forcing)?],
            };
            self.batch(job, given)
        };
        let batches = samples.chunks(B::BATCH).map(batch).try_collect()?;
        let learned = learned.iter().map(|values| backend.share(values)).try_collect()?;
        Ok(Box::new(Loaded { programs: self, job, learned, batches }))
    }

    unsafe fn run_foreign(&self, job: Job, operands: &ForeignOperands, tape: Option<Tape>) -> Result<Option<Tape>> {
        // SAFETY: it asks what this does.
        unsafe { self.run_at(job, operands, tape) }
    }
}

struct Loaded<'a, B: Backend> {
    programs: &'a Programs<B>,
    job: Job,
    learned: Vec<View<'a, B>>,
    batches: Vec<Batch<'a, B>>,
}

/// A batch's [`Operands`] on the device.
pub(super) struct Given<'a, B: Backend> {
    pub samples: usize,
    pub state: View<'a, B>,
    pub theta: View<'a, B>,
    pub constants: View<'a, B>,
    pub cotangent: View<'a, B>,
    pub forcing: [View<'a, B>; 1],
}

pub(super) struct Batch<'a, B: Backend> {
    pub given: Given<'a, B>,
    pub time: B::Buffer,
    /// As in [`Outputs`].
    pub values: B::Buffer,
    pub sums: B::Buffer,
    pub steps: Vec<Steps>,
    /// What [`Job::TapedRate`] leaves, and [`Job::RateGradients`] takes if it is there.
    pub workspace: Option<B::Workspace>,
}

impl<B: Backend> Prepared for Loaded<'_, B> {
    fn run(&mut self) -> Result<()> {
        let Loaded { programs, job, learned, batches } = self;
        for_each_batch(&programs.backend, batches, |backend, batch| programs.run_batch(backend, *job, learned, batch))
            .map(drop)
    }

    fn outputs(self: Box<Self>) -> Result<Outputs> {
        let backend = &self.programs.backend;
        let (values, sums, steps): (Vec<_>, Vec<_>, Vec<_>) =
            self.batches.into_iter().map(|batch| (batch.values, batch.sums, batch.steps)).multiunzip();
        let joined = |buffers: Vec<B::Buffer>| {
            buffers.into_iter().map(|own| backend.release(own)).process_results(|rows| rows.concat())
        };
        Ok(Outputs { values: joined(values)?, sums: joined(sums)?, steps: steps.concat() })
    }
}
