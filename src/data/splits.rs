//! Which trajectories are for training, and which are held out.

use itertools::Itertools;

use super::Dataset;
use super::corpus::Set;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Split {
    Train,
    Valid,
    Test,
}

/// A sequence that covers [0, 1) evenly however much of it is taken, and has no period.
pub fn spread(index: usize) -> f64 {
    (index as f64 * std::f64::consts::GOLDEN_RATIO).fract()
}

fn of_folder(data: &Dataset) -> Option<Split> {
    match &*std::path::absolute(data.path()).ok()?.parent()?.file_name()?.to_str()?.to_lowercase() {
        "train" | "training" => Some(Split::Train),
        "valid" | "val" | "validation" => Some(Split::Valid),
        "test" => Some(Split::Test),
        _ => None,
    }
}

/// In the order of [`Set::trajectories`], if files lie in `train` and in `valid` or `test`, as The Well's do.
pub fn given(set: &Set) -> Option<Vec<Split>> {
    let folders = set.files.iter().map(of_folder).collect_vec();
    let is_split =
        folders.contains(&Some(Split::Train)) && folders.iter().flatten().any(|&split| split != Split::Train);
    is_split.then(|| set.trajectories().map(|own| folders[own.file].unwrap_or(Split::Train)).collect())
}

/// Those that are [`given`], or else 80/10/10. Held-out ones are spread through the set, since files are
/// often sorted by a coefficient. No seed takes part, so all runs on the same data are scored alike.
pub fn choose(set: &Set) -> Vec<Split> {
    let (mut splits, lacking) = match given(set) {
        Some(given) if given.contains(&Split::Valid) => return given,
        Some(given) => (given, &[Split::Valid][..]),
        None => (vec![Split::Train; set.trajectories().count()], &[Split::Test, Split::Valid][..]),
    };
    let free = splits.iter().positions(|&split| split == Split::Train).collect_vec();
    let (tenth, unaffordable) = (((free.len() + 5) / 10).max(1), lacking.len().saturating_sub(free.len() - 1));
    let held_out = lacking[unaffordable..].iter().flat_map(|&split| std::iter::repeat_n(split, tenth));
    let order = (0..free.len()).sorted_by(|&a, &b| spread(b).total_cmp(&spread(a)));
    order.zip(held_out).for_each(|(index, split)| splits[free[index]] = split);
    splits
}
