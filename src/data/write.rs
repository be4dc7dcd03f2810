//! Writes The Well's layout, a few frames at a time.

use std::collections::BTreeMap;
use std::path::Path;

use hdf5::types::VarLenUnicode;
use hdf5::{Dataset, Group, H5Type, Hyperslab, Location, SliceOrIndex};
use itertools::Itertools;
use ndarray::{ArrayD, ArrayView1};

use super::description::mean_step;
use super::{Axis, Coefficients, Description, Read, Variable};
use crate::Result;
use crate::domain::Boundary;
use crate::files::{Context, Draft};

pub struct WellWriter<'a> {
    // Declared first, so that HDF5 lets go of the file before an unfinished draft is removed.
    fields: Vec<Dataset>,
    constants: Vec<Dataset>,
    /// Made only once a trajectory's times differ from the first one's.
    own_times: Option<Dataset>,
    file: hdf5::File,
    draft: Draft<'a>,
    path: &'a Path,
    cells: usize,
    trajectories: usize,
    introduced: usize,
    first_times: Vec<f64>,
    /// Each with its value in every trajectory, or NaN.
    coefficients: BTreeMap<String, Vec<f64>>,
}

/// All of a trajectory but its frames.
pub struct Particulars {
    pub times: Vec<f64>,
    pub coefficients: Coefficients,
    /// `[constant field, grid..]`.
    pub constants: Vec<f32>,
}

impl<'a> WellWriter<'a> {
    pub fn create(
        path: &'a Path,
        description: &Description,
        trajectories: usize,
        frames: usize,
    ) -> Result<WellWriter<'a>> {
        let draft = Draft::new(path)?;
        let file = hdf5::File::create(draft.path()).at(path)?;
        let [fields, constants] = lay_out(&file, description, trajectories, frames).at(path)?;
        Ok(WellWriter {
            fields,
            constants,
            own_times: None,
            file,
            draft,
            path,
            cells: description.cells(),
            trajectories,
            introduced: 0,
            first_times: vec![],
            coefficients: BTreeMap::new(),
        })
    }

    /// Call it for each trajectory in turn.
    pub fn introduce(&mut self, Particulars { times, coefficients, constants }: Particulars) -> Result<()> {
        for (name, value) in coefficients {
            self.coefficients.entry(name).or_insert_with(|| vec![f64::NAN; self.trajectories])[self.introduced] = value;
        }
        self.interleave(&self.constants, &[self.introduced], constants.chunks(self.cells)).at(self.path)?;
        self.write_times(times).at(self.path)?;
        self.introduced += 1;
        Ok(())
    }

    fn write_times(&mut self, times: Vec<f64>) -> Read<()> {
        if self.introduced == 0 {
            self.first_times = times;
        } else if self.own_times.is_some() || times != self.first_times {
            let row = |dataset: &Dataset, index: usize, times: &[f64]| {
                dataset.write_slice(ArrayView1::from(times), (index, ..))
            };
            let dataset = match self.own_times.take() {
                Some(dataset) => dataset,
                None => {
                    let dataset = self
                        .file
                        .new_dataset::<f64>()
                        .shape([self.trajectories, times.len()])
                        .create("dimensions/time")?;
                    varying(&dataset, true, true)?;
                    (0..self.introduced).try_for_each(|index| row(&dataset, index, &self.first_times))?;
                    dataset
                }
            };
            row(self.own_times.insert(dataset), self.introduced, &times)?;
        }
        Ok(())
    }

    /// `fields` has the same frames of each field, from `frame` on, in the description's order.
    pub fn write<'v>(
        &self,
        trajectory: usize,
        frame: usize,
        fields: impl IntoIterator<Item = &'v [f32]>,
    ) -> Result<()> {
        self.interleave(&self.fields, &[trajectory, frame], fields.into_iter()).at(self.path)
    }

    /// `start` has an index for each axis before the grid's. The values may go on along the last of them.
    fn interleave<'v>(
        &self,
        datasets: &[Dataset],
        start: &[usize],
        mut channels: impl Iterator<Item = &'v [f32]>,
    ) -> Read<()> {
        for dataset in datasets {
            let mut shape = dataset.shape();
            let components =
                channels.by_ref().take(shape[start.len()..].iter().product::<usize>() / self.cells).collect_vec();
            let len = components.first().map_or(0, |first| first.len());
            let mut values = vec![0.0; len * components.len()];
            for (index, component) in components.iter().enumerate() {
                values[index..]
                    .iter_mut()
                    .step_by(components.len())
                    .zip(*component)
                    .for_each(|(to, value)| *to = *value);
            }
            shape[..start.len()].fill(1);
            shape[start.len() - 1] = len / self.cells;
            let slices = shape
                .iter()
                .zip(start.iter().chain(std::iter::repeat(&0)))
                .map(|(len, &from)| SliceOrIndex::from(from..from + len));
            let selection = Hyperslab::from(slices.collect_vec());
            dataset.write_slice(&ArrayD::from_shape_vec(shape, values)?, selection)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        if self.own_times.is_none() {
            let times = positions(&self.file, "dimensions/time", &self.first_times).at(self.path)?;
            varying(&times, false, true).at(self.path)?;
        }
        write_coefficients(&self.file, &self.coefficients).at(self.path)?;
        drop((self.fields, self.constants, self.own_times));
        self.file.flush().and_then(|()| self.file.close()).at(self.path)?;
        self.draft.publish()
    }
}

fn scalar<T: H5Type>(at: &Location, name: &str, value: T) -> Read<()> {
    Ok(at.new_attr::<T>().create(name)?.write_scalar(&value)?)
}

fn list<T: H5Type>(at: &Location, name: &str, values: &[T]) -> Read<()> {
    let attribute = at.new_attr::<T>().shape([values.len()]).create(name)?;
    if values.is_empty() { Ok(()) } else { Ok(attribute.write_raw(values)?) }
}

