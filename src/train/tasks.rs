//! Gives each set of files a system of the model, and each trajectory a split.

use itertools::{Itertools, izip};

use crate::Result;
use crate::data::corpus::{Set, Trajectory};
use crate::data::splits::{self, Split, spread};
use crate::data::{Dataset, Precedent};
use crate::model::scaling::Units;
use crate::model::{Model, Seen, System};
use crate::study::matching::sampling_warnings;
use crate::study::score::{Record, View, records};

/// Frames that a system's statistics are taken from.
const SAMPLED_FRAMES: usize = 64;

pub struct Task<'a> {
    pub set: &'a Set,
    /// Among the model's.
    pub system: usize,
    /// The data's field for each of the system's.
    fields: Vec<usize>,
    constants: Vec<usize>,
    splits: Vec<Split>,
}

impl Task<'_> {
    pub fn view(&self) -> View<'_> {
        View { set: self.set, fields: &self.fields, constants: &self.constants }
    }

    pub fn trajectories(&self, split: Split) -> Vec<Trajectory> {
        self.set
            .trajectories()
            .zip(&self.splits)
            .filter(|(_, own)| **own == split)
            .map(|(trajectory, _)| trajectory)
            .collect()
    }

    pub fn seen(&self) -> Vec<Seen> {
        let of_file = |data: &Dataset| Seen {
            path: data.path().display().to_string(),
            fingerprint: data.fingerprint().into(),
            valid: vec![],
            test: vec![],
            unused: (0..data.stored_trajectories()).filter(|&index| !data.reading.takes(data.number(index))).collect(),
        };
        let mut seen = self.set.files.iter().map(of_file).collect_vec();
        for (Trajectory { file, index }, split) in self.set.trajectories().zip(&self.splits) {
            match split {
                Split::Valid => seen[file].valid.push(index),
                Split::Test => seen[file].test.push(index),
                Split::Train => {}
            }
        }
        seen
    }

    /// The largest magnitude of each constant field, in trajectories from all through the training ones.
    fn constant_scales(&self) -> Result<Vec<f64>> {
        let (trajectories, mut largest) = (self.trajectories(Split::Train), vec![0f32; self.constants.len()]);
        for &trajectory in trajectories.iter().step_by(trajectories.len().div_ceil(SAMPLED_FRAMES)) {
            for (largest, field) in
                izip!(&mut largest, self.view().constants(trajectory)?.chunks(self.set.description().cells()))
            {
                *largest = field.iter().fold(*largest, |largest, value| largest.max(value.abs()));
            }
        }
        Ok(largest.into_iter().map(|largest| if largest.is_normal() { largest.into() } else { 1.0 }).collect())
    }

    /// Each field's mean and deviation, over frames from all through the training trajectories.
    fn statistics(&self) -> Result<Vec<Units>> {
        let (view, trajectories) = (self.view(), self.trajectories(Split::Train));
        let mut frames = vec![vec![]; self.fields.len()];
        for index in 0..SAMPLED_FRAMES {
            let trajectory = trajectories[index * trajectories.len() / SAMPLED_FRAMES];
            let frame = view.read(trajectory, (spread(index + 1) * view.frames(trajectory) as f64) as usize, 1)?;
            izip!(&mut frames, frame.chunks(self.set.description().cells()))
                .for_each(|(frames, field)| frames.push(Units::of(field)));
        }
        let pooled = |frames: &Vec<Units>| {
            let offset = frames.iter().map(|frame| frame.offset).sum::<f64>() / frames.len() as f64;
            let squares = frames.iter().map(|frame| frame.scale.powi(2) + (frame.offset - offset).powi(2));
            Units { offset, scale: (squares.sum::<f64>() / frames.len() as f64).sqrt() }
        };
        Ok(frames.iter().map(pooled).collect())
    }

    /// Gives a system the scales that it lacks, and has it remember how the files were read.
    fn describe_to(&self, system: &mut System) -> Result<()> {
        if system.statistics.is_empty() {
            system.statistics = self.statistics()?;
            izip!(&mut system.constants, self.constant_scales()?).for_each(|(constant, scale)| constant.scale = scale);
        }
        for own in self.set.files.iter().map(Precedent::of) {
            if !system.readings.iter().any(|known| known.is_like(&own)) {
                system.readings.push(own);
            }
        }
        Ok(())
    }
}

/// Adds to `model` the systems that it lacks.
pub fn assign<'a>(model: &mut Model, sets: &'a [Set], notice: &mut dyn FnMut(String)) -> Result<Vec<Task<'a>>> {
    let (mut tasks, known): (Vec<Task>, _) = (vec![], model.systems.clone());
    for set in sets {
        let (data, description) = (&set.files[0], set.description());
        let is_taken = |index: &usize| {
            tasks.iter().any(|task| task.system == *index && !task.set.description().is_same_system(description))
        };
        let is_named_so = |index: &usize| model.systems[*index].name.split('#').next() == Some(&description.name);
        let alike =
            (0..model.systems.len()).filter_map(|index| Some((index, fields_for(&model.systems[index], data)?)));
        let alike = alike.sorted_by_key(|(index, _)| !is_named_so(index)).collect_vec();
        let own = alike.iter().find(|(index, _)| !is_taken(index) && (is_named_so(index) || !description.is_named));
        let (system, fields) = match own.cloned() {
            Some(own) => own,
            None => add_system(model, data, alike.first())?,
        };
        let constants = model.systems[system].find_constants(description).unwrap_or_default();
        if constants.len() < description.constant_fields().len() {
            let (name, all) = (&model.systems[system].name, description.constant_fields().join(", "));
            notice(format!("`{name}` reads {} of its constant fields ({all}): see `with_constants`", constants.len()));
        }
        known.get(system).into_iter().flat_map(|known| sampling_warnings(known, set)).for_each(&mut *notice);
        // Trajectories that the model has trained on must not become held out.
        let recorded = records(set, model.history.as_ref().map_or(&[], |history| &history.data));
        let kept = |(record, fresh)| if let Record::Used(split) = record { split } else { fresh };
        let splits = recorded.into_iter().zip(splits::choose(set)).map(kept).collect_vec();
        if !splits.contains(&Split::Train) {
            return Err(crate::Error::file(
                data.path(),
                "all its trajectories are held out, so there is nothing to train on",
            ));
        }
        let task = Task { set, system, fields, constants, splits };
        task.view().require_frames(1, 1)?;
        task.describe_to(&mut model.systems[system])?;
        tasks.push(task);
    }
    Ok(tasks)
}

/// The data's field for each of the system's, if it has just those, the same boundary and the constant fields.
fn fields_for(system: &System, data: &Dataset) -> Option<Vec<usize>> {
    let (description, names) = (data.description(), data.description().fields());
    let in_order = || {
        (system.name == description.name && system.takes_fields_in_order(names.len())).then(|| data.fields_in_order())
    };
    let fits = system.boundary == description.boundary() && system.fields.len() == names.len();
    system.find_fields(&names).or_else(in_order).filter(|_| fits && system.find_constants(description).is_ok())
}

/// A new system has its fields in the order of one that is `alike`, and shares the columns of those that are known.
fn add_system(model: &mut Model, data: &Dataset, alike: Option<&(usize, Vec<usize>)>) -> Result<(usize, Vec<usize>)> {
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
    model.systems.push(system.offering(&description.constant_fields(), &model.spec, &description.grid())?);
    Ok((model.systems.len() - 1, fields))
}
