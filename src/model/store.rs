//! A model's file: safetensors, with all but the weights as JSON in its metadata. docs/stored.md has the format.

use std::io::{Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::adaptation::DICTIONARY;
use super::frozen::{CONSTANTS, MASK, SPREAD, THETA};
use super::{Frozen, History, Model, Part, System};
use crate::base::files::Context;
use crate::base::outputs::Guard;
use crate::base::tensors::{self, Borrowed, Notes, Reader};
use crate::lang::{Spec, StoredSpec};
use crate::{Error, Result};

const VERSION: u32 = 2;
const KEY: &str = "discoc.model";
/// In its place, so that a discoc which knows no operators does not take one for a model.
const OPERATOR_KEY: &str = "discoc.operator";

/// The models in a run's folder.
pub const BEST: &str = "best.safetensors";
pub const LATEST: &str = "latest.safetensors";

/// What the model in the binary is called. `make pretrained` rebuilds it.
pub const PRETRAINED: &str = "pretrained";
const PRETRAINED_BYTES: &[u8] = include_bytes!("../../models/pretrained.safetensors");

#[derive(Serialize, Deserialize)]
struct Description {
    version: u32,
    spec: StoredSpec,
    systems: Vec<System>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    training: Option<History>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    found: Option<Frozen>,
    /// See [`Model::checksum`]. Format 1 has none.
    #[serde(default)]
    checksum: Option<u32>,
}

impl Model {
    pub fn save(&self, path: &Path, guard: Guard) -> Result<()> {
        self.save_with(path, guard, [], Notes::new())
    }

    /// Other tensors may share the file, if their names start with no network's.
    pub fn save_with<'a>(
        &'a self,
        path: &Path,
        guard: Guard,
        others: impl IntoIterator<Item = (&'a str, Borrowed<'a>)>,
        mut notes: Notes,
    ) -> Result<()> {
        notes.extend([self.note(path)?]);
        tensors::write(path, guard, self.tensors().chain(others), notes)
    }

    /// What `save` would write to `path`.
    pub fn to_bytes(&self, path: &Path) -> Result<Vec<u8>> {
        Ok(tensors::encode(path, self.tensors(), [self.note(path)?].into())?.concat())
    }

    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Model> {
        Model::read(Reader::new(path, Cursor::new(bytes), "a model")?, path)
    }

    fn tensors(&self) -> impl Iterator<Item = (&str, Borrowed<'_>)> {
        self.weights.iter().map(|(key, tensor)| (key.as_str(), tensor.borrowed()))
    }

    /// Its description, and the key for that.
    fn note(&self, path: &Path) -> Result<(String, String)> {
        let systems = self.systems.clone();
        let training = self.history.clone();
        let description = Description {
            version: VERSION,
            spec: self.spec.to_stored(),
            systems,
            training,
            found: self.frozen.clone(),
            checksum: Some(self.checksum()),
        };
        let key = if self.frozen.is_some() { OPERATOR_KEY } else { KEY };
        Ok((key.into(), serde_json::to_string(&description).at(path)?))
    }

    pub fn is_operator(path: &Path) -> bool {
        path.is_file() && Reader::open(path, "").is_ok_and(|reader| reader.has_note(OPERATOR_KEY))
    }

    /// The files that [`Model::load`] may read.
    pub fn files(path: &Path) -> Vec<PathBuf> {
        if path.is_dir() { [BEST, LATEST].map(|name| path.join(name)).into() } else { vec![path.into()] }
    }

    /// A file or a run of that name comes first.
    fn is_pretrained(path: &Path) -> bool {
        path == Path::new(PRETRAINED) && !Model::files(path).iter().any(|file| file.is_file())
    }

    /// Reads a model's file, the best model in a run's folder, or the pretrained model.
    pub fn load(path: &Path) -> Result<Model> {
        if Model::is_pretrained(path) {
            return Model::from_bytes(path, PRETRAINED_BYTES);
        } else if path.is_dir() {
            let found = Model::files(path).into_iter().find(|file| file.is_file());
            return Model::load(&found.ok_or_else(|| Error::file(path, "this folder holds no trained model"))?);
        }
        Model::read(Reader::open(path, "a discoc model (for a PyTorch checkpoint, run `discoc import` first)")?, path)
    }

    fn read(mut reader: Reader<impl Read + Seek>, path: &Path) -> Result<Model> {
        let (key, noun) = if reader.has_note(OPERATOR_KEY) { (OPERATOR_KEY, "operator") } else { (KEY, "model") };
        let Description { spec, systems, training, found, checksum, .. } = reader.versioned(key, noun, VERSION)?;
        let spec = Spec::from_stored(&spec).map(|spec| if found.is_some() { spec.frozen() } else { spec })?;
        let mut model = Model { history: training, frozen: found, ..Model::untrained(spec, systems) };
        let owners = Part::ALL.iter().map(|part| part.name()).chain([THETA, CONSTANTS, MASK, SPREAD, DICTIONARY]);
        let is_weight = |key: &String| owners.clone().any(|owner| key.split('.').next() == Some(owner));
        for key in reader.names().into_iter().filter(is_weight) {
            model.weights.extend(reader.tensor(&key)?.map(|tensor| (key, tensor)));
        }
        if checksum.is_some_and(|stored| stored != model.checksum()) {
            let hint = "Copy the file again or, if you changed them yourself, remove `checksum` from its description";
            return Err(Error::file(path, format!("the {noun}'s weights are damaged: they fail its checksum. {hint}")));
        }
        Ok(model)
    }
}
