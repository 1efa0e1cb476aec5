//! Builds the scaled QP subproblem at an iterate, and updates the penalty parameter.

use std::collections::BTreeMap;

use baresim_core::linalg::compute_infinity_norm;
use baresim_model::model::AffineExpr;

use super::domain_boundary::FRACTION_TO_BOUNDARY;
use super::hessian::Hessian;
use super::linearization::Linearization;
use super::qp_subproblem::{QpSolution, QpSubproblem};
use super::{Multipliers, SqpSolver};
use crate::local::LinearConstraint;

/// The maximum penalty per unit of scaled violation, in units of the scaled objective.
const MAX_PENALTY: f64 = 1e7;

/// A scaled violation below this is attributed to the numerical error of the QP solver.
const VIOLATION_TOLERANCE: f64 = 1e-9;

/// A QP subproblem, with the scale factors that convert its solution to the model's units.
pub(super) struct ScaledSubproblem {
    pub(super) subproblem: QpSubproblem,
    /// The trust-region scaling: the unit of the QP variable of each decision variable.
    pub(super) step_scales: Vec<f64>,
    pub(super) objective_scale: f64,
    /// For each of the leading constraints, which are elastic: the index of the model's row, and its scale.
    pub(super) elastic_rows: Vec<(usize, f64)>,
    /// The scale of each of the model's rows in the merit function, whether or not the subproblem includes
    /// it.
    pub(super) row_scales: Vec<f64>,
    /// For each linking constraint: the maximum and branch that it represents, if any, and its scale.
    branches: Vec<(Option<(usize, AffineExpr)>, f64)>,
}

