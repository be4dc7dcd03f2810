//! `discoc apply`.

use std::path::PathBuf;

use serde_json::json;

use super::options::{Common, keep_inputs, or_walls};
use super::{Report, print};
use crate::domain::{Boundary, Domain};
use crate::files::Context;
use crate::model::Operator;
use crate::tensors::{self, Reader, Tensor};
use crate::text::count;
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A file, or the name of a shipped spec
    spec: PathBuf,
    /// Safetensors with `u` [batch, fields, grid…] and `theta` [batch, n]
    input: PathBuf,
    /// `periodic` or `wall`: one word, or one for each axis with commas [default: wall]
    #[arg(long, value_delimiter = ',')]
    boundary: Vec<Boundary>,
    /// The safetensors file for `du` and `next`
    #[arg(long)]
    out: PathBuf,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    keep_inputs(&args.out, &[&args.input, &args.spec])?;
    let (spec, path) = (common.spec(&args.spec)?, &args.input);
    let mut input = Reader::open(path, "a safetensors file")?;
    let u = input.require("u")?;
    let &[batch @ (1..), fields, ref grid @ ..] = &u.shape[..] else {
        return Err(Error::file(path, format!("`u` has shape {:?}, not [batch, fields, grid…]", u.shape)));
    };
    let domain = Domain::new(grid, fields, or_walls(&args.boundary));
    let mut operator =
        spec.compile(&domain.map_err(|fault| Error::file(path, format!("`u` has shape {:?}: {fault}", u.shape)))?)?;
    for weight in operator.compiled.declared.clone() {
        operator.set_learned(&weight.name, &input.require(&weight.name)?.values).at(path)?;
    }
    let theta =
        if operator.theta_len() == 0 { vec![] } else { theta(input.require("theta")?, &operator, batch).at(path)? };

    let like_u = |values| Tensor { shape: u.shape.clone(), values };
    let mut next = u.values.clone();
    let steps = operator.step(&theta, &mut next)?;
    let outputs = [("du", like_u(operator.rate(&theta, &u.values)?)), ("next", like_u(next))];
    tensors::write(&args.out, outputs.iter().map(|(name, tensor)| (*name, tensor)), None)?;
    let names: Vec<&str> = outputs.iter().map(|(name, _)| *name).collect();
    let text = format!("wrote {} for {} to {}\n", names.join(", "), count(batch, "sample"), args.out.display());
    Ok(Report::new(text + &print::steps(steps.iter().copied().sum()), json!({"tensors": names, "solver": steps})))
}

/// One θ for each sample.
fn theta(theta: Tensor, operator: &Operator, batch: usize) -> Result<Vec<f32>, String> {
    let (rows, len) = match theta.shape[..] {
        [len] => (1, len),
        [rows, len] if rows == 1 || rows == batch => (rows, len),
        _ => return Err(format!("`theta` has shape {:?}, not [{batch}, {}]", theta.shape, operator.theta_len())),
    };
    match operator.compiled.layout.misfit(len) {
        Some(misfit) => Err(misfit + ". Check --boundary and --set"),
        None => Ok(theta.values.repeat(batch / rows)),
    }
}
