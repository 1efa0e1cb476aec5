//! A damped, projected Newton method for any concave dual function.

use baresim_core::SolveControl;
use baresim_core::linalg::{compute_infinity_norm, dot};
use faer::Mat;

use crate::local::TerminationStatus;

const MAX_ITERATIONS: usize = 200;
const MAX_LINE_SEARCH_ITERATIONS: usize = 60;

/// Tolerances on a constraint's residual relative to the magnitude of its terms: the default target, and the
/// one accepted when rounding error prevents further progress.
const TARGET_TOLERANCE: f64 = 2e-14;
const ACCEPTABLE_TOLERANCE: f64 = 1e-10;

/// Below this relative residual, the step for sparse rows is never extended.
const FULL_STEP_RESIDUAL: f64 = 1e-6;

/// A solve that only compares the maximum with a value stops when the squared Newton decrement is below this
/// fraction of the distance to that value.
const COMPARISON_FRACTION: f64 = 0.02;

/// The Lagrangian dual of a separable objective under linear constraints A q + b. Its Hessian is
/// −A diag(`inverse_hessian_diagonal`) Aᵀ, and the methods below refer to the negation of that.
pub(crate) trait DualFunction {
    /// Further results of an evaluation.
    type Details;

    /// Returns the lower and upper bound on the multiplier of `row`.
    fn get_multiplier_bounds(&self, row: usize) -> (f64, f64);

    /// Computes the other fields of `iterate` from its multipliers.
    fn evaluate(&self, iterate: &mut DualIterate<Self::Details>);

    /// The Hessian, restricted to `rows`.
    fn compute_hessian(&self, iterate: &DualIterate<Self::Details>, rows: &[usize]) -> Mat<f64>;

    /// Whether a dense Hessian of `row_count` rows is cheaper than conjugate gradients.
    fn should_factorize(&self, row_count: usize) -> bool;

    fn multiply_hessian(&self, iterate: &DualIterate<Self::Details>, vector: &[f64]) -> Vec<f64>;

    /// The diagonal of the Hessian, or an approximation of it.
    fn compute_hessian_diagonal(&self, iterate: &DualIterate<Self::Details>) -> Vec<f64>;

    /// Whether all variables of a row are often at their bounds, so that the row has no curvature.
    fn has_flat_rows(&self) -> bool {
        false
    }

    fn proves_infeasibility(&self, iterate: &DualIterate<Self::Details>) -> bool;
}

/// A vector of multipliers, with the primal point and dual value that it determines.
#[derive(Default)]
pub struct DualIterate<D = ()> {
    pub multipliers: Vec<f64>,
    pub point: Vec<f64>,
    /// The value of the dual function, a lower bound on the minimum.
    pub(crate) dual_value: f64,
    pub(crate) inverse_hessian_diagonal: Vec<f64>,
    pub(crate) residuals: Vec<f64>,
    /// The sum of the absolute values of each constraint's terms.
    pub(crate) row_magnitudes: Vec<f64>,
    /// The sum of the absolute values of the terms of `dual_value`.
    pub(crate) dual_value_magnitude: f64,
    pub(crate) details: D,
    /// The number of evaluations of the dual function so far.
    pub(crate) evaluation_count: usize,
}

impl<D: Default> DualIterate<D> {
    pub(crate) fn new(variable_count: usize) -> Self {
        let [point, inverse_hessian_diagonal] = std::array::from_fn(|_| vec![0.0; variable_count]);
        Self { point, inverse_hessian_diagonal, ..Self::default() }
    }
}

/// The conditions under which a solve terminates.
#[derive(Clone, Copy)]
pub(crate) struct DualLimits {
    /// The solve terminates once the dual value exceeds this.
    pub(crate) cutoff: f64,
    /// The solve terminates once it is clear on which side of this value the maximum lies.
    pub(crate) comparison_value: Option<f64>,
    /// The target for the residual of each constraint, relative to the magnitude of its terms.
    pub(crate) tolerance: f64,
}

impl DualLimits {
    pub(crate) fn from_cutoff(cutoff: f64) -> Self {
        Self { cutoff, comparison_value: None, tolerance: TARGET_TOLERANCE }
    }
}

pub(crate) struct DualNewton<'a, F> {
    pub(crate) function: &'a F,
    /// The variance of each constraint under the reference.
    pub(crate) variances: &'a [f64],
    /// The sum of the reference.
    pub(crate) total_weight: f64,
}

