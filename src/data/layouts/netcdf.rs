//! NetCDF-4, as xarray writes it: HDF5 in which each variable names its dimensions.

use hdf5::types::VarLenArray;
use hdf5::{Dataset, File, IndexType, IterationOrder, ObjectReference1, ReferencedObject};
use itertools::Itertools;

use super::{Contents, Layout, plain};
use crate::data::reading::Format;
use crate::data::storage::array::{Array, Role};
use crate::data::storage::h5;
use crate::data::{Axis, Read, Variable};
use crate::text::suggest;

/// Starts the `NAME` of a dimension that has no coordinates.
const NO_COORDINATES: &str = "This is a netCDF dimension but not a netCDF variable";

pub fn recognises(file: &File) -> bool {
    let has_dimensions = |name: &String| file.dataset(name).is_ok_and(|dataset| dataset.attr("DIMENSION_LIST").is_ok());
    file.attr("_NCProperties").is_ok()
        || file.member_names().is_ok_and(|names| names.iter().take(64).any(has_dimensions))
}

struct Stored {
    name: String,
    dataset: Dataset,
    /// The path and the length of each.
    dimensions: Vec<(String, usize)>,
}

impl Stored {
    fn open(file: &File, name: &str) -> Option<Stored> {
        let dataset =
            file.dataset(name).ok().filter(|dataset| h5::is_numeric(dataset) && dataset.attr("CLASS").is_err())?;
        let list = dataset.attr("DIMENSION_LIST").and_then(|list| list.read_raw::<VarLenArray<ObjectReference1>>());
        let path = |scales: &VarLenArray<_>| match file.dereference(scales.first()?) {
            Ok(ReferencedObject::Dataset(scale)) => Some(scale.name()),
            _ => None,
        };
        let paths: Vec<_> = list.unwrap_or_default().iter().map(path).collect::<Option<_>>()?;
        let dimensions = paths.into_iter().zip(dataset.shape()).collect_vec();
        (dimensions.len() == dataset.ndim()).then(|| Stored { name: name.into(), dataset, dimensions })
    }

    fn outline(&self) -> String {
        format!("`{}` ({})", self.name, self.dimensions.iter().map(|(path, _)| leaf(path)).join(", "))
    }
}

