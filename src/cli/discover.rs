//! `discoc discover`.

use std::path::PathBuf;

use super::options::{Adapt, Common, DataArgs, Overwrite};
use super::settings::{Given, OfSolver};
use crate::{DiscoverOptions, Report, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A model, `pretrained`, or a spec that has no weights to learn
    model: PathBuf,
    /// Which of the model's systems the data is [default: the one whose fields it has]
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    /// Counted from 0 through all the files [default: the first, or all for an equation]
    #[arg(long, value_name = "INDEX")]
    trajectory: Option<usize>,
    /// The context's first frame, counted from 0
    #[arg(long, default_value_t = 0, value_name = "FRAME")]
    start: usize,
    /// The file for the operator
    #[arg(long, value_name = "OPERATOR")]
    out: PathBuf,
    /// For an equation: also write it as a spec of its own
    #[arg(long, value_name = "FILE.disco")]
    spec_out: Option<PathBuf>,
    /// For an equation: write a page with its LaTeX, its residual and the error against the number of terms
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
    let Args { system, trajectory, start, .. } = args;
    let runtime = common.runtime_on_device()?.overwriting(args.overwrite.is_given);
    let options = DiscoverOptions {
        system,
        trajectory,
        start,
        compose: args.adapt.compose,
        dictionary: args.adapt.dictionary(&args.data)?,
        refine: args.adapt.refine as usize,
        refine_rate: args.adapt.refine_rate,
        out: Some(args.out),
        spec_out: args.spec_out,
        report: args.report,
    };
    let model = args.solver.on(runtime.load_model(args.model, &common.settings)?)?;
    Ok(runtime.discover(&model, &args.data.data()?, &options)?.report)
}
