//! Runs the very same CUDA source on the host, under `kernels/shim.h`. It is for checking, and slow.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use libloading::Library;
use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::{Address, Command, Driver, Gemm, Launch, Matrix};
use crate::backend::cuda::Cuda;
use crate::backend::source::Dialect;
use crate::backend::toolchain::Toolchain;
use crate::base::locks::locked;
use crate::{Error, Result};

/// A misaligned wide load, or an index beyond an array, stops the process as it would stop a GPU's kernel.
const FLAGS: [&str; 8] = [
    "-std=c++17",
    "-O1",
    "-w",
    "-fno-exceptions",
    "-fno-strict-aliasing",
    "-U_FORTIFY_SOURCE",
    "-fsanitize=alignment,bounds",
    "-fsanitize-undefined-trap-on-error",
];
pub const NAME: &str = "emulated CUDA";
const MEMORY_BYTES: usize = 16 << 30;

/// `block` is the `Block` of `host.h`.
type RunBlock = unsafe extern "C" fn(entry: usize, parameters: *const u64, block: &[u32; 7]) -> *const c_char;

#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(16))]
struct Quad([f32; 4]);

pub struct Emulated {
    toolchain: Toolchain,
    run_block: RunBlock,
    /// That of the next launch.
    seed: AtomicU32,
    memory: Mutex<HashMap<Address, Vec<Quad>>>,
}

fn unloadable(fault: libloading::Error) -> Error {
    Error::Toolchain(format!("cannot load an emulated kernel: {fault:?}"))
}

/// Libraries stay loaded, since fibres that wait for work are parked in their code.
fn load(toolchain: &Toolchain, source: &str) -> Result<&'static Library> {
    let file = toolchain.library(source)?;
    // SAFETY: it is a library of our own making, and its checksum holds.
    Ok(Box::leak(Box::new(unsafe { Library::new(&file.path) }.map_err(unloadable)?)))
}

impl Emulated {
    pub fn open() -> Result<Emulated> {
        let (toolchain, mut source) = (Toolchain::new("kernel.cpp", &FLAGS)?, String::new());
        Cuda::include(&mut source, "emulator.cpp");
        // SAFETY: emulator.cpp defines it with this type.
        let run_block = *unsafe { load(&toolchain, &source)?.get::<RunBlock>("run_block") }.map_err(unloadable)?;
        let seed = std::env::var("DISCOC_EMULATOR_SEED").map_or(Ok(0), |text| text.parse::<u32>());
        let seed = seed.map_err(|_| Error::Invalid("DISCOC_EMULATOR_SEED must be a whole number".into()))?;
        Ok(Emulated { toolchain, run_block, seed: seed.into(), memory: Mutex::default() })
    }

    fn memory(&self) -> std::sync::MutexGuard<'_, HashMap<Address, Vec<Quad>>> {
        locked(&self.memory)
    }

    /// Blocks and their threads take their turns in a new order each time.
    unsafe fn launch(&self, Launch { function, grid: [blocks, samples], words, .. }: &Launch) -> Result<()> {
        let seed = self.seed.fetch_add(1, Ordering::Relaxed);
        let mut order: Vec<usize> = (0..blocks * samples).collect();
        order.shuffle(&mut ChaCha8Rng::seed_from_u64(seed.into()));
        order.into_par_iter().try_for_each(|block| {
            let launch =
                [8 * words.len(), function.threads, block % blocks, block / blocks, *blocks, *samples, seed as usize]
                    .map(|value| value as u32);
            // SAFETY: the caller vouches for the addresses among the words, and a fault is a string constant.
            unsafe {
                let fault = (self.run_block)(function.handle, words.as_ptr(), &launch);
                if fault.is_null() {
                    Ok(())
                } else {
                    Err(Error::Device(CStr::from_ptr(fault).to_string_lossy().into()))
                }
            }
        })
    }
}

