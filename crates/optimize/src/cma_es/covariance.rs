//! The covariance of the CMA-ES sampling distribution: a full matrix, or its diagonal in high dimensions.

use baresim_core::linalg::compute_eigendecomposition;
use faer::{Mat, Scale};

/// Above this dimension, adapting a full matrix costs more time than it saves.
const MAX_FULL_DIMENSION: usize = 256;

/// Above this condition number, the smallest eigenvalues are lost to rounding error.
const MAX_CONDITION_NUMBER: f64 = 1e15;

/// A covariance matrix, and the eigendecomposition used for sampling. Steps are the columns of a matrix.
#[derive(Clone, Debug)]
pub(super) struct Covariance {
    /// Square, or a single column for a diagonal covariance.
    matrix: Mat<f64>,
    eigenvectors: Option<Mat<f64>>,
    axis_lengths: Vec<f64>,
}

impl Covariance {
    pub(super) fn identity(dimension: usize) -> Self {
        let eigenvectors = (dimension <= MAX_FULL_DIMENSION).then(|| Mat::identity(dimension, dimension));
        Self {
            matrix: eigenvectors.clone().unwrap_or_else(|| Mat::ones(dimension, 1)),
            eigenvectors,
            axis_lengths: vec![1.0; dimension],
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.eigenvectors.is_some()
    }

    pub(super) fn standard_deviation(&self, index: usize) -> f64 {
        self.matrix[(index, if self.is_full() { index } else { 0 })].sqrt()
    }

    /// Transforms the standard normal columns of `normals` into samples with this covariance.
    pub(super) fn transform_normals(&self, normals: &Mat<f64>) -> Mat<f64> {
        self.rotate_from_eigenbasis(Mat::from_fn(normals.nrows(), normals.ncols(), |i, j| {
            normals[(i, j)] * self.axis_lengths[i]
        }))
    }

    /// Rotates `columns` from the eigenbasis to the original coordinates.
    pub(super) fn rotate_from_eigenbasis(&self, columns: Mat<f64>) -> Mat<f64> {
        match &self.eigenvectors {
            Some(eigenvectors) => eigenvectors * columns,
            None => columns,
        }
    }

    /// Sets the covariance to `decay` times itself plus the sum of the outer products of `steps`, weighted by
    /// `weights`.
    pub(super) fn update_matrix(&mut self, decay: f64, steps: &Mat<f64>, weights: &[f64]) {
        let weighted_steps = Mat::from_fn(steps.nrows(), steps.ncols(), |i, j| steps[(i, j)] * weights[j]);
        let sum_weighted_squares =
            |i, _| (0..steps.ncols()).map(|j| weighted_steps[(i, j)] * steps[(i, j)]).sum();
        self.matrix *= Scale(decay);
        self.matrix += if self.is_full() {
            &weighted_steps * steps.transpose()
        } else {
            Mat::from_fn(steps.nrows(), 1, sum_weighted_squares)
        };
    }

    /// Recomputes `eigenvectors` and `axis_lengths`. Returns `false` if the decomposition fails or the
    /// condition number reaches `MAX_CONDITION_NUMBER`.
    pub(super) fn update_eigendecomposition(&mut self) -> bool {
        let variances = if self.is_full() {
            let Some((variances, eigenvectors)) = compute_eigendecomposition(&self.matrix) else {
                return false;
            };
            self.eigenvectors = Some(eigenvectors);
            variances
        } else {
            self.matrix.col_as_slice(0).to_vec()
        };
        let min_variance = variances.iter().copied().fold(0.0, f64::max) / MAX_CONDITION_NUMBER;
        self.axis_lengths = variances.iter().map(|variance| variance.max(min_variance).sqrt()).collect();
        variances.iter().all(|&variance| variance > min_variance)
    }
}
