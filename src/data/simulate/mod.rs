//! Small simulations with coefficients that vary between trajectories, so that nobody needs a download to start.

mod channel;
mod euler;
mod flows;
mod plate;
mod random;
mod reactions;
mod source;
pub mod spectral;
#[cfg(test)]
mod tests;
mod waves;

use std::path::Path;

use itertools::{Itertools, izip};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

pub use source::Simulator;

use super::{Axis, Coefficients, Description, Particulars, Variable, Writer};
use crate::base::domain::Boundary;
use crate::base::outputs::Guard;
use crate::base::sides::{Side, Sides, WALLS};
use crate::base::text::suggest;
use crate::{Error, Result};

const NAMED: [Equation; 13] = [
    flows::ADVECTION_DIFFUSION,
    flows::BURGERS,
    reactions::DIFFUSION_REACTION,
    reactions::GRAY_SCOTT,
    flows::SHALLOW_WATER,
    flows::INCOMPRESSIBLE,
    flows::KOLMOGOROV,
    euler::EULER,
    waves::KURAMOTO_SIVASHINSKY,
    waves::KORTEWEG_DE_VRIES,
    waves::WAVE,
    plate::HEATED_PLATE,
    channel::HEATED_CHANNEL,
];

fn all() -> impl Iterator<Item = &'static Equation> + Clone {
    const { &NAMED }.iter().chain(const { &random::FAMILIES })
}

/// In one trajectory, which is held in memory until it is written.
const MAX_VALUES: usize = 1 << 28;
/// Between two frames. Past this, the coefficients are far from what the frames can resolve.
const MAX_SUBSTEPS: f64 = 1e4;

pub struct Equation {
    pub name: &'static str,
    ranks: std::ops::RangeInclusive<usize>,
    grid: &'static [usize],
    boundary: Boundary,
    /// Of the first axis.
    ends: fn() -> Sides,
    is_outside: fn(grid: &[usize], cell: &[usize]) -> bool,
    /// Names and tensor orders.
    variables: &'static [(&'static str, usize)],
    /// Fields that do not change. They follow the others in the state.
    constants: &'static [&'static str],
    /// Fields that drive it. They follow the constant ones, and whatever follows them is not stored.
    inputs: &'static [&'static str],
    coefficients: &'static [Coefficient],
    cell_size: f64,
    frame_time: f64,
    /// It is solved on a grid this many times finer than the one that is stored.
    refinement: usize,
    /// The frames that pass before the first that is stored, so that chaos has set in.
    warm_up: usize,
    physics: fn(Mesh, &[f64]) -> Box<dyn Physics>,
}

impl Equation {
    /// What an equation has unless it says otherwise.
    const PLAIN: Equation = Equation {
        name: "",
        ranks: 1..=3,
        grid: &[32, 32],
        boundary: Boundary::Periodic,
        ends: || WALLS,
        is_outside: |_, _| false,
        variables: &[],
        constants: &[],
        inputs: &[],
        coefficients: &[],
        cell_size: 1.0,
        frame_time: 1.0,
        refinement: 1,
        warm_up: 0,
        physics: |_, _| unreachable!("each equation has its own physics"),
    };
}

/// Drawn for each trajectory: uniformly in its logarithm if both ends are positive, else uniformly.
#[derive(Clone, Copy)]
struct Coefficient {
    name: &'static str,
    range: [f64; 2],
}

impl Coefficient {
    const fn new(name: &'static str, low: f64, high: f64) -> Coefficient {
        Coefficient { name, range: [low, high] }
    }

    fn draw(&self, random: &mut ChaCha8Rng) -> f64 {
        let ([low, high], share) = (self.range, random.random::<f64>());
        if low > 0.0 { low * (high / low).powf(share) } else { low + (high - low) * share }
    }
}

#[derive(Clone)]
pub struct Mesh {
    pub grid: Vec<usize>,
    pub cell_size: f64,
}

impl Mesh {
    fn cells(&self) -> usize {
        self.grid.iter().product()
    }

    /// Pairs of cells that share a face. A wall has no pair, so nothing flows through it.
    fn faces(&self, boundary: Boundary) -> Vec<[usize; 2]> {
        let mut faces = vec![];
        for (axis, &len) in self.grid.iter().enumerate() {
            let step: usize = self.grid[axis + 1..].iter().product();
            faces.extend((0..self.cells()).filter_map(|cell| match cell / step % len + 1 == len {
                true => (boundary == Boundary::Periodic).then(|| [cell, cell - (len - 1) * step]),
                false => Some([cell, cell + step]),
            }));
        }
        faces
    }

    /// Each cell's index along each axis, row-major.
    pub fn indices(&self) -> impl Iterator<Item = Vec<usize>> {
        self.grid.iter().map(|&len| 0..len).multi_cartesian_product()
    }
}

