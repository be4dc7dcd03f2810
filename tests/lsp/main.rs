//! The language server, as editors see it. In a text, `‸` marks the cursor.

#[path = "../common/mod.rs"]
mod common;
mod editor;
mod mutations;

use itertools::Itertools;
use serde_json::{Value, json};
use url::Url;

use editor::{Editor, covered, edited, end_of};

const FILE: &str = "spec.disco";
const SMALL: &str = "// shape: --grid 16x16 --fields 3 --boundary periodic
param width = 8;  // the hidden channels

// Halves the grid,
// and widens it.
block down(x, factor = 2) { conv(x, factor * channels(x), kernel: 2, stride: 2) }

operator(u) {
    let wide = u |> conv(width, bias: true) as lift;
    wide |> down |> down |> conv_transpose(fields, 4, weights: learned)
}
";
const SMALL_THETA: &str = "θ: 2,784 values";

/// `text` with the cursor at the start of the last `word`.
fn at(text: &str, word: &str) -> String {
    let (before, after) = text.split_at(text.rfind(word).unwrap());
    format!("{before}‸{after}")
}

fn hover(editor: &mut Editor, marked: &str) -> String {
    editor.ask_at_mark("hover", FILE, marked)["contents"]["value"].as_str().unwrap_or("").into()
}

fn offers(editor: &mut Editor, marked: &str) -> Vec<String> {
    let items = editor.ask_at_mark("completion", FILE, marked);
    items.as_array().unwrap().iter().map(|item| item["label"].as_str().unwrap().into()).collect()
}

/// The text that the only diagnostic marks, and its message.
#[track_caller]
fn only_fault<'a>(text: &'a str, faults: &[Value]) -> (&'a str, String) {
    let [fault] = faults else { panic!("{faults:#?}") };
    (&text[covered(text, &fault["range"])], fault["message"].as_str().unwrap().into())
}

#[test]
fn errors_come_and_go_with_edits() {
    let mut editor = Editor::new();
    assert!(editor.write(FILE, SMALL).is_empty());
    for (from, to, marked, message) in [
        ("as lift;", "as lift", "t", "expected `;`"),
        ("(width,", "(widht,", "widht", "hint: did you mean `width`?"),
        ("transpose(fields", "transpose(2", "conv_transpose(2, 4, weights: learned)", "its input has 3 channels"),
    ] {
        let text = SMALL.replace(from, to);
        let fault = only_fault(&text, &editor.write(FILE, &text));
        assert!(fault.0 == marked && fault.1.contains(message), "{fault:?}");
    }
    let text = SMALL.replace("16x16", "18x16");
    assert!(only_fault(&text, &editor.write(FILE, &text)).1.contains("a stride of 2 does not divide its 9 cells"));
    assert!(only_fault(&text, &editor.next_diagnostics(FILE)).1.contains("a grid of 16x16 or 20x16 would work"));
    editor.close(FILE);
    assert!(editor.next_diagnostics(FILE).is_empty());
}

#[test]
fn without_a_shape_a_file_is_checked_as_the_command_would() {
    let mut editor = Editor::new();
    assert!(editor.write(FILE, "operator(u) { conv(u, 3, [5]) }").is_empty());
    assert_eq!(editor.hints(FILE)[0]["tooltip"], "On 1024, 3 fields, wall");
    // An edit is answered on the last shape at once, and again when the search has ended.
    assert_eq!(editor.write(FILE, "operator(u) { conv(u, 4) }").len(), 1);
    assert!(editor.next_diagnostics(FILE).is_empty());
    assert_eq!(editor.hints(FILE)[0]["tooltip"], "On 128x128, 4 fields, wall");
    let text = "operator(u) { u |> conv(6) |> group_norm(4) }";
    editor.write(FILE, text);
    let (_, message) = only_fault(text, &editor.next_diagnostics(FILE));
    assert!(
        message.contains("4 groups do not divide 6") && message.contains("checked on 128x128, 2 fields"),
        "{message}"
    );
    for library in ["", "param a = 1;", "// shape: --grid 8 --fields 1\nblock twice(x) { 2 * x }"] {
        assert!(editor.write(FILE, library).is_empty(), "{library}");
    }
}

