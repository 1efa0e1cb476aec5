//! The Newton direction of the dual function, subject to the bounds on the multipliers.

use baresim_core::SolveControl;
use baresim_core::linalg::compute_infinity_norm;
use faer::linalg::solvers::Solve;
use faer::{Mat, Side};

use super::newton::{DualFunction, DualIterate, DualNewton};

/// The number of inactive inequalities that may enter the working set in one iteration is at most this plus
/// the number already active. Of thousands that are violated initially, often only a few are active at the
/// solution.
const MAX_ENTERING_COUNT: usize = 32;

/// Regularization for redundant constraints, relative to the Hessian diagonal.
const RIDGE_FACTOR: f64 = 1e-13;

/// Levenberg-Marquardt damping for constraints whose variables are all at their bounds. It is multiplied by
/// the squared residual.
const DAMPING_FACTOR: f64 = 1e-4;

/// Further damping of each of many sparse rows, which is multiplied by the row's relative residual. Without it, one
/// row without curvature would take a huge step, and the line search would shorten the step of all others.
const ROW_DAMPING_FACTOR: f64 = 0.2;

impl<F: DualFunction> DualNewton<'_, F> {
    pub(super) fn compute_direction(
        &self,
        control: &SolveControl,
        iterate: &DualIterate<F::Details>,
    ) -> Vec<f64> {
        let standardized_residual =
            |row: usize| iterate.residuals[row] / (self.variances[row] * self.total_weight).sqrt();
        let candidate_rows = (0..self.variances.len())
            .filter(|&row| self.is_interior(iterate, row) || self.is_multiplier_free(iterate, row));
        let (mut rows, mut entering_rows): (Vec<usize>, Vec<usize>) =
            candidate_rows.partition(|&row| self.is_interior(iterate, row));
        let should_factorize = self
            .function
            .should_factorize(rows.len() + entering_rows.len().min(rows.len() + MAX_ENTERING_COUNT));
        if should_factorize {
            entering_rows
                .sort_by(|&a, &b| standardized_residual(b).abs().total_cmp(&standardized_residual(a).abs()));
            entering_rows.truncate(rows.len() + MAX_ENTERING_COUNT);
        }
        rows.extend(entering_rows);

        let damping = DAMPING_FACTOR
            * compute_infinity_norm(rows.iter().map(|&row| standardized_residual(row))).min(1.0).powi(2);
        // A constraint on fixed variables has zero variance, and any positive curvature suffices.
        let (max_residual, damps_each_row) =
            (self.compute_max_residual(iterate), !should_factorize || self.function.has_flat_rows());
        let compute_shift = |&row: &usize| {
            let residual = (iterate.residuals[row] / iterate.row_magnitudes[row]).abs();
            let damping = damping
                + if damps_each_row { ROW_DAMPING_FACTOR * (residual + 0.05 * max_residual) } else { 0.0 };
            damping
                * if self.variances[row] > 0.0 {
                    self.variances[row]
                } else {
                    iterate.row_magnitudes[row].powi(2)
                }
        };
        let shifts: Vec<f64> = rows.iter().map(compute_shift).collect();
        let steps = if should_factorize {
            self.compute_bounded_step(iterate, &rows, &self.compute_shifted_hessian(iterate, &rows, &shifts))
        } else {
            self.compute_iterative_step(control, iterate, &rows, &shifts)
        };
        let mut direction = vec![0.0; self.variances.len()];
        rows.iter().zip(steps).for_each(|(&row, step)| direction[row] = step);
        direction
    }

    /// For each of `residual_changes`, the first-order change in the optimal multipliers that it causes.
    pub(crate) fn compute_sensitivities(
        &self,
        control: &SolveControl,
        iterate: &DualIterate<F::Details>,
        residual_changes: &[Vec<f64>],
    ) -> Vec<Vec<f64>> {
        const TOLERANCE: f64 = 1e-5;
        let rows: Vec<usize> =
            (0..self.variances.len()).filter(|&row| self.is_interior(iterate, row)).collect();
        let shifts: Vec<f64> = rows.iter().map(|&row| RIDGE_FACTOR * self.variances[row]).collect();
        let hessian = self
            .function
            .should_factorize(rows.len())
            .then(|| self.compute_shifted_hessian(iterate, &rows, &shifts));
        let solve_system = |changes: &Vec<f64>| {
            let right_hand_side: Vec<f64> = rows.iter().map(|&row| changes[row]).collect();
            let steps = match &hessian {
                Some(hessian) => {
                    solve_positive_definite(hessian, &Vec::from_iter(0..rows.len()), |i| right_hand_side[i])
                }
                None => {
                    self.solve_iteratively(control, iterate, (&rows, &shifts), right_hand_side, TOLERANCE)
                }
            };
            let mut sensitivities = vec![0.0; changes.len()];
            rows.iter().zip(steps.unwrap_or_default()).for_each(|(&row, step)| sensitivities[row] = step);
            sensitivities
        };
        residual_changes.iter().map(solve_system).collect()
    }

    fn compute_shifted_hessian(
        &self,
        iterate: &DualIterate<F::Details>,
        rows: &[usize],
        shifts: &[f64],
    ) -> Mat<f64> {
        let mut hessian = self.function.compute_hessian(iterate, rows);
        for (i, shift) in shifts.iter().enumerate() {
            hessian[(i, i)] += RIDGE_FACTOR * hessian[(i, i)] + shift + f64::MIN_POSITIVE;
        }
        hessian
    }

    /// Maximizes the quadratic model, fixing each multiplier at the first bound that it reaches.
    fn compute_bounded_step(
        &self,
        iterate: &DualIterate<F::Details>,
        rows: &[usize],
        hessian: &Mat<f64>,
    ) -> Vec<f64> {
        let mut step = vec![0.0; rows.len()];
        let mut free_indices: Vec<usize> = (0..rows.len()).collect();
        while !free_indices.is_empty() {
            let model_gradient = |i: usize| {
                iterate.residuals[rows[i]] - (0..rows.len()).map(|j| hessian[(i, j)] * step[j]).sum::<f64>()
            };
            let Some(change) = solve_positive_definite(hessian, &free_indices, model_gradient) else { break };
            let step_to_bound = |(&i, &change): (&usize, &f64)| {
                let (lower_bound, upper_bound) = self.function.get_multiplier_bounds(rows[i]);
                (if change > 0.0 { upper_bound } else { lower_bound }) - iterate.multipliers[rows[i]]
            };
            let max_step_length = |indexed_change: (&usize, &f64)| {
                if *indexed_change.1 == 0.0 {
                    1.0
                } else {
                    ((step_to_bound(indexed_change) - step[*indexed_change.0]) / indexed_change.1).max(0.0)
                }
            };
            let max_step_lengths: Vec<f64> = free_indices.iter().zip(&change).map(max_step_length).collect();
            let step_length = max_step_lengths.iter().copied().fold(1.0, f64::min);
            for (indexed_change, &max_step_length) in free_indices.iter().zip(&change).zip(&max_step_lengths)
            {
                step[*indexed_change.0] = if max_step_length <= step_length && step_length < 1.0 {
                    step_to_bound(indexed_change)
                } else {
                    step[*indexed_change.0] + step_length * indexed_change.1
                };
            }
            if step_length == 1.0 {
                break;
            }
            free_indices = free_indices
                .into_iter()
                .zip(max_step_lengths)
                .filter(|&(_, max_step_length)| max_step_length > step_length)
                .map(|(i, _)| i)
                .collect();
        }
        step
    }
}

/// Solves the system given by the rows and columns `free_indices` of `matrix` by Cholesky factorization. Adds
/// to the diagonal if rounding error has made it indefinite.
fn solve_positive_definite(
    matrix: &Mat<f64>,
    free_indices: &[usize],
    right_hand_side: impl Fn(usize) -> f64,
) -> Option<Vec<f64>> {
    let scales: Vec<f64> = free_indices.iter().map(|&i| matrix[(i, i)].sqrt()).collect();
    let factorize = |ridge: f64| {
        let entry = |i: usize, j: usize| {
            matrix[(free_indices[i], free_indices[j])] / scales[i] / scales[j]
                + if i == j { ridge } else { 0.0 }
        };
        Mat::from_fn(free_indices.len(), free_indices.len(), entry).llt(Side::Lower).ok()
    };
    let solution = [0.0, 1e-11, 1e-8].into_iter().find_map(factorize)?.solve(Mat::from_fn(
        free_indices.len(),
        1,
        |i, _| right_hand_side(free_indices[i]) / scales[i],
    ));
    solution
        .is_all_finite()
        .then(|| scales.iter().enumerate().map(|(i, scale)| solution[(i, 0)] / scale).collect())
}
