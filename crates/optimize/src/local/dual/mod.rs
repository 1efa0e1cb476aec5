//! Newton's method on the Lagrangian dual of a separable objective under linear constraints. It takes a few
//! passes over the K variables.
//!
//! For fixed multipliers, each variable is a tilt of its reference, clamped to its bounds. The dual function
//! is concave in the multipliers, and each of its values is a lower bound on the minimum.

mod conjugate_gradient;
mod newton;
mod newton_direction;
mod separable_objective;

use baresim_core::SolveControl;
use baresim_core::linalg::dot;
use faer::Mat;
pub use newton::DualIterate;
pub(crate) use newton::{DualFunction, DualLimits, DualNewton};
use rayon::prelude::*;
pub use separable_objective::SeparableObjective;

use super::{LinearConstraint, TerminationStatus};

/// Variables are summed in chunks of this size, so that results are bitwise identical for any thread count.
const CHUNK_SIZE: usize = 4096;

/// Below this many stored coefficients, threading overhead exceeds the speedup.
const MIN_PARALLEL_COEFFICIENT_COUNT: usize = 1 << 16;

/// With more rows than this in the working set, the Newton system is solved by conjugate gradients.
const MAX_FACTORIZED_ROW_COUNT: usize = 3000;

/// The minimum violation, relative to the magnitude of the constraints, that an infeasibility certificate
/// must prove. It equals the feasibility tolerance of a solution.
const INFEASIBILITY_TOLERANCE: f64 = 1e-9;

/// The problem of minimizing `objective` subject to `constraints` and the bounds `lower` and `upper`.
pub struct DualProblem<'a> {
    pub objective: &'a SeparableObjective,
    pub lower: &'a [f64],
    pub upper: &'a [f64],
    pub constraints: &'a [LinearConstraint],
}

impl DualProblem<'_> {
    /// Maximizes the dual from `initial_multipliers` until the constraints hold or `dual_value` exceeds
    /// `cutoff`.
    pub fn solve(
        &self,
        control: &SolveControl,
        initial_multipliers: &[f64],
        cutoff: f64,
    ) -> (DualIterate, TerminationStatus) {
        let mut iterate = DualIterate::new(self.lower.len());
        for (k, inverse_curvature) in iterate.inverse_hessian_diagonal.iter_mut().enumerate() {
            *inverse_curvature = self.objective.compute_inverse_curvature(k, 1.0);
        }
        let newton = DualNewton {
            function: self,
            variances: &self.compute_hessian_diagonal(&iterate),
            total_weight: self.objective.weights.iter().sum(),
        };
        newton.move_to(&mut iterate, |i| initial_multipliers.get(i).copied().unwrap_or(0.0));
        if !iterate.dual_value.is_finite() {
            newton.move_to(&mut iterate, |_| 0.0);
        }
        let status = newton.maximize(control, &mut iterate, DualLimits::from_cutoff(cutoff));
        (iterate, status)
    }

    /// Returns the gradient of the Lagrangian with respect to the variables, which equals the multipliers of
    /// their bounds.
    pub(crate) fn compute_reduced_costs(&self, iterate: &DualIterate) -> Vec<f64> {
        let mut costs = self.combine_constraints(&iterate.multipliers);
        (0..)
            .zip(&mut costs)
            .for_each(|(k, cost)| *cost += self.objective.compute_derivative(k, iterate.point[k]));
        costs
    }

    /// The sum of the constraints' coefficients, each times its entry of `multipliers`.
    fn combine_constraints(&self, multipliers: &[f64]) -> Vec<f64> {
        let mut costs = vec![0.0; self.lower.len()];
        self.constraints
            .iter()
            .zip(multipliers)
            .for_each(|(constraint, &y)| constraint.add_scaled_to(&mut costs, 0, y));
        costs
    }

    fn should_parallelize(&self) -> bool {
        self.lower.len() > 2 * CHUNK_SIZE
            || self.constraints.iter().map(LinearConstraint::stored_count).sum::<usize>()
                > MIN_PARALLEL_COEFFICIENT_COUNT
    }

    fn map_constraints<T: Send>(
        &self,
        map_constraint: impl Fn(&LinearConstraint) -> T + Sync + Send,
    ) -> Vec<T> {
        if self.should_parallelize() {
            self.constraints.par_iter().map(map_constraint).collect()
        } else {
            self.constraints.iter().map(map_constraint).collect()
        }
    }

    fn compute_weighted_magnitude(&self, iterate: &DualIterate) -> f64 {
        iterate
            .multipliers
            .iter()
            .zip(&iterate.row_magnitudes)
            .map(|(y, magnitude)| y.abs() * magnitude)
            .sum()
    }
}

