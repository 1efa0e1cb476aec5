//! Large neighborhood search (Shaw, 1998) for integer variables: fixes most of them at the incumbent's values,
//! and searches a small tree over the others. Its bounds are discarded.

use baresim_core::Phase;
use baresim_model::model::Model;
use baresim_optimize::branch_and_bound::{
    BranchAndBound, HeuristicStart, PolyhedralRelaxation, StartQuality,
};
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use rayon::prelude::*;

use super::refinement::{LocalRefiner, exploits_tolerance};
use super::tree_run::invert_objective_transforms;
use crate::solve::context::Stage;
use crate::solve::feasibility::Candidate;
use crate::solve::state::SearchState;

/// With fewer integer variables than this, the main tree is as fast.
const MIN_INTEGER_COUNT: usize = 10;

/// The number of neighborhoods that are searched in parallel, and the work limit of each.
const BATCH_SIZE: usize = 2;
const MAX_NEIGHBORHOOD_WORK: usize = 200_000;

/// The initial fraction of the integer variables that is free. It grows by `ADAPTATION_FACTOR` after a
/// neighborhood is exhausted, and shrinks by it after one reaches the work limit.
const INITIAL_FREE_FRACTION: f64 = 0.3;
const ADAPTATION_FACTOR: f64 = 1.08;

pub(super) struct NeighborhoodSearch<'a> {
    refiner: &'a LocalRefiner<'a>,
    integer_variables: Vec<usize>,
    free_fraction: f64,
    searched_count: usize,
    work: usize,
}

impl<'a> NeighborhoodSearch<'a> {
    pub(super) fn new(refiner: &'a LocalRefiner<'a>) -> Self {
        let integer_variables = refiner.context.model.find_integer_variables();
        Self { refiner, integer_variables, free_fraction: INITIAL_FREE_FRACTION, searched_count: 0, work: 0 }
    }

    /// Searches neighborhoods of the incumbent while the total work leaves room for one within `max_work`.
    pub(super) fn search_until(&mut self, state: &mut SearchState, max_work: f64) {
        let context = self.refiner.context;
        while self.integer_variables.len() >= MIN_INTEGER_COUNT
            && ((self.work + MAX_NEIGHBORHOOD_WORK) as f64) < max_work
            && !state.should_stop()
            && let Some(incumbent) = state.incumbent()
        {
            let cutoff = invert_objective_transforms(&context.model, state.compute_cutoff());
            let search = |index| {
                let rng = &mut context.create_rng(Stage::NeighborhoodSearch, self.searched_count + index);
                self.search_neighborhood(&self.fix_variables(&incumbent.point, rng), &incumbent.point, cutoff)
            };
            let results: Vec<_> = (0..BATCH_SIZE).into_par_iter().map(search).collect();
            self.searched_count += BATCH_SIZE;
            for (candidate, work) in results {
                let factor =
                    if work < MAX_NEIGHBORHOOD_WORK { ADAPTATION_FACTOR } else { ADAPTATION_FACTOR.recip() };
                self.free_fraction = (self.free_fraction * factor).clamp(0.02, 0.9);
                self.work += work + candidate.as_ref().map_or(0, |candidate| candidate.work);
                state.offer_candidates(
                    Phase::BranchAndBound,
                    candidate.filter(|candidate| !exploits_tolerance(candidate)),
                );
            }
        }
    }

    /// The model with most integer variables fixed at `center`. Those of one constraint are freed together,
    /// since they can seldom move alone.
    fn fix_variables(&self, center: &[f64], rng: &mut impl Rng) -> Model {
        let mut model: Model = self.refiner.branching.model().clone();
        let mut is_free = vec![false; model.variable_count() + model.atoms.len()];
        let (target_count, row_probability) =
            (self.free_fraction * self.integer_variables.len() as f64, rng.random::<f64>());
        let count_free =
            |is_free: &[bool]| self.integer_variables.iter().filter(|&&index| is_free[index]).count() as f64;
        while count_free(&is_free) < target_count {
            self.integer_variables.choose(rng).into_iter().for_each(|&index| is_free[index] = true);
            let mut worklist = Vec::from_iter(
                model.rows.choose(rng).filter(|_| rng.random_bool(row_probability)).map(|row| row.expr),
            );
            while let Some(expr) = worklist.pop() {
                for (index, _) in model.view(expr).terms() {
                    if !std::mem::replace(&mut is_free[index], true)
                        && let Some(atom) = model.get_atom(index)
                    {
                        atom.for_each_argument(|argument| worklist.push(argument));
                    }
                }
            }
        }
        for &index in self.integer_variables.iter().filter(|&&index| !is_free[index]) {
            (model.lower[index], model.upper[index]) = (center[index].round(), center[index].round());
        }
        model
    }

    /// The refinement of the most promising point of `model` with an objective below `cutoff`, and the work of
    /// its tree.
    fn search_neighborhood(
        &self,
        model: &Model,
        center: &[f64],
        mut cutoff: f64,
    ) -> (Option<Candidate>, usize) {
        let context = self.refiner.context;
        let Ok(relaxation) = PolyhedralRelaxation::new(model, center, &context.scaling.scales) else {
            return (None, MAX_NEIGHBORHOOD_WORK);
        };
        let (mut tree, mut best_start) = (BranchAndBound::new(relaxation), None::<HeuristicStart>);
        while tree.can_continue(cutoff)
            && tree.work_units() < MAX_NEIGHBORHOOD_WORK
            && !context.execution.is_stopped()
        {
            for start in tree.solve_batch(context.execution, cutoff) {
                if start.quality <= StartQuality::Feasible && start.estimate < cutoff {
                    cutoff = start.estimate - context.settings.gap_tolerance * start.estimate.abs();
                    best_start = Some(start);
                } else if start.quality == StartQuality::Integral
                    && best_start.as_ref().is_none_or(|best| best.quality == start.quality)
                {
                    // The deepest integral node has the most accurate relaxation.
                    best_start = Some(start);
                }
            }
        }
        (
            best_start.map(|start| self.refiner.refine_point(&start.point)),
            tree.work_units() + 4 * model.nonzero_count(),
        )
    }
}
