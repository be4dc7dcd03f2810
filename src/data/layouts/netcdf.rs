//! NetCDF, classic or in HDF5: each variable names its dimensions.

use hdf5::File;
use itertools::Itertools;

use super::axes::{self, SPACE};
use super::coordinates::Line;
use super::{Contents, Kind, Layout, ORIGINS, Stated, Wanted, component_names};
use crate::base::text::suggest;
use crate::config::reading::Format;
use crate::data::storage::array::{Array, Role};
use crate::data::storage::catalogue::{Catalogue, Entry, leaf};
use crate::data::storage::h5;
use crate::data::storage::memory::LABELS;
use crate::data::storage::values::Location;
use crate::data::{Axis, Read, coefficients};

/// Starts the `NAME` of a dimension that has no coordinates.
pub const NO_COORDINATES: &str = "This is a netCDF dimension but not a netCDF variable";

pub fn is_certain(file: &File) -> bool {
    file.attr("_NCProperties").is_ok()
}

pub fn recognises(file: &File) -> bool {
    let has_dimensions = |name: &String| file.dataset(name).is_ok_and(|dataset| dataset.attr("DIMENSION_LIST").is_ok());
    is_certain(file) || file.member_names().is_ok_and(|names| names.iter().take(64).any(has_dimensions))
}

/// The path and the length of each.
fn dimensions(variable: &Entry) -> impl Iterator<Item = (&str, usize)> {
    variable.dimensions.iter().flatten().map(String::as_str).zip(variable.shape().iter().copied())
}

fn outline(variable: &Entry) -> String {
    format!("`{}` ({})", variable.name, dimensions(variable).map(|(path, _)| leaf(path)).join(", "))
}

/// Whether it has dimensions, and is not the coordinates of one.
fn is_variable(entry: &Entry) -> bool {
    let is_coordinates = entry.attributes.has("CLASS") || entry.dimensions == [Some(entry.name.clone())];
    !is_coordinates && entry.name != ORIGINS && entry.dimensions.iter().all(Option::is_some)
}

/// By its name, or else by the CF conventions' attributes of its coordinates.
fn kind_of(name: &str, coordinates: Option<&Entry>) -> Option<Role> {
    let by_name = axes::kind_of(name).or_else(|| axes::kind_of(axes::axis_of(name)?));
    by_name.or_else(|| match coordinates?.attributes.text("axis") {
        Some("T") => Some(Role::Time),
        Some("X" | "Y" | "Z") => Some(SPACE),
        _ => coordinates?.units()?.contains(" since ").then_some(Role::Time),
    })
}

struct Dimension {
    path: String,
    len: usize,
    role: Role,
    coordinates: Option<Entry>,
}

/// The variables that hold data: those that are `chosen`, and then the others in the order that they were written.
fn variables(catalogue: &Catalogue, at: Location, chosen: &[String]) -> Read<Vec<Entry>> {
    let lists = catalogue.entries.iter().flat_map(|own| ["coordinates", "bounds"].map(|key| own.attributes.texts(key)));
    let auxiliary = lists.flatten().flat_map(|list| list.split_whitespace()).collect_vec();
    let holds_data = |own: &&Entry| is_variable(own) && (own.shape().len() < 2 || !auxiliary.contains(&&*own.name));
    let all = catalogue.entries.iter().filter(holds_data);
    let open = |name: &String| -> Read<Entry> {
        let unknown = || format!("it has no variable `{name}`: {}", suggest(name, all.clone().map(|own| &*own.name)));
        Ok(catalogue.find(at, name)?.filter(is_variable).ok_or_else(unknown)?)
    };
    chosen.iter().map(open).chain(all.clone().filter(|own| !chosen.contains(&own.name)).cloned().map(Ok)).collect()
}

