//! `discoc compile`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use super::options::{Common, Overwrite, Shape};
use super::settings::word;
use crate::{Card, CompileOptions, Emit, Part, Report, Result, Target};

#[derive(clap::Args)]
pub struct Args {
    /// A file, or the name of a shipped spec
    spec: PathBuf,
    #[arg(long, value_parser = word::<Target>(), default_value = "cpu")]
    target: Target,
    /// The GPU architecture, for --target cuda
    #[arg(long, default_value = "sm_90")]
    arch: String,
    /// The GPU to build and to estimate times for, in place of --arch
    #[arg(long, value_parser = word::<Card>(), conflicts_with = "arch")]
    card: Option<Card>,
    /// The samples in a launch, for those estimates
    #[arg(long, default_value = "8", value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
    /// Build, show and emit the network with its backward pass
    #[arg(long)]
    gradients: bool,
    /// The network to build, show in full and emit
    #[arg(long, value_parser = network(), default_value = "operator")]
    network: Part,
    /// Take the operator as an exponential integrator runs it: one whole step, in place of du/dt
    #[arg(long)]
    step: bool,
    /// Print these in place of the summary or, with --out, write them as files. `layout` is the slices of θ,
    /// `graph` and `dot` the graph as text and for Graphviz, and `source` and `ptx` each kernel's code
    #[arg(long, value_parser = word::<Emit>(), value_delimiter = ',')]
    emit: Vec<Emit>,
    /// The folder for emitted files; without --emit, all are written
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    shape: Shape,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    let Args { target, arch, card, network, step, gradients, emit, out, .. } = args;
    let batch = NonZeroUsize::new(args.batch.into()).unwrap_or(NonZeroUsize::MIN);
    let runtime = common.runtime().overwriting(args.overwrite.is_given);
    let spec = runtime.load_spec(args.spec, &common.settings)?;
    runtime.compile(
        &spec,
        &args.shape.domain(&runtime)?,
        &CompileOptions {
            target,
            arch,
            card,
            batch,
            precision: common.precision(),
            network,
            step,
            gradients,
            emit,
            out,
        },
    )
}

fn network() -> impl TypedValueParser<Value = Part> {
    let words = ["operator".into(), PossibleValue::new("hypernetwork").alias("next"), "head".into()];
    PossibleValuesParser::new(words).map(|word| word.parse().unwrap_or(Part::Hypernetwork))
}
