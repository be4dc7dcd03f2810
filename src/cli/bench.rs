//! `discoc bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde_json::json;

use super::Report;
use super::options::{Common, Shape};
use super::print::table;
use crate::backend::{Sample, Shared, zeros};
use crate::domain::Domain;
use crate::lang::Spec;
use crate::model::scaling::Units;
use crate::model::{Compiled, Example, Lowered, Model, Operator, OperatorAdjoint, Predictor, Rollout, System};
use crate::train::Recipe;
use crate::train::learner::{Batch, Learner};
use crate::{Error, Result};

/// Every job takes this many solver steps, so that timings do not depend on the random values.
const SOLVER_STEPS: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// A file, or the name of a shipped spec
    spec: PathBuf,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=65536))]
    batch: u32,
    #[arg(long, value_enum, value_delimiter = ',', default_value = "eval")]
    jobs: Vec<Job>,
    /// How long to repeat each job
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// Also time each of the operator's kernels, on one thread; with `vjp`, the backward ones too
    #[arg(long)]
    kernels: bool,
    #[command(flatten)]
    shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Job {
    /// One du/dt
    Eval,
    /// du/dt, and its gradients to u and θ
    Vjp,
    /// Context to θ
    Discover,
    /// Discover, then 32 solver steps
    Predict,
    /// Predict, the loss, all gradients and one AdamW update
    Train,
}

struct Bench {
    spec: Spec,
    domain: Domain,
    batch: usize,
    budget: Duration,
    random: ChaCha8Rng,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    let budget =
        Duration::try_from_secs_f64(args.seconds).map_err(|_| Error::Invalid("--seconds must be 0 or more".into()))?;
    let (spec, domain, random) =
        (common.spec(&args.spec)?, args.shape.domain()?, ChaCha8Rng::seed_from_u64(common.seed.unwrap_or(0)));
    let mut bench = Bench { spec, domain, batch: args.batch as usize, budget, random };
    let (mut rows, mut json) = (vec![], json!({}));
    for &job in &args.jobs {
        let (name, milliseconds) = (format!("{job:?}").to_lowercase(), bench.time(job)?);
        json[format!("{name}_ms")] = milliseconds.into();
        rows.push(vec![name, format!("{milliseconds:.3}")]);
    }
    let threads = crate::text::count(rayon::current_num_threads(), "thread");
    let mut text = format!("{} on {}, batch {}, {threads}\n", bench.spec.name(), bench.domain, args.batch);
    text += &table(&["job", ">median ms"], rows);
    if args.kernels {
        let kernels = bench.kernels(args.jobs.contains(&Job::Vjp))?;
        let row = |(name, micros, flops): &(String, f64, u64)| {
            vec![name.clone(), format!("{micros:.1}"), format!("{:.1}", *flops as f64 / micros / 1e3)]
        };
        text += &format!("\n{}", table(&["kernel", ">median µs", ">GFLOP/s"], kernels.iter().map(row)));
        json["kernels"] = kernels
            .iter()
            .map(|(name, micros, flops)| json!({"name": name, "ms": micros / 1e3, "flops": flops}))
            .collect();
    }
    Ok(Report::new(text, json))
}

fn median(times: impl Iterator<Item = Duration>) -> f64 {
    let times = times.sorted().collect_vec();
    times[times.len() / 2].as_secs_f64()
}

impl Bench {
    /// What `job` gives on each run but the first, until the time is spent.
    fn repeat<T>(&self, mut job: impl FnMut() -> Result<T>) -> Result<Vec<(Duration, T)>> {
        job()?;
        let (begun, mut runs) = (Instant::now(), vec![]);
        while runs.len() < 2 || begun.elapsed() < self.budget && runs.len() < 100_000 {
            let start = Instant::now();
            let result = job()?;
            runs.push((start.elapsed(), result));
        }
        Ok(runs)
    }

    fn milliseconds<T>(&self, mut job: impl FnMut() -> Result<T>) -> Result<f64> {
        Ok(1e3 * median(self.repeat(|| job().map(drop))?.into_iter().map(|(time, ())| time)))
    }