/// One of length 1 needs no meaning. With `has_one_time`, the file is one frame and needs no time axis.
fn dimensions_of(
    main: &Entry,
    catalogue: &Catalogue,
    at: Location,
    words: &[String],
    has_one_time: bool,
) -> Read<Vec<Dimension>> {
    let has_values = |own: &Entry| own.attributes.text("NAME").is_none_or(|name| !name.starts_with(NO_COORDINATES));
    let coordinates = |(path, _)| Ok(catalogue.find(at, path)?.filter(|own| has_values(own) && own.shape().len() == 1));
    let coordinates: Vec<Option<Entry>> = dimensions(main).map(coordinates).collect::<Read<_>>()?;
    let kinds = dimensions(main).zip(&coordinates).map(|((path, len), own)| match kind_of(leaf(path), own.as_ref()) {
        kind if len == 1 && kind != Some(Role::Time) => Some(Role::Component),
        kind => kind,
    });
    let kinds = kinds.collect_vec();
    let roles = match words {
        [] => kinds.iter().copied().collect::<Option<Vec<_>>>().and_then(axes::in_order),
        _ => Some(axes::roles(words)?).filter(|roles| roles.len() == kinds.len()),
    };
    let Some(roles) = roles.filter(|roles| roles.contains(&Role::Time) || has_one_time || !words.is_empty()) else {
        if kinds.iter().all(|kind| kind.is_some_and(|kind| kind != Role::Time)) && !has_one_time {
            return Err(format!("{} has no time axis: this is not a time series", outline(main)).into());
        }
        let mut unused = vec!["time", "trajectory", "x", "y", "z"];
        let mut word =
            |kind| unused.iter().position(|word| axes::kind_of(word) == kind).map(|place| unused.remove(place));
        let known = kinds.iter().map(|&kind| word(kind)).collect_vec();
        let hint = format!("give a word for each, such as --axes {}", axes::example(main.shape(), &known, false));
        return Err(format!("the axes of {} cannot be told from their names: {hint}", outline(main)).into());
    };
    let each = itertools::izip!(dimensions(main), roles, coordinates);
    Ok(each.map(|((path, len), role, coordinates)| Dimension { path: path.into(), len, role, coordinates }).collect())
}

