//! Tiling for `conv.cuh` and `correlate.cuh`.

use super::emit::{SHARED, Size, Source, Steps};
use super::windows::Windows;
use super::{Precision, THREADS};
use crate::backend::source::{even_parts, largest_divisor};
use crate::graph::op::Conv;
use crate::graph::plan::{Expr, TensorId};

/// Blocks for one sample of a weight gradient: with a batch, enough to fill a GPU.
const GRADIENT_BLOCKS: usize = 128;
const MOST_SPLITS: usize = 32;

/// A box of a convolution's results.
struct Boxes {
    windows: Windows,
    /// Whether its input's expression can give four cells at a time.
    is_wide: bool,
    tile: [usize; 3],
}

impl Boxes {
    /// A box of at most `cells` cells. Rows of a warp's length keep loads and stores coalesced.
    fn new(windows: Windows, is_wide: bool, cells: usize) -> Boxes {
        let output = windows.output;
        let row = if output[0] > 1 { 16 } else { 32 }.max(cells / (output[0] * output[1])).min(cells);
        let x = if output[2] <= row { output[2] } else { even_parts(output[2], row, 1).next_multiple_of(8).min(row) };
        let z = even_parts(output[0], (cells / x).isqrt().max(cells / x / output[1]), 1);
        Boxes { windows, is_wide, tile: [z, even_parts(output[1], cells / x / z, 1), x] }
    }

    fn cells(&self) -> usize {
        self.tile.iter().product()
    }

    fn count(&self) -> usize {
        (0..3).map(|axis| self.windows.output[axis].div_ceil(self.tile[axis])).product()
    }

    /// The input cells that a box reads along an axis.
    fn read(&self, axis: usize) -> usize {
        let (tile, up, window) = (self.tile[axis], self.windows.up[axis], self.windows.axes[axis]);
        let further = if tile.is_multiple_of(up) { tile / up - 1 } else { (tile - 1).div_ceil(up) };
        further * window.stride + window.reach() + 1
    }

    /// If every box's rows can be loaded four cells at a time, the cells to stage before them.
    fn lead(&self) -> Option<usize> {
        let (tile, window) = (self.tile[2], self.windows.axes[2]);
        let starts_aligned = tile >= self.windows.output[2]
            || tile.is_multiple_of(self.windows.up[2]) && (tile / self.windows.up[2] * window.stride).is_multiple_of(4);
        (starts_aligned && self.is_wide).then(|| window.before.next_multiple_of(4) - window.before)
    }

    fn staged(&self) -> [usize; 3] {
        [self.read(0), self.read(1), self.lead().map_or(self.read(2), |lead| (lead + self.read(2)).next_multiple_of(4))]
    }

    fn staged_cells(&self) -> usize {
        self.staged().iter().fold(1, |cells, len| len.saturating_mul(cells))
    }

    /// Defines what `box.cuh` needs.
    fn define(&self, source: &mut Source, conv: &Conv, stages: bool) {
        self.windows.define(source, conv);
        source.per_axis("TILE", self.tile);
        source.per_axis("STAGED", if stages { self.staged() } else { [1; 3] });
        source.sizes(&[("STAGES", stages.into()), ("WIDE", self.lead().is_some().into())]);
        source.sizes(&[("LEAD", self.lead().unwrap_or(0)), ("READ_X", self.read(2))]);
    }
}

/// The largest box of up to `cells` cells for which `fits` holds, or else one that will not be staged.
fn fitting(cells: usize, boxes: impl Fn(usize) -> Boxes, fits: impl Fn(&Boxes) -> bool) -> (Boxes, bool) {
    let mut sizes = std::iter::successors(Some(cells), |&cells| (cells > 32).then_some(cells / 2));
    sizes
        .find_map(|cells| Some(boxes(cells)).filter(&fits))
        .map_or_else(|| (boxes(cells), false), |found| (found, true))
}