impl DualFunction for DualProblem<'_> {
    type Details = ();

    fn get_multiplier_bounds(&self, row: usize) -> (f64, f64) {
        let constraint = &self.constraints[row];
        (if constraint.is_equality { -constraint.penalty } else { 0.0 }, constraint.penalty)
    }

    fn evaluate(&self, iterate: &mut DualIterate) {
        let evaluate_chunk =
            |(index, (point, inverse_hessian_diagonal)): (usize, (&mut [f64], &mut [f64]))| {
                let first_index = index * CHUNK_SIZE;
                point.copy_from_slice(&self.objective.linear_cost[first_index..first_index + point.len()]);
                let active_constraints =
                    self.constraints.iter().zip(&iterate.multipliers).filter(|(_, y)| **y != 0.0);
                active_constraints
                    .for_each(|(constraint, &y)| constraint.add_scaled_to(point, first_index, y));
                let (mut objective, mut magnitude) = (0.0, 0.0);
                for ((k, entry), inverse_curvature) in
                    (first_index..).zip(point).zip(inverse_hessian_diagonal)
                {
                    let term_minimum = self.objective.minimize_term(k, *entry, self.lower[k], self.upper[k]);
                    (*entry, *inverse_curvature) = (term_minimum.value, term_minimum.inverse_curvature);
                    objective += term_minimum.divergence + self.objective.linear_cost[k] * term_minimum.value;
                    magnitude +=
                        term_minimum.divergence + (self.objective.linear_cost[k] * term_minimum.value).abs();
                }
                (objective, magnitude)
            };
        let partial_sums: Vec<(f64, f64)> = if self.should_parallelize() {
            iterate
                .point
                .par_chunks_mut(CHUNK_SIZE)
                .zip(iterate.inverse_hessian_diagonal.par_chunks_mut(CHUNK_SIZE))
                .enumerate()
                .map(evaluate_chunk)
                .collect()
        } else {
            iterate
                .point
                .chunks_mut(CHUNK_SIZE)
                .zip(iterate.inverse_hessian_diagonal.chunks_mut(CHUNK_SIZE))
                .enumerate()
                .map(evaluate_chunk)
                .collect()
        };
        let evaluate_constraint = |constraint: &LinearConstraint| {
            let magnitude =
                constraint.sum_mapped_terms(&iterate.point, |c, x| (c * x).abs()) + constraint.constant.abs();
            (constraint.dot(&iterate.point) + constraint.constant, magnitude.max(f64::MIN_POSITIVE))
        };
        (iterate.residuals, iterate.row_magnitudes) =
            self.map_constraints(evaluate_constraint).into_iter().unzip();
        let objective =
            self.objective.constant + partial_sums.iter().map(|partial_sum| partial_sum.0).sum::<f64>();
        iterate.dual_value = objective + dot(&iterate.multipliers, &iterate.residuals);
        iterate.dual_value_magnitude = partial_sums.iter().map(|partial_sum| partial_sum.1).sum::<f64>()
            + self.compute_weighted_magnitude(iterate)
            + self.objective.constant.abs();
    }

    fn compute_hessian(&self, iterate: &DualIterate, rows: &[usize]) -> Mat<f64> {
        let allocate_scratch = || vec![0.0; iterate.point.len()];
        let row_products = |scratch: &mut Vec<f64>, i: usize| -> Vec<f64> {
            let constraint = &self.constraints[rows[i]];
            constraint
                .scatter_terms(scratch, |k, coefficient| coefficient * iterate.inverse_hessian_diagonal[k]);
            let row_products =
                rows[..=i].iter().map(|&other_row| self.constraints[other_row].dot(scratch)).collect();
            constraint.scatter_terms(scratch, |_, _| 0.0);
            row_products
        };
        let lower_triangle: Vec<Vec<f64>> = if self.should_parallelize() {
            (0..rows.len()).into_par_iter().map_init(allocate_scratch, row_products).collect()
        } else {
            let mut scratch = allocate_scratch();
            (0..rows.len()).map(|i| row_products(&mut scratch, i)).collect()
        };
        Mat::from_fn(rows.len(), rows.len(), |i, j| lower_triangle[i.max(j)][i.min(j)])
    }

    fn should_factorize(&self, row_count: usize) -> bool {
        row_count <= MAX_FACTORIZED_ROW_COUNT
    }

    fn multiply_hessian(&self, iterate: &DualIterate, vector: &[f64]) -> Vec<f64> {
        let mut product = self.combine_constraints(vector);
        product.iter_mut().zip(&iterate.inverse_hessian_diagonal).for_each(|(x, factor)| *x *= factor);
        self.map_constraints(|constraint| constraint.dot(&product))
    }

    fn compute_hessian_diagonal(&self, iterate: &DualIterate) -> Vec<f64> {
        self.map_constraints(|constraint| {
            constraint.sum_mapped_terms(&iterate.inverse_hessian_diagonal, |c, factor| c * c * factor)
        })
    }

    /// Whether the multipliers are a Farkas certificate: the sum of the constraints that they weight is
    /// violated at every point within the bounds.
    fn proves_infeasibility(&self, iterate: &DualIterate) -> bool {
        if self.constraints.iter().any(|constraint| constraint.penalty.is_finite()) {
            return false;
        }
        let mut column_magnitudes = vec![0.0; iterate.point.len()];
        let mut min_violation = 0.0;
        let mut magnitude = 0.0;
        for (constraint, &y) in self.constraints.iter().zip(&iterate.multipliers).filter(|(_, y)| **y != 0.0)
        {
            constraint.terms().for_each(|(k, coefficient)| column_magnitudes[k] += (y * coefficient).abs());
            min_violation += y * constraint.constant;
            magnitude += (y * constraint.constant).abs();
        }
        for (k, cost) in self.combine_constraints(&iterate.multipliers).into_iter().enumerate() {
            let bound = if cost > 0.0 { self.lower[k] } else { self.upper[k] };
            let is_negligible =
                !bound.is_finite() && cost.abs() <= 1e-3 * INFEASIBILITY_TOLERANCE * column_magnitudes[k];
            min_violation += if is_negligible { 0.0 } else { cost * bound };
        }
        min_violation
            > INFEASIBILITY_TOLERANCE * magnitude.max(self.compute_weighted_magnitude(iterate)).min(f64::MAX)
    }
}
