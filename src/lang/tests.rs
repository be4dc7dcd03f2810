use itertools::Itertools;
use proptest::prelude::*;

use crate::graph::weights::Depends;
use crate::testing::{domain, seeded, spec};
use crate::{Error, Spec};

fn fault<T>(result: crate::Result<T>) -> String {
    result.err().expect("this should fail").to_string()
}

/// The value of a formula, through the width of a layer.
fn value(formula: &str) -> usize {
    let text = format!("operator(u) {{ mean(weight({formula}), channel) * u }}");
    spec(&text).operator(&domain(&[4, 6], 3, "pw")).unwrap().layout.len()
}

fn slices(text: &str) -> Vec<(String, Depends)> {
    let layout = spec(text).operator(&domain(&[8, 8], 2, "w")).unwrap().layout;
    layout.0.into_iter().map(|slice| (slice.name, slice.depends)).collect()
}

/// Adding a file to tests/errors adds a test.
#[test]
fn diagnostics() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/errors")).unwrap();
    for path in files.map(|entry| entry.unwrap().path()) {
        let (name, text) = (path.file_stem().unwrap().to_string_lossy(), std::fs::read_to_string(&path).unwrap());
        let built =
            Spec::parse(&format!("{name}.disco"), &text).and_then(|spec| spec.networks(&domain(&[32, 32], 2, "w")));
        insta::assert_snapshot!(&*name, fault(built));
    }
}

#[test]
fn a_grid_that_does_not_fit_gets_grids_and_depths_that_do() {
    let paper = Spec::shipped("disco").unwrap();
    let faults = [domain(&[100, 64], 2, "w"), domain(&[16, 16], 2, "w"), domain(&[8], 1, "p")]
        .map(|domain| fault(paper.operator(&domain)));
    let for_the_hypernetwork = fault(paper.set("depth", 2).unwrap().networks(&domain(&[40, 32], 2, "p")));
    insta::assert_snapshot!(faults.join("\n\n") + "\n\n" + &for_the_hypernetwork);
}

#[test]
fn a_spec_may_give_newer_words_its_own_meanings() {
    let own = spec(
        "use operators.quick; param pace = 2; let masked = 3; let detail = 1; let rkc = 1;
        block start(x) { 2 * x } block symbol(x) { x } block band(x) { x } block inputs(x) { x } block term(x) { x }
        operator(u) { u |> terms |> start |> symbol |> band |> inputs |> term |> linear(pace * masked * detail * rkc) |> to_fields }",
    );
    assert_eq!(own.operator(&domain(&[8], 1, "p")).unwrap().layout.len(), 3 * 6 + 6 + 6 * 7 + 1);
}

#[test]
fn a_spec_may_have_its_own_rolls_windows_and_lead_times() {
    let own = spec(
        "use std.transformer; param lead_time = 2; param window_offsets = 3; let max_lead = 1;
        block roll(x) { x } block rearrange(x) { x } block attend_windows(x) { x } block swin_attention(x) { x }
        operator(u) { u |> roll |> rearrange |> attend_windows |> swin_attention |> linear(lead_time * window_offsets) |> linear(max_lead) }",
    );
    assert_eq!(own.operator(&domain(&[8], 1, "p")).unwrap().layout.len(), 6 + 6 + 6 + 1);
}

#[test]
fn bad_settings() {
    let paper = Spec::shipped("disco").unwrap();
    let settings = [
        ("widht", "4"),
        ("size", "4"),
        ("width", "8,12"),
        ("width", "wide"),
        ("width", "true"),
        ("width", "6"),
        ("context", "0"),
    ];
    let build =
        |(name, value)| fault(paper.set(name, value).and_then(|spec| spec.networks(&domain(&[32, 32], 2, "w"))));
    insta::assert_snapshot!(settings.map(build).join("\n\n"));
}

