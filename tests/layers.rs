//! Holds `src/` to the layers that docs/internals.md lists.

use std::collections::BTreeSet;
use std::path::Path;

/// A folder imports only from those before it.
const LAYERS: [&str; 16] = [
    "base", "config", "graph", "lang", "backend", "solver", "model", "data", "fit", "study", "train", "sweep",
    "report", "export", "api", "cli",
];

/// The first word of each path that follows `prefix`, with those in braces.
fn roots<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let word = |text: &'a str| text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let each = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(word).collect(),
        None => vec![word(rest)],
    });
    each.filter(|word| !word.is_empty()).collect()
}

/// What is wrong with a file, by its path within `src/`. `public` has the names that the crate exports.
fn faults(path: &str, text: &str, public: &BTreeSet<&str>) -> Vec<String> {
    let folder = path.split('/').next().unwrap();
    let Some(layer) = LAYERS.iter().position(|own| *own == folder) else {
        return vec![format!("{path} is in no layer")];
    };
    // A macro names what the crate exports.
    let text = text.replace("$crate::", "");
    // Tests may use any layer, and come last in a file.
    let lines = text.split("\n#[test]").next().unwrap().split("\n#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
    let depth = path.matches('/').count() + usize::from(!path.ends_with("mod.rs"));
    let is_allowed = |root: &str| match (folder, LAYERS.iter().position(|own| *own == root)) {
        ("cli", _) => public.contains(root),
        (_, Some(other)) => other <= layer,
        // Any other name at the root could be from any layer.
        ("api", None) => true,
        (_, None) => ["Error", "Result"].contains(&root),
    };
    let imported = [roots(&code, "crate::"), roots(&code, &"super::".repeat(depth))].concat();
    let imports = imported.into_iter().filter(|root| !is_allowed(root)).map(|root| format!("{path} imports {root}"));
    imports.chain((folder != "cli" && code.contains("clap")).then(|| format!("{path} uses clap"))).collect()
}

#[test]
fn each_folder_imports_only_from_those_before_it_and_commands_only_the_public_api() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = std::fs::read_to_string(src.join("lib.rs")).unwrap();
    let exports =
        lib.split("\npub use ").skip(1).map(|line| line.split(';').next().unwrap().rsplit("::").next().unwrap());
    let public: BTreeSet<_> = exports.flat_map(|names| names.split(|c: char| !c.is_alphanumeric())).collect();
    let mut found = vec![];
    let mut folders = BTreeSet::new();
    for entry in walkdir::WalkDir::new(&src).min_depth(1) {
        let entry = entry.unwrap();
        let path = entry.path().strip_prefix(&src).unwrap().to_str().unwrap();
        let is_test = path.split(['/', '.']).any(|part| ["tests", "testing", "architectures"].contains(&part));
        if path.ends_with(".rs") && !is_test && !["lib.rs", "main.rs"].contains(&path) {
            found.extend(faults(path, &std::fs::read_to_string(entry.path()).unwrap(), &public));
            folders.insert(path.split('/').next().unwrap().to_owned());
        }
    }
    assert_eq!(found, [""; 0]);
    assert_eq!(folders.len(), LAYERS.len());
}

#[test]
fn each_way_of_reaching_a_later_layer_is_seen() {
    let count = |path, text| faults(path, text, &BTreeSet::from(["Runtime"])).len();
    assert_eq!(count("model/store.rs", "use crate::lang::Spec;\nuse crate::{Error, Result};"), 0);
    assert_eq!(count("cli/eval.rs", "use crate::Runtime;\nuse clap::Args;"), 0);
    for (path, text) in [
        ("model/store.rs", "use crate::data::Dataset;"),
        ("model/store.rs", "use crate::{Result, train};"),
        ("model/store.rs", "fn f() { crate::train::run() }"),
        ("model/store.rs", "use super::super::study;"),
        ("model/mod.rs", "use super::study;"),
        ("model/store.rs", "use crate::Runtime;"),
        ("data/file.rs", "#[derive(clap::Args)]"),
        ("cli/eval.rs", "use crate::study::score;"),
        ("extra/mod.rs", ""),
    ] {
        assert_eq!(count(path, text), 1, "{text}");
    }
}
