//! The real numbers of one stored array, wherever they lie.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::array::Steps;
use super::h5;
use super::handles::Handles;
use super::memory::InMemory;
use super::packing::Packing;
use super::raw::Raw;
use crate::data::Read;
use crate::data::simulate::Simulator;

/// What values are read as.
pub trait Float: hdf5::H5Type + bytemuck::Pod + Default + Into<f64> {
    fn nearest(value: f64) -> Self;
}

impl Float for f32 {
    fn nearest(value: f64) -> f32 {
        value as f32
    }
}

impl Float for f64 {
    fn nearest(value: f64) -> f64 {
        value
    }
}

/// Where a file's arrays are looked for.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    pub handles: &'a Handles,
    pub path: &'a Path,
    /// The HDF5 group that their names start from.
    pub group: &'a str,
}

#[derive(Clone)]
pub enum Storage {
    /// `member` picks one part of complex numbers.
    Hdf5 {
        name: String,
        member: Option<String>,
    },
    Raw(Raw),
    Memory(InMemory),
    Simulated(Arc<Simulator>),
}

#[derive(Clone)]
pub struct Values {
    pub shape: Vec<usize>,
    pub storage: Storage,
    pub packing: Option<Packing>,
}

/// A part of an array, in whatever order was quickest to read.
pub struct Block<T> {
    pub values: Vec<T>,
    /// From one value to the next, along each axis.
    pub strides: Vec<usize>,
}

impl Values {
    pub fn hdf5(name: &str, shape: &[usize]) -> Values {
        Values { shape: shape.into(), storage: Storage::Hdf5 { name: name.into(), member: None }, packing: None }
    }

    pub fn raw(raw: Raw, shape: &[usize]) -> Values {
        Values { shape: shape.into(), storage: Storage::Raw(raw), packing: None }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &axis| len.saturating_mul(axis))
    }

    pub fn block<T: Float>(&self, at: Location, selection: &[Steps]) -> Read<Block<T>> {
        let Some(packing) = &self.packing else { return self.stored(at, selection) };
        let Block { values, strides } = self.stored(at, selection)?;
        Ok(Block { values: values.into_iter().map(|value| T::nearest(packing.unpack(value))).collect(), strides })
    }

    fn stored<T: Float>(&self, at: Location, selection: &[Steps]) -> Read<Block<T>> {
        let stride = |axis: usize| selection[axis + 1..].iter().map(|steps| steps.count).product();
        let row_major = |values| Block { values, strides: (0..selection.len()).map(stride).collect() };
        let (name, member) = match &self.storage {
            Storage::Simulated(simulator) => {
                return Ok(row_major(
                    simulator.read(selection)?.into_iter().map(|own| T::nearest(own.into())).collect(),
                ));
            }
            Storage::Raw(raw) => return raw.read(at, None, &self.shape, selection),
            Storage::Memory(InMemory { raw, bytes, .. }) => {
                return raw.read(at, Some((**bytes).as_ref()), &self.shape, selection);
            }
            Storage::Hdf5 { name, member } => (h5::join(at.group, name), member.as_deref()),
        };
        let dataset = at.handles.dataset(at.path, &name)?;
        if dataset.shape() != self.shape {
            let (own, expected) = (dataset.shape(), &self.shape);
            return Err(format!("`{name}` has shape {own:?}, but the first trajectory has {expected:?}").into());
        }
        Ok(row_major(h5::block(&dataset, member, selection).map_err(|fault| h5::unreadable(&name, &fault))?))
    }

    /// The values in `part` of one axis, where the other axes have the indices in `through`.
    pub fn line(&self, at: Location, axis: usize, part: Range<usize>, through: &[usize]) -> Read<Vec<f64>> {
        let mut selection = through.iter().map(|&index| Steps::from(index..index + 1)).collect_vec();
        selection[axis] = part.into();
        Ok(self.block(at, &selection)?.values)
    }

    /// The one value, or that of a trajectory if there is one for each.
    pub fn number(&self, at: Location, trajectory: usize) -> Read<Option<f64>> {
        let index = |&len: &usize| if len == 1 { Some(0) } else { (trajectory < len).then_some(trajectory) };
        let selection: Option<Vec<_>> = self.shape.iter().map(|len| index(len).map(|at| (at..at + 1).into())).collect();
        selection.map(|selection| Ok(self.block(at, &selection)?.values[0])).transpose()
    }
}
