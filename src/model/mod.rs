//! The three networks joined into a model: its weights, its file, and its predictions. Knows no data layouts.

pub mod adaptation;
pub mod assessment;
pub mod backprop;
pub mod compiled;
mod context;
mod example;
pub mod fitting;
pub mod foreign;
pub mod formula;
pub mod frozen;
pub mod import;
pub mod job;
pub mod loss;
mod predictor;
pub mod provenance;
mod rollout;
mod scaling;
pub mod sensitivity;
mod session;
mod store;
mod system;
#[cfg(test)]
mod tests;

use rand::Rng;

pub use context::{Context, Upcoming, some_frames};
pub use example::{Conditioning, Example, Sample};
pub use frozen::Frozen;
pub use predictor::Predictor;
pub use provenance::History;
pub use rollout::Rollout;
pub use scaling::Scaler;
pub use session::Leg;
pub use store::{BEST, LATEST, PRETRAINED};
pub use system::{Clock, Constant, Field, System};

use crate::base::tensors::{Tensor, Tensors};
use crate::lang::{Part, Spec};
use crate::{Error, Result};
use adaptation::{Adaptation, DICTIONARY};
use provenance::ReadingRecord;

/// All that a prediction needs.
#[derive(Clone)]
pub struct Model {
    pub spec: Spec,
    pub systems: Vec<System>,
    /// By [`System::key`].
    pub weights: Tensors,
    /// None unless discoc trained it.
    pub history: Option<History>,
    /// Set if this is a discovered operator, with one system and no hypernetwork.
    pub frozen: Option<Frozen>,
    /// What a command has asked for. It is not stored.
    pub adaptation: Adaptation,
}

impl Model {
    pub fn untrained(spec: Spec, systems: Vec<System>) -> Model {
        Model { spec, systems, weights: Tensors::new(), history: None, frozen: None, adaptation: Adaptation::default() }
    }

    /// Each file that it was trained on.
    pub fn seen(&self) -> &[provenance::Seen] {
        self.history.as_ref().map_or(&[], |history| &history.data)
    }

    /// Each way that its data was read.
    pub fn readings(&self) -> Vec<ReadingRecord> {
        self.systems.iter().flat_map(|system| system.readings.clone()).collect()
    }

    pub fn is_general(&self) -> bool {
        self.systems.iter().any(|system| system.is_general)
    }

    /// Their θ suit only the weights that they were found with.
    pub fn forget_dictionaries(&mut self) {
        self.systems.iter_mut().for_each(|system| system.dictionary.clear());
        self.weights.retain(|key, _| !key.starts_with(DICTIONARY));
    }

    /// Gives initial values to each weight that `predictor` needs and the model lacks.
    pub fn initialise(&mut self, predictor: &Predictor, random: &mut impl Rng) {
        for (key, weight) in predictor.all_declared() {
            let initial = || Tensor { shape: weight.shape.clone(), values: weight.initial_values(random) };
            self.weights.entry(key.clone()).or_insert_with(initial);
        }
    }

    /// Gives the weights that `predictor` needs and the model lacks the values that `donor` has, where the shapes agree.
    pub fn inherit(&mut self, predictor: &Predictor, donor: &System) {
        for part in Part::ALL {
            for (key, weight) in &predictor.declared[part] {
                let theirs = self.weights.get(&donor.key(part, weight)).filter(|theirs| theirs.shape == weight.shape);
                if let Some(theirs) = theirs.filter(|_| !self.weights.contains_key(key)).cloned() {
                    self.weights.insert(key.clone(), theirs);
                }
            }
        }
    }

    /// The same weights under another spec, which must leave none of them unused.
    pub fn with_spec(self, spec: Spec) -> Result<Model> {
        for system in &self.systems {
            let old = system.keys(&self.spec)?;
            let new = system.keys(&spec)?;
            if let Some(unused) = old.difference(&new).next() {
                return Err(Error::Invalid(format!("the weights do not fit the spec: it has no use for `{unused}`")));
            }
        }
        Ok(Model { spec, ..self })
    }

    pub fn checksum(&self) -> u32 {
        self.weights.values().fold(0, |sum, tensor| crc32c::crc32c_append(sum, bytemuck::cast_slice(&tensor.values)))
    }

    /// The values of a weight that a network declares.
    pub fn values(&self, key: &str, shape: &[usize]) -> Result<&[f32]> {
        let misfit = |found: String| {
            Error::Invalid(format!(
                "the weights do not fit the spec: the first that differs is `{key}`, which needs shape {shape:?} but {found}"
            ))
        };
        match self.weights.get(key) {
            Some(tensor) if tensor.shape == shape => Ok(&tensor.values),
            Some(tensor) => Err(misfit(format!("has {:?}", tensor.shape))),
            None => Err(misfit("is not in the model".into())),
        }
    }
}
