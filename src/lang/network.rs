//! What a spec comes to on a domain: its networks, and how they join into a model.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use luminal::prelude::Graph;

use crate::Result;
use crate::base::diagnostic::Diagnostic;
use crate::config::scaling::Rule;
use crate::config::{Code, Recipe, solver};
use crate::graph::ir::{Ir, NodeId};
use crate::graph::op::Op;
use crate::graph::plan::Plan;
use crate::graph::shape::Shape;
use crate::graph::weights::{Layout, Weight};
use crate::graph::{self, Differentiate, Input, Output};

/// One network of a spec, for one domain.
pub struct Network {
    pub graph: Box<Graph>,
    pub result: NodeId,
    pub roots: Roots,
    /// What `Op::Weight` indexes: all that it declares, whether or not simplification removes some.
    pub weights: Vec<Weight>,
    pub layers: Vec<Layer>,
    /// The rate of each `drop_path`, in the order of the factors that it reads.
    pub paths: Vec<f32>,
    pub oversights: Oversights,
}

/// What an operator's graph gives besides du/dt. Each makes a program of its own.
#[derive(Clone, Copy, Default)]
pub struct Roots {
    /// The whole first state, from a context, if there are hidden fields.
    pub start: Option<NodeId>,
    /// The increment function of an exponential integrator.
    pub increment: Option<NodeId>,
}

/// The first layer that takes a side for a wall, and the first that reads across the mask.
#[derive(Default)]
pub struct Oversights {
    pub sides: Option<Diagnostic>,
    pub mask: Option<Diagnostic>,
}

/// A layer with weights, for listing.
pub struct Layer {
    pub name: Arc<str>,
    pub kind: String,
    pub output: Shape,
    pub weights: usize,
    pub flops: u64,
}

/// A network after all passes. The same plan serves every device.
pub struct Lowered {
    pub network: Network,
    pub plan: Plan,
}

/// What the spec's groups of settings say.
#[derive(Clone)]
pub struct Settings {
    pub solver: solver::Settings,
    pub scaling: Rule,
    pub training: Recipe,
}

/// The operator without whatever gives it θ.
pub struct OperatorNetwork {
    pub network: Network,
    pub layout: Layout,
    pub settings: Settings,
    /// The frames that it starts from: 1, unless there are hidden fields.
    pub context: usize,
}

pub struct Networks {
    pub architecture: Architecture<Network>,
    /// Of θ. It is empty if there is no operator.
    pub layout: Layout,
    pub settings: Settings,
    /// The frames that a prediction starts from.
    pub context: usize,
}

/// How a model gets from a context to the next frame. `N` is a network, at any stage of its compilation.
#[derive(Clone, Copy, PartialEq)]
pub enum Architecture<N = ()> {
    /// One network maps the frames to the next.
    Direct { next: N },
    /// A solver advances the last frame by du/dt = operator(u; θ).
    Ode { operator: N, theta: ThetaSource<N> },
}

#[derive(Clone, Copy, PartialEq)]
pub enum ThetaSource<N = ()> {
    /// It is stored with a discovered operator, or the operator takes none.
    Given,
    /// From the context's frames.
    Inferred { hypernetwork: N, head: N },
    /// From a code, which gradient descent fits to the context.
    Fitted { code: Code, head: N },
}

/// A network's place in a model. `next` has that of the hypernetwork: it too reads the frames.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::VariantNames, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Part {
    /// du/dt, from the state and θ.
    Operator,
    /// A token, from the context.
    Hypernetwork,
    /// θ, from the token.
    Head,
}

#[derive(Clone, Default)]
pub struct PerPart<T>(pub [T; 3]);

impl Part {
    pub(crate) const ALL: [Part; 3] = [Part::Operator, Part::Hypernetwork, Part::Head];

    pub(crate) fn name(self) -> &'static str {
        self.into()
    }

    /// What it acts on.
    pub(crate) fn argument(self) -> Input {
        match self {
            Part::Operator => Input::State,
            Part::Hypernetwork => Input::Frames,
            Part::Head => Input::Token,
        }
    }
}

impl<T> PerPart<Vec<T>> {
    pub fn try_map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> Result<U>) -> Result<PerPart<Vec<U>>> {
        let [operator, hypernetwork, head] =
            self.0.each_ref().map(|part| part.iter().map(&mut convert).collect::<Result<_>>());
        Ok(PerPart([operator?, hypernetwork?, head?]))
    }
}

impl<T> Index<Part> for PerPart<T> {
    type Output = T;

    fn index(&self, part: Part) -> &T {
        &self.0[part as usize]
    }
}

impl<T> IndexMut<Part> for PerPart<T> {
    fn index_mut(&mut self, part: Part) -> &mut T {
        &mut self.0[part as usize]
    }
}

