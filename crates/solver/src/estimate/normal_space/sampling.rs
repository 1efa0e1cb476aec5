//! The final importance sampling of an event of standard normal variables.

use baresim_core::random::create_rng;
use baresim_core::{Phase, Result};
use baresim_engine::law::{Block, Law};
use baresim_engine::{ExecutionContext, WeightAccumulator};
use baresim_model::expr::Evaluator;
use rayon::prelude::*;

use super::plan::Plan;
use super::planner::Planner;
use super::proposal::{Part, Proposal, Sampler};
use super::ridge::resolve_ridges;
use super::shift_mixture::ShiftMixture;
use super::summary::{Hit, summarize_hits};
use super::{Moments, NormalEvent, streams};
use crate::estimate::event_tree::TreeBuilder;
use crate::estimate::rounds::{RoundSchedule, sample_in_rounds};
use crate::estimate::{EstimateError, EventEstimate, LANE_COUNT, Settings, sample_standard_normals};

/// The number of coordinates that one task draws, and the limit on its number of draws.
const ENTRIES_PER_TASK: usize = 1 << 16;
const MAX_DRAWS_PER_TASK: usize = 2048;
/// The number of task results held in memory at once.
const TASKS_PER_BATCH: u64 = 1024;
/// There is no estimate unless the bound on the unreached parts is e to this power below it.
const MIN_UNREACHED_LOG_GAP: f64 = 7.0;
/// The number of operations of the draws that the design points and the importances come from, and the range
/// of their number.
const SUMMARY_WORK: usize = 20_000_000;
const SUMMARY_DRAW_RANGE: (usize, usize) = (512, 4096);
const DRAWS_PER_SUMMARY_TASK: usize = 256;
/// The operations of one normal variate, and those of one draw that do not depend on its size.
const VARIATE_COST: usize = 8;
const DRAW_COST: usize = 200;
/// Less work than this is not worth fitting a mixture for the kernels.
const MIN_KERNEL_WORK: f64 = 4e6;

pub(in crate::estimate) fn estimate_normal_event(
    context: &ExecutionContext,
    event: &NormalEvent,
    settings: &Settings,
    n: f64,
) -> Result<EventEstimate> {
    context.report_progress(Phase::Pilot, None);
    let mut builder = TreeBuilder::new(&event.graph);
    let tree = builder.build_tree(event.indicator);
    let tree = resolve_ridges(&event.graph, &mut builder, &tree);
    let plan = match settings.is_naive {
        true => Plan::from_constant(true),
        false => Planner::new(context, &event.graph, event.dimension).plan_event(&tree),
    };
    log::debug!("the proposal has {:?}, after {:.3} s", plan.moments, context.elapsed_seconds());
    if plan.log_probability() == f64::NEG_INFINITY && plan.log_unreached < -30.0 {
        return Ok(EventEstimate::from_reason(context, EstimateError::NoHits));
    }
    let cost = DRAW_COST
        + VARIATE_COST * event.dimension
        + plan.proposal.estimate_costs().iter().sum::<usize>()
        + event.graph.estimate_cost(&[event.indicator]);
    let drawer = Drawer { context, event, proposal: &plan.proposal };
    let summary_count = (SUMMARY_WORK / cost).clamp(SUMMARY_DRAW_RANGE.0, SUMMARY_DRAW_RANGE.1);
    let (hits, moments) = drawer.collect_hits(if settings.is_naive { 0 } else { summary_count });
    let host_work = (moments.relative_variance + plan.moments.hidden_variance) * cost as f64;
    let total_work = settings
        .replicate_count
        .map_or(host_work / settings.precision.powi(2), |count| count as f64 * cost as f64);
    let shifts = (total_work > MIN_KERNEL_WORK && !hits.is_empty())
        .then(|| ShiftMixture::from_hits(event, &hits, moments.log_probability));
    let schedule = RoundSchedule {
        n,
        first_count: 2048,
        draw_cost: cost as f64,
        hidden_variance: plan.moments.hidden_variance,
    };
    let mut estimate = match shifts.flatten().filter(|shifts| shifts.compute_work() < host_work) {
        Some(shifts) => {
            log::debug!(
                "the kernels draw shifted normals, with the relative variance {:.3}",
                shifts.relative_variance
            );
            let schedule = RoundSchedule { first_count: 1 << 15, draw_cost: shifts.draw_cost, ..schedule };
            sample_in_rounds(context, settings, schedule, |round, count| {
                shifts.accumulate_weights(context, event, round, count)
            })?
        }
        None => sample_in_rounds(context, settings, schedule, |round, count| {
            drawer.accumulate_weights(round, count)
        })?,
    };
    // Where nothing was reached, the draws are those of the true law, and leave nothing out.
    if let Ok(reading) = estimate.probability.reading
        && plan.log_probability() > f64::NEG_INFINITY
        && plan.log_unreached > reading.log_probability - MIN_UNREACHED_LOG_GAP
    {
        estimate.probability.reading = Err(EstimateError::UnreachedPart);
    }
    log::debug!("the draws ended after {:.3} s", context.elapsed_seconds());
    if estimate.probability.reading.is_ok() && !settings.is_naive {
        summarize_hits(context, event, &tree, &hits, &mut estimate);
    }
    Ok(estimate)
}

