//! A simulation estimate of the minimum at a solution: a local verification that costs a few hundred samples.
//!
//! It uses the Varadhan estimator with a normal distribution, conditioned on the equalities. For a
//! divergence, the variances are those of the divergence's distribution, so the mean weight equals the hit
//! probability up to a factor 1 + O(1/n). Each sample is evaluated in f64 with the problem's original
//! objective and constraints. The solver supplies only the point: if that is not a minimizer, the variance of
//! the weights stays large at every n, and there is no estimate.

mod proposal;
mod retraction;
mod work_budget;

use baresim_core::random::create_rng;
use baresim_engine::{ExecutionContext, WeightAccumulator};
use baresim_model::problem::{Domain, Problem};

use self::proposal::Proposal;
use self::retraction::Retraction;
use self::work_budget::WorkBudget;
use super::active_set::{ActiveSetDetector, ScaledCoordinates};
use super::divergence_terms::DivergenceTerms;
use super::event::Event;
use super::extrapolation::SIZE_RATIO;
use super::results::Extrapolation;
use super::{Argmin, Estimate, EstimateError, LogProbabilityEstimate, Random, Settings};

/// `BATCH_COUNT` batches of `BATCH_SIZE` samples at each size give an effective sample size of at least 100.
/// A size can be rejected after any batch.
const BATCH_COUNT: usize = 5;
const BATCH_SIZE: usize = 32;
/// The product of n and the minimum at the initial size. Smaller values leave a bias.
const INITIAL_EXPONENT: f64 = 400.0;
/// Upper bounds on `scaled_n`: at the initial size, and at any size. Above `MAX_SCALED_N`, samples would lie
/// within the feasibility tolerance of the active constraints.
const MAX_INITIAL_SCALED_N: f64 = 4e6;
const MAX_SCALED_N: f64 = 2e9;
/// A size is accepted if the variance of the log weights, and the number of samples that violate an inactive
/// constraint, do not exceed these limits.
const MAX_LOG_WEIGHT_VARIANCE: f64 = 0.1;
const MAX_INFEASIBLE_COUNT: usize = 1;
/// The relative precision to which the constraints, and therefore the minimum, are defined.
const RELATIVE_RESOLUTION: f64 = 1e-9;
const RNG_STREAM_ID: u64 = 0x6573_7469_6d61_7465;
/// A magnitude below this fraction of the typical one is treated as 0 and is not used as a scale.
const RELATIVE_ZERO_TOLERANCE: f64 = 1e-12;

/// Estimates the optimum from samples around `point`. Returns `None` if the estimate is unreliable or exceeds
/// the work budget.
pub(crate) fn estimate_local_minimum(
    run: &ExecutionContext,
    problem: &Problem,
    point: &[f64],
) -> Option<Estimate> {
    let plan =
        SamplingPlan { budget: WorkBudget::new(run, point.len()), batch_count: BATCH_COUNT, initial_n: None };
    extrapolate_around(run, problem, point, plan)?.estimate.ok()
}

/// As `estimate_local_minimum`, with the number of samples that `settings` ask for and no work budget.
pub(super) fn sample_local_minimum(
    run: &ExecutionContext,
    problem: &Problem,
    point: &[f64],
    settings: &Settings,
) -> Extrapolation {
    let default_count = (MAX_LOG_WEIGHT_VARIANCE / settings.precision.powi(2)) as u64;
    let batch_count =
        (settings.replicate_count.unwrap_or(default_count) as usize).div_ceil(BATCH_SIZE).max(BATCH_COUNT);
    extrapolate_around(
        run,
        problem,
        point,
        SamplingPlan { budget: WorkBudget::UNLIMITED, batch_count, initial_n: settings.n },
    )
    .unwrap_or(Extrapolation::from_reason(EstimateError::UnevenWeights))
}

#[derive(Clone, Copy)]
struct SamplingPlan {
    budget: WorkBudget,
    /// The number of batches at each size.
    batch_count: usize,
    initial_n: Option<f64>,
}

fn extrapolate_around(
    run: &ExecutionContext,
    problem: &Problem,
    point: &[f64],
    plan: SamplingPlan,
) -> Option<Extrapolation> {
    let budget = plan.budget;
    let mut roots: Vec<_> = problem.constraints.iter().map(|constraint| constraint.predicate).collect();
    roots.push(problem.objective);
    let is_within_budget = |active_set: usize| {
        let point_count = 3 * BATCH_COUNT * BATCH_SIZE + 2 * point.len();
        budget.has_remaining(
            point_count as f64
                * WorkBudget::estimate_sample_work(&problem.graph, &roots, point.len(), active_set),
        )
    };
    (run.stop_reason().is_none() && is_within_budget(0)).then_some(())?;
    let mut event = Event::from_closure(problem);
    if problem.domain == Domain::Simplex {
        event.add_unit_sum_constraint();
    }
    let (coordinates, objective_scaling) = compute_scaling(problem, &event, point);
    let mut rng = create_rng(run.seed(), RNG_STREAM_ID);
    let mut detector = ActiveSetDetector::new(event, &coordinates, &mut rng);
    is_within_budget(detector.active_count().min(point.len())).then_some(())?;
    let active_set = detector.extract_independent_constraints(&coordinates);
    let mut retraction =
        Retraction::new(&detector.event, (&coordinates, objective_scaling), active_set, budget);
    let proposal = Proposal::fit(&mut retraction, &mut rng)?;
    retraction.best_sample = None;
    let (estimate, readings) = extrapolate_minimum(run, &mut retraction, &proposal, plan, &mut rng)?;
    let best_hit = retraction.best_sample.map(|(_, point)| Argmin::from_point(problem, point));
    Some(Extrapolation { estimate: Ok(estimate.into_original_sense(problem)), readings, best_hit })
}

