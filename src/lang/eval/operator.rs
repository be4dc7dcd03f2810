//! The right-hand side of the ODE: `operator`, with the linear part that `symbol` adds and the hidden fields that `start` does.
//! All three share one graph, one θ and one set of learned weights.

use super::declare::Request;
use super::interpreter::{Eval, Evaluated};
use super::value::{Arg, Kind, Value};
use crate::config::solver::Settings;
use crate::graph::Input;
use crate::graph::exponential::Semilinear;
use crate::graph::ir::{Ir, NodeId};
use crate::graph::modes::{Complex, ComplexArithmetic};
use crate::graph::shape::{CHANNEL, Shape, TIME};
use crate::graph::weights::{Depends, Init};
use crate::lang::network::Roots;
use crate::lang::syntax::{Block, Span};

impl<'a> Eval<'a> {
    /// du/dt, and what else the graph gives. Without `solver`, its settings have a fault.
    pub fn right_hand_side(&mut self, block: &'a Block, solver: Option<Settings>) -> Evaluated<(NodeId, Roots)> {
        let start = self.spec.modules.network("start").map(|block| self.start(block)).transpose()?;
        let shape = start.map_or(Shape::new(self.domain.fields, 1, &self.domain.grid), |start| self.graph.shape(start));
        let (result, _, span) = self.run(block, Input::State, shape, Depends::System)?;
        let like = if start.is_some() { "its input, with the hidden fields," } else { "its input" };
        let result = self.require_state(result, shape, span, "the operator", like)?;
        self.rate = Some(result);
        let mut result = self.masked(result);
        let symbol = self.spec.modules.network("symbol");
        let mut linear = symbol.map(|block| self.symbol(block, shape, &mut result)).transpose()?.flatten();
        if self.spec.parts > 0 {
            let symbol = linear.iter_mut().flat_map(|(symbol, _)| symbol);
            self.sum_copies([&mut result].into_iter().chain(symbol).collect());
        }
        if solver.is_some_and(|solver| solver.dealias) {
            result = self.dealiased(result, span)?;
        }
        let mimicry = solver.is_some_and(|solver| solver.mimic).then(|| self.mimicry(span)).transpose()?;
        let method = solver.map(|solver| solver.method).filter(|method| method.is_exponential);
        let (Some((symbol, span)), Some((_, state)), Some(time)) = (linear, self.argument, self.time) else {
            let Some(method) = method else { return Ok((result, Roots { start, increment: None })) };
            let message = format!("`{}` takes a linear part exactly, but this operator has none here", method.name);
            return Err(self.fail(
                block.name.span,
                message,
                "it needs a `symbol(k) { … }` that is not `none` on this domain; for diffusion, `rkc` needs none",
            ));
        };
        let modes = self.modes(span)?;
        let spectrum = self.spectrum_of(state, span)?;
        let nonlinear = self.syntheses.get(&result).copied().map_or_else(|| self.spectrum_of(result, span), Ok)?;
        let linear = self.graph.times(symbol, spectrum);
        let slope = self
            .graph
            .plus(linear, 1.0, nonlinear)
            .map(|part| self.graph.broadcast(part, self.graph.shape(spectrum[0])));
        let rate = modes.inverse(&mut self.graph, slope, None);
        let operator = Semilinear { modes, state, time, spectrum, symbol, nonlinear };
        let increment = method.map(|method| operator.increment(&mut self.graph, method.order, mimicry));
        Ok((self.masked(rate), Roots { start, increment: increment.map(|increment| self.masked(increment)) }))
    }

    /// The whole first state: the context's last frame, and then the hidden fields.
    fn start(&mut self, block: &'a Block) -> Evaluated<NodeId> {
        let frames = Shape::new(self.domain.fields, self.context_frames(&block.name)?, &self.domain.grid);
        let (hidden, _, span) =
            self.scoped_as("start", |eval| eval.run(block, Input::Frames, frames, Depends::System))?;
        let like = frames.with(TIME, 1).with(CHANNEL, self.graph.shape(hidden).channels());
        let hidden = self.require_state(hidden, like, span, "`start`", "one frame of hidden fields")?;
        let hidden = self.masked(hidden);
        let (_, argument) = self.argument.expect("`run` has set it");
        let last = self.graph.slice(argument, TIME, frames.frames() - 1, 1);
        Ok(self.graph.concat(&[last, hidden], CHANNEL))
    }

    /// None if it comes to `none`, as it may where a domain has no modes. With `auto`, it is taken out of `rate`.
    fn symbol(&mut self, block: &'a Block, state: Shape, rate: &mut NodeId) -> Evaluated<Option<(Complex, Span)>> {
        let modes = self.modes(block.name.span)?;
        let each =
            (0..self.domain.rank()).map(|axis| Kind::Tensor(modes.wavenumber(&mut self.graph, axis, false)).into());
        let wavenumbers = Value::list(each.collect()).depending(Depends::Rank);
        // It must not change within a step, so it reads neither inputs nor anything else of the operator's.
        let argument = self.argument.take();
        let found = self.call_network(block, vec![wavenumbers]);
        self.argument = argument;
        let (value, span) = found?;
        let has_modes = !self.domain.is_masked && self.domain.fixed_sides().next().is_none();
        let [real, imaginary] = match value.kind {
            Kind::Word("auto") if has_modes => {
                let (symbol, rest) = self.split_linear(*rate, span)?;
                *rate = rest;
                symbol
            }
            Kind::Word("auto" | "none") => return Ok(None),
            _ => self.complex(&Arg { name: "symbol", value, span })?,
        };
        let shape = self.graph.shape(real).join(self.graph.shape(imaginary));
        if ![1, state.channels()].contains(&shape.channels()) {
            let message =
                format!("this symbol has {}, but the state has {}", self.describe(shape), self.describe(state));
            return Err(self.fail(span, message, "give it one channel for all fields, or one for each"));
        }
        // Cosines cannot travel, and nor can the wave that alternates from cell to cell.
        let movable = if modes.is_complex() { modes.movable(&mut self.graph) } else { self.graph.number(0.0) };
        Ok(Some(([real, self.graph.product(movable, imaginary)], span)))
    }

    /// It is declared whatever the method, so that a model can be run with another.
    fn mimicry(&mut self, span: Span) -> Evaluated<NodeId> {
        let request = Request::vector("solver:mimicry".into(), 1, Depends::System, 1);
        let learned = Arg { name: "weights", value: Kind::Word("learned").into(), span };
        self.declare(Request { init: Some(Init::All(0.0)), ..request }, &learned)
    }
}
