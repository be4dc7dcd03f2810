//! Runs docs/tutorial.md: writes each spec to the file that its first line names, and runs each command.

mod common;

use common::{Project, json};

#[test]
fn the_tutorial_works_and_says_what_happens() {
    let (project, page) = (Project::new(), include_str!("../docs/tutorial.md"));
    let (mut errors, mut still) = (vec![], 0.0);
    for (language, text) in page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
        if language == "disco" {
            let name = text.split_whitespace().nth(1).unwrap();
            project.write(name, text);
            project.run(&format!("fmt --check {name}")).success();
        }
        for words in text.lines().filter(|_| language == "sh").map(|line| line.strip_prefix("discoc ").unwrap()) {
            let printed = json(project.run(&format!("{words} --json")).success());
            if words.starts_with("eval") {
                errors.push(printed["nrmse"]["1"].as_f64().unwrap());
                still = printed["persistence"]["1"].as_f64().unwrap();
            }
            if words.starts_with("compile paper") {
                assert_eq!(printed["theta"], 158_408);
            }
        }
    }
    let [guessed, learned, discovered, network] = errors[..] else { panic!("{errors:?}") };
    assert!(
        learned < guessed && guessed < still && discovered < learned / 3.0 && network < still / 2.0,
        "{errors:?} {still}"
    );
}
