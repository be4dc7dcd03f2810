//! Named float tensors in safetensors files.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::de::DeserializeOwned;

use crate::base::files::{self, Context};
use crate::base::outputs::Guard;
use crate::base::values::zeros;
use crate::{Error, Result};

/// The safetensors format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// An array of numbers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensor {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Row-major: the last axis runs fastest.
    pub values: Vec<f32>,
}

pub type Tensors = BTreeMap<String, Tensor>;
pub type Notes = HashMap<String, String>;

/// A tensor's shape and values, wherever they are kept.
pub struct Borrowed<'a>(pub &'a [usize], pub &'a [f32]);

impl Tensor {
    pub(crate) fn borrowed(&self) -> Borrowed<'_> {
        Borrowed(&self.shape, &self.values)
    }
}

/// The library's own writer goes through a temporary file that it neither syncs nor lets us find after a crash.
/// The keys of `notes` start with `discoc`, which marks the file as ours.
pub fn write<'a>(
    path: &Path,
    guard: Guard,
    tensors: impl IntoIterator<Item = (&'a str, Borrowed<'a>)>,
    notes: Notes,
) -> Result<()> {
    let pieces = encode(path, tensors, notes)?;
    guard.write(path, None, |file| pieces.iter().try_for_each(|bytes| file.write_all(bytes)).at(path))
}

/// A file's bytes, in pieces. `path` is what messages call it.
pub fn encode<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (&'a str, Borrowed<'a>)>,
    notes: Notes,
) -> Result<Vec<Cow<'a, [u8]>>> {
    let mut end = 0;
    let mut infos = vec![];
    let mut data = vec![];
    for (name, Borrowed(shape, values)) in tensors {
        let data_offsets = (end, end + size_of_val(values));
        infos.push((name.to_owned(), TensorInfo { dtype: Dtype::F32, shape: shape.into(), data_offsets }));
        data.push(Cow::Borrowed(bytemuck::cast_slice(values)));
        end = data_offsets.1;
    }
    let mut header = serde_json::to_vec(&Metadata::new(Some(notes), infos).at(path)?).at(path)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() as u64 > MAX_HEADER_BYTES {
        return Err(Error::file(path, "its description would be over 100 MB, which no safetensors reader opens"));
    }
    let length = (header.len() as u64).to_le_bytes();
    Ok([length.to_vec().into(), header.into()].into_iter().chain(data).collect())
}

/// An open safetensors file. Tensors are read one at a time, so a model is never in memory twice.
pub struct Reader<'a, R = File> {
    path: &'a Path,
    file: R,
    header: Metadata,
    data_start: u64,
}

impl<'a> Reader<'a> {
    /// `kind` is what the file should be, for the message if it is not.
    pub fn open(path: &'a Path, kind: &str) -> Result<Reader<'a>> {
        Reader::new(path, File::open(path).at(path)?, kind)
    }
}

impl<'a, R: Read + Seek> Reader<'a, R> {
    /// `path` is what messages call it.
    pub fn new(path: &'a Path, mut file: R, kind: &str) -> Result<Self> {
        let size = file.seek(SeekFrom::End(0)).and_then(|size| file.rewind().map(|()| size)).at(path)?;
        let mut length = [0; 8];
        let wrong = |why: String| Error::file(path, format!("this is not {kind}: {why}"));
        let length = file.read_exact(&mut length).map_or(u64::MAX, |()| u64::from_le_bytes(length));
        if length > MAX_HEADER_BYTES {
            return Err(wrong("it has no safetensors header".into()));
        }
        let truncated =
            || Error::file(path, format!("the file is truncated at {size} bytes: copy or download it again"));
        if 8 + length > size {
            return Err(truncated());
        }
        let header = std::io::BufReader::new((&mut file).take(length));
        let header: Metadata = serde_json::from_reader(header).map_err(|fault| wrong(fault.to_string()))?;
        if (8 + length).saturating_add(header.data_len() as u64) > size {
            return Err(truncated());
        }
        Ok(Reader { path, file, header, data_start: 8 + length })
    }

    /// The JSON under a key of the metadata, which describes a `noun` in a format no newer than `newest`.
    pub fn versioned<T: DeserializeOwned>(&self, key: &str, noun: &str, newest: u32) -> Result<T> {
        let text = self.header.metadata().as_ref().and_then(|notes| notes.get(key));
        let text =
            text.ok_or_else(|| Error::file(self.path, format!("this safetensors file is not a discoc {noun}")))?;
        files::versioned(text, noun, newest).at(self.path)
    }

    pub fn has_note(&self, key: &str) -> bool {
        self.header.metadata().as_ref().is_some_and(|notes| notes.contains_key(key))
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn require(&mut self, name: &str) -> Result<Tensor> {
        let held = self.names().iter().take(12).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        self.tensor(name)?.ok_or_else(|| Error::file(self.path, format!("it has no tensor `{name}`, only {held}")))
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let Some(info) = self.header.info(name) else { return Ok(None) };
        let start = SeekFrom::Start(self.data_start + info.data_offsets.0 as u64);
        let len = info.data_offsets.1 - info.data_offsets.0;
        let mut read = |bytes: &mut [u8]| self.file.seek(start).and_then(|_| self.file.read_exact(bytes)).at(self.path);
        if info.dtype == Dtype::F32 {
            let mut values = zeros(len / 4)?;
            read(bytemuck::cast_slice_mut(&mut values))?;
            return Ok(Some(Tensor { shape: info.shape.clone(), values }));
        }
        let mut bytes = zeros(len)?;
        read(&mut bytes)?;
        let values = floats(&bytes, info.dtype)
            .ok_or_else(|| Error::file(self.path, format!("`{name}` holds {:?}, not floats", info.dtype)))?;
        Ok(Some(Tensor { shape: info.shape.clone(), values }))
    }
}

/// Little-endian floats of any width, as 32-bit ones.
pub fn floats(bytes: &[u8], dtype: Dtype) -> Option<Vec<f32>> {
    fn each<const N: usize>(bytes: &[u8], convert: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().map(|&value| convert(value)).collect()
    }
    Some(match dtype {
        Dtype::F32 => each(bytes, f32::from_le_bytes),
        Dtype::F64 => each(bytes, |value| f64::from_le_bytes(value) as f32),
        Dtype::F16 => each(bytes, |value| f16::from_le_bytes(value).into()),
        Dtype::BF16 => each(bytes, |value| bf16::from_le_bytes(value).into()),
        _ => return None,
    })
}
