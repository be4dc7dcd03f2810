//! The trajectories of a file, or of one run in several files, with their frames in order and before the user's choices.

use std::ops::Range;
use std::path::Path;

use itertools::{Itertools, izip};

use super::file::DataFile;
use super::storage::array::{Steps, Window};
use super::storage::values::Float;
use super::{Description, Guide, timeline};
use crate::Result;
use crate::base::text::{count, digest};
use crate::base::values::zeros;

/// The values that are read at once when a whole trajectory is gone through.
const BLOCK_VALUES: usize = 1 << 21;
/// An imaginary part below this share of the real one is rounding.
const ROUNDING: f32 = 1e-5;
/// One above this share, in any frames, is not.
const SUBSTANTIAL: f32 = 0.1;

/// Where a frame is stored.
#[derive(Clone, Copy)]
pub struct Place {
    pub file: usize,
    pub frame: usize,
}

pub struct Source {
    pub files: Vec<DataFile>,
    pub description: Description,
    pub trajectories: usize,
    pub frames: usize,
    /// Those of the first trajectory.
    pub times: Option<Vec<f64>>,
    pub notices: Vec<String>,
    /// For each frame. Empty if they are those of one file, as it stores them.
    places: Vec<Place>,
    /// The files' channel for each of the description's.
    pub(super) channels: Vec<usize>,
}

/// `frames` a few at a time, if each has so many `values`.
pub fn blocks(frames: Range<usize>, values: usize) -> impl Iterator<Item = Range<usize>> {
    let len = (BLOCK_VALUES / values.max(1)).max(1);
    frames.clone().step_by(len).map(move |first| first..frames.end.min(first + len))
}

impl Source {
    pub fn new(mut files: Vec<DataFile>, guide: Guide) -> Source {
        let notices = files.iter_mut().flat_map(|file| std::mem::take(&mut file.contents.notices)).unique().collect();
        let times: Option<Vec<&Vec<f64>>> = files.iter().map(|file| file.times.as_ref()).collect();
        let mut source = Source {
            description: files[0].description().clone(),
            trajectories: files[0].contents.trajectories,
            frames: files.iter().map(|file| file.contents.frames).sum(),
            times: times.map(|times| times.into_iter().flatten().copied().collect()),
            notices,
            places: vec![],
            channels: (0..files[0].description().channels().len()).collect(),
            files,
        };
        source.order_frames();
        source.drop_rounding(guide);
        source
    }

    fn order_frames(&mut self) {
        let places = |(file, own): (usize, &DataFile)| (0..own.contents.frames).map(move |frame| Place { file, frame });
        let stored = || self.files.iter().enumerate().flat_map(places).collect_vec();
        // Where each trajectory has its own times, a restart in the first says nothing of the others.
        let holds_for_all =
            |(order, _): &(Vec<usize>, String)| !self.has_times_for_each_trajectory() || order.len() == self.frames;
        let reordered = self.times.as_deref().and_then(timeline::reorder).filter(holds_for_all);
        if let Some((order, notice)) = reordered {
            let stored = stored();
            self.places = order.iter().map(|&frame| stored[frame]).collect();
            self.times = self.times.as_ref().map(|times| order.iter().map(|&frame| times[frame]).collect());
            self.notices.extend((self.files.len() == 1 || order.len() < self.frames).then_some(notice));
            self.frames = order.len();
        } else if self.files.len() > 1 {
            self.places = stored();
        }
        if self.files.len() > 1 {
            let others = count(self.files.len() - 1, "other file");
            let order = if self.times.is_some() { "times" } else { "names" };
            self.notices.push(format!(
                "taking it and {others} as one run, in the order of their {order} (see --separate-files)"
            ));
        }
    }

