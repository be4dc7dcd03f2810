//! Between URIs and paths.

use std::path::{Path, PathBuf};

use gen_lsp_types::Uri;
use url::Url;

use crate::{Error, Result};

pub fn path_of(uri: &str) -> Option<PathBuf> {
    Url::parse(uri).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

pub fn uri_of(path: &Path) -> Result<Uri> {
    Url::from_file_path(path).map(|url| url.as_str().into()).map_err(|()| Error::file(path, "this has no URI"))
}

/// Without links or `..`. The file itself need not have been saved yet.
pub fn real(path: &Path) -> PathBuf {
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.into())
}
