//! Reads the flags that name a shape, such as `--grid 64x64 --fields 2` or `--like data.h5 --set width=4`.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use lru::LruCache;

use crate::api::{Data, Runtime};
use crate::config::Grid;
use crate::lang::analysis::Problem;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// Or why there is none.
type Named = Result<Problem, String>;

/// It remembers what it has read, since data is too slow to open at each keystroke.
pub struct Problems(RefCell<LruCache<(String, PathBuf), Named>>);

impl Default for Problems {
    fn default() -> Problems {
        Problems(RefCell::new(LruCache::new(REMEMBERED)))
    }
}

impl Problems {
    /// Paths start from `folder`.
    pub fn named_by(&self, flags: &str, folder: &Path) -> Named {
        self.0.borrow_mut().get_or_insert((flags.into(), folder.into()), || read(flags, folder)).clone()
    }

    /// The data may have changed.
    pub fn forget(&mut self) {
        self.0.get_mut().clear();
    }
}

fn read(flags: &str, folder: &Path) -> Named {
    let mut problem = Problem::default();
    let mut data = Data::default();
    let mut grid = None;
    for (name, value) in options(flags)? {
        match &*name {
            "grid" => grid = Some(value.parse::<Grid>()?.0),
            "like" => data.paths = vec![data_path(&value, folder)?],
            "set" => {
                let (name, value) = value.split_once('=').ok_or("write --set name=value")?;
                problem.parameters.push((name.into(), value.into()));
            }
            _ => data = data.set(&name, value).map_err(|fault| fault.to_string())?,
        }
    }
    if grid.is_some() || !data.is_empty() || !data.options.is_empty() {
        problem.domain = Some(Runtime::default().domain(&data, grid.as_deref()).map_err(|fault| fault.to_string())?);
    }
    Ok(problem)
}

/// The name and the value of each `--name value` or `--name=value`.
fn options(flags: &str) -> Result<Vec<(String, String)>, String> {
    let mut words = shlex::split(flags).ok_or("a quote is never closed")?.into_iter();
    let mut options = vec![];
    while let Some(word) = words.next() {
        let flag = word.strip_prefix("--").ok_or_else(|| format!("`{word}` is not a flag"))?;
        options.push(match flag.split_once('=') {
            Some((name, value)) => (name.into(), value.into()),
            None => {
                let value = words.next().filter(|value| !value.starts_with("--"));
                (flag.into(), value.ok_or_else(|| format!("{word} needs a value"))?)
            }
        });
    }
    Ok(options)
}

/// A folder will not do: each one on the way to a file would be searched while its path is typed.
fn data_path(given: &str, folder: &Path) -> Result<PathBuf, String> {
    let path = folder.join(given);
    match path.is_file() {
        true => Ok(path),
        false if given.starts_with("simulate:") => Ok(given.into()),
        false => Err(format!("--like takes one file, and there is none at {}", path.display())),
    }
}
