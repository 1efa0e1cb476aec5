//! A proposal with what is known of its weights, and the rules that combine those of an event's parts.

use std::sync::Arc;

use super::Moments;
use super::categorical::{Categorical, LogSum, add_logs};
use super::proposal::{Proposal, Subset};
use super::truncated_normal::compute_log_tail;
use crate::estimate::event_tree::HalfSpace;

/// A part of a union is omitted if its log probability is more than this below the total.
const MAX_LOG_PROBABILITY_GAP: f64 = 30.0;
/// An unreached part of a union is disregarded if the bound on its log probability is this far below the total.
pub(super) const NEGLIGIBLE_LOG_GAP: f64 = 12.0;
/// The largest number of children that a gate conditions on at once by drawing a subset.
pub(super) const MAX_SUBSET_SIZE: f64 = 16.0;
/// If more independent children than this are expected to be true, tilting is better than drawing a subset.
const MAX_SUBSET_EXPECTED_COUNT: f64 = 1.0;
const BISECTION_COUNT: usize = 100;

pub(super) struct Plan {
    pub(super) proposal: Proposal,
    pub(super) moments: Moments,
    /// A rough upper bound on the log probability of the parts that no pilot reached.
    pub(super) log_unreached: f64,
}

impl Plan {
    pub(super) fn new(proposal: Proposal, moments: Moments) -> Self {
        Self { proposal, moments, log_unreached: f64::NEG_INFINITY }
    }

    /// The plan of an event with no sampled part, whose log probability is at most about `log_bound`.
    pub(super) fn from_bound(log_bound: f64) -> Self {
        Self {
            log_unreached: log_bound,
            ..Self::new(Proposal::Unconditioned, Moments::from_exact(f64::NEG_INFINITY))
        }
    }

    pub(super) fn from_constant(value: bool) -> Self {
        Self::new(Proposal::Unconditioned, Moments::from_exact(f64::from(value).ln()))
    }

    pub(super) fn from_half_space(half_space: &Arc<HalfSpace>) -> Self {
        let log_probability = compute_log_tail(half_space.offset);
        Self::new(
            Proposal::HalfSpace { half_space: half_space.clone(), log_probability },
            Moments::from_exact(log_probability),
        )
    }

    pub(super) fn log_probability(&self) -> f64 {
        self.moments.log_probability
    }

    /// The plan of a union. `uniform_share` of the draws is divided equally among the children.
    pub(super) fn from_union(mut children: Vec<Self>, uniform_share: f64) -> Self {
        let log_total = children.iter().map(Self::log_probability).sum::<LogSum>().ln();
        let bounds = children.iter().map(|child| child.log_unreached);
        let log_unreached =
            bounds.filter(|&bound| bound > log_total - NEGLIGIBLE_LOG_GAP).sum::<LogSum>().ln();
        children.retain(|child| child.log_probability() > log_total - MAX_LOG_PROBABILITY_GAP);
        if children.len() <= 1 {
            return children
                .pop()
                .map_or(Self::from_bound(log_unreached), |child| Self { log_unreached, ..child });
        }
        let (mut moments, mut shares) = (Moments::from_exact(log_total.min(0.0)), Vec::new());
        for child in &children {
            let fraction = (child.log_probability() - log_total).exp();
            moments.relative_variance += fraction * child.moments.relative_variance;
            moments.hidden_variance += fraction * child.moments.hidden_variance;
            shares.push((1.0 - uniform_share) * fraction + uniform_share / children.len() as f64);
        }
        let children = children.into_iter().map(|child| child.proposal).collect();
        Self {
            proposal: Proposal::Union { children, shares: Categorical::new(&shares) },
            moments,
            log_unreached,
        }
    }

    /// The plan of an intersection of independent events.
    pub(super) fn from_product(children: Vec<Self>) -> Self {
        let log_probability: f64 = children.iter().map(Self::log_probability).sum();
        let log_bound: f64 =
            children.iter().map(|child| add_logs(child.log_probability(), child.log_unreached)).sum();
        if log_probability == f64::NEG_INFINITY {
            return Self::from_bound(log_bound);
        }
        let second_moment: f64 = children.iter().map(|child| 1.0 + child.moments.relative_variance).product();
        let total_moment: f64 = children.iter().map(|child| 1.0 + child.moments.total_variance()).product();
        Self {
            moments: Moments {
                log_probability,
                relative_variance: second_moment - 1.0,
                hidden_variance: (total_moment - second_moment).max(0.0),
            },
            log_unreached: log_probability + (log_bound - log_probability).exp_m1().ln(),
            proposal: Proposal::Product(children.into_iter().map(|child| child.proposal).collect()),
        }
    }

