//! The arithmetic of solvers and optimizers, on slices.

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::Cpu;
use crate::Result;
use crate::backend::control::Policy;
use crate::backend::elementwise::{Elementwise, MAX_ARRAYS, MAX_NUMBERS, Segment};
use crate::backend::{Term, misfit};

/// Values handled at a time, so that a sum of several terms is formed in the nearest cache.
const CHUNK: usize = 512;
/// Values in one thread's piece of work. It is fixed, so sums do not depend on the threads.
pub const PIECE: usize = 16 << 10;

/// `to = from + h Σ weight · term`. The small terms are summed first, so `from` is rounded once.
pub fn combine(to: &mut [f32], from: Option<&[f32]>, h: f64, terms: &[Term<Cpu>]) {
    match (from, terms) {
        (Some(from), []) => to.copy_from_slice(&from[..to.len()]),
        // Every step of an exponential integrator is this.
        (Some(from), &[(weight, term)]) if weight != 0.0 => {
            let factor = (h * weight) as f32;
            izip!(to, from, term).for_each(|(to, from, term)| *to = factor * term + from);
        }
        _ => {
            for (start, to) in (0..).step_by(CHUNK).zip(to.chunks_mut(CHUNK)) {
                weighted_sum(to, start, h, terms);
                from.inspect(|from| add(to, 1.0, &from[start..]));
            }
        }
    }
}

pub fn add(to: &mut [f32], factor: f32, values: &[f32]) {
    to.iter_mut().zip(values).for_each(|(to, value)| *to += factor * value);
}

fn weighted_sum(to: &mut [f32], start: usize, h: f64, terms: &[Term<Cpu>]) {
    to.fill(0.0);
    for (weight, term) in terms.iter().filter(|(weight, _)| *weight != 0.0) {
        add(to, (h * weight) as f32, &term[start..]);
    }
}

/// The root mean square of `h Σ weight · term`, each value over its tolerance.
pub fn scaled_norm(policy: &Policy, h: f64, terms: &[Term<Cpu>], before: &[f32], after: &[f32]) -> f64 {
    let [atol, rtol] = [policy.atol, policy.rtol].map(|tolerance| tolerance as f32);
    let mut total = 0.0;
    for (index, (before, after)) in before.chunks(CHUNK).zip(after.chunks(CHUNK)).enumerate() {
        let mut ratios = [0.0; CHUNK];
        weighted_sum(&mut ratios[..before.len()], index * CHUNK, h, terms);
        for ((ratio, before), after) in ratios.iter_mut().zip(before).zip(after) {
            *ratio /= atol + rtol * before.abs().max(after.abs());
        }
        let mut lanes = [0.0f32; 16];
        for ratios in ratios.chunks_exact(16) {
            lanes.iter_mut().zip(ratios).for_each(|(lane, ratio)| *lane += ratio * ratio);
        }
        total += f64::from(lanes.iter().sum::<f32>());
    }
    (total / before.len() as f64).sqrt()
}

pub fn update<R: Elementwise>(mut segments: Vec<Segment<Cpu>>, mut arrays: Vec<&mut [f32]>) -> Result<()> {
    let mut pieces = vec![];
    let mut reached = 0;
    for Segment { values, offset, numbers } in &mut segments {
        let gap = offset.checked_sub(reached).ok_or_else(misfit)?;
        reached = *offset + values.len();
        arrays.iter_mut().for_each(|rest| _ = rest.split_off_mut(..gap));
        for own in values.chunks_mut(PIECE) {
            let len = own.len();
            let parts = std::iter::once(own)
                .chain(arrays.iter_mut().filter_map(|rest| rest.split_off_mut(..len)))
                .collect_vec();
            if parts.len() != R::ARRAYS || numbers.len() != R::NUMBERS {
                return Err(misfit());
            }
            pieces.push((parts, &numbers[..]));
        }
    }
    pieces.into_par_iter().for_each(|(mut parts, numbers)| apply::<R>(&mut parts, numbers));
    Ok(())
}

/// The loop vectorises only while its bounds are known here, and the numbers are copies that no store can change.
#[inline(never)]
fn apply<R: Elementwise>(arrays: &mut [&mut [f32]], numbers: &[f32]) {
    let numbers: [f32; MAX_NUMBERS] = std::array::from_fn(|index| numbers.get(index).copied().unwrap_or(0.0));
    let arrays = &mut arrays[..R::ARRAYS];
    let len = arrays[0].len();
    assert!(arrays.iter().all(|array| array.len() == len));
    for index in 0..len {
        let mut values = [0.0; MAX_ARRAYS];
        values.iter_mut().zip(&*arrays).for_each(|(value, array)| *value = array[index]);
        R::apply(&mut values[..R::ARRAYS], &numbers[..R::NUMBERS]);
        arrays.iter_mut().zip(values).for_each(|(array, value)| array[index] = value);
    }
}
