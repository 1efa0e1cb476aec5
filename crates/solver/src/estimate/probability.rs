//! Estimates the probability of a problem's set, by the method that suits its law.
//!
//! Random inputs and the normal law go to [`normal_space`](super::normal_space). Any other law is tilted to
//! the dominating points of the event's branches, and sampled in the kernels. Where those are too many, a
//! Poisson or gamma law is mapped to normal space.

use baresim_core::linalg::add_scaled;
use baresim_core::{Error, Phase, Result};
use baresim_engine::ExecutionContext;
use baresim_engine::law::Law;
use baresim_model::problem::{Domain, Problem};

use super::dominating_points::{Branches, minimize_rate};
use super::event_estimate::{MAX_DESIGN_POINT_COUNT, get_backend, normalize_shares};
use super::normal_space::estimate_normal_event;
use super::rounds::{RoundSchedule, sample_in_rounds};
use super::standardization::{standardize_inputs, standardize_scheme};
use super::{DesignPoint, EstimateError, EventEstimate, Probability, Scheme, Settings, Simulation};

const FIRST_ROUND_COUNT: u64 = 1 << 16;
/// A mixture of tilts is abandoned for normal space if a first round has a smaller effective size.
const MIN_TRIAL_EFFECTIVE_SIZE: f64 = 30.0;
/// The largest n times the rate for which a nonlinear event goes to normal space: the quantile tables end there.
const MAX_STANDARDIZED_EXPONENT: f64 = 70.0;
/// The operations of one block's draw in the kernels, in the units of a host operation.
const BLOCK_COST: usize = 12;
const KERNEL_SPEEDUP: usize = 4;
const PLOTTED_DRAW_COUNT: usize = 500;

/// Estimates the probability of the event of `problem` if it has random inputs, and otherwise the probability
/// that the random vector V_n of its objective lies in its set.
pub fn estimate_probability(
    context: &ExecutionContext,
    problem: &impl AsRef<Problem>,
    settings: &Settings,
) -> Result<EventEstimate> {
    let (problem, start_seconds) = (problem.as_ref(), context.elapsed_seconds());
    settings.validate()?;
    let estimate = match (standardize_inputs(problem), settings.n) {
        (Some(event), None) => estimate_normal_event(context, &event, settings, 1.0)?,
        (None, Some(n)) => estimate_hit_probability(context, problem, &Scheme::of(problem)?, settings, n)?,
        (Some(_), Some(n)) => {
            return Err(Error::Input(format!(
                "an event of `[random]` inputs has no size `n`, but it is set to {n}; leave out `--n`"
            )));
        }
        (None, None) => return Err(Error::Input(
            "the problem has no `[random]` inputs, so it needs the size n of its objective's law: give `--n`"
                .into(),
        )),
    };
    if let (Some(std_error), false) = (estimate.std_error(), estimate.is_converged || context.is_stopped()) {
        context.add_warning(format!("the work limit was reached at a standard error of {std_error:.4}; set `--replicates` to draw more"));
    }
    Ok(EventEstimate {
        backend: get_backend(context),
        seconds: context.elapsed_seconds() - start_seconds,
        notices: context.notices(),
        ..estimate
    })
}

/// Draws from the law of the objective, tilted to each of the rate's local minimizers.
///
/// It is refused unless the objective is a divergence with a law.
pub fn build_tilted_simulation<'a>(
    execution: &ExecutionContext,
    problem: &'a Problem,
) -> Result<Simulation<'a>> {
    let scheme = Scheme::of(problem)?;
    let points = minimize_rate(execution, problem, &scheme, &problem.graph, &problem.constraints)?;
    let simulation = Simulation::new(problem, scheme)?;
    Ok(points
        .iter()
        .try_fold(simulation, |simulation, point| simulation.tilted_to(point))?
        .with_estimator(estimate_for_simulation))
}

fn estimate_for_simulation(
    simulation: &Simulation,
    context: &ExecutionContext,
    n: f64,
) -> Result<Probability> {
    let settings = Settings::default().replicates(simulation.replicate_count);
    Ok(estimate_hit_probability(context, simulation.problem, &simulation.scheme, &settings, n)?.probability)
}

