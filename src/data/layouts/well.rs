//! The Well's layout.

use hdf5::{File, Group};
use itertools::Itertools;

use super::{Contents, Layout};
use crate::data::storage::array::{Array, Role};
use crate::data::storage::h5;
use crate::data::{Axis, Description, Read, Variable};
use crate::domain::Boundary;

pub fn read(file: &File, stem: &str) -> Read<Contents> {
    let (dimensions, conditions) = (file.group("dimensions")?, conditions(file)?);
    let length_of = |name: &str| -> Read<usize> { Ok(h5::shape(&dimensions, name)?.last().copied().unwrap_or(1)) };
    let names = h5::strings(&dimensions, "spatial_dims")?;
    if !(1..=3).contains(&names.len()) {
        return Err(format!("`dimensions` names {} space axes in `spatial_dims`, not one to three", names.len()).into());
    }
    let axes: Vec<Axis> =
        names.iter().map(|name| Ok(axis(name, length_of(name)?, &conditions))).collect::<Read<_>>()?;
    let frames = length_of("time").map_err(|fault| format!("{fault}: this is not a time series"))?;

    let mut found = vec![];
    for (order, group) in (0..3).filter_map(|order| Some((order, file.group(&format!("t{order}_fields")).ok()?))) {
        for name in members(&group)? {
            found.push((field(&group, &name, order, frames, &axes)?, Variable { name, order }));
        }
    }
    let (varying, constant): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|(array, _)| array.len_of(Role::Time).is_some());
    let ((mut arrays, variables), (constant_arrays, constants)): ((Vec<_>, _), (Vec<_>, _)) =
        (varying.into_iter().unzip(), constant.into_iter().unzip());
    if arrays.is_empty() {
        return Err("no field varies in time: this is not a time series".into());
    }
    arrays.extend(constant_arrays);
    let trajectories = match arrays.iter().filter_map(|array| array.len_of(Role::Trajectory)).unique().collect_vec()[..]
    {
        [] => 1,
        [count] => count,
        ref counts => return Err(format!("its fields disagree on the number of trajectories: {counts:?}").into()),
    };

    let scalars = file.group("scalars").map_or(Ok(vec![]), |group| members(&group))?;
    let changes =
        |path: &String| file.dataset(path).is_ok_and(|scalar| h5::flag(&scalar, "time_varying", 0) == Some(true));
    let (changing, coefficients): (Vec<_>, _) = scalars.iter().map(|name| format!("scalars/{name}")).partition(changes);
    let obstacles =
        conditions.iter().filter(|own| own.axes.len() > 1 && own.kind == "wall").map(|own| own.group.name());
    let unused =
        changing.into_iter().chain(obstacles).map(|path| format!("`{}`", path.trim_start_matches('/'))).join(", ");
    let name = h5::string(file, "dataset_name")?;
    Ok(Contents {
        layout: Layout::Well,
        description: Description {
            is_named: name.is_some(),
            grid_type: h5::string(file, "grid_type")?.unwrap_or("cartesian".into()),
            constants,
            ..Description::new(name.as_deref().unwrap_or(stem), axes, variables)
        },
        trajectories,
        frames,
        arrays,
        groups: vec![],
        times: Some("dimensions/time".into()),
        coordinates: names.iter().map(|name| Some(format!("dimensions/{name}"))).collect(),
        coefficients,
        has_field_names: true,
        notices: Vec::from_iter(
            (!unused.is_empty()).then(|| format!("scalars that change and masks of obstacles are not read: {unused}")),
        ),
    })
}

fn members(group: &Group) -> Read<Vec<String>> {
    if group.attr("field_names").is_ok() { h5::strings(group, "field_names") } else { Ok(group.member_names()?) }
}

fn field(group: &Group, name: &str, order: usize, frames: usize, axes: &[Axis]) -> Read<Array> {
    let (shape, dataset) = (h5::shape(group, name)?, group.dataset(name)?);
    let varies = |flag: &str, index: usize| h5::flag(&dataset, flag, index).unwrap_or(true);
    let mut expected = vec![];
    expected.extend(varies("sample_varying", 0).then(|| (Role::Trajectory, shape.first().copied().unwrap_or(0))));
    expected.extend(varies("time_varying", 0).then_some((Role::Time, frames)));
    // An axis along which the field is constant is kept by some writers and dropped by others.
    let keeps_all_axes = shape.len() == expected.len() + axes.len() + order;
    for (index, axis) in axes.iter().enumerate() {
        let is_whole = varies("dim_varying", index) || keeps_all_axes && shape[expected.len()] == axis.len;
        if is_whole || keeps_all_axes {
            expected.push((Role::Space(index), if is_whole { axis.len } else { 1 }));
        }
    }
    expected.extend(std::iter::repeat_n((Role::Component, axes.len()), order));
    let (path, (roles, lens)): (_, (Vec<_>, Vec<_>)) =
        (format!("t{order}_fields/{name}"), expected.into_iter().unzip());
    if lens != shape {
        return Err(format!("`{path}` has shape {shape:?}, but `dimensions` and its own flags imply {lens:?}").into());
    }
    Ok(Array::new(&path, roles, &shape))
}

struct Condition {
    group: Group,
    kind: String,
    axes: Vec<String>,
}

fn conditions(file: &File) -> Read<Vec<Condition>> {
    let condition = |group: Group| {
        let kind = h5::string(&group, "bc_type")?.unwrap_or_default().trim().to_lowercase();
        Ok(Condition { kind, axes: h5::strings(&group, "associated_dims")?, group })
    };
    file.group("boundary_conditions")
        .and_then(|all| all.groups())
        .unwrap_or_default()
        .into_iter()
        .map(condition)
        .collect()
}

/// A condition on this axis alone decides. A wall over several axes may be an inner obstacle, so it only counts if nothing else does.
fn axis(name: &str, len: usize, conditions: &[Condition]) -> Axis {
    let own = conditions.iter().filter(|condition| condition.axes.iter().any(|axis| axis == name));
    let decisive =
        own.clone().min_by_key(|own| (own.axes.len() > 1, (own.kind == "periodic") == (own.axes.len() == 1)));
    let boundary = decisive.map(|own| if own.kind == "periodic" { Boundary::Periodic } else { Boundary::Wall });
    let is_open_at = |cell: usize| {
        let masks = own
            .clone()
            .filter(|own| own.kind == "open" && own.axes.len() == 1)
            .flat_map(|own| own.group.dataset("mask"));
        masks.flat_map(|mask| h5::line(&mask, 0, cell..cell + 1)).flatten().any(|marked| marked != [0.0])
    };
    Axis { is_open: [0, len.saturating_sub(1)].map(is_open_at), ..Axis::new(name, len, boundary) }
}
