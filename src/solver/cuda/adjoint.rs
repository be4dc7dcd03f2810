//! Both adjoints on a GPU. They follow `solver/adjoint.rs`.

use itertools::Itertools;

use super::{Checkpoint, Integrator, Point};
use crate::Result;
use crate::backend::cuda::library::{Combine, Control, SolverKernels};
use crate::backend::cuda::{Command, Gpu, Graph, Rows};
use crate::solver::adjoint::Adjoint;
use crate::solver::{Settings, all_finite};

/// A right-hand side with gradients. It can remember one evaluation for each stage of a step.
pub trait Differentiable {
    fn forward(&self, stage: usize, at: Point, slope: &Rows) -> Result<Vec<Command>>;

    /// Pulls a cotangent back through the stage's evaluation. Writes the state's gradient, and adds to the sums.
    fn backward(&self, stage: usize, at: Point, cotangent_gradient_sums: [&Rows; 3]) -> Result<Vec<Command>>;
}

pub struct PullBack {
    gpu: Gpu,
    kernels: SolverKernels,
    /// The gradient of the state, moved from t = 1 to 0 in place.
    pub adjoint: Rows,
    pub sums: Rows,
    method: Method,
}

enum Method {
    /// Replays a step from its checkpoint, and pulls back through it.
    Discrete { states: Rows, control: Rows, step: Graph },
    /// Of state, adjoint and sums together.
    Continuous(Box<Integrator>),
}

impl PullBack {
    pub fn new(
        gpu: &Gpu,
        settings: Settings,
        kind: Adjoint,
        [batch, len, sums_len]: [usize; 3],
        rate: &impl Differentiable,
    ) -> Result<PullBack> {
        let (kernels, adjoint, sums) = (SolverKernels::new(gpu)?, gpu.zeros(batch, len)?, gpu.zeros(batch, sums_len)?);
        let method = match kind {
            Adjoint::Discrete => discrete(gpu, &kernels, settings, [&adjoint, &sums], rate)?,
            Adjoint::Continuous => {
                let reversed = |at: Point, slope: &Rows| {
                    let ([state, adjoint, _], [du, gradient, sums]) = (parts(at.state, len)?, parts(slope, len)?);
                    let (at, masked) = (Point { state: &state, ..at }, Combine { mask: at.mask, ..Combine::default() });
                    let mut commands = rate.forward(0, at, &du)?;
                    commands.push(kernels.combine(&du, Combine { terms: vec![(-1.0, &du)], ..masked.clone() })?);
                    commands.push(kernels.combine(&sums, masked)?);
                    commands.extend(rate.backward(0, at, [&adjoint, &gradient, &sums])?);
                    Ok(commands)
                };
                Method::Continuous(Box::new(Integrator::directed(
                    gpu,
                    settings,
                    gpu.rows(batch, 2 * len + sums_len)?,
                    reversed,
                    true,
                )?))
            }
        };
        Ok(PullBack { gpu: gpu.clone(), kernels, adjoint, sums, method })
    }

    pub fn needs_tape(&self) -> bool {
        matches!(self.method, Method::Discrete { .. })
    }

    /// Pulls back through one advance, which ended on `end`.
    pub fn run(&self, tape: &[Checkpoint], end: &Rows) -> Result<()> {
        let PullBack { gpu, kernels, adjoint, sums, .. } = self;
        match &self.method {
            Method::Discrete { states, control, step } => tape.iter().rev().try_for_each(|checkpoint| {
                let again = |own: &Control| Control { t: own.taken_t, h: own.taken_h, active: own.accepted, ..*own };
                control.upload(checkpoint.controls.iter().map(again).collect_vec().chunks(1))?;
                gpu.run(&[kernels.copy(states, &checkpoint.states, None)?])?;
                step.replay()
            }),
            Method::Continuous(integrator) => {
                let [own_state, own_adjoint, own_sums] = parts(&integrator.state, end.len())?;
                gpu.run(&[
                    kernels.copy(&own_state, end, None)?,
                    kernels.copy(&own_adjoint, adjoint, None)?,
                    kernels.combine(&own_sums, Combine::default())?,
                ])?;
                all_finite(integrator.advance(None)?)?;
                let added = Combine { from: Some(sums), terms: vec![(1.0, &own_sums)], ..Combine::default() };
                gpu.run(&[kernels.copy(adjoint, &own_adjoint, None)?, kernels.combine(sums, added)?])
            }
        }
    }
}

fn parts(joined: &Rows, len: usize) -> Result<[Rows; 3]> {
    Ok([joined.part(0, len)?, joined.part(len, len)?, joined.part(2 * len, joined.len() - 2 * len)?])
}

fn discrete(
    gpu: &Gpu,
    kernels: &SolverKernels,
    settings: Settings,
    [adjoint, sums]: [&Rows; 2],
    rate: &impl Differentiable,
) -> Result<Method> {
    let (method, batch, len) = (settings.method, adjoint.count(), adjoint.len());
    let each_stage = |len| method.b.iter().map(|_| gpu.rows(batch, len)).collect::<Result<Vec<_>>>();
    let (states, slopes, clocks) = (each_stage(len)?, each_stage(len)?, each_stage(1)?);
    let (control, cotangent) = (gpu.rows(batch, Control::WORDS)?, gpu.rows(batch, len)?);
    let active = control.part(Control::ACTIVE, 1)?;
    let by_step = Combine { mask: Some(&active), control: Some(&control), ..Combine::default() };
    let at = |stage: usize| Point { state: &states[stage], clock: &clocks[stage], mask: Some(&active) };
    let mut step = vec![];
    for stage in 0..method.b.len() {
        let (terms, clock) = (method.a[stage].iter().copied().zip(&slopes).collect(), Some(&clocks[stage]));
        step.push(kernels.combine(
            &states[stage],
            Combine { from: Some(&states[0]), terms, clock, fraction: method.time(stage), ..by_step.clone() },
        )?);
        step.extend(rate.forward(stage, at(stage), &slopes[stage])?);
    }
    // From the last stage to the first, each slope's buffer comes to hold its state's gradient.
    for stage in (0..method.b.len()).rev() {
        let later = (stage + 1..method.b.len()).map(|later| (method.a[later][stage], &slopes[later]));
        step.push(kernels.combine(
            &cotangent,
            Combine { terms: [(method.b[stage], adjoint)].into_iter().chain(later).collect(), ..by_step.clone() },
        )?);
        step.extend(rate.backward(stage, at(stage), [&cotangent, &slopes[stage], sums])?);
    }
    let terms = slopes.iter().map(|gradient| (1.0, gradient)).collect();
    step.push(kernels.combine(adjoint, Combine { from: Some(adjoint), terms, control: None, ..by_step })?);
    Ok(Method::Discrete { states: states[0].clone(), step: gpu.graph(step)?, control })
}
