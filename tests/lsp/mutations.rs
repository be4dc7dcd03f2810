//! Damages the shipped specs, and holds the parser and the server to sane answers.

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::editor::{Editor, covered, edited, end_of};
use crate::{FILE, common};

#[rustfmt::skip]
const SCRAPS: &[&str] = &[
    "(", ")", "{", "}", "[", "]", ",", ";", ":", ".", "..", "|>", "=", "-", "\"", "/*", "*/", "//", "#", "\n", "\r\n", "\r",
    "θ", "🌊", "\u{feff}", "\0", "0", "1e9", " in ", " as ", " let ", "\nblock ", "\nuse ", " if ", " repeat ", "fields", "u",
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Gives the place of the damage.
fn mutate(text: &mut Vec<char>, random: &mut ChaCha8Rng) -> usize {
    let at = random.random_range(0..=text.len());
    let end = (at + random.random_range(1..12)).min(text.len());
    let is_word = |c: &char| c.is_alphanumeric() || *c == '_';
    match random.random_range(0..10) {
        0 => text.truncate(at),
        1 => drop(text.drain(at..end)),
        2 => drop(text.splice(at..at, text[at..end].to_vec())),
        3 | 4 => drop(text.splice(at..at, SCRAPS.choose(random).unwrap().chars())),
        // Another word or another digit mostly still parses, and so reaches the checks of names and shapes.
        5..8 => {
            if let Some(digit) = text[at..].iter_mut().find(|c| c.is_ascii_digit()) {
                *digit = random.random_range('0'..='9');
            }
        }
        _ => {
            let words = text.split(|c| !is_word(c)).filter(|word| !word.is_empty()).collect_vec();
            let word = words.choose(random).map_or(vec![], |word| word.to_vec());
            let start = at - text[..at].iter().rev().take_while(|c| is_word(c)).count();
            let end = at + text[at..].iter().take_while(|c| is_word(c)).count();
            text.splice(start..end, word);
        }
    }
    at
}

/// `MUTANTS=500 MUTATION_SEED=7` asks for a longer or another search.
#[test]
fn neither_the_parser_nor_the_server_panics_on_damaged_specs() {
    let mut random = ChaCha8Rng::seed_from_u64(setting("MUTATION_SEED", 2025));
    let mut editor = Editor::with(json!({}), json!({"shape": "--grid 64x64 --fields 2 --boundary periodic"}));
    let shipped = common::json(editor.project.run("new --json"));
    let mut outcomes = vec![];
    for name in shipped["specs"].as_array().unwrap() {
        let original = discoc::Spec::load(name.as_str().unwrap()).unwrap().text().to_owned();
        for _ in 0..setting("MUTANTS", 10) {
            let mut chars = original.chars().collect_vec();
            let places = (0..random.random_range(1..=2)).map(|_| mutate(&mut chars, &mut random)).collect_vec();
            let text = String::from_iter(&chars);
            let parses = discoc::Spec::parse("mutant", &text).inspect_err(|fault| drop(fault.to_string())).is_ok();

            let faults = editor.write(FILE, &text);
            assert!(parses || !faults.is_empty(), "{text}");
            assert!(faults.iter().all(|fault| text.get(covered(&text, &fault["range"])).is_some()), "{text}");
            outcomes.push((parses, faults.is_empty()));

            let place = places[places.len() - 1].min(chars.len());
            let anywhere = json!({"line": random.random_range(0..90), "character": random.random_range(0..60)});
            for position in [end_of(&String::from_iter(&chars[..place])), anywhere] {
                ask_everything(&mut editor, &text, position);
            }
            editor.hints(FILE);
            if let Some(edit) = editor.format(FILE).get(0) {
                assert_eq!(discoc::Spec::parse("formatted", &edited(&text, edit)).is_ok(), parses, "{text}");
            }
        }
    }
    // Some do not parse, some have wrong shapes, and some are sound.
    assert_eq!(outcomes.iter().unique().count(), 3);
    editor.ask("shutdown", Value::Null);
    editor.tell("exit", Value::Null);
    assert_eq!(editor.leave(), Some(0));
}

fn ask_everything(editor: &mut Editor, text: &str, position: Value) {
    let hover = editor.ask_at("hover", FILE, position.clone());
    let completion = editor.ask_at("completion", FILE, position.clone());
    let definition = editor.ask_at("definition", FILE, position);
    let own_definition = if definition["uri"] == editor.uri(FILE) { &definition } else { &Value::Null };
    for range in [&hover["range"], &completion[0]["textEdit"]["range"], &own_definition["range"]] {
        assert!(range.is_null() || text.get(covered(text, range)).is_some());
    }
}
