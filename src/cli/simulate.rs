//! `discoc simulate`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::options::{Common, Overwrite};
use super::settings::up_to;
use crate::{Grid, Report, Result, SimulateOptions};

#[derive(clap::Args)]
#[command(
    after_help = "Fix a coefficient with --set viscosity=0.01, or give its range with --set viscosity=0.005..0.02."
)]
pub struct Args {
    /// advection-diffusion, burgers, diffusion-reaction, gray-scott, shallow-water, incompressible,
    /// kolmogorov, euler, kuramoto-sivashinsky, kdv, wave, heated-plate or heated-channel; or random-1, random-2 or
    /// random-3 for random equations with so many fields, each also with -walls after it
    name: String,
    /// Cells along each axis, such as 64x64 [default: the equation's own]
    #[arg(long)]
    grid: Option<Grid>,
    #[arg(long, default_value = "64", value_name = "N", value_parser = up_to(1_000_000))]
    trajectories: NonZeroUsize,
    #[arg(long, default_value = "40", value_name = "N", value_parser = up_to(1_000_000))]
    frames: NonZeroUsize,
    /// The file to write: .nc, .mat, .npy, or else HDF5 in The Well's layout
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    overwrite: Overwrite,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    let Args { trajectories, frames, .. } = args;
    let grid = args.grid.map(|Grid(grid)| grid);
    let options = SimulateOptions {
        grid,
        trajectories,
        frames,
        coefficients: common.settings.clone(),
        seed: common.seed.unwrap_or(0),
    };
    common.runtime().overwriting(args.overwrite.is_given).simulate(&args.name, &options, args.out)
}
