//! The operator, as the library's users have it.

use itertools::{Itertools, izip};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::Runtime;
use crate::base::domain::Domain;
use crate::base::tensors::Tensor;
use crate::base::text::suggest;
use crate::base::values::equal_parts;
use crate::config::Adjoint;
use crate::graph::weights::{Layout, Slice, Weight};
use crate::lang::{OperatorNetwork, Spec};
use crate::model::job::{Job, Operands, Outputs, Runner, runner};
use crate::solver::{Interval, Steps};
use crate::{Error, Result};

/// A spec's operator, compiled for one [`Domain`].
///
/// A state is `[field, grid..]`, row-major, with any hidden fields last. A batch is states end to end, with one θ for each or
/// one for all. A sample's result never depends on its batch or on the number of threads.
pub struct Operator {
    pub(super) runner: Box<dyn Runner>,
    pub(super) domain: Domain,
    /// With any hidden fields.
    pub(super) state_len: usize,
    pub(super) layout: Layout,
    pub(super) declared: Vec<Weight>,
    learned: Vec<Option<Vec<f32>>>,
    constants: Vec<f32>,
}

/// The gradients of `cotangent · result`, for each sample of a batch, end to end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gradients {
    /// With respect to the state.
    pub u: Vec<f32>,
    /// With respect to θ. Each sample has its own, even if all were given one θ.
    pub theta: Vec<f32>,
    /// With respect to each learned weight, by its name. The batch is the first axis.
    pub learned: Vec<(String, Tensor)>,
}

impl Spec {
    /// Builds the operator's kernels for the CPU, or finds them in the cache.
    pub fn compile(&self, domain: &Domain) -> Result<Operator> {
        Runtime::default().operator(self, domain)
    }
}

impl Runtime<'_> {
    /// As [`Spec::compile`], for this runtime's device.
    pub fn operator(&self, spec: &Spec, domain: &Domain) -> Result<Operator> {
        let OperatorNetwork { network, layout, .. } = spec.operator(domain)?;
        Ok(Operator {
            runner: runner(&self.device, spec, domain)?,
            domain: domain.clone(),
            state_len: network.output().len(),
            learned: vec![None; network.weights.len()],
            declared: network.weights,
            constants: vec![],
            layout,
        })
    }
}

impl Operator {
    /// The slices of θ, in order.
    ///
    /// ```
    /// use discoc::{Boundary, Domain, Spec};
    ///
    /// let spec = Spec::parse("tiny", "operator(u) { u |> conv(4) as lift |> conv(fields) }")?;
    /// let operator = spec.compile(&Domain::new(&[8, 8], 2, &[Boundary::Periodic])?)?;
    /// let lift = &operator.layout()[0];
    /// assert_eq!((lift.name(), lift.shape(), lift.range()), ("lift", &[4, 2, 3, 3][..], 0..72));
    /// assert_eq!(operator.random_theta(0).len(), operator.theta_len());
    /// # Ok::<(), discoc::Error>(())
    /// ```
    pub fn layout(&self) -> &[Slice] {
        &self.layout.0
    }

    /// The number of values in θ.
    pub fn theta_len(&self) -> usize {
        self.layout.len()
    }

    /// A θ with each weight uniform within 1/sqrt(fan-in).
    pub fn random_theta(&self, seed: u64) -> Vec<f32> {
        self.layout.random_theta(seed)
    }

    /// That of a state: `[field, grid..]`.
    pub fn state_shape(&self) -> Vec<usize> {
        [&[self.state_len / self.domain.cells()], &self.domain.grid[..]].concat()
    }

    /// That of a sample's constant fields: `[constant field, grid..]`.
    pub fn constants_shape(&self) -> Vec<usize> {
        [&[self.domain.constants], &self.domain.grid[..]].concat()
    }

