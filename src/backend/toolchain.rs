//! Builds shared libraries with the system's compiler, through the cache.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use itertools::Itertools;

use crate::base::cache::{Cache, Entry};
use crate::base::files::Context;
use crate::{Error, Result};

const FLAGS: [&str; 5] = ["-ffp-contract=fast", "-fno-math-errno", "-fno-stack-protector", "-fPIC", "-shared"];

pub struct Toolchain {
    /// Its ending tells the compiler the language.
    file: &'static str,
    /// The compiler and its options.
    command: Vec<String>,
    /// A kernel that was linked against one C library may not load with another, or with an older one.
    c_library: String,
    pub cache: Cache,
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn c_library() -> String {
    // SAFETY: glibc returns a static string that ends in a zero.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    format!("glibc {}", version.to_string_lossy())
}

/// Only glibc has a call for its version.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn c_library() -> String {
    if cfg!(target_env = "musl") { "musl" } else { "system" }.into()
}

impl Toolchain {
    pub fn new(file: &'static str, flags: &[&str]) -> Result<Toolchain> {
        let command = compiler().into_iter().chain(FLAGS.iter().chain(flags).map(|&flag| flag.into())).collect();
        Ok(Toolchain { file, command, c_library: c_library(), cache: Cache::open()? })
    }

    /// With a compiler for another processor.
    #[cfg(test)]
    pub fn crossed(mut self, compiler: &str) -> Toolchain {
        self.command.splice(..self::compiler().len(), [compiler.into()]);
        self
    }

    /// All that decides what a source becomes.
    pub fn key<'a>(&'a self, source: &'a str) -> Vec<&'a str> {
        let system = [std::env::consts::ARCH, std::env::consts::OS, &self.c_library];
        system.into_iter().chain(self.command.iter().map(String::as_str)).chain([source]).collect()
    }

    pub fn library(&self, source: &str) -> Result<Entry> {
        self.cache.entry(&self.key(source), std::env::consts::DLL_EXTENSION, |folder| self.build(source, folder))
    }

    fn build(&self, source: &str, folder: &Path) -> Result<Vec<u8>> {
        let (compiler, input, output) = (&self.command[0], folder.join(self.file), folder.join("kernel.so"));
        std::fs::write(&input, source).at(&input)?;
        let mut command = Command::new(compiler);
        command.args(&self.command[1..]).arg(&input).arg("-o").arg(&output).arg("-lm").stdin(Stdio::null());
        // In a group of its own, Ctrl-C leaves it to finish for a run that is saving itself.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        match command.output() {
            Ok(done) if done.status.success() => std::fs::read(&output).at(&output),
            Ok(done) => Err(Error::Toolchain(format!(
                "the C compiler `{compiler}` could not build a kernel ({}). discoc needs GCC or Clang\n{}",
                done.status,
                String::from_utf8_lossy(&done.stderr).lines().take(12).join("\n")
            ))),
            Err(fault) => Err(unrunnable(compiler, fault)),
        }
    }
}

fn unrunnable(compiler: &str, fault: std::io::Error) -> Error {
    Error::Toolchain(match fault.kind() {
        ErrorKind::NotFound => format!(
            "no C compiler: `{compiler}` was not found. discoc builds its kernels with one; install GCC or \
             Clang (on Debian or Ubuntu, `apt install gcc`), or name one in CC"
        ),
        _ => format!("cannot run the C compiler `{compiler}`: {fault}"),
    })
}

/// What `CC` says, if it is set: a program, and perhaps its options.
fn compiler() -> Vec<String> {
    let named = std::env::var("CC").ok().filter(|name| !name.trim().is_empty());
    named.as_deref().unwrap_or("cc").split_whitespace().map(String::from).collect()
}

/// The first line that it prints for `--version`.
pub fn compiler_version() -> Result<String> {
    let words = compiler();
    let done = Command::new(&words[0]).args(&words[1..]).arg("--version").stdin(Stdio::null()).output();
    let text = done.map_err(|fault| unrunnable(&words[0], fault))?.stdout;
    Ok(String::from_utf8_lossy(&text).lines().next().unwrap_or(&words[0]).into())
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn each_c_library_has_kernels_of_its_own() {
    let toolchain = || Toolchain::new("kernel.c", &[]).unwrap();
    let reported = Command::new("getconf").arg("GNU_LIBC_VERSION").output().unwrap().stdout;
    assert_eq!(toolchain().c_library, String::from_utf8_lossy(&reported).trim());
    let path = |toolchain: Toolchain| toolchain.library("int answer;").unwrap().path;
    assert_eq!(path(toolchain()), path(toolchain()));
    assert_ne!(path(toolchain()), path(Toolchain { c_library: "glibc 2.1".into(), ..toolchain() }));
}
