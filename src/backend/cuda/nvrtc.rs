//! Compiles CUDA source with NVRTC, which needs no GPU.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;
use itertools::Itertools;

use super::installed;
use crate::{Error, Result};

/// From this release on, NVRTC keeps what it compiles wherever there is a driver, and says nothing of what it finds kept.
const FIRST_WITH_CACHE: Version = Version { major: 12, minor: 9 };

/// A release of CUDA.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Version {
    pub major: i32,
    pub minor: i32,
}

impl std::fmt::Display for Version {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(to, "{}.{}", self.major, self.minor)
    }
}

/// Proof that the library is there.
pub struct Nvrtc {
    pub version: Version,
}

pub struct Compiled {
    pub cubin: Vec<u8>,
    pub ptx: String,
    /// None if the log does not say.
    pub resources: Option<Resources>,
}

/// The most that any kernel of a source takes.
#[derive(Clone, Copy)]
pub struct Resources {
    /// For a thread.
    pub registers: usize,
    pub shared_bytes: usize,
    pub spilled_bytes: usize,
}

impl Resources {
    /// From lines such as "Used 40 registers, 9344 bytes smem" and "0 bytes spill stores".
    fn in_log(log: &str) -> Option<Resources> {
        let largest =
            |unit: &str| log.match_indices(unit).filter_map(|(at, _)| log[..at].rsplit(' ').next()?.parse().ok()).max();
        Some(Resources {
            registers: largest(" registers")?,
            // The line of the registers names shared memory only if there is any.
            shared_bytes: largest(" bytes smem").unwrap_or(0),
            spilled_bytes: largest(" bytes spill stores")?,
        })
    }
}

fn failed(fault: NvrtcError) -> Error {
    Error::Toolchain(format!("NVRTC failed: {:?}", fault.0))
}

fn text(bytes: &[std::ffi::c_char]) -> String {
    CStr::from_bytes_until_nul(bytemuck::cast_slice(bytes)).unwrap_or_default().to_string_lossy().into()
}

impl Nvrtc {
    pub fn find() -> Result<Nvrtc> {
        installed::require_nvrtc()?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it writes two ints.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(failed)?;
        Ok(Nvrtc { version: Version { major, minor } })
    }

    /// `architecture` is such as `sm_90`.
    pub fn compile(&self, source: &str, architecture: &str) -> Result<Compiled> {
        let program =
            result::create_program(&CString::new(source).unwrap_or_default(), Some(c"kernel.cu")).map_err(failed)?;
        let mut options =
            vec!["--std=c++17".into(), format!("--gpu-architecture={architecture}"), "--ptxas-options=-v".into()];
        // Earlier releases refuse the option. Nothing is lost by it, because discoc has a cache of its own.
        options.extend((self.version >= FIRST_WITH_CACHE).then(|| "--no-cache".into()));
        // SAFETY: the program is live until the end of this block, and the cubin's buffer has the size that NVRTC asks for.
        let (log, outputs) = unsafe {
            let outputs = result::compile_program::<String>(program, &options).and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut cubin = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
                Ok((cubin, text(&result::get_ptx(program)?)))
            });
            let log = text(&result::get_program_log(program).unwrap_or_default());
            result::destroy_program(program).map_err(failed)?;
            (log, outputs)
        };
        let (cubin, ptx) = outputs.map_err(|fault| {
            let [.., oldest] = installed::RELEASES;
            let hint =
                (self.version.major < oldest).then(|| format!("\nIt may be too old: {}", installed::choosing(oldest)));
            Error::Toolchain(format!(
                "NVRTC {} cannot compile a kernel for {architecture}: {:?}\n{}{}",
                self.version,
                fault.0,
                log.lines().take(12).join("\n"),
                hint.unwrap_or_default()
            ))
        })?;
        Ok(Compiled { cubin, ptx, resources: Resources::in_log(&log) })
    }
}
