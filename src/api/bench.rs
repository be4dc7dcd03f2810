//! `discoc bench`.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use itertools::{Itertools, izip};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde_json::json;

use super::{Report, Runtime};
use crate::backend::cpu::{Isa, peak_flops};
use crate::backend::{Backend, Ports, Processor, Shared, Sums};
use crate::base::domain::Domain;
use crate::base::text::table;
use crate::base::values::{Units, zeros};
use crate::config::Recipe;
use crate::graph::plan::Kernel;
use crate::graph::{Input, Output};
use crate::lang::{Network, Part, Spec};
use crate::model::job::{Job, Operands, runner};
use crate::model::{Constant, Context, Example, Model, Predictor, System, Upcoming};
use crate::solver::all_finite;
use crate::train::Ranks;
use crate::train::learner::{Batch, State, learner};
use crate::{Error, Result};

/// Every job takes this many solver steps, so that timings do not depend on the random values.
const SOLVER_STEPS: usize = 32;

/// What [`Runtime::bench`] can time.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum BenchJob {
    /// One du/dt.
    Eval,
    /// du/dt, and its gradients to u and θ.
    Vjp,
    /// Context to θ.
    Discover,
    /// Discover, then 32 solver steps.
    Predict,
    /// Predict, the loss, all gradients and one AdamW update.
    Train,
    /// One du/dt on Luminal's stock primitives and its own CUDA back end, which fuses nothing.
    #[cfg(feature = "luminal-cuda")]
    Unfused,
}

impl BenchJob {
    fn takes_whole_model(self) -> bool {
        matches!(self, BenchJob::Discover | BenchJob::Predict | BenchJob::Train)
    }

    fn has_gradients(self) -> bool {
        matches!(self, BenchJob::Vjp | BenchJob::Train)
    }
}

/// For [`Runtime::bench`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BenchOptions {
    /// The samples in each job.
    pub batch: NonZeroUsize,
    /// With none: `Eval`, or `Predict` for a spec with `next`.
    pub jobs: Vec<BenchJob>,
    /// How long to repeat each job.
    pub seconds: f64,
    /// Whether to time each kernel of the last job too, on one thread.
    pub kernels: bool,
    /// For the values.
    pub seed: u64,
}

impl Default for BenchOptions {
    fn default() -> BenchOptions {
        BenchOptions { batch: NonZeroUsize::MIN, jobs: vec![], seconds: 2.0, kernels: false, seed: 0 }
    }
}

impl Runtime<'_> {
    /// Times a spec on random values.
    pub fn bench(&self, spec: &Spec, domain: &Domain, options: &BenchOptions) -> Result<Report> {
        let budget = Duration::try_from_secs_f64(options.seconds)
            .map_err(|_| Error::Invalid("--seconds must be 0 or more".into()))?;
        let default = [if spec.is_direct() { BenchJob::Predict } else { BenchJob::Eval }];
        let jobs = if options.jobs.is_empty() { &default[..] } else { &options.jobs };
        let mut bench = Bench {
            runtime: self,
            spec: spec.with_solver_steps(SOLVER_STEPS),
            batch: options.batch.get(),
            random: ChaCha8Rng::seed_from_u64(options.seed),
            domain,
            budget,
        };
        let peak = matches!(self.device.0, Processor::Cpu(_)).then(|| peak_flops(Isa::chosen()?)).transpose()?;
        let mut json = json!({"peak_gflops": peak.map(|peak| peak / 1e9)});
        let mut rows = vec![];
        for &job in jobs {
            let milliseconds =
                if job.takes_whole_model() { bench.time_model(job)? } else { bench.time_operator(job)? };
            let rate = bench.flops(job)? / milliseconds * 1e3;
            let share = peak.map(|peak| rate / peak);
            json[format!("{job}_ms")] = milliseconds.into();
            json[format!("{job}_gflops")] = (rate / 1e9).into();
            json[format!("{job}_share_of_peak")] = share.into();
            let share = share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
            rows.push(vec![job.to_string(), format!("{milliseconds:.3}"), format!("{:.1}", rate / 1e9), share]);
        }
        json["device"] = self.device.to_string().into();
        let mut text = format!("{} on {domain}, batch {}, {}\n", spec.name(), options.batch, self.device);
        text += &table(&["job", ">median ms", ">GFLOP/s", ">of peak"], rows);
        if let Some(&job) = jobs.last().filter(|_| options.kernels) {
            let kernels = bench.time_kernels(job)?;
            let row = |KernelTime { name, ms, flops }: &KernelTime| {
                vec![name.clone(), format!("{:.1}", 1e3 * ms), format!("{:.1}", *flops as f64 / ms / 1e6)]
            };
            text += &format!("\n{}", table(&["kernel", ">median µs", ">GFLOP/s"], kernels.iter().map(row)));
            json["kernels"] = json!(kernels);
        }
        Ok(Report::new(text, json))
    }
}

