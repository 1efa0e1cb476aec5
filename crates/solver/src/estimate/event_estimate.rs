//! The probability of an event, with where and why it happens.

use baresim_engine::{Backend, ExecutionContext};

use super::{EstimateError, LogProbabilityEstimate, Probability};

pub(super) const MAX_DESIGN_POINT_COUNT: usize = 16;

/// A locally most probable point of the event.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DesignPoint {
    /// The estimated fraction of the probability that lies around this point.
    pub share: f64,
    /// Its distance from the median in standard normal space, β. For V_n it is √(2n·rate).
    pub reliability_index: f64,
    /// The entries of all the inputs, in their own units and in the order of their declarations.
    pub point: Vec<f64>,
}

/// The result of `Problem::probability`. It dereferences to its [`Probability`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EventEstimate {
    /// The estimate, or the reason why there is none.
    pub probability: Probability,
    /// Whether the requested precision, or the requested number of replicates, was reached.
    pub is_converged: bool,
    /// At most 16 design points, in descending order of their shares.
    pub design_points: Vec<DesignPoint>,
    /// The share of each entry of the inputs in the squared shift from the median to the design points.
    pub importance: Vec<f64>,
    /// The number of replicates and the estimate after each round.
    pub history: Vec<(u64, LogProbabilityEstimate)>,
    /// At most 500 draws of the inputs that lie in the event.
    pub hits: Vec<Vec<f64>>,
    /// [`Backend::Gpu`] if a device executed any sampling pass, and otherwise [`Backend::Cpu`].
    pub backend: Backend,
    /// The seed of the run.
    pub seed: u64,
    /// The wall-clock time.
    pub seconds: f64,
    /// Warnings, such as a fallback from the GPU to the CPU.
    pub notices: Vec<String>,
}

impl EventEstimate {
    pub(super) fn from_reason(context: &ExecutionContext, reason: EstimateError) -> Self {
        let reading = Err(if context.is_stopped() { EstimateError::Stopped } else { reason });
        Self {
            probability: Probability { reading, hit_rate: 0.0, effective_samples: 0.0, replicate_count: 0 },
            is_converged: false,
            design_points: Vec::new(),
            importance: Vec::new(),
            history: Vec::new(),
            hits: Vec::new(),
            backend: Backend::Cpu,
            seed: context.seed(),
            seconds: 0.0,
            notices: Vec::new(),
        }
    }

    /// The 95% confidence interval of the log probability.
    pub fn log_interval(&self) -> Option<[f64; 2]> {
        let reading = self.probability.reading.ok()?;
        Some([-1.96, 1.96].map(|z| (reading.log_probability + z * reading.std_error).min(0.0)))
    }
}

impl std::ops::Deref for EventEstimate {
    type Target = Probability;

    fn deref(&self) -> &Probability {
        &self.probability
    }
}

/// Divides nonnegative `values` by their sum, unless it is 0.
pub(super) fn normalize_shares(values: &mut [f64]) {
    let total: f64 = values.iter().sum();
    values.iter_mut().filter(|_| total > 0.0).for_each(|value| *value /= total);
}

pub(super) fn get_backend(context: &ExecutionContext) -> Backend {
    if context.backend() == "gpu" { Backend::Gpu } else { Backend::Cpu }
}
