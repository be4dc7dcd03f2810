//! A spec with everything it uses: its files, and what they define.

use std::collections::HashMap;
use std::sync::Arc;

use super::parse;
use super::syntax::{Block, Global, Item, Name, Section, Span};
use crate::base::diagnostic::{Diagnostic, Diagnostics, SourceFile};
use crate::base::text::suggest;

const MAX_FILES: usize = 256;
const BUILTINS: &str = "std.builtins";
const PRELUDE: &str = "std.layers";
const LIBRARY: [(&str, &str); 5] = [
    (PRELUDE, include_str!("std/layers.disco")),
    ("std.equations", include_str!("std/equations.disco")),
    ("std.spectral", include_str!("std/spectral.disco")),
    ("std.stencils", include_str!("std/stencils.disco")),
    ("std.transformer", include_str!("std/transformer.disco")),
];

macro_rules! shipped {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../operators/", $name, ".disco")))),*] };
}
/// Each is also the module `operators.NAME`.
pub const SHIPPED: [(&str, &str); 16] = shipped![
    "disco", "equation", "flux", "fno", "forced", "geps", "heat", "latent", "lowrank", "mini", "mpp", "physics",
    "poseidon", "quick", "spectral", "unet"
];

/// Finds the file that one file's `use "path"` means. Equal files must get equal names.
pub type Finder<'a> = &'a dyn Fn(&SourceFile, &str) -> Result<SourceFile, String>;

/// Names defined by users' files, and by the library. The first hide the second, but not from the library itself.
#[derive(Debug)]
pub struct Namespace<T>([HashMap<String, T>; 2]);

impl<T> Default for Namespace<T> {
    fn default() -> Self {
        Namespace([HashMap::new(), HashMap::new()])
    }
}

impl<T> Namespace<T> {
    pub fn insert(&mut self, name: &str, in_library: bool, value: T) -> Option<T> {
        self.0[usize::from(in_library)].insert(name.into(), value)
    }

    pub fn get(&self, name: &str, from_library: bool) -> Option<&T> {
        self.0[usize::from(from_library)..].iter().find_map(|names| names.get(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().flat_map(|names| names.keys().map(String::as_str))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flat_map(HashMap::values)
    }
}

#[derive(Debug, Default)]
pub struct Modules {
    /// The spec's own file is the first.
    pub files: Arc<[SourceFile]>,
    pub blocks: Namespace<Block>,
    /// In the order they are evaluated: a file's come after those of the files it uses.
    pub globals: Vec<Global>,
    pub networks: Vec<Block>,
    pub sections: Vec<Section>,
    /// The target of each `use`, and the file that it means.
    pub imports: Vec<(Span, usize)>,
}

impl Modules {
    /// `kept` are library files as a model stored them; they stand in for today's.
    pub fn load(root: SourceFile, finder: Finder, kept: &[SourceFile]) -> Result<Modules, Diagnostics> {
        let (modules, faults) = Modules::load_sound_parts(root, finder, kept);
        if faults.is_empty() { Ok(modules) } else { Err(Diagnostics::new(&modules.files, faults)) }
    }

    /// Whatever parses, with the faults of syntax and names.
    pub fn load_sound_parts(root: SourceFile, finder: Finder, kept: &[SourceFile]) -> (Modules, Vec<Diagnostic>) {
        let mut loader = Loader { files: vec![], modules: Modules::default(), faults: vec![], finder, kept };
        let builtins = SourceFile { is_library: true, ..SourceFile::new(BUILTINS, include_str!("std/builtins.disco")) };
        loader.files = [root, builtins].into_iter().chain(loader.library(PRELUDE)).collect();
        for file in (0..loader.files.len()).rev() {
            loader.read(file);
        }
        let modules = Modules { files: loader.files.into(), ..loader.modules };
        let faults = if loader.faults.is_empty() { super::resolve::check(&modules) } else { loader.faults };
        (modules, faults)
    }

    pub fn in_library(&self, span: Span) -> bool {
        self.files.get(span.file).is_some_and(|file| file.is_library)
    }

    pub fn block(&self, name: &Name) -> Option<&Block> {
        self.blocks.get(&name.text, self.in_library(name.span))
    }

    pub fn network(&self, name: &str) -> Option<&Block> {
        self.networks.iter().find(|network| network.name.text == name)
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name.text == name)
    }

    /// The files that a model must keep. The builtins belong to the compiler.
    pub fn files_to_keep(&self) -> Vec<SourceFile> {
        self.files.iter().filter(|file| !(file.is_library && file.name == BUILTINS)).cloned().collect()
    }

    /// The library module that defines a block of this name.
    pub fn module_defining(name: &str) -> Option<&'static str> {
        LIBRARY.iter().find(|(_, text)| text.contains(&format!("\nblock {name}("))).map(|(module, _)| *module)
    }
}

