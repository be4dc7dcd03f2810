//! Turns each kernel of a fusion plan into steps: CUDA kernels, and matrix products for cuBLAS.

use std::collections::HashMap;

use super::{Cuda, Precision, THREADS};
use crate::Result;
use crate::backend::Sums;
use crate::backend::expr::PhiFunction;
use crate::backend::fourier::{Passes, Recipe};
use crate::backend::source::{self, Dialect, even_parts};
use crate::graph::op::Transform;
use crate::graph::plan::{Expr, Kernel, Place, Plan, TensorId, Work};

pub(super) type Source<'a> = source::Source<'a, Cuda>;

/// Floats of shared memory for a kernel's tiles. Any GPU allows a block 48 KB.
pub(super) const SHARED: usize = 11 << 10;
/// Values for a block that has little arithmetic.
const MAP_TILE: usize = 1024;
const MOST_LIGHT_TENSORS: usize = 20;
/// Values for a block of transforms.
const TRANSFORM_TILE: usize = 1024;
/// Tiles are chosen so that this many samples fill so many multiprocessors, which an H100 has. Samples on large grids
/// are taken to come in fewer. Tiles cannot follow the true batch or the card, or a sample's bits would.
const USUAL_BATCH: usize = 8;
const USUAL_CELLS: usize = USUAL_BATCH << 14;
pub(super) const MULTIPROCESSORS: usize = 132;

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Tensor(TensorId),
    /// From this offset in each sample's scratch.
    Scratch(usize),
}

/// The source of one kernel, and what it runs on. Several may share a launch.
pub struct Unit {
    pub text: String,
    pub template: &'static str,
    pub args: Vec<Operand>,
    pub size: Size,
    pub cost: Cost,
}

#[derive(Clone, Copy)]
pub struct Size {
    /// For each sample.
    pub blocks: usize,
    /// The least that a block needs. Only a kernel that asks for fewer than [`THREADS`] is ever given more.
    pub threads: usize,
    /// Floats of shared memory.
    pub shared: usize,
}

impl Size {
    pub(super) fn new(blocks: usize) -> Size {
        Size { blocks, threads: THREADS, shared: 0 }
    }
}

/// The least that a step must do, for estimates.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// For each sample.
    pub flops: u64,
    pub precision: Precision,
    /// Floats read or written for each sample, and once for all.
    pub own_floats: usize,
    pub common_floats: usize,
}

/// For cuBLAS, with the samples as columns: `to = weights · input`, or for the gradient `weights += to · inputᵀ`.
#[derive(Clone, Copy)]
pub struct Product {
    pub(super) weights: TensorId,
    pub(super) input: Operand,
    pub(super) to: Operand,
    pub(super) kind: ProductKind,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    pub(super) allows_tf32: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProductKind {
    Linear,
    Transposed,
    Gradient,
}

pub enum Step {
    Kernel(Unit),
    Product(Product),
}

/// One kernel's steps, each of which needs the one before.
pub struct Steps<'a> {
    pub(super) plan: &'a Plan,
    pub(super) kernel: &'a Kernel,
    pub(super) precision: Precision,
    /// Whether all samples have the same weights and the same sums.
    pub(super) is_of_batch: bool,
    pub all: Vec<Step>,
    /// How many of the first need only some of the kernel's tensors, and which.
    pub(super) early: (usize, Vec<TensorId>),
    /// Floats that they use, for each sample.
    pub scratch: usize,
    /// Where in the scratch the result goes, if samples would race to add it to the sums.
    detour: Option<usize>,
}

pub fn steps<'a>(plan: &'a Plan, kernel: &'a Kernel, sums: Sums, precision: Precision) -> Result<Steps<'a>> {
    let is_of_batch = sums == Sums::OfTheBatch;
    let mut steps =
        Steps { plan, kernel, precision, is_of_batch, all: vec![], early: (0, vec![]), scratch: 0, detour: None };
    let has_parts = matches!(kernel.work, Work::Correlate { .. });
    if steps.races() && !has_parts {
        steps.detour = Some(steps.reserve(kernel.shape.len()));
    }
    let mut source = steps.source();
    match &kernel.work {
        Work::Map => steps.map(source, "elementwise.cuh"),
        Work::Reduce => steps.reduce(source),
        Work::Conv { conv, input, weights } => steps.conv(conv, input, *weights),
        Work::Correlate { conv, fine, coarse } => steps.correlate(conv, fine, *coarse),
        Work::Fold { margins, padded } => {
            source.fold(*margins, *padded);
            steps.map(source, "fold.cuh");
        }
        Work::Contract { contract, factors } => steps.contract(contract, *factors),
        Work::Attention { attention, operands, biases } => steps.attention(attention, operands, *biases)?,
        Work::Transform { transform, input } => steps.transform(source, *transform, input),
        Work::Solve { groups, matrices, right } => {
            let each = source.solve(*groups, *matrices, *right);
            source.sizes(&[("FACTORS_AT", steps.reserve(groups * each))]);
            steps.push(source, "solve.cuh", Size::new(*groups));
        }
    }
    if let Some(at) = steps.detour {
        steps.sum_parts(at, 1);
    }
    Ok(steps)
}

