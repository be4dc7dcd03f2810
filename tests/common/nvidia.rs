//! The stand-ins for NVIDIA's libraries, from `tests/nvidia`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub static STAND_INS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nvidia");
    let mut make = assert_cmd::Command::new("make");
    make.arg("-C").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/nvidia"));
    make.arg(format!("OUT={}", folder.display())).assert().success();
    folder
});

/// A value for `LD_LIBRARY_PATH` that finds them first.
pub fn library_path() -> String {
    format!("{}:{}", STAND_INS.display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default())
}
