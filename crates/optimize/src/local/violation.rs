//! The violation of a model's rows, relative to the magnitude of their terms.

use baresim_core::linalg::compute_infinity_norm;
use baresim_model::model::{AffineExpr, Model, Row};

/// A variable counts as at least this fraction of its scale in the magnitude of a row.
const MIN_SCALE_FRACTION: f64 = 1e-6;

/// Returns the maximum over the rows of the violation divided by the magnitude of the row's terms. It is
/// infinite if a row is undefined at `values`.
pub(super) fn compute_relative_violation(model: &Model, values: &[f64], variable_scales: &[f64]) -> f64 {
    let compute_row_violation = |row: &Row| {
        let view = model.view(row.expr);
        let violation = row.compute_violation(view.evaluate(values));
        if violation == 0.0 || !violation.is_finite() {
            return if violation == 0.0 { 0.0 } else { f64::INFINITY };
        }
        let scaled_coefficients =
            view.terms().filter_map(|(k, coefficient)| Some((coefficient * variable_scales.get(k)?).abs()));
        violation
            / (view.compute_magnitude(values)
                + MIN_SCALE_FRACTION * scaled_coefficients.sum::<f64>()
                + compute_inner_magnitude(model, values, row.expr))
    };
    compute_infinity_norm(model.rows.iter().map(compute_row_violation))
}

/// Whether each linear row holds relative to its constant and to `variable_scales`. Far from the origin this
/// tells a feasible point from one whose violation is merely hidden by the magnitude of its terms.
pub(super) fn satisfies_linear_rows(model: &Model, values: &[f64], variable_scales: &[f64]) -> bool {
    const TOLERANCE: f64 = 1e-9;
    model.rows.iter().filter(|row| model.view(row.expr).has_only_indices_below(variable_scales.len())).all(
        |row| {
            let view = model.view(row.expr);
            row.compute_violation(view.evaluate(values))
                <= TOLERANCE * view.compute_magnitude(variable_scales)
        },
    )
}

/// Returns the magnitude of the terms inside the atoms of `expression`, where cancellation may occur.
pub(super) fn compute_inner_magnitude(model: &Model, values: &[f64], expression: AffineExpr) -> f64 {
    let compute_term_magnitude = |(index, coefficient): (usize, f64)| {
        let partials =
            model.get_atom(index).into_iter().flat_map(|atom| atom.compute_partials(&model.arena, values));
        let magnitudes = partials.map(|(argument, partial)| {
            (coefficient * partial).abs() * model.view(argument).compute_magnitude(values)
        });
        magnitudes.filter(|magnitude| magnitude.is_finite()).sum::<f64>()
    };
    model.view(expression).terms().map(compute_term_magnitude).sum()
}
