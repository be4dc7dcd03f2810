//! Renders a plan's expressions as C, for any device.
//!
//! The text is in terms of the kernel's arguments `a`, a channel `c`, a frame `t`, a cell `p` and a
//! count of lanes `n`. A device's header gives meaning to `load`, `splat`, `unchanging` and the `f_` functions.
//! Nothing that a user wrote, but numbers, reaches it.

use itertools::Itertools;

use crate::graph::op::{Op, Phi};
use crate::graph::plan::{Expr, Kernel, TensorId, Term};
use crate::graph::rearrange::{Factor, Rearrangement};
use crate::graph::shape::{CHANNEL, SPACE, Shape, TIME};

/// The tensors passed to a kernel. Numbering them by first use makes like kernels the same text.
pub struct Args {
    pub tensors: Vec<TensorId>,
    /// For each, the values from one channel to the next.
    pitches: Vec<usize>,
    written: Vec<TensorId>,
}

impl Args {
    pub fn of(kernel: &Kernel, pitch: impl Fn(TensorId) -> usize) -> Args {
        let tensors = kernel.tensors().into_iter().unique().collect_vec();
        Args { pitches: tensors.iter().copied().map(pitch).collect(), tensors, written: kernel.writes().collect() }
    }

    pub fn pitch(&self, tensor: TensorId) -> usize {
        self.pitches[self.index(tensor)]
    }

    pub fn index(&self, tensor: TensorId) -> usize {
        self.tensors.iter().position(|&arg| arg == tensor).expect("a kernel's arguments are all that it touches")
    }

    pub fn render(&self, expr: &Expr) -> String {
        Renderer { args: self, domain: expr.shape }.expr(expr, &At::origin())
    }

    /// The address of position (c, t, p) of a tensor.
    pub fn address(&self, tensor: TensorId, shape: Shape) -> String {
        format!("a.tensor[{}] + {} + p", self.index(tensor), At::origin().offset(shape, self.pitch(tensor)))
    }
}

pub fn float(value: f32) -> String {
    match value {
        value if value.is_finite() => format!("{value:e}f"),
        value if value.is_nan() => "(0.0f / 0.0f)".into(),
        value => format!("({:.1}f / 0.0f)", value.signum()),
    }
}

/// One of the functions that `phi.h` can make.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PhiFunction {
    order: usize,
    is_slope: bool,
    is_real: bool,
}

impl PhiFunction {
    fn new(phi: &Phi, operands: &[Expr]) -> PhiFunction {
        PhiFunction { order: phi.order, is_slope: phi.slope, is_real: operands.len() == 1 }
    }

    /// The one at the top of `expr`, if any.
    pub fn of(expr: &Expr) -> Option<PhiFunction> {
        let Term::Apply(Op::Phi(phi), operands) = &expr.term else { return None };
        Some(PhiFunction::new(phi, operands))
    }

    fn name(&self) -> String {
        let kind = if self.is_real { "real" } else { "complex" };
        format!("{kind}_phi{}{}", self.order, if self.is_slope { "_slope" } else { "" })
    }

    pub fn definition(&self) -> String {
        format!(
            "PHI_FUNCTION({}, {}, {}, {})",
            self.name(),
            self.order,
            u8::from(self.is_slope),
            u8::from(self.is_real)
        )
    }
}

/// A channel and a frame, as C.
#[derive(Clone)]
struct At([String; 2]);

impl At {
    fn origin() -> At {
        At(["c".into(), "t".into()])
    }

    fn map(&self, axis: usize, operator: char, amount: usize) -> At {
        let mut at = self.clone();
        let neutral = match operator {
            '/' => amount == 1,
            '%' => false,
            _ => amount == 0,
        };
        if !neutral {
            let cast = if matches!(operator, '/' | '%') { "(unsigned)" } else { "" };
            at.0[axis] = format!("({cast}{} {operator} {amount}L)", self.0[axis]);
        }
        at
    }

    fn offset(&self, shape: Shape, pitch: usize) -> String {
        let steps = [pitch, shape.cells()];
        let terms = (0..2).filter(|&axis| shape[axis] > 1).map(|axis| match steps[axis] {
            1 => self.0[axis].clone(),
            step => format!("{} * {step}L", self.0[axis]),
        });
        terms.pad_using(1, |_| "0".into()).join(" + ")
    }
}

struct Renderer<'a> {
    args: &'a Args,
    /// The shape whose cells `p` counts.
    domain: Shape,
}