pub fn built_in() -> impl Iterator<Item = (String, &'static str)> {
    let shipped = SHIPPED.map(|(name, text)| (format!("operators.{name}"), text));
    LIBRARY.map(|(name, text)| (name.into(), text)).into_iter().chain(shipped)
}

struct Loader<'a> {
    files: Vec<SourceFile>,
    modules: Modules,
    faults: Vec<Diagnostic>,
    finder: Finder<'a>,
    kept: &'a [SourceFile],
}

impl Loader<'_> {
    fn library(&self, name: &str) -> Option<SourceFile> {
        let kept = self.kept.iter().find(|file| file.is_library && file.name == name).cloned();
        let built_in = built_in().find(|(module, _)| *module == name);
        kept.or(built_in.map(|(_, text)| SourceFile { is_library: true, ..SourceFile::new(name, text) }))
    }

    fn read(&mut self, file: usize) {
        let in_library = self.files[file].is_library;
        let mut items = parse::items(file, &self.files[file].text, &mut self.faults);
        items.sort_by_key(|item| !matches!(item, Item::Import { .. }));
        for item in items {
            match item {
                Item::Import { target, is_path } => self.import(file, &target, is_path),
                Item::Global(global) => self.modules.globals.push(global),
                Item::Block(block) => {
                    let (name, span) = (block.name.text.clone(), block.name.span);
                    if block.body.is_none() && !in_library {
                        self.faults.push(Diagnostic::new(span, "only the compiler has builtins", "write a `block`"));
                    } else if let Some(first) = self.modules.blocks.insert(&name, in_library, block) {
                        self.faults.push(defined_twice(&self.files, &first.name, span));
                    }
                }
                // A used file may be a whole spec; its networks and settings stay behind.
                Item::Network(network) => self.modules.networks.extend((file == 0).then_some(network)),
                Item::Section(section) => self.modules.sections.extend((file == 0).then_some(section)),
            }
        }
    }

    fn import(&mut self, from: usize, target: &Name, is_path: bool) {
        let found = match is_path {
            _ if self.files.len() >= MAX_FILES => Err(format!("a spec may use {MAX_FILES} files at most")),
            true => (self.finder)(&self.files[from], &target.text),
            false => self
                .library(&target.text)
                .ok_or_else(|| suggest(&target.text, built_in().collect::<Vec<_>>().iter().map(|(name, _)| &**name))),
        };
        match found {
            Err(hint) => self.faults.push(Diagnostic::new(target.span, format!("cannot use `{}`", target.text), hint)),
            Ok(file) => {
                if is_path {
                    self.files[from].uses.insert(target.text.clone(), file.name.clone());
                }
                let is_same = |known: &SourceFile| known.is_library == file.is_library && known.name == file.name;
                let known = self.files.iter().position(is_same);
                self.modules.imports.push((target.span, known.unwrap_or(self.files.len())));
                if known.is_none() {
                    self.files.push(file);
                    self.read(self.files.len() - 1);
                }
            }
        }
    }
}

pub fn defined_twice(files: &[SourceFile], first: &Name, second: Span) -> Diagnostic {
    let file = &files[first.span.file];
    let (line, _) = file.line_and_column(first.span.start);
    let hint = format!("it is also at {}:{line}; rename or remove one", file.name);
    Diagnostic::new(second, format!("`{}` is defined twice", first.text), hint)
}
