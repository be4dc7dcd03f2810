//! Many files, sorted into sets that can share a batch.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use itertools::{Itertools, izip};

use super::alignment::Aligner;
use super::file::DataFile;
use super::identity::Identity;
use super::layouts::Wanted;
use super::sizes::{self, Size};
use super::source::Source;
use super::storage::handles::Handles;
use super::{Array, Dataset, Description, Guide, Reading, ReadingRecord, runs};
use crate::base::files::Context;
use crate::base::text::{count, significant};
use crate::{Error, Result};

const EXTENSIONS: [&str; 12] = ["h5", "hdf5", "hdf", "he5", "nc", "nc4", "cdf", "npy", "npz", "mat", "pt", "pth"];
/// A folder stands for files with the endings from this one on only if it has none with the others: a simulation's
/// settings and weights often lie beside its output.
const FIRST_DOUBTFUL: usize = 8;
/// Files that cannot be read are listed together, up to this many.
const MAX_FAULTS: usize = 10;

/// Files of one system on one grid.
pub struct Set {
    pub files: Vec<Dataset>,
    sizes: OnceLock<Vec<Size>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Trajectory {
    /// Among the files of its set.
    pub file: usize,
    pub index: usize,
}

/// Opens files, and all data files in folders.
pub fn open(paths: &[PathBuf], reading: &Reading, guide: Guide) -> Result<Vec<Set>> {
    let mut notices = vec![];
    let found: Vec<PathBuf> = paths.iter().map(|path| files_at(path, &mut notices)).flatten_ok().try_collect()?;
    let mut sets = open_found(&found, Handles::default(), reading, guide)?;
    sets[0].files[0].notices.extend(notices);
    Ok(sets)
}

pub fn open_arrays(arrays: &[Array], reading: &Reading, guide: Guide) -> Result<Vec<Set>> {
    open_found(&["<array>".into()], Handles::of_arrays(arrays), reading, guide)
}

fn open_found(found: &[PathBuf], handles: Handles, reading: &Reading, guide: Guide) -> Result<Vec<Set>> {
    let handles = Arc::new(handles);
    let mut aligner = Aligner::new(guide);
    let distinct = found.iter().unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.into()));
    let files = gather(distinct.map(|path| {
        let mut file = open_file(path, reading, guide, &handles)?;
        guide.hide_new_coordinates(&mut file);
        aligner.align(&mut file).map(|()| file)
    }))?;
    let separate_files = reading.separate_files || guide.lenders().iter().any(|known| known.options.separate_files);
    let runs = if separate_files {
        files.into_iter().map(|file| vec![file]).collect()
    } else {
        runs::group(files, guide.is_current())
    };

    let mut total = 0;
    let chosen = gather(runs.into_iter().filter_map(|files| {
        let first = total;
        total += files[0].contents.trajectories;
        let own = Reading { format: files[0].format.clone(), separate_files, ..reading.clone() };
        (first..total)
            .any(|number| own.takes(number))
            .then(|| choose(Source::new(files, guide), own, reading, first, guide))
    }))?;
    if let Some(span) = reading.trajectories.iter().chain(&reading.skip).find(|span| span.within(total).is_none()) {
        return Err(Error::Invalid(format!("{span} is not among {}, counted from 0", count(total, "trajectory"))));
    } else if chosen.is_empty() {
        return Err(Error::Invalid("--skip leaves no trajectories".into()));
    }
    let mut sets = vec![];
    chosen.into_iter().for_each(|data| add(&mut sets, data));
    sets.iter_mut().for_each(Set::find_masks);
    Ok(sets)
}

/// All results, or the first few faults together.
fn gather<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut values = vec![];
    let mut faults =
        results.filter_map(|result| result.map(|value| values.push(value)).err()).take(MAX_FAULTS).collect_vec();
    match faults.len() {
        0 => Ok(values),
        1 => Err(faults.remove(0)),
        _ => Err(Error::Invalid(format!("several files cannot be read:\n  {}", faults.iter().join("\n  ")))),
    }
}

