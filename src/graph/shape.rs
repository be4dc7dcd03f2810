//! Tensor shapes.

use std::fmt;
use std::ops::{Index, IndexMut};

use itertools::Itertools;

pub const CHANNEL: usize = 0;
pub const TIME: usize = 1;
/// The first of the three space axes.
pub const SPACE: usize = 2;

/// Every tensor is row-major `[channel, time, z, y, x]`. An axis it lacks has length 1, and a grid
/// of lower rank takes the last axes, so one set of kernels serves 1D, 2D and 3D.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape(pub [usize; 5]);

impl Shape {
    pub const SCALAR: Shape = Shape([1; 5]);

    pub fn new(channels: usize, frames: usize, grid: &[usize]) -> Shape {
        let mut shape = Shape([channels, frames, 1, 1, 1]);
        shape.0[5 - grid.len()..].copy_from_slice(grid);
        shape
    }

    /// The shape of biases and of flattened weights.
    pub fn vector(len: usize) -> Shape {
        Shape::SCALAR.with(CHANNEL, len)
    }

    pub fn with(mut self, axis: usize, len: usize) -> Shape {
        self[axis] = len;
        self
    }

    pub fn channels(self) -> usize {
        self[CHANNEL]
    }

    pub fn frames(self) -> usize {
        self[TIME]
    }

    pub fn grid(self) -> [usize; 3] {
        [self[2], self[3], self[4]]
    }

    /// Cells in one frame.
    pub fn cells(self) -> usize {
        self.grid().iter().product()
    }

    /// Cells in all frames: the length of one channel.
    pub fn positions(self) -> usize {
        self.frames() * self.cells()
    }

    /// Saturates, so that absurd shapes can be measured and refused.
    pub fn len(self) -> usize {
        self.0.iter().fold(1, |len, &axis| axis.saturating_mul(len))
    }

    /// The values before, along and after `axis`.
    pub fn around(self, axis: usize) -> [usize; 3] {
        [self.0[..axis].iter().product(), self[axis], self.0[axis + 1..].iter().product()]
    }

    /// The smallest shape that both broadcast to, given that they do.
    pub fn join(self, other: Shape) -> Shape {
        Shape(std::array::from_fn(|axis| self[axis].max(other[axis])))
    }
}

impl Index<usize> for Shape {
    type Output = usize;

    fn index(&self, axis: usize) -> &usize {
        &self.0[axis]
    }
}

impl IndexMut<usize> for Shape {
    fn index_mut(&mut self, axis: usize) -> &mut usize {
        &mut self.0[axis]
    }
}

/// `[8, 32x32]`, or `[8, 4t, 32x32]` with frames.
impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}", self.channels())?;
        if self.frames() > 1 {
            write!(f, ", {}t", self.frames())?;
        }
        if self.cells() > 1 {
            write!(f, ", {}", self.grid().iter().skip_while(|&&len| len == 1).join("x"))?;
        }
        write!(f, "]")
    }
}
