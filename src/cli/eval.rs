//! `discoc eval`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::options::{Adapt, Common, DataArgs, Horizons, Overwrite};
use super::settings::{Given, OfSolver, word};
use crate::{EvalOptions, Report, Result, Subset, Theta};

#[derive(clap::Args)]
pub struct Args {
    /// A model, `pretrained`, a discovered operator, or a spec that has no weights to learn
    model: PathBuf,
    /// Which trajectories to score: `test` has those that the model never saw too, and `all` those that it trained on
    #[arg(long, value_parser = word::<Subset>(), default_value = "test")]
    split: Subset,
    /// Which of the model's systems the data is [default: the one whose fields it has]
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    #[command(flatten)]
    horizons: Horizons,
    /// The most contexts of each system to roll out [default: as in training]
    #[arg(long, value_name = "N")]
    windows: Option<NonZeroUsize>,
    /// Discover θ from the first context only, and keep it
    #[arg(long)]
    discover_once: bool,
    /// Discover θ again for each frame, even if the spec would keep it
    #[arg(long, conflicts_with_all = ["discover_once", "swap_theta"])]
    rediscover: bool,
    /// Give each context the θ of another trajectory, to see how much θ matters
    #[arg(long, conflicts_with = "discover_once")]
    swap_theta: bool,
    /// Also write a page with curves, rollouts and the discovered operators
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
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
    let Args { split, system, windows, report, .. } = args;
    let theta = match (args.swap_theta, args.discover_once) {
        (true, _) => Theta::Swapped,
        (_, true) => Theta::DiscoveredOnce,
        _ if args.rediscover => Theta::Rediscovered,
        _ => Theta::AsSpecified,
    };
    let runtime = common.runtime_on_device()?.overwriting(args.overwrite.is_given);
    let options = EvalOptions {
        split,
        system,
        horizons: args.horizons.horizons,
        windows,
        theta,
        compose: args.adapt.compose,
        dictionary: args.adapt.dictionary(&args.data)?,
        refine: args.adapt.refine as usize,
        refine_rate: args.adapt.refine_rate,
        report,
    };
    let model = args.solver.on(runtime.load_model(args.model, &common.settings)?)?;
    Ok(runtime.evaluate(&model, &args.data.data()?, &options)?.report)
}
