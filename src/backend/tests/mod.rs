//! The fused kernels, judged by Luminal's stock primitives and by mathematics.

mod forward;
mod gradients;
mod graphs;
mod least_squares;
mod neon;
mod phi;
mod round_trips;
mod steady;
mod tangents;
mod tiles;
mod transforms;
mod windows;

use luminal::prelude::Compiler;

use strum::VariantArray;

use super::cpu::{self, Cpu, Isa};
use super::{Backend, Pass, Ports, Shared, Sums};
use crate::graph::ir::Ir;
use crate::graph::plan::Plan;
use crate::graph::primitives::whole;
use crate::graph::{Differentiate, Input, Output};
use crate::lang::OperatorNetwork;
use crate::testing::{emulated, noise};
use crate::{Domain, Result, Spec};

#[derive(Clone, Copy, Debug)]
enum Target {
    Cpu(Isa),
    /// With `true`, as a hypernetwork runs: with one gradient for the batch.
    Cuda(bool),
}

impl Target {
    fn all() -> Vec<Target> {
        Isa::available().into_iter().map(Target::Cpu).chain([true, false].map(Target::Cuda)).collect()
    }

    /// For kernels that do not depend on how sums are kept.
    fn each_device() -> Vec<Target> {
        Isa::available().into_iter().map(Target::Cpu).chain([Target::Cuda(false)]).collect()
    }
}

#[derive(Clone, Default)]
struct Inputs {
    u: Vec<f32>,
    theta: Vec<f32>,
    learned: Vec<Vec<f32>>,
    cotangent: Vec<f32>,
    constants: Vec<f32>,
    tangent: Vec<f32>,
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
            tangent: vec![],
        }
    }

    fn port(&self, port: Input) -> &[f32] {
        match port {
            Input::State | Input::Frames => &self.u,
            Input::Theta => &self.theta,
            Input::Time => &[0.25, 0.5],
            Input::Cotangent => &self.cotangent,
            Input::Constants => &self.constants,
            Input::Tangent => &self.tangent,
            _ => &[],
        }
    }

    fn weights(&self) -> Vec<&[f32]> {
        self.learned.iter().map(Vec::as_slice).collect()
    }

    fn sums_len(&self) -> usize {
        self.theta.len() + self.learned.concat().len()
    }

    /// The result, the gradient of `u`, and the sums. Where a batch can hold two, these are the second sample's:
    /// the first has other values, and no cotangent.
    fn run_with<B: Backend>(&self, backend: &B, program: &B::Program, sums: Sums) -> Result<[Vec<f32>; 3]> {
        let samples = B::BATCH.min(2);
        let batch = |other: &[f32], own: &[f32]| backend.upload(&[other, own][2 - samples..]);
        let inputs = Input::VARIANTS.iter().map(|&port| {
            let factor = if port == Input::Cotangent { 0.0 } else { 0.5 };
            batch(&self.port(port).iter().map(|value| factor * value).collect::<Vec<_>>(), self.port(port))
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let weights = self.learned.iter().map(|values| backend.share(values)).collect::<Result<Vec<_>>>()?;
        let unwritten = vec![f32::NAN; self.cotangent.len()];
        let mut du = batch(&unwritten, &unwritten)?;
        let mut gradient = backend.zeros(samples, self.u.len())?;
        let mut sums = match sums {
            Sums::OfTheBatch => backend.adopt(vec![0.0; self.sums_len()])?,
            Sums::OfEachSample => backend.zeros(samples, self.sums_len())?,
        };
        let ports = Ports::<B>::new(Input::State, &inputs[0])
            .writing(Output::Result, &mut du)
            .writing(Output::Gradient, &mut gradient);
        let ports =
            Input::VARIANTS.iter().zip(&inputs).fold(ports, |ports, (&port, values)| ports.reading(port, values));
        let mut workspace = backend.workspace(program, samples)?;
        backend.run(
            program,
            Pass::Both,
            &mut [ports.within(&mut workspace)],
            Shared { weights: &weights, sums: Some(&mut sums) },
        )?;
        Ok([(du, self.cotangent.len()), (gradient, self.u.len()), (sums, self.sums_len())].map(|(buffer, len)| {
            let mut values = backend.release(buffer).unwrap();
            values.split_off(values.len() - len)
        }))
    }

    fn run(&self, program: &cpu::Program) -> [Vec<f32>; 3] {
        self.run_with(&Cpu::default(), program, Sums::OfEachSample).unwrap()
    }

    fn run_on(&self, plan: &Plan, target: Target) -> [Vec<f32>; 3] {
        match target {
            Target::Cpu(isa) => self.run(&cpu::Program::new(plan, isa).unwrap()),
            Target::Cuda(is_shared) => {
                let gpu = emulated();
                let sums = if is_shared { Sums::OfTheBatch } else { Sums::OfEachSample };
                self.run_with(&gpu, &gpu.compile(plan, sums).unwrap(), sums).unwrap()
            }
        }
    }

    fn fused(&self, spec: &Spec, domain: &Domain, target: Target) -> Vec<f32> {
        let [du, ..] = self.run_on(&spec.operator(domain).unwrap().network.lower(None).unwrap().plan, target);
        du
    }

    fn fused_gradients(&self, spec: &Spec, domain: &Domain, target: Target) -> [Vec<f32>; 3] {
        self.run_on(&spec.operator(domain).unwrap().lower_with_gradients().unwrap().plan, target)
    }

    /// Before any pass, so that the passes are judged too.
    fn stock(&self, spec: &Spec, domain: &Domain) -> Vec<f32> {
        let [du, ..] = self.on_stock(spec.operator(domain).unwrap(), None);
        du
    }

    fn stock_gradients(&self, spec: &Spec, domain: &Domain) -> [Vec<f32>; 3] {
        let operator = spec.operator(domain).unwrap();
        let gradients = operator.network.all_gradients(Some(Input::State), operator.layout.len());
        self.on_stock(operator, Some(gradients))
    }

    fn on_stock(&self, operator: OperatorNetwork, gradients: Option<Differentiate>) -> [Vec<f32>; 3] {
        let mut network = operator.network;
        network.graph.output(network.result, Output::Result);
        gradients.inspect(|pass| pass.compile(&mut network.graph, ()));
        whole::evaluate(network.graph, |port| self.port(port), &self.weights(), self.sums_len())
    }
}
