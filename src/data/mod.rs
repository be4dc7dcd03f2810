//! Simulation files: reading PDEBench's and The Well's layouts, and writing The Well's. Knows no models.

mod array;
mod h5;
mod pdebench;
#[cfg(test)]
mod tests;
mod well;
mod write;

use std::ops::Range;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::backend::zeros;
use crate::domain::{Boundary, Domain};
use crate::files::Context;
use crate::{Error, Result};
use array::Array;
pub use write::WellWriter;

/// Why a file cannot be read, before its name is added.
type Fault = Box<dyn std::error::Error + Send + Sync>;
type Read<T> = std::result::Result<T, Fault>;

#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub name: String,
    pub len: usize,
    /// None if the file does not say.
    pub boundary: Option<Boundary>,
    /// Of the cells, if the file has them.
    pub coordinates: Option<Vec<f64>>,
}

/// A scalar (order 0), vector (1) or tensor (2) quantity. Each of its components is a field.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub order: usize,
}

/// What each frame holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub name: String,
    pub axes: Vec<Axis>,
    pub variables: Vec<Variable>,
}

impl Description {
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

/// What a layout's reader finds in a file.
struct Contents {
    description: Description,
    trajectories: usize,
    frames: usize,
    times: Option<Vec<f64>>,
    /// Together they hold the fields, in order.
    arrays: Vec<Array>,
    /// In a per-seed file, the group that holds each trajectory's arrays.
    groups: Vec<String>,
    /// False if the fields' names are ours, for want of any in the file.
    has_field_names: bool,
    notices: Vec<String>,
}

/// An open file of trajectories. Frames are read on demand.
pub struct Dataset {
    pub path: PathBuf,
    file: hdf5::File,
    contents: Contents,
}

impl Dataset {
    pub fn open(path: &Path) -> Result<Dataset> {
        let file = h5::open(path).at(path)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let is_well = file.link_exists("dimensions") && file.link_exists("t0_fields");
        let mut contents = if is_well { well::read(&file) } else { pdebench::read(&file, &stem) }.at(path)?;
        contents.description.domain().at(path)?;
        if contents.trajectories == 0 {
            return Err(Error::file(path, "it holds no trajectories"));
        }
        let unknown =
            contents.description.axes.iter().filter(|axis| axis.boundary.is_none()).map(|axis| &axis.name).join(", ");
        if !unknown.is_empty() {
            contents.notices.push(format!("the file gives no boundary for {unknown}: taking a wall"));
        }
        Ok(Dataset { path: path.into(), file, contents })
    }

    pub fn description(&self) -> &Description {
        &self.contents.description
    }

    pub fn trajectories(&self) -> usize {
        self.contents.trajectories
    }

    pub fn frames(&self) -> usize {
        self.contents.frames
    }

    pub fn has_field_names(&self) -> bool {
        self.contents.has_field_names
    }

    /// What was assumed in reading it.
    pub fn notices(&self) -> &[String] {
        &self.contents.notices
    }

    /// The time of a frame, which may lie past the file's last. With no times in the file, its index.
    pub fn time(&self, frame: usize) -> f64 {
        match self.contents.times.as_deref() {
            Some(times) if frame < times.len() => times[frame],
            Some(times @ [first, .., last]) => first + (last - first) * frame as f64 / (times.len() - 1) as f64,
            _ => frame as f64,
        }
    }

    /// `[field, frame, grid..]` for the given fields, in that order. All values are finite.
    pub fn read(&self, trajectory: usize, frames: Range<usize>, fields: &[usize]) -> Result<Vec<f32>> {
        let (description, cells) = (self.description(), self.description().cells());
        let field_len = frames.len() * cells;
        let (mut window, mut first) = (zeros(fields.len().saturating_mul(field_len))?, 0);
        let group = self.contents.groups.get(trajectory).map_or("", String::as_str);
        for array in &self.contents.arrays {
            let held = first..first + array.components();
            let wanted = fields.iter().zip(window.chunks_mut(field_len)).filter(|(field, _)| held.contains(field));
            let wanted = wanted.map(|(field, to)| (field - first, to)).collect_vec();
            if !wanted.is_empty() {
                array.read(&self.file, group, trajectory, frames.clone(), &description.grid(), wanted).at(&self.path)?;
            }
            first = held.end;
        }
        if !crate::solver::is_finite(&window) {
            let at = window.iter().position(|value| !value.is_finite()).unwrap_or(0);
            let (field, frame) = (&description.fields()[fields[at / field_len]], frames.start + at % field_len / cells);
            let cause = format!("field {field} is {} in trajectory {trajectory}, frame {frame}", window[at]);
            return Err(Error::file(&self.path, cause + ": leave that trajectory out with --trajectories"));
        }
        Ok(window)
    }
}
