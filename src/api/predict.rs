//! `discoc predict`.

use std::path::PathBuf;

use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde_json::json;

use super::adapt::{REFINE_RATE, Wishes};
use super::{Data, Event, Model, Report, Runtime};
use super::{describe_steps, stiffness_notice};
use crate::base::tensors::Tensor;
use crate::base::text::{count, grouped, score, significant, table};
use crate::data::{Place, corpus};
use crate::study::forecast::{Excursion, Outcome, Request, focus, forecast};
use crate::{Error, Result};

/// Trajectories that blow up are named up to so many.
const LISTED: usize = 8;
const MAX_SAMPLES: usize = 10_000;
const MAX_STEPS: usize = 1_000_000;

/// For [`Runtime::predict`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PredictOptions {
    /// The frames to predict.
    pub steps: usize,
    /// Which of the model's systems the data is. Without it, the one whose fields the data has.
    pub system: Option<String>,
    /// The context's first frame.
    pub start: usize,
    /// For a discovered operator, or a model that reads `lead_time()`: the time between predicted frames, if not the data's.
    pub time_step: Option<f64>,
    /// Whether to discover θ from the first context only, and keep it.
    pub discover_once: bool,
    /// Whether to discover θ again for each frame, even if the spec would keep it.
    pub rediscover: bool,
    /// Whether to use the weighted sum of the model's dictionary of operators that best explains each context.
    pub compose: bool,
    /// Data to take that dictionary from, in the place of the model's own. It implies `compose`.
    pub dictionary: Option<Data>,
    /// As [`DiscoverOptions::refine`](super::DiscoverOptions::refine), for each context.
    pub refine: usize,
    /// As [`DiscoverOptions::refine_rate`](super::DiscoverOptions::refine_rate).
    pub refine_rate: f64,
    /// For a fitted equation: with 2 or more, so many θ are drawn from the fit, and each field has its mean over their
    /// rollouts and, as `NAME_deviation`, their deviation.
    pub samples: usize,
    /// Of those draws.
    pub seed: u64,
    /// A file for the frames, which are then not held in memory: `.nc`, `.mat`, `.npy`, or else HDF5 in The Well's layout.
    pub out: Option<PathBuf>,
}

impl PredictOptions {
    /// For so many frames after the data's first context, in memory.
    pub fn new(steps: usize) -> PredictOptions {
        PredictOptions {
            steps,
            system: None,
            start: 0,
            time_step: None,
            discover_once: false,
            rediscover: false,
            compose: false,
            dictionary: None,
            refine: 0,
            refine_rate: REFINE_RATE,
            samples: 0,
            seed: 0,
            out: None,
        }
    }
}

/// What came of [`Runtime::predict`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Predicted {
    /// `[trajectory, time, field, grid..]`, in the data's units. Once a trajectory has blown up,
    /// its frames are NaN, and the report has failed. If they went to a file, there are none here.
    pub frames: Tensor,
    /// The names of those fields, which are in the order that the data stores them in.
    pub fields: Vec<String>,
    /// The names of the grid's axes, which are in the model's order.
    pub axes: Vec<String>,
    /// Along each of those axes, if the data has any.
    pub coordinates: Vec<Option<Vec<f64>>>,
    /// The frames' times, for each trajectory or, if they are the same in all, once.
    pub times: Vec<Vec<f64>>,
    /// Such as `s`, or `hours since 2020-01-01`.
    pub time_unit: Option<String>,
    /// The number that each trajectory has in the data.
    pub trajectories: Vec<usize>,
    /// If the data was in memory, where each field lay in it. Deviations over samples have no place.
    pub places: Vec<Place>,
    /// The index that the first frame has in the data: that of the frame after the context.
    pub first_frame: usize,
    /// What the solver did, and the errors of the frames that the data has too.
    pub report: Report,
}

