//! `discoc export`.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use super::Report;
use super::options::Common;
use crate::Result;
use crate::data::Grid;
use crate::export::{Library, Target, identifier};
use crate::text::{count, metric};

#[derive(clap::Args)]
pub struct Args {
    /// What `discover` wrote
    operator: PathBuf,
    /// Cells along each axis, such as 128x128 [default: the grid that it was found on]
    #[arg(long)]
    grid: Option<Grid>,
    #[arg(long, value_enum, default_value = "cpu")]
    target: Target,
    /// What its files, functions and modules are called
    #[arg(long, default_value = "disco_operator", value_parser = identifier)]
    name: String,
    /// The folder for the library's source
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    let operator = common.model(&args.operator)?;
    let domain = operator.frozen_domain(args.grid.as_ref().map(|Grid(grid)| &grid[..]))?;
    let library = Library::new(&operator, &domain, args.target, &args.name)?;
    library.save(&args.out)?;
    let (out, name) = (args.out.display(), &args.name);
    let text = format!(
        "wrote the operator on {domain} to {out}: {}, with a workspace of {}\n\
         call it through {name}.h, {name}_interface.f90 or {name}.py; `make -C {out} test` checks it\n",
        count(library.kernels, "kernel"),
        metric(library.workspace_bytes as f64, "B"),
    );
    let files = library.files.iter().map(|(name, _)| name).collect_vec();
    Ok(Report::new(
        text,
        json!({"grid": domain.grid, "kernels": library.kernels, "workspace_bytes": library.workspace_bytes, "files": files}),
    ))
}
