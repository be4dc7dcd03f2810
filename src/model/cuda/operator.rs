//! The operator as the solver's right-hand side.

use itertools::Itertools;

use crate::Result;
use crate::backend::Pass;
use crate::backend::cuda::library::{Combine, SolverKernels};
use crate::backend::cuda::{Bindings, Command, Gpu, Program, Rows, Sums, Workspace};
use crate::graph::plan::{Place, Plan};
use crate::graph::{ARGUMENT, ARGUMENT_GRADIENT, CLOCK, CONSTANT_FIELDS, COTANGENT, RESULT, THETA};
use crate::lang::OperatorNetwork;
use crate::model::Lowered;
use crate::solver::Settings;
use crate::solver::adjoint::Adjoint;
use crate::solver::cuda::{Differentiable, Integrator, Point, PullBack};

/// With its gradients or without.
pub struct Operator {
    gpu: Gpu,
    program: Program,
    solver: Settings,
    pub state_len: usize,
    pub theta_len: usize,
    pub sums_len: usize,
    /// If it does not, no kernel writes the state's gradient.
    has_state_gradient: bool,
}

/// θ and the constant fields have a row for each sample.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    pub theta: &'a Rows,
    pub constants: &'a Rows,
    pub learned: &'a [Rows],
}

impl Operator {
    pub fn new(gpu: &Gpu, OperatorNetwork { network, layout, settings }: OperatorNetwork) -> Result<Operator> {
        let plan = Lowered::new(network)?.plan;
        let (program, state_len) = (Program::new(gpu, &plan, Sums::OfEachSample)?, plan.result_len());
        Ok(Operator {
            gpu: gpu.clone(),
            program,
            solver: settings.solver,
            state_len,
            theta_len: layout.len(),
            sums_len: 0,
            has_state_gradient: false,
        })
    }

    pub fn with_gradients(&self, plan: &Plan, sums_len: usize) -> Result<Operator> {
        let has_state_gradient = plan
            .tensors
            .iter()
            .any(|tensor| matches!(tensor.place, Place::Output(port) if port.slot == ARGUMENT_GRADIENT));
        Ok(Operator {
            gpu: self.gpu.clone(),
            program: Program::new(&self.gpu, plan, Sums::OfEachSample)?,
            sums_len,
            has_state_gradient,
            ..*self
        })
    }

    pub fn rate<'a>(&'a self, parameters: Parameters<'a>, stages: usize) -> Result<Rate<'a>> {
        let workspaces = (0..stages).map(|_| self.program.workspace(parameters.theta.count())).try_collect()?;
        Ok(Rate { operator: self, parameters, workspaces })
    }

    pub fn integrator(&self, parameters: Parameters) -> Result<Integrator> {
        let (rate, state) = (self.rate(parameters, 1)?, self.gpu.rows(parameters.theta.count(), self.state_len)?);
        Integrator::new(&self.gpu, self.solver, state, |at: Point, slope: &Rows| rate.forward(0, at, slope))
    }

    pub fn pull_back(&self, kind: Adjoint, parameters: Parameters) -> Result<PullBack> {
        let rate = self.rate(parameters, if kind == Adjoint::Discrete { self.solver.method.b.len() } else { 1 })?;
        PullBack::new(&self.gpu, self.solver, kind, [parameters.theta.count(), self.state_len, self.sums_len], &rate)
    }
}

pub struct Rate<'a> {
    operator: &'a Operator,
    parameters: Parameters<'a>,
    workspaces: Vec<Workspace>,
}

impl Rate<'_> {
    fn bindings<'a>(&'a self, Point { state, clock, mask }: Point<'a>) -> Bindings<'a> {
        let Parameters { theta, constants, learned: weights } = self.parameters;
        Bindings { weights, mask, ..Bindings::default() }
            .reading(ARGUMENT, state)
            .reading(THETA, theta)
            .reading(CONSTANT_FIELDS, constants)
            .reading(CLOCK, clock)
    }
}

impl Differentiable for Rate<'_> {
    fn forward(&self, stage: usize, at: Point, slope: &Rows) -> Result<Vec<Command>> {
        self.operator.program.commands(Pass::Forward, self.bindings(at).writing(RESULT, slope), &self.workspaces[stage])
    }

    fn backward(&self, stage: usize, at: Point, [cotangent, gradient, sums]: [&Rows; 3]) -> Result<Vec<Command>> {
        let bindings = Bindings { sums: Some(sums), ..self.bindings(at) }
            .reading(COTANGENT, cotangent)
            .writing(ARGUMENT_GRADIENT, gradient);
        let mut commands = self.operator.program.commands(Pass::Backward, bindings, &self.workspaces[stage])?;
        if !self.operator.has_state_gradient {
            commands.push(SolverKernels::new(&self.operator.gpu)?.combine(gradient, Combine::default())?);
        }
        Ok(commands)
    }
}
