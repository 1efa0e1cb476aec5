//! Draws in growing rounds until the standard error reaches the requested precision.

use baresim_core::{Phase, Result};
use baresim_engine::{ExecutionContext, WeightAccumulator};

use super::{EstimateError, EventEstimate, Probability, Settings};

/// The number of operations after which sampling stops short of the default precision: some ten seconds of
/// one core. It grows as the inverse square of a finer precision.
const MAX_WORK: f64 = 3e10;
/// Draws that give no estimate stop after this fraction of `MAX_WORK`.
const UNPRODUCTIVE_WORK_FRACTION: f64 = 0.1;
/// Draws with this effective size will give an estimate within `MAX_WORK`.
const MIN_PROMISING_EFFECTIVE_SIZE: f64 = 20.0;
/// A round has at most this many times the draws of all earlier rounds.
const MAX_GROWTH: f64 = 3.0;
/// Sampling continues to this effective size at any precision, so that the variance is well estimated.
const MIN_FINAL_EFFECTIVE_SIZE: f64 = 1000.0;

pub(super) struct RoundSchedule {
    pub(super) n: f64,
    pub(super) first_count: u64,
    /// The number of operations in one draw.
    pub(super) draw_cost: f64,
    /// A relative variance of the weights that the draws may not show, which the standard error includes.
    pub(super) hidden_variance: f64,
}

/// `draw_round` returns the weights of a round, given its index and its number of draws.
pub(super) fn sample_in_rounds(
    context: &ExecutionContext,
    settings: &Settings,
    schedule: RoundSchedule,
    mut draw_round: impl FnMut(u32, u64) -> Result<WeightAccumulator>,
) -> Result<EventEstimate> {
    let mut estimate = EventEstimate::from_reason(context, EstimateError::NoHits);
    let base_count = MAX_WORK * settings.work_factor * context.effort() / schedule.draw_cost;
    let max_count = base_count * (Settings::DEFAULT_PRECISION / settings.precision).powi(2).max(1.0);
    let (mut total, mut count) =
        (WeightAccumulator::EMPTY, schedule.first_count.min(settings.replicate_count.unwrap_or(u64::MAX)));
    for round in 0.. {
        context.report_progress(Phase::ImportanceSampling, None);
        total = total.merge(draw_round(round, count)?);
        let drawn_count = total.replicate_count as f64;
        estimate.probability = Probability::new(&total, schedule.n);
        if let Ok(reading) = &mut estimate.probability.reading {
            // Even if all the weights are equal, the next one may differ: that adds 1/N.
            *reading = reading
                .with_added_error((schedule.hidden_variance / drawn_count).sqrt().hypot(1.0 / drawn_count));
            reading.log_probability = reading.log_probability.min(0.0);
            estimate.history.push((total.replicate_count, *reading));
        }
        let (needed_factor, count_limit) = match estimate.probability.reading {
            Ok(reading) => (
                (reading.std_error / settings.precision)
                    .powi(2)
                    .max(MIN_FINAL_EFFECTIVE_SIZE / reading.effective_samples),
                max_count,
            ),
            Err(EstimateError::FewEffectiveSamples(MIN_PROMISING_EFFECTIVE_SIZE..)) => {
                (f64::INFINITY, base_count)
            }
            Err(_) => (f64::INFINITY, UNPRODUCTIVE_WORK_FRACTION * base_count),
        };
        estimate.is_converged = match settings.replicate_count {
            Some(replicate_count) => total.replicate_count >= replicate_count,
            None => needed_factor <= 1.0 && round > 0,
        };
        if estimate.is_converged
            || context.is_stopped()
            || settings.replicate_count.is_none() && drawn_count >= count_limit
        {
            break;
        }
        count = match settings.replicate_count {
            Some(replicate_count) => {
                (replicate_count - total.replicate_count).min((MAX_GROWTH * drawn_count) as u64)
            }
            None => (drawn_count * (1.05 * needed_factor - 1.0).clamp(0.1, MAX_GROWTH))
                .min(count_limit - drawn_count) as u64,
        };
        count = if settings.replicate_count.is_some() { count } else { count.max(schedule.first_count) };
    }
    if context.is_stopped() && estimate.probability.reading.is_err() {
        estimate.probability.reading = Err(EstimateError::Stopped);
    }
    Ok(estimate)
}
