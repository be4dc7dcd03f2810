//! `sweep`, as users run it.

mod common;

use std::process::Stdio;

use common::{Project, failure, json};

const SPEC: &str = "
    param context = 2;
    param width = 2;
    param gain = 1;
    operator(u) { u |> conv(width) |> tanh |> conv(fields, init: 0) }
    hypernetwork(frames) { gain * mean(frames, time, space) }
    head(token) { token |> theta }
    solver { method: euler, steps: 1 }
    training { steps: 20, batch: 2, windows: 4 }";
const SWEEP: &str = "sweep small.disco burgers.h5 --threads 1 --horizons 2";

fn with_data() -> Project {
    let project = Project::new();
    project.run("simulate burgers --grid 32 --trajectories 10 --frames 8 --out burgers.h5").success();
    project.write("small.disco", SPEC);
    project
}

/// Some columns of a table, with spaces between.
fn columns(project: &Project, file: &str, wanted: &[&str]) -> Vec<String> {
    let rows = csv::Reader::from_path(project.path(file)).unwrap().into_deserialize();
    let pick = |row: std::collections::HashMap<String, String>| {
        wanted.iter().map(|name| row[*name].clone()).collect::<Vec<_>>().join(" ")
    };
    rows.map(|row| pick(row.unwrap())).collect()
}

fn saved_at(project: &Project, run: &str) -> Option<std::time::SystemTime> {
    project.path(&format!("{run}/latest.safetensors")).metadata().and_then(|file| file.modified()).ok()
}

