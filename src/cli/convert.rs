//! `discoc convert`.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use super::options::{keep_inputs, open};
use super::{Report, print};
use crate::Result;
use crate::data::WellWriter;
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    data: PathBuf,
    /// The file to write, in The Well's layout
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

pub fn run(args: Args) -> Result<Report> {
    keep_inputs(&args.out, &[&args.data])?;
    let data = open(&args.data)?;
    let (description, trajectories, frames) = (data.description(), data.trajectories(), data.frames());
    let (fields, times) =
        ((0..description.fields().len()).collect_vec(), (0..frames).map(|frame| data.time(frame)).collect_vec());
    let (writer, bar) = (
        WellWriter::create(&args.out, description, trajectories, &times, &[])?,
        print::progress(trajectories * frames),
    );
    for (trajectory, frame) in (0..trajectories).cartesian_product(0..frames) {
        writer.write(
            trajectory,
            frame,
            data.read(trajectory, frame..frame + 1, &fields)?.chunks(description.cells()),
        )?;
        bar.inc(1);
    }
    writer.finish()?;
    let text = format!(
        "wrote {} of {} to {}\n",
        count(trajectories, "trajectory"),
        count(frames, "frame"),
        args.out.display()
    );
    Ok(Report::new(text, json!({"trajectories": trajectories, "frames": frames})))
}
