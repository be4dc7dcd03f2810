//! Searches a dictionary for the weighted sum of its operators that explains a context.
//!
//! By the trapezoid rule, the change between frames is nearly linear in the weights, which ranks every small subset at
//! little cost. The best few of each size get their weights through the solver, and the frames that were held back
//! choose among them. No weight is negative, because diffusion that runs backwards fits well and then blows up.

use std::ops::Range;

use itertools::{Itertools, izip};
use nalgebra::{DMatrix, DVector};

use super::recording::Run;
use crate::Result;
use crate::backend::Device;
use crate::base::domain::Domain;
use crate::base::metrics::mean_square_error;
use crate::config::solver::Settings;
use crate::lang::Spec;
use crate::model::adaptation::{Composition, PARTS, joined};
use crate::model::sensitivity::{Follower, Shot, follower};

/// The subsets of each size that go through the solver.
const SHORTLIST: usize = 3;
const NEWTON_STEPS: usize = 6;
/// A sum with more parts must have at most this share of the error.
const PARSIMONY: f64 = 0.8;
/// Once a sum leaves less than this share of the change, more parts would only fit rounding.
const SETTLED: f64 = 1e-4;
/// The rates of all operators in all fitted frames have no more values than this, unless one pair of frames does.
const MOST_VALUES: usize = 1 << 24;
/// The step of a finite difference, as a share of the sum of the weights.
const NUDGE: f64 = 3e-3;

pub struct Composer {
    /// du/dt of one operator.
    rate: Box<dyn Follower>,
    sum: Box<dyn Follower>,
    settings: Settings,
    cells: usize,
    dictionary: Vec<Vec<f32>>,
}

#[derive(Clone)]
struct Sum {
    entries: Vec<usize>,
    weights: DVector<f64>,
}

struct Search<'a> {
    composer: &'a Composer,
    run: &'a Run,
    /// The first frames of the pairs that weights are fitted to. All frames after those pairs are held back.
    fitted: Range<usize>,
}

impl Composer {
    pub fn new(
        device: &Device,
        spec: &Spec,
        domain: &Domain,
        learned: &[Vec<f32>],
        dictionary: Vec<Vec<f32>>,
    ) -> Result<Composer> {
        let sum = spec.sum_of(PARTS).operator(domain)?;
        Ok(Composer {
            rate: follower(device, spec.operator(domain)?.network, learned)?,
            settings: sum.settings.solver,
            sum: follower(device, sum.network.for_solver(), learned)?,
            cells: domain.cells(),
            dictionary,
        })
    }

    /// The θ of a sum of [`PARTS`]. If none beats standing still, its one part is the `discovered` operator.
    pub fn compose(&self, run: &Run, discovered: &[f32]) -> Result<(Vec<f32>, Composition)> {
        let held_back_frames = (run.len() / 4).max(1);
        let end = run.len() - 1 - held_back_frames;
        let affordable = (MOST_VALUES / (self.dictionary.len() * run.states[0].len())).max(1);
        let search = Search { composer: self, run, fitted: end.saturating_sub(affordable)..end };
        let slopes = search.slopes()?;
        let gram = slopes.tr_mul(&slopes);
        let mut best = Sum { entries: vec![], weights: DVector::zeros(0) };
        let mut error = 1.0;
        let mut target = search.weighted(|pair| (&run.states[pair + 1], &run.states[pair]));
        for size in 1..=PARTS {
            let mut bar = PARSIMONY.powi(i32::from(size > 1)) * error;
            let mut closest: Option<(Sum, DVector<f64>)> = None;
            for start in shortlist(&gram, &slopes.tr_mul(&target), size) {
                let Some((sum, residual)) = search.fit(start)? else { continue };
                let held_back = search.held_back_error(&self.theta_of(&sum))?;
                if held_back < bar {
                    best = sum.clone();
                    error = held_back;
                    bar = held_back;
                }
                if closest.as_ref().is_none_or(|(_, least)| residual.norm() < least.norm()) {
                    closest = Some((sum, residual));
                }
            }
            if error < SETTLED {
                break;
            }
            // From here on the trapezoid rule need only be right about what this sum leaves.
            if let Some((Sum { entries, weights }, residual)) = closest {
                target = residual + slopes.select_columns(&entries) * weights;
            }
        }
        let discovered = joined(&[discovered], &[1.0]);
        let discovered_error = search.held_back_error(&discovered)?;
        let theta = if best.entries.is_empty() { discovered } else { self.theta_of(&best) };
        Ok((theta, Composition { entries: best.entries, held_back_frames, error, discovered_error }))
    }