/// du/dt = L u + N(u), for a state that is `[field, grid..]`.
trait Physics {
    fn initial(&self, random: &mut ChaCha8Rng) -> Vec<f64>;
    /// N(u).
    fn rate(&self, u: &[f64]) -> Vec<f64>;
    /// A bound on how fast N changes the state, which sets the step.
    fn stiffness(&self, u: &[f64]) -> f64;

    /// Chooses what the inputs do until the next frame.
    fn steer(&self, _u: &mut [f64], _random: &mut ChaCha8Rng) {}

    /// exp(h L) u.
    fn propagate(&self, u: Vec<f64>, _h: f64) -> Vec<f64> {
        u
    }
}

/// Lawson's Runge-Kutta method of order 4: exact in L, and the classical method where L is 0.
fn advance(physics: &dyn Physics, mut u: Vec<f64>, time: f64) -> Option<Vec<f64>> {
    let steps = Some((time * physics.stiffness(&u)).ceil()).filter(|&steps| steps <= MAX_SUBSTEPS)?.max(1.0);
    let h = time / steps;
    let half = |u| physics.propagate(u, h / 2.0);
    let plus = |u: &[f64], factor: f64, v: &[f64]| izip!(u, v).map(|(u, v)| u + factor * v).collect_vec();
    for _ in 0..steps as usize {
        let (first, middle) = (half(physics.rate(&u)), half(u));
        let second = physics.rate(&plus(&middle, h / 2.0, &first));
        let third = physics.rate(&plus(&middle, h / 2.0, &second));
        let fourth = physics.rate(&half(plus(&middle, h, &third)));
        let most = izip!(middle, first, second, third).map(|(u, a, b, c)| u + h / 6.0 * (a + 2.0 * (b + c)));
        u = plus(&half(most.collect()), h / 6.0, &fourth);
    }
    u.iter().all(|&value| (value as f32).is_finite()).then_some(u)
}

pub struct Request<'a> {
    pub name: &'a str,
    pub grid: Option<&'a [usize]>,
    pub trajectories: usize,
    pub frames: usize,
    /// Coefficients, each with a value or a range `low..high`.
    pub settings: &'a [(String, String)],
    pub seed: u64,
}

pub struct Simulation {
    equation: &'static Equation,
    pub description: Description,
    coefficients: Vec<Coefficient>,
    /// For each cell.
    is_outside: Vec<bool>,
    pub trajectories: usize,
    pub frames: usize,
    seed: u64,
}

impl Simulation {
    pub fn new(request: &Request) -> Result<Simulation> {
        let &Request { name, trajectories, frames, seed, .. } = request;
        let unknown = || {
            Error::Invalid(format!(
                "no simulation is called `{name}`: {}",
                suggest(name, all().map(|known| known.name))
            ))
        };
        let equation = all().find(|known| known.name == name.to_lowercase().replace('_', "-")).ok_or_else(unknown)?;
        let grid = request.grid.unwrap_or(equation.grid);
        if !equation.ranks.contains(&grid.len()) || grid.iter().any(|&len| len < 4) {
            let ranks = crate::base::text::alternatives(equation.ranks.clone().map(|rank| format!("{rank}D")));
            return Err(Error::Invalid(format!("{name} takes a {ranks} grid, with at least 4 cells along each axis")));
        }
        let axes = grid.iter().zip(["x", "y", "z"]).map(|(&len, name)| Axis::new(name, len, Some(equation.boundary)));
        let variables = equation.variables.iter().map(|&(name, order)| Variable { name: name.into(), order });
        let mut description = Description::new(equation.name, axes.collect(), variables.collect());
        description.constants = equation.constants.iter().map(Variable::scalar).collect();
        description.inputs = equation.inputs.iter().map(Variable::scalar).collect();
        let ends = (equation.ends)();
        description.axes[0].is_open = ends.each_ref().map(|side| *side != Side::Wall);
        description.axes[0].sides = ends;
        if (description.domain()?.cells() * description.channels().len()).saturating_mul(frames) > MAX_VALUES {
            return Err(Error::Limit("one trajectory would take over 1 GB: use a smaller grid or fewer frames".into()));
        }
        for axis in &mut description.axes {
            axis.coordinates = Some((0..axis.len).map(|cell| (cell as f64 + 0.5) * equation.cell_size).collect());
        }
        let is_used = |name: &str| !["_x", "_y", "_z"][grid.len()..].iter().any(|axis| name.ends_with(axis));
        let mut coefficients = equation.coefficients.iter().filter(|own| is_used(own.name)).copied().collect_vec();
        request.settings.iter().try_for_each(|(name, text)| set(&mut coefficients, name, text))?;
        let mesh = Mesh { grid: grid.into(), cell_size: equation.cell_size };
        let is_outside = mesh.indices().map(|cell| (equation.is_outside)(grid, &cell)).collect_vec();
        description.is_masked = is_outside.contains(&true);
        Ok(Simulation { equation, description, coefficients, is_outside, trajectories, frames, seed })
    }

