//! A GPU as a [`Backend`]. Each operation is a launch for the whole batch, and step control stays on the device.

use std::borrow::Cow;
use std::ops::Range;

use super::graphs::Graph;
use super::library::{Combine, Controls};
use super::program::Workspace;
use super::{Command, Gpu, Nccl, Program, Rows};
use crate::Result;
use crate::backend::control::{Control, Phase, Policy};
use crate::backend::elementwise::{Elementwise, Segment};
use crate::backend::{Backend, Call, Collective, Pass, Shared, Stage, Sums, Term};
use crate::graph::plan::Plan;

impl Backend for Gpu {
    type Values = Rows;
    type Buffer = Box<Rows>;
    type Program = Program;
    type Workspace = Workspace;
    type Controls = Controls;
    type Recording = Option<Graph>;
    type Link = Option<Nccl>;

    /// Samples lie along a launch's y axis.
    const BATCH: usize = 65535;
    const IS_ASYNCHRONOUS: bool = true;

    fn name(&self) -> String {
        self.driver().name().into()
    }

    fn workers(&self) -> usize {
        1
    }

    fn samples_at_once(&self, len: usize) -> usize {
        ((1 << 24) / len).clamp(1, 64)
    }

    fn for_each<S: Send, R: Send>(&self, items: Vec<S>, work: impl Fn(&Gpu, S) -> Result<R> + Sync) -> Result<Vec<R>> {
        items.into_iter().map(|item| work(self, item)).collect()
    }

    fn synchronise(&self) -> Result<()> {
        self.driver().synchronise()
    }

    fn replay(&self, recording: &mut Option<Graph>, work: impl FnOnce(&Gpu) -> Result<()>) -> Result<()> {
        let graph = match recording {
            Some(graph) => graph,
            None => recording.insert(self.record(work)?),
        };
        self.launch_graph(graph)
    }

    fn zeros(&self, samples: usize, len: usize) -> Result<Box<Rows>> {
        let mut rows = Box::new(self.rows(samples, len)?);
        self.clear(&mut rows).map(|()| rows)
    }

    fn upload(&self, values: &[&[f32]]) -> Result<Box<Rows>> {
        let rows = self.rows(values.len(), values.first().map_or(0, |row| row.len()))?;
        rows.upload(values.iter().copied()).map(|()| rows.into())
    }

