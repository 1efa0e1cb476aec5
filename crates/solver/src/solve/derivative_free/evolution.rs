//! One run of CMA-ES on a [`BlackBox`], and the tests that end it.

use baresim_optimize::cma_es::{Score, Search};

use super::augmented_lagrangian::{AugmentedLagrangian, compute_spread};
use super::black_box::{BlackBox, Sample};

/// A run has converged when its recent values agree to this relative tolerance or, at a minimum of 0, to
/// `ZERO_TOLERANCE` times the spread of its first generation.
const VALUE_TOLERANCE: f64 = 1e-14;
pub(super) const ZERO_TOLERANCE: f64 = 1e-21;

/// A run is abandoned when its recent values vary by less than this fraction of their distance to the cutoff.
const DOMINANCE_RATIO: f64 = 2e-3;

/// A run has diverged when a coordinate exceeds this many scales.
pub(super) const DIVERGENCE_THRESHOLD: f64 = 1e13;

/// Reduces `population_size` so that the samples of one generation have at most about a million entries. That
/// bounds the memory, and the time until a stop takes effect.
pub(super) fn limit_population_size(population_size: usize, dimension: usize) -> usize {
    population_size.min(((1 << 20) / dimension.max(1)).max(4))
}

/// The initial distribution of a run, which is centered at the coordinates 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct RunParameters {
    pub(super) population_size: usize,
    pub(super) step_size: f64,
    pub(super) seed: u64,
    /// The best value of the earlier runs.
    pub(super) cutoff: f64,
    /// The run leaves this many of `max_evaluations` for a later stage.
    pub(super) reserved_count: usize,
}

/// The end of a run. The `BlackBox` has its best sample.
pub(super) struct RunResult {
    /// The best sample of the last generation, which may be slightly infeasible.
    pub(super) last_sample: Sample,
    /// The largest standard deviation of the last distribution.
    pub(super) step_size: f64,
    /// The spread of the values of the first generation.
    pub(super) initial_spread: f64,
    /// Whether it converged, as opposed to being stopped or abandoned.
    pub(super) is_converged: bool,
}

/// Runs CMA-ES until it converges, stagnates or cannot reach the cutoff. Returns `None` if no variable is free.
pub(super) fn run_cma_es(black_box: &mut BlackBox, parameters: RunParameters) -> Option<RunResult> {
    let (dimension, population_size) =
        (black_box.dimension(), limit_population_size(parameters.population_size, black_box.dimension()));
    let search =
        Search::new(&vec![0.0; dimension], &vec![parameters.step_size; dimension], parameters.seed).ok()?;
    let mut search = search
        .within(&black_box.lower, &black_box.upper)
        .ok()?
        .population(population_size)
        .tolerance(VALUE_TOLERANCE);
    let is_constrained = black_box.constraint_count() > 0;
    let window_length = 10 + 30 * dimension / population_size;
    let min_stagnation_length = 100 + (100.0 * (dimension as f64).powf(1.5)) as usize / population_size;
    let (mut lagrangian, mut initial_spread, mut best_values, mut progress_measures) =
        (None, None, Vec::new(), Vec::new());
    loop {
        let mut batch = search.ask();
        batch.extend(is_constrained.then(|| search.centre()));
        let mut samples = black_box.evaluate_batch(batch);
        let lagrangian = lagrangian.get_or_insert_with(|| AugmentedLagrangian::from_samples(&samples));
        samples.drain(population_size..).for_each(|mean| lagrangian.update(mean));
        let to_score = |sample: &Sample| Score {
            violation: sample.equality_violation,
            value: lagrangian.evaluate(sample),
        };
        let scores = Vec::from_iter(samples.iter().map(to_score));
        search.tell(&scores);

        let best_index = (0..population_size).min_by(|&i, &j| scores[i].compare(&scores[j]))?;
        let (best_value, spread) =
            (scores[best_index].value, compute_spread(scores.iter().map(|score| score.value)));
        let initial_spread = *initial_spread.get_or_insert(spread);
        best_values.push(best_value);
        // The Lagrangian rises as the multipliers converge, so only its spread shows progress.
        progress_measures.push(if is_constrained { spread } else { best_value });
        let recent_range =
            best_values.len().checked_sub(window_length).map_or(f64::INFINITY, |first_index| {
                best_values[first_index..]
                    .iter()
                    .map(|value| (value - best_value).abs())
                    .fold(spread, f64::max)
            });
        let has_diverged =
            samples[best_index].coordinates.iter().any(|coordinate| coordinate.abs() > DIVERGENCE_THRESHOLD);
        let is_converged = search.is_settled() || recent_range <= ZERO_TOLERANCE * initial_spread;
        if is_converged
            || has_diverged
            || recent_range < DOMINANCE_RATIO * (best_value - parameters.cutoff)
            || progress_measures.len() >= min_stagnation_length && is_stagnant(&progress_measures)
            || black_box.context.is_stopped()
            || !black_box.context.evaluations.allows(parameters.reserved_count)
        {
            return Some(RunResult {
                last_sample: samples.swap_remove(best_index),
                step_size: search.deviations().into_iter().fold(0.0, f64::max),
                initial_spread,
                is_converged: is_converged && !has_diverged && !black_box.context.is_stopped(),
            });
        }
    }
}

/// Whether the median of the last fifth of `measures` is no lower than that of the fifth before it. It is
/// tested once in 20 generations.
fn is_stagnant(measures: &[f64]) -> bool {
    let length = measures.len() / 5;
    let compute_median = |end: usize| {
        *measures[end - length..end].to_vec().select_nth_unstable_by(length / 2, f64::total_cmp).1
    };
    measures.len().is_multiple_of(20)
        && compute_median(measures.len()).total_cmp(&compute_median(measures.len() - length)).is_ge()
}
