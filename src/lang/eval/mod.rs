//! Runs a spec, given a domain. Numbers, conditions and recursion are settled here; what is left
//! of the tensors is a Luminal graph.

mod arithmetic;
mod attention;
mod candidates;
mod convolution;
mod declare;
mod differences;
mod given;
mod head;
mod interpreter;
mod layers;
mod operator;
mod rearranging;
mod regression;
mod settings;
mod sides;
mod spectra;
mod sum;
mod terms;
mod value;

pub use interpreter::RUNAWAY;
pub use settings::SECTIONS;
pub use value::{CONSTANTS, predefined_names};

use super::Spec;
use super::equation::Equation;
use super::network::{Architecture, Network, Networks, OperatorNetwork, Roots, ThetaSource};
use super::syntax::{Block, Span};
use crate::base::diagnostic::Diagnostic;
use crate::base::domain::Domain;
use crate::graph::Input;
use crate::graph::ir::{Ir, NodeId};
use crate::graph::shape::{Shape, TIME};
use crate::graph::weights::{Depends, Layout};
use interpreter::{Eval, Evaluated, Part};
use value::{Kind, Value};

type Built<T> = Result<T, Vec<Diagnostic>>;

pub fn parameter_values(spec: &Spec, domain: &Domain) -> Built<Vec<(String, String)>> {
    let eval = Eval::new(spec, domain, Part::Constants)?;
    let value = |name: &str| Some((name.into(), eval.globals.get(name, false)?.as_ref().ok()?.text()));
    Ok(spec.parameters().filter_map(value).collect())
}

pub fn alternatives(spec: &Spec, domain: &Domain) -> Built<Vec<(String, Vec<String>)>> {
    Ok(Eval::new(spec, domain, Part::Constants)?.alternatives)
}

pub fn operator(spec: &Spec, domain: &Domain) -> Built<OperatorNetwork> {
    Ok(operator_with(spec, domain, |_, result| ((), result))?.0)
}

/// The network's result has a channel for each of the equation's factors.
pub fn equation(spec: &Spec, domain: &Domain) -> Built<(OperatorNetwork, Equation)> {
    operator_with(spec, domain, |eval, result| eval.equation_of(eval.rate.unwrap_or(result)))
}

/// `finally` gives what else is wanted of the evaluation, and the network's result.
fn operator_with<T>(
    spec: &Spec,
    domain: &Domain,
    finally: impl FnOnce(&mut Eval, NodeId) -> (T, NodeId),
) -> Built<(OperatorNetwork, T)> {
    let mut eval = Eval::new(spec, domain, Part::Operator)?;
    let settings = eval.all_settings();
    let Some(block) = spec.modules.network("operator") else {
        let hint = "add one, such as `operator(u) { u |> conv(8) |> gelu |> conv(fields) }`";
        return Err(vec![Diagnostic::new(Span { file: 0, start: 0, end: 0 }, "this spec has no operator", hint)]);
    };
    let found = eval.right_hand_side(block, settings.as_ref().ok().map(|settings| settings.solver));
    let layout = std::mem::take(&mut eval.layout);
    let context =
        spec.modules.network("start").map_or(Ok(1), |start| found.and_then(|_| eval.context_frames(&start.name)));
    let all = found.and_then(|(result, roots)| {
        let (extra, result) = finally(&mut eval, result);
        Ok((result, (roots, settings?, context?, extra)))
    });
    let (network, (roots, settings, context, extra)) = eval.finish(all)?;
    Ok((OperatorNetwork { network: Network { roots, ..network }, layout, settings, context }, extra))
}

pub fn networks(spec: &Spec, domain: &Domain) -> Built<Networks> {
    let modules = &spec.modules;
    if let Some(block) = modules.network("next") {
        let mut eval = Eval::new(spec, domain, Part::Constants)?;
        let settings = eval.all_settings().map_err(|_| eval.faults);
        let (settings, (next, (context, _))) = both(settings, reader_of_frames(spec, domain, block))?;
        return Ok(Networks {
            architecture: Architecture::Direct { next },
            layout: Layout::default(),
            settings,
            context,
        });
    }
    let ode = |OperatorNetwork { network, layout, settings, context: own }, theta, context: usize| {
        let context = context.max(own);
        Ok(Networks { architecture: Architecture::Ode { operator: network, theta }, layout, settings, context })
    };
    let operator = operator(spec, domain);
    if spec.is_frozen {
        ode(operator?, ThetaSource::Given, 1)
    } else if let Some(section) = modules.section("code") {
        let operator = operator?;
        let mut eval = Eval::new(spec, domain, Part::Constants)?;
        let (Ok(context), Ok(Some(code))) = (eval.context_frames(&section.name), eval.code()) else {
            return Err(eval.faults);
        };
        let head = head(spec, domain, section.name.span, &operator.layout, Shape::vector(code.size), Depends::Nothing)?;
        ode(operator, ThetaSource::Fitted { code, head }, context)
    } else if let Some(block) = modules.network("hypernetwork") {
        let (operator, (hypernetwork, (context, depends))) = both(operator, reader_of_frames(spec, domain, block))?;
        let head = head(spec, domain, block.name.span, &operator.layout, hypernetwork.output(), depends)?;
        ode(operator, ThetaSource::Inferred { hypernetwork, head }, context)
    } else {
        ode(operator?, ThetaSource::Given, 1)
    }
}

