//! `discoc discover`.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use super::options::{Common, Data, keep_inputs, positive};
use super::{Report, print};
use crate::data::{Precedent, corpus};
use crate::model::{Frozen, Predictor};
use crate::study::matching;
use crate::study::score::Window;
use crate::text::{count, significant};
use crate::{Error, Result};

/// A slice of θ with no more values than this is printed.
const SHOWN: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// A model, or a spec that has no weights to learn
    model: PathBuf,
    /// Which of the model's systems the data is [default: the one whose fields it has]
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    /// Counted from 0 through all the files [default: the first]
    #[arg(long, value_name = "INDEX")]
    trajectory: Option<usize>,
    /// The context's first frame, counted from 0
    #[arg(long, default_value_t = 0, value_name = "FRAME")]
    start: usize,
    /// Fit θ to the context for so many steps, and keep it if it does better on the last pair of frames, which is held out
    #[arg(long, default_value_t = 0, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    refine: u32,
    /// The first steps' size, as a share of each slice of θ
    #[arg(long, default_value_t = 0.01, value_name = "RATE", value_parser = positive, requires = "refine")]
    refine_rate: f64,
    /// The file for the operator
    #[arg(long, value_name = "OPERATOR")]
    out: PathBuf,
    #[command(flatten)]
    data: Data,
}

pub fn run(args: Args, common: &Common) -> Result<Report> {
    let (device, (model, sets)) = (common.device()?, common.model_with_data(&args.model, &args.data, false)?);
    let (set, in_run) =
        (corpus::only_set(sets)?, [crate::model::BEST, crate::model::LATEST].map(|name| args.model.join(name)));
    keep_inputs(&args.out, set.files.iter().map(|data| data.path()).chain([&*args.model, &in_run[0], &in_run[1]]))?;
    let matched = matching::find(&model.systems, args.system.as_deref(), &set)?;
    print::notices(&matched.notices);
    let number = |own: &corpus::Trajectory| set.files[own.file].number(own.index);
    let trajectory =
        set.trajectories().find(|own| args.trajectory.is_none_or(|wanted| number(own) == wanted)).ok_or_else(|| {
            let all = count(set.trajectories().count(), "trajectory");
            Error::Invalid(format!("--trajectory is not among the {all} given, which are counted from 0"))
        })?;
    let (data, view) = (&set.files[trajectory.file], matched.view(&set));
    let predictor = Predictor::on(&device, &model, matched.system, data)?;
    let frames = args.start..crate::study::forecast::end_of_context(data, args.start, predictor.context)?;
    let (context, names) =
        (view.context(Window { trajectory, start: args.start }, predictor.context)?, set.description().fields());
    let mut system = matched.system.clone();
    system.readings = vec![Precedent::of(data).at_any_time_step()];
    system.fields.iter_mut().zip(&matched.fields).for_each(|(field, &own)| field.name = Some(names[own].clone()));
    let origin = Frozen {
        axes: set.description().axes.iter().map(|axis| axis.name.clone()).collect(),
        grid: predictor.domain.grid.clone(),
        spacing: predictor.domain.spacing(),
        time_step: data.time_step(),
        file: data.path().display().to_string(),
        trajectory: number(&trajectory),
        frames: frames.clone(),
    };
    let mut operator = model.discover(&predictor, &system, &context, origin)?;
    let refinement = (args.refine > 0)
        .then(|| operator.refine(&device, &context, args.refine as usize, args.refine_rate))
        .transpose()?;
    operator.save(&args.out)?;

    let (slices, recorded) = (operator.theta_slices(&predictor.domain)?, data.coefficients(trajectory.index)?);
    let small = slices
        .iter()
        .map(|(key, slice)| (&slice.name, &operator.weights[key].values))
        .filter(|(_, values)| values.len() <= SHOWN);
    let mut text = format!(
        "wrote the operator of trajectory {}, frames {} to {}, to {}\nsystem: {system}\nθ: {} in {}\n",
        number(&trajectory),
        frames.start,
        frames.end - 1,
        args.out.display(),
        count(predictor.theta_len, "value"),
        count(slices.len(), "slice"),
    );
    let rows = small.clone().map(|(name, values)| {
        let values = values.iter().map(|&value| significant(value.into())).join(", ");
        vec![name.clone(), values, recorded.get(name).map_or(String::new(), |&value| significant(value))]
    });
    if small.clone().next().is_some() {
        text += &print::table(&["slice", "values", "in the data"], rows);
    }
    text += &match &refinement {
        None => String::new(),
        Some(own) if own.steps_kept == 0 => {
            "refining did not help on the held-out pair of frames: θ is as it was discovered\n".into()
        }
        Some(own) => format!(
            "after {} of refining, the held-out pair's error fell from {:.2e} to {:.2e} of its change\n",
            count(own.steps_kept, "step"),
            own.before,
            own.after
        ),
    };
    let json = json!({
        "system": system.name, "trajectory": number(&trajectory), "start": args.start, "last_frame": frames.end - 1,
        "time_step": data.time_step(), "theta": predictor.theta_len, "refinement": refinement,
        "coefficients": small.map(|(name, values)| (name.clone(), json!(values))).collect::<serde_json::Value>(),
    });
    Ok(Report::new(text, json))
}