/// A stand-in for cuBLAS, which refuses what cuBLAS would, and any matrix that passes the end of its rows.
unsafe fn multiply(Gemm { matrices: [a, b, c], sizes, accumulates, .. }: &Gemm) -> Result<()> {
    let [m, n, k] = sizes.map(|size| size as usize);
    let place = |matrix: &Matrix, shape: (usize, usize)| {
        let leading = matrix.leading as usize;
        let ((height, width), steps) =
            if matrix.is_transposed { ((shape.1, shape.0), (leading, 1)) } else { (shape, (1, leading)) };
        if leading < height || (width - 1) * leading + height > matrix.rows.extent() {
            return Err(Error::Device("cuBLAS was given a matrix that does not fit its memory".into()));
        }
        Ok((shape.strides(steps), matrix.rows.address() as *mut f32))
    };
    let (a, b, c) = (place(a, (m, k))?, place(b, (k, n))?, place(c, (m, n))?);
    // SAFETY: each lies within its rows, and a plan never lets a kernel's result overlap what it reads.
    let (a, b, mut c) = unsafe {
        (
            ArrayView2::from_shape_ptr(a.0, a.1),
            ArrayView2::from_shape_ptr(b.0, b.1),
            ArrayViewMut2::from_shape_ptr(c.0, c.1),
        )
    };
    ndarray::linalg::general_mat_mul(1.0, &a, &b, f32::from(*accumulates), &mut c);
    Ok(())
}

// SAFETY, for each block below: the caller vouches for addresses.
impl Driver for Emulated {
    fn name(&self) -> &str {
        NAME
    }

    fn has_tensor_cores(&self) -> bool {
        true
    }

    /// New memory is NaN, so that reading what was never written shows.
    fn allocate(&self, bytes: usize) -> Result<Option<Address>> {
        let mut memory = self.memory();
        let has_room =
            memory.values().map(|quads| 16 * quads.len()).sum::<usize>().saturating_add(bytes) <= MEMORY_BYTES;
        let Some(mut quads) = has_room.then(|| crate::base::values::zeros(bytes.div_ceil(16)).ok()).flatten() else {
            return Ok(None);
        };
        quads.fill(Quad([f32::NAN; 4]));
        let address = quads.as_mut_ptr().expose_provenance() as Address;
        memory.insert(address, quads);
        Ok(Some(address))
    }

    unsafe fn free(&self, address: Address) {
        self.memory().remove(&address);
    }

    unsafe fn upload(&self, to: Address, bytes: &[u8]) -> Result<()> {
        unsafe { (to as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn download(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        unsafe { (from as *const u8).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) };
        Ok(())
    }

    unsafe fn make_wait(&self, _: usize, _: usize) -> Result<()> {
        unreachable!("it has no streams")
    }

    fn load(&self, source: &str, entry: &str) -> Result<usize> {
        let mut text = String::new();
        Cuda::include(&mut text, "shim.h");
        text += source;
        text.extend(
            source
                .lines()
                .filter_map(|line| Some(format!("ENTRY({})\n", line.strip_prefix("KERNEL ")?.split_once('(')?.0))),
        );
        let entry = unsafe { load(&self.toolchain, &text)?.get::<*const ()>(format!("{entry}_entry")) };
        Ok(entry.map_err(unloadable)?.expose_provenance())
    }

    unsafe fn submit(&self, command: &Command) -> Result<()> {
        match command {
            Command::Launch(launch) => unsafe { self.launch(launch) },
            Command::Gemm(gemm) => unsafe { multiply(gemm) },
            Command::Zero(rows) => {
                unsafe { (rows.address() as *mut f32).write_bytes(0, rows.extent()) };
                Ok(())
            }
        }
    }

    unsafe fn capture(&self, _: &[Command]) -> Result<Option<usize>> {
        Ok(None)
    }

    unsafe fn replay(&self, _: usize) -> Result<()> {
        unreachable!("it captures no graphs")
    }

    unsafe fn release(&self, _: usize) {}

    fn synchronise(&self) -> Result<()> {
        Ok(())
    }
}
