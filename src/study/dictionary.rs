//! Chooses a few of the operators that a model discovers in its data, to compose others from.
//!
//! The contexts are clustered by their θ, so that each kind of physics has a place, and each cluster gives the θ that
//! predicts its own next frame best.

use itertools::{Itertools, izip};
use nalgebra::{DMatrix, DVector};

use super::windows::{View, Window};
use crate::Result;
use crate::base::metrics::mean_square_error;
use crate::base::tensors::{Tensor, Tensors};
use crate::base::values::{equal_parts, is_finite};
use crate::model::adaptation::Entry;
use crate::model::{Model, Predictor, System};

/// The least and the most entries. Between those, they hold up to `VALUES`.
const SIZES: [usize; 2] = [8, 32];
const VALUES: usize = 1 << 20;
/// So many of θ's values, from all through it, stand for it in distances.
const COMPARED_VALUES: usize = 4096;
const LLOYD_ROUNDS: usize = 8;

#[derive(Default)]
pub struct Dictionary {
    pub entries: Vec<Entry>,
    thetas: Vec<f32>,
}

struct Candidate {
    window: Window,
    /// The squared error of the next frame, over that of standing still.
    error: f64,
    theta: Vec<f32>,
}

impl Dictionary {
    /// `weights` are those of the system's model.
    pub fn give_to(self, system: &mut System, weights: &mut Tensors) {
        if let Some(len) = self.thetas.len().checked_div(self.entries.len()) {
            let tensor = Tensor { shape: vec![self.entries.len(), len], values: self.thetas };
            weights.insert(system.dictionary_key(), tensor);
            system.dictionary = self.entries;
        }
    }
}

/// It is empty for a model whose operators cannot be added.
pub fn gather(model: &Model, predictor: &Predictor, view: View, windows: &[Window]) -> Result<Dictionary> {
    if predictor.theta_len == 0 || predictor.has_hidden_fields {
        return Ok(Dictionary::default());
    }
    let candidates = candidates(model, predictor, view, windows)?;
    let size = (VALUES / predictor.theta_len).clamp(SIZES[0], SIZES[1]);
    let members = izip!(clusters(&candidates, size), &candidates).into_grouping_map();
    let chosen =
        members.min_by(|_, a, b| a.error.total_cmp(&b.error)).into_iter().sorted_by_key(|(cluster, _)| *cluster);
    let mut dictionary = Dictionary::default();
    for (_, Candidate { window, theta, .. }) in chosen {
        let data = &view.set.files[window.trajectory.file];
        dictionary.thetas.extend(theta);
        dictionary.entries.push(Entry {
            file: data.path().display().to_string(),
            trajectory: data.number(window.trajectory.index),
            frame: data.stored_frame(window.start),
            coefficients: data.coefficients(window.trajectory.index)?.into_iter().collect(),
        });
    }
    Ok(dictionary)
}

fn candidates(model: &Model, predictor: &Predictor, view: View, windows: &[Window]) -> Result<Vec<Candidate>> {
    let mut rollout = predictor.rollout(model)?;
    let mut candidates = vec![];
    for batch in windows.chunks(predictor.batch_len()) {
        let contexts = view.contexts(predictor, batch)?;
        let last_frames = contexts.iter().map(|context| predictor.scaler.last_frame(&context.frames)).collect_vec();
        rollout.start(contexts, Some(false));
        let (frames, _) = rollout.advance(&view.all_upcoming(predictor, batch, 1)?)?;
        for (&window, guess, last, theta) in
            izip!(batch, frames, last_frames, equal_parts(&rollout.thetas()?, batch.len()))
        {
            let truth = view.read(window.trajectory, window.start + predictor.context, 1)?;
            let error = mean_square_error(&guess, &truth) / mean_square_error(&last, &truth);
            if error.is_finite() && is_finite(theta) {
                candidates.push(Candidate { window, error, theta: theta.into() });
            }
        }
    }
    Ok(candidates)
}

/// Each candidate's, by Lloyd's method from centres that are each the farthest from those before.
fn clusters(candidates: &[Candidate], most: usize) -> Vec<usize> {
    let Some(first) = candidates.first() else { return vec![] };
    let step = first.theta.len().div_ceil(COMPARED_VALUES);
    let point = |own: &Candidate| DVector::from_vec(own.theta.iter().copied().step_by(step).collect());
    let points = candidates.iter().map(point).collect_vec();
    let nearest = |centres: &[DVector<f32>]| {
        let distances = |point| centres.iter().map(move |centre| centre.metric_distance(point)).enumerate();
        points.iter().filter_map(|point| distances(point).min_by(|a, b| a.1.total_cmp(&b.1))).collect_vec()
    };
    let mut centres = vec![points[0].clone()];
    while centres.len() < most.min(points.len()) {
        let farthest = nearest(&centres).iter().position_max_by(|a, b| a.1.total_cmp(&b.1));
        centres.extend(farthest.map(|index| points[index].clone()));
    }
    for _ in 0..LLOYD_ROUNDS {
        let members = izip!(nearest(&centres), points.iter().cloned()).map(|((cluster, _), point)| (cluster, point));
        for (cluster, members) in members.into_group_map() {
            centres[cluster] = DMatrix::from_columns(&members).column_mean();
        }
    }
    nearest(&centres).into_iter().map(|(cluster, _)| cluster).collect()
}
