//! What `margins.h` needs, for a gradient that folds its own margins.

use super::source::Source;
use crate::graph::op::ConvAxis;

/// For a kernel that stages `channels` in boxes of `tile`. Gives the scratch that it takes after those.
pub fn define(source: &mut Source, windows: [ConvAxis; 3], channels: usize, tile: [usize; 3]) -> usize {
    if source.kernel.folds.is_none() {
        return 0;
    }
    source.joined_folds();
    let column = tile[1].next_multiple_of(source.target.lanes()) + windows[1].reach();
    channels * (tile[0] + windows[0].reach()) * column
}
