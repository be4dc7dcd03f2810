//! Tiling for `attention.cuh` and `attention_gradient.cuh`.

use super::THREADS;
use super::emit::{SHARED, Size, Steps};
use crate::backend::source::{self, even_parts};
use crate::graph::op::{Among, Attention};
use crate::graph::plan::{Expr, TensorId};
use crate::{Error, Result};

/// The places of a line that a block has at once.
const LONGEST_TILE: usize = 32;
/// The values of each operand that it has, which bounds a thread's registers.
const MOST_VALUES: usize = 16 * THREADS;

/// See `lines.cuh`.
#[derive(Clone, Copy)]
struct Tiles {
    tile: usize,
    lines: usize,
    slots: usize,
    pair_pitch: usize,
    shared: usize,
}

impl Steps<'_> {
    pub(super) fn attention(
        &mut self,
        attention: &Attention,
        operands: &[Expr],
        biases: Option<TensorId>,
    ) -> Result<()> {
        let is_gradient = operands.len() == 4;
        let shape = operands[0].shape;
        let [before, length, after] = source::lines(attention, shape);
        let width = shape.channels() / attention.heads;
        // In a window no two keys share a bucket, so there is nothing to gather.
        let gathered = if matches!(attention.among, Among::Lines(_)) { attention.buckets } else { 0 };
        let with_slots = |most: usize| {
            let tile = even_parts(length, LONGEST_TILE.min(most), 1);
            let lines = (most / tile).min(before * after);
            let slots = (lines * tile).next_power_of_two();
            // It spreads a key's pairs over the banks.
            let pair_pitch = slots + if after > 1 { lines } else { 1 };
            let pairs = if is_gradient { 2 * tile * pair_pitch + gathered * slots } else { tile * pair_pitch };
            Tiles { tile, lines, slots, pair_pitch, shared: 2 * width * slots + pairs }
        };
        let suits = |own: &Tiles| {
            own.shared <= SHARED && (own.slots == 1 || own.slots * width.max(2 * own.tile) <= MOST_VALUES)
        };
        let Some(tiles) = (0..8).rev().map(|power| with_slots(1 << power)).find(suits) else {
            let name = &self.kernel.name;
            let most = (SHARED - gathered - 4) / 2;
            return Err(Error::Limit(format!("`{name}` has heads of {width} channels; with CUDA the limit is {most}")));
        };
        let count = length.div_ceil(tiles.tile);
        let blocks = attention.heads * count * (before * after).div_ceil(tiles.lines);
        let passes: &[[bool; 2]] =
            if is_gradient && count > 1 { &[[true, false], [false, true]] } else { &[[true; 2]] };
        let kept = self.reserve(3 * attention.heads * shape.positions() * (passes.len() - 1));
        for &[of_queries, of_keys] in passes {
            let mut source = self.source();
            source.attention(attention, operands, biases);
            source.sizes(&[("TILE", tiles.tile), ("LINES", tiles.lines), ("SLOTS", tiles.slots)]);
            source.sizes(&[("PAIR_PITCH", tiles.pair_pitch), ("KEPT_AT", kept)]);
            source.sizes(&[("OF_QUERIES", of_queries.into()), ("OF_KEYS", of_keys.into())]);
            let template = if is_gradient { "attention_gradient.cuh" } else { "attention.cuh" };
            let cost = self.push(source, template, Size { shared: tiles.shared, ..Size::new(blocks) });
            cost.flops /= passes.len() as u64;
        }
        Ok(())
    }
}
