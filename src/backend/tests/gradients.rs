use proptest::prelude::*;

use crate::backend::Precision;
use crate::backend::control::Interval;
use crate::backend::cpu::{Isa, Program, emit};
use crate::config::Adjoint;
use crate::graph::plan::{Plan, Work};
use crate::{Domain, Runtime};

use super::{Inputs, Target};
use crate::model::job::{Job, Operands, runner};
use crate::testing::{assert_close, assert_gradient, devices, domain, dot, relative_error, seeded, spec, specs};

/// Checks the gradients of `u`, of θ and of the learned weights, each against finite differences.
#[track_caller]
fn confirm(text: &str, domain: &Domain, step: f32) {
    let (spec, isa) = (spec(text), Isa::available()[0]);
    let inputs = Inputs::random(&spec, domain);
    let lowered = spec.operator(domain).unwrap().lower_with_gradients().unwrap();
    let program = Program::new(&lowered.plan, isa).unwrap();
    let [_, gradient, sums] = inputs.run(&program);
    let [_, other_gradient, other_sums] = inputs.run_on(&lowered.plan, Target::Cuda(true));
    assert_close(&other_gradient, &gradient, 2e-5);
    assert_close(&other_sums, &sums, 2e-5);
    let loss = |inputs: Inputs| dot(&inputs.run(&program)[0], &inputs.cotangent);
    assert_gradient(text, &inputs.u, &gradient, step, |u| loss(Inputs { u: u.into(), ..inputs.clone() }));
    let (of_theta, of_learned) = sums.split_at(inputs.theta.len());
    if !of_theta.is_empty() {
        assert_gradient(text, &inputs.theta, of_theta, step, |theta| {
            loss(Inputs { theta: theta.into(), ..inputs.clone() })
        });
    }
    if !of_learned.is_empty() {
        assert_gradient(text, &inputs.learned.concat(), of_learned, step, |mut flat| {
            let learned = inputs.learned.iter().map(|like| flat.split_off(..like.len()).unwrap().to_vec()).collect();
            loss(Inputs { learned, ..inputs.clone() })
        });
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn random_specs_have_the_gradients_of_stock_luminal(
        case in specs::cases(),
        isa in prop::sample::select(Isa::available()),
        is_shared: bool,
    ) {
        let spec = spec(&case.text);
        let inputs = Inputs::random(&spec, &case.domain);
        let want = inputs.stock_gradients(&spec, &case.domain);
        for target in [Target::Cpu(isa), Target::Cuda(is_shared)] {
            let got = inputs.fused_gradients(&spec, &case.domain, target);
            let errors = [0, 1, 2].map(|which| relative_error(&got[which], &want[which]));
            prop_assert!(errors.iter().all(|&error| error < 1e-4), "relative errors {errors:?} on {target:?}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(6))]

    /// These grids are too slow for stock Luminal, and on the CPU their channels lie apart.
    #[test]
    fn the_back_ends_agree_on_random_specs_with_round_grids(
        case in specs::cases(),
        grid in prop::sample::select(vec![vec![256], vec![16, 16], vec![24, 32], vec![2, 16, 16]]),
        isa in prop::sample::select(Isa::available()),
    ) {
        let (spec, domain) = (spec(&case.text), domain(&grid, case.domain.fields, &"wpw"[..grid.len()]).with_constants(2).unwrap());
        let inputs = Inputs::random(&spec, &domain);
        let [got, want] = [Target::Cpu(isa), Target::Cuda(false)].map(|target| inputs.fused_gradients(&spec, &domain, target));
        let errors = [0, 1, 2].map(|which| relative_error(&got[which], &want[which]));
        prop_assert!(errors.iter().all(|&error| error < 1e-4), "relative errors {errors:?}");
    }
}

#[test]
fn the_back_ends_agree_where_tiles_are_many_or_do_not_fit() {
    for (layers, grid) in [
        (
            "conv(16) |> group_norm(4) |> gelu |> conv(24, kernel: 2, stride: 2) |> linear(32, weights: learned) |> group_norm(2) |> conv_transpose(3)",
            &[72, 100][..],
        ),
        ("conv(4) |> group_norm(2) |> gelu |> conv(3, kernel: 2, stride: 2) |> conv_transpose(2)", &[124, 540]),
        ("linear(12) |> layer_norm(2) |> attention(space[0], heads: 2) |> attention(space[1], heads: 2)", &[32, 8]),
        ("conv(8) |> group_norm(1) |> conv(8, groups: 8) |> conv(3, kernel: 5)", &[18, 20, 36]),
        ("conv(2, dilation: 70) |> conv_transpose(2, kernel: 3, stride: 1, dilation: 60, padding: edge)", &[90, 80]),
        (
            "conv(2, 7, padding: mirror) |> conv_transpose(2, 7, 2, padding: mirror) |> conv(2, 6, 2, padding: mirror)",
            &[2, 19],
        ),
    ] {
        let (spec, domain) = (
            spec(&format!("operator(u) {{ u |> {layers} |> linear(fields) }}")),
            domain(grid, 1, &"wpw"[..grid.len()]),
        );
        let [want, got] = [Target::Cpu(Isa::available()[0]), Target::Cuda(true)]
            .map(|target| Inputs::random(&spec, &domain).fused_gradients(&spec, &domain, target));
        got.iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 2e-5));
    }
}

/// CUDA has no Winograd kernels, so its direct sums judge them.
#[test]
fn winograd_convolutions_agree_with_direct_ones() {
    for (layers, grid, boundary) in [
        ("conv(8) |> group_norm(4) |> gelu |> conv(13, bias: true) |> group_norm(1)", &[18, 550][..], "wp"),
        ("conv(12, padding: zero) |> conv(16, groups: 2, padding: edge) |> tanh", &[70, 19], "w"),
        ("conv(5) |> conv(7) |> group_norm(1)", &[7, 18, 21], "pwp"),
    ] {
        let (spec, domain) =
            (spec(&format!("operator(u) {{ u |> {layers} |> linear(fields) }}")), domain(grid, 3, boundary));
        let (inputs, plan) =
            (Inputs::random(&spec, &domain), spec.operator(&domain).unwrap().lower_with_gradients().unwrap().plan);
        let want = inputs.run_on(&plan, Target::Cuda(false));
        for isa in Isa::available() {
            for marker in ["transform_weights", "transform_cotangents"] {
                assert!(
                    plan.kernels.iter().any(|kernel| emit(&plan, kernel, isa).text.body.contains(marker)),
                    "{layers}"
                );
            }
            inputs
                .run_on(&plan, Target::Cpu(isa))
                .iter()
                .zip(&want)
                .for_each(|(got, want)| assert_close(got, want, 1e-5));
        }
    }
}

#[test]
fn gradients_that_fold_their_own_margins_agree_with_a_separate_fold() {
    for (layers, grid, boundary) in [
        ("conv(2) |> group_norm(1) |> gelu |> conv(2, groups: 2, padding: mirror)", &[1100][..], "w"),
        ("conv(4) |> conv(2, groups: 2, padding: edge) |> tanh |> conv(2, [1, 3])", &[35, 545], "w"),
        ("conv(8, padding: mirror) |> group_norm(2) |> conv(8)", &[17, 17, 18], "w"),
        ("conv(2) |> conv(2, [3, 5, 3], dilation: [1, 2, 1])", &[2, 7, 2], "wpw"),
    ] {
        let spec = spec(&format!("operator(u) {{ u |> {layers} |> linear(fields) }}"));
        let domain = domain(grid, 2, boundary);
        let inputs = Inputs::random(&spec, &domain);
        let mut lowered = spec.operator(&domain).unwrap().lower_with_gradients().unwrap();
        let apart = crate::graph::fused(&mut lowered.network.graph).unwrap();
        let folds = |plan: &Plan| plan.kernels.iter().filter(|own| matches!(own.work, Work::Fold { .. })).count();
        assert!(folds(&apart) >= 2 && folds(&lowered.plan) == 0, "{layers}");
        let want = inputs.run_on(&apart, Target::Cpu(Isa::Baseline));
        for target in [Target::Cpu(Isa::available()[0]), Target::Cpu(Isa::Baseline), Target::Cuda(false)] {
            let got = inputs.run_on(&lowered.plan, target);
            got.iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 1e-5));
        }
    }
}

