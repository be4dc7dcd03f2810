//! Attention from stock primitives, on axes `[head, channel in the head, before the line, query, key, after the line]`.
//! Windows are first rolled and rearranged into lines.

use itertools::Itertools;

use super::stock::{Array, Stock};
use super::{binary, rearrange};
use crate::graph::op::{Among, Attention, Binary, Windows};
use crate::graph::rearrange::Rearrangement;
use crate::graph::shape::{SPACE, Shape, TIME};

const WIDTH: usize = 1;
const QUERY: usize = 3;
const KEY: usize = 4;
/// Added to a score, it leaves no share.
const UNSEEN: f32 = -1e30;

fn shape_of(x: &Array) -> Shape {
    Shape(std::array::from_fn(|axis| x.dims[axis]))
}

/// The steps that put the cells of each window along the axis of time.
fn partition(windows: Windows, shape: Shape) -> Vec<Rearrangement> {
    let rolls = (SPACE..).zip(windows.shift).map(|(axis, shift)| Rearrangement::roll(shape, axis, -(shift as i64)));
    let cells = (SPACE..)
        .zip(windows.size)
        .fold(Rearrangement::of(shape), |so_far, (axis, size)| so_far.moving(axis, TIME, size));
    rolls.chain([cells]).collect()
}

/// `x` with its positions along the `QUERY` or the `KEY` axis.
fn lined_up(s: &mut Stock, attention: &Attention, x: &Array, along: usize) -> Array {
    let len = attention.keys(shape_of(x));
    let (x, axis) = match attention.among {
        Among::Lines(axis) => (x.clone(), axis),
        Among::Windows(windows) => {
            (partition(windows, shape_of(x)).iter().fold(x.clone(), |x, step| rearrange::lower(s, step, &x)), TIME)
        }
    };
    let [_, _, after] = x.around(axis);
    let mut dims = [attention.heads, x.dims[0] / attention.heads, x.len() / (x.dims[0] * len * after), 1, 1, after];
    dims[along] = len;
    x.reshape(&dims)
}

/// Undoes `lined_up`, for any number of channels at the positions of `like`.
fn put_back(s: &mut Stock, attention: &Attention, x: Array, like: &Array) -> Array {
    let Among::Windows(windows) = attention.among else { return x };
    let shape = shape_of(like).with(0, x.len() / shape_of(like).positions());
    partition(windows, shape).iter().rev().fold(x, |x, step| rearrange::lower(s, &step.inverse(), &x))
}

/// The sum along `axis` of a product.
fn contract(s: &mut Stock, a: &Array, b: &Array, axis: usize) -> Array {
    let products = s.mul(a, b);
    s.sum(&products, axis)
}

fn coordinates(grid: [usize; 3]) -> impl Iterator<Item = Vec<usize>> + Clone {
    grid.map(|len| 0..len).into_iter().multi_cartesian_product()
}

/// `[bucket, 1, 1, query, key, 1]`: 1 where the offset falls in the bucket.
fn bucket_choices(s: &mut Stock, attention: &Attention, len: usize) -> Array {
    let buckets = match attention.among {
        Among::Lines(_) => {
            let pairs = (0..len as isize).cartesian_product(0..len as isize);
            pairs.map(|(query, key)| attention.bucket(key - query)).collect_vec()
        }
        Among::Windows(Windows { size, .. }) => {
            let pairs = coordinates(size).cartesian_product(coordinates(size));
            let bucket = |(query, key): (Vec<_>, Vec<_>)| {
                (0..3).fold(0, |bucket, a| bucket * (2 * size[a] - 1) + query[a] + size[a] - 1 - key[a])
            };
            pairs.map(bucket).collect_vec()
        }
    };
    let choices = (0..attention.buckets).cartesian_product(buckets).map(|(bucket, own)| f32::from(own == bucket));
    s.values(choices.collect(), &[attention.buckets, 1, 1, len, len, 1])
}

