//! `discoc convert`.

use std::path::PathBuf;

use serde_json::json;

use super::options::{Data, keep_inputs};
use super::{Report, print};
use crate::Result;
use crate::data::convert::convert;
use crate::data::{corpus, splits};
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, in The Well's layout
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    data: Data,
}

pub fn run(args: Args) -> Result<Report> {
    let set = corpus::only_set(args.data.open()?)?;
    keep_inputs(&args.out, set.files.iter().map(|data| data.path()))?;
    if splits::given(&set).is_some() {
        print::notice("one file cannot keep the folders' split: to keep it, convert each folder");
    }
    let (trajectories, frames) = (set.trajectories().count(), set.files[0].frames());
    let bar = print::progress(trajectories * frames);
    convert(&set, &args.out, |done| bar.inc(done as u64))?;
    let text = format!(
        "wrote {} of {} to {}\n",
        count(trajectories, "trajectory"),
        count(frames, "frame"),
        args.out.display()
    );
    Ok(Report::new(text, json!({"trajectories": trajectories, "frames": frames})))
}
