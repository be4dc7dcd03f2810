//! Options that several commands share.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::print;
use crate::backend::Device;
use crate::backend::cuda::Gpu;
use crate::data::Dataset;
use crate::data::corpus::{self, Set};
use crate::domain::{Boundary, Domain};
use crate::lang::Spec;
use crate::model::{Model, System};
use crate::study::matching::chosen_fields;
use crate::text::count;
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Give a parameter of the spec another value
    #[arg(long = "set", value_name = "NAME=VALUE", global = true, value_parser = assignment)]
    pub settings: Vec<(String, String)>,
    /// `cpu`, `cuda`, `cuda:N` for one of several GPUs, or `cuda-emulated` to run the CUDA kernels on the host
    #[arg(long, global = true, default_value = "cpu", value_parser = device)]
    device: DeviceName,
    /// Let cuBLAS round to TF32: faster, with errors of about 1e-3 in θ
    #[arg(long, global = true)]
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

#[derive(Clone, Copy)]
enum DeviceName {
    Cpu,
    Cuda(usize),
    Emulated,
}

fn device(text: &str) -> Result<DeviceName, &'static str> {
    match &*text.to_lowercase() {
        "cpu" => Ok(DeviceName::Cpu),
        "cuda" => Ok(DeviceName::Cuda(0)),
        "cuda-emulated" => Ok(DeviceName::Emulated),
        other => other
            .strip_prefix("cuda:")
            .and_then(|number| number.parse().ok())
            .map(DeviceName::Cuda)
            .ok_or("use cpu, cuda, cuda:N or cuda-emulated"),
    }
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

    pub fn device(&self) -> Result<Device> {
        match self.device {
            DeviceName::Cuda(number) => Gpu::open(number, self.tf32).map(Device::Cuda),
            _ if self.tf32 => Err(Error::Invalid("--tf32 needs --device cuda".into())),
            DeviceName::Cpu => Ok(Device::Cpu),
            DeviceName::Emulated => Gpu::emulated().map(Device::Cuda),
        }
    }

    pub fn apply_to(&self, spec: Spec) -> Result<Spec> {
        self.settings.iter().try_fold(spec, |spec, (name, value)| spec.set(name, value))
    }

    pub fn model(&self, path: &Path) -> Result<Model> {
        let model = Model::load(path)?;
        let spec = self.apply_to(model.spec.clone())?;
        if self.settings.is_empty() { Ok(model) } else { model.with_spec(spec) }
    }

    /// A stored model, or a spec with nothing to learn, which is a model of whatever data it is given.
    pub fn model_for(&self, path: &Path, files: &[&Dataset], chosen: &[String]) -> Result<Model> {
        let is_spec = path.extension().is_some_and(|ending| ending == "disco")
            || !path.exists() && Spec::ships(&path.to_string_lossy());
        if !is_spec {
            return self.model(path);
        }
        let mut model = Model::untrained(self.spec(path)?, vec![]);
        for data in files {
            let (description, names) = (data.description(), data.description().fields());
            let fields: Vec<_> = chosen_fields(data, chosen)?.into_iter().map(|field| names[field].clone()).collect();
            let system = System::new(&description.name, &description.boundary(), &fields);
            let (operator, discovery) = model.spec.networks(&system.domain(&description.grid())?)?;
            if operator.network.learned()
                + discovery.map_or(0, |found| found.hypernetwork.learned() + found.head.learned())
                > 0
            {
                return Err(Error::file(path, "this spec has weights to learn: train it, and give the model"));
            }
            if !model.systems.contains(&system) {
                model.systems.push(system);
            }
        }
        Ok(model)
    }

    pub fn spec(&self, path: &Path) -> Result<Spec> {
        self.apply_to(Spec::load(path)?)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shape")]
pub struct Shape {
    /// Cells along each axis, such as 128x128
    #[arg(long, value_parser = grid)]
    grid: Option<Grid>,
    /// The number of fields
    #[arg(long, value_name = "N")]
    fields: Option<usize>,
    /// `periodic` or `wall`: one word, or one for each axis with commas [default: wall]
    #[arg(long, value_delimiter = ',')]
    boundary: Vec<Boundary>,
    /// Take the grid, fields and boundary from a data file
    #[arg(long, value_name = "DATA")]
    like: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Grid(pub Vec<usize>);

pub fn grid(text: &str) -> Result<Grid, &'static str> {
    let lens = text.split(['x', 'X', '×', ',']).map(|len| len.trim().parse()).collect::<Result<_, _>>();
    lens.map(Grid).map_err(|_| "write whole numbers with x between, such as 128x128")
}

impl Shape {
    pub fn is_given(&self) -> bool {
        self.grid.is_some() || self.fields.is_some() || self.like.is_some() || !self.boundary.is_empty()
    }

    pub fn domain(&self) -> Result<Domain> {
        let like = self.like.as_deref().map(|path| open(path)?.description().domain()).transpose()?;
        let grid = self.grid.as_ref().map(|Grid(grid)| grid).or(like.as_ref().map(|like| &like.grid));
        let (Some(grid), Some(fields)) = (grid, self.fields.or(like.as_ref().map(|like| like.fields))) else {
            return Err(Error::Invalid(
                "give a shape: `--grid 128x128 --fields 2 --boundary wall`, or `--like DATA`".into(),
            ));
        };
        match &like {
            Some(like) if self.boundary.is_empty() => Domain::new(grid, fields, &like.boundary),
            _ => Domain::new(grid, fields, or_walls(&self.boundary)),
        }
    }
}

pub fn or_walls(boundary: &[Boundary]) -> &[Boundary] {
    if boundary.is_empty() {
        print::notice("no --boundary is given: taking a wall");
        return &[Boundary::Wall];
    }
    boundary
}

/// Opens a data file, and says what was assumed about it.
pub fn open(path: &Path) -> Result<Dataset> {
    let data = Dataset::open(path)?;
    data.notices().iter().for_each(|notice| print::notice(format!("{}: {notice}", path.display())));
    Ok(data)
}

/// Opens files and folders. Of like assumptions, only the first file's are told.
pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Set>> {
    let sets = corpus::open(paths)?;
    let notices =
        sets.iter().flat_map(|set| &set.files).flat_map(|data| data.notices().iter().map(move |notice| (data, notice)));
    notices
        .unique_by(|(_, notice)| *notice)
        .for_each(|(data, notice)| print::notice(format!("{}: {notice}", data.path.display())));
    Ok(sets)
}

/// Refuses to write over one of the command's own inputs.
pub fn keep_inputs(out: &Path, inputs: &[&Path]) -> Result<()> {
    match out.canonicalize() {
        Ok(target) if inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == target)) => {
            Err(Error::file(out, "this is an input of the command: give --out another name"))
        }
        _ => Ok(()),
    }
}

