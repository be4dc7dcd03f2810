//! Writing files so that a crash or a full disk leaves the old one whole.

use std::fs::File;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::{Error, Result};

const DRAFT_PREFIX: &str = ".discoc-";
const DRAFT_SUFFIX: &str = ".part";

pub trait Context<T> {
    /// Names the file that a fault concerns.
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: std::fmt::Display> Context<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|fault| Error::file(path, fault))
    }
}

/// A file that takes its name only once it is complete. Dropped before that, it leaves nothing.
pub struct Draft<'a> {
    file: NamedTempFile,
    target: &'a Path,
}

impl<'a> Draft<'a> {
    pub fn new(target: &'a Path) -> Result<Draft<'a>> {
        // Renaming would replace a device such as /dev/null, not write to it.
        if target.metadata().is_ok_and(|found| !found.is_file())
            || target.to_string_lossy().ends_with(std::path::is_separator)
        {
            return Err(Error::file(target, "this is not a plain file, so it cannot be written"));
        }
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder).at(folder)?;
        let create = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let file =
            tempfile::Builder::new().prefix(DRAFT_PREFIX).suffix(DRAFT_SUFFIX).make_in(folder, create).at(target)?;
        Ok(Draft { file, target })
    }

    /// Where it is meanwhile.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn publish(self) -> Result<()> {
        self.file.as_file().sync_all().at(self.target)?;
        self.file.persist(self.target).map(drop).at(self.target)
    }
}

pub fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut draft = Draft::new(path)?;
    write(draft.file.as_file_mut())?;
    draft.publish()
}

/// Removes what killed processes left unfinished in a folder that is now the caller's alone.
pub fn remove_drafts(folder: &Path) -> Result<()> {
    for entry in std::fs::read_dir(folder).at(folder)? {
        let name = entry.at(folder)?.file_name();
        if name.to_str().is_some_and(|name| name.starts_with(DRAFT_PREFIX) && name.ends_with(DRAFT_SUFFIX)) {
            std::fs::remove_file(folder.join(name)).at(folder)?;
        }
    }
    Ok(())
}
