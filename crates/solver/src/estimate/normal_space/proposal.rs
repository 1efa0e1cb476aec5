//! The proposal distribution of an event: a tree of samplers that follows the event's own.
//!
//! A draw selects at random some parts of the event that together make it true, and conditions a standard
//! normal vector on them. Its weight is divided by the density ratio summed over every selection that could
//! have produced the point. For a union of half-spaces this is the estimator of Karp and Luby (1983) and of
//! Owen, Maximov and Chertkov (2019). It is unbiased whatever the shares are.

use std::collections::BTreeMap;
use std::sync::Arc;

use baresim_core::random::HostRng;
use rand::RngExt;

use super::categorical::{Categorical, LogSum, add_logs};
use super::polyhedron::Polyhedron;
use super::region::{Region, RegionEvaluator};
use super::region_fit::RegionFit;
use super::resampling::resample_point;
use super::truncated_normal::sample_truncated;
use crate::estimate::event_tree::HalfSpace;

/// The mixture of a region, and the indices of its coordinates in the whole vector.
pub(super) struct FittedRegion {
    pub(super) support: Vec<u32>,
    pub(super) fit: Arc<RegionFit>,
    pub(super) region: Region,
    /// If above 1, each draw is resampled from this many of the mixture.
    pub(super) candidate_count: usize,
}

impl FittedRegion {
    fn get_evaluator<'a, 'b>(
        &'a self,
        evaluators: &'b mut BTreeMap<usize, RegionEvaluator<'a>>,
    ) -> &'b mut RegionEvaluator<'a> {
        evaluators.entry(Arc::as_ptr(&self.fit).addr()).or_insert_with(|| self.region.create_evaluator())
    }
}

pub(super) enum Proposal {
    /// The standard normal law itself.
    Unconditioned,
    HalfSpace {
        half_space: Arc<HalfSpace>,
        log_probability: f64,
    },
    /// `log_probability` only approximates that of the polyhedron.
    Polyhedron {
        polyhedron: Polyhedron,
        log_probability: f64,
    },
    Fitted(Box<FittedRegion>),
    /// One of the children.
    Union {
        children: Vec<Proposal>,
        shares: Categorical,
    },
    /// All the children, which act on orthogonal subspaces.
    Product(Vec<Proposal>),
    /// Each child with its own share, independently; `log_shares` has the logs of 1 − share and of share.
    /// The children act on orthogonal subspaces.
    Bernoulli {
        children: Vec<Proposal>,
        shares: Vec<f64>,
        log_shares: Vec<[f64; 2]>,
    },
    Subset(Subset),
    /// The half-spaces that the child selects need not be orthogonal, and are sampled as one polyhedron.
    Joint(Box<Proposal>),
}

/// Exactly `size` of the children, with a probability proportional to the product of their `odds`: the
/// conditional Bernoulli distribution (Chen, Dempster and Liu, 1994).
pub(super) struct Subset {
    children: Vec<Proposal>,
    size: usize,
    odds: Vec<f64>,
    /// The children's probabilities are about e^`log_scale` times their odds.
    log_scale: f64,
    /// Entry j of row i is the elementary symmetric polynomial of degree j in the odds from index i on.
    polynomials: Vec<Vec<f64>>,
}

impl Subset {
    /// Returns the proposal, and the log of the sum of the probability products over all subsets.
    pub(super) fn new(children: Vec<Proposal>, log_probabilities: &[f64], size: usize) -> (Self, f64) {
        let log_scale = log_probabilities.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let min_log_odds = -600.0 / size as f64;
        let odds = Vec::from_iter(log_probabilities.iter().map(|x| (x - log_scale).max(min_log_odds).exp()));
        let mut polynomials = vec![Self::create_empty_polynomials(size)];
        for &x in odds.iter().rev() {
            let mut row = polynomials[polynomials.len() - 1].clone();
            Self::add_factor(&mut row, x);
            polynomials.push(row);
        }
        polynomials.reverse();
        let log_sum = polynomials[0][size].ln() + size as f64 * log_scale;
        (Self { children, size, odds, log_scale, polynomials }, log_sum)
    }

    fn create_empty_polynomials(size: usize) -> Vec<f64> {
        (0..=size).map(|degree| f64::from(degree == 0)).collect()
    }

    fn add_factor(polynomials: &mut [f64], x: f64) {
        (1..polynomials.len()).rev().for_each(|degree| polynomials[degree] += x * polynomials[degree - 1]);
    }
}

