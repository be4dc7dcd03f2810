//! The CPU's dialect, and a kernel's C with all that running it takes.

use super::Isa;
use crate::backend::source::{self, Dialect, gcd, templates};
use crate::graph::plan::TensorId;

pub type Source<'a> = source::Source<'a, Isa>;

impl Dialect for Isa {
    const TEMPLATES: &[(&str, &str)] = templates![
        "attention.h",
        "attention_gradient.h",
        "box.h",
        "columns.h",
        "contract.h",
        "correlate.h",
        "dots.h",
        "dots_gradient.h",
        "dots_transposed.h",
        "fold.h",
        "functions.h",
        "lines.h",
        "map.h",
        "product.h",
        "product_gradient.h",
        "reduce.h",
        "rows.h",
        "simd.h",
        "softmax.h",
        "stencil.h",
        "stencil_gradient.h",
        "tally.h"
    ];
    const FUNCTION: &str = "INLINE";
    const LANES: &str = "int n";
    const SUFFIX: &str = "L";
}

/// A kernel as one self-contained C file, and what running it takes.
pub struct Unit {
    pub text: String,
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
    /// Whether the result's expression is small enough to repeat for each accumulator.
    pub fn has_light_result(&self) -> bool {
        self.kernel.result.iter().all(|store| !store.value.is_costly() && store.value.walk().count() <= 6)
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

    pub fn finish(mut self, template: &str, tasks: usize, scratch: usize) -> Unit {
        self.define("LANES", self.target.lanes());
        let text = self.text(&["simd.h", "functions.h"], template, self.plan.accumulates(self.kernel));
        Unit { text, args: self.args.0, tasks, scratch, partials: 0 }
    }
}