fn leaf(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// By its name, or else by the CF conventions' attributes.
fn kind_of(file: &File, dimension: &str) -> Option<Role> {
    let says = |attribute| h5::string(&*file.dataset(dimension).ok()?, attribute).ok()?;
    plain::kind_of(leaf(dimension)).or_else(|| match says("axis").as_deref() {
        Some("T") => Some(Role::Time),
        Some("X" | "Y" | "Z") => Some(Role::Space(0)),
        _ => says("units")?.contains(" since ").then_some(Role::Time),
    })
}

/// The variables that hold data, in the order that they were written.
fn variables(file: &File, chosen: &[String]) -> Read<Vec<Stored>> {
    let names =
        file.member_names_by(IndexType::CreationOrder, IterationOrder::Increasing).or_else(|_| file.member_names())?;
    let mut auxiliary = vec![];
    for dataset in names.iter().flat_map(|name| file.dataset(name)) {
        for list in ["coordinates", "bounds"].into_iter().flat_map(|key| h5::strings(&dataset, key)).flatten() {
            auxiliary.extend(list.split_whitespace().map(str::to_owned));
        }
    }
    let all = names.iter().filter_map(|name| Stored::open(file, name));
    let all = all.filter(|own| own.dimensions.len() < 2 || !auxiliary.contains(&own.name)).collect_vec();
    let unknown =
        |name: &str| format!("it has no variable `{name}`: {}", suggest(name, all.iter().map(|own| &*own.name)));
    let mut taken: Vec<_> =
        chosen.iter().map(|name| Stored::open(file, name).ok_or_else(|| unknown(name))).try_collect()?;
    taken.extend(all.into_iter().filter(|own| !chosen.contains(&own.name)));
    Ok(taken)
}

/// The role of each dimension of `main`. One of length 1 may have none.
fn roles(file: &File, main: &Stored, words: &[String]) -> Read<Vec<(String, usize, Role)>> {
    let roles = if words.is_empty() {
        let kind = |(path, len): &(String, usize)| match kind_of(file, path) {
            kind if *len == 1 && kind != Some(Role::Time) => Some(Role::Component),
            kind => kind,
        };
        main.dimensions.iter().map(kind).collect::<Option<Vec<_>>>().and_then(plain::in_order)
    } else {
        Some(plain::roles(words)?).filter(|roles| roles.len() == main.dimensions.len())
    };
    let lacks_time = main.dimensions.iter().all(|(path, _)| kind_of(file, path).is_some_and(|kind| kind != Role::Time));
    let roles = roles.ok_or_else(|| match lacks_time {
        true => format!("{} has no time axis: this is not a time series", main.outline()),
        false => format!(
            "the axes of {} cannot be told from their names: give a word for each, such as --axes trajectory,time,x,y",
            main.outline()
        ),
    })?;
    Ok(main.dimensions.iter().zip(roles).map(|((path, len), role)| (path.clone(), *len, role)).collect())
}

pub fn read(file: &File, stem: &str, format: &Format) -> Read<Contents> {
    let stored = variables(file, &format.datasets)?;
    let candidates = &stored[..if format.datasets.is_empty() { stored.len() } else { format.datasets.len() }];
    let main = candidates.iter().rev().max_by_key(|own| own.dimensions.len());
    let main = main.ok_or("it has no variables at its root: name those in a group with --datasets group/name")?;
    let known = roles(file, main, &format.axes)?;
    let find = |wanted: Role| known.iter().find(|(.., role)| *role == wanted);
    let coordinates = |path: &String| {
        let name = file.dataset(path).ok().and_then(|scale| h5::string(&scale, "NAME").ok()?);
        name.is_none_or(|name| !name.starts_with(NO_COORDINATES)).then(|| path.clone())
    };
    let space = (0..3).filter_map(|axis| find(Role::Space(axis))).collect_vec();
    let axes = space.iter().map(|(path, len, _)| Axis::new(leaf(path), *len, None)).collect();
    let sizes = [Role::Trajectory, Role::Time].map(|role| find(role).map_or(1, |(_, len, _)| *len));
    let mut contents = Contents {
        times: find(Role::Time).and_then(|(path, ..)| coordinates(path)),
        coordinates: space.iter().map(|(path, ..)| coordinates(path)).collect(),
        ..Contents::new((Layout::NetCdf, stem), axes, &[""; 0], vec![], sizes)
    };

    let (mut constant_arrays, mut left_out) = (vec![], vec![]);
    for (index, own) in stored.iter().enumerate() {
        let role = |(path, len): &(String, usize)| match known.iter().find(|(known, ..)| known == path) {
            Some((_, whole, role)) => (whole == len).then_some(*role),
            None => (*len == 1 || kind_of(file, path) == Some(Role::Component)).then_some(Role::Component),
        };
        let roles = own.dimensions.iter().map(role).collect::<Option<Vec<_>>>();
        let roles = roles.filter(|roles| roles.iter().filter(|&&role| role != Role::Component).all_unique());
        let in_space = |roles: &[Role]| roles.iter().any(|role| matches!(role, Role::Space(_)));
        match roles {
            Some(roles) if in_space(&roles) && (index < candidates.len() || !roles.contains(&Role::Time)) => {
                let array = Array::packed(&own.name, roles, &own.dataset)?;
                let names = component_names(file, own, &array)?;
                if array.len_of(Role::Time).is_some() {
                    contents.description.variables.extend(names);
                    contents.arrays.push(array);
                } else {
                    contents.description.constants.extend(names);
                    constant_arrays.push(array);
                }
            }
            Some(roles) if roles.is_empty() || roles == [Role::Trajectory] => {
                contents.coefficients.push(own.name.clone())
            }
            _ if index < format.datasets.len() => {
                return Err(format!("{} is not on the grid of {}", own.outline(), main.outline()).into());
            }
            _ if format.datasets.is_empty() => left_out.push(own.outline()),
            _ => {}
        }
    }
    contents.arrays.extend(constant_arrays);
    let notice = || format!("not on the grid of {}, and so not read: {}", main.outline(), left_out.join(", "));
    contents.notices.extend((!left_out.is_empty()).then(notice));
    Ok(contents)
}

/// A field axis may have names for its coordinates.
fn component_names(file: &File, stored: &Stored, array: &Array) -> Read<Vec<Variable>> {
    let numbered = plain::variables(leaf(&stored.name), array, false)?;
    let axis = stored.dimensions.iter().zip(&array.axes).find(|(_, (role, len))| *role == Role::Component && *len > 1);
    let labels = axis.and_then(|((path, _), _)| h5::texts(&*file.dataset(path).ok()?).ok());
    let named = |labels: Vec<String>| {
        labels.iter().map(|label| Variable::scalar(format!("{}_{label}", leaf(&stored.name)))).collect()
    };
    Ok(labels.filter(|labels| labels.len() == numbered.len()).map_or(numbered, named))
}
