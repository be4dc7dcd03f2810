//! Every shipped spec: its layout at full size and, at a small size, its learning and its gradients.

use std::path::Path;

use std::time::Instant;

use itertools::Itertools;

use super::tests::Objective;
use super::{Existing, Ranks, Request, Summary, train};
use crate::Spec;
use crate::backend::Device;
use crate::backend::cpu::Cpu;
use crate::base::text::grouped;
use crate::config::Reading;
use crate::config::{Flags, Loss, Recipe};
use crate::data::corpus::{self, Set};
use crate::data::simulate::{self, Simulation};
use crate::lang::SHIPPED;
use crate::model::fitting::Fitter;
use crate::model::{Conditioning, Context, Example, Model, Predictor, Upcoming};
use crate::study::evaluate::{Evaluation, Subset};
use crate::study::{matching, recovery};
use crate::testing::{assert_close, assert_gradient, devices, domain, noise, spec};

#[test]
fn layouts() {
    for (name, _) in SHIPPED {
        let networks = Spec::shipped(name).unwrap().networks(&domain(&[128, 128], 2, "w")).unwrap();
        let slices = networks.layout.0.iter();
        let mut lines = slices.map(|slice| format!("θ {} {:?}", slice.name, slice.shape)).collect_vec();
        for (part, network) in networks.into_parts() {
            let weights = network.weights.iter().filter(|weight| weight.learned);
            let layers = weights.chunk_by(|weight| weight.name.split(['.', ':']).next().unwrap_or_default().to_owned());
            lines.push(format!("{}: {}", part.name(), grouped(network.learned())));
            lines.extend(
                layers
                    .into_iter()
                    .map(|(layer, own)| format!("  {layer} {}", grouped(own.map(|own| own.len()).sum::<usize>()))),
            );
        }
        insta::assert_snapshot!(name, lines.join("\n"));
    }
}

#[test]
fn the_baselines_are_within_a_tenth_of_the_papers_sizes() {
    for (name, paper) in [("unet", 17e6), ("fno", 19e6), ("mpp", 158e6), ("geps", 4e5)] {
        let networks = Spec::shipped(name).unwrap().networks(&domain(&[128, 128], 2, "w")).unwrap();
        let learned: usize = networks.into_parts().iter().map(|(_, network)| network.learned()).sum();
        assert!((learned as f64 / paper - 1.0).abs() < 0.1, "{name} has {learned}");
    }
}

#[test]
fn poseidon_has_its_authors_sizes() {
    for (size, theirs) in [("T", 20_774_444), ("B", 157_729_988)] {
        let networks =
            Spec::shipped("poseidon").unwrap().set("size", size).unwrap().networks(&domain(&[128, 128], 4, "p"));
        assert_eq!(networks.unwrap().into_parts()[0].1.learned(), theirs);
    }
}

fn simulated(name: &str, folder: &Path) -> Vec<Set> {
    let request = simulate::Request { name, grid: Some(&[32]), trajectories: 40, frames: 10, settings: &[], seed: 0 };
    Simulation::new(&request)
        .unwrap()
        .write(&folder.join("data.h5"), crate::base::outputs::Guard::QUIET, drop)
        .unwrap();
    corpus::open(&[folder.join("data.h5")], &Reading::default(), crate::data::Guide::None).unwrap()
}

fn trained(device: &Device, spec: Spec, sets: &[Set], settings: &[(&str, &str)], out: &Path) -> Summary {
    let mut flags = Flags::default();
    [("accumulate", "1"), ("loss", "nrmse"), ("windows", "16")]
        .iter()
        .chain(settings)
        .for_each(|(key, text)| flags.set(key, text));
    let ranks = &Ranks::alone();
    let reading = &Reading::default();
    let stop = &|| false;
    let existing = Existing::Overwrite;
    let began = Instant::now();
    let request = Request {
        guard: crate::base::outputs::Guard::QUIET,
        splits_in_time: true,
        device,
        ranks,
        spec,
        sets,
        flags: &flags,
        reading,
        seed: None,
        from: None,
        out,
        existing,
        began,
        stop,
    };
    train(&request, &mut drop).unwrap().unwrap()
}

