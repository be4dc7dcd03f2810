//! Step-size control, after Hairer, Nørsett and Wanner, Solving ODEs I, section II.4, with
//! torchdiffeq's constants so that imported models take the steps they were trained with.

use super::stages::{CHUNK, Stages, combine, weighted_sum};
use super::{Rate, Settings};
use crate::Result;

const SAFETY: f64 = 0.9;
const LEAST_GROWTH: f64 = 0.2;
const MOST_GROWTH: f64 = 10.0;
/// A step this near the end goes all the way, so that rounding in t leaves no sliver of a last step.
pub const SLACK: f64 = 1.0 + 1e-4;
/// For the same control on a GPU.
pub const CONSTANTS: [(&str, f64); 4] =
    [("SAFETY", SAFETY), ("LEAST_GROWTH", LEAST_GROWTH), ("MOST_GROWTH", MOST_GROWTH), ("SLACK", SLACK)];

/// The factor from this step's length to the next one's. A step within tolerance never shrinks it.
pub fn growth(error_ratio: f64, order: usize) -> f64 {
    if error_ratio.is_nan() {
        return LEAST_GROWTH;
    }
    let least = if error_ratio < 1.0 { 1.0 } else { LEAST_GROWTH };
    (SAFETY * error_ratio.powf(-1.0 / order as f64)).clamp(least, MOST_GROWTH)
}

/// The step's estimated error, as a multiple of the tolerance.
pub fn error_ratio(settings: &Settings, stages: &Stages, h: f64, u: &[f32]) -> f64 {
    scaled_rms(settings, h, settings.method.error, &stages.slopes, u, &stages.next)
}

/// A guess from the first slope and from how it changes over a short Euler step.
pub fn first_step(settings: &Settings, stages: &mut Stages, u: &[f32], rate: &mut impl Rate) -> Result<f64> {
    stages.slopes[1].copy_from_slice(u);
    let [slope, state] = [[1.0, 0.0], [0.0, 1.0]].map(|pick| scaled_rms(settings, 1.0, &pick, &stages.slopes, u, u));
    let probe = if state < 1e-5 || slope < 1e-5 { 1e-6 } else { (0.01 * state / slope).min(1.0) };
    combine(&mut stages.next, u, probe, &[1.0], &stages.slopes);
    rate(probe, &stages.next, &mut stages.slopes[1])?;
    let curvature = scaled_rms(settings, 1.0, &[-1.0, 1.0], &stages.slopes, u, u) / probe;
    let guess = (0.01 / slope.max(curvature)).powf(1.0 / settings.method.order as f64);
    Ok(guess.min(100.0 * probe))
}

/// The root mean square of `h Σ weights[i] slopes[i]`, each value over its tolerance.
fn scaled_rms(settings: &Settings, h: f64, weights: &[f64], slopes: &[Vec<f32>], before: &[f32], after: &[f32]) -> f64 {
    let (atol, rtol) = ((settings.atol as f32).max(f32::MIN_POSITIVE), settings.rtol as f32);
    let mut total = 0.0;
    for (index, (before, after)) in before.chunks(CHUNK).zip(after.chunks(CHUNK)).enumerate() {
        let mut ratios = [0.0; CHUNK];
        weighted_sum(&mut ratios[..before.len()], index * CHUNK, h, weights, slopes);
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
