//! NumPy's `.npy`: a header, then the values, which are read by seeking.

use std::fs::File;
use std::io::{BufReader, Read as _, Seek};
use std::path::Path;

use itertools::Itertools;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::array::Steps;
use crate::backend::zeros;
use crate::data::Read;

pub const SIGNATURE: &[u8] = b"\x93NUMPY";
/// That of a plain array takes 128.
const MAX_HEADER_BYTES: u64 = 1024;

type Decode = fn(&[u8], bool, &mut [f32]);

pub struct Values {
    offset: u64,
    width: usize,
    is_big_endian: bool,
    decode: Decode,
}

pub struct Header {
    pub values: Values,
    pub shape: Vec<usize>,
    /// Whether the first axis runs fastest.
    pub is_fortran: bool,
}

macro_rules! decoder {
    ($type:ty, $convert:expr) => {
        |bytes, is_big_endian, to| {
            for (bytes, to) in bytes.as_chunks().0.iter().zip(to) {
                *to = $convert(if is_big_endian {
                    <$type>::from_be_bytes(*bytes)
                } else {
                    <$type>::from_le_bytes(*bytes)
                });
            }
        }
    };
    ($type:ty) => {
        decoder!($type, |value| value as f32)
    };
}

fn decoder(kind: TypeChar, width: u64) -> Option<Decode> {
    Some(match (kind, width) {
        (TypeChar::Float, 2) => decoder!(half::f16, f32::from),
        (TypeChar::Float, 4) => decoder!(f32, f32::from),
        (TypeChar::Float, 8) => decoder!(f64),
        (TypeChar::Int, 1) => decoder!(i8),
        (TypeChar::Int, 2) => decoder!(i16),
        (TypeChar::Int, 4) => decoder!(i32),
        (TypeChar::Int, 8) => decoder!(i64),
        (TypeChar::Uint | TypeChar::Bool, 1) => decoder!(u8),
        (TypeChar::Uint, 2) => decoder!(u16),
        (TypeChar::Uint, 4) => decoder!(u32),
        (TypeChar::Uint, 8) => decoder!(u64),
        _ => return None,
    })
}

pub fn open(path: &Path) -> Read<Header> {
    let mut file = File::open(path)?;
    let header = NpyHeader::from_reader((&mut file).take(MAX_HEADER_BYTES))
        .map_err(|fault| format!("its .npy header is truncated, damaged or not that of a plain array: {fault}"))?;
    let unreadable = || format!("its values are {}: save real numbers of 64 bits or fewer", header.dtype().descr());
    let DType::Plain(kind) = header.dtype() else { return Err(unreadable().into()) };
    let decode = decoder(kind.type_char(), kind.size_field()).ok_or_else(unreadable)?;
    let (offset, size) = (file.stream_position()?, file.metadata()?.len());
    let whole =
        header.shape().iter().fold(kind.size_field(), |bytes, &len| bytes.saturating_mul(len)).saturating_add(offset);
    if size < whole {
        return Err(super::h5::truncated(size, whole).into());
    }
    Ok(Header {
        values: Values {
            offset,
            width: kind.size_field() as usize,
            is_big_endian: kind.endianness() == Endianness::Big,
            decode,
        },
        shape: header.shape().iter().map(|&len| len as usize).collect(),
        is_fortran: header.order() == Order::Fortran,
    })
}

impl Values {
    /// `shape` has the fastest axis last.
    pub fn read(&self, path: &Path, shape: &[usize], selection: &[Steps]) -> Read<Vec<f32>> {
        // The innermost axes are one run of values, up to the first that is not taken whole.
        let (mut outer, mut run) = (shape.len(), 1);
        while outer > 0 && selection[outer - 1].step == 1 && run == shape[outer..].iter().product::<usize>() {
            outer -= 1;
            run *= selection[outer].count;
        }
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>()).collect_vec();
        let (mut file, mut position) = (BufReader::new(File::open(path)?), 0);
        let (mut values, mut bytes) =
            (zeros(selection.iter().map(|steps| steps.count).product())?, zeros(run * self.width)?);
        for (index, to) in values.chunks_mut(run).enumerate() {
            let (mut rest, mut first) = (index, 0);
            for (axis, steps) in selection.iter().enumerate().rev() {
                let count = if axis < outer { steps.count } else { 1 };
                first += steps.at(rest % count) * strides[axis];
                rest /= count;
            }
            let start = self.offset + (first * self.width) as u64;
            file.seek_relative(start as i64 - position as i64)?;
            file.read_exact(&mut bytes)?;
            position = start + bytes.len() as u64;
            (self.decode)(&bytes, self.is_big_endian, to);
        }
        Ok(values)
    }
}