/// At trained weights, where no layer is all zeros. With a code, that is held fixed, and has its own gradient checked.
fn confirm_gradients(model: Model, set: &Set) {
    let system = model.systems[0].clone();
    let predictor =
        Predictor::new(&Device::default(), &model.spec, &system, system.domain_in(&set.files[0]).unwrap()).unwrap();
    let recipe = Recipe { loss: Loss::Variance, ..Recipe::default() };
    let data = &set.files[0];
    let constants = data.constants(0, &system.find_constants(set.description()).unwrap()).unwrap();
    let context = Context::even(data.read(0, 0..predictor.context, &[0]).unwrap(), constants, predictor.context);
    let example =
        Example::new(&context, &[(noise(32, 1), Default::default())], &predictor.scaler, recipe.loss, 0).unwrap();
    let code = predictor.architecture.code().map(|code| {
        let cpu = Cpu::default();
        let weights = predictor.weights_of(&model).unwrap().try_map(|&values| Ok(values.into())).unwrap();
        let fitter = Fitter::new(&cpu, &model.spec, &predictor.domain).unwrap();
        fitter.fit(&cpu, &weights, code, vec![&example.context]).unwrap().remove(0)
    });
    let sample =
        [example.given(code.as_deref().map_or(Conditioning::Frames(&example.context.frames), Conditioning::Code))];
    let mut objective = Objective::new(model, &predictor, &recipe);
    let flat = objective.weights();
    let (assessed, gradient) = objective.at(&flat, &sample);
    assert_gradient("weights", &flat, &gradient, 3e-3, |flat| objective.at(flat, &sample).0[0].loss);
    if let Some(code) = &code {
        assert_gradient("code", code, assessed[0].gradient.as_ref().unwrap(), 5e-2, |code| {
            objective.at(&flat, &[example.given(Conditioning::Code(code))]).0[0].loss
        });
    }
}

