//! A file, or a run in several files, as the user has chosen to read it.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use itertools::Itertools;

use super::identity::{self, Identity, Origin};
use super::layouts::Layout;
use super::mask::Masks;
use super::missing::Marked;
use super::resample::Resampling;
use super::simulate::Simulator;
use super::source::{Source, blocks};
use super::storage::array::{Steps, Window};
use super::{Coefficients, Description, Guide, Reading, channels, timeline};
use crate::base::domain::Domain;
use crate::base::files::Context;
use crate::base::text::{count, significant};
use crate::base::time::TimeUnit;
use crate::{Error, Result};

/// Time steps within this share of the longest are even. PDEBench's frames are only nearly so.
const EVEN: f64 = 0.25;

/// Frames, cells and channels are counted among those chosen. Trajectories keep their places in the file.
pub struct Dataset {
    pub(super) source: Source,
    pub reading: Reading,
    pub(super) description: Description,
    /// The number that its first trajectory has among all files.
    pub(super) first: usize,
    /// The stored channel for each of the description's.
    pub(super) channels: Vec<usize>,
    /// The fields in the order that `--fields` names them; empty without it.
    pub named_order: Vec<usize>,
    frames: Steps,
    pub(super) cells: Vec<Range<usize>>,
    pub(super) time_step: Option<f64>,
    is_uneven: bool,
    /// `--dt`, unless the file agrees with it.
    given_step: Option<f64>,
    /// Whether axes were turned so that their coordinates ascend.
    pub(super) ascends: bool,
    pub(super) masks: Masks,
    identities: OnceLock<HashMap<usize, Identity>>,
    /// What was assumed in reading it.
    pub notices: Vec<String>,
}

impl Dataset {
    pub(super) fn new(mut source: Source, reading: Reading, first: usize, guide: Guide) -> Result<Dataset> {
        let frames = reading.frames.map_or(Some(0..source.frames), |span| span.within(source.frames));
        let too_few = || format!("it has {}, too few for --frames", count(source.frames, "frame"));
        let frames = frames.ok_or_else(too_few).at(source.path())?;
        let step = reading.stride.map_or(1, |stride| stride.max(1) as usize);
        let (description, channels, named_order) =
            channels::choose(&source.description, &reading, &source.files[0].contents).at(source.path())?;
        let mut data = Dataset {
            frames: Steps { start: frames.start, count: frames.len().div_ceil(step), step },
            notices: std::mem::take(&mut source.notices),
            cells: vec![],
            time_step: None,
            is_uneven: false,
            given_step: None,
            ascends: guide.is_current(),
            masks: Masks::default(),
            identities: OnceLock::new(),
            source,
            reading,
            description,
            first,
            channels,
            named_order,
        };
        data.choose_cells(guide)?;
        data.choose_mask(guide)?;
        data.find_time_step()?;
        Ok(data)
    }

    fn find_time_step(&mut self) -> Result<()> {
        let trajectory = self.trajectories().next().unwrap_or(0);
        let stored_step = |times: &[f64]| timeline::time_step(times, &timeline::gaps(times));
        let own_step = self.source.times.as_deref().and_then(stored_step);
        self.given_step = self.reading.dt.filter(|given| own_step.is_none_or(|own| (own / given - 1.0).abs() > 1e-3));
        if let Some(own) = own_step.filter(|_| self.given_step.is_some()) {
            self.notices.push(format!("its time step is {}: taking --dt in its place, with no gaps", significant(own)));
            self.description.time_unit = None;
        }
        let Some(stored) = self.stored_times(trajectory)? else { return Ok(()) };
        let times = self.times(trajectory, 0..self.frames())?;
        let gaps = self.gaps(trajectory)?;
        let around = || stored_step(&stored).or(self.reading.dt).map(|step| step * self.frames.step as f64);
        self.time_step = timeline::time_step(&times, &gaps).or_else(around);
        if let Some(&frame) = gaps.first() {
            let [from, to] = [frame - 1, frame].map(|frame| times[frame]).map(|time| time as f32);
            let others = if gaps.len() > 1 {
                format!(", and at {}", count(gaps.len() - 1, "later frame"))
            } else {
                String::new()
            };
            self.notices
                .push(format!("its time jumps from {from} to {to} at frame {frame}{others}: no window spans a gap"));
        }
        self.is_uneven = timeline::is_uneven(&times, &gaps);
        if self.source.has_times_for_each_trajectory() { self.compare_trajectories() } else { Ok(()) }
    }

