//! Multistart cross-entropy method (Rubinstein, 1999) over q. In each restart, many populations update their
//! sampling distributions from their elite samples for several iterations, and a local search starts from
//! each. Later restarts use basin hopping from the known minima.

mod distribution;
mod integer_rounding;
mod penalty;
mod restart;

use baresim_core::{Phase, Result};
use baresim_engine::law::Law;
use baresim_engine::{EliteSelection, Projection, Ranker, RankingSpec};
use baresim_model::expr::{Graph, NodeId};
use baresim_optimize::cma_es::Score;
use distribution::SamplingDistribution;
use integer_rounding::{round_integer_entries, round_integer_inputs};
pub(super) use penalty::PenaltyFunction;
pub(super) use restart::{Restart, StartPoint};

use super::context::{SolveContext, Stage};
use super::feasibility::{Candidate, evaluate_scalars};
use super::heuristic::{PrimalHeuristic, run_heuristic};
use super::settings::StoppingRule;
use super::state::SearchState;

/// The dimensions of a full-size restart.
const POPULATION_COUNT: usize = 32;
const POPULATION_SIZE: usize = 256;
const ITERATION_COUNT: usize = 20;

/// A restart is scaled down to at most about this many operations.
const MAX_RESTART_COST: usize = 400_000_000;

/// The fraction of a population of the default size that updates its distribution.
const ELITE_FRACTION: f64 = 0.1;

/// Epsilon-constraint handling: with an equality, this least violated fraction of a population counts as
/// feasible, so the tolerance shrinks adaptively.
const EPSILON_FEASIBLE_FRACTION: f64 = 0.3;

/// An iteration stores a rank key for each sample and the entries of the elites. Effort beyond either limit
/// adds restarts instead, which bounds memory use and cancellation latency.
const MAX_POPULATION_SIZE: usize = 1 << 15;
const MAX_ELITE_ENTRY_COUNT: usize = 1 << 22;

/// The local search that follows each restart.
pub(super) trait LocalOptimizer {
    /// Runs local searches from `starts`, which are sorted best first. `restart_index` is zero-based.
    fn optimize_starts(
        &self,
        starts: Vec<StartPoint>,
        state: &SearchState,
        restart_index: usize,
    ) -> Vec<Candidate>;
}

/// Builds the problem's penalty function, scaled over a sample of random population centers.
pub(super) fn build_penalty(context: &SolveContext) -> PenaltyFunction {
    const MAX_POINT_COUNT: usize = 128;
    let mut rng = context.create_rng(Stage::PenaltyScaling, 0);
    let point_count = (MAX_RESTART_COST / 100 / context.model.nonzero_count()).clamp(5, MAX_POINT_COUNT);
    PenaltyFunction::new(
        context.problem,
        &(0..point_count)
            .map(|_| SamplingDistribution::from_random_start(context, 1.0, &mut rng).center)
            .collect::<Vec<_>>(),
    )
}

/// Runs restarts until the incumbent stops improving or the budget is exhausted.
pub(super) fn run_multistart(
    context: &SolveContext,
    state: &mut SearchState,
    optimizer: &dyn LocalOptimizer,
) -> Result<()> {
    if state.should_stop() {
        return Ok(());
    }
    let mut penalty = build_penalty(context);
    let roots = [penalty.build_total_violation(|_| true), penalty.objective];
    let roots =
        round_integer_inputs(context, &mut penalty.graph, roots, &context.model.find_integer_variables());
    let search = CrossEntropySearch::new(context, &penalty, roots)?;
    run_heuristic(&mut Multistart { search, optimizer }, state)
}

/// Each round is one restart of `search`, followed by the local searches of `optimizer`.
struct Multistart<'a> {
    search: CrossEntropySearch<'a>,
    optimizer: &'a dyn LocalOptimizer,
}

impl PrimalHeuristic for Multistart<'_> {
    fn phase(&self) -> Phase {
        Phase::CrossEntropy
    }

    fn stopping_rule(&self, state: &SearchState) -> StoppingRule {
        let (settings, rule) = (&self.search.context.settings, self.search.context.settings.cross_entropy);
        let appears_unimodal = state.pool.confirmation_count > 1 && !state.pool.has_multiple_minima();
        let stall_count = if appears_unimodal { settings.unimodal_stall_count } else { rule.max_stall_count };
        let scale_count = |count: usize| (count as f64 * self.search.restart_multiplier) as usize;
        StoppingRule {
            max_stall_count: scale_count(stall_count),
            max_round_count: scale_count(rule.max_round_count),
            ..rule
        }
    }

    fn run_round(&mut self, state: &SearchState, round_index: usize) -> Result<Vec<Candidate>> {
        let starts = self.search.run_restart(state, round_index)?;
        let (context, best_sample) = (self.search.context, starts.first().map(|start| start.point.clone()));
        let mut candidates = self.optimizer.optimize_starts(starts, state, round_index);
        // A stop skips the local searches, and the best sample must not be lost with them.
        candidates
            .extend(best_sample.filter(|_| context.is_stopped()).map(|point| context.evaluate_point(point)));
        Ok(candidates)
    }
}

struct CrossEntropySearch<'a> {
    context: &'a SolveContext<'a>,
    base_distribution: Law,
    ranker: Ranker<'a>,
    selection: EliteSelection,
    population_count: usize,
    iteration_count: usize,
    /// The factor on the restart count that absorbs the effort beyond the population size limit.
    restart_multiplier: f64,
    graph: &'a Graph,
    /// The total violation and the objective.
    roots: [NodeId; 2],
}

