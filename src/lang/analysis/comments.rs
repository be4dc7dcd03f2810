//! The comments that editors read: those that document a definition, and the one that names a shape.

use itertools::Itertools;

use crate::lang::syntax::Span;

/// The first line like `// shape: --grid 64x64 --fields 2`, and its flags.
pub fn shape_comment(text: &str) -> Option<(Span, &str)> {
    let mut start = 0;
    for line in text.split('\n') {
        if let Some(flags) = comment_text(line).and_then(shape_flags) {
            return Some((Span { file: 0, start, end: start + line.len() }, flags));
        }
        start += line.len() + 1;
    }
    None
}

/// The comment lines directly above the item whose name is at `offset`.
pub fn above(text: &str, offset: usize) -> String {
    let mut lines = text[..offset].rsplit('\n');
    // Comments above a line with several items are about the first.
    if lines.next().is_some_and(|before| before.contains([';', '}'])) {
        return String::new();
    }
    let comments = lines.map_while(comment_text).filter(|comment| shape_flags(comment).is_none()).collect_vec();
    comments.into_iter().rev().join("\n")
}

/// The comment after the `;` of a value that ends at `offset`.
pub fn after(text: &str, offset: usize) -> &str {
    let rest = text[offset..].lines().next();
    rest.and_then(|rest| comment_text(rest.trim_start().strip_prefix(';')?)).unwrap_or("")
}

/// What a line says, if it is only a comment.
fn comment_text(line: &str) -> Option<&str> {
    let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    line.strip_prefix("//").or(line.strip_prefix('#')).map(|text| text.trim_start_matches('/').trim())
}

/// A remark such as `shape: [channel, x]` has none.
fn shape_flags(comment: &str) -> Option<&str> {
    comment.strip_prefix("shape:").map(str::trim_start).filter(|flags| flags.starts_with("--"))
}
