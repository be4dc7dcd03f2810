//! Runs a spec, given a domain. Numbers, conditions and recursion are settled here; what is left
//! of the tensors is a Luminal graph.

mod arithmetic;
mod convolution;
mod declare;
mod head;
mod interpreter;
mod layers;
mod settings;
mod value;

use std::sync::Arc;

use luminal::prelude::Graph;

use super::Spec;
use super::diagnostic::Diagnostic;
use super::syntax::{Block, Span};
use crate::domain::Domain;
use crate::graph::ir::{Ir, NodeId};
use crate::graph::op::{Op, Port};
use crate::graph::shape::Shape;
use crate::graph::weights::{Depends, Layout, Weight};
use crate::graph::{ARGUMENT, CLOCK, CONSTANT_FIELDS};
use crate::model::scaling::Rule;
use crate::solver;
use crate::train::Recipe;
pub use interpreter::RUNAWAY;
use interpreter::{Eval, Evaluated, Part};
pub use settings::SECTIONS;
pub use value::{CONSTANTS, predefined_names};
use value::{Kind, Value};

/// One network of a spec, for one domain.
pub struct Network {
    pub graph: Box<Graph>,
    pub result: NodeId,
    /// What `Op::Weight` indexes: all that it declares, whether or not simplification removes some.
    pub weights: Vec<Weight>,
    pub layers: Vec<Layer>,
    /// The values between the rounds of each `repeat`: all that recomputation keeps.
    pub checkpoints: Vec<NodeId>,
    /// The rate of each `drop_path`, in the order of the factors that it reads.
    pub paths: Vec<f32>,
}

/// A layer with weights, for listing.
pub struct Layer {
    pub name: Arc<str>,
    pub kind: String,
    pub output: Shape,
    pub weights: usize,
    pub flops: u64,
}

pub struct OperatorNetwork {
    pub network: Network,
    pub layout: Layout,
    pub settings: Settings,
}

/// What the spec's groups of settings say.
pub struct Settings {
    pub solver: solver::Settings,
    pub scaling: Rule,
    pub training: Recipe,
}

/// Context to token to θ.
pub struct Discovery {
    /// The number of frames that the hypernetwork reads.
    pub context: usize,
    pub hypernetwork: Network,
    pub head: Network,
}

impl Network {
    pub fn learned(&self) -> usize {
        self.weights.iter().filter(|weight| weight.learned).map(Weight::len).sum()
    }

    pub fn reads_constants(&self) -> bool {
        self.graph.order().into_iter().any(|id| self.graph.node(id).op == Op::Input(Port::whole(CONSTANT_FIELDS)))
    }

    pub fn output(&self) -> Shape {
        self.graph.shape(self.result)
    }
}

type Built<T> = Result<T, Vec<Diagnostic>>;

pub fn parameter_values(spec: &Spec, domain: &Domain) -> Built<Vec<(String, String)>> {
    let eval = Eval::new(spec, domain, Part::Constants)?;
    let value = |name: &str| Some((name.into(), eval.globals.get(name, false)?.as_ref().ok()?.text()));
    Ok(spec.parameters().filter_map(value).collect())
}

pub fn operator(spec: &Spec, domain: &Domain) -> Built<OperatorNetwork> {
    let mut eval = Eval::new(spec, domain, Part::Operator)?;
    let (solver, scaling, training) = (eval.solver_settings(), eval.scaling_rule(), eval.recipe());
    let state = Shape::new(domain.fields, 1, &domain.grid);
    let Some(block) = spec.modules.network("operator") else {
        let hint = "add one, such as `operator(u) { u |> conv(8) |> gelu |> conv(fields) }`";
        return Err(vec![Diagnostic::new(Span { file: 0, start: 0, end: 0 }, "this spec has no operator", hint)]);
    };
    let result = eval.run(block, state, Depends::System).and_then(|(result, _, span)| {
        let shape = eval.graph.shape(result);
        let hint = match shape.channels() == state.channels() {
            true => "undo each stride with a `conv_transpose`, and keep all axes",
            false => "end it with `conv(fields)`",
        };
        let message =
            format!("the operator returns {}, but its input has {}", eval.describe(shape), eval.describe(state));
        if shape == state { Ok(result) } else { Err(eval.fail(span, message, hint)) }
    });
    let layout = std::mem::take(&mut eval.layout);
    let result =
        result.and_then(|result| Ok((result, Settings { solver: solver?, scaling: scaling?, training: training? })));
    let (network, settings) = eval.finish(result)?;
    Ok(OperatorNetwork { network, layout, settings })
}

