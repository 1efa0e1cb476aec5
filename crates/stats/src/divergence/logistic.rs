//! Logistic regression by Newton's method, with one ridge penalty per feature group.
//!
//! The penalties maximize the evidence (MacKay, "Bayesian interpolation", 1992), so an uninformative group is
//! shrunk to 0 without tuning.

use baresim_core::SolveControl;
use baresim_core::linalg::dot;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::solvers::DenseSolveCore;
use faer::{Accum, Col, Mat, Par, Side};

const MAX_NEWTON_ITERATIONS: usize = 25;
const MAX_BACKTRACK_COUNT: usize = 20;
/// Updates of the ridge penalties per Newton iteration. They need no pass over the rows.
const PENALTY_UPDATE_COUNT: usize = 4;
/// The (minimum, maximum) ridge penalty. The minimum keeps the weights finite if the samples are separable.
const PENALTY_BOUNDS: (f64, f64) = (1e-3, 1e7);
/// The iteration stops once the step's squared norm in the Hessian metric, a χ² statistic, is below this
/// tolerance.
const CONVERGENCE_TOLERANCE: f64 = 0.02;
/// Rows per cache block.
const BLOCK_ROW_COUNT: usize = 1024;

/// A binary classification problem. The first feature is the intercept, the constant 1, and has the minimum
/// ridge penalty.
pub(super) struct LogisticRegression<'a> {
    pub(super) features: &'a Mat<f64>,
    /// The number of features in each group, in order, after the intercept.
    pub(super) group_sizes: &'a [usize],
    /// The number of leading rows that belong to the first sample.
    pub(super) first_sample_row_count: usize,
}