pub fn read(
    layout: Layout,
    catalogue: &Catalogue,
    at: Location,
    stem: &str,
    format: &Format,
    wanted: &Wanted,
) -> Read<Contents> {
    let stored = variables(catalogue, at, &format.datasets)?;
    let candidates = &stored[..if format.datasets.is_empty() { stored.len() } else { format.datasets.len() }];
    let main = candidates.iter().rev().max_by_key(|own| own.shape().len()).filter(|own| !own.shape().is_empty());
    let main = main.ok_or("it has no variables at its root: name those in a group with --datasets group/name")?;
    let is_time = |own: &Entry| axes::axis_of(own.leaf()) == Some("time");
    let only_time = catalogue.entries.iter().find(|own| own.real.len() == 1 && is_time(own));
    let known = dimensions_of(main, catalogue, at, &format.axes, only_time.is_some())?;
    let find = |wanted: Role| known.iter().find(|own| own.role == wanted);
    let space = (0..3).filter_map(|axis| find(Role::Space(axis))).collect_vec();
    let axes = space.iter().map(|own| Axis::new(leaf(&own.path), own.len, None)).collect();
    let sizes = [Role::Trajectory, Role::Time].map(|role| find(role).map_or(1, |own| own.len));
    let mut contents = Contents::new(layout, stem, axes, sizes);
    for (axis, entry) in space.iter().enumerate().filter_map(|(axis, own)| Some((axis, own.coordinates.as_ref()?))) {
        contents.set_coordinates(axis, entry, Line::Rows(entry.real.clone()));
    }
    // A dimension without coordinates may have a boundary too.
    for (axis, dimension) in space.iter().enumerate().filter(|(_, own)| own.coordinates.is_none()) {
        let scale = catalogue.find(at, &dimension.path)?;
        contents.stated.extend(scale.and_then(|scale| Stated::find(axis, &scale.attributes)));
    }
    if let Some(entry) = find(Role::Time).map_or(only_time, |own| own.coordinates.as_ref()) {
        contents.set_times(entry, Line::Rows(entry.real.clone()));
    }

    let mut constants = vec![];
    let mut inputs = vec![];
    let mut left_out = vec![];
    for (index, own) in stored.iter().enumerate() {
        let role = |(path, len): (&str, usize)| match known.iter().find(|known| known.path == path) {
            Some(known) => (known.len == len).then_some(known.role),
            None => (len == 1 || axes::kind_of(leaf(path)) == Some(Role::Component)).then_some(Role::Component),
        };
        let roles = dimensions(own).map(role).collect::<Option<Vec<_>>>();
        let roles = roles.filter(|roles| roles.iter().filter(|&&role| role != Role::Component).all_unique());
        let in_space = |roles: &[Role]| roles.iter().any(|role| matches!(role, Role::Space(_)));
        let changes = |roles: &[Role]| roles.contains(&Role::Time) || find(Role::Time).is_none();
        match roles {
            Some(roles) if in_space(&roles) && (index < candidates.len() || !roles.contains(&Role::Time)) => {
                if let [Role::Space(axis)] = roles[..]
                    && space[axis].coordinates.is_none()
                    && axes::axis_of(own.leaf()).is_some_and(|word| ["x", "y", "z"].contains(&word))
                {
                    contents.set_coordinates(axis, own, Line::Rows(own.real.clone()));
                }
                let is_field = index < candidates.len() && changes(&roles);
                let array = Array { values: own.real.clone(), roles };
                let names = labelled_names(at, catalogue, own, &array)?;
                if is_field {
                    contents.add(own, array, names, Kind::Field)
                } else {
                    constants.push((own, array, names))
                }
            }
            Some(roles) if is_time(own) && matches!(roles[..], [Role::Time] | [Role::Trajectory, Role::Time]) => {
                // Times for each trajectory say more than the dimension's own, and any times more than a count of steps.
                let counts_steps = find(Role::Time).is_some_and(|time| axes::axis_of(leaf(&time.path)).is_none());
                let is_better = contents.times.is_none() || roles.len() == 2 || counts_steps;
                if is_better {
                    contents.set_times(own, Line::Rows(own.real.clone()));
                }
            }
            _ if only_time.is_some_and(|time| time.name == own.name) => {}
            Some(roles) if changes(&roles) && wanted.inputs.iter().any(|name| name == own.leaf()) => {
                let array = Array { values: own.real.clone(), roles };
                let names = labelled_names(at, catalogue, own, &array)?;
                inputs.push((own, array, names));
            }
            Some(roles) if roles.is_empty() || roles == [Role::Trajectory] => {
                contents.coefficients.push((own.leaf().into(), own.real.clone()))
            }
            _ if index < format.datasets.len() => {
                return Err(format!("{} is not on the grid of {}", outline(own), outline(main)).into());
            }
            Some(roles) if roles.contains(&Role::Time) && format.datasets.is_empty() => {
                contents.series.push(own.leaf().into())
            }
            _ if format.datasets.is_empty() => left_out.push(outline(own)),
            _ => {}
        }
    }
    constants.into_iter().for_each(|(entry, array, names)| contents.add(entry, array, names, Kind::Constant));
    inputs.into_iter().for_each(|(entry, array, names)| contents.add(entry, array, names, Kind::Input));
    contents.note_series();
    let notice = || format!("not on the grid of {}, and so not read: {}", outline(main), left_out.join(", "));
    contents.notices.extend((!left_out.is_empty()).then(notice));
    Ok(Contents {
        attributes: (!catalogue.is_hdf5).then(|| coefficients::in_attributes(&catalogue.attributes)),
        origins: catalogue.find(at, ORIGINS)?.map(|entry| entry.real),
        ..contents
    })
}

/// A field axis may have names for its coordinates.
fn labelled_names(at: Location, catalogue: &Catalogue, variable: &Entry, array: &Array) -> Read<Vec<String>> {
    let numbered = component_names(variable.leaf(), array, false)?;
    let axis = dimensions(variable).zip(&array.roles).find(|((_, len), role)| **role == Role::Component && *len > 1);
    let labels = axis.and_then(|((path, _), _)| match catalogue.is_hdf5 {
        true => h5::texts(&*at.handles.dataset(at.path, path).ok()?).ok(),
        false => Some(variable.attributes.texts(&format!("{LABELS}{path}")).to_vec()),
    });
    let named = |labels: Vec<String>| labels.iter().map(|label| format!("{}_{label}", variable.leaf())).collect();
    Ok(labels.filter(|labels| labels.len() == numbered.len()).map_or(numbered, named))
}
