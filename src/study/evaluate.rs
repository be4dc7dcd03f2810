//! Scores a model on the trajectories of a set that it has not trained on.

use itertools::{Itertools, izip};

use super::matching::Match;
use super::score::{Scorer, Scores, Theta};
use super::windows::{View, Window, windows};
use crate::backend::Device;
use crate::base::metrics::rms;
use crate::base::text::count;
use crate::base::values::present;
use crate::base::values::{equal_parts, is_finite};
use crate::config::Recipe;
use crate::data::corpus::{Set, Trajectory};
use crate::data::seen::{Memory, Record};
use crate::data::splits::{self, Division, Period, Segment, Split};
use crate::model::provenance::Seen;
use crate::model::{Model, Predictor, Upcoming};
use crate::{Error, Result};

pub const HORIZONS: [usize; 5] = [1, 4, 8, 16, 32];

/// Which of the data's trajectories a score is taken on.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Subset {
    /// Those held out for testing, and those that the model never saw.
    Test,
    /// Those that chose the best model.
    Valid,
    /// Those that it trained on too.
    All,
}

impl Subset {
    /// The least seen first.
    pub(crate) const ANY: [Subset; 3] = [Subset::Test, Subset::Valid, Subset::All];

    fn noun(self) -> &'static str {
        match self {
            Subset::Test => "test trajectory",
            Subset::Valid => "validation trajectory",
            Subset::All => "trajectory",
        }
    }
}

pub struct Evaluation<'a> {
    pub device: Device,
    pub model: &'a Model,
    pub matched: &'a Match,
    pub view: View<'a>,
    pub predictor: Predictor,
    pub choice: Subset,
    /// The most windows that a score may be taken on.
    pub most: usize,
    pub windows: Vec<Window>,
    pub segments: Vec<Segment>,
    pub trajectories: Vec<Trajectory>,
    /// Of those, the ones that the model trained on.
    pub trained_on: usize,
    /// Those of which it has no record.
    pub unseen: usize,
}

/// Whatever the model has no record of is for testing, unless its folder says otherwise.
pub fn division(set: &Set, records: &[Record]) -> Division {
    let mut division = Division::whole(set, splits::given(set).unwrap_or(vec![Split::Test; records.len()]));
    let is_asked_for = !set.files[0].reading.trajectories.is_empty();
    for (periods, record) in izip!(&mut division.0, records) {
        let frames = periods[0].frames.clone();
        match record {
            Record::Used(used) => {
                *periods = Period::of_frames(frames.map(|frame| Period::split_of(used, frame).or(Some(Split::Test))))
            }
            Record::LeftOut if is_asked_for => periods[0].split = Split::Test,
            Record::LeftOut => periods.clear(),
            Record::Unseen => {}
        }
    }
    division
}

