//! A model's file: safetensors, with all but the weights as JSON in its metadata. docs/models.md has the format.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Model, System};
use crate::lang::{Spec, StoredSpec};
use crate::tensors::{self, Notes, Reader};
use crate::{Error, Result};

const VERSION: u32 = 1;
const KEY: &str = "discoc.model";

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Description {
    version: u32,
    spec: StoredSpec,
    systems: Vec<System>,
}

impl Model {
    pub fn save(&self, path: &Path) -> Result<()> {
        let description = Description { version: VERSION, spec: self.spec.to_stored(), systems: self.systems.clone() };
        let text = serde_json::to_string(&description).map_err(|fault| Error::file(path, fault))?;
        let weights = self.weights.iter().map(|(key, tensor)| (key.as_str(), tensor));
        tensors::write(path, weights, Some(Notes::from([(KEY.into(), text)])))
    }

    pub fn load(path: &Path) -> Result<Model> {
        let mut reader = Reader::open(path, "a discoc model (for a PyTorch checkpoint, run `discoc import` first)")?;
        let text = reader.note(KEY).ok_or_else(|| Error::file(path, "this safetensors file is not a discoc model"))?;
        let damaged = |fault| Error::file(path, format!("the model's description is damaged: {fault}"));
        let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
        if version > VERSION {
            return Err(Error::file(
                path,
                format!("the model has format {version}, and this discoc reads up to {VERSION}: upgrade discoc"),
            ));
        }
        let Description { spec, systems, .. } = serde_json::from_str(text).map_err(damaged)?;
        let mut model = Model::untrained(Spec::from_stored(&spec)?, systems);
        for key in reader.names() {
            model.weights.extend(reader.tensor(&key)?.map(|tensor| (key, tensor)));
        }
        Ok(model)
    }
}
