//! The loss of a predicted frame, as a graph that the compiler differentiates.

use itertools::izip;
use luminal::prelude::Graph;

use super::compiled::view_of;
use super::example::Target;
use crate::Result;
use crate::backend::{Backend, Pass, Ports, Shared, Sums};
use crate::base::domain::Domain;
use crate::base::values::equal_parts;
use crate::config::Loss;
use crate::graph::ir::Ir;
use crate::graph::op::{Binary, Op, Statistic, Unary};
use crate::graph::shape::Shape;
use crate::graph::{self, Differentiate, Input, Output};

/// Keeps the root's slope finite where a prediction is exact.
const LEAST_SQUARE: f32 = 1e-30;

/// Its result is each field's error, and the fields' weights are that result's cotangent.
pub struct LossFunction<B: Backend> {
    program: B::Program,
    fields: usize,
    len: usize,
}

impl<B: Backend> LossFunction<B> {
    pub fn new(backend: &B, loss: Loss, domain: &Domain) -> Result<Self> {
        let mut graph = Box::new(Graph::new());
        let frame = Shape::new(domain.fields, 1, &[domain.cells()]);
        let [predicted, truth] = [Input::State, Input::Target].map(|port| graph.input(port, frame, "loss"));
        let is_present = graph.push(Op::Input { port: Input::Target, offset: frame.len() }, frame, &[], &"loss".into());
        let difference = graph.binary(Binary::Sub, predicted, truth);
        let difference = graph.binary(Binary::Mul, is_present, difference);
        let square = graph.binary(Binary::Mul, difference, difference);
        let mut error = graph.derive(Op::Reduce(Statistic::Mean), Shape::vector(domain.fields), &[square]);
        if loss == Loss::Nrmse {
            let least = graph.number(LEAST_SQUARE);
            let positive = graph.binary(Binary::Add, error, least);
            error = graph.unary(Unary::Sqrt, positive);
        }
        graph.output(error, Output::Result);
        let plan = graph::lower(&mut graph, Some(Differentiate { input: Some(Input::State), weights: vec![] }))?;
        Ok(LossFunction {
            program: backend.compile(&plan, Sums::OfEachSample)?,
            fields: domain.fields,
            len: frame.len(),
        })
    }

    /// Adds the loss's gradient to `adjoint`, which like `predicted` may go on with hidden fields. Gives each field's error, for [`totals`].
    pub fn seed(
        &self,
        backend: &B,
        predicted: &B::Values,
        targets: &[&Target],
        adjoint: &mut B::Values,
    ) -> Result<B::Buffer> {
        let truth = view_of(backend, targets, |target| &target.state)?;
        let weights = view_of(backend, targets, |target| &target.weights)?;
        let mut errors = backend.zeros(targets.len(), self.fields)?;
        let mut gradient = backend.zeros(targets.len(), self.len)?;
        let mut workspace = backend.workspace(&self.program, targets.len())?;
        let ports =
            Ports::<B>::new(Input::State, predicted).reading(Input::Target, &truth).reading(Input::Cotangent, &weights);
        let ports = ports.writing(Output::Result, &mut errors).writing(Output::Gradient, &mut gradient);
        backend.run(&self.program, Pass::Both, &mut [ports.within(&mut workspace)], Shared::weights(&[]))?;
        backend.add(adjoint, 0, (1.0, &gradient), 0..self.len, None).map(|()| errors)
    }
}

/// Each sample's loss, from its fields' weights. It waits for the device.
pub fn totals<B: Backend>(backend: &B, errors: &B::Values, weights: &[Vec<f32>]) -> Result<Vec<f64>> {
    let total = |(errors, weights): (&[f32], &Vec<f32>)| {
        izip!(errors, weights).map(|(&error, &weight)| f64::from(error) * f64::from(weight)).sum()
    };
    Ok(equal_parts(&backend.download(errors)?, weights.len()).zip(weights).map(total).collect())
}
