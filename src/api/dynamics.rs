//! A discovered operator as a right-hand side for the caller's own solver.

use itertools::{Itertools, izip};

use super::{Model, Runtime};
use crate::base::domain::Domain;
use crate::base::values::{Units, convert};
use crate::data::reverse_axes;
use crate::export::Arrays;
use crate::lang::Part;
use crate::model::job::{Job, Operands, Runner, runner};
use crate::model::{Context, Predictor, Scaler};
use crate::{Error, Result};

/// du/dt of a discovered operator in its data's units, with the grid, the constant fields and the mask that it was found with.
/// Cells are in the order that the data stored them in.
pub struct Dynamics {
    runner: Box<dyn Runner>,
    domain: Domain,
    scaler: Scaler,
    /// Of each field, with any hidden ones.
    units: Vec<Units>,
    theta: Vec<f32>,
    learned: Vec<Vec<f32>>,
    surroundings: Vec<f32>,
    /// For each axis, whether the data's coordinates descended. The operator's own ascend.
    reversed: Vec<bool>,
}

impl Runtime<'_> {
    /// Builds the kernels of an operator that [`Runtime::discover`] gave.
    pub fn dynamics(&self, operator: &Model) -> Result<Dynamics> {
        let operator = &operator.inner;
        let domain = operator.frozen_domain(None)?;
        let system = &operator.systems[0];
        let Predictor { scaler, declared, .. } = Predictor::new(&self.device, &operator.spec, system, domain.clone())?;
        let hidden = operator.spec.operator(&domain)?.network.output().channels() - domain.fields;
        let Arrays { state, found, .. } = Arrays::new(operator, &domain, hidden, 0);
        let damaged =
            || Error::Invalid("the operator's file is damaged: it lacks its scales or its constant fields".into());
        let mut constants = found.filter(|_| system.statistics.len() == domain.fields).ok_or_else(damaged)?;
        // A context shows its mask by being NaN outside.
        let mask = constants.split_off(domain.constants_len());
        let mut frames = vec![0.0; domain.state_len()];
        izip!(&mut frames, mask).filter(|(_, inside)| *inside == 0.0).for_each(|(value, _)| *value = f32::NAN);
        let (context, _) = scaler.standardise(&Context::even(frames, constants, 1))?;
        let learned =
            declared[Part::Operator].iter().map(|(key, weight)| operator.values(key, &weight.shape).map(Vec::from));
        Ok(Dynamics {
            runner: runner(&self.device, &operator.spec, &domain)?,
            theta: operator.theta(&domain)?,
            learned: learned.try_collect()?,
            surroundings: context.constants,
            units: state.units,
            reversed: (0..domain.rank())
                .map(|axis| system.readings.iter().any(|own| own.reversed.contains(&axis)))
                .collect(),
            scaler,
            domain,
        })
    }
}

impl Dynamics {
    /// That of a state: `[field, grid..]`, with any hidden fields last.
    pub fn shape(&self) -> Vec<usize> {
        [&[self.units.len()], &self.domain.grid[..]].concat()
    }

    /// `inputs` are `[input, grid..]` at the time `t`, or empty if the operator has none. `u` may be NaN outside a mask.
    pub fn rate(&self, t: f64, u: &[f32], inputs: &[f32]) -> Result<Vec<f32>> {
        let Dynamics { domain, scaler, units, .. } = self;
        for (name, given, channels) in [("u", u, units.len()), ("inputs", inputs, domain.inputs)] {
            if given.len() != channels * domain.cells() {
                let shape = [&[channels], &domain.grid[..]].concat();
                return Err(Error::Invalid(format!("`{name}` has {} values, but its shape is {shape:?}", given.len())));
            }
        }
        let turned = |mut values: Vec<f32>| {
            reverse_axes(&mut values, &domain.grid, &self.reversed);
            values
        };
        let inputs = &turned(inputs.into())[..];
        let mut state = turned(convert(u, units, Units::standardise)?);
        let mask = &self.surroundings[domain.surroundings().mask..domain.surroundings().fixed_in_frames];
        izip!(&mut state, mask.iter().cycle())
            .filter(|(_, inside)| **inside == 0.0)
            .for_each(|(value, _)| *value = 0.0);
        let forcing = scaler.forcing([inputs, inputs], 0.0, 1.0)?;
        let operands = Operands {
            state: &state,
            theta: &self.theta,
            constants: &self.surroundings,
            forcing: &forcing,
            cotangent: &[],
        };
        // The operator's own time starts again with each frame.
        let frames = t / domain.time_step();
        let job = Job::RateAt((frames - (frames + 1e-9).floor()) as f32);
        let rate = self.runner.run(job, &[operands], &self.learned.iter().map(Vec::as_slice).collect_vec())?.values;
        convert(&turned(rate), units, |own, rate| (own.scale * f64::from(rate) / domain.time_step()) as f32)
    }
}
