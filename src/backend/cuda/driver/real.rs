//! A GPU, through the driver API.

use std::ffi::CString;
use std::sync::Mutex;

use cudarc::driver::result::{self as cu, DriverError};
use cudarc::driver::sys::{self, CUresult};

use super::blas::Blas;
use super::installed::{self, Found};
use super::uploads::Uploads;
use super::{Address, Command, Driver};
use crate::backend::cuda::nvrtc::{Nvrtc, Version};
use crate::base::cache::Cache;
use crate::base::locks::locked;
use crate::{Error, Result};

/// Handles are kept as numbers: the driver's own are safe to use from any thread.
pub struct Real {
    card: Found,
    context: usize,
    stream: usize,
    /// Graphs are captured on a stream of their own, or another thread's work would land in them.
    capturing: usize,
    /// The newest CUDA that the driver knows.
    version: Version,
    nvrtc: Nvrtc,
    cache: Cache,
    /// Each is made when it is first needed.
    blas: Mutex<Option<Blas>>,
    uploads: Mutex<Option<Uploads>>,
}

/// Which of the GPUs that the driver sees.
pub enum Choice {
    Number(usize),
    /// For the process with this place on its machine, whether each sees all GPUs or only its own.
    InTurn(usize),
}

pub(super) fn failed(doing: &'static str) -> impl Fn(DriverError) -> Error {
    move |fault| {
        Error::Device(format!(
            "CUDA failed to {doing}: {}",
            fault.error_string().unwrap_or(c"no reason given").to_string_lossy()
        ))
    }
}

/// The context must be current. The default stream could not be captured, and would wait for all others.
pub(super) fn new_stream() -> Result<usize> {
    let stream = cu::stream::create(cu::stream::StreamKind::NonBlocking);
    stream.map(|stream| stream as usize).map_err(failed("make a stream"))
}

/// Marks what is on a live stream now. The context must be current.
pub(super) unsafe fn new_event(stream: usize) -> Result<sys::CUevent> {
    let event = cu::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(failed("make an event"))?;
    // SAFETY: the caller vouches for the stream.
    unsafe { cu::event::record(event, stream as sys::CUstream) }.map(|()| event).map_err(failed("record an event"))
}

/// See [`Driver::make_wait`]. An event may be destroyed while it is pending: the driver frees it once it has passed.
pub(super) unsafe fn make_wait(waiting: usize, other: usize) -> Result<()> {
    // SAFETY: the caller vouches for the streams.
    unsafe {
        let event = new_event(other)?;
        let joined =
            cu::stream::wait_event(waiting as sys::CUstream, event, sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT);
        joined.and(cu::event::destroy(event)).map_err(failed("join a stream"))
    }
}

impl Real {
    pub fn open(choice: Choice) -> Result<Real> {
        let version = installed::driver()?;
        let mut cards = installed::cards()?;
        let number = match choice {
            Choice::Number(number) => number,
            Choice::InTurn(place) => place % cards.len().max(1),
        };
        if number >= cards.len() {
            let found = crate::base::text::count(cards.len(), "GPU");
            return Err(Error::Device(format!(
                "there is no GPU {number}: the driver sees {found}, numbered from 0 (see CUDA_VISIBLE_DEVICES)"
            )));
        }
        let card = cards.swap_remove(number);
        let nvrtc = installed::nvrtc_for(version)?;
        // SAFETY: the device is the driver's own, and its context stays retained until the process ends.
        let retained =
            unsafe { cu::primary_ctx::retain(card.device).and_then(|own| cu::ctx::set_current(own).map(|()| own)) };
        Ok(Real {
            context: retained.map_err(failed("open the GPU"))? as usize,
            stream: new_stream()?,
            capturing: new_stream()?,
            cache: Cache::open()?,
            blas: Mutex::default(),
            uploads: Mutex::default(),
            card,
            version,
            nvrtc,
        })
    }

    /// The queue, with its context made current: that is a property of each thread.
    fn enter(&self) -> Result<sys::CUstream> {
        // SAFETY: the context is retained.
        unsafe { cu::ctx::set_current(self.context as sys::CUcontext) }.map_err(failed("select the GPU"))?;
        Ok(self.stream as sys::CUstream)
    }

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
            Command::Gemm(gemm) => self.with_blas(|blas| unsafe { blas.multiply(gemm, stream) }),
            Command::Zero(rows) => unsafe { cu::memset_d8_async(rows.address(), 0, 4 * rows.extent(), stream) }
                .map_err(failed("clear memory")),
        }
    }

    /// The context must be current.
    fn with_blas(&self, work: impl FnOnce(&mut Blas) -> Result<()>) -> Result<()> {
        match &mut *locked(&self.blas) {
            Some(blas) => work(blas),
            none => work(none.insert(Blas::new()?)),
        }
    }
}

impl Drop for Real {
    fn drop(&mut self) {
        if self.synchronise().is_ok() {
            // SAFETY: the context is current, and no work is left that uses any of these.
            unsafe {
                locked(&self.blas).take().into_iter().for_each(|blas| blas.release());
                locked(&self.uploads).take().into_iter().for_each(|uploads| uploads.release());
                _ = [self.stream, self.capturing].map(|stream| cu::stream::destroy(stream as sys::CUstream));
            }
        }
    }
}

// SAFETY, for each block below: the context is current, handles are the driver's own, and the caller vouches for addresses.
impl Driver for Real {
    fn name(&self) -> &str {
        &self.card.name
    }

    fn has_tensor_cores(&self) -> bool {
        self.card.capability >= 80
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

    unsafe fn upload(&self, to: Address, bytes: &[u8]) -> Result<()> {
        self.enter()?;
        match &mut *locked(&self.uploads) {
            Some(uploads) => unsafe { uploads.send(to, bytes, self.stream) },
            none => unsafe { none.insert(Uploads::new()?).send(to, bytes, self.stream) },
        }
    }

    unsafe fn download(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        unsafe { cu::memcpy_dtoh_async(bytes, from, self.enter()?) }.map_err(failed("copy from the GPU"))?;
        self.synchronise()
    }

    /// With unified addressing, which every 64-bit process has, the driver tells each side's kind from its address.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        unsafe { sys::cuMemcpyAsync(to, from, bytes, self.enter()?) }.result().map_err(failed("copy a tensor"))
    }

    unsafe fn make_wait(&self, waiting: usize, other: usize) -> Result<()> {
        self.enter().and_then(|_| unsafe { make_wait(waiting, other) })
    }

    fn expect_products(&self) -> Result<()> {
        self.enter().and_then(|_| self.with_blas(|_| Ok(())))
    }

    fn load(&self, source: &str, entry: &str) -> Result<usize> {
        let architecture = format!("sm_{}", self.card.capability);
        let build = |_: &_| Ok(self.nvrtc.compile(source, &architecture)?.cubin);
        let cubin = self.cache.entry(&[&self.nvrtc.version.to_string(), &architecture, source], "cubin", build)?;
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
