//! The mixture proposal for importance sampling: one exponentially tilted component per minimizer, and the
//! importance weights.

use baresim_core::Generator;
use baresim_engine::law::{Block, Law};
use baresim_engine::{LogWeight, Proposal};

use super::Scheme;

/// A minimizer gets no component if its log probability is more than this below the largest.
const MAX_LOG_PROBABILITY_GAP: f64 = 30.0;
/// The fraction of the samples that is allocated uniformly to the components. The remainder is proportional
/// to exp(−n·rate), which omits the prefactor due to each minimizer's active constraints.
const UNIFORM_ALLOCATION_FRACTION: f64 = 0.25;
/// A ratio within this distance of an endpoint of the distribution's support is treated as that endpoint.
const BOUNDARY_TOLERANCE: f64 = 1e-9;
/// No finite tilt has its mean at an endpoint. Blocks whose target is an endpoint are tilted so that they
/// have this total probability of an interior value.
const INTERIOR_PROBABILITY: f64 = 0.1;
/// A normal sample is assumed to lie within this many standard deviations of its mean.
const MAX_NORMAL_Z_SCORE: f64 = 7.0;

/// One mixture component: the distribution exponentially tilted to a given mean.
pub struct Tilt {
    /// The mean of V_n, and its elementwise ratio to the reference.
    pub(super) mean: Vec<f64>,
    ratios: Vec<f64>,
    /// The tilt parameter τ of each block, relative to the scheme's base tilt.
    pub(super) parameters: Vec<f64>,
    rate: f64,
    pub(super) replicate_count: u64,
}

/// The mixture of tilted distributions at one size `n`.
pub(super) struct Mixture<'a> {
    pub(super) scheme: &'a Scheme,
    pub(super) n: f64,
    pub(super) tilts: Vec<Tilt>,
    replicate_count: u64,
}

impl<'a> Mixture<'a> {
    /// Allocates `replicate_count` samples to one component per element of `means`. If `means` is empty, the
    /// distribution is not tilted.
    pub(super) fn new(scheme: &'a Scheme, n: f64, means: &[Vec<f64>], replicate_count: u64) -> Self {
        let mut tilts: Vec<_> = match means {
            [] => vec![Tilt::new(scheme, n, &scheme.mean)],
            _ => means.iter().map(|mean| Tilt::new(scheme, n, mean)).collect(),
        };
        tilts.sort_by(|a, proposal_block| a.rate.total_cmp(&proposal_block.rate));
        let min_rate = tilts[0].rate;
        let relative_probability = |tilt: &Tilt| (n * (min_rate - tilt.rate)).exp();
        tilts.truncate(
            1 + tilts[1..].partition_point(|tilt| relative_probability(tilt).ln() > -MAX_LOG_PROBABILITY_GAP),
        );
        let (total_probability, tilt_count) =
            (tilts.iter().map(relative_probability).sum::<f64>(), tilts.len() as f64);
        for tilt in &mut tilts[1..] {
            let mixture_weight = UNIFORM_ALLOCATION_FRACTION / tilt_count
                + (1.0 - UNIFORM_ALLOCATION_FRACTION) * relative_probability(tilt) / total_probability;
            tilt.replicate_count = (mixture_weight * replicate_count as f64) as u64;
        }
        tilts[0].replicate_count =
            replicate_count - tilts.iter().map(|tilt| tilt.replicate_count).sum::<u64>();
        tilts.retain(|tilt| tilt.replicate_count > 0);
        Self { scheme, n, tilts, replicate_count }
    }

    /// Returns the blocks that sample `block_fraction` of each sum under `tilt`.
    pub(super) fn build_blocks(&self, tilt: &Tilt, block_fraction: f64) -> Vec<Block> {
        let mass = self.n * self.scheme.scale;
        let build_block = |(p, &mean): (&f64, &f64)| Block {
            size: block_fraction * mass * p,
            mean,
            scale: 1.0 / mass,
            offset: 0.0,
        };
        self.scheme.reference.iter().zip(&tilt.ratios).map(build_block).collect()
    }

    /// Builds a proposal that samples from `blocks`, with importance weights relative to the full mixture
    /// density (the balance heuristic).
    pub(super) fn build_proposal(&self, blocks: Vec<Block>, replicate_count: u64) -> Proposal {
        let std_devs: Vec<f64> =
            blocks.iter().map(|block| compute_std_dev(self.scheme.generator(), block)).collect();
        let build_log_weight = |tilt: &Tilt| {
            let mean_offsets = blocks.iter().zip(&tilt.mean).map(|(proposal_block, mean)| {
                proposal_block.offset + proposal_block.scale * proposal_block.size * proposal_block.mean
                    - mean
            });
            let linear_term: f64 = mean_offsets
                .zip(&tilt.parameters)
                .map(|(mean_offset, parameter)| mean_offset * parameter)
                .sum();
            let mixture_weight = tilt.replicate_count as f64 / self.replicate_count as f64;
            LogWeight {
                constant: -self.n * (tilt.rate + self.scheme.scale * linear_term) - mixture_weight.ln(),
                coefficients: tilt
                    .parameters
                    .iter()
                    .zip(&std_devs)
                    .map(|(parameter, std_dev)| -parameter * std_dev)
                    .collect(),
            }
        };
        let is_untilted =
            self.tilts.len() == 1 && self.tilts[0].parameters.iter().all(|&parameter| parameter == 0.0);
        let weights =
            if is_untilted { Vec::new() } else { self.tilts.iter().map(build_log_weight).collect() };
        Proposal { blocks, log_weights: weights, replicate_count }
    }

