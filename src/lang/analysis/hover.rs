//! Describes a name: its definition, the comments there, and what evaluation met.

use itertools::Itertools;

use super::cursor::Cursor;
use super::definitions::Definition;
use super::{Analysis, comments};
use crate::base::text::{count, grouped};
use crate::lang::syntax::{Formal, Global, Span};
use crate::lang::trace::{NamedShape, Observation};

const MAX_TENSORS_NAMED: usize = 2;

#[derive(Default)]
pub struct Description {
    /// In the language.
    pub signature: String,
    /// In Markdown.
    pub text: String,
}

impl Analysis {
    /// The word at `offset`, if anything is known of it.
    pub fn hover(&self, offset: usize) -> Option<(Span, Description)> {
        let cursor = Cursor::at(self.text(), offset);
        let description = self.resolve(&cursor).map(|definition| self.describe(definition));
        let findings = self.findings(cursor.word);
        let Description { signature, text } = match description {
            Some(description) => description,
            None if findings.is_some() => {
                Description { signature: self.source(cursor.word).into(), text: String::new() }
            }
            None => return None,
        };
        let text = findings.into_iter().chain([text]).filter(|part| !part.is_empty()).join("\n\n");
        Some((cursor.word, Description { signature, text }))
    }

    pub(super) fn describe(&self, definition: Definition) -> Description {
        match definition {
            Definition::Block(block) => {
                let is_builtin = block.body.is_none() && self.spec.modules.in_library(block.name.span);
                let keyword = if is_builtin { "builtin" } else { "block" };
                let formals = block.formals.iter().map(|formal| self.formal_text(formal)).join(", ");
                let signature = format!("{keyword} {}({formals})", block.name.text);
                Description { signature, text: self.comments_above(block.name.span) }
            }
            Definition::Global(Global { name, value, is_param }) => {
                let keyword = if *is_param { "param" } else { "let" };
                let signature = format!("{keyword} {} = {}", name.text, self.source(value.span));
                let after = comments::after(&self.spec.files[name.span.file].text, value.span.end);
                Description { signature, text: [&self.comments_above(name.span), after].join("\n").trim().into() }
            }
            Definition::Formal(block, formal) => {
                Description { signature: self.formal_text(formal), text: self.comments_above(block.name.span) }
            }
            Definition::Local(name) => Description { signature: self.source(name).into(), text: String::new() },
        }
    }

    fn formal_text(&self, Formal { name, default, is_rest }: &Formal) -> String {
        match default {
            Some(default) => format!("{} = {}", name.text, self.source(default.span)),
            None if *is_rest => format!("..{}", name.text),
            None => name.text.clone(),
        }
    }

    fn comments_above(&self, name: Span) -> String {
        comments::above(&self.spec.files[name.file].text, name.start)
    }

    fn findings(&self, word: Span) -> Option<String> {
        let site = self.evaluation.trace.at(word).filter(|_| word.start < word.end)?;
        let when = if site.is_outdated { ", before the latest edits" } else { "" };
        let rows = site.observations.iter().map(observation_text).chain(site.has_more.then(|| "and more".into()));
        Some(format!("On {}{when}:\n\n{}", self.evaluation.domain, rows.map(|row| format!("- {row}")).join("\n")))
    }
}

fn observation_text(Observation { input, value, theta, learned }: &Observation) -> String {
    let shapes = input.iter().chain([value]).join(" → ");
    [shapes].into_iter().chain(weights_text("θ", theta)).chain(weights_text("learned", learned)).join("; ")
}

fn weights_text(source: &str, tensors: &[NamedShape]) -> Option<String> {
    let total: usize = tensors.iter().map(|(_, shape)| shape.iter().product::<usize>()).sum();
    let parts = match tensors.len() {
        0 => return None,
        1..=MAX_TENSORS_NAMED => tensors.iter().map(|(name, shape)| format!("`{name} {shape:?}`")).join(" and "),
        many => count(many, "tensor"),
    };
    Some(format!("{source}: {} in {parts}", grouped(total)))
}
