//! The numbers that a file records of each trajectory's equation.

use std::collections::BTreeMap;

use hdf5::{File, Location};
use yaml_rust2::{Yaml, YamlLoader};

use super::Read;
use super::storage::h5;

pub type Coefficients = BTreeMap<String, f64>;

/// Numbers that are about the file, the grid or the run, and not about the equation.
const BOOKKEEPING: [&str; 22] = [
    "n_spatial_dims",
    "n_trajectories",
    "latestIndex",
    "seed",
    "n",
    "t",
    "T_end",
    "DT",
    "dt",
    "dx",
    "tdim",
    "xdim",
    "ydim",
    "n_steps",
    "n_time_steps",
    "n_batch",
    "frame_int",
    "x_left",
    "x_right",
    "y_bottom",
    "y_top",
    "version",
];
const MAX_CONFIG_BYTES: usize = 8 << 10;

/// From the root's attributes and `config`, from those of the trajectory's `group`, and from `datasets`.
pub fn read(file: &File, group: &str, datasets: &[String], trajectory: usize) -> Read<Coefficients> {
    let mut found = attributes(file)?;
    if let Some(group) = file.group(group).ok().filter(|_| !group.is_empty()) {
        found.extend(attributes(&group)?);
    }
    for (path, dataset) in datasets.iter().filter_map(|path| Some((path, file.dataset(path).ok()?))) {
        let value = match dataset.shape()[..] {
            [] => dataset.read_scalar().ok(),
            [len] => {
                h5::line(&dataset, 0, if len == 1 { 0..1 } else { trajectory..trajectory + 1 })?.map(|values| values[0])
            }
            _ => None,
        };
        found.extend(value.map(|value| (path.rsplit('/').next().unwrap_or(path).to_owned(), value)));
    }
    found.retain(|_, value| value.is_finite());
    Ok(found)
}

fn attributes(at: &Location) -> Read<Coefficients> {
    let single = |name: String| if let [value] = h5::numbers(at, &name)[..] { Some((name, value)) } else { None };
    let config = h5::string(at, "config").ok().flatten().map(|text| configured(&text)).unwrap_or_default();
    let all = at.attr_names()?.into_iter().filter_map(single).chain(config);
    Ok(all.filter(|(name, _)| !BOOKKEEPING.contains(&&**name) && !name.starts_with('_')).collect())
}

/// The numbers in PDEBench's YAML: those under `sim`, or else those at the top.
fn configured(config: &str) -> Vec<(String, f64)> {
    // Aliases could make a short text expand without bound, and PDEBench writes none.
    let documents =
        (config.len() <= MAX_CONFIG_BYTES && !config.contains('&')).then(|| YamlLoader::load_from_str(config));
    let Some(Ok([root, ..])) = documents.as_ref().map(Result::as_deref) else { return vec![] };
    let number = |(key, value): (&Yaml, &Yaml)| {
        Some((key.as_str()?.to_owned(), value.as_f64().or(value.as_i64().map(|whole| whole as f64))?))
    };
    root["sim"].as_hash().or(root.as_hash()).into_iter().flatten().filter_map(number).collect()
}
