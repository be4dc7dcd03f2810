//! A product of two tensors: as matrix products where those suit it, and else with a thread for each value.

use std::cmp::Reverse;

use itertools::Itertools;

use super::Precision;
use super::emit::Steps;
use super::tiles::{Factor, Multiplication};
use crate::graph::op::{Contract, INDICES};
use crate::graph::plan::TensorId;

/// With fewer rows or columns than this, a tile reuses little.
const LEAST_SIDE: usize = 8;
/// A sum of more terms than this is too long for one thread, whatever the sides.
const LONGEST_SUM: usize = 256;

/// What an index is to the matrix products.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
enum Role {
    Matrix,
    Row,
    Column,
    Depth,
}

fn role(contract: &Contract, index: usize) -> Role {
    match contract.strides.map(|strides| strides[index] > 0) {
        [_, _, false] => Role::Depth,
        [true, false, _] => Role::Row,
        [false, true, _] => Role::Column,
        _ => Role::Matrix,
    }
}

/// Those with a role, from the one that varies fastest in the tensors.
fn indices(contract: &Contract, wanted: Role) -> Vec<usize> {
    let own = (0..INDICES).filter(|&index| contract.sizes[index] > 1 && role(contract, index) == wanted);
    let least_stride = |index: usize| contract.strides.iter().map(|own| own[index]).filter(|&own| own > 0).min();
    own.sorted_by_key(|&index| (least_stride(index), Reverse(index))).collect()
}

/// The role of the index along which one of the three tensors is contiguous.
fn fastest(contract: &Contract, tensor: usize) -> Option<Role> {
    let varying = (0..INDICES).filter(|&index| contract.sizes[index] > 1 && contract.strides[tensor][index] > 0);
    varying.min_by_key(|&index| contract.strides[tensor][index]).map(|index| role(contract, index))
}

/// As C: the offset in a tensor of the `i`-th of a role.
fn offset(contract: &Contract, tensor: usize, role: Role) -> String {
    let terms = indices(contract, role).into_iter().scan(1, |faster, index| {
        let term = format!("(i) / {faster} % {} * {}", contract.sizes[index], contract.strides[tensor][index]);
        *faster *= contract.sizes[index];
        Some(term)
    });
    format!("({})", terms.pad_using(1, |_| "0".into()).join(" + "))
}

impl Steps<'_> {
    /// It is always exact, because transforms and normal equations are among these.
    pub(super) fn contract(&mut self, contract: &Contract, factors: [TensorId; 2]) {
        const ROLES: [Role; 4] = [Role::Matrix, Role::Row, Role::Column, Role::Depth];
        let mut source = self.source();
        source.arg("LEFT", factors[0]);
        source.arg("RIGHT", factors[1]);
        let [matrices, rows, columns, depth] =
            ROLES.map(|role| indices(contract, role).iter().map(|&index| contract.sizes[index]).product::<usize>());
        let [of_left, of_right, of_result] = [0, 1, 2].map(|tensor| fastest(contract, tensor));
        // Tiles would load one value of each sector, where threads for neighbouring values load them all.
        let is_interleaved = [of_left, of_right].contains(&Some(Role::Matrix));
        if depth <= LONGEST_SUM && (is_interleaved || rows.min(columns).min(2 * depth) < LEAST_SIDE) {
            source.define("SIZES", itertools::join(contract.sizes, ", "));
            source.strides("STRIDES", contract.strides.each_ref().map(|strides| &strides[..]));
            return self.map(source, "contract.cuh");
        }
        for ((tensor, name), role) in ["LEFT", "RIGHT", "RESULT"].into_iter().enumerate().cartesian_product(ROLES) {
            source.define(&format!("{name}_{role}(i)"), offset(contract, tensor, role));
        }
        source.sizes(&[("MATRICES", matrices), ("ROWS", rows), ("COLUMNS", columns), ("DEPTH", depth)]);
        source.sizes(&[("STORES_COLUMNS", (of_result == Some(Role::Row)).into())]);
        let count = |tile_rows: usize, tile_columns: usize| {
            matrices * rows.div_ceil(tile_rows) * columns.div_ceil(tile_columns)
        };
        let factors = [of_left, of_right].map(|role| Factor { along_depth: role == Some(Role::Depth), is_wide: false });
        let (precision, usual_batch) = (Precision::Fp32, self.usual_batch());
        let tiles = Multiplication { factors, depth, can_split: true, precision, usual_batch }.fastest_tiles(count);
        let size = tiles.define(&mut source);
        self.push_in_parts(source, "contract_tiles.cuh", size, tiles.splits, precision);
    }
}
