//! `discoc predict`.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use super::options::{Common, Indices, indices, keep_inputs, open};
use super::{Report, print};
use crate::Result;
use crate::study::forecast::{Outcome, Request, forecast};
use crate::study::matching;
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// A model, or a spec that has no weights to learn
    model: PathBuf,
    /// An HDF5 file in one of PDEBench's layouts or The Well's
    data: PathBuf,
    /// Which of the model's systems the data is [default: the one whose fields it has]
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    /// The data's fields to use, in the system's order
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    fields: Vec<String>,
    /// Such as 0,3,5..8 [default: all]
    #[arg(long, value_parser = indices, value_name = "INDICES")]
    trajectories: Option<Indices>,
    /// The context's first frame, counted from 0
    #[arg(long, default_value_t = 0, value_name = "FRAME")]
    start: usize,
    /// Frames to predict
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    steps: u32,
    /// Discover θ from the first context only, and keep it
    #[arg(long)]
    discover_once: bool,
    /// The file for the predicted frames, in The Well's layout
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    keep_inputs(&args.out, &[&args.model, &args.data])?;
    let (device, data) = (&common.device()?, open(&args.data)?);
    let model = common.model_for(&args.model, &[&data], &args.fields)?;
    let matched = matching::find(&model.systems, args.system.as_deref(), &data, &args.fields)?;
    matched.notices.iter().for_each(print::notice);
    let trajectories = Indices::of(args.trajectories.as_ref(), data.trajectories(), "trajectory")?;
    let (steps, rediscover) = (args.steps as usize, !args.discover_once);
    let request = Request { device, trajectories: &trajectories, start: args.start, steps, rediscover, out: &args.out };
    let bar = print::progress(trajectories.len() * steps);
    let Outcome { first_frame, steps: solver, errors, unscored } =
        forecast(&model, &matched, &data, &request, |frames| bar.inc(frames as u64))?;

    unscored.inspect(|fault| print::notice(format!("t+{} and later are not scored: {fault}", errors.len() + 1)));
    let (frames, of) = (count(steps, "frame"), count(trajectories.len(), "trajectory"));
    let mut text = format!(
        "wrote {frames} of {of} to {}, from frame {first_frame}\nsystem: {}\n{}",
        args.out.display(),
        matched.system,
        print::steps(solver)
    );
    if !errors.is_empty() {
        let shown = errors.iter().zip(1usize..).filter(|(_, step)| step.is_power_of_two() || *step == errors.len());
        let rows =
            shown.map(|([ours, still], step)| vec![format!("t+{step}"), format!("{ours:.2e}"), format!("{still:.2e}")]);
        text += &print::table(&["NRMSE", ">predicted", ">last frame repeated"], rows);
    }
    let [nrmse, persistence] = [0, 1].map(|column| errors.iter().map(|row| row[column]).collect_vec());
    let json = json!({
        "system": matched.system.name, "trajectories": trajectories.len(), "first_frame": first_frame, "frames": steps,
        "solver": solver, "nrmse": nrmse, "persistence": persistence,
    });
    Ok(Report::new(text, json))
}
