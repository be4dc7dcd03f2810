//! A discovered operator as a thing of its own: one fixed function of the physical state.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::adaptation::{Adapted, Entry, places_in_use};
use super::{Context, Model, Part, Predictor, System};
use crate::backend::control::{Interval, SLACK};
use crate::base::domain::Domain;
use crate::base::tensors::Tensor;
use crate::base::time::TimeUnit;
use crate::base::values::Units;
use crate::base::values::is_finite;

use crate::graph::weights::Slice;
use crate::lang::Spec;
use crate::{Error, Result};

/// What the keys of θ's slices start with, among a model's tensors.
pub const THETA: &str = "theta";
/// The key of the constant fields that it was found with, in physical units.
pub const CONSTANTS: &str = "constants";
/// The key of the mask that it was found with: 1 in the domain, and 0 outside.
pub const MASK: &str = "mask";
/// The key of a fitted equation's uncertainty: a matrix that gives θ's covariance when it is multiplied by its transpose.
pub const SPREAD: &str = "spread";

/// Where it was found.
#[derive(Clone, Serialize, Deserialize)]
pub struct Frozen {
    pub axes: Vec<String>,
    pub grid: Vec<usize>,
    pub spacing: Vec<f64>,
    /// The time that its rates are per: in stored frames, if the data had no times.
    pub time_step: f64,
    pub has_times: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_unit: Option<TimeUnit>,
    pub file: String,
    pub trajectory: usize,
    /// The first and the last of the context, as the file counts them.
    pub frames: [usize; 2],
    /// If it is a sum, where each of its parts came from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Entry>,
}

const AXIS_LETTERS: [&str; 3] = ["x", "y", "z"];

/// `speed_y` is `speed` and the second axis.
pub fn named_axis(name: &str) -> Option<(&str, usize)> {
    let (stem, letter) = name.rsplit_once('_')?;
    Some((stem, AXIS_LETTERS.iter().position(|own| *own == letter)?))
}

/// The intervals that cover `length` frames from `start`. Each lies within one frame, from whose start it is counted,
/// because the operator's `t` starts again there.
pub fn intervals(start: f64, length: f64) -> impl Iterator<Item = Interval> {
    let end = start + length;
    let slack = (SLACK - 1.0) * length.min(1.0);
    let mut reached = start;
    std::iter::from_fn(move || {
        let from = reached;
        let frame = (from + slack).floor();
        reached = if frame + 1.0 + slack < end { frame + 1.0 } else { end };
        (from < end).then_some(Interval { start: from - frame, end: reached - frame })
    })
}

impl Model {
    /// The operator that this model discovers in `context`, and what came of adapting it.
    pub fn discover(
        &self,
        predictor: &Predictor,
        system: &System,
        context: &Context,
        mut origin: Frozen,
    ) -> Result<(Model, Option<Adapted>)> {
        if self.frozen.is_some() {
            return Err(Error::Invalid(
                "this is a discovered operator already: give the model that it came from".into(),
            ));
        }
        self.spec.operator(&predictor.domain)?;
        let mut rollout = predictor.rollout(self)?;
        let units: Vec<Units> = rollout.discover(std::slice::from_ref(context))?.concat();
        let mut theta = predictor.adapt(context, &units, &rollout.thetas()?)?;
        let adapted = predictor.take_adapted().pop();
        if let Some(composition) = adapted.as_ref().and_then(|own| own.composition.as_ref()) {
            let parts = composition.entries.len();
            if parts == 0 {
                let cause = "no sum of the dictionary's operators explains this context better than standing still";
                return Err(Error::Invalid(format!("{cause}: leave out --compose, or give --dictionary other data")));
            }
            theta = places_in_use(parts, predictor.theta_len).map(|place| theta[place]).collect();
            origin.parts = composition.entries.iter().map(|&entry| system.dictionary[entry].clone()).collect();
        }
        let spec = self.spec.frozen().sum_of(origin.parts.len());
        let mut system = System { statistics: units, clock: None, dictionary: vec![], ..system.clone() };
        system.constants.iter_mut().zip(&predictor.scaler.constants).for_each(|(own, units)| own.scale = units.scale);
        system.inputs.iter_mut().zip(&predictor.scaler.inputs).for_each(|(own, units)| own.scale = units.scale);
        let mut operator = Model { frozen: Some(origin), ..Model::untrained(spec, vec![system]) };
        let learned =
            predictor.declared[Part::Operator].iter().map(|(key, _)| (key.clone(), self.weights[key].clone()));
        operator.weights.extend(learned);
        operator.keep_surroundings(&predictor.domain, context);
        operator.set_theta(&theta)?;
        Ok((operator, adapted))
    }

