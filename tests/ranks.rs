//! `train` under OpenMPI's `mpirun`.

#![cfg(feature = "mpi")]

mod common;

use std::process::{Command, Stdio};

use common::Project;
use safetensors::SafeTensors;

const SPEC: &str = "
    param context = 2;
    operator(u) { u |> conv(4) |> tanh |> conv(fields) }
    hypernetwork(frames) { frames |> embed_fields(4) |> drop_path(0.2) |> tanh |> mean(time, space) }
    head(token) { token |> linear(8) |> tanh |> theta }
    solver { method: heun, steps: 1 }
    training { noise: 0.01, flips: all, windows: 4 }";
const TRAIN: &str = "train small.disco burgers.h5 water.h5 --threads 1";

fn with_data() -> Project {
    let project = Project::new();
    project.run("simulate burgers --grid 32 --trajectories 10 --frames 8 --out burgers.h5").success();
    project.run("simulate shallow-water --grid 32 --trajectories 10 --frames 8 --out water.h5").success();
    project.write("small.disco", SPEC);
    project
}

/// One rank for each of `commands`. Each writes its process's number to `pid.RANK`, and any stand-in's trace to `trace.RANK`.
fn mpirun(project: &Project, commands: &[&str]) -> Command {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "--host", "localhost:4", "--mca", "btl", "self,vader"]);
    for (rank, words) in commands.iter().enumerate() {
        let script = format!("echo $$ > pid.{rank}; STAND_IN_TRACE=trace.{rank} exec \"$0\" {words}");
        mpirun.args((rank > 0).then_some(":")).args(["-n", "1", "sh", "-c", &script, env!("CARGO_BIN_EXE_discoc")]);
    }
    mpirun.current_dir(project.path(".")).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    mpirun
}

fn weights(project: &Project, run: &str) -> Vec<f32> {
    let bytes = std::fs::read(project.path(&format!("{run}/latest.safetensors"))).unwrap();
    let mut tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    tensors.sort_by_key(|(name, _)| name.clone());
    let learned = tensors.iter().filter(|(name, _)| !name.starts_with("optimizer"));
    learned.flat_map(|(_, view)| bytemuck::pod_collect_to_vec::<u8, f32>(view.data())).collect()
}

#[test]
fn two_ranks_match_one_process_at_the_same_total_batch() {
    let project = with_data();
    // In the last two, the ranks hold different systems in each step.
    for options in ["--batch 5", "--batch 2 --accumulate 3", "--batch 2 --accumulate 3 --device cuda-emulated"] {
        let train = format!("{TRAIN} {options} --steps 30 --overwrite --json --out");
        let alone = common::json(project.run(&format!("{train} alone")).success());
        let output = mpirun(&project, &[&*format!("{train} shared"); 2]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let shared: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let [own, theirs] = [alone, shared].map(|summary| summary["test_nrmse"].as_f64().unwrap());
        assert!((own - theirs).abs() < 1e-5 * own, "{options}: {own} against {theirs}");
        let [own, theirs] = ["alone", "shared"].map(|run| weights(&project, run));
        let apart = own.iter().zip(&theirs).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(own.len() == theirs.len() && apart < 1e-5, "{options}: the weights differ by {apart}");
    }
}

#[test]
fn nccl_sums_each_bucket_on_its_own_stream_while_the_backward_pass_goes_on() {
    let project = with_data();
    project.write("small.disco", SPEC.replace("linear(8)", "linear(520) |> tanh |> linear(520)"));
    let train = format!("{TRAIN} --batch 2 --accumulate 3 --steps 3 --rate 1e-3 --overwrite --json --out run");
    let want = common::json(project.run(&train).success())["test_nrmse"].as_f64().unwrap();
    let agrees = |seed: &str, fault: &str| {
        let mut job = mpirun(&project, &[&*format!("{train} --device cuda"); 2]);
        job.env("LD_LIBRARY_PATH", common::nvidia::library_path()).env("TMPDIR", project.path("."));
        let output = job.envs([("STAND_IN_SEED", seed), ("STAND_IN_FAULT", fault)]).output().unwrap();
        let summary: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        output.status.success() && summary["test_nrmse"].as_f64().is_some_and(|got| (got / want - 1.0).abs() < 1e-4)
    };
    assert!(agrees("0", "") && agrees("1", ""));
    let trace = project.read("trace.1");
    let step = trace.split("wait\n").find(|step| step.contains("sum on")).unwrap();
    assert!(!step.contains("sum on 0") && step.find("sum on") < step.rfind("launch on 0"), "{step}");
    assert!(!agrees("1", "no-wait-for-queue"));
}

#[test]
fn a_rank_that_dies_or_freezes_ends_the_job_and_the_run_resumes() {
    let project = with_data();
    let train = format!("{TRAIN} --batch 4 --steps 6000 --resume --out");
    assert!(mpirun(&project, &[&*format!("{train} whole"); 2]).output().unwrap().status.success());
    let saved = || project.path("broken/latest.safetensors").metadata().and_then(|file| file.modified()).ok();
    for (signal, rank, timeout) in [("KILL", 1, 600), ("KILL", 0, 600), ("STOP", 1, 5)] {
        let (before, command) = (saved(), format!("{train} broken --rank-timeout {timeout}"));
        let mut job = mpirun(&project, &[&*command; 2]).spawn().unwrap();
        while saved() == before && job.try_wait().unwrap().is_none() {}
        let kill = format!("kill -{signal} {}", project.read(&format!("pid.{rank}")));
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let output = job.wait_with_output().unwrap();
        let is_explained = signal == "KILL" || String::from_utf8_lossy(&output.stderr).contains("has not answered");
        assert!(!output.status.success() && is_explained, "{output:?}");
    }
    assert!(mpirun(&project, &[&*format!("{train} broken"); 2]).output().unwrap().status.success());
    assert!(weights(&project, "broken") == weights(&project, "whole"));
}

#[test]
fn a_fault_on_any_rank_ends_the_job_with_its_cause() {
    let project = with_data();
    for (first, second, cause) in [
        ("--batch 1", "--batch 1", "2 ranks cannot share an update of 1"),
        ("--seed 1", "--seed 2", "rank 1 starts from another run"),
        ("", "missing.h5", "missing.h5"),
    ] {
        let [first, second] = [first, second].map(|more| format!("{TRAIN} {more} --steps 2 --overwrite --out run"));
        let output = mpirun(&project, &[&first, &second]).output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}
