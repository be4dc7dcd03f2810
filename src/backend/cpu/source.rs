//! Assembles a kernel's C: constants and expressions from the plan, then a template.

use std::fmt::{Display, Write};

use itertools::Itertools;

use super::Isa;
use crate::backend::expr::Args;
use crate::graph::op::Statistic;
use crate::graph::plan::{Expr, Kernel, Place, Plan, TensorId};

macro_rules! templates {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("kernels/", $name)))),*] };
}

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
    "padding.h",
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

pub struct Source<'a> {
    pub plan: &'a Plan,
    pub kernel: &'a Kernel,
    pub isa: Isa,
    pub args: Args,
    constants: String,
    functions: String,
}

const POSITION: &str = "idx c, idx t, idx p, int n";

impl<'a> Source<'a> {
    pub fn new(plan: &'a Plan, kernel: &'a Kernel, isa: Isa) -> Source<'a> {
        Source { plan, kernel, isa, args: Args::of(kernel), constants: String::new(), functions: String::new() }
    }

    pub fn define(&mut self, name: &str, text: impl Display) {
        _ = writeln!(self.constants, "#define {name} {text}");
    }

    pub fn sizes(&mut self, sizes: &[(&str, usize)]) {
        for (name, size) in sizes {
            self.define(name, format_args!("{size}L"));
        }
    }

    /// Defines `NAME_Z`, `NAME_Y` and `NAME_X`.
    pub fn per_axis(&mut self, name: &str, sizes: [usize; 3]) {
        for (axis, size) in ["Z", "Y", "X"].into_iter().zip(sizes) {
            self.sizes(&[(&format!("{name}_{axis}"), size)]);
        }
    }

    pub fn arg(&mut self, name: &str, tensor: TensorId) {
        self.define(name, self.args.index(tensor));
    }

    pub fn unroll(&mut self, name: &str, unrolled: bool) {
        self.define(name, if unrolled { "UNROLLED" } else { "ROLLED" });
    }

    /// Whether the result's expression is small enough to repeat for each accumulator.
    pub fn has_light_result(&self) -> bool {
        self.kernel.result.iter().all(|store| !store.value.is_costly() && store.value.walk().count() <= 6)
    }

    pub fn function(&mut self, name: &str, expr: &Expr) {
        let body = self.args.render(expr);
        _ = writeln!(self.functions, "INLINE vec {name}(Args a, {POSITION}) {{\n    return {body};\n}}");
    }

    /// A function that gives any of several expressions, by its argument `which`.
    pub fn choice<'e>(&mut self, name: &str, exprs: impl IntoIterator<Item = &'e Expr>) {
        _ = writeln!(self.functions, "INLINE vec {name}(Args a, int which, {POSITION}) {{");
        for (which, expr) in exprs.into_iter().enumerate() {
            _ = writeln!(self.functions, "    if (which == {which}) return {};", self.args.render(expr));
        }
        self.functions += "    __builtin_unreachable();\n}\n";
    }

    /// For a template that gathers statistics through `tally.h`.
    pub fn finish_with_tallies(mut self, template: &str, tiling: Tiling) -> Unit {
        let (plan, kernel) = (self.plan, self.kernel);
        let mut tallied: Vec<&Expr> = vec![];
        let mut rows = vec![];
        let (mut unit, mut totals) = (tiling.channels, 0);
        for gather in &kernel.statistics {
            let which = tallied.iter().position(|&expr| *expr == gather.of).unwrap_or_else(|| {
                tallied.push(&gather.of);
                tallied.len() - 1
            });
            let (shape, (kind, eps)) = (plan.tensors[gather.to].shape, statistic(gather.statistic));
            let arg = self.args.index(gather.to);
            rows.push(format!("{{{which}, {kind}, {arg}, {}, {}, {eps}}}", shape.channels(), shape.frames()));
            unit = gcd(unit, kernel.shape.channels() / shape.channels());
            totals = totals.max(2 * shape.len());
        }
        self.sizes(&[("TALLIES", tallied.len()), ("TASKS", tiling.tasks)]);
        self.sizes(&[("TILE_CHANNELS", tiling.channels), ("TILE_FRAMES", tiling.frames)]);
        if !tallied.is_empty() {
            let needs_squares = tallied.iter().map(|&expr| {
                let mut gathers = kernel.statistics.iter().filter(|gather| gather.of == *expr);
                u8::from(gathers.any(|gather| matches!(gather.statistic, Statistic::InverseDeviation { .. })))
            });
            self.define("NEEDS_SQUARES", needs_squares.format(", "));
            self.define("STATISTICS", rows.join(", "));
            self.sizes(&[("UNIT", unit)]);
            self.choice("tallied", tallied.iter().copied());
        }
        let partials = tiling.tasks * tallied.len() * tiling.frames * (tiling.channels / unit) * 2;
        // `finish` keeps its totals, which are doubles, in the scratch.
        Unit { partials, ..self.finish(template, tiling.tasks, tiling.scratch.max(2 * totals)) }
    }

    pub fn finish(mut self, template: &str, tasks: usize, scratch: usize) -> Unit {
        let shape = self.kernel.shape;
        self.sizes(&[("CHANNELS", shape.channels()), ("FRAMES", shape.frames()), ("CELLS", shape.cells())]);
        let store = self.kernel.result.as_ref().map_or(String::new(), |store| {
            let (to, value) = (self.args.address(store.to, shape), self.args.render(&store.value));
            let adds = matches!(self.plan.tensors[store.to].place, Place::Sum { .. });
            format!("\n    float *to = {to};\n    store(to, {}{value}, n);\n", if adds { "load(to, n) + " } else { "" })
        });
        let mut text = format!("#define LANES {}\n{}\n", self.isa.lanes(), self.constants);
        include(&mut text, "simd.h");
        include(&mut text, "functions.h");
        _ = writeln!(text, "typedef struct {{ float *tensor[{}]; }} Args;", self.args.0.len());
        _ = writeln!(text, "{}INLINE void output(Args a, {POSITION}, vec computed) {{{store}}}\n", self.functions);
        include(&mut text, template);
        Unit { text, args: self.args.0, tasks, scratch, partials: 0 }
    }
}

/// Appends a template, with the templates that it includes in their places.
fn include(text: &mut String, name: &str) {
    let (_, template) = TEMPLATES.iter().find(|(known, _)| *known == name).expect("templates are built in");
    for line in template.lines().chain([""]) {
        match line.strip_prefix("#include \"") {
            Some(rest) => include(text, rest.trim_end_matches('"')),
            None => text.extend([line, "\n"]),
        }
    }
}

/// A statistic's name in the templates, and its epsilon.
pub fn statistic(statistic: Statistic) -> (String, String) {
    let eps = if let Statistic::InverseDeviation { eps } = statistic { eps.get() } else { 0.0 };
    (statistic.name().to_uppercase(), crate::backend::expr::float(eps))
}

pub fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The size of the parts when `len` is split evenly into parts of at most about `most`, as a multiple of `step`.
pub fn even_parts(len: usize, most: usize, step: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(1))).next_multiple_of(step)
}
