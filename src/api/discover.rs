//! `discoc discover`.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use super::adapt::{REFINE_RATE, Wishes, describe_parts};
use super::equation::{Fitted, all_segments, describe_formula, is_equation};
use super::{Data, Event, Report, Runtime};
use crate::base::domain::Domain;
use crate::base::text::{count, significant};
use crate::base::time::duration;
use crate::data::corpus::{Set, Trajectory};
use crate::data::{Coefficients, corpus};
use crate::lang::Spec;
use crate::model::frozen::named_axis;
use crate::model::provenance::ReadingRecord;
use crate::model::{Frozen, Model, Predictor, System};
use crate::study::explanation::Explanation;
use crate::study::forecast::{end_of_context, focus};
use crate::study::matching::Match;
use crate::{Error, Result, report};

/// A slice of θ with no more values than this is printed.
const SHOWN: usize = 4;

/// For [`Runtime::discover`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DiscoverOptions {
    /// Which of the model's systems the data is. Without it, the one whose fields the data has.
    pub system: Option<String>,
    /// Counted from 0 through all the files. Without it, the first, or all for an equation.
    pub trajectory: Option<usize>,
    /// The context's first frame.
    pub start: usize,
    /// Whether to use the weighted sum of the model's dictionary of operators that best explains the context.
    pub compose: bool,
    /// Data to take that dictionary from, in the place of the model's own. It implies `compose`.
    pub dictionary: Option<Data>,
    /// Steps of fitting θ to the context. The result is kept if it does better on the last pair of frames, which is held out.
    pub refine: usize,
    /// Where θ has over 64 values, the size of the first of those steps, as a share of each slice.
    pub refine_rate: f64,
    /// A file to save the operator in.
    pub out: Option<PathBuf>,
    /// For an equation: a file to write it in as a spec of its own. It ends in `.disco`.
    pub spec_out: Option<PathBuf>,
    /// For an equation: where to write a page about the fit. It ends in `.html`.
    pub report: Option<PathBuf>,
}

impl Default for DiscoverOptions {
    fn default() -> DiscoverOptions {
        DiscoverOptions {
            system: None,
            trajectory: None,
            start: 0,
            compose: false,
            dictionary: None,
            refine: 0,
            refine_rate: REFINE_RATE,
            out: None,
            spec_out: None,
            report: None,
        }
    }
}

/// What came of [`Runtime::discover`].
#[non_exhaustive]
pub struct Discovered {
    /// It predicts from one frame, and can be exported.
    pub operator: super::Model,
    /// The share of the change between the context's frames that it accounts for. Below 0.9, do not trust it.
    pub explained: Option<f64>,
    /// Its coefficients, and where it was found.
    pub report: Report,
}

