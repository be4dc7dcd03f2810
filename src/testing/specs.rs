//! Random small specs that use every layer of the language.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;

use super::domain;
use crate::Domain;

#[derive(Clone, Debug)]
pub struct Case {
    pub text: String,
    pub domain: Domain,
}

const PADDINGS: [&str; 6] = ["auto", "wrap", "reflect", "mirror", "edge", "zero"];

/// What the random layers call. `fit` skips a layer whose geometry the tensor is too small for.
const HELPERS: &str = "
    block divisor(c, most) { if c % most == 0 { most } else { divisor(c, most - 1) } }
    block shortest(x, a = 0) { if a == rank { 1000 } else { min(size(x, space[a]), shortest(x, a + 1)) } }
    block divides(x, s, a = 0) { if a == rank { true } else { size(x, space[a]) % s == 0 && divides(x, s, a + 1) } }
    block fit(x, reach, padding) { if shortest(x) > reach { padding } else { edge } }
    block grouped(x, per, most, k, d, bias, padding, weights) {
        let g = divisor(channels(x), most);
        conv(x, per * g, k, dilation: d, groups: g, bias: bias, padding: fit(x, k * d, padding), weights: weights)
    }
    block down_up(x, per, most, k, s, d, padding) {
        let g = divisor(channels(x), most);
        let below = conv(x, per * g, k, s, d, g, padding: fit(x, k * d, padding)) |> tanh;
        x + conv_transpose(below, channels(x), k, s, d, g, bias: true, padding: fit(below, k * d, padding))
    }
    block halves(x) { if channels(x) > 1 { slice(x, channel, 1) * slice(x, channel, to: -1) } else { x * x } }
    block gate(x, axes) { x * sigmoid(mean(x, axes)) }
    block spread(x, axes) { x + 0.1 * sum(x, axes) }
    block residual(x) { x + (x |> linear(5) |> gelu |> linear(channels(x))) }
    block skip(x) { concat(conv(x, 2, padding: edge), x, faces(x)) }
    block through_time(x) { concat(x, sin(x), x * x, along: time) }
    block attended(x, along, heads, buckets) {
        let c = 3 * heads;
        attend(linear(x, c), linear(x, c), linear(x, c), along, heads, buckets) |> linear(channels(x))
    }
    block runs(x, most) { for a in 0..rank { divisor(size(x, space[a]), most) } }
    block windowed(x, most, heads, shifted) {
        let c = 3 * heads;
        let window = runs(x, most);
        let shift = for a in 0..rank { if shifted { window[a] - 1 } else { 0 } };
        let bias = concat(for a in 0..rank { window_offsets(window, a) }) |> linear(heads) |> sin;
        attend_windows(linear(x, c), linear(x, c), linear(x, c), window, heads, shift, bias: bias) |> linear(channels(x))
    }
    block shuffled(x, most, by) {
        let gathered = x |> roll([channel, space[0]], by) |> rearrange(space, channel, runs(x, most));
        x * (gathered |> roll(channel, 1) |> rearrange(channel, space, runs(x, most)))
    }
    block wide_norm(x, groups) { x |> linear(6 * groups) |> layer_norm(groups) }
    block framewise(x, most) { if size(x, space) > 5 { group_norm(x, divisor(channels(x), most), gain: true, bias: true) } else { x } }
";

fn layer() -> impl Strategy<Value = String> {
    let padding = || select(&PADDINGS[..]);
    let axes = || {
        select(&["space", "space[0]", "space[rank - 1]", "channel", "time", "[channel, space]", "[time, space[1]]"][..])
    };
    let smooth_functions = ["gelu", "tanh", "silu", "sin", "cos", "sigmoid", "halves", "residual", "skip"];
    let kinked_functions = ["relu", "leaky_relu", "elu", "abs", "softplus"];
    let functions = smooth_functions.into_iter().chain(kinked_functions).collect_vec();
    prop_oneof![
        4 => (1..=5, 1..=4, 1..=4, 1..=2, any::<bool>(), padding(), select(&["theta", "learned"][..]))
            .prop_map(|(per, most, k, d, bias, p, w)| format!("grouped({per}, {most}, {k}, {d}, {bias}, {p}, {w})")),
        3 => (1..=3, 1..=2, 1..=4, 1..=3, 1..=2, padding()).prop_map(|(per, most, k, s, d, p)| {
            format!("strided({per}, {most}, {k}, {s}, {d}, {p})")
        }),
        3 => select(functions).prop_map(String::from),
        2 => (1..=4).prop_map(|most| format!("framewise({most})")),
        1 => (1..=2).prop_map(|groups| format!("wide_norm({groups})")),
        1 => (1..=14).prop_map(|out| format!("linear({out})")),
        2 => (select(&["gate", "spread"][..]), axes()).prop_map(|(block, axes)| format!("{block}({axes})")),
        1 => (select(&["time", "space[0]", "space[rank - 1]"][..]), 1..=2, select(&[0, 8][..]))
            .prop_map(|(along, heads, buckets)| format!("attended({along}, {heads}, {buckets})")),
        1 => (2..=3, 1..=2, any::<bool>()).prop_map(|(most, heads, shifted)| format!("windowed({most}, {heads}, {shifted})")),
        1 => (2..=3, -2..=2).prop_map(|(most, by)| format!("shuffled({most}, {by})")),
        1 => select(&["positive", "with_constants"][..]).prop_map(String::from),
    ]
}

pub fn cases() -> impl Strategy<Value = Case> {
    let grids = prop_oneof![
        select(&[6usize, 7, 16, 24, 35, 48, 96][..]).prop_map(|x| vec![x]),
        (select(&[1usize, 2, 5, 6, 12][..]), select(&[4usize, 6, 9, 16, 18][..])).prop_map(|(y, x)| vec![y, x]),
        (select(&[2usize, 3, 4][..]), select(&[2usize, 3, 6][..]), select(&[4usize, 6][..]))
            .prop_map(|(z, y, x)| vec![z, y, x]),
    ];
    let layers = prop::collection::vec(layer(), 1..=4);
    (grids, 1..=3usize, "[pw]{3}", layers, any::<bool>()).prop_map(|(grid, fields, boundary, layers, with_frames)| {
        let (first, last) = if with_frames { ("through_time", "difference |> mean(time)") } else { ("boundary_mask", "tanh") };
        let text = format!(
            "{HELPERS}
            block strided(x, per, most, k, s, d, p) {{ if divides(x, s) {{ down_up(x, per, most, k, s, d, p) }} else {{ x }} }}
            block positive(x) {{ log(1 + x ^ 2) / sqrt(2 + exp(-x * x)) + (2 + sin(x)) ^ -1.5 }}
            operator(u) {{ u |> {first} |> {} |> {last} |> linear(fields) }}",
            layers.join(" |> ")
        );
        Case { text, domain: domain(&grid, fields, &boundary[..grid.len()]).with_constants(2).unwrap() }
    })
}
