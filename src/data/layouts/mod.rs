//! Tells a file's format and layout from its contents, and finds its arrays.

mod axes;
mod conditions;
mod coordinates;
mod inference;
mod netcdf;
mod pdebench;
mod plain;
mod simulated;
mod stated;
mod well;

use std::fs::File;
use std::io::{BufReader, Read as _};

use zip::ZipArchive;

pub use axes::is_space_word;
pub use conditions::{SIDE, obstacles};
pub use coordinates::Line;
pub use netcdf::NO_COORDINATES;
pub use stated::{FIELDS, Stated};

use super::simulate::Simulator;
use super::storage::array::Array;
use super::storage::catalogue::{Catalogue, Entry};
use super::storage::matlab::{self, Version};
use super::storage::values::{Location, Values};
use super::storage::{classic, memory, numpy, torch};
use super::{Axis, Coefficients, Description, Read, Variable};
use crate::base::domain::MAX_FIELDS;
use crate::base::text::count;
use crate::base::time::TimeUnit;
use crate::config::reading::Format;

/// What `convert` calls the array that says where each trajectory came from.
pub const ORIGINS: &str = "discoc_origins";
/// What a MATLAB file that discoc wrote calls the words for its axes.
pub const AXES: &str = "discoc_axes";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Well,
    PdeBench,
    NetCdf,
    ClassicNetCdf,
    /// Arrays in memory that name their dimensions.
    Labelled,
    Plain,
    Npy,
    Npz,
    Matlab,
    Matlab73,
    Torch,
    Simulated,
}

impl Layout {
    pub fn name(self) -> &'static str {
        match self {
            Layout::Well => "The Well",
            Layout::PdeBench => "PDEBench",
            Layout::NetCdf => "NetCDF-4",
            Layout::ClassicNetCdf => "classic NetCDF",
            Layout::Labelled => "arrays with named dimensions",
            Layout::Plain => "plain HDF5",
            Layout::Npy | Layout::Npz => "NumPy",
            Layout::Matlab => "MATLAB",
            Layout::Matlab73 => "MATLAB 7.3",
            Layout::Torch => "PyTorch",
            Layout::Simulated => "a simulator",
        }
    }

    /// Whether its constant fields are read only if `--constants` names their arrays.
    pub fn is_plain(self) -> bool {
        matches!(self, Layout::Plain | Layout::Npy | Layout::Npz | Layout::Matlab | Layout::Matlab73 | Layout::Torch)
    }
}

/// The names of arrays that are read only if they are asked for. A file need not have them.
#[derive(Default)]
pub struct Wanted {
    pub inputs: Vec<String>,
    pub masks: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Field,
    Constant,
    Input,
}

/// What a layout's reader finds in a file. Paths are within a trajectory's group.
pub struct Contents {
    pub layout: Layout,
    pub description: Description,
    pub trajectories: usize,
    pub frames: usize,
    /// Together they hold the channels, in order.
    pub arrays: Vec<Array>,
    /// The group of each trajectory, if each has its own.
    pub groups: Vec<String>,
    pub times: Option<Line>,
    /// For each axis, or empty.
    pub coordinates: Vec<Option<Line>>,
    /// Boundaries that are yet to be given to the axes.
    pub stated: Vec<Stated>,
    /// The masks of The Well's walls over several axes.
    pub obstacles: Vec<Array>,
    /// The names of scalars that change in time, and were not asked for.
    pub series: Vec<String>,
    /// Arrays with one number, or one for each trajectory.
    pub coefficients: Vec<(String, Values)>,
    /// Those in the file's attributes. None in HDF5, where each trajectory may have its own.
    pub attributes: Option<Coefficients>,
    /// The names of the channels that are stored as complex numbers, without `_re` and `_im`.
    pub complex: Vec<String>,
    /// See [`ORIGINS`].
    pub origins: Option<Values>,
    /// False if the fields' names are ours, for want of any in the file.
    pub has_field_names: bool,
    pub notices: Vec<String>,
}

