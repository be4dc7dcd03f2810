//! A GPU, through the driver API and cuBLAS. Their libraries are loaded when they are first needed.

use std::ffi::CString;
use std::sync::Mutex;

use cudarc::cublas::{result as blas, sys as blas_sys};
use cudarc::driver::result::{self as cu, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

use super::{Address, Command, Driver, Gemm};
use crate::backend::cuda::nvrtc::{Nvrtc, Version};
use crate::base::cache::Cache;
use crate::{Error, Result};

/// Handles are kept as numbers: the driver's own are safe to use from any thread.
pub struct Real {
    name: String,
    context: usize,
    stream: usize,
    /// Graphs are captured on a stream of their own, or another thread's work would land in them.
    capturing: usize,
    architecture: String,
    /// The newest CUDA that the driver knows.
    version: Version,
    nvrtc: Nvrtc,
    cache: Cache,
    blas: Mutex<Option<usize>>,
    allows_tf32: bool,
}

/// Which of the GPUs that the driver sees.
pub enum Choice {
    Number(usize),
    /// For the process with this place on its machine, whether each sees all GPUs or only its own.
    InTurn(usize),
}

fn failed(doing: &'static str) -> impl Fn(DriverError) -> Error {
    move |fault| {
        Error::Device(format!(
            "CUDA failed to {doing}: {}",
            fault.error_string().unwrap_or(c"no reason given").to_string_lossy()
        ))
    }
}

/// A driver loads the cubins of any NVRTC up to its own major release, even of a later minor one. That is not so for PTX.
fn version_that_suits(nvrtc: &Nvrtc) -> Result<Version> {
    let mut number = 0;
    // SAFETY: it writes one int.
    unsafe { sys::cuDriverGetVersion(&mut number) }.result().map_err(failed("tell its version"))?;
    let version = Version { major: number / 1000, minor: number % 1000 / 10 };
    if version.major >= nvrtc.version.major {
        return Ok(version);
    }
    Err(Error::Device(format!(
        "the NVIDIA driver is for CUDA {version}, too old for the kernels of NVRTC {}. Upgrade the driver, or use the \
         NVRTC and cuBLAS of CUDA {major} (as in the Python packages nvidia-cuda-nvrtc-cu{major} and \
         nvidia-cublas-cu{major}): put them first on LD_LIBRARY_PATH, with links named libnvrtc.so and libcublas.so",
        nvrtc.version,
        major = version.major
    )))
}

impl Real {
    pub fn open(choice: Choice, allows_tf32: bool) -> Result<Real> {
        // SAFETY: it only tries to load NVIDIA's library. Without this check, cudarc panics where that is missing.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device(
                "there is no NVIDIA driver: libcuda was not found. Install one, or use --device cpu".into(),
            ));
        }
        let count = match cu::init().and_then(|()| cu::device::get_count()) {
            Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
            count => count.map_err(failed("start"))? as usize,
        };
        let number = match choice {
            Choice::Number(number) => number,
            Choice::InTurn(place) => place % count.max(1),
        };
        if number >= count {
            let found = crate::base::text::count(count, "GPU");
            return Err(Error::Device(format!(
                "there is no GPU {number}: the driver sees {found}, numbered from 0 (see CUDA_VISIBLE_DEVICES)"
            )));
        }
        let nvrtc = Nvrtc::find()?;
        let version = version_that_suits(&nvrtc)?;
        let cache = Cache::open()?;
        let open = || {
            let device = cu::device::get(number as i32)?;
            // SAFETY: the device is the driver's own, and its context stays retained until the process ends.
            let (context, major, minor) = unsafe {
                let context = cu::primary_ctx::retain(device)?;
                cu::ctx::set_current(context)?;
                let major = cu::device::get_attribute(
                    device,
                    CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                )?;
                (
                    context,
                    major,
                    cu::device::get_attribute(
                        device,
                        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                    )?,
                )
            };
            // The default stream cannot be captured.
            let new_stream = || cu::stream::create(cu::stream::StreamKind::NonBlocking).map(|stream| stream as usize);
            let (name, architecture) = (cu::device::get_name(device)?, format!("sm_{major}{minor}"));
            Ok(Real {
                name,
                context: context as usize,
                stream: new_stream()?,
                capturing: new_stream()?,
                architecture,
                version,
                nvrtc,
                cache,
                blas: Mutex::default(),
                allows_tf32,
            })
        };
        open().map_err(failed("open the GPU"))
    }

    /// The queue, with its context made current: that is a property of each thread.
    fn enter(&self) -> Result<sys::CUstream> {
        // SAFETY: the context is retained.
        unsafe { cu::ctx::set_current(self.context as sys::CUcontext) }.map_err(failed("select the GPU"))?;
        Ok(self.stream as sys::CUstream)
    }

    /// A product goes to the queue, whatever `stream` is.
    unsafe fn enqueue(&self, command: &Command, stream: sys::CUstream) -> Result<()> {
        match command {
            Command::Launch(launch) => {
                let grid = (launch.grid[0] as u32, launch.grid[1] as u32, 1);
                let block = (launch.function.threads as u32, 1, 1);
                let function = launch.function.handle as sys::CUfunction;
                let mut parameters = [launch.words.as_ptr().cast_mut().cast()];
                unsafe { cu::launch_kernel(function, grid, block, 0, stream, &mut parameters) }
                    .map_err(failed("launch a kernel"))
            }
            Command::Gemm(gemm) => unsafe { self.multiply(gemm) },
            Command::Zero(rows) => unsafe { cu::memset_d8_async(rows.address(), 0, 4 * rows.extent(), stream) }
                .map_err(failed("clear memory")),
        }
    }

    unsafe fn multiply(&self, Gemm { matrices: [a, b, c], sizes: [m, n, k, batch], accumulates }: &Gemm) -> Result<()> {
        let failed = |fault: blas::CublasError| Error::Device(format!("cuBLAS failed: {:?}", fault.0));
        let mut kept = self.blas.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let operation = |is_transposed| {
            if is_transposed {
                blas_sys::cublasOperation_t::CUBLAS_OP_T
            } else {
                blas_sys::cublasOperation_t::CUBLAS_OP_N
            }
        };
        // SAFETY: the handle is live and locked, alpha and beta are read before the call returns, and the caller vouches for the matrices.
        unsafe {
            let handle = match *kept {
                Some(handle) => handle as blas_sys::cublasHandle_t,
                None if !blas_sys::is_culib_present() => {
                    return Err(Error::Device(
                        "cuBLAS was not found: install the CUDA toolkit, or put libcublas on LD_LIBRARY_PATH".into(),
                    ));
                }
                None => {
                    let handle = blas::create_handle().map_err(failed)?;
                    blas::set_stream(handle, self.stream as blas_sys::cudaStream_t).map_err(failed)?;
                    if self.allows_tf32 {
                        blas_sys::cublasSetMathMode(handle, blas_sys::cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH)
                            .result()
                            .map_err(failed)?;
                    }
                    *kept = Some(handle as usize);
                    handle
                }
            };
            let ([from_a, from_b, to], beta) =
                ([a, b, c].map(|matrix| matrix.rows.address() as *mut f32), f32::from(*accumulates));
            let (turn_a, turn_b) = (operation(a.is_transposed), operation(b.is_transposed));
            blas::sgemm_strided_batched(
                handle, turn_a, turn_b, *m, *n, *k, &1.0, from_a, a.leading, a.stride, from_b, b.leading, b.stride,
                &beta, to, c.leading, c.stride, *batch,
            )
            .map_err(failed)
        }
    }
}

