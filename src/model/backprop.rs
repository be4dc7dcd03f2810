//! The gradient of the loss: from the context through θ and the solver, and back.

use std::ops::Range;

use itertools::{Itertools, izip};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::assessment::{Assessing, Unread};
use super::compiled::{
    Compiled, DifferentiableOperator, Forward, Parameters, Setting, View, Weights, for_each_batch, view_of,
};
use super::example::{Conditioning, Sample, Target};
use super::loss::LossFunction;
use crate::backend::{Backend, Pass, Ports, Shared};
use crate::base::domain::Domain;
use crate::config::solver::Settings;
use crate::config::{Adjoint, Recipe, Recompute};
use crate::graph::{Differentiate, Input, Output};
use crate::lang::{Architecture, Part, PerPart, Spec};
use crate::solver::Interval;
use crate::solver::adjoint::Solves;
use crate::{Error, Result};

/// The most that one sample's network keeps for its gradients before `auto` recomputes, and that a group's do together.
const ACTIVATION_BYTES: usize = 1 << 30;
/// A head with more weights than this is read from memory, so samples go through it together.
const CACHED_WEIGHTS: usize = 1 << 20;

/// Where each weight's gradient is added among the sums, if it is wanted.
pub type Offsets = PerPart<Vec<Option<usize>>>;

pub struct Backprop<B: Backend> {
    architecture: Architecture,
    /// What leads from a sample's conditioning to θ, or to the next frame.
    chain: Vec<Compiled<B>>,
    /// None for a model with `next`.
    operator: Option<DifferentiableOperator<B>>,
    /// What gives the first state, if there are hidden fields. Its gradients join the solver's sums.
    start: Option<Compiled<B>>,
    /// For each of the operator's learned weights: its place in the solver's sums, and its offset in the caller's.
    learned: Vec<(Range<usize>, usize)>,
    adjoint: Adjoint,
    loss: LossFunction<B>,
    /// Samples that go through the chain together.
    group: usize,
}

/// Is given the sums after each stretch of the backward pass, and the parts of them that the rest will add to.
pub type OnStretch<'a, B> = &'a mut dyn FnMut(&mut <B as Backend>::Values, &[Range<usize>]) -> Result<()>;

/// Samples that share each buffer, and their inputs on the device.
struct Batch<'a, B: Backend> {
    samples: &'a [Sample<'a>],
    conditioning: View<'a, B>,
    setting: Setting<'a, B>,
    /// For each network of the chain.
    paths: Vec<B::Buffer>,
}

/// What is known of a batch after the loss. It waits on the device until all other work is under way.
struct Seeded<B: Backend> {
    /// It starts with the gradient of what has been pulled back to, which at first is the chain's result.
    gradient: B::Buffer,
    /// For each frame, from the last.
    errors: Vec<B::Buffer>,
    solves: Solves<B>,
}

/// Batches on their way back through the network that follows the `earlier` ones.
struct Backward<'a, B: Backend> {
    batches: &'a [Batch<'a, B>],
    earlier: &'a [Forward<B>],
    workspaces: Vec<B::Workspace>,
    seeded: &'a mut [Seeded<B>],
}

impl<B: Backend> Backprop<B> {
    pub fn new(backend: &B, spec: &Spec, domain: &Domain, offsets: &Offsets, recipe: &Recipe) -> Result<Self> {
        let networks = spec.in_training().networks(domain)?;
        let (parts, architecture) = networks.architecture.split();
        let mut chain = vec![];
        let mut learned = vec![];
        let mut start = None;
        let mut activation_bytes = 0;
        let mut has_large_head = false;
        for (part, network) in parts {
            if part == Part::Operator {
                let gradients = network.all_gradients(None, networks.layout.len());
                let places = izip!(&gradients.weights, &network.weights, &offsets[part]);
                learned.extend(
                    places.filter_map(|(&start, weight, &offset)| Some((start?..start? + weight.len(), offset?))),
                );
                let lowered = network.for_start().map(|network| network.lower(Some(gradients))).transpose()?;
                start = lowered.map(|lowered| Compiled::new(backend, part, lowered)).transpose()?;
                continue;
            }
            has_large_head |= part == Part::Head && network.learned() > CACHED_WEIGHTS;
            let input = (part == Part::Head).then_some(Input::Token);
            let mut lowered = network.lower(Some(Differentiate { input, weights: offsets[part].clone() }))?;
            let bytes = 4 * lowered.plan.workspace;
            activation_bytes += bytes;
            if recipe.recompute == Recompute::True || recipe.recompute == Recompute::Auto && bytes > ACTIVATION_BYTES {
                lowered.plan = lowered.plan.recomputing();
            }
            chain.push(Compiled::new(backend, part, lowered)?);
        }
        // The group is the same with recomputation, which thus saves memory and leaves the order of sums alone.
        let group = if has_large_head { ACTIVATION_BYTES / activation_bytes.max(1) } else { 1 };
        Ok(Backprop {
            operator: (!architecture.is_direct())
                .then(|| DifferentiableOperator::new(backend, spec, domain))
                .transpose()?,
            loss: LossFunction::new(backend, recipe.loss, domain)?,
            group: group.max(B::BATCH),
            adjoint: recipe.adjoint,
            architecture,
            chain,
            start,
            learned,
        })
    }

