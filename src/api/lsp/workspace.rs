//! The files that are open in the editor, and what is left to do for each.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gen_lsp_types::Uri;
use serde_json::Value;

use super::findings::Findings;
use super::paths::{path_of, real};
use super::problems::Problems;

#[derive(Default)]
pub struct Workspace {
    /// What paths in the settings start from.
    pub root: PathBuf,
    pub documents: HashMap<Uri, Document>,
    /// The flags for files that name no shape themselves.
    pub shape: String,
    pub problems: Problems,
}

pub struct Document {
    pub version: i32,
    /// As the editor has it, whatever the disk holds.
    pub text: String,
    /// None for a file that has no place on the disk yet.
    pub path: Option<PathBuf>,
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

impl Document {
    fn is_provisional(&self) -> bool {
        self.findings.as_ref().is_some_and(|findings| findings.analysis.is_provisional())
    }
}

impl Workspace {
    /// Editors differ in whether they put a server's settings under its name. Some send none, as a mere signal.
    pub fn configure(&mut self, settings: &Value) {
        self.shape = match settings.get("discoc").unwrap_or(settings).get("shape") {
            None => return,
            Some(Value::Null) => String::new(),
            Some(Value::String(flags)) => flags.clone(),
            Some(other) => other.to_string(),
        };
        self.read_disk_again();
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
        let findings = Findings::new(self, document);
        if let Some(document) = self.documents.get_mut(uri) {
            document.findings = Some(findings);
            document.progress = Progress::Analysed;
        }
    }

    pub fn open_at(&self, real_path: &Path) -> Option<(&Uri, &Document)> {
        self.documents.iter().find(|(_, document)| document.real_path.as_deref() == Some(real_path))
    }
}
