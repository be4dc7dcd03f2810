//! What a model remembers of how its data was read.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::reading::{Format, or};
use super::source::Source;
use super::{Dataset, Reading};
use crate::text::{alternatives, significant};

/// Time steps and cell sizes within this share of each other are the same. PDEBench's frames are only nearly even.
const TOLERANCE: f64 = 0.02;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Precedent {
    /// Without the choice of trajectories.
    pub options: Reading,
    /// Of the file, before the options.
    stored: Outline,
    /// After the options. None where the file does not say.
    time_step: Option<f64>,
    cell_size: Vec<Option<f64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Outline {
    fields: Vec<String>,
    grid: Vec<usize>,
    frames: usize,
    time_step: Option<f64>,
}

fn is_near(a: f64, b: f64) -> bool {
    (a - b).abs() <= TOLERANCE * a.abs()
}

impl Outline {
    fn of(Source { contents, time_step, .. }: &Source) -> Outline {
        Outline {
            fields: contents.description.fields(),
            grid: contents.description.grid(),
            frames: contents.frames,
            time_step: *time_step,
        }
    }

    /// Data without times is converted with a step of 1.
    fn is_sampled_like(&self, other: &Outline) -> bool {
        self.grid == other.grid && is_near(self.time_step.unwrap_or(1.0), other.time_step.unwrap_or(1.0))
    }
}

impl Precedent {
    pub fn of(data: &Dataset) -> Precedent {
        Precedent {
            options: Reading { trajectories: vec![], skip: vec![], ..data.reading.clone() },
            stored: Outline::of(&data.source),
            time_step: data.time_step(),
            cell_size: data.description().axes.iter().map(|axis| axis.cell_size()).collect(),
        }
    }

    pub fn is_like(&self, other: &Precedent) -> bool {
        let is_same_size = |(a, b): (&Option<f64>, &Option<f64>)| a.zip(*b).map_or(a == b, |(a, b)| is_near(a, b));
        self.options == other.options
            && self.stored.is_sampled_like(&other.stored)
            && self.cell_size.iter().zip(&other.cell_size).all(is_same_size)
    }

    /// For an operator, which follows the data's time step.
    pub fn at_any_time_step(self) -> Precedent {
        Precedent { time_step: None, ..self }
    }

    /// What to try for a file that `own` is not enough for.
    pub(super) fn formats(all: &[Precedent], own: &Format) -> Vec<Format> {
        let filled = all.iter().map(|Precedent { options: Reading { format, .. }, .. }| Format {
            axes: or(&own.axes, &format.axes),
            datasets: or(&own.datasets, &format.datasets),
            constants: or(&own.constants, &format.constants),
        });
        filled.filter(|format| format != own).unique().collect()
    }

    /// `own`, with the options that it lacks from the precedent for files like `source`. A file with another grid or
    /// time step may already be what those options would make it.
    pub(super) fn complete(all: &[Precedent], own: Reading, source: &Source) -> Reading {
        let stored = Outline::of(source);
        let alike = all.iter().filter(|known| known.stored.is_sampled_like(&stored));
        let best = alike.max_by_key(|known| known.stored.fields == stored.fields);
        // Fields have their names on any grid.
        let namer = best.into_iter().chain(all).find(|known| known.stored.fields == stored.fields);
        let none = Reading::default();
        let [sampled, named] = [best, namer].map(|known| known.map_or(&none, |known| &known.options));
        let gives_boundary = source.contents.description.axes.iter().all(|axis| axis.boundary.is_some());
        let bounded = if gives_boundary { sampled } else { named };
        Reading {
            fields: if own.names.is_empty() { or(&own.fields, &named.fields) } else { own.fields },
            names: or(&own.names, &named.names),
            boundary: or(
                &own.boundary,
                if bounded.boundary.len() <= stored.grid.len() { &bounded.boundary } else { &[] },
            ),
            frames: own
                .frames
                .or(sampled.frames.filter(|_| best.is_some_and(|known| known.stored.frames == stored.frames))),
            stride: own.stride.or(sampled.stride),
            crop: own.crop.or(sampled.crop.clone()),
            resample: own.resample.or(sampled.resample.clone()),
            ..own
        }
    }

    /// How `data` is sampled unlike all that a system was trained on.
    pub fn warnings(all: &[Precedent], data: &Dataset) -> Vec<String> {
        let (own, mut warnings) = (Precedent::of(data), vec![]);
        let stride = |known: &Precedent| f64::from(known.options.stride.unwrap_or(1));
        let (what, step, steps) = match own.time_step {
            Some(step) => ("time step", step, all.iter().filter_map(|known| known.time_step).collect_vec()),
            None => {
                ("stride", stride(&own), all.iter().filter(|known| known.time_step.is_none()).map(stride).collect())
            }
        };
        if let Some(trained) = differing(step, &steps) {
            let whole = |known: &f64| {
                Some(known / step * stride(&own)).filter(|&ratio| ratio > 0.5 && is_near(ratio.round(), ratio))
            };
            let hint = steps
                .iter()
                .find_map(whole)
                .map_or(String::new(), |ratio| format!(": --stride {ratio:.0} would match"));
            warnings
                .push(format!("its {what} is {}, but the model was trained with {trained}{hint}", significant(step)));
        }
        for (index, (axis, size)) in data.description().axes.iter().zip(own.cell_size).enumerate() {
            let sizes = all.iter().filter_map(|known| *known.cell_size.get(index)?).collect_vec();
            if let Some((size, trained)) = size.and_then(|size| Some((significant(size), differing(size, &sizes)?))) {
                warnings.push(format!(
                    "its cell size along {} is {size}, but the model was trained with {trained} (see --resample)",
                    axis.name
                ));
            }
        }
        warnings
    }
}

/// The `known` values, if there are some and `value` is none of them.
fn differing(value: f64, known: &[f64]) -> Option<String> {
    let shown = known.iter().map(|&known| significant(known)).unique().take(6);
    (!known.is_empty() && !known.iter().any(|&known| is_near(known, value))).then(|| alternatives(shown))
}
