//! Orders a plan's steps in waves, within which none needs another, so that each wave's kernels can share a launch.
//! Memory is then planned for that order.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::{Itertools, izip};

use super::Precision;
use super::emit::{Product, Step, Steps, steps};
use super::group::Group;
use crate::Result;
use crate::backend::Sums;
use crate::graph::buffers::{Lifetime, pack};
use crate::graph::plan::{Kernel, Place, Plan, TensorId};

/// A kernel of more than `SMALL_VALUES` runs at most so many waves before the latest of those that precede it in the plan.
/// Any earlier, its result would only take up memory, and recomputation would save none.
const MOST_HOISTED: usize = 8;
const SMALL_VALUES: usize = 1 << 16;

/// A step, with the index of its kernel in the plan.
pub struct Of<T> {
    pub kernel: usize,
    pub step: T,
}

pub enum Launch {
    Kernels(Group),
    Product(Of<Product>),
}

pub struct Schedule {
    pub launches: Vec<Launch>,
    /// How many of them are the forward pass.
    pub forward: usize,
    /// In a sample's workspace: where each tensor starts, if it lies there, and each kernel's scratch.
    pub offsets: Vec<usize>,
    pub scratches: Vec<Range<usize>>,
    pub workspace: usize,
}

impl Launch {
    /// The indices in the plan of those that it has steps of.
    pub fn kernels(&self) -> Vec<usize> {
        match self {
            Launch::Kernels(group) => group.members().map(|member| member.kernel).collect(),
            Launch::Product(product) => vec![product.kernel],
        }
    }
}

impl std::fmt::Display for Launch {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Launch::Kernels(group) => group.fmt(f),
            Launch::Product(Of { step, .. }) => write!(f, "cuBLAS {}x{}", step.inputs, step.outputs),
        }
    }
}

/// The part of the sums that a kernel adds to.
pub fn summed(plan: &Plan, kernel: &Kernel) -> Option<Range<usize>> {
    let tensor = &plan.tensors[kernel.result.as_ref()?.to];
    if let Place::Sum { offset } = tensor.place { Some(offset..offset + tensor.shape.len()) } else { None }
}

/// The wave of each step of each kernel. The backward pass starts with a wave of its own.
fn waves(plan: &Plan, each: &[Steps]) -> Vec<Vec<usize>> {
    let forward = plan.forward_kernels();
    // The first wave that may read each tensor, or add to each part of the sums again.
    let mut readable = vec![0; plan.tensors.len()];
    let mut added: Vec<(Range<usize>, usize)> = vec![];
    let [mut start, mut end] = [0usize; 2];
    let place = |(index, (kernel, steps)): (usize, (&Kernel, &Steps))| {
        start = if index == forward { end } else { start };
        let is_large = kernel.shape.len() > SMALL_VALUES;
        let floor = if is_large { start.max(end.saturating_sub(MOST_HOISTED)) } else { start };
        let after =
            |tensors: &[TensorId], least: usize| tensors.iter().map(|&tensor| readable[tensor]).fold(least, usize::max);
        let (early, needed) = &steps.early;
        let first = after(needed, floor);
        let rest = after(&kernel.tensors(), first + early);
        let mut waves = (first..first + early).chain(rest..).take(steps.all.len()).collect_vec();
        let last = waves.last_mut().expect("a kernel has a step");
        if let Some(own) = summed(plan, kernel) {
            let overlapping = added.iter().filter(|(other, _)| other.start < own.end && own.start < other.end);
            *last = overlapping.map(|&(_, free)| free).fold(*last, usize::max);
            added.push((own, *last + 1));
        }
        kernel.writes().for_each(|tensor| readable[tensor] = *last + 1);
        end = end.max(*last + 1);
        waves
    };
    izip!(&plan.kernels, each).enumerate().map(place).collect()
}

impl Schedule {
    pub fn new(plan: &Plan, sums: Sums, precision: Precision) -> Result<Schedule> {
        let each: Vec<_> = plan.kernels.iter().map(|kernel| steps(plan, kernel, sums, precision)).try_collect()?;
        let waves = waves(plan, &each);
        let spans = waves.iter().map(|own| own[0]..=own[own.len() - 1]).collect_vec();

        let mut lifetimes = plan.lifetimes(|kernel| spans[kernel].clone(), |tensor| tensor.shape.len());
        lifetimes.extend(izip!(&each, &spans).map(|(steps, span)| Lifetime { len: steps.scratch, span: span.clone() }));
        let (mut offsets, workspace) = pack(&lifetimes);
        let scratches =
            izip!(offsets.split_off(plan.tensors.len()), &each).map(|(at, steps)| at..at + steps.scratch).collect();

        let mut by_wave: BTreeMap<usize, Vec<Of<Step>>> = BTreeMap::new();
        for (kernel, (steps, waves)) in izip!(each, waves).enumerate() {
            izip!(steps.all, waves).for_each(|(step, wave)| by_wave.entry(wave).or_default().push(Of { kernel, step }));
        }
        let mut launches = vec![];
        for wave in by_wave.into_values() {
            let mut units = vec![];
            for Of { kernel, step } in wave {
                match step {
                    Step::Kernel(step) => units.push(Of { kernel, step }),
                    Step::Product(step) => launches.push(Launch::Product(Of { kernel, step })),
                }
            }
            launches.extend(Group::all_of(units).into_iter().map(Launch::Kernels));
        }
        let forward_kernels = plan.forward_kernels();
        let forward = launches.partition_point(|launch| launch.kernels()[0] < forward_kernels);
        Ok(Schedule { launches, forward, offsets, scratches, workspace })
    }
}