#[test]
fn bfloat16_rounds_the_factors_of_wide_products_and_no_more() {
    let isa = match Isa::available()[0].with_precision(Precision::Bf16) {
        Ok(isa) => isa,
        Err(refusal) => return assert!(refusal.to_string().contains("AVX-512 BF16")),
    };
    for (layers, roundings) in [
        ("linear(33) |> gelu |> linear(47) |> conv(40, 3, 2) |> conv_transpose(20) |> linear(fields)", 0.1..2.0),
        ("linear(17) |> conv(25, 2, 2) |> group_norm(1) |> conv_transpose(19, 3, 2) |> linear(fields)", 0.1..2.0),
        ("linear(15) |> gelu |> linear(40) |> linear(fields)", 0.0..1e-4),
    ] {
        let (spec, domain) = (spec(&format!("operator(u) {{ u |> {layers} }}")), domain(&[14, 22], 2, "wp"));
        let inputs = Inputs::random(&spec, &domain);
        let [got, want] = [isa, Isa::Avx512].map(|isa| inputs.fused_gradients(&spec, &domain, Target::Cpu(isa)));
        for (got, want) in got.iter().zip(&want) {
            let found = relative_error(got, want) * 256.0;
            assert!(roundings.contains(&found), "{layers}: {found}");
        }
    }
}

