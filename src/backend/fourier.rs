//! How any transform becomes a complex Fourier transform whose length has only small factors, for any device.
//!
//! - The transpose of a Fourier transform is the same transform with real and imaginary parts swapped on both sides.
//! - Cosines and sines reorder their cells and turn their modes, as in Makhoul (1980).
//! - A length with a large prime factor becomes a convolution with a chirp, as in Bluestein (1970).

use std::f64::consts::TAU;

use itertools::{Itertools, chain};
use rustfft::FftPlannerScalar;
use rustfft::num_complex::Complex64;

use super::expr::float;
use super::source::{Dialect, Source};
use crate::graph::op::{Basis, PRIMES, Transform, is_smooth};
use crate::graph::plan::Expr;
use crate::graph::shape::SPACE;

/// exp(-2πi k / n), exact where a part is 0.
pub fn root(k: usize, n: usize) -> Complex64 {
    let quarters = 4 * (k % n);
    Complex64::cis(-TAU / 4.0 * (quarters % n) as f64 / n as f64) * (-Complex64::I).powu((quarters / n) as u32)
}

/// The passes of one complex transform.
pub struct Passes {
    length: usize,
    radices: Vec<usize>,
}

impl Passes {
    /// The cheapest, for a length that has only small factors. No radix is over `most`, unless it is prime.
    pub fn new(length: usize, most: usize) -> Passes {
        let radices = (2..=most.max(13)).rev().filter(|&radix| radix <= most || PRIMES.contains(&radix)).collect_vec();
        let all = factorings(length, &radices).into_iter().map(|radices| Passes { length, radices });
        all.min_by_key(Passes::cost).filter(|_| length > 1).unwrap_or(Passes { length, radices: vec![length] })
    }

    /// Instructions, roughly.
    pub fn cost(&self) -> usize {
        let each = |radix: usize| {
            let odd = radix >> radix.trailing_zeros();
            PASS_COST + 2 * radix.trailing_zeros() as usize + if odd > 1 { odd + 2 } else { 0 }
        };
        self.length * self.radices.iter().map(|&radix| each(radix)).sum::<usize>()
    }

    /// Where the passes leave a mode.
    fn place(&self, mut mode: usize) -> usize {
        self.radices.iter().fold(0, |place, radix| {
            let digit = mode % radix;
            mode /= radix;
            place * radix + digit
        })
    }

    /// Defines `PASSES`, `ROOTS` and `PLACES`, each after `prefix`.
    pub fn define<D: Dialect>(&self, source: &mut Source<D>, prefix: &str) {
        let spans = self.radices.iter().scan(self.length, |span, radix| Some(std::mem::replace(span, *span / radix)));
        let passes = self.radices.iter().zip(spans).map(|(radix, span)| format!("PASS({radix}, {span})"));
        source.define(&format!("{prefix}PASSES"), passes.format(" "));
        let roots = (0..self.length).map(|k| root(k, self.length)).collect_vec();
        source.define(&format!("{prefix}ROOTS"), table(&roots, 1));
        source.define(&format!("{prefix}PLACES"), (0..self.length).map(|mode| self.place(mode)).format(", "));
    }
}

/// What a pass spends on each value beside its butterfly: loads, stores and a twiddle.
const PASS_COST: usize = 8;

/// Each way to write `length` as a product of `radices`, in their order.
fn factorings(length: usize, radices: &[usize]) -> Vec<Vec<usize>> {
    if length == 1 {
        return vec![vec![]];
    }
    let dividing = radices.iter().enumerate().filter(|&(_, &radix)| length.is_multiple_of(radix));
    let starting_with = |(index, &radix): (usize, &usize)| {
        factorings(length / radix, &radices[index..]).into_iter().map(move |rest| [vec![radix], rest].concat())
    };
    dividing.flat_map(starting_with).collect()
}

/// As C: the real parts of `run` values, then their imaginary parts, and so on. Zeros fill the last run.
pub fn table(values: &[Complex64], run: usize) -> String {
    let parts = values.chunks(run).flat_map(|chunk| {
        let padded = chunk.iter().copied().pad_using(run, |_| Complex64::ZERO);
        padded.clone().map(|z| z.re).chain(padded.map(|z| z.im))
    });
    parts.map(|part| float(part as f32)).join(", ")
}

/// What a kernel does to each line.
pub struct Recipe {
    /// Of the complex transform.
    pub length: usize,
    /// The lines, and those of them that lie side by side along the later axes.
    pub lines: usize,
    pub inner: usize,
    /// Along a line. It has no more modes than that.
    pub cells: usize,
    pub outputs: usize,
    before: Option<Vec<Complex64>>,
    filter: Option<Vec<Complex64>>,
    after: Option<Vec<Complex64>>,
}

