//! A mixture of shifted standard normals, which the kernels sample, test and weigh with no help from the host.
//!
//! Its variance is larger than that of the host's proposal, but a draw is much cheaper. The mean of its
//! weights over the host's hits gives that variance from inside the event, so a poor mixture is not chosen.

use baresim_core::Result;
use baresim_core::linalg::dot;
use baresim_engine::law::{Block, Law};
use baresim_engine::{ExecutionContext, IntegrandSpec, LogWeight, Proposal, WeightAccumulator};
use baresim_model::expr::Op;

use super::NormalEvent;
use super::categorical::LogSum;
use super::summary::Hit;
use super::weighted_sample::WeightedSample;

const CLUSTER_COUNTS: [usize; 4] = [1, 2, 4, 8];
/// The fraction of the draws that is divided equally among the shifts.
const UNIFORM_SHARE: f64 = 0.1;
/// The number of hits that the shifts are fitted to.
const TRAINING_HIT_COUNT: usize = 1000;
/// The estimate of the variance is trusted only if its own effective sample size is at least this.
const MIN_EFFECTIVE_SIZE: f64 = 200.0;
/// The cost of a draw in the kernels, in host operations: a constant, a part for each variate, and the number
/// of arithmetic operations that cost one on the host.
const DRAW_COST: usize = 10;
const VARIATE_COST: usize = 2;
const KERNEL_SPEEDUP: usize = 4;

pub(super) struct ShiftMixture {
    /// The mean and the share of each component.
    shifts: Vec<(Vec<f64>, f64)>,
    pub(super) relative_variance: f64,
    pub(super) draw_cost: f64,
}

impl ShiftMixture {
    /// Fits the mixture with the least work to `hits`, which estimate `log_probability`. Returns `None` if
    /// the kernels cannot evaluate the event, or if no mixture has a variance that the hits can measure.
    pub(super) fn from_hits(event: &NormalEvent, hits: &[Hit], log_probability: f64) -> Option<Self> {
        let needs_host = |&node: &_| {
            matches!(
                event.graph.op(node),
                Op::Call(..) | Op::Quantile { .. } | Op::Cvar { .. } | Op::BoundedLipschitz { .. }
            )
        };
        (!event.graph.find_reachable_nodes(&[event.indicator]).iter().any(needs_host)).then_some(())?;
        let points =
            Vec::from_iter(hits.iter().map(|hit| (&hit.point[..], (hit.log_weight - log_probability).exp())));
        let (training_points, test_points) = points.split_at(TRAINING_HIT_COUNT.min(points.len() / 2));
        let [training, test] = [training_points, test_points]
            .map(|points| WeightedSample { points: points.to_vec(), autocorrelation_time: 1.0 });
        (training.compute_effective_size() > MIN_EFFECTIVE_SIZE / 4.0).then_some(())?;
        let graph_cost = event.graph.estimate_cost(&[event.indicator]);
        let fit_clusters = |count: usize| {
            let clusters = training.split_into_clusters(count);
            let compute_share = |cluster: &WeightedSample| {
                (1.0 - UNIFORM_SHARE) * cluster.total_weight() / training.total_weight()
                    + UNIFORM_SHARE / clusters.len() as f64
            };
            let shifts = Vec::from_iter(
                clusters.iter().map(|cluster| (cluster.compute_mean(), compute_share(cluster))),
            );
            let constants =
                Vec::from_iter(shifts.iter().map(|(mean, share)| share.ln() - dot(mean, mean) / 2.0));
            let reweigh_point = |&(point, weight): &(_, f64)| {
                let log_ratio = shifts
                    .iter()
                    .zip(&constants)
                    .map(|((mean, _), constant)| constant + dot(mean, point))
                    .sum::<LogSum>()
                    .ln();
                (point, weight * (-log_ratio - log_probability).exp())
            };
            let terms = WeightedSample {
                points: test.points.iter().map(reweigh_point).collect(),
                autocorrelation_time: 1.0,
            };
            let cost = DRAW_COST
                + VARIATE_COST * event.dimension
                + (graph_cost + (event.dimension + 20) * shifts.len()) / KERNEL_SPEEDUP;
            let relative_variance = (terms.total_weight() / test.total_weight() - 1.0).max(0.1);
            (terms.compute_effective_size() > MIN_EFFECTIVE_SIZE).then_some(Self {
                shifts,
                relative_variance,
                draw_cost: cost as f64,
            })
        };
        CLUSTER_COUNTS
            .into_iter()
            .filter_map(fit_clusters)
            .min_by(|a, b| a.compute_work().total_cmp(&b.compute_work()))
    }

    /// The cost of a unit of precision.
    pub(super) fn compute_work(&self) -> f64 {
        self.relative_variance * self.draw_cost
    }

    /// Sums the weights of `count` draws, which are divided among the shifts in fixed proportions.
    pub(super) fn accumulate_weights(
        &self,
        context: &ExecutionContext,
        event: &NormalEvent,
        round: u32,
        count: u64,
    ) -> Result<WeightAccumulator> {
        let mut counts = Vec::from_iter(self.shifts.iter().map(|(_, share)| (share * count as f64) as u64));
        counts[0] += count - counts.iter().sum::<u64>();
        let strata =
            || self.shifts.iter().map(|shift| &shift.0).zip(&counts).filter(|stratum| *stratum.1 > 0);
        let build_proposal = |(mean, &replicate_count): (&Vec<f64>, &u64)| {
            let build_log_weight = |(other, &other_count): (&Vec<f64>, &u64)| LogWeight {
                constant: dot(other, other) / 2.0
                    - dot(other, mean)
                    - (other_count as f64 / count as f64).ln(),
                coefficients: other.iter().map(|x| -x).collect(),
            };
            let blocks =
                mean.iter().map(|&mean| Block { size: 1.0, mean, scale: 1.0, offset: 0.0 }).collect();
            Proposal { blocks, log_weights: strata().map(build_log_weight).collect(), replicate_count }
        };
        let integrand = IntegrandSpec {
            graph: &event.graph,
            law: Law::NORMAL,
            normalize: false,
            indicator: event.indicator,
            objective: None,
            point_log_weight: None,
            sums_log_weight: None,
        };
        let accumulators =
            context.accumulate_weights(&integrand, round, &Vec::from_iter(strata().map(build_proposal)))?;
        Ok(accumulators.into_iter().fold(WeightAccumulator::EMPTY, WeightAccumulator::merge))
    }
}
