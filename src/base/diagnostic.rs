//! Faults in a spec, as data and as text.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Beyond this many, more faults are noise.
pub const MAX_DIAGNOSTICS: usize = 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
    /// Part of the standard library.
    #[serde(default)]
    pub is_library: bool,
    /// For each path that it uses, the name of the file found there.
    #[serde(default)]
    pub uses: BTreeMap<String, String>,
}

impl SourceFile {
    pub fn new(name: impl Into<String>, text: &str) -> SourceFile {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        SourceFile { name: name.into(), text, is_library: false, uses: BTreeMap::new() }
    }

    /// Where a `use "path"` in this file leads.
    pub fn path_of(&self, used: &str) -> PathBuf {
        Path::new(&self.name).with_file_name(used.replace('\\', "/"))
    }

    pub fn line_and_column(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..offset];
        (before.matches('\n').count() + 1, before.chars().rev().take_while(|&c| c != '\n').count() + 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// An index into the spec's files.
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { end: last.end, ..self }
    }

    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }

    pub fn contains(self, inner: Span) -> bool {
        self.file == inner.file && self.start <= inner.start && inner.end <= self.end
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub message: String,
    pub span: Span,
    pub hint: String,
    pub notes: Vec<String>,
    /// Set if another grid would mend it.
    pub grid: Option<Box<GridNeed>>,
}

/// What one axis of the domain's grid must be for a layer to fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GridNeed {
    pub axis: usize,
    pub multiple: usize,
    pub least: usize,
}

impl Diagnostic {
    pub fn new(span: Span, message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
        Diagnostic { message: message.into(), span, hint: hint.into(), notes: vec![], grid: None }
    }
}

/// Every fault found in a spec. `Display` shows each with its source line, a caret and a hint.
#[derive(Clone)]
pub struct Diagnostics {
    files: Arc<[SourceFile]>,
    pub(crate) list: Vec<Diagnostic>,
}

impl Diagnostics {
    pub(crate) fn new(files: &Arc<[SourceFile]>, list: Vec<Diagnostic>) -> Diagnostics {
        let list = list.into_iter().unique_by(|fault| (fault.span, fault.message.clone()));
        Diagnostics { files: files.clone(), list: list.take(MAX_DIAGNOSTICS).collect() }
    }

    /// Whether a different grid is all that is needed.
    pub(crate) fn concern_only_the_grid(&self) -> bool {
        self.list.iter().all(|fault| fault.grid.is_some())
    }

    /// The first fault, in one line.
    pub(crate) fn brief(&self) -> String {
        self.list.iter().take(1).map(|fault| format!("{} ({})", fault.message, fault.hint)).join("")
    }

    pub(crate) fn to_json(&self) -> Vec<serde_json::Value> {
        let entry = |fault: &Diagnostic| {
            let file = &self.files[fault.span.file];
            let (line, column) = file.line_and_column(fault.span.start);
            serde_json::json!({"file": file.name, "line": line, "column": column, "message": fault.message, "hint": fault.hint})
        };
        self.list.iter().map(entry).collect()
    }

    pub(crate) fn render(&self, renderer: &Renderer) -> String {
        let render = |fault: &Diagnostic| {
            let file = &self.files[fault.span.file];
            let snippet = Snippet::source(&file.text).path(&file.name);
            let report = Level::ERROR
                .primary_title(&fault.message)
                .element(snippet.annotation(AnnotationKind::Primary.span(fault.span.range())))
                .elements(fault.notes.iter().map(|note| Level::NOTE.message(note)))
                .element(Level::HELP.with_name("hint").message(&fault.hint));
            renderer.render(&[report])
        };
        self.list.iter().map(render).join("\n\n")
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.render(&Renderer::plain()))
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "\n{self}")
    }
}
