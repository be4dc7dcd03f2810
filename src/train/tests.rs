use itertools::{Itertools, izip};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::Ranks;
use super::learner::{Batch, State, learner};
use super::optimizer::{Optimizer, StepSize};
use crate::Boundary;
use crate::backend::cpu::Cpu;
use crate::backend::{Backend, Device, Processor, on_device};
use crate::config::Recipe;
use crate::graph::weights::{Depends, Init, Owner, Weight};
use crate::model::assessment::Assessment;
use crate::model::backprop::Backprop;
use crate::model::loss::{LossFunction, totals};
use crate::model::{Conditioning, Constant, Context, Example, Model, Predictor, Sample, System, Upcoming};
use crate::testing::{assert_close, assert_gradient, devices, domain, noise, spec};

fn recipe(settings: &[(&str, &str)]) -> Recipe {
    let mut recipe = Recipe::default();
    recipe.set(&settings.iter().map(|(key, text)| (*key, text.to_string())).collect_vec()).unwrap();
    recipe
}

/// A matrix and a vector that start at 1, after updates by the gradients `slopes`. A third tensor between them is not used.
fn optimised<B: Backend>(backend: &B, recipe: &Recipe, slopes: &[f32]) -> [f32; 2] {
    let declared = [("matrix", vec![1, 1]), ("unused", vec![5000]), ("vector", vec![1])].map(|(name, shape)| {
        let owner = Owner::Systems(Depends::Nothing);
        (name.to_owned(), Weight { name: name.into(), shape, owner, init: Init::All(1.0), learned: true })
    });
    let mut weights =
        declared.iter().map(|(key, weight)| (key.clone(), backend.adopt(vec![1.0; weight.len()]).unwrap())).collect();
    let mut optimizer = Optimizer::new(recipe, declared.iter()).unwrap();
    let mut moments = optimizer.moments.drain(..).map(|moment| backend.adopt(moment).unwrap()).collect_vec();
    for slope in slopes {
        let mut gradient = backend.adopt(vec![2.0 * slope; 5002]).unwrap();
        let size = StepSize { rate: 0.1, scale: 0.5 };
        optimizer.update(backend, size, &mut weights, |key| key != "unused", &mut gradient, &mut moments).unwrap();
        assert_eq!(backend.release(gradient).unwrap().iter().positions(|left| *left == 0.0).collect_vec(), [0, 5001]);
    }
    assert_eq!(backend.download(&weights["unused"]).unwrap()[..], [1.0; 5000]);
    ["matrix", "vector"].map(|key| backend.download(&weights[key]).unwrap()[0])
}

fn assert_optimises(settings: &[(&str, &str)], slopes: &[f32], want: [f32; 2]) {
    for device in devices() {
        assert_close(&on_device!(device, |backend| optimised(backend, &recipe(settings), slopes)), &want, 1e-6);
    }
}

#[test]
fn adamw_matches_pytorch_and_decays_only_matrices() {
    // torch.optim.AdamW(lr=0.1), with weight_decay 0.5 and 0.
    assert_optimises(&[("weight_decay", "0.5")], &[1.0, -2.0, 0.5, 3.0, 0.1], [0.663_871_4, 0.876_124_9]);
}

#[test]
fn adan_follows_its_algorithm() {
    // Worked from gradients 1 and 3: the means of the gradient, its change, and the square of 3 + 0.92 * 2.
    let mean = (0.98 * 0.02 + 0.02 * 3.0) / (1.0 - 0.98f32.powi(2));
    let change = 0.08 * 2.0 / (1.0 - 0.92f32.powi(2));
    let square = (0.99 * 0.01 + 0.01 * 4.84f32.powi(2)) / (1.0 - 0.99f32.powi(2));
    let second = 0.1 * (mean + 0.92 * change) / square.sqrt();
    assert_optimises(
        &[("optimizer", "adan"), ("weight_decay", "0.5")],
        &[1.0, 3.0],
        [(0.9 / 1.05 - second) / 1.05, 0.9 - second],
    );
}

#[test]
fn the_rate_warms_up_and_falls_along_a_cosine() {
    let recipe = recipe(&[("rate", "2"), ("warmup", "0.2"), ("final_rate", "0.1")]);
    assert_close(
        &[0.0, 0.1, 0.2, 0.6, 1.0].map(|progress| recipe.rate_at(progress) as f32),
        &[0.02, 1.01, 2.0, 1.1, 0.2],
        1e-6,
    );
}