    fn theta_of(&self, Sum { entries, weights }: &Sum) -> Vec<f32> {
        let parts = entries.iter().map(|&entry| &self.dictionary[entry][..]);
        joined(&parts.collect_vec(), weights.as_slice())
    }
}

/// The subsets of this size whose least squares explain most, among those whose weights are all above 0.
fn shortlist(gram: &DMatrix<f64>, moments: &DVector<f64>, size: usize) -> impl Iterator<Item = Sum> + use<> {
    let solved = (0..moments.len()).combinations(size).filter_map(|entries| {
        let own = DMatrix::from_fn(size, size, |row, column| gram[(entries[row], entries[column])]);
        let moments = moments.select_rows(&entries);
        let weights = own.cholesky()?.solve(&moments);
        (weights.min() > 0.0).then(|| (weights.dot(&moments), Sum { entries, weights }))
    });
    solved.k_largest_by(SHORTLIST, |a, b| a.0.total_cmp(&b.0)).map(|(_, sum)| sum).collect_vec().into_iter()
}

impl Search<'_> {
    fn shot(&self, theta: &[f32], frames: Range<usize>) -> Shot<'_> {
        let Run { states, constants, legs, .. } = self.run;
        Shot { state: states[frames.start].clone(), theta: theta.into(), constants, legs: &legs[frames] }
    }

    /// For each field, 1 over the size of its change between two frames. One that hardly changes must not drown the others.
    fn sensitivities(&self, from: usize, to: usize) -> Vec<f64> {
        let [from, to] = [from, to].map(|frame| self.run.states[frame].chunks(self.composer.cells));
        let changes = izip!(from, to).map(|(from, to)| mean_square_error(from, to).sqrt()).collect_vec();
        let least = 0.1 * changes.iter().copied().fold(1e-6, f64::max);
        changes.into_iter().map(|change| change.max(least).recip()).collect()
    }

    /// The first of two states less the second, for each fitted pair, as shares of that pair's change.
    fn weighted<'s>(&self, states: impl Fn(usize) -> (&'s Vec<f32>, &'s Vec<f32>)) -> DVector<f64> {
        let cells = self.composer.cells;
        let mut values = Vec::with_capacity(self.fitted.len() * self.run.states[0].len());
        for pair in self.fitted.clone() {
            let (first, second) = states(pair);
            for (first, second, scale) in
                izip!(first.chunks(cells), second.chunks(cells), self.sensitivities(pair, pair + 1))
            {
                values.extend(
                    izip!(first, second).map(|(&first, &second)| scale * (f64::from(first) - f64::from(second))),
                );
            }
        }
        values.into()
    }

    /// A column for each operator: its change over each pair, by the trapezoid rule.
    fn slopes(&self) -> Result<DMatrix<f64>> {
        let Range { start, end } = self.fitted;
        let gaps = self.run.gaps();
        let zeros = vec![0.0; self.run.states[0].len()];
        let column = |theta: &Vec<f32>| {
            let shots = (start..=end).map(|frame| self.shot(theta, frame..frame + 1)).collect_vec();
            let rates = self.composer.rate.evaluate(&shots)?;
            let change = |((before, after), gap): ((&Vec<f32>, &Vec<f32>), &f64)| {
                izip!(before, after).map(|(before, after)| (before + after) * *gap as f32 / 2.0).collect_vec()
            };
            let changes = rates.iter().tuple_windows().zip(&gaps[start..]).map(change).collect_vec();
            let column = self.weighted(|pair| (&changes[pair - start], &zeros));
            Ok(if column.sum().is_finite() { column } else { DVector::zeros(column.len()) })
        };
        Ok(DMatrix::from_columns(&self.composer.dictionary.iter().map(column).collect::<Result<Vec<_>>>()?))
    }

    /// What each sum leaves of the fitted pairs, unless one of them stops being finite.
    fn residuals(&self, sums: &[Sum]) -> Result<Option<Vec<DVector<f64>>>> {
        let thetas = sums.iter().map(|sum| self.composer.theta_of(sum)).collect_vec();
        let shots =
            thetas.iter().cartesian_product(self.fitted.clone()).map(|(theta, pair)| self.shot(theta, pair..pair + 1));
        let paths = self.composer.sum.follow(&self.composer.settings, &shots.collect_vec())?;
        let Some(paths) = paths.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        let residual = |paths: &[Vec<Vec<f32>>]| {
            self.weighted(|pair| (&self.run.states[pair + 1], &paths[pair - self.fitted.start][0]))
        };
        Ok(Some(paths.chunks(self.fitted.len()).map(residual).collect()))
    }

    /// Gauss-Newton on the weights. With so few, finite differences cost less than compiling tangents would.
    fn fit(&self, mut sum: Sum) -> Result<Option<(Sum, DVector<f64>)>> {
        let mut best: Option<(Sum, DVector<f64>)> = None;
        for _ in 0..NEWTON_STEPS {
            let nudge = NUDGE * sum.weights.sum();
            let mut trials = vec![sum.clone(); 1 + sum.entries.len()];
            trials[1..].iter_mut().enumerate().for_each(|(part, trial)| trial.weights[part] += nudge);
            let residuals = self.residuals(&trials)?;
            let Some([residual, nudged @ ..]) = residuals.as_deref() else { break };
            let ratio = best.as_ref().map_or(0.0, |(_, least)| residual.norm() / least.norm());
            if ratio < 1.0 {
                best = Some((sum.clone(), residual.clone()));
            }
            let jacobian = DMatrix::from_columns(&nudged.iter().map(|own| (residual - own) / nudge).collect_vec());
            let Some(factor) = jacobian.tr_mul(&jacobian).cholesky().filter(|_| ratio < 0.95) else { break };
            sum.weights = (sum.weights + factor.solve(&jacobian.tr_mul(residual))).map(|weight| weight.max(0.0));
            if sum.weights.min() == 0.0 {
                break;
            }
        }
        Ok(best)
    }

    /// As a share of that of standing still.
    fn held_back_error(&self, theta: &[f32]) -> Result<f64> {
        let first = self.fitted.end;
        let last = self.run.len() - 1;
        let path = self.composer.sum.follow(&self.composer.settings, &[self.shot(theta, first..last)])?.remove(0);
        let Some(path) = path else { return Ok(f64::INFINITY) };
        let scales = self.sensitivities(first, last);
        let squares = |guess: &[f32], truth: &[f32]| {
            let fields = izip!(guess.chunks(self.composer.cells), truth.chunks(self.composer.cells), &scales);
            fields.map(|(guess, truth, scale)| scale * scale * mean_square_error(guess, truth)).sum::<f64>()
        };
        let truths = &self.run.states[first + 1..];
        let error: f64 = izip!(&path, truths).map(|(guess, truth)| squares(guess, truth)).sum();
        let still: f64 = truths.iter().map(|truth| squares(&self.run.states[first], truth)).sum();
        Ok((error / still.max(f64::MIN_POSITIVE)).sqrt())
    }
}
