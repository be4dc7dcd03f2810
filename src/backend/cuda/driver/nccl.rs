//! Sums over the GPUs of several processes, through NCCL. Its library is loaded when it is first needed.

use std::ffi::{CStr, c_char, c_int, c_void};

use cudarc::nccl::sys::{cudaStream_t, ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclUniqueId};
use libloading::Library;

use super::installed;
use super::real::new_stream;
use crate::backend::cuda::{Gpu, Rows};
use crate::{Error, Result};

/// It lasts as long as the process: to destroy it is to wait for the other ranks, which may have died.
pub struct Nccl {
    gpu: Gpu,
    functions: Functions,
    communicator: usize,
    /// Sums go here, so that they overlap the work on the queue.
    stream: usize,
    /// What is being summed.
    held: Vec<Rows>,
}

/// As `nccl.h` declares them. A result of 0 is success. cudarc never tries the name `libnccl.so.2`, so its own cannot be used.
struct Functions {
    get_unique_id: unsafe extern "C" fn(*mut ncclUniqueId) -> c_int,
    comm_init_rank: unsafe extern "C" fn(*mut ncclComm_t, c_int, ncclUniqueId, c_int) -> c_int,
    all_reduce: unsafe extern "C" fn(
        *const c_void,
        *mut c_void,
        usize,
        ncclDataType_t,
        ncclRedOp_t,
        ncclComm_t,
        cudaStream_t,
    ) -> c_int,
    get_error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Functions {
    fn load() -> Result<Functions> {
        let library: &Library = Box::leak(Box::new(installed::nccl()?));
        let incomplete = |fault| Error::Device(format!("the library that was found is not NCCL 2: {fault:?}"));
        // SAFETY: each field has the type of its function.
        unsafe {
            Ok(Functions {
                get_unique_id: *library.get("ncclGetUniqueId").map_err(incomplete)?,
                comm_init_rank: *library.get("ncclCommInitRank").map_err(incomplete)?,
                all_reduce: *library.get("ncclAllReduce").map_err(incomplete)?,
                get_error_string: *library.get("ncclGetErrorString").map_err(incomplete)?,
            })
        }
    }

    fn check(&self, result: c_int, doing: &str) -> Result<()> {
        if result == 0 {
            return Ok(());
        }
        // SAFETY: NCCL has a static string for any number.
        let reason = unsafe { CStr::from_ptr((self.get_error_string)(result)) }.to_string_lossy();
        let hint = "Each rank needs a GPU of its own; NCCL_DEBUG=WARN says more";
        Err(Error::Device(format!("NCCL failed to {doing}: {reason}. {hint}")))
    }

    /// A communicator for the GPU whose context is current.
    fn connect(&self, rank: usize, ranks: usize, broadcast: impl FnOnce(&mut [u8])) -> Result<usize> {
        let mut id = ncclUniqueId { internal: [0; 128] };
        if rank == 0 {
            // SAFETY: the pointer is to a local.
            self.check(unsafe { (self.get_unique_id)(&mut id) }, "start")?;
        }
        broadcast(bytemuck::cast_slice_mut(&mut id.internal));
        let mut communicator = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        let result = unsafe { (self.comm_init_rank)(&mut communicator, ranks as c_int, id, rank as c_int) };
        self.check(result, "connect the GPUs").map(|()| communicator as usize)
    }

    /// The `len` floats at `values` must stay alive until `stream` has been waited for.
    unsafe fn sum(&self, values: *mut c_void, len: usize, communicator: usize, stream: usize) -> Result<()> {
        let float = ncclDataType_t::ncclFloat32;
        let sum = ncclRedOp_t::ncclSum;
        // SAFETY: the caller vouches for the values, and NCCL sums in place if both pointers are one.
        let result = unsafe { (self.all_reduce)(values, values, len, float, sum, communicator as _, stream as _) };
        self.check(result, "sum the gradients")
    }
}

impl Nccl {
    /// None on the emulator. `broadcast` gives every rank the first one's bytes.
    pub fn join(gpu: &Gpu, rank: usize, ranks: usize, broadcast: impl FnOnce(&mut [u8])) -> Result<Option<Nccl>> {
        // This also makes the GPU's context current.
        if gpu.driver().stream()?.is_none() {
            return Ok(None);
        }
        let functions = Functions::load()?;
        let communicator = functions.connect(rank, ranks, broadcast)?;
        Ok(Some(Nccl { gpu: gpu.clone(), stream: new_stream()?, functions, communicator, held: vec![] }))
    }

    /// Starts to replace the first row by its sum over all ranks, once the work that is now on the queue has ended.
    pub fn start_sum(&mut self, rows: &Rows) -> Result<()> {
        let driver = self.gpu.driver();
        self.held.push(rows.clone());
        // SAFETY: both streams are live, and the row is held until the queue waits for its sum.
        unsafe {
            driver.make_wait(self.stream, driver.stream()?.unwrap_or_default())?;
            self.functions.sum(rows.address() as *mut c_void, rows.len(), self.communicator, self.stream)
        }
    }

    /// Waits for all sums.
    pub fn finish(&mut self) -> Result<()> {
        let driver = self.gpu.driver();
        // SAFETY: both streams are live.
        unsafe { driver.make_wait(driver.stream()?.unwrap_or_default(), self.stream) }?;
        self.held.clear();
        driver.synchronise()
    }
}
