//! Richardson extrapolation of hit probabilities at three sizes to the minimum, which removes the bias of
//! order log n/n.
//!
//! With y(n) = −log Π, the expansion is y(n) = nI + (κ/2) log n + C + O(1/n). The second difference over n,
//! rn and r²n cancels both κ and C.

use baresim_engine::WeightAccumulator;
use baresim_model::problem::Problem;

/// The ratio r between consecutive sizes.
pub(super) const SIZE_RATIO: f64 = 4.0;

/// Below this effective sample size, the sample variance of the weights underestimates the error.
pub(super) const MIN_EFFECTIVE_SAMPLE_SIZE: f64 = 100.0;

/// An estimate of the log hit probability at one size, from samples independent of those of other estimates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogProbabilityEstimate {
    /// The size n.
    pub n: f64,
    /// log Π(V_n ∈ Ω), or the logarithm of the weighted mean for the Varadhan estimator.
    pub log_probability: f64,
    /// The standard error of `log_probability`.
    pub std_error: f64,
    /// (Σw)²/Σw² over the weights w of the hits.
    pub effective_samples: f64,
    /// The fraction of the samples that lie in Ω.
    pub hit_rate: f64,
}

impl LogProbabilityEstimate {
    /// Creates the estimate at size `n` from the mean weight in `accumulator`.
    pub(super) fn from_accumulator(accumulator: &WeightAccumulator, n: f64) -> Self {
        let sample_count = accumulator.replicate_count.max(1) as f64;
        let effective_samples = if accumulator.weight_sum > 0.0 {
            accumulator.weight_sum * accumulator.weight_sum / accumulator.squared_weight_sum
        } else {
            0.0
        };
        Self {
            n,
            log_probability: accumulator.log_scale + (accumulator.weight_sum / sample_count).ln(),
            std_error: (1.0 / effective_samples - 1.0 / sample_count).max(0.0).sqrt(),
            effective_samples,
            hit_rate: accumulator.hit_count as f64 / sample_count,
        }
    }

    /// Adds the independent standard error `error` in quadrature.
    pub(super) fn with_added_error(self, error: f64) -> Self {
        Self { std_error: self.std_error.hypot(error), ..self }
    }
}

/// An estimate of the minimum from hit probabilities.
///
/// It is a local check: samples centered on one basin give no information about other basins.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The bias-corrected optimum of the objective, with its original sign.
    pub value: f64,
    /// The standard error of `value`.
    pub std_error: f64,
    /// The largest of the three sizes.
    pub n: f64,
    /// The minimum effective sample size over the three sizes.
    pub effective_samples: f64,
    /// The fraction of all samples that lie in Ω.
    pub hit_rate: f64,
    /// Each size n with its estimate before bias correction.
    pub by_size: Vec<(f64, f64)>,
}

impl Estimate {
    /// Extrapolates the limit of −(1/n) log Π from `readings` at n, rn and r²n, for any r > 1.
    ///
    /// Returns `None` if the sizes are not an increasing geometric sequence, or if one of `readings` has
    /// fewer than 100 effective samples.
    pub fn from_readings(readings: [LogProbabilityEstimate; 3]) -> Option<Self> {
        let [first, second, third] = readings;
        let ratio = second.n / first.n;
        let is_geometric = ratio > 1.0 && (third.n / second.n / ratio - 1.0).abs() < 1e-12;
        let is_usable = |reading: &LogProbabilityEstimate| {
            reading.effective_samples >= MIN_EFFECTIVE_SAMPLE_SIZE && reading.log_probability.is_finite()
        };
        let denominator = first.n * (ratio - 1.0).powi(2);
        (is_geometric && readings.iter().all(is_usable)).then(|| Self {
            value: (2.0 * second.log_probability - first.log_probability - third.log_probability)
                / denominator,
            std_error: first.std_error.hypot(2.0 * second.std_error).hypot(third.std_error) / denominator,
            n: third.n,
            effective_samples: readings
                .iter()
                .map(|reading| reading.effective_samples)
                .fold(f64::INFINITY, f64::min),
            hit_rate: readings.iter().map(|reading| reading.hit_rate).sum::<f64>() / 3.0,
            by_size: readings
                .iter()
                .map(|reading| (reading.n, -reading.log_probability / reading.n))
                .collect(),
        })
    }

    /// Extrapolates from the last three of at least four `readings`. The bias that remains falls at least
    /// fourfold from one size to the next, so a third of the change from the previous three bounds it.
    pub(super) fn from_sequence(readings: &[LogProbabilityEstimate]) -> Option<Self> {
        let &[first, second, third, fourth] = readings.last_chunk()?;
        let (previous, last) =
            (Self::from_readings([first, second, third])?, Self::from_readings([second, third, fourth])?);
        let squared_change = ((last.value - previous.value).powi(2) - previous.std_error.powi(2)).max(0.0);
        Some(Self { std_error: last.std_error.hypot(squared_change.sqrt() / 3.0), ..last })
    }

    /// Converts the minimum cost to the optimum of the original objective, by negating it if `problem` is a
    /// maximization.
    pub(super) fn into_original_sense(mut self, problem: &Problem) -> Self {
        if problem.is_maximum {
            self.value = -self.value;
            self.by_size.iter_mut().for_each(|(_, biased_estimate)| *biased_estimate = -*biased_estimate);
        }
        self
    }

    /// Applies the smooth `function` to `value` and propagates `std_error` by the delta method. Returns
    /// `None` if `function` is undefined at `value` or one standard error from it.
    pub(super) fn map_value(self, function: impl Fn(f64) -> Option<f64>) -> Option<Self> {
        let central_difference =
            function(self.value + self.std_error)? - function(self.value - self.std_error)?;
        let by_size = self
            .by_size
            .iter()
            .filter_map(|&(n, biased_estimate)| Some((n, function(biased_estimate)?)))
            .collect();
        Some(Self {
            value: function(self.value)?,
            std_error: central_difference.abs() / 2.0,
            by_size,
            ..self
        })
    }
}
