//! The cells that are outside the domain: those that every frame lacks, and those that the file or the user marks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use itertools::{Itertools, izip};

use super::corpus::{Set, Trajectory};
use super::storage::array::Window;
use super::{Dataset, Guide};
use crate::base::files::Context;
use crate::base::locks::locked;
use crate::base::text::{count, grouped, suggest};
use crate::config::reading::Mask;
use crate::{Error, Result};

/// About so many values are read on opening, from the first frames of trajectories all through a set.
const PROBED_VALUES: usize = 1 << 20;
const PROBED_TRAJECTORIES: [usize; 2] = [3, 1024];
/// Of a trajectory with more values than this, frames from all through it stand for every frame.
const COMPARED_VALUES: usize = 1 << 24;
const LEAST_COMPARED_FRAMES: usize = 16;

/// For each cell, whether it is outside the domain. None if no cell is.
pub type Outside = Option<Arc<[bool]>>;

/// What marks cells, beside their being missing.
#[derive(Default)]
enum Marker {
    #[default]
    None,
    Obstacles,
    /// A stored channel, and the value that it has outside. Without one, any but 0.
    Channel(usize, Option<f64>),
}

#[derive(Default)]
pub struct Masks {
    marker: Marker,
    /// By trajectory, for the cells that are kept, before any resampling.
    known: Mutex<HashMap<usize, Outside>>,
}

/// So many of `len` indices, evenly from the first to the last.
fn evenly(wanted: usize, len: usize) -> impl Iterator<Item = usize> {
    let taken = wanted.min(len);
    (0..taken).map(move |index| index * (len - 1) / (taken - 1).max(1))
}

impl Dataset {
    pub(super) fn choose_mask(&mut self, guide: Guide) -> Result<()> {
        let stored = &self.source.description;
        let has_obstacles = !self.source.files[0].contents.obstacles.is_empty();
        self.masks.marker = match &self.reading.mask {
            Some(Mask::Field { name, value }) => {
                let names = stored.constant_fields();
                let hint = || suggest(name, names.iter().map(String::as_str).chain(["file", "none"]));
                let place = names.iter().position(|own| own == name);
                let place = place.ok_or_else(|| format!("it has no constant field `{name}` for --mask: {}", hint()));
                Marker::Channel(stored.fields().len() + place.at(self.path())?, *value)
            }
            None | Some(Mask::File) if has_obstacles => Marker::Obstacles,
            _ => Marker::None,
        };
        if has_obstacles && self.reading.mask.is_none() && guide.lacks_masks(&stored.fields()) {
            if self.marked(0)?.is_some() {
                let notice = "the model's data had no mask, so its obstacles count as cells like any other";
                self.notices.push(format!("{notice} (see --mask file)"));
            }
            self.masks.marker = Marker::None;
        }
        Ok(())
    }

    /// The kept cells that are marked, if any are.
    pub(super) fn marked(&self, trajectory: usize) -> Result<Option<Vec<bool>>> {
        let marked = match self.masks.marker {
            Marker::None => vec![],
            Marker::Obstacles => self.source.files[0].obstacles(trajectory, &self.cells)?,
            Marker::Channel(channel, value) => {
                let window = Window { trajectory, frames: (0..1).into(), cells: &self.cells };
                let is_marked = |own: f32| own.is_nan() || value.map_or(own != 0.0, |value| own == value as f32);
                self.source.read::<f32>(&window, &[channel])?.into_iter().map(is_marked).collect()
            }
        };
        Ok(Some(marked).filter(|marked| marked.contains(&true)))
    }

    /// `[field, grid..]`: which values a stored frame lacks. None if it cannot be read: that fault can wait.
    fn missing_in(&self, trajectory: usize, frame: usize) -> Option<Vec<bool>> {
        let window = Window { trajectory, frames: (frame..frame + 1).into(), cells: &self.cells };
        let values = self.source.read::<f32>(&window, &self.channels[..self.description.fields().len()]).ok()?;
        Some(values.into_iter().map(f32::is_nan).collect())
    }