impl SqpSolver<'_> {
    /// Returns `None` if a derivative is not finite.
    pub(super) fn build_subproblem(&self) -> Option<ScaledSubproblem> {
        let (model, values) = (self.model, &self.values[..]);
        let variable_count = model.variable_count();
        let step_scale = |k: usize| {
            let variable_scale = self.get_variable_scale(k);
            let boundary_scale = (self.boundaries.compute_distance(k, values[k]) * variable_scale).sqrt();
            (self.radius * variable_scale.min(boundary_scale)).min(model.upper[k] - model.lower[k])
        };
        let step_scales: Vec<f64> = (0..variable_count).map(step_scale).collect();
        let mut linearization = Linearization::new(model, values, &self.use_counts, step_scales.clone());
        let objective = linearization.compute_gradient(model.objective);
        let gradients: Vec<AffineExpr> =
            model.rows.iter().map(|row| linearization.compute_gradient(row.expr)).collect();
        let hessian = self.build_hessian(&mut linearization, &gradients);
        let boundary_gradients: Vec<AffineExpr> = self
            .boundaries
            .affine_bounds
            .iter()
            .map(|boundary| linearization.compute_gradient(boundary.0))
            .collect();

        let qp_variable_count = linearization.step_scales.len();
        let scale_terms = |gradient: AffineExpr, scale: f64| {
            linearization
                .arena
                .view(gradient)
                .terms()
                .map(|(i, scaled_coefficient)| (i, scaled_coefficient * linearization.step_scales[i]))
                .map(move |(i, scaled_coefficient)| (i, scaled_coefficient / scale))
        };
        // The constant is clamped: a value beyond the range of the step does not change the solution and
        // would lose precision.
        let constraint = |gradient: AffineExpr, value: f64, is_equality: bool, scale: f64| {
            let max_constant = linearization.compute_max_change(gradient) / scale + 1.0;
            let mut constraint = LinearConstraint::new(
                qp_variable_count,
                scale_terms(gradient, scale),
                (value / scale).max(-max_constant).min(max_constant),
            );
            constraint.is_equality = is_equality;
            constraint
        };
        let (mut constraints, mut elastic_rows, mut row_scales) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (row, &gradient)) in model.rows.iter().zip(&gradients).enumerate() {
            let value = model.view(row.expr).evaluate(values);
            let min_scale = (1e-3 * self.radius.min(1.0) * value.abs())
                .max(1e-6 * self.radius * model.view(row.expr).compute_magnitude(values));
            let scale = linearization.compute_scale(gradient).max(min_scale).max(f64::MIN_POSITIVE);
            row_scales.push(scale);
            if row.is_equality || value + linearization.compute_max_change(gradient) >= 0.0 {
                constraints.push(constraint(gradient, value, row.is_equality, scale));
                elastic_rows.push((index, scale));
            }
        }
        let mut branches = Vec::new();
        for linking_constraint in &linearization.linking_constraints {
            let scale = linearization.compute_scale(linking_constraint.gradient);
            constraints.push(constraint(
                linking_constraint.gradient,
                linking_constraint.value,
                linking_constraint.is_equality,
                scale,
            ));
            branches.push((linking_constraint.branch, scale));
        }
        for (&(expression, boundary), &gradient) in
            self.boundaries.affine_bounds.iter().zip(&boundary_gradients)
        {
            let max_decrease = FRACTION_TO_BOUNDARY * (model.view(expression).evaluate(values) - boundary);
            if linearization.compute_max_change(gradient) > max_decrease {
                let scale = linearization.compute_scale(gradient);
                constraints.push(LinearConstraint::new(
                    qp_variable_count,
                    scale_terms(gradient, -scale),
                    -max_decrease / scale,
                ));
            }
        }

        let curvature = compute_infinity_norm(hessian.diagonal.iter().copied()) / self.radius.max(1.0) / 10.0;
        let objective_scale = linearization
            .compute_scale(objective)
            .max(curvature)
            .max(self.objective_scale * self.radius / 10.0);
        let objective_scale = if objective_scale > 0.0 { objective_scale } else { self.radius };
        let mut gradient = vec![0.0; qp_variable_count];
        scale_terms(objective, objective_scale).for_each(|(i, coefficient)| gradient[i] = coefficient);
        let is_finite = gradient.iter().chain(&row_scales).all(|x| x.is_finite())
            && constraints.iter().all(|constraint| {
                constraint.constant.is_finite() && constraint.terms().all(|term| term.1.is_finite())
            });

        let compute_bounds = |k: usize| {
            let step_bounds = self.boundaries.compute_step_bounds(k, values[k], self.variable_scales[k]);
            let (lower, upper) = (
                step_bounds.low.max(model.lower[k] - values[k]),
                step_bounds.high.min(model.upper[k] - values[k]),
            );
            if step_scales[k] > 0.0 {
                ((lower / step_scales[k]).max(-1.0), (upper / step_scales[k]).min(1.0))
            } else {
                (0.0, 0.0)
            }
        };
        let (lower, upper) = (0..variable_count).map(compute_bounds).unzip();
        let subproblem =
            QpSubproblem { gradient, hessian: hessian.divide_by(objective_scale), lower, upper, constraints };
        is_finite.then_some(ScaledSubproblem {
            subproblem,
            step_scales,
            objective_scale,
            elastic_rows,
            row_scales,
            branches,
        })
    }

    fn build_hessian(&self, linearization: &mut Linearization, gradients: &[AffineExpr]) -> Hessian {
        let (model, Multipliers { row_multipliers, branch_weights, reduced_costs }) =
            (self.model, &self.multipliers);
        let seeds = model
            .rows
            .iter()
            .map(|row| row.expr)
            .zip(row_multipliers.iter().copied())
            .chain([(model.objective, 1.0)]);
        let adjoints = model.compute_adjoints_with_subgradients(&self.values, seeds, |index| {
            branch_weights.get(&index).map(Vec::as_slice)
        });
        let active_rows = model
            .rows
            .iter()
            .zip(row_multipliers)
            .zip(gradients)
            .filter(|((row, y), _)| row.is_equality || **y != 0.0);
        let is_at_bound = |&k: &usize| {
            self.values[k] == if reduced_costs[k] > 0.0 { model.lower[k] } else { model.upper[k] }
        };
        let active_gradients: Vec<AffineExpr> = active_rows
            .map(|(_, &row)| row)
            .chain((0..model.variable_count()).filter(is_at_bound).map(AffineExpr::from_variable))
            .collect();
        Hessian::new(linearization, &adjoints, &active_gradients)
    }
}

