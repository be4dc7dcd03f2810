//! Checks every name and every call's arguments, whether or not a given domain would reach them.

use std::collections::HashMap;

use itertools::Itertools;

use super::eval::{CONSTANTS, SECTIONS, predefined_names};
use super::modules::{Modules, Namespace, defined_twice};
use super::parse::with_stack;
use super::syntax::*;
use crate::base::diagnostic::{Diagnostic, MAX_DIAGNOSTICS};
use crate::base::text::{closest, count, suggest};

/// Each network, and the most arguments it takes.
pub const NETWORKS: [(&str, usize); 6] =
    [("operator", 2), ("hypernetwork", 1), ("head", 1), ("next", 1), ("symbol", 1), ("start", 1)];

pub fn check(modules: &Modules) -> Vec<Diagnostic> {
    let mut checker = Checker { modules, globals: Namespace::default(), locals: vec![], faults: vec![] };
    with_stack(|| checker.items());
    checker.faults.sort_by_key(|fault| (fault.span.file, fault.span.start));
    checker.faults
}

/// Where a formal gets its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Given {
    Piped,
    Actual(usize),
}

/// For each formal of `block`, the arguments of `call` that it receives: none if it takes its default.
pub fn bind(block: &Block, call: &Call, is_piped: bool) -> Result<Vec<Vec<Given>>, Diagnostic> {
    let (callee, formals) = (&call.callee.text, &block.formals);
    let usage = || {
        let mut shown = formals.iter().map(|formal| match formal {
            Formal { is_rest: true, name, .. } => format!("..{}", name.text),
            Formal { default: Some(_), name, .. } => format!("{}?", name.text),
            Formal { name, .. } => name.text.clone(),
        });
        format!("it is `{callee}({})`{}", shown.join(", "), if is_piped { ", and `|>` gives the first" } else { "" })
    };
    let mut given = vec![vec![]; formals.len()];
    let (mut next, mut has_named) = (0, false);
    let actuals =
        call.actuals.iter().enumerate().map(|(i, actual)| (Given::Actual(i), actual.name.as_ref(), actual.value.span));
    for (source, name, span) in is_piped.then_some((Given::Piped, None, call.span)).into_iter().chain(actuals) {
        let formal = match name {
            Some(name) => formals.iter().position(|formal| formal.name.text == name.text).ok_or_else(|| {
                let likely = closest(&name.text, formals.iter().map(|formal| &*formal.name.text));
                let hint = likely.map_or_else(usage, |likely| format!("did you mean `{likely}`?"));
                Diagnostic::new(name.span, format!("`{callee}` has no argument `{}`", name.text), hint)
            })?,
            None if has_named => return Err(Diagnostic::new(span, "an unnamed argument follows a named one", usage())),
            None if next == formals.len() => {
                return Err(Diagnostic::new(span, format!("`{callee}` takes {}", count(next, "argument")), usage()));
            }
            None => next,
        };
        if let Some(name) = name.filter(|_| !given[formal].is_empty()) {
            return Err(Diagnostic::new(name.span, format!("`{}` is given twice", name.text), usage()));
        }
        given[formal].push(source);
        has_named |= name.is_some();
        next += usize::from(name.is_none() && !formals[formal].is_rest);
    }
    match formals
        .iter()
        .zip(&given)
        .find(|(formal, given)| given.is_empty() && formal.default.is_none() && !formal.is_rest)
    {
        Some((formal, _)) => {
            Err(Diagnostic::new(call.span, format!("`{callee}` needs `{}`", formal.name.text), usage()))
        }
        None => Ok(given),
    }
}

struct Checker<'a> {
    modules: &'a Modules,
    globals: Namespace<&'a Name>,
    locals: Vec<&'a str>,
    faults: Vec<Diagnostic>,
}

