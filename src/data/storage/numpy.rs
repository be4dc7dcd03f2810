//! NumPy's `.npy`, a header and then the values, and `.npz`, a zip archive of those.

use std::fs::File;
use std::io::Seek;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::{CompressionMethod, ZipArchive};

use super::attributes::Attribute;
use super::catalogue::{Catalogue, Entry, MAX_SEARCHED};
use super::raw::{Address, Kind, Raw, dense_strides};
use super::truncated;
use super::values::{Location, Values};
use crate::data::Read;

pub const SIGNATURE: &[u8] = b"\x93NUMPY";
/// That of a plain array takes 128.
const MAX_HEADER_BYTES: u64 = 1024;

/// The type of an array's values.
pub struct Element {
    /// Of each part of a complex number.
    pub kind: Kind,
    pub is_complex: bool,
    pub is_big_endian: bool,
    /// Those of NumPy's dates and durations, in CF's words.
    pub units: Option<String>,
}

struct Header {
    len: u64,
    element: Element,
    is_fortran: bool,
    shape: Vec<usize>,
}

fn kind_of(letter: TypeChar, width: u64) -> Option<Kind> {
    match (letter, width) {
        (TypeChar::Float, 2) => Some(Kind::F16),
        (TypeChar::Float, 4) | (TypeChar::Complex, 8) => Some(Kind::F32),
        (TypeChar::Float, 8) | (TypeChar::Complex, 16) => Some(Kind::F64),
        (TypeChar::DateTime | TypeChar::TimeDelta, 8) => Some(Kind::I64),
        (TypeChar::Int | TypeChar::Uint | TypeChar::Bool, _) => Kind::integer(width as usize, letter == TypeChar::Int),
        _ => None,
    }
}

impl Element {
    /// From text such as `<f4`.
    pub fn parse(text: &str) -> Read<Element> {
        Element::of(&DType::Plain(text.parse()?))
    }

    fn of(dtype: &DType) -> Read<Element> {
        let unreadable = || format!("its values are {}: save numbers of 64 bits or fewer", dtype.descr());
        let DType::Plain(stored) = dtype else { return Err(unreadable().into()) };
        let unit = stored.time_units().map(|unit| match &*unit.to_string() {
            "m" => "minutes".to_owned(),
            "D" => "days".to_owned(),
            "W" => "weeks".to_owned(),
            "M" => "months".to_owned(),
            "Y" => "years".to_owned(),
            symbol => symbol.to_owned(),
        });
        let since = if stored.type_char() == TypeChar::DateTime { " since 1970-01-01" } else { "" };
        Ok(Element {
            units: unit.map(|unit| unit + since),
            kind: kind_of(stored.type_char(), stored.size_field()).ok_or_else(unreadable)?,
            is_complex: stored.type_char() == TypeChar::Complex,
            is_big_endian: stored.endianness() == Endianness::Big,
        })
    }

    pub fn width(&self) -> usize {
        self.kind.width() << usize::from(self.is_complex)
    }
}

impl Header {
    /// Leaves the stream at the first value.
    fn read(stream: impl std::io::Read) -> Read<Header> {
        let mut stream = stream.take(MAX_HEADER_BYTES);
        let header = NpyHeader::from_reader(&mut stream)
            .map_err(|fault| format!("its .npy header is truncated, damaged or not that of a plain array: {fault}"))?;
        Ok(Header {
            len: MAX_HEADER_BYTES - stream.limit(),
            element: Element::of(&header.dtype())?,
            is_fortran: header.order() == Order::Fortran,
            shape: header.shape().iter().map(|&len| len as usize).collect(),
        })
    }

    /// For values that lie at `start`, with `room` bytes for them.
    fn entry(&self, name: &str, start: Address, room: u64) -> Read<Entry> {
        let Element { kind, is_big_endian, is_complex, ref units } = self.element;
        let shape = &self.shape;
        let width = self.element.width();
        let needed = shape.iter().fold(width as u64, |bytes, &len| bytes.saturating_mul(len as u64));
        if room < needed {
            return Err(truncated(self.len + room, needed.saturating_add(self.len)));
        }
        let strides = dense_strides(shape, width, self.is_fortran);
        let part = |start| Values::raw(Raw { start, kind, is_big_endian, strides: strides.clone() }, shape);
        let mut entry = Entry::new(name, part(start), is_complex.then(|| part(start.after(kind.width() as u64))));
        entry.attributes.0.extend(units.clone().map(|units| ("units".into(), Attribute::Texts(vec![units]))));
        Ok(entry)
    }
}

pub fn open_array(at: Location) -> Read<Catalogue> {
    let file = File::open(at.path)?;
    let header = Header::read(&file)?;
    Ok(Catalogue::sorted([header.entry("u", Address::in_file(header.len), file.metadata()?.len() - header.len)?]))
}

/// Members that are not arrays of numbers are passed over.
pub fn open_archive(mut archive: ZipArchive<impl std::io::Read + Seek>, at: Location) -> Read<Catalogue> {
    let size = at.path.metadata()?.len();
    let mut entries = vec![];
    for index in 0..archive.len().min(MAX_SEARCHED) {
        let mut member = archive.by_index(index)?;
        let Some(name) = String::from_utf8_lossy(member.name_raw()).strip_suffix(".npy").map(String::from) else {
            continue;
        };
        let Ok(header) = Header::read(&mut member) else { continue };
        let (start, room) = match member.data_start().filter(|_| member.compression() == CompressionMethod::Stored) {
            Some(start) => {
                let room = member.size().min(size.saturating_sub(start)).saturating_sub(header.len);
                (Address::in_file(start + header.len), room)
            }
            None => at.handles.unpack(member)?,
        };
        entries.push(header.entry(&name, start, room)?);
    }
    Ok(Catalogue::sorted(entries))
}
