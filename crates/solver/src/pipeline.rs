//! A whole solve: the search, then the statistical analyses of its minimizer. The estimators call the search
//! themselves, so they are joined to it here, above both.

use baresim_core::{Result, Status};
use baresim_engine::ExecutionContext;
use baresim_model::problem::Problem;

use crate::estimate;
use crate::solve::{Solution, run_stages};

/// Finds the optimum of `problem`, and checks it against the estimate from a simulation.
pub fn solve_problem(execution: &ExecutionContext, problem: &Problem) -> Result<Solution> {
    let mut solution = find_optimum(execution, problem)?;
    // The estimate is not worth the evaluations of a caller's function.
    if let Some(minimizer) = get_local_minimizer(&solution).filter(|_| solution.evaluations() == 0) {
        solution.estimate = estimate::estimate_local_minimum(execution, problem, minimizer);
        solution.update_totals(execution);
    }
    Ok(solution)
}

/// Finds the optimum of `problem` without that estimate, which costs more than a small convex solve.
pub fn find_optimum(execution: &ExecutionContext, problem: &Problem) -> Result<Solution> {
    let mut solution = run_stages(execution, problem)?;
    solution.sampling_error =
        get_local_minimizer(&solution).and_then(|point| estimate::sampling_error(problem, point));
    Ok(solution)
}

fn get_local_minimizer(solution: &Solution) -> Option<&[f64]> {
    solution.minimizer().filter(|_| solution.status() == Status::Solved)
}
