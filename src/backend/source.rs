//! Assembles a kernel's text for any device: constants and expressions from the plan, then a template.

use std::fmt::{Display, Write};

use itertools::Itertools;

use super::expr::{Args, PhiFunction, float};
use crate::graph::op::{Among, Attention, LEAST_PIVOT, Margin, Op, Padding, Statistic};
use crate::graph::plan::{Expr, Kernel, Plan, Stored, TensorId, Term};
use crate::graph::shape::{CHANNEL, Shape};

/// The named files in `kernels` beside the caller, and those that all devices share.
macro_rules! templates {
    ($($name:literal),*) => {
        &[
            ("control.h", crate::backend::control::HEADER),
            ("butterfly.h", include_str!("../kernels/butterfly.h")),
            ("complex.h", include_str!("../kernels/complex.h")),
            ("gather.h", include_str!("../kernels/gather.h")),
            ("padding.h", include_str!("../kernels/padding.h")),
            ("phi.h", include_str!("../kernels/phi.h")),
            ("windows.h", include_str!("../kernels/windows.h")),
            $(($name, include_str!(concat!("kernels/", $name)))),*
        ]
    };
}
pub(super) use templates;

/// How one device's source differs from another's.
pub trait Dialect {
    const TEMPLATES: &[(&str, &str)];
    /// The template that defines the φ functions, for the kernels that call any.
    const PHI: &str;
    /// What goes before an expression's function, and its last parameter, which says what a `vec` is.
    const FUNCTION: &str;
    const LANES: &str;
    /// Makes a constant as wide as `idx`.
    const SUFFIX: &str;

    /// The values from one channel of a tensor to the next.
    fn pitch(tensor: &Stored) -> usize {
        tensor.shape.positions()
    }

    /// The values that a tensor takes up, with any gaps between its channels.
    fn extent(tensor: &Stored) -> usize {
        tensor.shape.channels() * Self::pitch(tensor)
    }

    /// Appends a template, with the templates that it includes in their places.
    fn include(text: &mut String, name: &str) {
        let (_, template) = Self::TEMPLATES.iter().find(|(known, _)| *known == name).expect("templates are built in");
        for line in template.lines().chain([""]) {
            match line.strip_prefix("#include \"") {
                Some(rest) => Self::include(text, rest.trim_end_matches('"')),
                None => text.extend([line, "\n"]),
            }
        }
    }
}

pub struct Source<'a, D> {
    pub plan: &'a Plan,
    pub kernel: &'a Kernel,
    pub target: D,
    pub args: Args,
    constants: String,
    functions: String,
    /// What goes just before the template.
    parts: String,
}

