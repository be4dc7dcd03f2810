//! Lays points of many dimensions out in a plane. The same points always give the same picture.

use itertools::Itertools;
use ndarray::{Array1, Array2, Axis};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

pub type Position = [f64; 2];

/// umap-learn's defaults. `CURVE` is its (a, b) for `min_dist` 0.1.
const NEIGHBOURS: usize = 15;
const CURVE: (f64, f64) = (1.577, 0.895);
const EPOCHS: usize = 500;
const REPULSIONS: usize = 5;

/// Points, known by the products of their differences from the mean. That is small however many dimensions they have.
pub struct Cloud {
    products: Array2<f64>,
}

impl Cloud {
    /// A point in each row, of which there is at least one.
    pub fn new(mut points: Array2<f32>) -> Cloud {
        // From the first point first, so that what all have in common costs no precision.
        points -= &points.row(0).to_owned();
        if let Some(mean) = points.mean_axis(Axis(0)) {
            points -= &mean;
        }
        Cloud { products: points.dot(&points.t()).mapv(f64::from) }
    }

    pub fn len(&self) -> usize {
        self.products.nrows()
    }

    /// The root mean square distance from the mean.
    pub fn radius(&self) -> f64 {
        (self.products.diag().sum() / self.len() as f64).sqrt()
    }

    pub fn distance(&self, a: usize, b: usize) -> f64 {
        (self.products[[a, a]] + self.products[[b, b]] - 2.0 * self.products[[a, b]]).max(0.0).sqrt()
    }

    /// All other points, the nearest first.
    pub fn neighbours(&self, of: usize) -> impl Iterator<Item = usize> {
        let others = (0..self.len()).filter(|&other| other != of);
        others.sorted_by(|&a, &b| self.distance(of, a).total_cmp(&self.distance(of, b)))
    }

    /// The first two principal components, by power iteration, and each one's share of the variance.
    pub fn pca(&self) -> (Vec<Position>, [f64; 2]) {
        let (mut rest, mut random) = (self.products.clone(), ChaCha8Rng::seed_from_u64(0));
        let [first, second] = [(); 2].map(|()| {
            let (mut direction, mut variance) = (Array1::from_shape_fn(self.len(), |_| random.random::<f64>()), 0.0);
            for _ in 0..500 {
                direction = rest.dot(&direction);
                variance = direction.dot(&direction).sqrt();
                direction /= variance.max(f64::MIN_POSITIVE);
            }
            rest.indexed_iter_mut().for_each(|((a, b), product)| *product -= variance * direction[a] * direction[b]);
            (direction * variance.sqrt(), variance / self.products.diag().sum().max(f64::MIN_POSITIVE))
        });
        (first.0.into_iter().zip(second.0).map(Position::from).collect(), [first.1, second.1])
    }

    /// McInnes, Healy and Melville (2018), algorithms 2, 3 and 5, with exact neighbours and starting from `pca`.
    /// The crates that have it cannot be seeded, or bring a linear algebra library for a few hundred points.
    pub fn umap(&self) -> Vec<Position> {
        let ((mut positions, _), mut random) = (self.pca(), ChaCha8Rng::seed_from_u64(0));
        let extent = positions.iter().flatten().fold(f64::MIN_POSITIVE, |most, value| most.max(value.abs()));
        positions
            .iter_mut()
            .flatten()
            .for_each(|value| *value = 10.0 * *value / extent + 1e-3 * random.random::<f64>());
        let (edges, (a, b)) = (self.fuzzy_edges(), CURVE);
        for epoch in 0..EPOCHS {
            let rate = 1.0 - epoch as f64 / EPOCHS as f64;
            let push = |from: Position, to: Position, force: &dyn Fn(f64) -> f64| {
                let apart = [0, 1].map(|axis| to[axis] - from[axis]);
                let squared = apart[0].powi(2) + apart[1].powi(2);
                apart.map(|along| if squared > 0.0 { rate * (force(squared) * along).clamp(-4.0, 4.0) } else { 0.0 })
            };
            let attraction = |squared: f64| -2.0 * a * b * squared.powf(b - 1.0) / (1.0 + a * squared.powf(b));
            let repulsion = |squared: f64| 2.0 * b / ((1e-3 + squared) * (1.0 + a * squared.powf(b)));
            for &(own, other, weight) in &edges {
                if random.random::<f64>() >= weight {
                    continue;
                }
                let step = push(positions[other], positions[own], &attraction);
                positions[own] = [0, 1].map(|axis| positions[own][axis] + step[axis]);
                positions[other] = [0, 1].map(|axis| positions[other][axis] - step[axis]);
                for _ in 0..REPULSIONS {
                    let step = push(positions[random.random_range(0..self.len())], positions[own], &repulsion);
                    positions[own] = [0, 1].map(|axis| positions[own][axis] + step[axis]);
                }
            }
        }
        positions
    }

