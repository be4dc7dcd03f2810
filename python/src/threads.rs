//! Where calls run. None uses rayon's global pool, whose threads a forked process would wait for and never get.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use discoc::{DeviceName, Event, Runtime};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::errors::{Error, InvalidError, guarded};

/// As the command's threads have.
const STACK_BYTES: usize = 16 << 20;
/// Between two looks for Ctrl-C.
const PATIENCE: Duration = Duration::from_millis(50);

/// How long a caller watches for a short job's end before it sleeps.
const AWAKE: Duration = Duration::from_micros(50);

/// With 0, a thread for each core.
fn new_pool(threads: usize) -> PyResult<ThreadPool> {
    let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build();
    pool.map_err(|fault| Error::new_err(format!("cannot start threads: {fault}")))
}

/// Does a short job without the GIL, on threads that last as long as this process.
pub fn briefly<T: Send>(py: Python, threads: usize, job: impl FnOnce() -> discoc::Result<T> + Send) -> PyResult<T> {
    // It is locked only under the GIL, so never while another thread forks.
    static POOLS: Mutex<BTreeMap<(u32, usize), Arc<ThreadPool>>> = Mutex::new(BTreeMap::new());
    let key = (std::process::id(), threads);
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    let pool = pools.get(&key).cloned().map_or_else(|| new_pool(threads).map(Arc::new), Ok)?;
    pools.insert(key, pool.clone());
    drop(pools);
    py.detach(|| guarded(|| on_pool(&pool, job)))
}

/// As `ThreadPool::install`, but the caller stays awake at first: waking it would take longer than a small job does.
fn on_pool<T: Send>(pool: &ThreadPool, job: impl FnOnce() -> T + Send) -> T {
    let mut result = None;
    let is_done = AtomicBool::new(false);
    pool.in_place_scope(|scope| {
        scope.spawn(|_| {
            result = Some(job());
            is_done.store(true, Ordering::Relaxed);
        });
        let began = Instant::now();
        while !is_done.load(Ordering::Relaxed) && began.elapsed() < AWAKE {
            std::thread::yield_now();
        }
    });
    result.expect("the scope has waited for the job")
}

/// A `Run` of `_run.py`.
#[derive(FromPyObject)]
pub struct Run {
    device: String,
    precision: String,
    pub threads: usize,
    overwrite: bool,
    /// It has the methods `notice` and `advance`.
    listener: Py<PyAny>,
}

/// How a long job ends early.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Saving,
    /// By unwinding from its next word of progress. Its unfinished files are drafts, which are then removed.
    Discarding,
}

enum Message<T> {
    Notice(String),
    Progress { share: f64, label: String },
    Ended(PyResult<T>),
}

fn relay<T>(
    sender: Sender<Message<T>>,
    stop: Stop,
    is_stopped: Arc<AtomicBool>,
) -> impl FnMut(Event) -> ControlFlow<()> {
    let mut validation = String::new();
    move |event| {
        let is_stopped = is_stopped.load(Ordering::Relaxed);
        let message = match event {
            Event::Progress { .. } if is_stopped && stop == Stop::Discarding => std::panic::resume_unwind(Box::new(())),
            Event::Progress { done, total } => {
                Some(Message::Progress { share: done as f64 / total.max(1) as f64, label: String::new() })
            }
            Event::Stepped { step, progress, loss } => {
                Some(Message::Progress { share: progress, label: format!("step {step}, loss {loss:.2e}{validation}") })
            }
            Event::Validated { nrmse, .. } => {
                validation = format!(", validation NRMSE {nrmse:.2e}");
                None
            }
            Event::Notice(text) => Some(Message::Notice(text.into())),
            Event::Fault(fault) => Some(Message::Notice(fault.to_string())),
            Event::Skipped { .. } => {
                Some(Message::Notice("a loss or its gradient is not finite: skipping that update".into()))
            }
            _ => None,
        };
        // After a second Ctrl-C, nobody listens.
        message.into_iter().for_each(|message| _ = sender.send(message));
        if is_stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Run {
    pub fn device(&self) -> PyResult<DeviceName> {
        guarded(|| self.device.parse())
    }

    /// Does a long job on threads of its own, while the caller's thread shows its progress and looks for signals.
    /// An exception there stops the job, and is raised once that has ended. A second Ctrl-C does not wait for it.
    pub fn watch<T: Send + 'static>(
        &self,
        py: Python,
        stop: Stop,
        job: impl FnOnce(&Runtime) -> discoc::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let overwrite = self.overwrite;
        let precision =
            self.precision.parse().map_err(|_| InvalidError::new_err("`precision` is fp32, tf32 or bf16"))?;
        let device = self.device()?;
        let is_stopped = Arc::new(AtomicBool::new(false));
        let (sender, mut receiver) = channel();
        let callback = relay(sender.clone(), stop, is_stopped.clone());
        let pool = new_pool(self.threads)?;
        pool.spawn(move || {
            let runtime = || {
                device.open(0, precision).map(|device| Runtime::new(device).overwriting(overwrite).on_event(callback))
            };
            _ = sender.send(Message::Ended(guarded(|| job(&runtime()?))));
        });
        let mut interruption = None;
        loop {
            let receiver = &mut receiver;
            let told = match py.detach(move || receiver.recv_timeout(PATIENCE)) {
                Ok(Message::Ended(result)) => return interruption.map_or(result, Err),
                Ok(_) if interruption.is_some() => Ok(()),
                Ok(Message::Notice(text)) => self.listener.call_method1(py, "notice", (text,)).map(drop),
                Ok(Message::Progress { share, label }) => {
                    self.listener.call_method1(py, "advance", (share, label)).map(drop)
                }
                Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new_err("discoc's thread ended with no result"));
                }
            };
            if let Err(exception) = told.and_then(|()| py.check_signals()) {
                if is_stopped.swap(true, Ordering::Relaxed) {
                    return Err(exception);
                }
                interruption = Some(exception);
            }
        }
    }
}
