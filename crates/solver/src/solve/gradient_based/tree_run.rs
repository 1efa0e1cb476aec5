//! Drives one tree: solves batches of nodes within a budget, refines the starting points that they yield, and
//! offers the bound.

use baresim_core::Phase;
use baresim_model::model::{Interval, Model};
use baresim_optimize::branch_and_bound::{BranchAndBound, HeuristicStart, NodeRelaxation, StartQuality};
use baresim_optimize::certificate::CheckedBound;
use rayon::prelude::*;

use super::diving::dive_from_point;
use super::refinement::{LocalRefiner, exploits_tolerance};
use crate::solve::state::SearchState;

/// The work of local solves, as a fraction of the tree's: without an incumbent, and with one.
const FEASIBILITY_SEARCH_FRACTION: f64 = 0.6;
const IMPROVEMENT_SEARCH_FRACTION: f64 = 0.15;

/// One in this many local searches from a fractional point is a dive.
const DIVE_PERIOD: usize = 4;

/// When a tree stops. Work is counted from the tree's creation, in units of about 0.1 µs.
#[derive(Clone, Copy, Default)]
pub(super) struct TreeBudget {
    /// The tree gets this much work and this many nodes, whatever its progress.
    pub(super) min_work: f64,
    pub(super) min_node_count: usize,
    pub(super) max_work: f64,
    /// Between the limits, it continues while each doubling of the work reduces the gap to this fraction.
    pub(super) max_gap_ratio: f64,
    pub(super) stops_when_feasible: bool,
}

/// A tree, and the record by which its progress is judged.
pub(super) struct TreeRun<Relaxation: NodeRelaxation> {
    name: &'static str,
    pub(super) tree: BranchAndBound<Relaxation>,
    pub(super) budget: TreeBudget,
    /// The work and the bound of the open nodes after each batch.
    history: Vec<(usize, f64)>,
    local_search_work: usize,
    /// The number of batches after which there was a budget for a local search.
    search_count: usize,
}

impl<Relaxation: NodeRelaxation> TreeRun<Relaxation> {
    pub(super) fn from_relaxation(name: &'static str, relaxation: Result<Relaxation, &str>) -> Option<Self> {
        let relaxation =
            relaxation.inspect_err(|reason| log::debug!("no {name} relaxations, because {reason}")).ok()?;
        let (tree, budget) = (BranchAndBound::new(relaxation), TreeBudget::default());
        Some(Self { name, tree, budget, history: Vec::new(), local_search_work: 0, search_count: 0 })
    }

    /// Solves batches of nodes within the budget. Returns whether it paused because the work reached
    /// `pause_work`, and so can continue.
    pub(super) fn close_gap(
        &mut self,
        refiner: &LocalRefiner,
        state: &mut SearchState,
        pause_work: f64,
    ) -> bool {
        let (execution, model, budget) = (refiner.context.execution, &*refiner.context.model, self.budget);
        let initial_node_count = self.tree.node_count();
        let reason = loop {
            let (cutoff, work) =
                (invert_objective_transforms(model, state.compute_cutoff()), self.tree.work_units() as f64);
            match () {
                () if state.should_stop() || budget.stops_when_feasible && cutoff.is_finite() => {
                    break "the search is finished";
                }
                () if !self.tree.can_continue(cutoff) => break "no node can be solved",
                () if work < budget.min_work || self.tree.node_count() < budget.min_node_count => {}
                () if work > budget.max_work => break "its budget is spent",
                () if self.compute_gap_ratio(cutoff) <= budget.max_gap_ratio => {}
                () => break "the gap is closing too slowly",
            }
            if work >= pause_work {
                return true;
            }
            let starts = self.tree.solve_batch(execution, cutoff);
            self.history.push((self.tree.work_units(), self.tree.open_bound()));
            // The tree's bound is the least checked bound of its nodes, and +∞ if all are infeasible.
            let range = Interval::new(self.tree.lower_bound(), f64::MAX);
            state.offer_bound(CheckedBound::from_enclosure(range).apply_objective_transforms(model));
            self.refine_starts(refiner, state, starts, cutoff);
        };
        let Self { name, tree, local_search_work, .. } = self;
        if tree.node_count() > initial_node_count {
            log::debug!(
                "branch and bound with {name} relaxations stopped, because {reason}: {} nodes solved, {} open, \
                 bound {}, work {} and {local_search_work} in local solves",
                tree.node_count(),
                tree.open_count(),
                tree.lower_bound(),
                tree.work_units(),
            );
        }
        false
    }

