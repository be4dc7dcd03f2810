//! Equations that are drawn at random, a few terms for each field, so that a model can learn what equations are like.
//! Lengths are in cells and times in frames. All stay bounded: a field is only carried along by others, waves are
//! coupled symmetrically, and whatever reacts is damped by its own cube.

use std::cell::RefCell;

use itertools::{Itertools, izip};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rustfft::num_complex::Complex64;

use super::spectral::{Spectral, Wavenumber, largest, squared};
use super::{Coefficient, Equation, Mesh, Physics};
use crate::base::domain::Boundary::{Periodic, Wall};

pub const FAMILIES: [Equation; 6] = [
    family::<1, false>("random-1"),
    family::<2, false>("random-2"),
    family::<3, false>("random-3"),
    family::<1, true>("random-1-walls"),
    family::<2, true>("random-2-walls"),
    family::<3, true>("random-3-walls"),
];

const NAMES: &[(&str, usize)] = &[("a", 0), ("b", 0), ("c", 0)];
/// The whole part of `equation` is the seed of the terms, and `length` is the size of a start's features.
const COEFFICIENTS: &[Coefficient] = &[
    Coefficient::new("equation", 0.0, 1e9),
    Coefficient::new("length", 2.0, 4.0),
    Coefficient::new("pace", 0.04, 0.25),
];

const fn family<const FIELDS: usize, const WALLS: bool>(name: &'static str) -> Equation {
    Equation {
        name,
        ranks: 1..=2,
        boundary: if WALLS { Wall } else { Periodic },
        variables: NAMES.split_at(FIELDS).0,
        coefficients: COEFFICIENTS,
        warm_up: 2,
        physics: |mesh, values| Box::new(Drawn::new(mesh, FIELDS, WALLS, values)),
        ..Equation::PLAIN
    }
}

/// Of the field with this index.
#[derive(Clone, Copy)]
enum Factor {
    Value(usize),
    Size(usize),
    Sine(usize),
    /// Along an axis.
    Slope(usize, usize),
    Laplacian(usize),
    /// The artificial viscosity of a scheme that captures shocks: it grows with the jump between cells.
    Smoothing(usize),
}

struct Term {
    field: usize,
    coefficient: f64,
    factors: Vec<Factor>,
}

/// What is taken exactly on a periodic domain.
#[derive(Clone, Copy, Default)]
struct Linear {
    diffusivity: f64,
    dispersion: f64,
    hyperviscosity: f64,
}

struct Drawn {
    space: Spectral,
    has_walls: bool,
    /// Whether it starts with jumps, and has only the viscosity that keeps them a few cells wide.
    has_fronts: bool,
    length: f64,
    terms: Vec<Term>,
    /// For each field.
    linear: Vec<Linear>,
    /// The last step that was propagated over, and each field's gain on each mode in it.
    gains: RefCell<(f64, Vec<Complex64>)>,
}

impl Drawn {
    fn new(mesh: Mesh, fields: usize, has_walls: bool, values: &[f64]) -> Drawn {
        let rank = mesh.grid.len();
        let space = Spectral::new(mesh);
        let gains = RefCell::default();
        let mut random = ChaCha8Rng::seed_from_u64(values[0] as u64);
        let has_fronts = random.random_bool(0.3);
        let mut drawn = Drawn { space, has_walls, has_fronts, length: values[1], terms: vec![], linear: vec![], gains };
        (0..fields).for_each(|field| drawn.draw_terms(field, [fields, rank], values[2], &mut random));
        drawn
    }

