//! Simulated annealing (Kirkpatrick, Gelatt and Vecchi, 1983) over the discrete variables. Each state's
//! subproblem is solved by dual Newton, warm-started from the previous state's multipliers, and rejected as
//! soon as its dual bound exceeds the acceptance threshold.

use baresim_core::{Phase, Result};
use baresim_model::model::{BranchingVariable, Interval, RowOrigin};
use baresim_optimize::local;
use baresim_optimize::local::{LocalSolveOptions, TerminationStatus};
use rand::RngExt;

use super::refinement::LocalRefiner;
use crate::solve::context::{HostRng, Stage};
use crate::solve::feasibility::Candidate;
use crate::solve::heuristic::PrimalHeuristic;
use crate::solve::settings::StoppingRule;
use crate::solve::state::SearchState;

/// The temperature, relative to the objective value, at the first move and at the last.
const INITIAL_TEMPERATURE: f64 = 0.1;
const FINAL_TEMPERATURE: f64 = 0.002;

/// A chain makes this many moves per discrete variable, unless it reaches `MAX_CHAIN_WORK` first.
const MOVES_PER_VARIABLE: usize = 80;
const MAX_CHAIN_WORK: usize = 8_000_000;

/// The number of chains that run in parallel.
const BATCH_SIZE: usize = 4;

/// The probability that a move swaps two variables' values, which preserves cardinality.
const SWAP_PROBABILITY: f64 = 0.7;

/// The probability that a move flips an active branching constraint instead of a random variable.
const GUIDED_MOVE_PROBABILITY: f64 = 0.4;

#[derive(Clone)]
struct ChainState {
    assignment: Vec<Interval>,
    /// The constraint violation that `assignment` alone implies.
    presolve_infeasibility: f64,
    value: f64,
    point: Vec<f64>,
    multipliers: Vec<(RowOrigin, f64)>,
}

/// Each round runs `BATCH_SIZE` annealing chains.
pub(super) struct Annealing<'a> {
    refiner: &'a LocalRefiner<'a>,
}

impl<'a> Annealing<'a> {
    pub(super) fn new(refiner: &'a LocalRefiner<'a>) -> Self {
        Self { refiner }
    }
}

impl PrimalHeuristic for Annealing<'_> {
    fn phase(&self) -> Phase {
        Phase::Annealing
    }

    fn stopping_rule(&self, _: &SearchState) -> StoppingRule {
        self.refiner.context.settings.annealing
    }

    fn run_round(&mut self, state: &SearchState, round_index: usize) -> Result<Vec<Candidate>> {
        let (refiner, context) = (self.refiner, self.refiner.context);
        // One chain per batch starts from the best point, which helps when the work limit truncates chains.
        let mut starts = [context.scaling.center.as_slice(); BATCH_SIZE];
        starts[0] = state.best_candidate().map_or(starts[0], |best| &best.point);
        let mut candidates = context.run_local_searches(&starts, |index, start| {
            run_chain(refiner, start, context.create_rng(Stage::Annealing, round_index * BATCH_SIZE + index))
        });
        // That chain is not an independent confirmation of its own start point.
        let tolerance = context.settings.value_tolerance;
        if state.incumbent().is_some_and(|incumbent| !candidates[0].is_better_than(incumbent, tolerance)) {
            let work = candidates.remove(0).work;
            candidates[0].work += work;
        }
        Ok(candidates)
    }
}