struct Bench<'a, 'r> {
    runtime: &'a Runtime<'r>,
    spec: Spec,
    domain: &'a Domain,
    batch: usize,
    budget: Duration,
    random: ChaCha8Rng,
}

#[derive(serde::Serialize)]
struct KernelTime {
    name: String,
    ms: f64,
    flops: u64,
}

fn median_milliseconds(times: impl Iterator<Item = Duration>) -> f64 {
    let times = times.sorted().collect_vec();
    1e3 * times[times.len() / 2].as_secs_f64()
}

impl Bench<'_, '_> {
    /// What `job` gives on each run but the first, until the time is spent.
    fn repeat<T>(&self, mut job: impl FnMut() -> Result<T>) -> Result<Vec<(Duration, T)>> {
        job()?;
        let began = Instant::now();
        let mut runs = vec![];
        while runs.len() < 2 || began.elapsed() < self.budget && runs.len() < 100_000 {
            let start = Instant::now();
            let result = job()?;
            runs.push((start.elapsed(), result));
        }
        Ok(runs)
    }

    fn milliseconds<T>(&self, mut job: impl FnMut() -> Result<T>) -> Result<f64> {
        let runs = self.repeat(|| job().and_then(|_| self.runtime.device.synchronise()))?;
        Ok(median_milliseconds(runs.into_iter().map(|(time, ())| time)))
    }

    fn normal(&mut self, len: usize) -> Result<Vec<f32>> {
        let mut values = zeros(len)?;
        values.fill_with(|| self.random.sample(StandardNormal));
        Ok(values)
    }

    fn normal_batch(&mut self, len: usize) -> Result<Vec<Vec<f32>>> {
        (0..self.batch).map(|_| self.normal(len)).collect()
    }

    fn time_operator(&mut self, job: BenchJob) -> Result<f64> {
        let operator = self.spec.operator(self.domain)?;
        let thetas = (0..self.batch).map(|_| operator.layout.random_theta(self.random.random())).collect_vec();
        let learned =
            operator.network.weights.iter().map(|weight| weight.initial_values(&mut self.random)).collect_vec();
        let learned = learned.iter().map(Vec::as_slice).collect_vec();
        let states = self.normal_batch(operator.network.output().len())?;
        let constants = self.normal_batch(self.domain.constants_len())?;
        let samples = izip!(&states, &thetas, &constants).map(|(state, theta, constants)| Operands {
            state,
            theta,
            constants,
            cotangent: state,
            forcing: &[],
        });
        let samples = samples.collect_vec();
        let runner = runner(&self.runtime.device, &self.spec, self.domain)?;
        #[cfg(feature = "luminal-cuda")]
        if job == BenchJob::Unfused {
            let mut unfused = super::unfused::Unfused::new(&self.runtime.device, operator, &samples, &learned)?;
            let distance = unfused.distance_from(&runner.run(Job::Rate, &samples, &learned)?.values);
            self.runtime.notice(format!("the fused du/dt differs from the unfused by {distance:.1e}"));
            return self.milliseconds(|| Ok(unfused.run()));
        }
        let mut prepared =
            runner.prepare(if job.has_gradients() { Job::RateGradients } else { Job::Rate }, &samples, &learned)?;
        self.milliseconds(|| prepared.run())
    }

