//! Scores a model on the trajectories of a set that it has not trained on.

use super::matching::Match;
use super::score::{Record, Scorer, Scores, Theta, View, Window, records, windows};
use crate::backend::Device;
use crate::data::corpus::{Set, Trajectory};
use crate::data::splits::{self, Split};
use crate::model::engine::each_sample;
use crate::model::{Model, Predictor};
use crate::train::Recipe;
use crate::{Error, Result};

pub const HORIZONS: [usize; 5] = [1, 4, 8, 16, 32];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Choice {
    /// Those held out for testing, and those that the model never saw
    Test,
    /// Those that chose the best model
    Valid,
    /// Those that it trained on too
    All,
}

impl Choice {
    /// The least seen first.
    pub const ANY: [Choice; 3] = [Choice::Test, Choice::Valid, Choice::All];

    pub fn noun(self) -> &'static str {
        match self {
            Choice::Test => "test trajectory",
            Choice::Valid => "validation trajectory",
            Choice::All => "trajectory",
        }
    }
}

pub struct Evaluation<'a> {
    pub model: &'a Model,
    pub matched: &'a Match<'a>,
    pub view: View<'a>,
    pub predictor: Predictor,
    pub choice: Choice,
    /// The most windows that a score may be taken on.
    pub most: usize,
    pub windows: Vec<Window>,
    pub trajectories: Vec<Trajectory>,
    /// Of those, the ones that the model trained on.
    pub trained_on: usize,
}

impl<'a> Evaluation<'a> {
    /// On the first of `choices` that has any trajectories.
    /// Without `most`, it takes as many windows as training did, and so gives the same figures.
    pub fn new(
        device: &Device,
        model: &'a Model,
        matched: &'a Match,
        set: &'a Set,
        choices: &[Choice],
        most: Option<usize>,
    ) -> Result<Evaluation<'a>> {
        let history = model.history.as_ref();
        let (records, given) = (records(set, history.map_or(&[], |history| &history.data)), splits::given(set));
        let is_asked_for = !set.files[0].reading.trajectories.is_empty();
        let split = |index: usize| match records[index] {
            Record::Used(split) => Some(split),
            Record::LeftOut => is_asked_for.then_some(Split::Test),
            Record::Unseen => Some(given.as_ref().map_or(Split::Test, |given| given[index])),
        };
        let has = |choice: Choice, index: usize| match choice {
            Choice::All => true,
            Choice::Valid => split(index) == Some(Split::Valid),
            Choice::Test => split(index) == Some(Split::Test),
        };
        let Some(&choice) = choices.iter().find(|&&choice| (0..records.len()).any(|index| has(choice, index))) else {
            return Err(Error::file(
                set.files[0].path(),
                "none of its trajectories is in this split: to score them all, add --split all",
            ));
        };
        let (trajectories, places): (Vec<_>, Vec<_>) =
            set.trajectories().zip(0..).filter(|&(_, index)| has(choice, index)).unzip();
        let (view, predictor) = (matched.view(set), Predictor::on(device, model, matched.system, &set.files[0])?);
        view.require_frames(predictor.context, 1)?;
        let most = most.unwrap_or(history.map_or(Recipe::default().windows, |history| history.settings.windows));
        Ok(Evaluation {
            windows: windows(view, &trajectories, predictor.context, most),
            trajectories,
            trained_on: places.iter().filter(|&&place| records[place] == Record::Used(Split::Train)).count(),
            model,
            matched,
            view,
            predictor,
            choice,
            most,
        })
    }

    /// Predicts the frames that a model with this longer `context` would.
    pub fn start_as_after(&mut self, context: usize) {
        let Some(spare) = context.checked_sub(self.predictor.context) else { return };
        self.windows = windows(self.view, &self.trajectories, context, self.most);
        self.windows.iter_mut().for_each(|window| window.start += spare);
    }

    /// The data's name for each of the system's fields.
    pub fn field_names(&self) -> Vec<String> {
        let names = self.view.set.description().fields();
        self.view.fields.iter().map(|&field| names[field].clone()).collect()
    }

    /// What `keep` takes of each context's θ, end to end.
    pub fn thetas(&self, windows: &[Window], keep: impl Fn(&[f32]) -> Vec<f32>) -> Result<Vec<f32>> {
        let (mut rollout, mut kept) = (self.predictor.rollout(self.model)?, vec![]);
        for batch in windows.chunks(self.predictor.batch_len()) {
            let contexts = batch.iter().map(|&window| self.view.context(window, self.predictor.context));
            rollout.discover(&contexts.collect::<Result<Vec<_>>>()?)?;
            kept.extend(each_sample(&rollout.session.thetas()?, batch.len()).flat_map(&keep));
        }
        Ok(kept)
    }

    pub fn score(&self, horizons: &[usize], theta: Theta, on_done: impl Fn(usize)) -> Result<Scores> {
        Scorer { predictor: &self.predictor, model: self.model, view: self.view, theta }.score(
            &self.windows,
            horizons,
            on_done,
        )
    }
}
