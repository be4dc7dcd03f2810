//! Finds NVIDIA's driver, cards and libraries, and says how to get what is missing.
//!
//! cudarc panics where a library is missing, so each is looked for here first. One that the system's loader does not
//! find may be in a Python wheel. That is then loaded by its path, after which the loader knows it by its name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cudarc::driver::result::{self as cu, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use itertools::Itertools;
use libloading::Library;

use super::real::failed;
use crate::backend::cuda::nvrtc::{Nvrtc, Version};
use crate::base::locks::locked;
use crate::{Error, Result};

/// The major releases of CUDA that discoc runs on, from the newest.
pub const RELEASES: [i32; 2] = [13, 12];

/// The libraries that were loaded from wheels, by their names.
static FROM_WHEELS: Mutex<BTreeMap<&str, PathBuf>> = Mutex::new(BTreeMap::new());

/// A GPU that the driver sees.
pub struct Found {
    pub(super) device: sys::CUdevice,
    pub name: String,
    /// 90 stands for 9.0.
    pub capability: i32,
    pub bytes: usize,
}

/// The newest CUDA that the driver knows.
pub fn driver() -> Result<Version> {
    // SAFETY: it only tries to load NVIDIA's library.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device(
            "there is no NVIDIA driver: libcuda was not found. Install one, or use --device cpu".into(),
        ));
    }
    let mut number = 0;
    // SAFETY: it writes one int.
    unsafe { sys::cuDriverGetVersion(&mut number) }.result().map_err(failed("tell its version"))?;
    Ok(Version { major: number / 1000, minor: number % 1000 / 10 })
}

pub fn cards() -> Result<Vec<Found>> {
    driver()?;
    let count = match cu::init().and_then(|()| cu::device::get_count()) {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
        count => count.map_err(failed("start"))?,
    };
    let describe = |number| {
        let device = cu::device::get(number)?;
        // SAFETY: the device is the driver's own.
        unsafe {
            let major =
                cu::device::get_attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor =
                cu::device::get_attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let name = cu::device::get_name(device)?;
            Ok(Found { device, name, capability: 10 * major + minor, bytes: cu::device::total_mem(device)? })
        }
    };
    (0..count).map(describe).try_collect().map_err(failed("describe a GPU"))
}

/// The releases whose libraries the driver can run, from the newest.
fn releases() -> Vec<i32> {
    let newest = driver().map_or(RELEASES[0], |version| version.major.max(RELEASES[1]));
    RELEASES.into_iter().filter(|&release| release <= newest).collect()
}

/// As pip names them: those of CUDA 13 have no suffix, but for NCCL's.
fn missing(what: &str, package: &str) -> String {
    let release = releases()[0];
    let suffix =
        if release == 12 || package == "nvidia-nccl" { format!("-cu{release}") } else { format!("=={release}.*") };
    format!("{what} was not found: run `pip install '{package}{suffix}'`, or put its folder on LD_LIBRARY_PATH")
}

pub fn require_nvrtc() -> Result<()> {
    // SAFETY: it only tries to load NVIDIA's library.
    let is_present = || unsafe { cudarc::nvrtc::sys::is_culib_present() };
    if is_present() || load_from_wheel("nvrtc", &releases(), "libnvrtc-builtins.so.") && is_present() {
        return Ok(());
    }
    Err(Error::Toolchain(missing("NVRTC, which compiles CUDA kernels,", "nvidia-cuda-nvrtc")))
}

/// A driver loads the cubins of any NVRTC up to its own major release, even of a later minor one. That is not so for PTX.
pub fn nvrtc_for(driver: Version) -> Result<Nvrtc> {
    let nvrtc = Nvrtc::find()?;
    if driver.major >= nvrtc.version.major {
        return Ok(nvrtc);
    }
    Err(too_old(driver, format_args!("the kernels of NVRTC {}", nvrtc.version)))
}

fn too_old(driver: Version, what: std::fmt::Arguments) -> Error {
    let release = driver.major.max(RELEASES[1]);
    Error::Device(format!(
        "the NVIDIA driver is for CUDA {driver}, too old for {what}. Upgrade the driver, or {}",
        choosing(release)
    ))
}

