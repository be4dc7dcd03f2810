//! Opening HDF5 files, and reading their small values in the encodings that h5py writes.

use std::path::Path;

use hdf5::types::{FixedAscii, FixedUnicode, TypeDescriptor, VarLenAscii, VarLenUnicode};
use hdf5::{Container, Group, H5Type, Location};

use super::Read;

/// The longest fixed-length string that is read whole.
const FIXED: usize = 4096;
/// Coordinates and attributes longer than this are not believed.
const MAX_SMALL_VALUES: usize = 1 << 26;

pub fn open(path: &Path) -> Read<hdf5::File> {
    let size = std::fs::File::open(path)?.metadata()?;
    if size.is_dir() {
        return Err("this is a folder: name one of its files".into());
    }
    hdf5::File::open(path).map_err(|fault| {
        let causes = fault.stack();
        let cause = causes
            .and_then(|frames| frames.last().map(|frame| frame.desc().to_owned()))
            .unwrap_or_else(|| fault.to_string());
        match cause {
            _ if cause.contains("truncated") => {
                let whole = cause.rsplit("= ").next().unwrap_or("more");
                format!(
                    "the file is truncated: it has {} bytes and its header says {whole}. Download or copy it again",
                    size.len()
                )
            }
            _ if cause.contains("signature") => "this is not an HDF5 file".into(),
            _ if cause.contains("lock") => "another program is writing this file".into(),
            _ => format!("this HDF5 file cannot be opened: {cause}"),
        }
        .into()
    })
}

fn small<T: H5Type>(values: &Container) -> Read<Vec<T>> {
    let len = values.shape().iter().fold(1usize, |len, &axis| len.saturating_mul(axis));
    if len > MAX_SMALL_VALUES {
        return Err(format!("`{}` declares an absurd {len} values", values.name()).into());
    }
    Ok(values.read_raw()?)
}

/// A string or a list of them; none if the attribute is absent. h5py stores an empty list as floats.
pub fn strings(at: &Location, name: &str) -> Read<Vec<String>> {
    fn decoded<T: H5Type + AsRef<[u8]>>(values: &Container) -> Read<Vec<String>> {
        Ok(small::<T>(values)?.iter().map(|text| String::from_utf8_lossy(text.as_ref()).into_owned()).collect())
    }
    let Some(attribute) = at.attr(name).ok().filter(|attribute| attribute.size() > 0) else { return Ok(vec![]) };
    match attribute.dtype()?.to_descriptor()? {
        TypeDescriptor::VarLenUnicode => decoded::<VarLenUnicode>(&attribute),
        TypeDescriptor::VarLenAscii => decoded::<VarLenAscii>(&attribute),
        TypeDescriptor::FixedUnicode(_) => decoded::<FixedUnicode<FIXED>>(&attribute),
        TypeDescriptor::FixedAscii(_) => decoded::<FixedAscii<FIXED>>(&attribute),
        _ => Err(format!("the attribute `{name}` of `{}` is not text", at.name()).into()),
    }
}

pub fn string(at: &Location, name: &str) -> Read<Option<String>> {
    Ok(strings(at, name)?.into_iter().next())
}

/// Booleans, stored as h5py's enumeration or as numbers; none if the attribute is absent.
pub fn flags(at: &Location, name: &str) -> Read<Vec<bool>> {
    let Ok(attribute) = at.attr(name) else { return Ok(vec![]) };
    match attribute.dtype()?.to_descriptor()? {
        TypeDescriptor::Boolean => small(&attribute),
        _ => Ok(small::<f64>(&attribute)?.into_iter().map(|value| value != 0.0).collect()),
    }
}

/// The first `len` values of a dataset of coordinates, if it is there and has that many along its last axis.
pub fn coordinates(group: &Group, name: &str, len: usize) -> Read<Option<Vec<f64>>> {
    let Some(dataset) = group.dataset(name).ok().filter(|dataset| dataset.shape().last() >= Some(&len)) else {
        return Ok(None);
    };
    let values: Vec<f64> = small(&dataset)?;
    Ok(values.get(..len).map(<[f64]>::to_vec))
}

pub fn shape(group: &Group, name: &str) -> Read<Vec<usize>> {
    let missing = |_| format!("`{}` has no dataset `{name}`", group.name());
    Ok(group.dataset(name).map_err(missing)?.shape())
}
