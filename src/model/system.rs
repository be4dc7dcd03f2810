//! The physical systems that a model knows.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Part;
use super::adaptation::{DICTIONARY, Entry};
use crate::base::domain::{Boundary, Condition, Domain, Variation};
use crate::base::sides::{Side, Sides, WALLS, show_ends};
use crate::base::text::count;
use crate::base::time::TimeUnit;
use crate::base::values::Units;
use crate::graph::weights::{Depends, Owner, Weight};
use crate::lang::Spec;
use crate::model::provenance::ReadingRecord;
use crate::{Error, Result};

/// A list of fields and a boundary for each axis. It has no grid: a model serves any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct System {
    pub name: String,
    pub boundary: Vec<Boundary>,
    pub fields: Vec<Field>,
    /// Each field's mean and deviation over the data that it was first trained on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub statistics: Vec<Units>,
    /// For each field, what the floors in its scaling and its loss are multiplied by. Empty if all are 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub magnitudes: Vec<f64>,
    /// Those that the spec reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constants: Vec<Constant>,
    /// Each way that its data was read in training.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<ReadingRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Constant>,
    /// For each axis, with a value for each field. Empty if all are walls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sides: Vec<Sides>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_masked: bool,
    /// Without it, each frame of any data is one of the model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<Clock>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variation: Option<Variation>,
    /// Each field's least and greatest value in its training data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<[f64; 2]>,
    /// Whether it stands for all systems with its rank, its number of fields and its kind of boundary.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_general: bool,
    /// The general system whose weights it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lender: Option<String>,
    /// Where each row of [`System::dictionary_key`] was found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dictionary: Vec<Entry>,
}

/// The time that a model's rates are per.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// In stored frames, if the data had no times.
    pub time_step: f64,
    pub has_times: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_unit: Option<TimeUnit>,
}

/// A field that is given: one that is constant in time, or an input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constant {
    pub name: String,
    /// What it is divided by. Nothing is subtracted, so that a mask stays 0 and 1.
    pub scale: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// None if the field is known only by its place in the data.
    pub name: Option<String>,
    /// Fields with the same column share their embedding, across systems.
    pub column: String,
}

impl System {
    pub fn new(name: &str, boundary: &[Boundary], fields: &[String]) -> System {
        let fields = fields.iter().map(|name| Field { name: Some(name.clone()), column: name.clone() });
        System {
            name: name.into(),
            boundary: boundary.to_vec(),
            fields: fields.collect(),
            statistics: vec![],
            magnitudes: vec![],
            constants: vec![],
            readings: vec![],
            inputs: vec![],
            sides: vec![],
            is_masked: false,
            clock: None,
            variation: None,
            ranges: vec![],
            is_general: false,
            lender: None,
            dictionary: vec![],
        }
    }

    pub fn rank(&self) -> usize {
        self.boundary.len()
    }

    pub fn domain(&self, grid: &[usize]) -> Result<Domain> {
        if grid.len() != self.rank() {
            return Err(Error::Invalid(format!(
                "the system `{}` is {}D, but the data is {}D",
                self.name,
                self.rank(),
                grid.len()
            )));
        }
        let fields = self.fields.len();
        let is_whole = |side: &Side| !matches!(side, Side::Fixed(values) if values.len() != fields);
        if ![0, self.rank()].contains(&self.sides.len()) || !self.sides.iter().flatten().all(is_whole) {
            return Err(Error::Invalid(format!("the sides of `{}` do not fit its axes and fields", self.name)));
        }
        let mut domain = Domain::new(grid, fields, &self.boundary)?
            .with_constants(self.constants.len())?
            .with_inputs(self.inputs.len())?;
        domain.is_masked = self.is_masked;
        domain.is_general = self.is_general || self.lender.is_some();
        domain
            .conditions
            .iter_mut()
            .zip(&self.sides)
            .for_each(|(own, sides)| *own = sides.each_ref().map(Condition::from));
        self.variation.iter().try_fold(domain, Domain::with_variation)
    }

    /// Each field's value at each fixed side.
    pub fn fixed_values(&self) -> Vec<f64> {
        self.sides
            .iter()
            .flatten()
            .flat_map(|side| if let Side::Fixed(values) = side { &values[..] } else { &[] })
            .copied()
            .collect()
    }

    /// For each axis, as `--boundary` takes it.
    pub fn shown_boundary(&self) -> Vec<String> {
        let sides = self.sides.iter().chain(std::iter::repeat(&WALLS));
        self.boundary.iter().zip(sides).map(|(&boundary, sides)| show_ends(boundary, sides)).collect()
    }

    /// Keeps a very small field from vanishing under the floors.
    pub fn set_magnitudes(&mut self, magnitudes: Vec<f64>) {
        self.magnitudes = if magnitudes.iter().all(|&own| own == 1.0) { vec![] } else { magnitudes };
    }

    /// That of the first data that it was trained on, and that had one. Its coefficients are per this unit.
    pub fn time_unit(&self) -> Option<&TimeUnit> {
        self.readings.iter().find_map(|known| known.time_unit.as_ref())
    }

    pub fn has_walls(&self) -> bool {
        self.boundary.contains(&Boundary::Wall)
    }

    fn owner(&self) -> String {
        format!("@system:{}", self.lender.as_ref().unwrap_or(&self.name))
    }

    /// Of the tensor that has the θ of each operator in its dictionary.
    pub fn dictionary_key(&self) -> String {
        format!("{DICTIONARY}.theta{}", self.owner())
    }

    /// The name under which a model stores this system's copy of a weight.
    pub fn key(&self, part: Part, weight: &Weight) -> String {
        let owner = match weight.owner {
            Owner::Systems(Depends::Nothing) => String::new(),
            Owner::Systems(Depends::Rank) => format!("@{}d", self.rank()),
            Owner::Systems(Depends::System) => self.owner(),
            Owner::Field(index) => format!("@field:{}", self.fields[index].column),
        };
        format!("{}.{}{owner}", part.name(), weight.name)
    }

    /// The smallest domain of this system that a spec fits. Most weights are the same on any grid.
    pub fn any_domain(&self, spec: &Spec) -> Result<Domain> {
        spec.enlarged_to_fit(&self.domain(&vec![1; self.rank()])?)
    }

    /// The keys of all that a spec declares for this system.
    pub fn keys(&self, spec: &Spec) -> Result<BTreeSet<String>> {
        Ok(spec
            .networks(&self.any_domain(spec)?)?
            .into_parts()
            .into_iter()
            .flat_map(|(part, network)| network.weights.into_iter().map(move |weight| self.key(part, &weight)))
            .collect())
    }

    /// Where each of its fields is among `names`, if all are there by name.
    pub fn find_fields(&self, names: &[String]) -> Option<Vec<usize>> {
        self.fields.iter().map(|field| names.iter().position(|name| Some(name) == field.name.as_ref())).collect()
    }

    /// Whether taking data's fields in their order cannot mistake one named field for another.
    pub fn takes_fields_in_order(&self, fields: usize) -> bool {
        fields == self.fields.len() && (fields == 1 || self.fields.iter().all(|field| field.name.is_none()))
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names: Option<Vec<&str>> = self.fields.iter().map(|field| field.name.as_deref()).collect();
        let fields = names.map_or_else(|| count(self.fields.len(), "field"), |names| names.join(", "));
        write!(f, "{} ({}D, {}: {fields})", self.name, self.rank(), self.shown_boundary().iter().dedup().join(","))
    }
}
