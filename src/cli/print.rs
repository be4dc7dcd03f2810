//! Messages and tables.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use annotate_snippets::Renderer;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

use crate::Error;
use crate::solver::Steps;

/// Writes a line to standard error. If that is closed, there is nobody to tell.
pub fn aside(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

static IS_SILENT: AtomicBool = AtomicBool::new(false);

/// For a process whose notices another one gives too.
pub fn silence_notices() {
    IS_SILENT.store(true, Ordering::Relaxed);
}

pub fn notice(message: impl Display) {
    if !IS_SILENT.load(Ordering::Relaxed) {
        aside(format!("note: {message}"));
    }
}

/// The first few of what may be one for each of thousands of files.
pub fn notices(messages: &[String]) {
    const SHOWN: usize = 12;
    messages.iter().take(SHOWN).for_each(notice);
    if messages.len() > SHOWN {
        notice(format!("and {} more, which `discoc inspect --json` lists", messages.len() - SHOWN));
    }
}

pub fn is_terminal() -> bool {
    std::io::stderr().is_terminal()
}

pub fn error(fault: &Error) {
    let in_colour = is_terminal() && std::env::var_os("NO_COLOR").is_none();
    match fault {
        Error::Spec(faults) => aside(faults.render(&if in_colour { Renderer::styled() } else { Renderer::plain() })),
        _ => aside(format!("error: {fault}")),
    }
}

/// A bar that shows only on a terminal.
pub fn progress(len: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:24} {percent:>3}% {msg} {eta} left").unwrap_or(ProgressStyle::default_bar());
    ProgressBar::new(len as u64).with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

/// Aligned columns. A title that starts with `>` aligns its column to the right.
pub fn table(titles: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let heading = titles.iter().map(|title| title.as_ref().trim_start_matches('>').to_owned()).collect_vec();
    let rows = [heading].into_iter().chain(rows).collect_vec();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200);
    let widths = (0..titles.len()).map(width).collect_vec();
    let line = |row: &Vec<String>| {
        let mut cells =
            itertools::izip!(row, titles, &widths).map(|(cell, title, &width)| match title.as_ref().starts_with('>') {
                true => format!("{cell:>width$}"),
                false => format!("{cell:width$}"),
            });
        format!("  {}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn steps(steps: Steps) -> String {
    format!(
        "solver steps: {} taken, {} rejected, {} forced through above tolerance\n",
        steps.taken, steps.rejected, steps.forced
    )
}
