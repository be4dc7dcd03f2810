//! Chooses the tiles of a matrix product, for `tiles.cuh`.

use itertools::Itertools;

use super::emit::{MULTIPROCESSORS, Size, Source, USUAL_BATCH};
use super::{Precision, THREADS};

/// Rows, columns, and words of depth in a step. Small tiles take deep steps, so that a block seldom waits for memory.
const SHAPES: [[usize; 3]; 8] =
    [[128, 64, 16], [64, 64, 16], [32, 64, 32], [64, 32, 32], [32, 32, 64], [16, 64, 32], [64, 16, 32], [16, 16, 128]];
const MOST_SPLITS: usize = 64;
/// Of a thread in a step. Each holds an address in registers.
const MOST_LOADS: usize = 12;
/// Rough figures for the choice, in a multiprocessor's cycles.
const LOAD_CYCLES: f64 = 400.0;
const LAUNCH_CYCLES: f64 = 2000.0;
const FLOATS_IN_A_CYCLE: f64 = 400.0;

#[derive(Clone, Copy)]
pub struct Tiles {
    pub rows: usize,
    pub columns: usize,
    words: usize,
    precision: Precision,
    /// Stretches of the depth, each with blocks of its own.
    pub splits: usize,
    split_depth: usize,
    pub blocks: usize,
}

/// How a factor lies in memory.
#[derive(Clone, Copy)]
pub struct Factor {
    /// Whether values at neighbouring depths are neighbours, or those of neighbouring rows or columns.
    pub along_depth: bool,
    /// Whether four such can be loaded at once.
    pub is_wide: bool,
}

impl Tiles {
    /// `count` gives the tiles that cover a sample's result, by their rows and columns.
    pub fn fastest(
        depth: usize,
        count: impl Fn(usize, usize) -> usize,
        can_split: bool,
        precision: Precision,
    ) -> Tiles {
        let splits = (0..=if can_split { MOST_SPLITS.ilog2() } else { 0 }).map(|power| 1 << power);
        let all = SHAPES.into_iter().cartesian_product(splits).map(|([rows, columns, words], wanted)| {
            let words = words.min(depth.div_ceil(precision.values_in_a_word()).next_power_of_two().max(16));
            let split_depth = depth.div_ceil(wanted).next_multiple_of(words * precision.values_in_a_word());
            let splits = depth.div_ceil(split_depth);
            Tiles { rows, columns, words, precision, splits, split_depth, blocks: count(rows, columns) * splits }
        });
        all.min_by(|a, b| a.cycles().total_cmp(&b.cycles())).expect("there are shapes")
    }

    fn cycles(&self) -> f64 {
        let [area, edges] = [self.rows * self.columns, self.rows + self.columns].map(|count| count as f64);
        let blocks = (USUAL_BATCH * self.blocks) as f64;
        // For each unit of depth: arithmetic or reading shared memory, whichever is slower, and then filling that.
        let each = (area / 128.0).max(edges / 4.0) + edges / 32.0;
        let steps = self.split_depth / (self.words * self.precision.values_in_a_word());
        let summing = if self.splits > 1 { LAUNCH_CYCLES + 2.0 * blocks * area / FLOATS_IN_A_CYCLE } else { 0.0 };
        (blocks / MULTIPROCESSORS as f64).max(1.0) * self.split_depth as f64 * each
            + steps as f64 * LOAD_CYCLES
            + summing
    }

    /// Defines what `tiles.cuh` needs.
    pub fn define(&self, source: &mut Source, left: Factor, right: Factor) -> Size {
        let loads = (self.rows + self.columns) * self.words * self.precision.values_in_a_word() / THREADS;
        let is_crowded = !left.is_wide && !right.is_wide && loads > MOST_LOADS && self.words > 16;
        let words = if is_crowded { self.words / 2 } else { self.words };
        source.sizes(&[("TILE_ROWS", self.rows), ("TILE_COLUMNS", self.columns), ("TILE_DEPTH", words)]);
        source.sizes(&[("SPLIT_DEPTH", self.split_depth)]);
        source.define("PRECISION", self.precision.to_string().to_uppercase());
        let mut panels = 0;
        for (name, factor, lines) in [("LEFT", left, self.rows), ("RIGHT", right, self.columns)] {
            source.define(&format!("{name}_ALONG_DEPTH"), u8::from(factor.along_depth));
            source.define(&format!("{name}_WIDE"), u8::from(factor.is_wide));
            panels += if factor.along_depth { lines * (words + 4) } else { words * (lines + 8) };
        }
        Size { shared: panels.max(self.rows * (self.columns + 4)), ..Size::new(self.blocks) }
    }
}
