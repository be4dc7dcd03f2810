//! What comes of a sample in training, and how that is read back from a device.

use itertools::{Itertools, izip};

use super::compiled::{among_batches, rows_of};
use super::loss::totals;
use crate::Result;
use crate::backend::Backend;
use crate::solver::Steps;
use crate::solver::adjoint::Solves;

#[derive(Clone, Default)]
pub struct Assessment {
    pub loss: f64,
    pub steps: Steps,
    /// That of a model with `next`.
    pub prediction: Option<Vec<f32>>,
    /// That of its conditioning, if this is a code or θ.
    pub gradient: Option<Vec<f32>>,
}

/// Waits for the device, and gives each sample's. So it is best called once all other work is under way.
pub type Assessing = Box<dyn FnOnce() -> Result<Vec<Assessment>> + Send>;

/// A batch's assessments, on the device.
pub(super) struct Unread<B: Backend> {
    pub solves: Solves<B>,
    /// For each frame: the errors, and each sample's weights for them.
    pub errors: Vec<(B::Buffer, Vec<Vec<f32>>)>,
    pub prediction: Option<B::Buffer>,
    /// With the length of the conditioning, whose gradient each row starts with.
    pub gradient: Option<(B::Buffer, usize)>,
}

impl<B: Backend> Unread<B> {
    pub fn all(backend: B, batches: Vec<Self>) -> Assessing {
        Box::new(move || {
            let read =
                |(index, own): (usize, Self)| own.read(&backend).map_err(|fault| among_batches::<B>(index, fault));
            batches.into_iter().enumerate().map(read).flatten_ok().collect()
        })
    }

    fn read(self, backend: &B) -> Result<Vec<Assessment>> {
        let mut all = self
            .solves
            .steps(backend)?
            .into_iter()
            .map(|steps| Assessment { steps, ..Assessment::default() })
            .collect_vec();
        let samples = all.len();
        for (errors, weights) in &self.errors {
            izip!(&mut all, totals(backend, errors, weights)?).for_each(|(own, loss)| own.loss += loss);
        }
        if let Some(prediction) = self.prediction {
            izip!(&mut all, rows_of(backend, prediction, samples)?).for_each(|(own, row)| own.prediction = Some(row));
        }
        if let Some((gradient, len)) = self.gradient {
            izip!(&mut all, rows_of(backend, gradient, samples)?)
                .for_each(|(own, row)| own.gradient = Some(row[..len].into()));
        }
        Ok(all)
    }
}
