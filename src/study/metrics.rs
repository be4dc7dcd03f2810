//! Errors of one field in one frame.

/// Keeps a field that is all zeros from dividing by zero.
pub const EPSILON: f64 = 1e-7;

pub fn mean_square_error(predicted: &[f32], truth: &[f32]) -> f64 {
    predicted.iter().zip(truth).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum::<f64>() / truth.len() as f64
}

pub fn rms(values: &[f32]) -> f64 {
    (crate::model::scaling::sum(values, |value| value * value) / values.len() as f64).sqrt()
}

/// The DISCO paper's: the error's root mean square over the truth's.
pub fn nrmse(predicted: &[f32], truth: &[f32]) -> f64 {
    mean_square_error(predicted, truth).sqrt() / (rms(truth) + EPSILON)
}

/// A metric's mean over the fields of a frame.
pub fn over_fields(metric: fn(&[f32], &[f32]) -> f64, predicted: &[f32], truth: &[f32], cells: usize) -> f64 {
    let each = predicted.chunks(cells).zip(truth.chunks(cells)).map(|(predicted, truth)| metric(predicted, truth));
    each.sum::<f64>() / (truth.len() / cells) as f64
}
