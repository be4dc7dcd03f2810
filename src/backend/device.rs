//! The choice of a back end, made at run time.

use std::fmt;
use std::str::FromStr;

use super::Backend;
use super::Precision;
use super::cpu::Cpu;
use super::cuda::{Choice, Gpu};
use crate::{Error, Result};

const MOST_READERS: usize = 8;

/// Where kernels run. The default is the CPU, on the threads of the caller's `rayon` pool.
///
/// A device keeps its working memory from one call to the next, until it and all its clones are dropped.
#[derive(Clone)]
pub struct Device(pub(crate) Processor);

#[derive(Clone)]
pub enum Processor {
    Cpu(Cpu),
    Cuda(Gpu),
}

/// Evaluates an expression that is generic over [`Backend`], with a device's own.
macro_rules! on_device {
    ($device:expr, |$backend:ident| $generic:expr) => {
        match &$device.0 {
            $crate::backend::Processor::Cpu($backend) => $generic,
            $crate::backend::Processor::Cuda($backend) => $generic,
        }
    };
}
pub(crate) use on_device;

impl Default for Device {
    fn default() -> Device {
        Device(Processor::Cpu(Cpu::default()))
    }
}

impl Device {
    /// The GPU with this number. `allows_tf32` stands for [`Device::with_precision`] and [`Precision::Tf32`].
    pub fn cuda(number: usize, allows_tf32: bool) -> Result<Device> {
        Device::open(Choice::Number(number), allows_tf32)
    }

    /// For the ranks on one machine, which take its GPUs in turn.
    pub fn cuda_of_rank(local_rank: usize, allows_tf32: bool) -> Result<Device> {
        Device::open(Choice::InTurn(local_rank), allows_tf32)
    }

    fn open(choice: Choice, allows_tf32: bool) -> Result<Device> {
        let precision = if allows_tf32 { Precision::Tf32 } else { Precision::Fp32 };
        Device(Processor::Cuda(Gpu::open(choice)?)).with_precision(precision)
    }

    /// The same device, which rounds the factors of layers with 16 channels or more, to multiply them faster.
    /// The CPU does so only for linear layers and strided convolutions.
    pub fn with_precision(&self, precision: Precision) -> Result<Device> {
        match &self.0 {
            Processor::Cuda(gpu) => Ok(Device(Processor::Cuda(gpu.with_precision(precision)?))),
            Processor::Cpu(cpu) => Ok(Device(Processor::Cpu(cpu.with_precision(precision)?))),
        }
    }

    /// Runs the CUDA kernels on the host, slowly, to check them. It needs a C++ compiler.
    pub fn cuda_emulated() -> Result<Device> {
        Ok(Device(Processor::Cuda(Gpu::emulated()?)))
    }

    /// The threads that read training data. On the CPU, more would take cores from the training.
    pub(crate) fn readers(&self) -> usize {
        match self.0 {
            Processor::Cpu(_) => 1,
            Processor::Cuda(_) => rayon::current_num_threads().min(MOST_READERS),
        }
    }

    pub(crate) fn synchronise(&self) -> Result<()> {
        on_device!(self, |backend| backend.synchronise())
    }
}

/// The GPU's name, or the number of threads.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&on_device!(self, |backend| backend.name()))
    }
}

/// A device as `--device` names it: `cpu`, `cuda`, `cuda:N` or `cuda-emulated`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum DeviceName {
    /// See [`Device::default`].
    #[default]
    Cpu,
    /// With the GPU's number, if one is given.
    Cuda(Option<usize>),
    /// See [`Device::cuda_emulated`].
    Emulated,
}

impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(text: &str) -> Result<DeviceName> {
        match &*text.to_lowercase() {
            "cpu" => Ok(DeviceName::Cpu),
            "cuda" => Ok(DeviceName::Cuda(None)),
            "cuda-emulated" => Ok(DeviceName::Emulated),
            other => other
                .strip_prefix("cuda:")
                .and_then(|number| number.parse().ok())
                .map(|number| DeviceName::Cuda(Some(number)))
                .ok_or_else(|| Error::Invalid("use cpu, cuda, cuda:N or cuda-emulated".into())),
        }
    }
}

impl DeviceName {
    /// Unless one is named, the ranks on a machine take its GPUs in turn.
    pub fn open(self, local_rank: usize, precision: Precision) -> Result<Device> {
        let device = match self {
            DeviceName::Cuda(Some(number)) => Device::cuda(number, false)?,
            DeviceName::Cuda(None) => Device::cuda_of_rank(local_rank, false)?,
            DeviceName::Cpu => Device::default(),
            DeviceName::Emulated => Device::cuda_emulated()?,
        };
        device.with_precision(precision)
    }
}
