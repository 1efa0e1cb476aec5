//! The order of the stages of a search. Each offers candidates or a checked bound to the [`SearchState`].

use baresim_core::Result;

use super::context::SolveContext;
use super::state::SearchState;
use super::{convex, derivative_free, gradient_based, moment_form, ratio};

/// Searches for the global minimum.
pub(super) fn run_search<'a>(context: &'a SolveContext) -> Result<SearchState<'a>> {
    let (model, mut state) = (&context.model, SearchState::new(context));
    if context.settings.uses_derivatives && moment_form::solve_moment_form(context, &mut state) {
        return Ok(state);
    }
    if context.execution.allows_derivatives() && model.has_objective || model.presolve_infeasibility > 0.0 {
        convex::solve_convex(context, &mut state);
    }
    if state.should_stop() {
        return Ok(state);
    }
    if is_settled(context, &state) {
        log::debug!(
            "the value has settled: a local solve of the convex model converged, but its gap is open"
        );
    } else if context.settings.uses_derivatives && model.is_complete() {
        ratio::minimize_ratio(context, &mut state);
        if !state.should_stop() {
            gradient_based::find_minimum(context, &mut state)?;
        }
    } else {
        log::debug!("the search uses no derivatives: they are disabled, or a part of the problem has none");
        derivative_free::find_minimum(context, &mut state)?;
    }
    Ok(state)
}

/// Whether the incumbent comes from the converged solve of a large convex model. Every heuristic would only
/// repeat that solve. On a small model they are cheap, and can correct a solve that converged too early.
fn is_settled(context: &SolveContext, state: &SearchState) -> bool {
    const MIN_NONZERO_COUNT: usize = 50_000;
    state.incumbent().is_some_and(|incumbent| incumbent.is_converged)
        && context.model.nonzero_count() >= MIN_NONZERO_COUNT
        && context.model.is_convex()
}

/// Runs only the stages that offer bounds, until one of them finds a feasible point.
pub(super) fn run_feasibility_search<'a>(context: &'a SolveContext) -> SearchState<'a> {
    let mut state = SearchState::new(context);
    if moment_form::solve_moment_form(context, &mut state) || state.incumbent().is_some() {
        return state;
    }
    convex::solve_convex(context, &mut state);
    if state.incumbent().is_none() && !state.should_stop() {
        gradient_based::run_branch_and_bound(context, &mut state);
    }
    state
}
