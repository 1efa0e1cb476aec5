//! The minimum as bare simulation gives it: −(1/n) log Π at growing sizes n, with the bias removed.

use baresim_core::{Error, Result};
use baresim_engine::{Backend, ExecutionContext};
use baresim_model::expr::{Binary, NodeId, Op, Unary};
use baresim_model::problem::{NamedVariable, Problem};

use super::dominating_points::Branches;
use super::event_estimate::get_backend;
use super::extrapolation::SIZE_RATIO;
use super::local::sample_local_minimum;
use super::probability::sample_tilted;
use super::results::Extrapolation;
use super::varadhan_event::extrapolate_event;
use super::{
    Argmin, Estimate, EstimateError, EstimateResult, LogProbabilityEstimate, Scheme, Settings, Simulation,
};
use crate::solve::find_local_minima;

/// n times the rate at the first size. Smaller values leave a bias.
const INITIAL_EXPONENT: f64 = 200.0;
/// The mean size of a block at the first size, if the rate is 0.
const INTERIOR_BLOCK_SIZE: f64 = 1e4;
const MAX_READING_COUNT: usize = 6;
/// No larger size is drawn once the relative standard error of the rate is below this.
const SUFFICIENT_RELATIVE_ERROR: f64 = 2e-4;
/// With a larger relative standard error, the Varadhan route competes with the hit probabilities.
const MAX_RELATIVE_ERROR: f64 = 1e-3;
/// The work limit of one reading, relative to that of one probability.
const READING_WORK_FACTOR: f64 = 0.05;
const ARGMIN_REPLICATE_COUNT: u64 = 200_000;

/// What the readings of a [`MinimumEstimate`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Route {
    /// The hit probabilities of the objective's own random vector V_n.
    HitProbability,
    /// The mean of exp(n(D − Φ)) over the hits, which serves any objective Φ.
    Varadhan,
}

/// The result of `Problem::estimate`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MinimumEstimate {
    /// The optimum with its standard error, or the reason why there is none.
    pub estimate: EstimateResult,
    /// What `readings` are.
    pub route: Route,
    /// The readings, in ascending order of n. The last three give `estimate`.
    pub readings: Vec<LogProbabilityEstimate>,
    /// The rate of the hit probability, where it only bounds the minimum from below: on the simplex, outside
    /// the power family.
    pub lower_bound: Option<Estimate>,
    /// The hit with the best objective value.
    pub best_hit: Option<Argmin>,
    /// The number of draws.
    pub replicate_count: u64,
    /// [`Backend::Gpu`] if a device executed any sampling pass, and otherwise [`Backend::Cpu`].
    pub backend: Backend,
    /// The seed of the run.
    pub seed: u64,
    /// The wall-clock time.
    pub seconds: f64,
    /// Warnings, such as a fallback from the GPU to the CPU.
    pub notices: Vec<String>,
}

/// Estimates the optimum of `problem` by simulation. The solver supplies only the points to tilt to.
pub fn estimate_minimum(
    context: &ExecutionContext,
    problem: &impl AsRef<Problem>,
    settings: &Settings,
) -> Result<MinimumEstimate> {
    let (problem, start_seconds) = (problem.as_ref(), context.elapsed_seconds());
    settings.validate()?;
    require_interior(problem)?;
    let minimizer = find_local_minima(context, problem)?.into_iter().next();
    let first_replicate = context.replicate_count();
    let (mut route, mut lower_bound) = (Route::Varadhan, None);
    let minimizer_for_varadhan = minimizer.as_ref().filter(|_| !settings.is_naive);
    let mut outcome = match minimizer_for_varadhan {
        Some(minimizer) => sample_local_minimum(context, problem, minimizer, settings),
        None => Extrapolation::from_reason(EstimateError::NoHits),
    };
    if let (Some(minimizer), Ok(scheme)) = (&minimizer, Scheme::of(problem)) {
        let rate = extrapolate_rate(
            context,
            problem,
            &scheme,
            minimizer,
            settings,
            outcome.is_precise(MAX_RELATIVE_ERROR),
        )?;
        match scheme.build_rate_to_objective_map(problem) {
            Ok(to_objective) => {
                let estimate = rate
                    .estimate
                    .and_then(|rate| rate.map_value(to_objective).ok_or(EstimateError::RateOutOfRange));
                let direct = Extrapolation { estimate, ..rate };
                if direct.is_precise(MAX_RELATIVE_ERROR) || direct.get_std_error() <= outcome.get_std_error()
                {
                    (route, outcome) = (Route::HitProbability, direct);
                }
            }
            Err(error) => {
                log::debug!("{error}");
                lower_bound = rate.estimate.ok().filter(|_| scheme.has_lower_rate(problem));
            }
        }
    }
    if let Some(minimizer) = minimizer_for_varadhan.filter(|_| !outcome.is_precise(MAX_RELATIVE_ERROR)) {
        let general = extrapolate_event(
            context,
            problem,
            minimizer,
            &Settings { work_factor: READING_WORK_FACTOR, ..*settings },
        )?;
        if general.get_std_error() < outcome.get_std_error() {
            (route, outcome) = (Route::Varadhan, general);
        }
    }
    Ok(MinimumEstimate {
        estimate: outcome
            .estimate
            .map_err(|reason| if context.is_stopped() { EstimateError::Stopped } else { reason }),
        route,
        readings: outcome.readings,
        lower_bound,
        best_hit: outcome.best_hit,
        replicate_count: context.replicate_count() - first_replicate,
        backend: get_backend(context),
        seed: context.seed(),
        seconds: context.elapsed_seconds() - start_seconds,
        notices: context.notices(),
    })
}

