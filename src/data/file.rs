//! One data file, and how it is turned to agree with others.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::{Itertools, izip};
use sha2::{Digest, Sha256};

use super::layouts::{self, Contents, Line, Wanted};
use super::simulate::Simulator;
use super::storage::array::{Role, Window};
use super::storage::h5;
use super::storage::handles::Handles;
use super::storage::values::{Float, Location, Storage};
use super::{Axis, Coefficients, Description, Read, coefficients, timeline};
use crate::base::files::Context;
use crate::base::text::grouped;
use crate::base::time::Conversion;
use crate::base::values::zeros;
use crate::config::reading::Format;
use crate::{Error, Result};

/// Trajectories in a file, and frames in a trajectory.
const MAX_COUNT: usize = 1 << 24;
/// No filter packs this many values into a byte; gzip's limit is 1,032 bytes to one.
const MAX_VALUES_PER_BYTE: u64 = 4096;
/// So many values may be declared in a file of any size.
const BELIEVED_VALUES: u64 = 1 << 24;
/// By rank: the edge of the box in the middle of a frame that stands for all of it.
const SAMPLED_EDGE: [usize; 3] = [4096, 64, 16];

pub struct DataFile {
    pub path: PathBuf,
    /// What it was opened with.
    pub format: Format,
    /// Its description is that of the file as it is read.
    pub contents: Contents,
    /// Of its sizes and three of its frames. It names a file cheaply, and is all that models of format 1 know of their data.
    pub fingerprint: String,
    /// Those of the first trajectory.
    pub times: Option<Vec<f64>>,
    /// For each axis, whether it is read from its far end.
    reversed: Vec<bool>,
    /// The stored channel for each of the description's.
    pub(super) channels: Vec<usize>,
    clock: Conversion,
    /// Whether its times are even ones that were rounded too far.
    has_rounded_times: bool,
    handles: Arc<Handles>,
}

impl DataFile {
    pub fn open(path: &Path, format: &Format, wanted: &Wanted, handles: &Arc<Handles>) -> Result<DataFile> {
        let contents = layouts::read(Location { handles, path, group: "" }, format, wanted).at(path)?;
        let mut file = DataFile {
            path: path.into(),
            format: format.clone(),
            fingerprint: String::new(),
            times: None,
            reversed: vec![false; contents.description.axes.len()],
            channels: (0..contents.description.channels().len()).collect(),
            clock: Conversion::NONE,
            has_rounded_times: false,
            handles: handles.clone(),
            contents,
        };
        file.check_sizes().at(path)?;
        file.times = file.times_of(0)?;
        let change = |frame: usize| distance(&file.sample(0, frame - 1), &file.sample(0, frame));
        if file.times.as_ref().is_some_and(|times| timeline::is_rounded(times, change)) {
            file.has_rounded_times = true;
            file.times = file.times_of(0)?;
            file.contents.notices.push("its times look rounded: taking their steps as equal (see --dt)".into());
        }
        if file.times.is_none() && file.contents.times.is_some() {
            file.contents.notices.push("some of its times are missing: counting frames instead (see --dt)".into());
        }
        for (axis, line) in std::mem::take(&mut file.contents.coordinates).iter().enumerate() {
            let Axis { name, len, .. } = &file.description().axes[axis];
            let mut coordinates = file.line(line.as_ref(), 0, *len)?;
            if ["lon", "longitude"].contains(&&*name.to_lowercase()) {
                coordinates.iter_mut().for_each(|degrees| unwrap_degrees(degrees));
            }
            file.contents.description.axes[axis].coordinates = coordinates.map(Arc::from);
        }
        for stated in std::mem::take(&mut file.contents.stated) {
            file.contents.notices.extend(stated.apply(&mut file.contents.description).err());
        }
        file.take_fingerprint();
        Ok(file)
    }

    pub fn description(&self) -> &Description {
        &self.contents.description
    }

    pub fn simulator(&self) -> Option<&Simulator> {
        match &self.contents.arrays.first()?.values.storage {
            Storage::Simulated(simulator) => Some(simulator),
            _ => None,
        }
    }

