//! The values of the language, and reading them as the kinds that layers need.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::LazyLock;

use itertools::Itertools;

use super::interpreter::{Eval, Evaluated};
use crate::base::domain::{Boundary, Domain};
use crate::base::text::{alternatives, count, grouped};
use crate::config::Tableau;
use crate::graph::ir::{Ir, NodeId};
use crate::graph::shape::{CHANNEL, Shape, TIME};
use crate::graph::weights::Depends;
use crate::lang::syntax::Span;

#[derive(Clone)]
pub struct Value {
    pub kind: Kind,
    /// What it follows from or, for a tensor, what its number of channels does.
    pub depends: Depends,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Int(i64),
    Float(f64),
    Bool(bool),
    /// A name that stands for itself, such as `wrap` or `time`.
    Word(&'static str),
    /// `space[i]`. Past the grid's rank it is an axis of length 1.
    SpaceAxis(usize),
    List(Rc<[Value]>),
    Tensor(NodeId),
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        self.kind == other.kind
    }
}

impl From<Kind> for Value {
    fn from(kind: Kind) -> Value {
        Value { kind, depends: Depends::Nothing }
    }
}

impl Value {
    pub fn depending(self, on: Depends) -> Value {
        Value { depends: self.depends.max(on), ..self }
    }

    pub fn list(entries: Vec<Value>) -> Value {
        let depends = entries.iter().map(|entry| entry.depends).max().unwrap_or_default();
        Value { kind: Kind::List(entries.into()), depends }
    }

    pub fn as_number(&self) -> Option<f64> {
        match self.kind {
            Kind::Int(value) => Some(value as f64),
            Kind::Float(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_auto(&self) -> bool {
        self.kind == Kind::Word("auto")
    }

    /// A list's entries; anything else is a list of itself.
    pub fn entries(&self) -> &[Value] {
        match &self.kind {
            Kind::List(entries) => entries,
            _ => std::slice::from_ref(self),
        }
    }

    /// As it would be typed.
    pub fn text(&self) -> String {
        match &self.kind {
            Kind::List(entries) => format!("[{}]", entries.iter().map(Value::text).join(", ")),
            _ => self.describe().replace('`', ""),
        }
    }

    pub fn describe(&self) -> String {
        match &self.kind {
            Kind::Int(value) => value.to_string(),
            Kind::Float(value) => format!("{value:?}"),
            Kind::Bool(value) => format!("`{value}`"),
            Kind::Word(word) => format!("`{word}`"),
            Kind::SpaceAxis(axis) => format!("`space[{axis}]`"),
            Kind::List(entries) => format!("a list of {}", entries.len()),
            Kind::Tensor(_) => "a tensor".into(),
        }
    }
}

/// Each stands for itself, unless the spec gives the name a value.
const WORDS: [&str; 22] = [
    "auto",
    "wrap",
    "reflect",
    "mirror",
    "edge",
    "zero",
    "channel",
    "time",
    "space",
    "theta",
    "learned",
    "field",
    "sample",
    "dataset",
    "adamw",
    "adan",
    "nrmse",
    "variance",
    "discrete",
    "continuous",
    "all",
    "none",
];
pub const CONSTANTS: [&str; 9] =
    ["true", "false", "pi", "rank", "fields", "constant_fields", "grid", "periodic", "walls"];

/// Unlike `CONSTANTS`, a spec may give these names a meaning of its own.
const FACTS: [&str; 8] = ["general", "spacing", "time_step", "input_fields", "masked", "fixed_sides", "detail", "pace"];

pub fn predefined_names() -> &'static [&'static str] {
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
        CONSTANTS.into_iter().chain(FACTS).chain(WORDS).chain(Tableau::all().map(|method| method.name)).collect()
    });
    &NAMES
}

pub fn predefined(name: &str, domain: &Domain) -> Option<Value> {
    let of_system = |kind| Value { kind, depends: Depends::System };
    let list = |kinds: Vec<Kind>| Value::list(kinds.into_iter().map(of_system).collect());
    Some(match name {
        "true" | "false" => Kind::Bool(name == "true").into(),
        "pi" => Kind::Float(std::f64::consts::PI).into(),
        "rank" => Value { kind: Kind::Int(domain.rank() as i64), depends: Depends::Rank },
        "fields" => of_system(Kind::Int(domain.fields as i64)),
        "constant_fields" => of_system(Kind::Int(domain.constants as i64)),
        "grid" => list(domain.grid.iter().map(|&len| Kind::Int(len as i64)).collect()),
        "periodic" => list(domain.boundary.iter().map(|&end| Kind::Bool(end == Boundary::Periodic)).collect()),
        "spacing" => list(domain.spacing().into_iter().map(Kind::Float).collect()),
        "time_step" => of_system(Kind::Float(domain.time_step())),
        "input_fields" => of_system(Kind::Int(domain.inputs as i64)),
        "general" => Kind::Bool(domain.is_general).into(),
        "masked" => of_system(Kind::Bool(domain.is_masked)),
        "fixed_sides" => of_system(Kind::Bool(domain.fixed_sides().next().is_some())),
        "detail" => list(domain.variation().detail.into_iter().map(Kind::Float).collect()),
        "pace" => of_system(Kind::Float(domain.variation().pace)),
        "walls" => of_system(Kind::Bool(domain.boundary.contains(&Boundary::Wall))),
        _ => Kind::Word(predefined_names().iter().find(|word| **word == name)?).into(),
    })
}

