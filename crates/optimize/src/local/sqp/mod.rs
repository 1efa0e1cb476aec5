//! Trust-region sequential quadratic programming with an exact ℓ₁ penalty function (Fletcher's Sℓ₁QP).
//!
//! Each QP subproblem is scaled by the current trust-region radius, and the radius shrinks with the step
//! length, so the relative tolerance of the subproblems yields full precision in the final point.

mod active_set;
mod domain_boundary;
mod hessian;
mod linearization;
mod qp_subproblem;
mod rotation;
mod scaled_subproblem;
mod unboundedness;

use baresim_core::SolveControl;
use baresim_core::linalg::compute_infinity_norm;
use baresim_model::model::Model;
use domain_boundary::DomainBoundaries;
use qp_subproblem::QpSolution;
pub(super) use rotation::refine_in_rotated_coordinates;
use scaled_subproblem::ScaledSubproblem;

use super::multipliers::{Multipliers, label_multipliers};
use super::violation::{compute_inner_magnitude, compute_relative_violation, satisfies_linear_rows};
use super::{LocalSolution, LocalSolveOptions, TerminationStatus};
use crate::certificate::CheckedBound;

const MAX_ITERATIONS: usize = 300;

/// The initial, maximum and minimum trust-region radius, in units of each variable's scale.
const INITIAL_RADIUS: f64 = 0.1;
const MAX_RADIUS: f64 = 10.0;
const MIN_RADIUS: f64 = 1e-13;

/// The initial radius for a convex model, which has no other basin to jump into.
pub(super) const CONVEX_RADIUS: f64 = MAX_RADIUS / 2.0;

/// The initial radius for a start that another solver has already made nearly optimal.
pub(super) const POLISH_RADIUS: f64 = 1e-3;

/// The solver terminates when the predicted reduction is below this fraction of the objective.
const REDUCTION_TOLERANCE: f64 = 1e-11;

/// The rounding error of a sum, relative to the magnitude of its terms.
const RELATIVE_ROUNDING_ERROR: f64 = 1e-15;

/// Thresholds on a row's violation relative to the magnitude of its terms: the target, the largest acceptable
/// value, and the value that indicates infeasibility if no step reduces it.
const TARGET_VIOLATION: f64 = 1e-13;
const ACCEPTABLE_VIOLATION: f64 = 1e-10;
const INFEASIBILITY_THRESHOLD: f64 = 1e-8;

/// Beyond the first of these multiples of a variable's scale each step is tested as a ray of unboundedness,
/// and beyond the second the solver gives up.
const RAY_TEST_THRESHOLD: f64 = 1e4;
const DIVERGENCE_THRESHOLD: f64 = 1e40;

/// An infeasible iterate beyond this multiple of a variable's scale is not returned, because rounding error
/// would hide its violation.
const HIDDEN_VIOLATION_THRESHOLD: f64 = 1e12;

struct SqpSolver<'a> {
    run: &'a SolveControl,
    model: &'a Model,
    boundaries: DomainBoundaries,
    /// The number of references to each variable or atom.
    use_counts: Vec<usize>,
    variable_scales: Vec<f64>,
    values: Vec<f64>,
    multipliers: Multipliers,
    radius: f64,
    penalty: f64,
    /// The change in the objective over a trust-region radius of 1.
    objective_scale: f64,
    /// The number of consecutive iterations with negligible predicted reduction.
    stall_count: usize,
    work_units: usize,
}

/// Runs SQP from `options.start`.
pub fn solve_with_sqp(control: &SolveControl, model: &Model, options: &LocalSolveOptions) -> LocalSolution {
    let radius = if model.is_convex() { CONVEX_RADIUS } else { INITIAL_RADIUS };
    let mut solution = run_sqp(control, model, options, radius).0;
    if solution.status != TerminationStatus::Unbounded
        && let Some(start) = refine_in_rotated_coordinates(control, model, options, &mut solution)
    {
        let refined =
            run_sqp(control, model, &LocalSolveOptions { start: &start, ..*options }, POLISH_RADIUS).0;
        let work_units = solution.work_units + refined.work_units;
        if refined.status == TerminationStatus::Converged || solution.status != TerminationStatus::Converged {
            solution = refined;
        }
        solution.work_units = work_units;
    }
    solution
}

