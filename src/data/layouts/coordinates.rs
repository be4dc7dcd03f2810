//! Finds the arrays that hold times and coordinates: vectors, N×1 matrices, meshgrids and HDF5's dimension scales.

use itertools::Itertools;

use super::axes::axis_of;
use crate::data::Read;
use crate::data::storage::catalogue::{Catalogue, Entry};
use crate::data::storage::values::{Location, Values};

/// Far above any real axis, and small enough to read in a moment.
const MAX_LEN: usize = 1 << 26;

/// Where the times, or the coordinates of one axis, are.
#[derive(Clone)]
pub enum Line {
    /// Along one axis of an array that repeats them along any others.
    Along(Values, usize),
    /// Along the last axis of an array that may have a row for each trajectory.
    Rows(Values),
    Given(f64),
    /// From 0, in steps of this.
    Even(f64),
}

impl Line {
    pub fn differs_by_trajectory(&self) -> bool {
        matches!(self, Line::Rows(values) if values.shape.last() != Some(&values.len()))
    }

    /// The first `len` values, if there are so many and none is missing.
    pub fn read(&self, at: Location, trajectory: usize, len: usize) -> Read<Option<Vec<f64>>> {
        let found = match self {
            Line::Given(value) => vec![*value],
            Line::Even(step) => (0..len).map(|index| index as f64 * step).collect(),
            Line::Along(values, _) | Line::Rows(values) if values.len() == 1 => Vec::from_iter(values.number(at, 0)?),
            Line::Along(values, _) | Line::Rows(values) if values.len() == 0 => vec![],
            Line::Along(values, axis) => {
                values.line(at, *axis, 0..len.min(values.shape[*axis]), &vec![0; values.shape.len()])?
            }
            Line::Rows(values) => {
                let row = values.shape.iter().map(|&rows| if trajectory < rows { trajectory } else { 0 }).collect_vec();
                values.line(at, row.len() - 1, 0..len.min(values.shape[row.len() - 1]), &row)?
            }
        };
        Ok(Some(found).filter(|found| found.len() == len && found.iter().all(|value| value.is_finite())))
    }
}

#[derive(Clone)]
pub struct Coordinates {
    /// As [`axis_of`] gives it.
    pub word: &'static str,
    pub entry: Entry,
    /// The entry's axis that they change along.
    along: usize,
    /// The axis of the fields that they are attached to, if they are a dimension scale.
    attached: Option<usize>,
}

impl Coordinates {
    /// The surest first: meshgrids, which show their axis, and then those under the plainest names.
    pub fn find_all(catalogue: &Catalogue, at: Location) -> Read<Vec<Coordinates>> {
        let mut found = vec![];
        for entry in catalogue.entries.iter().filter(|entry| entry.real.len() > 0) {
            let Some(word) = axis_of(entry.leaf()) else { continue };
            let along = match entry.long_axes()[..] {
                [] => Some(0),
                [axis] => Some(axis),
                _ => mesh_axis(entry, at)?,
            };
            found.extend(along.map(|along| Coordinates { word, entry: entry.clone(), along, attached: None }));
        }
        let doubt = |own: &Coordinates| {
            let name = own.entry.leaf();
            (!own.is_mesh(), name != own.word && name != "t", own.len() == 1)
        };
        Ok(found.into_iter().sorted_by_key(doubt).collect())
    }

    /// Those that the groups of all trajectories share.
    pub fn at_root(at: Location) -> Read<Vec<Coordinates>> {
        let root = Location { group: "", ..at };
        let names = at.handles.file(at.path)?.member_names()?.into_iter().filter(|name| axis_of(name).is_some());
        let entries: Vec<_> = names.map(|name| Entry::open(root, &format!("/{name}"))).flatten_ok().try_collect()?;
        Coordinates::find_all(&Catalogue::sorted(entries), root)
    }

    /// Those that are attached to the axes of `fields`.
    pub fn attached_to(fields: &Entry, at: Location) -> Read<Vec<Coordinates>> {
        let mut found = vec![];
        for (axis, path) in fields.dimensions.iter().enumerate() {
            let Some(entry) =
                path.as_ref().map(|path| Entry::open(Location { group: "", ..at }, path)).transpose()?.flatten()
            else {
                continue;
            };
            let label = fields.attributes.texts("DIMENSION_LABELS").get(axis).map(String::as_str);
            let word =
                [label, entry.attributes.text("NAME"), Some(entry.leaf())].into_iter().flatten().find_map(axis_of);
            let along = entry.long_axes().last().copied().unwrap_or(0);
            found.extend(word.map(|word| Coordinates { word, entry, along, attached: Some(axis) }));
        }
        Ok(found)
    }

    pub fn len(&self) -> usize {
        self.entry.shape().get(self.along).copied().unwrap_or(1)
    }

    pub fn is_mesh(&self) -> bool {
        self.entry.long_axes().len() > 1
    }

    pub fn is_attached(&self) -> bool {
        self.attached.is_some()
    }

    pub fn line(&self) -> Line {
        Line::Along(self.entry.real.clone(), self.along)
    }

    /// The axes of an array of this shape that they may belong to.
    pub fn places(&self, shape: &[usize]) -> Vec<usize> {
        if let Some(axis) = self.attached {
            return vec![axis];
        }
        // A meshgrid has some of the array's axes, in the same order.
        let own = self.entry.long_axes();
        let lens = own.iter().map(|&axis| self.entry.shape()[axis]).collect_vec();
        let fitting =
            (0..shape.len()).combinations(own.len()).filter(|axes| axes.iter().map(|&axis| &shape[axis]).eq(&lens));
        let index = own.iter().position(|&axis| axis == self.along);
        let places = fitting.filter_map(|axes| Some(axes[index?])).unique().collect_vec();
        if places.is_empty() { shape.iter().positions(|&len| len == self.len()).collect() } else { places }
    }

    /// One more value than cells is an edge, and one more than frames is the time after the last.
    pub fn loose_places(&self, shape: &[usize]) -> Vec<usize> {
        shape.iter().positions(|&len| len > 1 && len + 1 == self.len()).collect()
    }
}

/// The one axis along which an array rises or falls, if it is constant along all others. Three lines stand for each axis.
fn mesh_axis(entry: &Entry, at: Location) -> Read<Option<usize>> {
    let shape = entry.shape();
    if shape.iter().any(|&len| len > MAX_LEN) {
        return Ok(None);
    }
    let mut changing = vec![];
    for axis in entry.long_axes() {
        let through = |half: usize| shape.iter().map(|len| (len - 1) * half / 2).collect_vec();
        let lines: Vec<_> =
            (0..3).map(|half| entry.real.line(at, axis, 0..shape[axis], &through(half))).try_collect()?;
        let is_monotonic = lines[0].is_sorted_by(|a, b| a < b) || lines[0].is_sorted_by(|a, b| a > b);
        if is_monotonic && lines.iter().all_equal() {
            changing.push(axis);
        } else if !lines.iter().all(|line| line.iter().all_equal()) {
            return Ok(None);
        }
    }
    Ok(changing.into_iter().exactly_one().ok())
}