impl Runtime<'_> {
    /// The operator that a model finds in one trajectory, or the equation that a spec such as `equation` finds in them all.
    pub fn discover(&self, model: &super::Model, data: &Data, options: &DiscoverOptions) -> Result<Discovered> {
        let wishes = Wishes {
            compose: options.compose,
            dictionary: options.dictionary.as_ref(),
            refine: options.refine,
            refine_rate: options.refine_rate,
            changes_theta: false,
            out: options.out.as_deref(),
        };
        wishes.checked()?;
        let given = model;
        let (model, sets) = self.open_with(given, data, false)?;
        let mut set = corpus::only_set(sets)?;
        options.out.iter().try_for_each(|out| given.keep_inputs(out, &set))?;
        if is_equation(&model, &set)? {
            return self.discover_equation(given, &model, &set, options);
        } else if options.spec_out.is_some() || options.report.is_some() {
            return Err(Error::Invalid(
                "--spec-out and --report are for an equation: see `discoc discover equation`".into(),
            ));
        }
        focus(&model, &mut set, options.start, options.trajectory)?;
        let mut matched = self.matched(&model, options.system.as_deref(), &set, options.start)?;
        let model = self.adapting(given, &model, &mut matched, &set, &wishes)?;
        let number = |own: &Trajectory| set.files[own.file].number(own.index);
        let trajectory = set
            .trajectories()
            .find(|own| options.trajectory.is_none_or(|wanted| number(own) == wanted))
            .ok_or_else(|| no_such_trajectory(&set))?;
        let data = &set.files[trajectory.file];
        let view = matched.view(&set);
        let predictor = Predictor::on(&self.device, &model, &matched.system, data)?;
        let last_frame = end_of_context(data, trajectory.index, options.start, predictor.context)? - 1;
        let context = view.context(&predictor, trajectory, options.start)?;
        let names = set.description().fields();
        let (system, origin) = origin(&matched, &set, &predictor.domain, trajectory, [options.start, last_frame]);
        let (operator, adapted) = model.discover(&predictor, &system, &context, origin)?;
        let refinement = adapted.as_ref().and_then(|own| own.refinement);
        if options.refine > 0 && refinement.is_none() {
            return Err(Error::Invalid("the operator is not finite on its own context".into()));
        }
        // A context of one frame has no change of its own, and one that starts hidden fields is used up by that.
        let frames = if predictor.has_hidden_fields { predictor.context + 1 } else { predictor.context.max(2) };
        let pairs = end_of_context(data, trajectory.index, options.start, frames)
            .and_then(|_| view.frames_from(&predictor, trajectory, options.start, frames));
        let explanation = pairs.ok().map(|frames| Explanation::new(&self.device, &operator, &frames)).transpose()?;
        options.out.iter().try_for_each(|out| operator.save(out, self.guard()))?;

        let Report { mut text, mut json, .. } = describe(&operator, &data.coefficients(trajectory.index)?)?;
        text += &self.describe_adapted(adapted.as_slice()).text;
        let names = matched.fields.iter().map(|&field| &names[field]).collect_vec();
        text += &describe_explanation(explanation.as_ref(), &names);
        if explanation.as_ref().is_some_and(Explanation::is_doubtful) {
            let causes = "The data may be noisy, its frames too far apart (or, with noise, too close: see --stride), or its equation another";
            self.notice(format!(
                "the operator leaves much of the change unexplained, so do not trust its coefficients. {causes}"
            ));
        }
        let explained = explanation.as_ref().and_then(Explanation::mean);
        json["explained"] = json!(explained);
        json["explained_by_field"] = names
            .iter()
            .zip(explanation.iter().flat_map(|own| &own.0))
            .map(|(name, share)| (*name, json!(share)))
            .collect();
        json["last_frame"] = last_frame.into();
        json["refinement"] = json!(refinement);
        json["composition"] = json!(adapted.and_then(|own| own.composition));
        text.extend(options.out.iter().map(|out| format!("wrote {}\n", out.display())));
        let path = options.out.clone().unwrap_or_else(|| operator.spec.name().into());
        Ok(Discovered { operator: super::Model { inner: operator, path }, explained, report: Report::new(text, json) })
    }

    fn discover_equation(
        &self,
        given: &super::Model,
        model: &Model,
        set: &Set,
        options: &DiscoverOptions,
    ) -> Result<Discovered> {
        options.report.as_deref().map(report::require_html).transpose()?;
        if let Some(path) = &options.spec_out {
            if path.extension().is_none_or(|ending| ending != "disco") {
                return Err(Error::file(path, "for a spec, name a file that ends in .disco"));
            }
            given.keep_inputs(path, set)?;
        }
        if options.compose || options.dictionary.is_some() {
            return Err(Error::Invalid(
                "an equation is fitted from its own terms: leave out --compose and --dictionary".into(),
            ));
        } else if options.refine > 0 {
            self.notice("an equation is fitted until it settles, so --refine adds nothing");
        }
        let mut segments = all_segments(set)?;
        segments.retain(|own| {
            options
                .trajectory
                .is_none_or(|wanted| set.files[own.trajectory.file].number(own.trajectory.index) == wanted)
        });
        if segments.is_empty() {
            return Err(no_such_trajectory(set));
        }
        segments.iter_mut().for_each(|own| own.frames.start = own.frames.start.max(options.start));
        let matched = self.matched(model, options.system.as_deref(), set, options.start)?;
        let fitted = self.fit_equation(model, &matched, set, &segments)?;
        let Fitted { operator, formula, discovery, .. } = &fitted;
        options.out.iter().try_for_each(|out| operator.save(out, self.guard()))?;
        if let Some(path) = &options.report {
            report::of_equation(formula, discovery, &set.description().grid(), &fitted.findings())
                .save(path, self.guard())?;
        }
        // All else has been saved, and is still worth showing.
        let write = |path: &PathBuf| self.guard().save(path, None, operator.written_out(formula)?);
        let spec_out = options
            .spec_out
            .clone()
            .filter(|path| write(path).inspect_err(|fault| self.tell(Event::Fault(fault))).is_ok());
        let Report { mut text, mut json, .. } = fitted.report();
        text.extend(
            [&options.out, &spec_out, &options.report]
                .into_iter()
                .flatten()
                .map(|out| format!("wrote {}\n", out.display())),
        );
        json["system"] = operator.systems[0].name.clone().into();
        json["found"] = json!(operator.frozen);
        let explained = Some(if discovery.theta.is_empty() && !discovery.explains() {
            0.0
        } else {
            1.0 - discovery.unexplained.powi(2)
        });
        json["explained"] = json!(explained);
        let path = options.out.clone().unwrap_or_else(|| operator.spec.name().into());
        Ok(Discovered {
            operator: super::Model { inner: fitted.operator, path },
            explained,
            report: Report { text, json, failed: spec_out != options.spec_out },
        })
    }
}

