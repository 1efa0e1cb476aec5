//! Schedules branch and bound for the driver: the budget of each stage, and the turns of the two kinds of
//! relaxation. Neither kind dominates, so they alternate with doubling work until one closes the gap.

use baresim_core::Phase;
use baresim_optimize::branch_and_bound::{ConvexRelaxation, PolyhedralRelaxation};

use super::neighborhood_search::NeighborhoodSearch;
use super::refinement::LocalRefiner;
use super::tree_run::{TreeBudget, TreeRun};
use crate::solve::state::SearchState;

/// The minimum work, the maximum work and the gap ratio of a [`TreeBudget`]. A tree of discrete choices is
/// finite, and the heuristics are slow on those, so it gets more.
const SPATIAL_LIMITS: (f64, f64, f64) = (3e5, 3e7, 0.6);
const DISJUNCTIVE_LIMITS: (f64, f64, f64) = (3e6, 5e7, 0.85);
const INTEGER_LIMITS: (f64, f64, f64) = (2.5e7, 1e8, 0.85);

/// The gap ratio in the last stage of a solve with a time limit, which has no maximum work.
const MAX_TIMED_GAP_RATIO: f64 = 0.99;

/// With a time limit, the first stage has a minimum of this much work for each second of it.
const INITIAL_WORK_PER_SECOND: f64 = 1.5e6;

/// The work of the first turn.
const FIRST_TURN_WORK: f64 = 6e5;

/// The tree with the lower bound, or the second tree at first, gets this fraction of the work of the other.
const TRAILING_WORK_FRACTION: f64 = 0.25;

/// The work of the neighborhood search, as a fraction of the work of a turn.
const NEIGHBORHOOD_WORK_FRACTION: f64 = 0.15;

/// The convex relaxations solve this many nodes whatever their work, which covers any small disjunction.
const MIN_CONVEX_NODE_COUNT: usize = 80;

/// Convex relaxations are tried first if there are this many decision variables for each spatial branching
/// variable: they suit a large model with a small nonconvex part.
const MIN_VARIABLES_PER_SPATIAL_BRANCH: usize = 8;

/// A continuous model with more atoms than this gets linear relaxations only from a time limit.
const MAX_ATOM_COUNT: f64 = 2000.0;

/// When in a solve the trees run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TreeStage {
    /// Before the primal heuristics.
    Initial,
    /// After them.
    Final,
    /// Alone, to decide whether the problem is feasible.
    Feasibility,
}

/// The trees of one solve. Each is created when it is first needed.
pub(super) struct TreeSearch<'a> {
    refiner: &'a LocalRefiner<'a>,
    convex: Option<TreeRun<ConvexRelaxation<'a>>>,
    polyhedral: Option<TreeRun<PolyhedralRelaxation<'a>>>,
    neighborhood_search: NeighborhoodSearch<'a>,
    has_refined_center: bool,
    /// The cutoff at the end of the last stage.
    last_cutoff: f64,
}

impl<'a> TreeSearch<'a> {
    pub(super) fn new(refiner: &'a LocalRefiner<'a>) -> Self {
        let neighborhood_search = NeighborhoodSearch::new(refiner);
        Self {
            refiner,
            convex: None,
            polyhedral: None,
            neighborhood_search,
            has_refined_center: false,
            last_cutoff: f64::INFINITY,
        }
    }

    /// Offers the local minimum near the center, once.
    pub(super) fn refine_center(&mut self, state: &mut SearchState) {
        if !std::mem::replace(&mut self.has_refined_center, true) {
            state.offer_candidates(
                Phase::Refinement,
                [self.refiner.refine_point(&self.refiner.context.scaling.center)],
            );
        }
    }

