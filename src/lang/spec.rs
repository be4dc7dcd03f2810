//! A parsed spec and the values given to its parameters.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU8;
use std::path::Path;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::equation::Equation;
use super::eval;
use super::modules::{Finder, Modules, SHIPPED};
use super::search::{Choice, Search};
use super::syntax::{Expr, Span};
use super::trace::Trace;
use super::{Networks, OperatorNetwork, advice, parse};
use crate::base::diagnostic::{Diagnostic, Diagnostics, SourceFile};
use crate::base::domain::Domain;
use crate::base::files;
use crate::base::text::suggest;
use crate::config::solver::Choices;
use crate::{Error, Result};

/// Parses a spec written inside a Rust program, to a `Result<`[`Spec`](crate::Spec)`>`.
///
/// ```
/// let spec = discoc::disco! {
///     param width = 4;
///     operator(u) { u |> conv(width) |> gelu |> conv(fields) }
/// }?;
/// let wider = spec.set("width", 8)?;
/// # Ok::<(), discoc::Error>(())
/// ```
#[macro_export]
macro_rules! disco {
    ($($token:tt)*) => {
        $crate::Spec::parse(concat!("disco! at ", file!(), ":", line!()), stringify!($($token)*))
    };
}

/// A `.disco` program whose syntax and names are sound. Shapes are checked once it meets a [`Domain`].
#[derive(Clone, Debug)]
pub struct Spec {
    pub(super) modules: Arc<Modules>,
    /// Values for parameters. The spans of each are in a file of its own, after the modules' files.
    pub(super) overrides: BTreeMap<String, Arc<Override>>,
    pub(super) files: Arc<[SourceFile]>,
    /// Whether it comes from a model.
    pub(super) is_stored: bool,
    /// Whether it was asked for by name. A later release may have another text under that name.
    pub(crate) is_shipped: bool,
    /// Whether θ is given, so that the operator is all there is.
    pub(crate) is_frozen: bool,
    /// Whether `drop_path` drops.
    pub(super) is_training: bool,
    pub(crate) solver: Choices,
    /// The candidate terms that a fit has kept. Without it, all are there.
    pub(super) selection: Option<Arc<BTreeSet<String>>>,
    /// Unless it is 0, the operator is a weighted sum of so many copies of the written one, each with its own θ.
    pub(super) parts: usize,
    /// Where evaluation notes what it meets, for an editor.
    pub(super) trace: Option<Arc<Mutex<Trace>>>,
}

#[derive(Debug)]
pub(super) struct Override {
    text: String,
    pub value: Expr,
}

/// A spec as a model keeps it: whole, with the library as it was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredSpec {
    files: Vec<SourceFile>,
    parameters: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Choices::is_empty")]
    solver: Choices,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    terms: Option<BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parts: Option<NonZeroU8>,
}

impl Spec {
    /// Parses `text`, which messages call `name`. It may `use` the standard library, but no files.
    pub fn parse(name: &str, text: &str) -> Result<Spec> {
        if text.len() as u64 > files::MAX_TEXT_BYTES {
            return Err(files::too_long(Path::new(name), "a spec"));
        }
        Spec::new(
            SourceFile::new(name, text),
            &|_, _| Err("only a spec that is in a file can use other files".into()),
            &[],
        )
    }

    /// Reads a file or, if there is none of that name, a spec that ships with discoc.
    ///
    /// ```
    /// let narrow = discoc::Spec::load("disco")?.set("width", 4)?;
    /// let fault = narrow.set("widht", 4).unwrap_err();
    /// assert!(matches!(&fault, discoc::Error::Spec(faults) if faults.to_string().contains("did you mean `width`?")));
    /// # Ok::<(), discoc::Error>(())
    /// ```
    pub fn load(path: impl AsRef<Path>) -> Result<Spec> {
        let path = path.as_ref();
        let name = path.to_string_lossy();
        if !path.is_file() {
            let stem = name.strip_suffix(".disco").unwrap_or(&name);
            if Spec::ships(stem) || !path.exists() {
                return Spec::shipped(stem).map_err(|fault| Error::file(path, format!("no such file, and {fault}")));
            }
        }
        let own = path.canonicalize().ok();
        let find = |from: &SourceFile, used: &str| {
            let beside = from.path_of(used);
            let found = beside.canonicalize().map_err(|fault| format!("{}: {fault}", beside.display()))?;
            let here = std::env::current_dir().unwrap_or_default();
            let shortest = if Some(&found) == own.as_ref() { path } else { found.strip_prefix(here).unwrap_or(&found) };
            read(shortest).map_err(|fault| fault.to_string())
        };
        Spec::new(read(path)?, &find, &[])
    }

    /// What was parsed, without the files that it uses.
    pub fn text(&self) -> &str {
        &self.files[0].text
    }

