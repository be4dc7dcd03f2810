//! A plan's kernels, loaded and ready to run. This is the CPU's kernel boundary: all its `unsafe` is here.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use itertools::{Itertools, izip};
use libloading::Library;
use memmap2::MmapMut;

use super::libraries::locate;
use super::text::Text;
use super::{Cpu, Isa, emit, team};
use crate::backend::source::Dialect;
use crate::backend::toolchain::Toolchain;
use crate::backend::{Call, Pass, Shared, misfit};
use crate::graph::Input;
use crate::graph::plan::{Place, Plan};
use crate::{Error, Result};

/// Aligns a buffer for any vector.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

/// Zeroed pages. Large grids touch more small pages than the processor can remember, so it asks for huge ones.
fn pages(values: usize) -> Result<MmapMut> {
    const HUGE_PAGE: usize = 2 << 20;
    let bytes = if 4 * values > HUGE_PAGE / 2 { (4 * values).next_multiple_of(HUGE_PAGE) } else { 4 * values.max(1) };
    let pages = MmapMut::map_anon(bytes)
        .map_err(|_| Error::Limit(format!("not enough memory for a buffer of {:.1} GB", bytes as f64 / 1e9)))?;
    // It is only advice, and some systems take none.
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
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
    /// See [`Plan::steady_kernels`].
    is_steady: bool,
    /// Its arguments among all steps'.
    args: std::ops::Range<usize>,
}

/// The compiled form of a graph. It holds no state, so any number of threads may run it.
pub struct Program {
    steps: Vec<Step>,
    forward_steps: usize,
    /// Tells it from any other program.
    serial: u64,
    /// Each argument's place, and the values that kernels touch there.
    args: Vec<(Place, usize)>,
    /// Those among `args` that lie in the caller's buffers.
    given_args: Vec<usize>,
    workspace: usize,
    partials: usize,
    scratch: usize,
    /// Distinct kernels, and how many of those were not in the cache.
    pub distinct: usize,
    pub built: usize,
    /// The steps point into these.
    _libraries: Vec<Library>,
}

/// The memory for one sample's run, reusable for the next run of any program that it is large enough for.
pub struct Workspace {
    values: MmapMut,
    partials: Vec<f64>,
    /// Of each step's arguments, and last of the partial sums.
    addresses: Vec<Address>,
    /// The serial number of the program that `addresses` are for.
    program: Option<u64>,
    /// If it holds the results of the steady kernels: the bits of the step that they are for.
    steady_for: Option<u32>,
    skips_steady: bool,
}

impl Workspace {
    pub(super) fn forget_results(&mut self) {
        self.steady_for = None;
    }
}

thread_local! {
    static SCRATCH: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
}

/// The most scratch, in values, that a kernel may ask of each thread.
const MAX_SCRATCH: usize = 1 << 28;

pub fn toolchain(isa: Isa) -> Result<Toolchain> {
    Toolchain::new("kernel.c", &[&["-std=gnu11", "-O2"], isa.flags()].concat())
}

fn unloadable(fault: libloading::Error) -> Error {
    Error::Toolchain(format!("cannot load a kernel: {fault:?}"))
}

/// The floating-point operations in a second when all threads do nothing but multiply and add in registers.
pub fn peak_flops(isa: Isa) -> Result<f64> {
    const ROUNDS: isize = 1 << 20;
    let mut text = format!("#define LANES {}\n", isa.lanes());
    ["simd.h", "peak.h"].into_iter().for_each(|name| Isa::include(&mut text, name));
    // SAFETY: it is a library of our own making, with no initialisers, and its checksum holds.
    let library = unsafe { Library::new(toolchain(isa)?.library(&text)?.path) }.map_err(unloadable)?;
    // SAFETY: `peak.h` defines it with this type, and it touches no memory.
    let spin = unsafe { library.get::<extern "C" fn(isize, f32) -> f32>("spin") }.map_err(unloadable)?;
    let rate = || {
        let start = Instant::now();
        spin(ROUNDS, 0.5);
        (ROUNDS as usize * 12 * 2 * isa.lanes()) as f64 / start.elapsed().as_secs_f64()
    };
    let best = || std::iter::repeat_with(rate).take(25).fold(0.0, f64::max);
    Ok(rayon::broadcast(|_| best()).into_iter().sum())
}

