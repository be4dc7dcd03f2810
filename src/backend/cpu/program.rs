//! A plan's kernels, loaded and ready to run. This is the kernel boundary: all `unsafe` is here.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use itertools::Itertools;
use libloading::Library;
use rayon::prelude::*;

use super::toolchain::Toolchain;
use super::{Isa, emit};
use crate::backend::{Sample, zeros};
use crate::graph::plan::{Place, Plan};
use crate::{Error, Result};

/// Aligns a buffer for any vector.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

fn aligned(values: usize) -> Result<Vec<CacheLine>> {
    zeros(values.div_ceil(16))
}

/// An address that tasks on several threads may use.
#[derive(Clone, Copy, Zeroable)]
#[repr(transparent)]
struct Address(usize);

impl Address {
    fn of<T>(pointer: *const T) -> Address {
        Address(pointer.expose_provenance())
    }
}

type Run = unsafe extern "C" fn(args: *const Address, task: isize, scratch: *mut CacheLine, partials: Address);
type Finish = unsafe extern "C" fn(args: *const Address, partials: Address, scratch: *mut CacheLine);

struct Step {
    run: Run,
    finish: Option<Finish>,
    tasks: usize,
    /// Whether the tasks are worth waking other threads for.
    is_large: bool,
    /// Its arguments among all steps'.
    args: std::ops::Range<usize>,
}

/// The compiled form of a graph. It holds no state, so any number of threads may run it.
pub struct Program {
    steps: Vec<Step>,
    /// Each argument's place, and the values that kernels touch there.
    args: Vec<(Place, usize)>,
    workspace: usize,
    partials: usize,
    scratch: usize,
    /// Distinct kernels, and how many of those were not in the cache.
    pub distinct: usize,
    pub built: usize,
    /// The steps point into these.
    _libraries: Vec<Library>,
}

/// The memory for one sample's run, reusable for the next.
pub struct Workspace {
    values: Vec<CacheLine>,
    partials: Vec<f64>,
    addresses: Vec<Address>,
}

thread_local! {
    static SCRATCH: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
}

/// The most scratch, in values, that a kernel may ask of each thread.
const MAX_SCRATCH: usize = 1 << 28;

impl Program {
    pub fn new(plan: &Plan, isa: Isa) -> Result<Program> {
        let toolchain = Toolchain::new(isa)?;
        let units = plan.kernels.iter().map(|kernel| emit(plan, kernel, isa)).collect_vec();
        if let Some((_, kernel)) = units.iter().zip(&plan.kernels).find(|(unit, _)| unit.scratch > MAX_SCRATCH) {
            return Err(Error::Limit(format!("`{}` is too large: one tile of it needs over 1 GB", kernel.name)));
        }
        let texts = units.iter().map(|unit| unit.text.as_str()).unique().collect_vec();
        let files = texts.par_iter().with_max_len(1).map(|text| toolchain.library(text)).collect::<Result<Vec<_>>>()?;
        let unloadable = |fault: libloading::Error| Error::Toolchain(format!("cannot load a kernel: {fault:?}"));
        // SAFETY: each is a library of our own making, with no initialisers, and its checksum holds.
        let libraries = files.iter().map(|(path, _)| unsafe { Library::new(path) });
        let libraries: Vec<Library> = libraries.try_collect().map_err(unloadable)?;
        let by_text: std::collections::HashMap<_, _> = texts.iter().copied().zip(&libraries).collect();

        let (mut steps, mut args) = (vec![], vec![]);
        for (unit, kernel) in units.iter().zip(&plan.kernels) {
            let library = by_text[unit.text.as_str()];
            // SAFETY: the templates define these symbols with these types.
            let (run, finish) = unsafe { (library.get::<Run>("run"), library.get::<Finish>("finish")) };
            let finish = if unit.partials > 0 { Some(*finish.map_err(unloadable)?) } else { None };
            let start = args.len();
            args.extend(unit.args.iter().map(|&arg| (plan.tensors[arg].place.clone(), plan.tensors[arg].shape.len())));
            let is_large = unit.tasks > 1 && kernel.flops / 32 + kernel.shape.len() as u64 >= 32 << 10;
            steps.push(Step {
                run: *run.map_err(unloadable)?,
                finish,
                tasks: unit.tasks,
                is_large,
                args: start..args.len(),
            });
        }
        Ok(Program {
            steps,
            args,
            workspace: plan.workspace,
            partials: units.iter().map(|unit| unit.partials).max().unwrap_or(0),
            scratch: units.iter().map(|unit| unit.scratch).max().unwrap_or(0),
            distinct: texts.len(),
            built: files.iter().filter(|(_, built)| *built).count(),
            _libraries: libraries,
        })
    }

    pub fn workspace(&self) -> Result<Workspace> {
        Ok(Workspace {
            values: aligned(self.workspace)?,
            partials: zeros(self.partials)?,
            addresses: zeros(self.args.len())?,
        })
    }

