//! Samples a standard normal vector inside an intersection of half-spaces, by sequential conditioning (Genz,
//! 1992) with minimax tilting (Botev, 2017).

use std::sync::Arc;

use baresim_core::linalg::{add_scaled, compute_infinity_norm, dot};
use baresim_core::random::HostRng;
use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};

use super::truncated_normal::{compute_log_mass, compute_moments, sample_truncated};
use crate::estimate::event_tree::HalfSpace;

/// A normal is in the span of the pivots if its squared distance from it is below this.
const RANK_TOLERANCE: f64 = 1e-12;
/// The weights are insensitive to a residual of the saddle-point equations below this.
const TILT_TOLERANCE: f64 = 1e-3;
const MAX_NEWTON_ITERATIONS: usize = 50;
const MAX_BACKTRACK_COUNT: i32 = 30;

/// `row`·y ≥ `offset`, in the orthonormal coordinates y of the span of the normals. The last entry of `row`
/// is not 0.
struct Bound {
    row: Vec<f64>,
    offset: f64,
}

/// One coordinate of y.
struct Step {
    /// The index of the half-space that defines the coordinate. Its bound is the first of `bounds`.
    pivot_index: usize,
    /// The constraints that this coordinate and the earlier ones determine.
    bounds: Vec<Bound>,
    /// The distance to the nearest parallel face on the other side of the pivot.
    width: f64,
    tilt: f64,
}

impl Step {
    /// The interval of this coordinate, given the `earlier` ones.
    fn compute_interval(&self, earlier: &[f64]) -> (f64, f64) {
        self.bounds.iter().fold((f64::NEG_INFINITY, f64::INFINITY), |(lower, upper), bound| {
            let slope = bound.row[earlier.len()];
            let limit = (bound.offset - dot(earlier, &bound.row)) / slope;
            if slope > 0.0 { (lower.max(limit), upper) } else { (lower, upper.min(limit)) }
        })
    }
}

pub(super) struct Polyhedron {
    pub(super) half_spaces: Vec<Arc<HalfSpace>>,
    steps: Vec<Step>,
}

impl Polyhedron {
    /// Returns `None` if two parallel faces leave no volume between them.
    pub(super) fn new(half_spaces: Vec<Arc<HalfSpace>>) -> Option<Self> {
        let mut polyhedron = Self { steps: factorize_normals(&half_spaces), half_spaces };
        polyhedron.steps.iter().all(|step| step.width > 0.0).then_some(())?;
        if polyhedron.steps.len() > 1 {
            polyhedron.solve_minimax_tilt();
        }
        Some(polyhedron)
    }

    /// The number of multiplications in one draw.
    pub(super) fn estimate_cost(&self) -> usize {
        self.half_spaces
            .iter()
            .map(|half_space| 3 * half_space.indices.len() + 2 * self.steps.len() + 150)
            .sum()
    }

    /// Solves Botev's saddle-point equations for the pivots by a damped Newton method. With the factor L
    /// scaled to a unit diagonal, they reduce to m = h(l − (LLᵀ − I)m), where l holds the scaled offsets and
    /// h is the mean of a truncated normal. The tilt is then (L − I)ᵀm. Any tilt gives unbiased weights.
    fn solve_minimax_tilt(&mut self) {
        let rank = self.steps.len();
        let scale_bound = |(k, step): (usize, &Step)| {
            let Bound { row, offset } = &step.bounds[0];
            (Vec::from_iter(row.iter().map(|x| x / row[k])), offset / row[k])
        };
        let (rows, offsets): (Vec<Vec<f64>>, Vec<f64>) =
            self.steps.iter().enumerate().map(scale_bound).unzip();
        let compute_coupling = |i: usize, j: usize| dot(&rows[i.min(j)], &rows[i.max(j)]) - f64::from(i == j);
        let coupling =
            Vec::from_iter((0..rank).map(|i| Vec::from_iter((0..rank).map(|j| compute_coupling(i, j)))));
        let evaluate_residuals = |means: &[f64]| -> (Vec<f64>, Vec<f64>) {
            let evaluate_row = |k: usize| {
                let lower = offsets[k] - dot(&coupling[k], means);
                let (mean, variance) = compute_moments(lower, lower + self.steps[k].width);
                (mean - means[k], variance.clamp(1e-10, 1.0 - 1e-10))
            };
            (0..rank).map(evaluate_row).unzip()
        };
        let mut means = vec![0.0; rank];
        let (mut residuals, mut variances) = evaluate_residuals(&means);
        for _ in 0..MAX_NEWTON_ITERATIONS {
            if compute_infinity_norm(residuals.iter().copied()) < TILT_TOLERANCE {
                break;
            }
            let jacobian =
                Mat::from_fn(rank, rank, |i, j| coupling[i][j] + f64::from(i == j) / (1.0 - variances[i]));
            let Ok(factor) = jacobian.llt(Side::Lower) else { break };
            let direction = factor.solve(Col::from_fn(rank, |k| residuals[k] / (1.0 - variances[k])));
            let try_step = |halving_count: i32| {
                let trial =
                    Vec::from_iter((0..rank).map(|k| means[k] + 0.5_f64.powi(halving_count) * direction[k]));
                let evaluation = evaluate_residuals(&trial);
                (dot(&evaluation.0, &evaluation.0) < dot(&residuals, &residuals))
                    .then_some((trial, evaluation))
            };
            let Some(accepted) = (0..MAX_BACKTRACK_COUNT).find_map(try_step) else { break };
            (means, (residuals, variances)) = accepted;
        }
        for (j, step) in self.steps.iter_mut().enumerate() {
            step.tilt = (j + 1..rank).map(|k| rows[k][j] * means[k]).sum();
        }
    }

