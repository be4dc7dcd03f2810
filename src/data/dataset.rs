//! A file as the user has chosen to read it.

use std::ops::Range;
use std::path::Path;

use itertools::{Itertools, izip};

use super::description::mean_step;
use super::layouts::Layout;
use super::resample::Resampling;
use super::source::Source;
use super::storage::array::{Steps, Window};
use super::{Coefficients, Description, Grid, Read, Reading, Variable};
use crate::domain::Domain;
use crate::domain::{Boundary, per_axis};
use crate::files::Context;
use crate::text::{count, significant, suggest};
use crate::{Error, Result};

/// The values that are read at once when a whole trajectory is gone through.
const BLOCK_VALUES: usize = 1 << 21;

/// Frames, cells and channels are counted among those chosen. Trajectories keep their places in the file.
pub struct Dataset {
    pub(super) source: Source,
    pub reading: Reading,
    pub(super) description: Description,
    /// The number that its first trajectory has among all files.
    pub(super) first: usize,
    /// The stored channel for each of the description's.
    channels: Vec<usize>,
    /// The fields in the order that `--fields` names them; empty without it.
    pub named_order: Vec<usize>,
    frames: Steps,
    cells: Vec<Range<usize>>,
    /// What was assumed in reading it.
    pub notices: Vec<String>,
}

impl Dataset {
    pub(super) fn new(mut source: Source, reading: Reading, first: usize) -> Result<Dataset> {
        let (stored, path) = (source.contents.frames, source.path.clone());
        let frames = reading.frames.map_or(Some(0..stored), |span| span.within(stored));
        let frames = frames
            .ok_or_else(|| Error::file(&path, format!("it has {}, too few for --frames", count(stored, "frame"))))?;
        let step = reading.stride.map_or(1, |stride| stride.max(1) as usize);
        let (description, channels, named_order) =
            choose_channels(&source.contents.description, &reading, source.contents.layout).at(&path)?;
        let mut data = Dataset {
            frames: Steps { start: frames.start, count: frames.len().div_ceil(step), step },
            notices: std::mem::take(&mut source.contents.notices),
            cells: vec![],
            source,
            reading,
            description,
            first,
            channels,
            named_order,
        };
        data.choose_cells()?;
        if let Some(spread) = data.source.times(0)?.and_then(|times| uneven(&times[frames], 0.25)) {
            data.notices.push(format!("its time steps run {spread}, but a model takes them as equal"));
        }
        Ok(data)
    }

    fn choose_cells(&mut self) -> Result<()> {
        let (grid, Dataset { source, reading, description, cells, notices, .. }) = (&self.description.grid(), self);
        let misfit = |option: String| {
            Error::file(&source.path, format!("its grid is {}, which {option} does not fit", Grid(grid.clone())))
        };
        *cells = match &reading.crop {
            Some(crop) => crop.within(grid).ok_or_else(|| misfit(format!("--crop {crop}")))?,
            None => grid.iter().map(|&len| 0..len).collect(),
        };
        let lens = match &reading.resample {
            Some(wanted) if wanted.0.len() != grid.len() => return Err(misfit(format!("--resample {wanted}"))),
            Some(Grid(lens)) => lens.clone(),
            None => cells.iter().map(Range::len).collect(),
        };
        crate::Domain::new(&lens, description.fields().len(), &[Boundary::Wall])?;
        let given = (!reading.boundary.is_empty())
            .then(|| per_axis(&reading.boundary, grid.len()))
            .transpose()
            .at(&source.path)?;
        for (index, (axis, kept, len)) in izip!(&mut description.axes, &*cells, lens).enumerate() {
            if let Some(given) = &given {
                axis.boundary = Some(given[index]);
                notices.retain(|notice| !notice.contains("its boundary is"));
            } else if kept.len() < axis.len && axis.boundary == Some(Boundary::Periodic) {
                notices.push(format!("cropped, {} is no longer periodic: taking a wall", axis.name));
                axis.boundary = Some(Boundary::Wall);
            }
            axis.is_open = [axis.is_open[0] || kept.start > 0, axis.is_open[1] || kept.end < axis.len];
            let coordinates = source.coordinates(index, kept.clone())?;
            if let Some(spread) = coordinates.as_ref().and_then(|coordinates| uneven(coordinates, 0.05)) {
                notices.push(format!("its cells along {} run {spread}, but a model takes them as equal", axis.name));
            }
            let resampling = Resampling { from: kept.len(), to: len, boundary: Boundary::Wall };
            axis.coordinates =
                coordinates.map(|old| if len == kept.len() { old } else { resampling.coordinates(&old) }.into());
            axis.len = len;
        }
        let unknown = description.axes.iter().filter(|axis| axis.boundary.is_none()).map(|axis| &axis.name).join(", ");
        let notice = || format!("the file gives no boundary for {unknown}: taking a wall (see --boundary)");
        notices.extend((!unknown.is_empty()).then(notice));
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.source.path
    }

