//! Shares a sequence of short rounds of tasks among threads.
//!
//! A kernel lasts tens of microseconds, about as long as it takes to wake a thread, so threads spin between rounds.
//! Each starts on the same share of every round, whose inputs are then in its own cache. None waits for a
//! thread that has not claimed a task, so a team is never slower than the members that turn up.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::{Backoff, CachePadded};
use rayon::prelude::*;

const MAX_MEMBERS: usize = 64;

struct Team {
    /// For each share, the round in the upper half and its claimed tasks in the lower.
    claims: [CachePadded<AtomicU64>; MAX_MEMBERS],
    members: usize,
    /// Tasks that have ended in this round.
    ended: CachePadded<AtomicUsize>,
    round: CachePadded<AtomicUsize>,
}

/// For each round in turn, calls `work` on each of its `tasks`, and then `conclude` once.
/// A round with no tasks is concluded by the thread that concluded the one before it.
pub fn run(
    rounds: usize,
    tasks: impl Fn(usize) -> usize + Sync,
    work: impl Fn(usize, usize) + Sync,
    conclude: impl Fn(usize) + Sync,
) {
    let open_from = |start: usize| {
        let open = (start..rounds).find(|&round| tasks(round) > 0).unwrap_or(rounds);
        (start..open).for_each(&conclude);
        open
    };
    let first = open_from(0);
    if first == rounds {
        return;
    }
    let team = Team {
        claims: [const { CachePadded::new(AtomicU64::new(0)) }; MAX_MEMBERS],
        members: rayon::current_num_threads().min(MAX_MEMBERS),
        ended: CachePadded::default(),
        round: AtomicUsize::new(first).into(),
    };
    (0..team.members).into_par_iter().with_max_len(1).for_each(|_| {
        let (home, mut round) = (rayon::current_thread_index().unwrap_or(0), team.round.load(Acquire));
        while round < rounds {
            let (all, shares) = (tasks(round), (home..home + team.members).map(|share| share % team.members));
            let mut done = 0;
            for share in shares {
                let own = share * all / team.members..(share + 1) * all / team.members;
                while let Some(task) = team.claim(round, share, &own) {
                    work(round, task);
                    done += 1;
                }
            }
            if done > 0 && team.ended.fetch_add(done, AcqRel) + done == all {
                team.ended.store(0, Relaxed);
                conclude(round);
                team.round.store(open_from(round + 1), Release);
            }
            round = team.round_after(round);
        }
    });
}

impl Team {
    fn claim(&self, round: usize, share: usize, tasks: &Range<usize>) -> Option<usize> {
        let start = (round as u64) << 32;
        let next = |claims: u64| (claims.max(start) - start < tasks.len() as u64).then(|| claims.max(start) + 1);
        let before = self.claims[share].fetch_update(Relaxed, Relaxed, next).ok()?;
        Some(tasks.start + (before.max(start) - start) as usize)
    }

    fn round_after(&self, past: usize) -> usize {
        let backoff = Backoff::new();
        loop {
            match self.round.load(Acquire) {
                round if round > past => return round,
                _ => backoff.snooze(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use itertools::Itertools;

    #[test]
    fn each_task_runs_once_and_rounds_never_overlap() {
        let tasks = |round: usize| round * 7 % 12;
        let ends = |round: usize| (0..tasks(round)).chain([usize::MAX]).map(move |task| (round, task));
        for threads in [1, 2, 5, 70] {
            let (log, pool) =
                (Mutex::new(vec![]), rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
            let record = |round, task| {
                std::thread::yield_now();
                log.lock().unwrap().push((round, task));
            };
            pool.install(|| super::run(200, tasks, record, |round| record(round, usize::MAX)));
            let log = log.into_inner().unwrap();
            assert!(log.is_sorted_by_key(|&(round, task)| (round, task == usize::MAX)));
            assert!(log.into_iter().sorted().eq((0..200).flat_map(ends)));
        }
    }
}
