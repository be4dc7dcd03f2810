//! `discoc experiment`.

use std::path::PathBuf;

use super::options::Common;
use super::terminal::Terminal;
use crate::{Error, Report, Result, Runtime};

#[derive(clap::Args)]
pub struct Args {
    /// Its stages and their runs, such as examples/miniature.toml
    file: PathBuf,
    /// The folder for the runs and the report. The same command goes on with the runs that it holds
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Train every run anew, and keep no backup of other files that are in the way
    #[arg(long)]
    overwrite: bool,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    if !common.settings.is_empty() {
        return Err(Error::Invalid("an experiment takes its parameters from its file: leave out --set".into()));
    }
    let runtime =
        Runtime::new(common.device(0)?).overwriting(args.overwrite).on_event(Terminal::for_sweep().into_callback());
    runtime.experiment(args.file, args.out, common.seed.unwrap_or(0))
}