/// Or the faults of both.
fn both<A, B>(first: Built<A>, second: Built<B>) -> Built<(A, B)> {
    match (first, second) {
        (Ok(first), Ok(second)) => Ok((first, second)),
        (first, second) => Err(first.err().into_iter().chain(second.err()).flatten().collect()),
    }
}

/// A hypernetwork or `next`, with the number of frames that it reads and what its channels depend on.
fn reader_of_frames(spec: &Spec, domain: &Domain, block: &Block) -> Built<(Network, (usize, Depends))> {
    let mut eval = Eval::new(spec, domain, Part::Hypernetwork)?;
    let result = eval.context_frames(&block.name).and_then(|context| {
        let frames = Shape::new(domain.fields, context, &domain.grid);
        let (result, depends, span) = eval.run(block, Input::Frames, frames, Depends::System)?;
        if block.name.text == "next" {
            let next = eval.require_state(result, frames.with(TIME, 1), span, "`next`", "a frame")?;
            return Ok((eval.masked(next), (context, depends)));
        }
        Ok((result, (context, depends)))
    });
    eval.finish(result)
}

/// With no head in the spec, the token is θ.
fn head(spec: &Spec, domain: &Domain, source: Span, layout: &Layout, token: Shape, depends: Depends) -> Built<Network> {
    let mut eval = Eval::new(spec, domain, Part::Head)?;
    eval.layout = layout.clone();
    let (result, hint) = match spec.modules.network("head") {
        Some(block) => (
            eval.run(block, Input::Token, token, depends),
            "end the head with `theta`, which takes its sizes from the operator",
        ),
        None => (
            Ok((eval.graph.input(Input::Token, token, "token"), depends, source)),
            "add `head(token) { token |> theta }`",
        ),
    };
    let result = result.and_then(|(result, _, span)| {
        let shape = eval.graph.shape(result);
        let message = format!("this gives {}, but the operator's θ has {} values", eval.describe(shape), layout.len());
        if shape == Shape::vector(layout.len()) { Ok((result, ())) } else { Err(eval.fail(span, message, hint)) }
    });
    Ok(eval.finish(result)?.0)
}

impl<'a> Eval<'a> {
    fn require_state(
        &mut self,
        result: NodeId,
        state: Shape,
        span: Span,
        network: &str,
        like: &str,
    ) -> Evaluated<NodeId> {
        let shape = self.graph.shape(result);
        let hint = match shape.channels() == state.channels() {
            _ if shape.frames() > 1 && matches!(self.argument, Some((Input::Frames, _))) => {
                "keep one frame, with `last_frame` or `frames_as_channels`"
            }
            true => "undo each stride with a `conv_transpose`, and keep all axes",
            false => "end it with `conv(fields)`",
        };
        let message = format!("{network} returns {}, but {like} has {}", self.describe(shape), self.describe(state));
        if shape == state { Ok(result) } else { Err(self.fail(span, message, hint)) }
    }

    /// A network's result, what its channels depend on, and where it is written.
    fn run(
        &mut self,
        block: &'a Block,
        port: Input,
        argument: Shape,
        depends: Depends,
    ) -> Evaluated<(NodeId, Depends, Span)> {
        let names = [0, 1].map(|place| block.formals.get(place).map_or("t", |formal| &formal.name.text));
        let argument = self.graph.input(port, argument, names[0]);
        self.argument = Some((port, argument));
        self.time = (port == Input::State).then(|| self.graph.input(Input::Time, Shape::SCALAR, names[1]));
        let arguments = [Value { kind: Kind::Tensor(argument), depends }];
        let arguments = arguments.into_iter().chain(self.time.map(|time| Kind::Tensor(time).into())).collect();
        let (value, span) = self.call_network(block, arguments)?;
        Ok((self.tensor(&value, span, "a network's result")?, value.depends, span))
    }

    fn call_network(&mut self, block: &'a Block, arguments: Vec<Value>) -> Evaluated<(Value, Span)> {
        let Some(body) = &block.body else {
            return Err(self.fail(block.name.span, "this network is empty", "give it a body"));
        };
        self.locals =
            block.formals.iter().map(|formal| &*formal.name.text).zip(arguments.into_iter().map(Ok)).collect();
        let value = self.body(body);
        self.locals.clear();
        Ok((value?, body.result.last_span()))
    }

    fn finish<T>(self, result: Evaluated<(NodeId, T)>) -> Built<(Network, T)> {
        let Eval { graph, weights, layers, paths, oversights, faults, .. } = self;
        match result {
            Ok((result, extra)) if faults.is_empty() => {
                Ok((Network { graph, result, roots: Roots::default(), weights, layers, paths, oversights }, extra))
            }
            _ => Err(faults),
        }
    }
}