#[test]
fn the_files_shape_goes_before_the_settings() {
    let capabilities = json!({"workspace": {"inlayHint": {"refreshSupport": true}}});
    let mut editor = Editor::with(capabilities, json!({"shape": "--grid 32 --fields 5 --set other=1"}));
    let text = "param taps = 3; operator(u) { conv(u, fields, taps) }";
    assert!(editor.write(FILE, text).is_empty());
    assert_eq!(editor.hints(FILE)[0]["label"], "θ: 75 values");

    let configure = |editor: &mut Editor, shape| {
        editor.tell("workspace/didChangeConfiguration", json!({"settings": {"discoc": {"shape": shape}}}));
        editor.next_diagnostics(FILE)
    };
    configure(&mut editor, "--grid=8x8x8 --fields=1");
    assert_eq!(editor.hints(FILE)[0]["label"], "θ: 27 values");
    assert_eq!(editor.requests, ["workspace/inlayHint/refresh"]);
    assert!(only_fault(text, &configure(&mut editor, "--grid 8")).1.contains("`discoc.shape`"));

    assert!(editor.write(FILE, &format!("# shape: --grid 8 --fields 2 --set 'taps = 5'\n{text}")).is_empty());
    assert_eq!(editor.hints(FILE)[0]["label"], "θ: 20 values");
}

#[test]
fn a_shape_may_come_from_data_beside_the_file() {
    let mut editor = Editor::new();
    let text = "// shape: --like heat.hdf5\noperator(u) { conv(u, fields) }";
    assert!(only_fault(text, &editor.write(FILE, text)).1.contains("there is none at"));
    editor
        .project
        .run("simulate diffusion-reaction --grid 16x16 --trajectories 1 --frames 4 --out heat.hdf5")
        .success();
    editor.tell("textDocument/didSave", json!({"textDocument": {"uri": editor.uri(FILE)}}));
    assert!(editor.next_diagnostics(FILE).is_empty());
    assert_eq!(editor.hints(FILE)[0]["tooltip"], "On 16x16, 2 fields, wall");
}

#[test]
fn a_bad_shape_is_marked_where_it_is_written() {
    let mut editor = Editor::new();
    for (flags, want) in [
        ("--grid", "--grid needs a value"),
        ("--grid 8x --fields 1", "whole numbers"),
        ("--grid 8 --feilds 1", "did you mean `fields`?"),
        ("--set tapz=3", "did you mean `taps`?"),
        ("--set taps=true", "like its default"),
    ] {
        let comment = format!("// shape: {flags}");
        let text = format!("param taps = 3;\n{comment}\noperator(u) {{ conv(u, fields, taps) }}");
        let fault = only_fault(&text, &editor.write(FILE, &text));
        assert!(fault.0 == comment && fault.1.contains(want), "{fault:?}");
    }
    assert!(editor.write(FILE, "// shape: [channel, x]\noperator(u) { u }").is_empty());
}

#[test]
fn hover_gives_shapes_weights_and_comments() {
    let mut editor = Editor::with(json!({"textDocument": {"hover": {"contentFormat": ["markdown"]}}}), Value::Null);
    let words = ["down", "width", "wide", "x, factor *", "fields"];
    insta::assert_snapshot!(words.map(|word| hover(&mut editor, &at(SMALL, word))).join("\n\n=====\n\n"));
    for (word, want) in [
        ("conv(width", "builtin conv(x, out, kernel = 3"),
        ("conv(width", "3 channels on 16x16 cells → 8 channels on 16x16 cells"),
        ("conv(width", "θ: 224 in `lift [8, 3, 3, 3]` and `lift.bias [8]`"),
        ("conv(x", "- 16 channels on 8x8 cells → 32 channels on 4x4 cells; θ: 2,048"),
        ("conv_transpose", "learned: 1,536 in `conv_transpose [32, 3, 4, 4]`"),
        ("stride", "stride = 1"),
    ] {
        let text = hover(&mut editor, &at(SMALL, word));
        assert!(text.contains(want), "{text}");
    }
    assert!(hover(&mut editor, "operator(u) { u |> group_‸norm(1) }").contains("Over each group of channels"));
    assert_eq!(hover(&mut editor, &at(SMALL, "learned")), "");
    assert_eq!(hover(&mut editor, "operator(u) { u } // see ‸conv(u)"), "");
}

