//! Evaluates expressions, calls and control flow.

mod observe;

use std::collections::HashMap;
use std::rc::Rc;

use itertools::Itertools;
use luminal::prelude::Graph;

use super::terms::Algebra;
use super::value::{Arg, Kind, Value, predefined, predefined_names};
use crate::base::diagnostic::Diagnostic;
use crate::base::domain::Domain;
use crate::base::text::{closest, grouped};
use crate::graph::Input;
use crate::graph::ir::{Ir, NodeId};
use crate::graph::modes::Complex;
use crate::graph::weights::{Depends, Layout, Weight};
use crate::lang::Spec;
use crate::lang::modules::Namespace;
use crate::lang::network::{Layer, Oversights};
use crate::lang::resolve::{Given, bind};
use crate::lang::syntax::*;

const MAX_CALL_DEPTH: usize = 200;
const MAX_STEPS: usize = 1_000_000;
const MAX_NODES: usize = 30_000;
const MAX_REPEATS: usize = 10_000;
/// In any tensor, stored or not. Fusion may shrink it, but past this no memory would do.
const MAX_VALUES: usize = 1 << 44;
const MAX_AXIS: usize = 1 << 30;
/// The hint for a spec that does not end.
pub const RUNAWAY: &str = "check that each recursion reaches its end, and that counts and sizes are what you meant";

/// A fault that is in `Eval::faults` already.
#[derive(Clone, Copy)]
pub struct Reported;

pub type Evaluated<T = Value> = Result<T, Reported>;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// Parameters, constants and settings, where there are no tensors.
    Constants,
    Operator,
    Hypernetwork,
    Head,
}

pub struct Eval<'a> {
    pub spec: &'a Spec,
    pub domain: &'a Domain,
    pub part: Part,
    pub graph: Box<Graph>,
    pub globals: Namespace<Evaluated>,
    /// A failed `let` stays as an error, so that its uses report nothing more and other faults are still found.
    pub locals: Vec<(&'a str, Evaluated)>,
    /// What the conditions that led here depend on.
    pub control: Depends,
    /// The labels of the calls that led here, as a prefix for names.
    pub scope: String,
    /// How often each name has been asked for.
    pub names: HashMap<String, usize>,
    pub weights: Vec<Weight>,
    pub layout: Layout,
    pub layers: Vec<Layer>,
    pub paths: Vec<f32>,
    /// What the network that is being evaluated acts on, and the port that this comes from.
    pub argument: Option<(Input, NodeId)>,
    pub time: Option<NodeId>,
    /// The spectrum of each tensor that was transformed.
    pub spectra: HashMap<NodeId, Complex>,
    /// And of each that was made from one.
    pub syntheses: HashMap<NodeId, Complex>,
    pub oversights: Oversights,
    pub algebra: Algebra,
    /// The operator's result, as it was written.
    pub rate: Option<NodeId>,
    /// The values of the last `any_of`.
    pub offered: Vec<String>,
    /// Each parameter that has such values, and was given none.
    pub alternatives: Vec<(String, Vec<String>)>,
    pub faults: Vec<Diagnostic>,
    calls: Vec<&'a Call>,
    steps: usize,
}

/// A call of a builtin, with its arguments bound.
pub struct Invocation<'a> {
    pub callee: &'a str,
    pub label: Option<String>,
    pub span: Span,
    args: Vec<Arg<'a>>,
}

impl<'a> Invocation<'a> {
    pub fn get(&self, name: &str) -> Option<&Arg<'a>> {
        self.args.iter().find(|arg| arg.name == name)
    }
}

impl<'a> std::ops::Index<&str> for Invocation<'a> {
    type Output = Arg<'a>;

    fn index(&self, name: &str) -> &Arg<'a> {
        self.get(name).expect("builtins.disco declares it")
    }
}