impl<F: DualFunction> DualNewton<'_, F> {
    /// Evaluates the dual at the given multipliers, clamped to their bounds.
    pub(crate) fn move_to(
        &self,
        iterate: &mut DualIterate<F::Details>,
        get_multiplier: impl Fn(usize) -> f64,
    ) {
        let clamp_multiplier = |row| {
            let (lower_bound, upper_bound) = self.function.get_multiplier_bounds(row);
            get_multiplier(row).max(lower_bound).min(upper_bound)
        };
        iterate.multipliers = (0..self.variances.len()).map(clamp_multiplier).collect();
        iterate.evaluation_count += 1;
        self.function.evaluate(iterate);
    }

    /// Maximizes the dual, starting from the evaluated `iterate`.
    pub(crate) fn maximize(
        &self,
        control: &SolveControl,
        iterate: &mut DualIterate<F::Details>,
        limits: DualLimits,
    ) -> TerminationStatus {
        let mut previous_residual = f64::INFINITY;
        for iteration in 0..MAX_ITERATIONS {
            let max_residual = self.compute_max_residual(iterate);
            let is_slow = max_residual > previous_residual / 2.0;
            if !iterate.dual_value.is_finite() || control.is_stopped() {
                break;
            } else if max_residual <= limits.tolerance
                || max_residual <= ACCEPTABLE_TOLERANCE && is_slow && iteration > 2
            {
                return TerminationStatus::Converged;
            } else if iterate.dual_value > limits.cutoff {
                return TerminationStatus::Cutoff;
            } else if iteration >= 2 && is_slow && self.function.proves_infeasibility(iterate) {
                return TerminationStatus::Infeasible;
            }
            previous_residual = max_residual;
            let direction = self.compute_direction(control, iterate);
            let is_decided = |value: f64| {
                dot(&direction, &iterate.residuals)
                    <= COMPARISON_FRACTION * (iterate.dual_value - value).abs()
            };
            if limits.comparison_value.is_some_and(is_decided) {
                return TerminationStatus::Cutoff;
            } else if !self.run_line_search(iterate, &direction, limits.cutoff) {
                break;
            }
        }
        if iterate.dual_value.is_finite() && self.compute_max_residual(iterate) <= ACCEPTABLE_TOLERANCE {
            TerminationStatus::Converged
        } else if self.function.proves_infeasibility(iterate) {
            TerminationStatus::Infeasible
        } else {
            TerminationStatus::Stalled
        }
    }

    /// Whether the multiplier of `row` is strictly between its bounds.
    pub(super) fn is_interior(&self, iterate: &DualIterate<F::Details>, row: usize) -> bool {
        let (lower_bound, upper_bound) = self.function.get_multiplier_bounds(row);
        lower_bound < iterate.multipliers[row] && iterate.multipliers[row] < upper_bound
    }

    /// Whether the multiplier of `row` can move in the direction of its residual without leaving its bounds.
    pub(super) fn is_multiplier_free(&self, iterate: &DualIterate<F::Details>, row: usize) -> bool {
        let (lower_bound, upper_bound) = self.function.get_multiplier_bounds(row);
        if iterate.residuals[row] > 0.0 {
            iterate.multipliers[row] < upper_bound
        } else {
            iterate.multipliers[row] > lower_bound
        }
    }

    pub(super) fn compute_max_residual(&self, iterate: &DualIterate<F::Details>) -> f64 {
        let free_rows = (0..self.variances.len()).filter(|&row| self.is_multiplier_free(iterate, row));
        compute_infinity_norm(free_rows.map(|row| iterate.residuals[row] / iterate.row_magnitudes[row]))
    }

    /// Dependent rows are inconsistent by their rounding errors, so the dual rises without limit along a direction
    /// that changes no variable. Near the solution, a step longer than Newton's would follow that direction.
    fn get_step_limit(&self, iterate: &DualIterate<F::Details>) -> f64 {
        let has_sparse_rows =
            self.function.has_flat_rows() || !self.function.should_factorize(self.variances.len());
        let is_near = has_sparse_rows && self.compute_max_residual(iterate) <= FULL_STEP_RESIDUAL;
        if is_near { 1.0 } else { f64::INFINITY }
    }

    /// Inexact line search for the maximum of the dual along `direction`. Returns whether the dual increased.
    ///
    /// It tests the directional derivative as well as the value, because rounding error dominates changes in
    /// the value near the solution.
    fn run_line_search(&self, iterate: &mut DualIterate<F::Details>, direction: &[f64], cutoff: f64) -> bool {
        let (initial_multipliers, initial_value, rounding_error) =
            (iterate.multipliers.clone(), iterate.dual_value, 1e-12 * iterate.dual_value_magnitude);
        let initial_slope = dot(direction, &iterate.residuals);
        let step_to_bound = |row: usize| {
            let (lower_bound, upper_bound) = self.function.get_multiplier_bounds(row);
            (if direction[row] > 0.0 { upper_bound } else { lower_bound } - initial_multipliers[row])
                / direction[row]
        };
        let max_step_length = (0..initial_multipliers.len())
            .filter(|&row| direction[row] != 0.0)
            .map(step_to_bound)
            .fold(self.get_step_limit(iterate), f64::min);
        let (mut bracket_low, mut bracket_high, mut step_length) = (0.0, f64::INFINITY, 1.0);
        for _ in (0..MAX_LINE_SEARCH_ITERATIONS).take_while(|_| initial_slope > 0.0) {
            self.move_to(iterate, |row| initial_multipliers[row] + step_length * direction[row]);
            let relative_slope = dot(direction, &iterate.residuals) / initial_slope;
            let satisfies_armijo = iterate.dual_value.is_finite()
                && iterate.dual_value >= initial_value + 1e-4 * step_length * initial_slope - rounding_error;
            if satisfies_armijo
                && (iterate.dual_value > cutoff
                    || relative_slope > -0.5
                        && (relative_slope < 0.3 || step_length >= max_step_length || step_length > 1e8))
            {
                return true;
            }
            if satisfies_armijo && relative_slope > 0.0 {
                bracket_low = step_length
            } else {
                bracket_high = step_length
            }
            step_length = match (bracket_low, bracket_high) {
                (_, f64::INFINITY) => {
                    (step_length * if relative_slope > 0.6 { 8.0 } else { 2.0 }).min(max_step_length)
                }
                (0.0, _) => {
                    bracket_high / if relative_slope > -3.0 { 1.0 - relative_slope.min(-1.0) } else { 8.0 }
                }
                _ if bracket_high < 1.001 * bracket_low => break,
                _ => (bracket_low * bracket_high).sqrt(),
            };
        }
        self.move_to(iterate, |row| initial_multipliers[row] + bracket_low * direction[row]);
        bracket_low > 0.0
    }
}
