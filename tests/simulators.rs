//! Simulators in the place of files.

mod common;

use common::{Project, failure, json, read_field};

const SPEC: &str = "operator(u) { conv(u, fields, weights: learned) } solver { method: euler, steps: 1 }";

#[test]
fn a_simulator_holds_what_simulate_would_write_and_is_read_like_it() {
    let project = Project::new();
    project
        .run("simulate heated-channel --grid 12x8 --trajectories 2 --frames 5 --set speed=0.3 --seed 4 --out file.h5")
        .success();
    let source = "simulate:heated-channel,grid=12x8,trajectories=2,frames=5,speed=0.3,seed=4";
    project.run(&format!("convert {source} --stride 2 --crop 8x6 --out direct.h5")).success();
    project.run("convert file.h5 --inputs heater --stride 2 --crop 8x6 --out copied.h5").success();
    for name in ["temperature", "heater", "flow"] {
        let [direct, copied] =
            ["direct.h5", "copied.h5"].map(|file| read_field(&project.path(file), name).mapv(f32::to_bits));
        assert_eq!(direct, copied, "{name}");
    }
    for (source, cause) in [
        ("simulate:burger", "did you mean `burgers`"),
        ("simulate:burgers,viscocity=1", "did you mean `viscosity`"),
        ("simulate:burgers,frames=0", "from 1 to"),
        ("simulate:euler,grid=8,8", "name=value"),
        ("simulate:burgers,seed=1,seed=2", "twice"),
        ("simulate:euler,trajectories=100000", "1 GB"),
    ] {
        let message = failure(project.run(&format!("inspect {source}")));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn training_draws_new_trajectories_and_resumes_with_the_same_bits() {
    let project = Project::new();
    project.write("linear.disco", SPEC);
    let source = "simulate:advection-diffusion,grid=16,trajectories=3,frames=2,reuse=1";
    let weights = |out: &str| {
        let model = discoc::Model::load(project.path(out).join("latest.safetensors")).unwrap();
        model.tensor("operator.conv@system:advection-diffusion").unwrap().clone()
    };
    // With no schedule, a longer run has the same rates.
    let train = |data: &str, options: &str| {
        project.run(&format!("train linear.disco {data} --warmup 0 --final-rate 1 {options}")).success();
    };
    train(source, "--steps 60 --out whole");
    train(source, "--steps 40 --out parts");
    train(source, "--steps 60 --out parts --resume");
    assert_eq!(weights("whole"), weights("parts"));

    project.run(&format!("convert {source} --out few.h5")).success();
    train("few.h5", "--steps 60 --out few");
    assert_ne!(weights("whole"), weights("few"));
    let scored = json(project.run(&format!("eval whole {source} --horizons 1 --json")).success());
    assert_eq!((&scored["systems"][0]["trajectories"], &scored["systems"][0]["unseen"]), (&1.into(), &0.into()));
    let other = format!("train linear.disco {} --out parts --resume", source.replace("reuse=1", "reuse=2"));
    assert!(failure(project.run(&other)).contains("other data"));
}
