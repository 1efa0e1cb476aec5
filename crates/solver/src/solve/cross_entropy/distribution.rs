//! The sampling distribution of one cross-entropy population: a center and a size n for each block, updated
//! from the elite samples.

use baresim_engine::Population;
use baresim_engine::law::{Block, Law};
use rand::RngExt;
use rand_distr::{Gamma, StandardNormal};

use crate::solve::context::{HostRng, SolveContext};

/// The weight of the elites' mean and variance in each update.
const SMOOTHING_FACTOR: f64 = 0.7;

/// One update changes a variance by at most this factor.
const MAX_VARIANCE_RATIO: f64 = 4.0;

/// Basin hopping keeps most blocks at the minimum and divides their variance by up to this factor.
const MAX_VARIANCE_REDUCTION: f64 = 900.0;

/// Basin hopping resamples up to this fraction of the blocks.
const MAX_RESAMPLED_FRACTION: f64 = 0.3;

/// On the simplex, an opposite point's entry is at least this fraction of the center's, so that its variance
/// stays positive.
const MIN_OPPOSITE_FRACTION: f64 = 0.01;

/// The sampling distribution of one population.
pub(in crate::solve) struct SamplingDistribution {
    pub(super) center: Vec<f64>,
    /// 1/n for each block. It is the variance, except on the simplex, where the variance is this times
    /// `center`.
    dispersion: Vec<f64>,
    is_simplex: bool,
}

impl SamplingDistribution {
    /// A randomly placed distribution. Its scale is the variable scale times 10^u, with u uniform in
    /// ±`log_scale_range`.
    pub(super) fn from_random_start(context: &SolveContext, log_scale_range: f64, rng: &mut HostRng) -> Self {
        let (model, scaling, dimension) = (&context.model, &context.scaling, context.variable_count() as f64);
        if model.is_simplex {
            let concentration =
                10f64.powf(1.0 - log_scale_range.min(2.0)) * (10.0 * dimension).powf(rng.random());
            let base_measure = |k: usize| {
                if model.upper[k] > 0.0 {
                    scaling.center[k] + 1e-3 * log_scale_range.powi(8) / dimension
                } else {
                    0.0
                }
            };
            let sum: f64 = (0..context.variable_count()).map(base_measure).sum();
            let weight = |k: usize| {
                Gamma::new(concentration * base_measure(k) / sum, 1.0).map_or(0.0, |gamma| rng.sample(gamma))
            };
            let weights = normalize_weights((0..context.variable_count()).map(weight).collect());
            let center = normalize_weights(
                (0..).zip(weights).map(|(k, weight)| 0.9 * weight + 0.1 * base_measure(k) / sum).collect(),
            );
            return Self {
                center,
                dispersion: vec![1.0 / (3.0 * dimension); context.variable_count()],
                is_simplex: true,
            };
        }
        let scale = 10f64.powf(log_scale_range * rng.random_range(-1.0..1.0));
        // A shift common to all entries reaches feasible sets along the diagonal, far from every axis.
        let common_shift =
            if rng.random_bool(0.25) { 3.0 * rng.sample::<f64, _>(StandardNormal) } else { 0.0 };
        let build_block = |k: usize| {
            let (lower, upper, variable_scale) = (model.lower[k], model.upper[k], scaling.scales[k]);
            if upper - lower <= 3.5 * variable_scale {
                return (lower + (upper - lower) * rng.random::<f64>(), variable_scale * variable_scale);
            }
            let sample = scaling.center[k]
                + scale * variable_scale * (common_shift + rng.sample::<f64, _>(StandardNormal));
            let reflected = sample.max(2.0 * lower - sample).min(2.0 * upper - sample);
            (reflected.max(lower).min(upper), (scale * variable_scale).powi(2))
        };
        let (center, dispersion) = (0..context.variable_count()).map(build_block).unzip();
        Self { center, dispersion, is_simplex: false }
    }

    /// Basin hopping: a distribution centered at `minimum`, with a few blocks resampled.
    pub(super) fn from_basin_hop(context: &SolveContext, minimum: &[f64], rng: &mut HostRng) -> Self {
        let mut distribution = Self::from_random_start(context, 1.0, rng);
        let variable_count = minimum.len();
        let resampled_count = rng
            .random_range(1..=3)
            .max((MAX_RESAMPLED_FRACTION * variable_count as f64 * rng.random::<f64>()) as usize);
        let mut is_kept = vec![true; variable_count];
        (0..resampled_count).for_each(|_| is_kept[rng.random_range(0..variable_count)] = false);
        let variance_reduction = MAX_VARIANCE_REDUCTION.powf(rng.random_range(0.5..1.0));
        for k in (0..variable_count).filter(|&k| is_kept[k]) {
            distribution.center[k] = minimum[k];
            distribution.dispersion[k] /= variance_reduction;
        }
        if distribution.is_simplex {
            distribution.center = normalize_weights(distribution.center);
        }
        distribution
    }

