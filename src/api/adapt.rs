//! `--compose`, `--dictionary` and `--refine`, which `predict`, `eval` and `discover` share.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;

use itertools::Itertools;
use serde_json::json;

use super::{Data, Model, Report, Runtime};
use crate::base::text::{count, significant, table};
use crate::config::Recipe;
use crate::data::corpus::Set;
use crate::data::seen::{Memory, Record};
use crate::data::splits::Split;
use crate::lang::Spec;
use crate::model::adaptation::{Adaptation, Adapted, Composition, Entry, Refinement};
use crate::model::frozen::THETA;
use crate::model::{self, Predictor, System};
use crate::study::dictionary::{self, Dictionary};
use crate::study::evaluate::division;
use crate::study::explanation::TRUSTED;
use crate::study::matching::{self, Match};
use crate::study::windows::windows;
use crate::{Error, Result};

pub const REFINE_RATE: f64 = 0.01;

/// As the options of the same names.
pub struct Wishes<'a> {
    pub compose: bool,
    pub dictionary: Option<&'a Data>,
    pub refine: usize,
    pub refine_rate: f64,
    /// Whether the command also asks for another θ than the first context's.
    pub changes_theta: bool,
    /// What the command writes, which must not be the dictionary's data.
    pub out: Option<&'a Path>,
}

impl Wishes<'_> {
    pub fn checked(&self) -> Result<Adaptation> {
        let Wishes { refine, refine_rate, .. } = *self;
        let adaptation = Adaptation { compose: self.compose || self.dictionary.is_some(), refine, refine_rate };
        if !refine_rate.is_normal() || refine_rate < 0.0 {
            Err(Error::Invalid(format!("the rate of refining must be above 0, but it is {refine_rate}")))
        } else if adaptation.is_asked_for() && self.changes_theta {
            let cause = "a composed or refined operator is kept for the whole rollout";
            Err(Error::Invalid(format!("{cause}: leave out --rediscover and --swap-theta")))
        } else {
            Ok(adaptation)
        }
    }
}

