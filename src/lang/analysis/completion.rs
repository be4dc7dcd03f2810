//! What may be typed at a place.

use itertools::Itertools;

use super::cursor::{Cursor, OpenCall, Role};
use super::definitions::Definition;
use super::{Analysis, Description};
use crate::lang::eval::{SECTIONS, predefined_names};
use crate::lang::modules::built_in;
use crate::lang::resolve::NETWORKS;
use crate::lang::syntax::Span;

pub struct Completions {
    /// The part of the word that is before the cursor.
    pub typed: Span,
    /// Whether a colon follows the word already.
    pub has_colon: bool,
    /// All that could stand there. Editors narrow it down by what is typed.
    pub offers: Vec<Completion>,
}

pub struct Completion {
    pub name: String,
    pub meaning: Meaning,
    pub description: Description,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    /// The name of an argument or a setting, which a colon follows.
    Key,
    Variable,
    Layer,
    Module,
    Constant,
    Keyword,
}

impl Analysis {
    pub fn completions(&self, offset: usize) -> Completions {
        let cursor = Cursor::at(self.text(), offset);
        let offers = match &cursor.role {
            Role::Nothing | Role::Declaration => vec![],
            Role::Item => {
                let names = NETWORKS.map(|(name, _)| name).into_iter().chain(SECTIONS.map(|(name, _)| name));
                plain(Meaning::Keyword, ["use", "param", "let", "block"].into_iter().chain(names)).collect()
            }
            Role::Module => plain(Meaning::Module, built_in().map(|(name, _)| name)).collect(),
            Role::Setting(section) => {
                let keys = SECTIONS.iter().filter(|(name, _)| name == section).flat_map(|(_, keys)| *keys);
                plain(Meaning::Key, keys).collect()
            }
            Role::Stage => self.offer(self.blocks()).chain(plain(Meaning::Keyword, ["repeat", "if"])).collect(),
            // An unnamed argument cannot follow a named one.
            Role::Argument(call) if call.follows_named => self.argument_names(call).collect(),
            Role::Argument(call) => self.argument_names(call).chain(self.operands(&cursor)).collect(),
            Role::Value => self.operands(&cursor).chain(plain(Meaning::Keyword, ["let", "require"])).collect(),
            Role::Continuation => plain(Meaning::Keyword, ["as", "else", "in"]).collect(),
        };
        Completions { typed: Span { end: offset, ..cursor.word }, has_colon: cursor.next == ":", offers }
    }

    fn argument_names(&self, call: &OpenCall) -> impl Iterator<Item = Completion> {
        self.offer(self.block(call.callee).into_iter().flat_map(|block| {
            // `..rest` takes all the unnamed arguments that are left.
            let filled = block.formals.iter().take(call.unnamed).take_while(|formal| !formal.is_rest).count();
            let open =
                block.formals[filled..].iter().filter(|own| !own.is_rest && !call.named.contains(&&*own.name.text));
            open.map(move |formal| Definition::Formal(block, formal))
        }))
    }

    fn operands(&self, cursor: &Cursor) -> impl Iterator<Item = Completion> {
        let values = self.offer(self.values(cursor)).chain(plain(Meaning::Constant, predefined_names()));
        let values = values.unique_by(|value| value.name.clone());
        values.chain(self.offer(self.blocks())).chain(plain(Meaning::Keyword, ["if", "for"]))
    }

    fn offer<'a>(&self, definitions: impl Iterator<Item = Definition<'a>>) -> impl Iterator<Item = Completion> {
        definitions.unique_by(|definition| self.source(definition.name())).map(|definition| Completion {
            name: self.source(definition.name()).into(),
            meaning: match definition {
                Definition::Block(_) => Meaning::Layer,
                Definition::Formal(..) => Meaning::Key,
                Definition::Global(_) | Definition::Local(_) => Meaning::Variable,
            },
            description: self.describe(definition),
        })
    }
}

fn plain(meaning: Meaning, names: impl IntoIterator<Item = impl ToString>) -> impl Iterator<Item = Completion> {
    names.into_iter().map(move |name| Completion {
        name: name.to_string(),
        meaning,
        description: Description::default(),
    })
}
