//! Bounds and infeasibility proofs for a convex model: evaluates a dual point, and repairs it while the result
//! falls short.

use baresim_model::model::{Model, UnivariateFunction};

use super::CheckedBound;
use super::lagrangian::{DualPoint, Minorant};
use super::repair::Repair;
use super::rounding::estimate_objective_error;
use super::summation::{CompensatedSum, TERM_ERROR};
use crate::convex_program::{ConvexProgram, Evaluation, NodeKind};

const MAX_REPAIR_COUNT: usize = 8;

/// The dual point is not repaired further once the variable bounds cost less than this fraction of the value.
const TARGET_GAP: f64 = 1e-11;

/// A coefficient below this fraction of its terms could change sign in a repair, so it is kept at 0.
const SMALL_COEFFICIENT_RATIO: f64 = 1e-6;

/// The lower bound that `row_multipliers` give for `model`. `point` is an approximate minimizer.
pub fn check_bound(model: &Model, point: &[f64], row_multipliers: &[f64]) -> CheckedBound {
    check_with_tangents(model, point, row_multipliers, Claim::Optimal)
}

/// Checks whether `row_multipliers` are a Farkas certificate for `model`. `point` approximately minimizes the
/// weighted sum of the rows.
pub fn check_infeasibility(model: &Model, point: &[f64], row_multipliers: &[f64]) -> CheckedBound {
    check_with_tangents(model, point, row_multipliers, Claim::Infeasible)
}

/// Infeasible if a constant row of `model` is violated or its variable bounds cross, and trivial otherwise.
pub fn check_presolve(model: &Model) -> CheckedBound {
    if model.presolve_infeasibility > 0.0 { CheckedBound::INFEASIBLE } else { CheckedBound::TRIVIAL }
}

fn check_with_tangents(model: &Model, point: &[f64], row_multipliers: &[f64], claim: Claim) -> CheckedBound {
    let Some(program) = ConvexProgram::from_model(model) else { return check_presolve(model) };
    let evaluation = program.evaluate(point);
    let mut dual = DualPoint::from_tangents(&program, &evaluation, row_multipliers, |_| None);
    check_dual_point(&program, &evaluation, claim, &mut dual).max(check_presolve(model))
}

/// What a dual point is meant to prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    Optimal,
    Infeasible,
}

/// Returns the best bound from `dual` and its repairs, and leaves the dual point of that bound in `dual`.
pub(crate) fn check_dual_point(
    program: &ConvexProgram,
    evaluation: &Evaluation,
    claim: Claim,
    dual: &mut DualPoint,
) -> CheckedBound {
    let point = &evaluation.variables[..program.variable_count()];
    let evaluate = |expr| program.view(expr).evaluate(&evaluation.variables);
    let (objective_weight, value_scale) = match claim {
        Claim::Optimal => (1.0, evaluate(program.objective).abs()),
        Claim::Infeasible => (
            0.0,
            program.rows.iter().zip(&dual.multipliers).map(|(row, y)| y * evaluate(row.0)).sum::<f64>().abs(),
        ),
    };
    let value_scale = if value_scale.is_finite() { value_scale } else { 0.0 };
    let objective_error = objective_weight * estimate_objective_error(program.model, point);
    let to_bound = |minimum: CompensatedSum| match claim {
        Claim::Infeasible => CheckedBound::from_min_violation(minimum),
        Claim::Optimal => {
            let bound = CheckedBound::from_dual_value(minimum);
            let margin = (2.0 * TERM_ERROR * minimum.magnitude).min(8.0 * objective_error);
            CheckedBound { rounding_error: bound.rounding_error.max(objective_error + margin), ..bound }
        }
    };
    let mut best_bound = CheckedBound::TRIVIAL;
    let mut try_dual_point = |candidate: &mut DualPoint, best_dual: &mut DualPoint| {
        let minorant = Minorant::new(program, objective_weight, candidate);
        let bound = to_bound(minorant.minimize(program, point));
        if bound.value > best_bound.value {
            best_bound = bound;
            best_dual.clone_from(candidate);
        }
        let is_sufficient = match claim {
            Claim::Optimal => best_bound.closes_gap(evaluate(program.objective), TARGET_GAP),
            Claim::Infeasible => best_bound.is_infeasible(),
        };
        (!is_sufficient).then_some(minorant)
    };

    let repair = Repair { program, evaluation, value_scale };
    let max_decrease = TARGET_GAP * value_scale / point.len() as f64;
    let mut search = || {
        let mut candidate = dual.clone();
        let mut minorant = try_dual_point(&mut candidate, dual)?;
        if claim == Claim::Optimal {
            try_dual_point(&mut create_flat_dual_point(program, &candidate), dual)?;
        }
        let find_costly_variables = |minorant: &Minorant| -> Vec<bool> {
            (0..point.len()).map(|k| minorant.compute_decrease(program, k, point[k]) > max_decrease).collect()
        };
        let mut absorbed = candidate.clone();
        if repair.absorb_residuals(&minorant, find_costly_variables(&minorant), &mut absorbed) {
            try_dual_point(&mut absorbed, dual)?;
        }
        let mut is_constrained = vec![false; point.len()];
        for iteration in 0..MAX_REPAIR_COUNT {
            let is_costly = find_costly_variables(&minorant);
            is_costly.contains(&true).then_some(())?;
            for (k, coefficient) in minorant.coefficients[..point.len()].iter().enumerate() {
                let is_small = coefficient.value().abs() <= SMALL_COEFFICIENT_RATIO * coefficient.magnitude;
                is_constrained[k] |= is_costly[k] || is_small && program.get_bounds(k).width() > 0.0;
            }
            repair.project(&minorant, &is_constrained, iteration == 0, &mut candidate)?;
            minorant = try_dual_point(&mut candidate, dual)?;
        }
        Some(())
    };
    search();
    best_bound
}

/// The dual point that bounds each node by its minimum value. It is exact for a perfect fit, where the
/// tangents are rounding error.
fn create_flat_dual_point(program: &ConvexProgram, dual: &DualPoint) -> DualPoint {
    let mut slopes = dual.slopes.clone();
    for node in &program.nodes {
        if !matches!(
            node.kind,
            NodeKind::Max
                | NodeKind::LogSumExp
                | NodeKind::PerspectiveLogSumExp
                | NodeKind::Univariate(UnivariateFunction::Log, _)
        ) {
            slopes[node.arguments.clone()].fill(0.0);
        }
    }
    DualPoint { multipliers: vec![0.0; dual.multipliers.len()], slopes }
}

/// The gradient of the Lagrangian at `dual` with respect to each decision variable.
pub(crate) fn compute_reduced_costs(program: &ConvexProgram, dual: &mut DualPoint) -> Vec<f64> {
    let coefficients = Minorant::new(program, 1.0, dual).coefficients;
    let to_cost = |cost: &CompensatedSum| if cost.is_rounding_error() { 0.0 } else { cost.value() };
    coefficients[..program.variable_count()].iter().map(to_cost).collect()
}