    pub(crate) fn ships(name: &str) -> bool {
        SHIPPED.iter().any(|(shipped, _)| *shipped == name)
    }

    pub(crate) fn shipped(name: &str) -> Result<Spec> {
        let unknown = || {
            Error::Invalid(format!(
                "no shipped spec has that name: {}",
                suggest(name, SHIPPED.map(|(shipped, _)| shipped))
            ))
        };
        let (_, text) = SHIPPED.iter().find(|(shipped, _)| *shipped == name).ok_or_else(unknown)?;
        Spec::parse(&format!("{name}.disco"), text).map(|spec| Spec { is_shipped: true, ..spec })
    }

    fn new(root: SourceFile, finder: Finder, kept: &[SourceFile]) -> Result<Spec> {
        let modules = Modules::load(root, finder, kept).map_err(Error::Spec)?;
        Ok(Spec { is_stored: !kept.is_empty(), ..Spec::from_modules(modules) })
    }

    pub(super) fn from_modules(modules: Modules) -> Spec {
        Spec {
            files: modules.files.clone(),
            modules: Arc::new(modules),
            overrides: BTreeMap::new(),
            is_stored: false,
            is_shipped: false,
            is_frozen: false,
            is_training: false,
            solver: Choices::default(),
            selection: None,
            parts: 0,
            trace: None,
        }
    }

    /// Gives a parameter another value, as `--set name=value` does.
    pub fn set(&self, name: &str, value: impl ToString) -> Result<Spec> {
        let (name, text) = (name.trim(), value.to_string().trim().to_owned());
        let line = SourceFile::new("--set", &format!("{name}={text}"));
        let span = Span { file: self.files.len(), start: 0, end: line.text.find('=').unwrap_or(0) };
        let mut spec = Spec { files: self.files.iter().cloned().chain([line.clone()]).collect(), ..self.clone() };
        if !self.parameters().any(|parameter| parameter == name) {
            let fault = Diagnostic::new(
                span,
                format!("{} has no parameter `{name}`", self.name()),
                suggest(name, self.parameters()),
            );
            return Err(spec.error(vec![fault]));
        }
        let value = parse::expression(span.file, &line.text, span.end + 1).map_err(|fault| spec.error(vec![fault]))?;
        spec.overrides.insert(name.into(), Arc::new(Override { text, value }));
        Ok(spec)
    }

    /// A shipped spec may have had another text when `earlier` was stored, and what was begun with that goes on with it.
    pub(crate) fn continuing(&self, earlier: &Spec) -> Result<Spec> {
        if !self.is_shipped || self.name() != earlier.name() {
            return Ok(self.clone());
        }
        let bare = Spec::from_stored(&StoredSpec { parameters: BTreeMap::new(), ..earlier.to_stored() })?;
        self.given()
            .into_iter()
            .try_fold(Spec { is_stored: false, ..bare }, |spec, (name, value)| spec.set(&name, value))
    }

    /// Parameters that were set for `base` keep their values, unless they are set again.
    pub(crate) fn inheriting(&self, base: &Spec) -> Result<Spec> {
        let mut given = base
            .given()
            .into_iter()
            .filter(|(name, _)| !self.overrides.contains_key(name) && self.parameters().contains(&**name));
        given.try_fold(self.clone(), |spec, (name, value)| spec.set(&name, value))
    }

    pub(crate) fn with_solver_steps(&self, steps: usize) -> Spec {
        let mut spec = self.clone();
        spec.solver.steps = Some(steps);
        spec
    }

    /// With only these of its candidates, by [`Summand::candidate`](super::equation::Summand::candidate).
    pub(crate) fn selecting(&self, candidates: impl IntoIterator<Item = String>) -> Spec {
        Spec { selection: Some(Arc::new(candidates.into_iter().collect())), ..self.clone() }
    }

    /// Each parameter whose value `any_of` leaves to a fit, with those values.
    pub(crate) fn alternatives(&self, domain: &Domain) -> Result<Vec<(String, Vec<String>)>> {
        eval::alternatives(self, domain).map_err(|faults| self.error(faults))
    }

    /// The operator as an equation, and a network that gives the values of its factors.
    pub(crate) fn equation(&self, domain: &Domain) -> Result<(OperatorNetwork, Equation)> {
        advice::build(self, domain, eval::equation)
    }

    pub(crate) fn frozen(&self) -> Spec {
        Spec { is_frozen: true, ..self.clone() }
    }

    /// Its θ is that of each part in turn, and then the slice [`Spec::SUM_WEIGHTS`].
    pub(crate) fn sum_of(&self, parts: usize) -> Spec {
        Spec { parts, ..self.clone() }
    }

    pub(crate) const SUM_WEIGHTS: &str = "weights";

    pub(crate) fn in_training(&self) -> Spec {
        Spec { is_training: true, ..self.clone() }
    }

