//! The stage that solves a convex model.

use baresim_core::Phase;
use baresim_optimize::local::{self, LocalSolveOptions, TerminationStatus};

use super::context::SolveContext;
use super::state::SearchState;

/// The local solvers aim at this fraction of the gap tolerance, because the problem's objective and the
/// model's differ by rounding.
const GAP_FRACTION: f64 = 0.1;

/// Solves the model once if it is convex.
///
/// The model may be a relaxation that omits constraints or allows a zero denominator. Its bound holds for the
/// problem, and its minimizer is optimal if it satisfies the original constraints.
pub(super) fn solve_convex(context: &SolveContext, state: &mut SearchState) {
    let reformulation = context.model.reformulate_fractions();
    let model = reformulation.as_ref().map_or(&*context.model, |reformulation| &reformulation.model);
    let mut options = LocalSolveOptions::new(&context.scaling.center, &context.scaling.scales);
    options.gap_tolerance = options.gap_tolerance.min(GAP_FRACTION * context.settings.gap_tolerance);
    let Some(mut solution) = local::solve_convex(context.execution, model, &options) else {
        log::debug!("the model is not proved convex");
        return;
    };
    if solution.status == TerminationStatus::Infeasible {
        // The multipliers that certify infeasibility have diverged. An elastic solve gives a meaningful least
        // infeasible point.
        let elastic_options = LocalSolveOptions { is_elastic: true, ..options };
        let elastic_solution = local::solve_without_sqp(context.execution, model, &elastic_options);
        solution.point = elastic_solution.map_or(solution.point, |elastic_solution| elastic_solution.point);
    }
    if solution.status == TerminationStatus::Unbounded && !model.is_complete() {
        // The ray may violate a constraint that the model omits.
        solution.status = TerminationStatus::Stalled;
    }
    if let Some(reformulation) = &reformulation {
        reformulation.restore_multipliers(&solution.point, &mut solution.multipliers);
    }
    if model.has_objective || solution.dual_bound.is_infeasible() {
        state.offer_bound(solution.dual_bound.apply_objective_transforms(model));
    }
    state.offer_candidates(Phase::ConvexSolve, [context.evaluate_local_solution(solution)]);
}