impl<N> Architecture<N> {
    pub fn as_ref(&self) -> Architecture<&N> {
        let (operator, theta) = match self {
            Architecture::Direct { next } => return Architecture::Direct { next },
            Architecture::Ode { operator, theta } => (operator, theta),
        };
        let theta = match theta {
            ThetaSource::Given => ThetaSource::Given,
            ThetaSource::Inferred { hypernetwork, head } => ThetaSource::Inferred { hypernetwork, head },
            ThetaSource::Fitted { code, head } => ThetaSource::Fitted { code: *code, head },
        };
        Architecture::Ode { operator, theta }
    }

    /// The operator or `next` comes first.
    pub fn try_map<M, E>(self, mut convert: impl FnMut(Part, N) -> Result<M, E>) -> Result<Architecture<M>, E> {
        let (operator, theta) = match self {
            Architecture::Direct { next } => {
                return Ok(Architecture::Direct { next: convert(Part::Hypernetwork, next)? });
            }
            Architecture::Ode { operator, theta } => (convert(Part::Operator, operator)?, theta),
        };
        let theta = match theta {
            ThetaSource::Given => ThetaSource::Given,
            ThetaSource::Inferred { hypernetwork, head } => ThetaSource::Inferred {
                hypernetwork: convert(Part::Hypernetwork, hypernetwork)?,
                head: convert(Part::Head, head)?,
            },
            ThetaSource::Fitted { code, head } => ThetaSource::Fitted { code, head: convert(Part::Head, head)? },
        };
        Ok(Architecture::Ode { operator, theta })
    }

    /// Each network, in the order of [`Architecture::try_map`], and the kind of model that they make.
    pub fn split(self) -> (Vec<(Part, N)>, Architecture) {
        let mut parts = vec![];
        let Ok(kind) = self.try_map(|part, network| {
            parts.push((part, network));
            Ok::<_, std::convert::Infallible>(())
        });
        (parts, kind)
    }

    pub fn is_direct(&self) -> bool {
        matches!(self, Architecture::Direct { .. })
    }

    pub fn code(&self) -> Option<Code> {
        match self {
            Architecture::Ode { theta: ThetaSource::Fitted { code, .. }, .. } => Some(*code),
            _ => None,
        }
    }
}

impl Networks {
    /// Whether it is a `next` that reads how far ahead it predicts.
    pub fn has_lead_time(&self) -> bool {
        matches!(&self.architecture, Architecture::Direct { next } if next.reads(Input::Time))
    }

    /// The operator or `next` comes first.
    pub fn into_parts(self) -> Vec<(Part, Network)> {
        self.architecture.split().0
    }
}

impl Network {
    pub fn learned(&self) -> usize {
        self.weights.iter().filter(|weight| weight.learned).map(Weight::len).sum()
    }

    pub fn reads(&self, wanted: Input) -> bool {
        self.has(|op| matches!(*op, Op::Input { port, .. } if port == wanted))
    }

    /// The constant fields come first in their port, and the mask or the fixed values after them.
    pub fn reads_constants(&self) -> bool {
        self.has(|op| *op == Op::Input { port: Input::Constants, offset: 0 })
    }

    fn has(&self, is_it: impl Fn(&Op) -> bool) -> bool {
        self.graph.order().into_iter().any(|id| is_it(&self.graph.node(id).op))
    }

    /// With the result that the solver's stages take.
    pub fn for_solver(self) -> Network {
        Network { result: self.roots.increment.unwrap_or(self.result), ..self }
    }

    /// With the first state as its result, if there are hidden fields.
    pub fn for_start(self) -> Option<Network> {
        Some(Network { result: self.roots.start?, ..self })
    }

    pub fn output(&self) -> Shape {
        self.graph.shape(self.result)
    }

    /// The pass that finds the gradients of θ and of all learned weights, end to end among the sums, and of `input`.
    pub fn all_gradients(&self, input: Option<Input>, theta_len: usize) -> Differentiate {
        let mut end = theta_len;
        let offsets = self.weights.iter().map(|weight| {
            end += weight.len();
            weight.learned.then_some(end - weight.len())
        });
        Differentiate { input, weights: offsets.collect() }
    }

    /// The length of the sums of [`Network::all_gradients`].
    pub fn sums_len(&self, theta_len: usize) -> usize {
        theta_len + self.weights.iter().map(Weight::len).sum::<usize>()
    }

    pub fn lower(mut self, gradients: Option<Differentiate>) -> Result<Lowered> {
        self.graph.output(self.result, Output::Result);
        let plan = graph::lower(&mut self.graph, gradients)?;
        Ok(Lowered { network: self, plan })
    }
}

impl OperatorNetwork {
    pub fn for_solver(self) -> OperatorNetwork {
        OperatorNetwork { network: self.network.for_solver(), ..self }
    }

    /// With the gradients of its state, θ and learned weights.
    pub fn lower_with_gradients(self) -> Result<Lowered> {
        let gradients = self.network.all_gradients(Some(Input::State), self.layout.len());
        self.network.lower(Some(gradients))
    }
}
