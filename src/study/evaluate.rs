//! Scores a model on the trajectories of a set that it has not trained on.

use super::matching::Match;
use super::score::{Record, Scorer, Scores, Theta, View, Window, records, windows};
use crate::backend::Device;
use crate::data::corpus::Set;
use crate::data::splits::{self, Split};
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

pub struct Evaluation<'a> {
    model: &'a Model,
    view: View<'a>,
    predictor: Predictor,
    pub windows: Vec<Window>,
    pub trajectories: usize,
    /// Of those, the ones that the model trained on.
    pub trained_on: usize,
}

impl<'a> Evaluation<'a> {
    /// Without `most`, it takes as many windows as training did, and so gives the same figures.
    pub fn new(
        device: &Device,
        model: &'a Model,
        matched: &'a Match,
        set: &'a Set,
        choice: Choice,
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
        let is_chosen = |(_, index): &(_, usize)| match choice {
            Choice::All => true,
            Choice::Valid => split(*index) == Some(Split::Valid),
            Choice::Test => split(*index) == Some(Split::Test),
        };
        let (trajectories, places): (Vec<_>, Vec<_>) = set.trajectories().zip(0..).filter(is_chosen).unzip();
        if trajectories.is_empty() {
            return Err(Error::file(
                set.files[0].path(),
                "none of its trajectories is in this split: to score them all, add --split all",
            ));
        }
        let (view, predictor) =
            (matched.view(set), Predictor::new(device, &model.spec, matched.system, &set.description().grid())?);
        view.require_frames(predictor.context, 1)?;
        let most = most.unwrap_or(history.map_or(Recipe::default().windows, |history| history.settings.windows));
        Ok(Evaluation {
            windows: windows(view, &trajectories, predictor.context, most),
            trajectories: trajectories.len(),
            trained_on: places.iter().filter(|&&place| records[place] == Record::Used(Split::Train)).count(),
            model,
            view,
            predictor,
        })
    }

    pub fn score(&self, horizons: &[usize], theta: Theta, on_done: impl Fn(usize)) -> Result<Scores> {
        Scorer { predictor: &self.predictor, model: self.model, view: self.view, theta }.score(
            &self.windows,
            horizons,
            on_done,
        )
    }
}