/// A value given for a purpose, which messages name.
#[derive(Clone)]
pub struct Arg<'a> {
    pub name: &'a str,
    pub value: Value,
    pub span: Span,
}

impl<'a> Arg<'a> {
    pub fn with(&self, value: &Value) -> Arg<'a> {
        Arg { value: value.clone(), ..*self }
    }
}

impl Eval<'_> {
    pub fn mistyped<T>(&mut self, arg: &Arg, wanted: &str, hint: &str) -> Evaluated<T> {
        Err(self.fail(arg.span, format!("`{}` must be {wanted}, but it is {}", arg.name, arg.value.describe()), hint))
    }

    pub fn tensor(&mut self, value: &Value, span: Span, purpose: &str) -> Evaluated<NodeId> {
        match value.kind {
            Kind::Tensor(node) => Ok(node),
            _ => {
                let message = format!("{purpose} must be a tensor, but it is {}", value.describe());
                Err(self.fail(span, message, "a layer takes its input first: `x |> conv(8)` or `conv(x, 8)`"))
            }
        }
    }

    pub fn tensor_arg(&mut self, arg: &Arg) -> Evaluated<(NodeId, Shape)> {
        let node = self.tensor(&arg.value, arg.span, &format!("`{}`", arg.name))?;
        Ok((node, self.graph.shape(node)))
    }

    pub fn int(&mut self, arg: &Arg) -> Evaluated<i64> {
        match arg.value.kind {
            Kind::Int(value) => Ok(value),
            Kind::Float(value) if value.fract() == 0.0 && value.abs() < 1e15 => Ok(value as i64),
            Kind::Float(_) => {
                self.mistyped(arg, "a whole number", "choose numbers that divide evenly, or use `floor` or `ceil`")
            }
            _ => self.mistyped(arg, "a whole number", "check the order of the arguments"),
        }
    }

    pub fn size(&mut self, arg: &Arg, range: RangeInclusive<usize>) -> Evaluated<usize> {
        match usize::try_from(self.int(arg)?) {
            Ok(size) if range.contains(&size) => Ok(size),
            _ => {
                let wanted = format!("from {} to {}", range.start(), grouped(range.end()));
                self.mistyped(arg, &wanted, "check the parameters that it is computed from")
            }
        }
    }

    pub fn number(&mut self, arg: &Arg) -> Evaluated<f64> {
        match arg.value.as_number() {
            Some(value) if (value as f32).is_finite() => Ok(value),
            Some(_) => self.mistyped(arg, "within 3.4e38", "tensors hold 32-bit floats"),
            None => self.mistyped(arg, "a number", "check the order of the arguments"),
        }
    }

    pub fn non_negative(&mut self, arg: &Arg) -> Evaluated<f64> {
        let value = self.number(arg)?;
        if value >= 0.0 { Ok(value) } else { self.mistyped(arg, "at least 0", "remove the sign") }
    }

    pub fn flag(&mut self, arg: &Arg) -> Evaluated<bool> {
        match arg.value.kind {
            Kind::Bool(value) => Ok(value),
            _ => self.mistyped(
                arg,
                "`true` or `false`",
                "conditions are settled when the spec is compiled: compare numbers, as in `n == 0`",
            ),
        }
    }

    pub fn word<T: Copy>(&mut self, arg: &Arg, meanings: &[(&'static str, T)]) -> Evaluated<T> {
        match meanings.iter().find(|(word, _)| arg.value.kind == Kind::Word(word)) {
            Some((_, meaning)) => Ok(*meaning),
            None => {
                let words = alternatives(meanings.iter().map(|(word, _)| format!("`{word}`")));
                self.mistyped(arg, &words, "write one of these words, without quotes")
            }
        }
    }

    /// The tensor axes that a value names; none for a space axis that the grid lacks.
    pub fn axes(&mut self, arg: &Arg) -> Evaluated<Vec<usize>> {
        let first = 5 - self.domain.rank();
        match &arg.value.kind {
            Kind::Word("channel") => Ok(vec![CHANNEL]),
            Kind::Word("time") => Ok(vec![TIME]),
            Kind::Word("space") => Ok((first..5).collect()),
            Kind::SpaceAxis(axis) => Ok((first + axis..5).take(1).collect()),
            Kind::List(entries) => entries.iter().map(|entry| self.axes(&arg.with(entry))).flatten_ok().collect(),
            _ => self.mistyped(arg, "an axis", "the axes are `channel`, `time`, `space`, and `space[0]` to `space[2]`"),
        }
    }

    /// One value for all space axes, or a list with one for each.
    pub fn per_axis<'a>(&mut self, arg: &Arg<'a>) -> Evaluated<Vec<Arg<'a>>> {
        let rank = self.domain.rank();
        match &arg.value.kind {
            Kind::List(entries) if entries.len() == rank => Ok(entries.iter().map(|entry| arg.with(entry)).collect()),
            Kind::List(_) => {
                let wanted = format!("one value, or a list of {rank} on this {rank}D grid");
                self.mistyped(arg, &wanted, "`for a in 0..rank { … }` makes a list for any rank")
            }
            _ => Ok(vec![arg.clone(); rank]),
        }
    }

    pub fn describe(&self, shape: Shape) -> String {
        let frames = if shape.frames() > 1 { format!(" and {} frames", shape.frames()) } else { String::new() };
        let cells = shape.0[5 - self.domain.rank()..].iter().join("x");
        let grid = if shape.cells() > 1 { format!(" on {cells} cells") } else { String::new() };
        count(shape.channels(), "channel") + &frames + &grid
    }
}
