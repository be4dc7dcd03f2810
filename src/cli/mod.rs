//! The `discoc` command: arguments and printing, over the public API.

mod apply;
mod bench;
mod check;
mod compile;
mod convert;
mod discover;
mod eval;
mod experiment;
mod export;
mod fmt;
mod import;
mod inspect;
mod new;
mod options;
mod predict;
mod print;
mod settings;
mod signals;
mod simulate;
mod sweep;
mod terminal;
mod train;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::{Error, Result};
use options::Common;

/// A language and compiler for neural PDE operators.
#[derive(Parser)]
#[command(name = "discoc", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write out a shipped spec to edit, or list them
    New(new::Args),
    /// Report every error in specs
    Check(check::Args),
    /// Format specs
    Fmt(fmt::Args),
    /// Serve an editor over the Language Server Protocol, on standard input and output
    Lsp {
        /// Some editors always pass this
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Build a spec's operator, and show its layers, sizes, work, memory and fused kernels
    Compile(compile::Args),
    /// Make trajectories of a known equation, with coefficients that vary between them
    Simulate(simulate::Args),
    /// Say how data is read, and what is wrong with it; or describe a discovered operator
    Inspect(inspect::Args),
    /// Rewrite data in The Well's layout, or as NetCDF, MATLAB or .npy
    Convert(convert::Args),
    /// Train a spec on trajectories of one system or several
    Train(Box<train::Args>),
    /// Score a model's rollouts on trajectories that it has not trained on
    Eval(eval::Args),
    /// Train a spec with several values of its parameters or settings, and compare the results
    Sweep(Box<sweep::Args>),
    /// Train stages of runs that build on each other, and compare them in one report
    Experiment(experiment::Args),
    /// Predict the frames that follow a context
    Predict(predict::Args),
    /// Save the operator that a model finds in one trajectory
    Discover(discover::Args),
    /// Write a discovered operator as a library for C, Fortran and Python
    Export(export::Args),
    /// Turn a checkpoint from the DISCO authors' code into a model
    Import(import::Args),
    /// Run a spec's operator on your own θ and states
    Apply(apply::Args),
    /// Time a spec on random values
    Bench(bench::Args),
    /// Say which compiler, driver, libraries and GPUs were found, and test each device
    Doctor,
    /// Print a script that completes discoc's commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// For standard output.
#[derive(Default)]
struct Printout {
    text: String,
    has_failed: bool,
}

/// Runs the command line.
pub fn main() -> ExitCode {
    if succeeds(std::env::args_os()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs a command line, whose first word is the program's name. Help and usage errors end the process.
pub fn succeeds(words: impl IntoIterator<Item = OsString>) -> bool {
    let Cli { command, common } = Cli::parse_from(words);
    let Printout { text, has_failed } = match common.in_thread_pool(|| run(command, &common)) {
        Ok(printout) => printout,
        Err(fault) => {
            print::error(&fault);
            return false;
        }
    };
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(fault) if fault.kind() != std::io::ErrorKind::BrokenPipe => {
            print::error(&Error::File { path: "standard output".into(), cause: fault.to_string() });
            false
        }
        _ => !has_failed,
    }
}

fn run(command: Command, common: &Common) -> Result<Printout> {
    let report = match command {
        Command::New(args) => new::run(args, common)?,
        Command::Check(args) => check::run(args, common)?,
        Command::Fmt(args) => fmt::run(args, common)?,
        Command::Lsp { .. } => return common.runtime().serve_editor().map(|()| Printout::default()),
        Command::Compile(args) => compile::run(args, common)?,
        Command::Simulate(args) => simulate::run(args, common)?,
        Command::Inspect(args) => inspect::run(args, common)?,
        Command::Convert(args) => convert::run(args, common)?,
        Command::Eval(args) => eval::run(args, common)?,
        Command::Sweep(args) => sweep::run(*args, common)?,
        Command::Experiment(args) => experiment::run(args, common)?,
        Command::Predict(args) => predict::run(args, common)?,
        Command::Discover(args) => discover::run(args, common)?,
        Command::Export(args) => export::run(args, common)?,
        Command::Import(args) => import::run(args, common)?,
        Command::Apply(args) => apply::run(args, common)?,
        Command::Bench(args) => bench::run(args, common)?,
        Command::Doctor => common.runtime().doctor(),
        Command::Train(args) => match train::run(*args, common)? {
            Some(report) => report,
            None => return Ok(Printout::default()),
        },
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "discoc", &mut script);
            let script = String::from_utf8_lossy(&script);
            let text =
                if common.json { format!("{:#}\n", serde_json::json!({"script": script})) } else { script.into() };
            return Ok(Printout { text, has_failed: false });
        }
    };
    Ok(Printout {
        text: if common.json { report.json() + "\n" } else { report.to_string() },
        has_failed: report.has_failed(),
    })
}