fn run_chain(refiner: &LocalRefiner, start: &[f64], mut rng: HostRng) -> Candidate {
    let (context, branching) = (refiner.context, &refiner.branching);
    let variable_values = context.model.evaluate_variables(start);
    let (presolve_infeasibility, value, assignment) =
        (f64::INFINITY, f64::INFINITY, refiner.round_to_assignment(start));
    let mut state = ChainState {
        assignment,
        presolve_infeasibility,
        value,
        point: start.to_vec(),
        multipliers: Vec::new(),
    };
    let mut best = state.clone();
    let (move_count, mut work) = (MOVES_PER_VARIABLE * branching.disjunction_count.max(4), 0);
    for step in 0..move_count {
        let progress = (step as f64 / move_count as f64).max(work as f64 / MAX_CHAIN_WORK as f64);
        if progress >= 1.0 || context.execution.is_stopped() {
            break;
        }
        let assignment =
            if step == 0 { state.assignment.clone() } else { propose_neighbor(refiner, &state, &mut rng) };
        let temperature = INITIAL_TEMPERATURE * (FINAL_TEMPERATURE / INITIAL_TEMPERATURE).powf(progress);
        let cutoff = state.value - state.value.abs() * temperature * rng.random::<f64>().ln();
        work += context.model.nonzero_count();
        let Some(relaxation) = branching
            .build_relaxation(&assignment, &variable_values)
            .filter(|relaxation| relaxation.presolve_infeasibility <= state.presolve_infeasibility)
        else {
            continue;
        };
        let solve_options = LocalSolveOptions {
            start: &state.point,
            variable_scales: &context.scaling.scales,
            initial_multipliers: &state.multipliers,
            cutoff,
            is_elastic: true,
            gap_tolerance: f64::INFINITY,
        };
        let local_solution = local::solve_model(context.execution, &relaxation, &solve_options);
        work += local_solution.work_units;
        if local_solution.value <= cutoff
            && (local_solution.status != TerminationStatus::Stalled || cutoff.is_infinite())
        {
            let value = if local_solution.status == TerminationStatus::Stalled {
                f64::INFINITY
            } else {
                local_solution.value
            };
            state = ChainState {
                assignment,
                presolve_infeasibility: relaxation.presolve_infeasibility,
                value,
                point: local_solution.point,
                multipliers: local_solution.multipliers,
            };
            if local_solution.status == TerminationStatus::Converged && state.value < best.value
                || best.value.is_infinite() && step + 1 == move_count
            {
                best = state.clone();
            }
        }
    }
    let candidate = refiner.refine_with_assignment(best.assignment, &best.point);
    Candidate { work: work + candidate.work, ..candidate }
}

fn propose_neighbor(refiner: &LocalRefiner, state: &ChainState, rng: &mut HostRng) -> Vec<Interval> {
    let mut assignment = state.assignment.clone();
    let active_branches = if rng.random_bool(GUIDED_MOVE_PROBABILITY) {
        refiner.find_active_branches(&assignment, &state.multipliers)
    } else {
        Vec::new()
    };
    // The rank is log-uniform: constraints with the largest multipliers are the most likely, and every one
    // has positive probability.
    let rank = ((active_branches.len() + 1) as f64).powf(rng.random()) as usize - 1;
    let (variable_index, new_value) =
        active_branches.get(rank).copied().unwrap_or_else(|| propose_random_move(refiner, &assignment, rng));
    assignment[variable_index] = new_value;
    let is_swappable = |&other_index: &usize| {
        other_index != variable_index
            && assignment[other_index] == new_value
            && refiner.branching.root_domain[other_index] == refiner.branching.root_domain[variable_index]
    };
    let swap_indices: Vec<usize> = (0..assignment.len()).filter(is_swappable).collect();
    if !swap_indices.is_empty() && rng.random_bool(SWAP_PROBABILITY) {
        assignment[swap_indices[rng.random_range(0..swap_indices.len())]] = state.assignment[variable_index];
    } else {
        for _ in 0..rng.random_range(0..3) {
            let (variable_index, new_value) = propose_random_move(refiner, &assignment, rng);
            assignment[variable_index] = new_value;
        }
    }
    assignment
}

fn propose_random_move(
    refiner: &LocalRefiner,
    assignment: &[Interval],
    rng: &mut HostRng,
) -> (usize, Interval) {
    /// The maximum step for an unbounded `floor` variable.
    const MAX_STEP: f64 = 1000.0;
    let variable_index = rng.random_range(0..assignment.len());
    let (current_value, domain) =
        (assignment[variable_index].low, refiner.branching.root_domain[variable_index]);
    let new_value = match refiner.branching.variables[variable_index] {
        BranchingVariable::Disjunction { is_ordered: false, .. } => {
            (current_value + (1.0 + domain.width() * rng.random::<f64>()).floor()) % (domain.high + 1.0)
        }
        _ => {
            let step = (1.0 + domain.width().min(MAX_STEP) / 2.0).powf(rng.random::<f64>().powi(2)).floor();
            (current_value + if rng.random() { step } else { -step }).max(domain.low).min(domain.high)
        }
    };
    (variable_index, Interval::from_point(new_value))
}
