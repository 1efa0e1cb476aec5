//! Applies dual Newton to a model with a separable objective and linear constraints, or with a linear
//! objective, linear constraints and one separable budget constraint such as `kl(q, p) <= r`.

use baresim_core::SolveControl;
use baresim_model::model::{AffineExpr, Model, RowOrigin};

use super::dual::{DualIterate, DualProblem, SeparableObjective};
use super::multipliers::label_multipliers;
use super::{LinearConstraint, LocalSolution, LocalSolveOptions, TerminationStatus};
use crate::certificate::{CheckedBound, SeparableTerm, check_linear_infeasibility, check_separable};

/// Expanding a row that refers to auxiliary variables takes one pass over the model. This limits the number
/// of such rows times the model's nonzero count.
const MAX_EXPANSION_WORK: usize = 300_000_000;

/// The penalty of an elastic constraint allows the tilt to shift its value by this many standard deviations
/// under the reference.
const ELASTIC_TILT: f64 = 10.0;

/// The simplex constraint has a larger penalty, so that other constraints are violated first.
const ELASTIC_SIMPLEX_TILT: f64 = 1e6;

/// Converts `expressions`, each paired with its `is_equality` flag, to linear constraints. Returns `None` if
/// one is not affine or the expansion exceeds `MAX_EXPANSION_WORK`.
pub fn extract_linear_constraints(
    model: &Model,
    expressions: impl Iterator<Item = (AffineExpr, bool)> + Clone,
) -> Option<Vec<LinearConstraint>> {
    let variable_count = model.variable_count();
    let indirect_expressions = expressions
        .clone()
        .filter(|&(expression, _)| !model.view(expression).has_only_indices_below(variable_count));
    let mut values_at_origin = Vec::new();
    if indirect_expressions.clone().next().is_some() {
        let is_affine_variable = model.compute_affine_mask();
        let is_affine = indirect_expressions
            .clone()
            .all(|(expression, _)| model.is_affine(expression, &is_affine_variable));
        (is_affine && indirect_expressions.count() * model.nonzero_count() <= MAX_EXPANSION_WORK)
            .then_some(())?;
        values_at_origin = model.evaluate_variables(&[]);
    }
    let constraint = |(expression, is_equality): (AffineExpr, bool)| {
        let view = model.view(expression);
        let mut constraint = if view.has_only_indices_below(variable_count) {
            LinearConstraint::new(variable_count, view.terms(), view.constant)
        } else {
            let gradient = model.compute_adjoints(&values_at_origin, [(expression, 1.0)]);
            LinearConstraint::new(
                variable_count,
                gradient[..variable_count].iter().copied().enumerate().filter(|term| term.1 != 0.0),
                view.evaluate(&values_at_origin),
            )
        };
        constraint.is_equality = is_equality;
        constraint
    };
    Some(expressions.map(constraint).collect())
}

/// Returns `None` if `model` has neither supported structure, or if Newton's method fails on it.
pub fn solve_separable(
    control: &SolveControl,
    model: &Model,
    options: &LocalSolveOptions,
) -> Option<LocalSolution> {
    if model.view(model.objective).has_only_indices_below(model.variable_count()) {
        return solve_with_budget_constraint(control, model);
    }
    let objective = SeparableObjective::from_expression(model, model.objective)?;
    let mut constraints =
        extract_linear_constraints(model, model.rows.iter().map(|row| (row.expr, row.is_equality)))?;
    if options.is_elastic {
        set_elastic_penalties(model, &objective, &mut constraints);
    }
    let dual = DualProblem {
        objective: &objective,
        lower: &model.lower,
        upper: &model.upper,
        constraints: &constraints,
    };
    let cutoff =
        if find_zero_reference_variables(&dual).next().is_some() { f64::INFINITY } else { options.cutoff };
    let (iterate, mut status) =
        dual.solve(control, &match_initial_multipliers(model, options.initial_multipliers), cutoff);
    if status == TerminationStatus::Converged
        && constraints.iter().zip(&iterate.multipliers).any(|(constraint, y)| y.abs() >= constraint.penalty)
    {
        status = TerminationStatus::Cutoff;
    }
    let needs_reduced_costs = status == TerminationStatus::Converged
        && (!model.bounds.is_empty() || find_zero_reference_variables(&dual).next().is_some());
    let reduced_costs = if needs_reduced_costs { dual.compute_reduced_costs(&iterate) } else { Vec::new() };
    let dual_bound = match status {
        TerminationStatus::Infeasible => {
            check_linear_infeasibility(&model.lower, &model.upper, &constraints, &iterate.multipliers)
        }
        _ => check_dual_iterate(&dual, 1.0, objective.constant, &iterate.multipliers),
    };
    build_solution(model, &dual, iterate, status, dual_bound, &reduced_costs)
}

