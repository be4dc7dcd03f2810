//! The few files, datasets and mappings that stay open, however many are read.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use lru::LruCache;
use memmap2::{Mmap, MmapOptions};

use super::h5;
use super::memory::Array;
use super::raw::Address;
use crate::base::locks::locked;
use crate::data::{Fault, Read};

const FILES: NonZeroUsize = NonZeroUsize::new(8).unwrap();
/// Each has a cache of chunks, and keeps its file open.
const DATASETS: NonZeroUsize = NonZeroUsize::new(12).unwrap();

pub struct Handles {
    files: Mutex<LruCache<PathBuf, hdf5::File>>,
    datasets: Mutex<LruCache<(PathBuf, String), hdf5::Dataset>>,
    mappings: Mutex<LruCache<(PathBuf, Address, u64), Arc<Mmap>>>,
    /// A file without a name, for arrays that can only be unpacked whole.
    scratch: Mutex<Option<File>>,
    /// The caller's own arrays, which then stand in for a file.
    pub arrays: Vec<Array>,
}

impl Default for Handles {
    fn default() -> Handles {
        Handles {
            files: LruCache::new(FILES).into(),
            datasets: LruCache::new(DATASETS).into(),
            mappings: LruCache::new(DATASETS).into(),
            scratch: Mutex::default(),
            arrays: vec![],
        }
    }
}

pub fn no_scratch(fault: std::io::Error) -> Fault {
    let folder = std::env::temp_dir();
    format!("it cannot be unpacked into {}: {fault}. Set TMPDIR to a folder with room", folder.display()).into()
}

impl Handles {
    pub fn of_arrays(arrays: &[Array]) -> Handles {
        Handles { arrays: arrays.into(), ..Handles::default() }
    }

    pub fn file(&self, path: &Path) -> Read<hdf5::File> {
        locked(&self.files).try_get_or_insert(path.into(), || h5::open(path)).cloned()
    }

    pub fn dataset(&self, path: &Path, name: &str) -> Read<hdf5::Dataset> {
        let open = || self.file(path)?.dataset(name).map_err(|_| format!("`{name}` is missing").into());
        locked(&self.datasets).try_get_or_insert((path.into(), name.into()), open).cloned()
    }

    pub fn mapping(&self, path: &Path, start: Address, len: u64) -> Read<Arc<Mmap>> {
        let map = |file: &File| {
            if file.metadata()?.len() < start.offset + len {
                return Err("it has become shorter since it was opened".into());
            }
            // SAFETY: the bytes are only decoded as numbers, which any bits are, and the file was just seen to hold them.
            // As with any mapping, another program that cuts the file short meanwhile ends this one with SIGBUS.
            Ok(Arc::new(unsafe { MmapOptions::new().offset(start.offset).len(len as usize).map(file) }?))
        };
        let open = || match &*locked(&self.scratch) {
            Some(scratch) if start.is_unpacked => map(scratch),
            _ => map(&File::open(path)?),
        };
        locked(&self.mappings).try_get_or_insert((path.into(), start, len), open).cloned()
    }

    /// Copies a stream to the scratch file. Gives its place there, and its length.
    pub fn unpack(&self, mut stream: impl std::io::Read) -> Read<(Address, u64)> {
        let mut scratch = locked(&self.scratch);
        let file = match &mut *scratch {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(no_scratch)?),
        };
        let offset = file.seek(SeekFrom::End(0))?;
        let mut buffer = vec![0; 1 << 16];
        loop {
            match stream.read(&mut buffer).map_err(|fault| format!("its compressed data is damaged: {fault}"))? {
                0 => return Ok((Address { is_unpacked: true, offset }, file.stream_position()? - offset)),
                len => file.write_all(&buffer[..len]).map_err(no_scratch)?,
            }
        }
    }
}