    pub fn layout(&self) -> &'static str {
        self.source.contents.layout.name()
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    pub fn fingerprint(&self) -> &str {
        &self.source.fingerprint
    }

    pub fn stored_trajectories(&self) -> usize {
        self.source.contents.trajectories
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

    /// A frame's index in the file.
    pub fn stored_frame(&self, frame: usize) -> usize {
        self.frames.at(frame)
    }

    /// All frames, a few at a time.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let cells = self.description.cells().max(self.cells.iter().map(Range::len).product());
        let len = (BLOCK_VALUES / (cells * self.channels.len())).max(1);
        (0..self.frames()).step_by(len).map(move |first| first..self.frames().min(first + len))
    }

    /// As `--fields` names them, or else as they are stored.
    pub fn fields_in_order(&self) -> Vec<usize> {
        super::reading::or(&self.named_order, &(0..self.description.fields().len()).collect_vec())
    }

    pub fn has_field_names(&self) -> bool {
        self.source.contents.has_field_names || !self.reading.names.is_empty()
    }

    /// Whether the layout says which fields are components of vectors.
    pub fn knows_vectors(&self) -> bool {
        matches!(self.source.contents.layout, Layout::Well | Layout::PdeBench)
    }

    /// The mean over the first trajectory, if the file has times.
    pub fn time_step(&self) -> Option<f64> {
        self.source.time_step.map(|step| step * self.frames.step as f64)
    }

    /// The time step or, with no times in the file, the stride.
    pub fn frame_interval(&self) -> f64 {
        self.time_step().unwrap_or(self.frames.step as f64)
    }

    /// `domain`, with the file's cell sizes and time step where it has them.
    pub fn sampled(&self, domain: Domain) -> Result<Domain> {
        let spacing = self.description.axes.iter().map(|axis| axis.cell_size().unwrap_or(1.0));
        domain.with_steps(&spacing.collect::<Vec<_>>(), self.frame_interval())
    }

    /// Frames may lie past the file's last. With no times in the file, they are the stored frames' indices.
    pub fn times(&self, trajectory: usize, frames: Range<usize>) -> Result<Vec<f64>> {
        let times = self.source.times(trajectory)?.unwrap_or_default();
        let (start, step) = (times.first().copied().unwrap_or(0.0), mean_step(&times).unwrap_or(1.0));
        let time = |frame: usize| times.get(frame).copied().unwrap_or(start + step * frame as f64);
        Ok(frames.map(|frame| time(self.stored_frame(frame))).collect())
    }

    pub fn coefficients(&self, trajectory: usize) -> Result<Coefficients> {
        self.source.coefficients(trajectory)
    }

    /// `[channel, frame, grid..]` for the given channels, in that order. All values are finite.
    pub fn read(&self, trajectory: usize, frames: Range<usize>, channels: &[usize]) -> Result<Vec<f32>> {
        self.read_unadvised(trajectory, frames, channels).map_err(|fault| match fault {
            Error::File { path, cause } => Error::file(
                path,
                format!("{cause}. To go on without that trajectory, add --skip {}", self.number(trajectory)),
            ),
            fault => fault,
        })
    }

    /// `[channel, grid..]` for channels that are constant fields.
    pub fn constants(&self, trajectory: usize, channels: &[usize]) -> Result<Vec<f32>> {
        self.read(trajectory, 0..1, channels)
    }