    /// Opposition-based restart: a narrow distribution at the reflection of `minimum` through the scaling's
    /// center. A feasible set that surrounds the reference, or includes both tails, has another local minimum
    /// there, whose basin may be small.
    pub(super) fn from_opposite_point(context: &SolveContext, minimum: &[f64], rng: &mut HostRng) -> Self {
        let (model, mut distribution) = (&context.model, Self::from_random_start(context, 0.0, rng));
        for (k, (&center_entry, x)) in context.scaling.center.iter().zip(minimum).enumerate() {
            let lower_bound =
                if distribution.is_simplex { MIN_OPPOSITE_FRACTION * center_entry } else { model.lower[k] };
            distribution.center[k] = (2.0 * center_entry - x).max(lower_bound).min(model.upper[k]);
            distribution.dispersion[k] /= MAX_VARIANCE_REDUCTION.sqrt();
        }
        if distribution.is_simplex {
            distribution.center = normalize_weights(distribution.center);
        }
        distribution
    }

    /// Returns each block's standard deviation.
    pub(super) fn compute_std_devs(&self) -> Vec<f64> {
        (0..self.center.len()).map(|k| self.compute_variance(k).sqrt()).collect()
    }

    /// Samples a point of the domain on the host: normalized gamma variables on the simplex, and otherwise
    /// clamped normal ones.
    pub(in crate::solve) fn sample_point(&self, context: &SolveContext, rng: &mut HostRng) -> Vec<f64> {
        let sample_entry = |(k, (&center, &dispersion)): (usize, (&f64, &f64))| match self.is_simplex {
            true => Gamma::new(center / dispersion, dispersion).map_or(center, |gamma| rng.sample(gamma)),
            false => (center + dispersion.sqrt() * rng.sample::<f64, _>(StandardNormal))
                .max(context.model.lower[k])
                .min(context.model.upper[k]),
        };
        let point = self.center.iter().zip(&self.dispersion).enumerate().map(sample_entry).collect();
        if self.is_simplex { normalize_weights(point) } else { point }
    }

    /// Returns block sums of `base_distribution` with this center and these variances.
    pub(super) fn to_population(&self, base_distribution: Law) -> Population {
        let variance = base_distribution.generator().compute_tilted_variance(1.0);
        let build_block = |(&center, &dispersion): (&f64, &f64)| {
            if self.is_simplex {
                let unit = dispersion / variance;
                return Block { size: center / unit, mean: 1.0, scale: unit, offset: 0.0 };
            }
            let unit = (dispersion / variance).sqrt();
            Block { size: 1.0, mean: 1.0, scale: unit, offset: center - unit }
        };
        Population { blocks: self.center.iter().zip(&self.dispersion).map(build_block).collect() }
    }

    /// Cross-entropy update toward `elites`. Their variance is taken about the previous center, which
    /// prevents premature shrinkage while the center moves.
    pub(super) fn update_from_elites(&mut self, elites: &[Vec<f64>]) {
        let elite_weight = 1.0 / elites.len() as f64;
        for k in (0..self.center.len()).filter(|_| !elites.is_empty()) {
            let steps = elites.iter().map(|point| point[k] - self.center[k]);
            let (step, mean_square) = steps.fold((0.0, 0.0), |(sum, square_sum), step| {
                (sum + elite_weight * step, square_sum + elite_weight * step * step)
            });
            let ratio =
                Some(mean_square / self.compute_variance(k)).filter(|ratio| !ratio.is_nan()).unwrap_or(1.0);
            self.dispersion[k] *= (1.0 - SMOOTHING_FACTOR + SMOOTHING_FACTOR * ratio)
                .clamp(1.0 / MAX_VARIANCE_RATIO, MAX_VARIANCE_RATIO);
            self.center[k] += SMOOTHING_FACTOR * step;
        }
    }

    fn compute_variance(&self, k: usize) -> f64 {
        self.dispersion[k] * if self.is_simplex { self.center[k] } else { 1.0 }
    }
}

fn normalize_weights(mut weights: Vec<f64>) -> Vec<f64> {
    let sum = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    weights.iter_mut().for_each(|weight| *weight /= sum);
    weights
}