// SAFETY, for each block below: the context is current, handles are the driver's own, and the caller vouches for addresses.
impl Driver for Real {
    fn name(&self) -> &str {
        &self.name
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Address>> {
        self.enter()?;
        match unsafe { cu::malloc_sync(bytes) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            address => address.map(Some).map_err(failed("allocate memory")),
        }
    }

    unsafe fn free(&self, address: Address) {
        _ = self.synchronise().map(|()| unsafe { cu::free_sync(address) });
    }

    /// From memory that is not page-locked, the call returns only once the bytes have been staged.
    unsafe fn upload(&self, to: Address, bytes: &[u8]) -> Result<()> {
        unsafe { cu::memcpy_htod_async(to, bytes, self.enter()?) }.map_err(failed("copy to the GPU"))
    }

    unsafe fn download(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        unsafe { cu::memcpy_dtoh_async(bytes, from, self.enter()?) }.map_err(failed("copy from the GPU"))?;
        self.synchronise()
    }

    /// With unified addressing, which every 64-bit process has, the driver tells each side's kind from its address.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        unsafe { sys::cuMemcpyAsync(to, from, bytes, self.enter()?) }.result().map_err(failed("copy a tensor"))
    }

    /// An event may be destroyed while it is pending: the driver frees it once it has passed.
    unsafe fn make_wait(&self, waiting: usize, other: usize) -> Result<()> {
        self.enter()?;
        let failed = failed("join a stream");
        let event = cu::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(&failed)?;
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        unsafe {
            let joined = cu::event::record(event, other as sys::CUstream)
                .and_then(|()| cu::stream::wait_event(waiting as sys::CUstream, event, flags));
            joined.and(cu::event::destroy(event)).map_err(&failed)
        }
    }

