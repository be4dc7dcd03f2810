//! A file as it is stored, before the user's choices.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use sha2::{Digest, Sha256};

use super::description::mean_step;
use super::layouts::{self, Contents, Layout};
use super::reading::Format;
use super::storage::array::{Storage, Window};
use super::storage::h5;
use super::storage::handles::Handles;
use super::{Coefficients, Read, coefficients};
use crate::backend::zeros;
use crate::files::Context;
use crate::text::grouped;
use crate::{Error, Result};

/// Trajectories in a file, and frames in a trajectory.
const MAX_COUNT: usize = 1 << 24;
/// No filter packs this many values into a byte; gzip's limit is 1,032 bytes to one.
const MAX_VALUES_PER_BYTE: u64 = 4096;
/// So many values may be declared in a file of any size.
const BELIEVED_VALUES: u64 = 1 << 24;
/// By rank: the edge of the box in the middle of a frame that stands for all of it.
const SAMPLED_EDGE: [usize; 3] = [4096, 64, 16];

pub struct Source {
    pub path: PathBuf,
    pub contents: Contents,
    /// Tells this data from other data, whatever its name or layout, from its sizes and three of its frames.
    pub fingerprint: String,
    pub time_step: Option<f64>,
    handles: Arc<Handles>,
}

impl Source {
    pub fn open(path: &Path, format: &Format, handles: &Arc<Handles>) -> Result<Source> {
        let contents = layouts::read(path, format, handles).at(path)?;
        let mut source = Source {
            path: path.into(),
            contents,
            fingerprint: String::new(),
            time_step: None,
            handles: handles.clone(),
        };
        source.check_sizes().at(path)?;
        source.time_step = source.times(0)?.as_deref().and_then(mean_step);
        source.sample();
        Ok(source)
    }

    fn check_sizes(&self) -> Read<()> {
        let Contents { ref description, trajectories, frames, ref arrays, .. } = self.contents;
        description.domain()?;
        for (len, what) in [(trajectories, "trajectories"), (frames, "frames")] {
            match len {
                0 => return Err(format!("it holds no {what}: its writer may have stopped early").into()),
                1..=MAX_COUNT => {}
                _ => {
                    return Err(format!(
                        "it declares {} {what}, past the limit of {}",
                        grouped(len),
                        grouped(MAX_COUNT)
                    )
                    .into());
                }
            }
        }
        let size = self.path.metadata()?.len();
        for array in arrays {
            let declared = array.shape().into_iter().fold(1, |values, len| (len as u64).saturating_mul(values));
            if let Storage::Hdf5 { name, .. } = &array.storage
                && declared > BELIEVED_VALUES.max(size.saturating_mul(MAX_VALUES_PER_BYTE))
                && !self.lies_elsewhere(name)?
            {
                let (declared, size) = (grouped(declared), grouped(size));
                return Err(format!("`{name}` declares {declared} values, too large for a file of {size} bytes: its header is damaged, or they were never written").into());
            }
        }
        Ok(())
    }

    /// Whether a dataset's values are in other files.
    fn lies_elsewhere(&self, name: &str) -> Read<bool> {
        let dataset = self.handles.dataset(&self.path, &h5::join(self.group(0), name))?;
        Ok(dataset.layout() == hdf5::dataset::Layout::Virtual
            || !dataset.dcpl()?.external().is_empty()
            || dataset.filename() != self.handles.file(&self.path)?.filename())
    }

    /// Takes the fingerprint, and sees whether the file's end was written. A fault can wait until its frame is needed.
    fn sample(&mut self) {
        let (Contents { trajectories, frames, .. }, grid) = (&self.contents, self.contents.description.grid());
        let fields = (0..self.contents.description.fields().len()).collect_vec();
        let read = |half: usize, edge: usize| {
            let [trajectory, frame] = [trajectories, frames].map(|len| (len - 1) * half / 2);
            let cells = grid.iter().map(|&len| (len - len.min(edge)) / 2..(len + len.min(edge)) / 2).collect_vec();
            self.read(&Window { trajectory, frames: (frame..frame + 1).into(), cells: &cells }, &fields)
                .unwrap_or_default()
        };
        let samples = [0, 1, 2].map(|half| read(half, SAMPLED_EDGE[grid.len() - 1]));
        let mut hash = Sha256::new_with_prefix(format!("{trajectories} {frames} {grid:?}"));
        samples.iter().for_each(|sample| hash.update(bytemuck::cast_slice(sample)));
        let is_blank = |values: &[f32]| !values.is_empty() && values.iter().all(|&value| value == 0.0);
        let is_unfinished = is_blank(&samples[2]) && is_blank(&read(2, grid.iter().copied().max().unwrap_or(1)));
        let notice = "its last frame is all zeros, so its writer may have stopped early: `discoc inspect` says where";
        self.contents.notices.extend(is_unfinished.then(|| notice.into()));
        self.fingerprint = crate::text::hex(&hash.finalize()[..16]);
    }

    fn group(&self, trajectory: usize) -> &str {
        self.contents.groups.get(trajectory).map_or("", String::as_str)
    }

    fn line(&self, path: Option<&String>, trajectory: usize, part: Range<usize>) -> Result<Option<Vec<f64>>> {
        let Some(path) = path else { return Ok(None) };
        let dataset = self.handles.file(&self.path).at(&self.path)?.dataset(&h5::join(self.group(trajectory), path));
        let values = dataset.map_or(Ok(None), |dataset| h5::line(&dataset, trajectory, part)).at(&self.path)?;
        Ok(values.filter(|values| values.iter().all(|value| value.is_finite())))
    }

    pub fn times(&self, trajectory: usize) -> Result<Option<Vec<f64>>> {
        self.line(self.contents.times.as_ref(), trajectory, 0..self.contents.frames)
    }

    pub fn coordinates(&self, axis: usize, cells: Range<usize>) -> Result<Option<Vec<f64>>> {
        self.line(self.contents.coordinates.get(axis).and_then(Option::as_ref), 0, cells)
    }

    pub fn coefficients(&self, trajectory: usize) -> Result<Coefficients> {
        if self.contents.layout == Layout::Npy {
            return Ok(Coefficients::new());
        }
        let file = self.handles.file(&self.path).at(&self.path)?;
        coefficients::read(&file, self.group(trajectory), &self.contents.coefficients, trajectory).at(&self.path)
    }

    /// `[channel, frame, grid..]` for the given channels, in that order.
    pub fn read(&self, window: &Window, channels: &[usize]) -> Result<Vec<f32>> {
        let (mut values, mut first) = (zeros(channels.len().saturating_mul(window.len()))?, 0);
        for array in &self.contents.arrays {
            let held = first..first + array.components();
            let wanted =
                channels.iter().zip(values.chunks_mut(window.len())).filter(|(channel, _)| held.contains(channel));
            let wanted = wanted.map(|(channel, to)| (channel - first, to)).collect_vec();
            if !wanted.is_empty() {
                let place = (&*self.path, self.group(window.trajectory));
                array.read(&self.handles, place, window, wanted).map_err(|fault| Error::file(&self.path, fault))?;
            }
            first = held.end;
        }
        Ok(values)
    }
}
