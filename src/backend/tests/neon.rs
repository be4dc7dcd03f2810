//! Kernels for aarch64, cross-compiled and run by QEMU. They take Debian's `gcc-aarch64-linux-gnu`,
//! `libc6-dev-arm64-cross` and `qemu-user`, so they run only when asked for: `cargo test neon -- --ignored`.

use std::process::Command;

use itertools::Itertools;
use proptest::prelude::*;
use rayon::prelude::*;

use super::{Inputs, Target};
use crate::backend::cpu::{Isa, emit, toolchain};
use crate::backend::source::Dialect;
use crate::graph::Output;
use crate::graph::plan::{Place, Plan};
use crate::testing::{assert_close, domain, relative_error, seeded, spec, specs};

const COMPILER: &str = "aarch64-linux-gnu-gcc";
const SYSTEM: &str = "/usr/aarch64-linux-gnu";

/// As [`Inputs::run`]. The runner has all its buffers in one file.
fn run(inputs: &Inputs, plan: &Plan) -> [Vec<f32>; 3] {
    let (in_workspace, workspace) = plan.pack(Isa::extent);
    let mut memory = vec![0.0; workspace];
    let mut append = |values: &[f32]| {
        memory.extend(values);
        memory.len() - values.len()..memory.len()
    };
    let results = [inputs.cotangent.len(), inputs.u.len(), inputs.sums_len()].map(|len| append(&vec![0.0; len]));
    let offsets = plan.tensors.iter().zip(in_workspace).map(|(tensor, in_workspace)| match &tensor.place {
        Place::Workspace { .. } => in_workspace,
        Place::Output(port) => results[usize::from(*port == Output::Gradient)].start,
        Place::Sum { offset } => results[2].start + offset,
        Place::Input { port, offset } => append(&inputs.port(*port)[*offset..][..tensor.shape.len()]).start,
        Place::Weight(index) => append(&inputs.learned[*index]).start,
        Place::Table(table) => append(&table.iter().map(|number| number.get()).collect_vec()).start,
    });
    let offsets = offsets.collect_vec();

    let toolchain = toolchain(Isa::Neon).unwrap().crossed(COMPILER);
    let calls = plan.kernels.par_iter().map(|kernel| {
        let unit = emit(plan, kernel, Isa::Neon);
        let library = toolchain.library(&unit.text.to_string()).unwrap().path;
        let sizes = [unit.tasks, unit.scratch, unit.partials, unit.args.len()];
        let numbers = sizes.into_iter().chain(unit.args.iter().map(|&arg| offsets[arg])).join(" ");
        format!("{}\t{numbers}\n", library.display())
    });
    let calls: String = calls.collect();

    let folder = tempfile::tempdir().unwrap();
    let [runner, image] = ["runner", "memory"].map(|name| folder.path().join(name));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/backend/tests/neon.c");
    assert!(Command::new(COMPILER).args([source, "-o"]).arg(&runner).status().unwrap().success());
    std::fs::write(&image, bytemuck::cast_slice(&memory)).unwrap();
    let mut qemu = assert_cmd::Command::new("qemu-aarch64");
    qemu.args(["-L", SYSTEM]).args([&runner, &image]).write_stdin(calls).assert().success();
    let memory: Vec<f32> = bytemuck::pod_collect_to_vec(&std::fs::read(image).unwrap());
    results.map(|range| memory[range].into())
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    #[ignore = "needs a cross compiler and QEMU"]
    fn random_specs_have_the_results_and_gradients_of_stock_luminal(case in specs::cases()) {
        let spec = spec(&case.text);
        let inputs = Inputs::random(&spec, &case.domain);
        let got = run(&inputs, &spec.operator(&case.domain).unwrap().lower_with_gradients().unwrap().plan);
        let want = inputs.stock_gradients(&spec, &case.domain);
        let errors = [0, 1, 2].map(|which| relative_error(&got[which], &want[which]));
        prop_assert!(errors[0] < 2e-5 && errors[1].max(errors[2]) < 1e-4, "relative errors {errors:?}");
    }
}

/// Random specs are too small for Winograd's kernels, and have no phi functions.
#[test]
#[ignore = "needs a cross compiler and QEMU"]
fn wide_convolutions_and_exponential_steps_agree_with_this_processor() {
    for text in [
        "operator(u) { u |> conv(8) |> group_norm(4) |> gelu |> conv(8) |> conv(32, 2, 2) |> conv_transpose(1) }",
        "operator(u) { u ^ 2 } symbol(k) { [-weight(1) * k[0] ^ 2, k[1] ^ 3] } solver { method: etd1, steps: 1 }",
    ] {
        let (spec, domain) = (spec(text), domain(&[16, 20], 1, "p"));
        let inputs = Inputs::random(&spec, &domain);
        let plan = spec.operator(&domain).unwrap().for_solver().lower_with_gradients().unwrap().plan;
        let want = inputs.run_on(&plan, Target::Cpu(Isa::available()[0]));
        run(&inputs, &plan).iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 2e-5));
    }
}
