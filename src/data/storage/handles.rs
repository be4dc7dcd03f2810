//! The few HDF5 files and datasets that stay open, however many are read.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use lru::LruCache;

use super::h5;
use crate::data::Read;

const FILES: NonZeroUsize = NonZeroUsize::new(8).unwrap();
/// Each has a cache of chunks, and keeps its file open.
const DATASETS: NonZeroUsize = NonZeroUsize::new(12).unwrap();

pub struct Handles {
    files: Mutex<LruCache<PathBuf, hdf5::File>>,
    datasets: Mutex<LruCache<(PathBuf, String), hdf5::Dataset>>,
}

impl Default for Handles {
    fn default() -> Handles {
        Handles { files: LruCache::new(FILES).into(), datasets: LruCache::new(DATASETS).into() }
    }
}

impl Handles {
    pub fn file(&self, path: &Path) -> Read<hdf5::File> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        files.try_get_or_insert(path.into(), || h5::open(path)).cloned()
    }

    pub fn dataset(&self, path: &Path, name: &str) -> Read<hdf5::Dataset> {
        let open = || self.file(path)?.dataset(name).map_err(|_| format!("`{name}` is missing").into());
        let mut datasets = self.datasets.lock().unwrap_or_else(PoisonError::into_inner);
        datasets.try_get_or_insert((path.into(), name.into()), open).cloned()
    }
}
