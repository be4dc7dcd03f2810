//! Data as a user gives it, and the commands that only read it.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::json;

use super::{Report, Runtime};
use crate::base::domain::{Boundary, Domain};
use crate::base::outputs::keep_inputs;
use crate::base::tensors::Tensor;
use crate::base::text::{count, metric};
use crate::base::values::zeros;
use crate::config::{Reading, Setting, reading};
use crate::data::convert::convert;
use crate::data::corpus::{self, Set, Trajectory};
use crate::data::{Array, Guide, OutputFormat, splits};
use crate::{Error, Result};

/// Trajectories in files or in memory, and how to read them. Each call that takes it opens it anew. With a model,
/// files are read as that model's own were, and an array is taken to be sampled as the model's frames are.
#[derive(Clone, Debug, Default)]
pub struct Data {
    pub(super) paths: Vec<PathBuf>,
    pub(super) arrays: Vec<Array>,
    pub(super) options: Vec<(String, String)>,
}

impl Data {
    /// What [`Data::set`] takes.
    pub const SETTINGS: &[Setting] = reading::SETTINGS;

    /// Files or folders: HDF5, NetCDF, `.mat`, `.npy`, `.npz` or `.pt`. `simulate:burgers` and its like name a simulator.
    pub fn files(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Data {
        Data { paths: paths.into_iter().map(Into::into).collect(), ..Data::default() }
    }

    /// An array whose axes are as `--axes` would give them, such as `trajectory,time,field,x,y`.
    pub fn array(array: Tensor, axes: &str) -> Result<Data> {
        if array.shape.iter().try_fold(1usize, |len, &axis| len.checked_mul(axis)) != Some(array.values.len()) {
            return Err(Error::Invalid(format!(
                "{} values do not make an array of shape {:?}",
                array.values.len(),
                array.shape
            )));
        }
        Data::arrays([Array::of(array)?])?.set("axes", axes)
    }

    /// They are read as a NetCDF file's variables if they name their dimensions, and otherwise as a `.npy` or `.npz` file's arrays.
    pub fn arrays(arrays: impl IntoIterator<Item = Array>) -> Result<Data> {
        let arrays = arrays.into_iter().collect_vec();
        match arrays.iter().map(Array::name).duplicates().next() {
            Some(twice) => Err(Error::Invalid(format!("two arrays are called `{twice}`"))),
            None => Ok(Data { arrays, ..Data::default() }),
        }
    }

    /// Whether it is one array that says nothing of its times or its cells.
    pub(super) fn is_bare_array(&self) -> bool {
        matches!(&self.arrays[..], [only] if !only.has_dimensions())
    }

    /// Gives an option for reading a value, as its flag does: `set("boundary", "periodic")`, or `set("dt", 0.1)`.
    pub fn set(mut self, name: &str, value: impl ToString) -> Result<Data> {
        self.options.push((name.into(), value.to_string()));
        self.reading().map(|_| self)
    }

    pub(super) fn reading(&self) -> Result<Reading> {
        Reading::new(&self.options)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.arrays.is_empty()
    }
}

/// Takes the option's value if it is one number, and leaves a list of names.
fn take_number(option: &mut Vec<String>) -> Option<usize> {
    option.iter().exactly_one().ok()?.parse().ok().inspect(|_| option.clear())
}

fn frames_of(set: &Set, trajectory: Trajectory) -> Result<Tensor> {
    let file = &set.files[trajectory.file];
    let fields = (0..file.description().fields().len()).collect_vec();
    let frames = (0..file.frames()).map(|frame| file.read(trajectory.index, frame..frame + 1, &fields));
    let shape = [vec![file.frames(), fields.len()], file.description().grid()].concat();
    Ok(Tensor { shape, values: frames.flatten_ok().try_collect()? })
}

impl Runtime<'_> {
    /// One trajectory's frames, as `[time, field, grid..]` with the fields in their stored order. It is counted from 0 among those that are chosen.
    /// Cells that are missing, or outside the domain, are NaN.
    pub fn read(&self, data: &Data, trajectory: usize) -> Result<Tensor> {
        let set = corpus::only_set(self.open(data, Guide::None)?)?;
        let chosen = set.trajectories().nth(trajectory).ok_or_else(|| {
            Error::Invalid(format!(
                "{trajectory} is not among {}, counted from 0",
                count(set.trajectories().count(), "trajectory")
            ))
        })?;
        frames_of(&set, chosen)
    }

    /// As [`Runtime::read`], for all that are chosen: `[trajectory, time, field, grid..]`.
    pub fn read_all(&self, data: &Data) -> Result<Tensor> {
        let set = corpus::only_set(self.open(data, Guide::None)?)?;
        if let Some(other) = set.files.iter().find(|file| file.frames() != set.files[0].frames()) {
            let [own, first] = [other, &set.files[0]].map(|file| count(file.frames(), "frame"));
            return Err(Error::file(other.path(), format!("it has {own}, but the first has {first}: see --frames")));
        }
        let description = set.description();
        let sizes = [set.trajectories().count(), set.files[0].frames(), description.fields().len()];
        let shape = [&sizes[..], &description.grid()].concat();
        let mut values = zeros(shape.iter().fold(1, |len, &axis| axis.saturating_mul(len)))?;
        let progress = self.progress(sizes[0]);
        for (to, trajectory) in values.chunks_mut(shape[1..].iter().product()).zip(set.trajectories()) {
            to.copy_from_slice(&frames_of(&set, trajectory)?.values);
            progress(1);
        }
        Ok(Tensor { shape, values })
    }

