//! A general model has no system of the user's. It lends the weights of one with the same shape.

use itertools::{Itertools, izip};

use super::conditions::sides_of;
use super::survey::survey;
use super::windows::View;
use crate::base::domain::Variation;
use crate::base::metrics::Mean;
use crate::base::text::{count, suggest};
use crate::data::corpus::{Set, Trajectory};
use crate::data::splits::Segment;
use crate::model::provenance::ReadingRecord;
use crate::model::{Clock, Model, System};
use crate::{Error, Result};

/// The trajectories that tell how much the data varies.
const SURVEYED: usize = 16;

fn shape_of(system: &System) -> (usize, usize, bool) {
    (system.rank(), system.fields.len(), system.has_walls())
}

/// With the set's names and boundary. Its variation is that of the contexts from `start`, and owes nothing to later frames.
pub fn system_for(model: &Model, name: Option<&str>, set: &Set, start: usize) -> Result<System> {
    let data = &set.files[0];
    let description = set.description();
    let fields = data.fields_in_order();
    let names = fields.iter().map(|&field| description.fields()[field].clone()).collect_vec();
    let mut system = System::new(&description.name, &description.boundary(), &names);
    let general = || model.systems.iter().filter(|own| own.is_general && name.is_none_or(|name| name == own.name));
    if let Some(name) = name.filter(|_| general().next().is_none()) {
        let hint = suggest(name, model.systems.iter().map(|system| &*system.name));
        return Err(Error::Invalid(format!("the model has no system `{name}`: {hint}")));
    }
    let Some(lender) = general().find(|own| shape_of(own) == shape_of(&system)) else {
        return Err(Error::file(data.path(), misfit(&system, general().collect())));
    };
    system.sides = if lender.sides.is_empty() { vec![] } else { sides_of(data, &fields) };
    system.is_masked = lender.is_masked;
    let holds_other_sides = !description.domain()?.fixed_sides().eq(lender.domain(&description.grid())?.fixed_sides());
    let unseen = [
        ("inputs", description.input_fields().len() > lender.inputs.len()),
        ("cells outside the domain", description.is_masked && !lender.is_masked),
        ("sides that are held at a value, or left free, in a way", holds_other_sides),
    ];
    if let Some((what, _)) = unseen.iter().find(|(_, is_there)| *is_there) {
        let hint = "train on it, and start from this model with --from if you like";
        return Err(Error::file(data.path(), format!("it has {what} that the model never saw: {hint}")));
    }
    izip!(&mut system.fields, &lender.fields).for_each(|(own, theirs)| own.column = theirs.column.clone());
    system.lender = Some(lender.name.clone());
    system.dictionary = lender.dictionary.clone();
    system.constants = lender.constants.clone();
    system.inputs = lender.inputs.clone();
    system.clock = lender.clock.as_ref().map(|_| Clock::of(data));
    system.readings = vec![ReadingRecord::of(data).at_any_time_step()];

    let context = model.spec.networks(&lender.any_domain(&model.spec)?)?.context;
    let view = View { set, fields: &fields, constants: &[], inputs: &[] };
    let surveyed = |trajectory: Trajectory| {
        let end = start.saturating_add(context).min(set.files[trajectory.file].frames());
        let mut own = system.clone();
        survey(view, &[Segment { trajectory, frames: end.saturating_sub(context)..end, earliest: 0 }], &mut own)
            .map(|()| own)
    };
    // Each by itself, because each context has its own scale.
    let step = set.trajectories().count().div_ceil(SURVEYED);
    let each: Vec<_> = set.trajectories().step_by(step).map(surveyed).try_collect()?;
    // Kernels hold these as constants. Rounded to powers of two, they serve files that are much alike.
    let typical = |value: &dyn Fn(&Variation) -> f64| {
        let logarithms = each.iter().map(|own| own.variation.as_ref().map(|own| value(own).log2()));
        Mean::of(logarithms).unwrap_or(0.0).round().exp2()
    };
    let detail = (0..system.rank()).map(|axis| typical(&|own| own.detail[axis])).collect();
    system.variation = Some(Variation { detail, pace: typical(&|own| own.pace) });
    Ok(system)
}

fn misfit(system: &System, general: Vec<&System>) -> String {
    let of_rank = |rank: usize| {
        let alike = general.iter().filter(|own| own.rank() == rank && own.has_walls() == system.has_walls());
        let fields = alike.map(|own| own.fields.len()).sorted().dedup().join(", ");
        (!fields.is_empty()).then(|| format!("{fields} in {rank}D"))
    };
    let known = (1..=3).filter_map(of_rank).join(" and ");
    let kind = if system.has_walls() { "with walls" } else { "without walls" };
    let known = if known.is_empty() { "none".into() } else { format!("these numbers of fields: {known}") };
    format!(
        "it is {}D with {}, but {kind} the model takes {known}. Train a model on it, or choose its fields with --fields",
        system.rank(),
        count(system.fields.len(), "field")
    )
}