    /// As [`Dataset::read`], but a fault says only what is wrong.
    pub(super) fn read_unadvised(
        &self,
        trajectory: usize,
        frames: Range<usize>,
        channels: &[usize],
    ) -> Result<Vec<f32>> {
        let steps = Steps { start: self.stored_frame(frames.start), count: frames.len(), ..self.frames };
        let window = Window { trajectory, frames: steps, cells: &self.cells };
        let mut values =
            self.source.read(&window, &channels.iter().map(|&channel| self.channels[channel]).collect_vec())?;
        if !crate::solver::is_finite(&values) {
            let at = values.iter().position(|value| !value.is_finite()).unwrap_or(0);
            let (channel, frame) =
                (channels[at / window.len()], steps.at(at % window.len() * steps.count / window.len()));
            let (name, value) = (
                &self.description.channels()[channel],
                if values[at].is_nan() { "NaN or missing" } else { "infinite" },
            );
            let cause = match channel < self.description.fields().len() {
                true => format!("field {name} is {value} in trajectory {trajectory}, frame {frame}"),
                false => format!(
                    "constant field {name} is {value} in trajectory {trajectory} (--constants can leave it out)"
                ),
            };
            return Err(Error::file(self.path(), cause));
        }
        // Outer axes come first: they vectorise, and leave less for the last.
        for (index, (axis, boundary)) in self.description.axes.iter().zip(self.description.boundary()).enumerate() {
            let (from, inner) = (self.cells[index].len(), self.cells[index + 1..].iter().map(Range::len).product());
            if axis.len != from {
                values = Resampling { from, to: axis.len, boundary }.apply(&values, inner)?;
            }
        }
        Ok(values)
    }
}

/// The range of the distances between neighbours, if they differ by more than a `share` of the largest.
fn uneven(values: &[f64], share: f64) -> Option<String> {
    let (least, most) = values.iter().tuple_windows().map(|(a, b)| (b - a).abs()).minmax().into_option()?;
    (most - least > share * most).then(|| format!("from {} to {}", significant(least), significant(most)))
}

/// The description of the chosen channels, the stored channel for each, and the order that the user gave the fields.
fn choose_channels(
    stored: &Description,
    reading: &Reading,
    layout: Layout,
) -> Read<(Description, Vec<usize>, Vec<usize>)> {
    let (mut all, fields) = (stored.clone(), stored.fields());
    if !reading.names.is_empty() {
        if reading.names.len() != fields.len() {
            return Err(format!(
                "it has {} ({}), but --names gives {}",
                count(fields.len(), "field"),
                fields.join(", "),
                reading.names.len()
            )
            .into());
        }
        all.variables = reading.names.iter().map(Variable::scalar).collect();
    }
    if let Some(twice) = all.channels().into_iter().duplicates().next() {
        return Err(format!("two of its fields are called `{twice}`: give --names").into());
    }
    // A vector's name stands for all its components.
    let find = |variables: &[Variable], wanted: &[String], what: &str| -> Read<Vec<usize>> {
        let names = variables
            .iter()
            .flat_map(|own| all.components(own).into_iter().map(move |name| (name, &own.name)))
            .collect_vec();
        let places = |name: &String| {
            let found = names.iter().positions(|(own, whole)| own == name || *whole == name).collect_vec();
            let unknown =
                || format!("it has no {what} `{name}`: {}", suggest(name, names.iter().map(|(name, _)| &**name)));
            if found.is_empty() { Err(unknown()) } else { Ok(found) }
        };
        let places: Vec<usize> = wanted.iter().map(places).flatten_ok().try_collect()?;
        match places.iter().duplicates().next() {
            Some(&twice) => Err(format!("the {what} `{}` is chosen twice", names[twice].0).into()),
            None => Ok(if wanted.is_empty() { (0..names.len()).collect() } else { places }),
        }
    };
    let chosen = find(&all.variables, &reading.fields, "field")?;
    let constants = match &reading.format.constants[..] {
        [none] if none == "none" => vec![],
        // There, the option has named the datasets to read.
        _ if layout == Layout::Plain => find(&all.constants, &[], "")?,
        wanted => find(&all.constants, wanted, "constant field")?,
    };
    let (description, channels) =
        all.subset(&chosen.iter().copied().chain(constants.iter().map(|index| fields.len() + index)).collect_vec());
    let named = chosen
        .iter()
        .filter(|_| !reading.fields.is_empty())
        .filter_map(|field| channels.binary_search(field).ok())
        .collect();
    Ok((description, channels, named))
}