    fn view<'a>(&self, rows: &[&'a [f32]]) -> Result<Cow<'a, Rows>> {
        Ok(Cow::Owned(*self.upload(rows)?))
    }

    fn share<'a>(&self, values: &'a [f32]) -> Result<Cow<'a, Rows>> {
        self.constant(values).map(Cow::Owned)
    }

    fn adopt(&self, values: Vec<f32>) -> Result<Box<Rows>> {
        self.constant(&values).map(Box::new)
    }

    fn download<'a>(&self, rows: &'a Rows) -> Result<Cow<'a, [f32]>> {
        rows.download().map(Cow::Owned)
    }

    fn release(&self, rows: Box<Rows>) -> Result<Vec<f32>> {
        rows.download()
    }

    /// Kernels want each row aligned, and graphs want the same addresses each time, so rows are copied on the device.
    unsafe fn view_at<'a>(&self, addresses: &[usize], len: usize) -> Result<Cow<'a, Rows>> {
        let rows = self.rows(addresses.len(), len)?;
        for (own, foreign, bytes) in rows.pieces(addresses, len)? {
            // SAFETY: the piece lies within the rows, and the caller vouches for the other side.
            unsafe { self.driver().copy(own, foreign, bytes) }?;
        }
        Ok(Cow::Owned(if addresses.len() == 1 { rows.for_all() } else { rows }))
    }

    unsafe fn copy_to(&self, addresses: &[usize], len: usize, rows: &Rows) -> Result<()> {
        let mut pieces = rows.pieces(addresses, len)?.into_iter();
        // SAFETY: as in `view_at`.
        pieces.try_for_each(|(own, foreign, bytes)| unsafe { self.driver().copy(foreign, own, bytes) })
    }

    unsafe fn within_stream<R>(&self, stream: Option<usize>, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let driver = self.driver();
        // Even work that fails may have begun on the caller's memory.
        let Some((theirs, ours)) = stream.zip(driver.stream()?) else {
            let result = work();
            return driver.synchronise().and(result);
        };
        // SAFETY: the caller vouches for its stream, and the other is the driver's own.
        unsafe { driver.make_wait(ours, theirs) }?;
        let result = work();
        unsafe { driver.make_wait(theirs, ours) }.and(result)
    }

    fn compile(&self, plan: &Plan, sums: Sums) -> Result<Program> {
        Program::new(self, plan, sums)
    }

    fn workspace(&self, program: &Program, samples: usize) -> Result<Workspace> {
        program.workspace(self, samples)
    }

    fn run(&self, program: &Program, pass: Pass, batches: &mut [Call<Gpu>], shared: Shared<Gpu>) -> Result<()> {
        batches.iter().try_for_each(|batch| self.submit_as_graph(program.commands(pass, batch, &shared)?))
    }

    fn stretches(&self, program: &Program) -> Vec<Vec<Range<usize>>> {
        program.summed()
    }

    fn clear(&self, rows: &mut Rows) -> Result<()> {
        self.submit([Command::Zero(rows.clone())])
    }

    fn copy(&self, to: &mut Rows, from: &Rows) -> Result<()> {
        self.submit([Combine { from: Some(from), ..Combine::default() }.command(self, to)?])
    }

    fn add(
        &self,
        to: &mut Rows,
        offset: usize,
        (weight, from): Term<Gpu>,
        part: Range<usize>,
        controls: Option<&Controls>,
    ) -> Result<()> {
        let to = to.part(offset, part.len())?;
        let from = from.part(part.start, part.len())?;
        let mask = controls.map(|controls| &controls.active);
        self.submit([self.addition(&to, (weight, &from), mask)?])
    }

    fn sum_of_squares(&self, rows: &Rows) -> Result<f64> {
        Ok(self.squares(rows)?.download::<f64>()?.iter().sum())
    }

    fn update<R: Elementwise>(&self, segments: Vec<Segment<Gpu>>, arrays: Vec<&mut Rows>) -> Result<()> {
        self.submit([self.elementwise::<R>(&segments, &arrays)?])
    }

    fn start_sum(
        &self,
        link: &mut Option<Nccl>,
        rows: &mut Rows,
        part: Range<usize>,
        ranks: &dyn Collective,
    ) -> Result<()> {
        let rows = rows.part(part.start, part.len())?;
        if link.is_none() {
            let join = || Nccl::join(self, ranks.own(), ranks.count(), |id| ranks.broadcast(id));
            ranks.watching(&mut || join().map(|nccl| *link = nccl))?;
        }
        if let Some(nccl) = link {
            // NCCL connects the ranks within its first sums.
            return ranks.watching(&mut || nccl.start_sum(&rows));
        }
        // The emulator has no NCCL.
        let mut values = rows.download()?;
        ranks.sum(&mut values);
        rows.upload([&values[..]])
    }

    fn finish_sums(&self, link: &mut Option<Nccl>, ranks: &dyn Collective) -> Result<()> {
        link.iter_mut().try_for_each(|nccl| ranks.watching(&mut || nccl.finish()))
    }

    fn controls(&self, policy: Policy, samples: usize, len: usize) -> Result<Controls> {
        Controls::new(self, policy, samples, len)
    }

    fn set_controls(&self, controls: &mut Controls, values: &[Control]) -> Result<()> {
        controls.rows.upload(values.chunks(1))
    }

    fn record_controls(&self, controls: &Controls, log: &mut Rows, slot: usize) -> Result<()> {
        self.submit([controls.record(self, log, slot)?])
    }

    fn combine(&self, to: &mut Rows, Stage { from, terms, time }: Stage<Gpu>, controls: &Controls) -> Result<()> {
        let time = time.map(|(time, fraction)| (&*time, fraction));
        let combine =
            Combine { from, terms: &terms, time, mask: Some(&controls.active), controls: Some(&controls.rows) };
        self.submit([combine.command(self, to)?])
    }

    fn judge(
        &self,
        controls: &mut Controls,
        phase: Phase,
        before: &Rows,
        after: &Rows,
        terms: &[Term<Gpu>],
    ) -> Result<()> {
        self.submit([controls.judge(self, phase, before, after, terms)?])
    }

    fn accept(&self, to: &mut Box<Rows>, from: &mut Box<Rows>, controls: &Controls) -> Result<()> {
        self.submit([
            Combine { from: Some(from), mask: Some(&controls.accepted), ..Combine::default() }.command(self, to)?
        ])
    }
}
