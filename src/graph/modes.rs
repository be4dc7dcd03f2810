//! A domain's modes: complex waves along its periodic axes, and cosines between its walls.

use std::f64::consts::PI;
use std::sync::Arc;

use itertools::{Itertools, iproduct};
use luminal::prelude::Graph;

use super::ir::{Ir, NodeId};
use super::op::{Basis, Binary, Number, Op, Transform};
use super::shape::{CHANNEL, Shape};
use crate::base::domain::{Boundary, Domain};

/// The real and the imaginary part of a tensor. Either may be a constant.
pub type Complex = [NodeId; 2];

#[derive(Clone, Copy, PartialEq)]
struct Axis {
    /// Among a tensor's five.
    index: usize,
    cells: usize,
    basis: Basis,
}

impl Axis {
    fn modes(self) -> usize {
        if self.basis == Basis::Real { self.cells / 2 + 1 } else { self.cells }
    }

    /// In radians per cell.
    fn wavenumber(self, mode: usize) -> f64 {
        let half_waves = match self.basis {
            Basis::Cosine | Basis::Sine => mode as f64,
            _ if 2 * mode <= self.cells => 2.0 * mode as f64,
            _ => -2.0 * (self.cells - mode) as f64,
        };
        PI * half_waves / self.cells as f64
    }

    /// The wave that alternates from cell to cell. It is its own mirror image, so it has no direction to move in.
    fn is_nyquist(self, mode: usize) -> bool {
        self.basis != Basis::Cosine && 2 * mode == self.cells
    }

    /// What makes the transposed transform the inverse.
    fn weight(self, mode: usize) -> f64 {
        let is_alone = self.basis == Basis::Complex || mode == 0 || self.is_nyquist(mode);
        (if is_alone { 1.0 } else { 2.0 }) / self.cells as f64
    }
}

/// The sign that a function of the modes takes on when all waves turn round, as a set of factors. Bit 3 is -1 for every
/// mode. Bit `a` is -1 for all but the Nyquist mode along axis `a`, as that axis's own wavenumber is.
#[derive(Clone, Copy, PartialEq)]
pub struct Parity(u8);

impl Parity {
    pub const EVEN: Parity = Parity(0);
    pub const ODD: Parity = Parity(8);
    /// Of a function that is 0 wherever its parity would matter.
    pub const ANY: Parity = Parity(u8::MAX);

    pub fn times(self, other: Parity) -> Parity {
        if self == Parity::ANY || other == Parity::ANY { Parity::ANY } else { Parity(self.0 ^ other.0) }
    }

    pub fn is(self, other: Parity) -> bool {
        self == other || self == Parity::ANY
    }
}

#[derive(Clone, PartialEq)]
pub struct Modes(Vec<Axis>);

impl Modes {
    pub fn of(domain: &Domain) -> Modes {
        // Fields are real, so one periodic axis needs only half its waves.
        let halved = domain.boundary.iter().rposition(|&boundary| boundary == Boundary::Periodic);
        let axis = |axis: usize| Axis {
            index: 5 - domain.rank() + axis,
            cells: domain.grid[axis],
            basis: match domain.boundary[axis] {
                Boundary::Wall => Basis::Cosine,
                Boundary::Periodic if Some(axis) == halved => Basis::Real,
                Boundary::Periodic => Basis::Complex,
            },
        };
        Modes((0..domain.rank()).map(axis).collect())
    }