    fn draw_terms(&mut self, field: usize, [fields, rank]: [usize; 2], pace: f64, random: &mut ChaCha8Rng) {
        use Factor::{Laplacian, Sine, Size, Slope, Smoothing, Value};
        let is_spectral = self.is_spectral();
        // A front moves about a cell in a frame at most, however far it is from the next.
        let length = if self.has_fronts { 3.0 } else { self.length };
        let [first, second, third] = [(); 3].map(|()| random.random_range(0..fields));
        // With this chance, a coefficient that changes the state at about the pace, for a derivative of this degree.
        let mut draw = |chance: f64, degree: i32| {
            let size = pace * length.powi(degree) * 4f64.powf(random.random_range(-1.0..0.0));
            let sign = if random.random() { 1.0 } else { -1.0 };
            if random.random_bool(chance) { sign * size } else { 0.0 }
        };
        let mut add = |field: usize, coefficient: f64, factors: &[Factor]| {
            self.terms.extend((coefficient != 0.0).then(|| Term { field, coefficient, factors: factors.into() }));
            coefficient.abs()
        };
        let mut speed = 0.0;
        let mut drift = 0.0;
        for (axis, carrier) in izip!(0..rank, [first, second]) {
            drift += add(field, draw(0.4, 1), &[Slope(field, axis)]);
            speed += add(field, draw(0.6, 1), &[Value(carrier), Slope(field, axis)]);
            for other in 0..field {
                let plain = draw(if self.has_fronts { 0.8 } else { 0.4 }, 1);
                let carried = 0.3 * draw(0.3, 1);
                for [to, from] in [[field, other], [other, field]] {
                    add(to, plain, &[Slope(from, axis)]);
                    add(to, carried, &[Value(third), Slope(from, axis)]);
                    add(to, if self.has_fronts { 0.5 * (plain.abs() + carried.abs()) } else { 0.0 }, &[Smoothing(to)]);
                }
                speed += carried.abs();
            }
        }
        if self.has_fronts {
            add(field, 0.5 * drift + 0.7 * speed, &[Smoothing(field)]);
            return self.linear.push(Linear::default());
        }
        for other in 0..field {
            let turning = 0.3 * draw(0.15, 2);
            add(field, turning, &[Laplacian(other)]);
            add(other, -turning, &[Laplacian(field)]);
        }
        add(field, 0.3 * draw(0.2, 0), &[]);
        add(field, 0.5 * draw(0.1, 0), &[Sine(field)]);
        add(field, 0.2 * draw(0.1, 2).abs(), &[Size(third), Laplacian(field)]);
        let mut growth = 0.0;
        if draw(0.5, 0) != 0.0 {
            growth += (0..fields).map(|other| add(field, draw(0.6, 0), &[Value(other)])).sum::<f64>();
            growth += add(field, 0.5 * draw(0.5, 0), &[Value(second), Value(third)]);
            add(field, -0.3 * draw(0.2, 0).abs(), &[Value(field), Value(first), Value(first)]);
        }
        add(field, -0.2 * growth, &[Value(field); 3]);
        let is_line = rank == 1 && is_spectral;
        let mut linear = Linear { diffusivity: 0.5 * draw(0.6, 2).abs(), ..Linear::default() };
        if is_line && draw(0.3, 0) != 0.0 {
            linear.dispersion = 0.3 * draw(1.0, 3);
        } else if is_line && speed > 0.0 && draw(0.3, 0) != 0.0 {
            linear.diffusivity = -draw(1.0, 2).abs();
            linear.hyperviscosity = -0.5 * linear.diffusivity * length * length;
        } else {
            // Enough to keep a front a few cells wide.
            linear.diffusivity =
                linear.diffusivity.max(0.6 * speed + if self.has_walls { 0.1 * pace * length } else { 0.0 });
        }
        add(field, if self.has_walls { linear.diffusivity } else { 0.0 }, &[Laplacian(field)]);
        self.linear.push(linear);
    }

    /// `combine` is given the cells before and after each, less its own value. A wall mirrors the cell beside it.
    fn differences(&self, field: &[f64], axis: usize, combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let grid = &self.space.mesh.grid;
        let step: usize = grid[axis + 1..].iter().product();
        let mut result = Vec::with_capacity(field.len());
        for block in field.chunks(grid[axis] * step) {
            let last = block.len() - step;
            let beyond = |cell: usize, opposite: usize| if self.has_walls { cell } else { opposite };
            result.extend(block.iter().enumerate().map(|(cell, own)| {
                let before = if cell < step { beyond(cell, cell + last) } else { cell - step };
                let after = if cell >= last { beyond(cell, cell - last) } else { cell + step };
                combine(block[before] - own, block[after] - own)
            }));
        }
        result
    }

    /// What enters each cell, if `flux` gives the flow through a face from the jump across it.
    fn inflow(&self, field: &[f64], flux: impl Fn(f64) -> f64) -> Vec<f64> {
        let axes = 0..self.space.mesh.grid.len();
        let each = axes.map(|axis| self.differences(field, axis, |before, after| flux(before) + flux(after)));
        each.reduce(|sum, own| izip!(sum, own).map(|(a, b)| a + b).collect()).unwrap_or_default()
    }

