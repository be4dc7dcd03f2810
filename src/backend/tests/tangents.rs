use proptest::prelude::*;

use super::{Inputs, Target};
use crate::backend::cpu::Isa;
use crate::graph::ir::Ir;
use crate::graph::plan::Plan;
use crate::graph::{Input, Output, tangent};
use crate::testing::{assert_close, domain, dot, noise, norm, seeded, spec, specs};
use crate::{Domain, Spec};

fn plan(spec: &Spec, domain: &Domain, port: Input) -> Plan {
    let mut network = spec.operator(domain).unwrap().network;
    network.graph.output(network.result, Output::Result);
    tangent::lower(&mut network.graph, port).unwrap()
}

fn along_noise(inputs: &Inputs, port: Input) -> Inputs {
    Inputs { tangent: noise(inputs.port(port).len(), 77), ..inputs.clone() }
}

/// Compares the tangents of the state and of θ with fourth-order differences.
#[track_caller]
fn confirm(plan: impl Fn(Option<Input>) -> Plan, inputs: &Inputs, step: f32) {
    let cpu = Target::Cpu(Isa::available()[0]);
    let plain = crate::backend::cpu::Program::new(&plan(None), Isa::available()[0]).unwrap();
    for port in [Input::State, Input::Theta].into_iter().filter(|&port| !inputs.port(port).is_empty()) {
        let inputs = along_noise(inputs, port);
        let [far_back, back, ahead, far_ahead] = [-1.0, -0.5, 0.5, 1.0].map(|by| {
            let mut moved = inputs.clone();
            let values = if port == Input::State { &mut moved.u } else { &mut moved.theta };
            values.iter_mut().zip(&inputs.tangent).for_each(|(value, tangent)| *value += by * step * tangent);
            let [du, ..] = moved.run(&plain);
            du
        });
        let want: Vec<f32> = (0..back.len())
            .map(|i| (8.0 * (ahead[i] - back[i]) - (far_ahead[i] - far_back[i])) / (6.0 * step))
            .collect();
        assert!(norm(want.iter().copied()) > 0.0, "nothing depends on {port}");
        assert_close(&inputs.run_on(&plan(Some(port)), cpu)[0], &want, 1e-3);
    }
}

#[track_caller]
fn confirm_spec(text: &str, domain: &Domain, step: f32) {
    let spec = spec(text);
    let lower = |port: Option<Input>| match port {
        Some(port) => plan(&spec, domain, port),
        None => spec.operator(domain).unwrap().network.lower(None).unwrap().plan,
    };
    confirm(lower, &Inputs::random(&spec, domain), step);
}

proptest! {
    #![proptest_config(seeded(10))]

    /// <w, J v> = <Jᵀ w, v>.
    #[test]
    fn random_specs_have_tangents_that_are_the_transposes_of_their_gradients(case in specs::cases(), on_cuda: bool) {
        let spec = spec(&case.text);
        let target = if on_cuda { Target::Cuda(false) } else { Target::Cpu(Isa::available()[0]) };
        let inputs = Inputs::random(&spec, &case.domain);
        let [_, of_state, sums] = inputs.fused_gradients(&spec, &case.domain, target);
        for (port, gradient) in [(Input::State, &of_state[..]), (Input::Theta, &sums[..inputs.theta.len()])] {
            let inputs = along_noise(&inputs, port);
            let [product, ..] = inputs.run_on(&plan(&spec, &case.domain, port), target);
            let got = dot(&inputs.cotangent, &product);
            let want = dot(gradient, &inputs.tangent);
            // A vector's norm is the typical size of its product with noise.
            let size = norm(product).max(norm(gradient.iter().copied()));
            prop_assert!((got - want).abs() <= 1e-4 * size, "{port}: {got}, but the gradient gives {want}");
        }
    }
}

