//! The isoprobabilistic transform u ↦ F⁻¹(Φ(u)) of the distributions whose quantile has no closed form.

use super::incomplete::ContinuousFamily;
use super::special::{compute_log_normal_cdf, compute_log_normal_density, compute_normal_quantile};

/// The interpolant covers |u| up to this, a tail probability of 6e-39. Beyond it, each value is solved for.
const MAX_TABULATED_SCORE: f64 = 13.0;
const CELLS_PER_UNIT: f64 = 8.0;
const CELL_COUNT: usize = (2.0 * MAX_TABULATED_SCORE * CELLS_PER_UNIT) as usize;

/// A nondecreasing map from a standard normal score to a draw from one distribution.
#[derive(Clone, Debug, PartialEq)]
pub enum QuantileTable {
    /// A piecewise quintic Hermite interpolant, with the monomial coefficients of each cell.
    Continuous { family: ContinuousFamily, cells: Vec<[f64; 6]> },
    /// `min_count` plus the number of the ascending `thresholds` that lie below the score.
    Discrete { min_count: f64, thresholds: Vec<f64> },
}

impl QuantileTable {
    /// The number of cells of a continuous table in each unit of the score.
    pub const CELLS_PER_UNIT: f64 = CELLS_PER_UNIT;

    pub(crate) fn from_family(family: ContinuousFamily) -> Self {
        // Each node has the value and two derivatives, in units of the cell width.
        let mut nodes = vec![[0.0; 3]; CELL_COUNT + 1];
        let middle = CELL_COUNT / 2;
        for index in (middle..=CELL_COUNT).chain((0..middle).rev()) {
            let score = index as f64 / CELLS_PER_UNIT - MAX_TABULATED_SCORE;
            let start = match index.cmp(&middle) {
                std::cmp::Ordering::Equal => family.find_mode(),
                std::cmp::Ordering::Greater => nodes[index - 1][0] + nodes[index - 1][1],
                std::cmp::Ordering::Less => nodes[index + 1][0] - nodes[index + 1][1],
            };
            let value = solve_quantile(family, score, start);
            let (log_density, log_density_slope) = family.compute_log_density(value);
            let slope = (compute_log_normal_density(score) - log_density).exp();
            let curvature = -slope * (score + slope * log_density_slope);
            nodes[index] = [value, slope / CELLS_PER_UNIT, curvature / CELLS_PER_UNIT.powi(2)];
        }
        let fit_cell = |&[[y0, d0, c0], [y1, d1, c1]]: &[[f64; 3]; 2]| {
            let (value, slope, curvature) = (y1 - y0 - d0 - 0.5 * c0, d1 - d0 - c0, c1 - c0);
            [
                y0,
                d0,
                0.5 * c0,
                10.0 * value - 4.0 * slope + 0.5 * curvature,
                7.0 * slope - 15.0 * value - curvature,
                6.0 * value - 3.0 * slope + 0.5 * curvature,
            ]
        };
        Self::Continuous { family, cells: nodes.array_windows().map(fit_cell).collect() }
    }

    /// Tabulates the logarithm of a gamma variable with `shape` and scale 1.
    pub fn from_log_gamma_shape(shape: f64) -> Self {
        Self::from_family(ContinuousFamily::LogGamma(shape))
    }

    /// Tabulates the counts whose probability is at least 1e-300 of that of the mode.
    pub fn from_poisson_mean(mean: f64) -> Self {
        const MIN_RELATIVE_MASS: f64 = 1e-300;
        let mode = mean.floor();
        let collect_masses = |step: f64| {
            let next = |&(count, mass): &(f64, f64)| {
                let ratio = if step > 0.0 { mean / (count + 1.0) } else { count / mean };
                Some((count + step, mass * ratio)).filter(|&(_, mass)| mass >= MIN_RELATIVE_MASS)
            };
            std::iter::successors(Some((mode, 1.0)), next).map(|(_, mass)| mass).collect::<Vec<f64>>()
        };
        let (lower_masses, upper_masses) = (collect_masses(-1.0), collect_masses(1.0));
        let total = lower_masses.iter().chain(&upper_masses[1..]).sum::<f64>();
        // Each tail is summed from its far end, so that it keeps its relative accuracy.
        let collect_scores = |masses: &[f64]| {
            let accumulate = |tail: &mut f64, mass: &f64| {
                *tail += mass / total;
                Some(compute_normal_quantile(*tail))
            };
            masses[1..].iter().rev().scan(0.0, accumulate).collect::<Vec<f64>>()
        };
        let mut thresholds = collect_scores(&lower_masses);
        let min_count = mode - thresholds.len() as f64;
        thresholds.extend(collect_scores(&upper_masses).iter().rev().map(|score| -score));
        Self::Discrete { min_count, thresholds }
    }

    /// The quantile at the probability Φ(`score`).
    #[inline]
    pub fn evaluate(&self, score: f64) -> f64 {
        match self {
            _ if score.is_nan() => score,
            Self::Discrete { min_count, thresholds } => {
                min_count + thresholds.partition_point(|&threshold| threshold < score) as f64
            }
            Self::Continuous { cells, .. } if score.abs() < MAX_TABULATED_SCORE => {
                let position = (score + MAX_TABULATED_SCORE) * CELLS_PER_UNIT;
                let index = (position as usize).min(CELL_COUNT - 1);
                let offset = position - index as f64;
                cells[index].iter().rev().fold(0.0, |sum, coefficient| sum * offset + coefficient)
            }
            Self::Continuous { .. } if score.is_infinite() => score,
            Self::Continuous { family, cells } => {
                solve_quantile(*family, score, cells[if score < 0.0 { 0 } else { CELL_COUNT - 1 }][0])
            }
        }
    }

    /// The number of f64 values that the table stores.
    pub(crate) fn entry_count(&self) -> usize {
        match self {
            Self::Continuous { cells, .. } => cells.as_flattened().len(),
            Self::Discrete { thresholds, .. } => thresholds.len(),
        }
    }
}

/// Newton's method on the logarithm of the smaller tail. The density is log-concave, so that logarithm is
/// concave, and the iterates converge monotonically after the first.
fn solve_quantile(family: ContinuousFamily, score: f64, start: f64) -> f64 {
    const MAX_ITERATIONS: usize = 200;
    const LOG_TAIL_TOLERANCE: f64 = 1e-8;
    /// The upper tail of a gamma variable decays doubly exponentially, where a full step would overflow.
    const MAX_UPWARD_STEP: f64 = 2.0;
    let (is_upper, target) = (score > 0.0, compute_log_normal_cdf(-score.abs()));
    let mut value = start;
    for _ in 0..MAX_ITERATIONS {
        let log_tail = family.compute_log_tails(value)[usize::from(is_upper)];
        let step = (target - log_tail) * (log_tail - family.compute_log_density(value).0).exp();
        let next_value = if is_upper { value - step } else { value + step };
        value = match family {
            ContinuousFamily::LogGamma(_) => next_value.min(value.max(0.0) + MAX_UPWARD_STEP),
            ContinuousFamily::LogitBeta(..) => next_value,
        };
        if (target - log_tail).abs() < LOG_TAIL_TOLERANCE {
            break;
        }
    }
    value
}
