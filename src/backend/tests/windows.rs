//! Attention in windows, and rearrangements.

use itertools::{Itertools, izip};

use super::{Inputs, Target};
use crate::backend::cpu::Isa;
use crate::graph::Input;
use crate::testing::{assert_close, domain, dot, spec};

/// The result and all gradients, on each device.
#[track_caller]
fn agree(layers: &str, grid: &[usize], boundary: &str, judge: Option<Target>) {
    let spec = spec(&format!("use std.transformer; operator(u) {{ {layers} }}"));
    let domain = domain(grid, 2, boundary);
    let inputs = Inputs::random(&spec, &domain);
    let want =
        judge.map_or_else(|| inputs.stock_gradients(&spec, &domain), |own| inputs.fused_gradients(&spec, &domain, own));
    for target in Target::each_device() {
        izip!(inputs.fused_gradients(&spec, &domain, target), &want)
            .for_each(|(got, want)| assert_close(&got, want, 2e-5));
    }
}

#[test]
fn windows_of_any_rank_have_the_gradients_of_stock_luminal() {
    let layers = |window: &str, shift: &str| {
        format!(
            "let x = concat(u, sin(3 * u), along: time);
            let bias = linear(concat(for a in 0..rank {{ window_offsets({window}, a) }}), 2) |> sin;
            attend_windows(2 * linear(x, 4), 2 * linear(x, 4), linear(x, 4), {window}, 2, {shift}, bias: bias)
                |> frames_as_channels |> linear(fields)"
        )
    };
    agree(&layers("[2, 3]", "[1, 2]"), &[4, 6], "wp", None);
    agree(&layers("[2, 1, 2]", "[1, 0, 1]"), &[2, 2, 4], "w", None);
}

/// The CPU loads the biases of a row at once, and CUDA goes through a window in several tiles.
#[test]
fn the_devices_agree_on_large_windows() {
    let layers = "u |> linear(10) |> swin_attention(2, 16, shifted: true, hidden: 4) |> linear(fields)";
    agree(layers, &[5, 32], "w", Some(Target::Cuda(true)));
}

/// The values 0, 1, 2 and so on, after `layers`.
fn moved(layers: &str, fields: usize, grid: &[usize]) -> Vec<f32> {
    let network = spec(&format!(
        "param context = 2; hypernetwork(u) {{ {layers} }} head(x) {{ x |> mean(time, space) |> theta }} operator(u) {{ linear(u, fields) }}"
    ));
    let domain = domain(grid, fields, "p");
    let plan = network.networks(&domain).unwrap().into_parts().swap_remove(1).1.lower(None).unwrap().plan;
    let u = (0..2 * domain.state_len()).map(|value| value as f32).collect();
    let inputs = Inputs { u, cotangent: vec![0.0; plan.result_len()], ..Inputs::default() };
    let each = [Target::Cpu(Isa::available()[0]), Target::Cuda(false)].map(|target| inputs.run_on(&plan, target));
    assert_eq!(each[0][0], each[1][0], "{layers}");
    each[0][0].clone()
}

#[test]
fn values_move_as_documented() {
    let cases: [(&str, usize, &[usize], &[u8]); 7] = [
        ("roll(u, space, [1, -1])", 1, &[2, 3], &[4, 5, 3, 1, 2, 0, 10, 11, 9, 7, 8, 6]),
        ("roll(u, [channel, time], 4)", 3, &[1], &[4, 5, 0, 1, 2, 3]),
        ("rearrange(u, time, channel)", 2, &[2], &[0, 1, 2, 3, 4, 5, 6, 7]),
        ("rearrange(u, channel, space)", 2, &[2], &[0, 4, 1, 5, 2, 6, 3, 7]),
        // As PyTorch's pixel_unshuffle and pixel_shuffle.
        ("rearrange(slice(u, time, 0, 1), space, channel, 2)", 1, &[2, 4], &[0, 2, 1, 3, 4, 6, 5, 7]),
        ("rearrange(slice(u, time, 0, 1), channel, space, 2)", 4, &[1, 2], &[0, 4, 1, 5, 8, 12, 9, 13]),
        ("u + 10 * roll(sum(u, space[1]), space[0], 1)", 1, &[2, 2], &[50, 51, 12, 13, 134, 135, 96, 97]),
    ];
    for (layers, fields, grid, want) in cases {
        assert_eq!(moved(layers, fields, grid), want.iter().copied().map(f32::from).collect_vec(), "{layers}");
    }
}

