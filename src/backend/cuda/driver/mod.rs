//! The little that is asked of a device. All its work goes through one queue, in order.
//! This is CUDA's kernel boundary: with `nvrtc.rs`, `gpu.rs`, `graphs.rs`, `rows.rs` and `runtime.rs`, all its `unsafe` is here.

mod blas;
pub mod emulated;
pub mod installed;
pub mod nccl;
pub mod real;
mod uploads;

use super::Rows;
use crate::{Error, Result};

pub type Address = u64;

/// A loaded kernel.
#[derive(Clone, Copy)]
pub struct Function {
    pub(super) handle: usize,
    pub(super) threads: usize,
}

/// A kernel's one parameter is a struct of 8-byte words. Blocks are along x, and samples along y.
pub struct Launch {
    function: Function,
    grid: [usize; 2],
    words: Vec<u64>,
    /// Keeps what the words point to alive.
    held: Vec<Rows>,
}

impl Launch {
    pub(super) fn new(function: Function, blocks: usize, samples: usize) -> Launch {
        Launch { function, grid: [blocks, samples], words: vec![], held: vec![] }
    }

    /// Null for None.
    pub(super) fn rows<'a>(mut self, all: impl IntoIterator<Item = Option<&'a Rows>>) -> Launch {
        for rows in all {
            self.words.extend(rows.map_or([0; 2], |rows| [rows.address(), rows.stride as u64]));
            self.held.extend(rows.cloned());
        }
        self
    }

    /// For rows that the kernel finds through a table.
    pub(super) fn holding<'a>(mut self, all: impl IntoIterator<Item = &'a Rows>) -> Launch {
        self.held.extend(all.into_iter().cloned());
        self
    }

    pub(super) fn wides(mut self, values: impl IntoIterator<Item = usize>) -> Launch {
        self.words.extend(values.into_iter().map(|value| value as u64));
        self
    }

    pub(super) fn doubles(mut self, values: impl IntoIterator<Item = f64>) -> Launch {
        self.words.extend(values.into_iter().map(f64::to_bits));
        self
    }

    /// The CUDA C++ Programming Guide's limits on a grid and on parameters, for every compute capability.
    fn is_allowed(&self) -> bool {
        (1..=i32::MAX as usize).contains(&self.grid[0])
            && (1..=65535).contains(&self.grid[1])
            && self.words.len() <= 512
    }
}

/// It is column-major.
pub struct Matrix {
    pub(super) rows: Rows,
    pub(super) leading: i32,
    pub(super) is_transposed: bool,
}

/// The arguments of `cublasSgemm`: `c = a b`, or `c += a b`.
pub struct Gemm {
    pub(super) matrices: [Matrix; 3],
    /// m, n and k.
    pub(super) sizes: [i32; 3],
    pub(super) accumulates: bool,
    pub(super) allows_tf32: bool,
}

pub enum Command {
    Launch(Launch),
    Gemm(Gemm),
    /// Of all that lies from the first row's start to the last row's end.
    Zero(Rows),
}

impl Command {
    /// Commands with the same words do the same.
    pub(super) fn words(&self) -> Vec<u64> {
        match self {
            Command::Launch(Launch { function, grid, words, .. }) => {
                [&[function.handle, grid[0], grid[1]].map(|word| word as u64)[..], words].concat()
            }
            Command::Zero(rows) => vec![0, rows.address(), rows.extent() as u64],
            Command::Gemm(Gemm { matrices, sizes, accumulates, allows_tf32 }) => {
                let each =
                    matrices.iter().flat_map(|own| [own.rows.address(), own.leading as u64, own.is_transposed.into()]);
                let kind = [1, u64::from(*accumulates), u64::from(*allows_tf32)];
                kind.into_iter().chain(sizes.map(|size| size as u64)).chain(each).collect()
            }
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self {
            Command::Launch(launch) if !launch.is_allowed() => {
                Err(Error::Limit("a launch is past CUDA's limits, such as a batch of 65,535".into()))
            }
            _ => Ok(()),
        }
    }
}

/// # Safety
/// Each `unsafe` method needs every address that it reaches to lie in a live allocation of this driver.
pub trait Driver: Send + Sync {
    fn name(&self) -> &str;
    /// Whether it has those of TF32 and bfloat16.
    fn has_tensor_cores(&self) -> bool;
    /// None if the device has no room. Allocations are aligned to 16 bytes.
    fn allocate(&self, bytes: usize) -> Result<Option<Address>>;
    unsafe fn free(&self, address: Address);
    /// It takes a copy of the bytes, which later work on the queue finds there.
    unsafe fn upload(&self, to: Address, bytes: &[u8]) -> Result<()>;
    /// Waits for the queue.
    unsafe fn download(&self, from: Address, bytes: &mut [u8]) -> Result<()>;
    /// One side may instead be another library's memory, on the device or on the host.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()>;
    /// Whatever is put on the live stream `waiting` from now on follows all that is on `other` now.
    unsafe fn make_wait(&self, waiting: usize, other: usize) -> Result<()>;
    /// Starts cuBLAS. That allocates, so it must come before any capture, and best before any batch.
    fn expect_products(&self) -> Result<()> {
        Ok(())
    }
    fn load(&self, source: &str, entry: &str) -> Result<usize>;
    unsafe fn submit(&self, command: &Command) -> Result<()>;
    /// Records commands as a CUDA graph, if the device has those. One thread at a time may do so.
    unsafe fn capture(&self, commands: &[Command]) -> Result<Option<usize>>;
    unsafe fn replay(&self, graph: usize) -> Result<()>;
    unsafe fn release(&self, graph: usize);
    fn synchronise(&self) -> Result<()>;
    /// The queue as a CUDA stream, if it is one, with its context made current.
    fn stream(&self) -> Result<Option<usize>> {
        Ok(None)
    }
}
