//! The public API: each command as one method of [`Runtime`], from options to a result.

mod adapt;
mod apply;
mod bench;
mod compile;
mod data;
mod discover;
mod doctor;
mod dynamics;
mod equation;
mod eval;
mod experiment;
mod export;
mod foreign;
mod inspect;
mod launches;
mod lsp;
mod model;
mod operator;
mod predict;
mod runtime;
mod simulate;
mod specs;
mod sweep;
mod target;
mod train;
#[cfg(feature = "luminal-cuda")]
mod unfused;

use std::fmt;

pub use apply::ApplyOptions;
pub use bench::{BenchJob, BenchOptions};
pub use compile::{CompileOptions, Emit};
pub use data::Data;
pub use discover::{DiscoverOptions, Discovered};
pub use dynamics::Dynamics;
pub use eval::{EvalOptions, Evaluated};
pub use export::ExportOptions;
pub use foreign::{Buffers, Floats, Work};
pub use model::Model;
pub use operator::{Gradients, Operator};
pub use predict::{PredictOptions, Predicted};
pub use runtime::{Event, Runtime};
pub use simulate::SimulateOptions;
pub use sweep::SweepOptions;
pub use train::{TrainOptions, Trained};

/// What a command has to say. Its `Display` is the text that the command prints.
#[derive(Clone, Debug)]
pub struct Report {
    text: String,
    json: serde_json::Value,
    failed: bool,
}

impl Report {
    fn new(text: String, json: serde_json::Value) -> Report {
        Report { text, json, failed: false }
    }

    /// What the command prints with `--json`.
    pub fn json(&self) -> String {
        format!("{:#}", self.json)
    }

    /// Whether it tells of a fault, such as a spec with errors or a rollout that blew up. The command then exits with 1.
    pub fn has_failed(&self) -> bool {
        self.failed
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Steps that were forced through above tolerance show that an operator is too stiff for its solver's settings.
fn stiffness_notice(steps: crate::Steps, settings: &crate::config::solver::Settings) -> Option<String> {
    let is_forced = settings.fixed_steps().is_none() && 2 * steps.forced > steps.taken;
    let (flag, values) = settings.remedies();
    is_forced.then(|| {
        format!("most steps were forced, so the operator is too stiff or too fast for them: try --{flag} {}", values[0])
    })
}

fn describe_steps(crate::Steps { taken, rejected, forced, .. }: crate::Steps) -> String {
    format!("solver steps: {taken} taken, {rejected} rejected, {forced} forced through above tolerance\n")
}