    /// The plan of a threshold gate of independent events.
    pub(super) fn from_threshold(children: Vec<Self>, weights: &[f64], level: f64) -> Self {
        let log_unreached = children.iter().map(|child| child.log_unreached).sum::<LogSum>().ln();
        let is_reached = |(child, _): &(Self, f64)| child.log_probability() > f64::NEG_INFINITY;
        let (children, weights): (Vec<Self>, Vec<f64>) =
            children.into_iter().zip(weights.iter().copied()).filter(is_reached).unzip();
        if weights.iter().sum::<f64>() < level {
            return Self::from_bound(log_unreached);
        }
        let hidden_variance = children.iter().map(|child| child.moments.hidden_variance).sum::<f64>() * level
            / weights.iter().sum::<f64>();
        let expected_count: f64 = children.iter().map(|child| child.log_probability().exp()).sum();
        let plan = if weights.iter().all(|&weight| weight == 1.0)
            && level <= MAX_SUBSET_SIZE
            && expected_count < MAX_SUBSET_EXPECTED_COUNT
        {
            Self::from_subset(children, level.ceil() as usize)
        } else {
            Self::from_tilted_sum(children, &weights, level)
        };
        Self { log_unreached, moments: Moments { hidden_variance, ..plan.moments }, ..plan }
    }

    pub(super) fn from_subset(children: Vec<Self>, size: usize) -> Self {
        let log_probabilities = Vec::from_iter(children.iter().map(Self::log_probability));
        let (subset, log_sum) =
            Subset::new(children.into_iter().map(|child| child.proposal).collect(), &log_probabilities, size);
        Self::new(Proposal::Subset(subset), Moments::from_exact(log_sum.min(0.0)))
    }

    /// Tilts the indicators of the children exponentially, so that the mean of their weighted sum is `level`.
    fn from_tilted_sum(children: Vec<Self>, weights: &[f64], level: f64) -> Self {
        let log_probabilities = Vec::from_iter(children.iter().map(Self::log_probability));
        // The cumulant function of each indicator, and its mean under `tilt`.
        let tilt_indicators = |tilt: f64| {
            log_probabilities.iter().zip(weights).map(move |(log_probability, weight)| {
                let cumulant = add_logs((-log_probability.exp_m1()).ln(), log_probability + tilt * weight);
                (cumulant, (log_probability + tilt * weight - cumulant).exp())
            })
        };
        let min_weight = weights.iter().copied().fold(f64::MAX, f64::min);
        let target = level.min(weights.iter().sum::<f64>() - min_weight / 2.0);
        let (mut lower, mut upper) =
            (0.0, (50.0 - log_probabilities.iter().copied().fold(0.0, f64::min)) / min_weight);
        for _ in 0..BISECTION_COUNT {
            let middle = f64::midpoint(lower, upper);
            let mean: f64 =
                tilt_indicators(middle).zip(weights).map(|((_, mean), weight)| weight * mean).sum();
            *(if mean < target { &mut lower } else { &mut upper }) = middle;
        }
        // A child that is not selected is still true with its own probability.
        let compute_share = |((_, mean), log_probability): ((f64, f64), &f64)| {
            // `max` maps NaN to 0, which `clamp` would keep.
            let share = (1.0 + (1.0 - mean) / log_probability.exp_m1()).max(0.0);
            share.min(1.0 - 1e-9)
        };
        let shares: Vec<f64> = tilt_indicators(lower).zip(&log_probabilities).map(compute_share).collect();
        let chernoff_bound = tilt_indicators(lower).map(|pair| pair.0).sum::<f64>() - lower * level;
        let children = children.into_iter().map(|child| child.proposal).collect();
        Self::new(
            Proposal::Bernoulli {
                children,
                log_shares: shares.iter().map(|share| [(-share).ln_1p(), share.ln()]).collect(),
                shares,
            },
            Moments::from_exact(chernoff_bound.min(0.0) - 1.0),
        )
    }
}
