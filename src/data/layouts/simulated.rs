//! A simulator's trajectories as one array.

use std::path::Path;
use std::sync::Arc;

use super::{Contents, Layout, Line};
use crate::data::Read;
use crate::data::simulate::Simulator;
use crate::data::storage::array::{Array, Role};
use crate::data::storage::values::{Storage, Values};

pub fn read(path: &Path) -> Read<Contents> {
    let simulator = Arc::new(Simulator::open(path)?);
    let simulation = &simulator.simulation;
    let description = simulation.description.clone();
    let shape = [vec![usize::MAX, simulation.frames, description.channels().len()], description.grid()].concat();
    let space = (0..description.axes.len()).map(Role::Space);
    let roles = [Role::Trajectory, Role::Time, Role::Component].into_iter().chain(space).collect();
    let values = Values { shape, storage: Storage::Simulated(simulator.clone()), packing: None };
    Ok(Contents {
        description,
        arrays: vec![Array { values, roles }],
        times: Some(Line::Even(simulation.frame_time())),
        ..Contents::new(Layout::Simulated, "", vec![], [simulation.trajectories, simulation.frames])
    })
}
