//! The files that are open in the editor, each with its analysis.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gen_lsp_types::Uri;
use serde_json::Value;
use url::Url;

use super::problems::Problems;
use crate::base::diagnostic::{Diagnostic, SourceFile, Span};
use crate::base::files::{self, MAX_TEXT_BYTES};
use crate::lang::analysis::{Analysis, Problem, START, shape_comment};
use crate::{Error, Result};

#[derive(Default)]
pub struct Workspace {
    /// What paths in the settings start from.
    pub root: PathBuf,
    pub documents: HashMap<Uri, Document>,
    /// The flags for files that name no shape themselves.
    shape: String,
    problems: Problems,
}

pub struct Document {
    pub version: i32,
    /// As the editor has it, whatever the disk holds.
    pub text: String,
    /// None for a file that has no place on the disk yet.
    path: Option<PathBuf>,
    /// The path without links, by which the files that use it know it.
    pub real_path: Option<PathBuf>,
    pub findings: Option<Findings>,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Changed,
    Analysed,
    Reported,
}

pub struct Findings {
    pub analysis: Analysis,
    /// Where faults of the shape are shown.
    pub shape_place: Span,
    /// Faults of the shape, or of the file as a whole.
    pub other_faults: Vec<Diagnostic>,
    /// The real path of each file that a `use` asked for, whether or not it is there.
    used: Vec<PathBuf>,
}

impl Document {
    fn is_provisional(&self) -> bool {
        self.findings.as_ref().is_some_and(|findings| findings.analysis.is_provisional())
    }
}

impl Workspace {
    /// Editors differ in whether they put a server's settings under its name. Some send none, as a mere signal.
    pub fn configure(&mut self, settings: &Value) {
        if let Some(shape) = settings.get("discoc").unwrap_or(settings).get("shape") {
            self.shape = shape
                .as_str()
                .map_or_else(|| if shape.is_null() { String::new() } else { shape.to_string() }, String::from);
            self.read_disk_again();
        }
    }

    /// Opens or changes a file, and says whether other open ones use it.
    pub fn edit(&mut self, uri: Uri, version: i32, text: String) -> bool {
        let path = path_of(&uri.0);
        let real_path = path.as_deref().map(real);
        let is_used = self.change_users_of(real_path.as_ref());
        let findings = self.documents.remove(&uri).and_then(|earlier| earlier.findings);
        self.documents.insert(uri, Document { version, text, path, real_path, findings, progress: Progress::Changed });
        is_used
    }

    /// Says whether other open files use it.
    pub fn close(&mut self, uri: &Uri) -> bool {
        self.documents.remove(uri).is_some_and(|closed| self.change_users_of(closed.real_path.as_ref()))
    }

    pub fn read_disk_again(&mut self) {
        self.problems.forget();
        self.documents.values_mut().for_each(|document| document.progress = Progress::Changed);
    }

    fn change_users_of(&mut self, path: Option<&PathBuf>) -> bool {
        let mut is_used = false;
        for document in self.documents.values_mut() {
            if document.findings.as_ref().zip(path).is_some_and(|(findings, path)| findings.used.contains(path)) {
                document.progress = Progress::Changed;
                is_used = true;
            }
        }
        is_used
    }

    pub fn has_work(&self) -> bool {
        self.documents.values().any(|document| document.progress != Progress::Reported || document.is_provisional())
    }

    /// A file whose faults the editor has yet to hear.
    pub fn unreported(&self) -> Option<Uri> {
        self.documents.iter().find(|(_, document)| document.progress != Progress::Reported).map(|(uri, _)| uri.clone())
    }

    /// Takes one step for one file whose findings are provisional, and says whether they changed.
    pub fn refine(&mut self) -> bool {
        let Some(document) = self.documents.values_mut().find(|document| document.is_provisional()) else {
            return false;
        };
        let has_changed = document.findings.as_mut().is_some_and(|findings| findings.analysis.refine());
        if has_changed {
            document.progress = Progress::Analysed;
        }
        has_changed
    }

    pub fn mark_reported(&mut self, uri: &Uri) {
        if let Some(document) = self.documents.get_mut(uri) {
            document.progress = Progress::Reported;
        }
    }

    /// Brings a file's findings up to date.
    pub fn analyse(&mut self, uri: &Uri) {
        let Some(document) = self.documents.get(uri).filter(|document| document.progress == Progress::Changed) else {
            return;
        };
        let findings = self.findings(document);
        if let Some(document) = self.documents.get_mut(uri) {
            document.findings = Some(findings);
            document.progress = Progress::Analysed;
        }
    }

    fn findings(&self, document: &Document) -> Findings {
        let mut other_faults = vec![];
        let path = document.path.as_deref().unwrap_or(Path::new("this file"));
        let file = source(path, &document.text).unwrap_or_else(|fault| {
            other_faults.push(Diagnostic::new(START, fault.to_string(), "move parts to other files, and `use` them"));
            SourceFile::new(path.to_string_lossy(), "")
        });

        let (shape_place, flags, folder, origin) = match shape_comment(&file.text) {
            Some((span, flags)) => (span, flags, document.path.as_deref().and_then(Path::parent), "this shape"),
            None => (START, &*self.shape, None, "the editor's setting `discoc.shape`"),
        };
        let misfit = |cause: String| {
            let hint = "write flags as for `discoc check`, such as `--grid 128x128 --fields 2 --boundary wall`";
            Diagnostic::new(shape_place, format!("{origin} cannot be used: {cause}"), hint)
        };
        let problem = self.problems.named_by(flags, folder.unwrap_or(&self.root)).unwrap_or_else(|cause| {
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
            // A file may use the one that uses it, which must then keep its name.
            if document.real_path.as_ref() == Some(&found) { source(path, &document.text) } else { self.read(&found) }
                .map_err(|fault| fault.to_string())
        };
        let earlier = document.findings.as_ref().map(|findings| &findings.analysis);
        let analysis = Analysis::new(file, &find, &problem, earlier);
        // The setting is for all files, and not all have the same parameters.
        other_faults.extend(analysis.refusals.iter().filter(|_| shape_place != START).cloned().map(misfit));
        Findings { analysis, shape_place, other_faults, used: used.into_inner() }
    }

    /// As the editor has it if it is open, and else from the disk.
    fn read(&self, real_path: &Path) -> Result<SourceFile> {
        match self.open_at(real_path) {
            Some((_, open)) => source(real_path, &open.text),
            // Reading a pipe could wait for ever.
            None if real_path.exists() && !real_path.is_file() => Err(Error::file(real_path, "this is not a file")),
            None => source(real_path, &files::read_text(real_path, "a spec")?),
        }
    }

    pub fn open_at(&self, real_path: &Path) -> Option<(&Uri, &Document)> {
        self.documents.iter().find(|(_, document)| document.real_path.as_deref() == Some(real_path))
    }
}

fn source(path: &Path, text: &str) -> Result<SourceFile> {
    if text.len() as u64 > MAX_TEXT_BYTES {
        return Err(files::too_long(path, "a spec"));
    }
    Ok(SourceFile::new(path.to_string_lossy(), text))
}

pub fn path_of(uri: &str) -> Option<PathBuf> {
    Url::parse(uri).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

/// Without links or `..`. The file itself need not have been saved yet.
fn real(path: &Path) -> PathBuf {
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.into())
}