fn no_such_trajectory(set: &Set) -> Error {
    let all = count(set.trajectories().count(), "trajectory");
    Error::Invalid(format!("--trajectory is not among the {all} given, which are counted from 0"))
}

/// The system and the record of an operator that was found from the first to the last of `frames`.
pub(super) fn origin(
    matched: &Match,
    set: &Set,
    domain: &Domain,
    trajectory: Trajectory,
    frames: [usize; 2],
) -> (System, Frozen) {
    let data = &set.files[trajectory.file];
    let names = set.description().fields();
    let mut system = matched.system.clone();
    system.readings = vec![ReadingRecord::of(data).at_any_time_step()];
    system.fields.iter_mut().zip(&matched.fields).for_each(|(field, &own)| field.name = Some(names[own].clone()));
    let origin = Frozen {
        axes: set.description().axes.iter().map(|axis| axis.name.clone()).collect(),
        grid: domain.grid.clone(),
        spacing: domain.spacing(),
        time_step: domain.time_step(),
        time_unit: matched.system.time_unit().or(data.time_unit()).filter(|_| data.time_step().is_some()).cloned(),
        has_times: data.time_step().is_some(),
        file: data.path().display().to_string(),
        trajectory: data.number(trajectory.index),
        frames: frames.map(|frame| data.stored_frame(frame)),
        parts: vec![],
    };
    (system, origin)
}

fn describe_explanation(explanation: Option<&Explanation>, names: &[&String]) -> String {
    let Some((explanation, mean)) = explanation.and_then(|own| Some((own, own.mean()?))) else {
        return "the context does not change, or has one frame, so nothing shows whether the operator is right\n"
            .into();
    };
    // Rounded down, so that only a perfect fit shows as 100%.
    let percent = |share: f64| format!("{:.2}%", (1e4 * share.max(0.0)).floor() / 100.0);
    let each =
        names.iter().zip(&explanation.0).filter_map(|(name, share)| Some(format!("{name} {}", percent((*share)?))));
    let each = if names.len() > 1 { format!(" ({})", each.format(", ")) } else { String::new() };
    format!("it explains {} of the change between the context's frames{each}\n", percent(mean))
}

/// A saved operator, with any coefficients that its data has `recorded`.
pub(super) fn describe(operator: &Model, recorded: &Coefficients) -> Result<Report> {
    let domain = operator.frozen_domain(None)?;
    let mut small = vec![];
    let mut len = 0;
    let is_sum = operator.frozen.as_ref().is_some_and(|found| !found.parts.is_empty());
    let axes = operator.frozen.iter().flat_map(|found| &found.axes).map(String::as_str).collect_vec();
    for (key, slice) in operator.theta_slices(&domain)? {
        let values = operator.values(&key, &slice.shape)?;
        len += values.len();
        small.extend(
            (values.len() <= SHOWN && !key.ends_with(".bias") && !(is_sum && slice.name == Spec::SUM_WEIGHTS))
                .then(|| (operator.slice_label(&slice.name, &axes), values)),
        );
    }
    let mut text = format!("the operator of {}, with {} in θ\n", operator.systems[0], count(len, "value"));
    if let Some(Frozen { trajectory, file, frames: [first, last], time_step, time_unit, .. }) = &operator.frozen {
        text += &format!(
            "found in trajectory {trajectory} of {file}, frames {first} to {last}, at a time step of {}\n",
            duration(*time_step, time_unit.as_ref())
        );
    }
    if let Some(Report { text: equation, mut json, .. }) = operator.formula()?.as_ref().map(describe_formula) {
        json["system"] = operator.systems[0].name.clone().into();
        json["found"] = json!(operator.frozen);
        json["theta"] = len.into();
        return Ok(Report::new(text + &equation, json));
    }
    let parts = describe_parts(operator)?;
    text.extend(parts.iter().map(|own| own.text.as_str()));
    for (name, values) in &small {
        let known =
            recorded.get(name).map_or(String::new(), |&value| format!(" (the data records {})", significant(value)));
        text += &format!("  {name} = {}{known}\n", values.iter().map(|&value| significant(value.into())).join(", "));
    }
    for (name, _) in small.iter().filter(|(name, _)| axes.len() > 1 && operator.slice_label(name, &axes) == *name) {
        if let Some((_, axis)) =
            named_axis(name).filter(|&(_, axis)| axes.get(axis).is_some_and(|own| !name.ends_with(own)))
        {
            text += &format!("if the spec names axes by their place, {name} is along {}\n", axes[axis]);
        }
    }
    let coefficients: serde_json::Value = small.into_iter().map(|(name, values)| (name, json!(values))).collect();
    Ok(Report::new(
        text,
        json!({"system": operator.systems[0].name, "found": operator.frozen, "theta": len, "coefficients": coefficients, "parts": parts.map(|own| own.json)}),
    ))
}