    /// Names the first of the later trajectories that has a gap, and the first that has another time step.
    fn compare_trajectories(&mut self) -> Result<()> {
        let [mut broken, mut differing] = [None, None];
        for trajectory in self.trajectories().skip(1).collect_vec() {
            let gaps = self.gaps(trajectory)?;
            let times = self.times(trajectory, 0..self.frames())?;
            self.is_uneven |= timeline::is_uneven(&times, &gaps);
            let step = timeline::time_step(&times, &gaps);
            let other = step.zip(self.time_step).filter(|(own, first)| (own / first - 1.0).abs() > 0.02);
            broken = broken.or(gaps
                .first()
                .map(|frame| format!("trajectory {trajectory} has a gap before frame {frame}: no window spans a gap")));
            differing = differing.or(other.map(|(own, first)| {
                format!(
                    "trajectory {trajectory} has a time step of {}, and the first has {}",
                    significant(own),
                    significant(first)
                )
            }));
        }
        // The means of uneven steps differ by chance.
        let differing = differing.filter(|_| !self.is_uneven);
        self.is_uneven |= differing.is_some();
        self.notices.extend(broken.into_iter().chain(differing));
        Ok(())
    }

    pub fn path(&self) -> &Path {
        self.source.path()
    }

    /// More than one if a run is spread over several.
    pub fn paths(&self) -> impl Iterator<Item = &Path> + Clone {
        self.source.files.iter().map(|file| &*file.path)
    }

