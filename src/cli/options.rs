//! Options that several commands share.

use std::path::PathBuf;

use super::settings::{Given, OfReading, positive, word};
use super::terminal::Terminal;
use crate::{Data, Device, DeviceName, Domain, Error, EvalOptions, Grid, Precision, Result, Runtime};

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Give a parameter of the spec another value
    #[arg(long = "set", value_name = "NAME=VALUE", global = true, value_parser = assignment)]
    pub settings: Vec<(String, String)>,
    /// `cpu`, `cuda`, `cuda:N` for one of several GPUs, or `cuda-emulated` to run the CUDA kernels on the host
    #[arg(long, global = true, default_value = "cpu")]
    device: DeviceName,
    /// Round the factors of matrix products, for speed: errors are about 1e-3 with tf32 (GPUs only), and 1e-2 with bf16
    #[arg(long, global = true, default_value = "fp32", value_parser = word::<Precision>())]
    precision: Precision,
    /// The same as --precision tf32
    #[arg(long, global = true, hide = true, conflicts_with = "precision")]
    tf32: bool,
    /// [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// For all that is random
    #[arg(long, global = true, value_name = "N")]
    pub seed: Option<u64>,
    /// Print one JSON value on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as name=value, such as width=12")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl Common {
    pub fn in_thread_pool<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.threads.map_or(0, usize::from))
            .stack_size(16 << 20)
            .build();
        pool.map_err(|fault| Error::Limit(format!("cannot start threads: {fault}")))?.install(work)
    }

    /// For a command that runs no model.
    pub fn runtime(&self) -> Runtime<'static> {
        Runtime::default().on_event(Terminal::default().into_callback())
    }

    pub fn runtime_on_device(&self) -> Result<Runtime<'static>> {
        Ok(Runtime::new(self.device(0)?).on_event(Terminal::default().into_callback()))
    }

    pub fn device(&self, local_rank: usize) -> Result<Device> {
        self.device.open(local_rank, self.precision())
    }

    pub fn precision(&self) -> Precision {
        if self.tf32 { Precision::Tf32 } else { self.precision }
    }
}

#[derive(clap::Args)]
pub struct DataArgs {
    /// Files or folders of trajectories: HDF5, NetCDF, .mat, .npy, .npz or .pt. Or a simulator,
    /// such as simulate:burgers or simulate:euler,grid=64x64,gamma=1.4
    #[arg(required = true, value_name = "DATA")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    reading: Given<OfReading>,
}

impl DataArgs {
    pub fn data(&self) -> Result<Data> {
        self.reading.of(&self.paths)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Adapting the operator")]
pub struct Adapt {
    /// Use the weighted sum of the operators that the model met in training that best explains the context
    #[arg(long)]
    pub compose: bool,
    /// Compose from the operators that the model finds in this data, and not from its own. Repeat it for more files
    #[arg(long, value_name = "DATA")]
    dictionary: Vec<PathBuf>,
    /// Fit θ to the context for so many steps, and keep it if it does better on the last pair of frames, which is held out
    #[arg(long, default_value_t = 0, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    pub refine: u32,
    /// Where θ has over 64 values: the first steps' size, as a share of each slice
    #[arg(long, default_value_t = 0.01, value_name = "RATE", value_parser = positive, requires = "refine")]
    pub refine_rate: f64,
}

impl Adapt {
    /// It is read as `data` is, but whole.
    pub fn dictionary(&self, data: &DataArgs) -> Result<Option<Data>> {
        let options = data.reading.0.iter().filter(|(name, _)| !["trajectories", "skip", "frames"].contains(&&**name));
        let read =
            || options.clone().try_fold(Data::files(&self.dictionary), |data, (name, value)| data.set(name, value));
        (!self.dictionary.is_empty()).then(read).transpose()
    }
}

#[derive(clap::Args)]
pub struct Overwrite {
    /// Keep no backup of a file that is in the way and that discoc did not write
    #[arg(long = "overwrite")]
    pub is_given: bool,
}

#[derive(clap::Args)]
pub struct Horizons {
    /// How many frames ahead to score
    #[arg(long, value_delimiter = ',', default_values_t = EvalOptions::default().horizons, value_name = "N")]
    pub horizons: Vec<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shape")]
pub struct Shape {
    /// Cells along each axis, such as 128x128. With it go --fields N and --boundary
    #[arg(long)]
    grid: Option<Grid>,
    /// Take the grid, fields and boundary from data
    #[arg(long, value_name = "DATA")]
    like: Option<PathBuf>,
    #[command(flatten)]
    reading: Given<OfReading>,
}

impl Shape {
    pub fn is_given(&self) -> bool {
        self.grid.is_some() || self.like.is_some() || !self.reading.0.is_empty()
    }

    pub fn domain(&self, runtime: &Runtime) -> Result<Domain> {
        runtime.domain(&self.reading.of(&self.like)?, self.grid.as_ref().map(|Grid(grid)| &grid[..]))
    }
}
