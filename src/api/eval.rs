//! `discoc eval`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use itertools::Itertools;
use serde_json::{Value, json};

use super::adapt::{REFINE_RATE, Wishes};
use super::equation::is_equation;
use super::{Data, Model, Report, Runtime};
use super::{describe_steps, stiffness_notice};
use crate::base::text::{self, count, table};
use crate::data::splits::{Division, Split};
use crate::model::Frozen;
use crate::model::provenance::Seen;
use crate::study::endurance::{Endurance, FieldEndurance, Moment, endurance};
use crate::study::evaluate::{Evaluation, HORIZONS, Subset};
use crate::study::recovery::{Recovered, recovered};
use crate::study::score::{Horizon, METRICS, Metric, Scores, Theta, by_horizon};
use crate::{Result, report};

const PERSISTENCE_VRMSE: Metric = |field| field.persistence_vrmse;

/// For [`Runtime::evaluate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EvalOptions {
    /// Which trajectories to score.
    pub split: Subset,
    /// Which of the model's systems the data is. Without it, the one whose fields the data has.
    pub system: Option<String>,
    /// How many frames ahead to score.
    pub horizons: Vec<usize>,
    /// The most contexts of each system to roll out. Without it, as many as in training.
    pub windows: Option<NonZeroUsize>,
    /// Where each step of a rollout gets its θ.
    pub theta: Theta,
    /// Whether to use the weighted sum of the model's dictionary of operators that best explains each context.
    pub compose: bool,
    /// Data to take that dictionary from, in the place of the model's own. It implies `compose`.
    pub dictionary: Option<Data>,
    /// As [`DiscoverOptions::refine`](super::DiscoverOptions::refine), for each context.
    pub refine: usize,
    /// As [`DiscoverOptions::refine_rate`](super::DiscoverOptions::refine_rate).
    pub refine_rate: f64,
    /// Where to write a page with curves, rollouts and the discovered operators. It ends in `.html`.
    pub report: Option<PathBuf>,
}

impl Default for EvalOptions {
    fn default() -> EvalOptions {
        let horizons = HORIZONS.into();
        EvalOptions {
            split: Subset::Test,
            system: None,
            horizons,
            windows: None,
            theta: Theta::AsSpecified,
            compose: false,
            dictionary: None,
            refine: 0,
            refine_rate: REFINE_RATE,
            report: None,
        }
    }
}

/// What came of [`Runtime::evaluate`]. Scores are means over fields and systems, for the horizons that the data reaches.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Evaluated {
    /// By frames ahead. It is infinite once a rollout has blown up.
    pub nrmse: BTreeMap<usize, f64>,
    /// The NRMSE of repeating the context's last frame, which a model must beat.
    pub persistence: BTreeMap<usize, f64>,
    /// These and VRMSE, for each system and field.
    pub report: Report,
}

/// Each once, from 1 up.
pub(super) fn rising(horizons: impl IntoIterator<Item = usize>) -> Vec<usize> {
    horizons.into_iter().map(|ahead| ahead.max(1)).sorted().dedup().collect()
}

