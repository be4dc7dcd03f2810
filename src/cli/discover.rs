//! `discoc discover`.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use super::options::{Common, Data, keep_inputs, positive};
use super::{Report, print};
use crate::data::{Coefficients, Precedent, corpus};
use crate::model::{Frozen, Model, Predictor};
use crate::study::forecast::end_of_context;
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
    let set = corpus::only_set(sets)?;
    keep_inputs(&args.out, set.files.iter().map(|data| data.path()).chain([&*args.model]))?;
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
    let last_frame = end_of_context(data, args.start, predictor.context)? - 1;
    let (context, names) =
        (view.context(Window { trajectory, start: args.start }, predictor.context)?, set.description().fields());
    let mut system = matched.system.clone();
    system.readings = vec![Precedent::of(data).at_any_time_step()];
    system.fields.iter_mut().zip(&matched.fields).for_each(|(field, &own)| field.name = Some(names[own].clone()));
    let origin = Frozen {
        axes: set.description().axes.iter().map(|axis| axis.name.clone()).collect(),
        grid: predictor.domain.grid.clone(),
        spacing: predictor.domain.spacing(),
        time_step: data.frame_interval(),
        has_times: data.time_step().is_some(),
        file: data.path().display().to_string(),
        trajectory: number(&trajectory),
        frames: [args.start, last_frame].map(|frame| data.stored_frame(frame)),
    };
    let mut operator = model.discover(&predictor, &system, &context, origin)?;
    let refinement = (args.refine > 0)
        .then(|| operator.refine(&device, &context, args.refine as usize, args.refine_rate))
        .transpose()?;
    operator.save(&args.out)?;

    let Report { mut text, mut json, .. } = describe(&operator, &data.coefficients(trajectory.index)?)?;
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
    (json["last_frame"], json["refinement"]) = (last_frame.into(), json!(refinement));
    Ok(Report::new(format!("{text}wrote {}\n", args.out.display()), json))
}

/// A saved operator, with any coefficients that its data has `recorded`.
pub fn describe(operator: &Model, recorded: &Coefficients) -> Result<Report> {
    let (domain, mut small, mut len) = (operator.frozen_domain(None)?, vec![], 0);
    for (key, slice) in operator.theta_slices(&domain)? {
        let values = operator.values(&key, &slice.shape)?;
        len += values.len();
        small.extend((values.len() <= SHOWN && !key.ends_with(".bias")).then_some((slice.name, values)));
    }
    let mut text = format!("the operator of {}, with {} in θ\n", operator.systems[0], count(len, "value"));
    if let Some(Frozen { trajectory, file, frames: [first, last], time_step, .. }) = &operator.frozen {
        text += &format!(
            "found in trajectory {trajectory} of {file}, frames {first} to {last}, at a time step of {}\n",
            significant(*time_step)
        );
    }
    for (name, values) in &small {
        let known =
            recorded.get(name).map_or(String::new(), |&value| format!(" (the data records {})", significant(value)));
        text += &format!("  {name} = {}{known}\n", values.iter().map(|&value| significant(value.into())).join(", "));
    }
    let coefficients: serde_json::Value = small.into_iter().map(|(name, values)| (name, json!(values))).collect();
    Ok(Report::new(
        text,
        json!({"system": operator.systems[0].name, "found": operator.frozen, "theta": len, "coefficients": coefficients}),
    ))
}