#[test]
fn the_hint_gives_the_size_of_theta() {
    let mut editor = Editor::new();
    let text = include_str!("../../operators/disco.disco");
    editor.write(FILE, &format!("// shape: --grid 64x64 --fields 2 --boundary wall\n{text}"));
    let hints = editor.hints(FILE);
    // The paper's Table 7 has 158k.
    assert_eq!(hints[0]["label"], "θ: 158,408 values");
    assert_eq!(hints[0]["position"], end_of(&format!("\n{}", text.split_inclusive("operator(u)").next().unwrap())));
    let elsewhere =
        json!({"textDocument": {"uri": editor.uri(FILE)}, "range": {"start": end_of(""), "end": end_of("\n")}});
    assert_eq!(editor.ask("textDocument/inlayHint", elsewhere), json!([]));
}

#[test]
fn shapes_outlast_a_half_typed_line() {
    let mut editor = Editor::new();
    editor.write(FILE, SMALL);
    assert_eq!(editor.hints(FILE)[0]["label"], SMALL_THETA);
    for typed in ["|>", "|> con", "|> conv(", "|> conv(8, ker"] {
        let text = SMALL.replace("wide |>", &format!("wide {typed} |>"));
        assert!(!editor.write(FILE, &text).is_empty());
        assert_eq!(editor.hints(FILE)[0]["label"], format!("{SMALL_THETA}?"));
        let later = hover(&mut editor, &at(&text, "conv_transpose"));
        assert!(later.contains("before the latest edits") && later.contains("32 channels on 4x4 cells"), "{later}");
    }
    editor.write("other.disco", &format!("{SMALL}hypernetwork(frames) {{ frames |> conv("));
    assert_eq!(editor.hints("other.disco")[0]["label"], SMALL_THETA);
}

#[test]
fn completion_follows_the_place() {
    let mut editor = Editor::new();
    let before = "use std.stencils; param width = 8;\nblock mine(x, size = 1, ..more, last = 2) { x |> }\n";
    for (text, wanted, unwanted) in [
        ("operator(u) { u |> ‸", "conv gelu relu laplacian mine repeat", "width u kernel patches"),
        ("operator(u) { u |> repeat 2 { co‸ } }", "conv", "u"),
        ("operator(u) { u |> conv(8, ‸", "kernel padding width u fields", "x out"),
        ("operator(u) { conv(u, ‸) }", "out kernel", "x"),
        ("operator(u) { u |> conv(max(1, 2), stride: 2, ‸, bias: true) }", "kernel", "stride bias out width"),
        ("operator(u) { u |> conv(8, padding: ‸", "mirror width", "kernel"),
        ("operator(u) { u |> mine(1, 2, 3, ‸", "last", "more x"),
        ("operator(u) { let a = 1; let b = sum(for i in 0..2 { let c = i; c }) + ‸", "a u width", "b c i x"),
        ("block f(a, b = ‸", "a width", "b"),
        ("block f(a) { a |> conv(\noperator(u) { u |> repeat n in 0..2 { conv(‸", "n u", "a"),
        ("solver { method: rk4, ‸", "steps rtol", "conv per"),
        ("oper‸", "operator block solver", "conv"),
        ("use ‸", "std.spectral operators.quick", "conv"),
    ] {
        let found = offers(&mut editor, &format!("{before}{text}"));
        let is_offered = |name: &str| found.iter().any(|own| own == name);
        assert!(wanted.split(' ').all(is_offered) && !unwanted.split(' ').any(is_offered), "{text}: {found:?}");
    }
    for text in ["// co‸", "/* co‸", "use \"co‸", "operator(u) { conv(u, 1‸", "operator(u) { u |> gelu as ‸", "block ‸"]
    {
        assert_eq!(offers(&mut editor, text), [""; 0], "{text}");
    }
}