    fn is_spectral(&self) -> bool {
        !self.has_walls && !self.has_fronts
    }

    fn values(&self, factor: Factor, fields: &[&[f64]]) -> Vec<f64> {
        match factor {
            Factor::Value(field) => fields[field].into(),
            Factor::Size(field) => fields[field].iter().map(|u| u.abs()).collect(),
            Factor::Sine(field) => fields[field].iter().map(|u| (2.0 * u).sin()).collect(),
            Factor::Slope(field, axis) if self.is_spectral() => self.space.derivative(fields[field], axis),
            Factor::Slope(field, axis) => self.differences(fields[field], axis, |before, after| (after - before) / 2.0),
            Factor::Laplacian(field) if self.is_spectral() => {
                self.space.filter(fields[field], |k| (-squared(k)).into())
            }
            Factor::Laplacian(field) => self.inflow(fields[field], |jump| jump),
            Factor::Smoothing(field) => {
                self.inflow(fields[field], |jump| jump * (0.2 + jump.abs() / (jump.abs() + 1.0)))
            }
        }
    }
}

impl Linear {
    fn symbol(self, k: Wavenumber) -> Complex64 {
        let damping = squared(k) * (self.diffusivity + self.hyperviscosity * squared(k));
        Complex64::new(-damping, self.dispersion * k[0].powi(3))
    }
}

impl Physics for Drawn {
    fn initial(&self, random: &mut ChaCha8Rng) -> Vec<f64> {
        let field = |_| {
            let mean = random.random_range(-0.5..0.5);
            let shaped = move |value: f64| mean + if self.has_fronts { 0.6 * (1.5 * value).round() } else { value };
            self.space
                .smooth_noise(random, self.length * if self.has_fronts { 2.0 } else { 1.0 }, 1.0)
                .into_iter()
                .map(shaped)
        };
        self.linear.iter().flat_map(field).collect()
    }

    fn rate(&self, u: &[f64]) -> Vec<f64> {
        let cells = self.space.mesh.cells();
        let fields = u.chunks(cells).collect_vec();
        let mut rate = vec![0.0; u.len()];
        for Term { field, coefficient, factors } in &self.terms {
            let mut product = vec![*coefficient; cells];
            for &factor in factors {
                izip!(&mut product, self.values(factor, &fields)).for_each(|(product, value)| *product *= value);
            }
            izip!(&mut rate[field * cells..], product).for_each(|(rate, term)| *rate += term);
        }
        if !self.is_spectral() {
            return rate;
        }
        rate.chunks(cells).flat_map(|own| self.space.filter(own, |k| self.space.dealiasing(k).into())).collect()
    }

    fn stiffness(&self, u: &[f64]) -> f64 {
        let size = largest(u).max(1.0);
        let bound = |factor: &Factor| match factor {
            Factor::Value(_) | Factor::Size(_) => size,
            Factor::Sine(_) | Factor::Slope(..) => 2.0,
            Factor::Laplacian(_) | Factor::Smoothing(_) => 4.0 * self.space.mesh.grid.len() as f64,
        };
        let of_field = |(field, linear): (usize, &Linear)| {
            let own = self.terms.iter().filter(|term| term.field == field);
            let explicit: f64 =
                own.map(|term| term.coefficient.abs() * term.factors.iter().map(bound).product::<f64>()).sum();
            // The modes that hold anything must not turn far in a step.
            explicit / 2.0 + linear.dispersion.abs() * (5.0 / self.length).min(2.0).powi(3)
        };
        self.linear.iter().enumerate().map(of_field).fold(0.0, f64::max)
    }

    fn propagate(&self, u: Vec<f64>, h: f64) -> Vec<f64> {
        if !self.is_spectral() {
            return u;
        }
        let (step, gains) = &mut *self.gains.borrow_mut();
        if *step != h {
            let modes = self.linear.iter().cartesian_product(&self.space.wavenumbers);
            *gains = modes.map(|(linear, &k)| (h * linear.symbol(k)).exp()).collect();
            *step = h;
        }
        let cells = self.space.mesh.cells();
        let each = |(field, gains): (&[f64], &[Complex64])| {
            self.space.inverse(izip!(self.space.forward(field), gains).map(|(mode, gain)| mode * gain).collect())
        };
        izip!(u.chunks(cells), gains.chunks(cells)).flat_map(each).collect()
    }
}