impl Renderer<'_> {
    fn expr(&self, expr: &Expr, at: &At) -> String {
        let (op, operands) = match &expr.term {
            Term::Load(tensor) => return self.load(*tensor, expr.shape, at),
            Term::Computed => return "computed".into(),
            Term::Apply(op, operands) => (op, operands),
        };
        let stretched = |operand: &Expr| {
            let mut at = at.map(CHANNEL, '/', expr.shape.channels() / operand.shape.channels());
            // Its one frame may be a slice of a tensor that has more.
            if operand.shape.frames() < expr.shape.frames() {
                at.0[TIME] = "0".into();
            }
            self.expr(operand, &at)
        };
        match op {
            Op::Constant(value) => format!("splat({})", float(value.get())),
            Op::Faces(marked) => {
                let axes = (SPACE..5).filter(|axis| marked[axis - SPACE]);
                let mut faces =
                    axes.map(|axis| format!("on_face(p, {}, {})", self.domain.around(axis)[2], expr.shape[axis]));
                format!("marked({}, n)", faces.join(" | "))
            }
            Op::Binary(op) if op.is_infix() => {
                format!("({} {} {})", stretched(&operands[0]), op.symbol(), stretched(&operands[1]))
            }
            Op::Binary(op) => format!("f_{}({})", op.symbol(), operands.iter().map(stretched).join(", ")),
            Op::Unary(op) => format!("f_{}({})", op.name(), stretched(&operands[0])),
            Op::Phi(phi) => {
                let z = operands.iter().map(stretched).pad_using(2, |_| "splat(0)".into()).join(", ");
                format!("{}_{}({z})", PhiFunction::new(phi, operands).name(), if phi.imaginary { "im" } else { "re" })
            }
            Op::Regroup { groups } => {
                let [member, group] =
                    ['%', '/'].map(|operator| at.map(CHANNEL, operator, expr.shape.channels() / groups));
                let channel = format!("({} * {groups}L + {})", member.0[CHANNEL], group.0[CHANNEL]);
                self.expr(&operands[0], &At([channel, at.0[TIME].clone()]))
            }
            Op::Rearrange(rearrangement) => self.gather(rearrangement, &operands[0], at),
            Op::Tile => self.expr(&operands[0], &at.map(CHANNEL, '%', operands[0].shape.channels())),
            Op::Slice { axis, start } => self.expr(&operands[0], &at.map(*axis, '+', *start)),
            Op::Concat { axis } => {
                let split = operands[0].shape[*axis];
                let (front, back) = (self.expr(&operands[0], at), self.expr(&operands[1], &at.map(*axis, '-', split)));
                format!("({} < {split} ? {front} : {back})", at.0[*axis])
            }
            _ => stretched(&operands[0]),
        }
    }

    fn gather(&self, rearrangement: &Rearrangement, stored: &Expr, at: &At) -> String {
        let Term::Load(tensor) = stored.term else { unreachable!("fusion stores what is rearranged") };
        let term = |&Factor { len, places: [from, to], shift }: &Factor| {
            let position = match to.axis {
                CHANNEL | TIME => format!("(unsigned){} / {}u", at.0[to.axis], to.step),
                axis => format!("cell / {}u", to.step * self.domain.around(axis)[2]),
            };
            let shifted = if shift > 0 { format!("({position} + {shift}u)") } else { position };
            let stride = if from.axis == CHANNEL { self.args.pitch(tensor) } else { stored.shape.around(from.axis)[2] };
            format!("{shifted} % {len}u * {}L", from.step * stride)
        };
        format!("GATHER(a.tensor[{}][{}])", self.args.index(tensor), rearrangement.factors.iter().map(term).join(" + "))
    }

    fn load(&self, tensor: TensorId, shape: Shape, at: &At) -> String {
        let (base, offset) =
            (format!("a.tensor[{}]", self.args.index(tensor)), at.offset(shape, self.args.pitch(tensor)));
        if shape.cells() == 1 {
            let is_written = self.args.written.contains(&tensor);
            return if is_written {
                format!("splat({base}[{offset}])")
            } else {
                format!("unchanging({base} + {offset})")
            };
        }
        if shape.grid() == self.domain.grid() {
            return format!("load({base} + {offset} + p, n)");
        }
        let [_, ny, nx] = self.domain.grid();
        let steps = (SPACE..5).map(|axis| if shape[axis] == 1 { 0 } else { shape.around(axis)[2] }).join(", ");
        format!("load_stretched({base} + {offset}, p, n, {ny}, {nx}, {steps})")
    }
}