    /// Those that [`Modes::forward`] finds with these transforms, if there are such.
    pub fn of_transforms<'a>(transforms: impl Iterator<Item = &'a Transform> + Clone, field: Shape) -> Option<Modes> {
        let axis = |own: &Transform| Axis { index: own.axis, cells: field[own.axis], basis: own.basis };
        let modes = Modes(transforms.clone().map(axis).sorted_by_key(|axis| axis.index).collect());
        let waves = modes.0.iter().map(|axis| axis.basis).filter(|&basis| basis != Basis::Cosine).collect_vec();
        let is_halved =
            waves.iter().rev().zip(0..).all(|(&own, place)| own == [Basis::Real, Basis::Complex][place.min(1)]);
        let is_whole = modes.0.iter().map(|axis| axis.index).eq(5 - modes.0.len().clamp(1, 3)..5)
            && modes.0.iter().map(|axis| axis.cells).product::<usize>() == field.cells();
        let is_in_order = modes.ordered().map(|(_, axis)| axis.index).eq(transforms.map(|own| own.axis));
        (is_halved && is_whole && is_in_order).then_some(modes)
    }

    /// Of one channel.
    pub fn shape(&self) -> Shape {
        Shape::new(1, 1, &self.0.iter().map(|axis| axis.modes()).collect_vec())
    }

    pub fn is_complex(&self) -> bool {
        self.0.iter().any(|axis| axis.basis != Basis::Cosine)
    }

    /// In the order of the forward transform: values stay real for as long as they can.
    fn ordered(&self) -> impl DoubleEndedIterator<Item = (usize, Axis)> {
        let rank = |axis: &Axis| [Basis::Cosine, Basis::Real].iter().position(|&own| own == axis.basis).unwrap_or(2);
        self.0.iter().copied().enumerate().sorted_by_key(|(_, axis)| rank(axis))
    }

    /// For each mode, the product of a factor from each axis.
    fn values(&self, factor: impl Fn(usize, Axis, usize) -> f64) -> Arc<[Number]> {
        let along = |(place, &axis): (usize, &Axis)| (0..axis.modes()).map(|mode| factor(place, axis, mode)).collect();
        let factors: Vec<Vec<f64>> = self.0.iter().enumerate().map(along).pad_using(3, |_| vec![1.0]).collect();
        iproduct!(&factors[0], &factors[1], &factors[2]).map(|(z, y, x)| Number::new((z * y * x) as f32)).collect()
    }

    fn table(&self, graph: &mut Graph, name: &str, factor: impl Fn(usize, Axis, usize) -> f64) -> NodeId {
        graph.push(Op::Table(self.values(factor)), self.shape(), &[], &name.into())
    }

    /// What [`Modes::inverse`] multiplies a spectrum by.
    pub fn inverse_weights(&self) -> Arc<[Number]> {
        self.values(|_, axis, mode| axis.weight(mode))
    }

    /// That of a table. Only the modes whose opposites are in the table too can tell, and only those matter.
    pub fn parity(&self, table: &[Number]) -> Option<Parity> {
        let paired = |axis: &Axis| {
            let axis = *axis;
            (0..axis.modes()).filter(move |&mode| axis.basis != Basis::Real || mode == 0 || axis.is_nyquist(mode))
        };
        let holds = |Parity(factors): Parity| {
            self.0.iter().map(paired).multi_cartesian_product().all(|modes| {
                let (mut own, mut opposite, mut flips) = (0, 0, factors >> 3);
                for (place, (axis, mode)) in self.0.iter().zip(modes).enumerate() {
                    own = own * axis.modes() + mode;
                    opposite *= axis.modes();
                    opposite += if axis.basis == Basis::Cosine { mode } else { (axis.cells - mode) % axis.cells };
                    flips += factors >> place & u8::from(!axis.is_nyquist(mode));
                }
                table[opposite].get() == table[own].get() * if flips % 2 == 0 { 1.0 } else { -1.0 }
            })
        };
        if holds(Parity::EVEN) && holds(Parity::ODD) {
            return Some(Parity::ANY);
        }
        [0, 8, 1, 2, 4].map(Parity).into_iter().find(|&parity| holds(parity))
    }

    /// In radians per cell. For `odd` powers of it, the Nyquist mode's is 0.
    pub fn wavenumber(&self, graph: &mut Graph, along: usize, odd: bool) -> NodeId {
        self.along(graph, along, odd, |k| k)
    }

    /// A function of the same.
    pub fn along(&self, graph: &mut Graph, along: usize, odd: bool, function: impl Fn(f64) -> f64) -> NodeId {
        self.table(graph, "wavenumber", |place, axis, mode| match place == along {
            true if odd && axis.is_nyquist(mode) => 0.0,
            true => function(axis.wavenumber(mode)),
            false => 1.0,
        })
    }

    /// 1 for the modes that `keeps` along every axis, given the size of their wavenumber as a share of the largest.
    pub fn band(&self, graph: &mut Graph, keeps: impl Fn(f64) -> bool) -> NodeId {
        self.table(graph, "band", |_, axis, mode| f64::from(keeps(axis.wavenumber(mode).abs() / PI)))
    }

    /// 0 for the modes that cannot move, else 1.
    pub fn movable(&self, graph: &mut Graph) -> NodeId {
        self.table(graph, "movable", |_, axis, mode| f64::from(!axis.is_nyquist(mode)))
    }

    pub fn forward(&self, graph: &mut Graph, x: NodeId) -> Complex {
        let channels = graph.shape(x).channels();
        let spectrum = self.ordered().fold(x, |x, (_, Axis { index, cells, basis })| {
            graph.transform(x, Transform { axis: index, basis, transposed: false }, cells)
        });
        let real = graph.slice(spectrum, CHANNEL, 0, channels);
        [real, if self.is_complex() { graph.slice(spectrum, CHANNEL, channels, channels) } else { graph.number(0.0) }]
    }

    /// Along the axis `sine`, which has walls, each mode is a sine in place of its cosine.
    pub fn inverse(&self, graph: &mut Graph, spectrum: Complex, sine: Option<usize>) -> NodeId {
        let parts = &spectrum[..1 + usize::from(self.is_complex())];
        let shape = spectrum.iter().fold(self.shape(), |shape, &part| shape.join(graph.shape(part)));
        let parts = parts.iter().map(|&part| graph.broadcast(part, shape)).collect_vec();
        let joined = graph.concat(&parts, CHANNEL);
        let weights = graph.push(Op::Table(self.inverse_weights()), self.shape(), &[], &"inverse".into());
        let weighted = graph.binary(Binary::Mul, weights, joined);
        self.ordered().rev().fold(weighted, |x, (place, Axis { index, cells, basis })| {
            let basis = if Some(place) == sine { Basis::Sine } else { basis };
            graph.transform(x, Transform { axis: index, basis, transposed: true }, cells)
        })
    }
}

