//! Compiles CUDA source with NVRTC, which needs no GPU.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;
use itertools::Itertools;

use crate::{Error, Result};

/// Proof that the library is there.
pub struct Nvrtc {
    pub version: String,
}

pub struct Compiled {
    pub cubin: Vec<u8>,
    pub ptx: String,
    /// For a thread.
    pub registers: usize,
    pub shared_bytes: usize,
    pub spilled_bytes: usize,
}

fn failed(fault: NvrtcError) -> Error {
    Error::Toolchain(format!("NVRTC failed: {:?}", fault.0))
}

fn text(bytes: &[std::ffi::c_char]) -> String {
    CStr::from_bytes_until_nul(bytemuck::cast_slice(bytes)).unwrap_or_default().to_string_lossy().into()
}

impl Nvrtc {
    pub fn find() -> Result<Nvrtc> {
        // SAFETY: it only tries to load NVIDIA's library. Without this check, cudarc panics where that is missing.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Toolchain(
                "NVRTC, which compiles CUDA kernels, was not found: install the CUDA toolkit, or put libnvrtc (as in the \
                 Python package nvidia-cuda-nvrtc) on LD_LIBRARY_PATH".into(),
            ));
        }
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it writes two ints.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(failed)?;
        Ok(Nvrtc { version: format!("{major}.{minor}") })
    }

    /// `architecture` is such as `sm_90`.
    pub fn compile(&self, source: &str, architecture: &str) -> Result<Compiled> {
        let program =
            result::create_program(&CString::new(source).unwrap_or_default(), Some(c"kernel.cu")).map_err(failed)?;
        let options = ["--std=c++17".into(), format!("--gpu-architecture={architecture}"), "--ptxas-options=-v".into()];
        // SAFETY: the program is live until the end of this block, and the cubin's buffer has the size that NVRTC asks for.
        let (log, outputs) = unsafe {
            let outputs = result::compile_program::<String>(program, &options).and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut cubin = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
                Ok((cubin, text(&result::get_ptx(program)?)))
            });
            let log = result::get_program_log(program);
            (text(&result::destroy_program(program).and(log).map_err(failed)?), outputs)
        };
        let (cubin, ptx) = outputs.map_err(|fault| {
            Error::Toolchain(format!(
                "NVRTC {} cannot compile a kernel for {architecture}: {:?}\n{}",
                self.version,
                fault.0,
                log.lines().take(12).join("\n")
            ))
        })?;
        // As in "Used 40 registers, 9344 bytes smem" and "0 bytes spill stores".
        let largest =
            |unit: &str| log.match_indices(unit).filter_map(|(at, _)| log[..at].rsplit(' ').next()?.parse().ok()).max();
        let (Some(registers), Some(spilled_bytes)) = (largest(" registers"), largest(" bytes spill stores")) else {
            return Err(Error::Toolchain(format!("NVRTC {} did not report a kernel's registers: {log}", self.version)));
        };
        Ok(Compiled { cubin, ptx, registers, shared_bytes: largest(" bytes smem").unwrap_or(0), spilled_bytes })
    }
}
