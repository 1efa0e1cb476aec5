//! The solver. A convex problem takes one local solve. Any other goes to the `gradient_based` search, or to
//! the `derivative_free` search if derivatives are unavailable or disabled. Every point is evaluated on the
//! original problem.

mod batch;
mod candidate;
mod conflict;
mod context;
mod convex;
mod cross_entropy;
mod derivative_free;
mod driver;
mod evaluation_budget;
mod feasibility;
mod gradient_based;
mod heuristic;
mod lazy_model;
mod moment_form;
mod projection;
mod ratio;
mod report;
mod scaling;
mod settings;
mod shadow_price;
mod solution;
mod solution_pool;
mod state;
mod statistics;
mod tolerance;

use std::borrow::Cow;

use baresim_core::{Result, Status};
use baresim_engine::ExecutionContext;
use baresim_model::problem::Problem;
pub use batch::solve_batch;
pub use conflict::{Conflict, ConflictCause, ConflictMember, TargetChange};
use context::SolveContext;
pub use solution::{Alternative, ConditionReport, Multiplier, Solution};
pub use statistics::PhaseStatistics;

/// Runs the search, then the analyses of its result, then the report.
pub(crate) fn run_stages(execution: &ExecutionContext, problem: &Problem) -> Result<Solution> {
    if problem.has_random_inputs() {
        return Err(baresim_core::Error::Input(
            "a problem with `[random]` has no optimum: use `probability` for the probability of its event"
                .into(),
        ));
    }
    let context = SolveContext::new(execution, problem);
    let state = driver::run_search(&context)?;
    let termination = state.get_termination();
    log::debug!("the search terminated as {termination:?}, with the gap {:?}", state.compute_gap());
    for PhaseStatistics { phase, candidate_count, improvement_count, seconds } in &state.statistics {
        log::debug!(
            "{phase}: {candidate_count} candidates, {improvement_count} improvements, {seconds:.3} s"
        );
    }
    let evaluate_center = || Cow::Owned(context.evaluate_point(context.scaling.center.clone()));
    let best = state.best_candidate().map_or_else(evaluate_center, Cow::Borrowed);
    context.reserve_evaluation(evaluation_budget::Purpose::Report);
    let point_report = context.checker().build_report(&best.point);
    let minimum = (termination.to_status() == Status::Solved).then_some(&*best);
    let analysis = report::Analysis {
        conflict: conflict::find_conflict(&context, termination, &best.point, &point_report.violations),
        multipliers: shadow_price::compute_shadow_prices(&context, minimum),
        max_violation: best.violation,
        point_report,
    };
    Ok(report::build_solution(&context, state, termination, analysis))
}

/// Returns the distinct local minimizers of `problem`, in ascending order of objective value.
pub(crate) fn find_local_minima(execution: &ExecutionContext, problem: &Problem) -> Result<Vec<Vec<f64>>> {
    let context = SolveContext::new(execution, problem);
    Ok(driver::run_search(&context)?.pool.minima.into_iter().map(|candidate| candidate.point).collect())
}