    /// Stores the constant fields and the mask of the context that it was found in.
    pub fn keep_surroundings(&mut self, domain: &Domain, context: &Context) {
        if !context.constants.is_empty() {
            let shape = [&[domain.constants], &domain.grid[..]].concat();
            self.weights.insert(CONSTANTS.into(), Tensor { shape, values: context.constants.clone() });
        }
        if domain.is_masked {
            let values = context.frames[..domain.cells()].iter().map(|value| f32::from(!value.is_nan()));
            self.weights.insert(MASK.into(), Tensor { shape: domain.grid.clone(), values: values.collect() });
        }
    }

    /// On a grid of the user's choice. Its cells and time step stay those that it was found with.
    pub fn frozen_domain(&self, grid: Option<&[usize]>) -> Result<Domain> {
        let (Some(frozen), [system]) = (&self.frozen, &self.systems[..]) else {
            return Err(Error::Invalid(
                "this is a model, not an operator: make one from it with `discoc discover`".into(),
            ));
        };
        if grid.is_some_and(|grid| grid.len() != system.rank()) {
            return Err(Error::Invalid(format!(
                "this operator is {}D: it was found on {}",
                system.rank(),
                frozen.grid.iter().join("x")
            )));
        }
        system.domain(grid.unwrap_or(&frozen.grid))?.with_steps(&frozen.spacing, frozen.time_step)
    }

    /// What to call a slice of θ on data with these `axes`. The shipped specs end names in `_x`, `_y` and `_z` for the
    /// first, second and third axis, which data may have in another order.
    pub fn slice_label(&self, name: &str, axes: &[&str]) -> String {
        let is_reordered = axes.iter().sorted().eq(&AXIS_LETTERS[..axes.len().min(3)]);
        match named_axis(name).filter(|_| is_reordered && Spec::ships(self.spec.name().trim_end_matches(".disco"))) {
            Some((stem, axis)) if axis < axes.len() => format!("{stem}_{}", axes[axis]),
            _ => name.into(),
        }
    }

    /// Each with its key.
    pub fn theta_slices(&self, domain: &Domain) -> Result<Vec<(String, Slice)>> {
        let slices = self.spec.operator(domain)?.layout.0.into_iter();
        Ok(slices.map(|slice| (format!("{THETA}.{}", slice.name), slice)).collect())
    }

    /// A frozen operator's.
    pub fn theta(&self, domain: &Domain) -> Result<Vec<f32>> {
        let slices = self.theta_slices(domain)?;
        let values =
            slices.iter().map(|(key, slice)| self.values(key, &slice.shape).map(|values| values.iter().copied()));
        values.flatten_ok().collect()
    }

    pub fn set_theta(&mut self, theta: &[f32]) -> Result<()> {
        if !is_finite(theta) {
            return Err(Error::Invalid("the θ of this context is not finite".into()));
        }
        for (key, slice) in self.theta_slices(&self.frozen_domain(None)?)? {
            self.weights.insert(key, Tensor { values: theta[slice.range()].into(), shape: slice.shape });
        }
        Ok(())
    }
}

#[test]
fn intervals_end_at_whole_frames_and_leave_no_slivers() {
    let of = |start, length| intervals(start, length).map(|own| [own.start, own.length()]).collect_vec();
    assert_eq!(of(3.0, 1.0), [[0.0, 1.0]]);
    assert_eq!(of(0.75, 1.5), [[0.75, 0.25], [0.0, 1.0], [0.0, 0.25]]);
    assert_eq!(of(0.1 * 9.0, 0.1 + 1e-9).len(), 1);
    assert_eq!(of(1.0 - 1e-9, 0.5).len(), 1);
    assert_eq!((of(0.5, 1e-7).len(), of(0.5, 0.0).len()), (1, 0));
}
