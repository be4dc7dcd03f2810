//! What all commands share: a device, and someone to tell.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::Error;
use crate::backend::Device;
use crate::base::locks::locked;
use crate::base::outputs::{Guard, Notify};

/// What a [`Runtime`] tells its callback while it works.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Something was assumed, or looks wrong. Users should see these.
    Notice(&'a str),
    /// A fault that does not end the call, such as one spec's among several.
    Fault(&'a Error),
    /// Where a sweep stands, as lines of text.
    Status(&'a str),
    /// So much of a stage of work is done. The last of these has `done == total`.
    #[allow(missing_docs)]
    Progress { done: usize, total: usize },
    /// Training has made an update. `progress` runs from 0 to 1.
    #[allow(missing_docs)]
    Stepped { step: u64, progress: f64, loss: f64 },
    /// The loss or its gradient was not finite, so there was no update.
    #[allow(missing_docs)]
    Skipped { step: u64 },
    /// The error one frame ahead, on the validation frames.
    #[allow(missing_docs)]
    Validated { step: u64, nrmse: f64 },
    /// Training or a sweep is at a point where it could stop. There is nothing to show.
    Ready,
}

type Callback<'a> = Box<dyn FnMut(Event) -> ControlFlow<()> + Send + 'a>;

/// Runs discoc's commands on one device. The default is on the CPU, and tells nobody of its notices.
///
/// A file that is where an output goes, and that discoc did not write, is kept under another name.
#[derive(Default)]
pub struct Runtime<'a> {
    pub(super) device: Device,
    pub(super) overwrites: bool,
    callback: Option<Mutex<Callback<'a>>>,
    is_stopping: AtomicBool,
}

impl<'a> Runtime<'a> {
    /// On another device than the CPU.
    pub fn new(device: Device) -> Runtime<'a> {
        Runtime { device, ..Runtime::default() }
    }

    /// Has `callback` told of each event. Once it returns `Break`, training or a sweep saves itself and ends.
    pub fn on_event(self, callback: impl FnMut(Event) -> ControlFlow<()> + Send + 'a) -> Runtime<'a> {
        Runtime { callback: Some(Mutex::new(Box::new(callback))), ..self }
    }

    /// As `--overwrite`: runs in an output folder are replaced, and other files in the way get no backup.
    pub fn overwriting(self, overwrites: bool) -> Runtime<'a> {
        Runtime { overwrites, ..self }
    }

    pub(super) fn tell(&self, event: Event) {
        if let Some(callback) = &self.callback
            && locked(callback)(event).is_break()
        {
            self.is_stopping.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn notice(&self, text: impl AsRef<str>) {
        self.tell(Event::Notice(text.as_ref()));
    }

    /// The first few of what may be one for each of thousands of files.
    pub(super) fn notices(&self, texts: &[String]) {
        const SHOWN: usize = 12;
        texts.iter().take(SHOWN).for_each(|text| self.notice(text));
        if texts.len() > SHOWN {
            self.notice(format!("and {} more, which `discoc inspect --json` lists", texts.len() - SHOWN));
        }
    }

    /// Starts a stage of work, and gives a function to call with each part of it that is done.
    pub(super) fn progress(&self, total: usize) -> impl Fn(usize) + Sync {
        let done = AtomicUsize::new(0);
        self.tell(Event::Progress { done: 0, total });
        move |more| self.tell(Event::Progress { done: more + done.fetch_add(more, Ordering::Relaxed), total })
    }

    /// Forgets that an earlier call was stopped, and gives a function that says whether this one is to stop.
    pub(super) fn stop_requests(&self) -> impl Fn() -> bool {
        self.is_stopping.store(false, Ordering::Relaxed);
        || {
            self.tell(Event::Ready);
            self.is_stopping.load(Ordering::Relaxed)
        }
    }

    pub(super) fn guard(&self) -> Guard<'_> {
        Guard { overwrite: self.overwrites, listener: self }
    }
}

impl Notify for Runtime<'_> {
    fn notify(&self, notice: String) {
        self.notice(notice);
    }
}