/// Trains `name` on a simulated system in 1D, and gives `inspect` its evaluation.
fn learns(name: &str, parameters: &str, system: &str, inspect: impl FnOnce(&Evaluation)) {
    let given = parameters.split_whitespace().filter_map(|given| given.split_once('='));
    let spec = given.fold(Spec::shipped(name).unwrap(), |spec, (name, value)| spec.set(name, value).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let sets = simulated(system, folder.path());
    let out = folder.path().join("run");
    let summary = trained(
        &Device::default(),
        spec,
        &sets,
        &[("steps", "600"), ("rate", "5e-3"), ("flips", "all"), ("shifts", "all")],
        &out,
    );
    let [nrmse, persistence] = [summary.systems[0].nrmse, summary.systems[0].persistence].map(Option::unwrap);
    assert!(nrmse < 0.7 * persistence, "{nrmse} against {persistence} for the last frame");
    let model = Model::load(&out).unwrap();
    let matched = matching::find(&model, None, &sets[0]).unwrap();
    inspect(&Evaluation::new(&Device::default(), &model, &matched, &sets[0], &[Subset::Test], None).unwrap());
    confirm_gradients(model.clone(), &sets[0]);
}

macro_rules! each_learns {
    ($($name:ident: $parameters:literal on $system:literal;)*) => {$(
        #[test]
        fn $name() {
            learns(stringify!($name), $parameters, $system, |_| {});
        }
    )*};
}

each_learns! {
    unet: "width=8 depth=1 context=2" on "advection-diffusion";
    fno: "width=8 blocks=1 context=2" on "advection-diffusion";
    mpp: "dim=96 blocks=0 patch=4 context=1" on "burgers";
    poseidon: "dim=8 blocks=2 heads=1 depth=0 patch=2 window=4 bias_width=4 reach=2 residual=true" on "burgers";
    geps: "depth=0 max_steps=1 context=2 fit_steps=2" on "advection-diffusion";
    lowrank: "depth=0 max_steps=1 context=2 dim=48 blocks=0 patch=4 hidden=8" on "burgers";
    mini: "depth=0 dim=48 context=2" on "advection-diffusion";
    spectral: "" on "advection-diffusion";
    flux: "" on "advection-diffusion";
    forced: "" on "heated-plate";
}

#[test]
fn physics_learns_and_recovers_the_coefficients_in_physical_units() {
    learns("physics", "", "advection-diffusion", |evaluation| {
        let recovered = recovery::recovered(evaluation).unwrap();
        assert_eq!(recovered.iter().map(|own| &*own.name).collect_vec(), ["speed_x", "diffusivity"]);
        assert!(recovered.iter().all(|own| own.worst_relative_error < 0.05), "{}", serde_json::json!(recovered));
    });
}

#[test]
fn direct_maps_and_codes_train_alike_on_both_back_ends() {
    let folder = tempfile::tempdir().unwrap();
    let sets = simulated("advection-diffusion", folder.path());
    for text in [
        "param context = 2; next(frames) { frames |> frames_as_channels |> conv(fields) }",
        "param context = 1; next(frame) { frame + lead_time() * conv(frame, fields) } training { max_lead: 3 }",
        "param context = 3; operator(u) { u |> conv(3) |> conv(fields, 1, weights: learned) } solver { method: euler, steps: 1 }
         code { size: 2, steps: 2 } head(code) { theta(code, bound: 0, low_rank: true) }",
    ] {
        let settings = [("steps", "3"), ("batch", "2"), ("horizon", "2"), ("rate", "0.05"), ("windows", "2")];
        let [cpu, cuda] = devices().map(|device| trained(&device, spec(text), &sets, &settings, &folder.path().join("run")).test_nrmse.unwrap());
        assert!((cpu - cuda).abs() < 1e-5 * cpu, "{cpu} against {cuda}");
    }
}

/// The two frames of the context give a rate, and only pairs that lie further apart can show what to multiply it by.
#[test]
fn all_pairs_teach_a_lead_time_that_predictions_follow() {
    let folder = tempfile::tempdir().unwrap();
    let slow = "simulate:advection-diffusion,grid=32,frames=8,trajectories=20,diffusivity=1e-6,speed_x=0.01";
    let sets = corpus::open(&[slow.into()], &Reading::default(), crate::data::Guide::None).unwrap();
    let text = "param context = 2;
        next(frames) { last_frame(frames) + (weight(1, 1) + weight(1, 0) * lead_time()) * difference(frames) }";
    let settings = [("steps", "200"), ("rate", "0.1"), ("max_lead", "3"), ("horizon", "1")];
    trained(&Device::default(), spec(text), &sets, &settings, folder.path());
    let model = Model::load(folder.path()).unwrap();
    let data = &sets[0].files[0];
    let frame = |index: usize| data.read(0, index..index + 1, &[0]).unwrap();
    let change = |later: &[f32]| later.iter().zip(frame(1)).map(|(later, last)| later - last).collect_vec();
    for device in devices() {
        let predictor = Predictor::on(&device, &model, &model.systems[0], data).unwrap();
        let mut rollout = predictor.rollout(&model).unwrap();
        rollout.start(vec![Context::even([frame(0), frame(1)].concat(), vec![], 2); 2], None);
        let upcoming = [1.0, 3.0].map(|interval| Upcoming { interval, inputs: vec![] });
        for (predicted, truth) in rollout.advance(&upcoming).unwrap().0.iter().zip([frame(2), frame(4)]) {
            assert_close(&change(predicted), &change(&truth), 0.1);
        }
    }
}
