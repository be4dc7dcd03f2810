//! `discoc experiment`.

mod common;

use common::{Project, failure, json};

const SPEC: &str = "param context = 2; operator(u) { conv(u, fields, init: 0) } solver { method: euler, steps: 1 }
    hypernetwork(frames) { frames |> conv(2) |> gelu |> mean(time, space) } head(token) { theta(token, bound: 0) }";
const EXPERIMENT: &str = r#"
title = "Two <stages>"
training = { steps = 40, rate = 1e-2, windows = 8 }

[[stage]]
name = "first"
data = ["simulate:advection-diffusion,grid=16,speed_x=0.2..0.3,trajectories=10,frames=6"]
run = [{ name = "base", spec = "small.disco", map = true }]

[[stage]]
name = "second"
data = ["simulate:advection-diffusion,grid=16,speed_x=0.3..0.4,trajectories=10,frames=6,seed=1"]
horizons = [2]
training = { steps = 1 }
run = [
    { name = "tuned", spec = "small.disco", from = "first/base", published = 0.2 },
    { name = "scratch", spec = "small.disco", published = 0.1 },
]
"#;

#[test]
fn stages_build_on_each_other_are_compared_with_a_published_order_and_are_not_trained_twice() {
    let project = Project::new();
    project.write("small.disco", SPEC);
    project.write("study.toml", EXPERIMENT);
    let run = || project.run("experiment study.toml --out out --json");
    let first = json(run().success());
    let verdict = &first["stages"][1]["systems"][0]["verdict"];
    assert_eq!(verdict, "The published order holds for 0 of 1 pairs. Here scratch does not beat tuned.");
    let page = project.read("out/report.html");
    assert!(page.contains("Two &lt;stages&gt;") && page.contains("PCA of θ") && !page.contains("could not be made"));
    let log = project.read("out/first/base/metrics.jsonl");
    std::fs::remove_dir_all(project.path("out/second/tuned")).unwrap();
    assert_eq!(json(run().success()), first);
    assert_eq!(project.read("out/first/base/metrics.jsonl"), log);

    for (from, to, cause) in [
        ("steps = 40", "steps = 50", "other settings"),
        ("seed=1", "sed=1", "no coefficient `sed`"),
        ("first/base", "first/bass", "did you mean `first/base`"),
        ("\"scratch\"", "\"Tuned\"", "share the folder"),
        ("\"scratch\"", "\"..\"", "start with a dot"),
        ("steps = 1 ", "stpes = 1 ", "did you mean `steps`"),
    ] {
        project.write("study.toml", EXPERIMENT.replace(from, to));
        let message = failure(run());
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_papers_experiment_is_sound_up_to_its_missing_data() {
    let project = Project::new();
    let message =
        failure(project.run(&format!("experiment {}/examples/paper.toml --out out", env!("CARGO_MANIFEST_DIR"))));
    assert!(message.contains("pdebench/burgers"), "{message}");
}