impl LogisticRegression<'_> {
    /// Fits the weights of the log density ratio, starting from `initial_weights` padded with zeros.
    pub(super) fn fit_weights(&self, control: &SolveControl, initial_weights: &Col<f64>) -> Col<f64> {
        let feature_count = self.features.ncols();
        let mut weights =
            Col::from_fn(
                feature_count,
                |k| if k < initial_weights.nrows() { initial_weights[k] } else { 0.0 },
            );
        let mut penalties: Vec<f64> =
            (0..feature_count).map(|k| if k == 0 { PENALTY_BOUNDS.0 } else { 1.0 }).collect();
        for _ in (0..MAX_NEWTON_ITERATIONS).take_while(|_| !control.is_stopped()) {
            let (gradient, hessian) = self.compute_derivatives(&weights);
            let right_hand_side = &hessian * &weights + gradient;
            let Some(newton_point) = self.update_penalties(&hessian, &right_hand_side, &mut penalties) else {
                break;
            };
            let mut step = newton_point - &weights;
            let previous_loss = self.compute_loss(&weights, &penalties);
            for _ in 0..MAX_BACKTRACK_COUNT {
                if self.compute_loss(&(&weights + &step), &penalties) <= previous_loss {
                    break;
                }
                step *= 0.5;
            }
            weights += &step;
            if step.transpose() * &hessian * &step < CONVERGENCE_TOLERANCE {
                break;
            }
        }
        weights
    }

    /// For each row, its label minus its fitted probability, and the variance of that residual.
    pub(super) fn compute_residuals(&self, weights: &Col<f64>) -> Vec<[f64; 2]> {
        let residual = |(row_index, logit): (usize, f64)| {
            let probability = 1.0 / (1.0 + (-logit).exp());
            [
                f64::from(row_index < self.first_sample_row_count) - probability,
                probability * (1.0 - probability),
            ]
        };
        self.compute_logits(weights).into_iter().enumerate().map(residual).collect()
    }

    fn compute_logits(&self, weights: &Col<f64>) -> Vec<f64> {
        let prior_log_odds = (self.first_sample_row_count as f64
            / (self.features.nrows() - self.first_sample_row_count) as f64)
            .ln();
        (self.features * weights).iter().map(|log_ratio| log_ratio + prior_log_odds).collect()
    }

    fn compute_loss(&self, weights: &Col<f64>, penalties: &[f64]) -> f64 {
        let negative_log_likelihood = |(row_index, logit): (usize, f64)| {
            let negative_margin = if row_index < self.first_sample_row_count { -logit } else { logit };
            negative_margin.max(0.0) + (1.0 + (-negative_margin.abs()).exp()).ln()
        };
        let penalty: f64 = weights
            .iter()
            .zip(penalties)
            .map(|(weight, ridge_penalty)| ridge_penalty * weight * weight)
            .sum();
        self.compute_logits(weights).into_iter().enumerate().map(negative_log_likelihood).sum::<f64>()
            + penalty / 2.0
    }

    /// The gradient and the negated Hessian of the log likelihood.
    fn compute_derivatives(&self, weights: &Col<f64>) -> (Col<f64>, Mat<f64>) {
        let feature_count = self.features.ncols();
        let (residuals, variances): (Vec<f64>, Vec<f64>) =
            self.compute_residuals(weights).into_iter().map(<(f64, f64)>::from).unzip();
        let (mut lower_triangle, mut weighted_block) =
            (Mat::zeros(feature_count, feature_count), Mat::zeros(BLOCK_ROW_COUNT, feature_count));
        for (first_row, variances) in (0..).step_by(BLOCK_ROW_COUNT).zip(variances.chunks(BLOCK_ROW_COUNT)) {
            for k in 0..feature_count {
                let terms = self.features.col_as_slice(k)[first_row..].iter().zip(variances);
                weighted_block
                    .col_as_slice_mut(k)
                    .iter_mut()
                    .zip(terms)
                    .for_each(|(destination, (x, variance))| *destination = x * variance);
            }
            let (block, weighted_block) = (
                self.features.subrows(first_row, variances.len()),
                weighted_block.subrows(0, variances.len()),
            );
            let (rectangular, lower_triangular) =
                (BlockStructure::Rectangular, BlockStructure::TriangularLower);
            triangular::matmul(
                &mut lower_triangle,
                lower_triangular,
                Accum::Add,
                block.transpose(),
                rectangular,
                weighted_block,
                rectangular,
                1.0,
                Par::Seq,
            );
        }
        let gradient = Col::from_fn(feature_count, |k| dot(self.features.col_as_slice(k), &residuals));
        (gradient, Mat::from_fn(feature_count, feature_count, |i, j| lower_triangle[(i.max(j), i.min(j))]))
    }

    /// Updates `penalties` on the quadratic model, and returns its minimizer under the final `penalties`.
    fn update_penalties(
        &self,
        hessian: &Mat<f64>,
        right_hand_side: &Col<f64>,
        penalties: &mut [f64],
    ) -> Option<Col<f64>> {
        let covariance = |penalties: &[f64]| {
            let mut precision = hessian.clone();
            penalties.iter().enumerate().for_each(|(k, ridge_penalty)| precision[(k, k)] += ridge_penalty);
            Some(precision.llt(Side::Lower).ok()?.inverse())
        };
        for _ in 0..PENALTY_UPDATE_COUNT {
            let covariance = covariance(penalties)?;
            let weights = &covariance * right_hand_side;
            let mut group_start = 1;
            for &group_size in self.group_sizes {
                let group_range = group_start..group_start + group_size;
                let effective_parameter_count: f64 =
                    group_range.clone().map(|k| 1.0 - penalties[k] * covariance[(k, k)]).sum();
                let squared_norm: f64 = group_range.clone().map(|k| weights[k].powi(2)).sum();
                penalties[group_range].fill(
                    (effective_parameter_count / squared_norm).min(PENALTY_BOUNDS.1).max(PENALTY_BOUNDS.0),
                );
                group_start += group_size;
            }
        }
        Some(covariance(penalties)? * right_hand_side)
    }
}