/// On the CPU, these channels have gaps between them.
#[test]
fn rearrangements_have_the_gradients_of_stock_luminal() {
    let layers = "u |> linear(3) |> rearrange(space, channel, [2, 4]) |> linear(8) |> roll([channel, space[1]], 3) \
                  |> rearrange(channel, space, [1, 4]) |> rearrange(space[1], space[0], 2) |> rearrange(space[1], time, 1) \
                  |> rearrange(space[0], time, 16) |> rearrange(time, space[0]) |> conv_transpose(fields, [1, 2])";
    agree(layers, &[16, 16], "p", None);
}

#[test]
fn poseidons_block_agrees_with_swin_v2_in_transformers() {
    #[derive(serde::Deserialize)]
    struct Case {
        grid: Vec<usize>,
        window: usize,
        scales: Vec<f32>,
        result: Vec<f32>,
        gradient: Vec<f32>,
        products: Vec<f32>,
    }
    let cases: Vec<Case> = serde_json::from_str(include_str!("../../../tests/oracle/swin_cases.json")).unwrap();
    let values = |seed: usize, len: usize, scale: f32| {
        (seed..seed + len).map(|index| scale * ((index * index) as f64 * 0.37).sin() as f32).collect_vec()
    };
    let block = spec("use operators.poseidon; param context = 1; next(frame) { swin_block(frame, 0, true) }");
    for case in cases {
        let block = [("heads", 2), ("window", case.window), ("reach", 1)]
            .iter()
            .fold(block.clone(), |block, (name, value)| block.set(name, value).unwrap());
        let network = block.networks(&domain(&case.grid, 6, "p")).unwrap().into_parts().remove(0).1;
        let lead = Inputs::default().port(Input::Time)[0];
        // Each of a norm's bases and slopes gives half of its value at this lead time.
        let mut theirs = izip!(2.., &case.scales);
        let mut learned: Vec<Vec<f32>> = vec![];
        for weight in &network.weights {
            learned.push(if weight.name.ends_with(".slope") {
                learned[learned.len() - 1].iter().map(|base| base / lead).collect()
            } else {
                let (seed, scale) = theirs.next().unwrap();
                values(seed, weight.len(), if weight.name.ends_with(".base") { scale / 2.0 } else { *scale })
            });
        }
        let names = network.weights.iter().map(|weight| weight.name.clone()).collect_vec();
        let gradients = network.all_gradients(Some(Input::Frames), 0);
        let plan = network.lower(Some(gradients)).unwrap().plan;
        let [u, cotangent] = [0, 1].map(|seed| values(seed, case.result.len(), 1.0));
        let inputs = Inputs { u, cotangent, learned, ..Inputs::default() };
        for target in [Target::Cpu(Isa::available()[0]), Target::Cuda(true)] {
            let [result, gradient, sums] = inputs.run_on(&plan, target);
            assert_close(&result, &case.result, 1e-5);
            assert_close(&gradient, &case.gradient, 1e-5);
            let mut sums = &sums[..];
            let mut products: Vec<f32> = vec![];
            for (name, weight) in izip!(&names, &inputs.learned) {
                let product = dot(weight, sums.split_off(..weight.len()).unwrap()) as f32;
                let base = if name.ends_with(".slope") { products.pop() } else { None };
                products.push(product + base.unwrap_or(0.0));
            }
            assert_close(&products, &case.products, 1e-5);
        }
    }
}