    fn time_model(&mut self, job: BenchJob) -> Result<f64> {
        let device = &self.runtime.device;
        let fields = (0..self.domain.fields).map(|field| field.to_string()).collect_vec();
        let statistics = vec![Units::PHYSICAL; fields.len()];
        let constants =
            (0..self.domain.constants).map(|index| Constant { name: index.to_string(), scale: 1.0 }).collect();
        let system = System { statistics, constants, ..System::new("random", &self.domain.boundary, &fields) };
        let predictor = Predictor::new(device, &self.spec, &system, self.domain.clone())?;
        let mut model = Model::untrained(self.spec.clone(), vec![system]);
        model.initialise(&predictor, &mut self.random);
        let frames = self.normal_batch(predictor.context * self.domain.state_len())?;
        let constants = self.normal_batch(self.domain.constants_len())?;
        let contexts =
            izip!(frames, constants).map(|(frames, constants)| Context::even(frames, constants, predictor.context));
        let contexts = contexts.collect_vec();
        let upcoming = vec![Upcoming::default(); contexts.len()];
        if job == BenchJob::Train {
            let recipe = Recipe { batch: self.batch, ..Recipe::default() };
            let future = [(self.normal(self.domain.state_len())?, Upcoming::default())];
            let examples =
                contexts.iter().map(|context| Example::new(context, &future, &predictor.scaler, recipe.loss, 0));
            let batches = [Batch { task: 0, examples: examples.try_collect()? }];
            let mut learner = learner(device, State::new(model, vec![predictor], &recipe)?, &recipe, &Ranks::alone())?;
            let diverged =
                || Error::Invalid("the loss is not finite on random values, so there is no update to time".into());
            return self.milliseconds(|| learner.step(&batches, 1e-6, &Ranks::alone())?.ok_or_else(diverged));
        }
        let mut rollout = predictor.rollout(&model)?;
        self.milliseconds(|| {
            if job == BenchJob::Discover && !predictor.architecture.is_direct() {
                return rollout.discover(&contexts).map(drop);
            }
            rollout.start(contexts.clone(), None);
            all_finite(rollout.advance(&upcoming)?.1).map(drop)
        })
    }

    /// The networks that a job runs, the operator first.
    fn networks(&self, job: BenchJob) -> Result<Vec<(Part, Network)>> {
        match job.takes_whole_model() {
            true => Ok(self.spec.networks(self.domain)?.into_parts()),
            false => Ok(vec![(Part::Operator, self.spec.operator(self.domain)?.network)]),
        }
    }

    /// The multiplications and additions in a job's products, as the layers define them, without any recomputation.
    fn flops(&self, job: BenchJob) -> Result<f64> {
        let mut total = 0.0;
        for (part, network) in self.networks(job)? {
            let calls = match (part, job) {
                (Part::Operator, BenchJob::Discover) => 0,
                (Part::Operator, BenchJob::Predict | BenchJob::Train) => {
                    SOLVER_STEPS * self.spec.operator(self.domain)?.settings.solver.method.calls()
                }
                _ => 1,
            };
            total += (self.batch * calls) as f64 * network.lower(None)?.plan.flops() as f64;
        }
        // Each product has two gradients.
        Ok(total * if job.has_gradients() { 3.0 } else { 1.0 })
    }

    /// Of the network that reads the frames, if the job has one, and else of the operator.
    fn time_kernels(&mut self, job: BenchJob) -> Result<Vec<KernelTime>> {
        let Processor::Cpu(cpu) = &self.runtime.device.0 else {
            return Err(Error::Invalid(
                "--kernels times the CPU's kernels; on a GPU, run this under Nsight Systems".into(),
            ));
        };
        let mut networks = self.networks(job)?;
        let (part, network) =
            networks.swap_remove(networks.iter().position(|(part, _)| *part == Part::Hypernetwork).unwrap_or(0));
        let (frames, theta) = match part {
            Part::Operator => (1, self.spec.operator(self.domain)?.layout.random_theta(self.random.random())),
            _ => (self.spec.networks(self.domain)?.context, vec![]),
        };
        let weights = network.weights.iter().map(|weight| weight.initial_values(&mut self.random).into()).collect_vec();
        let argument = self.normal(frames * self.domain.state_len())?;
        let constants = self.normal(self.domain.constants_len())?;
        let cotangent = self.normal(network.output().len())?;
        let mut result = zeros(cotangent.len())?;
        let mut gradient = zeros(argument.len())?;
        let mut sums = zeros(network.sums_len(theta.len()))?;
        let gradients = network.all_gradients((part == Part::Operator).then_some(Input::State), theta.len());
        let plan = network.lower(job.has_gradients().then_some(gradients))?.plan;
        let program = cpu.compile(&plan, Sums::OfEachSample)?;
        let mut workspace = cpu.workspace(&program, 1)?;
        let runs = self.repeat(|| {
            let ports = Ports::new(part.argument(), &argument[..])
                .reading(Input::Theta, &theta[..])
                .reading(Input::Time, &[0.0][..])
                .reading(Input::Constants, &constants[..])
                .reading(Input::Cotangent, &cotangent[..])
                .writing(Output::Result, &mut result[..])
                .writing(Output::Gradient, &mut gradient[..]);
            program
                .profile(&mut [ports.within(&mut workspace)], Shared { weights: &weights, sums: Some(&mut sums[..]) })
        })?;
        let time = |(index, kernel): (usize, &Kernel)| KernelTime {
            name: kernel.name.to_string(),
            ms: median_milliseconds(runs.iter().map(|(_, times)| times[index])),
            flops: kernel.flops,
        };
        Ok(plan.kernels.iter().enumerate().map(time).collect())
    }
}
