//! The untilted scheme for a custom distribution, of which only a sampler is required.

use baresim_core::linalg::add_scaled;
use baresim_core::random::create_rng;
use baresim_core::{Error, Result};
use baresim_engine::{ExecutionContext, WeightAccumulator};
use baresim_model::expr::Evaluator;
use baresim_model::problem::{Domain, Problem};
use rayon::prelude::*;

use super::event::Event;
use super::scheme::validate_reference;
use super::simulation::{validate_length, validate_sample_sizes};
use super::{Argmin, Probability, Random, Simulation};

/// The approximate number of variates of W per task. A task's seed depends only on its index, so the result
/// is independent of the thread count.
const VARIATES_PER_TASK: u64 = 1 << 16;
/// The number of task results held in memory at once.
const TASKS_PER_BATCH: usize = 256;
/// The sampler is rejected if, after `MIN_MEAN_TEST_VARIATE_COUNT` variates, its mean differs from 1 by more
/// than this many standard errors.
const MAX_MEAN_Z_SCORE: f64 = 8.0;
const MIN_MEAN_TEST_VARIATE_COUNT: f64 = 1e5;

/// Bare simulation with any random variable W of mean 1.
///
/// The n independent copies of W are partitioned into blocks of integer size, in proportion to the reference.
/// V_n is the vector of block sums divided by n, times the reference's mass. For a reference of mass 1,
/// −(1/n) log Π(V_n ∈ Ω) converges to the minimum over Ω of the divergence whose generator φ is the convex
/// conjugate of W's cumulant generating function. Tilting requires φ, so n must be small enough for some
/// samples to lie in Ω. It runs on the CPU, on all available threads of the call.
pub struct OwnLaw<'a, F> {
    problem: &'a Problem,
    reference: Vec<f64>,
    sampler: F,
    replicate_count: u64,
}

/// The result of [`OwnLaw::simulate`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OwnLawResult {
    /// The number of copies of W in each block.
    pub block_sizes: Vec<u64>,
    /// The hit rate, and through [`Probability::plain_estimate`] the estimate of the minimum.
    pub probability: Probability,
    /// The hit with the best objective value.
    pub argmin: Option<Argmin>,
    /// The mean of the hits. It converges to the minimizer if that is unique, and does not require φ.
    pub mean_hit: Option<Vec<f64>>,
}

/// Accumulated statistics of a set of replicates.
struct ReplicateSummary {
    accumulator: WeightAccumulator,
    sum_of_hits: Vec<f64>,
    best_hit: Option<(f64, Vec<f64>)>,
    /// The sums of W − 1 and of (W − 1)².
    moments: [f64; 2],
}

impl<'a, F: Fn(&mut Random) -> f64 + Sync> OwnLaw<'a, F> {
    /// Creates the scheme for the feasible set of `problem`. Each call to `sampler` returns one variate of W.
    pub fn new(problem: &'a impl AsRef<Problem>, reference: &[f64], sampler: F) -> Result<Self> {
        let problem = problem.as_ref();
        validate_length("the reference", reference.len(), problem)?;
        validate_reference(reference)?;
        Ok(Self {
            problem,
            reference: reference.to_vec(),
            sampler,
            replicate_count: Simulation::DEFAULT_REPLICATES,
        })
    }

    /// Sets the number of samples of V_n.
    pub fn replicates(self, replicate_count: u64) -> Self {
        Self { replicate_count, ..self }
    }

    /// Samples V_n from `n` copies of W, once per replicate. Returns an error if a block with a positive
    /// reference has size 0, or if the sample mean of W differs significantly from 1.
    pub fn simulate(&self, run: &ExecutionContext, n: u64) -> Result<OwnLawResult> {
        validate_sample_sizes(n as f64, self.replicate_count)?;
        let (block_sizes, event) = (self.compute_block_sizes(n)?, Event::with_domain(self.problem));
        let replicates_per_task = VARIATES_PER_TASK.div_ceil(n);
        let mut task_offsets = (0..self.replicate_count).step_by(replicates_per_task as usize);
        let mut summary = ReplicateSummary::new(block_sizes.len());
        while run.stop_reason().is_none() && summary.accumulator.replicate_count < self.replicate_count {
            let batch: Vec<u64> = task_offsets.by_ref().take(TASKS_PER_BATCH).collect();
            let run_task = |task_offset: u64| {
                let replicate_count = if run.stop_reason().is_none() {
                    replicates_per_task.min(self.replicate_count - task_offset)
                } else {
                    0
                };
                self.sample_replicates(
                    &event,
                    &block_sizes,
                    replicate_count,
                    &mut create_rng(run.seed(), n.rotate_left(40) ^ task_offset),
                )
            };
            summary = batch
                .into_par_iter()
                .map(run_task)
                .collect::<Vec<_>>()
                .into_iter()
                .fold(summary, ReplicateSummary::merge);
            summary.validate_mean(n)?;
        }
        run.add_replicates(summary.accumulator.replicate_count);
        let hit_count = summary.accumulator.hit_count as f64;
        Ok(OwnLawResult {
            block_sizes,
            probability: Probability::new(&summary.accumulator, n as f64),
            argmin: summary.best_hit.map(|(_, point)| Argmin::from_point(self.problem, point)),
            mean_hit: (hit_count > 0.0)
                .then(|| summary.sum_of_hits.iter().map(|sum| sum / hit_count).collect()),
        })
    }