impl Runtime<'_> {
    /// `model`, which is `given` as it meets the data, with what `wishes` asks of its operators.
    pub(super) fn adapting<'m>(
        &self,
        given: &Model,
        model: &'m model::Model,
        matched: &mut Match,
        target: &Set,
        wishes: &Wishes,
    ) -> Result<Cow<'m, model::Model>> {
        let adaptation = wishes.checked()?;
        if !adaptation.is_asked_for() {
            return Ok(Cow::Borrowed(model));
        } else if model.frozen.is_some() {
            let hint = "give the model that it came from, or leave them out";
            return Err(Error::Invalid(format!(
                "--compose and --refine are for a model, and this is one operator: {hint}"
            )));
        }
        let mut model = model.clone();
        if let Some(data) = wishes.dictionary {
            let (_, sets) = self.open_with(given, data, true)?;
            wishes.out.iter().cartesian_product(&sets).try_for_each(|(out, set)| given.keep_inputs(out, set))?;
            self.dictionary_from(&sets, &model, &matched.system, target)?
                .give_to(&mut matched.system, &mut model.weights);
        }
        Ok(Cow::Owned(model::Model { adaptation, ..model }))
    }

    /// Of `system`, for use on the set `target`.
    fn dictionary_from(&self, sets: &[Set], model: &model::Model, system: &System, target: &Set) -> Result<Dictionary> {
        let each =
            sets.iter().map(|set| Ok((set, matching::among(std::slice::from_ref(system), &model.spec, None, set)?)));
        let (set, matched) = each.find_or_first(Result::<_>::is_ok).expect("data has a set")?;
        let path = set.files[0].path();
        if sets.len() > 1 {
            self.notice(format!(
                "the dictionary's data is of several systems or grids: using only that of {}",
                path.display()
            ));
        }
        let records = Memory::new(model.seen()).records(set);
        let division = division(set, &records);
        let is_new = |(_, record): &(_, &Record)| !matches!(record, Record::Used(_));
        let new: HashSet<_> = set.trajectories().zip(&records).filter(is_new).map(|(own, _)| own).collect();
        // What the model holds out must stay fit to score it on.
        let mut segments = division.segments(set, Split::Test)?;
        segments.retain(|own| new.contains(&own.trajectory));
        let marks: HashSet<_> = segments.iter().map(|own| set.identity(own.trajectory).mark).collect();
        if !marks.is_empty() && target.trajectories().any(|own| marks.contains(&target.identity(own).mark)) {
            self.notice("the dictionary comes from trajectories that it is used on, which flatters any score");
        }
        segments.extend(division.segments(set, Split::Train)?);
        if segments.is_empty() {
            return Err(Error::file(path, "the model holds all of it out, so no dictionary may come from it"));
        }
        let predictor = Predictor::on(&self.device, model, &matched.system, &set.files[0])?;
        let view = matched.view(set);
        view.require_window(&segments, predictor.context, 1)?;
        let most = model.history.as_ref().map_or(Recipe::default().windows, |own| own.settings.windows);
        let found = dictionary::gather(model, &predictor, view, &windows(&segments, predictor.context, 2 * most))?;
        if found.entries.is_empty() {
            return Err(Error::file(
                path,
                "it gives no dictionary: its frames do not change, or the model has no θ to find in them",
            ));
        }
        Ok(found)
    }

    /// What came of adapting the operators of these contexts. It warns of sums that explain little.
    pub(super) fn describe_adapted(&self, all: &[Adapted]) -> Report {
        let compositions = all.iter().filter_map(|own| own.composition.as_ref()).collect_vec();
        let refinements = all.iter().filter_map(|own| own.refinement.as_ref()).collect_vec();
        let median = |values: Vec<f64>| values.iter().copied().sorted_by(f64::total_cmp).nth(values.len() / 2);
        let of_sums = |value: fn(&Composition) -> f64| median(compositions.iter().copied().map(value).collect());
        let of_refined = |value: fn(&Refinement) -> f64| median(refinements.iter().copied().map(value).collect());
        let typically = if all.len() > 1 { " in the median" } else { "" };
        let mut text = String::new();
        if let Some((ours, discovered)) = of_sums(|own| own.error).zip(of_sums(|own| own.discovered_error)) {
            text += &format!(
                "composed: over the {} held back, the error is {ours:.2e} of the change{typically}; as discovered, {discovered:.2e}\n",
                count(compositions[0].held_back_frames, "frame")
            );
        }
        let kept = refinements.iter().filter(|own| own.steps_kept > 0).count();
        text += &match (&refinements[..], of_refined(|own| own.before).zip(of_refined(|own| own.after))) {
            (_, None) => String::new(),
            _ if kept == 0 => "refining did not help on the held-out pair of frames, so θ stays as it was\n".into(),
            ([own], Some((before, after))) => format!(
                "after {} of refining, the held-out pair's error fell from {before:.2e} to {after:.2e} of its change\n",
                count(own.steps_kept, "step")
            ),
            (_, Some((before, after))) => format!(
                "refining helped in {kept} of {}: the held-out pair's error went from {before:.2e} to {after:.2e} of its change{typically}\n",
                count(all.len(), "context")
            ),
        };
        let poor = compositions.iter().filter(|own| 1.0 - own.error.powi(2) < TRUSTED).count();
        if poor > 0 {
            self.notice(format!(
                "in {poor} of {}, no sum of the dictionary's operators explains the frames that were held back, so do not trust it",
                count(all.len(), "context")
            ));
        }
        if let unmatched @ 1.. = compositions.iter().filter(|own| own.entries.is_empty()).count() {
            self.notice(format!(
                "in {unmatched} of those, none even beats standing still: keeping the operator as it was discovered"
            ));
        }
        Report::new(text, json!(all))
    }
}

/// The parts of an operator, if it is a sum.
pub(super) fn describe_parts(operator: &model::Model) -> Result<Option<Report>> {
    let Some(parts) = operator.frozen.as_ref().map(|found| &found.parts).filter(|parts| !parts.is_empty()) else {
        return Ok(None);
    };
    let weights = operator.values(&format!("{THETA}.{}", Spec::SUM_WEIGHTS), &[parts.len()])?;
    let row = |(part, (entry, &weight)): (usize, (&Entry, &f32))| {
        let Entry { file, trajectory, frame, coefficients } = entry;
        vec![
            format!("part{part}"),
            significant(weight.into()),
            format!("trajectory {trajectory} of {file}, from frame {frame}"),
            coefficients.iter().map(|(name, &value)| format!("{name} = {}", significant(value))).join(", "),
        ]
    };
    let rows = table(&["", ">weight", "found in", "which records"], parts.iter().zip(weights).enumerate().map(row));
    let each = parts.iter().zip(weights).map(|(entry, weight)| json!({"weight": weight, "found": entry}));
    Ok(Some(Report::new(format!("it is a sum of {}:\n{rows}", count(parts.len(), "operator")), each.collect())))
}