    /// Each coefficient's name and range.
    pub fn ranges(&self) -> impl Iterator<Item = (&str, [f64; 2])> {
        self.coefficients.iter().map(|coefficient| (coefficient.name, coefficient.range))
    }

    pub fn frame_time(&self) -> f64 {
        self.equation.frame_time
    }

    fn trajectory_len(&self) -> usize {
        self.description.cells() * self.description.channels().len() * self.frames
    }

    pub fn coefficients(&self, trajectory: usize) -> Coefficients {
        self.ranges().map(|(name, _)| name.to_owned()).zip(self.draw(trajectory).0).collect()
    }

    /// A trajectory's coefficients, and the generator for its first frame.
    fn draw(&self, trajectory: usize) -> (Vec<f64>, ChaCha8Rng) {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(trajectory as u64);
        (self.coefficients.iter().map(|coefficient| coefficient.draw(&mut random)).collect(), random)
    }

    fn trajectory(&self, index: usize) -> Result<Vec<Vec<f32>>> {
        let (&Equation { refinement, cell_size, frame_time, warm_up, physics, .. }, (values, mut random)) =
            (self.equation, self.draw(index));
        let grid = self.description.grid().iter().map(|len| len * refinement).collect();
        let mesh = Mesh { grid, cell_size: cell_size / refinement as f64 };
        let stored = mesh.indices().positions(|cell| cell.iter().all(|index| index % refinement == 0)).collect_vec();
        let (cells, physics) = (mesh.cells(), physics(mesh, &values));
        let states = std::iter::successors(Some(physics.initial(&mut random)), |u| {
            let mut u = u.clone();
            physics.steer(&mut u, &mut random);
            advance(&*physics, u, frame_time)
        });
        let (fields, channels) = (self.description.fields().len(), self.description.channels().len());
        let sampled = |u: Vec<f64>| {
            let places = (0..channels).cartesian_product(izip!(&stored, &self.is_outside));
            let value = |(channel, (cell, &is_outside)): (usize, (&usize, &bool))| match is_outside && channel < fields
            {
                true => f32::NAN,
                false => u[channel * cells + cell] as f32,
            };
            places.map(value).collect()
        };
        let frames = states.skip(warm_up).take(self.frames).map(sampled).collect_vec();
        if frames.len() < self.frames {
            let values = self.ranges().zip(values).map(|((name, _), value)| format!("{name}={value:.3e}")).join(", ");
            return Err(Error::Invalid(format!(
                "trajectory {index} blows up or is too stiff at frame {}, with {values}",
                frames.len()
            )));
        }
        Ok(frames)
    }

    /// `on_done` is told of each few trajectories.
    pub fn write(&self, path: &Path, guard: Guard, on_done: impl Fn(usize)) -> Result<()> {
        let times = (0..self.frames).map(|frame| frame as f64 * self.equation.frame_time).collect_vec();
        let mut writer = Writer::create(path, guard, &self.description, self.trajectories, self.frames)?;
        if self.description.is_masked {
            writer.mark(&self.is_outside);
        }
        let domain = self.description.domain()?;
        let given = domain.state_len()..domain.state_len() + domain.constants_len();
        for batch in (0..self.trajectories).collect_vec().chunks(rayon::current_num_threads()) {
            let simulated: Vec<_> = batch.par_iter().map(|&index| self.trajectory(index)).collect();
            for (&index, frames) in batch.iter().zip(simulated) {
                let coefficients = self.coefficients(index);
                let frames = frames?;
                let constants = frames[0][given.clone()].to_vec();
                writer.introduce(Particulars { times: times.clone(), coefficients, constants, origin: None })?;
                for (frame, values) in frames.iter().enumerate() {
                    let changing = [&values[..given.start], &values[given.end..]];
                    writer.write(index, frame, changing.iter().flat_map(|part| part.chunks(domain.cells())))?;
                }
            }
            on_done(batch.len());
        }
        writer.finish().map(drop)
    }
}

fn set(coefficients: &mut [Coefficient], name: &str, text: &str) -> Result<()> {
    let names = coefficients.iter().map(|coefficient| coefficient.name).collect_vec();
    let Some(coefficient) = coefficients.iter_mut().find(|coefficient| coefficient.name == name) else {
        return Err(Error::Invalid(format!("this simulation has no coefficient `{name}`: {}", suggest(name, names))));
    };
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    let least = if coefficient.range[0] < 0.0 { f64::MIN } else { 0.0 };
    match [low, high].map(|end| end.trim().parse::<f64>()) {
        [Ok(low), Ok(high)] if least <= low && low <= high && high.is_finite() => coefficient.range = [low, high],
        _ => {
            let sign = if least == 0.0 { ", not below 0" } else { "" };
            return Err(Error::Invalid(format!(
                "`{name}` takes a number or a rising range such as 0.1..0.5{sign}, but it is `{text}`"
            )));
        }
    }
    Ok(())
}
