//! Reads The Well's layout.

use hdf5::{File, Group};
use itertools::Itertools;

use super::array::{Array, Role};
use super::{Axis, Contents, Description, Read, Variable, h5};
use crate::domain::Boundary;

pub fn read(file: &File) -> Read<Contents> {
    let dimensions = file.group("dimensions")?;
    let length_of = |name: &str| -> Read<usize> { Ok(h5::shape(&dimensions, name)?.last().copied().unwrap_or(1)) };
    let axis = |name: String| {
        let (len, boundary) = (length_of(&name)?, boundary(file, &name)?);
        Ok(Axis { len, boundary, coordinates: h5::coordinates(&dimensions, &name, len)?, name })
    };
    let axes: Vec<Axis> = h5::strings(&dimensions, "spatial_dims")?.into_iter().map(axis).collect::<Read<_>>()?;
    if !(1..=3).contains(&axes.len()) {
        return Err(format!("`dimensions` names {} space axes in `spatial_dims`, not one to three", axes.len()).into());
    }
    let frames = length_of("time")?;

    let (mut variables, mut arrays, mut constants) = (vec![], vec![], vec![]);
    for (order, group) in (0..3).filter_map(|order| Some((order, file.group(&format!("t{order}_fields")).ok()?))) {
        let names = if group.attr("field_names").is_ok() {
            h5::strings(&group, "field_names")?
        } else {
            group.member_names()?
        };
        for name in names {
            match field(&group, &name, order, frames, &axes)? {
                Some(array) => {
                    arrays.push(array);
                    variables.push(Variable { name, order });
                }
                None => constants.push(name),
            }
        }
    }
    if arrays.is_empty() {
        return Err("no field varies in time: this is not a time series".into());
    }
    let counts = arrays.iter().flat_map(|array| &array.axes).filter(|(role, _)| *role == Role::Trajectory);
    let trajectories = match counts.map(|(_, len)| *len).unique().collect_vec()[..] {
        [] => 1,
        [count] => count,
        ref counts => return Err(format!("its fields disagree on the number of trajectories: {counts:?}").into()),
    };
    let notices =
        (!constants.is_empty()).then(|| format!("fields constant in time are not used: {}", constants.join(", ")));
    Ok(Contents {
        description: Description::new(&h5::string(file, "dataset_name")?.unwrap_or_default(), axes, variables),
        trajectories,
        frames,
        times: h5::coordinates(&dimensions, "time", frames)?,
        arrays,
        groups: vec![],
        has_field_names: true,
        notices: notices.into_iter().collect(),
    })
}

/// None for a field that is constant in time.
fn field(group: &Group, name: &str, order: usize, frames: usize, axes: &[Axis]) -> Read<Option<Array>> {
    let (shape, dataset) = (h5::shape(group, name)?, group.dataset(name)?);
    let varies =
        |flag: &str, index: usize| -> Read<bool> { Ok(h5::flags(&dataset, flag)?.get(index).copied().unwrap_or(true)) };
    if !varies("time_varying", 0)? {
        return Ok(None);
    }
    let mut expected = vec![(Role::Time, frames)];
    if varies("sample_varying", 0)? {
        expected.insert(0, (Role::Trajectory, shape.first().copied().unwrap_or(0)));
    }
    // An axis along which the field is constant is kept by some writers and dropped by others.
    let keeps_all_axes = shape.len() == expected.len() + axes.len() + order;
    for (index, axis) in axes.iter().enumerate() {
        let is_whole = varies("dim_varying", index)? || keeps_all_axes && shape[expected.len()] == axis.len;
        if is_whole || keeps_all_axes {
            expected.push((Role::Space(index), if is_whole { axis.len } else { 1 }));
        }
    }
    expected.extend(std::iter::repeat_n((Role::Component, axes.len()), order));
    let (path, lens) = (format!("{}/{name}", group.name()), expected.iter().map(|(_, len)| *len).collect_vec());
    if lens != shape {
        return Err(format!("`{path}` has shape {shape:?}, but `dimensions` and its own flags imply {lens:?}").into());
    }
    Ok(Some(Array { name: path, axes: expected }))
}

/// A condition on this axis alone decides. A wall over several axes may be an inner obstacle, so it only counts if nothing else does.
fn boundary(file: &File, axis: &str) -> Read<Option<Boundary>> {
    let mut found = vec![];
    for condition in file.group("boundary_conditions").and_then(|all| all.groups()).unwrap_or_default() {
        let axes = h5::strings(&condition, "associated_dims")?;
        if axes.iter().any(|name| name == axis) {
            let is_periodic =
                h5::string(&condition, "bc_type")?.is_some_and(|kind| kind.eq_ignore_ascii_case("periodic"));
            found.push((
                axes.len() > 1,
                is_periodic == (axes.len() == 1),
                if is_periodic { Boundary::Periodic } else { Boundary::Wall },
            ));
        }
    }
    Ok(found.into_iter().min_by_key(|&(is_shared, yields, _)| (is_shared, yields)).map(|(.., boundary)| boundary))
}
