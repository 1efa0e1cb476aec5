//! Weighted points inside a region, and their moments and clusters.

use baresim_core::linalg::{add_scaled, compute_eigendecomposition, dot, sum_pairs};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};

const K_MEANS_ITERATIONS: usize = 4;
/// A point with less than this fraction of the mean weight does not seed a cluster.
const MIN_SEED_WEIGHT_FRACTION: f64 = 0.05;

/// Borrowed points with their weights.
#[derive(Clone)]
pub(super) struct WeightedSample<'a> {
    pub(super) points: Vec<(&'a [f64], f64)>,
    /// The number of points that carry the information of one independent point.
    pub(super) autocorrelation_time: f64,
}

impl<'a> WeightedSample<'a> {
    /// Gives each of the concatenated `points` the same weight.
    pub(super) fn from_points(points: &'a [f64], dimension: usize, autocorrelation_time: f64) -> Self {
        Self {
            points: points.chunks_exact(dimension).map(|point| (point, 1.0)).collect(),
            autocorrelation_time,
        }
    }

    pub(super) fn dimension(&self) -> usize {
        self.points[0].0.len()
    }

    pub(super) fn total_weight(&self) -> f64 {
        self.points.iter().map(|point| point.1).sum()
    }

    /// The number of independent points of equal weight that would give the same precision.
    pub(super) fn compute_effective_size(&self) -> f64 {
        let squared_sum: f64 = self.points.iter().map(|point| point.1 * point.1).sum();
        if squared_sum > 0.0 {
            self.total_weight().powi(2) / squared_sum / self.autocorrelation_time
        } else {
            0.0
        }
    }

    /// Returns the union of the samples, in which `other` has `fraction` of the weight.
    pub(super) fn merge(&self, other: &Self, fraction: f64) -> Self {
        let (mut points, mut inverse_size) = (Vec::new(), 0.0);
        for (sample, fraction) in
            [(self, 1.0 - fraction), (other, fraction)].into_iter().filter(|part| part.1 > 0.0)
        {
            let factor = fraction / sample.total_weight();
            points.extend(sample.points.iter().map(|&(point, weight)| (point, factor * weight)));
            inverse_size += fraction * fraction / sample.compute_effective_size();
        }
        let merged = Self { points, autocorrelation_time: 1.0 };
        Self { autocorrelation_time: merged.compute_effective_size() * inverse_size, ..merged }
    }

    /// The weighted mean of `function`.
    pub(super) fn compute_average(&self, mut function: impl FnMut(&[f64]) -> f64) -> f64 {
        self.points.iter().map(|&(point, weight)| weight * function(point)).sum::<f64>() / self.total_weight()
    }

    pub(super) fn compute_mean(&self) -> Vec<f64> {
        let (mut mean, total_weight) = (vec![0.0; self.dimension()], self.total_weight());
        self.points.iter().for_each(|&(point, weight)| add_scaled(&mut mean, weight / total_weight, point));
        mean
    }

    /// The variance of each coordinate about `mean`.
    pub(super) fn compute_variances(&self, mean: &[f64]) -> Vec<f64> {
        let (mut variances, total_weight) = (vec![0.0; mean.len()], self.total_weight());
        for &(point, weight) in &self.points {
            for ((variance, x), center) in variances.iter_mut().zip(point).zip(mean) {
                *variance += weight / total_weight * (x - center).powi(2);
            }
        }
        variances
    }

    /// Returns unit axes with the variance along each, after dividing the coordinates by `scales`: all the
    /// principal axes if `is_dense`, and otherwise only the normal of the density's level set at `mean`.
    pub(super) fn compute_axes(&self, mean: &[f64], scales: &[f64], is_dense: bool) -> Vec<(Vec<f64>, f64)> {
        if !is_dense {
            let mut axis = Vec::from_iter(mean.iter().zip(scales).map(|(x, scale)| x * scale));
            let (norm, center) = (dot(&axis, &axis).sqrt(), dot(mean, mean));
            axis.iter_mut().for_each(|x| *x /= norm);
            let variance = self.compute_average(|point| ((dot(mean, point) - center) / norm).powi(2));
            return Vec::from_iter((norm > 0.0).then_some((axis, variance)));
        }
        let total_weight = self.total_weight();
        let factors = Vec::from_iter(self.points.iter().map(|point| (point.1 / total_weight).sqrt()));
        let deviations = Mat::from_fn(mean.len(), factors.len(), |k, i| {
            factors[i] * (self.points[i].0[k] - mean[k]) / scales[k]
        });
        let mut covariance = Mat::zeros(mean.len(), mean.len());
        matmul(&mut covariance, Accum::Replace, &deviations, deviations.transpose(), 1.0, Par::Seq);
        let Some((variances, axes)) = compute_eigendecomposition(&covariance) else { return Vec::new() };
        variances
            .into_iter()
            .enumerate()
            .map(|(k, variance)| (axes.col_as_slice(k).to_vec(), variance))
            .collect()
    }

    /// Partitions the points into at most `count` clusters by k-means. The seeds are chosen by farthest-first
    /// traversal (Gonzalez, 1985), so that a small separate mode gets its own cluster.
    pub(super) fn split_into_clusters(&self, count: usize) -> Vec<Self> {
        if count == 1 {
            return vec![self.clone()];
        }
        let min_weight = MIN_SEED_WEIGHT_FRACTION * self.total_weight() / self.points.len() as f64;
        let candidates =
            Vec::from_iter(self.points.iter().filter(|point| point.1 >= min_weight).map(|point| point.0));
        let (mut centers, mut distances) =
            (vec![candidates[0].to_vec()], vec![f64::INFINITY; candidates.len()]);
        while centers.len() < count {
            let (last_center, mut farthest) = (&centers[centers.len() - 1], 0);
            for (index, point) in candidates.iter().enumerate() {
                distances[index] = distances[index].min(compute_squared_distance(point, last_center));
                farthest = if distances[index] > distances[farthest] { index } else { farthest };
            }
            centers.push(candidates[farthest].to_vec());
        }
        let mut clusters = Vec::new();
        for _ in 0..K_MEANS_ITERATIONS {
            clusters = vec![Self { points: Vec::new(), ..*self }; centers.len()];
            for &(point, weight) in &self.points {
                let distances = centers.iter().map(|center| compute_squared_distance(point, center));
                let nearest =
                    distances.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |pair| pair.0);
                clusters[nearest].points.push((point, weight));
            }
            clusters.retain(|cluster| cluster.total_weight() > 0.0);
            centers = clusters.iter().map(Self::compute_mean).collect();
        }
        clusters
    }
}

pub(super) fn compute_squared_distance(a: &[f64], b: &[f64]) -> f64 {
    sum_pairs(a, b, |a, b| (a - b) * (a - b))
}
