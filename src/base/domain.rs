//! The shape of a problem: what a spec needs to know before it can be compiled.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::sides::Side;
use crate::{Error, Result};

/// The most values in one stored tensor. Luminal counts in 32 bits.
pub const MAX_STORED_VALUES: usize = i32::MAX as usize;
/// The most fields in a system.
pub const MAX_FIELDS: usize = 1024;

/// What happens at the ends of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Boundary {
    /// The ends meet.
    Periodic,
    /// Any other end: closed, fixed or open.
    Wall,
}

impl FromStr for Boundary {
    type Err = Error;

    fn from_str(word: &str) -> Result<Boundary> {
        match word.trim().to_lowercase().as_str() {
            "periodic" => Ok(Boundary::Periodic),
            "wall" | "open" => Ok(Boundary::Wall),
            _ => Err(Error::Invalid(format!("`{word}` is not a boundary: use `periodic` or `wall`"))),
        }
    }
}

impl fmt::Display for Boundary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Boundary::Periodic { "periodic" } else { "wall" })
    }
}

/// The condition at one end of an axis that is not periodic, without its values, which are no part of a program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Condition {
    #[default]
    Wall,
    Outflow,
    Fixed,
}

impl From<&Side> for Condition {
    fn from(side: &Side) -> Condition {
        match side {
            Side::Wall => Condition::Wall,
            Side::Outflow => Condition::Outflow,
            Side::Fixed(_) => Condition::Fixed,
        }
    }
}

/// How much a system's fields vary, as shares of their deviation. Specs scale their terms and steps by it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variation {
    /// From cell to cell along each axis, which is a typical wavenumber in radians per cell.
    pub detail: Vec<f64>,
    /// From frame to frame.
    pub pace: f64,
}

/// A grid of one to three axes, a boundary for each, and a number of fields.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Domain {
    pub(crate) grid: Vec<usize>,
    pub(crate) fields: usize,
    pub(crate) boundary: Vec<Boundary>,
    /// Fields that are constant in time, and so no part of the state.
    pub(crate) constants: usize,
    /// The bits of the time between frames, and then of the cell size along each axis.
    steps: Vec<u64>,
    /// At the low and the high end of each axis.
    pub(crate) conditions: Vec<[Condition; 2]>,
    /// Whether some cells lie outside the domain.
    pub(crate) is_masked: bool,
    /// Whether its weights must serve any system of its shape.
    pub(crate) is_general: bool,
    /// Fields that change in time, but are given and not predicted.
    pub(crate) inputs: usize,
    /// The bits of a [`Variation`]: its pace, and then its detail.
    variation: Vec<u64>,
}

/// Where each part starts among all that is constant in time for a sample: its constant fields, its mask, and the
/// values at its fixed sides.
#[derive(Clone, Copy)]
pub struct Surroundings {
    pub mask: usize,
    /// Each side has a value for each field: in the units of a context's frames, and in those of the solver's state.
    pub fixed_in_frames: usize,
    pub fixed_in_state: usize,
    pub len: usize,
}

impl Domain {
    /// `boundary` has one entry for all axes, or one for each.
    pub fn new(grid: &[usize], fields: usize, boundary: &[Boundary]) -> Result<Domain> {
        let rank = grid.len();
        let shown = grid.iter().join("x");
        if !(1..=3).contains(&rank) || grid.contains(&0) {
            return Err(Error::Invalid(format!("a grid has one to three axes, none empty, but this is `{shown}`")));
        }
        if !(1..=MAX_FIELDS).contains(&fields) {
            return Err(Error::Invalid(format!("a system has 1 to {MAX_FIELDS} fields, but this has {fields}")));
        }
        if grid.iter().fold(fields, |len, &axis| len.saturating_mul(axis)) > MAX_STORED_VALUES {
            return Err(Error::Limit(format!(
                "a {shown} grid is too large: a frame holds {MAX_STORED_VALUES} values at most"
            )));
        }
        let steps = vec![1f64.to_bits(); rank + 1];
        Ok(Domain {
            grid: grid.to_vec(),
            fields,
            boundary: per_axis(boundary, rank)?,
            constants: 0,
            steps,
            conditions: vec![Default::default(); rank],
            is_masked: false,
            is_general: false,
            inputs: 0,
            variation: [0.1].into_iter().chain(vec![1.0; rank]).map(f64::to_bits).collect(),
        })
    }

