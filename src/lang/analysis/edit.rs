//! The difference between two texts, as one replacement.

use crate::base::diagnostic::Span;

/// `start..old_end` of the old text became `start..new_end` of the new.
#[derive(Clone, Copy)]
pub struct Edit {
    pub start: usize,
    pub old_end: usize,
    pub new_end: usize,
}

impl Edit {
    pub fn between(old: &str, new: &str) -> Edit {
        let start = shared_len(old.chars(), new.chars());
        let kept = shared_len(old[start..].chars().rev(), new[start..].chars().rev());
        Edit { start, old_end: old.len() - kept, new_end: new.len() - kept }
    }

    /// Where a span of the old text is now, unless the edit changed it.
    pub(super) fn moved(self, span: Span) -> Option<Span> {
        let shifted = |offset: usize| offset - self.old_end + self.new_end;
        if span.end <= self.start {
            return Some(span);
        }
        (span.start >= self.old_end).then(|| Span { start: shifted(span.start), end: shifted(span.end), ..span })
    }
}

fn shared_len(first: impl Iterator<Item = char>, second: impl Iterator<Item = char>) -> usize {
    first.zip(second).take_while(|(a, b)| a == b).map(|(shared, _)| shared.len_utf8()).sum()
}
