//! Safe bounds for a linear program from approximate multipliers (Neumaier and Shcherbina, 2004).

use baresim_model::model::Interval;

use super::CheckedBound;
use super::summation::CompensatedSum;
use crate::linear_constraint::LinearConstraint;

/// A residual above this fraction of a variable's cost is never attributed to rounding. Otherwise large
/// multipliers that cancel each other could hide the objective.
const MAX_COST_ERROR: f64 = 1e-4;

/// The objective `cost`·x + `constant` and the variable bounds of a linear program.
#[derive(Clone, Copy)]
pub struct LinearProgram<'a> {
    pub cost: &'a [f64],
    pub constant: f64,
    pub lower: &'a [f64],
    pub upper: &'a [f64],
}

/// The constraint `terms`·x ∈ `range`. A positive `multiplier` applies to `range.high`, and a negative one to
/// `range.low`.
pub struct WeightedRow<T> {
    pub terms: T,
    pub range: Interval,
    pub multiplier: f64,
}

impl LinearProgram<'_> {
    /// The minimum of the Lagrangian over the variable bounds.
    pub fn check_bound<T: IntoIterator<Item = (usize, f64)>>(
        self,
        rows: impl IntoIterator<Item = WeightedRow<T>>,
    ) -> CheckedBound {
        CheckedBound::from_dual_value(self.minimize_lagrangian(rows))
    }

    /// Checks whether the multipliers of `rows` are a Farkas certificate.
    pub fn check_infeasibility<T: IntoIterator<Item = (usize, f64)>>(
        self,
        rows: impl IntoIterator<Item = WeightedRow<T>>,
    ) -> CheckedBound {
        CheckedBound::from_min_violation(Self { cost: &[], constant: 0.0, ..self }.minimize_lagrangian(rows))
    }

    fn minimize_lagrangian<T: IntoIterator<Item = (usize, f64)>>(
        self,
        rows: impl IntoIterator<Item = WeightedRow<T>>,
    ) -> CompensatedSum {
        let mut reduced_costs = vec![CompensatedSum::default(); self.lower.len()];
        reduced_costs.iter_mut().zip(self.cost).for_each(|(reduced_cost, &cost)| reduced_cost.add(cost));
        let mut minimum = CompensatedSum::from_iter([self.constant]);
        for WeightedRow { terms, range, multiplier } in rows {
            let limit = if multiplier > 0.0 { range.high } else { range.low };
            if multiplier != 0.0 && limit.is_finite() {
                minimum.add(-multiplier * limit);
                terms.into_iter().for_each(|(k, coefficient)| reduced_costs[k].add(multiplier * coefficient));
            }
        }
        for (k, reduced_cost) in reduced_costs.into_iter().enumerate() {
            let cost = self.cost.get(k).copied().unwrap_or(0.0);
            add_linear_minimum(
                &mut minimum,
                reduced_cost,
                cost,
                Interval::new(self.lower[k], self.upper[k]),
                0.0,
            );
        }
        minimum
    }
}

/// Checks whether `multipliers` are a Farkas certificate for `constraints` within the variable bounds.
pub fn check_linear_infeasibility(
    lower: &[f64],
    upper: &[f64],
    constraints: &[LinearConstraint],
    multipliers: &[f64],
) -> CheckedBound {
    let rows = constraints.iter().zip(multipliers).map(|(constraint, &multiplier)| {
        let low = if constraint.is_equality { -constraint.constant } else { f64::NEG_INFINITY };
        WeightedRow { terms: constraint.terms(), range: Interval::new(low, -constraint.constant), multiplier }
    });
    LinearProgram { cost: &[], constant: 0.0, lower, upper }.check_infeasibility(rows)
}

/// Whether `reduced_cost` would be exactly 0 after a change of its coefficients by a few units in the last
/// place. `cost` is its term from the objective.
fn is_negligible(reduced_cost: CompensatedSum, cost: f64) -> bool {
    reduced_cost.is_rounding_error()
        && (cost == 0.0 || reduced_cost.value().abs() <= MAX_COST_ERROR * cost.abs())
}

/// The minimizer of `reduced_cost`·x over `range`. If `reduced_cost` is negligible every point is one, and the
/// result is the nearest to `anchor`.
pub(super) fn find_linear_minimizer(
    reduced_cost: CompensatedSum,
    cost: f64,
    range: Interval,
    anchor: f64,
) -> f64 {
    match reduced_cost.value() {
        _ if is_negligible(reduced_cost, cost) => anchor.max(range.low).min(range.high),
        0.0.. => range.low,
        _ => range.high,
    }
}

/// Adds the minimum of `reduced_cost`·x over `range` to `minimum`.
pub(super) fn add_linear_minimum(
    minimum: &mut CompensatedSum,
    reduced_cost: CompensatedSum,
    cost: f64,
    range: Interval,
    anchor: f64,
) {
    let x = find_linear_minimizer(reduced_cost, cost, range, anchor);
    minimum.add_with_magnitude(reduced_cost.value() * x, reduced_cost.magnitude * x.abs());
}