/// One part of the event that a draw was conditioned on.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    HalfSpace(&'a Arc<HalfSpace>),
    Polyhedron(&'a Polyhedron),
    /// A region, and the index of the mixture component.
    Component(&'a FittedRegion, usize),
}

/// The state of one thread's draws.
pub(super) struct Sampler<'a> {
    pub(super) rng: HostRng,
    /// The parts of the last draw.
    pub(super) parts: Vec<Part<'a>>,
    buffers: [Vec<f64>; 2],
    /// The evaluator of each resampled region, by the address of its fit, which identical regions share.
    evaluators: BTreeMap<usize, RegionEvaluator<'a>>,
}

impl<'a> Sampler<'a> {
    pub(super) fn new(rng: HostRng) -> Self {
        Self { rng, parts: Vec::new(), buffers: Default::default(), evaluators: BTreeMap::new() }
    }

    /// Maps the standard normal vector `point` to a draw of `proposal`. Returns the log correction that
    /// `compute_log_weight` needs.
    pub(super) fn draw_point(&mut self, proposal: &'a Proposal, point: &mut [f64]) -> f64 {
        self.parts.clear();
        self.condition_point(proposal, point, false)
    }

    /// The log importance weight of the draw `point`.
    pub(super) fn compute_log_weight(
        &mut self,
        proposal: &'a Proposal,
        point: &[f64],
        log_correction: f64,
    ) -> f64 {
        // A point that rounding has moved out of its own half-space is a miss.
        let log_ratio = self.compute_log_ratio(proposal, point);
        if log_ratio > f64::NEG_INFINITY { log_correction - log_ratio } else { f64::NEG_INFINITY }
    }

    /// Inside a `Joint`, where `is_deferred`, a half-space is only selected.
    fn condition_point(&mut self, proposal: &'a Proposal, point: &mut [f64], is_deferred: bool) -> f64 {
        match proposal {
            Proposal::Unconditioned => 0.0,
            Proposal::HalfSpace { half_space, log_probability } => {
                self.parts.push(Part::HalfSpace(half_space));
                if is_deferred {
                    return -log_probability;
                }
                let coordinate = sample_truncated(half_space.offset, f64::INFINITY, &mut self.rng);
                half_space.translate_point(point, coordinate - half_space.project_point(point));
                0.0
            }
            Proposal::Polyhedron { polyhedron, log_probability } => {
                self.parts.push(Part::Polyhedron(polyhedron));
                polyhedron.condition_point(point, &mut self.rng) - log_probability
            }
            Proposal::Fitted(fitted) => {
                let local_point = gather_coordinates(&mut self.buffers[0], point, &fitted.support);
                let draw = match fitted.candidate_count {
                    1 => Some((fitted.fit.mixture.transform_point(local_point, &mut self.rng), 0.0)),
                    count => resample_point(
                        &fitted.fit,
                        fitted.get_evaluator(&mut self.evaluators),
                        count,
                        local_point,
                        &mut self.rng,
                    ),
                };
                let Some((component_index, log_correction)) = draw else { return f64::NEG_INFINITY };
                fitted.support.iter().zip(local_point).for_each(|(&index, x)| point[index as usize] = *x);
                self.parts.push(Part::Component(fitted, component_index));
                log_correction
            }
            Proposal::Union { children, shares } => {
                let child = &children[shares.sample_index(&mut self.rng)];
                self.condition_point(child, point, is_deferred)
            }
            Proposal::Product(children) => {
                children.iter().map(|child| self.condition_point(child, point, is_deferred)).sum()
            }
            Proposal::Bernoulli { children, shares, .. } => {
                let condition_child = |(child, &share): (&'a Proposal, &f64)| {
                    if self.rng.random::<f64>() < share {
                        self.condition_point(child, point, is_deferred)
                    } else {
                        0.0
                    }
                };
                children.iter().zip(shares).map(condition_child).sum()
            }
            Proposal::Subset(Subset { children, size, odds, polynomials, .. }) => {
                let (mut remaining_count, mut log_correction) = (*size, 0.0);
                for (index, child) in children.iter().enumerate() {
                    if remaining_count > 0
                        && self.rng.random::<f64>() * polynomials[index][remaining_count]
                            < odds[index] * polynomials[index + 1][remaining_count - 1]
                    {
                        remaining_count -= 1;
                        log_correction += self.condition_point(child, point, is_deferred);
                    }
                }
                log_correction
            }
            Proposal::Joint(child) => {
                let first_index = self.parts.len();
                let log_correction = self.condition_point(child, point, true);
                let half_spaces = self.parts[first_index..].iter().filter_map(|part| match part {
                    Part::HalfSpace(half_space) => Some(Arc::clone(half_space)),
                    _ => None,
                });
                Polyhedron::new(half_spaces.collect()).map_or(f64::NEG_INFINITY, |polyhedron| {
                    log_correction + polyhedron.condition_point(point, &mut self.rng)
                })
            }
        }
    }

