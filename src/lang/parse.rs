//! Text to syntax tree.

use std::cell::Cell;
use std::ops::Range;
use std::sync::LazyLock;

use pest::Parser;
use pest::pratt_parser::{Assoc, Op, PrattParser};

use super::syntax::*;
use super::syntax_error::explain;
use crate::base::diagnostic::{Diagnostic, MAX_DIAGNOSTICS};

const MAX_NESTING: usize = 48;
/// Terms and operators in one formula and in those around it. It bounds the depth of the tree.
const MAX_TERMS: usize = 600;

#[derive(pest_derive::Parser)]
#[grammar = "grammar/disco.pest"]
pub struct Grammar;

type Pair<'a> = pest::iterators::Pair<'a, Rule>;
type Parsed<T> = Result<T, Diagnostic>;

static PRECEDENCE: LazyLock<PrattParser<Rule>> = LazyLock::new(|| {
    PrattParser::new()
        .op(Op::infix(Rule::or, Assoc::Left))
        .op(Op::infix(Rule::and, Assoc::Left))
        .op(Op::infix(Rule::compare, Assoc::Left))
        .op(Op::infix(Rule::additive, Assoc::Left))
        .op(Op::infix(Rule::multiplicative, Assoc::Left))
        .op(Op::prefix(Rule::negate) | Op::prefix(Rule::not))
        .op(Op::infix(Rule::power, Assoc::Right))
        .op(Op::postfix(Rule::index))
});

/// The items that parse. Each of the others adds to `faults`.
pub fn items(file: usize, text: &str, faults: &mut Vec<Diagnostic>) -> Vec<Item> {
    let tree = Tree::new(file);
    let mut items = vec![];
    for pair in tree.top_level(text).map_err(|fault| faults.push(fault)).into_iter().flatten() {
        let item = match pair.as_rule() {
            Rule::broken => tree.parse(Rule::one_item, text, pair.as_span().start()).map(|_| None),
            _ => tree.item(pair).map(Some),
        };
        match item {
            Ok(item) => items.extend(item),
            Err(_) if faults.len() >= MAX_DIAGNOSTICS => break,
            Err(fault) => faults.push(fault),
        }
    }
    items
}

/// The items as the grammar has them, and then the end of the text.
pub fn pairs(text: &str) -> Result<pest::iterators::Pairs<'_, Rule>, Vec<Diagnostic>> {
    let mut faults = vec![];
    items(0, text, &mut faults);
    if !faults.is_empty() {
        return Err(faults);
    }
    Tree::new(0).parse(Rule::file, text, 0).map_err(|fault| vec![fault])
}

/// The expression in `text` from `start` to its end.
pub fn expression(file: usize, text: &str, start: usize) -> Parsed<Expr> {
    let tree = Tree::new(file);
    tree.check_nesting(text)?;
    let padded = blanked_before(start, text);
    let whole = Span { file, start, end: text.len() };
    let not_a_value =
        || Diagnostic::new(whole, "this is not a value", "give a number, `true`, `false`, a word or a list");
    let pair = Grammar::parse(Rule::one_expr, &padded).ok().and_then(|mut pairs| pairs.next());
    tree.expr(pair.ok_or_else(not_a_value)?)
}

/// Where the item that `offset` is in or after starts, whether or not it parses.
pub fn start_of_item(text: &str, offset: usize) -> usize {
    let starts = Tree::new(0).top_level(text).into_iter().flatten().map(|item| item.as_span().start());
    starts.take_while(|&start| start <= offset).last().unwrap_or(0)
}

/// The names and formals of the blocks whose bodies do not parse.
pub fn unfinished_blocks(text: &str) -> Vec<Block> {
    let tree = Tree::new(0);
    let heading = |broken: Pair| {
        let padded = blanked_before(broken.as_span().start(), text);
        let pair = tree.parse(Rule::heading, &padded, 0).ok()?.next()?;
        if let Ok(Item::Block(block)) = tree.item(pair) { Some(block) } else { None }
    };
    let broken = tree.top_level(text).into_iter().flatten().filter(|item| item.as_rule() == Rule::broken);
    broken.take(MAX_DIAGNOSTICS).filter_map(heading).collect()
}

