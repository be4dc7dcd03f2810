//! Rearrangements of a tensor's values: its axes are split into factors, which are rolled, reordered and merged.

use std::cmp::Reverse;

use itertools::Itertools;

use super::shape::{CHANNEL, Shape};

/// One digit of a position along an axis, both in the input and in the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Factor {
    pub len: usize,
    /// In the input, and then in the result.
    pub places: [Place; 2],
    /// The input's digit is the result's plus this, modulo `len`.
    pub shift: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub axis: usize,
    /// The positions along that axis from one value of the digit to the next.
    pub step: usize,
}

/// Its factors make up each axis of the input, and each axis of the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rearrangement {
    pub factors: Vec<Factor>,
}

impl Rearrangement {
    /// That which leaves a tensor of this shape as it is.
    pub fn of(shape: Shape) -> Rearrangement {
        let whole = |axis| Factor { len: shape[axis], places: [Place { axis, step: 1 }; 2], shift: 0 };
        Rearrangement { factors: (0..5).filter(|&axis| shape[axis] > 1).map(whole).collect() }
    }

    /// Moves each value `by` positions ahead along `axis`, and those that pass the end to the start.
    pub fn roll(shape: Shape, axis: usize, by: i64) -> Rearrangement {
        let mut rolled = Rearrangement::of(shape);
        for factor in rolled.factors.iter_mut().filter(|factor| factor.places[0].axis == axis) {
            factor.shift = (factor.len - by.rem_euclid(factor.len as i64) as usize) % factor.len;
        }
        rolled
    }

    /// Makes a vector of a tensor, with the channels of each position side by side.
    pub fn channels_last(shape: Shape) -> Rearrangement {
        let mut vector = Rearrangement::of(shape);
        for Factor { places: [input, result], .. } in &mut vector.factors {
            let step = if input.axis == CHANNEL { 1 } else { shape.channels() * shape.around(input.axis)[2] };
            *result = Place { axis: CHANNEL, step };
        }
        vector
    }

    /// Takes each run of `size` neighbours from one axis, and makes them neighbours along another.
    /// `size` must divide the first, and nothing may have been moved to that before.
    pub fn moving(mut self, from: usize, to: usize, size: usize) -> Rearrangement {
        let is_source = |factor: &Factor| factor.places[1].axis == from;
        let Some(source) = self.factors.iter().position(is_source).filter(|_| size > 1) else { return self };
        let rest = &mut self.factors[source];
        let run = Factor { len: size, places: [rest.places[0], Place { axis: to, step: 1 }], shift: 0 };
        rest.len /= size;
        rest.places[0].step *= size;
        self.factors.retain(|factor| factor.len > 1);
        for factor in self.factors.iter_mut().filter(|factor| factor.places[1].axis == to) {
            factor.places[1].step *= size;
        }
        self.factors.push(run);
        self
    }

    /// It is also the transpose.
    pub fn inverse(&self) -> Rearrangement {
        let undone = |&Factor { len, places: [input, result], shift }: &Factor| Factor {
            len,
            places: [result, input],
            shift: (len - shift) % len,
        };
        Rearrangement { factors: self.factors.iter().map(undone).collect() }
    }

    /// Of the input, and of the result.
    pub fn shapes(&self) -> [Shape; 2] {
        [0, 1].map(|side| {
            let mut shape = Shape::SCALAR;
            self.factors.iter().for_each(|factor| shape[factor.places[side].axis] *= factor.len);
            shape
        })
    }

    /// The factors as the input (0) or the result (1) stores them, the slowest first.
    pub fn in_order(&self, side: usize) -> Vec<Factor> {
        let place = |factor: &Factor| (factor.places[side].axis, Reverse(factor.places[side].step));
        self.factors.iter().copied().sorted_by_key(place).collect()
    }
}
