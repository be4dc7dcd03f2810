//! Tiling for `fourier_bundles.h` and `fourier_line.h`.

use itertools::{Itertools, iproduct};

use super::emit::LIGHT_TASK;
use super::source::{Source, Unit};
use crate::backend::fourier::{Passes, Recipe, root, table};
use crate::backend::source::even_parts;
use crate::graph::op::Transform;
use crate::graph::plan::Expr;

/// Values of a bundle's lines beyond which they leave the first-level cache.
const BUNDLE_IN_L1: usize = 4 << 10;

pub fn emit(mut source: Source, transform: Transform, input: &Expr) -> Unit {
    let recipe = Recipe::new(&mut source, transform, input);
    let lanes = source.target.lanes();
    let passes = passes(&source, recipe.length);
    let split = Split::cheapest(&source, recipe.length);
    let bundle_cost = passes.cost() + 3 * recipe.length * transposing_cost(lanes);
    let is_cheaper = recipe.lines.div_ceil(lanes) * bundle_cost < recipe.lines * split.cost;
    if recipe.inner > 1 || is_cheaper && recipe.length * lanes <= BUNDLE_IN_L1 {
        bundles(source, &recipe, &passes)
    } else {
        lines(source, &recipe, &split)
    }
}

/// A butterfly's values should stay in registers.
fn passes(source: &Source, length: usize) -> Passes {
    Passes::new(length, source.target.registers() / 2)
}

/// For each vector of one plane.
fn transposing_cost(lanes: usize) -> usize {
    lanes.ilog2() as usize + 2
}

/// A line as a matrix.
struct Split {
    rows: usize,
    columns: usize,
    cost: usize,
}

impl Split {
    fn cheapest(source: &Source, length: usize) -> Split {
        let lanes = source.target.lanes();
        let split = |rows: usize| {
            let columns = length / rows;
            let [row_blocks, column_blocks] = [rows, columns].map(|side| side.div_ceil(lanes));
            let transforms = column_blocks * passes(source, rows).cost() + row_blocks * passes(source, columns).cost();
            let transposes = 2 * row_blocks * column_blocks * lanes * transposing_cost(lanes);
            Split { rows, columns, cost: transforms + transposes + 4 * row_blocks * columns }
        };
        let divisors = (1..=length.isqrt()).filter(|&rows| length.is_multiple_of(rows));
        let splits = divisors.flat_map(|rows| [length / rows, rows]).map(split);
        splits.min_by_key(|split| split.cost).unwrap_or_else(|| split(1))
    }
}

/// Defines `PLANE`, for `values` in each part. Parts a power of two apart would share the cache's sets.
fn define_plane(source: &mut Source, values: usize) -> usize {
    let plane = values.next_multiple_of(32) + 16;
    source.sizes(&[("PLANE", plane)]);
    plane
}

fn bundles(mut source: Source, recipe: &Recipe, passes: &Passes) -> Unit {
    let lanes = source.target.lanes();
    let bundles = match recipe.inner {
        1 => recipe.lines.div_ceil(lanes),
        inner => recipe.lines / inner * inner.div_ceil(lanes),
    };
    let tile = even_parts(bundles, LIGHT_TASK / (recipe.length * lanes), 1);
    let staged_pitch = recipe.cells.next_multiple_of(2 * lanes) + lanes;
    let plane = define_plane(&mut source, recipe.length * lanes * (1 + usize::from(recipe.is_filtered())));
    passes.define(&mut source, "");
    recipe.define_factors(&mut source, 1);
    source.sizes(&[("BUNDLES", bundles), ("TILE", tile), ("STAGED_PITCH", staged_pitch)]);
    source.finish_after(
        &["fft_bundle.h"],
        "fourier_bundles.h",
        bundles.div_ceil(tile),
        2 * plane + lanes * staged_pitch,
    )
}

fn lines(mut source: Source, recipe: &Recipe, &Split { rows, columns, .. }: &Split) -> Unit {
    let lanes = source.target.lanes();
    // A line has room for what whole vectors read and write beyond its ends.
    let line = recipe.length.next_multiple_of(lanes) + 2 * lanes;
    let spare = if recipe.is_filtered() { line } else { 0 };
    let work = rows * lanes + rows.next_multiple_of(lanes) * columns.next_multiple_of(lanes) + 2 * lanes;
    let plane = define_plane(&mut source, 2 * lanes + line + 2 * spare + work);
    let twiddles = iproduct!((0..rows).step_by(lanes), 0..columns, 0..lanes);
    let twiddles = twiddles.map(|(first, column, lane)| root((first + lane) * column, recipe.length)).collect_vec();
    let tile = even_parts(recipe.lines, LIGHT_TASK / recipe.length, 1);
    passes(&source, rows).define(&mut source, "FIRST_");
    passes(&source, columns).define(&mut source, "SECOND_");
    recipe.define_factors(&mut source, lanes);
    source.define("TWIDDLES", table(&twiddles, lanes));
    source.sizes(&[("ROWS", rows), ("COLUMNS", columns), ("SPARE", spare), ("WORK", line + spare), ("TILE", tile)]);
    let kept = if recipe.is_filtered() { recipe.length } else { recipe.outputs };
    source.sizes(&[("KEPT_COLUMNS", kept.div_ceil(rows))]);
    source.finish_after(&["fft_line.h"], "fourier_line.h", recipe.lines.div_ceil(tile), 2 * plane)
}
