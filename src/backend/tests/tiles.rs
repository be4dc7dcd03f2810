//! CUDA's tiled kernels beside the CPU's, which share no tiling with them.

use itertools::{Itertools, izip};

use super::{Inputs, Target};
use crate::backend::Precision;
use crate::backend::cpu::Isa;
use crate::backend::cuda::schedule::Schedule;
use crate::backend::{Backend, Sums};
use crate::testing::{domain, emulated, relative_error, spec};

/// The largest error in du/dt and in its gradients, of a plan that has each of these launches.
#[track_caller]
fn error(layers: &str, grid: &[usize], sums: Sums, precision: Precision, launches: &[&str]) -> f64 {
    let spec = spec(&format!("operator(u) {{ u |> {layers} }}"));
    let domain = domain(grid, 2, &"wpw"[..grid.len()]);
    let inputs = Inputs::random(&spec, &domain);
    let plan = spec.operator(&domain).unwrap().lower_with_gradients().unwrap().plan;
    let listed = Schedule::new(&plan, sums, precision).unwrap().launches.iter().join("\n");
    assert!(launches.iter().all(|launch| listed.contains(launch)), "{layers} has only\n{listed}");
    let gpu = emulated().with_precision(precision).unwrap();
    let got = inputs.run_with(&gpu, &gpu.compile(&plan, sums).unwrap(), sums).unwrap();
    let want = inputs.run_on(&plan, Target::Cpu(Isa::available()[0]));
    izip!(&got, &want).map(|(got, want)| relative_error(got, want).abs()).max_by(f64::total_cmp).unwrap()
}

const PRODUCTS: [&str; 2] = ["product.cuh", "product_gradient.cuh"];

#[test]
fn products_cover_ragged_tiles_patches_and_phases() {
    for (layers, grid, sums) in [
        ("linear(150) |> group_norm(3) |> gelu |> linear(270) |> linear(fields)", &[34, 30][..], Sums::OfTheBatch),
        ("linear(17) |> sin |> linear(19) |> group_norm(1) |> linear(fields)", &[67], Sums::OfEachSample),
        (
            "conv(20, 4, 4) |> group_norm(2) |> conv_transpose(18, 2) |> conv_transpose(fields, 2)",
            &[4, 12, 20],
            Sums::OfEachSample,
        ),
    ] {
        let error = error(layers, grid, sums, Precision::Fp32, &PRODUCTS);
        assert!(error < 2e-5, "{layers}: {error}");
    }
}

/// Only on such grids does a thread have several cells, or a block several boxes.
#[test]
fn boxes_cover_large_grids_with_each_padding() {
    let seam = "concat(gelu(linear(u, 8))) |> conv(8, 3, groups: 8)";
    for (layers, grid) in [
        (
            "conv(8, 3, padding: mirror) |> group_norm(4) |> gelu |> conv(8, 3, padding: edge) |> conv(fields, 3, padding: reflect)",
            &[70, 100][..],
        ),
        ("conv(8, 3) |> group_norm(1, gain: true) |> conv(8, 5, groups: 4, dilation: 2) |> conv(fields, 3)", &[9001]),
        ("conv(8, 3) |> group_norm(4) |> conv(8, 3) |> conv(fields, 3, padding: zero)", &[13, 21, 36]),
        (
            "conv(6, 3, 3) |> conv_transpose(12, 4, 3) |> group_norm(3) |> conv(4, 2, 2) |> conv_transpose(fields, 2, 2)",
            &[96, 84],
        ),
        (&format!("conv(8, 7, groups: 2) |> group_norm(8) |> {seam} |> linear(fields)"), &[64, 88]),
    ] {
        let error = error(layers, grid, Sums::OfEachSample, Precision::Fp32, &["conv.cuh", "correlate.cuh"]);
        assert!(error < 2e-5, "{layers}: {error}");
    }
}

#[test]
fn tensor_cores_fold_margins_along_every_axis() {
    let layers = "linear(16) |> tanh |> conv(16, 3, padding: reflect) |> linear(fields)";
    let roundings = error(layers, &[3, 4, 6], Sums::OfEachSample, Precision::Tf32, &PRODUCTS) * f64::from(1 << 11);
    assert!(0.1 < roundings && roundings < 2.0, "{roundings}");
}

#[test]
fn tensor_cores_round_the_factors_and_no_more() {
    let layers = "linear(24) |> gelu |> conv(40, kernel: 3) |> group_norm(2) |> conv(130, 3, 2) |> conv_transpose(20, 4, 2) |> linear(fields)";
    for (precision, bits) in [(Precision::Tf32, 11), (Precision::Bf16, 8)] {
        let roundings = error(layers, &[12, 20], Sums::OfTheBatch, precision, &PRODUCTS) * f64::from(1 << bits);
        assert!(0.1 < roundings && roundings < 2.0, "{precision}: {roundings}");
    }
}

#[test]
fn cublas_has_the_samples_as_columns() {
    let layers = "mean(space) |> linear(600, weights: learned) |> tanh |> linear(441, weights: learned) |> linear(fields) |> max(u)";
    let error = error(layers, &[8], Sums::OfTheBatch, Precision::Fp32, &["cuBLAS 600x441", "cuBLAS 441x600"]);
    assert!(error < 2e-5, "{error}");
}

#[test]
fn attention_spans_several_tiles_along_any_axis() {
    for (layers, grid) in [
        ("linear(6) |> attention(space[0], heads: 2) |> linear(fields)", &[75, 3][..]),
        ("linear(70) |> attention(space[0], buckets: 0) |> linear(fields)", &[101]),
    ] {
        let error =
            error(layers, grid, Sums::OfTheBatch, Precision::Fp32, &["attention.cuh", "attention_gradient.cuh"]);
        assert!(error < 2e-5, "{layers}: {error}");
    }
}

/// With keys that are all the same, each query takes the mean of the values.
#[test]
fn attention_has_no_limit_on_its_length() {
    let spec = spec("operator(u) { attend(u, u ^ 0, u, space[0]) }");
    let domain = domain(&[5700], 1, "p");
    let mut inputs = Inputs::random(&spec, &domain);
    inputs.u.iter_mut().for_each(|value| *value += 3.0);
    let mean = inputs.u.iter().map(|&value| f64::from(value)).sum::<f64>() / 5700.0;
    assert!(relative_error(&inputs.fused(&spec, &domain, Target::Cuda(false)), &[mean as f32; 5700]) < 1e-5);
}

#[test]
fn contractions_run_as_tiles_and_split_long_sums() {
    let layers = "linear(9) |> spectral_conv(9, modes: 5) |> linear(fields)";
    let error = error(layers, &[10, 600], Sums::OfTheBatch, Precision::Fp32, &["contract_tiles.cuh", "sum_parts.cuh"]);
    assert!(error < 2e-5, "{error}");
}
