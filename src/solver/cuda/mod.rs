//! The solver on a GPU, for a whole batch. States, stages and each sample's step control stay on the device.
//! A step is one graph, after which the host reads the controls to see whether any sample goes on.

mod adjoint;

use bytemuck::Zeroable;
use itertools::Itertools;

pub use adjoint::{Differentiable, PullBack};

use super::{Outcome, Settings, Steps};
use crate::Result;
use crate::backend::cuda::library::{Combine, Control, Phase, SolverKernels};
use crate::backend::cuda::{Command, Gpu, Graph, Rows};

/// Where a right-hand side is evaluated.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub state: &'a Rows,
    pub clock: &'a Rows,
    pub mask: Option<&'a Rows>,
}

/// Gives the commands that write du/dt at a point to a slope.
pub trait Rate: Fn(Point, &Rows) -> Result<Vec<Command>> {}

impl<F: Fn(Point, &Rows) -> Result<Vec<Command>>> Rate for F {}

/// The states before a step that some sample took, and the controls after it.
pub struct Checkpoint {
    states: Rows,
    controls: Vec<Control>,
}

pub struct Integrator {
    gpu: Gpu,
    kernels: SolverKernels,
    settings: Settings,
    /// Advanced in place.
    pub state: Rows,
    control: Rows,
    /// Finds the first step, if steps are adaptive.
    start: Option<Graph>,
    step: Graph,
}

impl Integrator {
    pub fn new(gpu: &Gpu, settings: Settings, state: Rows, rate: impl Rate) -> Result<Integrator> {
        Integrator::directed(gpu, settings, state, rate, false)
    }

    /// With `is_reversed`, the clock that `rate` sees runs from 1 to 0.
    fn directed(gpu: &Gpu, settings: Settings, state: Rows, rate: impl Rate, is_reversed: bool) -> Result<Integrator> {
        let (method, kernels, batch, is_fixed) =
            (settings.method, SolverKernels::new(gpu)?, state.count(), settings.fixed_steps().is_some());
        let (stages, control, clock, next) =
            (method.b.len(), gpu.rows(batch, Control::WORDS)?, gpu.rows(batch, 1)?, gpu.rows(batch, state.len())?);
        let slopes: Vec<Rows> = (0..=stages).map(|_| gpu.rows(batch, state.len())).try_collect()?;
        let (active, accepted) = (control.part(Control::ACTIVE, 1)?, control.part(Control::ACCEPTED, 1)?);
        let weighted = |weights: &[f64]| weights.iter().copied().zip(&slopes).collect_vec();
        let move_to = |weights: &[f64], fraction: f64| {
            let (from, terms) = (Some(&state), weighted(weights));
            kernels.combine(
                &next,
                Combine {
                    from,
                    terms,
                    mask: Some(&active),
                    control: Some(&control),
                    clock: Some(&clock),
                    fraction,
                    is_reversed,
                },
            )
        };
        let evaluate = |weights: &[f64], fraction: f64, slope: usize| -> Result<Vec<Command>> {
            let commands = rate(Point { state: &next, clock: &clock, mask: Some(&active) }, &slopes[slope])?;
            Ok([move_to(weights, fraction)?].into_iter().chain(commands).collect())
        };
        let judge = |phase, after: &Rows, weights: &[f64]| {
            kernels.judge(&settings, phase, [&state, after, &control], &weighted(weights))
        };

        // With step control, the slope at the end of one step is the first of the next.
        let each_stage =
            (usize::from(!is_fixed)..stages).map(|stage| evaluate(method.a[stage], method.time(stage), stage));
        let mut step: Vec<Command> = each_stage.flatten_ok().try_collect()?;
        let start = if is_fixed {
            step.extend([move_to(method.b, 1.0)?, judge(Phase::Step, &next, &[])?]);
            None
        } else {
            step.extend(evaluate(method.b, 1.0, stages)?);
            step.extend([
                judge(Phase::Step, &next, method.error)?,
                kernels.copy(&slopes[0], &slopes[stages], Some(&accepted))?,
            ]);
            let mut start = evaluate(&[], 0.0, 0)?;
            start.push(judge(Phase::Slope, &state, &[1.0])?);
            start.extend(evaluate(&[1.0], 1.0, 1)?);
            start.push(judge(Phase::Curvature, &state, &[-1.0, 1.0])?);
            Some(gpu.graph(start)?)
        };
        step.push(kernels.copy(&state, &next, Some(&accepted))?);
        Ok(Integrator { step: gpu.graph(step)?, gpu: gpu.clone(), kernels, settings, state, control, start })
    }

    pub fn copy_of_state(&self) -> Result<Rows> {
        let copy = self.gpu.rows(self.state.count(), self.state.len())?;
        self.gpu.run(&[self.kernels.copy(&copy, &self.state, None)?]).map(|()| copy)
    }

    /// Advances all samples to t = 1. A `tape` gets what the discrete adjoint needs.
    pub fn advance(&self, mut tape: Option<&mut Vec<Checkpoint>>) -> Result<Vec<Outcome>> {
        let h = self.settings.shortest_step();
        let first = [Control { h, active: 1, is_last: u32::from(h == 1.0), ..Control::zeroed() }];
        self.control.upload(std::iter::repeat_n(&first[..], self.state.count()))?;
        self.start.iter().try_for_each(Graph::replay)?;
        loop {
            let before = tape.is_some().then(|| self.copy_of_state()).transpose()?;
            self.step.replay()?;
            let controls: Vec<Control> = self.control.download()?;
            if let Some((tape, states)) =
                tape.as_deref_mut().zip(before).filter(|_| controls.iter().any(|own| own.accepted > 0))
            {
                tape.push(Checkpoint { states, controls: controls.clone() });
            }
            if controls.iter().all(|own| own.active == 0) {
                return Ok(controls.iter().map(|own| self.outcome(own)).collect());
            }
        }
    }

    fn outcome(&self, control: &Control) -> Outcome {
        let [taken, rejected, forced] = [control.taken, control.rejected, control.forced].map(|count| count as usize);
        let evaluations = (taken + rejected) * self.settings.method.b.len() + 2 * usize::from(self.start.is_some());
        if control.failed > 0 { Err(control.t) } else { Ok(Steps { taken, rejected, forced, evaluations }) }
    }
}