    /// The gap, relative to what it was at half of the work so far.
    fn compute_gap_ratio(&self, cutoff: f64) -> f64 {
        let index = self.history.partition_point(|entry| 2 * entry.0 <= self.tree.work_units());
        let earlier_bound = index.checked_sub(1).map_or(f64::NEG_INFINITY, |index| self.history[index].1);
        (cutoff - self.tree.open_bound()) / (cutoff - earlier_bound)
    }

    /// Refines the starts that can close a node or improve the incumbent, and others as the budget allows.
    fn refine_starts(
        &mut self,
        refiner: &LocalRefiner,
        state: &mut SearchState,
        starts: Vec<HeuristicStart>,
        cutoff: f64,
    ) {
        let fraction =
            if cutoff.is_finite() { IMPROVEMENT_SEARCH_FRACTION } else { FEASIBILITY_SEARCH_FRACTION };
        let has_budget = self.local_search_work as f64 <= fraction * self.tree.work_units() as f64;
        let mut qualities = Vec::new();
        let mut is_selected = |start: &HeuristicStart| {
            let is_first = !qualities.contains(&start.quality);
            qualities.push(start.quality);
            start.assignment.is_some()
                || is_first && start.quality <= StartQuality::Feasible
                || has_budget && qualities.len() == 1
        };
        let starts: Vec<HeuristicStart> = starts.into_iter().filter(|start| is_selected(start)).collect();
        // A dive costs many local solves, so most fractional points are only rounded.
        let should_dive = self.search_count % DIVE_PERIOD == 1;
        self.search_count += usize::from(has_budget);
        let gap_tolerance = refiner.context.settings.gap_tolerance;
        let refine_start =
            |HeuristicStart { point, assignment, quality, estimate }: HeuristicStart| match quality {
                StartQuality::Exact | StartQuality::Feasible => {
                    let assignment = assignment.unwrap_or_else(|| refiner.round_to_assignment(&point));
                    refiner.approach_discontinuities(
                        &assignment,
                        &point,
                        estimate + 0.01 * gap_tolerance * estimate.abs(),
                    )
                }
                StartQuality::Fractional if should_dive => dive_from_point(refiner, &point),
                _ => refiner.refine_point(&point),
            };
        let candidates: Vec<_> = starts.into_par_iter().with_max_len(1).map(refine_start).collect();
        self.local_search_work += candidates.iter().map(|candidate| candidate.work).sum::<usize>();
        state.offer_candidates(
            Phase::BranchAndBound,
            candidates.into_iter().filter(|candidate| !exploits_tolerance(candidate)),
        );
    }
}

/// The least value of the model's objective at which the minimized objective is at least `value`, by bisection
/// over the floating-point numbers.
pub(super) fn invert_objective_transforms(model: &Model, value: f64) -> f64 {
    if !value.is_finite() || model.apply_objective_transforms(value) == (value, 1.0) {
        return value;
    }
    // This maps the order of the numbers to that of the integers, and is its own inverse.
    let reorder_bits = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
    let [mut low, mut high] = [f64::MIN, f64::MAX].map(|x| reorder_bits(x.to_bits().cast_signed()));
    let to_number = |key: i64| f64::from_bits(reorder_bits(key).cast_unsigned());
    while low.abs_diff(high) > 1 {
        let middle = low.midpoint(high);
        *if model.apply_objective_transforms(to_number(middle)).0 >= value { &mut high } else { &mut low } =
            middle;
    }
    to_number(high)
}