impl Program {
    pub fn new(plan: &Plan, isa: Isa) -> Result<Program> {
        let toolchain = toolchain(isa)?;
        let mut units = vec![];
        // A deep network repeats a few texts many times, so only the first of each is kept.
        let mut numbers: HashMap<Text, usize> = HashMap::new();
        for kernel in &plan.kernels {
            let mut unit = emit(plan, kernel, isa);
            let next = numbers.len();
            if unit.scratch > MAX_SCRATCH {
                return Err(Error::Limit(format!("`{}` is too large: one tile of it needs over 1 GB", kernel.name)));
            }
            units.push((*numbers.entry(std::mem::take(&mut unit.text)).or_insert(next), unit));
        }
        let texts = numbers.iter().sorted_by_key(|&(_, number)| number).map(|(text, _)| text).collect_vec();
        let located = locate(&toolchain, &texts)?;
        // SAFETY: each is a library of our own making, with no initialisers, and its checksum holds.
        let load = |path| unsafe { Library::new(path) }.map(|library| (path, library));
        let paths = located.iter().map(|own| &own.library).unique();
        let libraries: HashMap<_, _> = paths.map(load).try_collect().map_err(unloadable)?;

        let steady = plan.steady_kernels();
        let (offsets, workspace) = plan.pack_around(&steady, Isa::extent);
        let mut steps = vec![];
        let mut args = vec![];
        let place = |tensor: usize| match &plan.tensors[tensor].place {
            Place::Workspace { .. } => Place::Workspace { offset: offsets[tensor] },
            other => other.clone(),
        };
        for ((number, unit), kernel, is_steady) in izip!(&units, &plan.kernels, steady) {
            let library = &libraries[&located[*number].library];
            let [run, finish] = ["run", "finish"].map(|name| format!("{}{name}", located[*number].prefix));
            // SAFETY: the templates define these symbols with these types.
            let (run, finish) = unsafe { (library.get::<Run>(run), library.get::<Finish>(finish)) };
            let finish = if unit.partials > 0 { Some(*finish.map_err(unloadable)?) } else { None };
            let start = args.len();
            args.extend(unit.args.iter().map(|&arg| (place(arg), Isa::extent(&plan.tensors[arg]))));
            let is_large = unit.tasks > 1 && kernel.flops / 32 + kernel.shape.len() as u64 >= 32 << 10;
            steps.push(Step {
                run: *run.map_err(unloadable)?,
                finish,
                tasks: unit.tasks,
                is_large,
                is_steady,
                args: start..args.len(),
            });
        }
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let is_given = |(place, _): &(Place, usize)| !matches!(place, Place::Workspace { .. } | Place::Table(_));
        Ok(Program {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            given_args: args.iter().positions(is_given).collect(),
            steps,
            args,
            forward_steps: plan.forward_kernels(),
            workspace,
            partials: units.iter().map(|(_, unit)| unit.partials).max().unwrap_or(0),
            scratch: units.iter().map(|(_, unit)| unit.scratch).max().unwrap_or(0),
            distinct: texts.len(),
            built: located.iter().filter(|own| own.is_new).count(),
            _libraries: libraries.into_values().collect(),
        })
    }

    pub(super) fn workspace_len(&self) -> usize {
        self.workspace
    }

    pub(super) fn workspace(&self) -> Result<Workspace> {
        Ok(Workspace {
            values: pages(self.workspace)?,
            partials: vec![],
            addresses: vec![],
            program: None,
            steady_for: None,
            skips_steady: false,
        })
    }

    /// Runs all samples through each tile in turn. Large shared weights are then read from memory once, and the sums
    /// are added to in the order of the samples. With `threaded`, each kernel's tasks are shared among the threads.
    pub(super) fn run(&self, pass: Pass, samples: &mut [Call<Cpu>], shared: Shared<Cpu>, threaded: bool) -> Result<()> {
        self.bind(pass, samples, shared)?;
        self.run_steps(self.steps(pass), samples, threaded);
        Ok(())
    }

    /// Runs on this thread, and gives the time that each kernel took.
    pub fn profile(&self, samples: &mut [Call<Cpu>], shared: Shared<Cpu>) -> Result<Vec<Duration>> {
        self.bind(Pass::Both, samples, shared)?;
        let time = |step| {
            let start = Instant::now();
            self.run_steps(std::slice::from_ref(step), samples, false);
            start.elapsed()
        };
        Ok(self.steps.iter().map(time).collect())
    }

    fn steps(&self, pass: Pass) -> &[Step] {
        pass.of(&self.steps, self.forward_steps)
    }

