//! What stands at a place in the text, and what is in scope there. It reads tokens, since the item that is being
//! typed seldom parses.

use itertools::Itertools;

use crate::lang::parse::{self, Rule};
use crate::lang::syntax::Span;

pub struct Cursor<'a> {
    /// The word that it touches, which may be empty.
    pub word: Span,
    pub role: Role<'a>,
    /// The token after the word.
    pub next: &'a str,
    /// Where each local name in scope is bound, the innermost last.
    pub locals: Vec<Span>,
}

/// What a word is, or would be, at some place.
pub enum Role<'a> {
    /// In a comment, quotes or a number, or after `as`.
    Nothing,
    Item,
    /// After `use`.
    Module,
    /// A name that is being given to something.
    Declaration,
    /// A key of this group of settings.
    Setting(&'a str),
    Stage,
    /// The start of an argument, which may be its name.
    Argument(OpenCall<'a>),
    Value,
    /// After a whole value.
    Continuation,
}

pub struct OpenCall<'a> {
    pub callee: &'a str,
    /// The arguments before the cursor that have no name, with the one that `|>` gives.
    pub unnamed: usize,
    /// The names of the others, on either side of the cursor.
    pub named: Vec<&'a str>,
    pub follows_named: bool,
}

#[derive(Clone, Copy)]
struct Token<'a> {
    rule: Rule,
    text: &'a str,
    span: Span,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Bracket {
    #[default]
    None,
    Formals,
    Actuals {
        is_piped: bool,
    },
    Section,
    Braces,
    Other,
}

/// The file's top level, or the inside of a bracket that is open.
#[derive(Default)]
struct Scope {
    bracket: Bracket,
    /// The index of the bracket's token.
    opener: usize,
    locals: Vec<Span>,
    /// A name that comes into scope after its own value.
    pending: Option<Span>,
    /// Formals or a counter, for the next braces.
    for_body: Vec<Span>,
    /// A pipe binds loosest, so only stages follow one.
    is_in_pipeline: bool,
}

struct Scanner<'a> {
    tokens: Vec<Token<'a>>,
    scope: Scope,
    outer: Vec<Scope>,
}

impl<'a> Cursor<'a> {
    pub fn at(text: &'a str, offset: usize) -> Cursor<'a> {
        let token = |(rule, range): (Rule, std::ops::Range<usize>)| {
            let span = Span { file: 0, start: range.start, end: range.end };
            Token { rule, text: &text[range], span }
        };
        let mut tokens = parse::lexemes(text, parse::start_of_item(text, offset)).map(token).collect_vec();
        let here = Span { file: 0, start: offset, end: offset };
        let is_in_literal = tokens.iter().any(|token| token.encloses(offset));
        tokens.retain(|token| token.rule != Rule::comment);

        let touched = tokens.iter().find(|token| token.is_word() && token.span.contains(here));
        let mut word = touched.map_or(here, |token| token.span);
        let index = tokens.partition_point(|token| token.span.start < word.start);
        let next = tokens.get(index + usize::from(touched.is_some())).map_or("", |token| token.text);

        let mut scanner = Scanner { tokens, scope: Scope::default(), outer: vec![] };
        (0..index).for_each(|index| scanner.read(index));
        let role = if is_in_literal { Role::Nothing } else { scanner.role(index, next) };
        if matches!(role, Role::Module) && scanner.before(index, 1) == "." {
            word.start = scanner.tokens[index - 2].span.start;
        }
        let locals = scanner.outer.into_iter().chain([scanner.scope]).flat_map(|scope| scope.locals).collect();
        Cursor { word, role, next, locals }
    }
}

impl Token<'_> {
    fn is_word(&self) -> bool {
        self.rule == Rule::name || self.text.starts_with(char::is_alphabetic)
    }

    /// Whether typing at `offset` would add to a comment, quotes or a number.
    fn encloses(&self, offset: usize) -> bool {
        let is_closed_comment = self.text.starts_with("/*") && self.text.ends_with("*/");
        let is_literal = matches!(self.rule, Rule::comment | Rule::quoted | Rule::number);
        is_literal && self.span.start < offset && offset + usize::from(is_closed_comment) <= self.span.end
    }
}