impl<'a> Eval<'a> {
    pub fn new(spec: &'a Spec, domain: &'a Domain, part: Part) -> Result<Eval<'a>, Vec<Diagnostic>> {
        let mut eval = Eval {
            spec,
            domain,
            part: Part::Constants,
            graph: Box::default(),
            globals: Namespace::default(),
            locals: vec![],
            control: Depends::Nothing,
            scope: String::new(),
            names: HashMap::new(),
            weights: vec![],
            layout: Layout::default(),
            layers: vec![],
            paths: vec![],
            argument: None,
            time: None,
            spectra: HashMap::new(),
            syntheses: HashMap::new(),
            oversights: Oversights::default(),
            algebra: Algebra::default(),
            rate: None,
            offered: vec![],
            alternatives: vec![],
            faults: vec![],
            calls: vec![],
            steps: 0,
        };
        for global in &spec.modules.globals {
            let value = eval.global(global).inspect(|value| eval.observe(global.name.span, value));
            eval.globals.insert(&global.name.text, spec.modules.in_library(global.name.span), value);
        }
        if eval.faults.is_empty() { Ok(Eval { part, ..eval }) } else { Err(eval.faults) }
    }

    fn global(&mut self, global: &'a Global) -> Evaluated {
        let default = self.expr(&global.value)?;
        let offered = std::mem::take(&mut self.offered);
        self.alternatives.retain(|(name, _)| *name != global.name.text);
        let Some(given) = self.spec.overrides.get(&global.name.text) else {
            self.alternatives
                .extend((global.is_param && offered.len() > 1).then(|| (global.name.text.clone(), offered)));
            return Ok(default);
        };
        let arg = self.arg(&global.name.text, &given.value)?;
        match (&default.kind, &arg.value.kind) {
            (Kind::Int(_) | Kind::Float(_), Kind::Bool(_) | Kind::Word(_))
            | (Kind::Bool(_), Kind::Int(_) | Kind::Float(_)) => {
                self.mistyped(&arg, &format!("like its default, {}", default.describe()), "give a value of that kind")
            }
            _ => Ok(arg.value),
        }
    }

    pub fn fail(&mut self, span: Span, message: impl Into<String>, hint: impl Into<String>) -> Reported {
        self.faults.push(self.diagnostic(span, message, hint));
        Reported
    }

    /// A fault inside the library is shown where the user's own text called it.
    pub fn diagnostic(&self, span: Span, message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
        let in_library = |span| self.spec.modules.in_library(span);
        let mut fault = Diagnostic::new(span, message, hint);
        if let Some(call) = self.calls.iter().rev().find(|call| in_library(span) && !in_library(call.span)) {
            fault.span = call.span;
        }
        if !self.spec.overrides.is_empty() && fault.span.file < self.spec.modules.files.len() {
            let given = self.spec.overrides.values().map(|given| &self.spec.files[given.value.span.file].text);
            fault.notes.push(format!("with {}", given.format(", ")));
        }
        fault
    }

    /// Records that a limit was passed, and ends the evaluation.
    pub fn give_up(&mut self, span: Span, message: String) -> Reported {
        self.steps = usize::MAX;
        self.fail(span, message, RUNAWAY)
    }

    /// Counts work against the limits.
    pub fn spend(&mut self, steps: usize, span: Span) -> Evaluated<()> {
        if self.steps == usize::MAX {
            return Err(Reported);
        }
        self.steps += steps;
        if self.steps > MAX_STEPS {
            return Err(self.give_up(span, format!("the spec has not ended after {} steps", grouped(MAX_STEPS))));
        }
        if self.graph.graph.node_count() > MAX_NODES {
            return Err(self.give_up(span, format!("this network has more than {} operations", grouped(MAX_NODES))));
        }
        Ok(())
    }

    pub fn arg<'n>(&mut self, name: &'n str, expr: &'a Expr) -> Evaluated<Arg<'n>> {
        Ok(Arg { name, value: self.expr(expr)?, span: expr.span })
    }

    pub fn expr(&mut self, expr: &'a Expr) -> Evaluated {
        self.spend(1, expr.span)?;
        let value = stacker::maybe_grow(512 << 10, 4 << 20, || self.form(expr))?;
        self.within_limits(value, expr.span)
    }

    fn within_limits(&mut self, value: Value, span: Span) -> Evaluated {
        let Kind::Tensor(node) = value.kind else { return Ok(value) };
        let shape = self.graph.shape(node);
        if shape.len() <= MAX_VALUES && shape.0.iter().all(|&len| len <= MAX_AXIS) {
            return Ok(value);
        }
        Err(self.give_up(span, format!("a tensor of {} is too large", self.describe(shape))))
    }

    fn form(&mut self, expr: &'a Expr) -> Evaluated {
        match &expr.form {
            Form::Int(value) => Ok(Kind::Int(*value).into()),
            Form::Float(value) => Ok(Kind::Float(*value).into()),
            Form::Name(name) => {
                self.lookup(name, expr.span).inspect(|value| self.observe_mention(name, expr.span, value))
            }
            Form::List(entries) => {
                let entries = entries.iter().map(|entry| self.expr(entry)).try_collect()?;
                self.list(entries, expr.span)
            }
            Form::Index(list, index) => self.index(list, index),
            Form::Prefix(op, operand) => self.prefix(op, operand),
            Form::Infix(op, left, right) => self.infix(op, left, right),
            Form::Call(call) => self.call(call, None),
            Form::Pipe(input, stages) => self.expr(input).and_then(|input| self.stages(input, stages)),
            Form::If(arms, otherwise) => {
                let mut depends = Depends::Nothing;
                for (condition, body) in arms {
                    if self.condition(condition, &mut depends)? {
                        return self.controlled(depends, |eval| eval.body(body));
                    }
                }
                self.controlled(depends, |eval| eval.body(otherwise))
            }
            Form::For(counter, body) => {
                let mut entries = vec![];
                let depends = self.count(counter, |eval| eval.body(body).map(|entry| entries.push(entry)))?;
                Ok(self.list(entries, expr.span)?.depending(depends))
            }
        }
    }

    /// Lists may share entries, so their size as a tree is charged: else walking one could take for ever.
    fn list(&mut self, entries: Vec<Value>, span: Span) -> Evaluated {
        let mut pending: Vec<Rc<[Value]>> = vec![entries.clone().into()];
        while let Some(list) = pending.pop() {
            self.spend(list.len() + 8, span)?;
            pending.extend(
                list.iter()
                    .filter_map(|entry| if let Kind::List(inner) = &entry.kind { Some(inner.clone()) } else { None }),
            );
        }
        Ok(Value::list(entries))
    }

    fn lookup(&mut self, name: &str, span: Span) -> Evaluated {
        let local = self.locals.iter().rev().find(|(local, _)| *local == name).map(|(_, value)| value);
        let found = local.or(self.globals.get(name, self.spec.modules.in_library(span))).cloned();
        found.or_else(|| predefined(name, self.domain).map(Ok)).unwrap_or_else(|| {
            let hint = match span.file < self.spec.modules.files.len() {
                true => "a `param` or a top-level `let` can use only those above it".into(),
                false => closest(name, predefined_names().iter().copied())
                    .map_or("give a number, `true`, `false` or a word of the language".into(), |word| {
                        format!("did you mean `{word}`?")
                    }),
            };
            Err(self.fail(span, format!("`{name}` has no value here"), hint))
        })
    }

    fn index(&mut self, list: &'a Expr, index: &'a Expr) -> Evaluated {
        let (list, index) = (self.arg("what is indexed", list)?, self.arg("index", index)?);
        let value = match &list.value.kind {
            Kind::Word("space") => Kind::SpaceAxis(self.size(&index, 0..=2)?).into(),
            Kind::List(entries) if !entries.is_empty() => entries[self.size(&index, 0..=entries.len() - 1)?].clone(),
            _ => {
                let hint = "index a list or `space`; for part of a tensor, use `slice`";
                return Err(self.fail(list.span, format!("{} cannot be indexed", list.value.describe()), hint));
            }
        };
        Ok(value.depending(index.value.depends))
    }

    pub fn condition(&mut self, condition: &'a Expr, depends: &mut Depends) -> Evaluated<bool> {
        let arg = self.arg("condition", condition)?;
        *depends = arg.value.depends.max(*depends);
        self.flag(&arg)
    }

    /// Evaluates a branch that a condition chose. Its sizes depend on what the condition does.
    fn controlled(&mut self, depends: Depends, branch: impl FnOnce(&mut Self) -> Evaluated) -> Evaluated {
        let outer = self.control;
        self.control = outer.max(depends);
        let value = branch(self);
        self.control = outer;
        Ok(value?.depending(depends))
    }

    /// Runs `step` for each count, and gives what the number of steps depends on.
    fn count(&mut self, counter: &'a Counter, mut step: impl FnMut(&mut Self) -> Evaluated<()>) -> Evaluated<Depends> {
        let from = counter.from.as_ref().map(|from| self.arg("start", from)).transpose()?;
        let to = self.arg("count", &counter.to)?;
        let (first, end) = (from.as_ref().map_or(Ok(0), |from| self.int(from))?, self.int(&to)?);
        if end < first {
            return self.mistyped(
                &to,
                &format!("at least {first}"),
                "a range counts upwards, and stops before its end",
            );
        }
        if end.saturating_sub(first) > MAX_REPEATS as i64 {
            return Err(self.give_up(to.span, format!("this repeats more than {} times", grouped(MAX_REPEATS))));
        }
        let (outer, start) = (self.locals.len(), from.map_or(Depends::Nothing, |from| from.value.depends));
        for i in first..end {
            self.locals.extend(
                counter.name.iter().map(|name| (&*name.text, Ok(Value { kind: Kind::Int(i), depends: start }))),
            );
            let done = self.spend(1, to.span).and_then(|()| step(self));
            self.locals.truncate(outer);
            done?;
        }
        Ok(start.max(to.value.depends))
    }

    pub fn body(&mut self, body: &'a Body) -> Evaluated {
        let outer = self.locals.len();
        let checked = body.statements.iter().try_for_each(|statement| match statement {
            Statement::Let(name, value) => {
                let value = self.expr(value).inspect(|value| self.observe(name.span, value));
                self.locals.push((&name.text, value));
                Ok(())
            }
            Statement::Require(condition, message) => match self.condition(condition, &mut Depends::default())? {
                true => Ok(()),
                false => {
                    let text = &self.spec.files[condition.span.file].text[condition.span.range()];
                    Err(self.fail(condition.span, message, format!("it requires `{text}`")))
                }
            },
        });
        let value = checked.and_then(|()| self.expr(&body.result));
        self.locals.truncate(outer);
        value
    }

    fn stages(&mut self, mut value: Value, stages: &'a [Stage]) -> Evaluated {
        for stage in stages {
            value = match stage {
                Stage::Call(call) => stacker::maybe_grow(512 << 10, 4 << 20, || self.call(call, Some(value)))?,
                Stage::If(condition, then, otherwise) => {
                    let mut depends = Depends::Nothing;
                    let chosen = if self.condition(condition, &mut depends)? { then } else { otherwise };
                    self.controlled(depends, |eval| eval.stages(value, chosen))?
                }
                Stage::Repeat(counter, stages) => {
                    let before = self.channels_of(&value);
                    let depends =
                        self.count(counter, |eval| eval.stages(value.clone(), stages).map(|next| value = next))?;
                    if before.is_some() && before == self.channels_of(&value) {
                        value
                    } else {
                        value.depending(depends)
                    }
                }
            };
        }
        Ok(value)
    }

    pub fn channels_of(&self, value: &Value) -> Option<usize> {
        if let Kind::Tensor(node) = value.kind { Some(self.graph.shape(node).channels()) } else { None }
    }

    fn call(&mut self, call: &'a Call, piped: Option<Value>) -> Evaluated {
        self.spend(1, call.span)?;
        let name = &call.callee.text;
        // Only a `--set` value can fail these two: the spec's own calls were checked when it was loaded.
        let Some(block) = self.spec.modules.block(&call.callee) else {
            return Err(self.fail(call.callee.span, format!("unknown function `{name}`"), "give a plain value"));
        };
        let given =
            bind(block, call, piped.is_some()).map_err(|fault| self.fail(fault.span, fault.message, fault.hint))?;
        if self.calls.len() == MAX_CALL_DEPTH {
            return Err(self.give_up(call.span, format!("`{name}` is called more than {MAX_CALL_DEPTH} deep")));
        }
        let actuals = call.actuals.iter().map(|actual| self.expr(&actual.value)).collect_vec();
        let actuals: Vec<Value> = actuals.into_iter().try_collect()?;
        let label = call.label.as_ref().map(|(label, index)| self.label(label, index.as_deref())).transpose()?;

        let caller = std::mem::take(&mut self.locals);
        let before = self.tally();
        self.calls.push(call);
        let args = block.formals.iter().zip(given).map(|(formal, given)| {
            let mut values = given.iter().filter_map(|given| match given {
                Given::Piped => piped.clone(),
                Given::Actual(index) => Some(actuals[*index].clone()),
            });
            let value = match &formal.default {
                Some(default) if given.is_empty() => self.expr(default)?,
                _ if formal.is_rest => self.list(values.collect(), call.span)?,
                _ => values.next().ok_or(Reported)?,
            };
            self.observe(formal.name.span, &value);
            self.locals.push((&formal.name.text, Ok(value.clone())));
            let span = if let [Given::Actual(index)] = given[..] { call.actuals[index].value.span } else { call.span };
            Ok(Arg { name: &formal.name.text, value, span })
        });
        let value = args.try_collect().and_then(|args: Vec<Arg>| match &block.body {
            Some(body) => {
                let value = self.scoped(label.clone(), |eval| eval.body(body))?;
                label.into_iter().for_each(|label| self.note_label(label, block, &args, &value));
                Ok(value)
            }
            None => self.builtin(&Invocation { callee: &block.name.text, label, span: call.span, args }),
        });
        let value = value.and_then(|value| self.within_limits(value, call.span));
        self.calls.pop();
        self.locals = caller;
        value.inspect(|value| self.observe_call(call, piped.as_ref().or(actuals.first()), value, before))
    }

    fn label(&mut self, label: &Name, index: Option<&'a Expr>) -> Evaluated<String> {
        let index = index.map(|index| self.arg("index", index).and_then(|index| self.int(&index))).transpose()?;
        Ok(format!("{}{}", label.text, index.iter().join("")))
    }
}
