//! Samples start points when only the parameter bounds are known, and those may be far too wide.
//!
//! A parameter is usually dimensionless, a location or a scale of the data, or the logarithm of one of those.
//! Each entry of a start is sampled as one of these, or uniformly within its bounds.

use baresim_core::random::HostRng;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::Sample;
use super::model::Bounds;
use crate::samples::{RobustScale, sort_values};

/// A parameter of unknown magnitude is sampled log-uniformly within this many decades of 1.
const LOG_SCALE_RANGE: f64 = 3.0;
/// The number of rejection-sampling attempts before falling back to a value within the bounds.
const MAX_ATTEMPT_COUNT: usize = 16;
/// An initial standard deviation is at most this fraction of the range between the bounds.
const MAX_RANGE_FRACTION: f64 = 0.25;

/// An initial point and the standard deviation of each entry.
#[derive(Clone)]
pub(super) struct StartPoint {
    pub(super) point: Vec<f64>,
    pub(super) std_devs: Vec<f64>,
}

/// Samples start points from the data's locations and scales.
pub(super) struct StartSampler<'a> {
    data: &'a Sample,
    scales: Vec<RobustScale>,
}

impl<'a> StartSampler<'a> {
    pub(super) fn new(data: &'a Sample) -> Self {
        Self {
            data,
            scales: data
                .columns()
                .iter()
                .map(|column_index| RobustScale::from_sorted(&sort_values(column_index.clone())))
                .collect(),
        }
    }

    pub(super) fn sample_start(&self, bounds: &[Bounds], rng: &mut HostRng) -> StartPoint {
        let (point, std_devs) = bounds.iter().map(|&bounds| self.sample_parameter(bounds, rng)).unzip();
        StartPoint { point, std_devs }
    }

    fn sample_parameter(&self, (lower, upper): Bounds, rng: &mut HostRng) -> (f64, f64) {
        let is_valid =
            |(value, std_dev): &(f64, f64)| (lower..=upper).contains(value) && (value + std_dev).is_finite();
        let accepted =
            (0..MAX_ATTEMPT_COUNT).map(|_| self.propose_parameter((lower, upper), rng)).find(is_valid);
        let fallback = 0.0_f64.clamp(lower, upper);
        let (value, std_dev) = accepted.unwrap_or((fallback, fallback.abs().max(1.0)));
        (value, clamp_std_dev(std_dev, (lower, upper)))
    }

    /// Proposes a value and its standard deviation, which may be non-finite or out of bounds.
    fn propose_parameter(&self, (lower, upper): Bounds, rng: &mut HostRng) -> (f64, f64) {
        let column_index = rng.random_range(0..self.scales.len());
        let location = self.data.columns()[column_index][rng.random_range(0..self.data.rows())];
        let (scale, normal) = (self.scales[column_index].spread, rng.sample::<f64, _>(StandardNormal));
        let with_relative_std_dev = |magnitude: f64| (magnitude, magnitude.abs() / 2.0);
        match rng.random_range(0..10) {
            0..3 => (normal, 0.5),
            3 | 4 => (location, scale),
            5 => with_relative_std_dev(scale * (normal - 0.5).exp()),
            6 => with_relative_std_dev((-normal).exp() / scale),
            7 => (if normal > 0.0 { scale.ln() } else { location.abs().ln() }, 0.5),
            8 => with_relative_std_dev(
                10.0_f64.powf(rng.random_range(-LOG_SCALE_RANGE..LOG_SCALE_RANGE)).copysign(normal),
            ),
            _ => (lower + rng.random::<f64>() * (upper - lower), (upper - lower) / 8.0),
        }
    }
}

/// Clamps `std_dev` to `MAX_RANGE_FRACTION` of the bounds' range and to the positive finite numbers.
pub(super) fn clamp_std_dev(std_dev: f64, (lower, upper): Bounds) -> f64 {
    std_dev.min(MAX_RANGE_FRACTION * (upper - lower)).clamp(f64::MIN_POSITIVE, f64::MAX)
}
