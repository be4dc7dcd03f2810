//! Which of a model's systems a data file is, and which of its fields are which.

use itertools::Itertools;

use super::conditions::sides_of;
use super::general;
use super::windows::View;
use crate::base::domain::Domain;
use crate::base::text::{count, suggest};
use crate::data::Dataset;
use crate::data::corpus::Set;
use crate::lang::Spec;
use crate::model::provenance::ReadingRecord;
use crate::model::{Field, Frozen, Model, System};
use crate::{Error, Result};

pub struct Match {
    /// With the data's mask and the values of its sides.
    pub system: System,
    /// The data's field for each of the system's.
    pub fields: Vec<usize>,
    /// The data's channel for each of the system's constant fields.
    pub constants: Vec<usize>,
    pub inputs: Vec<usize>,
    pub notices: Vec<String>,
}

impl Match {
    pub fn view<'a>(&'a self, set: &'a Set) -> View<'a> {
        View { set, fields: &self.fields, constants: &self.constants, inputs: &self.inputs }
    }
}

/// Where a set's files are sampled unlike the data that `system` was trained on.
pub fn sampling_warnings(system: &System, set: &Set) -> Vec<String> {
    let each = set
        .files
        .iter()
        .flat_map(|data| ReadingRecord::warnings(&system.readings, data).into_iter().map(move |text| (data, text)));
    each.unique_by(|(_, text)| text.clone())
        .take(8)
        .map(|(data, text)| format!("{}: {text}", data.path().display()))
        .collect()
}

pub fn find(model: &Model, name: Option<&str>, set: &Set) -> Result<Match> {
    find_from(model, name, set, 0)
}

/// A general model learns how much the data varies from the contexts that begin at the frame `start`.
pub fn find_from(model: &Model, name: Option<&str>, set: &Set, start: usize) -> Result<Match> {
    let is_particular = |system: &System| !system.is_general && name == Some(&system.name);
    if model.is_general() && !model.systems.iter().any(is_particular) {
        let system = general::system_for(model, name, set, start)?;
        return among(std::slice::from_ref(&system), &model.spec, None, set);
    }
    among(&model.systems, &model.spec, name, set)
}

pub fn among(systems: &[System], spec: &Spec, name: Option<&str>, set: &Set) -> Result<Match> {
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
        let named = by_name(system);
        // Best is a system that has just these fields, this boundary and this name. Later ones of a name end in `#2` and so on.
        let distance = (
            named.is_none(),
            system.fields.len() != names.len(),
            system.boundary != description.boundary(),
            system.name.split('#').next() != Some(&description.name),
            system.sides != sides_of(data, named.as_ref().unwrap_or(&offered)),
            system.is_masked != description.is_masked,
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
    let lacking = |name| {
        Error::file(data.path(), format!("`{}` needs the input `{name}`, which it lacks (see --inputs)", system.name))
    };
    let inputs = system.find_inputs(description).map_err(lacking)?;
    if inputs.len() < description.input_fields().len() {
        let message =
            format!("`{}` was not trained with the inputs {}", system.name, description.input_fields().join(", "));
        return Err(spec.fault_in_model(message, "leave them out of --inputs, or train with them"));
    }
    if is_by_order && chosen.is_empty() && (names.len() > 1 || name.is_none()) {
        notices.push(format!("taking {} as the fields of {system}, in that order", names.join(", ")));
    }
    let is_moved = |(field, own): (&Field, &usize)| {
        field.name.as_ref().is_some_and(|name| *name != all_names[*own] && names.contains(name))
    };
    if !is_by_order && chosen.len() == fields.len() && *chosen != fields {
        notices.push(format!("--fields has the fields of {system} in another order: matching them by name"));
    } else if is_by_order && system.fields.iter().zip(&fields).any(is_moved) {
        let cause = format!("{held}, an order that would give one field of {system} another's values");
        return Err(Error::file(data.path(), format!("{cause}. If that is meant, rename them with --names")));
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
        .filter(|(channel, _)| !constants.contains(channel) && !inputs.contains(channel));
    let unread = unread.map(|(_, name)| name).join(", ");
    notices.extend((!unread.is_empty()).then(|| format!("`{}` does not read {unread}", system.name)));
    let system = system.clone().meeting(data, &fields, spec, &mut |text| notices.push(text))?;
    Ok(Match { system, fields, constants, inputs, notices })
}

/// Says if a spec has stencils in physical units, and the data does not give those units.
pub fn lacking_units(spec: &Spec, domain: &Domain, data: &Dataset) -> Result<Option<String>> {
    let lacks_spacing = data.description().axes.iter().any(|axis| axis.cell_size().is_none() && axis.len > 1);
    let depends_on = |spacing: f64, time_step: f64| {
        let other = domain.spacing().iter().map(|own| own * spacing).collect_vec();
        spec.depends_on_steps(domain, &domain.clone().with_steps(&other, domain.time_step() * time_step)?)
    };
    let per_cell = (lacks_spacing && depends_on(3.0, 1.0)?).then_some(["coordinates", "per cell", "--spacing"]);
    let per_frame = (data.time_step().is_none() && depends_on(1.0, 3.0)?).then_some(["times", "per frame", "--dt"]);
    let list = |part: usize, joint| [per_cell, per_frame].iter().flatten().map(|words| words[part]).join(joint);
    Ok(per_cell.or(per_frame).map(|_| {
        let [lacking, per, options] = [list(0, " or "), list(1, " and "), list(2, " and ")];
        format!(
            "{}: it has no {lacking}, so the coefficients of {} are {per}: give {options}",
            data.path().display(),
            spec.name()
        )
    }))
}

/// Says if an operator knows its cell size or its time step, and the data does not.
pub fn lacking_found_units(found: &Frozen, system: &System, data: &Dataset) -> Option<String> {
    let is_known = |axis| system.readings.iter().all(|known| !known.lacks_cell_size(axis));
    let lacks_spacing = (0..)
        .zip(&data.description().axes)
        .any(|(index, axis)| axis.cell_size().is_none() && axis.len > 1 && is_known(index));
    let lacking = [
        (lacks_spacing, "cell size (see --spacing)"),
        (found.has_times && data.time_step().is_none(), "time step (see --dt)"),
    ];
    let lacking = lacking.iter().filter(|(lacks, _)| *lacks).map(|(_, what)| what).join(" and ");
    (!lacking.is_empty()).then(|| {
        format!("{}: it does not give its own, so it is taken to have the operator's {lacking}", data.path().display())
    })
}
