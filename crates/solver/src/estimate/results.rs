//! The result and error types of the estimators.

use baresim_engine::WeightAccumulator;
use baresim_model::expr::Evaluator;
use baresim_model::problem::Problem;

use super::extrapolation::{Estimate, LogProbabilityEstimate, MIN_EFFECTIVE_SAMPLE_SIZE};

/// Equal weights have no heavy tail, so an unweighted hit count is reliable at a smaller sample size than a
/// weighted sum.
const MIN_HIT_COUNT: u64 = 10;

/// The reason why the samples give no reliable estimate.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum EstimateError {
    /// No sample lies in the feasible set.
    #[error("no draw fell in the set: it may be empty, too rare at this n, or as thin as an equality")]
    NoHits,
    /// The effective sample size, which the variant holds, is too small for a valid standard error.
    #[error("too few draws carry weight ({0:.0} effective samples); use more replicates or a smaller n")]
    FewEffectiveSamples(f64),
    /// The estimated rate is outside the range of the rate function on the simplex.
    #[error("the estimated rate lies beyond that of any point of the simplex; use a larger n")]
    RateOutOfRange,
    /// A part of a union was not reached, and could not be shown to be negligible.
    #[error(
        "no pilot draw reached one part of the event, which may matter: its margin is flat, or it is empty; \
         state it as a comparison of continuous quantities"
    )]
    UnreachedPart,
    /// The event has too many separate likely parts for a mixture of tilts.
    #[error(
        "the event has more dominating points than a mixture of this law's tilts can cover; use a smaller n"
    )]
    TooManyModes,
    /// The weights around the minimizer stay uneven at every size.
    #[error("the weights around the minimiser stay uneven at every size n, as they do if it is not isolated")]
    UnevenWeights,
    /// The time limit or a cancellation came before there was an estimate.
    #[error("the run was stopped before enough draws fell in the set")]
    Stopped,
}

/// An estimate, or the reason why the samples give none.
pub type EstimateResult = Result<Estimate, EstimateError>;

/// An estimate of log Π(V_n ∈ Ω).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Probability {
    /// The log probability with its standard error, or the reason why there is no estimate.
    pub reading: Result<LogProbabilityEstimate, EstimateError>,
    /// The fraction of the samples that lie in Ω, under the proposal distribution.
    pub hit_rate: f64,
    /// (Σw)²/Σw² over the weights w of the hits. Without importance sampling it equals the hit count.
    pub effective_samples: f64,
    /// The number of samples.
    pub replicate_count: u64,
}

impl Probability {
    pub(super) fn new(accumulator: &WeightAccumulator, n: f64) -> Self {
        let reading = LogProbabilityEstimate::from_accumulator(accumulator, n);
        let is_unweighted_count = accumulator.log_scale == 0.0
            && accumulator.weight_sum == accumulator.hit_count as f64
            && accumulator.hit_count >= MIN_HIT_COUNT;
        Self {
            reading: match reading.effective_samples {
                0.0 => Err(EstimateError::NoHits),
                effective_samples
                    if effective_samples >= MIN_EFFECTIVE_SAMPLE_SIZE || is_unweighted_count =>
                {
                    Ok(reading)
                }
                effective_samples => Err(EstimateError::FewEffectiveSamples(effective_samples)),
            },
            hit_rate: reading.hit_rate,
            effective_samples: reading.effective_samples,
            replicate_count: accumulator.replicate_count,
        }
    }

    /// log Π, or `None` if the effective sample size is too small.
    pub fn log_probability(&self) -> Option<f64> {
        self.reading.ok().map(|reading| reading.log_probability)
    }

    /// The standard error of log Π, which approximates the relative error of Π.
    pub fn std_error(&self) -> Option<f64> {
        self.reading.ok().map(|reading| reading.std_error)
    }

    /// The uncorrected estimate −(1/n) log Π of the rate, whose bias is about +κ log n/(2n).
    pub fn plain_estimate(&self) -> Option<f64> {
        self.reading.ok().map(|reading| -reading.log_probability / reading.n)
    }
}

/// The sample in Ω with the best objective value. It is feasible, so it bounds the optimum.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Argmin {
    /// The objective value at `point`, with its original sign.
    pub value: f64,
    /// The sampled point.
    pub point: Vec<f64>,
}

impl Argmin {
    pub(super) fn from_point(problem: &Problem, point: Vec<f64>) -> Self {
        let mut evaluator = Evaluator::<1>::new(&problem.graph, &[problem.objective]);
        evaluator.evaluate_points(&point);
        Self { value: evaluator.values(problem.objective)[0], point }
    }
}

/// The bounds inf J ≤ inf D ≤ D(best sample), for a divergence D over the simplex.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bounds {
    /// The estimate of inf J.
    pub lower: EstimateResult,
    /// The best feasible sample.
    pub upper: Option<Argmin>,
}

/// The outcome of one route to the minimum.
pub(super) struct Extrapolation {
    pub(super) estimate: EstimateResult,
    pub(super) readings: Vec<LogProbabilityEstimate>,
    pub(super) best_hit: Option<Argmin>,
}

impl Extrapolation {
    pub(super) fn from_reason(reason: EstimateError) -> Self {
        Self { estimate: Err(reason), readings: Vec::new(), best_hit: None }
    }

    pub(super) fn get_std_error(&self) -> f64 {
        self.estimate.as_ref().map_or(f64::INFINITY, |estimate| estimate.std_error)
    }

    pub(super) fn is_precise(&self, relative_error: f64) -> bool {
        self.estimate.as_ref().is_ok_and(|estimate| {
            estimate.std_error < relative_error * estimate.value.abs()
                || estimate.value.abs() < 3.0 * estimate.std_error && estimate.std_error < 1e-9
        })
    }
}
