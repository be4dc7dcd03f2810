//! The kernels that no plan shapes: the vector operations of [`Backend`].
//! Each command lays out the parameters of the struct that its kernel takes, in the `.cu` file.

use std::mem::offset_of;

use itertools::Itertools;

use super::driver::{Command, Function, Launch};
use super::{Cuda, Gpu, Rows, THREADS};
use crate::Result;
use crate::backend::control::{Control, Phase, Policy};
use crate::backend::elementwise::{Elementwise, Segment, as_c};
use crate::backend::source::Dialect;
use crate::backend::{Backend, Term, misfit};
use crate::config::CHEBYSHEV_STAGES;

/// The error of `rkc` has one more than its stages. All fit in a launch's 4 KB of parameters.
const MOST_TERMS: usize = *CHEBYSHEV_STAGES.end() + 1;
/// Values for one block of an elementwise rule.
const PIECE: usize = 16 * THREADS;

fn source(definitions: &str, file: &str) -> String {
    let mut text = format!("#define THREADS {THREADS}\n{definitions}");
    Cuda::include(&mut text, file);
    text
}

pub fn vectors_source() -> String {
    source(&format!("#define MOST_TERMS {MOST_TERMS}\n"), "vectors.cu")
}

pub fn elementwise_source<R: Elementwise>() -> String {
    let sizes = format!("#define ARRAYS {}\n#define NUMBERS {}\n#define PIECE {PIECE}\n", R::ARRAYS, R::NUMBERS);
    let rule =
        format!("static __device__ void apply(float *values, const float *numbers) {{\n    {}\n}}\n", as_c::<R>());
    source(&(sizes + &rule), "update.cu")
}

/// Each of them, if it holds `len` words for each of `count` samples.
fn checked<const N: usize>(all: [Option<&Rows>; N], count: usize, len: usize) -> Result<[Option<&Rows>; N]> {
    all.iter().flatten().try_for_each(|rows| rows.holding(count, len).map(drop)).map(|()| all)
}

fn with_sum(launch: Launch, terms: &[Term<Gpu>], like: &Rows) -> Result<Launch> {
    let terms = terms.iter().filter(|(weight, _)| *weight != 0.0).collect_vec();
    if terms.len() > MOST_TERMS {
        return Err(misfit());
    }
    let rows: [_; MOST_TERMS] = std::array::from_fn(|term| terms.get(term).map(|(_, rows)| *rows));
    let weights = (0..MOST_TERMS).map(|term| terms.get(term).map_or(0.0, |(weight, _)| *weight));
    Ok(launch.rows(checked(rows, like.count(), like.len())?).doubles(weights).wides([terms.len()]))
}

impl Gpu {
    fn vector_kernel(&self, entry: &'static str) -> Result<Function> {
        self.built_in(entry, entry, vectors_source)
    }

    /// If `to` is one row for all samples, it gets the sum over them.
    pub(super) fn addition(&self, to: &Rows, (weight, from): Term<Gpu>, mask: Option<&Rows>) -> Result<Command> {
        let (each, summed) = if to.stride == 0 { (1, from.count()) } else { (from.count(), 1) };
        let rows = [Some(to.holding(each, 0)?), Some(from.holding(each, to.len())?)];
        let launch = Launch::new(self.vector_kernel("add")?, to.len().div_ceil(THREADS).max(1), each);
        let launch = launch.rows(rows).rows(checked([mask], each, 1)?).doubles([weight]);
        Ok(Command::Launch(launch.wides([to.len(), summed])))
    }

    /// Doubles that add up to the sum of squares.
    pub(super) fn squares(&self, values: &Rows) -> Result<Rows> {
        let blocks = values.len().div_ceil(PIECE).min(1024);
        let parts = self.rows(1, 2 * blocks)?;
        let launch = Launch::new(self.vector_kernel("squares")?, blocks, 1).rows([Some(values), Some(&parts)]);
        self.submit([Command::Launch(launch.wides([values.len()]))]).map(|()| parts)
    }

