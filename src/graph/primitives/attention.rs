//! Attention from stock primitives, on axes `[head, channel in the head, before the axis, query, key, after the axis]`.

use itertools::Itertools;

use super::binary;
use super::stock::{Array, Stock};
use crate::graph::op::{Attention, Binary};

const WIDTH: usize = 1;
const QUERY: usize = 3;
const KEY: usize = 4;

/// `x` with its positions along the `QUERY` or the `KEY` axis.
fn lined_up(attention: &Attention, x: &Array, along: usize) -> Array {
    let [outer, len, after] = x.around(attention.axis);
    let mut dims = [attention.heads, x.dims[0] / attention.heads, outer / x.dims[0], 1, 1, after];
    dims[along] = len;
    x.reshape(&dims)
}

/// The sum along `axis` of a product.
fn contract(s: &mut Stock, a: &Array, b: &Array, axis: usize) -> Array {
    let products = s.mul(a, b);
    s.sum(&products, axis)
}

/// `[bucket, 1, 1, query, key, 1]`: 1 where the offset falls in the bucket.
fn bucket_choices(s: &mut Stock, attention: &Attention, len: usize) -> Array {
    let offsets = (0..len as isize).cartesian_product(0..len as isize).map(|(query, key)| key - query);
    let choices = (0..attention.buckets).cartesian_product(offsets.collect_vec());
    let choices = choices.map(|(bucket, offset)| f32::from(attention.bucket(offset) == bucket)).collect();
    s.values(choices, &[attention.buckets, 1, 1, len, len, 1])
}

fn shares(s: &mut Stock, attention: &Attention, queries: &Array, keys: &Array, table: Option<&Array>) -> Array {
    let (heads, len) = (attention.heads, keys.dims[KEY]);
    let scores = contract(s, queries, keys, WIDTH);
    let mut scores = s.affine(&scores, (keys.dims[WIDTH] as f32).sqrt().recip(), 0.0);
    if let Some(table) = table {
        let choices = bucket_choices(s, attention, len);
        let biases = contract(s, &choices, &table.reshape(&[attention.buckets, heads, 1, 1, 1, 1]), 0);
        scores = s.add(&scores, &biases.reshape(&[heads, 1, 1, len, len, 1]));
    }
    let top = s.max(&scores, KEY);
    let lowered = s.sub(&scores, &top);
    let powers = s.exp(&lowered);
    let total = s.sum(&powers, KEY);
    binary(s, Binary::Div, &powers, &total)
}

pub fn lower(s: &mut Stock, attention: &Attention, inputs: &[Array]) -> Array {
    let [queries, keys, values] =
        [(0, QUERY), (1, KEY), (2, KEY)].map(|(i, along)| lined_up(attention, &inputs[i], along));
    let shares = shares(s, attention, &queries, &keys, inputs.get(3));
    contract(s, &shares, &values, KEY)
}

pub fn gradient(s: &mut Stock, attention: &Attention, inputs: &[Array]) -> Array {
    let [queries, keys, values, cotangents] =
        [(0, QUERY), (1, KEY), (2, KEY), (3, QUERY)].map(|(i, along)| lined_up(attention, &inputs[i], along));
    let shares = shares(s, attention, &queries, &keys, inputs.get(4));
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
    s.concat(&parts.iter().map(|part| part.reshape(&[part.len()])).collect_vec(), 0)
}