impl ScaledSubproblem {
    /// Returns the total scaled violation of the linearized rows at `step`.
    pub(super) fn compute_linearized_violation(&self, step: &[f64]) -> f64 {
        self.subproblem.constraints[..self.elastic_rows.len()]
            .iter()
            .map(|constraint| constraint.compute_violation(step))
            .sum()
    }

    pub fn solve(&mut self, solver: &mut SqpSolver) -> Option<QpSolution> {
        self.subproblem.constraints[..self.elastic_rows.len()]
            .iter_mut()
            .for_each(|constraint| constraint.penalty = solver.penalty);
        self.subproblem.solve(solver.run, &mut solver.work_units)
    }

    /// Solves the subproblem, multiplying the penalty by 10 while that reduces the violation significantly.
    pub(super) fn solve_with_penalty_update(&mut self, solver: &mut SqpSolver) -> Option<QpSolution> {
        let initial_violation = self.compute_linearized_violation(&vec![0.0; self.subproblem.gradient.len()]);
        let mut solution = self.solve(solver)?;
        while self.compute_linearized_violation(&solution.step) > VIOLATION_TOLERANCE
            && solver.penalty < MAX_PENALTY
        {
            solver.penalty *= 10.0;
            let violation_reduction = initial_violation - self.compute_linearized_violation(&solution.step);
            match self.solve(solver) {
                Some(higher_penalty_solution)
                    if violation_reduction <= 1e-3 * initial_violation.min(1.0)
                        || initial_violation
                            - self.compute_linearized_violation(&higher_penalty_solution.step)
                            > 1.1 * violation_reduction =>
                {
                    solution = higher_penalty_solution
                }
                Some(higher_penalty_solution)
                    if self.compute_linearized_violation(&higher_penalty_solution.step)
                        <= VIOLATION_TOLERANCE =>
                {
                    solution = higher_penalty_solution
                }
                _ => {
                    solver.penalty /= 10.0;
                    break;
                }
            }
        }
        Some(solution)
    }

    /// Converts the multipliers of `solution` to the model's units. Discards the small nonzero values that an
    /// interior-point solver leaves on inactive rows.
    pub(super) fn unscale_multipliers(&self, solution: &QpSolution) -> Multipliers {
        let mut row_multipliers = vec![0.0; self.row_scales.len()];
        for (&(row, scale), &y) in self
            .elastic_rows
            .iter()
            .zip(&solution.multipliers)
            .filter(|(_, y)| y.abs() > 10.0 * solution.error_bound)
        {
            row_multipliers[row] = y * self.objective_scale / scale;
        }
        let mut branch_weights: BTreeMap<usize, Vec<(AffineExpr, f64)>> = BTreeMap::new();
        for (&(branch, scale), &y) in
            self.branches.iter().zip(&solution.multipliers[self.elastic_rows.len()..])
        {
            branch.into_iter().for_each(|(index, branch)| {
                branch_weights.entry(index).or_default().push((branch, y / scale))
            });
        }
        for branches in branch_weights.values_mut() {
            let total_weight = branches.iter().map(|branch| branch.1).sum::<f64>().max(f64::MIN_POSITIVE);
            branches.iter_mut().for_each(|branch| branch.1 /= total_weight);
        }
        let cost = |(cost, step_scale): (&f64, &f64)| {
            if *step_scale > 0.0 { cost * self.objective_scale / step_scale } else { 0.0 }
        };
        Multipliers {
            row_multipliers,
            branch_weights,
            reduced_costs: solution.reduced_costs.iter().zip(&self.step_scales).map(cost).collect(),
        }
    }
}
