//! Continues a solve in coordinates in which the affine arguments of the model are orthogonal.
//!
//! Along a nearly flat direction, such as one between the powers of a year, a trust region in the original
//! variables predicts no reduction and SQP stops early.

use baresim_core::SolveControl;
use baresim_core::linalg::{add_scaled, compute_infinity_norm};
use baresim_model::model::Model;
use faer::Mat;

use super::{INITIAL_RADIUS, run_sqp};
use crate::linalg::OrthogonalBasis;
use crate::local::{LocalSolution, LocalSolveOptions, TerminationStatus};

/// The arguments are ill-conditioned above this condition number, in the units of SQP's trust region.
const MIN_CONDITION_NUMBER: f64 = 1e4;

/// The rotated model is dense, so these limit its variables and arguments × variables².
const MAX_VARIABLE_COUNT: usize = 100;
const MAX_WORK: usize = 100_000_000;

/// The rotated solve must improve the objective by this fraction.
const MIN_IMPROVEMENT: f64 = 1e-9;

/// Returns a better point than that of `solution`, and adds the cost of the attempt to its `work_units`.
/// Variables at a bound stay there.
pub(in crate::local) fn refine_in_rotated_coordinates(
    control: &SolveControl,
    model: &Model,
    options: &LocalSolveOptions,
    solution: &mut LocalSolution,
) -> Option<Vec<f64>> {
    let (count, origin) = (model.variable_count(), &solution.point);
    (count <= MAX_VARIABLE_COUNT && solution.value.is_finite()).then_some(())?;
    let is_free = |k: usize| k < count && model.lower[k] < origin[k] && origin[k] < model.upper[k];
    let get_terms = |expr| model.view(expr).terms().filter(move |term| is_free(term.0));
    let mut expressions = Vec::new();
    model.atoms.iter().for_each(|atom| atom.for_each_argument(|expr| expressions.push(expr)));
    // With fewer coupled arguments than variables, the rows determine the conditioning.
    let coupled_count = expressions.iter().filter(|&&expr| get_terms(expr).nth(1).is_some()).count();
    (coupled_count >= (0..count).filter(|&k| is_free(k)).count().max(2)).then_some(())?;
    expressions.extend(model.rows.iter().map(|row| row.expr));
    expressions.retain(|&expr| get_terms(expr).next().is_some());
    (expressions.len() * count * count <= MAX_WORK).then_some(())?;

    let get_scale = |k: usize| options.variable_scales.get(k).map_or(1.0, |scale| scale.max(origin[k].abs()));
    let values = model.evaluate_variables(origin);
    let (mut matrix, mut squared_norm) = (Mat::<f64>::zeros(expressions.len(), count), 0.0);
    for (i, &expr) in expressions.iter().enumerate() {
        let row_scale =
            compute_infinity_norm(get_terms(expr).map(|(k, coefficient)| coefficient * get_scale(k)));
        get_terms(expr).for_each(|(k, coefficient)| matrix[(i, k)] = coefficient * get_scale(k) / row_scale);
        squared_norm += (model.view(expr).evaluate(&values) / row_scale).powi(2);
    }
    solution.work_units += expressions.len() * count * count / 100;
    let factorization =
        OrthogonalBasis::new(&matrix).filter(|basis| basis.condition_number > MIN_CONDITION_NUMBER)?;
    let compute_basis_vector = |j: usize| -> Vec<f64> {
        let coordinates: Vec<f64> = (0..factorization.rank()).map(|i| f64::from(i == j)).collect();
        factorization.solve(&coordinates).into_iter().enumerate().map(|(k, x)| x * get_scale(k)).collect()
    };
    let basis: Vec<Vec<f64>> = (0..factorization.rank()).map(compute_basis_vector).collect();

    // One unit of a coordinate changes the arguments by their own norm.
    let scale = Some(squared_norm.sqrt()).filter(|norm| norm.is_normal())?;
    let (start, scales) = (vec![0.0; basis.len()], vec![scale; basis.len()]);
    let rotated_model = model.change_variables(origin, &basis);
    let rotated =
        run_sqp(control, &rotated_model, &LocalSolveOptions::new(&start, &scales), INITIAL_RADIUS).0;
    solution.work_units += rotated.work_units;
    let mut point = origin.clone();
    basis
        .iter()
        .zip(&rotated.point)
        .for_each(|(vector, &coordinate)| add_scaled(&mut point, coordinate, vector));
    let is_improved = rotated.value < solution.value - MIN_IMPROVEMENT * solution.value.abs()
        || solution.status != TerminationStatus::Converged && rotated.status == TerminationStatus::Converged;
    (is_improved && (0..count).all(|k| (model.lower[k]..=model.upper[k]).contains(&point[k])))
        .then_some(point)
}
