//! Writes trajectories a few frames at a time, in the format that the file's name asks for.

mod h5;
mod matlab;
mod netcdf;
mod numpy;
mod well;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use itertools::Itertools;

use super::file::reverse_axes;
use super::identity::Origin;
use super::{Coefficients, Description, Read};
use crate::Result;
use crate::base::files::{Context, Draft};
use crate::base::outputs::Guard;
use crate::base::sides::Side;
use crate::base::tensors::Tensor;
use crate::base::values::zeros;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Well,
    NetCdf,
    Matlab,
    Npy,
}

impl Format {
    pub fn of(path: &Path) -> Format {
        match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "nc" | "nc4" => Format::NetCdf,
            "mat" => Format::Matlab,
            "npy" => Format::Npy,
            _ => Format::Well,
        }
    }
}

/// What is known of a file from the start.
#[derive(Clone)]
struct Outline {
    description: Description,
    trajectories: usize,
    frames: usize,
}

impl Outline {
    fn new(description: &Description, trajectories: usize, frames: usize) -> Outline {
        let mut description = description.clone();
        description.axes.iter_mut().filter(|axis| axis.is_reversed).for_each(|axis| axis.reverse());
        // A file has inputs as fields like the others, which no side holds.
        let sides = description.sides();
        let inputs = std::mem::take(&mut description.inputs);
        description.variables.extend(inputs);
        let fields = description.fields().len();
        for (axis, sides) in description.axes.iter_mut().zip(sides) {
            axis.sides = sides.map(|side| match side {
                Side::Fixed(values) => Side::Fixed(values.into_iter().pad_using(fields, |_| f64::NAN).collect()),
                side => side,
            });
        }
        Outline { description, trajectories, frames }
    }
}

/// What is known only at the end.
#[derive(Default)]
struct Ledger {
    /// For each trajectory or, if they are the same in all, once.
    times: Vec<Vec<f64>>,
    /// Each with its value in every trajectory, or NaN.
    coefficients: BTreeMap<String, Vec<f64>>,
    /// [`Origin::words`] for each trajectory, or empty.
    origins: Vec<u32>,
    /// For each cell, or empty.
    obstacles: Vec<bool>,
}

trait Sink {
    /// `channels` has each constant field.
    fn constants(&mut self, trajectory: usize, channels: &[&[f32]]) -> Read<()>;

    /// `fields` has the same frames of each field, from `frame` on.
    fn frames(&mut self, trajectory: usize, frame: usize, fields: &[&[f32]]) -> Read<()>;

    fn finish(self: Box<Self>, ledger: &Ledger) -> Read<()>;
}

/// All of a trajectory but its frames.
pub struct Particulars {
    pub times: Vec<f64>,
    pub coefficients: Coefficients,
    /// `[constant field, grid..]`.
    pub constants: Vec<f32>,
    /// For a copy of other data.
    pub origin: Option<Origin>,
}

enum Destination<'a> {
    /// The sink comes first, so that HDF5 lets go of the file before an unfinished draft is removed.
    File { sink: Box<dyn Sink>, draft: Draft<'a>, guard: Guard<'a> },
    /// Only the fields, as `[trajectory, time, field, grid..]`.
    Memory(Tensor),
}

pub struct Writer<'a> {
    destination: Destination<'a>,
    outline: Outline,
    ledger: Ledger,
    introduced: usize,
}

