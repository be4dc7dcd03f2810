//! Builds many kernels into few libraries, because starting the compiler takes longer than most kernels do.
//! Each kernel is still cached by its own text: a note says which library has it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;
use rayon::prelude::*;

use super::text::Text;
use crate::Result;
use crate::backend::toolchain::Toolchain;

/// Enough to hide the compiler's start, and few enough that an interrupted build loses little.
const MOST_KERNELS: usize = 32;
/// Fewer are not worth a compiler of their own.
const LEAST_KERNELS: usize = 4;

pub struct Located {
    pub library: PathBuf,
    /// What the names of its functions begin with.
    pub prefix: String,
    /// False if it was in the cache.
    pub is_new: bool,
}

/// For each of these distinct texts.
pub fn locate(toolchain: &Toolchain, texts: &[&Text]) -> Result<Vec<Located>> {
    let mut checked = HashMap::new();
    let mut cached = |text: &&Text| {
        toolchain.cache.notes(&toolchain.key(&text.to_string())).find_map(|note| {
            let (name, prefix) = note.split_once(' ')?;
            let library = checked.entry(name.to_string()).or_insert_with(|| toolchain.cache.named(name)).clone()?;
            Some(Located { library, prefix: prefix.into(), is_new: false })
        })
    };
    let mut found = texts.iter().map(&mut cached).collect_vec();
    let built =
        shares(texts, found.iter().positions(Option::is_none).collect()).into_iter().par_bridge().map(|share| {
            let located = build(toolchain, &share.iter().map(|&index| texts[index]).collect_vec())?;
            Ok(share.into_iter().zip(located))
        });
    for (index, located) in built.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        found[index] = Some(located);
    }
    Ok(found.into_iter().flatten().collect())
}

/// The `missing` texts that each library takes. The longest come first, so that all threads end at about one time.
fn shares(texts: &[&Text], missing: Vec<usize>) -> Vec<Vec<usize>> {
    let most = missing.len().div_ceil(rayon::current_num_threads()).clamp(LEAST_KERNELS, MOST_KERNELS);
    let missing =
        missing.into_iter().sorted_by_key(|&index| (&texts[index].head, texts[index].body.len())).collect_vec();
    // Dealt out in turn, the long texts do not all fall to one library.
    let deal = |alike: &[usize]| {
        let count = alike.len().div_ceil(most);
        (0..count).map(|first| alike[first..].iter().copied().step_by(count).collect_vec()).collect_vec()
    };
    let shares = missing.chunk_by(|&a, &b| texts[a].head == texts[b].head).flat_map(deal);
    let len = |share: &[usize]| share.iter().map(|&index| texts[index].body.len()).sum::<usize>();
    shares.sorted_by_key(|share| Reverse(len(share))).collect()
}

fn build(toolchain: &Toolchain, texts: &[&Text]) -> Result<Vec<Located>> {
    let library = toolchain.library(&Text::joined(texts))?.path;
    let name = library.file_name().unwrap_or_default().display();
    let note = |(index, text): (usize, &&Text)| {
        let prefix = Text::prefix(index);
        toolchain.cache.add_note(&toolchain.key(&text.to_string()), &format!("{name} {prefix}"))?;
        Ok(Located { library: library.clone(), prefix, is_new: true })
    };
    texts.iter().enumerate().map(note).collect()
}
