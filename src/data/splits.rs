//! Which trajectories, or which of their frames, are for training and which are held out.

use std::ops::Range;
use std::path::Path;

use itertools::{Itertools, izip};

use super::corpus::{Set, Trajectory};
use crate::Result;
use crate::base::text::count;
pub use crate::model::provenance::Split;

impl Split {
    pub const ALL: [Split; 3] = [Split::Train, Split::Valid, Split::Test];

    fn purpose(self) -> &'static str {
        ["training", "validation", "testing"][self as usize]
    }
}

/// Frames of one trajectory. Each window belongs to the period of the frames that it predicts.
#[derive(Clone, Debug, PartialEq)]
pub struct Period {
    pub frames: Range<usize>,
    pub split: Split,
}

impl Period {
    /// From each frame's split, if it has one.
    pub fn of_frames(splits: impl IntoIterator<Item = Option<Split>>) -> Vec<Period> {
        let each =
            (0..).zip(splits).filter_map(|(frame, split)| Some(Period { frames: frame..frame + 1, split: split? }));
        let join = |a: Period, b: Period| match a.split == b.split && a.frames.end == b.frames.start {
            true => Ok(Period { frames: a.frames.start..b.frames.end, ..a }),
            false => Err((a, b)),
        };
        each.coalesce(join).collect()
    }

    pub fn split_of(periods: &[Period], frame: usize) -> Option<Split> {
        periods.iter().find(|period| period.frames.contains(&frame)).map(|period| period.split)
    }
}

/// Frames to predict, with no gap among them.
#[derive(Clone, PartialEq)]
pub struct Segment {
    pub trajectory: Trajectory,
    pub frames: Range<usize>,
    /// The first frame that a context may have. Held-out frames are predicted from whatever came before them.
    pub earliest: usize,
}

impl Segment {
    /// The first frames of its windows of `context` frames and `future` more.
    pub fn starts(&self, context: usize, future: usize) -> Range<usize> {
        self.frames.start.saturating_sub(context).max(self.earliest)
            ..(self.frames.end + 1).saturating_sub(context + future)
    }
}

/// The periods of each of a set's trajectories, in the order of [`Set::trajectories`].
pub struct Division(pub Vec<Vec<Period>>);

/// A sequence that covers [0, 1) evenly however much of it is taken, and has no period.
pub fn spread(index: usize) -> f64 {
    (index as f64 * std::f64::consts::GOLDEN_RATIO).fract()
}

pub(super) fn of_folder(path: &Path) -> Option<Split> {
    match &*std::path::absolute(path).ok()?.parent()?.file_name()?.to_str()?.to_lowercase() {
        "train" | "training" => Some(Split::Train),
        "valid" | "val" | "validation" => Some(Split::Valid),
        "test" => Some(Split::Test),
        _ => None,
    }
}

/// In the order of [`Set::trajectories`], if files lie in `train` and in `valid` or `test`, as The Well's do.
pub fn given(set: &Set) -> Option<Vec<Split>> {
    let folders = set.files.iter().map(|data| of_folder(data.path())).collect_vec();
    let is_split =
        folders.contains(&Some(Split::Train)) && folders.iter().flatten().any(|&split| split != Split::Train);
    is_split.then(|| set.trajectories().map(|own| folders[own.file].unwrap_or(Split::Train)).collect())
}

/// Gives each of `held_out` a tenth of a trajectory's frames, at its end. None unless that leaves a window to train on.
fn in_time(
    set: &Set,
    trajectory: Trajectory,
    held_out: &[Split],
    context: usize,
    future: usize,
) -> Result<Option<Vec<Period>>> {
    let data = &set.files[trajectory.file];
    let predictable =
        data.stretches(trajectory.index)?.into_iter().flat_map(|stretch| stretch.skip(context)).collect_vec();
    let tenth = ((data.frames() + 5) / 10).max(1).min(predictable.len().saturating_sub(future) / held_out.len());
    if tenth == 0 {
        return Ok(None);
    }
    let cuts = (1..=held_out.len()).rev().map(|parts| predictable[predictable.len() - parts * tenth]);
    let bounds = [0].into_iter().chain(cuts).chain([data.frames()]).tuple_windows();
    Ok(Some(
        izip!(bounds, [&[Split::Train], held_out].concat())
            .map(|((from, to), split)| Period { frames: from..to, split })
            .collect(),
    ))
}

