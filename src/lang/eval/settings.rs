//! The spec's groups of settings.

use itertools::Itertools;

use super::interpreter::{Eval, Evaluated};
use super::value::Arg;
use crate::lang::syntax::Span;
use crate::solver::{self, Tableau};

/// Each group, and its settings.
pub const SECTIONS: [(&str, &[&str]); 1] = [("solver", &["method", "rtol", "atol", "max_steps", "steps"])];

const MAX_CONTEXT: usize = 4096;
const MAX_SOLVER_STEPS: usize = 1_000_000;

impl<'a> Eval<'a> {
    fn settings(&mut self, section: &str) -> Evaluated<Vec<Arg<'a>>> {
        let sections = self.spec.modules.sections.iter().filter(|found| found.name.text == section);
        sections.flat_map(|section| &section.settings).map(|(key, value)| self.arg(&key.text, value)).collect()
    }

    pub fn solver_settings(&mut self) -> Evaluated<solver::Settings> {
        let mut settings = solver::Settings::default();
        for arg in self.settings("solver")? {
            match arg.name {
                "method" => {
                    settings.method =
                        self.word(&arg, &Tableau::ALL.iter().map(|method| (method.name, method)).collect_vec())?
                }
                "rtol" => settings.rtol = self.non_negative(&arg)?,
                "atol" => settings.atol = self.non_negative(&arg)?,
                "max_steps" => settings.max_steps = self.size(&arg, 1..=MAX_SOLVER_STEPS)?,
                _ if arg.value.is_auto() => {}
                _ => settings.steps = Some(self.size(&arg, 1..=MAX_SOLVER_STEPS)?),
            }
        }
        Ok(settings)
    }

    /// The number of frames that the hypernetwork at `span` reads.
    pub fn context_frames(&mut self, span: Span) -> Evaluated<usize> {
        let Some(value) = self.globals.get("context", false).cloned() else {
            return Err(self.fail(
                span,
                "the hypernetwork does not know how many frames to read",
                "add `param context = 4;`",
            ));
        };
        let default =
            self.spec.modules.globals.iter().find(|global| global.name.text == "context").map(|global| &global.value);
        let given = self.spec.overrides.get("context").map(|given| &given.value);
        self.size(
            &Arg { name: "context", value: value?, span: given.or(default).map_or(span, |value| value.span) },
            1..=MAX_CONTEXT,
        )
    }
}
