//! Rearrangements from stock primitives. Luminal has six axes at most, so the factors go to their places one by one.

use super::stock::{Array, Stock};
use crate::graph::rearrange::Rearrangement;

pub fn lower(s: &mut Stock, rearrangement: &Rearrangement, x: &Array) -> Array {
    let mut left = rearrangement.in_order(0);
    let mut x = x.clone();
    let mut placed = 1;
    for factor in rearrangement.in_order(1) {
        let before: usize = left.iter().take_while(|own| **own != factor).map(|own| own.len).product();
        x = x.reshape(&[placed, before, factor.len, x.len() / (placed * before * factor.len)]);
        if factor.shift > 0 {
            let parts = [s.slice(&x, 2, factor.shift, factor.len - factor.shift), s.slice(&x, 2, 0, factor.shift)];
            x = s.concat(&parts, 2);
        }
        if before > 1 {
            x = s.permute(&x, &[0, 2, 1, 3]);
        }
        left.retain(|own| *own != factor);
        placed *= factor.len;
    }
    x.reshape(&rearrangement.shapes()[1].0)
}