    /// The kept cells in which some field never has a value. `--frames` has no say, so that it cannot change the domain.
    fn always_missing(&self, trajectory: usize) -> Vec<bool> {
        let cells: usize = self.kept_grid().iter().product();
        let mut always = vec![true; cells * self.description.fields().len()];
        for frame in evenly((COMPARED_VALUES / always.len()).max(LEAST_COMPARED_FRAMES), self.source.frames) {
            let missing = self.missing_in(trajectory, frame).unwrap_or_default();
            izip!(&mut always, missing).for_each(|(always, is_missing)| *always &= is_missing);
            if !always.contains(&true) {
                break;
            }
        }
        // A field that is missing everywhere is a fault, which reading it reports.
        let fields = always.chunks(cells).filter(|field| field.contains(&false)).collect_vec();
        (0..cells).map(|cell| fields.iter().any(|field| field[cell])).collect()
    }

    fn find_outside(&self, trajectory: usize) -> Result<Outside> {
        let known = || locked(&self.masks.known);
        if let Some(outside) = known().get(&trajectory) {
            return Ok(outside.clone());
        }
        let mut cells = self.always_missing(trajectory);
        izip!(&mut cells, self.marked(trajectory)?.unwrap_or_default()).for_each(|(cell, mark)| *cell |= mark);
        if !cells.contains(&false) {
            let cause = format!("all cells of trajectory {trajectory} are outside the domain (see --mask)");
            return Err(Error::file(self.path(), cause));
        }
        let mut known = known();
        // Most often all trajectories have the same, and then they share it.
        let same = known.values().flatten().next().filter(|other| other[..] == cells[..]).cloned();
        let outside = cells.contains(&true).then(|| same.unwrap_or_else(|| cells.into()));
        known.insert(trajectory, outside.clone());
        Ok(outside)
    }

    /// Among the kept cells, before any resampling.
    pub(super) fn outside(&self, trajectory: usize) -> Result<Outside> {
        let outside = self.find_outside(trajectory)?;
        if outside.is_some() && !self.description.is_masked {
            let cause = format!("trajectory {trajectory} has cells outside the domain, unlike those seen on opening");
            return Err(Error::file(self.path(), format!("{cause}: if that is meant, add --mask file")));
        }
        Ok(outside)
    }

    /// What to say of a trajectory's mask, if it has one.
    fn mask_notice(&self, trajectory: usize) -> Option<String> {
        let outside = self.find_outside(trajectory).ok()??;
        let amount = outside.iter().filter(|&&is_outside| is_outside).count();
        let marked = self.marked(trajectory).ok()?.unwrap_or_default().into_iter().filter(|&mark| mark).count();
        let why = match marked {
            0 => "missing in every frame",
            _ if marked == amount => "marked (see --mask)",
            _ => "marked, or missing in every frame (see --mask)",
        };
        let all = count(outside.len(), "cell");
        Some(format!("trajectory {trajectory} has {} of {all} outside the domain: {why}", grouped(amount)))
    }

    /// Whether the first chosen frame lacks a few values inside the domain.
    fn starts_with_holes(&self, trajectory: usize) -> bool {
        let missing = self.missing_in(trajectory, self.stored_frame(0)).unwrap_or_default();
        let outside = self.find_outside(trajectory).ok().flatten();
        let is_inside = |place: usize| outside.as_ref().is_none_or(|outside| !outside[place % outside.len()]);
        missing.iter().positions(|&is_missing| is_missing).any(is_inside) && missing.contains(&false)
    }
}

impl Set {
    /// Decides from some of the trajectories whether the set is masked. Files that share a batch must agree on that.
    pub(super) fn find_masks(&mut self) {
        let all = self.trajectories().collect_vec();
        let values = self.files[0].kept_grid().iter().product::<usize>() * self.description().fields().len();
        let [least, most] = PROBED_TRAJECTORIES;
        let probed = evenly((PROBED_VALUES / values).clamp(least, most), all.len()).map(|place| all[place]);
        let found = probed
            .into_iter()
            .find_map(|Trajectory { file, index }| self.files[file].mask_notice(index).map(|notice| (file, notice)));
        let is_asked = |data: &Dataset| matches!(data.reading.mask, Some(Mask::File | Mask::Field { .. }));
        let is_masked = found.is_some() || self.files.iter().any(is_asked);
        self.files.iter_mut().for_each(|data| data.description.is_masked = is_masked);
        if let Some((file, notice)) = found {
            self.files[file].notices.push(notice);
        }
        let first = &mut self.files[all[0].file];
        if first.starts_with_holes(all[0].index) {
            first.notices.push("some cells are missing now and then: `discoc inspect` says where".into());
        }
    }
}
