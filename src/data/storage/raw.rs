//! Plain binary numbers at even distances in a file, as NumPy, MATLAB 5, classic NetCDF and PyTorch store them.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{BufReader, Read as _, Seek, SeekFrom};

use itertools::Itertools;

use super::array::Steps;
use super::values::{Block, Float, Location};
use crate::base::values::zeros;
use crate::data::Read;

/// Where neighbouring values come in shorter runs than this, a system call for each run costs more than mapping the array.
const SHORT_RUN_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
}

impl Kind {
    pub fn integer(width: usize, is_signed: bool) -> Option<Kind> {
        let kinds = if is_signed {
            [Kind::I8, Kind::I16, Kind::I32, Kind::I64]
        } else {
            [Kind::U8, Kind::U16, Kind::U32, Kind::U64]
        };
        kinds.into_iter().find(|kind| kind.width() == width)
    }

    pub fn width(self) -> usize {
        match self {
            Kind::I8 | Kind::U8 => 1,
            Kind::F16 | Kind::BF16 | Kind::I16 | Kind::U16 => 2,
            Kind::F32 | Kind::I32 | Kind::U32 => 4,
            Kind::F64 | Kind::I64 | Kind::U64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Kind::F16 | Kind::BF16 | Kind::F32 | Kind::F64)
    }
}

/// A place in the data file or, for what had to be unpacked, in the scratch file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub is_unpacked: bool,
    pub offset: u64,
}

impl Address {
    pub fn in_file(offset: u64) -> Address {
        Address { is_unpacked: false, offset }
    }

    pub fn after(self, bytes: u64) -> Address {
        Address { offset: self.offset + bytes, ..self }
    }
}

#[derive(Clone)]
pub struct Raw {
    pub start: Address,
    pub kind: Kind,
    pub is_big_endian: bool,
    /// In bytes, for each axis.
    pub strides: Vec<usize>,
}

/// The strides of an array without gaps. In Fortran's order the first axis runs fastest.
pub fn dense_strides(shape: &[usize], width: usize, is_fortran: bool) -> Vec<usize> {
    let faster = |axis: usize| if is_fortran { &shape[..axis] } else { &shape[axis + 1..] };
    (0..shape.len()).map(|axis| faster(axis).iter().fold(width, |bytes, &len| bytes.saturating_mul(len))).collect()
}

impl Raw {
    /// The bytes from the start of the first value to the end of the last.
    pub fn extent(&self, shape: &[usize]) -> u64 {
        let reach = |(&len, &stride): (&usize, &usize)| (len as u64 - 1).saturating_mul(stride as u64);
        match shape.contains(&0) {
            true => 0,
            false => shape.iter().zip(&self.strides).map(reach).fold(self.kind.width() as u64, u64::saturating_add),
        }
    }

    /// `memory` stands in for the file.
    pub fn read<T: Float>(
        &self,
        at: Location,
        memory: Option<&[u8]>,
        shape: &[usize],
        selection: &[Steps],
    ) -> Read<Block<T>> {
        let width = self.kind.width();
        let first: usize = selection.iter().zip(&self.strides).map(|(steps, stride)| steps.start * stride).sum();
        let distance = |axis: usize| selection[axis].step * self.strides[axis];
        let slowest_first = (0..shape.len()).sorted_by_key(|&axis| Reverse(self.strides[axis])).collect_vec();
        let mut strides = vec![0; shape.len()];
        let mut len = 1;
        for &axis in slowest_first.iter().rev() {
            strides[axis] = len;
            len *= selection[axis].count;
        }

        // The innermost axes are one run of evenly spaced values, up to the first that is not taken whole.
        let mut outer = slowest_first.into_iter().filter(|&axis| selection[axis].count > 1).collect_vec();
        let pitch = outer.last().map_or(width, |&axis| distance(axis));
        let mut run = 1;
        while let Some(axis) = outer.pop_if(|axis| distance(*axis) == run * pitch) {
            run *= selection[axis].count;
        }
        let start_of_run = |mut index: usize| {
            outer.iter().rev().fold(first, |start, &axis| {
                let place = index % selection[axis].count;
                index /= selection[axis].count;
                start + place * distance(axis)
            })
        };

        let mut values = zeros(len)?;
        let runs = values.chunks_mut(run).enumerate().map(|(index, to)| (start_of_run(index), to));
        let is_scattered = pitch > 2 * width || run * width < SHORT_RUN_BYTES && !outer.is_empty();
        if let Some(bytes) = memory {
            runs.for_each(|(start, to)| self.decode(&bytes[self.start.offset as usize + start..], pitch, to));
        } else if is_scattered || self.start.is_unpacked {
            let bytes = at.handles.mapping(at.path, self.start, self.extent(shape))?;
            runs.for_each(|(start, to)| self.decode(&bytes[start..], pitch, to));
        } else {
            let mut file = BufReader::new(File::open(at.path)?);
            let mut bytes = zeros((run - 1) * pitch + width)?;
            let mut position = 0;
            file.seek(SeekFrom::Start(self.start.offset))?;
            for (start, to) in runs {
                file.seek_relative(start as i64 - position as i64)?;
                file.read_exact(&mut bytes)?;
                position = start + bytes.len();
                self.decode(&bytes, pitch, to);
            }
        }
        Ok(Block { values, strides })
    }

    /// A value starts at every `pitch` bytes.
    pub fn decode<T: Float>(&self, bytes: &[u8], pitch: usize, to: &mut [T]) {
        fn each<const N: usize, T: Float>(bytes: &[u8], pitch: usize, to: &mut [T], convert: impl Fn([u8; N]) -> f64) {
            if pitch == N {
                to.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, &value)| *to = T::nearest(convert(value)));
            } else {
                let values = bytes.chunks(pitch).filter_map(<[u8]>::first_chunk);
                to.iter_mut().zip(values).for_each(|(to, &value)| *to = T::nearest(convert(value)));
            }
        }
        macro_rules! decode {
            ($type:ty, $widen:expr) => {
                match self.is_big_endian {
                    true => each(bytes, pitch, to, |value| $widen(<$type>::from_be_bytes(value))),
                    false => each(bytes, pitch, to, |value| $widen(<$type>::from_le_bytes(value))),
                }
            };
            ($type:ty) => {
                decode!($type, f64::from)
            };
        }
        match self.kind {
            Kind::F16 => decode!(half::f16),
            Kind::BF16 => decode!(half::bf16),
            Kind::F32 => decode!(f32),
            Kind::F64 => decode!(f64),
            Kind::I8 => decode!(i8),
            Kind::I16 => decode!(i16),
            Kind::I32 => decode!(i32),
            Kind::I64 => decode!(i64, |whole| whole as f64),
            Kind::U8 => decode!(u8),
            Kind::U16 => decode!(u16),
            Kind::U32 => decode!(u32),
            Kind::U64 => decode!(u64, |whole| whole as f64),
        }
    }
}
