use itertools::Itertools;

use super::driver::Launch;
use super::schedule::Schedule;
use super::*;
use crate::backend::device::Processor;
use crate::backend::{Device, Sums};
use crate::graph::Input;
use crate::graph::plan::Plan;
use crate::testing::{domain, emulated};
use crate::{Adjoint, Part, Runtime, Spec};

fn launch_plan(plan: &Plan, sums: Sums) -> Vec<String> {
    let Schedule { launches, .. } = Schedule::new(plan, sums, Precision::Fp32).unwrap();
    let names =
        |launch: &schedule::Launch| launch.kernels().iter().map(|&kernel| &plan.kernels[kernel].name).join(", ");
    launches.iter().map(|launch| format!("{}: {launch}", names(launch))).collect()
}

#[test]
fn the_papers_launch_plans() {
    let (spec, square) = (Spec::shipped("disco").unwrap().set("blocks", 1).unwrap(), domain(&[128, 128], 2, "w"));
    for domain in [domain(&[1024], 1, "p"), domain(&[512, 512], 4, "p"), domain(&[64; 3], 7, "p"), square.clone()] {
        assert!(
            launch_plan(&spec.operator(&domain).unwrap().network.lower(None).unwrap().plan, Sums::OfEachSample).len()
                <= 24
        );
    }
    let operator = spec.operator(&square).unwrap();
    insta::assert_snapshot!(
        "operator",
        launch_plan(&operator.lower_with_gradients().unwrap().plan, Sums::OfEachSample).join("\n")
    );
    let mut stages = spec
        .networks(&square)
        .unwrap()
        .into_parts()
        .into_iter()
        .skip(1)
        .flat_map(|(_, network)| launch_plan(&network.lower(None).unwrap().plan, Sums::OfTheBatch));
    insta::assert_snapshot!("discovery", stages.join("\n"));
}

#[test]
fn the_papers_model_trains_in_under_600_launches_beside_its_solver() {
    let networks = Spec::shipped("disco").unwrap().in_training().networks(&domain(&[128, 128], 2, "w")).unwrap();
    let launches = networks.into_parts().into_iter().skip(1).map(|(part, network)| {
        let gradients = network.all_gradients((part == Part::Head).then_some(Input::Token), 0);
        launch_plan(&network.lower(Some(gradients)).unwrap().plan, Sums::OfTheBatch).len()
    });
    let launches: usize = launches.sum();
    assert!(launches < 560, "{launches}");
}

#[test]
fn a_costly_input_is_written_out_only_if_it_can_be_indexed() {
    let spec = crate::testing::spec(
        "operator(u) { let x = linear(u, 48); concat(gelu(x), tanh(x), sin(x)) |> conv(48, 3) |> linear(fields) }",
    );
    let is_staged = [600, 6000].map(|cells| {
        let plan = spec.operator(&domain(&[cells; 2], 2, "p")).unwrap().network.lower(None).unwrap().plan;
        Schedule::new(&plan, Sums::OfEachSample, Precision::Tf32)
            .unwrap()
            .launches
            .iter()
            .join("\n")
            .contains("stage.cuh")
    });
    assert_eq!(is_staged, [true, false]);
}

/// Runs a body in two blocks of 64 threads, each with a value of `to`.
fn run(body: &str) -> crate::Result<Vec<f32>> {
    let (gpu, mut source) = (emulated(), "#define THREADS 64\n".to_owned());
    Cuda::include(&mut source, "device.cuh");
    source += &format!(
        "KERNEL run(const Rows to) {{\n__shared__ float all[THREADS]; float &result = to.first[blockIdx.x * THREADS + THREAD]; {body} }}\n"
    );
    let to = gpu.rows(1, 128)?;
    gpu.submit([Command::Launch(Launch::new(gpu.load(&source, "run", 64)?, 2, 1).rows([Some(&to)]))])?;
    to.download()
}

#[test]
fn the_emulator_shows_faults_that_a_gpu_might_hide() {
    let reversed = |barrier| {
        run(&format!("all[THREAD] = 1 + THREAD + blockIdx.x * THREADS; {barrier} result = all[63 - THREAD];")).unwrap()
    };
    let want = (0..128).map(|thread| (1 + (thread ^ 63)) as f32).collect_vec();
    assert!(reversed("__syncthreads();") == want && reversed("__shfl_xor_sync(~0, 0, 1);") != want);
    assert_eq!(run("result = block_sum(THREAD);").unwrap(), [2016.0; 128]);
    assert!(run("if (THREAD < 32) __syncthreads();").unwrap_err().to_string().contains("reach a barrier"));
    assert!(run("if (THREAD < 40) result = warp_sum(1);").unwrap_err().to_string().contains("reach a shuffle"));
}

#[test]
fn too_little_memory_is_said_plainly() {
    assert!(
        emulated()
            .rows(8, 1 << 30)
            .err()
            .unwrap()
            .to_string()
            .contains("has no room for 34.36 GB more: use a smaller batch")
    );
}

#[test]
fn a_solve_that_is_repeated_finds_its_graphs_again() {
    let gpu = emulated();
    let spec = crate::testing::spec("operator(u) { weight(1) * sin(u) }");
    let operator = Runtime::new(Device(Processor::Cuda(gpu.clone()))).operator(&spec, &domain(&[8], 1, "p")).unwrap();
    let graphs = [0.5, 0.1, 2.0].map(|theta| {
        operator.step_gradients(&[theta], &[1.0; 16], &[1.0; 16], Adjoint::Discrete).unwrap();
        gpu.graphs.0.lock().unwrap().len()
    });
    // The first step's length, an attempt, and a step's repetition and its pull-back.
    assert_eq!(graphs, [4; 3]);
}
