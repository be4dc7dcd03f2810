//! An ideal gas with shocks, by finite volumes: limited slopes in each cell, and the HLLC flux at each face.
//! Toro, "Riemann Solvers and Numerical Methods for Fluid Dynamics" (2009), has both, in chapters 13 and 10.

use itertools::{Itertools, izip};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::{Coefficient, Equation, Mesh, Physics};

/// As in The Well's multi-quadrant runs: uniform gas in each of a few boxes, and that data set's range of `gamma`.
pub const EULER: Equation = Equation {
    name: "euler",
    ranks: 1..=2,
    variables: &[("density", 0), ("energy", 0), ("momentum", 1)],
    coefficients: &[Coefficient::new("gamma", 1.13, 1.76)],
    cell_size: 1.0 / 32.0,
    frame_time: 0.0125,
    physics: |mesh, values| Box::new(Gas { mesh, gamma: values[0] }),
    ..Equation::PLAIN
};

/// Density, pressure, and the velocity along a face's normal and across it.
type Primitive = [f64; 4];
/// Density, energy and momentum, or their fluxes.
type Conserved = [f64; 4];

/// Limited slopes make no new extremes in steps of up to this share of a cell's crossing time.
const COURANT: f64 = 0.5;

struct Gas {
    mesh: Mesh,
    gamma: f64,
}

/// Van Leer's harmonic mean, which is 0 at an extreme.
fn limited(behind: f64, ahead: f64) -> f64 {
    if behind * ahead > 0.0 { 2.0 * behind * ahead / (behind + ahead) } else { 0.0 }
}

impl Gas {
    fn conserved(&self, [density, pressure, normal, across]: Primitive) -> Conserved {
        let energy = pressure / (self.gamma - 1.0) + density * (normal * normal + across * across) / 2.0;
        [density, energy, density * normal, density * across]
    }

    /// Each cell's, with the normal along `axis`.
    fn primitives(&self, state: &[f64], axis: usize) -> Vec<Primitive> {
        let cells = self.mesh.cells();
        let of_cell = |cell: usize| {
            let [density, energy, normal, across] =
                [0, 1, 2 + axis, 3 - axis].map(|field| state.get(field * cells + cell).copied().unwrap_or(0.0));
            let pressure = (self.gamma - 1.0) * (energy - (normal * normal + across * across) / density / 2.0);
            [density, pressure, normal / density, across / density]
        };
        (0..cells).map(of_cell).collect()
    }

    fn sound(&self, [density, pressure, ..]: Primitive) -> f64 {
        (self.gamma * pressure / density).sqrt()
    }

    fn flux(&self, left: Primitive, right: Primitive) -> Conserved {
        let sounds = [self.sound(left), self.sound(right)];
        let slowest = (left[2] - sounds[0]).min(right[2] - sounds[1]);
        let fastest = (left[2] + sounds[0]).max(right[2] + sounds[1]);
        let swept = [left[0] * (slowest - left[2]), right[0] * (fastest - right[2])];
        let contact = (right[1] - left[1] + swept[0] * left[2] - swept[1] * right[2]) / (swept[0] - swept[1]);
        let (upwind, wave) = if contact >= 0.0 { (left, slowest) } else { (right, fastest) };
        let [density, pressure, normal, across] = upwind;
        let held = self.conserved(upwind);
        let flux = [held[2], (held[1] + pressure) * normal, held[2] * normal + pressure, held[3] * normal];
        if slowest >= 0.0 || fastest <= 0.0 {
            return flux;
        }
        let mass = density * (wave - normal);
        let energy = held[1] / density + (contact - normal) * (contact + pressure / mass);
        let behind = [1.0, energy, contact, across].map(|specific| specific * mass / (wave - contact));
        std::array::from_fn(|field| flux[field] + wave * (behind[field] - held[field]))
    }
}

impl Physics for Gas {
    fn initial(&self, random: &mut ChaCha8Rng) -> Vec<f64> {
        let rank = self.mesh.grid.len();
        let mut boxes_along = |len: usize| {
            let boxes = random.random_range(2..=(len / 10).max(2));
            let shift = random.random_range(0..len);
            (0..len).map(|cell| (cell + shift) % len * boxes / len).collect_vec()
        };
        let boxes = self.mesh.grid.iter().map(|&len| boxes_along(len)).collect_vec();
        let mut gases = std::collections::HashMap::new();
        let mut gas = || [0.5..1.5, 0.5..1.5, -0.4..0.4, -0.4..0.4].map(|range| random.random_range(range));
        let cells = self.mesh.indices().map(|cell| {
            let place = izip!(&boxes, cell).map(|(boxes, index)| boxes[index]).collect_vec();
            let [density, pressure, x, y] = *gases.entry(place).or_insert_with(&mut gas);
            self.conserved([density, pressure, x, if rank > 1 { y } else { 0.0 }])
        });
        let cells = cells.collect_vec();
        (0..2 + rank).flat_map(|field| cells.iter().map(move |cell| cell[field])).collect()
    }

    fn rate(&self, state: &[f64]) -> Vec<f64> {
        let cells = self.mesh.cells();
        let mut rate = vec![0.0; state.len()];
        for (axis, &len) in self.mesh.grid.iter().enumerate() {
            let gas = self.primitives(state, axis);
            let step: usize = self.mesh.grid[axis + 1..].iter().product();
            let next = |cell: usize| if cell / step % len + 1 == len { cell - (len - 1) * step } else { cell + step };
            let next = (0..cells).map(next).collect_vec();
            let mut slopes = vec![[0.0; 4]; cells];
            for (before, &cell) in next.iter().enumerate() {
                let [before, own, after] = [before, cell, next[cell]].map(|cell| gas[cell]);
                slopes[cell] = std::array::from_fn(|at| limited(own[at] - before[at], after[at] - own[at]));
            }
            let at_face = |cell: usize, side: f64| std::array::from_fn(|at| gas[cell][at] + side * slopes[cell][at]);
            for (from, &to) in next.iter().enumerate() {
                let flux = self.flux(at_face(from, 0.5), at_face(to, -0.5));
                for (field, flux) in izip!([0, 1, 2 + axis, 3 - axis], flux).take(state.len() / cells) {
                    rate[field * cells + from] -= flux / self.mesh.cell_size;
                    rate[field * cells + to] += flux / self.mesh.cell_size;
                }
            }
        }
        rate
    }

    fn stiffness(&self, state: &[f64]) -> f64 {
        let rank = self.mesh.grid.len() as f64;
        let speed = |gas: Primitive| gas[2].abs() + gas[3].abs() + rank * self.sound(gas);
        self.primitives(state, 0).into_iter().map(speed).fold(0.0, f64::max) / self.mesh.cell_size / COURANT
    }
}
