//! Gradient-based search. It tries to certify a global minimum by branch and bound, and otherwise runs
//! stochastic searches: over the branching variables, if any, and over q itself.

mod annealing;
mod diving;
mod neighborhood_search;
mod objective_perturbation;
mod refinement;
mod tree_run;
mod tree_search;

use annealing::Annealing;
use baresim_core::{Phase, Result};
use baresim_model::model::Interval;
use objective_perturbation::ObjectivePerturbation;
use refinement::LocalRefiner;
use tree_search::{TreeSearch, TreeStage};

use super::context::SolveContext;
use super::cross_entropy::{self, LocalOptimizer, StartPoint};
use super::feasibility::Candidate;
use super::heuristic::run_heuristic;
use super::state::SearchState;

/// Up to this many assignments of the discrete variables are enumerated, with one local refinement each.
const MAX_ENUMERATION_COUNT: f64 = 64.0;

/// Searches for the global minimum.
pub(super) fn find_minimum(context: &SolveContext, state: &mut SearchState) -> Result<()> {
    let refiner = LocalRefiner::new(context);
    let mut tree_search = TreeSearch::new(&refiner);
    tree_search.run_stage(state, TreeStage::Initial);
    if state.should_stop() {
        return Ok(());
    }
    tree_search.refine_center(state);
    match enumerate_assignments(&refiner.branching.root_domain[..refiner.branching.disjunction_count]) {
        Some(assignments) => {
            let candidates = context.run_local_searches(&assignments, |_, assignment| {
                refiner.refine_with_assignment(assignment.clone(), &context.scaling.center)
            });
            state.offer_candidates(Phase::Refinement, candidates);
        }
        None => run_heuristic(&mut Annealing::new(&refiner), state)?,
    }
    if let Some(mut perturbation) = ObjectivePerturbation::new(&refiner) {
        run_heuristic(&mut perturbation, state)?;
    }
    cross_entropy::run_multistart(context, state, &refiner)?;
    state.finish_heuristics();
    tree_search.run_stage(state, TreeStage::Final);
    Ok(())
}

/// Runs branch and bound alone, with the budget that it has before the heuristics.
pub(super) fn run_initial_tree_search(context: &SolveContext, state: &mut SearchState) {
    TreeSearch::new(&LocalRefiner::new(context)).run_stage(state, TreeStage::Initial);
}

/// Runs branch and bound alone, until it finds a feasible point.
pub(super) fn run_branch_and_bound(context: &SolveContext, state: &mut SearchState) {
    TreeSearch::new(&LocalRefiner::new(context)).run_stage(state, TreeStage::Feasibility);
}

/// Returns the Cartesian product of `domains`, or `None` if its size exceeds `MAX_ENUMERATION_COUNT`.
fn enumerate_assignments(domains: &[Interval]) -> Option<Vec<Vec<Interval>>> {
    (domains.iter().map(|domain| domain.width() + 1.0).product::<f64>() <= MAX_ENUMERATION_COUNT)
        .then_some(())?;
    let extend = |prefixes: Vec<Vec<Interval>>, domain: &Interval| {
        let values =
            (0..=domain.width() as u32).map(|offset| Interval::from_point(domain.low + f64::from(offset)));
        values.flat_map(|value| prefixes.iter().map(move |prefix| [prefix, &[value][..]].concat())).collect()
    };
    Some(if domains.is_empty() { Vec::new() } else { domains.iter().fold(vec![Vec::new()], extend) })
}

impl LocalOptimizer for LocalRefiner<'_> {
    fn optimize_starts(&self, starts: Vec<StartPoint>, _: &SearchState, _: usize) -> Vec<Candidate> {
        /// Above this dimension a local refinement costs more than a population, so only the best starts are
        /// refined.
        const MAX_SMALL_DIMENSION: usize = 30;
        const REDUCED_START_COUNT: usize = 8;
        let start_count = if self.context.variable_count() > MAX_SMALL_DIMENSION {
            REDUCED_START_COUNT.min(starts.len())
        } else {
            starts.len()
        };
        self.context.run_local_searches(&starts[..start_count], |_, start| self.refine_point(&start.point))
    }
}