struct Drawer<'a> {
    context: &'a ExecutionContext<'a>,
    event: &'a NormalEvent,
    proposal: &'a Proposal,
}

impl<'a> Drawer<'a> {
    /// Maps the standard normal `points` to draws, and calls `visit_hit` with each hit, its parts and its log
    /// weight. Returns the number of draws, which is less than that of the points after a stop.
    fn visit_hits(
        &self,
        points: &mut [f64],
        stream_id: u64,
        mut visit_hit: impl FnMut(&[f64], &[Part<'a>], f64),
    ) -> u64 {
        let NormalEvent { ref graph, dimension, indicator, .. } = *self.event;
        let mut sampler = Sampler::new(create_rng(self.context.seed(), stream_id));
        let (mut evaluator, mut draw_count) = (Evaluator::<LANE_COUNT>::new(graph, &[indicator]), 0);
        let mut lanes: [(Vec<Part>, f64); LANE_COUNT] = Default::default();
        for batch in points.chunks_mut(LANE_COUNT * dimension).take_while(|_| !self.context.is_stopped()) {
            for (point, (parts, log_correction)) in batch.chunks_exact_mut(dimension).zip(&mut lanes) {
                *log_correction = sampler.draw_point(self.proposal, point);
                std::mem::swap(parts, &mut sampler.parts);
                draw_count += 1;
            }
            evaluator.evaluate_points(batch);
            for ((point, (parts, log_correction)), is_hit) in
                batch.chunks_exact(dimension).zip(&lanes).zip(evaluator.get_entry(indicator, 0))
            {
                if is_hit == 1.0 && *log_correction > f64::NEG_INFINITY {
                    visit_hit(
                        point,
                        parts,
                        sampler.compute_log_weight(self.proposal, point, *log_correction),
                    );
                }
            }
        }
        draw_count
    }

    /// Sums the weights of the `count` draws of round `round`. The tasks depend only on the dimension, so the
    /// result does not depend on the threads or the ranks.
    fn accumulate_weights(&self, round: u32, count: u64) -> Result<WeightAccumulator> {
        let (context, dimension) = (self.context, self.event.dimension);
        let blocks = vec![Block { size: 1.0, mean: 0.0, scale: 1.0, offset: 0.0 }; dimension];
        let task_len =
            (ENTRIES_PER_TASK / dimension).clamp(LANE_COUNT, MAX_DRAWS_PER_TASK).next_multiple_of(64) as u64;
        let run_task = |task_index: u64| {
            let range = task_index * task_len..count.min((task_index + 1) * task_len);
            let mut points = context.draw_block_sums(Law::NORMAL, round, &blocks, range)?;
            let mut accumulator = WeightAccumulator::EMPTY;
            let stream_id = streams::FINAL + (u64::from(round) << 40) + task_index;
            let replicate_count =
                self.visit_hits(&mut points, stream_id, |_, _, log_weight| accumulator.push(log_weight));
            context.report_progress(Phase::ImportanceSampling, None);
            Result::Ok(WeightAccumulator { replicate_count, ..accumulator })
        };
        let (task_count, mut total) = (count.div_ceil(task_len), WeightAccumulator::EMPTY);
        for first_task in
            (0..task_count).step_by(TASKS_PER_BATCH as usize).take_while(|_| !context.is_stopped())
        {
            let accumulators = context
                .distribute_tasks((task_count - first_task).min(TASKS_PER_BATCH) as usize, |offsets| {
                    offsets.par_iter().map(|&offset| run_task(first_task + offset as u64)).collect()
                })?;
            total = accumulators.into_iter().fold(total, WeightAccumulator::merge);
        }
        Ok(total)
    }

    /// Returns the hits among about `count` draws that the estimate does not use, and their moments.
    fn collect_hits(&self, count: usize) -> (Vec<Hit<'a>>, Moments) {
        let task_len = DRAWS_PER_SUMMARY_TASK.min(ENTRIES_PER_TASK * 64 / self.event.dimension);
        let run_task = |task_index: usize| {
            let (stream_id, mut hits) = (streams::SUMMARY + 2 * task_index as u64, Vec::new());
            let mut points = sample_standard_normals(
                &mut create_rng(self.context.seed(), stream_id),
                task_len * self.event.dimension,
            );
            self.visit_hits(&mut points, stream_id + 1, |point, parts, log_weight| {
                hits.push(Hit { point: point.to_vec(), parts: parts.to_vec(), log_weight })
            });
            hits
        };
        let task_count = count.div_ceil(DRAWS_PER_SUMMARY_TASK);
        let (hits, mut accumulator): (Vec<Hit>, _) =
            ((0..task_count).into_par_iter().flat_map_iter(run_task).collect(), WeightAccumulator::EMPTY);
        hits.iter().for_each(|hit| accumulator.push(hit.log_weight));
        (
            hits,
            Moments::from_accumulator(&WeightAccumulator {
                replicate_count: (task_count * task_len) as u64,
                ..accumulator
            }),
        )
    }
}