/// Increases `scaled_n` until three consecutive sizes are accepted, and extrapolates from them.
fn extrapolate_minimum(
    run: &ExecutionContext,
    retraction: &mut Retraction,
    proposal: &Proposal,
    plan: SamplingPlan,
    rng: &mut Random,
) -> Option<(Estimate, Vec<LogProbabilityEstimate>)> {
    let ObjectiveScaling { value, scale } = retraction.objective_scaling;
    let mut scaled_n = plan
        .initial_n
        .map_or((INITIAL_EXPONENT * scale / value.abs()).min(MAX_INITIAL_SCALED_N), |n| n * scale);
    let mut estimates = Vec::new();
    while estimates.len() < 3 {
        if scaled_n > MAX_SCALED_N || run.stop_reason().is_some() {
            return None;
        }
        match estimate_log_probability(run, retraction, proposal, (scaled_n, plan.batch_count), rng)? {
            Some(log_probability) => estimates.push(log_probability),
            None => estimates.clear(),
        }
        scaled_n *= if estimates.is_empty() { SIZE_RATIO * SIZE_RATIO } else { SIZE_RATIO };
    }
    let estimate = Estimate::from_readings(*estimates.first_chunk()?)?;
    let std_error = estimate.std_error.hypot(RELATIVE_RESOLUTION * value.abs().max(scale));
    Some((Estimate { std_error, ..estimate }, estimates))
}

/// Returns the estimate at `scaled_n`, `Some(None)` if that size is rejected, or `None` once the budget is
/// exhausted.
fn estimate_log_probability(
    run: &ExecutionContext,
    retraction: &mut Retraction,
    proposal: &Proposal,
    (scaled_n, batch_count): (f64, usize),
    rng: &mut Random,
) -> Option<Option<LogProbabilityEstimate>> {
    let (mut accumulator, mut infeasible_count, mut displacements) =
        (WeightAccumulator::EMPTY, 0, Vec::new());
    let mut variance = 0.0;
    for batch_index in 0..batch_count {
        run.stop_reason().is_none().then_some(())?;
        displacements.clear();
        let samples: [_; BATCH_SIZE] = std::array::from_fn(|_| {
            proposal.sample_displacement(retraction, scaled_n, rng, &mut displacements)
        });
        for ((crosses_boundary, negative_log_density), increase) in
            samples.into_iter().zip(retraction.evaluate_increases(&displacements)?)
        {
            accumulator.push(negative_log_density - scaled_n * increase);
            infeasible_count += usize::from(!crosses_boundary && increase == f64::INFINITY);
        }
        run.add_replicates(BATCH_SIZE as u64);
        variance = accumulator.hit_count as f64 * accumulator.squared_weight_sum
            / (accumulator.weight_sum * accumulator.weight_sum)
            - 1.0;
        if variance.is_nan()
            || variance > MAX_LOG_WEIGHT_VARIANCE
            || infeasible_count > MAX_INFEASIBLE_COUNT * (1 + batch_index / BATCH_COUNT)
        {
            return Some(None);
        }
    }
    let n = scaled_n / retraction.objective_scaling.scale;
    accumulator.log_scale +=
        proposal.compute_log_normalizer(scaled_n) - n * retraction.objective_scaling.value;
    // The O(1/n) term, which extrapolation does not cancel, is about as large as `variance`.
    Some(Some(LogProbabilityEstimate::from_accumulator(&accumulator, n).with_added_error(variance)))
}

/// The cost `value` at the point, and the `scale` in which the cost increases by about |u|²/2 over a
/// displacement u in scaled coordinates. `scaled_n` is n times `scale`.
#[derive(Clone, Copy)]
pub(super) struct ObjectiveScaling {
    pub(super) value: f64,
    pub(super) scale: f64,
}

/// For a divergence, the variable scales come from the variances of its distribution. For any other
/// objective, they are the magnitudes of the coordinates of `point`.
pub(super) fn compute_scaling(
    problem: &Problem,
    event: &Event,
    point: &[f64],
) -> (ScaledCoordinates, ObjectiveScaling) {
    let value = event.evaluate_cost(point);
    let positive_or_default = |x: f64, default: f64| {
        if x.is_finite() && x > RELATIVE_ZERO_TOLERANCE * default { x } else { default }
    };
    let mean_magnitude =
        positive_or_default(point.iter().map(|x| x.abs()).sum::<f64>() / point.len() as f64, 1.0);
    let (scales, objective_scale): (Vec<f64>, f64) = match DivergenceTerms::from_problem(problem) {
        Some(DivergenceTerms { generator, scale, reference, .. }) => {
            let mass: f64 = reference.iter().sum();
            let variable_scale =
                |(q, p): (&f64, &f64)| (mass * p * generator.compute_tilted_variance(q / p)).sqrt();
            (point.iter().zip(reference).map(variable_scale).collect(), scale * mass)
        }
        None => (point.iter().map(|x| x.abs()).collect(), positive_or_default(value.abs(), 1.0)),
    };
    let scales = scales
        .into_iter()
        .map(|variable_scale| positive_or_default(variable_scale, mean_magnitude))
        .collect();
    (ScaledCoordinates { center: point.to_vec(), scales }, ObjectiveScaling { value, scale: objective_scale })
}
