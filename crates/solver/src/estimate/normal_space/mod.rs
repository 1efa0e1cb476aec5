//! The probability of an event of independent standard normal variables.
//!
//! The `planner` builds a `proposal` from the event's tree, with pilots where a part is nonlinear. The final
//! draws are independent of that work, so the estimate is unbiased whatever the pilots did. The kernels
//! generate their normal vectors, and the host conditions them and decides each hit in f64, unless a
//! `shift_mixture`, which runs wholly in the kernels, needs less work.

mod categorical;
mod design_point;
mod gaussian;
mod independence;
mod pilot;
mod plan;
mod planner;
mod polyhedron;
mod proposal;
mod region;
mod region_fit;
mod region_mixture;
mod resampling;
mod ridge;
mod sampling;
mod shift_mixture;
mod slice;
mod summary;
mod tilted_product;
mod truncated_normal;
mod weighted_sample;

use baresim_engine::WeightAccumulator;
use baresim_model::expr::{Graph, NodeId};
pub(super) use sampling::estimate_normal_event;

use super::LogProbabilityEstimate;

/// An event as a function of the variables of `graph`, which are independent standard normals.
pub(super) struct NormalEvent {
    pub(super) graph: Graph,
    pub(super) dimension: usize,
    pub(super) indicator: NodeId,
    /// The random vector, in the user's units.
    pub(super) inputs: NodeId,
    /// The standard normal score of each input: a linear function of the variables.
    pub(super) scores: NodeId,
}

/// The first identifier of each family of random streams.
mod streams {
    pub(super) const PILOT: u64 = 1 << 56;
    pub(super) const TYPICAL_POINT: u64 = 2 << 56;
    pub(super) const FIT_TRIAL: u64 = 3 << 56;
    pub(super) const GATE_TRIAL: u64 = 4 << 56;
    pub(super) const SUMMARY: u64 = 5 << 56;
    pub(super) const FINAL: u64 = 6 << 56;
}

/// Estimates of the mean and the variance of a proposal's weights.
#[derive(Clone, Copy, Debug)]
struct Moments {
    log_probability: f64,
    /// The variance of the weights over the square of their mean.
    relative_variance: f64,
    /// The relative variance that an independent pilot found in addition.
    hidden_variance: f64,
}

impl Moments {
    fn from_exact(log_probability: f64) -> Self {
        Self { log_probability, relative_variance: 0.0, hidden_variance: 0.0 }
    }

    fn from_accumulator(accumulator: &WeightAccumulator) -> Self {
        let estimate = LogProbabilityEstimate::from_accumulator(accumulator, 1.0);
        let relative_variance = accumulator.replicate_count.max(1) as f64 / estimate.effective_samples - 1.0;
        Self { log_probability: estimate.log_probability.min(0.0), relative_variance, hidden_variance: 0.0 }
    }

    fn total_variance(self) -> f64 {
        self.relative_variance + self.hidden_variance
    }
}