/// Runs SQP from `options.start` with the initial trust-region `radius`.
pub(super) fn run_sqp(
    control: &SolveControl,
    model: &Model,
    options: &LocalSolveOptions,
    radius: f64,
) -> (LocalSolution, Multipliers) {
    let mut solver = SqpSolver::new(control, model, options, radius);
    let status = solver.run_iterations();
    let SqpSolver { mut values, multipliers, work_units, .. } = solver;
    let value = if status == TerminationStatus::Infeasible {
        f64::INFINITY
    } else {
        model.view(model.objective).evaluate(&values)
    };
    values.truncate(model.variable_count());
    let Multipliers { row_multipliers, branch_weights, reduced_costs } = &multipliers;
    let solution = LocalSolution {
        multipliers: label_multipliers(model, &values, row_multipliers, reduced_costs, |index| {
            branch_weights.get(&index).map(Vec::as_slice)
        }),
        point: values,
        value,
        status,
        dual_bound: CheckedBound::TRIVIAL,
        work_units,
    };
    (solution, multipliers)
}

impl<'a> SqpSolver<'a> {
    fn new(control: &'a SolveControl, model: &'a Model, options: &LocalSolveOptions, radius: f64) -> Self {
        let is_used = model.compute_used_mask(|_| true);
        let mut use_counts: Vec<usize> = is_used.iter().map(|&is_used| usize::from(is_used)).collect();
        for (atom, _) in
            model.atoms.iter().zip(&is_used[model.variable_count()..]).filter(|(_, is_used)| **is_used)
        {
            atom.for_each_argument(|expression| {
                model.view(expression).terms().for_each(|(index, _)| use_counts[index] += 1)
            });
        }
        let boundaries = DomainBoundaries::from_model(model, &is_used);
        let mut variable_scales = options.variable_scales.to_vec();
        variable_scales
            .resize(model.variable_count(), compute_infinity_norm(options.variable_scales.iter().copied()));
        let initial_value = |k: usize| {
            let value = options.start.get(k).copied().unwrap_or(0.0);
            boundaries.clamp_to_bounds(model, k, value, variable_scales[k])
        };
        let mut start: Vec<f64> = (0..model.variable_count()).map(initial_value).collect();
        boundaries.enter_affine_domains(model, &variable_scales, &mut start);
        let values = model.evaluate_variables(&start);
        let (row_multipliers, reduced_costs) =
            (vec![0.0; model.rows.len()], vec![0.0; model.variable_count()]);
        let multipliers = Multipliers { row_multipliers, reduced_costs, ..Multipliers::default() };
        Self {
            run: control,
            model,
            boundaries,
            use_counts,
            variable_scales,
            values,
            multipliers,
            radius,
            penalty: 10.0,
            objective_scale: 0.0,
            stall_count: 0,
            work_units: 0,
        }
    }

    fn get_variable_scale(&self, k: usize) -> f64 {
        self.variable_scales[k].max(self.values[k].abs()).min(self.model.upper[k] - self.model.lower[k])
    }

    fn evaluate_objective(&self, values: &[f64]) -> f64 {
        self.model.view(self.model.objective).evaluate(values)
    }

    fn compute_relative_violation(&self) -> f64 {
        compute_relative_violation(self.model, &self.values, &self.variable_scales)
    }

