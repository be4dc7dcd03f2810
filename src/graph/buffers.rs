//! Gives each intermediate tensor a place in one workspace, reusing what is no longer read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use itertools::Itertools;

use super::plan::{Place, Plan, Stored};

/// Values in a cache line. Tensors start on one.
const ALIGNMENT: usize = 16;

impl Plan {
    pub(super) fn place_tensors(&mut self) {
        let offsets;
        (offsets, self.workspace) = self.pack(|tensor| tensor.shape.len());
        for (tensor, offset) in self.tensors.iter_mut().zip(offsets) {
            if matches!(tensor.place, Place::Workspace { .. }) {
                tensor.place = Place::Workspace { offset };
            }
        }
    }

    /// Each tensor's offset in the workspace, if it lies there, and the workspace's length.
    pub fn pack(&self, len: impl Fn(&Stored) -> usize) -> (Vec<usize>, usize) {
        pack(&self.lifetimes(|kernel| kernel..=kernel, len))
    }

    /// For each tensor, given when each kernel runs. Those outside the workspace take no room.
    pub fn lifetimes(
        &self,
        span: impl Fn(usize) -> RangeInclusive<usize>,
        len: impl Fn(&Stored) -> usize,
    ) -> Vec<Lifetime> {
        let mut lifetimes = vec![Lifetime { len: 0, span: 0..=0 }; self.tensors.len()];
        for (index, kernel) in self.kernels.iter().enumerate() {
            for tensor in kernel.writes().filter(|&own| matches!(self.tensors[own].place, Place::Workspace { .. })) {
                lifetimes[tensor] = Lifetime { len: len(&self.tensors[tensor]), span: span(index) };
            }
            for tensor in kernel.tensors() {
                let own = &mut lifetimes[tensor].span;
                *own = *own.start()..=*own.end().max(span(index).end());
            }
        }
        lifetimes
    }
}

/// A buffer's values, and the times from its first writing to its last use.
#[derive(Clone)]
pub struct Lifetime {
    pub len: usize,
    pub span: RangeInclusive<usize>,
}

/// Each buffer's offset, by first fit, and the length that holds them all.
pub fn pack(buffers: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut offsets = vec![0; buffers.len()];
    let mut workspace = 0;
    // Start of each live buffer -> its end and its last use.
    let mut live: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
    let used = buffers.iter().zip(&mut offsets).filter(|(buffer, _)| buffer.len > 0);
    for (Lifetime { len, span }, offset) in used.sorted_by_key(|(buffer, _)| *buffer.span.start()) {
        live.retain(|_, (_, last_use)| *last_use >= *span.start());
        let len = len.next_multiple_of(ALIGNMENT);
        for (&start, &(end, _)) in &live {
            if *offset + len <= start {
                break;
            }
            *offset = end;
        }
        live.insert(*offset, (*offset + len, *span.end()));
        workspace = workspace.max(*offset + len);
    }
    (offsets, workspace)
}
