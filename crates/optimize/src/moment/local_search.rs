//! Finds a local minimum of the subproblem's value over the scalars, by sequential quadratic programming with
//! the Hessian from the implicit function theorem.

use baresim_core::linalg::{add_scaled, compute_eigendecomposition, compute_infinity_norm, dot};
use baresim_model::model::Interval;
use faer::Mat;

use super::scalar_qp::{SCALAR_ROW_TOLERANCE, ScalarStep};
use super::solver::{MomentSolver, Trial};
use super::subproblem::Subproblem;
use crate::local::DualNewton;

const MAX_ITERATIONS: usize = 60;
const MAX_BACKTRACK_COUNT: usize = 14;

/// Finite differences take this fraction of a scalar's scale. A scalar of a bound takes a longer step, since its
/// curvature is the density of the records at that bound.
const SMOOTH_STEP: f64 = 1e-6;
const BOUND_STEP: f64 = 1e-3;

/// The limit on the first trial step, in units of the scalars' scales.
const MAX_STEP: f64 = 2.0;

/// After a shorter step than this, in the same units, the Hessian is used again.
const MAX_REUSE_STEP: f64 = 1e-3;

/// The least eigenvalue of the scaled Hessian, relative to the reference's mass.
const MIN_CURVATURE: f64 = 1e-8;

/// The search has converged if the predicted decrease is below the first fraction of the excess over the
/// relaxation, or below the second when the line search fails.
const TARGET_DECREASE: f64 = 1e-15;
const ACCEPTABLE_DECREASE: f64 = 1e-8;
const COARSE_DECREASE: f64 = 1e-4;
const MIN_STEP: f64 = 1e-11;

/// The second-order information at a solution of the subproblem.
struct Curvature {
    /// A matrix W for which W Wᵀ is the inverse of the convexified Hessian.
    basis: Mat<f64>,
    /// The derivative of the multipliers with respect to each free scalar.
    sensitivities: Vec<Vec<f64>>,
}

/// A solution of the subproblem whose scalars satisfy their rows.
#[derive(Clone)]
pub(super) struct LocalMinimum {
    pub(super) trial: Trial,
    pub(super) is_converged: bool,
}

