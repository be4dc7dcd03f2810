//! Reading text, and writing files so that a crash or a full disk leaves the old one whole.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::{Error, Result};

pub const MAX_TEXT_BYTES: u64 = 256 << 10;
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

pub fn save(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_atomically(path, |file| file.write_all(content.as_ref()).at(path))
}

/// The text of a file that a user wrote, in UTF-8 or, with a byte order mark, UTF-16. `kind` is what it should be.
pub fn read_text(path: &Path, kind: &str) -> Result<String> {
    let mut bytes = vec![];
    File::open(path).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)).at(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    match text.contains('\0') {
        true => Err(Error::file(path, format!("this is not {kind}: it is not text"))),
        false if bytes.len() as u64 > MAX_TEXT_BYTES => Err(too_long(path, kind)),
        false => Ok(text.into()),
    }
}

pub fn too_long(path: &Path, kind: &str) -> Error {
    Error::file(path, format!("this is over {} KB, too long for {kind}", MAX_TEXT_BYTES >> 10))
}

/// Stored JSON, unless a newer discoc wrote it.
pub fn versioned<T: DeserializeOwned>(text: &str, noun: &str, newest: u32) -> Result<T, String> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |fault| format!("the {noun}'s description is damaged: {fault}");
    let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
    if version > newest {
        return Err(format!("the {noun} has format {version}, and this discoc reads up to {newest}: upgrade discoc"));
    }
    serde_json::from_str(text).map_err(damaged)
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
