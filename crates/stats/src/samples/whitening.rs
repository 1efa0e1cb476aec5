//! Robust standardisation, logarithmic tail compression and PCA whitening of a sample.

use baresim_core::linalg::{compute_eigendecomposition, dot};
use faer::Mat;

use super::{Columns, compute_mean, project_points, sort_values};

/// The interquartile range of the standard normal distribution.
const NORMAL_INTERQUARTILE_RANGE: f64 = 1.349;
/// Standardised values beyond this magnitude are compressed logarithmically. Normal data rarely reach it.
const TAIL_COMPRESSION_THRESHOLD: f64 = 3.5;
/// A direction whose variance is below this fraction of the largest variance contains only rounding error.
const MIN_RELATIVE_VARIANCE: f64 = 1e-12;

/// Estimates of location and scale that are robust to outliers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RobustScale {
    pub(crate) center: f64,
    pub(crate) spread: f64,
}

impl RobustScale {
    /// Computes the median and the normalised interquartile range of the ascending `sorted_values`. If ties
    /// make that range 0, `spread` is the mean absolute deviation of the values that differ from the median,
    /// or 1 for constant values.
    pub(crate) fn from_sorted(sorted_values: &[f64]) -> Self {
        let quartile = |k: usize| sorted_values[k * (sorted_values.len() - 1) / 4];
        let center = quartile(2);
        let distances: Vec<f64> =
            sorted_values.iter().map(|x| (x - center).abs()).filter(|&x| x > 0.0).collect();
        let spreads = [(quartile(3) - quartile(1)) / NORMAL_INTERQUARTILE_RANGE, compute_mean(&distances)];
        Self { center, spread: spreads.into_iter().find(|&spread| spread > 0.0).unwrap_or(1.0) }
    }

    pub(crate) fn standardize(self, value: f64) -> f64 {
        (value - self.center) / self.spread
    }

    /// Standardises `value`, and compresses it logarithmically beyond `TAIL_COMPRESSION_THRESHOLD`. The map
    /// is strictly increasing, so it preserves every f-divergence.
    pub(crate) fn compress_tails(self, value: f64) -> f64 {
        let standardized = self.standardize(value);
        let excess = (standardized.abs() - TAIL_COMPRESSION_THRESHOLD).min(f64::MAX);
        if excess > 0.0 {
            (TAIL_COMPRESSION_THRESHOLD + excess.ln_1p()).copysign(standardized)
        } else {
            standardized
        }
    }
}

/// A standardised sample and its whitening transform.
pub(crate) struct WhiteningTransform {
    pub(crate) scales: Vec<RobustScale>,
    /// The columns after standardisation and tail compression, centred to mean 0.
    pub(crate) compressed_columns: Columns,
    /// Directions in the space of `compressed_columns` along which the points have unit variance and are
    /// uncorrelated. Constant and collinear columns give fewer directions than columns.
    whitening_directions: Vec<Vec<f64>>,
}

impl WhiteningTransform {
    pub(crate) fn new(columns: &[Vec<f64>]) -> Self {
        let scales: Vec<RobustScale> =
            columns.iter().map(|column| RobustScale::from_sorted(&sort_values(column.clone()))).collect();
        let compress_column = |(column, scale): (&Vec<f64>, &RobustScale)| {
            column.iter().map(|&x| scale.compress_tails(x)).collect()
        };
        let compressed_columns = center_columns(columns.iter().zip(&scales).map(compress_column).collect());
        let axes = compute_principal_axes(&compressed_columns);
        let min_variance = MIN_RELATIVE_VARIANCE * axes.first().map_or(0.0, |axis| axis.0);
        let whiten = |(variance, axis): (f64, Vec<f64>)| axis.iter().map(|x| x / variance.sqrt()).collect();
        let whitening_directions =
            axes.into_iter().filter(|axis| axis.0 > min_variance).map(whiten).collect();
        Self { scales, compressed_columns, whitening_directions }
    }

    /// The numerical rank of the covariance matrix.
    pub(crate) fn rank(&self) -> usize {
        self.whitening_directions.len()
    }

    /// Returns the points in whitened coordinates: unit variance and uncorrelated.
    pub(crate) fn compute_whitened_columns(&self) -> Columns {
        self.whitening_directions
            .iter()
            .map(|direction| project_points(&self.compressed_columns, direction))
            .collect()
    }

    /// Maps `whitened_direction` to the space of `compressed_columns`.
    pub(crate) fn to_compressed_direction(&self, whitened_direction: &[f64]) -> Vec<f64> {
        project_points(&self.whitening_directions, whitened_direction)
    }

    /// Maps `whitened_direction` to a unit direction in the space of the original columns.
    pub(crate) fn to_original_direction(&self, whitened_direction: &[f64]) -> Vec<f64> {
        let compressed_direction = self.to_compressed_direction(whitened_direction);
        normalize_vector(
            compressed_direction.iter().zip(&self.scales).map(|(x, scale)| x / scale.spread).collect(),
        )
    }
}

/// Scales `vector` to unit Euclidean norm.
pub(crate) fn normalize_vector(vector: Vec<f64>) -> Vec<f64> {
    let norm = vector.iter().fold(f64::MIN_POSITIVE, |norm, &x| norm.hypot(x));
    vector.into_iter().map(|x| x / norm).collect()
}

/// Subtracts the mean from each column.
pub(crate) fn center_columns(mut columns: Columns) -> Columns {
    for column in &mut columns {
        let mean = compute_mean(column);
        column.iter_mut().for_each(|x| *x -= mean);
    }
    columns
}

/// Returns the eigenvalue and eigenvector pairs of the uncentred second-moment matrix of `columns`, in
/// descending order of eigenvalue.
pub(crate) fn compute_principal_axes(columns: &[Vec<f64>]) -> Vec<(f64, Vec<f64>)> {
    let row_count = columns[0].len() as f64;
    let lower_triangle_entry =
        |i: usize, j: usize| if j <= i { dot(&columns[i], &columns[j]) / row_count } else { 0.0 };
    let Some((eigenvalues, axes)) =
        compute_eigendecomposition(&Mat::from_fn(columns.len(), columns.len(), lower_triangle_entry))
    else {
        return Vec::new();
    };
    (0..eigenvalues.len()).rev().map(|k| (eigenvalues[k].max(0.0), axes.col_as_slice(k).to_vec())).collect()
}
