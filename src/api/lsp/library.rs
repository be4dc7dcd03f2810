//! Copies of the standard library's files, for an editor to open.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::base::cache::Cache;
use crate::base::diagnostic::SourceFile;
use crate::base::files::{self, Context};
use crate::base::text::digest;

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
    Ok(Cache::open()?.folder().join("library"))
}
