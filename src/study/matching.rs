//! Which of a model's systems a data file is, and which of its fields are which.

use itertools::Itertools;

use super::score::View;
use crate::data::Precedent;
use crate::data::corpus::Set;
use crate::model::System;
use crate::text::{count, suggest};
use crate::{Error, Result};

pub struct Match<'a> {
    pub system: &'a System,
    /// The data's field for each of the system's.
    pub fields: Vec<usize>,
    /// The data's channel for each of the system's constant fields.
    pub constants: Vec<usize>,
    pub notices: Vec<String>,
}

impl Match<'_> {
    pub fn view<'a>(&'a self, set: &'a Set) -> View<'a> {
        View { set, fields: &self.fields, constants: &self.constants }
    }
}

/// Where a set's files are sampled unlike the data that `system` was trained on.
pub fn sampling_warnings(system: &System, set: &Set) -> Vec<String> {
    let each = set
        .files
        .iter()
        .flat_map(|data| Precedent::warnings(&system.readings, data).into_iter().map(move |text| (data, text)));
    each.unique_by(|(_, text)| text.clone())
        .take(8)
        .map(|(data, text)| format!("{}: {text}", data.path().display()))
        .collect()
}

pub fn find<'a>(systems: &'a [System], name: Option<&str>, set: &Set) -> Result<Match<'a>> {
    let (data, description) = (&set.files[0], set.description());
    let (all_names, rank, chosen) = (description.fields(), description.axes.len(), &data.named_order);
    let offered = data.fields_in_order();
    let names = offered.iter().map(|&field| all_names[field].clone()).collect_vec();
    let by_name =
        |system: &System| Some(system.find_fields(&names)?.into_iter().map(|index| offered[index]).collect_vec());
    let in_order = |system: &System| {
        let is_up_to_the_user = !chosen.is_empty() || !data.has_field_names();
        (system.takes_fields_in_order(names.len()) || is_up_to_the_user && system.fields.len() == names.len())
            .then(|| offered.clone())
    };
    let candidates = match name {
        None => systems.iter().collect_vec(),
        Some(name) => {
            let unknown = || {
                Error::Invalid(format!(
                    "the model has no system `{name}`: {}",
                    suggest(name, systems.iter().map(|system| &*system.name))
                ))
            };
            vec![systems.iter().find(|system| system.name == name).ok_or_else(unknown)?]
        }
    };
    let fitting = candidates.iter().filter(|system| system.rank() == rank).filter_map(|&system| {
        // An order that the user gave comes before names.
        let named = by_name(system).map(|named| if chosen.len() == named.len() { offered.clone() } else { named });
        // Best is a system that has just these fields, this boundary and this name.
        let distance = (
            named.is_none(),
            system.fields.len() != names.len(),
            system.boundary != description.boundary(),
            system.name != description.name,
            system.constants.len() != description.constant_fields().len(),
        );
        Some((distance, system, named.or_else(|| in_order(system))?))
    });
    let held = format!("it is {rank}D with {} ({})", count(names.len(), "field"), names.join(", "));
    let ((is_by_order, ..), system, fields) =
        match fitting.min_set_by_key(|(distance, ..)| *distance).into_iter().at_most_one() {
            Ok(Some(best)) => best,
            Ok(None) => {
                let hint = "If only the names differ, list the data's fields in the system's order with --fields";
                return Err(Error::file(
                    data.path(),
                    format!("{held}, but the model has {}. {hint}", candidates.iter().join("; ")),
                ));
            }
            Err(several) => {
                let names = several.map(|(_, system, _)| &system.name).join(", ");
                return Err(Error::file(
                    data.path(),
                    format!("{held}, which fits several systems: choose from {names} with --system"),
                ));
            }
        };
    let lacking = |name| {
        Error::file(
            data.path(),
            format!("`{}` needs the constant field `{name}`, which it lacks (see --constants)", system.name),
        )
    };
    let (constants, mut notices) =
        (system.find_constants(description).map_err(lacking)?, sampling_warnings(system, set));
    if is_by_order && chosen.is_empty() && (names.len() > 1 || name.is_none()) {
        notices.push(format!("taking {} as the fields of {system}, in that order", names.join(", ")));
    }
    if description.axes.iter().zip(&system.boundary).any(|(axis, own)| axis.boundary != Some(*own))
        && system.boundary != description.boundary()
    {
        let (theirs, ours) = (description.boundary().iter().join(","), system.boundary.iter().join(","));
        notices.push(format!(
            "the data's boundary is {theirs}, but `{}` was trained with {ours}: using that",
            system.name
        ));
    }
    if fields.len() < names.len() {
        let unused = offered.iter().filter(|field| !fields.contains(field)).map(|&field| &all_names[field]).join(", ");
        notices.push(format!("`{}` does not predict {unused}", system.name));
    }
    let unread = description
        .channels()
        .into_iter()
        .enumerate()
        .skip(all_names.len())
        .filter(|(channel, _)| !constants.contains(channel));
    let unread = unread.map(|(_, name)| name).join(", ");
    notices.extend((!unread.is_empty()).then(|| format!("`{}` does not read {unread}", system.name)));
    Ok(Match { system, fields, constants, notices })
}
