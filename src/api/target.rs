//! What `compile` builds for a target, and says about it. CUDA's is in `launches.rs`.

use serde_json::Value;

use crate::Result;
use crate::backend::Precision;
use crate::backend::cpu::{self, Isa, Program};
use crate::base::text::count;
use crate::graph::describe::formula;
use crate::graph::plan::Plan;
use crate::lang::Part;

/// Files are names and contents.
#[derive(Default)]
pub struct Built {
    pub sources: Vec<(String, String)>,
    pub ptx: Vec<(String, String)>,
    /// Ends within a sentence.
    pub text: String,
    pub json: Vec<(&'static str, Value)>,
}

/// Names are identifiers joined by dots, so they cannot end a comment.
pub fn commented(comment: &str, source: &str) -> String {
    format!("// {comment}\n{source}")
}

pub fn for_cpu(part: Part, plan: &Plan, precision: Precision, with_sources: bool) -> Result<Built> {
    let isa = Isa::chosen()?.with_precision(precision)?;
    let Program { built, distinct, .. } = Program::new(plan, isa)?;
    let source = |(index, kernel)| {
        (
            format!("{}_{index:03}.c", part.name()),
            commented(&formula(plan, kernel), &cpu::emit(plan, kernel, isa).text.to_string()),
        )
    };
    Ok(Built {
        sources: plan.kernels.iter().enumerate().filter(|_| with_sources).map(source).collect(),
        text: format!(
            "built {} for {} and found {} in the cache",
            count(built, "kernel"),
            isa.name(),
            distinct - built
        ),
        json: vec![("built", built.into())],
        ptx: vec![],
    })
}
