//! The kernels that no plan shapes: those of the solver, the loss and the optimizers.
//! Each method lays out the parameters of the struct of the same name in its `.cu` file.

use std::fmt::Write;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::driver::{Command, Function, Launch};
use super::gpu::misfit;
use super::{Cuda, Gpu, Rows, THREADS};
use crate::Result;
use crate::backend::source::Dialect;
use crate::solver::control;

/// dopri5's error has 7.
const MOST_TERMS: usize = 8;
const FILES: [&str; 3] = ["add_parts.cu", "solver.cu", "training.cu"];

fn source(file: &str) -> String {
    let mut text = format!(
        "#define THREADS {THREADS}\n#define MOST_TERMS {MOST_TERMS}\n#define EPSILON {:e}f\n",
        crate::train::EPSILON
    );
    for (name, value) in control::CONSTANTS {
        _ = writeln!(text, "#define {name} {value:e}");
    }
    Cuda::include(&mut text, file);
    text
}

/// Each file's name and whole text.
pub fn sources() -> [(&'static str, String); 3] {
    FILES.map(|file| (file, source(file)))
}

fn load(gpu: &Gpu, file: &str, entry: &'static str) -> Result<Function> {
    gpu.load(&source(file), entry, THREADS)
}

/// Each of them, if it holds `len` words for each of `count` samples.
fn checked<const N: usize>(all: [Option<&Rows>; N], count: usize, len: usize) -> Result<[Option<&Rows>; N]> {
    all.iter().flatten().try_for_each(|rows| rows.holding(count, len).map(drop)).map(|()| all)
}

pub struct AddParts(Function);

impl AddParts {
    pub fn new(gpu: &Gpu) -> Result<AddParts> {
        Ok(AddParts(load(gpu, "add_parts.cu", "add_parts")?))
    }

    /// If `to` is one row for all samples, it gets the sum over them too.
    pub fn command(
        &self,
        to: &Rows,
        (from, parts): (&Rows, usize),
        mask: Option<&Rows>,
        accumulates: bool,
    ) -> Result<Command> {
        let (each, samples) = if to.stride == 0 { (1, from.count()) } else { (from.count(), 1) };
        let rows = [Some(to.holding(each, 0)?), Some(from.holding(each, parts * to.len())?), mask];
        let launch = Launch::new(self.0, to.len().div_ceil(THREADS), each).rows(checked(rows, each, 1)?);
        Ok(Command::Launch(launch.wides([to.len(), parts, samples, accumulates.into()])))
    }
}

/// One sample's step control.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    pub t: f64,
    pub h: f64,
    pub taken_t: f64,
    pub taken_h: f64,
    pub active: u32,
    pub accepted: u32,
    pub is_last: u32,
    pub can_shrink: u32,
    pub taken: u32,
    pub rejected: u32,
    pub forced: u32,
    pub failed: u32,
}

impl Control {
    pub const WORDS: usize = size_of::<Control>() / 4;
    /// The words that serve as masks.
    pub const ACTIVE: usize = std::mem::offset_of!(Control, active) / 4;
    pub const ACCEPTED: usize = std::mem::offset_of!(Control, accepted) / 4;
}

/// `to = from + h Σ weight · term`.
#[derive(Clone, Default)]
pub struct Combine<'a> {
    pub from: Option<&'a Rows>,
    pub terms: Vec<(f64, &'a Rows)>,
    pub mask: Option<&'a Rows>,
    /// Each sample's h and t. Without it, h is 1.
    pub control: Option<&'a Rows>,
    /// Where to write the time `fraction` through the step.
    pub clock: Option<&'a Rows>,
    pub fraction: f64,
    /// Whether that time counts down from 1.
    pub is_reversed: bool,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Slope,
    Curvature,
    Step,
}

pub struct SolverKernels {
    gpu: Gpu,
    combine: Function,
    judge: Function,
}

fn with_sum(launch: Launch, terms: &[(f64, &Rows)], like: &Rows) -> Result<Launch> {
    let terms = terms.iter().filter(|(weight, _)| *weight != 0.0).collect_vec();
    let rows: [_; MOST_TERMS] = std::array::from_fn(|term| terms.get(term).map(|(_, rows)| *rows));
    let weights = (0..MOST_TERMS).map(|term| terms.get(term).map_or(0.0, |(weight, _)| *weight));
    Ok(launch.rows(checked(rows, like.count(), like.len())?).doubles(weights).wides([terms.len()]))
}

impl SolverKernels {
    pub fn new(gpu: &Gpu) -> Result<SolverKernels> {
        Ok(SolverKernels {
            gpu: gpu.clone(),
            combine: load(gpu, "solver.cu", "combine")?,
            judge: load(gpu, "solver.cu", "judge")?,
        })
    }

