//! A second lowering of every operation, to Luminal's stock primitives.
//!
//! It shares no index arithmetic and no approximation with the fused kernels, which makes it their
//! judge. It is thousands of times slower, so it suits tiny shapes only.

mod attention;
mod conv;
mod doubles;
mod rearrange;
mod stock;
mod transform;
#[cfg(any(test, feature = "luminal-cuda"))]
pub mod whole;

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, TAU};

use itertools::Itertools;
use luminal::op::{Log2, Recip, Sin, Sqrt};
use luminal::prelude::{Graph, Tensor};

use super::op::{Binary, Contract, INDICES, Op, Statistic, Unary};
use super::shape::{CHANNEL, SPACE, Shape};
use stock::{Array, Stock};

/// Runs one operation on its own.
pub fn evaluate_one(op: &Op, shape: Shape, inputs: Vec<(Tensor, Shape)>) -> Tensor {
    let mut graph = Box::new(Graph::new());
    let mut stock = Stock(&mut graph);
    let inputs = inputs.into_iter().map(|(tensor, shape)| stock.tensor(tensor, &shape.0)).collect_vec();
    let result = lower(&mut stock, op, shape, &inputs).id;
    graph.keep_tensors(result);
    graph.execute();
    graph.get_tensor(result, 0).expect("a kept node has a value after a run")
}

fn lower(s: &mut Stock, op: &Op, shape: Shape, inputs: &[Array]) -> Array {
    match op {
        // A graph's caller sets these; unset, they read as missing values.
        Op::Input { .. } | Op::Weight(_) => s.fill(f32::NAN, &shape.0),
        Op::Table(values) => s.values(values.iter().map(|value| value.get()).collect(), &shape.0),
        Op::Constant(value) => s.fill(value.get(), &shape.0),
        Op::Faces(marked) => {
            let mut inside = s.fill(1.0, &shape.0);
            for axis in (SPACE..5).filter(|axis| marked[axis - SPACE]) {
                let line = (0..shape[axis]).map(|i| f32::from(i > 0 && i + 1 < shape[axis])).collect();
                let line = s.values(line, &Shape::SCALAR.with(axis, shape[axis]).0);
                inside = s.mul(&inside, &line);
            }
            s.affine(&inside, -1.0, 1.0)
        }
        Op::Unary(op) => unary(s, *op, &inputs[0]),
        Op::Binary(op) => {
            let [a, b] = [0, 1].map(|operand| stretch(s, &inputs[operand], shape));
            binary(s, *op, &a, &b)
        }
        Op::Broadcast | Op::Output(_) | Op::Accumulate { .. } => stretch(s, &inputs[0], shape),
        Op::Tile => {
            let once = inputs[0].len();
            s.expand(&inputs[0].reshape(&[1, once]), &[shape.len() / once, once])
        }
        Op::Regroup { groups } => {
            let matrix = inputs[0].reshape(&[shape.channels() / groups, *groups, shape.positions()]);
            s.permute(&matrix, &[1, 0, 2])
        }
        Op::Rearrange(rearrangement) => rearrange::lower(s, rearrangement, &inputs[0]),
        Op::Phi(phi) => {
            let z = [0, 1].map(|part| match inputs.get(part) {
                Some(part) => stretch(s, part, shape),
                None => s.fill(0.0, &shape.0),
            });
            doubles::phi(s, *phi, z)
        }
        Op::Transform(op) => transform::lower(s, op, &inputs[0], shape),
        Op::Solve { groups } => doubles::solve(s, *groups, &inputs[0], &inputs[1]),
        Op::Slice { axis, start } => s.slice(&inputs[0], *axis, *start, shape[*axis]),
        Op::Concat { axis } => s.concat(inputs, *axis),
        Op::Reduce(statistic) => reduce(s, *statistic, &inputs[0], shape),
        Op::Conv(conv) => conv::lower(s, conv, &inputs[0], &inputs[1], shape),
        Op::Correlate(conv) => conv::correlate(s, conv, &inputs[0], &inputs[1]),
        Op::Fold(margins) => conv::fold(s, margins, &inputs[0], shape),
        Op::Attention(op) => attention::lower(s, op, inputs),
        Op::AttentionGradient(op) => attention::gradient(s, op, inputs),
        Op::Contract(contract) => contraction(s, contract, inputs),
    }
}

/// Splits the channels of `x` into `[groups, channels in a group]`.
fn grouped(x: &Array, groups: usize) -> Array {
    x.reshape(&[&[groups, x.dims[CHANNEL] / groups], &x.dims[1..]].concat())
}

fn stretch(s: &mut Stock, x: &Array, shape: Shape) -> Array {
    let groups = x.dims[CHANNEL];
    let target = grouped(&Array::new(x.id, &shape.0), groups);
    s.expand(&grouped(x, groups), &target.dims).reshape(&shape.0)
}