impl<'a> Evaluation<'a> {
    /// On the first of `choices` that has any trajectories.
    /// Without `most`, it takes as many windows as training did, and so gives the same figures.
    pub fn new(
        device: &Device,
        model: &'a Model,
        matched: &'a Match,
        set: &'a Set,
        choices: &[Subset],
        most: Option<usize>,
    ) -> Result<Evaluation<'a>> {
        Evaluation::knowing(device, model, model.seen(), matched, set, choices, most)
    }

    /// For a model that has no record of what it has `seen`.
    pub fn knowing(
        device: &Device,
        model: &'a Model,
        seen: &[Seen],
        matched: &'a Match,
        set: &'a Set,
        choices: &[Subset],
        most: Option<usize>,
    ) -> Result<Evaluation<'a>> {
        let history = model.history.as_ref();
        let records = Memory::new(seen).records(set);
        let division = division(set, &records);
        let segments_of = |choice| match choice {
            Subset::Test => division.segments(set, Split::Test),
            Subset::Valid => division.segments(set, Split::Valid),
            Subset::All => Division::whole(set, std::iter::repeat(Split::Test)).segments(set, Split::Test),
        };
        let each = choices.iter().map(|&choice| Ok((choice, segments_of(choice)?)));
        let Some((choice, segments)) = each.filter_ok(|(_, segments)| !segments.is_empty()).next().transpose()? else {
            let trained = records.iter().filter(|record| record.is_trained_on()).count();
            let why = if trained > 0 { format!(", and the model trained on {trained} of them") } else { String::new() };
            let cause = format!("none of its trajectories is in this split{why}: to score them all, add --split all");
            return Err(Error::file(set.files[0].path(), cause));
        };
        let view = matched.view(set);
        let predictor = Predictor::on(device, model, &matched.system, &set.files[0])?;
        view.require_window(&segments, predictor.context, 1)?;
        let most = most.unwrap_or(history.map_or(Recipe::default().windows, |history| history.settings.windows));
        let trajectories = segments.iter().map(|segment| segment.trajectory).dedup().collect_vec();
        let is_scored = |own: &Trajectory| trajectories.binary_search(own).is_ok();
        let scored = izip!(set.trajectories(), &records)
            .filter(|(own, _)| is_scored(own))
            .map(|(_, record)| record)
            .collect_vec();
        Ok(Evaluation {
            windows: windows(&segments, predictor.context, most),
            trained_on: scored.iter().filter(|record| choice == Subset::All && record.is_trained_on()).count(),
            unseen: scored.iter().filter(|record| !matches!(record, Record::Used(_))).count(),
            device: device.clone(),
            segments,
            trajectories,
            model,
            matched,
            view,
            predictor,
            choice,
            most,
        })
    }

    /// Scores only these of its segments.
    pub fn restrict_to(&mut self, segments: Vec<Segment>) {
        self.trajectories = segments.iter().map(|segment| segment.trajectory).dedup().collect();
        self.unseen = self.unseen.min(self.trajectories.len());
        self.windows = windows(&segments, self.predictor.context, self.most);
        self.segments = segments;
    }

    /// Predicts the frames that a model with this longer `context` would.
    pub fn start_as_after(&mut self, context: usize) {
        let Some(spare) = context.checked_sub(self.predictor.context) else { return };
        self.windows = windows(&self.segments, context, self.most);
        self.windows.iter_mut().for_each(|window| window.start += spare);
    }

    /// Which frames are scored, and why they count as held out: `7 test trajectories`.
    pub fn subject(&self) -> String {
        let noun = if self.model.history.is_none() || self.unseen > 0 { "trajectory" } else { self.choice.noun() };
        let is_late = |segment: &&Segment| segment.frames.start > segment.earliest;
        let periods = self
            .segments
            .iter()
            .filter(is_late)
            .map(|segment| format!("{:?}", segment.frames))
            .unique()
            .take(3)
            .join(" and ");
        let unseen = match self.unseen {
            _ if self.model.history.is_none() => String::new(),
            0 => String::new(),
            all if all == self.trajectories.len() => " that the model has no record of".into(),
            some => format!(", {some} of which the model has no record of"),
        };
        match periods.is_empty() {
            true => format!("{}{unseen}", count(self.trajectories.len(), noun)),
            false => format!(
                "{}, split in time: frames {periods} are held out",
                count(self.trajectories.len(), "trajectory")
            ),
        }
    }

    /// The fields whose NRMSE is small mostly because their mean is large.
    pub fn flattered_fields(&self) -> Vec<String> {
        let has_large_mean = |(field, _): &(&usize, String)| self.view.set.sizes()[**field].has_large_mean();
        izip!(self.view.fields, self.field_names()).filter(has_large_mean).map(|(_, name)| name).collect()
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
            let contexts =
                batch.iter().map(|window| self.view.context(&self.predictor, window.trajectory, window.start));
            rollout.discover(&contexts.collect::<Result<Vec<_>>>()?)?;
            kept.extend(equal_parts(&rollout.thetas()?, batch.len()).flat_map(&keep));
        }
        Ok(kept)
    }

    /// The first frame, up to `ahead`, at which a rollout from one of the first few windows is ten times the size of both
    /// its start and the data. It needs no true frames.
    pub fn outgrows_at(&self, ahead: usize) -> Result<Option<usize>> {
        let Evaluation { view, ref predictor, .. } = *self;
        let cells = predictor.domain.cells();
        let windows = self.windows.iter().take(predictor.batch_len());
        let contexts = view.contexts(predictor, windows)?;
        // Beyond the data, inputs stay as they last were.
        let upcoming =
            contexts.iter().map(|own| Upcoming { interval: 1.0, inputs: own.last_inputs(cells) }).collect_vec();
        let starts = contexts.iter().map(|context| predictor.scaler.last_frame(&context.frames)).collect_vec();
        let usual = view
            .fields
            .iter()
            .map(|&field| view.set.sizes()[field])
            .map(|size| size.mean.hypot(size.deviation))
            .collect_vec();
        let has_outgrown = |(frame, start): (&Vec<f32>, &Vec<f32>)| {
            let mut fields = izip!(frame.chunks(cells), start.chunks(cells), &usual);
            fields.any(|(field, start, usual)| {
                !is_finite(&present(field)) || *usual > 0.0 && rms(field) > 10.0 * usual.max(rms(start))
            })
        };
        let mut rollout = predictor.rollout(self.model)?;
        rollout.start(contexts, None);
        for frame in 1..=ahead {
            if rollout.advance(&upcoming)?.0.iter().zip(&starts).any(has_outgrown) {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    pub fn score(&self, horizons: &[usize], theta: Theta, on_done: impl Fn(usize)) -> Result<Scores> {
        Scorer { predictor: &self.predictor, model: self.model, view: self.view, theta }.score(
            &self.windows,
            horizons,
            on_done,
        )
    }
}