    pub fn location(&self, trajectory: usize) -> Location<'_> {
        let group = self.contents.groups.get(trajectory).map_or("", String::as_str);
        Location { handles: &self.handles, path: &self.path, group }
    }

    fn check_sizes(&self) -> Read<()> {
        let Contents { ref description, trajectories, frames, ref arrays, .. } = self.contents;
        description.domain()?;
        for (len, what) in [(trajectories, "trajectories"), (frames, "frames")] {
            if len == 0 {
                return Err(format!("it holds no {what}: its writer may have stopped early").into());
            } else if len > MAX_COUNT {
                return Err(
                    format!("it declares {} {what}, past the limit of {}", grouped(len), grouped(MAX_COUNT)).into()
                );
            }
        }
        if !self.handles.arrays.is_empty() || self.simulator().is_some() {
            return Ok(());
        }
        let size = self.path.metadata()?.len();
        for values in arrays.iter().map(|array| &array.values) {
            if let Storage::Hdf5 { name, .. } = &values.storage
                && values.len() as u64 > BELIEVED_VALUES.max(size.saturating_mul(MAX_VALUES_PER_BYTE))
                && !self.lies_elsewhere(name)?
            {
                let [declared, size] = [values.len() as u64, size].map(grouped);
                return Err(format!("`{name}` declares {declared} values, too large for a file of {size} bytes: its header is damaged, or they were never written").into());
            }
        }
        Ok(())
    }

    /// Whether a dataset's values are in other files.
    fn lies_elsewhere(&self, name: &str) -> Read<bool> {
        let dataset = self.handles.dataset(&self.path, &h5::join(self.location(0).group, name))?;
        Ok(dataset.layout() == hdf5::dataset::Layout::Virtual
            || !dataset.dcpl()?.external().is_empty()
            || dataset.filename() != self.handles.file(&self.path)?.filename())
    }

    pub fn is_in_memory(&self) -> bool {
        self.contents.arrays.iter().any(|array| matches!(array.values.storage, Storage::Memory(_)))
    }

    /// Whether its values cannot change unless the file itself does.
    pub fn is_self_contained(&self) -> bool {
        self.contents.arrays.iter().all(|array| match &array.values.storage {
            Storage::Hdf5 { name, .. } => self.lies_elsewhere(name).is_ok_and(|elsewhere| !elsewhere),
            Storage::Raw(_) | Storage::Simulated(_) => true,
            Storage::Memory(_) => false,
        })
    }

    /// A box in the middle of the grid that stands for all of it.
    pub fn sampled_cells(&self) -> Vec<Range<usize>> {
        let edge = SAMPLED_EDGE[self.reversed.len() - 1];
        let centred = |len: usize| (len - len.min(edge)) / 2..(len + len.min(edge)) / 2;
        self.description().grid().into_iter().map(centred).collect()
    }

    /// Empty if they cannot be read: a fault can wait until its frame is needed.
    fn fields_in(&self, trajectory: usize, frame: usize, cells: &[Range<usize>]) -> Vec<f32> {
        let fields = (0..self.description().fields().len()).collect_vec();
        self.read(&Window { trajectory, frames: (frame..frame + 1).into(), cells }, &fields).unwrap_or_default()
    }

    pub fn sample(&self, trajectory: usize, frame: usize) -> Vec<f32> {
        self.fields_in(trajectory, frame, &self.sampled_cells())
    }

    /// Also sees whether the file's end was written.
    fn take_fingerprint(&mut self) {
        let Contents { trajectories, frames, .. } = self.contents;
        let grid = self.description().grid();
        let samples = [0, 1, 2].map(|half| self.sample((trajectories - 1) * half / 2, (frames - 1) * half / 2));
        let mut hash = Sha256::new_with_prefix(format!("{trajectories} {frames} {grid:?}"));
        samples.iter().for_each(|sample| hash.update(bytemuck::cast_slice(sample)));
        self.simulator().inspect(|simulator| hash.update(simulator.reuse.to_le_bytes()));
        self.fingerprint = crate::base::text::hex(&hash.finalize()[..16]);
        let all_cells = grid.iter().map(|&len| 0..len).collect_vec();
        let is_blank =
            |values: &[f32]| values.contains(&0.0) && values.iter().all(|&value| value == 0.0 || value.is_nan());
        if is_blank(&samples[2]) && is_blank(&self.fields_in(trajectories - 1, frames - 1, &all_cells)) {
            let notice =
                "its last frame is all zeros, so its writer may have stopped early: `discoc inspect` says where";
            self.contents.notices.push(notice.into());
        }
    }

    fn line(&self, line: Option<&Line>, trajectory: usize, len: usize) -> Result<Option<Vec<f64>>> {
        match line.map_or(Ok(None), |line| line.read(self.location(trajectory), trajectory, len)) {
            // Not every trajectory's group need have what the first one's has.
            Err(_) if !self.contents.groups.is_empty() => Ok(None),
            values => values.at(&self.path),
        }
    }

    pub fn has_times_for_each_trajectory(&self) -> bool {
        let differs = |line: &Line| line.differs_by_trajectory() || !self.contents.groups.is_empty();
        self.contents.trajectories > 1 && self.contents.times.as_ref().is_some_and(differs)
    }

    pub fn times_of(&self, trajectory: usize) -> Result<Option<Vec<f64>>> {
        let stored = self.line(self.contents.times.as_ref(), trajectory, self.contents.frames)?;
        let stored = stored.map(|times| if self.has_rounded_times { timeline::evened(&times) } else { times });
        Ok(stored.map(|times| times.iter().map(|time| self.clock.offset + self.clock.scale * time).collect()))
    }

    pub fn coefficients(&self, trajectory: usize) -> Result<Coefficients> {
        if let Some(simulator) = self.simulator() {
            return Ok(simulator.simulation.coefficients(trajectory));
        }
        let at = self.location(trajectory);
        let mut found =
            self.contents.attributes.clone().map_or_else(|| coefficients::in_groups(at), Ok).at(&self.path)?;
        for (name, values) in &self.contents.coefficients {
            found.extend(values.number(at, trajectory).ok().flatten().map(|value| (name.clone(), value)));
        }
        found.retain(|_, value| value.is_finite());
        Ok(found)
    }

    /// `[channel, frame, grid..]` for the given channels, in that order.
    pub fn read<T: Float>(&self, window: &Window, channels: &[usize]) -> Result<Vec<T>> {
        let stored_cells =
            izip!(window.cells, &self.description().axes, &self.reversed).map(|(cells, axis, &is_reversed)| {
                if is_reversed { axis.len - cells.end..axis.len - cells.start } else { cells.clone() }
            });
        let window = &Window { cells: &stored_cells.collect_vec(), ..*window };
        let mut values = zeros(channels.len().saturating_mul(window.len()))?;
        let mut first = 0;
        for array in &self.contents.arrays {
            let held = first..first + array.components();
            let all = channels.iter().map(|&channel| self.channels[channel]).zip(values.chunks_mut(window.len()));
            let wanted = all.filter(|(channel, _)| held.contains(channel)).map(|(channel, to)| (channel - first, to));
            let wanted = wanted.collect_vec();
            if !wanted.is_empty() {
                let at = self.location(window.trajectory);
                array.read(at, window, wanted).map_err(|fault| Error::file(&self.path, fault))?;
            }
            first = held.end;
        }
        reverse_axes(&mut values, &window.cells.iter().map(|cells| cells.len()).collect_vec(), &self.reversed);
        Ok(values)
    }

    /// For each of these cells, whether the file marks it as an obstacle.
    pub fn obstacles(&self, trajectory: usize, cells: &[Range<usize>]) -> Result<Vec<bool>> {
        let grid = self.description().grid();
        let window = Window { trajectory, frames: (0..1).into(), cells: &grid.iter().map(|&len| 0..len).collect_vec() };
        let mut all = vec![false; window.len()];
        for mask in &self.contents.obstacles {
            let mut values = zeros::<f32>(window.len())?;
            mask.read(self.location(trajectory), &window, vec![(0, &mut values)]).at(&self.path)?;
            let marks = values.into_iter().map(|value| value != 0.0).collect_vec();
            izip!(&mut all, layouts::obstacles(&marks, &grid)).for_each(|(cell, is_obstacle)| *cell |= is_obstacle);
        }
        reverse_axes(&mut all, &grid, &self.reversed);
        let is_kept = |mut cell: usize| {
            izip!(&grid, cells).rev().all(|(len, kept)| {
                let index = cell % len;
                cell /= len;
                kept.contains(&index)
            })
        };
        Ok((0..all.len()).filter(|&cell| is_kept(cell)).map(|cell| all[cell]).collect())
    }

    /// Puts the axes in this order of their names, if it has just those. Says whether that changed anything.
    pub fn order_axes(&mut self, names: &[&str]) -> bool {
        let description = &mut self.contents.description;
        let place = |name: &&str| description.axes.iter().position(|axis| axis.name == *name);
        let order: Vec<usize> = names.iter().filter_map(place).unique().collect();
        if order.len() != description.axes.len() || order.len() != names.len() || order.is_sorted() {
            return false;
        }
        let before = description.channels();
        description.axes = order.iter().map(|&axis| description.axes[axis].clone()).collect();
        self.reversed = order.iter().map(|&axis| self.reversed[axis]).collect();
        for role in
            self.contents.arrays.iter_mut().chain(&mut self.contents.obstacles).flat_map(|array| &mut array.roles)
        {
            if let Role::Space(axis) = role {
                *axis = order.iter().position(|own| own == axis).unwrap_or(*axis);
            }
        }
        self.follow_names(&before);
        true
    }

    /// Puts the channels in the order of `other`'s, if they have the same names.
    pub fn order_channels(&mut self, other: &Description) {
        let own = &mut self.contents.description;
        let is_same =
            |names: fn(&Description) -> Vec<String>| names(own).iter().sorted().eq(names(other).iter().sorted());
        let has_same_axes = own.axis_names() == other.axis_names();
        if has_same_axes && is_same(Description::fields) && is_same(Description::constant_fields) {
            let before = own.channels();
            own.variables.clone_from(&other.variables);
            own.constants.clone_from(&other.constants);
            self.follow_names(&before);
        }
    }

    /// Has each channel of the description read the one that had its name `before`.
    fn follow_names(&mut self, before: &[String]) {
        let names = self.description().channels();
        if names.iter().all_unique() {
            let places = names.iter().filter_map(|name| before.iter().position(|own| own == name)).collect_vec();
            self.channels = places.iter().map(|&place| self.channels[place]).collect();
            let description = &mut self.contents.description;
            description.keep_fixed_values(&places[..description.fields().len()]);
        }
    }

    /// A vector's components are along the coordinates, whichever way those are stored, so no sign changes.
    pub fn reverse(&mut self, index: usize) {
        let axis = &mut self.contents.description.axes[index];
        axis.reverse();
        self.reversed[index] ^= true;
    }

    pub fn convert_times(&mut self, clock: Conversion) -> Result<()> {
        self.clock = clock;
        self.times_of(0).map(|times| self.times = times)
    }
}

/// Reverses some axes of row-major `[.., grid..]` values.
pub fn reverse_axes<T>(values: &mut [T], grid: &[usize], reversed: &[bool]) {
    for axis in reversed.iter().positions(|&is_reversed| is_reversed) {
        let inner: usize = grid[axis + 1..].iter().product();
        for block in values.chunks_mut(grid[axis] * inner) {
            block.reverse();
            block.chunks_mut(inner).for_each(<[T]>::reverse);
        }
    }
}

/// Between two frames, over their finite values.
pub fn distance(a: &[f32], b: &[f32]) -> f64 {
    let squares = a.iter().zip(b).map(|(&a, &b)| f64::from(a - b).powi(2));
    squares.filter(|square| square.is_finite()).sum::<f64>().sqrt()
}

/// Takes out the jump where longitudes start again.
fn unwrap_degrees(degrees: &mut [f64]) {
    for index in 1..degrees.len() {
        let step = degrees[index] - degrees[index - 1];
        degrees[index] -= if step.abs() > 180.0 && degrees.len() > 2 { 360.0 * step.signum() } else { 0.0 };
    }
}
