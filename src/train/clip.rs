//! Frames as training holds them, before they are made into an example.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use itertools::{Itertools, izip};

use crate::Result;
use crate::base::locks::locked;
use crate::base::values::is_finite;
use crate::data::corpus::Trajectory;
use crate::model::{Clock, some_frames};
use crate::study::windows::View;

/// Consecutive frames of a trajectory, with all that goes with them.
pub struct Clip {
    pub frames: Vec<f32>,
    /// The frames with their gaps filled in, if they have any inside the domain.
    filled: Option<Vec<f32>>,
    pub constants: Vec<f32>,
    pub inputs: Vec<f32>,
    /// From each frame to the next.
    pub intervals: Vec<f64>,
}

impl Clip {
    pub fn read(view: View, clock: Option<&Clock>, trajectory: Trajectory, first: usize, len: usize) -> Result<Clip> {
        let frames = view.read(trajectory, first, len)?;
        let filled = (!is_finite(&frames)).then(|| view.read_filled(trajectory, first, len)).transpose()?;
        Ok(Clip {
            filled: filled.filter(|filled| izip!(filled, &frames).any(|(filled, own)| filled.is_nan() != own.is_nan())),
            constants: view.constants(trajectory)?,
            inputs: view.inputs(trajectory, first, len)?,
            intervals: view.intervals(clock, trajectory, first..first + len - 1)?,
            frames,
        })
    }

    /// The frames that are given need values in their gaps, but the loss leaves gaps out.
    pub fn with_gaps_filled(mut self, cells: usize, given: usize) -> Clip {
        let len = (self.intervals.len() + 1) * cells;
        for (field, filled) in izip!(self.frames.chunks_mut(len), self.filled.take().unwrap_or_default().chunks(len)) {
            field[..given * cells].copy_from_slice(&filled[..given * cells]);
        }
        self
    }

    /// With a clip from anywhere in the same trajectory, an `interval` after it.
    pub fn then(self, cells: usize, interval: f64, later: Clip) -> Clip {
        let lens = [&self, &later].map(|clip| (clip.intervals.len() + 1) * cells);
        let joined = |first: &[f32], second: &[f32]| {
            first.chunks(lens[0]).interleave(second.chunks(lens[1])).collect_vec().concat()
        };
        Clip {
            frames: joined(&self.frames, &later.frames),
            filled: None,
            inputs: joined(&self.inputs, &later.inputs),
            intervals: [self.intervals, vec![interval], later.intervals].concat(),
            constants: self.constants,
        }
    }

    pub fn part(&self, cells: usize, first: usize, len: usize) -> Clip {
        let part = |values: &Vec<f32>| some_frames(values, [self.intervals.len() + 1, cells], first, len);
        Clip {
            frames: part(&self.frames),
            filled: self.filled.as_ref().map(part),
            constants: self.constants.clone(),
            inputs: part(&self.inputs),
            intervals: self.intervals[first..first + len - 1].into(),
        }
    }
}

/// Whole trajectories, which several readers share.
pub struct Clips<K>(Mutex<BTreeMap<K, Arc<Clip>>>);

impl<K: Ord> Clips<K> {
    pub fn new() -> Self {
        Clips(Mutex::default())
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<K, Arc<Clip>>> {
        locked(&self.0)
    }

    /// No reader waits for another, so now and then two read the same.
    pub fn get_or_read(&self, key: K, read: impl FnOnce() -> Result<Clip>) -> Result<Arc<Clip>> {
        let known = self.all().get(&key).cloned();
        known.map_or_else(|| read().map(|clip| self.all().entry(key).or_insert(clip.into()).clone()), Ok)
    }

    pub fn forget_before(&self, key: &K) {
        let mut all = self.all();
        *all = all.split_off(key);
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.all().len()
    }
}
