//! The multinomial bootstrap of a minimum divergence from the frequencies of a sample (Efron and Tibshirani,
//! 1993). Only the objective's reference is resampled: the feasible set stays fixed.

use baresim_core::random::{HostRng, create_rng};
use baresim_core::{Error, Result, Status};
use baresim_engine::ExecutionContext;
use baresim_model::problem::Problem;
use rand::RngExt;
use rand_distr::Binomial;

use crate::pipeline::find_optimum;
use crate::solve::{Solution, solve_batch};

/// The probability that each end of the interval leaves out.
const TAIL_PROBABILITY: f64 = 0.025;
const MAX_RESAMPLE_COUNT: usize = 10_000_000;
/// Keeps the streams of the resamples apart from those of the solves.
const STREAM_OFFSET: u64 = 0xB0 << 56;
/// Minima that agree to this relative tolerance are ties, which discrete samples often give.
const TIE_TOLERANCE: f64 = 1e-7;

/// The result of a bootstrap of the minimum.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Bootstrap {
    /// The p-value of the hypothesis that the sample's distribution is in the feasible set.
    pub p_value: f64,
    /// A 95% confidence interval for the minimum at the sample's distribution.
    pub interval: [f64; 2],
    /// The number of resamples, of both kinds, whose problem was not solved. Each counts with its best value,
    /// or with +∞ if it has none, which can only raise `p_value`.
    pub failures: usize,
    /// The number of resamples of each kind that were completed.
    pub resamples: usize,
}

/// Returns an error unless `problem` can be bootstrapped with `resample_count` resamples.
pub fn check_bootstrap(problem: &Problem, resample_count: usize) -> Result<()> {
    let cause = match (problem.observation_count, problem.find_divergence()) {
        _ if !(1..=MAX_RESAMPLE_COUNT).contains(&resample_count) => {
            format!(
                "the number of resamples must be between 1 and {MAX_RESAMPLE_COUNT}, got {resample_count}"
            )
        }
        (None, _) => {
            "it needs `observations`, the size of the sample that the reference comes from".to_owned()
        }
        (Some(count), _) if count.fract() != 0.0 || count > 1e15 => {
            format!("`observations` must be a whole number up to 1e15, got {count}")
        }
        (_, Some(divergence)) if !problem.is_maximum => {
            let reference = &divergence.reference;
            if reference.iter().all(|&entry| entry >= 0.0) && reference.iter().any(|&entry| entry > 0.0) {
                return Ok(());
            }
            "the reference must hold frequencies, which are at least 0 and not all 0".to_owned()
        }
        _ => "the problem must minimize a divergence from the sample's frequencies, such as `kl(q, p)`"
            .to_owned(),
    };
    Err(Error::Input(format!("cannot bootstrap: {cause}")))
}

/// Bootstraps `solution`, which must be that of `problem`. Returns `None` if it is not solved, or if the
/// execution stopped before any resample was complete.
pub fn run_bootstrap(
    execution: &ExecutionContext,
    problem: &Problem,
    solution: &Solution,
    resample_count: usize,
) -> Result<Option<Bootstrap>> {
    check_bootstrap(problem, resample_count)?;
    let (Some(divergence), Some(observation_count), Some(value), Some(minimizer), Status::Solved) = (
        problem.find_divergence(),
        problem.observation_count,
        solution.value(),
        solution.minimizer(),
        solution.status(),
    ) else {
        return Ok(None);
    };
    // The test resamples from the minimizer, which satisfies the hypothesis. The interval resamples the sample.
    let sources = [&minimizer[divergence.indices.clone()], &divergence.reference[..]];
    let mass_per_observation = divergence.reference.iter().sum::<f64>() / observation_count;
    let solve_resample = |execution: &ExecutionContext, index: usize| {
        let mut rng = create_rng(execution.seed(), STREAM_OFFSET + index as u64);
        let mut reference = draw_multinomial(&mut rng, observation_count as u64, sources[index % 2]);
        reference.iter_mut().for_each(|count| *count *= mass_per_observation);
        find_optimum(execution, &problem.with_reference(reference)?)
    };
    let (mut minima, mut failures, mut first_error) = ([Vec::new(), Vec::new()], 0, None);
    solve_batch(execution, 2 * resample_count, solve_resample, |index, result| match result {
        Ok(resample) if resample.is_unfinished() && execution.is_stopped() => {}
        Ok(resample) => {
            failures += usize::from(resample.status() != Status::Solved);
            minima[index % 2].push(resample.value().unwrap_or(f64::INFINITY));
        }
        Err(error) => _ = first_error.get_or_insert(error),
    });
    first_error.map_or(Ok(()), Err)?;
    let [null_minima, sample_minima] = minima;
    let resamples = null_minima.len().min(sample_minima.len());
    let exceedance_count =
        null_minima.iter().filter(|&&minimum| minimum >= value - TIE_TOLERANCE * value.abs()).count();
    // Where the sample is feasible, the minimum and many of its resamples are 0 but for rounding.
    let is_zero = value <= TIE_TOLERANCE * divergence.scale * mass_per_observation;
    let p_value = if is_zero { 1.0 } else { (1 + exceedance_count) as f64 / (1 + null_minima.len()) as f64 };
    Ok((resamples > 0).then(|| {
        let [lower, upper] = compute_interval(value, sample_minima);
        Bootstrap {
            p_value,
            interval: [if p_value > TAIL_PROBABILITY { 0.0 } else { lower }, upper],
            failures,
            resamples,
        }
    }))
}

/// The hull of the basic and the percentile interval, on the scale of the square root. That scale stabilizes
/// the variance of a noncentral chi-square. The basic interval corrects the upward bias of a minimum; the
/// percentile interval stays valid near 0, where the basic one collapses.
fn compute_interval(value: f64, mut minima: Vec<f64>) -> [f64; 2] {
    minima.sort_by(f64::total_cmp);
    let rank = ((TAIL_PROBABILITY * (minima.len() + 1) as f64) as usize).max(1);
    let [low, high] = [minima[rank - 1], minima[minima.len() - rank]];
    let reflect = |minimum: f64| (2.0 * value.max(0.0).sqrt() - minimum.max(0.0).sqrt()).max(0.0).powi(2);
    [low.min(reflect(high)), high.max(reflect(low))]
}

/// Draws the counts of `trial_count` trials by conditional binomials. A negative weight counts as 0.
fn draw_multinomial(rng: &mut HostRng, mut trial_count: u64, weights: &[f64]) -> Vec<f64> {
    // Suffix sums avoid the cancellation of a running remainder, and give the last cell probability 1.
    let mut counts = vec![0.0; weights.len()];
    counts.iter_mut().zip(weights).rev().fold(0.0, |sum, (suffix_sum, weight)| {
        *suffix_sum = sum + weight.max(0.0);
        *suffix_sum
    });
    for (cell, weight) in counts.iter_mut().zip(weights) {
        let count =
            Binomial::new(trial_count, weight.max(0.0) / *cell).map_or(0, |binomial| rng.sample(binomial));
        trial_count -= count;
        *cell = count as f64;
    }
    counts
}