impl Division {
    pub fn whole(set: &Set, splits: impl IntoIterator<Item = Split>) -> Division {
        let period = |(own, split): (Trajectory, _)| vec![Period { frames: 0..set.files[own.file].frames(), split }];
        Division(set.trajectories().zip(splits).map(period).collect())
    }

    /// The split that is [`given`], or else 80/10/10. Held-out trajectories are spread through the set, since files are
    /// often sorted by a coefficient. If there are too few, each is split in time, given a `window`: the frames of
    /// a context, and those to predict. No seed takes part, so all runs on the same data are scored alike.
    pub fn choose(set: &Set, window: Option<[usize; 2]>) -> Result<Division> {
        let (splits, lacking) = match given(set) {
            Some(given) if given.contains(&Split::Valid) => return Ok(Division::whole(set, given)),
            Some(given) => (given, &[Split::Valid][..]),
            None => (vec![Split::Train; set.trajectories().count()], &[Split::Valid, Split::Test][..]),
        };
        let free = set.trajectories().enumerate().filter(|&(place, _)| splits[place] == Split::Train).collect_vec();
        let mut division = Division::whole(set, splits);
        if let Some([context, future]) = window.filter(|_| free.len() <= lacking.len()) {
            let cut: Vec<_> = free.iter().map(|&(_, own)| in_time(set, own, lacking, context, future)).try_collect()?;
            if cut.iter().any(Option::is_some) {
                izip!(&free, cut)
                    .filter_map(|(own, periods)| Some((own.0, periods?)))
                    .for_each(|(place, periods)| division.0[place] = periods);
                return Ok(division);
            }
        }
        let tenth = ((free.len() + 5) / 10).max(1);
        let affordable = lacking.iter().take(free.len() - 1).rev();
        let order = (0..free.len()).sorted_by(|&a, &b| spread(b).total_cmp(&spread(a)));
        for (index, &split) in order.zip(affordable.flat_map(|split| std::iter::repeat_n(split, tenth))) {
            division.0[free[index].0][0].split = split;
        }
        Ok(division)
    }

    pub fn segments(&self, set: &Set, split: Split) -> Result<Vec<Segment>> {
        let mut segments = vec![];
        for (trajectory, periods) in set.trajectories().zip(&self.0) {
            for period in periods.iter().filter(|period| period.split == split) {
                let stretches = set.files[trajectory.file].stretches(trajectory.index)?;
                segments.extend(stretches.into_iter().filter_map(|stretch| {
                    let frames = stretch.start.max(period.frames.start)..stretch.end.min(period.frames.end);
                    let earliest = if split == Split::Train { frames.start } else { stretch.start };
                    (!frames.is_empty()).then_some(Segment { trajectory, frames, earliest })
                }));
            }
        }
        Ok(segments)
    }

    /// The trajectories that have frames for training, validation and test.
    pub fn sizes(&self) -> [usize; 3] {
        Split::ALL.map(|split| self.0.iter().filter(|periods| periods.iter().any(|own| own.split == split)).count())
    }

    pub fn is_in_time(&self) -> bool {
        self.0.iter().any(|periods| periods.len() > 1)
    }

    /// `split in time: frames 0..81 for training, …`, or the same of trajectories.
    pub fn describe(&self, set: &Set) -> String {
        let in_time = self.0.iter().filter(|periods| periods.len() > 1).map(|periods| {
            periods.iter().map(|Period { frames, split }| format!("{frames:?} for {}", split.purpose())).join(", ")
        });
        if self.is_in_time() {
            return format!("split in time: frames {}", in_time.dedup().take(2).join("; and frames "));
        }
        let [train, valid, test] = self.sizes();
        let by = if given(set).is_some() { "folder" } else { "trajectory" };
        format!(
            "split by {by}: {} for training, {valid} for validation, {test} for testing",
            count(train, "trajectory")
        )
    }
}