#[test]
fn gelu_and_its_slope_are_accurate_on_every_target() {
    let u: Vec<f32> = (-8000..=8000).map(|i| i as f32 / 1000.0).chain([-1e30, 1e30]).collect();
    let (spec, domain) = (spec("operator(u) { gelu(u) }"), domain(&[u.len()], 1, "w"));
    let inputs = Inputs { cotangent: vec![1.0; u.len()], u, ..Inputs::random(&spec, &domain) };
    for target in Target::all() {
        let [values, slopes, _] = inputs.fused_gradients(&spec, &domain, target);
        for (&x, value, slope) in itertools::izip!(&inputs.u, values, slopes) {
            let (x, value, slope) = (f64::from(x), f64::from(value), f64::from(slope));
            let (below, density) =
                (0.5 * libm::erfc(-x / 2f64.sqrt()), (-0.5 * x * x).exp() / std::f64::consts::TAU.sqrt());
            assert!((value - x * below).abs() <= 1.5e-6 * x.abs(), "gelu({x}) = {value} on {target:?}");
            assert!((slope - below - x * density).abs() <= 3e-6, "its slope at {x} is {slope} on {target:?}");
        }
    }
}

#[test]
fn finite_differences_confirm_each_function() {
    let smooth =
        "gelu(u) + tanh(u) * sigmoid(u) - sin(u) / (2 + cos(u)) + exp(-u) + log(2 + u) * sqrt(2 + u) + silu(u)";
    confirm(&format!("operator(u) {{ weight(fields) * ({smooth}) + (2 + u) ^ -1.5 }}"), &domain(&[20], 2, "w"), 2e-2);
    // No value of these lies within a step of a kink.
    let kinked = "relu(u) + 2 * leaky_relu(u) + abs(u) + elu(u) + softplus(u) + max(u, 0.1 * u) - min(u, -u)";
    confirm(&format!("operator(u) {{ {kinked} }}"), &domain(&[6], 1, "w"), 5e-3);
}

#[test]
fn finite_differences_confirm_each_convolution() {
    let cases: [(&str, &[usize]); 5] =
        [("wrap", &[12]), ("reflect", &[8, 12]), ("mirror", &[2, 4, 6]), ("edge", &[4, 4, 6]), ("zero", &[6, 18])];
    for (padding, grid) in cases {
        let text = format!(
            "operator(u) {{
                u |> conv(4, dilation: 2, bias: true, padding: {padding})
                  |> conv(6, kernel: 3, stride: 2, groups: 2, padding: {padding}, weights: learned)
                  |> conv_transpose(2, kernel: 4, stride: 2, bias: true, padding: {padding})
            }}"
        );
        confirm(&text, &domain(grid, 2, "w"), 2e-2);
    }
}

#[test]
fn finite_differences_confirm_each_other_layer() {
    for layers in [
        "linear(6) |> group_norm(2, gain: true, bias: true, weights: learned) |> layer_norm |> layer_scale(0.5)",
        "embed_fields(24, bank: 5) |> conv(2, padding: zero)",
        "linear(6) |> attention(space[0], heads: 2, buckets: 8) |> through_time |> attention(time, weights: learned) |> mean(time)",
        "boundary_mask |> tile(3) |> slice(channel, 1, 8) |> through_time |> difference |> sum(time)",
        "gate(space[1]) |> gate(channel) |> dense",
    ] {
        let text = format!(
            "block through_time(x) {{ concat(x, sin(x), x * x, along: time) }}
            block gate(x, axes) {{ x * mean(x, axes) + x }}
            block dense(x) {{ x * (x |> mean(space) |> linear(5) |> linear(channels(x), weights: learned)) }}
            operator(u) {{ u |> {layers} |> linear(fields) }}"
        );
        confirm(&text, &domain(&[5, 6], 2, "wp"), 1e-2);
    }
}

