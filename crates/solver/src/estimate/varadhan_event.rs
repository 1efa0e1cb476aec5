//! The Varadhan route as the probability of an event, for a minimum that is flat, or has hidden kinks.
//!
//! For a normal vector q about the minimizer and an exponential variable E, the mean of exp(−n(Φ(q) − c))
//! over Ω is the probability that q ∈ Ω and E ≥ n(Φ(q) − c), where c is below the minimum.

use baresim_core::Result;
use baresim_engine::ExecutionContext;
use baresim_model::expr::{Binary, Op, Reduction, SpecialFunction, Unary};
use baresim_model::problem::{Domain, Problem};

use super::event::Event;
use super::extrapolation::SIZE_RATIO;
use super::local::compute_scaling;
use super::normal_space::{NormalEvent, estimate_normal_event};
use super::results::Extrapolation;
use super::{Argmin, Estimate, EstimateError, LogProbabilityEstimate, Settings};

/// n times the magnitude of the minimum at the first size.
const INITIAL_EXPONENT: f64 = 1000.0;
/// The standard deviation of q, relative to the scale of each coordinate.
const RELATIVE_STD_DEV: f64 = 0.01;
/// n times the distance of c below the solver's minimum.
const EXPONENT_MARGIN: f64 = 0.5;
/// The error of a reading is divided by n, so a finer precision than this would be wasted.
const MIN_STD_ERROR: f64 = 0.03;
const MAX_DIMENSION: usize = 128;
const READING_COUNT: i32 = 4;

pub(super) fn extrapolate_event(
    context: &ExecutionContext,
    problem: &Problem,
    minimizer: &[f64],
    settings: &Settings,
) -> Result<Extrapolation> {
    let mut outcome = Extrapolation::from_reason(EstimateError::UnevenWeights);
    if minimizer.len() > MAX_DIMENSION {
        return Ok(outcome);
    }
    let event = Event::from_closure(problem);
    let (coordinates, objective) = compute_scaling(problem, &event, minimizer);
    let first_n = settings.n.unwrap_or(INITIAL_EXPONENT / objective.value.abs().max(1e-3 * objective.scale));
    for n in (0..READING_COUNT).map(|index| first_n * SIZE_RATIO.powi(index)) {
        let level = objective.value - EXPONENT_MARGIN / n;
        let normal_event =
            build_normal_event(event.clone(), problem.domain, (minimizer, &coordinates.scales), n, level);
        let estimate = estimate_normal_event(
            context,
            &normal_event,
            &settings.precision(settings.precision.max(MIN_STD_ERROR)),
            n,
        )?;
        let Ok(reading) = estimate.reading else { return Ok(outcome) };
        outcome
            .readings
            .push(LogProbabilityEstimate { log_probability: reading.log_probability - n * level, ..reading });
        let hits =
            estimate.hits.into_iter().map(|hit| Argmin::from_point(problem, hit[..minimizer.len()].to_vec()));
        outcome.best_hit =
            hits.min_by(|a, b| problem.restore_sense(a.value).total_cmp(&problem.restore_sense(b.value)));
    }
    let estimate =
        Estimate::from_sequence(&outcome.readings).map(|estimate| estimate.into_original_sense(problem));
    Ok(Extrapolation { estimate: estimate.ok_or(EstimateError::UnevenWeights), ..outcome })
}

/// The last variable of the result is the normal score of E.
fn build_normal_event(
    mut event: Event,
    domain: Domain,
    (center, scales): (&[f64], &[f64]),
    n: f64,
    level: f64,
) -> NormalEvent {
    let (graph, count) = (&mut event.graph, center.len() as u32);
    let variables = graph.add_node(Op::Variable, center.len() + 1);
    let (scores, last_score) =
        (graph.add_gather(variables, (0..count).collect()), graph.add_gather(variables, vec![count]));
    let std_devs = graph.add_constant(Vec::from_iter(scales.iter().map(|scale| RELATIVE_STD_DEV * scale)));
    let (center, mut deviations) =
        (graph.add_constant(center.to_vec()), graph.add_binary(Binary::Multiply, std_devs, scores));
    if domain == Domain::Simplex {
        let total = graph.add_reduction(Reduction::Sum, deviations);
        let excess = graph.add_binary(Binary::Multiply, total, center);
        deviations = graph.add_binary(Binary::Subtract, deviations, excess);
    }
    let point = graph.add_binary(Binary::Add, center, deviations);
    let Event { mut graph, indicator, cost, .. } = event.substitute_point(point);
    let [n, level] = [n, level].map(|value| graph.add_scalar(value));
    let gap = graph.add_binary(Binary::Subtract, level, cost);
    let (exponent, log_uniform) = (
        graph.add_binary(Binary::Multiply, n, gap),
        graph.add_unary(Unary::Special(SpecialFunction::LogNormalCdf), last_score),
    );
    let is_accepted = graph.add_binary(Binary::LessEqual, log_uniform, exponent);
    let indicator = graph.add_binary(Binary::Minimum, indicator, is_accepted);
    let inputs = graph.add_node(Op::Concat(vec![point, last_score]), count as usize + 1);
    NormalEvent { graph, dimension: count as usize + 1, indicator, inputs, scores: variables }
}