    fn run_iterations(&mut self) -> TerminationStatus {
        let variable_count = self.model.variable_count();
        let mut perturbation_count = 0;
        // Far from the origin the relative violation of any row is small, so a ray starts at the first
        // feasible iterate.
        let mut feasible_point: Option<Vec<f64>> = None;
        let (mut near_point, mut status) = (Vec::new(), TerminationStatus::Stalled);
        for _ in (0..MAX_ITERATIONS).take_while(|_| !self.run.is_stopped()) {
            self.work_units += self.model.nonzero_count() / 2;
            let Some(mut scaled_subproblem) =
                self.build_subproblem().filter(|_| self.evaluate_objective(&self.values).is_finite())
            else {
                perturbation_count += 1;
                if perturbation_count > 3 {
                    break;
                }
                self.perturb_point(perturbation_count);
                continue;
            };
            let previous_point = self.values[..variable_count].to_vec();
            let is_near = self.compute_scaled_norm(&previous_point) <= RAY_TEST_THRESHOLD;
            if is_near || near_point.is_empty() {
                near_point.clone_from(&previous_point);
            }
            if feasible_point.is_none()
                && self.compute_relative_violation() <= TARGET_VIOLATION
                && (is_near || satisfies_linear_rows(self.model, &self.values, &self.variable_scales))
            {
                feasible_point = Some(previous_point.clone());
            }
            self.objective_scale = scaled_subproblem.objective_scale / self.radius;
            if let Some(final_status) = self.try_step(&mut scaled_subproblem) {
                status = final_status;
                break;
            }
            let distance = self.compute_scaled_norm(&self.values);
            if distance > RAY_TEST_THRESHOLD
                && feasible_point.as_ref().is_some_and(|base| {
                    self.is_step_a_ray(base, &previous_point) || self.is_step_on_curve(base, &previous_point)
                })
            {
                return TerminationStatus::Unbounded;
            } else if distance > DIVERGENCE_THRESHOLD {
                break;
            }
        }
        if feasible_point.is_none()
            && !near_point.is_empty()
            && self.compute_scaled_norm(&self.values) > HIDDEN_VIOLATION_THRESHOLD
            && !satisfies_linear_rows(self.model, &self.values, &self.variable_scales)
        {
            self.values = self.model.evaluate_variables(&near_point);
            return TerminationStatus::Stalled;
        }
        if feasible_point.is_some_and(|interior_point| self.is_at_pole(&interior_point)) {
            return TerminationStatus::Unbounded;
        }
        status
    }

    fn compute_scaled_norm(&self, entries: &[f64]) -> f64 {
        compute_infinity_norm(entries.iter().zip(&self.variable_scales).map(|(x, scale)| x / scale))
    }

    /// Perturbs the iterate away from a singular point of the derivatives, such as the origin of a norm. The
    /// perturbation grows with `attempt`.
    fn perturb_point(&mut self, attempt: i32) {
        let inverse_golden_ratio = (5f64.sqrt() - 1.0) / 2.0;
        let perturbed_value = |k: usize| {
            let offset_fraction = ((k + 1) as f64 * inverse_golden_ratio * f64::from(attempt)).fract() - 0.5;
            let value = self.values[k]
                + offset_fraction * self.get_variable_scale(k) * 1e-9 * 1e3f64.powi(attempt - 1);
            self.boundaries.clamp_to_bounds(self.model, k, value, self.variable_scales[k])
        };
        self.values = self
            .model
            .evaluate_variables(&(0..self.model.variable_count()).map(perturbed_value).collect::<Vec<_>>());
    }

    /// Evaluates the ℓ₁ merit function: the objective plus the penalized violations. Returns infinity where
    /// it is undefined.
    fn evaluate_merit(&self, scaled_subproblem: &ScaledSubproblem, values: &[f64]) -> f64 {
        let rows = self.model.rows.iter().zip(&scaled_subproblem.row_scales);
        let violation: f64 = rows
            .map(|(row, scale)| row.compute_violation(self.model.view(row.expr).evaluate(values)) / scale)
            .sum();
        let merit =
            self.evaluate_objective(values) + self.penalty * scaled_subproblem.objective_scale * violation;
        if merit.is_finite() { merit } else { f64::INFINITY }
    }

    /// Estimates the rounding error of the merit function.
    fn estimate_rounding_error(&self, scaled_subproblem: &ScaledSubproblem) -> f64 {
        let magnitude = |expression| {
            self.model.view(expression).compute_magnitude(&self.values)
                + compute_inner_magnitude(self.model, &self.values, expression)
        };
        let rows = scaled_subproblem
            .elastic_rows
            .iter()
            .map(|&(row, scale)| magnitude(self.model.rows[row].expr) / scale);
        RELATIVE_ROUNDING_ERROR
            * (magnitude(self.model.objective)
                + self.penalty * scaled_subproblem.objective_scale * rows.sum::<f64>())
    }

