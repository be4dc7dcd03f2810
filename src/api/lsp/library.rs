//! Copies of the standard library's files, for an editor to open.

use std::path::{Path, PathBuf};

use crate::base::diagnostic::SourceFile;
use crate::base::files::{self, Context};
use crate::base::text::digest;
use crate::{Error, Result};

/// Each text has a folder of its own, so that releases can share the cache.
pub fn copy_of(module: &SourceFile) -> Result<PathBuf> {
    let path = folder()?.join(digest([&module.text])).join(format!("{}.disco", module.name));
    if !std::fs::read(&path).is_ok_and(|kept| kept == module.text.as_bytes()) {
        files::save(&path, &module.text)?;
        // Edits there would change nothing.
        let mut permissions = path.metadata().at(&path)?.permissions();
        permissions.set_readonly(true);
        std::fs::set_permissions(&path, permissions).at(&path)?;
    }
    Ok(path)
}

pub fn holds(real_path: &Path) -> bool {
    folder().is_ok_and(|folder| folder.canonicalize().is_ok_and(|folder| real_path.starts_with(folder)))
}

fn folder() -> Result<PathBuf> {
    let named = std::env::var_os("DISCOC_CACHE").and_then(|path| std::path::absolute(path).ok());
    let cache = named.or_else(|| Some(dirs::cache_dir()?.join("discoc")));
    let missing = || Error::Invalid("there is no home folder for a copy of the library: set DISCOC_CACHE".into());
    Ok(cache.ok_or_else(missing)?.join("library"))
}
