//! The fused kernels, judged by Luminal's stock primitives and by mathematics.

mod forward;
mod gradients;

use luminal::prelude::Compiler;

use super::cpu::{Isa, Pass, Program};
use super::{Sample, Shared};
use crate::graph::ir::Ir;
use crate::graph::op::Port;
use crate::graph::primitives::whole;
use crate::graph::{Differentiate, RESULT};
use crate::lang::OperatorNetwork;
use crate::model::{Lowered, OperatorAdjoint};
use crate::testing::noise;
use crate::{Domain, Spec};

#[derive(Clone)]
struct Inputs {
    u: Vec<f32>,
    theta: Vec<f32>,
    learned: Vec<Vec<f32>>,
    cotangent: Vec<f32>,
}

impl Inputs {
    fn random(spec: &Spec, domain: &Domain) -> Inputs {
        let operator = spec.operator(domain).unwrap();
        let bounds = operator.layout.0.iter().flat_map(|slice| slice.range().map(|_| slice.bound));
        let theta = noise(operator.layout.len(), 1).into_iter().zip(bounds).map(|(value, bound)| 1.5 * value * bound);
        let learned = operator.network.weights.iter().zip(3..);
        let learned = learned.map(|(weight, seed)| noise(weight.len(), seed).iter().map(|w| 0.3 * w).collect());
        let [u, cotangent] = [0, 2].map(|seed| noise(domain.state_len(), seed));
        Inputs { u, theta: theta.collect(), learned: learned.collect(), cotangent }
    }

    fn slots(&self) -> [&[f32]; 5] {
        [&self.u, &self.theta, &[0.25], &self.cotangent, &[]]
    }

    fn weights(&self) -> Vec<&[f32]> {
        self.learned.iter().map(Vec::as_slice).collect()
    }

    fn sums_len(&self) -> usize {
        self.theta.len() + self.learned.concat().len()
    }

    /// The result, the gradient of `u`, and the sums.
    fn run(&self, program: &Program) -> [Vec<f32>; 3] {
        let len = self.u.len();
        let (mut du, mut gradient, mut sums) = (vec![f32::NAN; len], vec![0.0; len], vec![0.0; self.sums_len()]);
        let sample = Sample { inputs: self.slots(), outputs: [&mut du, &mut gradient] };
        let mut shared = Shared { weights: &self.weights(), sums: &mut sums };
        program.run(Pass::Both, sample, &mut shared, &mut program.workspace().unwrap(), true).unwrap();
        [du, gradient, sums]
    }

    fn fused(&self, spec: &Spec, domain: &Domain, isa: Isa) -> Vec<f32> {
        let plan = Lowered::new(spec.operator(domain).unwrap().network).unwrap().plan;
        let [du, ..] = self.run(&Program::new(&plan, isa).unwrap());
        du
    }

    fn fused_gradients(&self, spec: &Spec, domain: &Domain, isa: Isa) -> [Vec<f32>; 3] {
        let (lowered, _) = OperatorAdjoint::lower(spec.operator(domain).unwrap()).unwrap();
        self.run(&Program::new(&lowered.plan, isa).unwrap())
    }

    /// Before any pass, so that the passes are judged too.
    fn stock(&self, spec: &Spec, domain: &Domain) -> Vec<f32> {
        let [du, ..] = self.on_stock(spec.operator(domain).unwrap(), None);
        du
    }

    fn stock_gradients(&self, spec: &Spec, domain: &Domain) -> [Vec<f32>; 3] {
        let operator = spec.operator(domain).unwrap();
        let (gradients, _) = OperatorAdjoint::gradients(&operator);
        self.on_stock(operator, Some(gradients))
    }

    fn on_stock(&self, operator: OperatorNetwork, gradients: Option<Differentiate>) -> [Vec<f32>; 3] {
        let mut network = operator.network;
        network.graph.output(network.result, Port::whole(RESULT));
        gradients.inspect(|pass| pass.compile(&mut network.graph, ()));
        whole::evaluate(network.graph, &self.slots(), &self.weights(), self.sums_len())
    }
}
