//! The Newton direction for many sparse constraints: Jacobi-preconditioned conjugate gradients, which need only
//! products with the Hessian. Dependent constraints make the system singular but consistent, which the method
//! tolerates.

use baresim_core::SolveControl;
use baresim_core::linalg::{add_scaled, dot};

use super::newton::{DualFunction, DualIterate, DualNewton};

const MAX_ITERATIONS: usize = 500;

/// The number of times that the system is solved, each time with more multipliers fixed at their bounds.
const MAX_PROJECTION_COUNT: usize = 4;

/// The range of the relative residual to which the system is solved.
const MIN_TOLERANCE: f64 = 1e-5;
const MAX_TOLERANCE: f64 = 0.05;

/// The relative residual of a constraint at which rounding error dominates. Dependent constraints are
/// inconsistent at this level, so solving further would amplify the error.
const NOISE_LEVEL: f64 = 1e-14;

impl<F: DualFunction> DualNewton<'_, F> {
    /// An inexact Newton step (Dembo, Eisenstat and Steihaug, 1982) for `rows`, within the multipliers' bounds.
    /// `shifts` are added to the diagonal of the Hessian.
    pub(super) fn compute_iterative_step(
        &self,
        control: &SolveControl,
        iterate: &DualIterate<F::Details>,
        rows: &[usize],
        shifts: &[f64],
    ) -> Vec<f64> {
        let max_residual = self.compute_max_residual(iterate);
        let tolerance = max_residual.max(NOISE_LEVEL / max_residual).clamp(MIN_TOLERANCE, MAX_TOLERANCE);
        let clamp_step = |row: usize, step: f64| {
            let (lower_bound, upper_bound) = self.function.get_multiplier_bounds(row);
            step.max(lower_bound - iterate.multipliers[row]).min(upper_bound - iterate.multipliers[row])
        };
        let (mut steps, mut free_indices) = (vec![0.0; rows.len()], Vec::from_iter(0..rows.len()));
        let mut gradient = iterate.residuals.clone();
        for _ in 0..MAX_PROJECTION_COUNT {
            let (free_rows, free_shifts): (Vec<_>, Vec<_>) =
                free_indices.iter().map(|&i| (rows[i], shifts[i])).unzip();
            let right_hand_side = free_rows.iter().map(|&row| gradient[row]).collect();
            let solution = self.solve_iteratively(
                control,
                iterate,
                (&free_rows, &free_shifts),
                right_hand_side,
                tolerance,
            );
            let Some(mut solution) = solution.map(Vec::into_iter) else { return vec![0.0; rows.len()] };
            let mut fixed_steps = vec![0.0; gradient.len()];
            free_indices.retain(|&i| {
                let step = solution.next().unwrap_or(0.0);
                steps[i] = clamp_step(rows[i], step);
                fixed_steps[rows[i]] = if steps[i] == step { 0.0 } else { steps[i] };
                steps[i] == step
            });
            if free_indices.len() == free_rows.len() {
                break;
            }
            add_scaled(&mut gradient, -1.0, &self.function.multiply_hessian(iterate, &fixed_steps));
        }
        if rows.iter().zip(&steps).map(|(&row, step)| iterate.residuals[row] * step).sum::<f64>() > 0.0 {
            return steps;
        }
        // The projected, scaled gradient is always an ascent direction.
        let diagonal = self.function.compute_hessian_diagonal(iterate);
        let scale_gradient = |(&row, shift): (&usize, &f64)| {
            clamp_step(row, iterate.residuals[row] / (diagonal[row] + shift + f64::MIN_POSITIVE))
        };
        rows.iter().zip(shifts).map(scale_gradient).collect()
    }

    /// Solves the system of the Hessian's `rows`, with `shifts` added to its diagonal, until the residual has
    /// decreased by the factor `tolerance`. Returns `None` if the system is too ill-conditioned for the method.
    pub(super) fn solve_iteratively(
        &self,
        control: &SolveControl,
        iterate: &DualIterate<F::Details>,
        (rows, shifts): (&[usize], &[f64]),
        mut residual: Vec<f64>,
        tolerance: f64,
    ) -> Option<Vec<f64>> {
        let diagonal = self.function.compute_hessian_diagonal(iterate);
        let precondition = |residual: &[f64]| -> Vec<f64> {
            (0..rows.len())
                .map(|i| residual[i] / (diagonal[rows[i]] + shifts[i] + f64::MIN_POSITIVE))
                .collect()
        };
        let (mut solution, mut direction) = (vec![0.0; rows.len()], precondition(&residual));
        let mut squared_norm = dot(&residual, &direction);
        let (target, mut full_direction) = (tolerance * tolerance * squared_norm, vec![0.0; diagonal.len()]);
        for _ in 0..MAX_ITERATIONS {
            if squared_norm <= target || control.is_stopped() {
                return Some(solution);
            }
            rows.iter().zip(&direction).for_each(|(&row, &x)| full_direction[row] = x);
            let full_product = self.function.multiply_hessian(iterate, &full_direction);
            let product: Vec<f64> =
                (0..rows.len()).map(|i| full_product[rows[i]] + shifts[i] * direction[i]).collect();
            let step_length = squared_norm / dot(&direction, &product);
            if !(step_length > 0.0 && step_length.is_finite()) {
                return Some(solution);
            }
            add_scaled(&mut solution, step_length, &direction);
            add_scaled(&mut residual, -step_length, &product);
            let (mut next_direction, previous_norm) = (precondition(&residual), squared_norm);
            squared_norm = dot(&residual, &next_direction);
            add_scaled(&mut next_direction, squared_norm / previous_norm, &direction);
            direction = next_direction;
        }
        (squared_norm <= target * (MAX_TOLERANCE / tolerance).powi(2)).then_some(solution)
    }
}