    fn compute_trial_point(&self, scaled_subproblem: &ScaledSubproblem, solution: &QpSolution) -> Vec<f64> {
        let (model, subproblem) = (self.model, &scaled_subproblem.subproblem);
        let trial_value = |k: usize| {
            let (value, lower, upper) = (self.values[k], model.lower[k], model.upper[k]);
            match solution.step[k] {
                x if x == (lower - value) / scaled_subproblem.step_scales[k] && x == subproblem.lower[k] => {
                    lower
                }
                x if x == (upper - value) / scaled_subproblem.step_scales[k] && x == subproblem.upper[k] => {
                    upper
                }
                x => (value + x * scaled_subproblem.step_scales[k]).max(lower).min(upper),
            }
        };
        model.evaluate_variables(&(0..model.variable_count()).map(trial_value).collect::<Vec<_>>())
    }

    /// Performs one trust-region iteration. Returns a status if the solver has terminated.
    fn try_step(&mut self, scaled_subproblem: &mut ScaledSubproblem) -> Option<TerminationStatus> {
        let Some(mut solution) = scaled_subproblem.solve_with_penalty_update(self) else {
            self.radius /= 10.0;
            return (self.radius < MIN_RADIUS).then_some(TerminationStatus::Stalled);
        };
        let zero_step = vec![0.0; solution.step.len()];
        let violation_reduction = scaled_subproblem.compute_linearized_violation(&zero_step)
            - scaled_subproblem.compute_linearized_violation(&solution.step);
        let predicted_reduction = scaled_subproblem.objective_scale
            * (self.penalty * violation_reduction
                - scaled_subproblem.subproblem.evaluate_objective(&solution.step));
        let (merit, rounding_error) = (
            self.evaluate_merit(scaled_subproblem, &self.values),
            self.estimate_rounding_error(scaled_subproblem),
        );
        let mut trial_point = self.compute_trial_point(scaled_subproblem, &solution);
        let is_linearization_feasible =
            scaled_subproblem.compute_linearized_violation(&solution.step) <= 1e-9;

        // By convexity, the multipliers of the active trust-region bounds limit the further reduction at a
        // radius of 1.
        let trust_region_multipliers = solution
            .reduced_costs
            .iter()
            .zip(&solution.step)
            .filter(|(_, x)| x.abs() > 0.9)
            .map(|(cost, _)| cost.abs());
        let extrapolated_reduction = scaled_subproblem.objective_scale
            * trust_region_multipliers.sum::<f64>()
            * (1.0 / self.radius - 1.0).max(0.0);
        let max_predicted_reduction = predicted_reduction
            + if self.stall_count > 0 && is_linearization_feasible { 0.0 } else { extrapolated_reduction };
        let tolerance = REDUCTION_TOLERANCE * merit.abs().max(self.evaluate_objective(&self.values).abs())
            + rounding_error
            + 1e-14 * scaled_subproblem.objective_scale;
        let qp_error = solution.error_bound * scaled_subproblem.objective_scale * self.penalty.max(1.0);
        let is_leaving_boundary = (0..self.model.variable_count()).any(|k| {
            self.boundaries.compute_distance(k, trial_point[k])
                > 1.5 * self.boundaries.compute_distance(k, self.values[k])
                && solution.error_bound == 0.0
        });
        if max_predicted_reduction <= tolerance + qp_error && !is_leaving_boundary {
            self.multipliers = scaled_subproblem.unscale_multipliers(&solution);
            if self.evaluate_merit(scaled_subproblem, &trial_point) <= merit + rounding_error {
                self.values = trial_point;
            }
            return self.check_termination(qp_error <= 10.0 * tolerance, is_linearization_feasible);
        }
        self.stall_count = 0;

        let reduction_ratio = |solver: &Self, scaled_subproblem: &ScaledSubproblem, trial_point: &[f64]| {
            (merit - solver.evaluate_merit(scaled_subproblem, trial_point) + rounding_error)
                / (predicted_reduction + rounding_error)
        };
        if reduction_ratio(self, scaled_subproblem, &trial_point) < 0.25
            && let Some(corrected) =
                self.compute_second_order_correction(scaled_subproblem, &solution, &trial_point)
        {
            let corrected_point = self.compute_trial_point(scaled_subproblem, &corrected);
            if self.evaluate_merit(scaled_subproblem, &corrected_point)
                < self.evaluate_merit(scaled_subproblem, &trial_point)
            {
                (trial_point, solution.step) = (corrected_point, corrected.step);
            }
        }
        let reduction_ratio = reduction_ratio(self, scaled_subproblem, &trial_point);
        let step_norm = compute_infinity_norm(solution.step[..self.model.variable_count()].iter().copied());
        self.radius *= match reduction_ratio {
            0.75.. if step_norm > 0.9 => 4.0,
            0.25.. => (30.0 * step_norm).clamp(1e-3, 1.0),
            _ => step_norm.max(1e-3) / 4.0,
        };
        self.radius = self.radius.min(MAX_RADIUS);
        if is_linearization_feasible {
            self.multipliers = scaled_subproblem.unscale_multipliers(&solution);
            let max_multiplier = compute_infinity_norm(
                solution.multipliers[..scaled_subproblem.elastic_rows.len()].iter().copied(),
            );
            self.penalty = (self.penalty / 3.0).max(3.0 * max_multiplier).max(1.0);
        } else if self.compute_relative_violation() > 0.0 && reduction_ratio < 0.75 {
            // Far from the feasible set, the curvature of the penalty term is the only second-order
            // information available.
            self.multipliers = scaled_subproblem.unscale_multipliers(&solution);
        }
        if reduction_ratio > 0.0 {
            self.values = trial_point;
        }
        (self.radius < MIN_RADIUS).then(|| {
            let is_stationary = max_predicted_reduction <= 1e4 * tolerance
                && self.compute_relative_violation() <= ACCEPTABLE_VIOLATION;
            if is_stationary { TerminationStatus::Converged } else { TerminationStatus::Stalled }
        })
    }

