//! Replaces nearly collinear columns of a conic problem, such as the powers of a year, by an orthonormal
//! basis of their span. Diagonal scaling cannot improve their conditioning.

use faer::Mat;

use super::builder::ConicProblem;
use crate::linalg::OrthogonalBasis;

/// Better conditioned columns are left alone.
const MIN_CONDITION_NUMBER: f64 = 1e3;

/// The limit on rows × columns², and on the dense size relative to the sparse one beyond a small size.
const MAX_WORK: usize = 500_000_000;
const MAX_FILL_RATIO: usize = 8;
const SMALL_SIZE: usize = 20_000;

/// Transforms the first `column_count` columns of `problem` if that is worthwhile, and returns the basis.
pub(super) fn orthogonalize_columns(
    problem: &mut ConicProblem,
    column_count: usize,
) -> Option<OrthogonalBasis> {
    let cost_row = problem.constants.len();
    let size = (cost_row + 1).saturating_mul(column_count);
    let is_affordable = size.saturating_mul(column_count) <= MAX_WORK
        && size <= SMALL_SIZE + MAX_FILL_RATIO * problem.entries.len();
    (is_affordable && column_count > 1).then_some(())?;
    let mut matrix = Mat::<f64>::zeros(cost_row + 1, column_count);
    let costs = (0..column_count).map(|column| (cost_row, column, problem.costs[column]));
    for (row, column, entry) in
        problem.entries.iter().copied().filter(|entry| entry.1 < column_count).chain(costs)
    {
        matrix[(row, column)] += entry;
    }
    let basis =
        OrthogonalBasis::new(&matrix).filter(|basis| basis.condition_number > MIN_CONDITION_NUMBER)?;
    let vectors = basis.compute_vectors();
    let is_zero_row: Vec<bool> = matrix.row_iter().map(|row| row.norm_max() == 0.0).collect();
    problem.entries.retain(|entry| entry.1 >= column_count);
    problem.costs[..column_count].fill(0.0);
    for column in 0..basis.rank() {
        let rows = (0..cost_row).filter(|&row| !is_zero_row[row]);
        problem.entries.extend(rows.map(|row| (row, column, vectors[(row, column)])));
        problem.costs[column] = if is_zero_row[cost_row] { 0.0 } else { vectors[(cost_row, column)] };
    }
    Some(basis)
}