#[test]
fn arithmetic() {
    let cases = [
        ("2 + 3 * 4 - 1", 13),
        ("-2 ^ 2 + 2 ^ 3 ^ 2", 508),
        ("7 / 2 * 2", 7),
        ("floor(7 / 2) + ceil(7 / 2) + -7 % 3", 9),
        ("1_000 * 1e-2 + .5 * 2.", 11),
        ("max(2, min(9, sqrt(16)))", 4),
        ("fields * 100 + rank * 10 + grid[1]", 326),
        ("if periodic[0] && !periodic[1] && (walls || 1 / 0 > 1) { 1 } else { 2 }", 1),
        ("if rank == 1 { 1 } else if wrap != zero { 2 } else { 3 }", 2),
        ("sum(for i in 1..5 { i * i }) + mean([1, 3])", 32),
        ("size(u, space) + size(u, space[2]) + channels(concat(u, u))", 31),
        ("1 |> repeat i in 0..4 { max(i) |> if i == 3 { exp |> floor } }", 20),
    ];
    for (formula, want) in cases {
        assert_eq!(value(formula), want, "{formula}");
    }
}

#[test]
fn parameters_follow_what_is_set() {
    let spec = spec("param a = 2; param b = 3 * a; let c = b + 1; operator(u) { mean(weight(c), channel) * u }");
    let theta = |spec: Spec| spec.operator(&domain(&[4], 1, "p")).unwrap().layout.len();
    assert_eq!(theta(spec.set("a", 5).unwrap()), 16);
    assert_eq!(theta(spec.set("a", 5).unwrap().set("b", " 1 ").unwrap()), 2);
    assert_eq!(theta(spec), 7);
}

#[test]
fn names_come_from_labels_and_never_collide() {
    let text = "block pair(x) { x |> conv(2) |> conv(2, bias: true) as last }
                operator(u) { u |> conv(2) as conv_2 |> conv(2) |> conv(2) |> repeat i in 0..2 { pair as level[i] } |> pair }";
    let want = "conv_2 conv conv_3 level0.conv level0.last level0.last.bias level1.conv level1.last level1.last.bias conv_4 last last.bias";
    assert_eq!(slices(text).iter().map(|(name, _)| name).join(" "), want);
}

#[test]
fn sharing_follows_what_a_shape_depends_on() {
    // The widths equal the number of fields and the rank here, by coincidence.
    let text = "operator(u) {
        u |> linear(2) |> conv(2, kernel: 1) |> conv(2) |> linear(rank, bias: false) |> linear(2, bias: false)
          |> boundary_mask |> linear(2, bias: false) |> if rank == 2 { linear(2, bias: false) } |> linear(fields, bias: false)
    }";
    use Depends::*;
    assert_eq!(
        slices(text).into_iter().map(|(_, depends)| depends).collect_vec(),
        [System, Nothing, Nothing, Rank, Rank, Rank, System, Rank, System]
    );
}

#[test]
fn a_users_block_hides_the_librarys_but_not_from_the_library() {
    let text = "block affine(x) { conv(x, fields) as mine } operator(u) { u |> affine |> group_norm(1, gain: true) }";
    assert_eq!(slices(text).iter().map(|(name, _)| name).join(" "), "mine gain");
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let clean = "param w = 4;\n// Température, à côté\noperator(u) {\n    u |> conv(w, kernel: 3) |> conv(fields)\n}\nsolver { method: rk4 }";
    let utf16 = [0xff, 0xfe].into_iter().chain(clean.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    let texts = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(' ', "\t"),
        clean.replace(' ', "\u{a0}"),
        clean.replace("3)", "3,)").replace("rk4", "rk4,").replace("(u)", "(u,)"),
        clean.replace("//", "#").replace("|> conv(f", "/* { */ |> conv(f"),
        format!("\u{feff}{clean}\n\n"),
    ];
    let latin1 = clean.chars().map(|c| c as u8).collect();
    let folder = tempfile::tempdir().unwrap();
    for (index, bytes) in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]).enumerate() {
        std::fs::write(folder.path().join("a.disco"), bytes).unwrap();
        let operator = Spec::load(folder.path().join("a.disco")).unwrap().operator(&domain(&[8], 1, "p")).unwrap();
        assert_eq!((operator.layout.len(), operator.settings.solver.method.name), (24, "rk4"), "variant {index}");
    }
}

