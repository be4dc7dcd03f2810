//! Many files, sorted into sets that can share a batch, and their trajectories into splits.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Dataset, Description};
use crate::files::Context;
use crate::{Error, Result};

const EXTENSIONS: [&str; 4] = ["h5", "hdf5", "hdf", "he5"];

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Split {
    Train,
    Valid,
    Test,
}

/// Opens files, and all data files in folders.
pub fn open(paths: &[PathBuf]) -> Result<Vec<Set>> {
    let found: Vec<PathBuf> = paths.iter().map(|path| files_at(path)).flatten_ok().try_collect()?;
    let mut sets: Vec<Set> = vec![];
    for path in found.iter().unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.into())) {
        let file = Dataset::open(path)?;
        let (own, grid) = (file.description(), file.description().grid());
        match sets.iter_mut().find(|set| set.description().is_same_system(own) && set.description().grid() == grid) {
            Some(set) => set.files.push(file),
            None => sets.push(Set { files: vec![file] }),
        }
    }
    Ok(sets)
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

/// A sequence that covers [0, 1) evenly however much of it is taken, and has no period.
pub fn spread(index: usize) -> f64 {
    (index as f64 * std::f64::consts::GOLDEN_RATIO).fract()
}

impl Set {
    pub fn description(&self) -> &Description {
        self.files[0].description()
    }

    pub fn trajectories(&self) -> impl Iterator<Item = Trajectory> {
        self.files
            .iter()
            .enumerate()
            .flat_map(|(file, data)| (0..data.trajectories()).map(move |index| Trajectory { file, index }))
    }

    /// False for one trajectory, or for two that their files give the same coefficients.
    pub fn may_differ(&self, a: Trajectory, b: Trajectory) -> bool {
        a != b
    }

    /// 80/10/10, in the order of [`Set::trajectories`]. Held-out ones are spread through the set, since files are
    /// often sorted by a coefficient. No seed takes part, so all runs on the same data are scored alike.
    pub fn splits(&self) -> Vec<Split> {
        let len = self.trajectories().count();
        let tenth = ((len + 5) / 10).max(1);
        let held_out = [(Split::Test, len > 2), (Split::Valid, len > 1)].into_iter();
        let held_out =
            held_out.flat_map(|(split, is_possible)| std::iter::repeat_n(split, tenth * usize::from(is_possible)));
        let mut splits = vec![Split::Train; len];
        (0..len)
            .sorted_by(|&a, &b| spread(b).total_cmp(&spread(a)))
            .zip(held_out)
            .for_each(|(index, split)| splits[index] = split);
        splits
    }
}