impl Contents {
    /// For a file that is known only by its own name. It has no channels yet.
    fn new(layout: Layout, stem: &str, axes: Vec<Axis>, [trajectories, frames]: [usize; 2]) -> Contents {
        Contents {
            layout,
            description: Description { is_named: false, ..Description::new(stem, axes, vec![]) },
            trajectories,
            frames,
            arrays: vec![],
            groups: vec![],
            times: None,
            coordinates: vec![],
            stated: vec![],
            obstacles: vec![],
            series: vec![],
            coefficients: vec![],
            attributes: None,
            complex: vec![],
            origins: None,
            has_field_names: true,
            notices: vec![],
        }
    }

    /// Adds an array's components as scalars with these `names`. Fields must come first, and inputs last.
    fn add(&mut self, entry: &Entry, array: Array, names: Vec<String>, kind: Kind) {
        let description = &mut self.description;
        let parts = match &entry.imaginary {
            Some(imaginary) => vec![("_re", array.clone()), ("_im", Array { values: imaginary.clone(), ..array })],
            None => vec![("", array)],
        };
        for (ending, array) in parts {
            let names = names.iter().map(|name| format!("{name}{ending}"));
            description.units.extend(names.clone().filter_map(|name| Some((name, entry.units()?.to_owned()))));
            let variables = match kind {
                Kind::Field => &mut description.variables,
                Kind::Constant => &mut description.constants,
                Kind::Input => &mut description.inputs,
            };
            variables.extend(names.map(Variable::scalar));
            self.arrays.push(array);
        }
        self.complex.extend(names.into_iter().filter(|_| entry.imaginary.is_some() && kind != Kind::Input));
    }

    fn note_series(&mut self) {
        let names = self.series.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        let notice = format!("scalars that change are not read, unless --inputs names them: {names}");
        self.notices.extend((!names.is_empty()).then_some(notice));
    }

    fn set_times(&mut self, entry: &Entry, line: Line) {
        self.description.time_unit = entry.units().map(|units| TimeUnit::new(units, entry.attributes.text("calendar")));
        self.times = Some(line);
    }

    fn set_coordinates(&mut self, axis: usize, entry: &Entry, line: Line) {
        self.coordinates.resize(self.description.axes.len(), None);
        self.coordinates[axis] = Some(line);
        self.stated.extend(Stated::find(axis, &entry.attributes));
        let axis = &self.description.axes[axis];
        self.description.units.extend(entry.units().map(|units| (axis.name.clone(), units.to_owned())));
    }
}

/// Names for fields that have none.
fn numbered(fields: usize) -> Vec<String> {
    if fields == 1 { vec!["u".into()] } else { (0..fields).map(|index| format!("c{index}")).collect() }
}

/// The fields of an array: `name`, or `name_0`, `name_1` and so on. Those of an array that `is_alone` need no name.
fn component_names(name: &str, array: &Array, is_alone: bool) -> Read<Vec<String>> {
    match array.components() {
        1 => Ok(vec![name.to_owned()]),
        fields @ (0 | MAX_FIELDS..) => {
            Err(format!("`{name}` would hold {}: check --axes", count(fields, "field")).into())
        }
        fields if is_alone => Ok(numbered(fields)),
        fields => Ok((0..fields).map(|index| format!("{name}_{index}")).collect()),
    }
}

pub fn read(at: Location, format: &Format, wanted: &Wanted) -> Read<Contents> {
    if !at.handles.arrays.is_empty() {
        return read_arrays(at, format, wanted);
    } else if Simulator::is_named_by(at.path) {
        return simulated::read(at.path);
    } else if !at.path.metadata()?.is_file() {
        return Err("this is not a plain file".into());
    }
    let stem = &*at.path.file_stem().unwrap_or_default().to_string_lossy();
    let mut start = vec![];
    File::open(at.path)?.take(matlab::HEADER_BYTES as u64).read_to_end(&mut start)?;
    let (layout, catalogue) = match matlab::version(&start) {
        _ if start.starts_with(numpy::SIGNATURE) => (Layout::Npy, numpy::open_array(at)?),
        _ if start.starts_with(torch::OLD_SIGNATURE) => (Layout::Torch, torch::open(at)?),
        _ if start.starts_with(classic::SIGNATURE) => {
            return netcdf::read(Layout::ClassicNetCdf, &classic::open(at)?, at, stem, format, wanted);
        }
        _ if start.starts_with(b"PK") => open_archive(at)?,
        _ if start.starts_with(b"\x89HDF") => return read_hdf5(at, stem, format, wanted),
        Some(Version::Five { is_big_endian }) => (Layout::Matlab, matlab::open(at, is_big_endian)?),
        Some(Version::Hdf5) => return plain::read_hdf5(Layout::Matlab73, at, stem, format, wanted),
        // HDF5 may start after a block of the writer's own.
        None => {
            at.handles.file(at.path).map_err(|fault| foreign(&start).map_or(fault, Into::into))?;
            return read_hdf5(at, stem, format, wanted);
        }
    };
    plain::read(layout, &catalogue, at, stem, format, wanted)
}

