//! What is done to a discovered operator before a rollout. These are plain records: `fit` does the work.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::Result;
use crate::base::values::Units;

/// What the keys of dictionaries start with, among a model's tensors.
pub const DICTIONARY: &str = "dictionary";
/// The most operators in a sum. A search always has so many, and gives those that it does not need a weight of 0.
pub const PARTS: usize = 4;

/// The θ of a sum of [`PARTS`]. Places that are left over repeat a part, since 0 times what is not
/// finite would spoil the sum.
pub fn joined(parts: &[&[f32]], weights: &[f64]) -> Vec<f32> {
    let weights = weights.iter().map(|&weight| weight as f32).pad_using(PARTS, |_| 0.0);
    parts.iter().cycle().take(PARTS).flat_map(|part| part.iter().copied()).chain(weights).collect()
}

/// Where that θ has its first `parts`, of `len` values each, and then their weights.
pub fn places_in_use(parts: usize, len: usize) -> impl Iterator<Item = usize> {
    (0..parts * len).chain(PARTS * len..PARTS * len + parts)
}

#[derive(Clone, Copy, Default)]
pub struct Adaptation {
    pub compose: bool,
    /// Steps.
    pub refine: usize,
    /// For descent, as a share of each slice's size.
    pub refine_rate: f64,
}

impl Adaptation {
    pub fn is_asked_for(self) -> bool {
        self.compose || self.refine > 0
    }
}

/// The context in which an operator of a dictionary was found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub file: String,
    pub trajectory: usize,
    /// Its first.
    pub frame: usize,
    /// Those that the data records.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub coefficients: BTreeMap<String, f64>,
}

/// The errors are those of a rollout through the frames that the search held back, as shares of that of standing still.
#[derive(Clone, Serialize)]
pub struct Composition {
    /// Indices into the dictionary.
    pub entries: Vec<usize>,
    pub held_back_frames: usize,
    pub error: f64,
    /// That of the operator which the model discovers, having seen those frames too.
    pub discovered_error: f64,
}

/// The errors are the held-out pair's, as shares of that of standing still.
#[derive(Clone, Copy, Serialize)]
pub struct Refinement {
    pub before: f64,
    pub after: f64,
    /// The steps that led to the θ that was kept: 0 if none helped.
    pub steps_kept: usize,
}

/// What came of adapting one context's operator.
#[derive(Clone, Serialize)]
pub struct Adapted {
    pub composition: Option<Composition>,
    /// None also if the operator is not finite on its own context.
    pub refinement: Option<Refinement>,
}

pub trait Adapter: Send + Sync {
    /// From the θ that was discovered in a context and works in `units`. A composition's θ is that of a sum of [`PARTS`].
    fn adapt(&self, context: &Context, units: &[Units], theta: &[f32]) -> Result<(Vec<f32>, Adapted)>;
}