impl MomentSolver<'_> {
    /// Whether the scalar at `index` varies continuously within `ranges`, and is not a threshold.
    pub(super) fn is_smooth_scalar(&self, index: usize, ranges: &[Interval]) -> bool {
        self.get_threshold(index).is_none() && self.is_free_scalar(index, ranges)
    }

    pub(super) fn is_free_scalar(&self, index: usize, ranges: &[Interval]) -> bool {
        let range = ranges[index];
        range.width() > 1e-13 * range.low.abs().min(range.high.abs()).min(f64::MAX)
    }

    /// Descends from `scalars` within `ranges`. Returns `None` if it finds no feasible scalars with a value below
    /// `cutoff`. The thresholds of quantiles do not move.
    pub(super) fn find_local_minimum(
        &mut self,
        scalars: &[f64],
        multipliers: &[f64],
        ranges: &[Interval],
        cutoff: f64,
    ) -> Option<LocalMinimum> {
        let clamp = |scalars: &[f64]| {
            Vec::from_iter(scalars.iter().zip(ranges).map(|(x, range)| x.max(range.low).min(range.high)))
        };
        let free_indices =
            Vec::from_iter((0..scalars.len()).filter(|&index| self.is_smooth_scalar(index, ranges)));
        let mut trial =
            self.solve_with_thresholds(&clamp(scalars), multipliers, self.create_limits(cutoff), true);
        trial.is_solved.then_some(())?;
        let (mut curvature, mut is_converged, mut is_current) =
            (None::<Curvature>, free_indices.is_empty(), false);
        for _ in 0..MAX_ITERATIONS {
            if is_converged || self.control.is_stopped() {
                break;
            }
            let gradient = self.compute_gradient(&trial.scalars, &trial.multipliers, &trial.sums);
            let excess = (trial.value - self.relaxation.value).abs();
            let model = match &curvature {
                Some(model) => model,
                None => {
                    is_current = true;
                    curvature.insert(self.compute_curvature(&trial, &gradient, &free_indices)?)
                }
            };
            let Some(ScalarStep { step, multipliers: penalties }) =
                self.solve_scalar_qp(&trial.scalars, &gradient, &model.basis, ranges)
            else {
                break;
            };
            let (violation, penalty) = self.measure_scalar_violation(&trial.scalars, &penalties);
            let step_norm = compute_infinity_norm(step.iter().zip(&self.scales).map(|(d, scale)| d / scale));
            let (decrease, is_feasible) =
                (2.0 * penalty - dot(&gradient, &step), violation <= SCALAR_ROW_TOLERANCE);
            if is_feasible
                && (decrease <= if self.is_coarse { COARSE_DECREASE } else { TARGET_DECREASE } * excess
                    || step_norm <= MIN_STEP)
            {
                is_converged = true;
                break;
            } else if !is_current {
                curvature = None;
                continue;
            }
            let (merit, rounding_error) =
                (trial.value + 2.0 * penalty, 1e-14 * (self.statistics.mass + trial.value.abs()));
            let mut step_length = if is_feasible { (MAX_STEP / step_norm).min(1.0) } else { 1.0 };
            let mut accepted = None;
            for _ in 0..MAX_BACKTRACK_COUNT {
                let (mut scalars, mut multipliers) = (trial.scalars.clone(), trial.multipliers.clone());
                add_scaled(&mut scalars, step_length, &step);
                for (&index, sensitivities) in free_indices.iter().zip(&model.sensitivities) {
                    add_scaled(&mut multipliers, step_length * step[index], sensitivities);
                }
                let scalars = clamp(&scalars);
                let (next_violation, next_penalty) = self.measure_scalar_violation(&scalars, &penalties);
                // While the scalars violate their rows, any solvable step toward them is progress.
                let is_restoring = !is_feasible && next_violation < violation;
                let target = merit - 1e-4 * step_length * decrease - 2.0 * next_penalty + rounding_error;
                let limits =
                    self.create_limits(if is_restoring { cutoff } else { target + excess + rounding_error });
                let next = self.solve_with_thresholds(&scalars, &multipliers, limits, true);
                if next.is_solved && (is_restoring || next.value <= target) {
                    accepted = Some(next);
                    break;
                }
                step_length *= if is_restoring { 0.5 } else { 0.3 };
            }
            let Some(next) = accepted else {
                is_converged = is_feasible && decrease <= ACCEPTABLE_DECREASE * excess + rounding_error;
                break;
            };
            is_converged = is_feasible && step_length < 1.0 && decrease <= rounding_error;
            (trial, is_current) = (next, step_length == 1.0 && step_norm <= MAX_REUSE_STEP);
        }
        let is_feasible = self.measure_scalar_violation(&trial.scalars, &[]).0 <= SCALAR_ROW_TOLERANCE;
        is_feasible.then_some(LocalMinimum { trial, is_converged })
    }

    /// With the dual function G(t, y), the Hessian of its maximum over y is G_tt − G_ty G_yy⁻¹ G_yt. The
    /// derivatives in t are finite differences, each of which takes one pass. `trial` must be the last solve.
    fn compute_curvature(
        &mut self,
        trial: &Trial,
        gradient: &[f64],
        free_indices: &[usize],
    ) -> Option<Curvature> {
        let (problem, dimension) = (self.problem, free_indices.len());
        let compute_residuals = |moments: &[f64], scalars: &[f64]| {
            Vec::from_iter(problem.rows.iter().map(|row| row.residual.evaluate(moments, scalars)))
        };
        let residuals = compute_residuals(&trial.sums.moments, &trial.scalars);
        let differentiate = |index: usize, sign: f64| {
            let is_bound = problem.bounds.iter().any(|bound| bound.scalar_index == Some(index));
            let step = sign * self.scales[index] * if is_bound { BOUND_STEP } else { SMOOTH_STEP };
            let mut scalars = trial.scalars.clone();
            scalars[index] += step;
            let subproblem = Subproblem::new(problem, &self.statistics, &scalars, &self.is_included);
            let sums = subproblem
                .pass
                .tilt_reference(&subproblem.combine_rows(&trial.multipliers, 1.0), [&mut [], &mut []]);
            let divide = |after: Vec<f64>, before: &[f64]| {
                Vec::from_iter(after.iter().zip(before).map(|(a, b)| (a - b) / step))
            };
            sums.divergence.is_finite().then(|| {
                let next_gradient = self.compute_gradient(&scalars, &trial.multipliers, &sums);
                (
                    divide(next_gradient, gradient),
                    divide(compute_residuals(&sums.moments, &scalars), &residuals),
                )
            })
        };
        let differences = free_indices
            .iter()
            .map(|&index| differentiate(index, 1.0).or_else(|| differentiate(index, -1.0)));
        let (gradient_changes, residual_changes): (Vec<_>, Vec<_>) =
            differences.collect::<Option<Vec<_>>>()?.into_iter().unzip();
        let subproblem = Subproblem::new(problem, &self.statistics, &trial.scalars, &self.is_included);
        let variances = subproblem.combine_second_moments(&self.statistics.second_moments);
        let newton =
            DualNewton { function: &subproblem, variances: &variances, total_weight: self.statistics.mass };
        let sensitivities = newton.compute_sensitivities(self.control, &self.iterate, &residual_changes);
        self.pass_count += dimension + 1;

        let get_entry = |i: usize, j: usize| {
            gradient_changes[i][free_indices[j]] + dot(&residual_changes[i], &sensitivities[j])
        };
        let scaled_hessian = Mat::from_fn(dimension, dimension, |i, j| {
            get_entry(i, j).midpoint(get_entry(j, i))
                * self.scales[free_indices[i]]
                * self.scales[free_indices[j]]
        });
        let (eigenvalues, eigenvectors) = compute_eigendecomposition(&scaled_hessian)?;
        let mut basis = Mat::zeros(trial.scalars.len(), dimension);
        for (j, eigenvalue) in eigenvalues.iter().enumerate() {
            let root = eigenvalue.abs().max(MIN_CURVATURE * self.statistics.mass).sqrt();
            for (i, &index) in free_indices.iter().enumerate() {
                basis[(index, j)] = self.scales[index] * eigenvectors[(i, j)] / root;
            }
        }
        Some(Curvature { basis, sensitivities })
    }
}