    pub(super) fn elementwise<R: Elementwise>(
        &self,
        segments: &[Segment<Gpu>],
        arrays: &[&mut Rows],
    ) -> Result<Command> {
        let mut table = vec![];
        let mut blocks = 0;
        for Segment { values, offset, numbers } in segments {
            let fits = |array: &&mut Rows| offset + values.len() <= array.len();
            if arrays.len() + 1 != R::ARRAYS || numbers.len() != R::NUMBERS || !arrays.iter().all(fits) {
                return Err(misfit());
            }
            table.extend([values.address(), *offset as u64, values.len() as u64, blocks as u64]);
            table.extend(numbers.iter().chain([&0.0]).map(|&number| f64::from(number).to_bits()));
            blocks += values.len().div_ceil(PIECE);
        }
        let function = self.built_in(std::any::type_name::<R>(), "update", elementwise_source::<R>)?;
        let launch = Launch::new(function, blocks, 1).rows([Some(&self.constant(&table)?)]);
        let launch = launch.rows(arrays.iter().map(|array| Some(&**array))).wides([segments.len()]);
        Ok(Command::Launch(launch.holding(segments.iter().map(|segment| &*segment.values))))
    }
}

/// `to = from + h Σ weight · term`.
#[derive(Default)]
pub struct Combine<'a> {
    pub from: Option<&'a Rows>,
    pub terms: &'a [Term<'a, Gpu>],
    pub mask: Option<&'a Rows>,
    /// They give h and the time. Without them, h is 1.
    pub controls: Option<&'a Rows>,
    pub time: Option<(&'a Rows, f64)>,
}

impl Combine<'_> {
    pub fn command(self, gpu: &Gpu, to: &Rows) -> Result<Command> {
        let Combine { from, terms, mask, controls, time } = self;
        let (time, fraction) = time.filter(|_| controls.is_some()).unzip();
        let is_aligned = terms.iter().map(|(_, rows)| *rows).chain(from).chain([to]).all(Rows::is_aligned);
        let blocks = to.len().div_ceil(THREADS * if is_aligned { 4 } else { 1 }).max(1);
        let launch = Launch::new(gpu.vector_kernel("combine")?, blocks, to.count())
            .rows(checked([Some(to), from], to.count(), to.len())?)
            .rows(checked([mask], to.count(), 1)?)
            .rows(checked([time], to.count(), 2)?)
            .rows(checked([controls], to.count(), Control::WORDS)?);
        let launch = with_sum(launch, terms, to)?.doubles([fraction.unwrap_or(0.0)]);
        Ok(Command::Launch(launch.wides([to.len(), is_aligned.into()])))
    }
}

pub struct Controls {
    policy: Policy,
    pub(super) rows: Rows,
    /// The flags within `rows` that serve as masks.
    pub(super) active: Rows,
    pub(super) accepted: Rows,
    /// Two doubles from each of a sample's blocks.
    partials: Rows,
    tickets: Rows,
}

impl Controls {
    pub(super) fn new(gpu: &Gpu, policy: Policy, samples: usize, len: usize) -> Result<Controls> {
        let rows = gpu.rows(samples, Control::WORDS)?;
        Ok(Controls {
            active: rows.part(offset_of!(Control, is_active) / 4, 1)?,
            accepted: rows.part(offset_of!(Control, is_accepted) / 4, 1)?,
            partials: gpu.rows(samples, 4 * len.div_ceil(4 * THREADS).min(THREADS))?,
            tickets: *gpu.zeros(samples, 1)?,
            policy,
            rows,
        })
    }

    pub(super) fn record(&self, gpu: &Gpu, log: &Rows, slot: usize) -> Result<Command> {
        let to = log.holding(self.rows.count(), 0)?.part(slot * Control::WORDS, Control::WORDS)?;
        let launch = Launch::new(gpu.vector_kernel("record")?, 1, self.rows.count());
        Ok(Command::Launch(launch.rows([Some(&to), Some(&self.rows)])))
    }

    pub(super) fn judge(
        &self,
        gpu: &Gpu,
        phase: Phase,
        before: &Rows,
        after: &Rows,
        terms: &[Term<Gpu>],
    ) -> Result<Command> {
        let launch = Launch::new(gpu.vector_kernel("judge")?, self.partials.len() / 4, before.count())
            .rows(checked([Some(before), Some(after)], before.count(), before.len())?)
            .rows(checked([&self.rows, &self.partials, &self.tickets].map(Some), before.count(), 1)?);
        let policy = bytemuck::cast::<Policy, [f64; 4]>(self.policy);
        Ok(Command::Launch(with_sum(launch, terms, before)?.doubles(policy).wides([before.len(), phase as usize])))
    }
}
