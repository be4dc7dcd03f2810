//! The fused kernels, judged by Luminal's stock primitives and by mathematics.

mod forward;
mod gradients;

use luminal::prelude::Compiler;

use super::cpu::{self, Isa};
use super::cuda::{self, Bindings, Sums};
use super::{Pass, Sample, Shared};
use crate::graph::ir::Ir;
use crate::graph::op::Port;
use crate::graph::plan::Plan;
use crate::graph::primitives::whole;
use crate::graph::{Differentiate, RESULT};
use crate::lang::OperatorNetwork;
use crate::model::{Lowered, all_gradients};
use crate::testing::{emulated, noise};
use crate::{Domain, Spec};

#[derive(Clone, Copy, Debug)]
enum Target {
    Cpu(Isa),
    /// With `true`, as a hypernetwork runs: through cuBLAS, and with one gradient for the batch.
    Cuda(bool),
}

impl Target {
    fn all() -> Vec<Target> {
        Isa::available().into_iter().map(Target::Cpu).chain([true, false].map(Target::Cuda)).collect()
    }
}

#[derive(Clone)]
struct Inputs {
    u: Vec<f32>,
    theta: Vec<f32>,
    learned: Vec<Vec<f32>>,
    cotangent: Vec<f32>,
    constants: Vec<f32>,
}

impl Inputs {
    fn random(spec: &Spec, domain: &Domain) -> Inputs {
        let operator = spec.operator(domain).unwrap();
        let bounds = operator.layout.0.iter().flat_map(|slice| slice.range().map(|_| slice.bound));
        let theta = noise(operator.layout.len(), 1).into_iter().zip(bounds).map(|(value, bound)| 1.5 * value * bound);
        let learned = operator.network.weights.iter().zip(3..);
        let learned = learned.map(|(weight, seed)| noise(weight.len(), seed).iter().map(|w| 0.3 * w).collect());
        let [u, cotangent] = [0, 2].map(|seed| noise(domain.state_len(), seed));
        Inputs {
            u,
            theta: theta.collect(),
            learned: learned.collect(),
            cotangent,
            constants: noise(domain.constants_len(), 9),
        }
    }

    fn slots(&self) -> [&[f32]; 6] {
        [&self.u, &self.theta, &[0.25], &self.cotangent, &[], &self.constants]
    }

    fn weights(&self) -> Vec<&[f32]> {
        self.learned.iter().map(Vec::as_slice).collect()
    }

    fn sums_len(&self) -> usize {
        self.theta.len() + self.learned.concat().len()
    }

    /// The result, the gradient of `u`, and the sums.
    fn run(&self, program: &cpu::Program) -> [Vec<f32>; 3] {
        let len = self.u.len();
        let (mut du, mut gradient, mut sums) = (vec![f32::NAN; len], vec![0.0; len], vec![0.0; self.sums_len()]);
        let sample = Sample { inputs: self.slots(), outputs: [&mut du, &mut gradient] };
        let mut shared = Shared { weights: &self.weights(), sums: &mut sums };
        program.run(Pass::Both, sample, &mut shared, &mut program.workspace().unwrap(), true).unwrap();
        [du, gradient, sums]
    }

    /// As the second sample of a batch. The first has other values, and no cotangent.
    fn run_on_cuda(&self, plan: &Plan, is_shared: bool) -> crate::Result<[Vec<f32>; 3]> {
        let (gpu, len) = (emulated(), self.u.len());
        let program = cuda::Program::new(&gpu, plan, if is_shared { Sums::OfTheBatch } else { Sums::OfEachSample })?;
        let inputs = self.slots().into_iter().zip([0.5, 0.5, 0.0, 0.0, 0.0, 0.5]).map(|(own, factor)| {
            let (rows, other): (_, Vec<f32>) =
                (gpu.rows(2, own.len())?, own.iter().map(|value| factor * value).collect());
            rows.upload([&other[..], own]).map(|()| rows)
        });
        let inputs = inputs.collect::<crate::Result<Vec<_>>>()?;
        let weights = self.learned.iter().map(|values| gpu.constant(values)).collect::<crate::Result<Vec<_>>>()?;
        let (du, gradient, sums) = (gpu.rows(2, len)?, gpu.zeros(2, len)?, gpu.zeros(2, self.sums_len())?);
        let sums = if is_shared { sums.for_all() } else { sums };
        let inputs = std::array::from_fn(|slot| Some(&inputs[slot]));
        let bindings = Bindings {
            inputs,
            outputs: [Some(&du), Some(&gradient)],
            weights: &weights,
            sums: Some(&sums),
            mask: None,
        };
        gpu.run(&program.commands(Pass::Both, bindings, &program.workspace(2)?)?)?;
        Ok([du, gradient, sums].map(|rows| rows.download().unwrap().split_off((rows.count() - 1) * rows.len())))
    }

    fn run_on(&self, plan: &Plan, target: Target) -> [Vec<f32>; 3] {
        match target {
            Target::Cpu(isa) => self.run(&cpu::Program::new(plan, isa).unwrap()),
            Target::Cuda(is_shared) => self.run_on_cuda(plan, is_shared).unwrap(),
        }
    }

    fn fused(&self, spec: &Spec, domain: &Domain, target: Target) -> Vec<f32> {
        let [du, ..] = self.run_on(&Lowered::new(spec.operator(domain).unwrap().network).unwrap().plan, target);
        du
    }

    fn fused_gradients(&self, spec: &Spec, domain: &Domain, target: Target) -> [Vec<f32>; 3] {
        self.run_on(&Lowered::adjoint(spec.operator(domain).unwrap()).unwrap().0.plan, target)
    }

    /// Before any pass, so that the passes are judged too.
    fn stock(&self, spec: &Spec, domain: &Domain) -> Vec<f32> {
        let [du, ..] = self.on_stock(spec.operator(domain).unwrap(), None);
        du
    }

    fn stock_gradients(&self, spec: &Spec, domain: &Domain) -> [Vec<f32>; 3] {
        let operator = spec.operator(domain).unwrap();
        let (gradients, _) = all_gradients(&operator.network, operator.layout.len());
        self.on_stock(operator, Some(gradients))
    }

    fn on_stock(&self, operator: OperatorNetwork, gradients: Option<Differentiate>) -> [Vec<f32>; 3] {
        let mut network = operator.network;
        network.graph.output(network.result, Port::whole(RESULT));
        gradients.inspect(|pass| pass.compile(&mut network.graph, ()));
        whole::evaluate(network.graph, &self.slots(), &self.weights(), self.sums_len())
    }
}