/// A model's loss as a function of all its learned weights, end to end.
pub struct Objective<'a> {
    model: Model,
    predictor: &'a Predictor,
    optimizer: Optimizer,
    backprop: Backprop<Cpu>,
}

impl<'a> Objective<'a> {
    pub fn new(model: Model, predictor: &'a Predictor, recipe: &Recipe) -> Objective<'a> {
        let optimizer = Optimizer::new(recipe, predictor.all_declared()).unwrap();
        let offsets = predictor.declared.try_map(|(key, _)| Ok(optimizer.offset(key))).unwrap();
        let backprop = Backprop::new(&Cpu::default(), &model.spec, &predictor.domain, &offsets, recipe).unwrap();
        Objective { model, predictor, optimizer, backprop }
    }

    pub fn weights(&self) -> Vec<f32> {
        self.optimizer.slots.iter().flat_map(|slot| self.model.weights[&slot.key].values.clone()).collect()
    }

    /// With the gradient.
    pub fn at(&mut self, flat: &[f32], samples: &[Sample]) -> (Vec<Assessment>, Vec<f32>) {
        for slot in &self.optimizer.slots {
            self.model.weights.get_mut(&slot.key).unwrap().values.copy_from_slice(&flat[slot.range.clone()]);
        }
        let weights = self.predictor.weights_of(&self.model).unwrap().try_map(|&values| Ok(values.into())).unwrap();
        let mut gradient = vec![0.0; flat.len()];
        (
            self.backprop.accumulate(&Cpu::default(), &weights, samples, Some(&mut gradient), None).unwrap()().unwrap(),
            gradient,
        )
    }
}

const WHOLE_MODEL: &str = "
    param context = 3;
    block residual(x) { x + drop_path(x |> conv(4) |> tanh, 0.4) }
    operator(u) { u |> with_constants |> conv(3) |> tanh |> conv(fields, weights: learned) }
    hypernetwork(frames) { frames |> embed_fields(4) |> with_constants |> linear(4) |> repeat 3 { residual } |> mean(time, space) }
    head(token) { token |> linear(5) |> gelu |> theta }
    solver { method: heun, steps: 2 }";

#[test]
fn finite_differences_confirm_the_gradient_of_the_whole_loss() {
    let spec = spec(WHOLE_MODEL);
    let system = System::new("test", &[Boundary::Wall], &["a".into(), "b".into()]);
    let system = System { constants: vec![Constant { name: "depth".into(), scale: 1.0 }], ..system };
    for settings in [&[("loss", "nrmse"), ("recompute", "true")][..], &[("loss", "variance")]] {
        let recipe = recipe(settings);
        let predictor = Predictor::new(&Device::default(), &spec, &system, system.domain(&[20]).unwrap()).unwrap();
        let mut model = Model::untrained(spec.clone(), vec![system.clone()]);
        model.initialise(&predictor, &mut ChaCha8Rng::seed_from_u64(0));
        let example = |seed| {
            Example::new(
                &Context::even(noise(120, seed), noise(20, seed + 30), 3),
                &[10, 20].map(|other| (noise(40, seed + other), Upcoming::default())),
                &predictor.scaler,
                recipe.loss,
                seed,
            )
            .unwrap()
        };
        let examples = [1, 2, 3].map(example);
        let samples = examples.each_ref().map(|example| example.given(Conditioning::Frames(&example.context.frames)));
        let mut objective = Objective::new(model, &predictor, &recipe);
        let flat = objective.weights();
        let gradient = objective.at(&flat, &samples).1;
        assert_gradient(settings[0].1, &flat, &gradient, 5e-3, |flat| {
            objective.at(flat, &samples).0.iter().map(|own| own.loss).sum()
        });
    }
}

#[test]
fn the_losses_are_the_scores_that_they_are_named_after() {
    let system = System::new("test", &[Boundary::Wall], &["a".into(), "still".into()]);
    let spec = spec("param context = 1; operator(u) { weight(1, weights: learned) * u } scaling { per: sample }");
    let scaler = Predictor::new(&Device::default(), &spec, &system, system.domain(&[4]).unwrap()).unwrap().scaler;
    let truth = [1.0, 2.0, 3.0, 6.0, 0.0, 0.0, 0.0, 0.0];
    let last = [1.5, 2.0, 2.0, 6.0, 0.01, 0.0, 0.0, 0.0];
    for (name, first_field) in [("nrmse", 0.158_113_88), ("variance", 0.5 * 0.258_774_58f64.powi(2))] {
        let loss = recipe(&[("loss", name)]).loss;
        let example = Example::new(
            &Context::even(last.into(), vec![], 1),
            &[(truth.into(), Upcoming::default())],
            &scaler,
            loss,
            0,
        )
        .unwrap();
        let cpu = Cpu::default();
        let function = LossFunction::new(&cpu, loss, &domain(&[4], 2, "w")).unwrap();
        let targets = [&example.targets[0]];
        let errors = function.seed(&cpu, &example.start, &targets, &mut [0.0; 8]).unwrap();
        let still_field =
            2.0 * totals(&cpu, &errors, std::slice::from_ref(&targets[0].weights)).unwrap()[0] - first_field;
        assert!(still_field > 0.0 && still_field < 0.02 * first_field, "{name}: the constant field adds {still_field}");
    }
}

#[test]
fn slices_of_theta_start_where_the_spec_says() {
    for bound in [0, 2] {
        let spec = spec(&format!(
            "param context = 2;
            operator(u) {{ weight(1, init: 1.5) * (u |> conv(2) |> conv(1, bias: true, init: 0)) }}
            hypernetwork(frames) {{ mean(frames, time, space) }} head(token) {{ theta(token, bound: {bound}) }}"
        ));
        let system = System::new("test", &[Boundary::Wall], &["a".into()]);
        let predictor = Predictor::new(&Device::default(), &spec, &system, system.domain(&[8]).unwrap()).unwrap();
        let mut model = Model::untrained(spec, vec![system]);
        model.initialise(&predictor, &mut ChaCha8Rng::seed_from_u64(0));
        let mut rollout = predictor.rollout(&model).unwrap();
        let theta = rollout.discover(&[Context::even(noise(16, 1), vec![], 2)]).and_then(|_| rollout.thetas()).unwrap();
        assert_close(&theta[..1], &[1.5], 1e-6);
        assert!(izip!(1.., &theta[1..]).all(|(index, value)| (*value == 0.0) == (index > 6)), "{theta:?}");
    }
}

#[test]
fn systems_that_train_in_turn_share_their_workspaces() {
    let spec = spec(WHOLE_MODEL);
    let system = System::new("test", &[Boundary::Wall], &["a".into(), "b".into()]);
    let recipe = Recipe { batch: 1, ..Recipe::default() };
    let memory = |device: Device, grids: &[usize]| {
        let predictor = |&cells| Predictor::new(&device, &spec, &system, system.domain(&[cells]).unwrap()).unwrap();
        let predictors = grids.iter().map(predictor).collect_vec();
        let mut model = Model::untrained(spec.clone(), vec![system.clone()]);
        model.initialise(&predictors[0], &mut ChaCha8Rng::seed_from_u64(0));
        let batch = |(task, cells): (usize, &usize)| {
            let example = Example::new(
                &Context::even(noise(6 * cells, 0), vec![], 3),
                &[(noise(2 * cells, 1), Upcoming::default())],
                &predictors[task].scaler,
                recipe.loss,
                0,
            );
            Batch { task, examples: vec![example.unwrap()] }
        };
        let batches = grids.iter().enumerate().map(batch).collect_vec();
        let mut learner =
            learner(&device, State::new(model, predictors, &recipe).unwrap(), &recipe, &Ranks::alone()).unwrap();
        (0..2).for_each(|_| assert!(learner.step(&batches, 1e-3, &Ranks::alone()).unwrap().is_some()));
        match &device.0 {
            Processor::Cpu(cpu) => cpu.workspaces.idle_size(),
            Processor::Cuda(gpu) => gpu.workspaces.idle_size(),
        }
    };
    for (together, alone) in izip!(devices(), devices()) {
        let [together, alone] = [memory(together, &[400, 512]), memory(alone, &[512])];
        assert!(alone > 0 && 10 * together < 11 * alone, "{together} against {alone} for the larger alone");
    }
}