/// The user's format comes first. The model's serves where that fails, or where the file's axes had to be inferred.
fn open_file(path: &Path, own: &Reading, guide: Guide, handles: &Arc<Handles>) -> Result<DataFile> {
    let mut lent = ReadingRecord::formats(guide.lenders(), &own.format).into_iter();
    let readings = || [own].into_iter().chain(guide.lenders().iter().map(|known| &known.options));
    let masks = readings().take(if own.mask.is_some() { 1 } else { usize::MAX });
    let wanted = &Wanted {
        inputs: readings().flat_map(|reading| &reading.inputs).unique().cloned().collect(),
        masks: masks.filter_map(|reading| reading.mask.as_ref()?.field()).unique().cloned().collect(),
    };
    let mut with_lent = |suits: &dyn Fn(&DataFile) -> bool| {
        lent.find_map(|format| DataFile::open(path, &format, wanted, handles).ok().filter(suits))
    };
    match DataFile::open(path, &own.format, wanted, handles) {
        Ok(file) if file.contents.layout.is_plain() && own.format.axes.is_empty() => {
            let has_same_frames =
                |other: &DataFile| other.contents.frames == file.contents.frames && other.times == file.times;
            Ok(with_lent(&has_same_frames).unwrap_or(file))
        }
        opened => opened.or_else(|fault| with_lent(&|_| true).ok_or(fault)),
    }
}

/// `first` is the number of its first trajectory among all files. `typed` is what the user gave.
fn choose(source: Source, reading: Reading, typed: &Reading, first: usize, guide: Guide) -> Result<Dataset> {
    let mut reading = ReadingRecord::complete(guide.lenders(), reading, &source);
    // An array can state neither, so every call on one would be told of them.
    let is_expected = |flag: &str| {
        source.files[0].is_in_memory() && ["--axes ", "--boundary "].iter().any(|own| flag.starts_with(own))
    };
    let inherited =
        reading.flags().into_iter().filter(|flag| !typed.flags().contains(flag) && !is_expected(flag)).join(" ");
    if source.files[0].simulator().is_some() && reading.inputs.is_empty() {
        reading.inputs = source.description.input_fields();
    }
    let stated = &source.description;
    let is_overruled =
        typed.boundary.is_empty() && reading.asks_for_sides() && stated.axes.iter().all(|axis| axis.boundary.is_some());
    let overruled = is_overruled.then(|| stated.shown_boundary());
    let mut data = Dataset::new(source, reading, first, guide)?;
    if let Some(own) = overruled.filter(|own| *own != data.description().shown_boundary()) {
        data.notices.push(format!(
            "its own boundary is {}, which the model's overrules: give --boundary to choose",
            own.join(",")
        ));
    }
    data.notices
        .extend((!inherited.is_empty()).then(|| format!("reading it as the model's data was read: {inherited}")));
    Ok(data)
}

fn add(sets: &mut Vec<Set>, mut file: Dataset) {
    let Some(set) = sets.iter_mut().find(|set| set.description().difference(file.description()).is_none()) else {
        let is_sibling = |other: &&Dataset| {
            other.path().parent() == file.path().parent() && other.description().has_name_of(file.description())
        };
        let sibling = sets.iter().map(|set| &set.files[0]).find(is_sibling).filter(|_| file.simulator().is_none());
        file.notices.extend(sibling.map(|other| disagreement(&file, other)));
        // These read whole frames, so a set's first file stands for all.
        file.notices.extend(file.unknown_boundaries());
        file.notices.extend(sizes::swallowed(&file));
        return sets.push(Set { files: vec![file], sizes: OnceLock::new() });
    };
    let first = &set.files[0];
    let mut compare = |what: &str, own: Option<f64>, theirs: Option<f64>| {
        if let Some((own, theirs)) = own.zip(theirs).filter(|(own, theirs)| (own - theirs).abs() > 0.02 * own) {
            let [own, theirs] = [own, theirs].map(significant);
            file.notices.push(format!("its {what} is {own}, but that of {} is {theirs}", first.path().display()));
        }
    };
    compare("time step", file.time_step, first.time_step());
    for (own, theirs) in izip!(&mut file.description.axes, &first.description.axes) {
        compare(&format!("cell size along {}", own.name), own.cell_size(), theirs.cell_size());
        if own.coordinates == theirs.coordinates {
            own.coordinates.clone_from(&theirs.coordinates);
        }
    }
    let [own, theirs] = [&file, first].map(|data| data.description().axis_names().join(","));
    if own != theirs {
        file.notices.push(format!(
            "its axes are {own}: taking them as the {theirs} of {}, in that order",
            first.path().display()
        ));
    }
    set.files.push(file);
}