#[test]
fn differences_confirm_the_tangents_of_functions_and_layers() {
    let smooth = "gelu(u) + tanh(u) * sigmoid(u) - sin(u) / (2 + cos(u)) + exp(-u) + log(2 + u) * sqrt(2 + u)";
    confirm_spec(
        &format!("operator(u) {{ weight(fields) * ({smooth}) - mean(u, space) }}"),
        &domain(&[20], 2, "w"),
        2e-2,
    );
    // No value of these lies within a step of a kink.
    confirm_spec("operator(u) { relu(u) + abs(u) + max(u, 0.1 * u) - min(u, -u) }", &domain(&[6], 1, "w"), 5e-3);
    let layers = "boundary_mask |> conv(4, 3, 2, padding: reflect) |> group_norm(2, gain: true) |> tile(2) \
                  |> slice(channel, 1) |> conv_transpose(3) |> spectral_conv(fields, 2)";
    confirm_spec(&format!("operator(u) {{ u |> {layers} }}"), &domain(&[6, 8], 2, "wp"), 1e-2);
}

#[test]
fn differences_confirm_the_tangents_of_attention() {
    let text = "operator(u) {
        let all = attend(3 * linear(u, 6), 3 * linear(u, 6), linear(u, 6), space[0], 2, 8);
        let fixed = linear(faces(u), 6, weights: learned);
        linear(all + 3 * attend(fixed, 3 * all, fixed, space[1], 3, 0), fields)
    }";
    // The second axis has walls, or the fixed values would be alike along it, and the keys could not matter.
    confirm_spec(text, &domain(&[5, 6], 2, "pw"), 1e-2);
    let windows = "attend_windows(3 * u, roll(u, space, 1), u, 2, shift: 1, bias: weight(1) * window_offsets(2, 0))";
    confirm_spec(&format!("operator(u) {{ {windows} }}"), &domain(&[4, 4], 2, "pw"), 1e-2);
}

#[test]
fn a_result_that_ignores_the_port_has_a_tangent_of_zeros() {
    let spec = spec("operator(u) { linear(faces(u), fields) }");
    let domain = domain(&[5], 1, "w");
    let inputs = along_noise(&Inputs::random(&spec, &domain), Input::State);
    assert_eq!(inputs.run_on(&plan(&spec, &domain, Input::State), Target::Cpu(Isa::available()[0]))[0], [0.0; 5]);
}

/// No layer gives these all their operands from the state, so the graph is built by hand.
#[test]
fn differences_confirm_the_tangents_of_spectral_and_least_squares_operations() {
    use crate::graph::op::{Basis, Binary, Conv, Op, Transform};
    use crate::graph::shape::{CHANNEL, Shape};

    let domain = domain(&[12], 4, "p");
    let lower = |port: Option<Input>| {
        let mut graph = Box::new(luminal::prelude::Graph::new());
        let u = graph.input(Input::State, Shape::new(4, 1, &[12]), "u");
        let forward = Transform { axis: 4, basis: Basis::Real, transposed: false };
        let modes = graph.transform(u, forward, 12);
        let modes = graph.scale(modes, 0.4);
        let z = [0, 4].map(|start| graph.slice(modes, CHANNEL, start, 4));
        let parts = [0, 2].map(|order| graph.phi(order, z)).map(|phi| graph.concat(&phi, CHANNEL));
        let sum = graph.binary(Binary::Add, parts[0], parts[1]);
        let cells = graph.transform(sum, Transform { transposed: true, ..forward }, 12);
        let cells = graph.scale(cells, 0.05);
        let zero = graph.number(0.0);
        let [target, _] = graph.phi(1, [u, zero]);
        // Two fits of two unknowns each.
        let grouped = Conv { groups: 2, ..Conv::LINEAR };
        let target = graph.regroup(target, 2);
        let target = graph.slice(target, CHANNEL, 0, 2);
        let gram = graph.derive(Op::Correlate(grouped), Shape::vector(8), &[u, u]);
        let right = graph.derive(Op::Correlate(grouped), Shape::vector(4), &[u, target]);
        let fitted = graph.solve(gram, right, 2);
        let result = graph.binary(Binary::Add, cells, fitted);
        graph.output(result, Output::Result);
        match port {
            Some(port) => tangent::lower(&mut graph, port).unwrap(),
            None => crate::graph::lower(&mut graph, None).unwrap(),
        }
    };
    confirm(lower, &Inputs::random(&spec("operator(u) { u }"), &domain), 2e-2);
}