/// Returns an error if `problem` has no objective, or if an equality leaves its set no interior.
fn require_interior(problem: &Problem) -> Result<()> {
    const ADVICE: &str = "so the set has no interior and no draw can hit it";
    if problem.has_random_inputs() {
        return Err(Error::Input(
            "an event of `[random]` inputs has no minimum; use `baresim probability`".into(),
        ));
    }
    if let Some(NamedVariable { name, .. }) =
        problem.variable_table.iter().find(|variable| variable.is_integer())
    {
        return Err(Error::Input(format!("`{name}` is an integer variable, {ADVICE}; use `baresim solve`")));
    }
    let graph = &problem.graph;
    let is_step = |node: NodeId| {
        matches!(
            graph.op(node),
            Op::Unary(Unary::Floor, _)
                | Op::Quantile { .. }
                | Op::Binary(Binary::Less | Binary::LessEqual, ..)
        )
    };
    let is_continuous = |side: NodeId| {
        graph.constant_values(side).is_none() && !graph.find_reachable_nodes(&[side]).into_iter().any(is_step)
    };
    let is_equality = |node: &NodeId| matches!(*graph.op(*node), Op::Binary(Binary::Equal, a, b) if is_continuous(a) || is_continuous(b));
    match problem
        .constraints
        .iter()
        .find(|constraint| graph.find_conjuncts(constraint.predicate).iter().any(is_equality))
    {
        Some(constraint) => Err(Error::Input(format!(
            "the constraint `{}` is an equality, {ADVICE}; widen it, as in `abs(a - b) <= 0.01`, or use `baresim solve`",
            constraint.text
        ))),
        None => Ok(()),
    }
}

/// Estimates the limit of −(1/n) log Π under `scheme`, from growing sizes. If `has_fallback`, it gives up
/// where the draws are inefficient.
fn extrapolate_rate(
    context: &ExecutionContext,
    problem: &Problem,
    scheme: &Scheme,
    minimizer: &[f64],
    settings: &Settings,
    has_fallback: bool,
) -> Result<Extrapolation> {
    let untilted = Simulation::new(problem, scheme.clone())?;
    let (mass, rate) = (
        scheme.scale * scheme.total_mass(),
        scheme.compute_rate_of_sums(&untilted.clone().tilted_to(minimizer)?.compute_tilt_means()[0]),
    );
    let is_interior = rate < 1e-12 * mass;
    let default_n = if is_interior {
        INTERIOR_BLOCK_SIZE * problem.size() as f64 / mass
    } else {
        INITIAL_EXPONENT / rate
    };
    // Two significant digits are easier to read, and keep the block sizes of a binomial law whole more often.
    let mut n = settings.n.unwrap_or_else(|| format!("{default_n:.1e}").parse().unwrap_or(default_n));
    if !(n > 0.0 && n.is_finite()) {
        return Ok(Extrapolation::from_reason(EstimateError::NoHits));
    }
    let points = match Branches::from_problem(problem) {
        _ if settings.is_naive => Some(Vec::new()),
        branches => {
            branches.map(|branches| branches.find_points(context, problem, scheme, n)).transpose()?.flatten()
        }
    };
    let Some(points) = points else { return Ok(Extrapolation::from_reason(EstimateError::TooManyModes)) };
    let simulation = points.iter().try_fold(untilted, |simulation, point| simulation.tilted_to(point))?;
    let (mut outcome, settings) = (
        Extrapolation::from_reason(EstimateError::NoHits),
        Settings {
            work_factor: if has_fallback { READING_WORK_FACTOR } else { 4.0 * READING_WORK_FACTOR },
            ..*settings
        },
    );
    if has_fallback && simulation.validate_size(n).is_ok() && !simulation.is_efficient(context, n)? {
        log::debug!("the tilted draws are too inefficient for a sequence of sizes");
        return Ok(outcome);
    }
    let mut corrected_readings = Vec::new();
    while outcome.readings.len() < MAX_READING_COUNT
        && !outcome.is_precise(SUFFICIENT_RELATIVE_ERROR)
        && !context.is_stopped()
    {
        let reading = match simulation.validate_size(n) {
            Ok(()) => sample_tilted(context, &simulation, &settings, n)?.probability.reading,
            Err(error) if settings.n.is_some() => return Err(error),
            Err(_) => break,
        };
        let Ok(reading) =
            reading.inspect_err(|&reason| outcome.estimate = outcome.estimate.clone().or(Err(reason)))
        else {
            break;
        };
        outcome.readings.push(reading);
        corrected_readings.push(reading.with_added_error(simulation.estimate_lattice_error(n)?));
        outcome.estimate = Estimate::from_sequence(&corrected_readings).ok_or(EstimateError::NoHits);
        n *= SIZE_RATIO;
    }
    if let Some(last_reading) = outcome.readings.last() {
        outcome.best_hit = simulation.replicates(ARGMIN_REPLICATE_COUNT).argmin(context, last_reading.n)?;
    }
    Ok(outcome)
}
