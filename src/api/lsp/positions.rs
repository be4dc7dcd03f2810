//! Between byte offsets and the protocol's positions, whose columns count UTF-16 units.
//!
//! A `SourceFile` has `\n` for each of the protocol's three line endings, so its lines and columns are the editor's.

use gen_lsp_types::{Position, Range};

pub fn position(text: &str, offset: usize) -> Position {
    let before = &text[..offset];
    let line_start = before.rfind('\n').map_or(0, |end| end + 1);
    Position::new(before.matches('\n').count() as u32, before[line_start..].encode_utf16().count() as u32)
}

pub fn range(text: &str, offsets: std::ops::Range<usize>) -> Range {
    Range::new(position(text, offsets.start), position(text, offsets.end))
}

/// A place past the end of its line or of the text is that end, and one within a character is its start.
pub fn offset(text: &str, position: Position) -> usize {
    let line_start: usize = text.split_inclusive('\n').take(position.line as usize).map(str::len).sum();
    let mut units = 0;
    let before = text[line_start..].chars().take_while(|&c| {
        units += c.len_utf16();
        c != '\n' && units <= position.character as usize
    });
    line_start + before.map(char::len_utf8).sum::<usize>()
}
