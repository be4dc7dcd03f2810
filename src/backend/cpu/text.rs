//! A kernel's C, in a form that lets many kernels share one file.

use std::collections::HashSet;
use std::fmt;

/// The words of C, of its preprocessor and of attributes, apart from those that begin with `_`.
const RESERVED: &str = "aligned always_inline break case char const continue default define defined do double elif else \
    endif enum float for if ifdef ifndef inline int long noinline return short sizeof static struct switch typedef undef \
    union unsigned vector_size void volatile while";

/// Outside its functions, the body must not declare any name that the head uses.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Text {
    /// What many kernels begin with.
    pub head: String,
    pub body: String,
}

impl Text {
    /// `kernel` begins with a line for each constant. Those that the `preludes` read go into the head with them.
    pub fn new(kernel: &str, preludes: &str) -> Text {
        let read: HashSet<_> = tokens(preludes).filter(|token| is_name(token)).collect();
        let (constants, rest) = kernel.split_once("\n\n").unwrap_or(("", kernel));
        let is_read = |line: &&str| line.split(' ').nth(1).is_some_and(|name| read.contains(name));
        let (shared, own): (Vec<_>, Vec<_>) = constants.lines().partition(is_read);
        Text { head: format!("{}\n\n{preludes}", shared.join("\n")), body: format!("{}\n\n{rest}", own.join("\n")) }
    }

    /// What goes before the names of the kernel at this place among those that are joined.
    pub fn prefix(index: usize) -> String {
        format!("k{index}_")
    }

    /// Of texts that have one head. C has no namespaces, so each body's names get its prefix, macros too.
    pub fn joined(texts: &[&Text]) -> String {
        let head = texts.first().map_or("", |text| &text.head);
        let kept: HashSet<_> = tokens(head).chain(RESERVED.split(' ')).collect();
        let mut joined = head.to_string();
        for (index, text) in texts.iter().enumerate() {
            let prefix = Text::prefix(index);
            for token in tokens(&text.body) {
                joined.extend([if is_name(token) && !kept.contains(token) { &prefix } else { "" }, token]);
            }
        }
        joined
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.head, self.body)
    }
}

/// Single letters do not count: none is declared outside a function, and templates paste `X`, `Y` and `Z` onto names.
fn is_name(token: &str) -> bool {
    token.len() > 1 && token.as_bytes()[0].is_ascii_alphabetic()
}

/// Comments, strings, words, and what lies between those.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    std::iter::from_fn(move || {
        let len = match text.as_bytes() {
            [] => return None,
            [b'/', b'*', ..] => text.find("*/").map(|end| end + 2),
            [b'"', rest @ ..] => rest.iter().position(|&byte| byte == b'"').map(|end| end + 2),
            [first, rest @ ..] if is_in_word(first) => {
                rest.iter().position(|byte| !is_in_word(byte)).map(|end| end + 1)
            }
            [_, rest @ ..] => rest.iter().position(|byte| is_in_word(byte) || b"/\"".contains(byte)).map(|end| end + 1),
        };
        let token;
        (token, text) = text.split_at(len.unwrap_or(text.len()));
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::backend::cpu::Isa;
    use crate::backend::source::Dialect;

    #[test]
    fn only_a_bodys_own_names_are_prefixed() {
        let kernel = "#define LANES 4\n#define IN_X 2\n\n/* \"θ */ const vec x = OF(X) * 1e3f + __asm__(\"vminps\");";
        let text = Text::new(kernel, "typedef float vec[LANES];\n");
        assert_eq!(
            Text::joined(&[&text]),
            "#define LANES 4\n\ntypedef float vec[LANES];\n\
             #define k0_IN_X 2\n\n/* \"θ */ const vec x = k0_OF(X) * 1e3f + __asm__(\"vminps\");"
        );
    }

    #[test]
    fn no_template_declares_a_name_that_a_head_uses() {
        let template = |name: &str| Isa::TEMPLATES.iter().find(|(known, _)| *known == name).unwrap().1;
        let preludes = ["simd.h", "functions.h", "gelu.h", "complex.h", "phi.h", "phi_functions.h"];
        let transforms = ["butterfly.h", "fft.h", "fft_line.h", "fft_bundle.h"];
        let others = Isa::TEMPLATES.iter().filter(|(name, _)| !preludes.contains(name) && !transforms.contains(name));
        let mut clashes = vec![];
        for (name, text) in others {
            let follows_transform = ["fourier", "phi", "args"].iter().any(|start| name.starts_with(start));
            let head = preludes.iter().chain(transforms.iter().filter(|_| follows_transform));
            let used: HashSet<_> = head.flat_map(|name| tokens(template(name))).collect();
            // A declaration starts its line, and its name comes just before a bracket or an equals sign.
            let declared = text
                .lines()
                .filter(|line| line.starts_with(char::is_alphabetic))
                .filter_map(|line| tokens(&line[..line.find(['(', '[', '='])?]).filter(|token| is_name(token)).last());
            let declared = declared.chain(["input", "output", "operand", "tallied"]);
            let is_clash = |own: &&str| used.contains(own) && !RESERVED.split(' ').contains(own);
            clashes.extend(declared.filter(is_clash).map(|own| format!("{own} in {name}")));
        }
        assert_eq!(clashes, [""; 0]);
    }
}