    /// Makes real each complex channel whose imaginary part is rounding, unless a model has that part.
    fn drop_rounding(&mut self, guide: Guide) {
        for name in self.files[0].contents.complex.clone() {
            let [real, imaginary] = ["_re", "_im"].map(|ending| format!("{name}{ending}"));
            let names = self.description.channels();
            let Some(parts) =
                [&real, &imaginary].iter().filter_map(|part| names.iter().position(|own| own == *part)).collect_array()
            else {
                continue;
            };
            if guide.has_field(&imaginary) || names.contains(&name) || !self.is_real(parts) {
                continue;
            }
            self.channels.remove(parts[1]);
            let fields = (0..self.description.fields().len()).filter(|&field| field != parts[1]).collect_vec();
            self.description.keep_fixed_values(&fields);
            let Description { variables, constants, units, .. } = &mut self.description;
            for list in [variables, constants] {
                list.retain(|variable| variable.name != imaginary);
                list.iter_mut()
                    .filter(|variable| variable.name == real)
                    .for_each(|variable| variable.name = name.clone());
            }
            let moved = units.remove(&real).map(|unit| (name.clone(), unit));
            units.extend(moved);
            self.notices.push(format!("the imaginary part of {name} is only rounding: dropping it"));
        }
    }

    fn is_real(&self, parts: [usize; 2]) -> bool {
        let cells = self.all_cells();
        let mut largest = [0f32; 2];
        for (trajectory, frames) in
            (0..self.trajectories).flat_map(|own| self.blocks(2).map(move |frames| (own, frames)))
        {
            let window = Window { trajectory, frames: frames.into(), cells: &cells };
            for (largest, part) in
                izip!(&mut largest, self.read::<f32>(&window, &parts).unwrap_or_default().chunks(window.len()))
            {
                *largest = part.iter().fold(*largest, |largest, value| largest.max(value.abs()));
            }
            if largest[1] > SUBSTANTIAL * largest[0] {
                return false;
            }
        }
        largest[1] <= ROUNDING * largest[0]
    }

    pub fn path(&self) -> &Path {
        &self.files[0].path
    }

    pub fn all_cells(&self) -> Vec<Range<usize>> {
        self.description.axes.iter().map(|axis| 0..axis.len).collect()
    }

    /// All frames, as many at a time as suits reading so many channels.
    pub fn blocks(&self, channels: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        blocks(0..self.frames, channels * self.description.cells())
    }

    pub fn place(&self, frame: usize) -> Place {
        self.places.get(frame).copied().unwrap_or(Place { file: 0, frame })
    }

    /// See [`DataFile::fingerprint`].
    pub fn fingerprint(&self) -> String {
        match &self.files[..] {
            [only] => only.fingerprint.clone(),
            files => digest(files.iter().map(|file| &file.fingerprint)),
        }
    }

    pub fn has_times_for_each_trajectory(&self) -> bool {
        self.files.iter().any(DataFile::has_times_for_each_trajectory)
    }

    pub fn times_of(&self, trajectory: usize) -> Result<Option<Vec<f64>>> {
        if trajectory == 0 || !self.has_times_for_each_trajectory() {
            return Ok(self.times.clone());
        }
        let stored: Vec<_> = self.files.iter().map(|file| file.times_of(trajectory)).try_collect()?;
        let time = |Place { file, frame }| Some(stored[file].as_ref()?[frame]);
        Ok((0..self.frames).map(|frame| time(self.place(frame))).collect())
    }

    /// `[channel, frame, grid..]` for the given channels, in that order.
    pub fn read<T: Float>(&self, window: &Window, channels: &[usize]) -> Result<Vec<T>> {
        let channels = channels.iter().map(|&channel| self.channels[channel]).collect_vec();
        if self.places.is_empty() || channels.is_empty() {
            return self.files[0].read(window, &channels);
        }
        let Steps { count, step, .. } = window.frames;
        let places = (0..count).map(|index| self.places[window.frames.at(index)]).collect_vec();
        let mut values = zeros(channels.len() * window.len())?;
        let mut filled = 0;
        for stretch in places.chunk_by(|a, b| a.file == b.file && a.frame + step == b.frame) {
            let part = Window { frames: Steps { start: stretch[0].frame, count: stretch.len(), step }, ..*window };
            let read = self.files[stretch[0].file].read(&part, &channels)?;
            for (to, from) in values.chunks_mut(window.len()).zip(read.chunks(part.len())) {
                to[filled..][..from.len()].copy_from_slice(from);
            }
            filled += part.len();
        }
        Ok(values)
    }
}
