//! Running kernels: their workspaces, and the sharing of samples among threads.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use rayon::prelude::*;

use crate::backend::cpu::{Isa, Program, Workspace};
use crate::backend::{Pass, Sample, Shared};
use crate::graph::plan::Plan;
use crate::{Error, Result};

/// A program, with the workspaces of its finished runs kept for the next.
pub struct Compiled {
    pub program: Program,
    workspaces: Pool<Workspace>,
}

impl Compiled {
    pub fn new(plan: &Plan) -> Result<Compiled> {
        Ok(Compiled { program: Program::new(plan, Isa::chosen()?)?, workspaces: Pool::default() })
    }

    /// Runs all its kernels for one sample.
    pub fn run(&self, sample: Sample, shared: &mut Shared, threaded: bool) -> Result<()> {
        let mut workspace = self.workspace()?;
        self.program.run(Pass::Both, sample, shared, &mut workspace, threaded)
    }

    pub fn workspace(&self) -> Result<Lent<'_, Workspace>> {
        self.workspaces.lend(|| self.program.workspace())
    }

    pub fn workspaces(&self, count: usize) -> Result<Vec<Lent<'_, Workspace>>> {
        (0..count).map(|_| self.workspace()).collect()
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
    pub fn lend(&self, make: impl FnOnce() -> Result<T>) -> Result<Lent<'_, T>> {
        let idle = self.0.lock().ok().and_then(|mut idle| idle.pop());
        Ok(Lent { value: Some(idle.map_or_else(make, Ok)?), pool: self })
    }
}

/// Goes back to its pool when dropped.
pub struct Lent<'a, T> {
    value: Option<T>,
    pool: &'a Pool<T>,
}

impl<T> Deref for Lent<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is there until dropped")
    }
}

impl<T> DerefMut for Lent<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("it is there until dropped")
    }
}

impl<T> Drop for Lent<'_, T> {
    fn drop(&mut self) {
        if let Ok(mut idle) = self.pool.0.lock() {
            idle.extend(self.value.take());
        }
    }
}

/// Runs `work(index, sample, threaded)` for each sample. Threads take whole samples while there are
/// enough; `threaded` is for the rest, which share out each kernel. Of several errors, the first sample's is given.
pub fn for_each_sample<S: Send, R: Send>(
    samples: impl IntoIterator<Item = S>,
    work: impl Fn(usize, S, bool) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let work = |index, sample, threaded| {
        work(index, sample, threaded).map_err(|fault| match fault {
            Error::NotFinite { time, .. } => Error::NotFinite { sample: index, time },
            fault => fault,
        })
    };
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
