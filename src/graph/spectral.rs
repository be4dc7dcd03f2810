//! Spectral convolution, as contractions. Few modes are kept, so a matrix for each axis does less work than an FFT would.
//!
//! Complex values are two real parts. Each transform leaves them just before the next axis, so that both are summed as one index.

use std::f64::consts::TAU;
use std::sync::Arc;

use itertools::{Itertools, iproduct};
use luminal::prelude::Graph;
use rustfft::num_complex::Complex64;

use super::ir::{Ir, NodeId};
use super::op::{Contract, Number, Op};
use super::shape::{CHANNEL, Shape};

/// The waves that are kept along an axis, as neuraloperator keeps them.
#[derive(Clone, Copy)]
pub struct Modes {
    pub count: usize,
    cells: usize,
    /// Along the last axis, the negative frequencies follow from the positive ones.
    is_last: bool,
}

impl Modes {
    pub fn new(modes: usize, cells: usize, is_last: bool) -> Modes {
        Modes { count: if is_last { modes / 2 + 1 } else { modes }, cells, is_last }
    }

    /// What a cell gives a mode or, inversely, gets from it. A mode that the grid cannot hold is 0.
    fn factor(self, mode: usize, cell: usize, is_inverse: bool) -> Complex64 {
        let (cells, waves) = (self.cells as i64, mode as i64 - if self.is_last { 0 } else { self.count as i64 / 2 });
        let is_held = if self.is_last { waves <= cells / 2 } else { (-(cells / 2)..=(cells - 1) / 2).contains(&waves) };
        let wave = Complex64::from_polar(f64::from(is_held), TAU * (waves * cell as i64 % cells) as f64 / cells as f64);
        let has_twin = self.is_last && waves > 0 && 2 * waves < cells;
        if is_inverse { wave * if has_twin { 2.0 } else { 1.0 } } else { wave.conj() / cells as f64 }
    }
}

/// The real (0) or imaginary (1) part of `factor` times i to the power `turns`.
fn part(factor: Complex64, turns: usize, part: usize) -> Number {
    let product = factor * Complex64::I.powu(turns as u32);
    Number::new([product.re, product.im][part] as f32)
}

/// Of one frame. `weights` are `[out, 2, in, modes..]`: the real parts, and then the imaginary ones.
pub fn convolve(graph: &mut Graph, x: NodeId, weights: NodeId, out: usize, axes: &[Modes], name: &Arc<str>) -> NodeId {
    let (shape, (&last, others)) = (graph.shape(x), axes.split_last().expect("a grid has an axis"));
    // Fields are real, so the first axis has one part on their side.
    let parts = |axis: usize| 1 + usize::from(axis > 0);
    let modes_before = |axis: usize| axes[..axis].iter().map(|own| own.count).product::<usize>();
    let cells_after = |axis: usize| axes[axis + 1..].iter().map(|own| own.cells).product::<usize>();
    let transform = |graph: &mut Graph, x, contract: Contract, table: Vec<Number>, is_final: bool| {
        let table = graph.push(Op::Table(table.as_slice().into()), Shape::vector(table.len()), &[], &"waves".into());
        let result = if is_final { shape.with(CHANNEL, out) } else { Shape::vector(contract.result_len()) };
        graph.push(Op::Contract(contract), result, &[x, table], name)
    };
    let (inputs, rows, last_parts, mut x) = (shape.channels(), modes_before(others.len()), parts(others.len()), x);

    for (axis, &own) in others.iter().enumerate() {
        let table = iproduct!(0..parts(axis), 0..own.cells, 0..own.count, 0..2);
        let table = table.map(|(from, cell, mode, to)| part(own.factor(mode, cell, false), from, to)).collect();
        let sizes = [inputs * modes_before(axis), parts(axis) * own.cells, 2 * own.count, cells_after(axis)];
        x = transform(graph, x, Contract::new(&sizes, [&[0, 1, 3], &[1, 2], &[0, 2, 3]]), table, false);
    }
    let table = iproduct!(0..last_parts, 0..last.cells, 0..2, 0..last.count);
    let table = table.map(|(from, cell, to, mode)| part(last.factor(mode, cell, false), from, to)).collect();
    let sizes = [inputs, rows, last_parts * last.cells, 2, last.count];
    x = transform(graph, x, Contract::new(&sizes, [&[0, 1, 2], &[2, 3, 4], &[0, 3, 1, 4]]), table, false);

    // Each part of the weights times each part of the input. The next transform puts the four together.
    let sizes = [2 * out, inputs, 2, rows * last.count];
    x = graph.contract(Contract::new(&sizes, [&[1, 2, 3], &[0, 1, 3], &[0, 2, 3]]), [x, weights], name);

    let table = iproduct!([0, 1, 1, 2], 0..last.count, 0..last_parts, 0..last.cells);
    let table = table.map(|(turns, mode, to, cell)| part(last.factor(mode, cell, true), turns, to)).collect();
    let sizes = [out, 4, rows, last.count, last_parts * last.cells];
    x = transform(graph, x, Contract::new(&sizes, [&[0, 1, 2, 3], &[1, 3, 4], &[0, 2, 4]]), table, others.is_empty());
    for (axis, &own) in others.iter().enumerate().rev() {
        let table = iproduct!(0..own.count, 0..2, 0..parts(axis), 0..own.cells);
        let table = table.map(|(mode, from, to, cell)| part(own.factor(mode, cell, true), from, to)).collect_vec();
        let sizes = [out * modes_before(axis), 2 * own.count, parts(axis) * own.cells, cells_after(axis)];
        x = transform(graph, x, Contract::new(&sizes, [&[0, 1, 3], &[1, 2], &[0, 2, 3]]), table, axis == 0);
    }
    x
}
