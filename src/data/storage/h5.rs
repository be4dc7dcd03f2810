//! Opening HDF5 files, and reading their small values in the encodings that h5py writes.

use std::ops::Range;
use std::path::Path;

use hdf5::types::{FixedAscii, FixedUnicode, TypeDescriptor, VarLenAscii, VarLenUnicode};
use hdf5::{Container, Dataset, Group, H5Type, Hyperslab, Location, SliceOrIndex};
use itertools::Itertools;

use crate::data::Read;

/// The longest fixed-length string that is read whole.
const FIXED: usize = 4096;
/// Attributes and lists of names longer than this are not believed.
const MAX_SMALL_VALUES: usize = 1 << 14;
/// For each open dataset. HDF5's own 1 MB is less than one frame's chunks, which would be unpacked again and again.
const CHUNK_CACHE_BYTES: usize = 8 << 20;
/// What NetCDF reads where no float was written.
const NETCDF_FILL: f64 = 9.969_209_968_386_869e36;

pub fn open(path: &Path) -> Read<hdf5::File> {
    let size = std::fs::metadata(path)?.len();
    let mut options = hdf5::File::with_options();
    options.with_fapl(|access| access.chunk_cache(4099, CHUNK_CACHE_BYTES, 0.75)).open(path).map_err(|fault| {
        match root_cause(&fault) {
            cause if cause.contains("truncated") => truncated(size, cause.rsplit("= ").next().unwrap_or("more")),
            cause if cause.contains("signature") => "this is not an HDF5 file, nor NetCDF-4 or .npy".into(),
            cause if cause.contains("lock") => "another program is writing this file".into(),
            cause if cause.contains("open for write") => {
                "its writer is still at work, or stopped without closing it (`h5clear -s` lifts the mark)".into()
            }
            cause => format!("this HDF5 file is damaged, or its writer stopped early: {cause}"),
        }
        .into()
    })
}

fn root_cause(fault: &hdf5::Error) -> String {
    let causes = fault.stack();
    causes.and_then(|frames| frames.last().map(|frame| frame.desc().to_owned())).unwrap_or_else(|| fault.to_string())
}

pub fn truncated(size: u64, whole: impl std::fmt::Display) -> String {
    format!("the file is truncated: it has {size} bytes and its header says {whole}. Download or copy it again")
}

pub fn unreadable(name: &str, fault: &hdf5::Error) -> String {
    let says = |word| fault.stack().is_some_and(|frames| frames.iter().any(|frame| frame.desc().contains(word)));
    if says("plugin") || says("not registered") {
        format!(
            "`{name}` is compressed with a filter that is not installed: set HDF5_PLUGIN_PATH, or repack it with gzip"
        )
    } else {
        format!("`{name}` is damaged, or does not hold real numbers: {}", root_cause(fault))
    }
}

pub fn join(group: &str, name: &str) -> String {
    if group.is_empty() { name.into() } else { format!("{group}/{name}") }
}

pub fn is_numeric(values: &Container) -> bool {
    values.dtype().is_ok_and(|kind| kind.conv_to::<f64>().is_some())
}

fn small<T: H5Type>(values: &Container) -> Read<Vec<T>> {
    let len = values.shape().iter().fold(1usize, |len, &axis| len.saturating_mul(axis));
    if len > MAX_SMALL_VALUES {
        return Err(format!("`{}` declares an absurd {len} values", values.name()).into());
    }
    Ok(values.read_raw()?)
}

pub fn texts(values: &Container) -> Read<Vec<String>> {
    fn decoded<T: H5Type + AsRef<[u8]>>(values: &Container) -> Read<Vec<String>> {
        Ok(small::<T>(values)?.iter().map(|text| String::from_utf8_lossy(text.as_ref()).into_owned()).collect())
    }
    match values.dtype()?.to_descriptor()? {
        TypeDescriptor::VarLenUnicode => decoded::<VarLenUnicode>(values),
        TypeDescriptor::VarLenAscii => decoded::<VarLenAscii>(values),
        TypeDescriptor::FixedUnicode(_) => decoded::<FixedUnicode<FIXED>>(values),
        TypeDescriptor::FixedAscii(_) => decoded::<FixedAscii<FIXED>>(values),
        _ => Err("not text".into()),
    }
}