fn disagreement(file: &Dataset, other: &Dataset) -> String {
    let (what, [own, theirs]) = file.description().difference(other.description()).unwrap_or_default();
    format!("it disagrees with {} on {what}: {own} against {theirs}", other.path().display())
}

/// For a command that cannot take files that disagree.
pub fn only_set(sets: Vec<Set>) -> Result<Set> {
    sets.into_iter().exactly_one().map_err(|mut sets| match sets.next_tuple() {
        Some((first, second)) => Error::file(second.files[0].path(), disagreement(&second.files[0], &first.files[0])),
        None => Error::Invalid("no data is given".into()),
    })
}

/// Each distinct notice, for the first file that has it.
pub fn notices(sets: &[Set]) -> Vec<String> {
    let all =
        sets.iter().flat_map(|set| &set.files).flat_map(|data| data.notices.iter().map(move |notice| (data, notice)));
    let (counts, mut told) = (all.clone().counts_by(|(_, notice)| notice), HashSet::new());
    let tell = |(data, notice): (&Dataset, &String)| match counts[notice] - 1 {
        0 => format!("{}: {notice}", data.path().display()),
        others => format!("{} (and {}): {notice}", data.path().display(), count(others, "other file")),
    };
    all.filter(|(_, notice)| told.insert(*notice)).map(tell).collect()
}

fn files_at(path: &Path, notices: &mut Vec<String>) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let visible =
        entries.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let kind = |path: &PathBuf| {
        let ending = path.extension().filter(|_| path.is_file())?;
        EXTENSIONS.iter().position(|known| ending.eq_ignore_ascii_case(known))
    };
    let all: Vec<PathBuf> = visible.map_ok(walkdir::DirEntry::into_path).collect::<Result<_, _>>().at(path)?;
    let (certain, doubtful): (Vec<_>, Vec<_>) =
        all.into_iter().filter(|path| kind(path).is_some()).partition(|path| kind(path) < Some(FIRST_DOUBTFUL));
    if let (Some(first), false) = (doubtful.first(), certain.is_empty()) {
        let passed = count(doubtful.len(), "file");
        notices.push(format!(
            "its folder also has {passed} of another kind, such as {}: name those to read them",
            first.display()
        ));
    }
    let none = || Error::file(path, format!("this folder has no data files (.{})", EXTENSIONS.join(", .")));
    [certain, doubtful].into_iter().find(|files| !files.is_empty()).ok_or_else(none)
}

impl Set {
    pub fn description(&self) -> &Description {
        self.files[0].description()
    }

    pub fn trajectories(&self) -> impl Iterator<Item = Trajectory> {
        self.files
            .iter()
            .enumerate()
            .flat_map(|(file, data)| data.trajectories().map(move |index| Trajectory { file, index }))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> + Clone {
        self.files.iter().flat_map(Dataset::paths)
    }

    pub fn identity(&self, trajectory: Trajectory) -> &Identity {
        self.files[trajectory.file].identity(trajectory.index)
    }

    /// For each field.
    pub fn sizes(&self) -> &[Size] {
        self.sizes.get_or_init(|| sizes::of_fields(self))
    }

    /// Fails unless all chosen values can be read, and no trajectory has blown up.
    pub fn check_values(&self) -> Result<()> {
        for Trajectory { file, index } in self.trajectories() {
            let data = &self.files[file];
            data.advised(index, data.scan(index, |_, _, _| {}))?;
        }
        Ok(())
    }

    /// False for one trajectory, or for two that their files give the same coefficients.
    pub fn may_differ(&self, a: Trajectory, b: Trajectory) -> bool {
        let [own, theirs] = [a, b].map(|each| self.files[each.file].coefficients(each.index).unwrap_or_default());
        a != b && (own.is_empty() || own != theirs)
    }
}
