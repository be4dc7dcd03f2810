//! Runs the built `discoc` in a folder of its own.

// Each test file is a crate of its own, and uses only some of this.
#![allow(dead_code)]

pub mod nvidia;

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use assert_cmd::assert::Assert;

pub struct Project(tempfile::TempDir);

impl Project {
    pub fn new() -> Project {
        Project(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn process(&self, words: &str) -> std::process::Command {
        let mut process = std::process::Command::new(env!("CARGO_BIN_EXE_discoc"));
        process.current_dir(self.0.path()).args(words.split_whitespace());
        process
    }

    pub fn command(&self, words: &str) -> Command {
        Command::from_std(self.process(words))
    }

    pub fn run(&self, words: &str) -> Assert {
        self.command(words).assert()
    }
}

pub fn json(run: Assert) -> serde_json::Value {
    serde_json::from_slice(&run.get_output().stdout).unwrap()
}

/// The message of a run that ended with an error, and not a panic.
pub fn failure(run: Assert) -> String {
    String::from_utf8_lossy(&run.code(1).get_output().stderr).into_owned()
}

/// A scalar field of a file in The Well's layout.
pub fn read_field(path: &Path, name: &str) -> ndarray::ArrayD<f32> {
    hdf5::File::open(path).unwrap().dataset(&format!("t0_fields/{name}")).unwrap().read_dyn().unwrap()
}