    /// The method must stay the same.
    pub fn set_solver(&mut self, settings: Settings) {
        self.operator.iter_mut().for_each(|operator| operator.solver = settings);
    }

    /// For each stretch of the backward pass, in order: the parts of the sums that it adds to.
    pub fn stretches(&self, backend: &B) -> Vec<Vec<Range<usize>>> {
        self.chain.iter().rev().flat_map(|network| backend.stretches(&network.program)).collect()
    }

    /// Adds each sample's gradient to `sums`, and says what came of it. If that is an error, the sums have no meaning.
    pub fn accumulate(
        &self,
        backend: &B,
        weights: &Weights<B>,
        samples: &[Sample],
        mut sums: Option<&mut B::Values>,
        mut on_stretch: Option<OnStretch<B>>,
    ) -> Result<Assessing> {
        if !samples.iter().all(|sample| sample.conditioning.suits(self.architecture)) {
            return Err(Error::Invalid("a sample does not give what this model starts from".into()));
        }
        let mut unread = vec![];
        let mut groups = samples.chunks(self.group).peekable();
        while let Some(group) = groups.next() {
            let batches: Vec<_> = group.chunks(B::BATCH).map(|samples| self.batch(backend, samples)).try_collect()?;
            let mut passes: Vec<Forward<B>> = vec![];
            for network in &self.chain {
                let ports = self.inputs(&batches, &passes).zip(batches.iter().map(|batch| batch.samples.len()));
                passes.push(network.forward(backend, weights, ports.collect())?);
            }
            let results = izip!(&batches, last_results(&batches, &passes));
            let mut seeded = for_each_batch(backend, results, |backend, (batch, result)| {
                self.seed(backend, weights, batch, result)
            })?;
            if let Some(sums) = &mut sums {
                for (seeded, (place, offset)) in seeded.iter().cartesian_product(&self.learned) {
                    backend.add(sums, *offset, (1.0, &seeded.gradient), place.clone(), None)?;
                }
            }
            let mut results = vec![];
            let mut on_stretch = on_stretch.take_if(|_| groups.peek().is_none());
            while let Some(Forward { results: own, workspaces }) = passes.pop() {
                let shared = Shared { weights: &weights[self.chain[passes.len()].part], sums: sums.as_deref_mut() };
                let back = Backward { batches: &batches, earlier: &passes, workspaces, seeded: &mut seeded };
                self.pull_back(backend, shared, back, &mut on_stretch)?;
                results = own;
            }
            let mut predictions = results.into_iter().filter(|_| self.architecture.is_direct());
            unread.extend(izip!(&batches, seeded).map(|(batch, seeded)| batch.unread(seeded, predictions.next())));
        }
        Ok(Unread::all(backend.clone(), unread))
    }

    fn pull_back(
        &self,
        backend: &B,
        mut shared: Shared<B>,
        Backward { batches, earlier, mut workspaces, seeded }: Backward<B>,
        on_stretch: &mut Option<OnStretch<B>>,
    ) -> Result<()> {
        let (before, after) = self.chain.split_at(earlier.len());
        let program = &after[0].program;
        let len = before.last().map(|network| network.result_len).or(self.architecture.code().map(|code| code.size));
        let fresh = batches.iter().map(|batch| backend.zeros(batch.samples.len(), len.unwrap_or(0)));
        let mut gradients: Vec<_> = fresh.try_collect()?;
        let calls = izip!(self.inputs(batches, earlier), &*seeded, &mut gradients, &mut workspaces);
        let calls = calls.map(|(ports, seeded, gradient, workspace)| {
            ports.reading(Input::Cotangent, &seeded.gradient).writing(Output::Gradient, gradient).within(workspace)
        });
        let mut calls = calls.collect_vec();
        if let Some((on_stretch, sums)) = on_stretch.as_mut().zip(shared.sums.as_deref_mut()) {
            let own = backend.stretches(program);
            let later = before.iter().flat_map(|network| backend.stretches(&network.program)).concat();
            for index in 0..own.len() {
                backend.run(
                    program,
                    Pass::Stretch(index),
                    &mut calls,
                    Shared { weights: shared.weights, sums: Some(sums) },
                )?;
                on_stretch(sums, &[&own[index + 1..].concat()[..], &later].concat())?;
            }
        } else {
            backend.run(program, Pass::Backward, &mut calls, shared)?;
        }
        drop(calls);
        izip!(seeded, gradients).for_each(|(seeded, gradient)| seeded.gradient = gradient);
        Ok(())
    }