    /// Samples y into `coordinates`, and returns the log of its importance weight, which is −∞ if the
    /// earlier coordinates leave a later one no interval.
    pub(super) fn sample_coordinates(&self, coordinates: &mut Vec<f64>, rng: &mut HostRng) -> f64 {
        coordinates.clear();
        let mut log_weight = 0.0;
        for step in &self.steps {
            let (lower, upper) = step.compute_interval(coordinates);
            let log_mass = compute_log_mass(lower - step.tilt, upper - step.tilt);
            if !log_mass.is_finite() {
                return f64::NEG_INFINITY;
            }
            let y = step.tilt + sample_truncated(lower - step.tilt, upper - step.tilt, rng);
            log_weight += log_mass + step.tilt * (step.tilt / 2.0 - y);
            coordinates.push(y);
        }
        log_weight
    }

    /// Replaces the component of `point` in the span of the normals by a sample, and returns its log weight.
    pub(super) fn condition_point(&self, point: &mut [f64], rng: &mut HostRng) -> f64 {
        let mut change = Vec::with_capacity(self.steps.len());
        let log_weight = self.sample_coordinates(&mut change, rng);
        if log_weight == f64::NEG_INFINITY {
            return log_weight;
        }
        let mut current = Vec::with_capacity(self.steps.len());
        for (k, step) in self.steps.iter().enumerate() {
            let (row, projection) =
                (&step.bounds[0].row, self.half_spaces[step.pivot_index].project_point(point));
            current.push((projection - dot(&current, row)) / row[k]);
        }
        add_scaled(&mut change, -1.0, &current);
        for (k, step) in self.steps.iter().enumerate().rev() {
            let row = &step.bounds[0].row;
            let multiplier = change[k] / row[k];
            add_scaled(&mut change[..k], -multiplier, row);
            self.half_spaces[step.pivot_index].translate_point(point, multiplier);
        }
        log_weight
    }
}

/// A pivoted Cholesky factorization of the Gram matrix of the normals. Each pivot is the least probable
/// constraint given the conditional means of the earlier coordinates (Gibson, Glasbey and Elston, 1994).
fn factorize_normals(half_spaces: &[Arc<HalfSpace>]) -> Vec<Step> {
    struct Candidate {
        index: usize,
        row: Vec<f64>,
        variance: f64,
        mean: f64,
    }
    let create_candidate = |index| Candidate { index, row: Vec::new(), variance: 1.0, mean: 0.0 };
    let mut candidates = Vec::from_iter((0..half_spaces.len()).map(create_candidate));
    let (mut steps, mut means) = (Vec::new(), Vec::new());
    let compute_score = |candidate: &Candidate| {
        (half_spaces[candidate.index].offset - candidate.mean) / candidate.variance.sqrt()
    };
    while let Some(position) = (0..candidates.len())
        .max_by(|&i, &j| compute_score(&candidates[i]).total_cmp(&compute_score(&candidates[j])))
    {
        let mut pivot = candidates.swap_remove(position);
        let (pivot_space, diagonal) = (&half_spaces[pivot.index], pivot.variance.sqrt());
        for candidate in &mut candidates {
            let entry = (half_spaces[candidate.index].compute_cosine(pivot_space)
                - dot(&candidate.row, &pivot.row))
                / diagonal;
            candidate.row.push(entry);
            candidate.variance -= entry * entry;
        }
        pivot.row.push(diagonal);
        let bounds = vec![Bound { row: pivot.row, offset: pivot_space.offset }];
        let mut step = Step { pivot_index: pivot.index, bounds, width: f64::INFINITY, tilt: 0.0 };
        for dependent in candidates.extract_if(.., |candidate| candidate.variance < RANK_TOLERANCE) {
            let half_space = &half_spaces[dependent.index];
            if half_space.compute_cosine(pivot_space) < RANK_TOLERANCE - 1.0 {
                step.width = step.width.min(-(half_space.offset + pivot_space.offset) / diagonal);
            }
            step.bounds.push(Bound { row: dependent.row, offset: half_space.offset });
        }
        let (lower, upper) = step.compute_interval(&means);
        let mean = compute_moments(lower, upper.max(lower)).0;
        candidates.iter_mut().for_each(|candidate| candidate.mean += mean * candidate.row[means.len()]);
        means.push(mean);
        steps.push(step);
    }
    steps
}