#[test]
fn used_files_are_found_beside_their_user_and_travel_with_the_spec() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("parts")).unwrap();
    let files = [
        ("main.disco", "use \"parts/a.disco\"; use \"parts/b.disco\"; operator(u) { u |> a |> conv(fields, 1) }"),
        ("parts/a.disco", "use \"b.disco\"; use \"../main.disco\"; block a(x) { conv(x, n, 1) } operator(u) { u }"),
        ("parts/b.disco", "param n = 3;"),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let stored = Spec::load(folder.path().join("main.disco")).unwrap().set("n", 5).unwrap().to_stored();
    drop(folder);
    assert_eq!(Spec::from_stored(&stored).unwrap().operator(&domain(&[8], 1, "p")).unwrap().layout.len(), 10);
}

#[test]
fn extreme_specs_are_refused_without_overflowing_the_stack() {
    let doubling = (0..80).map(|i| format!("let l{} = [l{i}, l{i}];", i + 1)).join("");
    let bodies = [
        ("(".repeat(50_000), "nested more than"),
        ("-".repeat(50_000) + "u", "terms and operators"),
        ("u + ".repeat(50_000) + "u", "terms and operators"),
        ("2 ^ ".repeat(290) + "2", "no finite result"),
        ("u".to_owned() + &"|> gelu".repeat(31_000), "operations"),
        ("u |> repeat 9000 { repeat 9000 { if true { max(0) } } }".into(), "operations"),
        ("u |> repeat 100 { tile(1000) }".into(), "too large"),
        ("u |> repeat 100 { conv_transpose(1) }".into(), "too large"),
        (format!("let l0 = 1; {doubling} conv(u, 1, weights: l80)"), "has not ended"),
        ("u * 99999999999999999999".into(), "too large"),
        ("u /* ".into(), "never closed"),
        ("u ".repeat(200_000), "too long"),
    ];
    for (body, want) in bodies {
        let built = Spec::parse("x", &format!("operator(u) {{ {body} }}"))
            .and_then(|spec| spec.operator(&domain(&[8], 1, "p")));
        let message = fault(built);
        assert!(message.contains(want), "{:.40}: {message:.300}", body);
    }
}

#[test]
fn the_longest_formula_and_deepest_nesting_allowed_work() {
    let text = format!("operator(u) {{ {}u{}{} }}", "gelu(".repeat(46), " + u".repeat(270), ")".repeat(46));
    spec(&text).operator(&domain(&[8], 1, "p")).unwrap().network.lower(None).unwrap();
}

#[test]
fn check_passes_a_spec_that_suits_some_domain() {
    for text in [
        "operator(u) { conv(u, 3) }",
        "operator(u) { u |> conv(4, [3], 5) |> conv_transpose(fields, 5) }",
        "block a(x) { x }",
    ] {
        spec(text).check().unwrap();
    }
    assert!(fault(spec("operator(u) { u |> conv(6) |> group_norm(4) }").check()).contains("4 groups do not divide 6"));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_damaged_spec_gives_a_diagnostic_or_a_graph(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6usize, "[-+*/^%(){}\\[\\],;:.|>=!0-9é \n]{0,2}|u|x|0|space|time|fields"), 1..3),
    ) {
        let code = include_str!("../../operators/disco.disco").lines().map(|line| line.split("//").next().unwrap()).join("\n");
        let mut text = code.replace("= 12;", "= 1;").chars().collect_vec();
        for (at, removed, inserted) in edits {
            let at = at.index(text.len() - removed);
            text.splice(at..at + removed, inserted.chars());
        }
        if let Err(fault) = Spec::parse("x", &String::from_iter(text)).and_then(|spec| spec.networks(&domain(&[32], 1, "w"))) {
            prop_assert!(matches!(fault, Error::Spec(_)));
            prop_assert!(fault.to_string().contains('^') && fault.to_string().contains("hint: "), "{fault}");
        }
    }
}
