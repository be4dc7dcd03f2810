//! A spec's networks as programs on a device.

use std::borrow::Cow;

use itertools::{Itertools, izip};

use super::Context;
use crate::backend::{Backend, Call, Pass, Ports, Shared, Sums};
use crate::base::domain::Domain;
use crate::base::values::equal_parts;
use crate::config::Adjoint;
use crate::config::solver::Settings;
use crate::graph::{Input, Output};
use crate::lang::{Lowered, Part, PerPart, Spec};
use crate::solver::adjoint::{Gradients, Problem};
use crate::solver::{Differentiable, Extent, Interval, Outcome, Point, RightHandSide, Solver};
use crate::{Error, Result};

/// Values that a device reads, and that may be the host's own.
pub type View<'a, B> = Cow<'a, <B as Backend>::Values>;

/// A model's weights on a device, for each part in the order that its program takes them.
pub type Weights<'a, B> = PerPart<Vec<View<'a, B>>>;

/// One network's kernels, with or without its backward pass.
pub struct Compiled<B: Backend> {
    pub part: Part,
    pub program: B::Program,
    pub result_len: usize,
    /// The rate of each `drop_path`.
    pub paths: Vec<f32>,
    writes_gradient: bool,
}

impl<B: Backend> Compiled<B> {
    pub fn new(backend: &B, part: Part, Lowered { network, plan }: Lowered) -> Result<Self> {
        let sums = if part == Part::Operator { Sums::OfEachSample } else { Sums::OfTheBatch };
        Ok(Compiled {
            program: backend.compile(&plan, sums)?,
            result_len: plan.result_len(),
            writes_gradient: plan.writes_gradient(),
            paths: network.paths,
            part,
        })
    }

    /// Runs its forward pass on several batches together. Each comes with its inputs and its number of samples.
    pub fn forward(&self, backend: &B, weights: &Weights<B>, batches: Vec<(Ports<B>, usize)>) -> Result<Forward<B>> {
        let sizes = || batches.iter().map(|&(_, samples)| samples);
        let mut results: Vec<_> = sizes().map(|samples| backend.zeros(samples, self.result_len)).try_collect()?;
        let mut workspaces: Vec<_> = sizes().map(|samples| backend.workspace(&self.program, samples)).try_collect()?;
        let calls = izip!(batches, &mut results, &mut workspaces)
            .map(|((ports, _), result, workspace)| ports.writing(Output::Result, result).within(workspace));
        backend.run(&self.program, Pass::Forward, &mut calls.collect_vec(), Shared::weights(&weights[self.part]))?;
        Ok(Forward { results, workspaces })
    }

    /// This operator, with its parameters, as a right-hand side. It remembers the evaluations of so many `stages`.
    pub fn bind<'a>(&'a self, backend: &B, parameters: Parameters<'a, B>, stages: usize) -> Result<Rate<'a, B>> {
        let workspaces = (0..stages).map(|_| backend.workspace(&self.program, parameters.samples)).try_collect()?;
        Ok(Rate { operator: self, parameters, workspaces, frame: 0 })
    }

    /// As `bind`, for one stage, with the workspace that an earlier evaluation left.
    pub fn resume<'a>(&'a self, parameters: Parameters<'a, B>, workspace: B::Workspace) -> Rate<'a, B> {
        Rate { operator: self, parameters, workspaces: vec![workspace], frame: 0 }
    }

    pub fn advance(
        &self,
        backend: &B,
        settings: &Settings,
        parameters: Parameters<B>,
        state: &mut B::Buffer,
        intervals: &[Interval],
    ) -> Result<Vec<Outcome>> {
        let mut solver =
            Solver::new(backend, settings, Extent { samples: parameters.samples, len: self.result_len }, false)?;
        solver.advance(backend, &mut self.bind(backend, parameters, 1)?, state, intervals, None)?.outcomes(backend)
    }
}

