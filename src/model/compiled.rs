//! One network, taken from graph to plan to running kernels.

use std::sync::Mutex;

use rayon::prelude::*;

use crate::Result;
use crate::backend::cpu::{Isa, Program, Workspace};
use crate::graph::ir::Ir;
use crate::graph::op::Port;
use crate::graph::plan::Plan;
use crate::graph::{self};
use crate::lang::Network;

/// A network after all passes.
pub struct Lowered {
    pub network: Network,
    pub plan: Plan,
}

impl Lowered {
    pub fn new(mut network: Network) -> Result<Lowered> {
        network.graph.output(network.result, Port::whole(0));
        let plan = graph::lower(&mut network.graph)?;
        Ok(Lowered { network, plan })
    }
}

/// A program, with the workspaces of its finished runs kept for the next.
pub struct Compiled {
    pub program: Program,
    workspaces: Pool<Workspace>,
}

impl Compiled {
    pub fn new(plan: &Plan) -> Result<Compiled> {
        Ok(Compiled { program: Program::new(plan, Isa::chosen()?)?, workspaces: Pool::default() })
    }

    pub fn run(&self, inputs: &[&[f32]], weights: &[&[f32]], outputs: &mut [&mut [f32]], threaded: bool) -> Result<()> {
        self.workspaces.with(
            || self.program.workspace(),
            |workspace| self.program.run(inputs, weights, outputs, workspace, threaded),
        )
    }
}

/// Buffers that are made once and lent to whichever thread needs one.
pub struct Pool<T>(Mutex<Vec<T>>);

impl<T> Default for Pool<T> {
    fn default() -> Pool<T> {
        Pool(Mutex::default())
    }
}

impl<T> Pool<T> {
    pub fn with<R>(&self, make: impl FnOnce() -> Result<T>, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let idle = self.0.lock().ok().and_then(|mut idle| idle.pop());
        let mut lent = idle.map_or_else(make, Ok)?;
        let result = work(&mut lent);
        self.0.lock().into_iter().zip([lent]).for_each(|(mut idle, lent)| idle.push(lent));
        result
    }
}

/// Runs `work(index, sample, threaded)` for each sample. Threads take whole samples while there are
/// enough; `threaded` is for the rest, which share out each kernel. Of several errors, the first sample's is given.
pub fn for_each_sample<S: Send, R: Send>(
    samples: impl IntoIterator<Item = S>,
    work: impl Fn(usize, S, bool) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (mut whole, threads) = (samples.into_iter().enumerate().collect::<Vec<_>>(), rayon::current_num_threads());
    if threads == 1 {
        return whole.into_iter().map(|(index, sample)| work(index, sample, false)).collect();
    }
    let rest = whole.split_off(whole.len() - whole.len() % threads);
    // On a thread of the pool, sharing out a kernel does not put the caller to sleep.
    rayon::scope(|_| {
        let first: Vec<_> =
            whole.into_par_iter().with_max_len(1).map(|(index, sample)| work(index, sample, false)).collect();
        let rest: Vec<_> = rest.into_par_iter().map(|(index, sample)| work(index, sample, true)).collect();
        first.into_iter().chain(rest).collect()
    })
}
