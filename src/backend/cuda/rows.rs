//! A batch's values on a device.

use std::sync::Arc;

use bytemuck::Pod;
use itertools::Itertools;

use super::driver::Address;
use super::gpu::Allocation;
use crate::Result;
use crate::backend::misfit;
use crate::base::values::zeros;

/// `len` 32-bit words on the device for each of `count` samples or, with a stride of 0, for all.
#[derive(Clone)]
pub struct Rows {
    allocation: Arc<Allocation>,
    offset: usize,
    pub(super) stride: usize,
    count: usize,
    len: usize,
}

impl Rows {
    /// The allocation has `count` times `stride_for(len)` words.
    pub(super) fn new(allocation: Allocation, count: usize, len: usize) -> Rows {
        Rows { allocation: Arc::new(allocation), offset: 0, stride: Rows::stride_for(len), count, len }
    }

    pub(super) fn stride_for(len: usize) -> usize {
        len.max(1).next_multiple_of(4)
    }

    /// `count` rows of `len` words, laid out within this one row from `offset` on.
    pub(super) fn divided(&self, offset: usize, count: usize, len: usize) -> Result<Rows> {
        let stride = Rows::stride_for(len);
        Ok(Rows { stride, count, len, ..self.part(offset, count * stride)? })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub(super) fn address(&self) -> Address {
        self.allocation.address + 4 * self.offset as Address
    }

    /// Words from the first row's start to the last row's end.
    pub(super) fn extent(&self) -> usize {
        (self.count - 1) * self.stride + self.len
    }

    pub(super) fn is_aligned(&self) -> bool {
        self.offset.is_multiple_of(4) && self.len.is_multiple_of(4)
    }

    /// Its first row, as that of every sample.
    pub fn for_all(&self) -> Rows {
        Rows { stride: 0, count: 1, ..self.clone() }
    }

    pub fn part(&self, offset: usize, len: usize) -> Result<Rows> {
        if offset + len <= self.len {
            Ok(Rows { offset: self.offset + offset, len, ..self.clone() })
        } else {
            Err(misfit())
        }
    }

    pub(super) fn sample(&self, index: usize) -> Rows {
        Rows { offset: self.offset + index.min(self.count - 1) * self.stride, ..self.for_all() }
    }

    /// Itself, if a kernel may touch `len` words for each of `count` samples.
    pub(super) fn holding(&self, count: usize, len: usize) -> Result<&Rows> {
        if len <= self.len && (count <= self.count || self.stride == 0) { Ok(self) } else { Err(misfit()) }
    }

    /// The fewest copies that move `len` words between each row and its place among `foreign`: both addresses, and the bytes.
    pub(super) fn pieces(&self, foreign: &[usize], len: usize) -> Result<Vec<(Address, Address, usize)>> {
        self.holding(foreign.len(), len)?;
        let each = foreign.iter().enumerate().filter(|_| len > 0);
        let each = each.map(|(row, &address)| (self.sample(row).address(), address as Address, 4 * len));
        let joined = each.coalesce(|piece @ (own, foreign, bytes), next| {
            let is_adjacent = [own, foreign].map(|start| start + bytes as Address) == [next.0, next.1];
            if is_adjacent { Ok((own, foreign, bytes + next.2)) } else { Err((piece, next)) }
        });
        Ok(joined.collect())
    }

    /// Fills every row.
    pub(super) fn upload<'a, T: Pod>(&self, rows: impl IntoIterator<Item = &'a [T]>) -> Result<()> {
        let rows: Vec<&[u8]> = rows.into_iter().map(bytemuck::cast_slice).collect();
        if rows.len() != self.count || rows.iter().any(|row| row.len() != 4 * self.len) {
            return Err(misfit());
        }
        // Small rows go in one copy.
        let gap = &[0; 16][..4 * self.stride.saturating_sub(self.len).min(4)];
        let joined = (self.stride == Rows::stride_for(self.len) && self.len < 1 << 14).then(|| rows.join(gap));
        let pieces = joined.as_deref().map_or(rows, |joined| vec![joined]).into_iter().enumerate();
        // SAFETY: each piece fits from the start of its row, and the gaps between whole rows are theirs too.
        let upload =
            |(index, bytes)| unsafe { self.allocation.context.driver.upload(self.sample(index).address(), bytes) };
        pieces.filter(|(_, bytes)| !bytes.is_empty()).try_for_each(upload)
    }

    /// Waits for the queue, and gives every row, end to end.
    pub fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let mut values: Vec<T> = zeros((4 * self.extent()).div_ceil(size_of::<T>()))?;
        let bytes: &mut [u8] = &mut bytemuck::cast_slice_mut(&mut values)[..4 * self.extent()];
        if !bytes.is_empty() {
            // SAFETY: these are the rows' own words.
            unsafe { self.allocation.context.driver.download(self.address(), bytes) }?;
        }
        (1..self.count).for_each(|row| {
            bytes.copy_within(4 * row * self.stride..4 * (row * self.stride + self.len), 4 * row * self.len)
        });
        values.truncate(4 * self.count * self.len / size_of::<T>());
        Ok(values)
    }
}
