//! Gives each intermediate tensor a place in one workspace, reusing what is no longer read.

use std::cell::RefCell;
use std::collections::BTreeMap;

use luminal::prelude::{Compiler, Graph, ToIdsMut};

use super::plan::{Place, Plan};

/// Values in a cache line. Tensors start on one.
const ALIGNMENT: usize = 16;

pub struct PlanBuffers<'a>(pub &'a RefCell<Plan>);

impl Compiler for PlanBuffers<'_> {
    fn compile<T: ToIdsMut>(&self, _: &mut Graph, _: T) {
        let Plan { tensors, kernels, workspace } = &mut *self.0.borrow_mut();
        let mut last_use = vec![0; tensors.len()];
        for (index, kernel) in kernels.iter().enumerate() {
            kernel.tensors().into_iter().for_each(|tensor| last_use[tensor] = index);
        }
        // Start of each live tensor -> its end and its last use.
        let mut live: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
        for (index, kernel) in kernels.iter().enumerate() {
            for tensor in kernel.writes() {
                let len = tensors[tensor].shape.len().next_multiple_of(ALIGNMENT);
                let Place::Workspace { offset } = &mut tensors[tensor].place else { continue };
                *offset = 0;
                for (&start, &(end, _)) in &live {
                    if *offset + len <= start {
                        break;
                    }
                    *offset = end;
                }
                live.insert(*offset, (*offset + len, last_use[tensor]));
                *workspace = (*workspace).max(*offset + len);
            }
            live.retain(|_, &mut (_, last_use)| last_use > index);
        }
    }
}
