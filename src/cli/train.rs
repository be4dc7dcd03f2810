//! `discoc train`.

use std::path::PathBuf;
use std::time::Duration;

use super::options::{Common, DataArgs};
use super::print;
use super::settings::{Given, OfTraining};
use super::terminal::Terminal;
use crate::{Error, Ranks, Report, Result, Runtime, TrainOptions, Trained};

#[derive(clap::Args)]
pub struct Args {
    /// A file, or the name of a shipped spec
    spec: PathBuf,
    /// The folder for the best and the latest model, and the metrics
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    /// Start from this model's weights, such as those of `pretrained`
    #[arg(long, value_name = "MODEL")]
    from: Option<PathBuf>,
    /// Continue the run in --out
    #[arg(long)]
    resume: bool,
    /// Replace the run in --out, and keep no backup of other files that are in the way
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,
    /// Also write a page with curves, rollouts and the discovered operators
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Under mpirun or srun, end the job if a rank waits this long for the others
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, value_parser = clap::value_parser!(u32).range(1..))]
    rank_timeout: u32,
    #[command(flatten)]
    flags: Given<OfTraining>,
    #[command(flatten)]
    data: DataArgs,
}

/// Only the first rank has a report.
pub fn run(args: Args, common: &Common) -> Result<Option<Report>> {
    let ranks = Ranks::join(Duration::from_secs(args.rank_timeout.into()), print::notice)?;
    run_as_rank(args, common, &ranks).inspect_err(|fault| ranks.abandon(|| print::error(fault)))
}

fn run_as_rank(args: Args, common: &Common, ranks: &Ranks) -> Result<Option<Report>> {
    let Args { out, from, resume, report, .. } = args;
    let options = TrainOptions { out, settings: args.flags.0, seed: common.seed, from, resume, report };
    let terminal = if ranks.is_first() { Terminal::default() } else { Terminal::silent() };
    let runtime =
        Runtime::new(common.device(ranks.local())?).overwriting(args.overwrite).on_event(terminal.into_callback());
    let spec = runtime.load_spec(args.spec, &common.settings)?;
    match runtime.train_as_rank(ranks, &spec, &args.data.data()?, &options)? {
        Some(Trained { is_interrupted: true, report, .. }) => {
            Err(Error::File { path: options.out, cause: format!("{report}: add --resume to continue") })
        }
        trained => Ok(trained.map(|trained| trained.report)),
    }
}
