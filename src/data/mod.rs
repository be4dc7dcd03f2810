//! Simulation files: reading PDEBench's and The Well's layouts, and writing The Well's. Knows no models.

mod array;
pub mod corpus;
mod description;
mod h5;
mod pdebench;
pub mod simulate;
pub mod symmetry;
#[cfg(test)]
mod tests;
mod well;
mod write;

use std::ops::Range;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::backend::zeros;
use crate::files::Context;
use crate::{Error, Result};
use array::Array;
pub use description::{Axis, Description, Direction, Variable};
pub use write::WellWriter;

/// Why a file cannot be read, before its name is added.
type Fault = Box<dyn std::error::Error + Send + Sync>;
type Read<T> = std::result::Result<T, Fault>;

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

    /// Tells this data from other data, whatever its name or layout, from its sizes and three of its frames.
    pub fn fingerprint(&self) -> Result<String> {
        let (trajectories, frames, grid) = (self.trajectories(), self.frames(), self.description().grid());
        let mut hash = Sha256::new_with_prefix(format!("{trajectories} {frames} {grid:?}"));
        for part in (0..3).filter(|_| frames > 0) {
            let [trajectory, frame] = [trajectories, frames].map(|len| (len - 1) * part / 2);
            hash.update(bytemuck::cast_slice(&self.read_unchecked(trajectory, frame..frame + 1, &[0])?));
        }
        Ok(crate::text::hex(&hash.finalize()[..16]))
    }

    fn read_unchecked(&self, trajectory: usize, frames: Range<usize>, fields: &[usize]) -> Result<Vec<f32>> {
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
        Ok(window)
    }

    /// `[field, frame, grid..]` for the given fields, in that order. All values are finite.
    pub fn read(&self, trajectory: usize, frames: Range<usize>, fields: &[usize]) -> Result<Vec<f32>> {
        let (description, window) = (self.description(), self.read_unchecked(trajectory, frames.clone(), fields)?);
        let (cells, field_len) = (description.cells(), frames.len() * description.cells());
        if !crate::solver::is_finite(&window) {
            let at = window.iter().position(|value| !value.is_finite()).unwrap_or(0);
            let (field, frame) = (&description.fields()[fields[at / field_len]], frames.start + at % field_len / cells);
            let cause = format!("field {field} is {} in trajectory {trajectory}, frame {frame}", window[at]);
            return Err(Error::file(&self.path, cause + ": leave that trajectory out with --trajectories"));
        }
        Ok(window)
    }
}
