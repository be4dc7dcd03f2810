//! MPI's world, with a limit on how long any call may wait.

use std::cell::RefCell;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use super::{Link, Ranks};
use crate::{Error, Result};

/// Values in one call. The `mpi` crate cannot sum in place, so each piece is copied first.
const PIECE: usize = 1 << 22;

struct World {
    /// Dropping it waits for all ranks, which a failed one must not do.
    universe: ManuallyDrop<Universe>,
    watchdog: Watchdog,
}

/// Is told of the start and of the end of each wait. MPI has no timeouts, and a frozen machine sends no farewell.
struct Watchdog(Sender<i32>);

impl Watchdog {
    fn new(timeout: Duration) -> Watchdog {
        let ((sender, receiver), mut waits) = (channel(), 0);
        std::thread::spawn(move || {
            loop {
                match receiver.recv_timeout(timeout) {
                    Ok(change) => waits += change,
                    Err(RecvTimeoutError::Timeout) if waits > 0 => {
                        let hint = "Add --resume to go on from the last checkpoint; see also --rank-timeout";
                        _ = writeln!(std::io::stderr(), "error: another rank has not answered for {timeout:?}. {hint}");
                        std::process::exit(1);
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Watchdog(sender)
    }

    fn over<T>(&self, wait: impl FnOnce() -> T) -> T {
        _ = self.0.send(1);
        let result = wait();
        _ = self.0.send(-1);
        result
    }
}

pub fn join(launched: usize, timeout: Duration) -> Result<Ranks> {
    let watchdog = Watchdog::new(timeout);
    let (universe, _) = watchdog
        .over(|| mpi::initialize_with_threading(Threading::Funneled))
        .ok_or_else(|| Error::Invalid("MPI has been started already".into()))?;
    let world = universe.world();
    let (own, count) = (world.rank() as usize, world.size() as usize);
    if count == 1 {
        let hint = "start them with the mpirun of the MPI that discoc was built with, or with `srun --mpi=pmix`";
        return Err(Error::Invalid(format!("{launched} processes were launched, but MPI sees only this one: {hint}")));
    }
    let local = watchdog.over(|| world.split_shared(world.rank()).rank()) as usize;
    let link = World { universe: ManuallyDrop::new(universe), watchdog };
    Ok(Ranks { own, count, local, link: RefCell::new(Some(Box::new(link))) })
}

impl World {
    fn sum<T: Equivalence + Clone>(&self, values: &mut [T]) {
        let (world, mut own) = (self.universe.world(), vec![]);
        for piece in values.chunks_mut(PIECE) {
            piece.clone_into(&mut own);
            self.watchdog.over(|| world.all_reduce_into(&own[..], piece, SystemOperation::sum()));
        }
    }
}

impl Link for World {
    fn sum_floats(&self, values: &mut [f32]) {
        self.sum(values);
    }

    fn sum_doubles(&self, values: &mut [f64]) {
        self.sum(values);
    }

    fn broadcast(&self, bytes: &mut [u8]) {
        self.watchdog.over(|| self.universe.world().process_at_rank(0).broadcast_into(bytes));
    }

    fn watch(&self, wait: &mut dyn FnMut()) {
        self.watchdog.over(wait);
    }

    fn finish(self: Box<Self>) {
        let World { universe, watchdog } = *self;
        watchdog.over(|| drop(ManuallyDrop::into_inner(universe)));
    }

    fn abort(&self) -> ! {
        self.universe.world().abort(1)
    }
}