    /// Of the text of the user's own files, wherever they lie.
    pub(crate) fn digest(&self) -> String {
        crate::base::text::digest(self.modules.files.iter().filter(|file| !file.is_library).map(|file| &file.text))
    }

    /// Whether the operator is another on two domains that differ only in their cell sizes or their time step.
    pub(crate) fn depends_on_steps(&self, domain: &Domain, other: &Domain) -> Result<bool> {
        let listing = |domain| self.operator(domain).map(|own| crate::graph::describe::listing(&own.network.graph));
        Ok(!self.is_direct() && listing(domain)? != listing(other)?)
    }

    /// Each parameter that was given a value, and that value's text.
    pub(crate) fn given(&self) -> BTreeMap<String, String> {
        self.overrides.iter().map(|(name, given)| (name.clone(), given.text.clone())).collect()
    }

    pub(crate) fn name(&self) -> &str {
        &self.files[0].name
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = &str> + Clone {
        self.modules.globals.iter().filter(|global| global.is_param).map(|global| &*global.name.text).unique()
    }

    /// Each parameter with the value that it comes to, whether given or not.
    pub(crate) fn parameter_values(&self, domain: &Domain) -> Result<Vec<(String, String)>> {
        eval::parameter_values(self, domain).map_err(|faults| self.error(faults))
    }

    pub(crate) fn error(&self, faults: Vec<Diagnostic>) -> Error {
        Error::Spec(Diagnostics::new(&self.files, faults))
    }

    /// A fault of the operator, or of `next`, as a whole.
    pub(crate) fn fault_in_model(&self, message: String, hint: &str) -> Error {
        let network = self.modules.network("operator").or(self.modules.network("next"));
        let span = network.map_or(Span { file: 0, start: 0, end: 0 }, |network| network.name.span);
        self.error(vec![Diagnostic::new(span, message, hint)])
    }

    /// Such as `disco.disco:12`.
    pub(crate) fn place_of(&self, fault: &Diagnostic) -> String {
        let file = &self.files[fault.span.file];
        format!("{}:{}", file.name, file.line_and_column(fault.span.start).0)
    }

    pub(crate) fn operator(&self, domain: &Domain) -> Result<OperatorNetwork> {
        if self.is_direct() {
            return Err(Error::Invalid(format!(
                "{} has no operator: it maps frames straight to the next",
                self.name()
            )));
        }
        advice::build(self, domain, eval::operator)
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.modules.network("next").is_some()
    }

    pub(crate) fn networks(&self, domain: &Domain) -> Result<Networks> {
        advice::build(self, domain, eval::networks)
    }

    /// `domain`, with its grid enlarged if the spec needs that.
    pub(crate) fn enlarged_to_fit(&self, domain: &Domain) -> Result<Domain> {
        let grid = advice::fitting_grid(self, domain, eval::networks, true);
        domain.on_grid(grid.as_ref().unwrap_or(&domain.grid))
    }

    /// Checks shapes with no domain at hand. A spec may be meant for one rank or one number of
    /// fields, so it passes if any of a range of large domains suits it. That one is given, if it was not the first.
    pub(crate) fn check(&self) -> Result<Option<Domain>> {
        if self.modules.networks.is_empty() && self.modules.blocks.values().any(|block| block.name.span.file == 0) {
            return Ok(None);
        }
        let mut search = Search::new(self);
        loop {
            if let Some(Choice { domain, faults, is_first }) = search.step(self)? {
                return if faults.is_empty() { Ok((!is_first).then_some(domain)) } else { Err(self.error(faults)) };
            }
        }
    }

    pub(crate) fn to_stored(&self) -> StoredSpec {
        let terms = self.selection.as_deref().cloned();
        StoredSpec {
            files: self.modules.files_to_keep(),
            parameters: self.given(),
            solver: self.solver.clone(),
            terms,
            parts: NonZeroU8::new(self.parts as u8),
        }
    }

    pub(crate) fn from_stored(stored: &StoredSpec) -> Result<Spec> {
        let root = stored.files.first().ok_or_else(|| Error::Invalid("the stored spec is empty".into()))?;
        let find = |from: &SourceFile, used: &str| {
            let file = stored.files.iter().find(|file| !file.is_library && from.uses.get(used) == Some(&file.name));
            file.cloned().ok_or_else(|| "the model does not hold this file".to_owned())
        };
        let selection = stored.terms.clone().map(Arc::new);
        let parts = stored.parts.map_or(0, |parts| parts.get().into());
        let spec =
            Spec { solver: stored.solver.clone(), selection, parts, ..Spec::new(root.clone(), &find, &stored.files)? };
        stored.parameters.iter().try_fold(spec, |spec, (name, value)| spec.set(name, value))
    }
}

fn read(path: &Path) -> Result<SourceFile> {
    Ok(SourceFile::new(path.to_string_lossy(), &files::read_text(path, "a spec")?))
}
