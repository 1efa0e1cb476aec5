//! The multistart cross-entropy method for a problem with functions of the caller. It samples on the host, so
//! that each iteration is one batch, and it starts with few samples. They double with each restart only while
//! no feasible point is known or the problem appears multimodal.

use baresim_core::{Phase, Result};
use baresim_optimize::cma_es::Score;

use super::batch_evaluator::BatchEvaluator;
use crate::solve::candidate::Candidate;
use crate::solve::context::{SolveContext, Stage};
use crate::solve::cross_entropy::{self, LocalOptimizer, StartPoint};
use crate::solve::heuristic::PrimalHeuristic;
use crate::solve::settings::StoppingRule;
use crate::solve::state::SearchState;

/// The number of populations, their size and the number of iterations: in the first restart, and at most.
const MIN_SHAPE: [usize; 3] = [4, 32, 4];
const MAX_SHAPE: [usize; 3] = [20, 160, 12];

/// The entries of a batch are limited to this many, by making its populations smaller.
const MAX_BATCH_ENTRY_COUNT: usize = 1 << 22;

/// The best sample of each this many updates the distribution of its population.
const SAMPLES_PER_ELITE: usize = 8;

/// Each round is one restart, followed by the local searches of `optimizer`.
pub(super) struct OracleSearch<'a> {
    pub(super) context: &'a SolveContext<'a>,
    /// Outputs the total violation, the objective, and the violation without the membership oracles.
    pub(super) scores: BatchEvaluator<'a>,
    pub(super) optimizer: &'a dyn LocalOptimizer,
    /// The number of times that the sample count has doubled.
    pub(super) doubling_count: i32,
}

impl OracleSearch<'_> {
    fn compute_shape(&self) -> [usize; 3] {
        let factor = (self.context.execution.effort() * 2f64.powi(self.doubling_count)).cbrt();
        let [count, size, iteration_count] = std::array::from_fn(|i| {
            ((MIN_SHAPE[i] as f64 * factor) as usize).clamp(MIN_SHAPE[i], MAX_SHAPE[i])
        });
        let max_size = MAX_BATCH_ENTRY_COUNT / (count * self.context.variable_count());
        [count, size.min(max_size).max(SAMPLES_PER_ELITE), iteration_count]
    }

    /// Returns each population's best sample, sorted best first.
    fn run_restart(&self, state: &SearchState, restart_index: usize) -> Vec<StartPoint> {
        let (context, [population_count, population_size, iteration_count]) =
            (self.context, self.compute_shape());
        let mut rng = context.create_rng(Stage::CrossEntropy, restart_index);
        let mut restart =
            cross_entropy::Restart::new(context, state, restart_index, population_count, &mut rng);
        let mut best_samples: Vec<Option<(Vec<f64>, Score)>> = vec![None; population_count];
        for _ in (0..iteration_count).take_while(|_| !context.is_stopped()) {
            let sample_point =
                |index: usize| restart.distributions[index / population_size].sample_point(context, &mut rng);
            let points = Vec::from_iter((0..population_count * population_size).map(sample_point));
            let outputs = self.scores.evaluate_points(&points);
            context.execution.add_replicates(points.len() as u64);
            let rows = outputs.as_chunks::<3>().0;
            let get_score = |index: usize| Score { violation: rows[index][0], value: rows[index][1] };
            // A sample that violates only membership oracles gives no search direction, so it is not an elite.
            let is_informative = |&index: &usize| {
                (rows[index][0] == 0.0 || rows[index][2] > 0.0) && rows[index][1] < f64::INFINITY
            };
            for (population, best_sample) in best_samples.iter_mut().enumerate() {
                let mut indices = Vec::from_iter(
                    (population * population_size..(population + 1) * population_size).filter(is_informative),
                );
                indices.sort_by(|&a, &b| get_score(a).compare(&get_score(b)));
                indices.truncate(population_size / SAMPLES_PER_ELITE);
                let elites = Vec::from_iter(indices.iter().map(|&index| points[index].clone()));
                restart.update_distribution(population, &elites, &mut rng);
                *best_sample = indices
                    .first()
                    .map(|&index| (points[index].clone(), get_score(index)))
                    .or(best_sample.take());
            }
        }
        restart.collect_starts(best_samples)
    }
}

impl PrimalHeuristic for OracleSearch<'_> {
    fn phase(&self) -> Phase {
        Phase::CrossEntropy
    }

    fn stopping_rule(&self, state: &SearchState) -> StoppingRule {
        let (settings, rule) = (&self.context.settings, self.context.settings.cross_entropy);
        let appears_unimodal = state.pool.confirmation_count > 1 && !state.pool.has_multiple_minima();
        StoppingRule {
            max_stall_count: if appears_unimodal {
                settings.unimodal_stall_count
            } else {
                rule.max_stall_count
            },
            ..rule
        }
    }

    fn run_round(&mut self, state: &SearchState, round_index: usize) -> Result<Vec<Candidate>> {
        if round_index > 0 && (state.incumbent().is_none() || state.pool.has_multiple_minima()) {
            self.doubling_count += 1;
        }
        let starts = self.run_restart(state, round_index);
        // If the budget ends during the local searches, the best sample must not be lost.
        let best_sample = starts.first().map(|start| self.context.evaluate_point(start.point.clone()));
        let mut candidates = self.optimizer.optimize_starts(starts, state, round_index);
        candidates.extend(best_sample.filter(|_| self.context.is_stopped()));
        Ok(candidates)
    }
}
