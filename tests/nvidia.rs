//! `--device cuda` through the driver's own interface, on the stand-ins in `tests/nvidia`.
#![cfg(target_os = "linux")]

mod common;

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use common::nvidia::{STAND_INS, library_path};
use common::{Project, failure, json};

const COMPILE: &str = "compile heat --grid 16 --fields 1 --boundary wall --target cuda";
const RUN: &str = "bench heat --grid 16 --fields 1 --boundary wall --device cuda --threads 1 --seconds 0";
/// Its head goes to cuBLAS, and is uploaded on the second stream.
const SPEC: &str = "
    param context = 2;
    param hidden = 520;
    param steps = 6;
    operator(u) { u |> conv(4) |> group_norm(1) |> tanh |> conv(fields) }
    hypernetwork(frames) { frames |> embed_fields(16) |> gelu |> linear(16) |> tanh |> mean(time, space) }
    head(token) { token |> linear(hidden) |> tanh |> linear(hidden) |> tanh |> theta }
    solver { method: bosh3, steps: if steps > 0 { steps } else { auto }, rtol: 1e-7, atol: 1e-7 }
    training { windows: 2 }";
const TRAIN: &str = "train small.disco data.h5 --rate 1e-3 --overwrite --json --out run";

/// `settings` are the stand-ins' variables, without their prefix.
fn command(project: &Project, words: &str, settings: &[(&str, &str)]) -> Command {
    let mut command = project.command(words);
    command.env("LD_LIBRARY_PATH", library_path());
    command.envs(settings.iter().map(|(name, value)| (format!("STAND_IN_{name}"), value)));
    command
}

fn run(project: &Project, words: &str, settings: &[(&str, &str)]) -> Assert {
    command(project, words, settings).assert()
}

/// For kernels that must not be found among those of other tests, nor be left there.
fn run_apart(project: &Project, words: &str, settings: &[(&str, &str)]) -> Assert {
    command(project, words, settings).env("DISCOC_CACHE", project.path("cache")).assert()
}

fn with_data() -> Project {
    let project = Project::new();
    project.run("simulate burgers --grid 32 --trajectories 10 --frames 6 --out data.h5").success();
    project.write("small.disco", SPEC);
    project
}

/// None if the run fails.
fn score(run: Assert) -> Option<f64> {
    run.get_output().status.success().then(|| json(run)["test_nrmse"].as_f64()).flatten()
}

fn agrees(got: Option<f64>, want: Option<f64>) -> bool {
    got.is_some_and(|got| (got / want.unwrap() - 1.0).abs() < 1e-4)
}

/// What the driver was asked in a run.
fn traced(project: &Project, words: &str) -> Vec<String> {
    project.write("trace", "");
    run(project, words, &[("TRACE", "trace")]).success();
    project.read("trace").lines().map(String::from).collect()
}

/// The lines that start so in one more step of training.
fn in_a_step<const N: usize>(project: &Project, options: &str, starts: [&str; N]) -> [usize; N] {
    let [fewer, more] =
        [4, 5].map(|steps| traced(project, &format!("{TRAIN} {options} --device cuda --steps {steps}")));
    let count = |lines: &[String], start: &str| lines.iter().filter(|line| line.starts_with(start)).count();
    starts.map(|start| count(&more, start) - count(&fewer, start))
}

#[test]
fn training_matches_the_cpu_in_any_order_of_streams_blocks_and_threads() {
    let project = with_data();
    for options in ["--batch 3 --accumulate 2", "--batch 2 --set steps=0"] {
        let train = format!("{TRAIN} {options} --steps 3");
        let want = score(project.run(&train));
        let [late, early] =
            ["0", "1"].map(|seed| score(run(&project, &format!("{train} --device cuda:1"), &[("SEED", seed)])));
        assert!(agrees(late, want) && late == early, "{options}: {late:?} and {early:?} against {want:?}");
    }
}

#[test]
fn each_planted_fault_is_refused_or_spoils_the_result() {
    let project = with_data();
    let train = format!("{TRAIN} --batch 2 --steps 3");
    let want = score(project.run(&train));
    let train = format!("{train} --device cuda");
    for (fault, refusal) in [
        ("no-context", "no context is current"),
        ("allocation-in-capture", "not permitted during a capture"),
        ("large-grid", "the grid is empty or too large"),
        ("misaligned", "is misaligned"),
        ("early-free", "not within a live allocation"),
        ("short-leading", "a leading dimension is shorter"),
    ] {
        let message = failure(run(&project, &train, &[("FAULT", fault)]));
        assert!(message.contains(refusal), "{fault}: {message}");
    }
    assert!(agrees(score(run(&project, &train, &[])), want));
    assert!(!agrees(score(run(&project, &train, &[("FAULT", "no-wait-in-queue")])), want));

    project.write(
        "slope.disco",
        "use std.stencils; operator(u) { 0.1 * derivative(u, 0) } solver { method: euler, steps: 1 }",
    );
    project.run("simulate burgers --grid 256 --trajectories 1 --frames 2 --out long.h5").success();
    let predicted = |fault: &str| {
        _ = std::fs::remove_dir_all(project.path("cache"));
        let done = run_apart(&project, "predict slope.disco long.h5 --device cuda --out next.npy", &[("FAULT", fault)]);
        done.get_output().status.success().then(|| std::fs::read(project.path("next.npy")).unwrap())
    };
    let whole = predicted("");
    assert!(whole.is_some() && whole != predicted("no-barriers"));
}

