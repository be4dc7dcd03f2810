//! Chooses the tiles of a matrix product, for `tiles.cuh`.

use itertools::Itertools;

use super::emit::{MULTIPROCESSORS, SHARED, Size, Source};
use super::{Precision, THREADS};

/// Rows, columns, and words of depth in a step. Small tiles take deep steps, so that a block seldom waits for memory.
const SHAPES: [[usize; 3]; 11] = [
    [128, 128, 16],
    [128, 64, 16],
    [64, 64, 32],
    [32, 64, 32],
    [64, 32, 32],
    [32, 32, 64],
    [16, 64, 64],
    [64, 16, 64],
    [16, 32, 64],
    [32, 16, 64],
    [16, 16, 128],
];
const MOST_SPLITS: usize = 256;
/// What a thread has for its loads in a step. A single value takes a second one for its address.
const LOAD_REGISTERS: usize = 32;
/// Rough figures for the choice, in a multiprocessor's cycles.
const LOAD_CYCLES: f64 = 500.0;
const LAUNCH_CYCLES: f64 = 1000.0;
const FLOATS_IN_A_CYCLE: f64 = 400.0;

/// How a factor lies in memory.
#[derive(Clone, Copy)]
pub struct Factor {
    /// Whether values at neighbouring depths are neighbours, or those of neighbouring rows or columns.
    pub along_depth: bool,
    /// Whether four such can be loaded at once.
    pub is_wide: bool,
}

/// What is to be tiled.
#[derive(Clone, Copy)]
pub struct Multiplication {
    pub factors: [Factor; 2],
    pub depth: usize,
    pub can_split: bool,
    pub precision: Precision,
    pub usual_batch: usize,
}

#[derive(Clone, Copy)]
pub struct Tiles {
    of: Multiplication,
    pub rows: usize,
    pub columns: usize,
    words: usize,
    /// Stretches of the depth, each with blocks of its own.
    pub splits: usize,
    split_depth: usize,
    blocks: usize,
}

impl Multiplication {
    /// `count` gives the tiles that cover a sample's result, by their rows and columns.
    pub fn fastest_tiles(self, count: impl Fn(usize, usize) -> usize) -> Tiles {
        let values = self.precision.values_in_a_word();
        let splits = (0..=if self.can_split { MOST_SPLITS.ilog2() } else { 0 }).map(|power| 1 << power);
        let all = SHAPES.into_iter().cartesian_product(splits).filter_map(|([rows, columns, most_words], wanted)| {
            let most_words = most_words.min(self.depth.div_ceil(wanted * values).next_power_of_two().max(16));
            let with_words = |words: usize| {
                let split_depth = self.depth.div_ceil(wanted).next_multiple_of(words * values);
                let splits = self.depth.div_ceil(split_depth);
                Tiles { of: self, rows, columns, words, splits, split_depth, blocks: count(rows, columns) * splits }
            };
            (3..=most_words.ilog2()).rev().map(|power| with_words(1 << power)).find(Tiles::fits)
        });
        all.min_by(|a, b| a.cycles().total_cmp(&b.cycles())).expect("some shape always fits")
    }
}

impl Tiles {
    fn sides(&self) -> impl Iterator<Item = (Factor, usize)> {
        self.of.factors.into_iter().zip([self.rows, self.columns])
    }

    fn step_depth(&self) -> usize {
        self.words * self.of.precision.values_in_a_word()
    }

    /// The parts of a block that each take some of a step's depth.
    fn slices(&self) -> usize {
        if self.of.precision == Precision::Fp32 { 16 * THREADS / (self.rows.min(64) * self.columns) } else { 1 }
    }

    fn shared(&self) -> usize {
        let panel = |(factor, lines): (Factor, usize)| match (self.of.precision, factor.along_depth) {
            (Precision::Fp32, _) => self.words * (lines + 4),
            (_, true) => lines * (self.words + 4),
            (_, false) => self.words * (lines + 8),
        };
        let pairs = if self.split_depth > self.step_depth() { 2 } else { 1 };
        (pairs * self.sides().map(panel).sum::<usize>()).max(self.slices() * self.rows.min(64) * (self.columns + 4))
    }

    fn fits(&self) -> bool {
        let held =
            |(factor, lines): (Factor, usize)| lines * self.step_depth() / THREADS * if factor.is_wide { 1 } else { 2 };
        // A thread with 64 sums has no registers for gathering, or for the operands of plain multiplications.
        let is_streamed = self.of.precision != Precision::Fp32 && self.of.factors.iter().all(|factor| factor.is_wide);
        let room = if self.columns <= 64 { LOAD_REGISTERS } else { usize::from(is_streamed) * LOAD_REGISTERS / 2 };
        let has_registers = self.sides().map(held).sum::<usize>() <= room;
        has_registers && self.shared() <= SHARED && self.words >= self.slices()
    }

    fn cycles(&self) -> f64 {
        let area = (self.rows * self.columns) as f64;
        let blocks = self.of.usual_batch * self.blocks;
        // For each unit of depth: the arithmetic with its reads of shared memory, and then filling that.
        let arithmetic = match self.of.precision {
            Precision::Fp32 => area / if self.rows > 64 { 105.0 } else { 85.0 },
            rounded => (self.rows + self.columns) as f64 / 8.0 / rounded.values_in_a_word() as f64,
        };
        let filling: f64 =
            self.sides().map(|(factor, lines)| lines as f64 / if factor.is_wide { 16.0 } else { 5.0 }).sum();
        let busy = self.split_depth as f64 * (arithmetic + filling) + area * (self.slices() as f64 / 16.0 + 0.1);
        let waiting = (self.split_depth / self.step_depth() + 3) as f64 * LOAD_CYCLES;
        let summing =
            if self.splits > 1 { LAUNCH_CYCLES + 2.0 * blocks as f64 * area / FLOATS_IN_A_CYCLE } else { 0.0 };
        // Two blocks share a multiprocessor, and each works while the other waits.
        let each = blocks.div_ceil(MULTIPROCESSORS);
        (each as f64 * busy).hypot(each.div_ceil(2) as f64 * waiting) + summing
    }

    /// Defines what `tiles.cuh` needs.
    pub fn define(&self, source: &mut Source) -> Size {
        source.sizes(&[("TILE_ROWS", self.rows), ("TILE_COLUMNS", self.columns), ("TILE_DEPTH", self.words)]);
        source.sizes(&[("SPLIT_DEPTH", self.split_depth)]);
        source.define("PRECISION", self.of.precision.to_string().to_uppercase());
        for (name, factor) in ["LEFT", "RIGHT"].into_iter().zip(self.of.factors) {
            source.define(&format!("{name}_ALONG_DEPTH"), u8::from(factor.along_depth));
            source.define(&format!("{name}_WIDE"), u8::from(factor.is_wide));
        }
        Size { shared: self.shared(), ..Size::new(self.blocks) }
    }
}
