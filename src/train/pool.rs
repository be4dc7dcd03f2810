//! The trajectories of a simulator that training is drawing on. They are numbered from 0, and each follows from the seed
//! and its number. As the run goes on, new ones join and the oldest leave.

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::clip::{Clip, Clips};
use crate::Result;
use crate::data::corpus::Trajectory;
use crate::data::simulate::Simulator;
use crate::model::Clock;
use crate::study::windows::View;

/// A pool starts with the first of these numbers of trajectories. It grows to the second, unless they hold over `MOST_VALUES`.
const SIZES: [u64; 2] = [16, 256];
const MOST_VALUES: usize = 32 << 20;
/// A rare trajectory that blows up must not end a run, and end it again when it is resumed.
const ATTEMPTS: u64 = 8;

pub struct Pool {
    file: usize,
    reuse: u64,
    seed: u64,
    size: u64,
    /// Those that have been simulated, by their numbers.
    clips: Clips<u64>,
}

impl Pool {
    /// A new trajectory joins after each `reuse` examples.
    pub fn new(view: View, file: usize, reuse: u64, seed: u64) -> Pool {
        let data = &view.set.files[file];
        let values = data.frames() * data.description().channels().len() * data.description().cells();
        let size = ((MOST_VALUES / values) as u64).clamp(SIZES[0], SIZES[1]);
        Pool { file, reuse, seed, size, clips: Clips::new() }
    }

    /// Draws one of those that are in the pool once so many examples have been `taken`.
    pub fn choose(&self, view: View, clock: Option<&Clock>, taken: u64, random: &mut ChaCha8Rng) -> Result<Arc<Clip>> {
        let end = SIZES[0] + taken / self.reuse;
        let oldest = end.saturating_sub(self.size);
        let chosen = random.random_range(oldest..end);
        let simulate = |attempt: u64| {
            let index = Simulator::fresh(self.seed, chosen * ATTEMPTS + attempt);
            let trajectory = Trajectory { file: self.file, index };
            Clip::read(view, clock, trajectory, 0, view.frames(trajectory))
        };
        self.clips.forget_before(&oldest);
        self.clips.get_or_read(chosen, || {
            (1..ATTEMPTS).fold(simulate(0), |clip, attempt| clip.or_else(|_| simulate(attempt)))
        })
    }
}

#[test]
fn a_pool_keeps_taking_in_trajectories_that_are_not_stored_and_that_follow_from_its_seed() {
    use rand::SeedableRng;
    let source = "simulate:advection-diffusion,grid=8,trajectories=3,frames=2".into();
    let sets = crate::data::corpus::open(&[source], &Default::default(), crate::data::Guide::None).unwrap();
    let view = View { set: &sets[0], fields: &[0], constants: &[], inputs: &[] };
    let starts = |seed: u64, taken: std::ops::Range<u64>| {
        let pool = Pool::new(view, 0, 2, seed);
        let start = |taken| {
            let chosen = pool.choose(view, None, taken, &mut ChaCha8Rng::seed_from_u64(taken)).unwrap();
            assert!(pool.clips.len() as u64 <= SIZES[1]);
            chosen.frames[0].to_bits()
        };
        taken.map(start).collect::<std::collections::HashSet<_>>()
    };
    let early = starts(0, 0..1000);
    assert!(early.len() > 300 && early.is_superset(&starts(0, 900..1000)));
    assert!(early.is_disjoint(&starts(0, 1600..1700)) && early.is_disjoint(&starts(1, 0..100)));
    assert!(sets[0].trajectories().all(|own| !early.contains(&view.read(own, 0, 1).unwrap()[0].to_bits())));
}
