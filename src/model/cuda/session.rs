//! Context to θ to next state. θ never leaves the device.

use itertools::Itertools;

use super::Weights;
use super::operator::{Operator, Parameters};
use crate::backend::Pass;
use crate::backend::cuda::{Bindings, Command, Gpu, Program, Rows, Sums};
use crate::graph::{ARGUMENT, CONSTANT_FIELDS, RESULT};
use crate::lang::OperatorNetwork;
use crate::model::engine::{Engine, Session};
use crate::model::{Bound, Context, Lowered, Part};
use crate::solver::Outcome;
use crate::solver::cuda::Integrator;
use crate::{Error, Result};

pub struct Networks {
    gpu: Gpu,
    operator: Operator,
    /// The hypernetwork and the head, with the lengths of their results.
    stages: Vec<(Part, Program, usize)>,
}

impl Networks {
    pub fn new(gpu: &Gpu, operator: OperatorNetwork, stages: Vec<(Part, Lowered)>) -> Result<Networks> {
        let stages = stages.iter().map(|(part, Lowered { plan, .. })| {
            Ok((*part, Program::new(gpu, plan, Sums::OfTheBatch)?, plan.result_len()))
        });
        Ok(Networks {
            gpu: gpu.clone(),
            stages: stages.collect::<Result<_>>()?,
            operator: Operator::new(gpu, operator)?,
        })
    }

    fn batch(&self, weights: &Weights, batch: usize, like: &Context) -> Result<Batch> {
        let (contexts, mut discover) = (self.gpu.rows(batch, like.frames.len())?, vec![]);
        let constants = self.gpu.rows(batch, like.constants.len())?;
        let mut argument = contexts.clone();
        for (part, program, result_len) in &self.stages {
            let result = self.gpu.rows(batch, *result_len)?;
            let bindings =
                Bindings { weights: &weights[*part as usize], ..Bindings::default() }.reading(ARGUMENT, &argument);
            discover.extend(program.commands(
                Pass::Both,
                bindings.reading(CONSTANT_FIELDS, &constants).writing(RESULT, &result),
                &program.workspace(batch)?,
            )?);
            argument = result;
        }
        let thetas = argument.part(0, self.operator.theta_len)?;
        let integrator = self.operator.integrator(Parameters {
            theta: &thetas,
            constants: &constants,
            learned: &weights[Part::Operator as usize],
        })?;
        Ok(Batch { contexts, constants, discover, integrator, thetas })
    }
}

impl Engine for Networks {
    fn session<'a>(&'a self, weights: Bound<'a>) -> Result<Box<dyn Session + 'a>> {
        let uploaded = |part| weights[part].iter().map(|values| self.gpu.constant(values)).collect::<Result<_>>();
        let weights = [uploaded(Part::Operator)?, uploaded(Part::Hypernetwork)?, uploaded(Part::Head)?];
        Ok(Box::new(Working { networks: self, weights, batch: None }))
    }

    fn batch_len(&self, context_len: usize) -> usize {
        ((1 << 24) / context_len).clamp(1, 64)
    }
}

struct Working<'a> {
    networks: &'a Networks,
    weights: Weights,
    /// Made again when the batch changes its size.
    batch: Option<Batch>,
}

struct Batch {
    contexts: Rows,
    constants: Rows,
    discover: Vec<Command>,
    integrator: Integrator,
    thetas: Rows,
}

impl Working<'_> {
    fn discovered(&self) -> Result<&Batch> {
        self.batch.as_ref().ok_or_else(|| Error::Invalid("no θ has been discovered".into()))
    }
}

impl Session for Working<'_> {
    fn discover(&mut self, contexts: Vec<Context>) -> Result<()> {
        let kept = self.batch.take().filter(|batch| batch.contexts.count() == contexts.len());
        let batch = self
            .batch
            .insert(kept.map_or_else(|| self.networks.batch(&self.weights, contexts.len(), &contexts[0]), Ok)?);
        batch.contexts.upload(contexts.iter().map(|context| &context.frames[..]))?;
        batch.constants.upload(contexts.iter().map(|context| &context.constants[..]))?;
        self.networks.gpu.run(&batch.discover)
    }

    fn advance(&mut self, states: &mut [Vec<f32>]) -> Result<Vec<Outcome>> {
        let integrator = &self.discovered()?.integrator;
        integrator.state.upload(states.iter().map(Vec::as_slice))?;
        let (outcomes, advanced) = (integrator.advance(None)?, integrator.state.download()?);
        states
            .iter_mut()
            .zip_eq(advanced.chunks(integrator.state.len()))
            .for_each(|(state, advanced)| state.copy_from_slice(advanced));
        Ok(outcomes)
    }

    fn thetas(&self) -> Result<Vec<f32>> {
        self.discovered()?.thetas.download()
    }
}
