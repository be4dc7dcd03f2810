//! Where a field lay in the caller's own arrays, so that results can take their form.

use super::Dataset;
use super::storage::array::Role;
use super::storage::values::Storage;

/// Where a field lay in an [`Array`](crate::Array).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Place {
    /// That array's name.
    pub array: String,
    /// For each of its axes, which that is among `[trajectory, time, field, grid..]`.
    pub axes: Vec<usize>,
    /// Whether the field is the imaginary part of a complex number.
    pub is_imaginary: bool,
    /// Its index among the array's fields, which are counted row-major.
    pub component: usize,
}

impl Dataset {
    /// None unless the data is in memory.
    pub fn place(&self, channel: usize) -> Option<Place> {
        let file = &self.source.files[0];
        let stored = file.channels[self.source.channels[self.channels[channel]]];
        let mut all =
            file.contents.arrays.iter().flat_map(|array| (0..array.components()).map(move |own| (array, own)));
        let (array, component) = all.nth(stored)?;
        let Storage::Memory(memory) = &array.values.storage else { return None };
        let axes = array.roles.iter().map(|role| match role {
            Role::Trajectory => 0,
            Role::Time => 1,
            Role::Component => 2,
            Role::Space(axis) => 3 + axis,
        });
        Some(Place { array: memory.name.clone(), axes: axes.collect(), is_imaginary: memory.is_imaginary, component })
    }
}