impl Steps<'_> {
    pub(super) fn staged_conv(&mut self, conv: &Conv, windows: Windows, input: &Expr, weights: TensorId) {
        let (shape, taps, is_phased) = (self.kernel.shape, conv.taps(), conv.transposed && conv.is_strided());
        let (inputs, outputs) = (input.shape.channels() / conv.groups, shape.channels() / conv.groups);
        // Small results are spread over more threads. In a strided transpose, each cell has weights of its own.
        let thread_channels = largest_divisor(outputs, if shape.len() >= 64 << 10 { 8 } else { 4 });
        let thread_cells = if is_phased { 1 } else { (shape.len() / thread_channels / (8 << 10)).clamp(1, 4) };
        let (group_teams, thread_cells) = (outputs / thread_channels, 1 << thread_cells.ilog2());
        let team_threads = |boxes: &Boxes| boxes.cells().div_ceil(thread_cells);
        // A block's channels are part of one group, or whole groups.
        let tile_channels = |boxes: &Boxes| {
            let room = (THREADS / team_threads(boxes)).min(64 / thread_channels);
            let teams = if room < group_teams {
                largest_divisor(group_teams, room)
            } else {
                group_teams * largest_divisor(conv.groups, room / group_teams)
            };
            teams * thread_channels
        };
        // The extra 4 spreads the weights' rows over the banks of shared memory.
        let pitch = |boxes: &Boxes| tile_channels(boxes) + if tile_channels(boxes).is_multiple_of(16) { 4 } else { 0 };
        let per_input = |boxes: &Boxes| {
            boxes
                .staged_cells()
                .saturating_mul(tile_channels(boxes).div_ceil(outputs))
                .saturating_add(taps * pitch(boxes))
        };
        let cells = THREADS / largest_divisor(group_teams, 4) * thread_cells;
        let (boxes, stages) = fitting(
            cells,
            |cells| Boxes::new(windows, self.is_wide(windows.input[2]), cells),
            |boxes| per_input(boxes) <= SHARED,
        );

        let (mut source, channels, chunk) =
            (self.source(), tile_channels(&boxes), largest_divisor(inputs, SHARED / per_input(&boxes)));
        source.function("input", input);
        source.arg("WEIGHTS", weights);
        boxes.define(&mut source, conv, stages);
        source.sizes(&[
            ("GROUP_INPUTS", inputs),
            ("GROUP_OUTPUTS", outputs),
            ("CHUNK", chunk),
            ("WEIGHT_PITCH", pitch(&boxes)),
        ]);
        source.sizes(&[
            ("THREAD_CHANNELS", thread_channels),
            ("THREAD_CELLS", thread_cells),
            ("CELL_THREADS", team_threads(&boxes)),
        ]);
        let window = windows.axes[1].kernel * windows.axes[2].kernel;
        source.unroll("WINDOW_LOOP", stages && window <= 9);
        source.define("INPUT_LOOP", if stages && window == 1 { "_Pragma(\"unroll 4\")" } else { "ROLLED" });
        self.tallies(&mut source, channels, boxes.cells(), boxes.count());
        let blocks = shape.channels() / channels * shape.frames() * boxes.count();
        let threads = (channels / thread_channels * team_threads(&boxes)).next_multiple_of(32);
        // The weights start on 16 bytes.
        let shared = if stages { chunk * per_input(&boxes) + 3 } else { 0 };
        self.push(source, "conv.cuh", Size { blocks, threads, shared });
    }

    pub(super) fn staged_correlate(&mut self, conv: &Conv, windows: Windows, fine: &Expr, coarse: TensorId) {
        let (shape, taps) = (self.plan.tensors[coarse].shape, conv.taps());
        let (inputs, outputs) = (fine.shape.channels() / conv.groups, shape.channels() / conv.groups);
        let (rows, block_lines) = (largest_divisor(outputs, 8), even_parts(inputs * taps, 9 * THREADS / 32, 1));
        let lines = block_lines.div_ceil(THREADS / 32);
        let warps = block_lines.div_ceil(lines);
        let straddled = if (warps * lines).is_multiple_of(taps) { 0 } else { 1 };
        let channels = ((warps * lines).div_ceil(taps) + straddled).min(inputs);
        let fits = |boxes: &Boxes| boxes.staged_cells().saturating_mul(channels) <= SHARED;
        let (boxes, stages) = fitting(512, |cells| Boxes::new(windows, self.is_wide(windows.input[2]), cells), fits);
        let tiles = shape.channels() / rows * (inputs * taps).div_ceil(warps * lines);
        let splits = (GRADIENT_BLOCKS / tiles).clamp(1, MOST_SPLITS).min(shape.frames() * boxes.count());

        let mut source = self.source();
        source.function("input", fine);
        source.arg("COARSE", coarse);
        boxes.define(&mut source, conv, stages);
        source.sizes(&[("GROUP_INPUTS", inputs), ("GROUP_OUTPUTS", outputs), ("COARSE_FRAMES", shape.frames())]);
        source.sizes(&[
            ("ROWS", rows),
            ("LINES", lines),
            ("STAGED_CHANNELS", channels),
            ("SPLITS", splits),
            ("LINE_WARPS", warps),
        ]);
        let shared = if stages { channels * boxes.staged_cells() } else { 0 };
        let size = Size { blocks: tiles * splits, threads: 32 * warps, shared };
        self.push_in_parts(source, "correlate.cuh", size, splits, Precision::Fp32);
    }
}
