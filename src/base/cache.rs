//! Built kernels, kept under a hash of all that went into them.
//!
//! Machines may share the folder. On a network file system, replacing or removing a library crashes any other machine
//! that has it mapped, so an entry is never changed once it is there. Even one that reads as damaged may only be
//! unfinished, or intact in another machine's memory: it is passed over, and the next name is tried.

use std::fs::{DirEntry, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{Error, Result};

const CHECKSUM_BYTES: usize = 32;
const NOTE: &str = "note";
const BUILD_PREFIX: &str = ".discoc-build-";
/// Far longer than any build takes, and than the clocks of two machines differ.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct Cache {
    folder: PathBuf,
    cleared: Once,
}

pub struct Entry {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Cache {
    /// `DISCOC_CACHE` names the folder, if it is set.
    pub fn open() -> Result<Cache> {
        let folder = std::env::var_os("DISCOC_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let folder = folder.or_else(|| Some(dirs::cache_dir()?.join("discoc")));
        let folder =
            folder.ok_or_else(|| Error::Toolchain("there is no home folder for kernels: set DISCOC_CACHE".into()))?;
        Cache::at(&folder)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn at(folder: &Path) -> Result<Cache> {
        let folder = std::path::absolute(folder).map_err(|fault| Error::file(folder, fault))?;
        Ok(Cache { folder, cleared: Once::new() })
    }

    /// `build` may use the folder that it is given, which is then removed.
    pub fn entry(&self, key: &[&str], extension: &str, build: impl FnOnce(&Path) -> Result<Vec<u8>>) -> Result<Entry> {
        let path_of = self.paths(key, extension);
        let mut number = 0;
        while path_of(number).exists() {
            if let Some(entry) = intact(path_of(number)) {
                return Ok(entry);
            }
            number += 1;
        }
        let workshop = self.build_folder().map_err(|fault| self.unusable(fault))?;
        let mut bytes = build(workshop.path())?;
        // Loading a damaged library can crash, so each ends with its checksum, which loaders ignore.
        bytes.extend(Sha256::digest(&bytes));
        loop {
            let path = path_of(number);
            match publish(&bytes, workshop.path(), &path) {
                Ok(()) => return Ok(Entry { path, bytes }),
                Err(fault) if fault.kind() != ErrorKind::AlreadyExists => return Err(self.unusable(fault)),
                Err(_) => match intact(path) {
                    Some(first) => return Ok(first),
                    None => number += 1,
                },
            }
        }
    }

    /// The entry with this file name, if it is intact.
    pub fn named(&self, name: &str) -> Option<PathBuf> {
        Some(intact(self.folder.join(name))?.path)
    }

    /// A key may have several, as each may speak of an entry that has been lost since.
    pub fn notes(&self, key: &[&str]) -> impl Iterator<Item = String> + use<> {
        let paths = (0..).map(self.paths(key, NOTE)).take_while(|path| path.exists());
        paths.filter_map(|path| std::fs::read_to_string(path).ok()).filter_map(|text| {
            let (note, sum) = text.split_once('\n')?;
            (sum == short_hash(note)).then(|| note.into())
        })
    }

    /// A line of text. It is not synchronised with the disk, since losing one only costs a build.
    pub fn add_note(&self, key: &[&str], note: &str) -> Result<()> {
        let is_taken = |made: &io::Result<File>| made.as_ref().is_err_and(|own| own.kind() == ErrorKind::AlreadyExists);
        let file = (0..).map(self.paths(key, NOTE)).map(File::create_new).find(|made| !is_taken(made));
        let written = file.map(|file| file?.write_all(format!("{note}\n{}", short_hash(note)).as_bytes()));
        written.transpose().map(drop).map_err(|fault| self.unusable(fault))
    }

    /// The names that a key's entries take, by their numbers.
    fn paths(&self, key: &[&str], extension: &str) -> impl Fn(usize) -> PathBuf + use<> {
        let (stem, extension) = (self.folder.join(short_hash(&key.join("\0"))), extension.to_string());
        move |number| stem.with_extension(if number == 0 { extension.clone() } else { format!("{number}.{extension}") })
    }

    fn build_folder(&self) -> io::Result<TempDir> {
        std::fs::create_dir_all(&self.folder)?;
        self.cleared.call_once(|| self.clear_leftovers());
        tempfile::Builder::new().prefix(BUILD_PREFIX).tempdir_in(&self.folder)
    }

    /// Faults do not matter here: a leftover may be another user's, or another process may be clearing it too.
    fn clear_leftovers(&self) {
        let found = self.folder.read_dir().into_iter().flatten().flatten();
        for leftover in found.filter(|found| is_temporary(found) && is_abandoned(found)) {
            _ = std::fs::remove_file(leftover.path()).or_else(|_| std::fs::remove_dir_all(leftover.path()));
        }
    }

    fn unusable(&self, fault: io::Error) -> Error {
        let folder = self.folder.display();
        Error::Toolchain(format!("cannot keep kernels in {folder}: {fault}. Set DISCOC_CACHE to another folder"))
    }
}

fn short_hash(text: &str) -> String {
    crate::base::text::hex(&Sha256::digest(text)[..16])
}

fn intact(path: PathBuf) -> Option<Entry> {
    let bytes = std::fs::read(&path).ok()?;
    let (content, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    let is_intact = Sha256::digest(content)[..] == checksum[..];
    is_intact.then_some(Entry { path, bytes })
}

/// Fails with `AlreadyExists` if another writer was first.
fn publish(bytes: &[u8], workshop: &Path, path: &Path) -> io::Result<()> {
    // Unlike tempfile's own files, this one is as readable to other users as the umask allows.
    let mut draft = tempfile::Builder::new().make_in(workshop, |path| File::create_new(path))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Ok(_) => Ok(()),
        Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => Err(refusal.error),
        // The file system has neither hard links nor a rename that spares its target.
        Err(_) => write_in_place(bytes, path),
    }
}

/// Until it is whole, readers take it for damaged and build their own.
fn write_in_place(bytes: &[u8], path: &Path) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

fn is_temporary(found: &DirEntry) -> bool {
    let name = found.file_name().to_string_lossy().into_owned();
    // discoc 0.1 named its build folders as many programs do, so only their contents show whose they are.
    let holds_only_a_kernel = || {
        let mut files = found.path().read_dir().into_iter().flatten().flatten().peekable();
        files.peek().is_some()
            && files.all(|file| ["kernel.c", "kernel.cpp", "kernel.so"].iter().any(|own| file.file_name() == *own))
    };
    name.starts_with(BUILD_PREFIX)
        || name.starts_with(".discoc-") && name.ends_with(".part")
        || name.starts_with(".tmp") && holds_only_a_kernel()
}

fn is_abandoned(found: &DirEntry) -> bool {
    let changed = found.metadata().and_then(|metadata| metadata.modified());
    changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn entry(folder: &Path, content: &str) -> Entry {
        Cache::at(folder).unwrap().entry(&["key"], "so", |_| Ok(content.into())).unwrap()
    }

    fn names(folder: &Path) -> Vec<String> {
        folder.read_dir().unwrap().map(|found| found.unwrap().file_name().into_string().unwrap()).sorted().collect()
    }

    #[test]
    fn the_first_writer_wins() {
        let folder = tempfile::tempdir().unwrap();
        let overtaken = |_: &Path| {
            entry(folder.path(), "first");
            Ok("second".into())
        };
        let late = Cache::at(folder.path()).unwrap().entry(&["key"], "so", overtaken).unwrap();
        assert!(late.bytes.starts_with(b"first"));
        assert_eq!(std::fs::read(&late.path).unwrap(), late.bytes);
        assert_eq!(names(folder.path()).len(), 1);
    }

    #[test]
    fn a_damaged_entry_is_left_alone_and_built_again_once() {
        let folder = tempfile::tempdir().unwrap();
        let damaged = entry(folder.path(), "first").path;
        std::fs::write(&damaged, "fir").unwrap();
        assert!(entry(folder.path(), "second").bytes.starts_with(b"second"));
        let found = entry(folder.path(), "third");
        assert!(std::fs::read(found.path).unwrap().starts_with(b"second"));
        assert_eq!(std::fs::read(damaged).unwrap(), b"fir");
    }

    #[test]
    fn without_hard_links_the_first_writer_still_wins() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("entry.so");
        write_in_place(b"first", &path).unwrap();
        assert_eq!(write_in_place(b"second", &path).unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert_eq!(std::fs::read(path).unwrap(), b"first");
    }

    #[test]
    fn only_old_leftovers_of_discoc_are_cleared() {
        let folder = tempfile::tempdir().unwrap();
        let leave = |file: &str, hours: u64| {
            let path = folder.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
            let top = File::open(folder.path().join(file.split('/').next().unwrap())).unwrap();
            top.set_modified(std::time::SystemTime::now() - Duration::from_secs(3600 * hours)).unwrap();
        };
        for file in [".discoc-build-old/kernel.c", ".discoc-old.part", ".tmpOld/kernel.c", ".tmpOther/notes", "old.so"]
        {
            leave(file, 25);
        }
        for file in [".discoc-build-new/kernel.c", ".discoc-new.part"] {
            leave(file, 23);
        }
        std::fs::remove_file(entry(folder.path(), "kernel").path).unwrap();
        assert_eq!(names(folder.path()), [".discoc-build-new", ".discoc-new.part", ".tmpOther", "old.so"]);
    }
}
