//! The CPU's dialect, and a kernel's C with all that running it takes.

use super::text::Text;
use super::{Isa, gelu};
use crate::backend::expr::PhiFunction;
use crate::backend::source::{self, Dialect, gcd, templates};
use crate::graph::plan::{Expr, Place, Stored, TensorId, Term};

pub type Source<'a> = source::Source<'a, Isa>;

const PRELUDES: [&str; 3] = ["simd.h", "functions.h", "gelu.h"];

const CACHED_VALUES: usize = 256 << 10;
/// Frames with fewer cells are too short to prefetch along.
const STREAM_CELLS: usize = 4 << 10;
/// Narrower layers would spend on rounding what they saved.
const MIN_ROUNDED_CHANNELS: usize = 16;

impl Dialect for Isa {
    const TEMPLATES: &[(&str, &str)] = templates![
        "args.h",
        "attention.h",
        "attention_gradient.h",
        "bfloat.h",
        "box.h",
        "box_tasks.h",
        "column_spans.h",
        "columns.h",
        "contract.h",
        "correlate.h",
        "dots.h",
        "dots_gradient.h",
        "dots_transposed.h",
        "fft.h",
        "fft_bundle.h",
        "fft_line.h",
        "fold.h",
        "fourier.h",
        "fourier_bundles.h",
        "fourier_line.h",
        "functions.h",
        "gelu.h",
        "inner.h",
        "lines.h",
        "map.h",
        "margins.h",
        "outer_gradient.h",
        "parts.h",
        "peak.h",
        "phi_calls.h",
        "phi_functions.h",
        "product.h",
        "product_gradient.h",
        "reduce.h",
        "rows.h",
        "simd.h",
        "softmax.h",
        "solve.h",
        "stencil.h",
        "stencil_gradient.h",
        "tally.h",
        "transforms.h",
        "window_lines.h",
        "winograd.h",
        "winograd_gradient.h"
    ];
    const PHI: &str = "phi_calls.h";
    const FUNCTION: &str = "INLINE";
    const LANES: &str = "int n";
    const SUFFIX: &str = "L";

    /// Channels a power of two apart would all fall into the same sets of each cache.
    fn pitch(tensor: &Stored) -> usize {
        let (positions, is_ours) = (tensor.shape.positions(), matches!(tensor.place, Place::Workspace { .. }));
        // Weights and statistics over whole frames have one cell, and kernels take them to be dense.
        let is_field = tensor.shape.channels() > 1 && tensor.shape.cells() > 1;
        let gap = if positions < 8192 { 16 } else { 9 * 16 };
        positions + if is_ours && is_field && positions.is_multiple_of(256) { gap } else { 0 }
    }
}

/// A kernel as one self-contained C file, and what running it takes.
pub struct Unit {
    pub text: Text,
    pub args: Vec<TensorId>,
    /// Calls of `run`, which may be concurrent.
    pub tasks: usize,
    /// Floats that one call may use.
    pub scratch: usize,
    /// Doubles that the tasks leave for `finish`; 0 if the kernel has no `finish`.
    pub partials: usize,
}

/// How a kernel's positions are divided among its tasks. It follows from shapes alone, never from
/// the batch or the threads, so results do not depend on those.
pub struct Tiling {
    pub tasks: usize,
    pub channels: usize,
    /// The most frames that one tile touches.
    pub frames: usize,
    pub scratch: usize,
}

impl Source<'_> {
    /// Whether it runs through grids that the second-level cache cannot hold.
    pub fn streams(&self) -> bool {
        let mut shapes = self.args.tensors.iter().map(|&tensor| self.plan.tensors[tensor].shape);
        shapes.any(|shape| shape.cells() >= STREAM_CELLS && shape.len() > CACHED_VALUES)
    }

    /// Decides when a convolution applies its result's expression. A small one is repeated for each accumulator;
    /// any other waits for `conclude`, whose loops are long. Gives whether accumulators are stored with little code.
    pub fn place_result(&mut self) -> bool {
        let is_light =
            self.kernel.result.iter().all(|store| !store.value.is_costly() && store.value.walk().count() <= 6);
        let waits = !is_light || self.kernel.folds.is_some();
        let deferred = self.kernel.result.as_ref().filter(|_| waits && !self.plan.accumulates(self.kernel));
        if let Some(store) = deferred {
            self.define("DEFERRED", self.args.address(store.to, self.kernel.shape));
            self.define("HAS_EXPRESSION", u8::from(store.value.term != Term::Computed));
        }
        is_light || deferred.is_some()
    }

    /// Decides whether a product between so many channels is in bfloat16.
    pub fn choose_rounding(&mut self, channels: [usize; 2]) -> bool {
        let rounds = self.target == Isa::Avx512Bf16 && channels.iter().all(|&side| side >= MIN_ROUNDED_CHANNELS);
        self.define("ROUNDS", u8::from(rounds));
        rounds
    }

    /// For a template that gathers statistics through `tally.h`.
    pub fn finish_with_tallies(mut self, template: &str, tiling: Tiling) -> Unit {
        let (tallies, unit) = (self.tallies(), self.group_sizes().fold(tiling.channels, gcd));
        self.sizes(&[("TASKS", tiling.tasks), ("UNIT", unit)]);
        self.sizes(&[("TILE_CHANNELS", tiling.channels), ("TILE_FRAMES", tiling.frames)]);
        let partials = tiling.tasks * tallies * tiling.frames * (tiling.channels / unit) * 2;
        // `finish` keeps two doubles for each value of a statistic in the scratch.
        let totals = self.kernel.statistics.iter().map(|gather| 4 * self.plan.tensors[gather.to].shape.len());
        let scratch = totals.fold(tiling.scratch, usize::max);
        Unit { partials, ..self.finish(template, tiling.tasks, scratch) }
    }

    pub fn finish(self, template: &str, tasks: usize, scratch: usize) -> Unit {
        self.finish_after(&[], template, tasks, scratch)
    }

    /// The templates in `shared` read nothing of the kernel's own but constants, so they join its head.
    pub fn finish_after(mut self, shared: &[&str], template: &str, tasks: usize, scratch: usize) -> Unit {
        self.define("LANES", self.target.lanes());
        self.define("STREAMS", u8::from(self.streams()));
        if self.target.lanes() == 16 {
            gelu::DEFINITIONS.iter().for_each(|(name, text)| self.define(name, text));
        }
        let mut preludes = String::new();
        let has_phi = self.kernel.exprs().flat_map(Expr::walk).any(|part| PhiFunction::of(part).is_some());
        PRELUDES
            .iter()
            .chain(shared)
            .chain(has_phi.then_some(&"phi_functions.h"))
            .for_each(|prelude| Isa::include(&mut preludes, prelude));
        let text = self.text(&["args.h"], template, self.plan.accumulates(self.kernel));
        Unit { text: Text::new(&text, &preludes), args: self.args.tensors, tasks, scratch, partials: 0 }
    }
}
