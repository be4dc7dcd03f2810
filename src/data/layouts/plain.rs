//! Arrays that say nothing of themselves, in HDF5 or `.npy`. `--axes` does.

use hdf5::{File, Group};
use itertools::Itertools;

use super::{Contents, Layout, numbered};
use crate::data::reading::Format;
use crate::data::storage::array::{Array, Role, Storage};
use crate::data::storage::{h5, npy};
use crate::data::{Axis, Read, Variable};
use crate::domain::MAX_FIELDS;
use crate::text::{count, suggest};

/// The words for each kind of axis, in `--axes` and in the names of NetCDF dimensions.
const WORDS: [(Role, &[&str]); 4] = [
    (
        Role::Trajectory,
        &[
            "trajectory",
            "trajectories",
            "traj",
            "sample",
            "samples",
            "batch",
            "run",
            "sim",
            "simulation",
            "case",
            "seed",
            "ensemble",
            "member",
            "realization",
            "realisation",
            "number",
        ],
    ),
    (Role::Time, &["time", "t", "times", "frame", "frames", "step", "timestep", "valid_time"]),
    (Role::Component, &["field", "fields", "channel", "channels", "c", "component", "variable"]),
    (
        Role::Space(0),
        &["x", "y", "z", "r", "theta", "phi", "lat", "latitude", "lon", "longitude", "depth", "height", "level"],
    ),
];
/// How far and wide a file is searched for its arrays.
const MAX_DEPTH: usize = 4;
const MAX_SEARCHED: usize = 4096;

/// Any space axis is `Space(0)`.
pub fn kind_of(word: &str) -> Option<Role> {
    WORDS.iter().find(|(_, words)| words.contains(&&*word.to_lowercase())).map(|(role, _)| *role)
}

/// Numbers the space axes, and checks that the roles make a time series.
pub fn in_order(kinds: impl IntoIterator<Item = Role>) -> Option<Vec<Role>> {
    let mut space = 0..;
    let numbered = |kind| if kind == Role::Space(0) { space.next().map_or(kind, Role::Space) } else { kind };
    let roles = kinds.into_iter().map(numbered).collect_vec();
    let is_sound = (1..=3).contains(&space.start) && roles.contains(&Role::Time);
    (is_sound && roles.iter().filter(|&&role| role != Role::Component).all_unique()).then_some(roles)
}

pub fn roles(words: &[String]) -> Read<Vec<Role>> {
    let unknown = |word: &str| {
        format!("`{word}` in --axes is no axis: {}", suggest(word, ["trajectory", "time", "field", "x", "y", "z"]))
    };
    let kinds: Vec<Role> = words.iter().map(|word| kind_of(word).ok_or_else(|| unknown(word))).try_collect()?;
    let once =
        words.iter().zip(&kinds).filter(|(_, kind)| **kind != Role::Component).map(|(word, _)| word).all_unique();
    Ok(in_order(kinds)
        .filter(|_| once)
        .ok_or("--axes needs `time` and one to three of x, y and z, and names no axis twice")?)
}

fn ask_for_axes(found: String, rank: usize) -> String {
    let example = [
        "time,x",
        "trajectory,time,x",
        "trajectory,time,x,y",
        "trajectory,time,field,x,y",
        "trajectory,time,field,x,y,z",
    ];
    format!(
        "its axes cannot be told from the file: {found}. Name them, such as --axes {}",
        example[rank.clamp(2, 6) - 2]
    )
}

fn misfit(name: &str, shape: &[usize], words: &[String]) -> String {
    format!("{name} has shape {shape:?}, but --axes names {}: {}", words.len(), words.join(", "))
}

/// `first` is an array with all the axes in `words`.
fn outline(layout: (Layout, &str), words: &[String], first: &Array) -> Contents {
    let axes = words.iter().zip(&first.axes).filter(|(_, (role, _))| matches!(role, Role::Space(_)));
    let axes = axes.map(|(word, &(_, len))| Axis::new(&word.to_lowercase(), len, None)).collect();
    Contents::new(
        layout,
        axes,
        &[""; 0],
        vec![],
        [Role::Trajectory, Role::Time].map(|role| first.len_of(role).unwrap_or(1)),
    )
}

