//! Gives each set of files a system of the model, and each trajectory a split.

use itertools::{Itertools, izip};

use crate::Result;
use crate::data::Description;
use crate::data::corpus::{Set, Split, Trajectory, spread};
use crate::model::scaling::Units;
use crate::model::{Model, Seen, System};
use crate::study::score::{View, recorded_splits};

/// Frames that a system's statistics are taken from.
const SAMPLED_FRAMES: usize = 64;

pub struct Task {
    pub set: Set,
    /// Among the model's.
    pub system: usize,
    /// The data's field for each of the system's.
    fields: Vec<usize>,
    splits: Vec<Split>,
}

impl Task {
    pub fn view(&self) -> View<'_> {
        View { set: &self.set, fields: &self.fields }
    }

    pub fn trajectories(&self, split: Split) -> Vec<Trajectory> {
        self.set
            .trajectories()
            .zip(&self.splits)
            .filter(|(_, own)| **own == split)
            .map(|(trajectory, _)| trajectory)
            .collect()
    }

    pub fn seen(&self) -> Result<Vec<Seen>> {
        let [valid, test] = [Split::Valid, Split::Test].map(|split| self.trajectories(split));
        let of_file = |(file, data): (usize, &crate::data::Dataset)| {
            let own = |all: &[Trajectory]| all.iter().filter(|held| held.file == file).map(|held| held.index).collect();
            Ok(Seen {
                path: data.path.display().to_string(),
                fingerprint: data.fingerprint()?,
                valid: own(&valid),
                test: own(&test),
            })
        };
        self.set.files.iter().enumerate().map(of_file).collect()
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
}

/// Adds to `model` the systems that it lacks.
pub fn assign(model: &mut Model, sets: Vec<Set>) -> Result<Vec<Task>> {
    let mut tasks: Vec<Task> = vec![];
    for set in sets {
        let description = set.description().clone();
        let is_taken = |index: &usize| {
            tasks.iter().any(|task| task.system == *index && !task.set.description().is_same_system(&description))
        };
        let is_named_so = |index: &usize| model.systems[*index].name.split('#').next() == Some(&description.name);
        let alike = (0..model.systems.len())
            .filter_map(|index| Some((index, fields_for(&model.systems[index], &description)?)));
        let alike = alike.sorted_by_key(|(index, _)| !is_named_so(index)).collect_vec();
        let own = alike.iter().find(|(index, _)| !is_taken(index) && (is_named_so(index) || !description.is_named));
        let (system, fields) = match own.cloned() {
            Some(own) => own,
            None => add_system(model, &description, alike.first()),
        };
        // Trajectories that the model has trained on must not become held out.
        let recorded = recorded_splits(&set, model.history.as_ref().map_or(&[], |history| &history.data))?;
        let splits =
            recorded.into_iter().zip(set.splits()).map(|(recorded, fresh)| recorded.unwrap_or(fresh)).collect_vec();
        if !splits.contains(&Split::Train) {
            return Err(crate::Error::file(
                &set.files[0].path,
                "all its trajectories are held out, so there is nothing to train on",
            ));
        }
        let task = Task { set, system, fields, splits };
        task.view().require_frames(1, 1)?;
        if model.systems[system].statistics.is_empty() {
            model.systems[system].statistics = task.statistics()?;
        }
        tasks.push(task);
    }
    Ok(tasks)
}

/// The data's field for each of the system's, if it has just those and the same boundary.
fn fields_for(system: &System, description: &Description) -> Option<Vec<usize>> {
    let names = description.fields();
    let in_order = || {
        (system.name == description.name && system.takes_fields_in_order(names.len()))
            .then(|| (0..names.len()).collect())
    };
    let fits = system.boundary == description.boundary() && system.fields.len() == names.len();
    system.find_fields(&names).or_else(in_order).filter(|_| fits)
}

/// A new system has its fields in the order of one that is `alike`, and shares the columns of those that are known.
fn add_system(
    model: &mut Model,
    description: &Description,
    alike: Option<&(usize, Vec<usize>)>,
) -> (usize, Vec<usize>) {
    let mut name = description.name.clone();
    for copy in 2.. {
        if model.systems.iter().all(|system| system.name != name) {
            break;
        }
        name = format!("{}#{copy}", description.name);
    }
    let names = description.fields();
    let fields = alike.map_or_else(|| (0..names.len()).collect(), |(_, fields)| fields.clone());
    let mut system =
        System::new(&name, &description.boundary(), &fields.iter().map(|&field| names[field].clone()).collect_vec());
    for field in &mut system.fields {
        if let Some(known) =
            model.systems.iter().flat_map(|system| &system.fields).find(|known| known.name == field.name)
        {
            field.column = known.column.clone();
        }
    }
    model.systems.push(system);
    (model.systems.len() - 1, fields)
}
