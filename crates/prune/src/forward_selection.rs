//! Forward selection (orthogonal least squares): greedily adds the input that most reduces the squared error.

use faer::linalg::matmul::matmul;
use faer::{Accum, Col, Mat, MatRef, Par};

/// An input whose residual is below this fraction of its second moment is numerically collinear with the
/// selected inputs, and adds only rounding error.
const MIN_RELATIVE_RESIDUAL: f32 = 1e-5;

/// Inputs in selection order, with the Cholesky factor that solves the least-squares problem for any prefix
/// of them.
pub struct ForwardSelection {
    pub selected: Vec<usize>,
    /// The reduction in squared error from each selected input.
    pub gains: Vec<f32>,
    cholesky_factor: Mat<f32>,
    /// The projection of the first target onto each selected input, after orthogonalization against the
    /// preceding inputs.
    projections: Vec<f32>,
}

impl ForwardSelection {
    /// Selects the first `forced_count` inputs, then up to `max_free_count` more. `moments` is the
    /// second-moment matrix of the inputs, and `cross_moments` holds their mean products with each target.
    pub fn new(
        moments: MatRef<f32>,
        cross_moments: MatRef<f32>,
        forced_count: usize,
        max_free_count: usize,
    ) -> Self {
        let input_count = moments.nrows();
        let mut cholesky_factor =
            Mat::<f32>::zeros(input_count, input_count.min(forced_count + max_free_count));
        let mut residual_moments: Vec<f32> = moments.diagonal().column_vector().iter().copied().collect();
        let min_residuals: Vec<f32> =
            residual_moments.iter().map(|moment| MIN_RELATIVE_RESIDUAL * moment).collect();
        let mut cross_moments = cross_moments.to_owned();
        let (mut selected, mut gains, mut projections) = (Vec::new(), Vec::new(), Vec::new());
        for step in 0..cholesky_factor.ncols() {
            let Some(input) = (step < forced_count)
                .then_some(step)
                .or_else(|| select_next_input(&cross_moments, &residual_moments, &min_residuals))
            else {
                break;
            };
            let scale =
                residual_moments[input].max(min_residuals[input]).max(f32::MIN_POSITIVE).sqrt().recip();
            let mut column = moments.col(input).to_owned();
            let previous_columns = cholesky_factor.subcols(0, step);
            matmul(
                &mut column,
                Accum::Add,
                previous_columns,
                previous_columns.row(input).transpose(),
                -1.0,
                Par::Seq,
            );
            let column: Col<f32> = column * faer::Scale(scale);
            let projection = cross_moments.row(input) * faer::Scale(scale);
            matmul(&mut cross_moments, Accum::Add, column.as_mat(), projection.as_mat(), -1.0, Par::Seq);
            cholesky_factor.col_mut(step).copy_from(&column);
            residual_moments
                .iter_mut()
                .zip(cholesky_factor.col_as_slice(step))
                .for_each(|(residual, entry)| *residual -= entry * entry);
            residual_moments[input] = 0.0;
            selected.push(input);
            gains.push(projection.iter().map(|projection| projection * projection).sum());
            projections.push(projection[0]);
        }
        let cholesky_factor =
            Mat::from_fn(selected.len(), selected.len(), |i, j| cholesky_factor[(selected[i], j)]);
        Self { selected, gains, cholesky_factor, projections }
    }

    /// Returns the least-squares weights of the first `input_count` selected inputs for the first target, by
    /// back substitution.
    pub fn solve_weights(&self, input_count: usize) -> Vec<f32> {
        let mut weights = self.projections[..input_count.min(self.projections.len())].to_vec();
        for i in (0..weights.len()).rev() {
            let column = self.cholesky_factor.col_as_slice(i);
            let solved_sum: f32 =
                weights.iter().zip(column).skip(i + 1).map(|(weight, entry)| weight * entry).sum();
            weights[i] = (weights[i] - solved_sum) / column[i];
        }
        weights
    }
}

/// Returns the input that most reduces the residual squared error of the targets.
fn select_next_input(
    cross_moments: &Mat<f32>,
    residual_moments: &[f32],
    min_residuals: &[f32],
) -> Option<usize> {
    let mut squared_norms = vec![0.0; residual_moments.len()];
    for target in 0..cross_moments.ncols() {
        squared_norms
            .iter_mut()
            .zip(cross_moments.col_as_slice(target))
            .for_each(|(sum, entry)| *sum += entry * entry);
    }
    let mut best = (None, 0.0);
    for (input, &squared_norm) in squared_norms.iter().enumerate() {
        if squared_norm > best.1 * residual_moments[input] && residual_moments[input] > min_residuals[input] {
            best = (Some(input), squared_norm / residual_moments[input]);
        }
    }
    best.0
}

/// Returns the indices of the `count` largest positive `scores`, in descending order of score.
pub fn select_top_indices(scores: &[f32], count: usize) -> Vec<usize> {
    let mut indices: Vec<usize> = (0..scores.len()).filter(|&index| scores[index] > 0.0).collect();
    indices.sort_by(|&i, &j| scores[j].total_cmp(&scores[i]));
    indices.truncate(count);
    indices
}
