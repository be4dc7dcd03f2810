//! What a name refers to.

use super::Analysis;
use super::cursor::{Cursor, Role};
use crate::lang::syntax::{Block, Formal, Global, Span};

#[derive(Clone, Copy)]
pub enum Definition<'a> {
    Block(&'a Block),
    Global(&'a Global),
    /// As a named argument refers to it.
    Formal(&'a Block, &'a Formal),
    Local(Span),
}

impl Definition<'_> {
    pub fn name(self) -> Span {
        match self {
            Definition::Block(block) => block.name.span,
            Definition::Global(global) => global.name.span,
            Definition::Formal(_, formal) => formal.name.span,
            Definition::Local(name) => name,
        }
    }
}

impl Analysis {
    /// Where the name at `offset` is defined, or the start of the file that a `use` there means.
    pub fn definition_at(&self, offset: usize) -> Option<Span> {
        let here = Span { file: 0, start: offset, end: offset };
        match self.spec.modules.imports.iter().find(|(target, _)| target.contains(here)) {
            Some(&(_, file)) => Some(Span { file, start: 0, end: 0 }),
            None => self.resolve(&Cursor::at(self.text(), offset)).map(Definition::name),
        }
    }

    pub(super) fn resolve(&self, cursor: &Cursor) -> Option<Definition<'_>> {
        let word = self.source(cursor.word);
        match (&cursor.role, cursor.next) {
            _ if word.is_empty() => None,
            (Role::Nothing | Role::Item | Role::Module | Role::Setting(_), _) => None,
            (Role::Declaration, _) => {
                let item = self.blocks().chain(self.globals()).find(|item| item.name() == cursor.word);
                item.or(Some(Definition::Local(cursor.word)))
            }
            (Role::Argument(call), ":") => {
                let block = self.block(call.callee)?;
                let formal = block.formals.iter().find(|formal| formal.name.text == word)?;
                Some(Definition::Formal(block, formal))
            }
            (Role::Stage, _) | (_, "(") => self.block(word).map(Definition::Block),
            _ => self.values(cursor).find(|value| self.source(value.name()) == word),
        }
    }

    pub(super) fn block(&self, name: &str) -> Option<&Block> {
        let unfinished = self.unfinished.iter().find(|block| block.name.text == name);
        unfinished.or(self.spec.modules.blocks.get(name, false))
    }

    /// Each comes before any that it hides.
    pub(super) fn blocks(&self) -> impl Iterator<Item = Definition<'_>> {
        self.unfinished.iter().chain(self.spec.modules.blocks.values()).map(Definition::Block)
    }

    /// Those in scope, each before any that it hides.
    pub(super) fn values(&self, cursor: &Cursor) -> impl Iterator<Item = Definition<'_>> {
        cursor.locals.iter().rev().copied().map(Definition::Local).chain(self.globals())
    }

    fn globals(&self) -> impl Iterator<Item = Definition<'_>> {
        // The library's are evaluated before those of the file that uses them.
        self.spec.modules.globals.iter().rev().map(Definition::Global)
    }

    pub(super) fn source(&self, span: Span) -> &str {
        &self.spec.files[span.file].text[span.range()]
    }
}
