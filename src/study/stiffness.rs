//! Tells a rollout that blew up for the length of its solver's steps from one whose operator is itself unstable.

use std::fmt;

use crate::Result;
use crate::backend::Device;
use crate::base::metrics::rms;
use crate::fit::attach_adapter;
use crate::model::{Context, Model, Predictor, System, Upcoming};

/// A rollout counts as sound while it is within this factor of its context's size.
const SOUND_GROWTH: f64 = 1e3;

/// What shorter steps did for a rollout that had blown up.
pub struct Verdict {
    pub is_stiff: bool,
    /// The flag that gave those steps.
    flag: String,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.is_stiff {
            true => write!(
                f,
                "the operator is too stiff for its solver's steps: with {} it gets past that frame",
                self.flag
            ),
            false => write!(f, "it does so with {} too, so the operator itself seems unstable there", self.flag),
        }
    }
}

/// A rollout that stopped being finite.
pub struct Failure<'a> {
    pub device: &'a Device,
    pub model: &'a Model,
    pub system: &'a System,
    pub context: Context,
    pub rediscover: Option<bool>,
}

impl Failure<'_> {
    /// Repeats it, through `upcoming`, with ever shorter steps. None for a model that has no solver.
    pub fn diagnose(
        &self,
        failed: &Predictor,
        upcoming: impl Iterator<Item = Result<Upcoming>> + Clone,
    ) -> Result<Option<Verdict>> {
        let mut verdict = None;
        let (flag, values) = failed.solver.remedies();
        for value in values.into_iter().filter(|_| !failed.architecture.is_direct()) {
            let mut spec = self.model.spec.clone();
            spec.solver.set(flag, &value.to_string())?;
            let mut predictor = Predictor::new(self.device, &spec, self.system, failed.domain.clone())?;
            attach_adapter(self.device, self.model, &spec, self.system, &mut predictor)?;
            let mut rollout = predictor.rollout(self.model)?;
            rollout.start(vec![self.context.clone()], self.rediscover);
            let mut is_stiff = true;
            for next in upcoming.clone() {
                is_stiff = rms(&rollout.advance(&[next?])?.0[0]) <= SOUND_GROWTH * rms(&self.context.frames);
                if !is_stiff {
                    break;
                }
            }
            verdict = Some(Verdict { is_stiff, flag: format!("--{flag} {value}") });
            if is_stiff {
                break;
            }
        }
        Ok(verdict)
    }
}