    /// Each pair of neighbours, both ways, with the chance that either counts the other as one.
    fn fuzzy_edges(&self) -> Vec<(usize, usize, f64)> {
        let mut chances = Array2::<f64>::zeros(self.products.dim());
        for own in 0..self.len() {
            let near = self.neighbours(own).take(NEIGHBOURS - 1).collect_vec();
            let chance = |other, width: f64| (-(self.distance(own, other) - self.distance(own, near[0])) / width).exp();
            let (mut low, mut high) = (0.0, near.last().map_or(0.0, |&last| self.distance(own, last)) + 1e-30);
            for _ in 0..40 {
                let width = (low + high) / 2.0;
                let total: f64 = near.iter().map(|&other| chance(other, width)).sum();
                *(if total > (near.len() as f64 + 1.0).log2() { &mut high } else { &mut low }) = width;
            }
            near.iter().for_each(|&other| chances[[own, other]] = chance(other, high));
        }
        let either = &chances + &chances.t() - &chances * &chances.t();
        either.indexed_iter().filter(|(_, chance)| **chance > 0.0).map(|((a, b), chance)| (a, b, *chance)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::noise;

    #[test]
    fn pca_finds_the_longest_axes() {
        let points = ndarray::array![[3.0, 0.0, 7.0], [-3.0, 0.0, 7.0], [0.0, 1.0, 7.0], [0.0, -1.0, 7.0]];
        let (positions, shares) = Cloud::new(points).pca();
        let sizes = positions.iter().flatten().map(|value| (value.abs() * 1e6).round() / 1e6).collect_vec();
        assert_eq!(sizes, [3.0, 0.0, 3.0, 0.0, 0.0, 1.0, 0.0, 1.0]);
        assert!((shares[0] - 0.9).abs() < 1e-9 && (shares[1] - 0.1).abs() < 1e-9);
    }

    #[test]
    fn umap_parts_more_clusters_than_pca_can() {
        let mut points = Array2::from_shape_vec((320, 20), noise(6400, 1)).unwrap() * 0.08;
        (0..320).for_each(|point| points[[point, point % 16]] += 1.0);
        let strays = |positions: &[Position]| {
            let plane = Cloud::new(Array2::from_shape_fn((320, 2), |(point, axis)| positions[point][axis] as f32));
            (0..320).filter(|&point| plane.neighbours(point).take(10).any(|near| near % 16 != point % 16)).count()
        };
        let cloud = Cloud::new(points);
        assert_eq!(strays(&cloud.umap()), 0);
        assert!(strays(&cloud.pca().0) > 10);
    }

    #[test]
    fn equal_points_stay_finite() {
        for len in [1, 2, 30] {
            let cloud = Cloud::new(Array2::ones((len, 4)));
            assert!(cloud.umap().iter().chain(&cloud.pca().0).flatten().all(|value| value.is_finite()));
        }
    }
}