    fn normal(&mut self, len: usize) -> Result<Vec<f32>> {
        let mut values = zeros(len)?;
        values.fill_with(|| self.random.sample(StandardNormal));
        Ok(values)
    }

    fn operator(&mut self) -> Result<Operator> {
        let mut operator = self.spec.compile(&self.domain)?;
        for weight in operator.compiled.declared.clone() {
            operator.set_learned(&weight.name, &weight.initial_values(&mut self.random))?;
        }
        Ok(operator)
    }

    fn time(&mut self, job: Job) -> Result<f64> {
        if matches!(job, Job::Eval | Job::Vjp) {
            let (operator, u) = (self.operator()?, self.normal(self.batch * self.domain.state_len())?);
            let theta = (0..self.batch).flat_map(|_| operator.random_theta(self.random.random())).collect_vec();
            if job == Job::Eval {
                return self.milliseconds(|| operator.rate(&theta, &u));
            }
            let adjoint = OperatorAdjoint::new(self.spec.operator(&self.domain)?)?;
            return self.milliseconds(|| operator.rate_gradients(&adjoint, &theta, &u, &u));
        }
        let fields = (0..self.domain.fields).map(|field| field.to_string()).collect_vec();
        let statistics = vec![Units { offset: 0.0, scale: 1.0 }; fields.len()];
        let system = System { statistics, ..System::new("random", &self.domain.boundary, &fields) };
        let mut predictor = Predictor::new(&self.spec, &system, &self.domain.grid)?;
        predictor.operator.solver.steps = Some(SOLVER_STEPS);
        let mut model = Model::untrained(self.spec.clone(), vec![system]);
        model.initialise(&predictor, &mut self.random);
        let contexts: Vec<_> =
            (0..self.batch).map(|_| self.normal(predictor.context * self.domain.state_len())).try_collect()?;
        if job == Job::Train {
            let (recipe, future) =
                (Recipe { batch: self.batch, ..Recipe::default() }, [self.normal(self.domain.state_len())?]);
            let examples =
                contexts.iter().map(|context| Example::new(context, &future, &predictor.scaler, recipe.loss, 0));
            let batches = [Batch { task: 0, examples: examples.try_collect()? }];
            let mut learner = Learner::new(model, vec![predictor], &recipe)?;
            let diverged =
                || Error::Invalid("the loss is not finite on random values, so there is no update to time".into());
            return self.milliseconds(|| learner.step(&batches, 1e-6)?.ok_or_else(diverged));
        }
        let weights = predictor.bind(&model)?;
        match job {
            Job::Discover => self.milliseconds(|| predictor.discover(&weights, &contexts)),
            _ => self.milliseconds(|| Rollout::new(&predictor, &weights, contexts.clone(), true).advance()),
        }
    }

    /// Each kernel's name, microseconds and work.
    fn kernels(&mut self, with_gradients: bool) -> Result<Vec<(String, f64, u64)>> {
        let (operator, network, len) = (self.operator()?, self.spec.operator(&self.domain)?, self.domain.state_len());
        let (Lowered { plan, .. }, sums) =
            if with_gradients { OperatorAdjoint::lower(network)? } else { (Lowered::new(network.network)?, 0) };
        let (theta, u, program, weights) =
            (operator.random_theta(0), self.normal(len)?, Compiled::new(&plan)?.program, operator.learned()?);
        let (mut du, mut gradient, mut sums, mut workspace) =
            (zeros(len)?, zeros(len)?, zeros(sums)?, program.workspace()?);
        let runs = self.repeat(|| {
            let sample = Sample { inputs: [&u, &theta, &[0.0], &u, &[]], outputs: [&mut du, &mut gradient] };
            program.profile(sample, &mut Shared { weights: &weights, sums: &mut sums }, &mut workspace)
        })?;
        let microseconds = |index: usize| 1e6 * median(runs.iter().map(|(_, times)| times[index]));
        Ok(plan
            .kernels
            .iter()
            .enumerate()
            .map(|(index, kernel)| (kernel.name.to_string(), microseconds(index), kernel.flops))
            .collect())
    }
}