#[test]
fn recomputation_saves_memory_and_keeps_the_gradients_bits() {
    let text = "block residual(x) { x + (x |> conv(8) |> group_norm(2) |> gelu |> attention(space[0]) |> conv(8) |> gelu |> conv(4)) }
                operator(u) { u |> conv(4) |> repeat 8 { residual } |> conv(fields) }";
    let spec = spec(text);
    let domain = domain(&[8, 16], 1, "wp");
    let plan = || spec.operator(&domain).unwrap().lower_with_gradients().unwrap().plan;
    let [keeping, recomputing] = [plan(), plan().recomputing()];
    assert!(2 * recomputing.workspace < keeping.workspace, "{}, against {}", recomputing.workspace, keeping.workspace);
    let inputs = Inputs::random(&spec, &domain);
    for target in [Target::Cpu(Isa::available()[0]), Target::Cuda(true)] {
        assert_eq!(inputs.run_on(&recomputing, target), inputs.run_on(&keeping, target));
    }
}

#[test]
fn finite_differences_confirm_both_adjoints() {
    let domain = domain(&[6, 8], 2, "pw");
    let cases = [
        (Adjoint::Discrete, "method: rk4, steps: 2"),
        (Adjoint::Discrete, "method: dopri5, rtol: 1e-6"),
        (Adjoint::Continuous, "rtol: 1e-6, max_steps: 200"),
    ];
    for ((kind, solver), device) in itertools::iproduct!(cases, devices()) {
        let spec = spec(&format!(
            "operator(u, t) {{ (1 + t) * (u |> conv(4) |> tanh |> conv(fields)) }} solver {{ {solver} }}"
        ));
        let Inputs { u, theta, cotangent, .. } = Inputs::random(&spec, &domain);
        let found = Runtime::new(device)
            .operator(&spec, &domain)
            .unwrap()
            .step_gradients(&theta, &u, &cotangent, kind)
            .unwrap();
        let operator = spec.compile(&domain).unwrap();
        let loss = |theta: &[f32], u: &[f32]| {
            let mut u = u.to_vec();
            operator.step(theta, &mut u).unwrap();
            dot(&u, &cotangent)
        };
        assert_gradient(solver, &u, &found.u, 2e-2, |u| loss(&theta, u));
        assert_gradient(solver, &theta, &found.theta, 2e-2, |theta| loss(theta, &u));
    }
}

#[test]
fn each_sample_of_a_batch_takes_its_own_steps_on_both_devices() {
    let (spec, domain) = (
        spec("operator(u, t) { weight(1) * sin(3 * u + t) } solver { rtol: 1e-4, max_steps: 12 }"),
        domain(&[1501], 1, "p"),
    );
    let (u, cotangent) = (crate::testing::noise(3 * 1501, 1), crate::testing::noise(3 * 1501, 2));
    let samples = itertools::izip!(u.chunks(1501), [0.05, 0.7, -2.0].chunks(1), cotangent.chunks(1501));
    let samples: Vec<_> = samples
        .map(|(state, theta, cotangent)| Operands { state, theta, cotangent, constants: &[], forcing: &[] })
        .collect();
    for (job, tolerance) in [
        (Job::Step(Interval::FRAME), 1e-5),
        (Job::StepGradients(Adjoint::Discrete), 1e-4),
        (Job::StepGradients(Adjoint::Continuous), 1e-4),
    ] {
        let [want, got] =
            devices().map(|device| runner(&device, &spec, &domain).unwrap().run(job, &samples, &[]).unwrap());
        let steps = &want.steps;
        assert!(
            *steps == got.steps && steps[0].taken < steps[1].taken && steps[2].forced > 0,
            "{steps:?}\n{:?}",
            got.steps
        );
        assert_close(&[got.values, got.sums].concat(), &[want.values, want.sums].concat(), tolerance);
    }
}

#[test]
fn spectral_convolutions_have_their_gradients() {
    let text = "operator(u) { u |> tanh |> spectral_conv(3, 5) |> tanh |> spectral_conv(fields, 4, weights: learned) }";
    // On the second grid, the CPU's channels lie apart.
    for domain in [domain(&[37], 2, "p"), domain(&[16, 32], 2, "w")] {
        confirm(text, &domain, 1e-2);
    }
    // So many modes take fast transforms.
    confirm("operator(u) { u |> tanh |> spectral_conv(fields, 24) }", &domain(&[24, 30], 2, "p"), 1e-2);
    let (spec, domain) = (spec("operator(u) { spectral_conv(u, 1, 2) }"), domain(&[3, 2, 4], 1, "p"));
    let inputs = Inputs::random(&spec, &domain);
    let got = inputs.fused_gradients(&spec, &domain, Target::Cpu(Isa::available()[0]));
    got.iter().zip(inputs.stock_gradients(&spec, &domain)).for_each(|(got, want)| assert_close(got, &want, 1e-5));
}