/// Each `name`, `number`, `quoted` text, `comment` and other `mark` from `start` on, in text that need not parse.
pub fn lexemes(text: &str, start: usize) -> impl Iterator<Item = (Rule, Range<usize>)> {
    let pairs = Grammar::parse(Rule::lexemes, &text[start..]).into_iter().flatten().flat_map(Pair::into_inner);
    pairs.map(move |pair| (pair.as_rule(), start + pair.as_span().start()..start + pair.as_span().end()))
}

/// Blanks in place of what comes before keep the spans true.
fn blanked_before(start: usize, text: &str) -> String {
    " ".repeat(start) + &text[start..]
}

/// The children of a pair, without keywords and punctuation.
struct Parts<'a>(std::iter::Peekable<std::vec::IntoIter<Pair<'a>>>);

impl<'a> Parts<'a> {
    fn of(pair: Pair<'a>) -> Parts<'a> {
        use Rule::*;
        let is_content = |part: &Pair| {
            let is_keyword = matches!(part.as_rule(), kw_use | kw_param | kw_let | kw_block | kw_builtin | kw_require)
                || matches!(part.as_rule(), kw_if | kw_else | kw_for | kw_in | kw_repeat | kw_as);
            let is_bracket = matches!(part.as_rule(), open_paren | close_paren | open_brace | close_brace)
                || matches!(part.as_rule(), open_bracket | close_bracket);
            !(is_keyword
                || is_bracket
                || matches!(part.as_rule(), pipe | semicolon | comma | colon | equals | dot | dots))
        };
        Parts(pair.into_inner().filter(is_content).collect::<Vec<_>>().into_iter().peekable())
    }

    fn take(&mut self) -> Pair<'a> {
        self.0.next().expect("the grammar requires this part")
    }

    fn optional(&mut self, rule: Rule) -> Option<Pair<'a>> {
        self.0.next_if(|part| part.as_rule() == rule)
    }

    fn each<T>(self, build: impl FnMut(Pair<'a>) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.0.map(build).collect()
    }
}

struct Tree {
    file: usize,
    /// In the formulas now being built.
    terms: Cell<usize>,
}

impl Tree {
    fn new(file: usize) -> Tree {
        Tree { file, terms: Cell::new(0) }
    }