impl<'a> CrossEntropySearch<'a> {
    fn new(context: &'a SolveContext<'a>, penalty: &'a PenaltyFunction, roots: [NodeId; 2]) -> Result<Self> {
        let (model, variable_count) = (&context.model, context.variable_count());
        let base_distribution = context
            .execution
            .search_generator()
            .map_or(Ok(if model.is_simplex { Law::POISSON } else { Law::NORMAL }), Law::new)?;
        let [violation, objective] = roots;
        let projection = match model.is_simplex {
            true => Projection {
                lower: vec![0.0; variable_count],
                upper: vec![f64::INFINITY; variable_count],
                normalize: true,
            },
            false => Projection {
                lower: model.lower[..variable_count].to_vec(),
                upper: model.upper[..variable_count].to_vec(),
                normalize: false,
            },
        };

        // A function that only the host evaluates gets a quarter of the samples.
        let max_sample_count =
            MAX_RESTART_COST / (variable_count + penalty.graph.estimate_cost(&[violation, objective]));
        let sample_count = max_sample_count.min(
            POPULATION_COUNT * POPULATION_SIZE * ITERATION_COUNT / if model.is_complete() { 1 } else { 4 },
        );
        let reduction_factor =
            (sample_count as f64 / (POPULATION_COUNT * POPULATION_SIZE * ITERATION_COUNT) as f64).cbrt();
        let reduce_count = |full_count: usize, min_count: usize| {
            ((full_count as f64 * reduction_factor).round() as usize).max(min_count)
        };
        let (population_count, iteration_count, default_size) = (
            reduce_count(POPULATION_COUNT, 2),
            reduce_count(ITERATION_COUNT, 2),
            reduce_count(POPULATION_SIZE, 16),
        );
        // The host regenerates and averages the elites, so their count grows only as the square root of the population
        // size. A larger population then selects more sharply, and costs a GPU little more time.
        let max_size_ratio = (MAX_ELITE_ENTRY_COUNT as f64
            / (ELITE_FRACTION * (default_size * population_count * variable_count) as f64))
            .powi(2);
        let memory_limited_size = (max_size_ratio * default_size as f64) as usize;
        let requested_size = context.scale_budget(default_size).max(16);
        let population_size =
            requested_size.min(memory_limited_size.clamp(default_size, MAX_POPULATION_SIZE));
        let restart_multiplier = requested_size as f64 / population_size as f64;
        let selection_base = (population_size as f64).min(((population_size * default_size) as f64).sqrt());
        let fraction = |fraction: f64| (fraction * selection_base).ceil() as usize;
        let has_equality = penalty.terms.iter().any(|term| term.residual.is_some());
        let selection = EliteSelection {
            candidate_count: population_size,
            epsilon_feasible_count: if has_equality { fraction(EPSILON_FEASIBLE_FRACTION) } else { 0 },
            elite_count: fraction(ELITE_FRACTION),
        };
        let ranker = context.execution.create_ranker(RankingSpec {
            graph: &penalty.graph,
            objective,
            violation,
            law: base_distribution,
            projection,
        })?;

        Ok(Self {
            context,
            base_distribution,
            ranker,
            selection,
            population_count,
            iteration_count,
            restart_multiplier,
            graph: &penalty.graph,
            roots,
        })
    }

    /// The first pass is no larger than at effort 1, so that an early stop has a point to return.
    fn build_first_selection(&self) -> EliteSelection {
        if self.selection.candidate_count <= POPULATION_SIZE {
            return self.selection;
        }
        let limit =
            |count: usize, fraction: f64| count.min((fraction * POPULATION_SIZE as f64).ceil() as usize);
        EliteSelection {
            candidate_count: POPULATION_SIZE,
            epsilon_feasible_count: limit(self.selection.epsilon_feasible_count, EPSILON_FEASIBLE_FRACTION),
            elite_count: limit(self.selection.elite_count, ELITE_FRACTION),
        }
    }

    /// Runs one restart and returns each population's best sample, sorted best first.
    fn run_restart(&self, state: &SearchState, restart_index: usize) -> Result<Vec<StartPoint>> {
        let context = self.context;
        let mut rng = context.create_rng(Stage::CrossEntropy, restart_index);
        let mut restart = Restart::new(context, state, restart_index, self.population_count, &mut rng);
        let mut best_points: Vec<Option<Vec<f64>>> = vec![None; self.population_count];
        for iteration in (0..self.iteration_count).take_while(|_| !context.execution.is_stopped()) {
            let to_population =
                |distribution: &SamplingDistribution| distribution.to_population(self.base_distribution);
            let populations = Vec::from_iter(restart.distributions.iter().map(to_population));
            let elite_sets = self.ranker.select_elites(
                (restart_index * ITERATION_COUNT + iteration) as u32,
                &populations,
                if restart_index + iteration == 0 { self.build_first_selection() } else { self.selection },
            )?;
            // The elites of an interrupted pass come from few samples, so they must not replace earlier ones.
            if iteration > 0 && context.execution.is_stopped() {
                break;
            }
            for (population, (best_point, elites)) in best_points.iter_mut().zip(elite_sets).enumerate() {
                restart.update_distribution(population, &elites.points, &mut rng);
                *best_point = elites.points.into_iter().next().or(best_point.take());
            }
        }
        let integer_variables = context.model.find_integer_variables();
        let add_score = |mut point: Vec<f64>| {
            round_integer_entries(&mut point, &integer_variables);
            let outputs = evaluate_scalars(self.graph, &self.roots, &point);
            (point, Score { violation: outputs[0], value: outputs[1] })
        };
        Ok(restart.collect_starts(best_points.into_iter().map(|point| point.map(add_score)).collect()))
    }
}
