//! What an editor asks of a file, which may be half typed. The file is the spec's own, so its spans have `file: 0`.

mod comments;
mod completion;
mod cursor;
mod definitions;
mod edit;
mod evaluation;
mod hover;

pub use comments::shape_comment;
pub use completion::{Completion, Completions, Meaning};
pub use edit::Edit;
pub use evaluation::ThetaSize;
pub use hover::Description;

use super::modules::{Finder, Modules};
use super::search::{Choice, Search, most_usual_domain, note_domain};
use super::syntax::{Block, Span};
use super::{Spec, parse};
use crate::Error;
use crate::base::diagnostic::{Diagnostic, Diagnostics, SourceFile};
use crate::base::domain::Domain;
use evaluation::Evaluation;

/// What a file is checked for.
#[derive(Clone, Default)]
pub struct Problem {
    /// Without one, any usual domain will do.
    pub domain: Option<Domain>,
    pub parameters: Vec<(String, String)>,
}

pub struct Analysis {
    /// The parts that parse.
    spec: Spec,
    unfinished: Vec<Block>,
    evaluation: Evaluation,
    deferred: Option<Deferred>,
    pub faults: Vec<Diagnostic>,
    /// What is wrong with the problem's parameters.
    pub refusals: Vec<String>,
}

/// Work that takes many evaluations, so that the first answers do without it.
enum Deferred {
    /// The grids and parameters that would mend a fault.
    Advice,
    Search(Box<Search>),
}

impl Analysis {
    /// `earlier` is of the same file before an edit. It supplies the shapes that a mistake of syntax or names now hides,
    /// and a likely domain if the problem has none.
    pub fn new(file: SourceFile, finder: Finder, problem: &Problem, earlier: Option<&Analysis>) -> Analysis {
        let (modules, faults) = Modules::load_sound_parts(file, finder, &[]);
        let is_sound = faults.is_empty();
        let mut spec = Spec::from_modules(modules);
        let mut refusals = vec![];
        for (name, value) in &problem.parameters {
            match spec.set(name, value) {
                Ok(changed) => spec = changed,
                Err(Error::Spec(fault)) if is_sound => refusals.push(fault.brief()),
                // The parameter may be among what does not parse.
                Err(_) => {}
            }
        }
        let known = problem.domain.as_ref().or(earlier.map(|earlier| &earlier.evaluation.domain));
        let (evaluation, faults_of_shape) = Evaluation::run(&spec, known.cloned().unwrap_or_else(most_usual_domain));
        let mut analysis = Analysis { spec, unfinished: vec![], evaluation, deferred: None, faults: vec![], refusals };

        if !is_sound {
            analysis.set_faults(faults);
            analysis.unfinished = parse::unfinished_blocks(analysis.text());
            if let Some(earlier) = earlier {
                analysis.evaluation.fill_gaps(&earlier.evaluation, Edit::between(earlier.text(), analysis.text()));
            }
        } else if !analysis.spec.modules.networks.is_empty() {
            analysis.accept(faults_of_shape, problem);
        }
        // With nothing to go by, the first domain's faults could well be false.
        while earlier.is_none() && analysis.is_provisional() {
            analysis.refine();
        }
        analysis
    }

    /// Takes the faults of the first evaluation, and notes what `discoc check` would go on to do.
    fn accept(&mut self, mut faults: Vec<Diagnostic>, problem: &Problem) {
        if problem.domain.is_some() {
            self.deferred = faults.iter().any(|fault| fault.grid.is_some()).then_some(Deferred::Advice);
        } else if !faults.is_empty() || self.evaluation.domain != most_usual_domain() {
            note_domain(&mut faults, &self.evaluation.domain);
            self.deferred = Some(Deferred::Search(Box::new(Search::new(&self.spec))));
        }
        self.set_faults(faults);
    }

    pub fn is_provisional(&self) -> bool {
        self.deferred.is_some()
    }

    /// Does a little of the deferred work, and says whether that changed any finding.
    pub fn refine(&mut self) -> bool {
        let before = (self.faults.clone(), self.evaluation.domain.clone());
        match self.deferred.take() {
            None => {}
            Some(Deferred::Advice) => {
                if let Err(Error::Spec(advised)) = self.spec.networks(&self.evaluation.domain) {
                    self.faults = advised.list;
                }
            }
            Some(Deferred::Search(mut search)) => match search.step(&self.spec) {
                Ok(None) => self.deferred = Some(Deferred::Search(search)),
                Ok(Some(Choice { domain, faults, .. })) => {
                    (self.evaluation, _) = Evaluation::run(&self.spec, domain);
                    self.set_faults(faults);
                }
                // No grid is large enough, and the faults that are known already say why.
                Err(_) => {}
            },
        }
        self.faults != before.0 || self.evaluation.domain != before.1
    }

    fn set_faults(&mut self, faults: Vec<Diagnostic>) {
        self.faults = Diagnostics::new(&self.spec.files, faults).list;
    }

    /// With `\n` at the end of each line.
    pub fn text(&self) -> &str {
        self.spec.text()
    }

    /// None for the text of a parameter's given value.
    pub fn file_of(&self, span: Span) -> Option<&SourceFile> {
        self.spec.modules.files.get(span.file)
    }

    /// The span itself if it is in this file, or else the `use` here that leads to it.
    pub fn within_file(&self, mut span: Span) -> Option<Span> {
        while span.file != 0 {
            // The first to use a file was read before it, so this ends.
            (span, _) = *self.spec.modules.imports.iter().find(|(_, file)| *file == span.file)?;
        }
        Some(span)
    }

    pub fn theta(&self) -> Option<(ThetaSize, &Domain)> {
        Some((self.evaluation.theta?, &self.evaluation.domain))
    }
}
