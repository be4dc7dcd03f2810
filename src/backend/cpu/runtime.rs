//! The CPU as a [`Backend`]. A batch is one sample, and a buffer is a plain vector.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use super::program::{Program, Workspace};
use super::{Isa, vectors};
use crate::Result;
use crate::backend::control::{Control, Interval, Norms, Phase, Policy};
use crate::backend::elementwise::{Elementwise, Segment};
use crate::backend::pool::{Lent, Pool};
use crate::backend::{Backend, Call, Collective, Pass, Precision, Shared, Stage, Sums, Term, misfit};
use crate::base::text::count;
use crate::base::values::{is_finite, sum, zeros};
use crate::graph::plan::Plan;

#[derive(Clone, Default)]
pub struct Cpu {
    /// Whether the other threads have samples of their own, so that this one does not share out its kernels.
    works_alone: bool,
    precision: Precision,
    pub(crate) workspaces: Pool<Workspace>,
}

impl Cpu {
    pub fn with_precision(&self, precision: Precision) -> Result<Cpu> {
        if precision != Precision::Fp32 {
            Isa::chosen()?.with_precision(precision)?;
        }
        Ok(Cpu { precision, ..self.clone() })
    }
}

pub struct Controller {
    policy: Policy,
    control: Control,
}

fn only<'a>(rows: &[&'a [f32]]) -> Result<&'a [f32]> {
    if let [row] = rows { Ok(row) } else { Err(misfit()) }
}

fn sits_out(controller: Option<&Controller>) -> bool {
    controller.is_some_and(|own| own.control.is_active == 0)
}

impl Backend for Cpu {
    type Values = [f32];
    type Buffer = Vec<f32>;
    type Program = Program;
    type Workspace = Lent<Workspace>;
    type Controls = Controller;
    type Recording = ();
    type Link = ();

    const BATCH: usize = 1;
    const IS_ASYNCHRONOUS: bool = false;

    fn name(&self) -> String {
        count(self.workers(), "thread")
    }

    fn workers(&self) -> usize {
        if self.works_alone { 1 } else { rayon::current_num_threads() }
    }

    fn samples_at_once(&self, len: usize) -> usize {
        ((1 << 22) / len).clamp(1, 4) * self.workers()
    }

    /// Threads take whole items while there are enough. For the rest, they share out each kernel.
    fn for_each<S: Send, R: Send>(
        &self,
        mut items: Vec<S>,
        work: impl Fn(&Cpu, S) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        if self.workers() == 1 {
            return items.into_iter().map(|item| work(self, item)).collect();
        }
        let rest = items.split_off(items.len() - items.len() % self.workers());
        let alone = Cpu { works_alone: true, ..self.clone() };
        // On a thread of the pool, sharing out a kernel does not put the caller to sleep.
        rayon::scope(|_| {
            let first: Vec<_> = items.into_par_iter().with_max_len(1).map(|item| work(&alone, item)).collect();
            let rest: Vec<_> = rest.into_par_iter().map(|item| work(self, item)).collect();
            first.into_iter().chain(rest).collect()
        })
    }

    fn synchronise(&self) -> Result<()> {
        Ok(())
    }

    fn replay(&self, _: &mut (), work: impl FnOnce(&Cpu) -> Result<()>) -> Result<()> {
        work(self)
    }

    fn zeros(&self, samples: usize, len: usize) -> Result<Vec<f32>> {
        if samples == 1 { zeros(len) } else { Err(misfit()) }
    }

    fn upload(&self, rows: &[&[f32]]) -> Result<Vec<f32>> {
        only(rows).map(Vec::from)
    }

