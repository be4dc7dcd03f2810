//! Inference: from contexts to θ, and from θ to the next states. All values here are in standard units.

use itertools::{Itertools, izip};

use super::Context;
use super::compiled::{Compiled, Parameters, Setting, Weights, for_each_batch, rows_of, view_of};
use super::fitting::Fitter;
use crate::backend::{Backend, Device, Ports, on_device};
use crate::base::domain::Domain;
use crate::config::solver::Settings;
use crate::graph::Input;
use crate::lang::{Architecture, Networks, Part, PerPart, Spec, ThetaSource};
use crate::solver::{Interval, Outcome};
use crate::{Error, Result};

/// A spec's networks on some device. It hides which from all that is not generic.
pub trait Engine: Send + Sync {
    /// `theta` is that of [`ThetaSource::Given`].
    fn session<'a>(&'a self, weights: PerPart<Vec<&'a [f32]>>, theta: Vec<f32>) -> Result<Box<dyn Session + 'a>>;

    /// How many samples to work on together, if a context has so many values.
    fn samples_at_once(&self, context_len: usize) -> usize;
}

/// An engine with its weights, and the θ that it last discovered.
pub trait Session {
    /// Finds θ for each context, and keeps it on the device.
    fn discover(&mut self, contexts: &[Context]) -> Result<()>;

    /// Takes these as the θ of the contexts.
    fn assume(&mut self, contexts: &[Context], thetas: &[Vec<f32>]) -> Result<()>;

    /// End to end.
    fn thetas(&self) -> Result<Vec<f32>>;

    /// The first state of each context that was last discovered, if there are hidden fields.
    fn start(&self, contexts: &[Context]) -> Result<Option<Vec<Vec<f32>>>>;

    /// Advances each state with the θ and the constant fields of the context that had its place.
    fn advance(&self, states: &mut [Vec<f32>], legs: &[Leg]) -> Result<Vec<Outcome>>;

    /// What a model with `next` makes of each context, for the lead time that has its place.
    fn next_frames(&self, contexts: &[Context], leads: &[f32]) -> Result<Vec<Vec<f32>>>;
}

/// One sample's solve.
#[derive(Clone)]
pub struct Leg {
    pub interval: Interval,
    /// For [`Input::Forcing`].
    pub forcing: Vec<f32>,
}

pub fn engine(device: &Device, spec: &Spec, domain: &Domain, networks: Networks) -> Result<Box<dyn Engine>> {
    on_device!(device, |backend| Ok(Box::new(Programs::new(backend, spec, domain, networks)?)))
}

struct Programs<B: Backend> {
    backend: B,
    architecture: Architecture<Compiled<B>>,
    start: Option<Compiled<B>>,
    solver: Settings,
    /// For [`ThetaSource::Fitted`].
    fitter: Option<Fitter<B>>,
}

impl<B: Backend> Programs<B> {
    fn new(backend: &B, spec: &Spec, domain: &Domain, networks: Networks) -> Result<Self> {
        let Networks { architecture, settings, .. } = networks;
        let has_start = matches!(&architecture, Architecture::Ode { operator, .. } if operator.roots.start.is_some());
        let start = has_start.then(|| spec.operator(domain)).transpose()?.and_then(|own| own.network.for_start());
        Ok(Programs {
            start: start.map(|network| Compiled::new(backend, Part::Operator, network.lower(None)?)).transpose()?,
            fitter: architecture.code().map(|_| Fitter::new(backend, spec, domain)).transpose()?,
            architecture: architecture
                .try_map(|part, network| Compiled::new(backend, part, network.for_solver().lower(None)?))?,
            backend: backend.clone(),
            solver: settings.solver,
        })
    }
}

impl<B: Backend> Engine for Programs<B> {
    fn session<'a>(&'a self, weights: PerPart<Vec<&'a [f32]>>, theta: Vec<f32>) -> Result<Box<dyn Session + 'a>> {
        let weights = weights.try_map(|values| self.backend.share(values))?;
        Ok(Box::new(Inference { programs: self, weights, given: theta, batches: vec![] }))
    }

    fn samples_at_once(&self, context_len: usize) -> usize {
        self.backend.samples_at_once(context_len)
    }
}

struct Inference<'a, B: Backend> {
    programs: &'a Programs<B>,
    weights: Weights<'a, B>,
    given: Vec<f32>,
    batches: Vec<Discovered<B>>,
}

/// One batch's operators.
struct Discovered<B: Backend> {
    theta: B::Buffer,
    constants: B::Buffer,
}

fn no_operator() -> Error {
    Error::Invalid("this model has no operator: it maps frames straight to the next".into())
}

