//! A device's memory, kernels and queue, made safe: a command keeps alive all that it touches.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::driver::emulated::Emulated;
use super::driver::real::{Choice, Real};
use super::driver::{Address, Command, Driver, Function};
use super::graphs::Graphs;
use super::{Precision, Rows, THREADS};
use crate::backend::pool::{Lent, Pool};
use crate::base::locks::locked;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Gpu {
    pub(super) context: Arc<Context>,
    pub(super) precision: Precision,
    pub(crate) workspaces: Pool<Rows>,
    pub(super) graphs: Graphs,
    /// While it records, commands come here and not to the queue.
    pub(super) recorded: Option<Arc<Mutex<Vec<Command>>>>,
}

pub(super) struct Context {
    pub driver: Box<dyn Driver>,
    /// Freed allocations, by their bytes and their serial numbers. With one queue, reusing them needs no wait.
    idle: Mutex<HashMap<usize, BTreeSet<(usize, Address)>>>,
    allocations: AtomicUsize,
    /// By their entry and their text, or a name for that.
    functions: Mutex<HashMap<(String, &'static str), usize>>,
}

impl Context {
    fn free_idle(&self) {
        // SAFETY: no rows point to an idle allocation.
        locked(&self.idle)
            .drain()
            .flat_map(|(_, addresses)| addresses)
            .for_each(|(_, address)| unsafe { self.driver.free(address) });
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.free_idle();
    }
}

pub(super) struct Allocation {
    pub context: Arc<Context>,
    serial: usize,
    pub address: Address,
    bytes: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        locked(&self.context.idle).entry(self.bytes).or_default().insert((self.serial, self.address));
    }
}

impl Gpu {
    pub fn open(choice: Choice) -> Result<Gpu> {
        Ok(Gpu::with(Box::new(Real::open(choice)?)))
    }

    pub fn emulated() -> Result<Gpu> {
        Ok(Gpu::with(Box::new(Emulated::open()?)))
    }

    fn with(driver: Box<dyn Driver>) -> Gpu {
        Gpu {
            context: Arc::new(Context {
                driver,
                idle: Mutex::default(),
                allocations: 0.into(),
                functions: Mutex::default(),
            }),
            workspaces: Pool::default(),
            precision: Precision::Fp32,
            graphs: Graphs::default(),
            recorded: None,
        }
    }

    /// For the programs that it compiles from here on.
    pub fn with_precision(&self, precision: Precision) -> Result<Gpu> {
        if precision != Precision::Fp32 && !self.driver().has_tensor_cores() {
            let name = self.driver().name();
            return Err(Error::Device(format!(
                "{name} cannot multiply in {precision}: that takes compute capability 8.0 or later"
            )));
        }
        Ok(Gpu { precision, ..self.clone() })
    }

    pub(super) fn driver(&self) -> &dyn Driver {
        &*self.context.driver
    }

    #[cfg(feature = "luminal-cuda")]
    pub fn is_emulated(&self) -> bool {
        self.driver().name() == super::driver::emulated::NAME
    }

    /// The graphs go too, since they may name that memory.
    fn free_idle(&self) {
        locked(&self.graphs.0).clear();
        self.context.free_idle();
    }

    /// With any contents. Each row is aligned to 16 bytes.
    pub fn rows(&self, count: usize, len: usize) -> Result<Rows> {
        let driver = self.driver();
        let bytes = Rows::stride_for(len).saturating_mul(4 * count);
        let idle = locked(&self.context.idle).get_mut(&bytes).and_then(BTreeSet::pop_first);
        let serial =
            idle.map_or_else(|| self.context.allocations.fetch_add(1, Ordering::Relaxed), |(serial, _)| serial);
        let mut address = idle.map_or_else(|| driver.allocate(bytes), |(_, address)| Ok(Some(address)))?;
        if address.is_none() {
            self.workspaces.drop_idle();
            self.free_idle();
            address = driver.allocate(bytes)?;
        }
        let address = address.ok_or_else(|| {
            let name = driver.name();
            let gigabytes = bytes as f64 / 1e9;
            Error::Limit(format!("{name} has no room for {gigabytes:.2} GB more: use a smaller batch or grid, or in training --recompute true"))
        })?;
        Ok(Rows::new(Allocation { context: self.context.clone(), serial, address, bytes }, count, len))
    }

    /// One row of at least `len` words, which is lent to other programs in turn.
    pub(super) fn lend(&self, len: usize) -> Result<Lent<Rows>> {
        self.workspaces.lend(len, || {
            // The pool has just given up a smaller block, which nothing else is likely to fit.
            self.free_idle();
            self.rows(1, len)
        })
    }

    /// One row for all samples.
    pub fn constant<T: Pod>(&self, values: &[T]) -> Result<Rows> {
        let rows = self.rows(1, size_of_val(values) / 4)?.for_all();
        rows.upload([values]).map(|()| rows)
    }

    pub(super) fn load(&self, source: &str, entry: &'static str, threads: usize) -> Result<Function> {
        Ok(Function { threads, ..self.built_in(source, entry, || source.into())? })
    }

    /// `name` stands for the source, which is made only the first time.
    pub(super) fn built_in(
        &self,
        name: &str,
        entry: &'static str,
        source: impl FnOnce() -> String,
    ) -> Result<Function> {
        let key = (name.to_owned(), entry);
        let known = locked(&self.context.functions).get(&key).copied();
        let handle = known.map_or_else(|| self.driver().load(&source(), entry), Ok)?;
        locked(&self.context.functions).insert(key, handle);
        Ok(Function { handle, threads: THREADS })
    }

    pub(super) fn submit(&self, commands: impl IntoIterator<Item = Command>) -> Result<()> {
        for command in commands {
            command.check()?;
            match &self.recorded {
                Some(recorded) => locked(recorded).push(command),
                // SAFETY: only this module's siblings make commands, from rows that they have checked against the kernels' sizes.
                None => unsafe { self.driver().submit(&command) }?,
            }
        }
        Ok(())
    }
}