impl<'a, D: Dialect> Source<'a, D> {
    pub fn new(plan: &'a Plan, kernel: &'a Kernel, target: D) -> Source<'a, D> {
        Source {
            plan,
            kernel,
            target,
            args: Args::of(kernel, |tensor| D::pitch(&plan.tensors[tensor])),
            constants: String::new(),
            functions: String::new(),
            parts: String::new(),
        }
    }

    pub fn define(&mut self, name: &str, text: impl Display) {
        _ = writeln!(self.constants, "#define {name} {text}");
    }

    pub fn sizes(&mut self, sizes: &[(&str, usize)]) {
        for (name, size) in sizes {
            self.define(name, format_args!("{size}{}", D::SUFFIX));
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

    /// For a part of the template that differs from kernel to kernel.
    pub fn include(&mut self, name: &str) {
        D::include(&mut self.parts, name);
    }

    pub fn unroll(&mut self, name: &str, unrolled: bool) {
        self.define(name, if unrolled { "UNROLLED" } else { "ROLLED" });
    }

    fn signature(result: &str, name: &str, before: &str, after: &str) -> String {
        format!("{} {result} {name}(Args a, {before}idx c, idx t, idx p, {}{after})", D::FUNCTION, D::LANES)
    }

    pub fn function(&mut self, name: &str, expr: &Expr) {
        let body = self.args.render(expr);
        _ = writeln!(self.functions, "{} {{\n    return {body};\n}}", Self::signature("vec", name, "", ""));
    }

    /// A function that gives any of several expressions, by its argument `which`.
    fn choice<'e>(&mut self, name: &str, exprs: impl IntoIterator<Item = &'e Expr>) {
        _ = writeln!(self.functions, "{} {{", Self::signature("vec", name, "int which, ", ""));
        for (which, expr) in exprs.into_iter().enumerate() {
            _ = writeln!(self.functions, "    if (which == {which}) return {};", self.args.render(expr));
        }
        self.functions += "    return splat(0);\n}\n";
    }

    pub fn margins(&mut self, margins: [Margin; 3]) {
        self.per_axis("BEFORE", margins.map(|margin| margin.before));
        for (axis, margin) in ["Z", "Y", "X"].into_iter().zip(margins) {
            self.define(&format!("PADDING_{axis}"), format!("{:?}", margin.padding).to_uppercase());
        }
    }

    /// For a convolution that may fold its own margins: the axes along which it does, and those whose folds skip the wall's cell.
    pub fn joined_folds(&mut self) {
        let paddings = self.kernel.folds.map_or([Padding::Zero; 3], |margins| margins.map(|margin| margin.padding));
        self.per_axis("FOLDS", paddings.map(|padding| (padding != Padding::Zero).into()));
        self.per_axis("INSET", paddings.map(|padding| (padding == Padding::Reflect).into()));
    }

    pub fn fold(&mut self, margins: [Margin; 3], padded: TensorId) {
        self.arg("PADDED", padded);
        self.per_axis("IN", self.plan.tensors[padded].shape.grid());
        self.per_axis("OUT", self.kernel.shape.grid());
        self.margins(margins);
    }

    /// Gives the floats of scratch that each group's factors take.
    pub fn solve(&mut self, groups: usize, matrices: TensorId, right: TensorId) -> usize {
        let unknowns = self.kernel.shape.len() / groups;
        self.arg("MATRICES", matrices);
        self.arg("RIGHT", right);
        self.sizes(&[("UNKNOWNS", unknowns)]);
        self.define("LEAST_PIVOT", format_args!("{LEAST_PIVOT:e}"));
        2 * unknowns * (unknowns + 2)
    }

    /// Defines `LEFT_NAME`, `RIGHT_NAME` and `RESULT_NAME`: a contraction's strides, in some order.
    pub fn strides(&mut self, name: &str, strides: [&[usize]; 3]) {
        for (operand, strides) in ["LEFT", "RIGHT", "RESULT"].into_iter().zip(strides) {
            self.define(&format!("{operand}_{name}"), strides.iter().format(", "));
        }
    }

    /// Gives its [`lines`], and the channels of a head.
    pub fn attention(&mut self, attention: &Attention, operands: &[Expr], biases: Option<TensorId>) -> [usize; 4] {
        let [before, length, after] = lines(attention, operands[0].shape);
        let width = operands[0].shape.channels() / attention.heads;
        self.choice("operand", operands);
        self.sizes(&[("BEFORE", before), ("LENGTH", length), ("AFTER", after), ("WIDTH", width)]);
        self.sizes(&[("HEADS", attention.heads), ("BUCKETS", attention.buckets)]);
        biases.inspect(|&biases| self.arg("BIASES", biases));
        if let Among::Windows(windows) = attention.among {
            self.per_axis("GRID", operands[0].shape.grid());
            self.per_axis("WINDOW", windows.size);
            self.per_axis("SHIFT", windows.shift);
            self.per_axis("CUT", windows.cut.map(usize::from));
        } else if biases.is_some() {
            let offsets = 1 - length as isize..length as isize;
            self.define("BUCKET_OF_OFFSET", offsets.map(|offset| attention.bucket(offset)).format(", "));
        }
        [before, length, after, width]
    }

    /// For statistics that keep some space axes. Gives their shape.
    pub fn reduction(&mut self) -> Shape {
        let (shape, gathers) = (self.kernel.shape, &self.kernel.statistics);
        let reduced = self.plan.tensors[gathers[0].to].shape;
        let over = [0, 1, 2, 3, 4].map(|axis| shape[axis] / reduced[axis]);
        self.function("input", &gathers[0].of);
        self.sizes(&[("OVER_CHANNELS", over[0]), ("OVER_FRAMES", over[1]), ("OUT_FRAMES", reduced.frames())]);
        self.per_axis("OVER", [over[2], over[3], over[4]]);
        let rows = gathers.iter().map(|gather| {
            let (kind, eps) = statistic(gather.statistic);
            format!("{{{kind}, {}, {eps}}}", self.args.index(gather.to))
        });
        self.define("STATISTICS", rows.collect_vec().join(", "));
        reduced
    }

    /// What the statistics are of, without repeats.
    pub fn tallied(&self) -> Vec<&'a Expr> {
        let mut distinct = vec![];
        for gather in &self.kernel.statistics {
            if !distinct.contains(&&gather.of) {
                distinct.push(&gather.of);
            }
        }
        distinct
    }

    /// For statistics over whole frames. Gives the number of expressions that they are of.
    pub fn tallies(&mut self) -> usize {
        let (gathers, tallied) = (&self.kernel.statistics, self.tallied());
        let rows = gathers.iter().map(|gather| {
            let which = tallied.iter().take_while(|&&expr| *expr != gather.of).count();
            let (shape, (kind, eps)) = (self.plan.tensors[gather.to].shape, statistic(gather.statistic));
            format!(
                "{{{which}, {kind}, {}, {}, {}, {eps}}}",
                self.args.index(gather.to),
                shape.channels(),
                shape.frames()
            )
        });
        let rows = rows.collect_vec().join(", ");
        self.sizes(&[("TALLIES", tallied.len())]);
        if !tallied.is_empty() {
            let needs_squares = tallied.iter().map(|&expr| {
                let mut gathers = gathers.iter().filter(|gather| gather.of == *expr);
                u8::from(gathers.any(|gather| matches!(gather.statistic, Statistic::InverseDeviation { .. })))
            });
            self.define("NEEDS_SQUARES", needs_squares.format(", "));
            self.define("STATISTICS", rows);
            self.choice("tallied", tallied.iter().copied());
        }
        tallied.len()
    }

    /// The channels in each group of each statistic over whole frames.
    pub fn group_sizes(&self) -> impl Iterator<Item = usize> {
        self.kernel
            .statistics
            .iter()
            .map(|gather| self.kernel.shape.channels() / self.plan.tensors[gather.to].shape.channels())
    }

    /// The result's address, and the value to store at that address, which it calls `to`. With `adds`, that includes what is there.
    pub fn store(&self, adds: bool) -> Option<[String; 2]> {
        let store = self.kernel.result.as_ref()?;
        let earlier = if adds { "load(to, n) + " } else { "" };
        Some([self.args.address(store.to, self.kernel.shape), format!("{earlier}{}", self.args.render(&store.value))])
    }

    /// The whole text, in which `output` does the [`store`](Self::store).
    pub fn text(&mut self, preludes: &[&str], template: &str, adds: bool) -> String {
        let shape = self.kernel.shape;
        self.sizes(&[("CHANNELS", shape.channels()), ("FRAMES", shape.frames()), ("CELLS", shape.cells())]);
        self.define("ARGUMENTS", self.args.tensors.len());
        let statements = |[to, value]: [String; 2]| format!("\n    float *to = {to};\n    store(to, {value}, n);\n");
        let store = self.store(adds).map(statements).unwrap_or_default();
        let phis = self.kernel.exprs().flat_map(Expr::walk).filter_map(PhiFunction::of).unique().collect_vec();
        if !phis.is_empty() {
            self.define("PHI_FUNCTIONS", phis.iter().map(PhiFunction::definition).format(" "));
        }
        let mut text = format!("{}\n", self.constants);
        preludes.iter().chain(phis.first().map(|_| &D::PHI)).for_each(|prelude| D::include(&mut text, prelude));
        if self.kernel.exprs().flat_map(Expr::walk).any(|part| matches!(part.term, Term::Apply(Op::Rearrange(_), _))) {
            D::include(&mut text, "gather.h");
        }
        _ = writeln!(
            text,
            "{}{} {{{store}}}\n",
            self.functions,
            Self::signature("void", "output", "", ", vec computed")
        );
        text += &self.parts;
        D::include(&mut text, template);
        text
    }
}

/// The positions before, along and after attention's lines. Windows count as lines that lie end to end.
pub fn lines(attention: &Attention, shape: Shape) -> [usize; 3] {
    match attention.among {
        Among::Lines(axis) => shape.with(CHANNEL, 1).around(axis),
        Among::Windows(windows) => [shape.positions() / windows.cells(), windows.cells(), 1],
    }
}

/// A statistic's name in the templates, and its epsilon.
fn statistic(statistic: Statistic) -> (String, String) {
    let eps = if let Statistic::InverseDeviation { eps } = statistic { eps.get() } else { 0.0 };
    (statistic.name().to_uppercase(), float(eps))
}

pub fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The size of the parts when `len` is split evenly into parts of at most about `most`, as a multiple of `step`.
pub fn even_parts(len: usize, most: usize, step: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(1))).next_multiple_of(step)
}

pub fn largest_divisor(of: usize, most: usize) -> usize {
    (1..=most.min(of)).rev().find(|&divisor| of.is_multiple_of(divisor)).unwrap_or(1)
}
