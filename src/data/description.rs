//! What each frame of a file holds.

use itertools::Itertools;

use crate::Result;
use crate::domain::{Boundary, Domain};

#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub name: String,
    pub len: usize,
    /// None if the file does not say.
    pub boundary: Option<Boundary>,
    /// Of the cells, if the file has them.
    pub coordinates: Option<Vec<f64>>,
}

impl Axis {
    pub fn new(name: &str, len: usize, boundary: Option<Boundary>) -> Axis {
        Axis { name: name.into(), len, boundary, coordinates: None }
    }

    /// The mean distance between cells, if the file has coordinates.
    pub fn cell_size(&self) -> Option<f64> {
        let [first, .., last] = self.coordinates.as_deref()? else { return None };
        Some((last - first).abs() / (self.len - 1) as f64)
    }

    pub fn is_like(&self, other: &Axis) -> bool {
        let same_cells = self.cell_size().zip(other.cell_size()).is_none_or(|(a, b)| (a - b).abs() <= 1e-3 * a);
        self.len == other.len && self.boundary == other.boundary && same_cells
    }
}

/// The quantity that a field is a component of, and the axes that it points along.
#[derive(Clone, Debug, PartialEq)]
pub struct Direction {
    pub quantity: String,
    pub axes: Vec<usize>,
}

/// A scalar (order 0), vector (1) or tensor (2) quantity. Each of its components is a field.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub order: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub name: String,
    /// False if the name is only that of the file.
    pub is_named: bool,
    pub axes: Vec<Axis>,
    pub variables: Vec<Variable>,
}

impl Description {
    pub fn new(name: &str, axes: Vec<Axis>, variables: Vec<Variable>) -> Description {
        Description { name: name.into(), is_named: true, axes, variables }
    }

    pub fn is_same_system(&self, other: &Description) -> bool {
        let same_name = self.name == other.name || !self.is_named && !other.is_named;
        same_name && self.boundary() == other.boundary() && self.fields() == other.fields()
    }

    pub fn grid(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    pub fn cells(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// A boundary that is not known is taken as a wall.
    pub fn boundary(&self) -> Vec<Boundary> {
        self.axes.iter().map(|axis| axis.boundary.unwrap_or(Boundary::Wall)).collect()
    }

    pub fn domain(&self) -> Result<Domain> {
        Domain::new(&self.grid(), self.fields().len(), &self.boundary())
    }

    /// The names of a variable's components, in order: `velocity_x`, `stress_xy`.
    pub fn components(&self, variable: &Variable) -> Vec<String> {
        let suffixes = (0..variable.order).map(|_| self.axes.iter().map(|axis| &axis.name)).multi_cartesian_product();
        let joint = if variable.order == 0 { "" } else { "_" };
        suffixes.map(|axes| format!("{}{joint}{}", variable.name, axes.into_iter().join(""))).collect()
    }

    pub fn fields(&self) -> Vec<String> {
        self.variables.iter().flat_map(|variable| self.components(variable)).collect()
    }

    /// For each field. PDEBench stores velocities as scalars, which only their names give away.
    pub fn directions(&self) -> Vec<Direction> {
        let of_variable = |Variable { name, order }: &Variable| {
            let names_axis =
                |axis: &Axis| [format!("V{}", axis.name), format!("velocity_{}", axis.name)].contains(name);
            let is_burgers = self.name == "burgers" && name == "tensor";
            match self.axes.iter().position(|axis| *order == 0 && (names_axis(axis) || is_burgers)) {
                Some(axis) => vec![Direction { quantity: format!("{}/", &name[..1]), axes: vec![axis] }],
                None => {
                    let components = (0..*order).map(|_| 0..self.axes.len()).multi_cartesian_product();
                    components.map(|axes| Direction { quantity: name.clone(), axes }).collect()
                }
            }
        };
        self.variables.iter().flat_map(of_variable).collect()
    }

    /// The description of some of the fields, and those fields in its order. A variable that is not whole becomes scalars.
    pub fn subset(&self, fields: &[usize]) -> (Description, Vec<usize>) {
        let (mut variables, mut first) = (vec![], 0);
        for variable in &self.variables {
            let components = self.components(variable);
            let kept =
                components.iter().enumerate().filter(|(index, _)| fields.contains(&(first + index))).collect_vec();
            match kept.len() == components.len() {
                true => variables.push(variable.clone()),
                false => variables.extend(kept.iter().map(|(_, name)| Variable { name: name.to_string(), order: 0 })),
            }
            first += components.len();
        }
        (Description { variables, ..self.clone() }, fields.iter().copied().sorted().collect())
    }
}
