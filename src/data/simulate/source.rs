//! A simulator in the place of a file: `simulate:burgers,grid=64,viscosity=0.01..0.02`.
//!
//! It has the trajectories that `discoc simulate` would write, and far beyond those, as many more as training asks for.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use itertools::{Itertools, iproduct, izip};
use rayon::prelude::*;

use super::{MAX_VALUES, Request, Simulation};
use crate::base::locks::locked;
use crate::base::text::grouped;
use crate::config::Grid;
use crate::data::storage::array::Steps;
use crate::{Error, Result};

const PREFIX: &str = "simulate:";
const MAX_COUNT: u64 = 1_000_000;

type Frames = Arc<Vec<Vec<f32>>>;

pub struct Simulator {
    pub simulation: Simulation,
    /// The examples that training takes for each trajectory that it draws.
    pub reuse: u64,
    stored: Vec<Frames>,
    /// Each thread's last of the others, which it reads several times in a row.
    latest: Mutex<HashMap<ThreadId, (usize, Frames)>>,
}

impl Simulator {
    pub fn is_named_by(path: &Path) -> bool {
        path.to_str().is_some_and(|text| text.starts_with(PREFIX)) && !path.exists()
    }

    /// The simulation that it names, with nothing simulated yet, and its `reuse`.
    pub fn plan(path: &Path) -> Result<(Simulation, u64)> {
        let text = path.to_string_lossy();
        let mut words = text.trim_start_matches(PREFIX).split(',').map(str::trim);
        let name = words.next().unwrap_or_default();
        let setting = |word: &str| {
            let fault = || Error::Invalid(format!("`{word}` is no setting: write name=value, such as grid=64x64"));
            word.split_once('=')
                .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
                .ok_or_else(fault)
        };
        let mut settings: Vec<_> = words.filter(|word| !word.is_empty()).map(setting).try_collect()?;
        if let Some(twice) = settings.iter().map(|(name, _)| name).duplicates().next() {
            return Err(Error::Invalid(format!("`{twice}` is given twice")));
        }
        let mut take = |wanted: &str| settings.extract_if(.., |(name, _)| name == wanted).next().map(|(_, text)| text);
        let grid = take("grid").map(|text| text.parse().map_err(|why| Error::Invalid(format!("`grid={text}`: {why}"))));
        let grid: Option<Grid> = grid.transpose()?;
        let mut whole = |name: &str, usual: u64, allowed: std::ops::RangeInclusive<u64>| {
            let Some(text) = take(name) else { return Ok(usual) };
            let range = format!("from {} to {}", allowed.start(), grouped(*allowed.end()));
            let fault = || Error::Invalid(format!("`{name}` must be a whole number {range}, but it is `{text}`"));
            text.parse().ok().filter(|value| allowed.contains(value)).ok_or_else(fault)
        };
        let trajectories = whole("trajectories", 64, 1..=MAX_COUNT)? as usize;
        let frames = whole("frames", 40, 1..=MAX_COUNT)? as usize;
        let seed = whole("seed", 0, 0..=u64::MAX)?;
        let reuse = whole("reuse", 128, 1..=MAX_COUNT)?;
        let grid = grid.as_ref().map(|Grid(grid)| &grid[..]);
        let simulation = Simulation::new(&Request { name, grid, trajectories, frames, settings: &settings, seed })?;
        if simulation.trajectory_len().saturating_mul(trajectories) > MAX_VALUES {
            let hint = "ask for fewer `trajectories`, as training draws its own anyway";
            return Err(Error::Limit(format!(
                "its {trajectories} trajectories would take over 1 GB of memory: {hint}"
            )));
        }
        Ok((simulation, reuse))
    }

    pub fn open(path: &Path) -> Result<Simulator> {
        let (simulation, reuse) = Simulator::plan(path)?;
        let stored: Vec<_> =
            (0..simulation.trajectories).into_par_iter().map(|index| simulation.trajectory(index)).collect();
        let stored = stored.into_iter().map_ok(Arc::new).try_collect()?;
        Ok(Simulator { simulation, reuse, stored, latest: Mutex::default() })
    }

    /// The index of a trajectory that no other `key` or `number` has, and that is never among the stored ones.
    pub fn fresh(key: u64, number: u64) -> usize {
        (xxhash_rust::xxh3::xxh3_64_with_seed(&number.to_le_bytes(), key) >> 2 | 1 << 62) as usize
    }

    fn frames(&self, trajectory: usize) -> Result<Frames> {
        if let Some(frames) = self.stored.get(trajectory) {
            return Ok(frames.clone());
        }
        let latest = || locked(&self.latest);
        let reader = std::thread::current().id();
        if let Some((_, frames)) = latest().get(&reader).filter(|(index, _)| *index == trajectory) {
            return Ok(frames.clone());
        }
        let frames: Frames = self.simulation.trajectory(trajectory)?.into();
        latest().insert(reader, (trajectory, frames.clone()));
        Ok(frames)
    }

    /// A part of the array `[trajectory, frame, channel, grid..]`, row-major. It takes all cells along the last axis in a row.
    pub fn read(&self, selection: &[Steps]) -> Result<Vec<f32>> {
        let grid = self.simulation.description.grid();
        let indices = |steps: Steps| (0..steps.count).map(move |index| steps.at(index));
        let channels = self.simulation.description.channels().len();
        let (last, outer) = selection[2..].split_last().expect("it has channels and a grid");
        let mut rows = vec![0];
        for (&steps, len) in izip!(outer, [channels].into_iter().chain(grid.iter().copied())) {
            rows = iproduct!(rows, indices(steps)).map(|(row, index)| row * len + index).collect();
        }
        let frames = self.frames(selection[0].start)?;
        let row =
            |(frame, row): (usize, &usize)| &frames[frame][row * grid[grid.len() - 1] + last.start..][..last.count];
        Ok(iproduct!(indices(selection[1]), &rows).map(row).collect_vec().concat())
    }
}