    fn load(&self, source: &str, entry: &str) -> Result<usize> {
        let build = |_: &_| Ok(self.nvrtc.compile(source, &self.architecture)?.cubin);
        let cubin = self.cache.entry(&[&self.nvrtc.version.to_string(), &self.architecture, source], "cubin", build)?;
        self.enter()?;
        let entry = CString::new(entry).unwrap_or_default();
        let function = unsafe {
            cu::module::load_data(cubin.bytes.as_ptr().cast())
                .and_then(|module| cu::module::get_function(module, entry))
        };
        match function.map_err(failed("load a kernel")) {
            Err(fault) if self.version < self.nvrtc.version => Err(Error::Device(format!(
                "{fault}. The driver is for CUDA {0}, older than NVRTC {1}: upgrade the driver, or use NVRTC {0}",
                self.version, self.nvrtc.version
            ))),
            function => Ok(function? as usize),
        }
    }

    unsafe fn submit(&self, command: &Command) -> Result<()> {
        let stream = self.enter()?;
        unsafe { self.enqueue(command, stream) }
    }

    unsafe fn capture(&self, commands: &[Command]) -> Result<Option<usize>> {
        self.enter()?;
        let stream = self.capturing as sys::CUstream;
        let failed = failed("record a graph");
        unsafe {
            cu::stream::begin_capture(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
                .map_err(&failed)?;
            let submitted = commands.iter().try_for_each(|command| self.enqueue(command, stream));
            let graph = submitted.and(cu::stream::end_capture(stream).map_err(&failed))?;
            let ready = cu::graph::instantiate(graph, sys::CUgraphInstantiate_flags(0));
            cu::graph::destroy(graph).and(ready).map(|ready| Some(ready as usize)).map_err(&failed)
        }
    }

    unsafe fn replay(&self, graph: usize) -> Result<()> {
        unsafe { cu::graph::launch(graph as sys::CUgraphExec, self.enter()?) }.map_err(failed("launch a graph"))
    }

    /// The driver frees a graph that is in flight once it has ended.
    unsafe fn release(&self, graph: usize) {
        _ = self.enter().map(|_| unsafe { cu::graph::exec_destroy(graph as sys::CUgraphExec) });
    }

    fn stream(&self) -> Result<Option<usize>> {
        self.enter().map(|stream| Some(stream as usize))
    }

    fn synchronise(&self) -> Result<()> {
        unsafe { cu::stream::synchronize(self.enter()?) }.map_err(failed("run a kernel"))
    }
}