fn unary(s: &mut Stock, op: Unary, x: &Array) -> Array {
    match op {
        Unary::Neg => s.affine(x, -1.0, 0.0),
        Unary::Abs => {
            let sign = unary(s, Unary::Sign, x);
            s.mul(x, &sign)
        }
        Unary::Sqrt => s.map(Sqrt, x),
        Unary::Exp => s.exp(x),
        Unary::Log => {
            let log2 = s.map(Log2, x);
            s.affine(&log2, LN_2, 0.0)
        }
        Unary::Sin => s.map(Sin, x),
        Unary::Cos => {
            let shifted = s.affine(x, 1.0, FRAC_PI_2);
            s.map(Sin, &shifted)
        }
        Unary::Sigmoid => {
            let negated = s.affine(x, -1.0, 0.0);
            let power = s.exp(&negated);
            let sum = s.affine(&power, 1.0, 1.0);
            s.map(Recip, &sum)
        }
        Unary::Tanh => {
            let doubled = s.affine(x, 2.0, 0.0);
            let sigmoid = unary(s, Unary::Sigmoid, &doubled);
            s.affine(&sigmoid, 2.0, -1.0)
        }
        Unary::Sign => {
            let zero = s.fill(0.0, &x.dims);
            let (above, below) = (s.less(&zero, x), s.less(x, &zero));
            s.sub(&above, &below)
        }
        Unary::GeluSlope => {
            let (probability, bell) = (normal_cdf(s, x), bell(s, x));
            let density = s.affine(&bell, TAU.sqrt().recip(), 0.0);
            let tilt = s.mul(x, &density);
            s.add(&probability, &tilt)
        }
        Unary::Gelu => {
            let probability = normal_cdf(s, x);
            s.mul(x, &probability)
        }
    }
}

fn bell(s: &mut Stock, x: &Array) -> Array {
    let square = s.mul(x, x);
    let exponent = s.affine(&square, -0.5, 0.0);
    s.exp(&exponent)
}

/// From erfc as in Abramowitz and Stegun 7.1.26, good to 1.5e-7.
fn normal_cdf(s: &mut Stock, x: &Array) -> Array {
    let magnitude = unary(s, Unary::Abs, x);
    let denominator = s.affine(&magnitude, 0.327_591_1 * FRAC_1_SQRT_2, 1.0);
    let t = s.map(Recip, &denominator);
    let mut series = s.fill(0.0, &x.dims);
    for coefficient in [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6] {
        let sum = s.affine(&series, 1.0, coefficient);
        series = s.mul(&sum, &t);
    }
    let bell = bell(s, x);
    let erfc = s.mul(&series, &bell);
    let (erf, sign) = (s.affine(&erfc, -1.0, 1.0), unary(s, Unary::Sign, x));
    let signed = s.mul(&erf, &sign);
    s.affine(&signed, 0.5, 0.5)
}

fn binary(s: &mut Stock, op: Binary, a: &Array, b: &Array) -> Array {
    match op {
        Binary::Add => s.add(a, b),
        Binary::Sub => s.sub(a, b),
        Binary::Mul => s.mul(a, b),
        Binary::Div => {
            let inverse = s.map(Recip, b);
            s.mul(a, &inverse)
        }
        Binary::Max | Binary::Min => {
            let take_b = if op == Binary::Max { s.less(a, b) } else { s.less(b, a) };
            let take_a = s.affine(&take_b, -1.0, 1.0);
            let (a, b) = (s.mul(a, &take_a), s.mul(b, &take_b));
            s.add(&a, &b)
        }
    }
}

fn reduce(s: &mut Stock, statistic: Statistic, x: &Array, shape: Shape) -> Array {
    let count = (x.len() / shape.len()) as f32;
    match statistic {
        Statistic::Sum => {
            let mut sum = s.sum(&grouped(x, shape.channels()), 1);
            for axis in (1..5).filter(|&axis| shape[axis] == 1) {
                sum = s.sum(&sum, axis + 1);
            }
            sum.reshape(&shape.0)
        }
        Statistic::Mean => {
            let sum = reduce(s, Statistic::Sum, x, shape);
            s.affine(&sum, 1.0 / count, 0.0)
        }
        Statistic::InverseDeviation { eps } => {
            let mean = reduce(s, Statistic::Mean, x, shape);
            let mean = stretch(s, &mean, Shape(std::array::from_fn(|axis| x.dims[axis])));
            let deviation = s.sub(x, &mean);
            let square = s.mul(&deviation, &deviation);
            let sum = reduce(s, Statistic::Sum, &square, shape);
            let variance = s.affine(&sum, 1.0 / count, eps.get());
            let root = s.map(Sqrt, &variance);
            s.map(Recip, &root)
        }
    }
}

fn contraction(s: &mut Stock, contract: &Contract, inputs: &[Array]) -> Array {
    // The indices in the order that an operand stores them.
    let stored_order =
        |strides: [usize; INDICES]| (0..INDICES).sorted_by_key(|&i| std::cmp::Reverse(strides[i])).collect_vec();
    let [a, b] = [0, 1].map(|operand| {
        let (strides, order) = (contract.strides[operand], stored_order(contract.strides[operand]));
        let dims = order.iter().map(|&i| if strides[i] == 0 { 1 } else { contract.sizes[i] }).collect_vec();
        s.permute(&inputs[operand].reshape(&dims), &(0..INDICES).sorted_by_key(|&place| order[place]).collect_vec())
    });
    let mut result = s.mul(&a, &b);
    for index in (0..INDICES).filter(|&index| contract.strides[2][index] == 0) {
        result = s.sum(&result, index);
    }
    s.permute(&result, &stored_order(contract.strides[2]))
}