fn text(at: &Location, name: &str, value: &str) -> Read<()> {
    scalar(at, name, value.parse::<VarLenUnicode>()?)
}

fn texts<'t>(at: &Location, name: &str, values: impl IntoIterator<Item = &'t String>) -> Read<()> {
    list(
        at,
        name,
        &values.into_iter().map(|value| value.parse()).collect::<std::result::Result<Vec<VarLenUnicode>, _>>()?,
    )
}

fn varying(at: &Location, by_sample: bool, in_time: bool) -> Read<()> {
    scalar(at, "sample_varying", by_sample)?;
    scalar(at, "time_varying", in_time)
}

/// In 32 bits like the fields, unless that would blur the steps between them, as it does with seconds since 1970.
fn positions(group: &Group, name: &str, values: &[f64]) -> Read<Dataset> {
    let (narrow, builder) = (values.iter().map(|&value| value as f32).collect_vec(), group.new_dataset_builder());
    let allowed = 1e-4 * mean_step(values).unwrap_or(0.0);
    let is_kept = values.iter().zip(&narrow).all(|(value, &narrow)| (value - f64::from(narrow)).abs() <= allowed);
    Ok(if is_kept { builder.with_data(&narrow).create(name) } else { builder.with_data(values).create(name) }?)
}

/// A name that HDF5 takes as one link, and not as a path.
fn link(name: &str) -> String {
    if name == "." { "_".into() } else { name.replace('/', "_") }
}

/// One that is the same in all trajectories is a parameter of the file.
fn write_coefficients(file: &hdf5::File, coefficients: &BTreeMap<String, Vec<f64>>) -> Read<()> {
    let (scalars, mut parameters) = (file.create_group("scalars")?, vec![]);
    for (name, values) in coefficients.iter().map(|(name, values)| (link(name), values)) {
        let shared = values.iter().all_equal_value().ok();
        let dataset = scalars
            .new_dataset::<f64>()
            .shape(Vec::from_iter(shared.is_none().then_some(values.len())))
            .create(&*name)?;
        dataset.write_raw(&values[..dataset.size()])?;
        varying(&dataset, shared.is_none(), false)?;
        if let Some(&value) = shared.filter(|_| file.attr(&name).is_err()) {
            scalar(file, &name, value)?;
            parameters.push(name);
        }
    }
    texts(&scalars, "field_names", &coefficients.keys().map(|name| link(name)).collect_vec())?;
    texts(file, "simulation_parameters", &parameters)
}

fn write_boundary(conditions: &Group, axis: &Axis) -> Read<()> {
    let kinds = axis.is_open.map(|is_open| match axis.boundary {
        Some(Boundary::Periodic) => "PERIODIC",
        _ if is_open => "OPEN",
        _ => "WALL",
    });
    for kind in kinds.into_iter().dedup() {
        let condition = conditions.create_group(&format!("{}_{}", axis.name, kind.to_lowercase()))?;
        text(&condition, "bc_type", kind)?;
        texts(&condition, "associated_dims", [&axis.name])?;
        texts(&condition, "associated_fields", [])?;
        varying(&condition, false, false)?;
        let ends = (0..axis.len).map(|cell| cell == 0 && kinds[0] == kind || cell + 1 == axis.len && kinds[1] == kind);
        condition.new_dataset_builder().with_data(&ends.collect_vec()).create("mask")?;
    }
    Ok(())
}

/// Writes what is known from the start, and gives the datasets of the variables and of the constant ones.
fn lay_out(
    file: &hdf5::File,
    description: &Description,
    trajectories: usize,
    frames: usize,
) -> Read<[Vec<Dataset>; 2]> {
    let Description { name, grid_type, axes, variables, constants, .. } = description;
    text(file, "dataset_name", name)?;
    text(file, "grid_type", grid_type)?;
    scalar(file, "n_spatial_dims", axes.len() as i64)?;
    scalar(file, "n_trajectories", trajectories as i64)?;

    let (dimensions, conditions) = (file.create_group("dimensions")?, file.create_group("boundary_conditions")?);
    texts(&dimensions, "spatial_dims", axes.iter().map(|axis| &axis.name))?;
    for axis in axes {
        let coordinates = (0..axis.len).map(|cell| axis.coordinates.as_ref().map_or(cell as f64, |known| known[cell]));
        varying(&*positions(&dimensions, &axis.name, &coordinates.collect_vec())?, false, false)?;
        write_boundary(&conditions, axis)?;
    }

    let groups: Vec<Group> = (0..3).map(|order| file.create_group(&format!("t{order}_fields"))).try_collect()?;
    for (order, group) in groups.iter().enumerate() {
        let own = variables.iter().chain(constants).filter(|variable| variable.order == order);
        texts(group, "field_names", &own.map(|variable| link(&variable.name)).collect_vec())?;
    }
    let dataset = |variable: &Variable, leading: &[usize]| {
        let shape = [leading, &description.grid(), &vec![axes.len(); variable.order]].concat();
        let dataset = groups[variable.order].new_dataset::<f32>().shape(shape).create(&*link(&variable.name))?;
        varying(&dataset, true, leading.len() == 2)?;
        list(&dataset, "dim_varying", &vec![true; axes.len()])?;
        if variable.order == 2 {
            scalar(&dataset, "symmetric", false)?;
            scalar(&dataset, "antisymmetric", false)?;
        }
        Ok(dataset)
    };
    Ok([
        variables.iter().map(|variable| dataset(variable, &[trajectories, frames])).collect::<Read<_>>()?,
        constants.iter().map(|variable| dataset(variable, &[trajectories])).collect::<Read<_>>()?,
    ])
}