impl<'a> Checker<'a> {
    fn items(&mut self) {
        let modules = self.modules;
        for Global { name, .. } in &modules.globals {
            if let Some(first) = self.globals.insert(&name.text, modules.in_library(name.span), name) {
                self.faults.push(defined_twice(&modules.files, first, name.span));
            } else if CONSTANTS.contains(&&*name.text) {
                self.fault(name.span, format!("`{}` has a meaning already", name.text), "choose another name".into());
            }
        }
        modules.globals.iter().for_each(|global| self.expr(&global.value));
        let blocks = modules.blocks.values().sorted_by_key(|block| (block.name.span.file, block.name.span.start));
        blocks.chain(&modules.networks).for_each(|block| self.block(block));
        self.distinct(modules.networks.iter().map(|network| &network.name));
        self.distinct(modules.sections.iter().map(|section| &section.name));
        modules.networks.iter().for_each(|network| self.network(network));
        modules.sections.iter().for_each(|section| self.section(section));
        self.exclusive(
            "next",
            &["operator", "hypernetwork", "head", "solver", "code", "symbol", "start"],
            "`next` gives the next frame itself, with no ODE and no θ",
        );
        self.exclusive("code", &["start"], "a code is fitted to pairs of frames, which have no hidden fields");
        self.exclusive("code", &["hypernetwork"], "a head reads either a fitted code or a hypernetwork's token");
    }

    fn exclusive(&mut self, one: &str, others: &[&str], hint: &str) {
        let names =
            self.modules.networks.iter().map(|own| &own.name).chain(self.modules.sections.iter().map(|own| &own.name));
        let is_there = names.clone().any(|name| name.text == one);
        for other in names.filter(|name| is_there && others.contains(&&*name.text)) {
            self.fault(other.span, format!("a spec with `{one}` has no `{}`", other.text), hint.into());
        }
    }

    fn fault(&mut self, span: Span, message: String, hint: String) {
        self.faults.push(Diagnostic::new(span, message, hint));
    }

    fn distinct(&mut self, names: impl Iterator<Item = &'a Name>) {
        let mut seen = HashMap::new();
        let twice = names.filter_map(|name| Some((seen.insert(&name.text, name)?, name.span))).take(MAX_DIAGNOSTICS);
        self.faults.extend(twice.map(|(first, second)| defined_twice(&self.modules.files, first, second)));
    }

    fn network(&mut self, Block { name, formals, .. }: &Block) {
        let is_plain = formals.iter().all(|formal| formal.default.is_none() && !formal.is_rest);
        match NETWORKS.iter().find(|(known, _)| *known == name.text) {
            None => {
                let hint =
                    suggest(&name.text, NETWORKS.map(|(known, _)| known)) + " A layer of your own starts with `block`";
                self.fault(name.span, format!("`{}` is not a network", name.text), hint);
            }
            Some((_, most)) if !(1..=*most).contains(&formals.len()) || !is_plain => {
                let hint = "write `operator(u)`, `operator(u, t)`, `hypernetwork(frames)`, `head(token)`, `symbol(k)`, `start(frames)` or `next(frames)`";
                self.fault(name.span, format!("these are not the arguments of `{}`", name.text), hint.into());
            }
            Some(_)
                if name.text == "head"
                    && self.modules.network("hypernetwork").is_none()
                    && self.modules.section("code").is_none() =>
            {
                self.fault(
                    name.span,
                    "this head has nothing to read".into(),
                    "add `hypernetwork(frames) { … }`".into(),
                );
            }
            Some(_) => {}
        }
    }

    fn section(&mut self, Section { name, settings }: &'a Section) {
        let Some((_, keys)) = SECTIONS.iter().find(|(known, _)| *known == name.text) else {
            let hint = suggest(&name.text, SECTIONS.map(|(known, _)| known));
            return self.fault(name.span, format!("`{}` is not a group of settings", name.text), hint);
        };
        self.distinct(settings.iter().map(|(key, _)| key));
        for (key, value) in settings {
            if !keys.contains(&&*key.text) {
                let message = format!("`{}` has no setting `{}`", name.text, key.text);
                self.fault(key.span, message, suggest(&key.text, keys.iter().copied()));
            }
            self.expr(value);
        }
    }