/// A string or a list of them; none if the attribute is absent. h5py stores an empty list as floats.
pub fn strings(at: &Location, name: &str) -> Read<Vec<String>> {
    let Some(attribute) = at.attr(name).ok().filter(|attribute| attribute.size() > 0) else { return Ok(vec![]) };
    texts(&attribute).map_err(|fault| format!("the attribute `{name}` of `{}`: {fault}", at.name()).into())
}

pub fn string(at: &Location, name: &str) -> Read<Option<String>> {
    Ok(strings(at, name)?.into_iter().next())
}

/// None if the attribute is absent or holds something else.
pub fn numbers(at: &Location, name: &str) -> Vec<f64> {
    let attribute = at.attr(name).ok().filter(|attribute| is_numeric(attribute));
    attribute.and_then(|attribute| small(&attribute).ok()).unwrap_or_default()
}

/// One of the booleans in an attribute, stored as h5py's enumeration or as numbers.
pub fn flag(at: &Location, name: &str, index: usize) -> Option<bool> {
    numbers(at, name).get(index).map(|&value| value != 0.0)
}

/// Values along a dataset's last axis, if it has them. If it has a row for each trajectory, they are from `row`.
pub fn line(dataset: &Dataset, row: usize, part: Range<usize>) -> Read<Option<Vec<f64>>> {
    let shape = dataset.shape();
    let Some((_, rows)) = shape.split_last().filter(|(len, _)| **len >= part.end && is_numeric(dataset)) else {
        return Ok(None);
    };
    let rows = rows.iter().map(|&rows| SliceOrIndex::from(if row < rows { row } else { 0 }));
    let values = dataset.read_slice_1d(Hyperslab::from(rows.chain([part.into()]).collect_vec()));
    let (values, packing) = (values.map_err(|fault| unreadable(&dataset.name(), &fault))?, Packing::of(dataset)?);
    Ok(Some(values.iter().map(|&value| packing.as_ref().map_or(value, |packing| packing.unpack(value))).collect()))
}

/// How stored numbers stand for values, by the CF conventions that NetCDF files follow.
pub struct Packing {
    scale: f64,
    offset: f64,
    missing: Vec<f64>,
    /// Added to negative integers that stand for unsigned ones.
    wrap: f64,
}

impl Packing {
    pub fn of(dataset: &Dataset) -> Read<Option<Packing>> {
        let [scale, offset] = ["scale_factor", "add_offset"].map(|name| numbers(dataset, name).first().copied());
        let mut missing = [numbers(dataset, "_FillValue"), numbers(dataset, "missing_value")].concat();
        if missing.is_empty() && dataset.attr("DIMENSION_LIST").is_ok() {
            missing.push(NETCDF_FILL);
        }
        missing.retain(|value| !value.is_nan());
        let is_unsigned = string(dataset, "_Unsigned")?.is_some_and(|text| text.eq_ignore_ascii_case("true"));
        let wrap = if is_unsigned { 256f64.powi(dataset.dtype()?.size() as i32) } else { 0.0 };
        let is_packed = scale.or(offset).is_some() || !missing.is_empty() || is_unsigned;
        Ok(is_packed.then(|| Packing { scale: scale.unwrap_or(1.0), offset: offset.unwrap_or(0.0), missing, wrap }))
    }

    pub fn unpack(&self, stored: f64) -> f64 {
        let number = if stored < 0.0 { stored + self.wrap } else { stored };
        if self.missing.contains(&stored) { f64::NAN } else { self.offset + self.scale * number }
    }
}

pub fn shape(group: &Group, name: &str) -> Read<Vec<usize>> {
    let missing = |_| format!("`{}` has no dataset `{name}`", group.name());
    Ok(group.dataset(name).map_err(missing)?.shape())
}
