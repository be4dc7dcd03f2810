//! What the analysis of one file says, in the protocol's terms.

use std::path::Path;

use gen_lsp_types::{self as lsp, Position, Uri};
use itertools::Itertools;

use super::findings::Findings;
use super::workspace::{Document, Workspace};
use super::{library, paths, positions};
use crate::Result;
use crate::base::diagnostic::{Diagnostic, Span};
use crate::base::text::count;
use crate::lang::analysis::{Analysis, Completion, Completions, Description, Edit, Meaning, ThetaSize};
use crate::lang::format;

#[derive(Clone, Copy)]
pub enum Markup {
    Markdown,
    Plain,
}

pub struct Answers<'a> {
    workspace: &'a Workspace,
    uri: &'a Uri,
    document: &'a Document,
    findings: &'a Findings,
    analysis: &'a Analysis,
}

impl<'a> Answers<'a> {
    /// None for a file that is not open.
    pub fn new(workspace: &'a Workspace, uri: &Uri) -> Option<Answers<'a>> {
        let (uri, document) = workspace.documents.get_key_value(uri)?;
        let findings = document.findings.as_ref()?;
        Some(Answers { workspace, uri, document, findings, analysis: &findings.analysis })
    }

    pub fn diagnostics(&self) -> lsp::PublishDiagnosticsParams {
        // The library's files are not specs: they may declare builtins.
        let is_checked = !self.document.real_path.as_deref().is_some_and(library::holds);
        let faults = self.findings.other_faults.iter().chain(&self.analysis.faults).filter(|_| is_checked);
        let diagnostics = faults.map(|fault| self.diagnostic(fault)).collect();
        lsp::PublishDiagnosticsParams { uri: self.uri.clone(), version: Some(self.document.version), diagnostics }
    }

    fn diagnostic(&self, Diagnostic { message, span, hint, notes, .. }: &Diagnostic) -> lsp::Diagnostic {
        let elsewhere = self.analysis.file_of(*span).filter(|_| span.file != 0);
        let place = elsewhere.map_or(String::new(), |file| {
            let name = file.name.rsplit('/').take(1).join("");
            format!("{name}:{}: ", file.line_and_column(span.start).0)
        });
        let notes = notes.iter().map(|note| format!("\nnote: {note}")).join("");
        let related = elsewhere.and_then(|_| self.location(*span)?.ok());
        lsp::Diagnostic {
            range: self.range(self.analysis.within_file(*span).unwrap_or(self.findings.shape_place)),
            severity: Some(lsp::DiagnosticSeverity::Error),
            source: Some("discoc".into()),
            message: format!("{place}{message}{notes}\nhint: {hint}").into(),
            related_information: related
                .map(|location| vec![lsp::DiagnosticRelatedInformation { location, message: message.clone() }]),
            ..Default::default()
        }
    }

    pub fn hover(&self, position: Position, markup: Markup) -> Option<lsp::Hover> {
        let (word, Description { signature, text }) = self.analysis.hover(self.offset(position))?;
        let value = match markup {
            Markup::Markdown => format!("```disco\n{signature}\n```\n\n{text}"),
            Markup::Plain => format!("{signature}\n\n{text}"),
        };
        Some(lsp::Hover { contents: markup.content(value.trim_end()).into(), range: Some(self.range(word)) })
    }

    pub fn completions(&self, position: Position, markup: Markup) -> Vec<lsp::CompletionItem> {
        use lsp::CompletionItemKind as Kind;
        let Completions { typed, has_colon, offers } = self.analysis.completions(self.offset(position));
        let range = self.range(typed);
        let item = |Completion { name, meaning, description: Description { signature, text } }| {
            let (rank, kind) = match meaning {
                Meaning::Key => (0, Kind::Property),
                Meaning::Variable => (1, Kind::Variable),
                Meaning::Layer => (2, Kind::Function),
                Meaning::Module => (2, Kind::Module),
                Meaning::Constant => (3, Kind::Constant),
                Meaning::Keyword => (4, Kind::Keyword),
            };
            let new_text = if meaning == Meaning::Key && !has_colon { format!("{name}: ") } else { name.clone() };
            lsp::CompletionItem {
                kind: Some(kind),
                detail: (!signature.is_empty()).then_some(signature),
                documentation: (!text.is_empty()).then(|| markup.content(&text).into()),
                sort_text: Some(format!("{rank}{name}")),
                text_edit: Some(lsp::TextEdit { range, new_text }.into()),
                label: name,
                ..Default::default()
            }
        };
        offers.into_iter().map(item).collect()
    }

    pub fn definition(&self, position: Position) -> Option<Result<lsp::Location>> {
        self.location(self.analysis.definition_at(self.offset(position))?)
    }

    pub fn inlay_hints(&self, shown: lsp::Range) -> Vec<lsp::InlayHint> {
        let hints = self.analysis.theta().map(|(ThetaSize { len, heading, is_outdated }, domain)| lsp::InlayHint {
            position: self.range(heading).end,
            label: format!("θ: {}{}", count(len, "value"), if is_outdated { "?" } else { "" }).into(),
            kind: Some(lsp::InlayHintKind::Type),
            tooltip: Some(format!("On {domain}").into()),
            padding_left: Some(true),
            padding_right: None,
            text_edits: None,
            data: None,
        });
        hints.into_iter().filter(|hint| (shown.start..=shown.end).contains(&hint.position)).collect()
    }

    /// None for text that does not parse: its diagnostics say why, and an error would interrupt each save.
    pub fn formatting(&self) -> Option<Vec<lsp::TextEdit>> {
        let text = self.analysis.text();
        let formatted = format("", text).ok()?;
        let Edit { start, old_end, new_end } = Edit::between(text, &formatted);
        let line_ending = if self.document.text.contains("\r\n") { "\r\n" } else { "\n" };
        let new_text = formatted[start..new_end].replace('\n', line_ending);
        let edit = lsp::TextEdit { range: positions::range(text, start..old_end), new_text };
        Some(if formatted == text { vec![] } else { vec![edit] })
    }

    fn location(&self, span: Span) -> Option<Result<lsp::Location>> {
        let file = self.analysis.file_of(span)?;
        let uri = match span.file {
            0 => Ok(self.uri.clone()),
            _ if file.is_library => library::copy_of(file).and_then(|path| self.uri_of(&path)),
            _ => self.uri_of(Path::new(&file.name)),
        };
        Some(uri.map(|uri| lsp::Location { uri, range: positions::range(&file.text, span.range()) }))
    }

    /// An open file keeps the editor's own spelling, or it might be opened twice.
    fn uri_of(&self, path: &Path) -> Result<Uri> {
        self.workspace.open_at(path).map_or_else(|| paths::uri_of(path), |(uri, _)| Ok(uri.clone()))
    }

    fn offset(&self, position: Position) -> usize {
        positions::offset(self.analysis.text(), position)
    }

    fn range(&self, span: Span) -> lsp::Range {
        positions::range(self.analysis.text(), span.range())
    }
}

impl Markup {
    fn content(self, text: &str) -> lsp::MarkupContent {
        let kind = match self {
            Markup::Markdown => lsp::MarkupKind::Markdown,
            Markup::Plain => lsp::MarkupKind::PlainText,
        };
        lsp::MarkupContent { kind, value: text.into() }
    }
}
