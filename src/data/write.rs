//! Writes The Well's layout, a frame at a time.

use std::path::Path;

use hdf5::types::VarLenUnicode;
use hdf5::{Group, H5Type, Hyperslab, Location, SliceOrIndex};
use itertools::Itertools;
use ndarray::ArrayD;

use super::{Description, Read};
use crate::Result;
use crate::domain::Boundary;
use crate::files::{Context, Draft};

pub struct WellWriter<'a> {
    // Declared first, so that HDF5 lets go of the file before an unfinished draft is removed.
    datasets: Vec<hdf5::Dataset>,
    file: hdf5::File,
    draft: Draft<'a>,
    path: &'a Path,
    cells: usize,
}

/// A coefficient of the simulations, with its value for each trajectory.
pub type Coefficient = (String, Vec<f64>);

impl<'a> WellWriter<'a> {
    pub fn create(
        path: &'a Path,
        description: &Description,
        trajectories: usize,
        times: &[f64],
        coefficients: &[Coefficient],
    ) -> Result<WellWriter<'a>> {
        let draft = Draft::new(path)?;
        let file = hdf5::File::create(draft.path()).at(path)?;
        let datasets = lay_out(&file, description, trajectories, times, coefficients).at(path)?;
        Ok(WellWriter { datasets, file, draft, path, cells: description.cells() })
    }

    /// `fields` has the cells of each field, in the description's order.
    pub fn write<'v>(
        &self,
        trajectory: usize,
        frame: usize,
        fields: impl IntoIterator<Item = &'v [f32]>,
    ) -> Result<()> {
        let mut fields = fields.into_iter();
        for dataset in &self.datasets {
            let shape = dataset.shape()[2..].to_vec();
            let components = fields.by_ref().take(shape.iter().product::<usize>() / self.cells).collect_vec();
            let interleaved = (0..self.cells).flat_map(|cell| components.iter().map(move |component| component[cell]));
            let selection =
                [trajectory.into(), frame.into()].into_iter().chain(shape.iter().map(|_| SliceOrIndex::from(..)));
            let selection = Hyperslab::from(selection.collect_vec());
            dataset
                .write_slice(&ArrayD::from_shape_vec(shape, interleaved.collect()).at(self.path)?, selection)
                .at(self.path)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        drop(self.datasets);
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

fn numbers(group: &Group, name: &str, values: impl Iterator<Item = f64>) -> Read<hdf5::Dataset> {
    Ok(group.new_dataset_builder().with_data(&values.map(|value| value as f32).collect_vec()).create(name)?)
}

/// Writes all but the fields' values, and gives each variable's dataset.
fn lay_out(
    file: &hdf5::File,
    description: &Description,
    trajectories: usize,
    times: &[f64],
    coefficients: &[Coefficient],
) -> Read<Vec<hdf5::Dataset>> {
    let Description { name, axes, variables, .. } = description;
    text(file, "dataset_name", name)?;
    text(file, "grid_type", "cartesian")?;
    scalar(file, "n_spatial_dims", axes.len() as i64)?;
    scalar(file, "n_trajectories", trajectories as i64)?;
    texts(file, "simulation_parameters", [])?;

    let scalars = file.create_group("scalars")?;
    texts(&scalars, "field_names", coefficients.iter().map(|(name, _)| name))?;
    for (name, values) in coefficients {
        varying(&*numbers(&scalars, name, values.iter().copied())?, true, false)?;
    }

    let (dimensions, conditions) = (file.create_group("dimensions")?, file.create_group("boundary_conditions")?);
    texts(&dimensions, "spatial_dims", axes.iter().map(|axis| &axis.name))?;
    varying(&*numbers(&dimensions, "time", times.iter().copied())?, false, true)?;
    for (axis, boundary) in axes.iter().zip(description.boundary()) {
        let coordinates = (0..axis.len).map(|cell| axis.coordinates.as_ref().map_or(cell as f64, |known| known[cell]));
        varying(&*numbers(&dimensions, &axis.name, coordinates)?, false, false)?;
        let condition = conditions.create_group(&format!("{}_{boundary}", axis.name))?;
        text(&condition, "bc_type", if boundary == Boundary::Periodic { "PERIODIC" } else { "WALL" })?;
        texts(&condition, "associated_dims", [&axis.name])?;
        texts(&condition, "associated_fields", [])?;
        varying(&condition, false, false)?;
        let ends = (0..axis.len).map(|cell| cell == 0 || cell + 1 == axis.len).collect_vec();
        condition.new_dataset_builder().with_data(&ends).create("mask")?;
    }

    let groups: Vec<Group> = (0..3).map(|order| file.create_group(&format!("t{order}_fields"))).try_collect()?;
    for (order, group) in groups.iter().enumerate() {
        texts(
            group,
            "field_names",
            variables.iter().filter(|variable| variable.order == order).map(|variable| &variable.name),
        )?;
    }
    let dataset = |variable: &super::Variable| {
        let shape = [vec![trajectories, times.len()], description.grid(), vec![axes.len(); variable.order]].concat();
        let dataset = groups[variable.order].new_dataset::<f32>().shape(shape).create(&*variable.name)?;
        varying(&dataset, true, true)?;
        list(&dataset, "dim_varying", &vec![true; axes.len()])?;
        if variable.order == 2 {
            scalar(&dataset, "symmetric", false)?;
            scalar(&dataset, "antisymmetric", false)?;
        }
        Ok(dataset)
    };
    variables.iter().map(dataset).collect()
}