    pub fn combine(
        &self,
        to: &Rows,
        Combine { from, terms, mask, control, clock, fraction, is_reversed }: Combine,
    ) -> Result<Command> {
        let (count, len) = (to.count(), to.len());
        let is_aligned = terms.iter().map(|(_, rows)| *rows).chain(from).chain([to]).all(Rows::is_aligned);
        let launch = Launch::new(self.combine, len.div_ceil(THREADS * if is_aligned { 4 } else { 1 }).max(1), count)
            .rows(checked([Some(to), from], count, len)?)
            .rows(checked([mask], count, 1)?)
            .rows(checked([control], count, Control::WORDS)?)
            .rows(checked([clock.filter(|_| control.is_some())], count, 1)?);
        let clock = if is_reversed { [fraction, 1.0, -1.0] } else { [fraction, 0.0, 1.0] };
        Ok(Command::Launch(with_sum(launch, &terms, to)?.doubles(clock).wides([len, is_aligned.into()])))
    }

    pub fn copy(&self, to: &Rows, from: &Rows, mask: Option<&Rows>) -> Result<Command> {
        self.combine(to, Combine { from: Some(from), mask, ..Combine::default() })
    }

    /// Measures `terms` against the tolerances at `before` and `after`, and moves each sample's control on.
    pub fn judge(
        &self,
        settings: &crate::solver::Settings,
        phase: Phase,
        [before, after, control]: [&Rows; 3],
        terms: &[(f64, &Rows)],
    ) -> Result<Command> {
        let (count, len, fixed) = (before.count(), before.len(), settings.fixed_steps());
        let blocks = len.div_ceil(4 * THREADS).min(THREADS);
        let (partials, tickets) = (self.gpu.rows(count, 4 * blocks)?, self.gpu.zeros(count, 1)?);
        let rows = [before, after.holding(count, len)?, control.holding(count, Control::WORDS)?, &partials, &tickets];
        let launch = with_sum(Launch::new(self.judge, blocks, count).rows(rows.map(Some)), terms, before)?;
        let launch =
            launch.doubles([settings.rtol, settings.atol.max(f32::MIN_POSITIVE.into()), settings.shortest_step()]);
        Ok(Command::Launch(launch.wides([len, phase as usize, settings.method.order, fixed.is_some().into()])))
    }
}

pub struct TrainingKernels {
    gpu: Gpu,
    loss: Function,
    squares: Function,
    optimize: Function,
}

impl TrainingKernels {
    pub fn new(gpu: &Gpu) -> Result<TrainingKernels> {
        let [loss, squares, optimize] = ["loss", "squares", "optimize"].map(|entry| load(gpu, "training.cu", entry));
        Ok(TrainingKernels { gpu: gpu.clone(), loss: loss?, squares: squares?, optimize: optimize? })
    }

    /// `weights` and `losses` have a value for each field.
    pub fn loss(
        &self,
        [predicted, truth, gradient]: [&Rows; 3],
        [weights, losses]: [&Rows; 2],
        takes_root: bool,
    ) -> Result<Command> {
        let (count, len, fields) = (predicted.count(), predicted.len(), weights.len());
        let rows = [
            predicted,
            truth.holding(count, len)?,
            weights.holding(count, fields)?,
            gradient.holding(count, len)?,
            losses.holding(count, fields)?,
        ];
        Ok(Command::Launch(
            Launch::new(self.loss, fields, count).rows(rows.map(Some)).wides([len / fields, takes_root.into()]),
        ))
    }

    pub fn sum_of_squares(&self, values: &Rows) -> Result<f64> {
        let blocks = values.len().div_ceil(16 * THREADS).min(1024);
        let parts = self.gpu.rows(1, 2 * blocks)?;
        self.gpu.run(&[Command::Launch(
            Launch::new(self.squares, blocks, 1).rows([Some(values), Some(&parts)]).wides([values.len()]),
        )])?;
        Ok(parts.download::<f64>()?.iter().sum())
    }

    /// `updates` has ten floats for each of `slots`, which are places in all the other rows.
    pub fn optimize(
        &self,
        [weights, gradient]: [&Rows; 2],
        moments: &[Rows],
        slots: &[std::ops::Range<usize>],
        updates: &Rows,
    ) -> Result<Command> {
        const PIECE: usize = 16 * THREADS;
        let pieces = slots.iter().enumerate().flat_map(|(index, slot)| {
            slot.clone().step_by(PIECE).map(move |start| [index, start, slot.end.min(start + PIECE)])
        });
        let (pieces, len) = (pieces.collect_vec(), slots.iter().map(|slot| slot.end).max().ok_or_else(misfit)?);
        let rows = [
            Some(weights),
            Some(gradient),
            Some(moments.first().ok_or_else(misfit)?),
            Some(moments.get(1).ok_or_else(misfit)?),
            moments.get(2),
            moments.get(3),
        ];
        let launch = Launch::new(self.optimize, pieces.len(), 1).rows(checked(rows, 1, len)?);
        let launch = launch.rows([Some(&self.gpu.constant(&pieces)?), Some(updates.holding(1, 10 * slots.len())?)]);
        Ok(Command::Launch(launch.wides([usize::from(moments.len() == 4)])))
    }
}