pub fn networks(spec: &Spec, domain: &Domain) -> Built<(OperatorNetwork, Option<Discovery>)> {
    let Some(block) = spec.modules.network("hypernetwork") else { return Ok((operator(spec, domain)?, None)) };
    match (operator(spec, domain), hypernetwork(spec, domain, block)) {
        (Ok(operator), Ok((hypernetwork, (context, depends)))) => {
            let head = head(spec, domain, block, &operator.layout, hypernetwork.output(), depends)?;
            Ok((operator, Some(Discovery { context, hypernetwork, head })))
        }
        (operator, hypernetwork) => Err(operator.err().into_iter().chain(hypernetwork.err()).flatten().collect()),
    }
}

fn hypernetwork(spec: &Spec, domain: &Domain, block: &Block) -> Built<(Network, (usize, Depends))> {
    let mut eval = Eval::new(spec, domain, Part::Hypernetwork)?;
    let result = eval.context_frames(block.name.span).and_then(|context| {
        let (result, depends, _) =
            eval.run(block, Shape::new(domain.fields, context, &domain.grid), Depends::System)?;
        Ok((result, (context, depends)))
    });
    eval.finish(result)
}

/// With no head in the spec, the token is θ.
fn head(
    spec: &Spec,
    domain: &Domain,
    hypernetwork: &Block,
    layout: &Layout,
    token: Shape,
    depends: Depends,
) -> Built<Network> {
    let mut eval = Eval::new(spec, domain, Part::Head)?;
    eval.layout = layout.clone();
    let (result, hint) = match spec.modules.network("head") {
        Some(block) => {
            (eval.run(block, token, depends), "end the head with `theta`, which takes its sizes from the operator")
        }
        None => (
            Ok((eval.input(ARGUMENT, token, "token"), depends, hypernetwork.name.span)),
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
    fn input(&mut self, slot: usize, shape: Shape, name: &str) -> NodeId {
        self.graph.push(Op::Input(Port::whole(slot)), shape, &[], &name.into())
    }

    /// A network's result, what its channels depend on, and where it is written.
    fn run(&mut self, block: &'a Block, argument: Shape, depends: Depends) -> Evaluated<(NodeId, Depends, Span)> {
        let inputs = [(ARGUMENT, argument, depends), (CLOCK, Shape::SCALAR, Depends::Nothing)];
        for (formal, (slot, shape, depends)) in block.formals.iter().zip(inputs) {
            let kind = Kind::Tensor(self.input(slot, shape, &formal.name.text));
            self.locals.push((&formal.name.text, Ok(Value { kind, depends })));
        }
        let Some(body) = &block.body else {
            return Err(self.fail(block.name.span, "this network is empty", "give it a body"));
        };
        let (value, span) = (self.body(body)?, body.result.last_span());
        Ok((self.tensor(&value, span, "a network's result")?, value.depends, span))
    }

    fn finish<T>(self, result: Evaluated<(NodeId, T)>) -> Built<(Network, T)> {
        let Eval { graph, weights, layers, checkpoints, paths, faults, .. } = self;
        match result {
            Ok((result, extra)) if faults.is_empty() => {
                Ok((Network { graph, result, weights, layers, checkpoints, paths }, extra))
            }
            _ => Err(faults),
        }
    }
}