/// The fields of an array: `name`, or `name_0`, `name_1` and so on. Those of an array that `is_alone` need no name.
pub fn variables(name: &str, array: &Array, is_alone: bool) -> Read<Vec<Variable>> {
    let names = match array.components() {
        1 => vec![name.to_owned()],
        fields @ (0 | MAX_FIELDS..) => {
            return Err(format!("`{name}` would hold {}: check --axes", count(fields, "field")).into());
        }
        fields if is_alone => numbered(fields),
        fields => (0..fields).map(|index| format!("{name}_{index}")).collect(),
    };
    Ok(names.into_iter().map(Variable::scalar).collect())
}

pub fn read_npy(npy::Header { values, shape, is_fortran }: npy::Header, stem: &str, format: &Format) -> Read<Contents> {
    if format.axes.is_empty() {
        return Err(ask_for_axes(format!("it has shape {shape:?}"), shape.len()).into());
    } else if format.axes.len() != shape.len() {
        return Err(misfit("it", &shape, &format.axes).into());
    }
    let mut array =
        Array { storage: Storage::Npy(values), axes: roles(&format.axes)?.into_iter().zip(shape).collect() };
    let mut contents = outline((Layout::Npy, stem), &format.axes, &array);
    if is_fortran {
        if array.axes.iter().filter(|(role, len)| *role == Role::Component && *len > 1).count() > 1 {
            return Err("it is in Fortran order and has several field axes: save numpy.ascontiguousarray of it".into());
        }
        array.axes.reverse();
    }
    contents.description.variables = variables("u", &array, true)?;
    Ok(Contents { arrays: vec![array], has_field_names: false, ..contents })
}

/// Each dataset of numbers under a group, with its shape.
fn search(root: &Group) -> Read<Vec<(String, Vec<usize>)>> {
    let (mut found, mut level, mut seen) = (vec![], vec![String::new()], 0);
    for _ in 0..MAX_DEPTH {
        for parent in std::mem::take(&mut level) {
            let names = root.group(if parent.is_empty() { "." } else { &parent })?.member_names()?;
            for path in names.iter().take(MAX_SEARCHED - seen).map(|name| h5::join(&parent, name)) {
                seen += 1;
                match root.dataset(&path) {
                    Ok(dataset) if h5::is_numeric(&dataset) => found.push((path, dataset.shape())),
                    _ if root.group(&path).is_ok() => level.push(path),
                    _ => {}
                }
            }
        }
    }
    Ok(found)
}

fn listed<'a>(found: impl IntoIterator<Item = &'a (String, Vec<usize>)>) -> String {
    let largest_first = found.into_iter().sorted_by_key(|(_, shape)| std::cmp::Reverse(shape.len()));
    largest_first.take(6).map(|(name, shape)| format!("`{name}` has shape {shape:?}")).join(", ")
}

/// The groups at the root, with `run2` before `run10`.
fn numbered_groups(file: &File, holding: &str) -> Read<Vec<String>> {
    let key = |name: &String| {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem.to_owned(), name[stem.len()..].parse::<u64>().ok())
    };
    let groups = file.member_names()?.into_iter().filter(|name| file.dataset(&h5::join(name, holding)).is_ok());
    Ok(groups.sorted_by_cached_key(key).collect())
}

/// The datasets that `--axes` fits, if they belong together.
fn choose(found: &[(String, Vec<usize>)], words: &[String]) -> Read<Vec<String>> {
    let fitting = found.iter().filter(|(_, shape)| shape.len() == words.len()).collect_vec();
    let parent = |path: &str| path.rsplit_once('/').map(|(parent, _)| parent.to_owned());
    match fitting.iter().map(|(path, shape)| (parent(path), shape)).all_equal() {
        _ if fitting.is_empty() => Err(format!("--axes names {} axes, but {}", words.len(), listed(found)).into()),
        true => Ok(fitting.into_iter().map(|(path, _)| path.clone()).collect()),
        false => {
            let hint = "Choose with --datasets; if each trajectory has a group, write such as --datasets '*/u'";
            Err(format!("several arrays fit --axes: {}. {hint}", listed(fitting)).into())
        }
    }
}