impl<B: Backend> Inference<'_, B> {
    /// Each batch goes through the hypernetwork, or `next`, by itself. Only `next` has `leads`.
    fn read_frames(
        &self,
        network: &Compiled<B>,
        contexts: &[Context],
        leads: Option<&[f32]>,
    ) -> Result<Vec<B::Buffer>> {
        let mut leads = leads.into_iter().flat_map(|leads| leads.chunks(B::BATCH));
        let batches = contexts.chunks(B::BATCH).map(|batch| (batch, leads.next()));
        for_each_batch(&self.programs.backend, batches, |backend, (batch, leads)| {
            let frames = view_of(backend, batch, |context| &context.frames)?;
            let setting = Setting::new(backend, batch, |context| context)?.ahead(backend, leads)?;
            let ports = setting.ports(Input::Frames, &frames);
            Ok(network.forward(backend, &self.weights, vec![(ports, batch.len())])?.results.remove(0))
        })
    }

    /// All batches go through the head together, because its weights may be far larger than its work.
    fn run_head(&self, head: &Compiled<B>, tokens: &[B::Buffer], contexts: &[Context]) -> Result<Vec<B::Buffer>> {
        let batches = izip!(tokens, contexts.chunks(B::BATCH))
            .map(|(token, batch)| (Ports::<B>::new(Input::Token, &**token), batch.len()));
        Ok(head.forward(&self.programs.backend, &self.weights, batches.collect())?.results)
    }

    fn keep(&mut self, contexts: &[Context], thetas: Vec<B::Buffer>) -> Result<()> {
        let constants = self.upload(contexts.iter().map(|context| &context.constants[..]))?;
        self.batches = izip!(thetas, constants).map(|(theta, constants)| Discovered { theta, constants }).collect();
        Ok(())
    }

    fn upload<'a>(&self, rows: impl Iterator<Item = &'a [f32]>) -> Result<Vec<B::Buffer>> {
        rows.collect_vec().chunks(B::BATCH).map(|batch| self.programs.backend.upload(batch)).collect()
    }
}

impl<B: Backend> Session for Inference<'_, B> {
    fn discover(&mut self, contexts: &[Context]) -> Result<()> {
        let Programs { backend, architecture, fitter, .. } = self.programs;
        let Architecture::Ode { theta: source, .. } = architecture else { return Err(no_operator()) };
        self.batches.clear();
        let thetas = match source {
            ThetaSource::Given => self.upload(contexts.iter().map(|_| &self.given[..]))?,
            ThetaSource::Inferred { hypernetwork, head } => {
                self.run_head(head, &self.read_frames(hypernetwork, contexts, None)?, contexts)?
            }
            ThetaSource::Fitted { code, head } => {
                let fitted =
                    fitter.iter().map(|fitter| fitter.fit(backend, &self.weights, *code, contexts.iter().collect()));
                let codes: Vec<_> = fitted.flatten_ok().try_collect()?;
                self.run_head(head, &self.upload(codes.iter().map(Vec::as_slice))?, contexts)?
            }
        };
        self.keep(contexts, thetas)
    }

    fn assume(&mut self, contexts: &[Context], thetas: &[Vec<f32>]) -> Result<()> {
        self.keep(contexts, self.upload(thetas.iter().map(Vec::as_slice))?)
    }

    fn thetas(&self) -> Result<Vec<f32>> {
        let each: Vec<_> =
            self.batches.iter().map(|batch| self.programs.backend.download(&batch.theta)).try_collect()?;
        Ok(each.concat())
    }

    fn start(&self, contexts: &[Context]) -> Result<Option<Vec<Vec<f32>>>> {
        let Programs { backend, start: Some(start), .. } = self.programs else { return Ok(None) };
        let batches = contexts.chunks(B::BATCH).zip_eq(&self.batches);
        let states = for_each_batch(backend, batches, |backend, (batch, discovered)| {
            let frames = view_of(backend, batch, |context| &context.frames)?;
            let setting = Setting::new(backend, batch, |context| context)?;
            let ports = setting.ports(Input::Frames, &frames).reading(Input::Theta, &discovered.theta);
            let states = start.forward(backend, &self.weights, vec![(ports, batch.len())])?.results.remove(0);
            rows_of(backend, states, batch.len())
        });
        Ok(Some(states?.concat()))
    }

    fn advance(&self, states: &mut [Vec<f32>], legs: &[Leg]) -> Result<Vec<Outcome>> {
        let Programs { backend, architecture, solver, .. } = self.programs;
        let Architecture::Ode { operator, .. } = architecture else { return Err(no_operator()) };
        let learned = &self.weights[Part::Operator];
        let batches = states.chunks_mut(B::BATCH).zip_eq(legs.chunks(B::BATCH)).zip_eq(&self.batches);
        let outcomes =
            for_each_batch(backend, batches, |backend, ((states, legs), Discovered { theta, constants })| {
                let samples = states.len();
                let mut state = backend.upload(&states.iter().map(Vec::as_slice).collect_vec())?;
                let forcings = &[view_of(backend, legs, |leg| &leg.forcing)?];
                let intervals = legs.iter().map(|leg| leg.interval).collect_vec();
                let parameters = Parameters { samples, theta: &**theta, constants: &**constants, learned, forcings };
                let outcomes = operator.advance(backend, solver, parameters, &mut state, &intervals)?;
                izip!(states, rows_of(backend, state, samples)?).for_each(|(state, advanced)| *state = advanced);
                Ok(outcomes)
            });
        Ok(outcomes?.concat())
    }

    fn next_frames(&self, contexts: &[Context], leads: &[f32]) -> Result<Vec<Vec<f32>>> {
        let Architecture::Direct { next } = &self.programs.architecture else {
            return Err(Error::Invalid("this model has no `next`".into()));
        };
        let batches = izip!(self.read_frames(next, contexts, Some(leads))?, contexts.chunks(B::BATCH));
        batches.map(|(frames, batch)| rows_of(&self.programs.backend, frames, batch.len())).flatten_ok().collect()
    }
}