    /// Solves nodes until the gap is closed or the budget of `stage` is spent.
    pub(super) fn run_stage(&mut self, state: &mut SearchState, stage: TreeStage) {
        let (refiner, branching) = (self.refiner, &self.refiner.branching);
        let spatial_count = branching.variables.len() - branching.disjunction_count;
        let prefers_convex = branching.integer_count() == 0
            && spatial_count * MIN_VARIABLES_PER_SPATIAL_BRANCH <= refiner.context.variable_count();
        let (mut is_convex_leading, mut turn_work) = (prefers_convex, FIRST_TURN_WORK);
        let mut has_started = [false; 2];
        while !(state.should_stop() || stage == TreeStage::Feasibility && state.incumbent().is_some()) {
            let mut run_turn =
                |search: &mut Self, state: &mut SearchState, is_convex: bool, pause_work: f64| {
                    if !std::mem::replace(&mut has_started[usize::from(is_convex)], true) {
                        if is_convex {
                            search.start_convex_stage(state, stage)
                        } else {
                            search.start_polyhedral_stage(state, stage)
                        }
                    }
                    match is_convex {
                        true => search
                            .convex
                            .as_mut()
                            .is_some_and(|run| run.close_gap(refiner, state, pause_work)),
                        false => search
                            .polyhedral
                            .as_mut()
                            .is_some_and(|run| run.close_gap(refiner, state, pause_work)),
                    }
                };
            let is_leader_paused = run_turn(self, state, is_convex_leading, turn_work);
            let trailing_work = if is_leader_paused { TRAILING_WORK_FRACTION * turn_work } else { turn_work };
            let is_trailer_paused = !state.should_stop()
                && (trailing_work < FIRST_TURN_WORK && is_leader_paused
                    || run_turn(self, state, !is_convex_leading, trailing_work));
            if !(is_leader_paused || is_trailer_paused) {
                break;
            }
            if self.polyhedral.is_some() && stage != TreeStage::Feasibility {
                self.neighborhood_search.search_until(state, NEIGHBORHOOD_WORK_FRACTION * turn_work);
            }
            if let (Some(convex), Some(polyhedral)) = (&self.convex, &self.polyhedral) {
                is_convex_leading = convex.tree.open_bound() > polyhedral.tree.open_bound();
            }
            turn_work *= 2.0;
        }
        self.last_cutoff = state.compute_cutoff();
    }

    fn start_convex_stage(&mut self, state: &SearchState, stage: TreeStage) {
        let (branching, scaling) = (&self.refiner.branching, &self.refiner.context.scaling);
        // Linear relaxations branch far better on integers.
        if self.convex.is_none() && (branching.integer_count() == 0 || self.polyhedral.is_none()) {
            self.convex = TreeRun::from_relaxation(
                "convex",
                ConvexRelaxation::new(branching, &scaling.center, &scaling.scales),
            );
        }
        let budget = self.convex.as_ref().map(|run| self.compute_budget(run.tree.work_units(), state, stage));
        for (run, budget) in self.convex.iter_mut().zip(budget) {
            run.budget = TreeBudget { min_node_count: MIN_CONVEX_NODE_COUNT, ..budget };
        }
    }

    fn start_polyhedral_stage(&mut self, state: &mut SearchState, stage: TreeStage) {
        self.refine_center(state);
        let context = self.refiner.context;
        let is_affordable = self.refiner.branching.integer_count() > 0
            || stage == TreeStage::Final && context.execution.time_limit().is_some()
            || (context.model.atoms.len() as f64) < MAX_ATOM_COUNT * context.execution.effort();
        if self.polyhedral.is_none() && is_affordable && !state.should_stop() {
            let reference = state.best_candidate().map_or(&context.scaling.center, |best| &best.point);
            self.polyhedral = TreeRun::from_relaxation(
                "linear",
                PolyhedralRelaxation::new(&context.model, reference, &context.scaling.scales),
            );
        }
        let budget =
            self.polyhedral.as_ref().map(|run| self.compute_budget(run.tree.work_units(), state, stage));
        self.polyhedral.iter_mut().zip(budget).for_each(|(run, budget)| run.budget = budget);
    }

    fn compute_budget(&self, spent_work: usize, state: &SearchState, stage: TreeStage) -> TreeBudget {
        let (execution, branching) = (self.refiner.context.execution, &self.refiner.branching);
        let (min_work, max_work, max_gap_ratio) = match () {
            () if stage == TreeStage::Feasibility => SPATIAL_LIMITS,
            () if branching.integer_count() > 0 => INTEGER_LIMITS,
            () if branching.disjunction_count == branching.variables.len() && self.convex.is_some() => {
                DISJUNCTIVE_LIMITS
            }
            () => SPATIAL_LIMITS,
        };
        let (min_work, max_work, spent_work) =
            (min_work * execution.effort(), max_work * execution.effort(), spent_work as f64);
        let budget = TreeBudget {
            min_work,
            min_node_count: 0,
            max_work,
            max_gap_ratio,
            stops_when_feasible: stage == TreeStage::Feasibility,
        };
        match (stage, execution.time_limit()) {
            (TreeStage::Initial, Some(limit)) => TreeBudget {
                min_work: (INITIAL_WORK_PER_SECOND * limit.as_secs_f64()).min(max_work / 3.0).max(min_work),
                ..budget
            },
            (TreeStage::Final, Some(_)) => TreeBudget {
                min_work: min_work.max(2.0 * spent_work),
                max_work: f64::INFINITY,
                max_gap_ratio: MAX_TIMED_GAP_RATIO,
                ..budget
            },
            // A better incumbent may have brought the end within reach.
            (TreeStage::Final, None) if state.compute_cutoff() < self.last_cutoff => {
                TreeBudget { min_work: spent_work + 2.0 * min_work.min(DISJUNCTIVE_LIMITS.0), ..budget }
            }
            _ => budget,
        }
    }
}
