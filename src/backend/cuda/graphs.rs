//! Commands that are captured once and then launched with one call.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;

use super::driver::Command;
use super::gpu::{Context, Gpu};
use crate::Result;
use crate::base::locks::locked;

const KEPT: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Fewer commands are launched as quickly one by one.
const LEAST_COMMANDS: usize = 4;

/// By the words of their commands: work that is repeated gets the same addresses, and so finds its graph here.
/// None stands for commands that have been met only once.
#[derive(Clone)]
pub struct Graphs(pub(super) Arc<Mutex<LruCache<Key, Option<Arc<Captured>>>>>);

type Key = Vec<u64>;

impl Default for Graphs {
    fn default() -> Graphs {
        Graphs(Arc::new(LruCache::new(KEPT).into()))
    }
}

pub struct Graph {
    commands: Vec<Command>,
    captured: Arc<Captured>,
}

pub(super) struct Captured {
    context: Arc<Context>,
    /// None on the emulator.
    handle: Option<usize>,
}

fn key(commands: &[Command]) -> Key {
    commands.iter().flat_map(Command::words).collect()
}

impl Gpu {
    pub(super) fn record(&self, work: impl FnOnce(&Gpu) -> Result<()>) -> Result<Graph> {
        let recorded = Arc::<Mutex<_>>::default();
        let mut recording = self.clone();
        recording.recorded = Some(recorded.clone());
        work(&recording)?;
        let commands: Vec<Command> = std::mem::take(&mut locked(&recorded));
        self.captured(key(&commands), commands)
    }

    fn captured(&self, key: Key, commands: Vec<Command>) -> Result<Graph> {
        let mut graphs = locked(&self.graphs.0);
        let captured = match graphs.get_or_insert_mut(key, || None) {
            Some(captured) => captured,
            unknown => {
                commands.iter().try_for_each(Command::check)?;
                // SAFETY: as in `submit`. A graph is launched only beside commands that are the same as these, and are alive.
                let handle = unsafe { self.driver().capture(&commands) }?;
                unknown.insert(Arc::new(Captured { handle, context: self.context.clone() }))
            }
        };
        Ok(Graph { captured: captured.clone(), commands })
    }

    /// As `submit`, but as a graph from the second time on. To capture what runs only once would cost more than it saves.
    pub(super) fn submit_as_graph(&self, commands: Vec<Command>) -> Result<()> {
        if self.recorded.is_some() || commands.len() < LEAST_COMMANDS {
            return self.submit(commands);
        }
        let key = key(&commands);
        if locked(&self.graphs.0).contains(&key) {
            return self.launch_graph(&self.captured(key, commands)?);
        }
        locked(&self.graphs.0).put(key, None);
        self.submit(commands)
    }

    pub(super) fn launch_graph(&self, Graph { commands, captured }: &Graph) -> Result<()> {
        // SAFETY: the commands were checked when they were captured, and they keep their rows alive.
        match captured.handle {
            Some(handle) => unsafe { self.driver().replay(handle) },
            None => commands.iter().try_for_each(|command| unsafe { self.driver().submit(command) }),
        }
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        // SAFETY: the driver captured it, and it is not used again.
        self.handle.into_iter().for_each(|handle| unsafe { self.context.driver.release(handle) });
    }
}