fn read_arrays(at: Location, format: &Format, wanted: &Wanted) -> Read<Contents> {
    let catalogue = &memory::catalogue(&at.handles.arrays);
    match &at.handles.arrays[..] {
        all if all.iter().any(memory::Array::has_dimensions) => {
            netcdf::read(Layout::Labelled, catalogue, at, "array", format, wanted)
        }
        [_] => plain::read(Layout::Npy, catalogue, at, "array", format, wanted),
        _ => plain::read(Layout::Npz, catalogue, at, "array", format, wanted),
    }
}

fn open_archive(at: Location) -> Read<(Layout, Catalogue)> {
    let mut archive = ZipArchive::new(BufReader::new(File::open(at.path)?))
        .map_err(|fault| format!("this zip archive is truncated or damaged: {fault}. Download or copy it again"))?;
    if torch::find_pickle(&mut archive).is_some() {
        return Ok((Layout::Torch, torch::open(at)?));
    }
    let catalogue = numpy::open_archive(archive, at)?;
    if catalogue.entries.is_empty() {
        return Err(
            "this zip archive holds no arrays of numbers from NumPy or PyTorch. If it holds files, unzip it".into()
        );
    }
    Ok((Layout::Npz, catalogue))
}

fn read_hdf5(at: Location, stem: &str, format: &Format, wanted: &Wanted) -> Read<Contents> {
    let file = at.handles.file(at.path)?;
    let is_steered = !format.axes.is_empty() || !format.datasets.is_empty();
    let as_plain = || plain::read_hdf5(Layout::Plain, at, stem, format, wanted);
    let mut contents = if file.link_exists("dimensions") && file.link_exists("t0_fields") {
        well::read(at, stem, wanted)?
    } else if netcdf::recognises(&file) {
        let contents = netcdf::read(Layout::NetCdf, &Catalogue::at_root(at)?, at, stem, format, wanted);
        // A plain file may have scales for only some of its axes.
        return contents
            .or_else(|fault| if netcdf::is_certain(&file) { Err(fault) } else { as_plain().or(Err(fault)) });
    } else if !format.datasets.is_empty() {
        return as_plain();
    } else if !is_steered && pdebench::is_darcy_flow(&file) {
        return Err("this is Darcy flow, a steady map and not a time series".into());
    } else {
        match pdebench::read(at, stem, is_steered) {
            Ok(Some(contents)) => contents,
            Ok(None) => return as_plain(),
            Err(_) if is_steered => return as_plain(),
            Err(fault) => return as_plain().map_err(|plain| format!("{fault}. As plain HDF5, {plain}").into()),
        }
    };
    let unused = || format!("its layout is {}'s, so --axes and --datasets do not apply", contents.layout.name());
    contents.notices.extend(is_steered.then(unused));
    Ok(contents)
}

/// What to say of a file that starts like another format's.
fn foreign(start: &[u8]) -> Option<String> {
    let what = match start {
        [] => "it is empty. Download or copy it again",
        [0x1f, 0x8b, ..] => "it is a gzip archive. Unpack it first",
        [0x80, 2..=5, ..] => "it is a Python pickle. Save its arrays with numpy.savez",
        [b'<', ..] => "it looks like a web page. Download it again",
        _ if start.starts_with(b"version ") => "it looks like a Git LFS pointer. Fetch the data with `git lfs pull`",
        _ if start.starts_with(b"# Created by Octave") => "it is Octave's own text. Save it with `save -v7`",
        _ if start.starts_with(b"MATLAB") => "it is a MATLAB file that is truncated. Download or copy it again",
        _ => return None,
    };
    Some(format!("this is not an HDF5 file: {what}"))
}
