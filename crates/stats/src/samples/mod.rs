//! Code shared by `divergence` and `fit`: samples, the kinds of divergence, and one-dimensional histograms.

mod divergence_kind;
mod knots;
mod sample;
mod table;
mod whitening;

use baresim_core::SolveControl;
use baresim_core::linalg::add_scaled;
use baresim_optimize::cma_es::{Score, Search};
pub use divergence_kind::Kind;
pub(super) use knots::{Knots, evaluate_smooth_step};
pub use sample::Sample;
pub(super) use whitening::{
    RobustScale, WhiteningTransform, center_columns, compute_principal_axes, normalize_vector,
};

/// Points in column-major layout: one vector per coordinate.
pub(super) type Columns = Vec<Vec<f64>>;

/// Returns the points at `row_indices`.
pub(super) fn select_rows(columns: &[Vec<f64>], row_indices: &[usize]) -> Columns {
    columns.iter().map(|column| row_indices.iter().map(|&row| column[row]).collect()).collect()
}

/// Returns the inner product of each point with `direction`.
pub(super) fn project_points(columns: &[Vec<f64>], direction: &[f64]) -> Vec<f64> {
    let mut projections = vec![0.0; columns[0].len()];
    for (column, &factor) in columns.iter().zip(direction).filter(|&(_, &factor)| factor != 0.0) {
        add_scaled(&mut projections, factor, column);
    }
    projections
}

/// Returns the standard basis vector for coordinate `index`.
pub(super) fn build_basis_vector(dimension: usize, index: usize) -> Vec<f64> {
    (0..dimension).map(|k| f64::from(k == index)).collect()
}

pub(super) fn compute_mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Returns the unbiased sample variance, or 0 for a single value.
pub(super) fn compute_variance(values: &[f64]) -> f64 {
    let mean = compute_mean(values);
    values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / (values.len().max(2) - 1) as f64
}

pub(super) fn sort_values(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The result of a CMA-ES run.
#[derive(Clone, Debug)]
pub(super) struct SearchResult {
    pub(super) point: Vec<f64>,
    pub(super) score: Score,
    pub(super) is_converged: bool,
}

impl SearchResult {
    /// Returns the result with the better score, or `self` on a tie.
    pub(super) fn select_better(self, other: Self) -> Self {
        if other.score.compare(&self.score).is_lt() { other } else { self }
    }
}

/// Scores the initial mean of `search`, and then runs generations until it converges, `context` is cancelled
/// or `max_generation_count` is reached.
pub(super) fn minimize_with_cma_es(
    control: &SolveControl,
    search: &mut Search,
    max_generation_count: usize,
    mut score_generation: impl FnMut(&[Vec<f64>]) -> Vec<Score>,
) -> SearchResult {
    let start = search.centre();
    let start_score = score_generation(std::slice::from_ref(&start))[0];
    for _ in 0..max_generation_count {
        if search.is_settled() || control.is_stopped() {
            break;
        }
        let scores = score_generation(&search.ask());
        search.tell(&scores);
    }
    let improvement = search.best().filter(|(_, score)| score.compare(&start_score).is_lt());
    let (point, score) = improvement.map_or((start, start_score), |(point, score)| (point.to_vec(), score));
    SearchResult { point, score, is_converged: search.is_settled() }
}
