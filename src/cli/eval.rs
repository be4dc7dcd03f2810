//! `discoc eval`.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::{Value, json};

use super::options::{Common, Data};
use super::{Report, print};
use crate::Result;
use crate::study::evaluate::{Choice, Evaluation, HORIZONS};
use crate::study::matching;
use crate::study::metrics::Mean;
use crate::study::score::{FieldScore, Horizon, Scores, Theta};
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// A model, or a spec that has no weights to learn
    model: PathBuf,
    /// Which trajectories to score
    #[arg(long, value_enum, default_value = "test")]
    split: Choice,
    /// Which of the model's systems the data is [default: the one whose fields it has]
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    /// How many frames ahead to score
    #[arg(long, value_delimiter = ',', default_values_t = HORIZONS, value_name = "N")]
    horizons: Vec<usize>,
    /// The most contexts of each system to roll out [default: as in training]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    windows: Option<u32>,
    /// Discover θ from the first context only, and keep it
    #[arg(long)]
    discover_once: bool,
    /// Give each context the θ of another trajectory, to see how much θ matters
    #[arg(long, conflicts_with = "discover_once")]
    swap_theta: bool,
    #[command(flatten)]
    data: Data,
}

type Metric = fn(&FieldScore) -> Mean;
const METRICS: [(&str, Metric); 3] =
    [("nrmse", |field| field.nrmse), ("vrmse", |field| field.vrmse), ("persistence", |field| field.persistence)];

pub fn run(args: Args, common: &Common) -> Result<Report> {
    let (device, (model, sets)) = (common.device()?, common.model_with_data(&args.model, &args.data, true)?);
    let horizons = args.horizons.iter().map(|&ahead| ahead.max(1)).sorted().dedup().collect_vec();
    let theta = match (args.swap_theta, args.discover_once) {
        (true, _) => Theta::Swapped,
        (_, true) => Theta::DiscoveredOnce,
        _ => Theta::Rediscovered,
    };
    let (mut text, mut systems, mut all) = (vec![], vec![], vec![]);
    for set in &sets {
        let matched = matching::find(&model.systems, args.system.as_deref(), set)?;
        print::notices(&matched.notices);
        let evaluation =
            Evaluation::new(&device, &model, &matched, set, args.split, args.windows.map(|most| most as usize))?;
        if evaluation.trained_on > 0 {
            print::notice(format!("the model trained on {} of these trajectories", evaluation.trained_on));
        }
        let bar = print::progress(evaluation.windows.len());
        let scores = evaluation.score(&horizons, theta, |done| bar.inc(done as u64))?;
        let (description, Evaluation { trajectories, windows, .. }) = (set.description(), evaluation);
        let names = matched.fields.iter().map(|&field| description.fields()[field].clone()).collect_vec();
        let (name, grid) = (&matched.system.name, description.grid());
        let scored = format!("{} of {}", count(windows.len(), "context"), count(trajectories, "trajectory"));
        text.push(format!("{name} on {}: {scored}\n{}", grid.iter().join("x"), describe(&scores, &names)));
        let rows = scores.horizons.iter().collect_vec();
        let mut system = by_horizon(&rows, |row, metric| row.mean(metric));
        let of_field = |(field, name): (usize, &String)| {
            (name.clone(), by_horizon(&rows, |row, metric| metric(&row.fields[field]).get()))
        };
        let about = json!({
            "system": name, "grid": grid, "trajectories": trajectories, "windows": windows.len(),
            "fields": names.iter().enumerate().map(of_field).collect::<Value>(),
            "solver": scores.steps, "frames": scores.frames, "diverged": scores.diverged,
        });
        about.as_object().into_iter().flatten().for_each(|(key, value)| system[key] = value.clone());
        systems.push(system);
        all.extend(scores.horizons);
    }
    let mut json = by_horizon(&all.iter().collect_vec(), |row, metric| row.mean(metric));
    json["systems"] = systems.into();
    Ok(Report::new(text.join("\n"), json))
}

/// Each metric, keyed by horizon. Rows of one horizon are averaged.
fn by_horizon(rows: &[&Horizon], value: impl Fn(&Horizon, Metric) -> Option<f64>) -> Value {
    let keyed = |metric| {
        let mean = |ahead| Mean::of(rows.iter().filter(|row| row.ahead == ahead).map(|row| value(row, metric)));
        rows.iter()
            .map(|row| row.ahead)
            .sorted()
            .dedup()
            .map(|ahead| (ahead.to_string(), mean(ahead)))
            .collect::<Value>()
    };
    METRICS.into_iter().map(|(name, metric)| (name, keyed(metric))).collect()
}

fn describe(scores: &Scores, names: &[String]) -> String {
    let rows = scores.horizons.iter().flat_map(|row| {
        let line =
            |first: String, values: [Option<f64>; 3]| [first].into_iter().chain(values.map(print::score)).collect_vec();
        let fields = names.iter().zip(&row.fields).filter(|_| names.len() > 1);
        let fields =
            fields.map(move |(name, field)| line(format!("  {name}"), METRICS.map(|(_, metric)| metric(field).get())));
        [line(format!("t+{}", row.ahead), METRICS.map(|(_, metric)| row.mean(metric)))].into_iter().chain(fields)
    });
    let diverged = if scores.diverged > 0 {
        format!("{} stopped being finite\n", count(scores.diverged, "rollout"))
    } else {
        String::new()
    };
    let table = print::table(&["", ">NRMSE", ">VRMSE", ">NRMSE of the last frame"], rows);
    format!("{table}{diverged}for {}, {}", count(scores.frames, "frame"), print::steps(scores.steps))
}