#[test]
fn uploads_wait_before_they_go_round_their_ring() {
    let project = with_data();
    let train = format!("{TRAIN} --set hidden=2900 --batch 1 --steps 1");
    let want = score(project.run(&train));
    let train = format!("{train} --device cuda");
    assert!(agrees(score(run(&project, &train, &[("SEED", "1")])), want));
    assert!(!agrees(score(run(&project, &train, &[("FAULT", "no-wait-for-event")])), want));
}

#[test]
fn a_training_step_is_replayed_as_graphs_whatever_its_batch_and_waits_only_at_its_end() {
    let project = with_data();
    let kinds = ["launch", "graph", "product", "capture", "pageable-upload", "wait"];
    let small = in_a_step(&project, "--batch 2", kinds);
    assert_eq!(in_a_step(&project, "--batch 5", kinds), small);
    // The waits are for the solver's outcomes, the losses and the gradient's norm.
    assert_eq!(small[2..], [0, 0, 0, 3]);
    assert_eq!(in_a_step(&project, "--batch 2 --set steps=20", ["wait"]), [3]);
}

#[test]
fn adaptive_steps_wait_once_in_four() {
    let project = Project::new();
    project.run("simulate burgers --grid 32 --trajectories 1 --frames 2 --out data.h5").success();
    project.write("wave.disco", "operator(u) { sin(40 * u) } solver { method: bosh3, rtol: 1e-6, max_steps: 1000 }");
    let lines = traced(&project, "predict wave.disco data.h5 --device cuda --out next.h5");
    let count = |start: &str| lines.iter().filter(|line| line.starts_with(start)).count();
    assert!(count("graph") > 20 && count("wait") <= count("graph") / 4 + 2, "{lines:?}");
}

#[test]
fn doctor_tests_each_card_and_finds_libraries_in_wheels() {
    let project = Project::new();
    let wheels = "venv/lib/python3.12/site-packages/nvidia";
    let driver = ("libcuda.so.1", "driver".to_owned());
    let libraries = [("libnvrtc.so.13", "cu13"), ("libcublas.so.13", "cu13"), ("libnccl.so.2", "nccl")];
    for (name, folder) in
        libraries.map(|(name, package)| (name, format!("{wheels}/{package}/lib"))).into_iter().chain([driver])
    {
        std::fs::create_dir_all(project.path(&folder)).unwrap();
        std::fs::copy(STAND_INS.join(name), project.path(&folder).join(name)).unwrap();
    }
    let path = format!("{}:{}", project.path("driver").display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let mut doctor = project.command("doctor --json");
    let report = json(doctor.env("LD_LIBRARY_PATH", path).env("VIRTUAL_ENV", project.path("venv")).assert().success());
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["state"] == "ok"), "{report:#}");
    for what in
        ["cpu: solver", "NVRTC", "cuBLAS", "NCCL", "cuda:0: solver", "cuda:1: fp32 kernels", "cuda:1: bf16 kernels"]
    {
        assert!(findings.iter().any(|finding| finding["what"] == what), "{what}: {report:#}");
    }
    let without_compiler = project.command("doctor").env("CC", "no-such-compiler").assert().code(1);
    assert!(String::from_utf8_lossy(&without_compiler.get_output().stdout).contains("apt install gcc"));
}

#[test]
fn what_a_card_lacks_is_said_plainly() {
    let project = Project::new();
    let message = |words: &str, setting| failure(run(&project, words, &[setting]));
    assert!(
        message(&format!("{RUN} --precision bf16"), ("CAPABILITY", "75")).contains("compute capability 8.0 or later")
    );
    assert!(message(RUN, ("GPUS", "0")).contains("the driver sees 0 GPUs"));
    assert!(message(&RUN.replace("16", "2000000"), ("MEGABYTES", "70")).contains("has no room for"));
}

fn figures(settings: &[(&str, &str)]) -> [Option<u64>; 3] {
    let report = json(run(&Project::new(), &format!("{COMPILE} --json"), settings).success());
    ["registers", "shared_bytes", "spilled_bytes"].map(|key| report["cuda"][0][key].as_u64())
}

#[test]
fn compile_gets_its_figures_whether_or_not_nvrtc_has_a_cache() {
    for release in ["12080", "12090"] {
        assert_eq!(figures(&[("NVRTC", release)]), [40, 9344, 16].map(Some));
    }
}

#[test]
fn without_a_log_the_figures_are_unknown_and_kernels_still_run() {
    let silent = [("FAULT", "no-log")];
    assert_eq!(figures(&silent), [None; 3]);
    let project = Project::new();
    assert!(
        String::from_utf8_lossy(&run(&project, COMPILE, &silent).success().get_output().stdout).contains("unknown")
    );
    run_apart(&project, RUN, &silent).success();
}

#[test]
fn only_a_driver_of_an_earlier_major_release_is_refused() {
    let project = Project::new();
    let on = |driver, nvrtc, fault| run_apart(&project, RUN, &[("DRIVER", driver), ("NVRTC", nvrtc), ("FAULT", fault)]);
    let refusal = failure(on("12080", "13000", ""));
    assert!(refusal.contains("driver is for CUDA 12.8, too old for the kernels of NVRTC 13.0"), "{refusal}");
    assert!(refusal.contains("nvidia-cuda-nvrtc-cu12"), "{refusal}");
    on("12020", "12090", "").success();
    on("13000", "12090", "").success();
    assert!(failure(on("12020", "12090", "bad-image")).contains("The driver is for CUDA 12.2, older than NVRTC 12.9"));
}
