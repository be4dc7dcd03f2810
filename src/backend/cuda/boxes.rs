//! Boxes of a convolution's results, for `box.cuh`.

use super::emit::Source;
use super::windows::Windows;
use crate::backend::source::even_parts;
use crate::graph::op::Op;
use crate::graph::plan::{Expr, Term};
use crate::graph::shape::CHANNEL;

#[derive(Clone, Copy)]
pub struct Boxes {
    windows: Windows,
    /// The part of a window that is staged at once.
    span: [usize; 3],
    /// Whether its input's expression can give four cells at a time.
    is_wide: bool,
    pub tile: [usize; 3],
    thread_cells: usize,
    is_along_y: bool,
}

impl Boxes {
    /// For at most so many `places`, each with up to `thread_cells` cells. Rows of a warp's length keep stores coalesced.
    pub fn new(windows: Windows, span: [usize; 3], is_wide: bool, places: usize, thread_cells: usize) -> Boxes {
        let is_along_y = windows.output[1] >= thread_cells * windows.up[1];
        let axis = if is_along_y { 1 } else { 2 };
        let mut all = windows.output;
        all[axis] = all[axis].div_ceil(thread_cells);
        let has_deep_halo = all[0] > 1 && span[0] > 1;
        let row = if has_deep_halo { 16 } else { 32 * (thread_cells / 8).max(1) };
        let row = row.max(places / (all[0] * all[1])).min(places);
        let x = if all[2] <= row { all[2] } else { even_parts(all[2], row, 1).next_multiple_of(8).min(row) };
        let rows = places / x;
        let planes = if has_deep_halo { (rows * thread_cells).isqrt().min(rows) } else { 1 };
        let z = even_parts(all[0], planes.max(rows / all[1]), 1);
        let mut tile = [z, even_parts(all[1], rows / z, 1), x];
        // A thread's cells must be of one phase.
        if thread_cells > 1 && !tile[axis].is_multiple_of(windows.up[axis]) {
            return Boxes::new(windows, span, is_wide, places, thread_cells / 2);
        }
        tile[axis] *= thread_cells;
        Boxes { windows, span, is_wide, tile, thread_cells, is_along_y }
    }

    pub fn cells(&self) -> usize {
        self.tile.iter().product()
    }

    pub fn places(&self) -> usize {
        self.cells() / self.thread_cells
    }

    pub fn count(&self) -> usize {
        (0..3).map(|axis| self.windows.output[axis].div_ceil(self.tile[axis])).product()
    }

    /// The input cells that a box reads along an axis.
    fn read(&self, axis: usize) -> usize {
        let (tile, up, window) = (self.tile[axis], self.windows.up[axis], self.windows.axes[axis]);
        let further = if tile.is_multiple_of(up) { tile / up - 1 } else { (tile - 1).div_ceil(up) };
        further * window.stride + (self.span[axis] - 1) * window.dilation + 1
    }

    /// If every box's rows can be loaded four cells at a time, the cells to stage before them.
    fn lead(&self) -> Option<usize> {
        let (tile, up, window) = (self.tile[2], self.windows.up[2], self.windows.axes[2]);
        let starts_aligned =
            tile >= self.windows.output[2] || tile.is_multiple_of(up) && (tile / up * window.stride).is_multiple_of(4);
        let is_wide = starts_aligned && self.is_wide && self.span[2] == window.kernel;
        is_wide.then(|| window.before.next_multiple_of(4) - window.before)
    }

    fn staged(&self) -> [usize; 3] {
        let row = self.lead().map_or(self.read(2), |lead| (lead + self.read(2)).next_multiple_of(4));
        // Where a warp has several short rows, the next should start in the bank after the last.
        let rows_apart = self.thread_cells * self.windows.axes[1].stride;
        let is_spread = |pitch: &usize| self.is_along_y && rows_apart * pitch % 32 == self.tile[2];
        [self.read(0), self.read(1), [row, row + 4].into_iter().find(is_spread).unwrap_or(row)]
    }

    pub fn staged_cells(&self) -> usize {
        self.staged().iter().fold(1, |cells, len| len.saturating_mul(cells))
    }

    pub fn define(&self, source: &mut Source, input: &Expr, stages: bool) {
        source.function("input", input);
        let seam = match &input.term {
            Term::Apply(Op::Concat { axis: CHANNEL }, parts) => parts[0].shape.channels(),
            _ => 0,
        };
        source.sizes(&[("SEAM", seam)]);
        source.per_axis("TILE", self.tile);
        source.per_axis("STAGED", if stages { self.staged() } else { [1; 3] });
        source.sizes(&[("STAGES", stages.into()), ("WIDE", self.lead().is_some().into())]);
        source.sizes(&[("LEAD", self.lead().unwrap_or(0)), ("READ_X", self.read(2))]);
        source.sizes(&[("THREAD_CELLS", self.thread_cells), ("ALONG_Y", self.is_along_y.into())]);
    }
}