    /// Each layer that the spec marks `weights: learned`, with values that training could start from.
    pub fn initial_learned(&self, seed: u64) -> Vec<(String, Tensor)> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let initial = |weight: &Weight| {
            (weight.name.clone(), Tensor { shape: weight.shape.clone(), values: weight.initial_values(&mut random) })
        };
        self.declared.iter().map(initial).collect()
    }

    /// Gives the values of a layer that the spec marks `weights: learned`.
    ///
    /// ```
    /// use discoc::{Boundary, Domain, disco};
    ///
    /// let spec = disco! { operator(u) { weight(1, weights: learned) as gain * u } }?;
    /// let mut operator = spec.compile(&Domain::new(&[2], 1, &[Boundary::Wall])?)?;
    /// assert!(operator.rate(&[], &[1.0, 2.0]).is_err());
    /// operator.set_learned("gain", &[3.0])?;
    /// assert_eq!(operator.rate(&[], &[1.0, 2.0])?, [3.0, 6.0]);
    /// # Ok::<(), discoc::Error>(())
    /// ```
    pub fn set_learned(&mut self, name: &str, values: &[f32]) -> Result<()> {
        let declared = &self.declared;
        let Some((index, weight)) = declared.iter().find_position(|weight| weight.name == name) else {
            let hint = suggest(name, declared.iter().map(|weight| &*weight.name));
            return Err(Error::Invalid(format!("the operator has no learned weights `{name}`: {hint}")));
        };
        if values.len() != weight.len() {
            return Err(Error::Invalid(format!(
                "`{name}` has shape {:?}, but {} values are given",
                weight.shape,
                values.len()
            )));
        }
        self.learned[index] = Some(values.to_vec());
        Ok(())
    }

    /// Gives the domain's constant fields, as `[constant field, grid..]`: for each sample of a batch, or once for all.
    pub fn set_constants(&mut self, values: &[f32]) -> Result<()> {
        let len = self.domain.constants_len();
        if !values.len().is_multiple_of(len) {
            return Err(Error::Invalid(format!(
                "a sample's constant fields have {len} values, but {} are given",
                values.len()
            )));
        }
        self.constants = values.to_vec();
        Ok(())
    }

    /// du/dt at t = 0, for a batch of states.
    pub fn rate(&self, theta: &[f32], u: &[f32]) -> Result<Vec<f32>> {
        Ok(self.run(Job::Rate, theta, u, &[])?.values)
    }

    /// Advances a batch of states from t = 0 to 1, with the spec's solver.
    pub fn step(&self, theta: &[f32], u: &mut [f32]) -> Result<Vec<Steps>> {
        let Outputs { values, steps, .. } = self.run(Job::Step(Interval::FRAME), theta, u, &[])?;
        u.copy_from_slice(&values);
        Ok(steps)
    }

    /// Pulls a cotangent, which has the shape of `u`, back through [`Operator::rate`].
    ///
    /// ```
    /// use discoc::{Boundary, Domain, disco};
    ///
    /// let operator = disco! { operator(u) { weight(1) * u * u } }?.compile(&Domain::new(&[2], 1, &[Boundary::Wall])?)?;
    /// let gradients = operator.rate_gradients(&[0.5], &[1.0, 3.0], &[1.0, 1.0])?;
    /// assert_eq!((gradients.u, gradients.theta), (vec![1.0, 3.0], vec![10.0]));
    /// # Ok::<(), discoc::Error>(())
    /// ```
    pub fn rate_gradients(&self, theta: &[f32], u: &[f32], cotangent: &[f32]) -> Result<Gradients> {
        self.gradients(Job::RateGradients, theta, u, cotangent)
    }

    /// Pulls a cotangent, which has the shape of `u`, back through [`Operator::step`].
    pub fn step_gradients(&self, theta: &[f32], u: &[f32], cotangent: &[f32], adjoint: Adjoint) -> Result<Gradients> {
        self.gradients(Job::StepGradients(adjoint), theta, u, cotangent)
    }

    fn gradients(&self, job: Job, theta: &[f32], u: &[f32], cotangent: &[f32]) -> Result<Gradients> {
        if cotangent.len() != u.len() {
            return Err(Error::Invalid(format!("the cotangent has {} values, but u has {}", cotangent.len(), u.len())));
        }
        let Outputs { values, sums, .. } = self.run(job, theta, u, cotangent)?;
        let batch = u.len() / self.state_len;
        let mut end = 0;
        let mut take = |len: usize| {
            end += len;
            equal_parts(&sums, batch).map(|sums| &sums[end - len..end]).collect_vec().concat()
        };
        let theta = take(self.theta_len());
        let learned = self.declared.iter().map(|weight| {
            (weight.name.clone(), Tensor { shape: [&[batch], &weight.shape[..]].concat(), values: take(weight.len()) })
        });
        Ok(Gradients { u: values, theta, learned: learned.collect() })
    }

    pub(super) fn samples_in(&self, len: usize) -> Result<usize> {
        let state_len = self.state_len;
        if !len.is_multiple_of(state_len) {
            return Err(Error::Invalid(format!("u has {len} values, which is no multiple of a state's {state_len}")));
        }
        Ok(len / state_len)
    }

    fn run(&self, job: Job, theta: &[f32], u: &[f32], cotangent: &[f32]) -> Result<Outputs> {
        let missing = |weight: &Weight| {
            Error::Invalid(format!("the operator needs learned weights `{}` of shape {:?}", weight.name, weight.shape))
        };
        let learned = izip!(&self.learned, &self.declared)
            .map(|(values, weight)| values.as_deref().ok_or_else(|| missing(weight)));
        let learned: Vec<_> = learned.try_collect()?;
        let state_len = self.state_len;
        let batch = self.samples_in(u.len())?;
        let thetas = rows(theta, self.theta_len(), batch).ok_or_else(|| {
            let each = if batch > 0 && theta.len().is_multiple_of(batch) { theta.len() / batch } else { theta.len() };
            Error::Invalid(self.layout.misfit(each).unwrap_or_default())
        })?;
        let constants = rows(&self.constants, self.domain.constants_len(), batch).ok_or_else(|| {
            Error::Invalid(
                "the operator needs constant fields, for each sample or once for all: see `set_constants`".into(),
            )
        })?;
        let samples = izip!(u.chunks(state_len), thetas, constants, equal_parts(cotangent, batch))
            .map(|(state, theta, constants, cotangent)| Operands { state, theta, constants, cotangent, forcing: &[] });
        self.runner.run(job, &samples.collect_vec(), &learned)
    }
}

/// Each sample's, if `values` has `len` for each or for all.
fn rows(values: &[f32], len: usize, batch: usize) -> Option<Vec<&[f32]>> {
    if values.len() == len {
        return Some(vec![values; batch]);
    }
    (batch > 0 && values.len() == batch * len).then(|| values.chunks(len).collect())
}