    pub fn layout(&self) -> &'static str {
        self.source.files[0].contents.layout.name()
    }

    /// If that is what it is, it also has the trajectories that [`Simulator::fresh`] names.
    pub fn simulator(&self) -> Option<&Simulator> {
        self.source.files[0].simulator()
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    /// From a few of its values. [`Dataset::identity`] is from all.
    pub fn fingerprint(&self) -> String {
        self.source.fingerprint()
    }

    /// That of each of its files alone.
    pub fn file_fingerprints(&self) -> impl Iterator<Item = &str> {
        self.source.files.iter().map(|file| &*file.fingerprint)
    }

    /// What `convert` made a trajectory from.
    pub fn origin(&self, trajectory: usize) -> Option<Origin> {
        Origin::stored(&self.source, trajectory)
    }

    /// Of a chosen trajectory. The first call reads all of those.
    pub fn identity(&self, trajectory: usize) -> &Identity {
        &self.identities.get_or_init(|| self.trajectories().zip(identity::identify(self)).collect())[&trajectory]
    }

    pub fn stored_trajectories(&self) -> usize {
        self.source.trajectories
    }

    /// Those that are chosen.
    pub fn trajectories(&self) -> impl Iterator<Item = usize> {
        (0..self.stored_trajectories()).filter(|&trajectory| self.reading.takes(self.number(trajectory)))
    }

    /// What `--trajectories` and `--skip` call a trajectory.
    pub fn number(&self, trajectory: usize) -> usize {
        self.first + trajectory
    }

    pub fn frames(&self) -> usize {
        self.frames.count
    }

    /// A frame's index before `--frames` and `--stride`.
    pub fn stored_frame(&self, frame: usize) -> usize {
        self.frames.at(frame)
    }

    /// All frames, a few at a time.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let cells = self.description.cells().max(self.cells.iter().map(Range::len).product());
        blocks(0..self.frames(), cells * self.channels.len())
    }

    /// As `--fields` names them, or else as they are stored.
    pub fn fields_in_order(&self) -> Vec<usize> {
        crate::config::reading::or(&self.named_order, &(0..self.description.fields().len()).collect_vec())
    }

    pub fn has_field_names(&self) -> bool {
        self.source.files[0].contents.has_field_names || !self.reading.names.is_empty()
    }

    /// Whether the layout says which fields are components of vectors.
    pub fn knows_vectors(&self) -> bool {
        matches!(self.source.files[0].contents.layout, Layout::Well | Layout::PdeBench | Layout::Simulated)
    }

    /// The mean over the chosen frames of the first trajectory, if there are times.
    pub fn time_step(&self) -> Option<f64> {
        self.time_step
    }

    pub fn time_unit(&self) -> Option<&TimeUnit> {
        self.description.time_unit.as_ref()
    }

    /// Whether a trajectory has a time, but only one, and so no step.
    pub fn has_lone_time(&self, trajectory: usize) -> Result<bool> {
        Ok(self.time_step.is_none() && self.stored_times(trajectory)?.is_some())
    }

    /// The time step or, with no times in the file, the stride.
    pub fn frame_interval(&self) -> f64 {
        self.time_step().unwrap_or(self.frames.step as f64)
    }

    /// Takes the time step from these frames of a trajectory, if they have another than the rest.
    pub fn focus(&mut self, trajectory: usize, frames: Range<usize>) -> Result<()> {
        let Some((usual, stretch)) =
            self.time_step.zip(self.stretches(trajectory)?.into_iter().find(|own| own.contains(&frames.start)))
        else {
            return Ok(());
        };
        // All of an even stretch gives the step with less rounding, and all of a scattered one with less chance.
        let mut times = self.times(trajectory, stretch.clone())?;
        if timeline::uneven(&times, &[], EVEN).is_some() && !timeline::is_scattered(&times) {
            let end = frames.end.max(frames.start + 2).min(stretch.end);
            times = self.times(trajectory, frames.start.min(end - 2)..end)?;
        }
        self.time_step = Some(timeline::time_step(&times, &[]).unwrap_or(usual));
        Ok(())
    }

    /// `domain`, with the file's cell sizes and time step where it has them.
    pub fn sampled(&self, domain: Domain) -> Result<Domain> {
        let spacing = self.description.axes.iter().map(|axis| axis.cell_size().unwrap_or(1.0));
        domain.with_steps(&spacing.collect::<Vec<_>>(), self.frame_interval())
    }

    /// Before `--frames` and `--stride`.
    fn stored_times(&self, trajectory: usize) -> Result<Option<Vec<f64>>> {
        match self.given_step {
            Some(step) => Ok(Some((0..self.source.frames).map(|frame| step * frame as f64).collect())),
            None => self.source.times_of(trajectory),
        }
    }

    /// Frames may lie past the file's last. With no times in the file, they are the stored frames' indices.
    pub fn times(&self, trajectory: usize, frames: Range<usize>) -> Result<Vec<f64>> {
        let stored = frames.map(|frame| self.stored_frame(frame));
        let Some(times) = self.stored_times(trajectory)? else { return Ok(stored.map(|frame| frame as f64).collect()) };
        let last = times.len() - 1;
        let step = self.frame_interval() / self.frames.step as f64;
        Ok(stored.map(|frame| times[frame.min(last)] + step * frame.saturating_sub(last) as f64).collect())
    }

    /// The frames that do not follow from the one before.
    fn gaps(&self, trajectory: usize) -> Result<Vec<usize>> {
        let stored = self.stored_times(trajectory)?.unwrap_or_default();
        let Steps { start, count, step } = self.frames;
        let after =
            timeline::gaps(&stored).into_iter().filter_map(|frame| Some(frame.checked_sub(start)?.div_ceil(step)));
        let after = after.filter(|frame| (1..count).contains(frame)).dedup().collect_vec();
        // A stride may step over the gaps evenly.
        let is_even = || {
            timeline::uneven(&(0..count).map(|frame| stored[self.frames.at(frame)]).collect_vec(), &[], 0.02).is_none()
        };
        Ok(if step > 1 && count > 2 && !after.is_empty() && is_even() { vec![] } else { after })
    }

    /// A trajectory's frames, cut at each gap.
    pub fn stretches(&self, trajectory: usize) -> Result<Vec<Range<usize>>> {
        let cuts = [0].into_iter().chain(self.gaps(trajectory)?).chain([self.frames()]);
        Ok(cuts.tuple_windows().map(|(start, end)| start..end).collect())
    }

    pub fn coefficients(&self, trajectory: usize) -> Result<Coefficients> {
        self.source.files[0].coefficients(trajectory)
    }

    /// Whether the steps between its chosen frames differ by more than 2%, gaps and rounding aside.
    pub fn is_uneven(&self) -> bool {
        self.is_uneven
    }

    /// `[channel, frame, grid..]` for the given channels, in that order. Fields are NaN where they are missing or outside
    /// the domain. Constant fields and inputs are 0 outside it. All other values are finite.
    pub fn read(&self, trajectory: usize, frames: Range<usize>, channels: &[usize]) -> Result<Vec<f32>> {
        self.advised(trajectory, self.read_settled(trajectory, frames, channels, false))
    }

    /// As [`Dataset::read`], but fields are NaN only outside the domain. No later frame has a part in filling them.
    pub fn read_filled(&self, trajectory: usize, frames: Range<usize>, channels: &[usize]) -> Result<Vec<f32>> {
        self.advised(trajectory, self.read_settled(trajectory, frames, channels, true))
    }

    /// For a copy, in which nothing is made up.
    pub(super) fn read_unfilled(
        &self,
        trajectory: usize,
        frames: Range<usize>,
        channels: &[usize],
        marked: Marked,
    ) -> Result<Vec<f32>> {
        self.advised(trajectory, self.read_with_holes(trajectory, frames, channels, marked))
    }

    /// `[channel, grid..]` for channels that are constant fields.
    pub fn constants(&self, trajectory: usize, channels: &[usize]) -> Result<Vec<f32>> {
        self.read(trajectory, 0..1, channels)
    }

    /// Adds to a trajectory's fault how to do without it.
    pub(super) fn advised<T>(&self, trajectory: usize, result: Result<T>) -> Result<T> {
        result.map_err(|fault| match fault {
            Error::File { path, cause } => Error::file(
                path,
                format!("{cause}. To go on without that trajectory, add --skip {}", self.number(trajectory)),
            ),
            fault => fault,
        })
    }

    /// The cells along each axis, after `--crop` and before `--resample`.
    pub(super) fn kept_grid(&self) -> Vec<usize> {
        self.cells.iter().map(Range::len).collect()
    }

    pub(super) fn is_resampled(&self) -> bool {
        self.kept_grid() != self.description.grid()
    }

    /// `[channel, frame, kept grid..]`, as the file has them.
    pub(super) fn read_kept(&self, trajectory: usize, frames: Range<usize>, channels: &[usize]) -> Result<Vec<f32>> {
        let steps = Steps { start: self.stored_frame(frames.start), count: frames.len(), ..self.frames };
        let window = Window { trajectory, frames: steps, cells: &self.cells };
        self.source.read(&window, &channels.iter().map(|&channel| self.channels[channel]).collect_vec())
    }

    /// From `[.., kept grid..]` to the description's grid.
    pub(super) fn resample(&self, mut values: Vec<f32>) -> Result<Vec<f32>> {
        // Outer axes come first: they vectorise, and leave less for the last.
        for (index, (axis, boundary)) in self.description.axes.iter().zip(self.description.boundary()).enumerate() {
            let from = self.cells[index].len();
            let inner = self.cells[index + 1..].iter().map(Range::len).product();
            if axis.len != from {
                values = Resampling { from, to: axis.len, boundary }.apply(&values, inner)?;
            }
        }
        Ok(values)
    }
}