/// For each batch. A backward pass needs the workspaces.
pub struct Forward<B: Backend> {
    pub results: Vec<B::Buffer>,
    pub workspaces: Vec<B::Workspace>,
}

/// All that the operator reads for a batch but its state and the time.
pub struct Parameters<'a, B: Backend> {
    pub samples: usize,
    pub theta: &'a B::Values,
    pub constants: &'a B::Values,
    pub learned: &'a [View<'a, B>],
    /// For each frame that the solver goes through.
    pub forcings: &'a [View<'a, B>],
}

/// A batch's contexts on the device, but for their frames.
pub struct Setting<'a, B: Backend> {
    pub constants: View<'a, B>,
    inputs: View<'a, B>,
    times: View<'a, B>,
    leads: Option<B::Buffer>,
}

impl<'a, B: Backend> Setting<'a, B> {
    pub fn new<S>(backend: &B, samples: &'a [S], context: impl Fn(&'a S) -> &'a Context) -> Result<Self> {
        Ok(Setting {
            constants: view_of(backend, samples, |own| &context(own).constants)?,
            inputs: view_of(backend, samples, |own| &context(own).inputs)?,
            times: view_of(backend, samples, |own| &context(own).times)?,
            leads: None,
        })
    }

    /// With each sample's lead time, which only `next` has.
    pub fn ahead(self, backend: &B, leads: Option<&[f32]>) -> Result<Self> {
        let uploaded = leads.map(|leads| backend.upload(&leads.chunks(1).collect_vec()));
        Ok(Setting { leads: uploaded.transpose()?, ..self })
    }

    /// With the argument of a network.
    pub fn ports<'p>(&'p self, port: Input, argument: &'p B::Values) -> Ports<'p, B> {
        let ports = Ports::<B>::new(port, argument).reading(Input::Constants, &self.constants);
        let ports = self.leads.iter().fold(ports, |ports, leads| ports.reading(Input::Time, leads));
        ports.reading(Input::PastInputs, &self.inputs).reading(Input::PastTimes, &self.times)
    }
}

impl<B: Backend> Copy for Parameters<'_, B> {}

impl<B: Backend> Clone for Parameters<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

/// du/dt, or an exponential integrator's increment function, for the solver.
pub struct Rate<'a, B: Backend> {
    operator: &'a Compiled<B>,
    parameters: Parameters<'a, B>,
    workspaces: Vec<B::Workspace>,
    frame: usize,
}

impl<B: Backend> Rate<'_, B> {
    /// That of its last stage.
    pub fn into_workspace(mut self) -> Option<B::Workspace> {
        self.workspaces.pop()
    }

    fn call<'a>(&'a mut self, at: &Point<'a, B>, ports: Ports<'a, B>) -> [Call<'a, B>; 1] {
        let Parameters { theta, constants, forcings, .. } = self.parameters;
        let ports =
            ports.reading(Input::Time, at.time).reading(Input::Theta, theta).reading(Input::Constants, constants);
        let ports = ports.reading(Input::Forcing, &forcings[self.frame]);
        let remembered = at.stage % self.workspaces.len();
        [Call { ports, workspace: &mut self.workspaces[remembered], controls: at.controls, has_same_parameters: true }]
    }
}

impl<B: Backend> RightHandSide<B> for Rate<'_, B> {
    fn evaluate(&mut self, backend: &B, at: &Point<B>, slope: &mut B::Values) -> Result<()> {
        let ports = Ports::<B>::new(Input::State, at.state).writing(Output::Result, slope);
        let shared = Shared::weights(self.parameters.learned);
        backend.run(&self.operator.program, Pass::Forward, &mut self.call(at, ports), shared)
    }

    fn enter_frame(&mut self, frame: usize) {
        self.frame = frame;
    }
}