/// The bound that `multipliers` give on `constant` plus `factor` times the terms of the objective of `dual`.
fn check_dual_iterate(dual: &DualProblem, factor: f64, constant: f64, multipliers: &[f64]) -> CheckedBound {
    let objective = dual.objective;
    let get_term = |k: usize| SeparableTerm {
        generator: objective.generator,
        weight: factor * objective.weights[k],
        scale: objective.scales[k],
        offset: objective.offsets[k],
        linear_cost: factor * objective.linear_cost[k],
        lower: dual.lower[k],
        upper: dual.upper[k],
    };
    check_separable(dual.lower.len(), get_term, constant, dual.constraints, multipliers)
}

/// Returns the variables that dual Newton fixes at 0 because their reference is 0, although their bounds
/// allow an increase.
fn find_zero_reference_variables(dual: &DualProblem) -> impl Iterator<Item = usize> {
    (0..dual.lower.len()).filter(|&k| dual.objective.weights[k] == 0.0 && dual.lower[k] < dual.upper[k])
}

fn build_solution(
    model: &Model,
    dual: &DualProblem,
    iterate: DualIterate,
    status: TerminationStatus,
    dual_bound: CheckedBound,
    reduced_costs: &[f64],
) -> Option<LocalSolution> {
    let has_negative_reduced_cost = |k: usize| reduced_costs.get(k).is_some_and(|&cost| cost < 0.0);
    (status != TerminationStatus::Stalled
        && !find_zero_reference_variables(dual).any(has_negative_reduced_cost))
    .then(|| LocalSolution {
        multipliers: label_multipliers(model, &iterate.point, &iterate.multipliers, reduced_costs, |_| None),
        value: if status == TerminationStatus::Infeasible { f64::INFINITY } else { iterate.dual_value },
        point: iterate.point,
        status,
        dual_bound,
        work_units: model.nonzero_count(),
    })
}

/// Returns, for each row of `model`, the entry of `previous_multipliers` with the same origin, or 0.
fn match_initial_multipliers(model: &Model, previous_multipliers: &[(RowOrigin, f64)]) -> Vec<f64> {
    const MAX_COMPARED_COUNT: usize = 256;
    let mut unmatched = previous_multipliers[..previous_multipliers.len().min(MAX_COMPARED_COUNT)].to_vec();
    let mut take_multiplier =
        |origin| unmatched.iter().position(|row| row.0 == origin).map_or(0.0, |i| unmatched.remove(i).1);
    model.rows.iter().map(|row| take_multiplier(row.origin)).collect()
}

fn set_elastic_penalties(
    model: &Model,
    objective: &SeparableObjective,
    constraints: &mut [LinearConstraint],
) {
    let inverse_hessian_diagonal: Vec<f64> =
        (0..model.variable_count()).map(|k| objective.compute_inverse_curvature(k, 1.0)).collect();
    let (total_weight, inverse_hessian_trace): (f64, f64) =
        (objective.weights.iter().sum(), inverse_hessian_diagonal.iter().sum());
    for (constraint, row) in constraints.iter_mut().zip(&model.rows) {
        let variance = constraint
            .sum_mapped_terms(&inverse_hessian_diagonal, |c, inverse_curvature| c * c * inverse_curvature);
        constraint.penalty = if row.origin == RowOrigin::Simplex {
            ELASTIC_SIMPLEX_TILT * (total_weight / variance).sqrt()
        } else {
            let variance_along_sum = if model.is_simplex {
                constraint.dot(&inverse_hessian_diagonal).powi(2) / inverse_hessian_trace
            } else {
                0.0
            };
            ELASTIC_TILT * (total_weight / (variance - variance_along_sum).max(1e-12 * variance)).sqrt()
        };
    }
}

