//! Tiling for `contract.h`.

use std::cmp::Reverse;

use itertools::Itertools;

use super::source::{Source, Unit};
use crate::backend::source::{even_parts, largest_divisor};
use crate::graph::op::{Contract, INDICES};
use crate::graph::plan::TensorId;

/// Multiply-adds of whole vectors in a task.
const TASK: usize = 32 << 10;

/// An index, with its stride in the left factor, the right factor and the result.
#[derive(Clone, Copy)]
struct Loop {
    len: usize,
    strides: [usize; 3],
}

impl Loop {
    const NONE: Loop = Loop { len: 1, strides: [0; 3] };

    fn in_blocks(self, block: usize) -> Loop {
        Loop { len: self.len.div_ceil(block), strides: self.strides.map(|stride| stride * block) }
    }
}

pub fn emit(mut source: Source, contract: &Contract, factors: [TensorId; 2]) -> Unit {
    let result = source.kernel.writes().next().expect("a contraction stores its result");
    let mut tensors = [factors[0], factors[1], result];
    // An index that steps over whole channels steps over the gaps between them too.
    let stride = |operand: usize, index: usize| {
        let (dense, positions) =
            (contract.strides[operand][index], source.plan.tensors[tensors[operand]].shape.positions());
        dense / positions * source.args.pitch(tensors[operand]) + dense % positions
    };
    let all =
        (0..INDICES).map(|index| Loop { len: contract.sizes[index], strides: [0, 1, 2].map(|own| stride(own, index)) });
    let (mut free, mut terms): (Vec<_>, Vec<_>) = all.filter(|own| own.len > 1).partition(|own| own.strides[2] > 0);
    let mut lane = free.iter().position(|own| own.strides[2] == 1).map_or(Loop::NONE, |place| free.remove(place));

    let (lanes, gathers) = (source.target.lanes(), lane.strides.iter().any(|&stride| stride > 1));
    let vectors = largest_divisor(lane.len.div_ceil(lanes), if gathers { 1 } else { 3 });
    let rows_along = |own: &Loop| largest_divisor(own.len, ((source.target.registers() - 4) / vectors).min(16));
    // Rows should share the factor that costs most to load.
    let choices = (0..free.len()).cartesian_product(0..2).filter(|&(place, shared)| free[place].strides[shared] == 0);
    let best = choices.max_by_key(|&(place, shared)| (lane.strides[shared].min(2), rows_along(&free[place])));
    let mut row = best.map_or(Loop::NONE, |(place, _)| free.remove(place));
    if best.is_some_and(|(_, shared)| shared == 0) {
        tensors.swap(0, 1);
        free.iter_mut().chain(&mut terms).chain([&mut lane, &mut row]).for_each(|own| own.strides.swap(0, 1));
    }
    let rows = rows_along(&row);

    // The longest strides go outermost.
    let order = |own: &Loop| Reverse(own.strides.into_iter().max());
    let blocks = free.into_iter().chain([row.in_blocks(rows)]).map(|own| (own, false)).filter(|(own, _)| own.len > 1);
    let blocks =
        blocks.chain([(lane.in_blocks(vectors * lanes), true)]).sorted_by_key(|(own, _)| order(own)).collect_vec();
    let all_blocks = define_loops(&mut source, "BLOCKS", blocks.iter().map(|(own, _)| *own));
    let all_terms = define_loops(&mut source, "TERMS", terms.into_iter().sorted_by_key(order));
    let tile = even_parts(all_blocks, TASK / ((all_terms + 1) * rows * vectors), 1);
    ["LEFT", "RIGHT", "RESULT"].into_iter().zip(tensors).for_each(|(name, tensor)| source.arg(name, tensor));
    for (name, own) in [("LANE", lane), ("ROW", row)] {
        source.strides(name, own.strides.each_ref().map(std::slice::from_ref));
    }
    source.sizes(&[("BLOCK_ROWS", rows), ("BLOCK_VECTORS", vectors), ("LAST_LANES", (lane.len - 1) % lanes + 1)]);
    source.sizes(&[("LANE_LOOP", blocks.iter().position(|(_, is_lane)| *is_lane).unwrap_or(0))]);
    source.sizes(&[
        ("ALL_BLOCKS", all_blocks),
        ("TILE_BLOCKS", tile),
        ("ADDS", source.plan.accumulates(source.kernel).into()),
    ]);
    source.finish("contract.h", all_blocks.div_ceil(tile), 0)
}

/// Gives the product of their lengths.
fn define_loops(source: &mut Source, name: &str, loops: impl Iterator<Item = Loop>) -> usize {
    let loops = loops.pad_using(INDICES, |_| Loop::NONE).collect_vec();
    let strides = [0, 1, 2].map(|operand| loops.iter().map(|own| own.strides[operand]).collect_vec());
    source.define(name, loops.iter().map(|own| own.len).format(", "));
    source.strides(name, strides.each_ref().map(Vec::as_slice));
    loops.iter().map(|own| own.len).product()
}