#[test]
fn a_completion_replaces_what_was_typed() {
    let mut editor = Editor::new();
    for (marked, label, want) in [
        ("operator(θ) { conv(θ, 8, ker‸) }", "kernel", "operator(θ) { conv(θ, 8, kernel: ) }"),
        ("operator(u) { conv(u, 8, ker‸: 3) }", "kernel", "operator(u) { conv(u, 8, kernel: 3) }"),
        ("use std.ste‸;", "std.stencils", "use std.stencils;"),
    ] {
        let items = editor.ask_at_mark("completion", FILE, marked);
        let item = items.as_array().unwrap().iter().find(|item| item["label"] == label).unwrap();
        assert_eq!(edited(&marked.replace('‸', ""), &item["textEdit"]), want);
    }
}

#[test]
fn definitions_follow_the_rules_of_scope() {
    let mut editor = Editor::new();
    // `⁁` marks the definition.
    for text in [
        "param ⁁n = 1; block f(n) { n } operator(u) { ‸n * u }",
        "param n = 1; block f(⁁n) { let n = ‸n + 1; n }",
        "param ⁁n = 1; block f(n = ‸n) { n }",
        "block f(n) { let ⁁n = n + 1; if true { let n = 2; n } else { n‸ } }",
        "block f(i) { for ⁁i in 0..i { ‸i } }",
        "block f(⁁i) { i |> repeat i in 0..‸i { gelu } }",
        "param relu = 1; block ⁁relu(x) { x } operator(u) { u |> if relu > 0 { ‸relu } }",
        "param ⁁relu = 1; block relu(x) { x } operator(u) { u |> if ‸relu > 0 { relu } }",
        "block f(x, ⁁size = 1) { x } operator(size) { f(size, ‸size: 2) }",
        "block ⁁f(x) { x |> conv(\noperator(u) { u |> ‸f |> ",
        "operator(u) { let ⁁a = conv(u, 2\n let b = ‸a",
    ] {
        let found = editor.ask_at_mark("definition", FILE, &text.replace('⁁', ""));
        assert_eq!(found["uri"], editor.uri(FILE), "{text}");
        assert_eq!(found["range"]["start"], end_of(text.replace('‸', "").split_once('⁁').unwrap().0), "{text}");
    }
}

#[test]
fn definitions_lead_into_the_library() {
    let mut editor = Editor::new();
    for (marked, name) in [
        ("operator(u) { ‸conv(u, 2) }", "conv"),
        ("operator(u) { conv(u, 2, ‸stride: 1) }", "stride"),
        ("use std.stencils; operator(u) { u |> ‸laplacian }", "laplacian"),
        ("use operators.disco; operator(u) { ‸width * u }", "width"),
        ("use ‸std.spectral;", ""),
    ] {
        let found = editor.ask_at_mark("definition", FILE, marked);
        let uri = found["uri"].as_str().unwrap();
        let path = Url::parse(uri).unwrap().to_file_path().unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        assert_eq!(&text[covered(&text, &found["range"])], name);
        assert!(path.metadata().unwrap().permissions().readonly());
        assert!(editor.write(uri, &text).is_empty(), "{uri}");
    }
}

#[test]
fn used_files_are_read_from_the_editor_or_else_the_disk() {
    let mut editor = Editor::new();
    std::fs::create_dir(editor.project.path("θ 100%")).unwrap();
    let (main, part) = ("θ 100%/main.disco", "θ 100%/my part.disco");
    let text = "use \"my part.disco\";\noperator(u) { u |> part }";
    assert_eq!(only_fault(text, &editor.write(main, text)).0, "\"my part.disco\"");

    editor.project.write(part, "\u{feff}use \"main.disco\";\r\nblock part(x) { linear(x, fields) }");
    editor.tell("workspace/didChangeWatchedFiles", json!({"changes": [{"uri": editor.uri(part), "type": 1}]}));
    assert!(editor.next_diagnostics(main).is_empty());
    let found = editor.ask_at_mark("definition", main, &at(text, "part"));
    assert_eq!((&found["uri"], &found["range"]["start"]), (&json!(editor.uri(part)), &end_of("\nblock ")));
    editor.write(main, text);

    // Editors differ in which characters they escape.
    let spelling = editor.uri(part).replace("my", "%6dy");
    editor.write_unchecked(&spelling, "\nblock part(x) { linear(x, 0) }");
    let faults = editor.next_diagnostics(main);
    let (marked, message) = only_fault(text, &faults);
    assert!(marked == "\"my part.disco\"" && message.starts_with("my part.disco:2: `out` must be"), "{message}");
    assert_eq!(faults[0]["relatedInformation"][0]["location"]["uri"], spelling);

    editor.close(&spelling);
    assert!(editor.next_diagnostics(main).is_empty());
}