    /// The log density of `proposal` over the standard normal density at `point`, if each polyhedron were
    /// sampled exactly and had its nominal probability.
    fn compute_log_ratio(&mut self, proposal: &'a Proposal, point: &[f64]) -> f64 {
        let is_inside = |half_space: &Arc<HalfSpace>| {
            half_space.compute_margin(point) >= -1e-13 * half_space.offset.abs()
        };
        match proposal {
            Proposal::Unconditioned => 0.0,
            Proposal::HalfSpace { half_space, log_probability } if is_inside(half_space) => -log_probability,
            Proposal::Polyhedron { polyhedron, log_probability }
                if polyhedron.half_spaces.iter().all(is_inside) =>
            {
                -log_probability
            }
            Proposal::HalfSpace { .. } | Proposal::Polyhedron { .. } => f64::NEG_INFINITY,
            Proposal::Fitted(fitted) => {
                let [local_point, buffer] = &mut self.buffers;
                let local_point = gather_coordinates(local_point, point, &fitted.support);
                match fitted.candidate_count {
                    1 => fitted.fit.mixture.compute_log_ratio(local_point, buffer),
                    _ if fitted.get_evaluator(&mut self.evaluators).compute_margins(local_point)[0]
                        >= 0.0 =>
                    {
                        -fitted.fit.moments.log_probability
                    }
                    _ => f64::NEG_INFINITY,
                }
            }
            Proposal::Union { children, shares } => {
                let terms = children.iter().zip(&shares.log_shares);
                terms
                    .map(|(child, log_share)| log_share + self.compute_log_ratio(child, point))
                    .sum::<LogSum>()
                    .ln()
            }
            Proposal::Product(children) => {
                children.iter().map(|child| self.compute_log_ratio(child, point)).sum()
            }
            Proposal::Bernoulli { children, log_shares, .. } => {
                let compute_factor = |(child, &[log_complement, log_share]): (&'a Proposal, &[f64; 2])| {
                    add_logs(log_complement, log_share + self.compute_log_ratio(child, point))
                };
                children.iter().zip(log_shares).map(compute_factor).sum()
            }
            Proposal::Subset(Subset { children, size, odds, log_scale, polynomials }) => {
                let mut sums = Subset::create_empty_polynomials(*size);
                for (child, x) in children.iter().zip(odds) {
                    let log_ratio = self.compute_log_ratio(child, point);
                    if log_ratio > f64::NEG_INFINITY {
                        Subset::add_factor(&mut sums, x * (log_scale + log_ratio).exp());
                    }
                }
                (sums[*size] / polynomials[0][*size]).ln() - *size as f64 * log_scale
            }
            Proposal::Joint(child) => self.compute_log_ratio(child, point),
        }
    }
}

pub(super) fn gather_coordinates<'b>(
    buffer: &'b mut Vec<f64>,
    point: &[f64],
    indices: &[u32],
) -> &'b mut [f64] {
    buffer.clear();
    buffer.extend(indices.iter().map(|&index| point[index as usize]));
    buffer
}

impl Proposal {
    /// The approximate numbers of scalar operations in one draw, and in its weight.
    pub(super) fn estimate_costs(&self) -> [usize; 2] {
        let combine_children = |children: &[Self], drawn_count: usize| {
            let add_child = |sums: [usize; 2], child: &Self| {
                let costs = child.estimate_costs();
                [sums[0] + costs[0], sums[1] + costs[1] + 10]
            };
            let [draw_cost, weight_cost] = children.iter().fold([0, 0], add_child);
            [draw_cost * drawn_count / children.len().max(1), weight_cost]
        };
        match self {
            Self::Unconditioned => [0, 0],
            Self::HalfSpace { half_space, .. } => [40 + half_space.indices.len(), half_space.indices.len()],
            Self::Polyhedron { polyhedron, .. } => {
                [polyhedron.estimate_cost(), polyhedron.half_spaces[0].indices.len()]
            }
            Self::Fitted(fitted) => {
                let (mixture_cost, region_cost) =
                    (fitted.fit.mixture.estimate_cost(), fitted.region.estimate_cost());
                match fitted.candidate_count {
                    1 => [mixture_cost / 2; 2],
                    count => [
                        count * (mixture_cost + region_cost + 8 * fitted.support.len()),
                        100 + 4 * region_cost,
                    ],
                }
            }
            Self::Union { children, .. } => combine_children(children, 1),
            Self::Product(children) => combine_children(children, children.len()),
            Self::Bernoulli { children, shares, .. } => {
                combine_children(children, shares.iter().sum::<f64>().ceil() as usize)
            }
            Self::Subset(subset) => combine_children(&subset.children, subset.size),
            Self::Joint(child) => child.estimate_costs().map(|cost| cost + 3000),
        }
    }
}
