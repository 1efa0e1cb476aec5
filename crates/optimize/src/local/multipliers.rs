//! Lagrange multipliers, and their attribution to the constraints of the problem.

use std::collections::BTreeMap;

use baresim_model::model::{AffineExpr, Atom, Model, RowOrigin};

/// A variable is at a bound, and a singleton row is that bound, within this relative tolerance.
const ACTIVE_TOLERANCE: f64 = 1e-9;

/// The multiplier estimates of a local solver.
#[derive(Default)]
pub(super) struct Multipliers {
    pub(super) row_multipliers: Vec<f64>,
    /// For each maximum in epigraph form, the weight of some of its branches in its subgradient, in order.
    pub(super) branch_weights: BTreeMap<usize, Vec<(AffineExpr, f64)>>,
    pub(super) reduced_costs: Vec<f64>,
}

impl Multipliers {
    /// The weight of every branch of the maximum at `variable_index`, if it has weights.
    pub(super) fn expand_branch_weights(&self, model: &Model, variable_index: usize) -> Option<Vec<f64>> {
        let Atom::Max(branches) = model.get_atom(variable_index)? else { return None };
        let mut weights = self.branch_weights.get(&variable_index)?.iter().peekable();
        let take_weight =
            |branch: &AffineExpr| weights.next_if(|entry| entry.0 == *branch).map_or(0.0, |entry| entry.1);
        Some(branches.iter().map(take_weight).collect())
    }
}

/// Pairs each of `row_multipliers` with the origin of its row, and assigns each of `reduced_costs` to the
/// first active bound of its variable.
///
/// Solvers eliminate a fixed variable, so its reduced cost is computed here, with the subgradients that
/// `get_branch_weights` selects.
pub(super) fn label_multipliers<'a>(
    model: &Model,
    point: &[f64],
    row_multipliers: &[f64],
    reduced_costs: &[f64],
    get_branch_weights: impl Fn(usize) -> Option<&'a [(AffineExpr, f64)]>,
) -> Vec<(RowOrigin, f64)> {
    let weighted_rows = || model.rows.iter().zip(row_multipliers.iter().copied());
    let mut multipliers: Vec<_> = weighted_rows().map(|(row, multiplier)| (row.origin, multiplier)).collect();
    let bounds = if reduced_costs.is_empty() { &[][..] } else { &model.bounds };
    let is_fixed = |k: usize| model.lower[k] == model.upper[k];
    let lagrangian_gradient = bounds.iter().any(|bound| is_fixed(bound.variable_index as usize)).then(|| {
        let seeds = weighted_rows().map(|(row, y)| (row.expr, y)).chain([(model.objective, 1.0)]);
        model.compute_adjoints_with_subgradients(&model.evaluate_variables(point), seeds, get_branch_weights)
    });
    let mut is_assigned = vec![false; reduced_costs.len()];
    for bound in bounds {
        let k = bound.variable_index as usize;
        let reduced_cost =
            lagrangian_gradient.as_ref().filter(|_| is_fixed(k)).map_or(reduced_costs[k], |x| x[k]);
        let multiplier = -reduced_cost / bound.coefficient;
        let bound_value = if bound.coefficient > 0.0 { model.upper[k] } else { model.lower[k] };
        let is_at_bound = |x: f64| (x - bound_value).abs() <= ACTIVE_TOLERANCE * bound_value.abs();
        if is_at_bound(point[k])
            && is_at_bound(bound.limit)
            && !is_assigned[k]
            && (multiplier > 0.0 || bound.is_equality)
        {
            is_assigned[k] = true;
            multipliers.push((bound.origin, multiplier));
        }
    }
    multipliers
}