#[test]
fn a_file_that_was_never_saved_works_too() {
    let mut editor = Editor::new();
    assert!(editor.write("untitled:Untitled-1", SMALL).is_empty());
    assert_eq!(editor.hints("untitled:Untitled-1")[0]["label"], SMALL_THETA);
    let text = "use \"part.disco\";";
    assert!(only_fault(text, &editor.write("untitled:Untitled-1", text)).1.contains("save this file first"));
}

#[test]
fn columns_count_utf16_units_whatever_ends_the_lines() {
    let mut editor = Editor::new();
    for ending in ["\n", "\r\n", "\r"] {
        let text = ["\u{feff}// 🌊", "param θ = 2; /* 🌊🌊 */ operator(u) { θ * nothing }"].join(ending);
        let range = |from, to| json!({"start": {"line": 1, "character": from}, "end": {"line": 1, "character": to}});
        assert_eq!(editor.write(FILE, &text)[0]["range"], range(42, 49));
        let position = json!({"line": 1, "character": 38});
        assert_eq!(editor.ask_at("hover", FILE, position.clone())["range"], range(38, 39));
        assert_eq!(editor.ask_at("definition", FILE, position)["range"], range(6, 7));
        assert_eq!(editor.ask_at("hover", FILE, json!({"line": 0, "character": 45})), Value::Null);
    }
}

#[test]
fn formatting_is_that_of_the_command() {
    let mut editor = Editor::new();
    for ending in ["\n", "\r\n"] {
        let text = "// 🌊\noperator( θ ){\nθ|>conv( fields )/* 🌊 */}\n".replace('\n', ending);
        editor.project.write(FILE, &text);
        editor.project.run("fmt spec.disco").success();
        let want = editor.project.read(FILE);
        editor.write(FILE, &text);
        let edits = editor.format(FILE);
        assert_eq!(edited(&text, edits.as_array().unwrap().iter().exactly_one().unwrap()), want);
        editor.write(FILE, &want);
        assert_eq!(editor.format(FILE), json!([]));
    }
    for untouchable in ["operator( u ) { u |>", &"// too long\n".repeat(30_000)] {
        assert_eq!(editor.write(FILE, untouchable).len(), 1);
        assert!(editor.format(FILE).as_array().is_none_or(Vec::is_empty));
    }
}

#[test]
fn the_conversation_starts_and_ends_as_the_protocol_says() {
    let mut editor = Editor::uninitialized();
    let refusal = |editor: &mut Editor, method| editor.try_ask(method, json!({})).unwrap_err().code;
    assert_eq!(refusal(&mut editor, "textDocument/hover"), -32002);
    editor.ask("initialize", json!({"capabilities": {}}));
    assert_eq!(refusal(&mut editor, "textDocument/rename"), -32601);
    assert_eq!(refusal(&mut editor, "textDocument/hover"), -32602);
    editor.tell("textDocument/didOpen", json!({}));
    assert_eq!(editor.ask_at("hover", "unopened.disco", end_of("")), Value::Null);
    assert_eq!(editor.ask("shutdown", Value::Null), Value::Null);
    assert_eq!(refusal(&mut editor, "textDocument/hover"), -32600);
    editor.tell("exit", Value::Null);
    assert_eq!(editor.leave(), Some(0));

    let mut abrupt = Editor::new();
    abrupt.tell("exit", Value::Null);
    assert_eq!(abrupt.leave(), Some(1));
    assert_eq!(Editor::new().leave(), Some(1));
}
