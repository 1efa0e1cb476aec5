//! A normal distribution with a diagonal and a low-rank part, and its fit to a noisy sample.

use baresim_core::linalg::dot;

use super::weighted_sample::WeightedSample;

/// The largest dimension in which all principal axes are computed.
const MAX_DENSE_DIMENSION: usize = 64;
/// Below this effective size a cluster keeps unit variances.
const MIN_EFFECTIVE_SIZE: f64 = 12.0;
const MIN_SCALE: f64 = 1e-9;

/// The distribution of `mean` + `scales`·y, where y is normal with the given standard deviation along each of
/// the orthonormal `axes`, and 1 in every other direction.
#[derive(Clone)]
pub(super) struct Gaussian {
    pub(super) mean: Vec<f64>,
    pub(super) scales: Vec<f64>,
    pub(super) axes: Vec<(Vec<f64>, f64)>,
}

impl Gaussian {
    pub(super) fn from_mean(mean: Vec<f64>) -> Self {
        Self { scales: vec![1.0; mean.len()], mean, axes: Vec::new() }
    }

    /// Fits the moments of `sample` that stand out of its noise. In many dimensions, the noise of a full fit
    /// would make the variance of the weights exponentially large.
    pub(super) fn from_sample(sample: &WeightedSample) -> Self {
        let (mut mean, size) = (sample.compute_mean(), sample.compute_effective_size());
        let (dimension, variances) = (mean.len() as f64, sample.compute_variances(&mean));
        let mean_variance = variances.iter().sum::<f64>() / dimension;
        let mut log_variances = Vec::from_iter(variances.iter().map(|x| x.max(MIN_SCALE * MIN_SCALE).ln()));
        shrink_estimates(
            &mut mean,
            mean_variance.max(if size < MIN_EFFECTIVE_SIZE { 1.0 } else { 0.0 }) / size.max(1.0),
        );
        if size < MIN_EFFECTIVE_SIZE {
            return Self::from_mean(mean);
        }
        shrink_estimates(&mut log_variances, 2.5 / size);
        let scales = Vec::from_iter(log_variances.iter().map(|x| ((x + 1.0 / size) / 2.0).exp()));
        let is_dense = mean.len() <= MAX_DENSE_DIMENSION && size > 4.0 * dimension;
        // The edges of the Marchenko-Pastur law of the sample variances.
        let noise = 1.1 * (if is_dense { dimension } else { 4.0 } / size).sqrt();
        let mut axes =
            if mean.len() > 1 { sample.compute_axes(&mean, &scales, is_dense) } else { Vec::new() };
        axes.iter_mut().for_each(|axis| axis.1 = axis.1.max(MIN_SCALE * MIN_SCALE).sqrt());
        axes.retain(|axis| (axis.1 - 1.0).abs() > noise.min(0.7));
        Self { mean, scales, axes }
    }

    /// Returns a distribution with the same mean whose variance is at least 1 in every direction.
    pub(super) fn widen(&self) -> Self {
        let widen_axis =
            |(axis, std_dev): &(Vec<f64>, f64)| (*std_dev > 1.0).then(|| (axis.clone(), *std_dev));
        let scales = self.scales.iter().map(|scale| scale.max(1.0)).collect();
        Self { mean: self.mean.clone(), scales, axes: self.axes.iter().filter_map(widen_axis).collect() }
    }

    pub(super) fn compute_log_determinant(&self) -> f64 {
        self.scales.iter().chain(self.axes.iter().map(|axis| &axis.1)).map(|x| x.ln()).sum()
    }

    /// The squared Mahalanobis distance of `point` from the mean.
    pub(super) fn compute_squared_distance(&self, point: &[f64], buffer: &mut Vec<f64>) -> f64 {
        buffer.clear();
        buffer.extend(
            point.iter().zip(&self.mean).zip(&self.scales).map(|((x, mean), scale)| (x - mean) / scale),
        );
        let compute_axis_term =
            |(axis, std_dev): &(Vec<f64>, f64)| (1.0 / (std_dev * std_dev) - 1.0) * dot(axis, buffer).powi(2);
        dot(buffer, buffer) + self.axes.iter().map(compute_axis_term).sum::<f64>()
    }
}

/// Replaces `estimates`, each with the error `variance`, by their James-Stein shrinkage toward their common
/// level. Those beyond the universal threshold of Donoho and Johnstone (1994) are kept.
fn shrink_estimates(estimates: &mut [f64], variance: f64) {
    let mut sorted = estimates.to_vec();
    let median = *sorted.select_nth_unstable_by(estimates.len() / 2, f64::total_cmp).1;
    let threshold = (variance * (2.0 * (estimates.len() as f64).ln() + 2.0)).sqrt();
    let mut bulk = Vec::from_iter(estimates.iter_mut().filter(|x| (**x - median).abs() < threshold));
    let count = bulk.len() as f64;
    if count > 3.0 {
        let level = bulk.iter().map(|x| **x).sum::<f64>() / count;
        let factor = (1.0
            - (count - 3.0) * variance / bulk.iter().map(|x| (**x - level).powi(2)).sum::<f64>())
        .max(0.0);
        bulk.iter_mut().for_each(|x| **x = level + factor * (**x - level));
    }
}