impl<'a> Steps<'a> {
    pub(super) fn source(&self) -> Source<'a> {
        Source::new(self.plan, self.kernel, Cuda)
    }

    pub(super) fn usual_batch(&self) -> usize {
        let inputs = self.plan.tensors.iter().filter(|tensor| matches!(tensor.place, Place::Input { .. }));
        let grid = inputs.map(|tensor| tensor.shape.cells()).find(|&cells| cells > 1);
        (USUAL_CELLS / grid.unwrap_or(1)).clamp(1, USUAL_BATCH)
    }

    fn races(&self) -> bool {
        self.is_of_batch && self.plan.accumulates(self.kernel)
    }

    /// Where `len` floats of the scratch start.
    pub(super) fn reserve(&mut self, len: usize) -> usize {
        let start = self.scratch;
        self.scratch += len.next_multiple_of(4);
        start
    }

    /// Whether a tensor starts on 16 bytes. A slice of θ need not.
    pub(super) fn is_aligned(&self, tensor: TensorId) -> bool {
        match self.plan.tensors[tensor].place {
            Place::Input { offset, .. } | Place::Sum { offset } => offset.is_multiple_of(4),
            _ => true,
        }
    }

    /// Whether the kernel's expressions may take four of so many `cells` at a time.
    pub(super) fn is_wide(&self, cells: usize) -> bool {
        let suits = |tensor: TensorId| self.plan.tensors[tensor].shape.cells() == 1 || self.is_aligned(tensor);
        let calls_phi = self.kernel.exprs().flat_map(Expr::walk).any(|part| PhiFunction::of(part).is_some());
        cells.is_multiple_of(4) && self.kernel.tensors().into_iter().all(suits) && !calls_phi
    }

    /// That of the whole kernel. An expression may read only a slice of a tensor.
    fn cost(&self) -> Cost {
        let len = |tensor: TensorId| self.plan.tensors[tensor].shape.len();
        let mut touched: HashMap<_, _> =
            self.kernel.tensors().into_iter().map(|tensor| (tensor, len(tensor))).collect();
        for expr in self.kernel.exprs() {
            touched.extend(expr.loads().map(|tensor| (tensor, len(tensor).min(expr.shape.len()))));
        }
        let mut cost = Cost { flops: self.kernel.flops, ..Cost::default() };
        for (tensor, len) in touched {
            let is_common = matches!(self.plan.tensors[tensor].place, Place::Weight(_) | Place::Table(_));
            *if is_common { &mut cost.common_floats } else { &mut cost.own_floats } += len;
        }
        cost
    }

    /// Gives its cost, which is the whole kernel's unless the caller changes it.
    pub(super) fn push(&mut self, mut source: Source, template: &'static str, size: Size) -> &mut Cost {
        source.sizes(&[("BLOCKS", size.blocks), ("SHARED_FLOATS", size.shared.next_multiple_of(4))]);
        let text = source.text(&["member.cuh"], template, self.adds());
        let operand = |&tensor: &TensorId| match self.detour {
            Some(at) if self.kernel.result.iter().any(|store| store.to == tensor) => Operand::Scratch(at),
            _ => Operand::Tensor(tensor),
        };
        let args = source.args.tensors.iter().map(operand).collect();
        self.all.push(Step::Kernel(Unit { text, template, args, size, cost: self.cost() }));
        let Some(Step::Kernel(unit)) = self.all.last_mut() else { unreachable!("it has just been added") };
        &mut unit.cost
    }

    /// A kernel whose blocks leave so many `parts` of its result, by `part.cuh`, and then the step that adds them up.
    pub(super) fn push_in_parts(
        &mut self,
        mut source: Source,
        template: &'static str,
        size: Size,
        parts: usize,
        precision: Precision,
    ) {
        let at = (parts > 1 || self.races()).then(|| self.reserve(parts * self.kernel.shape.len()));
        at.inspect(|&at| source.sizes(&[("PARTS_AT", at)]));
        self.detour = None;
        self.push(source, template, size).precision = precision;
        at.inspect(|&at| self.sum_parts(at, parts));
    }

    fn sum_parts(&mut self, at: usize, parts: usize) {
        let Some(store) = &self.kernel.result else { return };
        let len = self.kernel.shape.len();
        let is_of_batch = self.races();
        let team = if parts >= 8 { 8 } else { 1 };
        let blocks = len.div_ceil(if is_of_batch { self.usual_batch() } else { 1 } * THREADS / team);
        let size = Size { shared: THREADS, ..Size::new(blocks) };
        let constants = [
            ("ARGUMENTS", 1),
            ("BLOCKS", size.blocks),
            ("SHARED_FLOATS", size.shared),
            ("TEAM", team),
            ("LENGTH", len),
            ("PARTS", parts),
            ("PARTS_AT", at),
            ("OF_THE_BATCH", is_of_batch.into()),
            ("ACCUMULATES", self.plan.accumulates(self.kernel).into()),
        ];
        let mut text = constants.map(|(name, value)| format!("#define {name} {value}\n")).concat();
        let template = "sum_parts.cuh";
        Cuda::include(&mut text, "member.cuh");
        Cuda::include(&mut text, template);
        // The parts are written and read, and the kernel before has counted one of them.
        let [own, common] = if is_of_batch { [0, 2 * len] } else { [2 * len, 0] };
        let cost = Cost { own_floats: (2 * parts - 1) * len + own, common_floats: common, ..Cost::default() };
        self.all.push(Step::Kernel(Unit { text, template, args: vec![Operand::Tensor(store.to)], size, cost }));
    }

    pub(super) fn adds(&self) -> bool {
        self.plan.accumulates(self.kernel) && self.detour.is_none()
    }

    pub(super) fn map(&mut self, mut source: Source, template: &'static str) {
        let shape = self.kernel.shape;
        let is_elementwise = template == "elementwise.cuh";
        // A thread with much to do has one value. A loop over several would hold all its tensors' addresses in registers.
        let is_heavy = template == "contract.cuh" || source.args.tensors.len() > MOST_LIGHT_TENSORS;
        let run = if is_elementwise && !is_heavy && self.is_wide(shape.cells()) { 4 } else { 1 };
        // Beside a product, only two blocks fit a multiprocessor. Each thread then needs several loads under way to keep memory busy.
        let rounds = (self.usual_batch() * shape.len() / (2 * MULTIPROCESSORS * MAP_TILE)).clamp(1, run);
        let tile = if is_heavy { THREADS } else { MAP_TILE << rounds.ilog2() };
        let cells = even_parts(shape.cells(), tile / shape.channels().min(4) / 32 * 32, 32).min(shape.cells());
        let channels = even_parts(shape.channels(), tile / cells.max(tile / THREADS), 1);
        let boxes = shape.cells().div_ceil(cells);
        source.sizes(&[("TILE_CELLS", cells), ("WIDE", (run > 1).into())]);
        let unit = self.spread_unit(&source, channels, cells);
        self.tallies(&mut source, channels, unit, boxes);
        self.define_results(&mut source);
        let blocks = shape.channels().div_ceil(channels) * shape.frames() * boxes;
        let threads = (channels * cells / run).next_multiple_of(32).min(THREADS);
        let cost = self.push(source, template, Size { threads, ..Size::new(blocks) });
        if is_elementwise {
            cost.flops = 0;
        }
    }

    fn reduce(&mut self, mut source: Source) {
        let reduced = source.reduction();
        let terms = self.kernel.shape.len() / reduced.len();
        // A team leaves each member a few terms, and a warp a sector's worth of neighbours.
        let wanted = (self.usual_batch() * reduced.len()).next_power_of_two().min(1 << 16);
        let most = if reduced.grid()[2] >= 8 { THREADS / 8 } else { THREADS };
        let team = ((1 << 18) / wanted).min(most).min(1 << (terms / 4).max(1).ilog2());
        source.per_axis("OUT", reduced.grid());
        source.sizes(&[("OUT_VALUES", reduced.len()), ("TEAM", team)]);
        self.push(source, "reduce.cuh", Size { shared: THREADS, ..Size::new(reduced.len().div_ceil(THREADS / team)) });
    }

    /// Writes out an expression, and gives its place in the scratch.
    pub(super) fn stage(&mut self, expr: &Expr) -> usize {
        let shape = expr.shape;
        let at = self.reserve(shape.len());
        let mut source = self.source();
        source.function("input", expr);
        source.sizes(&[("IN_VALUES", shape.len()), ("IN_FRAMES", shape.frames()), ("IN_CELLS", shape.cells())]);
        source.sizes(&[("STAGED_AT", at), ("WIDE", self.is_wide(shape.cells()).into())]);
        *self.push(source, "stage.cuh", Size::new(shape.len().div_ceil(MAP_TILE))) =
            Cost { own_floats: 2 * shape.len(), ..Cost::default() };
        at
    }

    fn transform(&mut self, mut source: Source, transform: Transform, input: &Expr) {
        let recipe = Recipe::new(&mut source, transform, input);
        // An odd pitch spreads the lines over the banks of shared memory.
        let pitch = (recipe.length * (1 + usize::from(recipe.is_filtered()))) | 1;
        // Lines that lie side by side are read together, a whole sector of memory at a time.
        let wanted = (TRANSFORM_TILE / recipe.length).max(recipe.inner.min(8));
        let tile = wanted.min(SHARED / (2 * pitch)).clamp(1, recipe.lines);
        let blocks = recipe.lines.div_ceil(tile);
        let fits = 2 * pitch <= SHARED;
        if !fits {
            source.sizes(&[("LINES_AT", self.reserve(2 * pitch * blocks))]);
        }
        Passes::new(recipe.length, 8).define(&mut source, "");
        recipe.define_factors(&mut source, 1);
        source.sizes(&[("TILE", tile), ("PITCH", pitch)]);
        let threads = (tile * recipe.length).div_ceil(4).next_multiple_of(32).min(THREADS);
        self.push(source, "fourier.cuh", Size { blocks, threads, shared: if fits { 2 * pitch * tile } else { 0 } });
    }
}
