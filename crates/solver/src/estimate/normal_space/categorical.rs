//! The shares of a mixture, and sums in the log domain.

use std::iter::Sum;

use baresim_core::random::HostRng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;

/// A term that is this much below the largest does not change an f64 sum of a few thousand terms.
const NEGLIGIBLE_LOG_GAP: f64 = 45.0;

/// A distribution over indices.
pub(super) struct Categorical {
    pub(super) log_shares: Vec<f64>,
    sampler: WeightedIndex<f64>,
}

impl Categorical {
    /// `weights` must be finite and nonnegative, with a positive sum.
    pub(super) fn new(weights: &[f64]) -> Self {
        let sampler =
            WeightedIndex::new(weights).expect("the mixture weights must be finite, with a positive sum");
        Self {
            log_shares: weights.iter().map(|weight| (weight / sampler.total_weight()).ln()).collect(),
            sampler,
        }
    }

    pub(super) fn sample_index(&self, rng: &mut HostRng) -> usize {
        self.sampler.sample(rng)
    }
}

/// The sum of the exponentials of some terms, as e^`max_term` · `scaled_sum`.
pub(super) struct LogSum {
    max_term: f64,
    scaled_sum: f64,
}

impl LogSum {
    pub(super) fn ln(self) -> f64 {
        if self.scaled_sum == 1.0 { self.max_term } else { self.max_term + self.scaled_sum.ln() }
    }
}

impl Sum<f64> for LogSum {
    fn sum<I: Iterator<Item = f64>>(terms: I) -> Self {
        terms.fold(Self { max_term: f64::NEG_INFINITY, scaled_sum: 0.0 }, |sum, term| {
            match term - sum.max_term {
                NEGLIGIBLE_LOG_GAP.. => Self { max_term: term, scaled_sum: 1.0 },
                gap @ 0.0.. => Self { max_term: term, scaled_sum: 1.0 + sum.scaled_sum * (-gap).exp() },
                gap if gap > -NEGLIGIBLE_LOG_GAP => Self { scaled_sum: sum.scaled_sum + gap.exp(), ..sum },
                _ => sum,
            }
        })
    }
}

/// log(e^`a` + e^`b`).
pub(super) fn add_logs(a: f64, b: f64) -> f64 {
    [a, b].into_iter().sum::<LogSum>().ln()
}
