//! Sums over the GPUs of several processes, through NCCL. Its library is loaded when it is first needed.

use cudarc::nccl::{result as nccl, sys};

use crate::backend::cuda::{Gpu, Rows};
use crate::{Error, Result};

/// It lasts as long as the process: to destroy it is to wait for the other ranks, which may have died.
pub struct Nccl {
    gpu: Gpu,
    communicator: usize,
}

fn failed(doing: &'static str) -> impl Fn(nccl::NcclError) -> Error {
    let hint = "Each rank needs a GPU of its own; NCCL_DEBUG=WARN says more";
    move |fault| Error::Device(format!("NCCL failed to {doing}: {:?}. {hint}", fault.0))
}

impl Nccl {
    /// None on the emulator. `broadcast` gives every rank the first one's bytes.
    pub fn join(gpu: &Gpu, rank: usize, ranks: usize, broadcast: impl FnOnce(&mut [u8])) -> Result<Option<Nccl>> {
        if gpu.stream()?.is_none() {
            return Ok(None);
        }
        // SAFETY: it only tries to load the library. Without this check, cudarc panics where that is missing.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device("NCCL was not found: install it, or put libnccl on LD_LIBRARY_PATH".into()));
        }
        let mut id = match rank {
            0 => nccl::get_uniqueid().map_err(failed("start"))?,
            _ => sys::ncclUniqueId { internal: [0; 128] },
        };
        broadcast(bytemuck::cast_slice_mut(&mut id.internal));
        let mut communicator = std::ptr::null_mut();
        // SAFETY: the pointer is to a local, and `stream` has made the GPU's context current.
        unsafe { nccl::comm_init_rank(&mut communicator, ranks as i32, id, rank as i32) }
            .map_err(failed("connect the GPUs"))?;
        Ok(Some(Nccl { gpu: gpu.clone(), communicator: communicator as usize }))
    }

    /// Replaces the first row by its sum over all ranks, and waits for that.
    pub fn sum(&self, rows: &Rows) -> Result<()> {
        let (values, stream) = (rows.address() as *mut std::ffi::c_void, self.gpu.stream()?.unwrap_or_default());
        let (float, sum) = (sys::ncclDataType_t::ncclFloat32, sys::ncclRedOp_t::ncclSum);
        // SAFETY: the row is alive until the queue has been waited for, and NCCL sums in place if both pointers are one.
        unsafe { nccl::all_reduce(values, values, rows.len(), float, sum, self.communicator as _, stream as _) }
            .map_err(failed("sum the gradients"))?;
        self.gpu.synchronise()
    }
}
