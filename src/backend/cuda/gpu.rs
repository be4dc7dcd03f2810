//! A device's memory, kernels and queue, made safe: a command keeps alive all that it touches.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use itertools::Itertools;
use lru::LruCache;

use super::THREADS;
use super::driver::emulated::Emulated;
use super::driver::real::{Choice, Real};
use super::driver::{Address, Command, Driver, Function};
use crate::backend::misfit;
use crate::backend::pool::{Lent, Pool, locked};
use crate::base::values::zeros;
use crate::{Error, Result};

const KEPT_GRAPHS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

#[derive(Clone)]
pub struct Gpu {
    card: Arc<Card>,
    pub(crate) workspaces: Pool<Rows>,
    /// By the words of their commands. A solve that is repeated gets the same addresses, and so finds its graph here.
    pub(super) graphs: Arc<Mutex<LruCache<Vec<u64>, Arc<Captured>>>>,
    /// While it records, commands come here and not to the queue.
    recorded: Option<Arc<Mutex<Vec<Command>>>>,
}

struct Card {
    driver: Box<dyn Driver>,
    /// Freed allocations, by their bytes and their serial numbers. With one queue, reusing them needs no wait.
    idle: Mutex<HashMap<usize, BTreeSet<(usize, Address)>>>,
    allocations: AtomicUsize,
    /// By their entry and their text, or a name for that.
    functions: Mutex<HashMap<(String, &'static str), usize>>,
}

impl Card {
    fn free_idle(&self) {
        // SAFETY: no rows point to an idle allocation.
        locked(&self.idle)
            .drain()
            .flat_map(|(_, addresses)| addresses)
            .for_each(|(_, address)| unsafe { self.driver.free(address) });
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        self.free_idle();
    }
}

struct Allocation {
    card: Arc<Card>,
    serial: usize,
    address: Address,
    bytes: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        locked(&self.card.idle).entry(self.bytes).or_default().insert((self.serial, self.address));
    }
}

/// `len` 32-bit words on the device for each of `count` samples or, with a stride of 0, for all.
#[derive(Clone)]
pub struct Rows {
    allocation: Arc<Allocation>,
    offset: usize,
    pub(super) stride: usize,
    count: usize,
    len: usize,
}

/// Commands that replay with one call.
pub struct Graph {
    commands: Vec<Command>,
    captured: Arc<Captured>,
}

pub(super) struct Captured {
    card: Arc<Card>,
    /// None on the emulator.
    handle: Option<usize>,
}

impl Gpu {
    pub fn open(choice: Choice, allows_tf32: bool) -> Result<Gpu> {
        Ok(Gpu::with(Box::new(Real::open(choice, allows_tf32)?)))
    }

    pub fn emulated() -> Result<Gpu> {
        Ok(Gpu::with(Box::new(Emulated::open()?)))
    }

    fn with(driver: Box<dyn Driver>) -> Gpu {
        Gpu {
            card: Arc::new(Card { driver, idle: Mutex::default(), allocations: 0.into(), functions: Mutex::default() }),
            workspaces: Pool::default(),
            graphs: Arc::new(LruCache::new(KEPT_GRAPHS).into()),
            recorded: None,
        }
    }

    pub(super) fn driver(&self) -> &dyn Driver {
        &*self.card.driver
    }

    #[cfg(feature = "luminal-cuda")]
    pub fn is_emulated(&self) -> bool {
        self.driver().name() == super::driver::emulated::NAME
    }

    /// The graphs go too, since they may name that memory.
    fn free_idle(&self) {
        locked(&self.graphs).clear();
        self.card.free_idle();
    }

    /// With any contents. Each row is aligned to 16 bytes.
    pub fn rows(&self, count: usize, len: usize) -> Result<Rows> {
        let driver = self.driver();
        let stride = Rows::stride_for(len);
        let bytes = stride.saturating_mul(4 * count);
        let idle = locked(&self.card.idle).get_mut(&bytes).and_then(BTreeSet::pop_first);
        let serial = idle.map_or_else(|| self.card.allocations.fetch_add(1, Ordering::Relaxed), |(serial, _)| serial);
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
        Ok(Rows {
            allocation: Arc::new(Allocation { card: self.card.clone(), serial, address, bytes }),
            offset: 0,
            stride,
            count,
            len,
        })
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
        let known = locked(&self.card.functions).get(&key).copied();
        let handle = known.map_or_else(|| self.driver().load(&source(), entry), Ok)?;
        locked(&self.card.functions).insert(key, handle);
        Ok(Function { handle, threads: THREADS })
    }

    pub(super) fn submit(&self, commands: impl IntoIterator<Item = Command>) -> Result<()> {
        for command in commands {
            if matches!(&command, Command::Launch(launch) if !launch.is_allowed()) {
                return Err(Error::Limit("a launch is past CUDA's limits, such as a batch of 65,535".into()));
            }
            match &self.recorded {
                Some(recorded) => locked(recorded).push(command),
                // SAFETY: only this module's siblings make commands, from rows that they have checked against the kernels' sizes.
                None => unsafe { self.driver().submit(&command) }?,
            }
        }
        Ok(())
    }

