//! Tiling for `conv.cuh` and `correlate.cuh`.

use std::iter::successors;

use itertools::Itertools;

use super::boxes::Boxes;
use super::emit::{MULTIPROCESSORS, SHARED, Size, Steps};
use super::windows::Windows;
use super::{Precision, THREADS};
use crate::backend::source::{gcd, largest_divisor};
use crate::graph::op::Conv;
use crate::graph::plan::{Expr, TensorId};

/// What a thread can hold in registers: of a convolution's results, and of a weight gradient's.
const MOST_RESULTS: usize = 32;
const MOST_SUMS: usize = 72;
const MOST_THREAD_CELLS: usize = 16;
/// A block spends most of its life waiting, so all should run at once: about two on each multiprocessor.
const RESIDENT_THREADS: usize = 256 * THREADS;
/// The cells that a block of a weight gradient has at once, counted for each of its jobs.
const VISITED_CELLS: usize = 4096;
const WARPS: usize = THREADS / 32;

fn halvings(most: usize, least: usize) -> impl Iterator<Item = usize> + Clone {
    successors(Some(most), move |&size| (size > least).then_some(size / 2))
}

impl Steps<'_> {
    pub(super) fn staged_conv(&mut self, conv: &Conv, windows: Windows, input: &Expr, weights: TensorId) {
        let (shape, taps) = (self.kernel.shape, conv.taps());
        let (inputs, outputs) = (input.shape.channels() / conv.groups, shape.channels() / conv.groups);
        let room = MOST_RESULTS / (1 + self.result_loads()).min(8);
        let results = (self.usual_batch() * shape.len() / RESIDENT_THREADS).clamp(1, room);
        let thread_channels = largest_divisor(outputs, results.clamp(4, 8));
        let thread_cells = 1 << (results / thread_channels).clamp(1, MOST_THREAD_CELLS).ilog2();
        let group_teams = outputs / thread_channels;
        // A block's channels are part of one group, or whole groups.
        let tile_channels = |boxes: &Boxes| {
            let room = (THREADS / boxes.places()).min(64 / thread_channels);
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
        let (span, is_wide) = (windows.axes.map(|axis| axis.kernel), self.is_wide(windows.input[2]));
        let sizes =
            halvings(THREADS / largest_divisor(group_teams, 4), 32).cartesian_product(halvings(thread_cells, 1));
        let sized = sizes.map(|(places, cells)| Boxes::new(windows, span, is_wide, places, cells)).collect_vec();
        let fitting = sized.iter().find(|boxes| per_input(boxes) <= SHARED);
        let (boxes, stages) = (fitting.unwrap_or(&sized[0]), fitting.is_some());

        let (mut source, channels, chunk) =
            (self.source(), tile_channels(boxes), largest_divisor(inputs, SHARED / per_input(boxes)));
        source.arg("WEIGHTS", weights);
        windows.define(&mut source, conv);
        boxes.define(&mut source, input, stages);
        source.sizes(&[("GROUP_INPUTS", inputs), ("GROUP_OUTPUTS", outputs), ("CHUNK", chunk)]);
        source.sizes(&[("WEIGHT_PITCH", pitch(boxes)), ("THREAD_CHANNELS", thread_channels)]);
        let window = span[1] * span[2];
        source.unroll("WINDOW_LOOP", stages && window <= 9);
        source.define("INPUT_LOOP", if stages && window == 1 { "_Pragma(\"unroll 4\")" } else { "ROLLED" });
        let unit = self.whole_unit(&source, channels);
        self.tallies(&mut source, channels, unit, boxes.count());
        self.define_results(&mut source);
        let piece = gcd(unit, thread_channels);
        source.sizes(&[("PIECE", piece)]);
        let blocks = shape.channels() / channels * shape.frames() * boxes.count();
        let threads = (channels / thread_channels * boxes.places()).next_multiple_of(32);
        // The weights start on 16 bytes.
        let staged = if stages { chunk * per_input(boxes) + 3 } else { 0 };
        let moments = if self.kernel.statistics.is_empty() { 0 } else { 4 * channels / piece * boxes.places() };
        self.push(source, "conv.cuh", Size { blocks, threads, shared: staged.max(moments) });
    }

    pub(super) fn staged_correlate(&mut self, conv: &Conv, windows: Windows, fine: &Expr, coarse: TensorId) {
        let shape = self.plan.tensors[coarse].shape;
        let (inputs, outputs) = (fine.shape.channels() / conv.groups, shape.channels() / conv.groups);
        let rows = largest_divisor(outputs, 8);
        let [_, along_y, along_x] = windows.axes.map(|axis| axis.kernel);
        let tiling = |most_taps: usize, cells: usize| {
            let x = largest_divisor(along_x, most_taps);
            let span = [1, if x == along_x { largest_divisor(along_y, most_taps / x) } else { 1 }, x];
            let thread_inputs = largest_divisor(inputs, most_taps.min(8) / (span[1] * x));
            let group_jobs = largest_divisor(inputs / thread_inputs, WARPS);
            let thread_cells = (if rows < 4 { 4 } else { 2 }).min(cells);
            let places = (cells / group_jobs.next_power_of_two() / thread_cells).max(1);
            let boxes = Boxes::new(windows, span, self.is_wide(windows.input[2]), places, thread_cells);
            let groups = largest_divisor(conv.groups, (cells / boxes.cells()).min(WARPS) / group_jobs);
            Correlation { boxes, span, rows, thread_inputs, tile_inputs: thread_inputs * group_jobs, groups }
        };
        let with_spans = halvings(VISITED_CELLS, THREADS).map(|cells| tiling(MOST_SUMS / rows, cells));
        let mut tried = with_spans.chain(halvings(VISITED_CELLS, 1).map(|cells| tiling(1, cells)));
        let tiles = tried.find(|tiles| tiles.staged() <= SHARED).expect("one tap on one cell fits");
        let Correlation { boxes, span, thread_inputs, tile_inputs, groups, .. } = tiles;
        let count = shape.channels() / groups / rows * (inputs / tile_inputs) * (conv.taps() / (span[1] * span[2]));
        let wanted = 2 * MULTIPROCESSORS / (self.usual_batch() * count);
        let visits = shape.frames() * boxes.count();
        let splits = visits.div_ceil(visits.div_ceil(wanted.max(1)));
        let jobs = groups * tile_inputs / thread_inputs;
        let sharing = (WARPS / jobs).min(boxes.places().div_ceil(32));

        let mut source = self.source();
        source.arg("COARSE", coarse);
        windows.define(&mut source, conv);
        boxes.define(&mut source, fine, true);
        source.per_axis("SPAN", span);
        source.sizes(&[("GROUP_INPUTS", inputs), ("GROUP_OUTPUTS", outputs), ("COARSE_FRAMES", shape.frames())]);
        source.sizes(&[("ROWS", rows), ("THREAD_INPUTS", thread_inputs), ("TILE_INPUTS", tile_inputs)]);
        source.sizes(&[("TILE_GROUPS", groups), ("SHARING", sharing), ("SPLITS", splits)]);
        let is_wide = [windows.output[2], boxes.tile[2]].iter().all(|cells| cells.is_multiple_of(4));
        source.sizes(&[("COARSE_WIDE", (is_wide && self.is_aligned(coarse)).into())]);
        let shared = tiles.staged().max(WARPS * MOST_SUMS);
        let size = Size { blocks: count * splits, threads: 32 * jobs * sharing, shared };
        self.push_in_parts(source, "correlate.cuh", size, splits, Precision::Fp32);
    }
}

/// A block's part of a weight gradient.
#[derive(Clone, Copy)]
struct Correlation {
    boxes: Boxes,
    span: [usize; 3],
    rows: usize,
    thread_inputs: usize,
    tile_inputs: usize,
    groups: usize,
}

impl Correlation {
    /// Floats of both sides. The coarse one starts on 16 bytes.
    fn staged(&self) -> usize {
        let fine = self.boxes.staged_cells().saturating_mul(self.groups * self.tile_inputs);
        fine.saturating_add(3 + self.groups * self.rows * self.boxes.cells())
    }
}