fn estimate_hit_probability(
    context: &ExecutionContext,
    problem: &Problem,
    scheme: &Scheme,
    settings: &Settings,
    n: f64,
) -> Result<EventEstimate> {
    let untilted = Simulation::new(problem, scheme.clone())?;
    untilted.validate_size(n)?;
    if settings.is_naive {
        return sample_tilted(context, &untilted, settings, n);
    }
    context.report_progress(Phase::Pilot, None);
    let estimate_standardized = || {
        standardize_scheme(problem, scheme, n)
            .map(|event| estimate_normal_event(context, &event, settings, n))
    };
    if scheme.law == Law::NORMAL
        && problem.domain != Domain::Simplex
        && let Some(estimate) = estimate_standardized()
    {
        return estimate;
    }
    let branches = Branches::from_problem(problem);
    let is_polyhedral = branches.as_ref().is_some_and(Branches::is_polyhedral);
    if !is_polyhedral && let Some(event) = standardize_scheme(problem, scheme, n) {
        let estimate =
            estimate_normal_event(context, &event, &settings.replicates(FIRST_ROUND_COUNT / 16), n)?;
        if estimate.log_probability().is_some_and(|x| x > -MAX_STANDARDIZED_EXPONENT)
            && estimate.effective_samples > 10.0 * MIN_TRIAL_EFFECTIVE_SIZE
        {
            return estimate_normal_event(context, &event, settings, n);
        }
    }
    let points =
        branches.map(|branches| branches.find_points(context, problem, scheme, n)).transpose()?.flatten();
    let Some(points) = points else {
        // The true law needs no cover, and gives an estimate if the event is not rare.
        let mut estimate =
            estimate_standardized().unwrap_or_else(|| sample_tilted(context, &untilted, settings, n))?;
        estimate.probability.reading = estimate.probability.reading.map_err(|reason| {
            if reason == EstimateError::Stopped { reason } else { EstimateError::TooManyModes }
        });
        return Ok(estimate);
    };
    let simulation = points.iter().try_fold(untilted, |simulation, point| simulation.tilted_to(point))?;
    if !points.is_empty()
        && sample_tilted(context, &simulation, &settings.replicates(FIRST_ROUND_COUNT), n)?.effective_samples
            < MIN_TRIAL_EFFECTIVE_SIZE
        && n * scheme.compute_rate_of_sums(&simulation.compute_tilt_means()[0])
            < MAX_STANDARDIZED_EXPONENT * (problem.size() as f64).sqrt()
        && let Some(estimate) =
            estimate_standardized().transpose()?.filter(|estimate| estimate.reading.is_ok())
    {
        return Ok(estimate);
    }
    let mut estimate = sample_tilted(context, &simulation, settings, n)?;
    if estimate.reading.is_ok() && !context.is_stopped() {
        summarize_tilts(context, &simulation, n, &mut estimate)?;
    }
    Ok(estimate)
}

/// Samples the mixture of the tilts of `simulation` in the kernels.
pub(super) fn sample_tilted(
    context: &ExecutionContext,
    simulation: &Simulation,
    settings: &Settings,
    n: f64,
) -> Result<EventEstimate> {
    let (problem, tilt_count) = (simulation.problem, simulation.tilt_centers.len());
    let predicates = Vec::from_iter(problem.constraints.iter().map(|constraint| constraint.exact_predicate));
    let cost = problem.size() * BLOCK_COST
        + (problem.size() * tilt_count + problem.graph.estimate_cost(&predicates)) / KERNEL_SPEEDUP;
    let schedule =
        RoundSchedule { n, first_count: FIRST_ROUND_COUNT, draw_cost: cost as f64, hidden_variance: 0.0 };
    sample_in_rounds(context, settings, schedule, |round, count| {
        let accumulators = simulation.clone().replicates(count).accumulate_weights(context, n, round)?;
        Ok(accumulators
            .into_iter()
            .map(|pair| pair.1)
            .fold(Default::default(), baresim_engine::WeightAccumulator::merge))
    })
}

/// Adds the design points, the importances and the plotted hits of a mixture of tilts to `estimate`.
fn summarize_tilts(
    context: &ExecutionContext,
    simulation: &Simulation,
    n: f64,
    estimate: &mut EventEstimate,
) -> Result<()> {
    let (scheme, simulation) = (&simulation.scheme, simulation.clone().replicates(FIRST_ROUND_COUNT));
    let tilts = simulation.accumulate_weights(context, n, u32::MAX)?;
    let max_log_scale = tilts.iter().map(|tilt| tilt.1.log_scale).fold(f64::MIN, f64::max);
    let mut shares =
        Vec::from_iter(tilts.iter().map(|tilt| tilt.1.weight_sum * (tilt.1.log_scale - max_log_scale).exp()));
    normalize_shares(&mut shares);
    estimate.importance = vec![0.0; scheme.mean.len()];
    for ((sums, _), share) in tilts.into_iter().zip(shares) {
        // The term of a block in the rate is half its squared normal score.
        let mut terms = Vec::from_iter(scheme.list_rate_terms(&sums).map(|term| term.max(0.0)));
        let reliability_index = (2.0 * n * terms.iter().sum::<f64>()).sqrt();
        normalize_shares(&mut terms);
        add_scaled(&mut estimate.importance, share, &terms);
        estimate.design_points.push(DesignPoint {
            share,
            reliability_index,
            point: simulation.map_sums_to_domain(sums),
        });
    }
    normalize_shares(&mut estimate.importance);
    estimate.design_points.sort_by(|a, b| b.share.total_cmp(&a.share));
    estimate.design_points.truncate(MAX_DESIGN_POINT_COUNT);
    estimate.hits = simulation.replicates(PLOTTED_DRAW_COUNT as u64).sample_hits(context, n)?;
    Ok(())
}