    fn block(&mut self, block: &'a Block) {
        self.distinct(block.formals.iter().map(|formal| &formal.name));
        for formal in &block.formals {
            formal.default.iter().for_each(|default| self.expr(default));
            self.locals.push(&formal.name.text);
        }
        block.body.iter().for_each(|body| self.body(body));
        self.locals.clear();
    }

    fn body(&mut self, body: &'a Body) {
        let outer = self.locals.len();
        for statement in &body.statements {
            match statement {
                Statement::Require(condition, _) => self.expr(condition),
                Statement::Let(name, value) => {
                    self.expr(value);
                    self.locals.push(&name.text);
                }
            }
        }
        self.expr(&body.result);
        self.locals.truncate(outer);
    }

    fn counted(&mut self, counter: &'a Counter, inside: impl FnOnce(&mut Self)) {
        counter.from.iter().chain([&counter.to]).for_each(|bound| self.expr(bound));
        let outer = self.locals.len();
        self.locals.extend(counter.name.iter().map(|name| &*name.text));
        inside(self);
        self.locals.truncate(outer);
    }

    fn expr(&mut self, expr: &'a Expr) {
        if self.faults.len() >= MAX_DIAGNOSTICS {
            return;
        }
        match &expr.form {
            Form::Int(_) | Form::Float(_) => {}
            Form::Name(name) => self.name(name, expr.span),
            Form::List(entries) => entries.iter().for_each(|entry| self.expr(entry)),
            Form::Prefix(_, operand) => self.expr(operand),
            Form::Index(left, right) | Form::Infix(_, left, right) => {
                [left, right].into_iter().for_each(|side| self.expr(side))
            }
            Form::Call(call) => self.call(call, false),
            Form::For(counter, body) => self.counted(counter, |checker| checker.body(body)),
            Form::Pipe(input, stages) => {
                self.expr(input);
                self.stages(stages);
            }
            Form::If(arms, otherwise) => {
                for (condition, body) in arms {
                    self.expr(condition);
                    self.body(body);
                }
                self.body(otherwise);
            }
        }
    }

    fn stages(&mut self, stages: &'a [Stage]) {
        for stage in stages {
            match stage {
                _ if self.faults.len() >= MAX_DIAGNOSTICS => return,
                Stage::Call(call) => self.call(call, true),
                Stage::Repeat(counter, stages) => self.counted(counter, |checker| checker.stages(stages)),
                Stage::If(condition, then, otherwise) => {
                    self.expr(condition);
                    self.stages(then);
                    self.stages(otherwise);
                }
            }
        }
    }

    fn name(&mut self, name: &str, span: Span) {
        let is_global = self.globals.get(name, self.modules.in_library(span)).is_some();
        if is_global || self.locals.iter().rev().contains(&name) || predefined_names().contains(&name) {
            return;
        }
        let known = self.locals.iter().copied().chain(self.globals.names()).chain(predefined_names().iter().copied());
        let hint = match closest(name, known) {
            _ if self.modules.blocks.get(name, false).is_some() => {
                format!("it is a layer: write `{name}(x)` or `x |> {name}`")
            }
            Some(likely) => format!("did you mean `{likely}`?"),
            None => format!("define it with `let {name} = …;` or `param {name} = …;`"),
        };
        self.fault(span, format!("unknown name `{name}`"), hint);
    }

    fn call(&mut self, call: &'a Call, is_piped: bool) {
        let name = &call.callee.text;
        match self.modules.block(&call.callee) {
            Some(block) => self.faults.extend(bind(block, call, is_piped).err()),
            None => {
                let hint = match (Modules::module_defining(name), closest(name, self.modules.blocks.names())) {
                    (Some(module), _) => format!("add `use {module};`"),
                    (None, Some(likely)) => format!("did you mean `{likely}`?"),
                    (None, None) => {
                        format!("define it with `block {name}(x) {{ … }}`; docs/language.md lists the layers")
                    }
                };
                self.fault(call.callee.span, format!("unknown layer `{name}`"), hint);
            }
        }
        let index = call.label.iter().flat_map(|(_, index)| index.as_deref());
        call.actuals.iter().map(|actual| &actual.value).chain(index).for_each(|value| self.expr(value));
    }
}
