//! PDEBench's layouts. Its files name neither fields nor boundaries, so those come from what each set is known to be.

use hdf5::File;
use itertools::Itertools;

use super::array::{Array, Role};
use super::{Axis, Contents, Description, Read, Variable, h5};
use crate::domain::Boundary::{self, Periodic, Wall};

const AXES: [&str; 3] = ["x", "y", "z"];

pub fn read(file: &File, stem: &str) -> Read<Contents> {
    let mut contents = layout(file, stem)?;
    let has = |attribute| file.link_exists("tensor") && file.attr(attribute).is_ok();
    let sets = [("rho", "reaction-diffusion"), ("Nu", "burgers"), ("beta", "advection")];
    if let Some((_, set)) = sets.into_iter().find(|(attribute, _)| has(attribute)) {
        (contents.description.name, contents.description.is_named) = (set.into(), true);
    }
    Ok(contents)
}

fn layout(file: &File, stem: &str) -> Read<Contents> {
    let has = |names: &[&str]| names.iter().all(|name| file.link_exists(name));
    if has(&["tensor", "nu"]) {
        return Err("this is Darcy flow, a steady map and not a time series".into());
    } else if has(&["tensor"]) {
        let rank = AXES.iter().filter(|axis| file.link_exists(&format!("{axis}-coordinate"))).count().max(1);
        // Advection, Burgers and reaction-diffusion, the only such sets, are 1D and periodic.
        return flat(file, stem, &["tensor"], &vec![(rank == 1).then_some(Periodic); rank]);
    } else if has(&["density", "pressure", "Vx"]) {
        let velocities = ["Vx", "Vy", "Vz"].into_iter().take_while(|name| file.link_exists(name)).collect_vec();
        let boundary = cfd_boundary(stem, velocities.len());
        let mut contents = flat(file, stem, &[&["density", "pressure"], &velocities[..]].concat(), &boundary)?;
        let named = boundary.iter().flatten().dedup().join(",");
        contents
            .notices
            .extend((!named.is_empty()).then(|| format!("going by the file's name, its boundary is {named}")));
        return Ok(contents);
    } else if has(&["velocity", "particles"]) {
        return incompressible(file, stem);
    }
    let members = file.member_names()?;
    let seeds = members.iter().filter_map(|name| Some((name.parse::<u64>().ok()?, name.clone()))).sorted();
    let seeds = seeds.map(|(_, name)| name).collect_vec();
    if seeds.is_empty() {
        let found = if members.is_empty() { "nothing".into() } else { members.iter().take(8).join(", ") };
        return Err(format!("this is neither one of PDEBench's layouts nor The Well's: at its root is {found}").into());
    }
    per_seed(file, stem, seeds)
}

fn cfd_boundary(stem: &str, rank: usize) -> Vec<Option<Boundary>> {
    let stem = stem.to_lowercase();
    let words = stem.split(|c: char| !c.is_alphabetic()).collect_vec();
    let says = |known: &[&str]| words.iter().any(|word| known.contains(word));
    let along = |axis| match () {
        () if says(&["non", "not", "no"]) => None,
        () if says(&["periodic"]) => Some(Periodic),
        () if says(&["kh"]) => Some(if axis == 0 { Periodic } else { Wall }),
        () if says(&["trans", "sod", "shock", "blastwave"]) => Some(Wall),
        () if says(&["otvortex", "turb"]) => Some(Periodic),
        () => None,
    };
    (0..rank).map(along).collect()
}

fn contents(
    name: &str,
    axes: Vec<Axis>,
    fields: &[impl ToString],
    arrays: Vec<Array>,
    [trajectories, frames]: [usize; 2],
) -> Contents {
    let variables = fields.iter().map(|name| Variable { name: name.to_string(), order: 0 }).collect();
    let description = Description { is_named: false, ..Description::new(name, axes, variables) };
    Contents {
        description,
        trajectories,
        frames,
        times: None,
        arrays,
        groups: vec![],
        has_field_names: true,
        notices: vec![],
    }
}

/// A dataset for each field: `[trajectory, time, grid..]`. Test cases lack the first axis, and old files have a device axis before it.
fn flat(file: &File, stem: &str, fields: &[&str], boundary: &[Option<Boundary>]) -> Read<Contents> {
    let (shape, rank) = (h5::shape(file, fields[0])?, boundary.len());
    let (leading, grid) = shape.split_at(shape.len().saturating_sub(rank));
    let (roles, sizes): (&[Role], _) = match *leading {
        [frames] => (&[Role::Time], [1, frames]),
        [trajectories, frames] => (&[Role::Trajectory, Role::Time], [trajectories, frames]),
        [1, trajectories, frames] if file.link_exists("x-coordinate") => {
            (&[Role::Component, Role::Trajectory, Role::Time], [trajectories, frames])
        }
        _ => {
            return Err(format!(
                "`{}` has shape {shape:?}, not [trajectory, time, {}]",
                fields[0],
                AXES[..rank].join(", ")
            )
            .into());
        }
    };
    // The file has no other record of what its axes are.
    let times = [("t", [sizes[1], sizes[1] + 1])];
    for (axis, lens) in AXES.into_iter().zip(grid.iter().map(|&len| [len; 2])).chain(times) {
        let found = h5::shape(file, &format!("{axis}-coordinate")).ok().and_then(|shape| shape.last().copied());
        if let Some(found) = found.filter(|found| !lens.contains(found)) {
            let (field, axes) = (fields[0], AXES[..rank].join(", "));
            return Err(format!(
                "`{field}` has shape {shape:?}, which is not [trajectory, time, {axes}]: `{axis}-coordinate` has {found} values"
            ).into());
        }
    }
    let mut arrays = vec![];
    for field in fields {
        let own = h5::shape(file, field)?;
        if own != shape {
            return Err(format!("`{field}` has shape {own:?}, but `{}` has {shape:?}", fields[0]).into());
        }
        arrays.push(Array::new(field, roles.iter().copied().chain((0..rank).map(Role::Space)), &shape));
    }
    let axis = |(index, &len): (usize, &usize)| {
        let coordinates = h5::coordinates(file, &format!("{}-coordinate", AXES[index]), len)?;
        Ok(Axis { name: AXES[index].into(), len, boundary: boundary[index], coordinates })
    };
    let axes = grid.iter().enumerate().map(axis).collect::<Read<_>>()?;
    Ok(Contents {
        times: h5::coordinates(file, "t-coordinate", sizes[1])?,
        ..contents(stem, axes, fields, arrays, sizes)
    })
}