    /// Resolves each argument of a pass to an address, having checked that its buffer is long enough.
    /// The addresses hold while the caller keeps the buffers borrowed.
    fn bind(&self, pass: Pass, samples: &mut [Call<Cpu>], shared: Shared<Cpu>) -> Result<()> {
        let sums = shared.sums.map(Extent::writable);
        let steps = self.steps(pass);
        let used = steps.first().zip(steps.last()).map_or(0..0, |(first, last)| first.args.start..last.args.end);
        let given = &self.given_args;
        let given =
            &given[given.partition_point(|&arg| arg < used.start)..given.partition_point(|&arg| arg < used.end)];
        for Call { ports, workspace, has_same_parameters, .. } in samples {
            if workspace.program != Some(self.serial) {
                self.move_into(workspace)?;
            }
            let outputs = ports.outputs.each_mut().map(|output| output.as_deref_mut().map(Extent::writable));
            for &arg in given {
                let (place, len) = &self.args[arg];
                let (extent, offset) = match place {
                    Place::Input { port, offset } => (ports.inputs[*port as usize].map(Extent::readable), *offset),
                    Place::Weight(index) => (shared.weights.get(*index).map(|weight| Extent::readable(weight)), 0),
                    Place::Output(port) => (outputs[*port as usize], 0),
                    Place::Sum { offset } => (sums, *offset),
                    Place::Table(_) | Place::Workspace { .. } => continue,
                };
                workspace.addresses[arg] = extent.ok_or_else(misfit)?.address(offset, *len)?;
            }
            if matches!(pass, Pass::Forward | Pass::Both) {
                let step = ports.inputs[Input::Time as usize].and_then(|time| time.get(1));
                let steady_for = has_same_parameters.then(|| step.map_or(0, |step| step.to_bits()));
                workspace.skips_steady = steady_for.is_some() && workspace.steady_for == steady_for;
                workspace.steady_for = steady_for;
            }
        }
        Ok(())
    }

    /// Resolves the arguments that stay where they are from run to run.
    fn move_into(&self, workspace: &mut Workspace) -> Result<()> {
        let Workspace { values, partials, addresses, program, steady_for, .. } = workspace;
        (*program, *steady_for) = (None, None);
        partials.resize(partials.len().max(self.partials), 0.0);
        addresses.resize(addresses.len().max(self.args.len() + 1), Address(0));
        addresses[self.args.len()] = Address::of(partials.as_mut_ptr());
        let values = Extent::writable(bytemuck::cast_slice_mut(values));
        for ((place, len), address) in self.args.iter().zip(addresses) {
            match place {
                Place::Table(table) => *address = Address::of(table.as_ptr()),
                Place::Workspace { offset } => *address = values.address(*offset, *len)?,
                _ => {}
            }
        }
        *program = Some(self.serial);
        Ok(())
    }

    fn run_steps(&self, steps: &[Step], samples: &[Call<Cpu>], threaded: bool) {
        let args = |step: &Step, sample: &Call<Cpu>| sample.workspace.addresses[step.args.clone()].as_ptr();
        let partials = |sample: &Call<Cpu>| sample.workspace.addresses[self.args.len()];
        let due = |step: &Step| {
            let is_steady = step.is_steady;
            samples.iter().filter(move |sample| !(is_steady && sample.workspace.skips_steady))
        };
        let run_tasks = |step: &Step, tasks: std::ops::Range<usize>, scratch| {
            for task in tasks {
                for sample in due(step) {
                    // SAFETY: `bind` checked each buffer against the shapes that the kernel was made for, and all are
                    // still borrowed. Tasks write disjoint tiles and partial sums, and each thread has its scratch.
                    unsafe { (step.run)(args(step, sample), task as isize, scratch, partials(sample)) }
                }
            }
        };

        let shared_tasks = |index: usize| {
            let step = &steps[index];
            if threaded && step.is_large && due(step).next().is_some() { step.tasks } else { 0 }
        };
        let conclude = |index: usize, scratch| {
            let step = &steps[index];
            run_tasks(step, shared_tasks(index)..step.tasks, scratch);
            if let Some(finish) = step.finish {
                // SAFETY: as above, and all tasks have ended.
                due(step).for_each(|sample| unsafe { finish(args(step, sample), partials(sample), scratch) });
            }
        };
        if !threaded {
            return self.with_scratch(|scratch| (0..steps.len()).for_each(|index| conclude(index, scratch)));
        }
        team::run(
            steps.len(),
            shared_tasks,
            |index, task| self.with_scratch(|scratch| run_tasks(&steps[index], task..task + 1, scratch)),
            |index| self.with_scratch(|scratch| conclude(index, scratch)),
        );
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

#[derive(Clone, Copy)]
struct Extent {
    start: *const f32,
    len: usize,
}

impl Extent {
    /// Of the `len` values from `offset` on, if it has them.
    fn address(self, offset: usize, len: usize) -> Result<Address> {
        if offset + len <= self.len { Ok(Address::of(self.start.wrapping_add(offset))) } else { Err(misfit()) }
    }

    fn readable(values: &[f32]) -> Extent {
        Extent { start: values.as_ptr(), len: values.len() }
    }

    fn writable(values: &mut [f32]) -> Extent {
        Extent { start: values.as_mut_ptr(), len: values.len() }
    }
}