impl<'a> Writer<'a> {
    pub fn create(
        path: &'a Path,
        guard: Guard<'a>,
        description: &Description,
        trajectories: usize,
        frames: usize,
    ) -> Result<Writer<'a>> {
        let outline = Outline::new(description, trajectories, frames);
        let draft = guard.draft(path)?;
        let create = match Format::of(path) {
            Format::Well => well::create,
            Format::NetCdf => netcdf::create,
            Format::Matlab => matlab::create,
            Format::Npy => numpy::create,
        };
        let sink = create(draft.path(), outline.clone()).at(path)?;
        Ok(Writer {
            destination: Destination::File { sink, draft, guard },
            outline,
            ledger: Ledger::default(),
            introduced: 0,
        })
    }

    pub fn in_memory(description: &Description, trajectories: usize, frames: usize) -> Result<Writer<'a>> {
        let outline = Outline::new(description, trajectories, frames);
        let shape = [vec![trajectories, frames, outline.description.fields().len()], description.grid()].concat();
        let values = zeros(shape.iter().fold(1, |len, &axis| axis.saturating_mul(len)))?;
        Ok(Writer {
            destination: Destination::Memory(Tensor { shape, values }),
            outline,
            ledger: Ledger::default(),
            introduced: 0,
        })
    }

    /// In the direction that each axis had in the data.
    fn as_stored<'v, T: Clone>(&self, values: &'v [T]) -> Cow<'v, [T]> {
        let description = &self.outline.description;
        let reversed = description.axes.iter().map(|axis| axis.is_reversed).collect_vec();
        let mut values = Cow::Borrowed(values);
        if reversed.contains(&true) {
            reverse_axes(values.to_mut(), &description.grid(), &reversed);
        }
        values
    }

    /// Marks cells of all trajectories as obstacles. Only The Well's layout keeps that.
    pub fn mark(&mut self, obstacles: &[bool]) {
        self.ledger.obstacles = self.as_stored(obstacles).into_owned();
    }

    /// Call it for each trajectory in turn.
    pub fn introduce(&mut self, Particulars { times, coefficients, constants, origin }: Particulars) -> Result<()> {
        let Ledger { times: known, coefficients: all, origins, .. } = &mut self.ledger;
        for (name, value) in coefficients {
            all.entry(name).or_insert_with(|| vec![f64::NAN; self.outline.trajectories])[self.introduced] = value;
        }
        if known.len() != 1 || known[0] != times {
            known.resize(self.introduced, known.first().cloned().unwrap_or_default());
            known.push(times);
        }
        origins.extend(origin.into_iter().flat_map(Origin::words));
        let constants = self.as_stored(&constants);
        let channels = constants.chunks(self.outline.description.cells()).collect_vec();
        self.introduced += 1;
        match &mut self.destination {
            Destination::File { sink, draft, .. } => sink.constants(self.introduced - 1, &channels).at(draft.target()),
            Destination::Memory(_) => Ok(()),
        }
    }

    /// `fields` has the same frames of each field and then of each input, from `frame` on, in the description's order.
    pub fn write<'v>(
        &mut self,
        trajectory: usize,
        frame: usize,
        fields: impl IntoIterator<Item = &'v [f32]>,
    ) -> Result<()> {
        let fields = fields.into_iter().map(|field| self.as_stored(field)).collect_vec();
        match &mut self.destination {
            Destination::File { sink, draft, .. } => {
                sink.frames(trajectory, frame, &fields.iter().map(AsRef::as_ref).collect_vec()).at(draft.target())
            }
            Destination::Memory(Tensor { values, .. }) => {
                let cells = self.outline.description.cells();
                let places = values.chunks_mut(fields.len() * cells).skip(trajectory * self.outline.frames + frame);
                for (index, to) in places.take(fields[0].len() / cells).enumerate() {
                    to.chunks_mut(cells)
                        .zip(&fields)
                        .for_each(|(to, field)| to.copy_from_slice(&field[index * cells..][..cells]));
                }
                Ok(())
            }
        }
    }

    /// For each trajectory that has been introduced or, if they are the same in all, once.
    pub fn times(&self) -> Vec<Vec<f64>> {
        self.ledger.times.clone()
    }

    /// Those of each axis that has any, in the direction that it is written.
    pub fn coordinates(&self) -> Vec<Option<Vec<f64>>> {
        self.outline.description.axes.iter().map(|axis| axis.coordinates.as_deref().map(Vec::from)).collect()
    }

    /// Gives what is in memory, which for a file is nothing.
    pub fn finish(self) -> Result<Tensor> {
        match self.destination {
            Destination::File { sink, draft, guard } => {
                sink.finish(&self.ledger).at(draft.target())?;
                guard.publish(draft, None).map(|()| Tensor::default())
            }
            Destination::Memory(frames) => Ok(frames),
        }
    }
}

/// The names that are taken in a file.
#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    /// `wanted`, with a number if that is taken.
    fn claim(&mut self, wanted: &str) -> String {
        let numbered = (2..).map(|number| format!("{wanted}_{number}"));
        [wanted.to_owned()].into_iter().chain(numbered).find(|name| self.0.insert(name.clone())).unwrap_or_default()
    }
}
