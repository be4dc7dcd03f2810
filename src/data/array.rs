//! One HDF5 dataset and the meaning of its axes.

use std::ops::Range;

use hdf5::{Hyperslab, SliceOrIndex};
use itertools::{Itertools, iproduct};
use ndarray::IxDyn;

use super::Read;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Trajectory,
    Time,
    Space(usize),
    /// Counts fields. Several such axes count them row-major.
    Component,
}

/// A field is the same along any axis that its array lacks or has with length 1.
pub struct Array {
    pub name: String,
    pub axes: Vec<(Role, usize)>,
}

impl Array {
    pub fn new(name: &str, roles: impl IntoIterator<Item = Role>, shape: &[usize]) -> Array {
        Array { name: name.into(), axes: roles.into_iter().zip(shape.iter().copied()).collect() }
    }

    pub fn components(&self) -> usize {
        self.axes.iter().filter(|(role, _)| *role == Role::Component).map(|(_, len)| len).product()
    }

    /// Fills each `[frame, grid..]` buffer with its component. All components are read at once:
    /// they are usually interleaved, and HDF5 is slow to skip.
    pub fn read(
        &self,
        file: &hdf5::File,
        group: &str,
        trajectory: usize,
        frames: Range<usize>,
        grid: &[usize],
        wanted: Vec<(usize, &mut [f32])>,
    ) -> Read<()> {
        let path = format!("{group}/{}", self.name);
        let dataset = file.dataset(&path).map_err(|_| format!("`{path}` is missing"))?;
        let expected = self.axes.iter().map(|(_, len)| *len).collect_vec();
        if dataset.shape() != expected {
            return Err(
                format!("`{path}` has shape {:?}, but the first trajectory has {expected:?}", dataset.shape()).into()
            );
        }
        let ranges = self.axes.iter().map(|&(role, len)| match role {
            Role::Trajectory if len > 1 => trajectory..trajectory + 1,
            Role::Time if len > 1 => frames.clone(),
            _ => 0..len,
        });
        let selection = Hyperslab::from(ranges.map(SliceOrIndex::from).collect_vec());
        let block =
            dataset.read_slice::<f32, _, IxDyn>(selection).map_err(|fault| format!("cannot read `{path}`: {fault}"))?;
        let steps =
            block.shape().iter().zip(block.strides()).map(|(&len, &step)| if len == 1 { 0 } else { step as usize });
        let steps = self.axes.iter().map(|(role, _)| *role).zip(steps).collect_vec();
        let step_of =
            |wanted| steps.iter().rev().find(|&&(role, step)| role == wanted && step > 0).map_or(0, |(_, step)| *step);
        let (mut lens, mut space) = ([1; 3], [0; 3]);
        for (axis, &len) in grid.iter().enumerate() {
            (lens[3 - grid.len() + axis], space[3 - grid.len() + axis]) = (len, step_of(Role::Space(axis)));
        }
        let (time, values) = (step_of(Role::Time), block.as_slice().ok_or("HDF5 gave a block that is not contiguous")?);
        for (component, to) in wanted {
            let first = component * step_of(Role::Component);
            for (row, (t, z, y)) in to.chunks_mut(lens[2]).zip(iproduct!(0..frames.len(), 0..lens[0], 0..lens[1])) {
                let from = &values[first + t * time + z * space[0] + y * space[1]..];
                row.iter_mut().enumerate().for_each(|(x, value)| *value = from[x * space[2]]);
            }
        }
        Ok(())
    }
}