    /// Builds the proposal that samples the complete block sums under `tilt`.
    pub(super) fn build_single_stage_proposal(&self, tilt: &Tilt) -> Proposal {
        self.build_proposal(self.build_blocks(tilt, 1.0), tilt.replicate_count)
    }

    /// Whether a coordinate of a sampled point can be negative.
    pub(super) fn can_be_negative(&self) -> bool {
        let is_surely_positive =
            |block: &Block| block.size == 0.0 || block.mean * block.size.sqrt() > MAX_NORMAL_Z_SCORE;
        let are_all_surely_positive =
            || self.tilts.iter().all(|tilt| self.build_blocks(tilt, 1.0).iter().all(is_surely_positive));
        let law = self.scheme.law;
        !self.scheme.has_identity_transform()
            || law.can_be_negative() && !(law == Law::NORMAL && are_all_surely_positive())
    }

    /// Returns the variance of the sum of the point's coordinates under the first component.
    pub(super) fn compute_total_variance(&self) -> f64 {
        let blocks = self.build_blocks(&self.tilts[0], 1.0);
        let block_variance = |(block, derivative): (&Block, f64)| {
            (derivative * block.scale * compute_std_dev(self.scheme.generator(), block)).powi(2)
        };
        blocks.iter().zip(self.scheme.compute_total_gradient()).map(block_variance).sum()
    }

    /// Estimates the standard deviation of log Π due to the position of the constraint boundaries between the
    /// points of a lattice distribution. This error varies irregularly with n, so extrapolation does not
    /// cancel it.
    pub(super) fn estimate_lattice_error(&self) -> f64 {
        let dominant_tilt = &self.tilts[0];
        let populated_blocks = dominant_tilt
            .parameters
            .iter()
            .zip(&dominant_tilt.mean)
            .filter(|&(_, mean)| self.n * self.scheme.scale * mean > 1.0);
        let (min_parameter, max_parameter) = populated_blocks
            .fold((0.0, 0.0), |(min_parameter, max_parameter), (&x, _)| {
                (x.min(min_parameter), x.max(max_parameter))
            });
        if self.scheme.law.is_lattice() { (max_parameter - min_parameter) / 12.0_f64.sqrt() } else { 0.0 }
    }
}

impl Tilt {
    fn new(scheme: &Scheme, n: f64, mean: &[f64]) -> Self {
        let generator = scheme.generator();
        let (min_ratio, max_ratio) = generator.domain();
        let is_at_boundary =
            |ratio: f64| ratio < min_ratio + BOUNDARY_TOLERANCE || ratio > max_ratio - BOUNDARY_TOLERANCE;
        let mut ratios: Vec<f64> =
            mean.iter().zip(&scheme.reference).map(|(q, &p)| if p > 0.0 { q / p } else { 1.0 }).collect();
        let interior_probability =
            INTERIOR_PROBABILITY / ratios.iter().filter(|&&ratio| is_at_boundary(ratio)).count() as f64;
        for (ratio, p) in
            ratios.iter_mut().zip(&scheme.reference).filter(|(ratio, _)| is_at_boundary(**ratio))
        {
            let block_size = n * scheme.scale * p;
            *ratio = match generator {
                Generator::Power(gamma) if gamma > 2.0 => block_size.powf(-1.0 / gamma).min(1.0),
                Generator::Power(gamma) if gamma > 0.0 => {
                    (gamma * interior_probability / block_size).powf(1.0 / gamma).clamp(1e-100, 1.0)
                }
                Generator::GeneralizedKl(_) if *ratio < 1.0 => (interior_probability / block_size).min(1.0),
                Generator::GeneralizedKl(_) => (max_ratio - interior_probability / block_size).max(1.0),
                _ => *ratio,
            };
        }
        let mean: Vec<f64> = ratios.iter().zip(&scheme.reference).map(|(ratio, p)| ratio * p).collect();
        let parameters =
            ratios.iter().enumerate().map(|(k, &ratio)| scheme.compute_tilt_parameter(k, ratio)).collect();
        Self { rate: scheme.compute_rate_of_sums(&mean), mean, ratios, parameters, replicate_count: 0 }
    }
}

/// Returns σ, the standard deviation of the sum of `block`.
pub(super) fn compute_std_dev(generator: Generator, block: &Block) -> f64 {
    (block.size * generator.compute_tilted_variance(block.mean)).sqrt()
}