    /// Rewrites data in the format that `out` asks for: `.nc`, `.mat`, `.npy`, or else HDF5 in The Well's layout.
    pub fn convert(&self, data: &Data, out: impl AsRef<Path>) -> Result<Report> {
        let out = out.as_ref();
        let set = corpus::only_set(self.open(data, Guide::None)?)?;
        keep_inputs(out, set.paths())?;
        if OutputFormat::of(out) == OutputFormat::Npy {
            self.notice(
                "a .npy file holds only the fields: no times, coordinates or constant fields, nor what it is a copy of",
            );
        }
        let inputs = &set.files[0].reading.inputs;
        if !inputs.is_empty() {
            self.notice(format!("inputs are written as fields: read the copy with --inputs {}", inputs.join(",")));
        }
        if splits::given(&set).is_some() {
            self.notice("one file cannot keep the folders' split: to keep it, convert each folder");
        }
        let trajectories = set.trajectories().count();
        let frames = set.files[0].frames();
        convert(&set, out, self.guard(), self.progress(trajectories * frames))?;
        let text =
            format!("wrote {} of {} to {}\n", count(trajectories, "trajectory"), count(frames, "frame"), out.display());
        Ok(Report::new(text, json!({"trajectories": trajectories, "frames": frames})))
    }

    /// The domain of some data, as `--like` takes it. A `grid` takes the place of the data's own, and so does a number
    /// for `fields` or `constants`. With those, `like` needs no files: `boundary`, `spacing` and `dt` give the rest.
    pub fn domain(&self, like: &Data, grid: Option<&[usize]>) -> Result<Domain> {
        let mut reading = like.reading()?;
        let fields = take_number(&mut reading.fields);
        let constants = take_number(&mut reading.format.constants);
        let boundary = if grid.is_some() { std::mem::take(&mut reading.boundary) } else { vec![] };
        let spacing = if like.is_empty() { std::mem::take(&mut reading.spacing) } else { vec![] };
        let time_step = reading.dt.take_if(|_| like.is_empty());
        let like = match reading.flags().first() {
            _ if !like.is_empty() => {
                let set = corpus::only_set(self.open_as(like, &reading, Guide::None)?)?;
                Some(set.files[0].sampled(set.description().domain()?)?)
            }
            Some(flag) if grid.is_some() => {
                return Err(Error::Invalid(format!("{flag} is for data: give that with --like")));
            }
            _ => None,
        };
        let grid = grid.or(like.as_ref().map(|like| &like.grid[..]));
        let Some((grid, fields)) = grid.zip(fields.or(like.as_ref().map(|like| like.fields))) else {
            return Err(Error::Invalid(
                "give a shape: `--grid 128x128 --fields 2 --boundary wall`, or `--like DATA`".into(),
            ));
        };
        let domain = match &like {
            Some(like) if boundary.is_empty() => Domain::new(grid, fields, &like.boundary),
            _ => Domain::new(grid, fields, self.or_walls(&boundary)),
        };
        let domain = domain?.with_constants(constants.or(like.as_ref().map(|like| like.constants)).unwrap_or(0))?;
        match like.as_ref().filter(|like| like.rank() == domain.rank()) {
            Some(like) => domain.with_steps(&like.spacing(), like.time_step()),
            None if spacing.len() > 1 => domain.with_steps(&spacing, time_step.unwrap_or(1.0)),
            None => {
                domain.with_steps(&vec![spacing.first().copied().unwrap_or(1.0); grid.len()], time_step.unwrap_or(1.0))
            }
        }
    }

    pub(super) fn or_walls<'b>(&self, boundary: &'b [Boundary]) -> &'b [Boundary] {
        if boundary.is_empty() {
            self.notice("no --boundary is given: taking a wall");
            return &[Boundary::Wall];
        }
        boundary
    }

    /// Opens data, and says what was assumed about it.
    pub(super) fn open(&self, data: &Data, guide: Guide) -> Result<Vec<Set>> {
        self.open_as(data, &data.reading()?, guide)
    }

    fn open_as(&self, data: &Data, reading: &Reading, guide: Guide) -> Result<Vec<Set>> {
        let sets = match &data.arrays[..] {
            [] if data.paths.is_empty() => return Err(Error::Invalid("no data is given".into())),
            [] => corpus::open(&data.paths, reading, guide)?,
            arrays => corpus::open_arrays(arrays, reading, guide)?,
        };
        self.notices(&corpus::notices(&sets));
        Ok(sets)
    }

    /// For training. If that goes on from a model, it is on the grid that the model has seen.
    pub(super) fn open_for_training(&self, data: &Data, model: Option<&Path>) -> Result<Vec<Set>> {
        // Training itself says what is wrong with a model.
        let model = model.and_then(|path| crate::model::Model::load(path).ok());
        let readings = model.filter(|model| !model.is_general()).map(|model| model.readings());
        self.open(data, readings.as_deref().map_or(Guide::None, Guide::Trained)).inspect(|sets| self.note_size(sets))
    }

    /// For a command that tells trajectories apart by all their values.
    pub(super) fn note_size(&self, sets: &[Set]) {
        const SLOW_BYTES: u64 = 4 << 30;
        let bytes: u64 = sets.iter().flat_map(Set::paths).flat_map(Path::metadata).map(|found| found.len()).sum();
        if bytes > SLOW_BYTES {
            let size = metric(bytes as f64, "B");
            self.notice(format!(
                "all {size} are read through to fingerprint them, unless the cache has that from before"
            ));
        }
    }
}
