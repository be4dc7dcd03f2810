//! Gives each set of files a system of the model, and each frame a split.

use itertools::Itertools;

use super::Request;
use crate::config::Recipe;
use crate::data::Dataset;
use crate::data::corpus::Set;
use crate::data::seen::Memory;
use crate::data::splits::{Division, Segment, Split};
use crate::lang::Networks;
use crate::model::provenance::{ReadingRecord, Seen};
use crate::model::{Model, System};
use crate::study::conditions::sides_of;
use crate::study::matching::{lacking_units, sampling_warnings};
use crate::study::survey::survey;
use crate::study::windows::View;
use crate::{Error, Result};

pub struct Task<'a> {
    pub set: &'a Set,
    /// Among the model's.
    pub system: usize,
    /// The data's field for each of the system's.
    fields: Vec<usize>,
    constants: Vec<usize>,
    inputs: Vec<usize>,
    pub division: Division,
    /// For each split.
    segments: [Vec<Segment>; 3],
}

impl Task<'_> {
    pub fn view(&self) -> View<'_> {
        View { set: self.set, fields: &self.fields, constants: &self.constants, inputs: &self.inputs }
    }

    pub fn segments(&self, split: Split) -> &[Segment] {
        &self.segments[split as usize]
    }

    pub fn seen(&self) -> Vec<Seen> {
        Seen::of(self.set, &self.division)
    }

    /// Gives a system the scales that it lacks, and has it remember how the files were read.
    fn describe_to(&self, system: &mut System) -> Result<()> {
        if system.statistics.is_empty() {
            survey(self.view(), self.segments(Split::Train), system)?;
        }
        for data in &self.set.files {
            let is_free = system.clock.is_some() && data.is_uneven();
            let own = if is_free { ReadingRecord::of(data).at_any_time_step() } else { ReadingRecord::of(data) };
            if !system.readings.iter().any(|known| known.is_like(&own)) {
                system.readings.push(own);
            }
        }
        Ok(())
    }
}

/// Adds to `model` the systems that it lacks.
pub fn assign<'a>(model: &mut Model, request: &Request<'a>, notice: &mut dyn FnMut(String)) -> Result<Vec<Task<'a>>> {
    let mut tasks: Vec<Task> = vec![];
    let known = model.systems.clone();
    for set in request.sets {
        let data = &set.files[0];
        let description = set.description();
        let is_taken = |index: &usize| {
            tasks.iter().any(|task| task.system == *index && !task.set.description().is_same_system(description))
        };
        let is_named_so = |index: &usize| model.systems[*index].name.split('#').next() == Some(&description.name);
        let alike =
            (0..model.systems.len()).filter_map(|index| Some((index, fields_for(&model.systems[index], data)?)));
        let alike = alike.sorted_by_key(|(index, _)| !is_named_so(index)).collect_vec();
        let own = alike.iter().find(|(index, fields)| {
            let has_weights_for_it =
                || model.systems[*index].clone().meeting(data, fields, &model.spec, &mut drop).is_ok();
            !is_taken(index) && (is_named_so(index) || !description.is_named) && has_weights_for_it()
        });
        let (system, fields) = match own.cloned() {
            Some(own) => own,
            None => add_system(model, data, alike.first(), notice)?,
        };
        let constants = model.systems[system].find_constants(description).unwrap_or_default();
        let inputs = model.systems[system].find_inputs(description).unwrap_or_default();
        if own.is_some() || data.is_uneven() {
            model.systems[system] = model.systems[system].clone().meeting(data, &fields, &model.spec, notice)?;
        }
        if constants.len() < description.constant_fields().len() {
            let name = &model.systems[system].name;
            let all = description.constant_fields().join(", ");
            notice(format!("`{name}` reads {} of its constant fields ({all}): see `with_constants`", constants.len()));
        }
        known.get(system).into_iter().flat_map(|known| sampling_warnings(known, set)).for_each(&mut *notice);
        let domain = model.systems[system].domain_in(data)?;
        lacking_units(&model.spec, &domain, data)?.into_iter().for_each(&mut *notice);
        let Networks { context, settings, .. } = model.spec.networks(&domain)?;
        let Recipe { horizon, general, .. } = settings.training.with_flags(request.flags)?;
        model.systems[system].is_general |= general == Some(true);
        let division = Division::choose(set, request.splits_in_time.then_some([context, horizon]))?
            .keeping(set, &Memory::new(model.seen()).records(set));
        let [train, valid, test] = Split::ALL.map(|split| division.segments(set, split));
        let task = Task { set, system, fields, constants, inputs, segments: [train?, valid?, test?], division };
        if task.segments(Split::Train).is_empty() {
            return Err(Error::file(data.path(), "all its trajectories are held out, so there is nothing to train on"));
        }
        notice(format!("`{}` is {}", model.systems[system].name, task.division.describe(set)));
        task.view().require_frames(1, 1)?;
        task.describe_to(&mut model.systems[system])?;
        tasks.push(task);
    }
    Ok(tasks)
}

/// The data's field for each of the system's, if it has just those, the same boundary and inputs, and the constant fields.
fn fields_for(system: &System, data: &Dataset) -> Option<Vec<usize>> {
    let description = data.description();
    let names = data.description().fields();
    let in_order = || {
        (system.name == description.name && system.takes_fields_in_order(names.len())).then(|| data.fields_in_order())
    };
    let fits = system.boundary == description.boundary() && system.fields.len() == names.len();
    let has_inputs =
        system.find_inputs(description).is_ok_and(|inputs| inputs.len() == description.input_fields().len());
    let has_sides = |fields: &[usize]| system.sides.is_empty() || system.sides == sides_of(data, fields);
    let fields = system.find_fields(&names).or_else(in_order);
    fields.filter(|fields| fits && has_inputs && has_sides(fields) && system.find_constants(description).is_ok())
}

/// A new system has its fields in the order of one that is `alike`, and shares the columns of those that are known.
fn add_system(
    model: &mut Model,
    data: &Dataset,
    alike: Option<&(usize, Vec<usize>)>,
    notice: &mut dyn FnMut(String),
) -> Result<(usize, Vec<usize>)> {
    let description = data.description();
    let mut name = description.name.clone();
    for copy in 2.. {
        if model.systems.iter().all(|system| system.name != name) {
            break;
        }
        name = format!("{}#{copy}", description.name);
    }
    let names = description.fields();
    let fields = alike.map_or_else(|| data.fields_in_order(), |(_, fields)| fields.clone());
    let mut system =
        System::new(&name, &description.boundary(), &fields.iter().map(|&field| names[field].clone()).collect_vec());
    for field in &mut system.fields {
        if let Some(known) =
            model.systems.iter().flat_map(|system| &system.fields).find(|known| known.name == field.name)
        {
            field.column = known.column.clone();
        }
    }
    model.systems.push(system.offered(data, &fields, &model.spec, notice)?);
    Ok((model.systems.len() - 1, fields))
}