pub fn read_hdf5(file: &File, stem: &str, format: &Format) -> Read<Contents> {
    let (Format { axes: words, datasets, constants }, mut notices) = (format, vec![]);
    let within_groups: Option<Vec<_>> =
        datasets.iter().map(|path| path.strip_prefix("*/").map(str::to_owned)).collect();
    let groups = match within_groups.as_deref() {
        Some([first, ..]) => Some(numbered_groups(file, first)?).filter(|groups| !groups.is_empty()),
        _ => None,
    };
    let root = file.group(groups.as_ref().map_or("/", |groups| &groups[0]))?;
    let found = search(&root)?;
    let Some(rank) = found.iter().map(|(_, shape)| shape.len()).max().filter(|&rank| rank > 1) else {
        return Err("it holds no array of numbers with two axes or more: this is not a time series".into());
    };
    if words.is_empty() {
        return Err(ask_for_axes(listed(&found), rank).into());
    }
    let roles = roles(words)?;
    let names = match within_groups.filter(|_| groups.is_some()) {
        Some(_) if roles.contains(&Role::Trajectory) => {
            return Err("each group is a trajectory, so leave that out of --axes".into());
        }
        Some(names) => names,
        None if datasets.is_empty() => choose(&found, words)?,
        None => datasets.clone(),
    };
    let open = |name: &str| {
        root.dataset(name).map_err(|_| {
            format!("it has no dataset `{name}`: {}", suggest(name, found.iter().take(20).map(|(name, _)| &**name)))
        })
    };
    let constants = constants.iter().filter(|name| *name != "none").collect_vec();
    let mut arrays: Vec<Array> = vec![];
    for (index, name) in names.iter().chain(constants.iter().copied()).enumerate() {
        let dataset = open(name)?;
        let may_lack: &[&[Role]] = match index {
            0 => &[&[]],
            _ if index < names.len() => &[&[], &[Role::Component]],
            _ => &[
                &[Role::Time, Role::Component],
                &[Role::Time, Role::Component, Role::Trajectory],
                &[Role::Time],
                &[Role::Time, Role::Trajectory],
            ],
        };
        let fits = |own: &Vec<Role>| {
            let agrees = |(&role, len)| {
                role == Role::Component || arrays.first().is_none_or(|first| first.len_of(role) == Some(len))
            };
            own.len() == dataset.ndim() && own.iter().zip(dataset.shape()).all(agrees)
        };
        let own = may_lack
            .iter()
            .map(|lacking| roles.iter().copied().filter(|role| !lacking.contains(role)).collect())
            .find(fits);
        let own = own.ok_or_else(|| match arrays.first() {
            Some(first) => format!(
                "`{name}` has shape {:?}, which does not go with {:?} of `{}`",
                dataset.shape(),
                first.shape(),
                names[0]
            ),
            None => misfit(&format!("`{name}`"), &dataset.shape(), words),
        })?;
        arrays.push(Array::packed(name, own, &dataset)?);
    }

    let mut contents = outline((Layout::Plain, stem), words, &arrays[0]);
    for (index, (name, array)) in names.iter().chain(constants.iter().copied()).zip(&arrays).enumerate() {
        let (description, is_field) = (&mut contents.description, index < names.len());
        let own = variables(name.rsplit('/').next().unwrap_or(name), array, is_field && names.len() == 1)?;
        if is_field { &mut description.variables } else { &mut description.constants }.extend(own);
    }
    let left_out =
        found.iter().filter(|(name, shape)| shape.len() > 1 && !names.contains(name) && !constants.contains(&name));
    if datasets.is_empty() && left_out.clone().next().is_some() {
        notices.push(format!("not read, unless --datasets or --constants names it: {}", listed(left_out)));
    }
    let mut coordinates = |axis: &str, known: &[&str], len: usize| {
        let is_named_so = |path: &str| {
            path.rsplit('/').next().is_some_and(|name| known.contains(&name.trim_end_matches("-coordinate")))
        };
        let (path, shape) = found.iter().find(|(path, shape)| shape.len() == 1 && is_named_so(path))?;
        // One more value is an edge, or the time after the last frame.
        let fits = shape[0] == len || shape[0].checked_sub(1) == Some(len);
        notices
            .extend((!fits).then(|| {
                format!("`{path}` has {} values, but by --axes, {axis} has {len}: check the order", shape[0])
            }));
        fits.then(|| path.clone())
    };
    Ok(Contents {
        times: coordinates("time", &["t", "time", "times"], contents.frames),
        coordinates: contents
            .description
            .axes
            .iter()
            .map(|axis| coordinates(&axis.name, &[&axis.name], axis.len))
            .collect(),
        trajectories: groups.as_ref().map_or(contents.trajectories, Vec::len),
        groups: groups.unwrap_or_default(),
        has_field_names: names.len() > 1,
        arrays,
        notices,
        ..contents
    })
}
