//! Built kernels, kept under a hash of all that went into them.

use std::io::Write;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::files::{Context, write_atomically};
use crate::{Error, Result};

const CHECKSUM_BYTES: usize = 32;

pub struct Cache(PathBuf);

pub struct Entry {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// False if it was there already.
    pub is_new: bool,
}

impl Cache {
    /// `DISCOC_CACHE` names the folder, if it is set.
    pub fn open() -> Result<Cache> {
        let folder = std::env::var_os("DISCOC_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let folder = folder.or_else(|| Some(dirs::cache_dir()?.join("discoc")));
        let folder =
            folder.ok_or_else(|| Error::Toolchain("there is no home folder for kernels: set DISCOC_CACHE".into()))?;
        Ok(Cache(std::path::absolute(&folder).at(&folder)?))
    }

    /// `build` may use the folder that it is given, which is then removed.
    pub fn entry(&self, key: &[&str], extension: &str, build: impl FnOnce(&Path) -> Result<Vec<u8>>) -> Result<Entry> {
        let path = self.0.join(crate::text::hex(&Sha256::digest(key.join("\0"))[..16])).with_extension(extension);
        let is_intact = |bytes: &Vec<u8>| {
            bytes
                .split_last_chunk::<CHECKSUM_BYTES>()
                .is_some_and(|(content, sum)| Sha256::digest(content)[..] == sum[..])
        };
        if let Some(bytes) = std::fs::read(&path).ok().filter(is_intact) {
            return Ok(Entry { path, bytes, is_new: false });
        }
        let folder =
            std::fs::create_dir_all(&self.0).and_then(|()| tempfile::tempdir_in(&self.0)).map_err(|fault| {
                Error::Toolchain(format!(
                    "cannot keep kernels in {}: {fault}. Set DISCOC_CACHE to another folder",
                    self.0.display()
                ))
            })?;
        let mut bytes = build(folder.path())?;
        // Loading a damaged library can crash, so each ends with its checksum, which loaders ignore.
        bytes.extend(Sha256::digest(&bytes));
        write_atomically(&path, |file| file.write_all(&bytes).at(&path))?;
        Ok(Entry { path, bytes, is_new: true })
    }
}
