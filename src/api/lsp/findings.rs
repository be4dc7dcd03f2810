//! Analyses an open file, for the shape that applies to it and with the files that it uses.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use super::paths::real;
use super::workspace::{Document, Workspace};
use crate::base::diagnostic::{Diagnostic, SourceFile, Span};
use crate::base::files::{self, MAX_TEXT_BYTES};
use crate::lang::analysis::{Analysis, Problem, shape_comment};
use crate::{Error, Result};

const START: Span = Span { file: 0, start: 0, end: 0 };

pub struct Findings {
    pub analysis: Analysis,
    /// Where faults of the shape are shown.
    pub shape_place: Span,
    /// Faults of the shape, or of the file as a whole.
    pub other_faults: Vec<Diagnostic>,
    /// The real path of each file that a `use` asked for, whether or not it is there.
    pub used: Vec<PathBuf>,
}

impl Findings {
    pub fn new(workspace: &Workspace, document: &Document) -> Findings {
        let mut other_faults = vec![];
        let path = document.path.as_deref().unwrap_or(Path::new("this file"));
        let file = source(path, &document.text).unwrap_or_else(|fault| {
            other_faults.push(Diagnostic::new(START, fault.to_string(), "move parts to other files, and `use` them"));
            SourceFile::new(path.to_string_lossy(), "")
        });

        let comment = shape_comment(&file.text);
        let has_comment = comment.is_some();
        let (shape_place, flags) = comment.unwrap_or((START, &workspace.shape));
        let folder = document.path.as_deref().and_then(Path::parent).filter(|_| has_comment).unwrap_or(&workspace.root);
        let misfit = |cause: String| {
            let origin = if has_comment { "this shape" } else { "the editor's setting `discoc.shape`" };
            let hint = "write flags as for `discoc check`, such as `--grid 128x128 --fields 2 --boundary wall`";
            Diagnostic::new(shape_place, format!("{origin} cannot be used: {cause}"), hint)
        };
        let problem = workspace.problems.named_by(flags, folder).unwrap_or_else(|cause| {
            other_faults.push(misfit(cause));
            Problem::default()
        });

        let used = RefCell::new(vec![]);
        let find = |from: &SourceFile, target: &str| {
            if document.path.is_none() {
                return Err("save this file first, since the path starts from its folder".into());
            }
            let found = real(&from.path_of(target));
            used.borrow_mut().push(found.clone());
            // A used file may use this one in turn, which must then keep its name.
            let is_this_one = document.real_path.as_ref() == Some(&found);
            let file = if is_this_one { source(path, &document.text) } else { read(workspace, &found) };
            file.map_err(|fault| fault.to_string())
        };
        let earlier = document.findings.as_ref().map(|findings| &findings.analysis);
        let analysis = Analysis::new(file, &find, &problem, earlier);
        // The setting is for all files, and not all have the same parameters.
        if has_comment {
            other_faults.extend(analysis.refusals.iter().cloned().map(misfit));
        }
        Findings { analysis, shape_place, other_faults, used: used.into_inner() }
    }
}

/// As the editor has it if it is open, and else from the disk.
fn read(workspace: &Workspace, real_path: &Path) -> Result<SourceFile> {
    match workspace.open_at(real_path) {
        Some((_, open)) => source(real_path, &open.text),
        // Reading a pipe could wait for ever.
        None if real_path.exists() && !real_path.is_file() => Err(Error::file(real_path, "this is not a file")),
        None => source(real_path, &files::read_text(real_path, "a spec")?),
    }
}

fn source(path: &Path, text: &str) -> Result<SourceFile> {
    if text.len() as u64 > MAX_TEXT_BYTES {
        return Err(files::too_long(path, "a spec"));
    }
    Ok(SourceFile::new(path.to_string_lossy(), text))
}