pub fn is_zero(graph: &Graph, x: NodeId) -> bool {
    match graph.node(x).op {
        Op::Constant(value) => value.get() == 0.0,
        Op::Broadcast => is_zero(graph, graph.inputs(x)[0]),
        _ => false,
    }
}

/// Arithmetic that leaves out the parts that are 0, so that a real spectrum costs no more than a real one should.
pub trait ComplexArithmetic {
    fn product(&mut self, a: NodeId, b: NodeId) -> NodeId;
    /// `a + factor * b`.
    fn add_scaled(&mut self, a: NodeId, factor: f32, b: NodeId) -> NodeId;

    fn times(&mut self, a: Complex, b: Complex) -> Complex {
        let [real, turned, first, second] = [(0, 0), (1, 1), (0, 1), (1, 0)].map(|(i, j)| self.product(a[i], b[j]));
        [self.add_scaled(real, -1.0, turned), self.add_scaled(first, 1.0, second)]
    }

    fn times_real(&mut self, factor: NodeId, z: Complex) -> Complex {
        z.map(|part| self.product(factor, part))
    }

    /// `a + factor * b`.
    fn plus(&mut self, a: Complex, factor: f32, b: Complex) -> Complex {
        [0, 1].map(|part| self.add_scaled(a[part], factor, b[part]))
    }
}

impl ComplexArithmetic for Graph {
    fn product(&mut self, a: NodeId, b: NodeId) -> NodeId {
        if is_zero(self, a) || is_zero(self, b) { self.number(0.0) } else { self.binary(Binary::Mul, a, b) }
    }

    fn add_scaled(&mut self, a: NodeId, factor: f32, b: NodeId) -> NodeId {
        if is_zero(self, b) {
            return a;
        } else if is_zero(self, a) {
            return self.scale(b, factor);
        }
        let term = self.scale(b, factor.abs());
        self.binary(if factor < 0.0 { Binary::Sub } else { Binary::Add }, a, term)
    }
}