    pub(super) fn record(&self, work: impl FnOnce(&Gpu) -> Result<()>) -> Result<Graph> {
        let recorded = Arc::<Mutex<_>>::default();
        work(&Gpu { recorded: Some(recorded.clone()), ..self.clone() })?;
        let commands: Vec<Command> = std::mem::take(&mut locked(&recorded));
        let words: Option<Vec<_>> = commands.iter().map(Command::words).collect();
        let words = words.ok_or_else(|| Error::Device("cuBLAS may allocate, so it is kept out of graphs".into()))?;
        // SAFETY: as in `submit`. A graph is launched only beside commands that are the same as these, and are alive.
        let capture = || {
            Ok::<_, Error>(Arc::new(Captured {
                handle: unsafe { self.driver().capture(&commands) }?,
                card: self.card.clone(),
            }))
        };
        let captured = locked(&self.graphs).try_get_or_insert(words.into_iter().concat(), capture)?.clone();
        Ok(Graph { commands, captured })
    }

    pub(super) fn launch_graph(&self, Graph { commands, captured }: &Graph) -> Result<()> {
        // SAFETY: the commands were checked when they were recorded, and they keep their rows alive.
        match captured.handle {
            Some(handle) => unsafe { self.driver().replay(handle) },
            None => commands.iter().try_for_each(|command| unsafe { self.driver().submit(command) }),
        }
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        // SAFETY: the driver captured it, and it is not used again.
        self.handle.into_iter().for_each(|handle| unsafe { self.card.driver.release(handle) });
    }
}

impl Rows {
    pub(super) fn stride_for(len: usize) -> usize {
        len.max(1).next_multiple_of(4)
    }

    /// `count` rows of `len` words, laid out within this one row from `offset` on.
    pub(super) fn divided(&self, offset: usize, count: usize, len: usize) -> Result<Rows> {
        let stride = Rows::stride_for(len);
        Ok(Rows { stride, count, len, ..self.part(offset, count * stride)? })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub(super) fn address(&self) -> Address {
        self.allocation.address + 4 * self.offset as Address
    }

    /// Words from the first row's start to the last row's end.
    pub(super) fn extent(&self) -> usize {
        (self.count - 1) * self.stride + self.len
    }

    pub(super) fn is_aligned(&self) -> bool {
        self.offset.is_multiple_of(4) && self.len.is_multiple_of(4)
    }

    /// Its first row, as that of every sample.
    pub fn for_all(&self) -> Rows {
        Rows { stride: 0, count: 1, ..self.clone() }
    }

    pub fn part(&self, offset: usize, len: usize) -> Result<Rows> {
        if offset + len <= self.len {
            Ok(Rows { offset: self.offset + offset, len, ..self.clone() })
        } else {
            Err(misfit())
        }
    }

    pub(super) fn sample(&self, index: usize) -> Rows {
        Rows { offset: self.offset + index.min(self.count - 1) * self.stride, ..self.for_all() }
    }

    /// Itself, if a kernel may touch `len` words for each of `count` samples.
    pub(super) fn holding(&self, count: usize, len: usize) -> Result<&Rows> {
        if len <= self.len && (count <= self.count || self.stride == 0) { Ok(self) } else { Err(misfit()) }
    }

    /// The fewest copies that move `len` words between each row and its place among `foreign`: both addresses, and the bytes.
    pub(super) fn pieces(&self, foreign: &[usize], len: usize) -> Result<Vec<(Address, Address, usize)>> {
        self.holding(foreign.len(), len)?;
        let each = foreign.iter().enumerate().filter(|_| len > 0);
        let each = each.map(|(row, &address)| (self.sample(row).address(), address as Address, 4 * len));
        let joined = each.coalesce(|piece @ (own, foreign, bytes), next| {
            let is_adjacent = [own, foreign].map(|start| start + bytes as Address) == [next.0, next.1];
            if is_adjacent { Ok((own, foreign, bytes + next.2)) } else { Err((piece, next)) }
        });
        Ok(joined.collect())
    }

    /// Fills every row.
    pub(super) fn upload<'a, T: Pod>(&self, rows: impl IntoIterator<Item = &'a [T]>) -> Result<()> {
        let rows: Vec<&[u8]> = rows.into_iter().map(bytemuck::cast_slice).collect();
        if rows.len() != self.count || rows.iter().any(|row| row.len() != 4 * self.len) {
            return Err(misfit());
        }
        // Small rows go in one copy.
        let gap = &[0; 16][..4 * self.stride.saturating_sub(self.len).min(4)];
        let joined = (self.stride == Rows::stride_for(self.len) && self.len < 1 << 14).then(|| rows.join(gap));
        let pieces = joined.as_deref().map_or(rows, |joined| vec![joined]).into_iter().enumerate();
        // SAFETY: each piece fits from the start of its row, and the gaps between whole rows are theirs too.
        let upload =
            |(index, bytes)| unsafe { self.allocation.card.driver.upload(self.sample(index).address(), bytes) };
        pieces.filter(|(_, bytes)| !bytes.is_empty()).try_for_each(upload)
    }

    /// Waits for the queue, and gives every row, end to end.
    pub fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let mut values: Vec<T> = zeros((4 * self.extent()).div_ceil(size_of::<T>()))?;
        let bytes: &mut [u8] = &mut bytemuck::cast_slice_mut(&mut values)[..4 * self.extent()];
        if !bytes.is_empty() {
            // SAFETY: these are the rows' own words.
            unsafe { self.allocation.card.driver.download(self.address(), bytes) }?;
        }
        (1..self.count).for_each(|row| {
            bytes.copy_within(4 * row * self.stride..4 * (row * self.stride + self.len), 4 * row * self.len)
        });
        values.truncate(4 * self.count * self.len / size_of::<T>());
        Ok(values)
    }
}