    /// Handles a step with negligible predicted reduction: returns a termination status, or shrinks the
    /// radius and returns `None`.
    fn check_termination(
        &mut self,
        is_precise: bool,
        is_linearization_feasible: bool,
    ) -> Option<TerminationStatus> {
        self.stall_count += 1;
        let violation = self.compute_relative_violation();
        let is_stall_limit_reached = self.stall_count >= 4;
        if violation <= TARGET_VIOLATION && (is_precise || self.stall_count >= 2)
            || is_stall_limit_reached && violation <= ACCEPTABLE_VIOLATION
        {
            return Some(TerminationStatus::Converged);
        }
        if violation > INFEASIBILITY_THRESHOLD && !is_linearization_feasible && self.stall_count >= 2
            || is_stall_limit_reached
        {
            return Some(if violation > INFEASIBILITY_THRESHOLD && !is_linearization_feasible {
                TerminationStatus::Infeasible
            } else {
                TerminationStatus::Stalled
            });
        }
        self.radius = (self.radius * 1e-3).max(100.0 * violation.min(1e-4)).max(1e-9).min(self.radius);
        None
    }

    /// Second-order correction: solves the subproblem again with each row's constant corrected by its
    /// linearization error at `trial_point`. This prevents short steps along a curved constraint (the Maratos
    /// effect).
    fn compute_second_order_correction(
        &mut self,
        scaled_subproblem: &mut ScaledSubproblem,
        solution: &QpSolution,
        trial_point: &[f64],
    ) -> Option<QpSolution> {
        let original_constants: Vec<f64> =
            scaled_subproblem.subproblem.constraints.iter().map(|constraint| constraint.constant).collect();
        let mut max_error: f64 = 0.0;
        for (constraint, &(row, scale)) in
            scaled_subproblem.subproblem.constraints.iter_mut().zip(&scaled_subproblem.elastic_rows)
        {
            let view = self.model.view(self.model.rows[row].expr);
            let linearization_error = (view.evaluate(trial_point) - view.evaluate(&self.values)) / scale
                - constraint.dot(&solution.step);
            constraint.constant += linearization_error;
            max_error = if linearization_error.is_finite() {
                max_error.max(linearization_error.abs())
            } else {
                f64::INFINITY
            };
        }
        let corrected =
            (max_error > 1e-9 && max_error < 1e3).then(|| scaled_subproblem.solve(self)).flatten();
        scaled_subproblem
            .subproblem
            .constraints
            .iter_mut()
            .zip(original_constants)
            .for_each(|(constraint, constant)| constraint.constant = constant);
        corrected
    }
}
