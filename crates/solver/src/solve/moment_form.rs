//! The stage for problems in moment form: a divergence under constraints that are linear once a few scalars are
//! fixed. It works on the expression graph, so a problem that it settles never has its model built.

use baresim_core::Phase;
use baresim_model::moment::MomentProblem;
use baresim_optimize::moment::{MomentMinimum, solve_moment_problem};

use super::context::SolveContext;
use super::feasibility::Candidate;
use super::state::SearchState;

/// The later stages are as fast below these numbers of records: the first for a problem with nonlinear rows,
/// and the second for one with linear rows.
const MIN_NONLINEAR_RECORD_COUNT: usize = 32;
const MIN_LINEAR_RECORD_COUNT: usize = 1000;

/// From this many records on, the later stages cannot search as widely as this one, so its local minimum is final.
const MIN_SETTLED_RECORD_COUNT: usize = 100;

/// Both sides of at most this many equalities on a `cvar` are tried.
const MAX_RELAXED_EQUALITY_COUNT: u32 = 3;

/// Offers the minima and the bound of the problem's moment form, if it has one. Returns whether the search is
/// over.
pub(super) fn solve_moment_form(context: &SolveContext, state: &mut SearchState) -> bool {
    let problem = context.problem;
    let (mut cap_mask, mut mask_count) = (0, u32::from(problem.size() >= MIN_NONLINEAR_RECORD_COUNT));
    while cap_mask < mask_count && !state.should_stop() {
        let form = MomentProblem::from_problem(problem, cap_mask)
            .inspect_err(|reason| log::debug!("no moment form: {reason}"));
        let Ok(form) = form else { break };
        if form.record_count()
            < if form.is_linear() { MIN_LINEAR_RECORD_COUNT } else { MIN_NONLINEAR_RECORD_COUNT }
        {
            break;
        }
        (cap_mask, mask_count) =
            (cap_mask + 1, 1 << form.relaxed_equality_count.min(MAX_RELAXED_EQUALITY_COUNT));
        let (start, gap_tolerance) = (problem.start.as_deref(), context.settings.gap_tolerance);
        let solution = solve_moment_problem(context.execution, &form, problem.size(), start, gap_tolerance);
        let is_large = form.record_count() >= MIN_SETTLED_RECORD_COUNT;
        drop(form);
        let candidates =
            Vec::from_iter(solution.minima.into_iter().map(|minimum| evaluate_minimum(context, minimum)));
        let is_settled =
            is_large && candidates.first().is_some_and(|best| best.is_converged && best.is_feasible());
        state.offer_candidates(Phase::ParametricSearch, candidates);
        state.offer_bound(solution.bound);
        if is_settled {
            return true;
        }
    }
    state.should_stop()
}

fn evaluate_minimum(context: &SolveContext, minimum: MomentMinimum) -> Candidate {
    let MomentMinimum { point, is_converged, max_value, multipliers } = minimum;
    let candidate = context.evaluate_point(point);
    let is_converged = is_converged && candidate.value <= max_value;
    Candidate { is_converged, multipliers: is_converged.then_some(multipliers), ..candidate }
}