/// Minimizes budget + `objective_weight`·objective, and finds by a safeguarded secant method the
/// `objective_weight` at which the budget constraint holds with equality.
fn solve_with_budget_constraint(control: &SolveControl, model: &Model) -> Option<LocalSolution> {
    const MAX_SECANT_ITERATIONS: usize = 60;
    let is_affine_variable = model.compute_affine_mask();
    let budget_index = model
        .rows
        .iter()
        .position(|row| !row.is_equality && !model.is_affine(row.expr, &is_affine_variable))?;
    let budget = SeparableObjective::from_expression(model, model.rows[budget_index].expr)?;
    let linear_rows = model.rows.iter().enumerate().filter(|&(index, _)| index != budget_index);
    let constraints =
        extract_linear_constraints(model, linear_rows.map(|(_, row)| (row.expr, row.is_equality)))?;
    let objective = model.view(model.objective);
    let mut lagrangian = budget.clone();
    let mut solve_weighted = |objective_weight: f64, initial_multipliers: &[f64]| {
        objective.terms().for_each(|(k, coefficient)| {
            lagrangian.linear_cost[k] = budget.linear_cost[k] + objective_weight * coefficient
        });
        let dual = DualProblem {
            objective: &lagrangian,
            lower: &model.lower,
            upper: &model.upper,
            constraints: &constraints,
        };
        let (iterate, status) = dual.solve(control, initial_multipliers, f64::INFINITY);
        let budget_residual = budget.evaluate(&iterate.point);
        (status == TerminationStatus::Converged).then_some((iterate, budget_residual))
    };

    // The budget function grows approximately as the square of `objective_weight`, so the secant method is
    // applied in log-log coordinates.
    let (mut iterate, min_budget_residual) =
        solve_weighted(0.0, &[]).filter(|&(_, min_budget_residual)| min_budget_residual < 0.0)?;
    let variance: f64 = objective
        .terms()
        .map(|(k, c)| c * c * budget.compute_inverse_curvature(k, budget.compute_ratio(k, iterate.point[k])))
        .sum();
    let mut log_objective_weight = (-2.0 * min_budget_residual / variance).ln() / 2.0;
    let (mut low, mut high, mut previous_sample) = (f64::NEG_INFINITY, f64::INFINITY, None);
    for _ in 0..MAX_SECANT_ITERATIONS {
        let (next_iterate, budget_residual) =
            solve_weighted(log_objective_weight.exp(), &iterate.multipliers)?;
        let log_residual = (budget_residual / -min_budget_residual).ln_1p();
        iterate = next_iterate;
        if log_residual.abs() <= 1e-12 || high - low < 1e-14 && log_residual.abs() <= 1e-10 {
            let dual = DualProblem {
                objective: &lagrangian,
                lower: &model.lower,
                upper: &model.upper,
                constraints: &constraints,
            };
            let multiplier = (-log_objective_weight).exp();
            let reduced_costs: Vec<f64> =
                dual.compute_reduced_costs(&iterate).iter().map(|cost| cost * multiplier).collect();
            iterate.multipliers.iter_mut().for_each(|y| *y *= multiplier);
            let constant = objective.constant + multiplier * budget.constant;
            let dual_bound = check_dual_iterate(&dual, multiplier, constant, &iterate.multipliers);
            iterate.multipliers.insert(budget_index, multiplier);
            iterate.dual_value = objective.evaluate(&iterate.point);
            return build_solution(
                model,
                &dual,
                iterate,
                TerminationStatus::Converged,
                dual_bound,
                &reduced_costs,
            );
        }
        *(if log_residual < 0.0 { &mut low } else { &mut high }) = log_objective_weight;
        let slope = previous_sample
            .replace((log_objective_weight, log_residual))
            .map_or(2.0, |(x, y): (f64, f64)| (log_residual - y) / (log_objective_weight - x));
        let secant_estimate = log_objective_weight - (log_residual / slope.max(0.0)).clamp(-4.0, 4.0);
        log_objective_weight = if low < secant_estimate && secant_estimate < high {
            secant_estimate
        } else {
            low.midpoint(high)
        };
        log_objective_weight.is_finite().then_some(())?;
    }
    None
}