#[test]
fn each_run_is_the_one_that_train_makes_and_bad_points_stop_nothing() {
    let project = with_data();
    let arguments = "--vary width=0,3 --vary rate:clip=1e-2:1,1e38:0 --seeds 2 --seed 4 --out sweep --json";
    let results = json(project.run(&format!("{SWEEP} {arguments}")).success());
    insta::assert_snapshot!(columns(&project, "sweep/results.csv", &["width", "rate", "seed", "theta", "status"]).join("\n"), @"
    0 0.01 4  invalid
    0 0.01 5  invalid
    0 1e+38 4  invalid
    0 1e+38 5  invalid
    3 0.01 4 18 finished
    3 0.01 5 18 finished
    3 1e+38 4 18 diverged
    3 1e+38 5 18 diverged
    ");
    let alone = [4, 5].map(|seed| {
        let train = format!(
            "train small.disco burgers.h5 --threads 1 --set width=3 --rate 1e-2 --seed {seed} --out {seed} --json"
        );
        json(project.run(&train).success())["test_nrmse"].as_f64().unwrap()
    });
    assert_eq!([4, 5].map(|row| results["runs"][row]["nrmse"].as_f64().unwrap()), alone);
    let point = &results["points"][2];
    assert_eq!(point["nrmse_mean"], (alone[0] + alone[1]) / 2.0);
    assert!((point["nrmse_std"].as_f64().unwrap() - (alone[0] - alone[1]).abs() / 2f64.sqrt()).abs() < 1e-12);
    assert!(project.read("sweep/report.html").contains("Pareto front"));
}

#[test]
fn a_killed_sweep_and_two_shards_give_the_table_of_one_process() {
    let project = with_data();
    let sweep = format!("{SWEEP} --vary width=2,3 --seeds 2 --steps 300");
    project.run(&format!("{sweep} --out whole")).success();
    let spawn = |more: &str| {
        project.process(&format!("{sweep} {more}")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };

    let shards = ["--shard 1/2", "--shard 2/2"].map(|shard| spawn(&format!("--out shared {shard}")));
    assert!(shards.into_iter().all(|mut shard| shard.wait().unwrap().success()));
    assert_eq!(project.read("shared/results.csv"), project.read("whole/results.csv"));

    let (first, second) = ("killed/runs/width=2,seed=0", "killed/runs/width=3,seed=0");
    let mut child = spawn("--out killed");
    while !project.path(&format!("{second}/best.safetensors")).exists() && child.try_wait().unwrap().is_none() {}
    _ = child.kill();
    assert!(!child.wait().unwrap().success(), "the sweep ended before it could be killed");
    let before = saved_at(&project, first);
    let again = project.run(&format!("{sweep} --out killed")).success();
    assert_eq!(project.read("killed/results.csv"), project.read("whole/results.csv"));
    assert_eq!(saved_at(&project, first), before);
    assert!(!String::from_utf8_lossy(&again.get_output().stderr).contains("4 runs to do"));
}

#[test]
fn a_job_array_task_takes_only_its_part() {
    let project = with_data();
    let array = [("ID", "2"), ("MIN", "1"), ("MAX", "2"), ("COUNT", "2")]
        .map(|(name, value)| (format!("SLURM_ARRAY_TASK_{name}"), value));
    project.command(&format!("{SWEEP} --seeds 3 --out sweep")).envs(array).assert().success();
    assert_eq!(columns(&project, "sweep/results.csv", &["status"]), ["unfinished", "finished", "unfinished"]);
}

#[test]
fn a_sweep_grows_by_values_seeds_and_names_without_repeating_a_run() {
    let project = with_data();
    project.run(&format!("{SWEEP} --vary width=3,2 --out sweep")).success();
    let before = saved_at(&project, "sweep/runs/width=2,seed=0");
    project.run(&format!("{SWEEP} --vary width=2 --vary rate=0.001,1e-2 --seeds 2 --out sweep")).success();
    assert_eq!(
        columns(&project, "sweep/results.csv", &["width", "rate", "seed", "folder"]),
        [
            "2 0.001 0 runs/width=2,seed=0",
            "2 0.001 1 runs/width=2,rate=0.001,seed=1",
            "2 0.01 0 runs/width=2,rate=1e-2,seed=0",
            "2 0.01 1 runs/width=2,rate=1e-2,seed=1",
            "3 0.001 0 runs/width=3,seed=0",
        ]
    );
    assert_eq!(saved_at(&project, "sweep/runs/width=2,seed=0"), before);

    let refusal = |more: &str| failure(project.run(&format!("{SWEEP} --vary width=3 --out sweep {more}")));
    assert!(refusal("--steps 30").contains("the runs here have steps 20, not 30"));
    assert!(refusal("--set gain=2").contains("the runs here have gain 1, not 2"));
    assert!(refusal("--stride 2").contains("the runs here have reading none, not --stride 2"));
    project.write("small.disco", SPEC.replace("tanh", "gelu"));
    assert!(refusal("").contains("another text of the spec"));
    project.run(&format!("{SWEEP} --vary width=3 --out sweep --overwrite")).success();
    assert_eq!(columns(&project, "sweep/results.csv", &["width"]), ["3"]);
}

#[test]
fn a_sweep_file_joins_grids_and_a_dry_run_writes_nothing() {
    let project = with_data();
    std::fs::create_dir(project.path("sweeps")).unwrap();
    let file = "\u{feff}spec = '../small.disco'\ndata = '../burgers.h5'\nseeds = 2\n[training]\nminutes = 2\n[reading]\nresample = 16\n\
        [[vary]]\nwidth = [2, 3]\n[[vary]]\n'gain:flips' = [[1, 'none'], [2, [0]]]\n";
    project.write("sweeps/study.toml", file.replace('\n', "\r\n"));
    let plan = json(project.run("sweep sweeps/study.toml --dry-run --out sweep --json").success());
    let points = plan["points"].as_array().unwrap().iter();
    let points: Vec<_> =
        points.map(|own| format!("{} {} {} {}", own["width"], own["gain"], own["flips"], own["theta"])).collect();
    assert_eq!(points, [r#"2 1 "none" 12"#, r#"2 2 "[0]" 12"#, r#"3 1 "none" 18"#]);
    assert_eq!((&plan["runs_due"], &plan["estimated_seconds"]), (&6.into(), &720.0.into()));
    assert!(!project.path("sweep").exists());
}

#[test]
fn mistakes_are_named_before_any_work() {
    let project = with_data();
    project.write("typo.toml", "spec = 'small.disco'\n[training]\nrat = 1");
    project.write("scalar.toml", "spec = 'small.disco'\n[vary]\nwidth = 4");
    let many = (1..=101).map(|value| value.to_string()).collect::<Vec<_>>().join(",");
    let commands = [
        "small.disco burgers.h5 --vary widht=1,2",
        "small.disco burgers.h5 --vary width=1 --vary width=2",
        "small.disco burgers.h5 --vary width=1,2 --set width=3",
        "small.disco burgers.h5 --vary steps=1,2 --minutes 3",
        "small.disco burgers.h5 --vary seed=1,2",
        "small.disco burgers.h5 --shard 1/2 --overwrite",
        &format!("small.disco burgers.h5 --vary width={many} --seeds 100"),
        "small.disco",
        "typo.toml burgers.h5",
        "scalar.toml burgers.h5",
    ];
    insta::assert_snapshot!(commands.map(|words| failure(project.run(&format!("sweep {words} --out sweep")))).concat());
    assert!(!project.path("sweep").exists());
}

#[test]
fn names_stay_text_in_tables() {
    let project = with_data();
    project.write("=1+1,\"x\".disco", SPEC);
    project.write("specs.toml", "data = 'burgers.h5'\n[vary]\nspec = ['=1+1,\"x\".disco']\ngain = [-1, '-1*2']");
    project.run("sweep specs.toml --out sweep").success();
    assert_eq!(
        columns(&project, "sweep/results.csv", &["spec", "gain"]),
        ["'=1+1,\"x\".disco -1", "'=1+1,\"x\".disco '-1*2"]
    );
}

#[test]
fn all_runs_are_scored_on_the_same_frames_whenever_they_joined() {
    let project = with_data();
    project.run("train small.disco burgers.h5 --set width=3 --out base").success();
    project.run(&format!("{SWEEP} --from base --vary context=2 --out sweep")).success();
    let alone = columns(&project, "sweep/results.csv", &["persistence"]);
    project.run("sweep small.disco burgers.h5 --from base --vary context=5,99 --horizons 3 --out sweep").success();
    let rows = columns(&project, "sweep/results.csv", &["theta", "persistence", "status"]);
    assert!(
        rows[0] == rows[1]
            && rows[0].starts_with("18 0.")
            && !rows[0].contains(&alone[0])
            && rows[2].ends_with("invalid"),
        "{rows:?}"
    );
    assert!(!columns(&project, "sweep/results.csv", &["nrmse_3"])[0].is_empty());
}

#[test]
fn among_several_specs_a_broken_one_is_invalid_and_an_edited_one_is_refused() {
    let project = with_data();
    project.write("broken.disco", "operator(u) {");
    project.run(&format!("{SWEEP} --vary spec=small.disco,broken.disco --out sweep")).success();
    assert_eq!(columns(&project, "sweep/results.csv", &["status"]), ["invalid", "finished"]);
    project.write("small.disco", SPEC.replace("tanh", "gelu"));
    assert!(
        failure(project.run(&format!("{SWEEP} --vary spec=small.disco --vary width=3 --out sweep")))
            .contains("another text")
    );
}

#[test]
fn a_point_that_sets_what_the_others_leave_unset_has_a_row_of_its_own() {
    let project = with_data();
    project.write("two.toml", "spec = 'small.disco'\n[[vary]]\nwidth = [2]\n[[vary]]\nfinal_horizon = [2]");
    let plan = json(project.run("sweep two.toml burgers.h5 --dry-run --json").success());
    assert_eq!(plan["points"].as_array().unwrap().len(), 2);
}
