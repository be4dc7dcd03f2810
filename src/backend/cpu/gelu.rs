//! The tables of `gelu.h`: for each of 32 pieces of |x|, a cubic.

use std::f64::consts::{PI, SQRT_2, TAU};
use std::sync::LazyLock;

use itertools::Itertools;

use crate::backend::expr::float;

const PIECES: usize = 32;
const TERMS: usize = 4;
/// Pieces in a unit of |x|. The last is centred on 5.64, where the normal distribution's tail is under 1e-8.
const DENSITY: f64 = 5.5;

pub static DEFINITIONS: LazyLock<[(&str, String); 3]> = LazyLock::new(|| {
    let tail = |a: f64| 0.5 * libm::erfc(a / SQRT_2);
    let slope = |a: f64| 0.5 - tail(a) + a * libm::exp(-0.5 * a * a) / TAU.sqrt();
    [("PIECE_DENSITY", float(DENSITY as f32)), ("TAIL_PIECES", table(tail, 0.0)), ("SLOPE_PIECES", table(slope, 0.5))]
});

/// Coefficients by power, then by piece. The last piece is the function's `limit`.
fn table(function: impl Fn(f64) -> f64, limit: f64) -> String {
    let bounds = |piece: usize| [(piece as f64 - 0.5).max(0.0) / DENSITY, (piece as f64 + 0.5) / DENSITY];
    let cubics = (0..PIECES - 1).map(|piece| interpolate(&function, bounds(piece)));
    let cubics = cubics.chain([[limit, 0.0, 0.0, 0.0]]).collect_vec();
    (0..TERMS).flat_map(|power| cubics.iter().map(move |cubic| float(cubic[power] as f32))).join(", ")
}

/// The cubic through the Chebyshev points of an interval, by rising power.
fn interpolate(function: impl Fn(f64) -> f64, [from, to]: [f64; 2]) -> [f64; TERMS] {
    let point = |index: usize| 0.5 * (from + to + (to - from) * libm::cos((index as f64 + 0.5) * PI / TERMS as f64));
    let mut cubic = [0.0; TERMS];
    for own in 0..TERMS {
        let mut basis = [function(point(own)), 0.0, 0.0, 0.0];
        for root in (0..TERMS).filter(|&other| other != own).map(point) {
            let raised = |power: usize| power.checked_sub(1).map_or(0.0, |lower| basis[lower]);
            basis = std::array::from_fn(|power| (raised(power) - root * basis[power]) / (point(own) - root));
        }
        cubic = std::array::from_fn(|power| cubic[power] + basis[power]);
    }
    cubic
}
