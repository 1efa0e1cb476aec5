//! Moves a nearly feasible point onto its constraints by Gauss–Newton steps of least norm.
//!
//! A local solver stops at a residual that is small against the terms of a row. If the variables are far from
//! the origin, that can still be large against the row's variation, which the feasibility check demands.

use baresim_model::model::Model;
use baresim_optimize::certificate::SparseSystem;

const MAX_STEP_COUNT: usize = 3;

/// The gradient of a nonlinear row costs a pass over the model. No step is taken above this total cost.
const MAX_GRADIENT_WORK: usize = 20_000_000;

/// Returns the projection of `point`, which has an entry for each decision variable of `model`. Variables at
/// a bound stay there. Returns `None` if no step can be taken.
pub(super) fn project_onto_rows(model: &Model, mut point: Vec<f64>, scales: &[f64]) -> Option<Vec<f64>> {
    let mut is_active = Vec::from_iter(model.rows.iter().map(|row| row.is_equality));
    let get_scale = |k: usize| scales.get(k).copied().unwrap_or(1.0);
    for _ in 0..MAX_STEP_COUNT {
        let (values, mut system, mut work) = (model.evaluate_variables(&point), SparseSystem::default(), 0);
        for (row, is_active) in model.rows.iter().zip(&mut is_active) {
            let view = model.view(row.expr);
            let residual = view.evaluate(&values);
            *is_active |= residual > 0.0;
            if !*is_active {
                continue;
            }
            let gradient: Vec<(usize, f64)> = if view.has_only_indices_below(point.len()) {
                view.terms().collect()
            } else {
                work += model.nonzero_count();
                (work <= MAX_GRADIENT_WORK).then_some(())?;
                model
                    .compute_adjoints(&values, [(row.expr, 1.0)])
                    .into_iter()
                    .enumerate()
                    .take(point.len())
                    .collect()
            };
            let equation = system.add_equation(-residual, 0.0);
            let is_movable = |&(k, slope): &(usize, f64)| {
                slope != 0.0 && model.lower[k] < point[k] && point[k] < model.upper[k]
            };
            system.entries.extend(
                gradient.into_iter().filter(is_movable).map(|(k, slope)| (k, equation, slope * get_scale(k))),
            );
        }
        for (k, step) in system.solve_least_norm(point.len())?.into_iter().enumerate() {
            point[k] = (point[k] + step * get_scale(k)).max(model.lower[k]).min(model.upper[k]);
        }
    }
    Some(point)
}