impl<B: Backend> Differentiable<B> for Rate<'_, B> {
    fn pull_back(
        &mut self,
        backend: &B,
        at: &Point<B>,
        cotangent: &B::Values,
        gradient: &mut B::Values,
        sums: &mut B::Values,
    ) -> Result<()> {
        if !self.operator.writes_gradient {
            backend.clear(gradient)?;
        }
        let ports = Ports::<B>::new(Input::State, at.state)
            .reading(Input::Cotangent, cotangent)
            .writing(Output::Gradient, gradient);
        let shared = Shared { weights: self.parameters.learned, sums: Some(sums) };
        backend.run(&self.operator.program, Pass::Backward, &mut self.call(at, ports), shared)
    }
}

/// What the solver calls, twice: alone, and with the gradients of its state, of θ and of each learned weight.
pub struct DifferentiableOperator<B: Backend> {
    pub plain: Compiled<B>,
    pub with_gradients: Compiled<B>,
    pub solver: Settings,
    /// θ's gradient, and then each learned weight's.
    pub sums_len: usize,
}

impl<B: Backend> DifferentiableOperator<B> {
    pub fn new(backend: &B, spec: &Spec, domain: &Domain) -> Result<Self> {
        let operator = spec.operator(domain)?;
        Ok(DifferentiableOperator {
            solver: operator.settings.solver,
            sums_len: operator.network.sums_len(operator.layout.len()),
            with_gradients: Compiled::new(backend, Part::Operator, operator.for_solver().lower_with_gradients()?)?,
            plain: Compiled::new(backend, Part::Operator, spec.operator(domain)?.network.for_solver().lower(None)?)?,
        })
    }

    /// See [`Problem::gradients`].
    pub fn through_solver(
        &self,
        backend: &B,
        adjoint: Adjoint,
        parameters: Parameters<B>,
        start: &B::Values,
        intervals: &[Vec<Interval>],
        seed: impl FnMut(usize, &B::Values, &mut B::Values) -> Result<()>,
    ) -> Result<Gradients<B>> {
        // A stiff linear part cannot be solved backwards in time.
        let adjoint = if self.solver.method.is_exponential { Adjoint::Discrete } else { adjoint };
        let stages = if adjoint == Adjoint::Discrete { self.solver.method.b.len() } else { 1 };
        let problem = Problem {
            settings: &self.solver,
            extent: Extent { samples: parameters.samples, len: self.plain.result_len },
            sums_len: self.sums_len,
            differentiable: &mut self.with_gradients.bind(backend, parameters, stages)?,
            plain: &mut self.plain.bind(backend, parameters, 1)?,
            adjoint,
            intervals,
        };
        problem.gradients(backend, start, seed)
    }
}

/// A batch on the device, with a row from each of `samples`.
pub fn view_of<'a, B: Backend, S>(
    backend: &B,
    samples: &'a [S],
    row: impl Fn(&'a S) -> &'a [f32],
) -> Result<View<'a, B>> {
    backend.view(&samples.iter().map(row).collect_vec())
}

/// Each sample's row of a batch.
pub fn rows_of<B: Backend>(backend: &B, batch: B::Buffer, samples: usize) -> Result<Vec<Vec<f32>>> {
    let values = backend.release(batch)?;
    Ok(if samples == 1 { vec![values] } else { equal_parts(&values, samples).map(Vec::from).collect() })
}

/// As [`Backend::for_each`], for batches of samples. An error names its sample by its place among them all.
pub fn for_each_batch<B: Backend, S: Send, R: Send>(
    backend: &B,
    batches: impl IntoIterator<Item = S>,
    work: impl Fn(&B, S) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    backend.for_each(batches.into_iter().enumerate().collect(), |backend, (index, batch)| {
        work(backend, batch).map_err(|fault| among_batches::<B>(index, fault))
    })
}

/// An error of the batch at this index, with its sample counted through all batches.
pub fn among_batches<B: Backend>(index: usize, fault: Error) -> Error {
    match fault {
        Error::NotFinite { sample, time } => Error::NotFinite { sample: index * B::BATCH + sample, time },
        fault => fault,
    }
}