impl Runtime<'_> {
    /// Scores a model's rollouts, by default on trajectories that it has not trained on.
    pub fn evaluate(&self, model: &Model, data: &Data, options: &EvalOptions) -> Result<Evaluated> {
        let EvalOptions { split, theta, .. } = *options;
        options.report.as_deref().map(report::require_html).transpose()?;
        let wishes = Wishes {
            compose: options.compose,
            dictionary: options.dictionary.as_ref(),
            refine: options.refine,
            refine_rate: options.refine_rate,
            changes_theta: matches!(theta, Theta::Rediscovered | Theta::Swapped),
            out: None,
        };
        wishes.checked()?;
        let given = model;
        let mut page = options.report.as_ref().map(|_| report::of_model(&model.inner, &model.path));
        let (model, sets) = self.open_with(model, data, true)?;
        model.history.iter().for_each(|_| self.note_size(&sets));
        let horizons = rising(options.horizons.iter().copied());
        let mut text = vec![];
        let mut systems = vec![];
        let mut all = vec![];
        for set in &sets {
            let mut matched = self.matched(&model, options.system.as_deref(), set, 0)?;
            let model = self.adapting(given, &model, &mut matched, set, &wishes)?;
            let most = options.windows.map(usize::from);
            // An equation is fitted to the frames that a model would train on.
            let division = is_equation(&model, set)?.then(|| Division::choose(set, Some([1, 1]))).transpose()?;
            let fit = |own: &Division| self.fit_equation(&model, &matched, set, &own.segments(set, Split::Train)?);
            let fitted = division.as_ref().map(fit).transpose()?;
            let evaluation = match fitted.as_ref().zip(division.as_ref()) {
                Some((fitted, division)) => {
                    text.push(format!("{}\n{}", division.describe(set), fitted.report()));
                    Evaluation::knowing(
                        &self.device,
                        &fitted.operator,
                        &Seen::of(set, division),
                        &matched,
                        set,
                        &[split],
                        most,
                    )?
                }
                None => Evaluation::new(&self.device, &model, &matched, set, &[split], most)?,
            };
            if evaluation.trained_on > 0 {
                self.notice(format!("the model trained on {} of these trajectories", evaluation.trained_on));
            }
            if let Some(Frozen { frames: [first, last], .. }) =
                model.frozen.as_ref().filter(|found| set.paths().any(|path| path == found.file.as_str()))
            {
                let source = if !data.arrays.is_empty() { "an array. If this is it, they" } else { "this file, which" };
                self.notice(format!("the operator was found in frames {first} to {last} of {source} are not held out"));
            }
            let scores = evaluation.score(&horizons, theta, self.progress(evaluation.windows.len()))?;
            let adapted = self.describe_adapted(&evaluation.predictor.take_adapted());
            if scores.horizons.is_empty() {
                self.notice("nothing is scored, as the data reaches none of these horizons: see --horizons");
            }
            let endurance = endurance(&evaluation, theta)?;
            let failures = [endurance.failure(), stiffness_notice(scores.steps, &evaluation.predictor.solver)];
            failures.into_iter().flatten().for_each(|text| self.notice(text));
            page.iter_mut().for_each(|page| page.system(&evaluation, &endurance, Some((&scores, theta))));
            page.iter_mut().zip(&fitted).for_each(|(page, fitted)| page.fitted_equation(&fitted.formula));
            let names = evaluation.field_names();
            let Evaluation { trajectories, windows, .. } = &evaluation;
            let name = &matched.system.name;
            let grid = set.description().grid();
            let scored = format!("{} of {}", count(windows.len(), "context"), evaluation.subject());
            let flattered = evaluation.flattered_fields();
            // Those would be of θ as it is discovered, which is not what was scored.
            let recovered = if evaluation.predictor.adapts() { vec![] } else { recovered(&evaluation)? };
            text.push(format!(
                "{name} on {}: {scored}\n{}{}{} to the data's end, at t+{}:\n{}{}",
                grid.iter().join("x"),
                describe(&scores, &names, &flattered),
                adapted.text,
                count(endurance.rollouts, "rollout"),
                endurance.frames,
                table(&Endurance::TITLES, endurance.rows(&names)),
                compare(&recovered)
            ));

            let mut system = metrics(&scores.horizons, |row, metric| row.mean(metric));
            let of_field = |(field, name): (usize, &String)| {
                (name.clone(), metrics(&scores.horizons, |row, metric| metric(&row.fields[field]).get()))
            };
            let about = json!({
                "system": name, "grid": grid, "trajectories": trajectories.len(), "windows": windows.len(),
                "contexts": contexts(&scores.horizons), "large_mean": flattered, "unseen": evaluation.unseen, "trained_on": evaluation.trained_on,
                "fields": names.iter().enumerate().map(of_field).collect::<Value>(),
                "solver": scores.steps, "frames": scores.frames, "diverged": scores.diverged, "coefficients": recovered,
                "endurance": curves(&endurance, &names), "adapted": adapted.json,
            });
            about.as_object().into_iter().flatten().for_each(|(key, value)| system[key] = value.clone());
            fitted.iter().for_each(|own| system["fit"] = own.report().json);
            systems.push(system);
            all.extend(scores.horizons);
        }
        let mut json = metrics(&all, |row, metric| row.mean(metric));
        json["contexts"] = contexts(&all);
        json["systems"] = systems.into();
        if let Some((page, path)) = page.zip(options.report.as_ref()) {
            page.save(path, self.guard())?;
            text.push(format!("wrote {}\n", path.display()));
        }
        let means = |metric: Metric| {
            by_horizon(&all, |row| row.mean(metric))
                .into_iter()
                .filter_map(|(ahead, mean)| Some((ahead, mean?)))
                .collect()
        };
        Ok(Evaluated {
            nrmse: means(|field| field.nrmse),
            persistence: means(|field| field.persistence),
            report: Report::new(text.join("\n"), json),
        })
    }
}

