//! `--compose`, `--dictionary` and `--refine` on `predict`, `eval` and `discover`.

mod common;

use common::{Project, failure, json, read_field};

/// Its hypernetwork is crude, and blind to the lesser of the two terms.
const SPEC: &str = "use std.spectral; param context = 8;
    operator(u) { weight(1) as speed * spectral_derivative(u, 0) + weight(1) as diffusivity * spectral_laplacian(u) }
    hypernetwork(frames) {
        let u = slice(frames, time, 1) - difference(frames) / 2;
        let both = regress(difference(frames), concat(spectral_derivative(u, 0), spectral_laplacian(u)));
        both * both ^ 8 / sum(both ^ 8, channel) + 0 * weight(1)
    }
    solver { method: rk4, steps: 2 } scaling { per: none }";
const FLOW: &str = "simulate:advection-diffusion,grid=32,frames=14";

fn trained() -> Project {
    let project = Project::new();
    project.write("crude.disco", SPEC);
    let seen = format!("{FLOW},trajectories=10,diffusivity=0,speed_x=0.1..0.2 {FLOW},trajectories=10,speed_x=0,seed=1");
    project.run(&format!("train crude.disco {seen} --steps 1 --out model")).success();
    project.run(&format!("convert {FLOW},trajectories=2,speed_x=0.5,diffusivity=3e-3,seed=2 --out both.h5")).success();
    project
}

#[test]
fn a_sum_of_known_operators_reaches_what_training_never_showed_and_is_an_operator_like_any_other() {
    let project = trained();
    let error = |options: &str| {
        let predicted = json(project.run(&format!("predict model both.h5 --steps 6 --json {options}")).success());
        predicted["nrmse"][5].as_f64().unwrap()
    };
    assert!(error("--discover-once --out once.h5") > 0.05);
    assert!(error("--compose --out cpu.h5") < 1e-3);
    assert!(error("--compose --refine 3 --out refined.h5") < 1e-3);
    assert!(error("--refine 5 --out refined.h5") < 1e-3);
    let scored = json(project.run("eval model both.h5 --compose --windows 2 --horizons 1 --json").success());
    assert!(scored["nrmse"]["1"].as_f64().unwrap() < 3e-4, "{scored}");

    project.run("discover model both.h5 --compose --out sum").success();
    let sum = json(project.run("inspect sum --json").success());
    let total = |name: &str| -> f64 {
        let parts = sum["parts"].as_array().unwrap().iter().enumerate();
        let coefficient = |part| sum["coefficients"][format!("part{part}.{name}")][0].as_f64().unwrap();
        parts.map(|(part, own)| own["weight"].as_f64().unwrap() * coefficient(part)).sum()
    };
    // In cells and frames.
    assert!((total("speed") / -0.8 - 1.0).abs() < 1e-3 && (total("diffusivity") / 0.1536 - 1.0).abs() < 1e-2, "{sum}");
    project
        .run("predict sum both.h5 --trajectories 0 --start 7 --steps 6 --device cuda-emulated --out saved.h5")
        .success();
    let [composed, saved] = ["cpu.h5", "saved.h5"].map(|name| read_field(&project.path(name), "tracer"));
    assert!(saved.iter().zip(&composed).all(|(saved, composed)| (saved - composed).abs() < 1e-5));
    project.run("export sum --out exported").success();
    assert_cmd::Command::new("make").arg("-C").arg(project.path("exported")).arg("test").assert().success();
}

#[test]
fn a_model_without_a_dictionary_takes_one_from_data() {
    let project = trained();
    let older = "model/latest.safetensors";
    assert!(failure(project.run(&format!("predict {older} both.h5 --compose --out no.h5"))).contains("--dictionary"));
    let advection = format!("--dictionary {FLOW},trajectories=4,diffusivity=0,speed_x=0.1..0.2");
    let diffusion = format!("--dictionary {FLOW},trajectories=4,speed_x=0,seed=5");
    let left = |options: &str| {
        let found = json(project.run(&format!("discover {older} both.h5 {options} --out sum --json")).success());
        found["composition"]["error"].as_f64().unwrap()
    };
    assert!(left(&format!("{advection} {diffusion}")) < 1e-3);
    assert!(left(&advection) > 0.05);

    let flattered = project.run("eval model both.h5 --dictionary ./both.h5 --windows 2 --horizons 1").success();
    assert!(String::from_utf8_lossy(&flattered.get_output().stderr).contains("flatters"));
    let still = format!("--dictionary {FLOW},trajectories=1,speed_x=0,diffusivity=0");
    assert!(failure(project.run(&format!("predict model both.h5 {still} --out no.h5"))).contains("no dictionary"));
    let backwards = format!(
        "predict model {FLOW},trajectories=1,speed_x=-0.2,diffusivity=0,seed=3 {advection} --out back.h5 --json"
    );
    let kept = json(project.run(&backwards).success());
    assert!(kept["nrmse"][0].as_f64().unwrap() < 0.1 * kept["persistence"][0].as_f64().unwrap(), "{kept}");
    let over = failure(project.run(&format!("predict model {FLOW},trajectories=1 --dictionary both.h5 --out both.h5")));
    assert!(over.contains("an input"), "{over}");
    assert!(failure(project.run("eval model both.h5 --compose --swap-theta")).contains("whole rollout"));
    assert!(failure(project.run("predict sum both.h5 --compose --out no.h5")).contains("one operator"));
}
