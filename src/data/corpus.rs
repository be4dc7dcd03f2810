//! Many files, sorted into sets that can share a batch.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::source::Source;
use super::storage::handles::Handles;
use super::{Dataset, Description, Precedent, Reading};
use crate::files::Context;
use crate::text::{count, significant};
use crate::{Error, Result};

const EXTENSIONS: [&str; 7] = ["h5", "hdf5", "hdf", "he5", "nc", "nc4", "npy"];
/// Files that cannot be read are listed together, up to this many.
const MAX_FAULTS: usize = 10;

/// Files of one system on one grid.
pub struct Set {
    pub files: Vec<Dataset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Trajectory {
    /// Among the files of its set.
    pub file: usize,
    pub index: usize,
}

/// Opens files, and all data files in folders. Options that `reading` lacks may come from a model's `precedents`.
pub fn open(paths: &[PathBuf], reading: &Reading, precedents: &[Precedent]) -> Result<Vec<Set>> {
    let found: Vec<PathBuf> = paths.iter().map(|path| files_at(path)).flatten_ok().try_collect()?;
    let (handles, mut sets, mut faults, mut total) = (Arc::default(), Vec::<Set>::new(), vec![], 0);
    for path in found.iter().unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.into())) {
        match open_file(path, reading, precedents, &handles, &mut total) {
            Ok(Some(file)) => add(&mut sets, file),
            Ok(None) => {}
            Err(fault) => faults.push(fault),
        }
        if faults.len() == MAX_FAULTS {
            break;
        }
    }
    let beyond = reading.trajectories.iter().chain(&reading.skip).find(|span| span.within(total).is_none());
    match beyond {
        _ if faults.len() > 1 => {
            Err(Error::Invalid(format!("several files cannot be read:\n  {}", faults.iter().join("\n  "))))
        }
        _ if !faults.is_empty() => Err(faults.remove(0)),
        Some(span) => {
            Err(Error::Invalid(format!("{span} is not among {}, counted from 0", count(total, "trajectory"))))
        }
        None if sets.is_empty() => Err(Error::Invalid("--skip leaves no trajectories".into())),
        None => Ok(sets),
    }
}

/// None if no trajectory of it is chosen. `total` counts the trajectories of all files so far.
fn open_file(
    path: &Path,
    own: &Reading,
    precedents: &[Precedent],
    handles: &Arc<Handles>,
    total: &mut usize,
) -> Result<Option<Dataset>> {
    let with = |format| Source::open(path, &format, handles).map(|source| (source, format));
    let (source, format) = with(own.format.clone()).or_else(|fault| {
        Precedent::formats(precedents, &own.format).into_iter().find_map(|format| with(format).ok()).ok_or(fault)
    })?;
    let first = std::mem::replace(total, *total + source.contents.trajectories);
    if !(first..*total).any(|number| own.takes(number)) {
        return Ok(None);
    }
    let reading = Precedent::complete(precedents, Reading { format, ..own.clone() }, &source);
    let inherited = reading.flags().into_iter().filter(|flag| !own.flags().contains(flag)).join(" ");
    let mut data = Dataset::new(source, reading, first)?;
    data.notices
        .extend((!inherited.is_empty()).then(|| format!("reading it as the model's data was read: {inherited}")));
    Ok(Some(data))
}

fn add(sets: &mut Vec<Set>, mut file: Dataset) {
    let Some(set) = sets.iter_mut().find(|set| set.description().difference(file.description()).is_none()) else {
        let is_sibling = |other: &&Dataset| {
            other.path().parent() == file.path().parent() && other.description().has_name_of(file.description())
        };
        let sibling = sets.iter().map(|set| &set.files[0]).find(is_sibling);
        file.notices.extend(sibling.map(|other| disagreement(&file, other)));
        return sets.push(Set { files: vec![file] });
    };
    let first = &set.files[0];
    if let Some((own, theirs)) =
        file.time_step().zip(first.time_step()).filter(|(own, theirs)| (own - theirs).abs() > 0.02 * own)
    {
        let (own, theirs) = (significant(own), significant(theirs));
        file.notices.push(format!("its time step is {own}, but that of {} is {theirs}", first.path().display()));
    }
    // Thousands of files then share one copy of the coordinates.
    for (own, theirs) in file.description.axes.iter_mut().zip(&first.description.axes) {
        if own.coordinates == theirs.coordinates {
            own.coordinates = theirs.coordinates.clone();
        }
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

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let visible =
        entries.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let is_data = |path: &PathBuf| {
        path.is_file()
            && path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
    };
    let files: Vec<PathBuf> =
        visible.map_ok(walkdir::DirEntry::into_path).filter_ok(is_data).collect::<Result<_, _>>().at(path)?;
    if files.is_empty() {
        Err(Error::file(path, format!("this folder has no data files (.{})", EXTENSIONS.join(", ."))))
    } else {
        Ok(files)
    }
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

    /// False for one trajectory, or for two that their files give the same coefficients.
    pub fn may_differ(&self, a: Trajectory, b: Trajectory) -> bool {
        let [own, theirs] = [a, b].map(|each| self.files[each.file].coefficients(each.index).unwrap_or_default());
        a != b && (own.is_empty() || own != theirs)
    }
}