    /// Each item, or `broken` in its place.
    fn top_level<'a>(&self, text: &'a str) -> Parsed<impl Iterator<Item = Pair<'a>> + use<'a>> {
        self.check_nesting(text)?;
        Ok(self.parse(Rule::file, text, 0)?.take_while(|pair| pair.as_rule() != Rule::EOI))
    }

    fn parse<'a>(&self, rule: Rule, text: &'a str, start: usize) -> Parsed<pest::iterators::Pairs<'a, Rule>> {
        with_stack(|| Grammar::parse(rule, &text[start..])).map_err(|error| explain(error, self.file, text, start))
    }

    fn check_nesting(&self, text: &str) -> Parsed<()> {
        let mut depth = 0usize;
        for mark in self.parse(Rule::outline, text, 0)?.flatten() {
            let span = self.span(&mark);
            match mark.as_rule() {
                Rule::opener if depth == MAX_NESTING => {
                    let message = format!("brackets are nested more than {MAX_NESTING} deep");
                    return Err(Diagnostic::new(span, message, "name the inner parts with `let` or `block`"));
                }
                Rule::opener => depth += 1,
                Rule::closer => depth = depth.saturating_sub(1),
                Rule::unclosed_comment => {
                    let span = Span { end: span.start + 2, ..span };
                    return Err(Diagnostic::new(span, "this comment is never closed", "end it with `*/`"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn span(&self, pair: &Pair) -> Span {
        // A pair that could have gone on has taken in the blanks and comments after it.
        let last = pair.clone().into_inner().next_back();
        let end = last.map_or(pair.as_span().end(), |last| self.span(&last).end);
        Span { file: self.file, start: pair.as_span().start(), end }
    }

    fn name(&self, pair: Pair) -> Name {
        Name { text: pair.as_str().trim_matches('"').into(), span: self.span(&pair) }
    }

    fn item(&self, pair: Pair) -> Parsed<Item> {
        let rule = pair.as_rule();
        let mut parts = Parts::of(pair);
        let name = self.name(parts.take());
        with_stack(|| {
            Ok(match rule {
                Rule::import => match parts.optional(Rule::name).map(|module| self.name(module)) {
                    Some(module) => {
                        let (text, span) = (format!("{}.{}", name.text, module.text), name.span.to(module.span));
                        Item::Import { target: Name { text, span }, is_path: false }
                    }
                    None => Item::Import { target: name, is_path: true },
                },
                Rule::param | Rule::binding => {
                    Item::Global(Global { name, value: self.expr(parts.take())?, is_param: rule == Rule::param })
                }
                Rule::section => {
                    let setting = |pair| {
                        let mut parts = Parts::of(pair);
                        Ok((self.name(parts.take()), self.expr(parts.take())?))
                    };
                    Item::Section(Section { name, settings: parts.each(setting)? })
                }
                _ => {
                    let formals = Parts::of(parts.take()).each(|formal| self.formal(formal))?;
                    let body = parts.optional(Rule::body).map(|body| self.body(body)).transpose()?;
                    let block = Block { name, formals, body };
                    if rule == Rule::network { Item::Network(block) } else { Item::Block(block) }
                }
            })
        })
    }

    fn formal(&self, pair: Pair) -> Parsed<Formal> {
        let mut parts = Parts::of(pair);
        let (is_rest, name) = (parts.optional(Rule::rest).is_some(), self.name(parts.take()));
        Ok(Formal { name, is_rest, default: parts.optional(Rule::expr).map(|value| self.expr(value)).transpose()? })
    }

    fn body(&self, pair: Pair) -> Parsed<Body> {
        let (mut parts, mut statements) = (Parts::of(pair), vec![]);
        loop {
            let part = parts.take();
            let rule = part.as_rule();
            if rule == Rule::expr {
                return Ok(Body { statements, result: self.boxed(part)? });
            }
            let mut inner = Parts::of(part);
            statements.push(match rule {
                Rule::binding => Statement::Let(self.name(inner.take()), self.expr(inner.take())?),
                _ => Statement::Require(self.expr(inner.take())?, self.name(inner.take()).text),
            });
        }
    }

    fn boxed(&self, pair: Pair) -> Parsed<Box<Expr>> {
        self.expr(pair).map(Box::new)
    }

    fn expr(&self, pair: Pair) -> Parsed<Expr> {
        let span = self.span(&pair);
        let form = match pair.as_rule() {
            Rule::formula => return self.formula(pair, span),
            Rule::number => number(pair.as_str(), span)?,
            Rule::text => return Err(Diagnostic::new(span, "text is not a value", "write words without quotes")),
            Rule::group | Rule::index => self.expr(Parts::of(pair).take())?.form,
            Rule::list => Form::List(Parts::of(pair).each(|entry| self.expr(entry))?),
            Rule::mention if pair.clone().into_inner().len() == 1 => Form::Name(self.name(Parts::of(pair).take()).text),
            Rule::mention => Form::Call(self.call(pair)?),
            Rule::each => {
                let mut parts = Parts::of(pair);
                Form::For(self.counter(parts.take())?, self.body(parts.take())?)
            }
            Rule::conditional => {
                let (mut parts, mut arms) = (Parts::of(pair), vec![]);
                while let Some(condition) = parts.optional(Rule::formula) {
                    arms.push((self.expr(condition)?, self.body(parts.take())?));
                }
                Form::If(arms, self.body(parts.take())?)
            }
            _ => {
                let mut parts = Parts::of(pair);
                let (input, stages) = (self.expr(parts.take())?, parts.each(|stage| self.stage(stage))?);
                if stages.is_empty() { input.form } else { Form::Pipe(Box::new(input), stages) }
            }
        };
        Ok(Expr { form, span })
    }

    fn formula(&self, pair: Pair, span: Span) -> Parsed<Expr> {
        let (parts, around) = (pair.into_inner(), self.terms.get());
        if around + parts.len() > MAX_TERMS {
            let message = format!("this formula has more than {MAX_TERMS} terms and operators");
            return Err(Diagnostic::new(
                Span { end: span.start, ..span },
                message,
                "split it with `let`, or use `sum(for …)`",
            ));
        }
        self.terms.set(around + parts.len());
        let formula = PRECEDENCE
            .map_primary(|operand| self.expr(operand))
            .map_prefix(|op, operand| {
                let (op, operand) = (self.name(op), operand?);
                Ok(Expr { span: op.span.to(operand.span), form: Form::Prefix(op, Box::new(operand)) })
            })
            .map_postfix(|list, index| {
                let (list, end) = (list?, self.span(&index));
                Ok(Expr { span: list.span.to(end), form: Form::Index(Box::new(list), self.boxed(index)?) })
            })
            .map_infix(|left, op, right| {
                let (left, right) = (Box::new(left?), Box::new(right?));
                Ok(Expr { span: left.span.to(right.span), form: Form::Infix(self.name(op), left, right) })
            })
            .parse(parts);
        self.terms.set(around);
        formula
    }

    fn call(&self, pair: Pair) -> Parsed<Call> {
        let mut parts = Parts::of(pair);
        let callee = self.name(parts.take());
        let actual = |pair| {
            let mut parts = Parts::of(pair);
            Ok(Actual { name: parts.optional(Rule::name).map(|name| self.name(name)), value: self.expr(parts.take())? })
        };
        let (span, actuals) = match parts.optional(Rule::actuals) {
            Some(actuals) => (callee.span.to(self.span(&actuals)), Parts::of(actuals).each(actual)?),
            None => (callee.span, vec![]),
        };
        let label = parts.optional(Rule::label).map(Parts::of).map(|mut label| {
            Ok((self.name(label.take()), label.optional(Rule::index).map(|index| self.boxed(index)).transpose()?))
        });
        Ok(Call { callee, actuals, label: label.transpose()?, span })
    }

    fn counter(&self, pair: Pair) -> Parsed<Counter> {
        if pair.as_rule() == Rule::formula {
            return Ok(Counter { name: None, from: None, to: self.boxed(pair)? });
        }
        let mut parts = Parts::of(pair);
        let name = Some(self.name(parts.take()));
        Ok(Counter { name, from: Some(self.boxed(parts.take())?), to: self.boxed(parts.take())? })
    }

    fn stage(&self, pair: Pair) -> Parsed<Stage> {
        let rule = pair.as_rule();
        if rule == Rule::step {
            return self.call(pair).map(Stage::Call);
        }
        let mut parts = Parts::of(pair);
        let stages = |pair| Parts::of(pair).each(|stage| self.stage(stage));
        let (head, first) = (parts.take(), stages(parts.take())?);
        Ok(match rule {
            Rule::repeat => Stage::Repeat(self.counter(head)?, first),
            _ => Stage::If(self.expr(head)?, first, parts.optional(Rule::stages).map_or(Ok(vec![]), stages)?),
        })
    }
}

fn number(text: &str, span: Span) -> Parsed<Form> {
    let digits = text.replace('_', "");
    let form = match digits.contains(['.', 'e', 'E']) {
        true => digits.parse().ok().filter(|value: &f64| value.is_finite()).map(Form::Float),
        false => digits.parse().ok().map(Form::Int),
    };
    form.ok_or_else(|| {
        Diagnostic::new(span, "this number is too large", "whole numbers have 64 bits, as do the others")
    })
}

/// Runs `work` with room for the deepest tree that the limits allow, whatever thread the caller is on.
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(4 << 20, 16 << 20, work)
}
