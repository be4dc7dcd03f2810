//! Builds kernels with the system's C compiler, through a cache keyed by their content.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use itertools::Itertools;
use sha2::{Digest, Sha256};

use super::Isa;
use crate::files::{Context, write_atomically};
use crate::{Error, Result};

const FLAGS: [&str; 7] =
    ["-std=gnu11", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fno-stack-protector", "-fPIC", "-shared"];
const CHECKSUM_BYTES: usize = 32;

pub struct Toolchain {
    /// The compiler and its options.
    command: Vec<String>,
    cache: PathBuf,
}

impl Toolchain {
    /// `CC` names the compiler and `DISCOC_CACHE` the folder, if they are set.
    pub fn new(isa: Isa) -> Result<Toolchain> {
        let compiler = std::env::var("CC").ok().filter(|name| !name.trim().is_empty()).unwrap_or_else(|| "cc".into());
        let options = FLAGS.iter().chain(isa.flags()).copied();
        let cache = std::env::var_os("DISCOC_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let cache = cache.or_else(|| Some(dirs::cache_dir()?.join("discoc")));
        let cache =
            cache.ok_or_else(|| Error::Toolchain("there is no home folder for kernels: set DISCOC_CACHE".into()))?;
        let cache = std::path::absolute(&cache).at(&cache)?;
        Ok(Toolchain { command: compiler.split_whitespace().chain(options).map(String::from).collect(), cache })
    }

    /// The shared library for `source`, and whether it had to be built.
    pub fn library(&self, source: &str) -> Result<(PathBuf, bool)> {
        let key = [std::env::consts::ARCH, std::env::consts::OS, &self.command.join(" "), source].join("\0");
        let name = crate::text::hex(&Sha256::digest(key)[..16]);
        let path = self.cache.join(name).with_extension(std::env::consts::DLL_EXTENSION);
        if is_intact(&path) {
            return Ok((path, false));
        }
        let mut library = self.build(source)?;
        // Loading a damaged library can crash, so each ends with its checksum, which the loader ignores.
        library.extend(Sha256::digest(&library));
        write_atomically(&path, |file| file.write_all(&library).at(&path))?;
        Ok((path, true))
    }

    fn build(&self, source: &str) -> Result<Vec<u8>> {
        let folder = std::fs::create_dir_all(&self.cache).and_then(|()| tempfile::tempdir_in(&self.cache));
        let folder = folder.map_err(|fault| {
            let cache = self.cache.display();
            Error::Toolchain(format!("cannot keep kernels in {cache}: {fault}. Set DISCOC_CACHE to another folder"))
        })?;
        let (input, output) = (folder.path().join("kernel.c"), folder.path().join("kernel.so"));
        std::fs::write(&input, source).at(&input)?;
        let compiler = &self.command[0];
        let mut command = Command::new(compiler);
        command.args(&self.command[1..]).arg(&input).arg("-o").arg(&output).arg("-lm").stdin(Stdio::null());
        match command.output() {
            Ok(done) if done.status.success() => std::fs::read(&output).at(&output),
            Ok(done) => Err(Error::Toolchain(format!(
                "the C compiler `{compiler}` could not build a kernel ({}). discoc needs GCC or Clang\n{}",
                done.status,
                String::from_utf8_lossy(&done.stderr).lines().take(12).join("\n")
            ))),
            Err(fault) if fault.kind() == ErrorKind::NotFound => Err(Error::Toolchain(format!(
                "no C compiler: `{compiler}` was not found. discoc builds its kernels with one; install GCC or \
                 Clang (on Debian or Ubuntu, `apt install gcc`), or name one in CC"
            ))),
            Err(fault) => Err(Error::Toolchain(format!("cannot run the C compiler `{compiler}`: {fault}"))),
        }
    }
}

fn is_intact(path: &Path) -> bool {
    let Ok(bytes) = std::fs::read(path) else { return false };
    let split = bytes.split_last_chunk::<CHECKSUM_BYTES>();
    split.is_some_and(|(library, checksum)| Sha256::digest(library)[..] == checksum[..])
}
