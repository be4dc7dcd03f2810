//! Tells a file's layout from its contents, and finds its arrays.

mod netcdf;
mod pdebench;
mod plain;
mod well;

use std::io::Read as _;
use std::path::Path;

use super::reading::Format;
use super::storage::array::Array;
use super::storage::handles::Handles;
use super::storage::npy;
use super::{Axis, Description, Read, Variable};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Well,
    PdeBench,
    NetCdf,
    Plain,
    Npy,
}

impl Layout {
    pub fn name(self) -> &'static str {
        match self {
            Layout::Well => "The Well",
            Layout::PdeBench => "PDEBench",
            Layout::NetCdf => "NetCDF-4",
            Layout::Plain => "plain HDF5",
            Layout::Npy => "NumPy",
        }
    }
}

/// What a layout's reader finds in a file, from its headers alone. Paths are within a trajectory's group.
pub struct Contents {
    pub layout: Layout,
    pub description: Description,
    pub trajectories: usize,
    pub frames: usize,
    /// Together they hold the channels, in order.
    pub arrays: Vec<Array>,
    /// The group of each trajectory, if each has its own.
    pub groups: Vec<String>,
    /// The datasets of the times, and of each axis's coordinates. They need not exist.
    pub times: Option<String>,
    pub coordinates: Vec<Option<String>>,
    /// Datasets with one number, or one for each trajectory.
    pub coefficients: Vec<String>,
    /// False if the fields' names are ours, for want of any in the file.
    pub has_field_names: bool,
    pub notices: Vec<String>,
}

impl Contents {
    /// For a file of scalar fields that is known only by its own name.
    fn new(
        (layout, stem): (Layout, &str),
        axes: Vec<Axis>,
        fields: &[impl ToString],
        arrays: Vec<Array>,
        [trajectories, frames]: [usize; 2],
    ) -> Contents {
        let variables = fields.iter().map(|name| Variable::scalar(name.to_string())).collect();
        Contents {
            layout,
            description: Description { is_named: false, ..Description::new(stem, axes, variables) },
            trajectories,
            frames,
            arrays,
            groups: vec![],
            times: None,
            coordinates: vec![],
            coefficients: vec![],
            has_field_names: true,
            notices: vec![],
        }
    }
}

/// Names for fields that have none.
fn numbered(fields: usize) -> Vec<String> {
    if fields == 1 { vec!["u".into()] } else { (0..fields).map(|index| format!("c{index}")).collect() }
}

pub fn read(path: &Path, format: &Format, handles: &Handles) -> Read<Contents> {
    let (stem, mut start) = (path.file_stem().unwrap_or_default().to_string_lossy(), vec![]);
    if !path.metadata()?.is_file() {
        return Err("this is not a plain file".into());
    }
    std::fs::File::open(path)?.take(8).read_to_end(&mut start)?;
    if start.starts_with(npy::SIGNATURE) {
        return plain::read_npy(npy::open(path)?, &stem, format);
    }
    let file = handles.file(path).map_err(|fault| foreign(&start).map_or(fault, Into::into))?;
    let is_steered = !format.axes.is_empty() || !format.datasets.is_empty();
    let mut contents = if file.link_exists("dimensions") && file.link_exists("t0_fields") {
        well::read(&file, &stem)?
    } else if netcdf::recognises(&file) {
        return netcdf::read(&file, &stem, format);
    } else if format.datasets.is_empty()
        && let Some(contents) = pdebench::read(&file, &stem, is_steered)?
    {
        contents
    } else {
        return plain::read_hdf5(&file, &stem, format);
    };
    let unused = || format!("its layout is {}'s, so --axes and --datasets do not apply", contents.layout.name());
    contents.notices.extend(is_steered.then(unused));
    Ok(contents)
}

/// What to say of a file that starts like another format's.
fn foreign(start: &[u8]) -> Option<String> {
    let what = match start {
        [] => "it is empty. Download or copy it again",
        [b'C', b'D', b'F', ..] => {
            "it is classic NetCDF. Rewrite it as NetCDF-4, with `nccopy -k nc4` or xarray's netcdf4 engine"
        }
        [b'P', b'K', ..] => "it is a zip archive, such as .npz or .pt. Unzip it, or save its array with numpy.save",
        [0x1f, 0x8b, ..] => "it is a gzip archive. Unpack it first",
        [b'<', ..] => "it looks like a web page. Download it again",
        b"version " => "it looks like a Git LFS pointer. Fetch the data with `git lfs pull`",
        _ => return None,
    };
    Some(format!("this is not an HDF5 file: {what}"))
}