/// `UNSEEN` for the pairs that a cut keeps apart, and else 0.
fn cuts(s: &mut Stock, attention: &Attention, windows: Windows, grid: [usize; 3]) -> Array {
    let label =
        |cell: Vec<usize>| (0..3).filter(|&a| windows.cut[a] && cell[a] < windows.shift[a]).map(|a| 1 << a).sum::<u8>();
    let labels = s.values(coordinates(grid).map(label).map(f32::from).collect(), &Shape::new(1, 1, &grid).0);
    let [of_queries, of_keys] =
        [QUERY, KEY].map(|along| lined_up(s, &Attention { heads: 1, ..*attention }, &labels, along));
    let difference = s.sub(&of_queries, &of_keys);
    let square = s.mul(&difference, &difference);
    s.affine(&square, UNSEEN, 0.0)
}

fn shares(
    s: &mut Stock,
    attention: &Attention,
    [queries, keys]: [&Array; 2],
    table: Option<&Array>,
    like: &Array,
) -> Array {
    let (heads, len) = (attention.heads, keys.dims[KEY]);
    let scores = contract(s, queries, keys, WIDTH);
    let mut scores = s.affine(&scores, (keys.dims[WIDTH] as f32).sqrt().recip(), 0.0);
    if let Some(table) = table {
        let choices = bucket_choices(s, attention, len);
        let biases = contract(s, &choices, &table.reshape(&[attention.buckets, heads, 1, 1, 1, 1]), 0);
        scores = s.add(&scores, &biases.reshape(&[heads, 1, 1, len, len, 1]));
    }
    if let Among::Windows(windows) = attention.among {
        let cuts = cuts(s, attention, windows, shape_of(like).grid());
        scores = s.add(&scores, &cuts);
    }
    let top = s.max(&scores, KEY);
    let lowered = s.sub(&scores, &top);
    let powers = s.exp(&lowered);
    let total = s.sum(&powers, KEY);
    binary(s, Binary::Div, &powers, &total)
}

pub fn lower(s: &mut Stock, attention: &Attention, inputs: &[Array]) -> Array {
    let [queries, keys, values] =
        [(0, QUERY), (1, KEY), (2, KEY)].map(|(i, along)| lined_up(s, attention, &inputs[i], along));
    let shares = shares(s, attention, [&queries, &keys], inputs.get(3), &inputs[0]);
    let result = contract(s, &shares, &values, KEY);
    put_back(s, attention, result, &inputs[0])
}

pub fn gradient(s: &mut Stock, attention: &Attention, inputs: &[Array]) -> Array {
    let [queries, keys, values, cotangents] =
        [(0, QUERY), (1, KEY), (2, KEY), (3, QUERY)].map(|(i, along)| lined_up(s, attention, &inputs[i], along));
    let shares = shares(s, attention, [&queries, &keys], inputs.get(4), &inputs[0]);
    let d_shares = contract(s, &cotangents, &values, WIDTH);
    let expected = contract(s, &shares, &d_shares, KEY);
    let centred = s.sub(&d_shares, &expected);
    let d_scores = s.mul(&shares, &centred);
    let scaled = s.affine(&d_scores, (keys.dims[WIDTH] as f32).sqrt().recip(), 0.0);
    let mut parts = vec![
        contract(s, &scaled, &keys, KEY),
        contract(s, &scaled, &queries, QUERY),
        contract(s, &shares, &cotangents, QUERY),
    ];
    if attention.buckets > 0 {
        let choices = bucket_choices(s, attention, keys.dims[KEY]);
        parts.push(contract(
            s,
            &choices,
            &d_scores.reshape(&[&[1, attention.heads], &d_scores.dims[2..]].concat()),
            KEY,
        ));
    }
    let all = s.concat(&parts.iter().map(|part| part.reshape(&[part.len()])).collect_vec(), 0);
    put_back(s, attention, all, &inputs[0])
}