    /// Rounds the cumulative proportions, so that the block sizes sum to `n` and each has an error below 1.
    fn compute_block_sizes(&self, n: u64) -> Result<Vec<u64>> {
        let mass: f64 = self.reference.iter().sum();
        let (mut cumulative_mass, mut assigned_count) = (0.0, 0);
        let block_size = |(index, &block_mass): (usize, &f64)| {
            cumulative_mass += block_mass;
            let block_size = (cumulative_mass / mass * n as f64).round() as u64 - assigned_count;
            assigned_count += block_size;
            let min_n = (mass / block_mass).ceil();
            let empty_block_error =
                || Error::Input(format!("block {index} is empty at n = {n}; it needs n of at least {min_n}"));
            (block_size > 0 || block_mass == 0.0).then_some(block_size).ok_or_else(empty_block_error)
        };
        self.reference.iter().enumerate().map(block_size).collect()
    }

    fn sample_replicates(
        &self,
        event: &Event,
        block_sizes: &[u64],
        replicate_count: u64,
        rng: &mut Random,
    ) -> ReplicateSummary {
        let mass_per_variate = self.reference.iter().sum::<f64>() / block_sizes.iter().sum::<u64>() as f64;
        let mut evaluator = Evaluator::<1>::new(&event.graph, &[event.indicator, event.cost]);
        let (mut summary, mut point) =
            (ReplicateSummary::new(block_sizes.len()), vec![0.0; block_sizes.len()]);
        for _ in 0..replicate_count {
            for (sum, &block_size) in point.iter_mut().zip(block_sizes) {
                *sum = 0.0;
                for _ in 0..block_size {
                    let variate = (self.sampler)(rng);
                    *sum += variate;
                    summary.moments[0] += variate - 1.0;
                    summary.moments[1] += (variate - 1.0) * (variate - 1.0);
                }
            }
            let divisor = if self.problem.domain == Domain::Simplex {
                point.iter().sum()
            } else {
                1.0 / mass_per_variate
            };
            point.iter_mut().for_each(|sum| *sum /= divisor);
            evaluator.evaluate_points(&point);
            let is_hit = divisor != 0.0 && evaluator.values(event.indicator)[0] == 1.0;
            summary.accumulator.push(if is_hit { 0.0 } else { f64::NEG_INFINITY });
            if is_hit {
                add_scaled(&mut summary.sum_of_hits, 1.0, &point);
                summary.update_best_hit(evaluator.values(event.cost)[0], &point);
            }
        }
        summary
    }
}

impl ReplicateSummary {
    fn new(variable_count: usize) -> Self {
        Self {
            accumulator: WeightAccumulator::EMPTY,
            sum_of_hits: vec![0.0; variable_count],
            best_hit: None,
            moments: [0.0; 2],
        }
    }

    fn update_best_hit(&mut self, cost: f64, point: &[f64]) {
        if cost < self.best_hit.as_ref().map_or(f64::INFINITY, |best_hit| best_hit.0) {
            self.best_hit = Some((cost, point.to_vec()));
        }
    }

    fn merge(mut self, other: Self) -> Self {
        self.accumulator = self.accumulator.merge(other.accumulator);
        add_scaled(&mut self.sum_of_hits, 1.0, &other.sum_of_hits);
        add_scaled(&mut self.moments, 1.0, &other.moments);
        other.best_hit.iter().for_each(|(cost, point)| self.update_best_hit(*cost, point));
        self
    }

    fn validate_mean(&self, n: u64) -> Result<()> {
        let variate_count = self.accumulator.replicate_count as f64 * n as f64;
        let [deviation_sum, squared_deviation_sum] = self.moments;
        if !squared_deviation_sum.is_finite() {
            return Err(Error::Input("the sampler returned a value that is not a finite number".into()));
        }
        if variate_count >= MIN_MEAN_TEST_VARIATE_COUNT
            && deviation_sum.abs() > MAX_MEAN_Z_SCORE * squared_deviation_sum.sqrt()
        {
            let mean = 1.0 + deviation_sum / variate_count;
            return Err(Error::Input(format!(
                "the sampler's mean is {mean:.5}, not 1; divide its values by their mean"
            )));
        }
        Ok(())
    }
}
