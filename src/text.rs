//! Wording that messages share.

use itertools::Itertools;

/// `1,234,567`.
pub fn grouped(number: impl ToString) -> String {
    let digits: Vec<char> = number.to_string().chars().collect();
    digits.rchunks(3).rev().map(String::from_iter).join(",")
}

/// `1 frame`, `2 frames`.
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}ies", grouped(number)),
        (_, None) => format!("{} {noun}s", grouped(number)),
    }
}

/// `a, b or c`.
pub fn alternatives(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = items.into_iter().map(|item| item.to_string()).collect_vec();
    match &items[..] {
        [most @ .., last] if !most.is_empty() => format!("{} or {last}", most.join(", ")),
        _ => items.concat(),
    }
}

/// The name that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |name: &str| strsim::damerau_levenshtein(&typed.to_lowercase(), &name.to_lowercase());
    let plausible = names.into_iter().filter(|name| name.len().abs_diff(typed.len()) <= 4);
    let (distance, name) = plausible.map(|name| (distance(name), name)).min()?;
    (distance <= typed.len().div_ceil(3) && distance < typed.len()).then_some(name)
}

/// Suggests the likely name, or else lists them all.
pub fn suggest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str> + Clone) -> String {
    match closest(typed, names.clone()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if names.clone().into_iter().next().is_none() => "there are none".into(),
        None => format!("choose from {}", names.into_iter().map(|name| format!("`{name}`")).join(", ")),
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).join("")
}

/// Four significant figures at most: `0.05`, `1235`, `1e-8`.
pub fn significant(value: f64) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}
