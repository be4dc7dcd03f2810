//! `discoc predict`.

use std::path::PathBuf;

use super::options::{Adapt, Common, DataArgs, Overwrite};
use super::settings::{Given, OfSolver, positive};
use crate::{PredictOptions, Report, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A model, `pretrained`, a discovered operator, or a spec that has no weights to learn
    model: PathBuf,
    /// Which of the model's systems the data is [default: the one whose fields it has]
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    /// The context's first frame, counted from 0
    #[arg(long, default_value_t = 0, value_name = "FRAME")]
    start: usize,
    /// Frames to predict
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    steps: u32,
    /// For an operator, or a model that reads `lead_time()`: the time between predicted frames, in the data's units [default: the data's]
    #[arg(long, value_name = "TIME", value_parser = positive)]
    time_step: Option<f64>,
    /// Discover θ from the first context only, and keep it
    #[arg(long)]
    discover_once: bool,
    /// Discover θ again for each frame, even if the spec would keep it
    #[arg(long, conflicts_with = "discover_once")]
    rediscover: bool,
    /// For a fitted equation: draw so many sets of coefficients from its errors, and write their rollouts' mean and deviation
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=10_000))]
    samples: Option<u32>,
    /// Of those draws
    #[arg(long, default_value_t = 0, requires = "samples")]
    seed: u64,
    /// The file for the predicted frames: .nc, .mat, .npy, or else HDF5 in The Well's layout
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    adapt: Adapt,
    #[command(flatten)]
    solver: Given<OfSolver>,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    let Args { system, start, time_step, discover_once, rediscover, .. } = args;
    let runtime = common.runtime_on_device()?.overwriting(args.overwrite.is_given);
    let options = PredictOptions {
        steps: args.steps as usize,
        system,
        start,
        time_step,
        discover_once,
        rediscover,
        compose: args.adapt.compose,
        dictionary: args.adapt.dictionary(&args.data)?,
        refine: args.adapt.refine as usize,
        refine_rate: args.adapt.refine_rate,
        samples: args.samples.unwrap_or(0) as usize,
        seed: args.seed,
        out: Some(args.out),
    };
    let model = args.solver.on(runtime.load_model(args.model, &common.settings)?)?;
    Ok(runtime.predict(&model, &args.data.data()?, &options)?.report)
}
