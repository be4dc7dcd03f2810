//! The model in the binary, and general models like it.

mod common;

use common::{Project, failure, json, read_field};

#[test]
fn the_pretrained_model_is_small_and_predicts_systems_that_it_never_saw() {
    assert!(include_bytes!("../models/pretrained.safetensors").len() <= 2_000_000);
    let project = Project::new();
    let data = "simulate:kuramoto-sivashinsky,trajectories=2,frames=8";
    let predicted =
        json(project.run(&format!("predict pretrained {data} --names height --out next.h5 --json")).success());
    assert!(predicted["nrmse"][0].as_f64().unwrap() < 0.05 * predicted["persistence"][0].as_f64().unwrap());
    let four = failure(project.run("predict pretrained simulate:euler,grid=8x8,trajectories=1,frames=5 --out no.h5"));
    assert!(four.contains("2D with 4 fields") && four.contains("1, 2, 3 in 2D"), "{four}");
}

#[test]
fn a_general_model_takes_its_scales_from_the_context_alone_and_lends_its_weights() {
    let project = Project::new();
    project.write(
        "small.disco",
        "param context = 2; operator(u) { pace * conv(u ^ 2, fields) } solver { method: euler, steps: 1 }
        hypernetwork(frames) { frames |> conv(2) |> mean(time, space) } head(token) { theta(token) } scaling { per: dataset }",
    );
    let seen =
        "simulate:random-1,grid=16,trajectories=4,frames=5 simulate:random-2-walls,grid=16,trajectories=4,frames=5";
    project.run(&format!("train small.disco {seen} --general true --steps 2 --out general")).success();
    let [short, long] = [3, 30].map(|frames| {
        let data = format!("simulate:advection-diffusion,grid=16,trajectories=2,frames={frames}");
        project.run(&format!("predict general {data} --start 1 --out {frames}.h5")).success();
        read_field(&project.path(&format!("{frames}.h5")), "tracer")
    });
    assert_eq!(short, long);
    // Another trajectory in other units changes nothing.
    let model = discoc::Model::load(project.path("general")).unwrap();
    let [alike, mixed] = [[1.0, 0.0], [1e3, 5e4]].map(|[scale, offset]| {
        let wave = || (0..32).map(|place| (0.4 * (place % 16) as f32 - 0.1 * (place / 16) as f32).sin());
        let values = wave().chain(wave().map(|value| scale * value + offset)).collect();
        let data = discoc::Data::array(discoc::Tensor { shape: vec![2, 2, 16], values }, "trajectory,time,x").unwrap();
        let options = discoc::PredictOptions::new(1);
        discoc::Runtime::default().predict(&model, &data.set("boundary", "periodic").unwrap(), &options).unwrap().frames
    });
    assert_eq!(alike.values[..16], mixed.values[..16]);

    let new = "simulate:diffusion-reaction,grid=16,trajectories=4,frames=5";
    let tuned = project.run(&format!("train small.disco {new} --from general --steps 1 --out tuned")).success();
    assert!(
        String::from_utf8_lossy(&tuned.get_output().stderr).contains("starts from the weights of `random-2-walls`")
    );
    let other = failure(project.run("predict tuned simulate:advection-diffusion,grid=16,trajectories=1 --out no.h5"));
    assert!(other.contains("the model has diffusion-reaction") && !other.contains("random"), "{other}");
}

#[test]
fn a_general_model_takes_the_held_sides_that_it_was_trained_with_at_any_values() {
    let project = Project::new();
    project.write(
        "small.disco",
        "use std.stencils; operator(u) { (0.1 + weight(1, 0, learned)) * laplacian(u) } solver { method: euler, steps: 1 }",
    );
    let data = "simulate:random-1-walls,grid=16,trajectories=4,frames=5";
    project
        .run(&format!("train small.disco {data} --boundary fixed=0:wall --general true --steps 1 --out general"))
        .success();
    let [cold, hot] = [0, 9].map(|value| {
        project
            .run(&format!("predict general {data} --names new --boundary fixed={value}:wall --out next.h5"))
            .success();
        read_field(&project.path("next.h5"), "new").into_raw_vec_and_offset().0
    });
    assert!(hot[0] > cold[0] + 0.5 && hot[15] == cold[15], "{hot:?} {cold:?}");
    let other = failure(project.run(&format!("predict general {data} --boundary wall:fixed=0 --out no.h5")));
    assert!(other.contains("held at a value"), "{other}");
}
