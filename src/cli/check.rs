//! `discoc check`.

use std::path::PathBuf;

use serde_json::json;

use super::options::{Common, Shape};
use super::{Report, print};
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Files, or names of shipped specs
    #[arg(required = true, value_name = "SPEC")]
    specs: Vec<PathBuf>,
    #[command(flatten)]
    shape: Shape,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    let domain = args.shape.is_given().then(|| args.shape.domain()).transpose()?;
    let (mut text, mut errors) = (String::new(), vec![]);
    for path in &args.specs {
        let checked = common.spec(path).and_then(|spec| match &domain {
            Some(domain) => spec.networks(domain).map(|_| None),
            None => spec.check(),
        });
        match checked.inspect_err(print::error) {
            Ok(None) => text += &format!("{}: ok\n", path.display()),
            Ok(Some(domain)) => {
                text += &format!(
                    "{}: ok on {domain}, but not on every shape: check yours with --like or --grid\n",
                    path.display()
                )
            }
            Err(Error::Spec(faults)) => errors.extend(faults.to_json()),
            Err(fault) => errors.push(json!({"file": path.to_string_lossy(), "message": fault.to_string()})),
        }
    }
    Ok(Report { failed: !errors.is_empty(), text, json: json!({"ok": errors.is_empty(), "errors": errors}) })
}
