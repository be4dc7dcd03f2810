//! A sweep as a TOML file. docs/sweeps.md has the format.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;
use toml::{Table, Value};

use super::vary::{Assignments, Vary};
use super::{Design, SPEC};
use crate::base::files::{self, Context};
use crate::config::Flags;
use crate::config::recipe::is_length;
use crate::data::simulate::Simulator;
use crate::lang::Spec;
use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    spec: Option<String>,
    data: Option<Value>,
    seeds: Option<usize>,
    #[serde(default)]
    set: Table,
    #[serde(default)]
    training: Table,
    #[serde(default)]
    reading: Table,
    vary: Option<Value>,
}

/// A list's entries; anything else is a list of itself.
fn entries(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// As it would be typed on the command line.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(entries) => format!("[{}]", entries.iter().map(text).join(",")),
        other => other.to_string(),
    }
}

fn grid(table: &Value) -> Result<Vec<Vary>, String> {
    let table = table.as_table().ok_or("`vary` must be a table, such as [vary] with width = [4, 8] below it")?;
    let vary = |(names, values): (&String, &Value)| {
        let is_tuple = names.contains([':', ',']);
        let row = |value: &Value| if is_tuple { entries(value).iter().map(text).collect() } else { vec![text(value)] };
        match values {
            Value::Array(values) => Vary::new(names, values.iter().map(row).collect()),
            _ => Err(format!("`{names}` under [vary] needs a list of values; a name with a dot needs quotes")),
        }
    };
    table.iter().map(vary).collect()
}

/// What `name` means in the file at `path`.
pub fn beside(path: &Path, name: &str) -> PathBuf {
    if Simulator::is_named_by(Path::new(name)) { name.into() } else { path.with_file_name(name.replace('\\', "/")) }
}

pub fn spec_beside(path: &Path, name: &str) -> PathBuf {
    let is_shipped = Spec::ships(name.trim_end_matches(".disco")) && !beside(path, name).is_file();
    if is_shipped { name.into() } else { beside(path, name) }
}

pub fn reading_options(table: &Table) -> Assignments {
    table.iter().map(|(name, value)| (name.clone(), entries(value).iter().map(text).join(","))).collect()
}

/// The design, and the options for reading its data. Paths are from the file's own folder.
pub fn read(path: &Path) -> Result<(Design, Assignments)> {
    let file: File = toml::from_str(&files::read_text(path, "a sweep file")?).at(path)?;
    let spec = |name: &str| spec_beside(path, name);
    let mut grids: Vec<_> = file.vary.iter().flat_map(entries).map(grid).try_collect().at(path)?;
    for name in grids.iter_mut().flatten().flat_map(|vary| vary.values_of(SPEC)) {
        *name = spec(name).display().to_string();
    }
    if file.training.keys().filter(|key| is_length(key)).count() > 1 {
        return Err(Error::file(path, "a run has either steps or minutes, but [training] gives both"));
    }
    let flags =
        Flags::new(&file.training.iter().map(|(key, value)| (key.clone(), text(value))).collect_vec()).at(path)?;
    let design = Design {
        spec: file.spec.as_deref().map(spec),
        data: file.data.iter().flat_map(entries).map(|name| beside(path, &text(name))).collect(),
        seeds: file.seeds.unwrap_or(1),
        settings: file.set.iter().map(|(name, value)| (name.clone(), text(value))).collect(),
        flags,
        grids,
    };
    Ok((design, reading_options(&file.reading)))
}
