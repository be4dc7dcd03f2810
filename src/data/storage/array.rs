//! One stored array and the meaning of its axes.

use std::ops::Range;
use std::path::Path;

use hdf5::{Hyperslab, SliceOrIndex};
use itertools::{Itertools, iproduct};
use ndarray::IxDyn;

use super::handles::Handles;
use super::{h5, npy};
use crate::data::Read;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Trajectory,
    Time,
    Space(usize),
    /// Counts fields. Several such axes count them row-major.
    Component,
}

/// Evenly spaced indices along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub start: usize,
    pub count: usize,
    pub step: usize,
}

impl From<Range<usize>> for Steps {
    fn from(range: Range<usize>) -> Steps {
        Steps { start: range.start, count: range.len(), step: 1 }
    }
}

impl Steps {
    pub fn at(self, index: usize) -> usize {
        self.start + index * self.step
    }
}

/// A part of one trajectory, by its stored indices.
pub struct Window<'a> {
    pub trajectory: usize,
    pub frames: Steps,
    pub cells: &'a [Range<usize>],
}

impl Window<'_> {
    /// The values of one channel.
    pub fn len(&self) -> usize {
        self.frames.count * self.cells.iter().map(Range::len).product::<usize>()
    }
}

pub enum Storage {
    Hdf5 { name: String, packing: Option<h5::Packing> },
    Npy(npy::Values),
}

/// A field is the same along any axis that its array lacks or has with length 1.
pub struct Array {
    pub storage: Storage,
    pub axes: Vec<(Role, usize)>,
}

impl Array {
    pub fn new(name: &str, roles: impl IntoIterator<Item = Role>, shape: &[usize]) -> Array {
        let axes = roles.into_iter().zip(shape.iter().copied()).collect();
        Array { storage: Storage::Hdf5 { name: name.into(), packing: None }, axes }
    }

    /// For a dataset whose attributes may say how its values are packed.
    pub fn packed(name: &str, roles: impl IntoIterator<Item = Role>, dataset: &hdf5::Dataset) -> Read<Array> {
        let storage = Storage::Hdf5 { name: name.into(), packing: h5::Packing::of(dataset)? };
        Ok(Array { storage, axes: roles.into_iter().zip(dataset.shape()).collect() })
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|(_, len)| *len).collect()
    }

    pub fn len_of(&self, wanted: Role) -> Option<usize> {
        self.axes.iter().filter(|(role, _)| *role == wanted).map(|(_, len)| *len).reduce(usize::saturating_mul)
    }

    pub fn components(&self) -> usize {
        self.len_of(Role::Component).unwrap_or(1)
    }

    /// Row-major, in the stored order of axes.
    fn block(&self, handles: &Handles, (path, group): (&Path, &str), selection: &[Steps]) -> Read<Vec<f32>> {
        let (name, packing) = match &self.storage {
            Storage::Npy(values) => return values.read(path, &self.shape(), selection),
            Storage::Hdf5 { name, packing } => (h5::join(group, name), packing),
        };
        let (dataset, expected) = (handles.dataset(path, &name)?, self.shape());
        if dataset.shape() != expected {
            return Err(
                format!("`{name}` has shape {:?}, but the first trajectory has {expected:?}", dataset.shape()).into()
            );
        }
        let slices = selection.iter().map(|&Steps { start, count, step }| SliceOrIndex::SliceCount {
            start,
            step,
            count,
            block: 1,
        });
        let slab = Hyperslab::from(slices.collect_vec());
        let values = match packing {
            None => dataset.read_slice::<f32, _, IxDyn>(slab),
            Some(packing) => dataset.read_slice(slab).map(|block| block.mapv(|value| packing.unpack(value) as f32)),
        };
        Ok(values.map_err(|fault| h5::unreadable(&name, &fault))?.into_raw_vec_and_offset().0)
    }

    /// Fills each `[frame, grid..]` buffer with its component. All components are read at once:
    /// they are usually interleaved, and HDF5 is slow to skip.
    pub fn read(
        &self,
        handles: &Handles,
        place: (&Path, &str),
        window: &Window,
        wanted: Vec<(usize, &mut [f32])>,
    ) -> Read<()> {
        let selection = self.axes.iter().map(|&(role, len)| match role {
            Role::Trajectory if len > 1 => (window.trajectory..window.trajectory + 1).into(),
            Role::Time if len > 1 => window.frames,
            Role::Space(axis) if len > 1 => window.cells[axis].clone().into(),
            _ => (0..len).into(),
        });
        let selection: Vec<Steps> = selection.collect();
        let values = self.block(handles, place, &selection)?;
        let step_of = |wanted: Role| {
            let is_wanted = |&axis: &usize| self.axes[axis].0 == wanted && selection[axis].count > 1;
            let step = |axis: usize| selection[axis + 1..].iter().map(|steps| steps.count).product();
            (0..selection.len()).rfind(is_wanted).map_or(0, step)
        };
        let (mut lens, mut space, rank) = ([1; 3], [0; 3], window.cells.len());
        for (axis, cells) in window.cells.iter().enumerate() {
            (lens[3 - rank + axis], space[3 - rank + axis]) = (cells.len(), step_of(Role::Space(axis)));
        }
        let time = step_of(Role::Time);
        for (component, to) in wanted {
            let (first, rows) =
                (component * step_of(Role::Component), iproduct!(0..window.frames.count, 0..lens[0], 0..lens[1]));
            for (row, (t, z, y)) in to.chunks_mut(lens[2]).zip(rows) {
                let from = &values[first + t * time + z * space[0] + y * space[1]..];
                match space[2] {
                    1 => row.copy_from_slice(&from[..row.len()]),
                    step => row.iter_mut().enumerate().for_each(|(x, value)| *value = from[x * step]),
                }
            }
        }
        Ok(())
    }
}