    /// Runs one sample, without allocating. With `threaded`, each kernel's tasks are shared among the threads.
    pub fn run(
        &self,
        inputs: &[&[f32]],
        weights: &[&[f32]],
        outputs: &mut [&mut [f32]],
        workspace: &mut Workspace,
        threaded: bool,
    ) -> Result<()> {
        let bound = [self.bind(inputs, weights, outputs, workspace)?];
        self.steps.iter().for_each(|step| self.run_step(step, &bound, threaded));
        Ok(())
    }

    /// Runs all samples through each tile in turn, so that large shared weights are read from memory once.
    pub fn run_together(&self, samples: &mut [Sample], weights: &[&[f32]]) -> Result<()> {
        let mut workspaces: Vec<Workspace> = samples.iter().map(|_| self.workspace()).try_collect()?;
        let bound = samples.iter_mut().zip(&mut workspaces);
        let bound = bound.map(|(sample, workspace)| self.bind(&sample.inputs, weights, &mut sample.outputs, workspace));
        let bound: Vec<Bound> = bound.try_collect()?;
        self.steps.iter().for_each(|step| self.run_step(step, &bound, true));
        Ok(())
    }

    /// Runs one sample on this thread, and gives the time that each kernel took.
    pub fn profile(&self, sample: &mut Sample, weights: &[&[f32]], workspace: &mut Workspace) -> Result<Vec<Duration>> {
        let bound = [self.bind(&sample.inputs, weights, &mut sample.outputs, workspace)?];
        let time = |step| {
            let start = Instant::now();
            self.run_step(step, &bound, false);
            start.elapsed()
        };
        Ok(self.steps.iter().map(time).collect())
    }

    /// Resolves every argument to an address, having checked that its buffer is long enough.
    fn bind<'a>(
        &self,
        inputs: &[&'a [f32]],
        weights: &[&'a [f32]],
        outputs: &'a mut [&mut [f32]],
        workspace: &'a mut Workspace,
    ) -> Result<Bound<'a>> {
        let misfit = || Error::Invalid("a buffer does not fit the compiled program".into());
        let Workspace { values, partials, addresses } = workspace;
        if values.len() * 16 < self.workspace || partials.len() < self.partials || addresses.len() != self.args.len() {
            return Err(misfit());
        }
        let within = |start: *const f32, available: usize, offset: usize, len: usize| {
            (offset + len <= available).then(|| Address::of(start.wrapping_add(offset)))
        };
        let shared = |buffer: &&[f32], offset, len| within(buffer.as_ptr(), buffer.len(), offset, len);
        for (address, (place, len)) in addresses.iter_mut().zip(&self.args) {
            let found = match place {
                Place::Input(port) => inputs.get(port.slot).and_then(|input| shared(input, port.offset, *len)),
                Place::Weight(index) => weights.get(*index).and_then(|weight| shared(weight, 0, *len)),
                Place::Output(port) => {
                    outputs.get_mut(port.slot).and_then(|out| within(out.as_mut_ptr(), out.len(), port.offset, *len))
                }
                Place::Table(table) => within(table.as_ptr().cast(), table.len(), 0, *len),
                Place::Workspace { offset } => within(values.as_mut_ptr().cast(), self.workspace, *offset, *len),
            };
            *address = found.ok_or_else(misfit)?;
        }
        Ok(Bound { addresses, partials: Address::of(partials.as_mut_ptr()) })
    }

    fn run_step(&self, step: &Step, samples: &[Bound], threaded: bool) {
        let run_tasks = |tasks: std::ops::Range<usize>| {
            self.with_scratch(|scratch| {
                for (task, sample) in tasks.cartesian_product(samples) {
                    // SAFETY: `bind` checked each buffer against the shapes that the kernel was made for, and
                    // borrows them all. Tasks write disjoint tiles and partial sums, and each thread has its scratch.
                    unsafe { (step.run)(sample.args(step), task as isize, scratch, sample.partials) }
                }
            })
        };
        if threaded && step.is_large && rayon::current_num_threads() > 1 {
            (0..step.tasks).into_par_iter().for_each(|task| run_tasks(task..task + 1));
        } else {
            run_tasks(0..step.tasks);
        }
        for (finish, sample) in step.finish.into_iter().cartesian_product(samples) {
            // SAFETY: as above, and all tasks have ended.
            self.with_scratch(|scratch| unsafe { finish(sample.args(step), sample.partials, scratch) });
        }
    }

    fn with_scratch(&self, work: impl FnOnce(*mut CacheLine)) {
        SCRATCH.with_borrow_mut(|scratch| {
            if scratch.len() * 16 < self.scratch {
                scratch.resize(self.scratch.div_ceil(16), CacheLine::zeroed());
            }
            work(scratch.as_mut_ptr())
        })
    }
}

/// One sample's addresses, valid while its buffers are borrowed.
struct Bound<'a> {
    addresses: &'a [Address],
    partials: Address,
}

impl Bound<'_> {
    fn args(&self, step: &Step) -> *const Address {
        self.addresses[step.args.clone()].as_ptr()
    }
}