/// Indices such as `0,3,5..8`. A range leaves out its end, and either bound may be missing.
#[derive(Clone)]
pub struct Indices(Vec<(usize, Option<usize>)>);

pub fn indices(text: &str) -> Result<Indices, &'static str> {
    let number = |text: &str| (!text.trim().is_empty()).then(|| text.trim().parse::<usize>()).transpose().ok();
    let range = |part: &str| match part.split_once("..").or(part.split_once(':')) {
        Some((from, to)) => Some((number(from)?.unwrap_or(0), number(to)?)),
        None => number(part)?.map(|index| (index, Some(index.saturating_add(1)))),
    };
    text.split(',').map(range).collect::<Option<_>>().map(Indices).ok_or("write indices and ranges, such as 0,3,5..8")
}

impl Indices {
    /// All of `len` things if there is no choice.
    pub fn of(choice: Option<&Indices>, len: usize, noun: &str) -> Result<Vec<usize>> {
        let ranges =
            choice.map_or(&[(0, None)][..], |Indices(ranges)| ranges).iter().map(|&(from, to)| from..to.unwrap_or(len));
        match ranges.clone().find(|range| range.is_empty() || range.end > len) {
            Some(range) => Err(Error::Invalid(format!("{range:?} is not among {}, counted from 0", count(len, noun)))),
            None => Ok(ranges.flatten().collect()),
        }
    }
}