    /// Gives what a spec reads as `spacing`, the cell size along each axis, and as `time_step`. Both are 1 otherwise.
    ///
    /// ```
    /// use discoc::{Boundary, Domain, disco};
    ///
    /// let spec = disco! { use std.stencils; operator(u) { derivative(u, 0, physical: true) } }?;
    /// let domain = Domain::new(&[4], 1, &[Boundary::Wall])?.with_steps(&[0.5], 0.1)?;
    /// assert_eq!(spec.compile(&domain)?.rate(&[], &[0.0, 1.0, 2.0, 3.0])?[1], 2.0);
    /// # Ok::<(), discoc::Error>(())
    /// ```
    pub fn with_steps(self, spacing: &[f64], time_step: f64) -> Result<Domain> {
        let steps = [&[time_step], spacing].concat();
        if spacing.len() != self.rank() || steps.iter().any(|step| !step.is_normal() || *step < 0.0) {
            return Err(Error::Invalid("a grid takes a cell size for each axis, and a time step, all above 0".into()));
        }
        Ok(Domain { steps: steps.into_iter().map(f64::to_bits).collect(), ..self })
    }

    pub(crate) fn time_step(&self) -> f64 {
        f64::from_bits(self.steps[0])
    }

    pub(crate) fn spacing(&self) -> Vec<f64> {
        self.steps[1..].iter().copied().map(f64::from_bits).collect()
    }

    /// With so many fields that are constant in time. They are no part of the state: a spec reads them by `with_constants`.
    pub fn with_constants(self, constants: usize) -> Result<Domain> {
        if constants > MAX_FIELDS || constants * self.cells() > MAX_STORED_VALUES {
            return Err(Error::Limit(format!("{constants} constant fields are too many: see --constants")));
        }
        Ok(Domain { constants, ..self })
    }

    pub(crate) fn with_inputs(self, inputs: usize) -> Result<Domain> {
        if inputs > MAX_FIELDS || 2 * inputs * self.cells() > MAX_STORED_VALUES {
            return Err(Error::Limit(format!("{inputs} inputs are too many: see --inputs")));
        }
        Ok(Domain { inputs, ..self })
    }

    pub(crate) fn with_variation(self, Variation { detail, pace }: &Variation) -> Result<Domain> {
        let all = [&[*pace], &detail[..]].concat();
        if detail.len() != self.rank() || all.iter().any(|value| !value.is_normal() || *value < 0.0) {
            return Err(Error::Invalid("a system has a detail for each axis, and a pace, all above 0".into()));
        }
        Ok(Domain { variation: all.into_iter().map(f64::to_bits).collect(), ..self })
    }

    pub(crate) fn variation(&self) -> Variation {
        let detail = self.variation[1..].iter().copied().map(f64::from_bits).collect();
        Variation { detail, pace: f64::from_bits(self.variation[0]) }
    }

    pub(crate) fn on_grid(&self, grid: &[usize]) -> Result<Domain> {
        let grid = Domain::new(grid, self.fields, &self.boundary)?.grid;
        Domain { grid, ..self.clone() }.with_constants(self.constants)?.with_inputs(self.inputs)
    }

    /// The axis and the end of each side that holds a value, in the order of those values.
    pub(crate) fn fixed_sides(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.rank()).cartesian_product(0..2).filter(|&(axis, end)| self.conditions[axis][end] == Condition::Fixed)
    }

    pub(crate) fn surroundings(&self) -> Surroundings {
        let mask = self.constants_len();
        let fixed_in_frames = mask + usize::from(self.is_masked) * self.cells();
        let values = self.fixed_sides().count() * self.fields;
        Surroundings {
            mask,
            fixed_in_frames,
            fixed_in_state: fixed_in_frames + values,
            len: fixed_in_frames + 2 * values,
        }
    }

    pub(crate) fn constants_len(&self) -> usize {
        self.constants * self.cells()
    }

    /// The values in one state, which is laid out as `[field, grid..]`, row-major.
    pub fn state_len(&self) -> usize {
        self.fields * self.cells()
    }

    pub(crate) fn cells(&self) -> usize {
        self.grid.iter().product()
    }

    pub(crate) fn rank(&self) -> usize {
        self.grid.len()
    }
}

pub fn per_axis(boundary: &[Boundary], rank: usize) -> Result<Vec<Boundary>> {
    match boundary {
        [all] => Ok(vec![*all; rank]),
        _ if boundary.len() == rank => Ok(boundary.to_vec()),
        _ => Err(Error::Invalid(format!(
            "a {rank}D grid takes one boundary, or one for each axis, not {}",
            boundary.len()
        ))),
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let boundary = match self.boundary.iter().all_equal_value() {
            Ok(all) => all.to_string(),
            Err(_) => self.boundary.iter().join(","),
        };
        let constants = if self.constants > 0 { format!(" and {} constant", self.constants) } else { String::new() };
        write!(
            f,
            "{}, {}{constants}, {boundary}",
            self.grid.iter().join("x"),
            crate::base::text::count(self.fields, "field")
        )
    }
}
