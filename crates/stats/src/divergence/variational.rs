//! Variational estimates of the f-divergences, from held-out log density ratios.
//!
//! For any ratio t, the mean of φ′(t) under the first distribution, minus the mean of tφ′(t) − φ(t) under the
//! second, is at most the divergence, with equality at the true ratio (Nguyen, Wainwright and Jordan, 2010).
//! Clipping the ratio therefore adds only a second-order bias, and it removes the rare rows that contribute
//! most of the variance.

use super::cross_fitting::{self, FOLD_COUNT, PerSample};
use super::{Divergence, Kind, LowerBound};
use crate::samples::compute_mean;

/// The candidate clipping thresholds for the log ratio are the multiples of this step.
const CLIP_THRESHOLD_STEP: f64 = 0.25;
/// The weight of the squared clipping bias. It exceeds 1 because that bias adds to the bias from fitting the
/// ratio.
const SQUARED_BIAS_WEIGHT: f64 = 2.0;
/// A ratio is not estimable if the other sample would have fewer rows than this in a region that contained
/// all of one sample.
const MIN_OVERLAP_ROW_COUNT: f64 = 10.0;
const MIN_LOG_RATIO_LIMIT: f64 = 2.0;
/// If the ratio is not estimable for more than this fraction of a sample, the estimate is only a lower bound.
const MAX_NONOVERLAP_FRACTION: f64 = 0.05;

/// The scores of a row with `log_ratio`, as a member of the first sample and of the second.
fn compute_scores(kind: Kind, log_ratio: f64) -> [f64; 2] {
    let Some((generator, factor)) = kind.generator() else { return [f64::from(log_ratio > 0.0); 2] };
    let ratio = log_ratio.exp();
    let derivative = generator.evaluate_derivative(ratio);
    [factor * derivative, factor * (ratio * derivative - generator.evaluate(ratio))]
}

/// A row of either sample, with its mass under each distribution if the fitted ratio is exact. The first
/// sample thus covers the tail of the second distribution, where the second sample has almost no rows.
struct WeightedRow {
    log_ratio: f64,
    scores: [f64; 2],
    masses: [f64; 2],
}

/// The bias and variance that the fitted ratio predicts for clipping at `threshold`.
struct ClippingError {
    threshold: f64,
    bias: f64,
    variance: f64,
}

impl ClippingError {
    fn new(kind: Kind, rows: &[WeightedRow], row_counts: [f64; 2], threshold: f64) -> Self {
        let threshold_scores = [compute_scores(kind, -threshold), compute_scores(kind, threshold)];
        let (mut bias, mut moments) = (0.0, [[0.0; 3]; 2]);
        for row in rows {
            let clipped_scores = if row.log_ratio.abs() > threshold {
                threshold_scores[usize::from(row.log_ratio > 0.0)]
            } else {
                row.scores
            };
            bias += row.masses[0] * (row.scores[0] - clipped_scores[0])
                - row.masses[1] * (row.scores[1] - clipped_scores[1]);
            for ((sums, mass), score) in moments.iter_mut().zip(row.masses).zip(clipped_scores) {
                *sums = [sums[0] + mass, sums[1] + mass * score, sums[2] + mass * score * score];
            }
        }
        let variance_of_mean = |([mass, sum, sum_of_squares], row_count): ([f64; 3], f64)| {
            (sum_of_squares - sum * sum / mass).max(0.0) / row_count
        };
        Self { threshold, bias, variance: moments.into_iter().zip(row_counts).map(variance_of_mean).sum() }
    }

    fn compute_weighted_mse(&self) -> f64 {
        SQUARED_BIAS_WEIGHT * self.bias.powi(2) + self.variance
    }
}

/// Estimates one f-divergence, with the clipping threshold that minimizes the predicted error.
/// `training_log_ratios` are the outputs of the same discriminators on their own training rows.
pub(super) fn estimate_f_divergence(
    kind: Kind,
    log_ratios: &PerSample<f64>,
    training_log_ratios: &PerSample<f64>,
) -> Divergence {
    let row_counts = log_ratios.each_ref().map(|side| side.len() as f64);
    let max_threshold = (row_counts[0] + row_counts[1]).ln();
    let build_row = |log_ratio: &f64| {
        let log_ratio = log_ratio.clamp(-max_threshold, max_threshold);
        let second_mass = 1.0 / (row_counts[0] * log_ratio.exp() + row_counts[1]);
        WeightedRow {
            log_ratio,
            scores: compute_scores(kind, log_ratio),
            masses: [log_ratio.exp() * second_mass, second_mass],
        }
    };
    let rows: Vec<WeightedRow> = log_ratios.iter().flatten().map(build_row).collect();
    let predict_error = |threshold: f64| ClippingError::new(kind, &rows, row_counts, threshold);
    let thresholds =
        (1..).map(|k| f64::from(k) * CLIP_THRESHOLD_STEP).take_while(|&threshold| threshold < max_threshold);
    let select_lower_error = |a: ClippingError, b: ClippingError| {
        if b.compute_weighted_mse() < a.compute_weighted_mse() { b } else { a }
    };
    let best = thresholds.map(predict_error).fold(predict_error(max_threshold), select_lower_error);

    let compute_clipped_scores = |log_ratios: &PerSample<f64>| -> PerSample<f64> {
        let clip = |log_ratio: &f64| log_ratio.clamp(-best.threshold, best.threshold);
        [0, 1].map(|side| {
            log_ratios[side].iter().map(|log_ratio| compute_scores(kind, clip(log_ratio))[side]).collect()
        })
    };
    let clipped_scores = compute_clipped_scores(log_ratios);
    let estimate = cross_fitting::estimate_mean_difference(kind, &clipped_scores, best.variance, 1.0);
    // The error of the fit lowers the held-out estimate by about as much as it raises the training estimate. If
    // the training rows are a subsample, the difference also has their sampling error.
    let [first_scores, second_scores] = compute_clipped_scores(training_log_ratios);
    let fitting_bias = (compute_mean(&first_scores) - compute_mean(&second_scores) - estimate.value) / 2.0;
    let subsampling_ratio = ((FOLD_COUNT - 1) * log_ratios[0].len()) as f64 / first_scores.len() as f64;
    let lower_bound = if best.bias > estimate.std_error
        || compute_nonoverlap_fraction(kind, log_ratios) > MAX_NONOVERLAP_FRACTION
    {
        Some(LowerBound::InsufficientOverlap)
    } else {
        (fitting_bias > estimate.std_error * subsampling_ratio.sqrt()).then_some(LowerBound::UnsaturatedFit)
    };
    Divergence { lower_bound, ..estimate }
}

/// The fraction of rows whose ratio is too extreme to estimate, in the sample on which `kind` is unbounded.
/// For a bounded `kind`, the smaller of the two samples' fractions.
fn compute_nonoverlap_fraction(kind: Kind, [a, b]: &PerSample<f64>) -> f64 {
    let compute_fraction = |log_ratios: &[f64], other_row_count: usize, sign: f64| {
        let log_ratio_limit = (other_row_count as f64 / MIN_OVERLAP_ROW_COUNT).ln().max(MIN_LOG_RATIO_LIMIT);
        log_ratios.iter().filter(|&&log_ratio| sign * log_ratio > log_ratio_limit).count() as f64
            / log_ratios.len() as f64
    };
    let (first_fraction, second_fraction) =
        (compute_fraction(a, b.len(), 1.0), compute_fraction(b, a.len(), -1.0));
    match kind {
        Kind::Kl | Kind::Pearson => first_fraction,
        Kind::ReverseKl => second_fraction,
        _ => first_fraction.min(second_fraction),
    }
}