impl<'a> Scanner<'a> {
    /// The text of the token so many places before `index`, or nothing.
    fn before(&self, index: usize, places: usize) -> &'a str {
        index.checked_sub(places).map_or("", |index| self.tokens[index].text)
    }

    fn starts_item(&self, index: usize) -> bool {
        self.outer.is_empty() && matches!(self.before(index, 1), "" | ";" | "}")
    }

    fn starts_stage(&self, index: usize) -> bool {
        self.scope.is_in_pipeline && matches!(self.before(index, 1), "|>" | "{")
    }

    fn starts_formal(&self, index: usize) -> bool {
        self.scope.bracket == Bracket::Formals && matches!(self.before(index, 1), "(" | "," | "..")
    }

    fn read(&mut self, index: usize) {
        let Token { rule, text, span } = self.tokens[index];
        match text {
            "(" | "[" | "{" => self.open(index),
            ")" | "]" if self.is_in_parentheses() => self.close(),
            "}" => {
                self.close_parentheses();
                self.close();
            }
            ";" | "let" => {
                self.close_parentheses();
                self.end_entry();
            }
            "," => self.end_entry(),
            "|>" => self.scope.is_in_pipeline = true,
            "in" if index > 0 => self.scope.for_body.push(self.tokens[index - 1].span),
            _ if rule != Rule::name => {}
            _ if self.before(index, 1) == "let" || self.starts_formal(index) => self.scope.pending = Some(span),
            _ => {}
        }
    }

    fn open(&mut self, index: usize) {
        let name = index.checked_sub(1).filter(|&name| self.tokens[name].rule == Rule::name);
        let bracket = match (self.tokens[index].text, name) {
            ("(", Some(name)) if self.starts_item(name) || matches!(self.before(name, 1), "block" | "builtin") => {
                Bracket::Formals
            }
            ("(", Some(name)) => Bracket::Actuals { is_piped: self.starts_stage(name) },
            ("{", Some(name)) if self.starts_item(name) => Bracket::Section,
            ("{", _) => Bracket::Braces,
            _ => Bracket::Other,
        };
        let mut inner = Scope { bracket, opener: index, ..Scope::default() };
        if bracket == Bracket::Braces {
            inner.locals = std::mem::take(&mut self.scope.for_body);
            inner.is_in_pipeline = self.scope.is_in_pipeline;
        }
        self.outer.push(std::mem::replace(&mut self.scope, inner));
    }

    fn close(&mut self) {
        self.end_entry();
        let Some(outer) = self.outer.pop() else { return };
        let inner = std::mem::replace(&mut self.scope, outer);
        if inner.bracket == Bracket::Formals {
            self.scope.for_body = inner.locals;
        }
    }

    fn is_in_parentheses(&self) -> bool {
        matches!(self.scope.bracket, Bracket::Formals | Bracket::Actuals { .. } | Bracket::Other)
    }

    /// Those that were left open.
    fn close_parentheses(&mut self) {
        while self.is_in_parentheses() {
            self.close();
        }
    }

    fn end_entry(&mut self) {
        self.scope.locals.extend(self.scope.pending.take());
        self.scope.is_in_pipeline = false;
    }

    /// Of a word at `index`, once all before it has been read.
    fn role(&self, index: usize, next: &str) -> Role<'a> {
        let previous = self.before(index, 1);
        let follows_name = index > 0 && matches!(self.tokens[index - 1].rule, Rule::name | Rule::number);
        match (previous, self.scope.bracket) {
            ("use", _) => Role::Module,
            (".", _) if self.before(index, 3) == "use" => Role::Module,
            ("as", _) => Role::Nothing,
            ("let" | "param" | "block" | "builtin" | "for", _) => Role::Declaration,
            _ if next == "in" || self.starts_formal(index) => Role::Declaration,
            _ if self.starts_item(index) => Role::Item,
            _ if self.starts_stage(index) => Role::Stage,
            ("{" | ",", Bracket::Section) => Role::Setting(self.before(self.scope.opener, 1)),
            ("(" | ",", Bracket::Actuals { is_piped }) => Role::Argument(self.open_call(index, is_piped)),
            _ if follows_name || matches!(previous, ")" | "]" | "}") => Role::Continuation,
            _ => Role::Value,
        }
    }

    fn open_call(&self, cursor: usize, is_piped: bool) -> OpenCall<'a> {
        let opener = self.scope.opener;
        let mut call = OpenCall {
            callee: self.before(opener, 1),
            unnamed: usize::from(is_piped),
            named: vec![],
            follows_named: false,
        };
        let mut depth = 0;
        for (index, token) in self.tokens.iter().enumerate().skip(opener + 1) {
            if depth == 0 && index != cursor && matches!(self.before(index, 1), "(" | ",") {
                match self.tokens.get(index + 1) {
                    Some(next) if next.text == ":" => {
                        call.named.push(token.text);
                        call.follows_named |= index < cursor;
                    }
                    _ => call.unnamed += usize::from(index < cursor),
                }
            }
            match token.text {
                ")" | "]" | "}" | ";" if depth == 0 => break,
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth -= 1,
                _ => {}
            }
        }
        call
    }
}