    fn batch<'a>(&self, backend: &B, samples: &'a [Sample<'a>]) -> Result<Batch<'a, B>> {
        let paths = self.chain.iter().map(|network| {
            let factors =
                samples.iter().map(|sample| path_factors(&network.paths, network.part, sample.seed)).collect_vec();
            backend.upload(&factors.iter().map(Vec::as_slice).collect_vec())
        });
        let lead = |sample: &Sample| sample.targets[0].interval as f32;
        let leads = self.architecture.is_direct().then(|| samples.iter().map(lead).collect_vec());
        Ok(Batch {
            conditioning: view_of(backend, samples, |sample| sample.conditioning.values())?,
            setting: Setting::new(backend, samples, |sample| sample.context)?.ahead(backend, leads.as_deref())?,
            paths: paths.try_collect()?,
            samples,
        })
    }

    /// For each batch, what the network after the `earlier` ones reads.
    fn inputs<'a>(&self, batches: &'a [Batch<B>], earlier: &'a [Forward<B>]) -> impl Iterator<Item = Ports<'a, B>> {
        let port = self.chain[earlier.len()].part.argument();
        izip!(batches, last_results(batches, earlier)).map(move |(batch, argument)| {
            batch.setting.ports(port, argument).reading(Input::Paths, &batch.paths[earlier.len()])
        })
    }

    /// From the chain's `result` to the loss, and back.
    fn seed(&self, backend: &B, weights: &Weights<B>, batch: &Batch<B>, result: &B::Values) -> Result<Seeded<B>> {
        let samples = batch.samples.len();
        let mut errors = vec![];
        let mut seed = |frame: usize, state: &B::Values, adjoint: &mut B::Values| {
            self.loss.seed(backend, state, &batch.targets(frame), adjoint).map(|own| errors.push(own))
        };
        let Some(operator) = &self.operator else {
            let mut gradient = backend.zeros(samples, batch.samples[0].start.len())?;
            seed(0, result, &mut gradient)?;
            return Ok(Seeded { gradient, errors, solves: Solves::none(samples) });
        };
        let frames = 0..batch.samples[0].targets.len();
        let forcings =
            frames.clone().map(|frame| view_of(backend, batch.samples, move |own| &own.targets[frame].forcing));
        let forcings: Vec<_> = forcings.try_collect()?;
        let interval = |target: &Target| Interval { start: 0.0, end: target.interval };
        let intervals = frames.map(|frame| batch.targets(frame).into_iter().map(interval).collect()).collect_vec();
        let learned = &weights[Part::Operator];
        let parameters = Parameters::<B> {
            samples,
            theta: result,
            constants: &batch.setting.constants,
            learned,
            forcings: &forcings,
        };
        let solve =
            |start: &B::Values| operator.through_solver(backend, self.adjoint, parameters, start, &intervals, seed);
        let found = match &self.start {
            None => solve(view_of(backend, batch.samples, |sample| sample.start)?.as_ref())?,
            Some(start) => {
                let frames = view_of(backend, batch.samples, |sample| &sample.context.frames)?;
                let ports = || batch.setting.ports(Input::Frames, &frames).reading(Input::Theta, result);
                let Forward { results, mut workspaces } = start.forward(backend, weights, vec![(ports(), samples)])?;
                let mut found = solve(&results[0])?;
                let call = ports().reading(Input::Cotangent, &found.of_state).within(&mut workspaces[0]);
                let shared = Shared { weights: learned, sums: Some(&mut *found.sums) };
                backend.run(&start.program, Pass::Backward, &mut [call], shared)?;
                found
            }
        };
        Ok(Seeded { gradient: found.sums, errors, solves: found.solves })
    }
}

impl<B: Backend> Batch<'_, B> {
    fn targets(&self, frame: usize) -> Vec<&Target> {
        self.samples.iter().map(|sample| &sample.targets[frame]).collect()
    }

    fn unread(&self, Seeded { gradient, errors, solves }: Seeded<B>, prediction: Option<B::Buffer>) -> Unread<B> {
        let weights = |frame: usize| self.targets(frame).iter().map(|target| target.weights.clone()).collect();
        let gradient = match self.samples[0].conditioning {
            Conditioning::Code(values @ [_, ..]) | Conditioning::Theta(values @ [_, ..]) => {
                Some((gradient, values.len()))
            }
            _ => None,
        };
        let errors = errors.into_iter().rev().enumerate().map(|(frame, errors)| (errors, weights(frame)));
        Unread { solves, errors: errors.collect(), prediction, gradient }
    }
}

/// For each batch, the result of the last of `passes`, or before any its conditioning.
fn last_results<'a, B: Backend>(
    batches: &'a [Batch<B>],
    passes: &'a [Forward<B>],
) -> impl Iterator<Item = &'a B::Values> {
    (0..batches.len()).map(|index| passes.last().map_or(&*batches[index].conditioning, |last| &*last.results[index]))
}

/// 0 for each path that is dropped, and for the others what keeps the mean as it was.
fn path_factors(rates: &[f32], part: Part, seed: u64) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(part as u64);
    rates.iter().map(|rate| f32::from(random.random::<f32>() >= *rate) / (1.0 - rate)).collect()
}