    fn view<'a>(&self, rows: &[&'a [f32]]) -> Result<Cow<'a, [f32]>> {
        only(rows).map(Cow::from)
    }

    fn share<'a>(&self, values: &'a [f32]) -> Result<Cow<'a, [f32]>> {
        Ok(values.into())
    }

    fn adopt(&self, values: Vec<f32>) -> Result<Vec<f32>> {
        Ok(values)
    }

    fn download<'a>(&self, values: &'a [f32]) -> Result<Cow<'a, [f32]>> {
        Ok(values.into())
    }

    fn release(&self, buffer: Vec<f32>) -> Result<Vec<f32>> {
        Ok(buffer)
    }

    unsafe fn view_at<'a>(&self, addresses: &[usize], len: usize) -> Result<Cow<'a, [f32]>> {
        match *addresses {
            _ if len == 0 => Ok(Cow::Borrowed(&[])),
            // SAFETY: the caller vouches for the row.
            [address] => Ok(unsafe { std::slice::from_raw_parts(address as *const f32, len) }.into()),
            _ => Err(misfit()),
        }
    }

    unsafe fn copy_to(&self, addresses: &[usize], len: usize, values: &[f32]) -> Result<()> {
        match *addresses {
            _ if len == 0 => {}
            // SAFETY: the caller vouches for the row, and `values` is as long.
            [address] if values.len() == len => unsafe { (address as *mut f32).copy_from(values.as_ptr(), len) },
            _ => return Err(misfit()),
        }
        Ok(())
    }

    unsafe fn within_stream<R>(&self, _: Option<usize>, work: impl FnOnce() -> Result<R>) -> Result<R> {
        work()
    }

    fn compile(&self, plan: &Plan, _: Sums) -> Result<Program> {
        Program::new(plan, Isa::chosen()?.with_precision(self.precision)?)
    }

    fn workspace(&self, program: &Program, _: usize) -> Result<Lent<Workspace>> {
        let mut workspace = self.workspaces.lend(program.workspace_len(), || program.workspace())?;
        workspace.forget_results();
        Ok(workspace)
    }

    fn run(&self, program: &Program, pass: Pass, batches: &mut [Call<Cpu>], shared: Shared<Cpu>) -> Result<()> {
        if batches.iter().all(|batch| sits_out(batch.controls)) {
            return Ok(());
        }
        program.run(pass, batches, shared, self.workers() > 1)
    }

    fn stretches(&self, _: &Program) -> Vec<Vec<Range<usize>>> {
        vec![vec![Range { start: 0, end: usize::MAX }]]
    }

    fn clear(&self, values: &mut [f32]) -> Result<()> {
        values.fill(0.0);
        Ok(())
    }

    fn copy(&self, to: &mut [f32], from: &[f32]) -> Result<()> {
        to.copy_from_slice(from.get(..to.len()).ok_or_else(misfit)?);
        Ok(())
    }

    fn add(
        &self,
        to: &mut [f32],
        offset: usize,
        (weight, values): Term<Cpu>,
        part: Range<usize>,
        controller: Option<&Controller>,
    ) -> Result<()> {
        let (to, values) = to.get_mut(offset..offset + part.len()).zip(values.get(part)).ok_or_else(misfit)?;
        if !sits_out(controller) {
            vectors::add(to, weight as f32, values);
        }
        Ok(())
    }

    fn sum_of_squares(&self, values: &[f32]) -> Result<f64> {
        let pieces = values.par_chunks(vectors::PIECE).map(|piece| sum(piece, |value| value * value));
        Ok(pieces.collect::<Vec<_>>().iter().sum())
    }

    fn update<R: Elementwise>(&self, segments: Vec<Segment<Cpu>>, arrays: Vec<&mut [f32]>) -> Result<()> {
        vectors::update::<R>(segments, arrays)
    }

    fn start_sum(&self, _: &mut (), values: &mut [f32], part: Range<usize>, ranks: &dyn Collective) -> Result<()> {
        ranks.sum(values.get_mut(part).ok_or_else(misfit)?);
        Ok(())
    }

    fn finish_sums(&self, _: &mut (), _: &dyn Collective) -> Result<()> {
        Ok(())
    }

    fn controls(&self, policy: Policy, _: usize, _: usize) -> Result<Controller> {
        Ok(Controller { control: Control::new(&policy, Interval::FRAME), policy })
    }

    fn set_controls(&self, controller: &mut Controller, values: &[Control]) -> Result<()> {
        controller.control = *values.first().ok_or_else(misfit)?;
        Ok(())
    }

    fn record_controls(&self, controller: &Controller, log: &mut [f32], slot: usize) -> Result<()> {
        let to = log.chunks_exact_mut(Control::WORDS).nth(slot).ok_or_else(misfit)?;
        self.copy(to, bytemuck::cast_slice(&[controller.control]))
    }

    fn combine(&self, to: &mut [f32], Stage { from, terms, time }: Stage<Cpu>, controller: &Controller) -> Result<()> {
        if !sits_out(Some(controller)) {
            vectors::combine(to, from, controller.control.h(), &terms);
            if let Some((time, fraction)) = time {
                self.copy(time, &[controller.control.time(fraction) as f32, controller.control.h() as f32])?;
            }
        }
        Ok(())
    }

    fn judge(
        &self,
        Controller { policy, control }: &mut Controller,
        phase: Phase,
        before: &[f32],
        after: &[f32],
        terms: &[Term<Cpu>],
    ) -> Result<()> {
        let norm = |h, terms: &[Term<Cpu>]| {
            if terms.is_empty() { 0.0 } else { vectors::scaled_norm(policy, h, terms, before, after) }
        };
        let of_state = match phase {
            _ if !is_finite(after) => f64::NAN,
            Phase::Slope => norm(1.0, &[(1.0, after)]),
            _ => 0.0,
        };
        control.is_accepted = 0;
        if control.is_active > 0 {
            control.decide(policy, phase, Norms { of_terms: norm(control.scale(phase), terms), of_state });
        }
        Ok(())
    }

    fn accept(&self, to: &mut Vec<f32>, from: &mut Vec<f32>, controller: &Controller) -> Result<()> {
        if controller.control.is_accepted > 0 {
            std::mem::swap(to, from);
        }
        Ok(())
    }
}