impl Recipe {
    /// It also defines all that does not depend on the device.
    pub fn new<D: Dialect>(source: &mut Source<D>, transform: Transform, input: &Expr) -> Recipe {
        let Transform { axis, basis, transposed } = transform;
        let shape = source.kernel.shape;
        let [inputs, outputs] = [input.shape[axis], shape[axis]];
        let [cells, modes] = if transposed { [outputs, inputs] } else { [inputs, outputs] };
        let [cell_parts, mode_parts] = basis.parts();
        let [in_parts, out_parts] = if transposed { [mode_parts, cell_parts] } else { [cell_parts, mode_parts] };
        let folds = mode_parts == 1;
        let fields = shape.channels() / out_parts;
        let outer: usize = shape.0[SPACE..axis].iter().product();
        let inner = shape.around(axis)[2];

        let turns = (0..modes).map(|mode| root(mode, 4 * cells));
        let [of_cells, of_modes] = match basis {
            Basis::Real | Basis::Complex => [None, None],
            Basis::Centred => [Some((0..cells).map(|cell| root(cell * (modes / 2), cells).conj()).collect()), None],
            Basis::Cosine => [None, Some(turns.collect())],
            // The first row is 0, and not what rounding leaves of it.
            Basis::Sine => [None, Some(chain([Complex64::ZERO], turns.skip(1).map(|z| z * Complex64::I)).collect())],
        };
        let [before, after] = if transposed { [of_modes, of_cells] } else { [of_cells, of_modes] };
        let lines = fields * shape.frames() * outer * inner;
        let mut recipe = Recipe { length: cells, lines, inner, cells, outputs, before, filter: None, after };
        if !is_smooth(cells, &PRIMES) {
            recipe.convolve(inputs, outputs);
        }

        source.function("input", input);
        source.sizes(&[("LENGTH", recipe.length), ("INPUTS", inputs), ("OUTPUTS", outputs)]);
        source.sizes(&[("IN_PARTS", in_parts), ("OUT_PARTS", out_parts)]);
        source.sizes(&[("FIELDS", fields), ("OUTER", outer), ("INNER", inner), ("LINES", lines)]);
        source.sizes(&[("SWAPS", (transposed && !folds).into()), ("IS_FILTERED", recipe.is_filtered().into())]);
        source.sizes(&[("FOLDS_INPUT", (folds && !transposed).into()), ("FOLDS_OUTPUT", (folds && transposed).into())]);
        source.sizes(&[("IS_ODD", (basis == Basis::Sine).into())]);
        recipe
    }

    /// Uses 2jk = j² + k² - (k - j)².
    fn convolve(&mut self, inputs: usize, outputs: usize) {
        let cells = self.cells;
        let chirp = |j: usize| root(j * j, 2 * cells);
        let least = inputs + outputs - 1;
        let lengths = (least..=least.next_power_of_two()).filter(|&length| is_smooth(length, &PRIMES[..3]));
        let length = lengths.min_by_key(|&length| Passes::new(length, 16).cost()).unwrap_or(least);
        let mut filter = vec![Complex64::ZERO; length];
        for lag in 1 - inputs as isize..outputs as isize {
            filter[lag.rem_euclid(length as isize) as usize] = chirp(lag.unsigned_abs()).conj() / length as f64;
        }
        // Without vector instructions, so that the kernel's text is the same on every machine.
        FftPlannerScalar::new().plan_fft_forward(length).process(&mut filter);
        let chirped = |factors: &Option<Vec<Complex64>>, count: usize| {
            Some((0..count).map(|j| chirp(j) * factors.as_ref().map_or(Complex64::ONE, |own| own[j])).collect())
        };
        self.before = chirped(&self.before, inputs);
        self.after = chirped(&self.after, outputs);
        self.filter = Some(filter);
        self.length = length;
    }

    /// If so, each line needs room for a second copy.
    pub fn is_filtered(&self) -> bool {
        self.filter.is_some()
    }

    /// Defines those of `BEFORE`, `FILTER` and `AFTER` that it has, as in [`table`].
    pub fn define_factors<D: Dialect>(&self, source: &mut Source<D>, run: usize) {
        for (name, factors) in [("BEFORE", &self.before), ("FILTER", &self.filter), ("AFTER", &self.after)] {
            factors.iter().for_each(|factors| source.define(name, table(factors, run)));
        }
    }
}