impl Runtime<'_> {
    /// Predicts the frames that follow a context, in each trajectory.
    pub fn predict(&self, model: &Model, data: &Data, options: &PredictOptions) -> Result<Predicted> {
        let PredictOptions { steps, start, time_step, .. } = *options;
        if !(1..=MAX_STEPS).contains(&steps) || time_step.is_some_and(|step| !step.is_normal() || step < 0.0) {
            return Err(Error::Invalid(format!(
                "a prediction has 1 to {} frames, and a time step above 0",
                grouped(MAX_STEPS)
            )));
        }
        if options.samples == 1 || options.samples > MAX_SAMPLES {
            return Err(Error::Invalid(format!("a deviation is taken over 2 to {} samples", grouped(MAX_SAMPLES))));
        }
        let wishes = Wishes {
            compose: options.compose,
            dictionary: options.dictionary.as_ref(),
            refine: options.refine,
            refine_rate: options.refine_rate,
            changes_theta: options.rediscover,
            out: options.out.as_deref(),
        };
        wishes.checked()?;
        let given = model;
        let (model, sets) = self.open_with(given, data, false)?;
        let mut set = corpus::only_set(sets)?;
        let out = options.out.as_deref();
        out.iter().try_for_each(|out| given.keep_inputs(out, &set))?;
        let (model, fitted) = self.fitted_to_all(model, options.system.as_deref(), &set)?;
        let mut random = ChaCha8Rng::seed_from_u64(options.seed);
        let members: Vec<_> = (0..options.samples).map(|_| model.drawn(&mut random)).try_collect()?;
        focus(&model, &mut set, start, None)?;
        let mut matched = self.matched(&model, options.system.as_deref(), &set, start)?;
        let model = self.adapting(given, &model, &mut matched, &set, &wishes)?;
        let trajectories = set.trajectories().count();
        let request = Request {
            device: &self.device,
            start,
            steps,
            rediscover: (options.discover_once || options.rediscover).then_some(!options.discover_once),
            time_step,
            members: &members,
            out,
            guard: self.guard(),
        };
        let Outcome {
            frames,
            fields,
            times,
            coordinates,
            first_frame,
            steps: solver,
            errors,
            unscored,
            filled,
            blow_ups,
            verdict,
            excursions,
            solver: settings,
            adapted,
        } = forecast(&model, &matched, &set, &request, self.progress(trajectories * steps))?;

        if let [(first, _), ..] = filled[..] {
            let values = count(filled.iter().map(|(_, values)| values).sum(), "missing value");
            self.notice(format!(
                "the contexts have {values}, the first in trajectory {first}: filling them from their neighbours"
            ));
        }
        unscored.inspect(|fault| self.notice(format!("t+{} and later are not scored: {fault}", errors.len() + 1)));
        let unlisted = (blow_ups.len() > LISTED).then(|| format!("and so for {} more", blow_ups.len() - LISTED));
        for text in blow_ups.iter().take(LISTED).map(ToString::to_string).chain(unlisted) {
            self.tell(Event::Fault(&Error::Invalid(text)));
        }
        if !blow_ups.is_empty() {
            self.notice("their frames from there on are NaN, and all else is written");
        }
        if let Some((verdict, earliest)) = verdict.zip(blow_ups.iter().min_by_key(|own| own.step)) {
            self.notice(format!("trajectory {} fails first; {verdict}", earliest.trajectory));
        }
        stiffness_notice(solver, &settings).inspect(|text| self.notice(text));
        if let Some(Excursion { trajectory, step, field, value }) = excursions.iter().min_by_key(|own| own.step) {
            let name = &set.description().fields()[matched.fields[*field]];
            let [least, most] = matched.system.ranges[*field].map(significant);
            let others =
                if excursions.len() > 1 { format!("; so do {} more", excursions.len() - 1) } else { String::new() };
            self.notice(format!(
                "trajectory {trajectory} leaves the range of the training data at t+{step}, where {name} reaches {} and training saw {least} to {most}{others}. \
                 From there on the model is extrapolating",
                significant((*value).into())
            ));
        }
        let amount = format!("{} of {}", count(steps, "frame"), count(trajectories, "trajectory"));
        let done = out.map_or(format!("predicted {amount}"), |out| format!("wrote {amount} to {}", out.display()));
        let mut text =
            format!("{done}, from frame {first_frame}\nsystem: {}\n{}", matched.system, describe_steps(solver));
        let adapted = self.describe_adapted(&adapted);
        text += &adapted.text;
        if let Some(fitted) = &fitted {
            text.insert_str(0, &fitted.report().text);
            if !errors.is_empty() {
                self.notice(
                    "the equation was fitted to these frames too, so their errors are no test of it: see `discoc eval`",
                );
            }
        }
        if !errors.is_empty() {
            // NRMSE flatters a field with a large mean.
            let has_large_mean = matched.fields.iter().any(|&field| set.sizes()[field].has_large_mean());
            let shown = errors.iter().zip(1usize..).filter(|(_, step)| step.is_power_of_two() || *step == errors.len());
            let rows = shown.map(|(own, step)| {
                let [ours, still] = if has_large_mean { own.vrmse } else { own.nrmse }.map(|mean| score(mean.get()));
                vec![format!("t+{step}"), ours, still]
            });
            text +=
                &table(&[if has_large_mean { "VRMSE" } else { "NRMSE" }, ">predicted", ">last frame repeated"], rows);
        }
        let [nrmse, persistence] = [0, 1].map(|column| errors.iter().map(|own| own.nrmse[column].get()).collect_vec());
        let vrmse = errors.iter().map(|own| own.vrmse[0].get()).collect_vec();
        let mut json = json!({
            "system": matched.system.name, "trajectories": trajectories, "first_frame": first_frame, "frames": steps,
            "solver": solver, "nrmse": nrmse, "vrmse": vrmse, "persistence": persistence,
            "blow_ups": blow_ups, "excursions": excursions, "adapted": adapted.json,
        });
        fitted.inspect(|own| json["fit"] = own.report().json);
        let axes = set.description().axes.iter().map(|axis| axis.name.clone()).collect();
        Ok(Predicted {
            frames,
            fields,
            axes,
            coordinates,
            times,
            time_unit: set.files[0].time_unit().map(|unit| unit.text.clone()),
            trajectories: set.trajectories().map(|own| set.files[own.file].number(own.index)).collect(),
            places: matched.fields.iter().sorted().filter_map(|&field| set.files[0].place(field)).collect(),
            first_frame,
            report: Report { text, json, failed: !blow_ups.is_empty() },
        })
    }
}