/// Each metric, keyed by horizon.
fn metrics(rows: &[Horizon], value: impl Fn(&Horizon, Metric) -> Option<f64>) -> Value {
    let all = METRICS.into_iter().chain([("persistence_vrmse", PERSISTENCE_VRMSE)]);
    all.map(|(name, metric)| (name, json!(by_horizon(rows, |row| value(row, metric))))).collect()
}

/// Each list has a value for each frame ahead or, for a spectrum, each shell.
fn curves(Endurance { rollouts, frames, late, fields, blow_up }: &Endurance, names: &[String]) -> Value {
    let of_field = |(name, field): (&String, &FieldEndurance)| {
        let curve = |value: fn(&Moment) -> Option<f64>| field.moments.iter().map(value).collect_vec();
        let [truth, prediction, error] = &field.spectra;
        let curves = json!({
            "nrmse": curve(|own| own.nrmse.get()), "vrmse": curve(|own| own.vrmse.get()),
            "correlation": curve(|own| own.correlation.get()), "correlated_frames": field.correlated_frames(),
            "mean_drift": curve(Moment::mean_drift), "energy_drift": curve(Moment::energy_drift),
            "spectrum": { "truth": truth, "prediction": prediction, "error": error },
        });
        (name.clone(), curves)
    };
    json!({
        "rollouts": rollouts, "frames": frames, "spectrum_from": late, "blows_up_at": blow_up.as_ref().map(|(ahead, _)| ahead),
        "fields": names.iter().zip(fields).map(of_field).collect::<Value>(),
    })
}

/// Those that reach each horizon.
fn contexts(rows: &[Horizon]) -> Value {
    let counts = rows.iter().map(|row| (row.ahead, row.windows)).into_grouping_map().sum();
    counts.into_iter().sorted().map(|(ahead, windows)| (ahead.to_string(), windows)).collect()
}

/// If some fields are `flattered` by NRMSE, VRMSE leads.
fn describe(scores: &Scores, names: &[String], flattered: &[String]) -> String {
    let [nrmse, vrmse, persistence] = METRICS.map(|(_, metric)| metric);
    let (titles, columns, caution) = match flattered {
        [] => ([">NRMSE", ">VRMSE", ">NRMSE of the last frame"], [nrmse, vrmse, persistence], String::new()),
        _ => (
            [">VRMSE", ">VRMSE of the last frame", ">NRMSE"],
            [vrmse, PERSISTENCE_VRMSE, nrmse],
            format!("VRMSE comes first, because a large mean flatters the NRMSE of {}\n", flattered.join(", ")),
        ),
    };
    let rows = scores.horizons.iter().flat_map(|row| {
        let line = |first: [String; 2], values: [Option<f64>; 3]| {
            first.into_iter().chain(values.map(text::score)).collect_vec()
        };
        let fields = names.iter().zip(&row.fields).filter(|_| names.len() > 1);
        let fields = fields.map(move |(name, field)| {
            line([format!("  {name}"), String::new()], columns.map(|metric| metric(field).get()))
        });
        [line([format!("t+{}", row.ahead), text::grouped(row.windows)], columns.map(|metric| row.mean(metric)))]
            .into_iter()
            .chain(fields)
    });
    let diverged = if scores.diverged > 0 {
        format!("{} stopped being finite\n", count(scores.diverged, "rollout"))
    } else {
        String::new()
    };
    let table = table(&[&["", ">contexts"], &titles[..]].concat(), rows);
    format!("{table}{caution}{diverged}for {}, {}", count(scores.frames, "frame"), describe_steps(scores.steps))
}

fn compare(recovered: &[Recovered]) -> String {
    let row = |own: &Recovered| {
        let shares =
            [own.median_relative_error, own.worst_relative_error].map(|share| format!("{:.2}%", 100.0 * share));
        [own.name.clone(), text::significant(own.recorded), text::score(Some(own.error))]
            .into_iter()
            .chain(shares)
            .collect()
    };
    let titles = ["θ against the data's", ">rms recorded", ">rms error", ">median", ">worst"];
    if recovered.is_empty() { String::new() } else { table(&titles, recovered.iter().map(row)) }
}