fn incompressible(file: &File, stem: &str) -> Read<Contents> {
    let (velocity, particles) = (h5::shape(file, "velocity")?, h5::shape(file, "particles")?);
    let (&[trajectories, declared, nx, ny, 2], true) =
        (&velocity[..], velocity.iter().take(4).chain(&[1]).eq(&particles))
    else {
        return Err(format!(
            "`velocity` {velocity:?} and `particles` {particles:?} are not [trajectory, time, x, y, 2 or 1]"
        )
        .into());
    };
    let roles = [Role::Trajectory, Role::Time, Role::Space(0), Role::Space(1), Role::Component];
    let arrays = vec![Array::new("velocity", roles, &velocity), Array::new("particles", roles, &particles)];
    let axes = [("x", nx), ("y", ny)].map(|(name, len)| Axis::new(name, len, Some(Wall)));
    // The datasets get their full size first, so an interrupted run reads as zeros.
    let latest = file.attr("latestIndex").and_then(|attribute| attribute.read_scalar::<i64>()).ok();
    let frames = latest.map_or(declared, |latest| (latest.saturating_add(1).max(0) as usize).min(declared));
    let notices = (frames < declared)
        .then(|| format!("only {frames} of {declared} frames were written (see latestIndex): using those"));
    let contents = contents(stem, axes.into(), &["Vx", "Vy", "particles"], arrays, [trajectories, frames]);
    Ok(Contents { times: h5::coordinates(file, "t", frames)?, notices: notices.into_iter().collect(), ..contents })
}

/// A group for each trajectory, with `data` as `[time, grid.., field]`.
fn per_seed(file: &File, stem: &str, groups: Vec<String>) -> Read<Contents> {
    let first = file.group(&groups[0])?;
    let shape = h5::shape(&first, "data")?;
    let &[frames, ref grid @ .., channels @ 1..=crate::domain::MAX_FIELDS] = &shape[..] else {
        return Err(format!("`{}/data` has shape {shape:?}, not [time, grid, field]", groups[0]).into());
    };
    let config = h5::string(&first, "config")?.unwrap_or_default();
    let set =
        config.lines().find_map(|line| line.strip_prefix("name:")).map(|name| name.trim().trim_matches(['\'', '"']));
    let (known, mut names): (&[&str], &[&str]) = match (set, grid.len(), channels) {
        // Stored y first, whatever its documentation says.
        (Some("2d_diff-react"), 2, 2) => (&["activator", "inhibitor"], &["y", "x"]),
        (Some("2d_rdb"), 2, 1) => (&["h"], &AXES),
        (Some("1d_diff-sorp"), 1, 1) => (&["u"], &AXES),
        (_, 1..=3, _) => (&[], &AXES),
        _ => return Err(format!("`{}/data` has shape {shape:?}: a grid has one to three axes", groups[0]).into()),
    };
    let length_of =
        |axis: &str| h5::shape(&first, &format!("grid/{axis}")).ok().and_then(|shape| shape.last().copied());
    if let (&[rows, columns], Some(nx), Some(ny)) = (grid, length_of("x"), length_of("y"))
        && nx != ny
    {
        names = if (rows, columns) == (ny, nx) { &["y", "x"] } else { &AXES };
    }
    let fields = match (known, channels) {
        ([], 1) => vec!["u".to_owned()],
        ([], _) => (0..channels).map(|index| format!("c{index}")).collect(),
        _ => known.iter().map(|name| name.to_string()).collect(),
    };
    let axis = |(&len, name): (&usize, &&str)| {
        let coordinates = h5::coordinates(&first, &format!("grid/{name}"), len)?;
        Ok(Axis { name: name.to_string(), len, boundary: (!known.is_empty()).then_some(Wall), coordinates })
    };
    let axes = grid.iter().zip(names).map(axis).collect::<Read<_>>()?;
    let roles = [Role::Time].into_iter().chain((0..grid.len()).map(Role::Space)).chain([Role::Component]);
    let contents = contents(stem, axes, &fields, vec![Array::new("data", roles, &shape)], [groups.len(), frames]);
    Ok(Contents {
        times: h5::coordinates(&first, "grid/t", frames)?,
        groups,
        has_field_names: !known.is_empty(),
        ..contents
    })
}