/// How to have one release's libraries taken before those of an installed toolkit.
pub fn choosing(release: i32) -> String {
    format!(
        "use the NVRTC and cuBLAS of CUDA {release} (as in the Python packages nvidia-cuda-nvrtc-cu{release} and \
         nvidia-cublas-cu{release}): put them first on LD_LIBRARY_PATH, with links named libnvrtc.so and libcublas.so"
    )
}

/// Its release.
pub fn cublas() -> Result<Version> {
    use cudarc::cublas::sys::{self, libraryPropertyType};
    // SAFETY: it only tries to load NVIDIA's library.
    let is_present = || unsafe { sys::is_culib_present() };
    if !(is_present() || load_from_wheel("cublas", &releases(), "libcublasLt.so.") && is_present()) {
        return Err(Error::Device(missing("cuBLAS, which large heads need,", "nvidia-cublas")));
    }
    let [major, minor] = [libraryPropertyType::MAJOR_VERSION, libraryPropertyType::MINOR_VERSION].map(|property| {
        let mut number = 0;
        // SAFETY: it writes one int.
        unsafe { sys::cublasGetProperty(property, &mut number) };
        number
    });
    let (version, driver) = (Version { major, minor }, driver()?);
    if driver.major >= major { Ok(version) } else { Err(too_old(driver, format_args!("cuBLAS {version}"))) }
}

pub fn nccl() -> Result<Library> {
    // Only development packages have the second name.
    // SAFETY: it is NVIDIA's library.
    let load = || ["libnccl.so.2", "libnccl.so"].into_iter().find_map(|name| unsafe { Library::new(name) }.ok());
    let found = load().or_else(|| load_from_wheel("nccl", &[2], "libnccl-").then(load).flatten());
    found.ok_or_else(|| Error::Device(missing("NCCL, which training on several GPUs needs,", "nvidia-nccl")))
}

/// Where a library such as `nvrtc` is, if it came from a wheel.
pub fn wheel_of(library: &str) -> Option<PathBuf> {
    locked(&FROM_WHEELS).get(library).cloned()
}

fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    all.filter(|entry| entry.file_name().to_string_lossy().starts_with(start))
        .map(|entry| entry.path())
        .sorted()
        .collect()
}

/// The folders of libraries in the Python environment that is running or active, and in those on the `PATH`.
fn wheel_folders() -> impl Iterator<Item = PathBuf> {
    let program = std::env::args_os().next().and_then(|own| Some(Path::new(&own).parent()?.to_owned()));
    let programs = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect_vec();
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let [running, others] = [Vec::from_iter(program), programs].map(|folders| {
        let named = folders.into_iter().filter(|folder| folder.ends_with("bin"));
        named.filter_map(|folder| Some(folder.parent()?.to_owned()))
    });
    let prefixes = running.chain(active).chain(others).chain(dirs::home_dir().map(|home| home.join(".local")));
    let pythons = prefixes.unique().flat_map(|prefix| entries(&prefix.join("lib"), "python3"));
    let packages = pythons.cartesian_product(["site-packages/nvidia", "dist-packages/nvidia"]);
    packages.flat_map(|(python, folder)| entries(&python.join(folder), "")).map(|package| package.join("lib"))
}

/// Says whether it has loaded one of these `versions`, after the files beside it whose names start as its `companions`' do.
fn load_from_wheel(library: &'static str, versions: &[i32], companions: &str) -> bool {
    let folders = wheel_folders().collect_vec();
    // SAFETY: they are NVIDIA's libraries, and are never unloaded.
    let load = |path: &Path| unsafe { Library::new(path) }.map(std::mem::forget).is_ok();
    versions.iter().cartesian_product(&folders).any(|(version, folder)| {
        let path = folder.join(format!("lib{library}.so.{version}"));
        let is_loaded = path.exists() && entries(folder, companions).iter().all(|own| load(own)) && load(&path);
        locked(&FROM_WHEELS).extend(is_loaded.then_some((library, path)));
        is_loaded
    })
}
