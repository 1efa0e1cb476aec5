//! The least and the greatest value of an objective over one feasible set.

use baresim_engine::ExecutionContext;
use baresim_solver::pipeline::solve_problem;
use baresim_solver::solve::solve_batch;

use crate::{Problem, Result, Solution, Status};

/// Both optima of an objective. Under a divergence constraint they are an empirical-likelihood interval, or
/// a robust bound.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Range {
    /// The problem as a minimization, and its solution.
    pub min: (Problem, Solution),
    /// The problem as a maximization, and its solution.
    pub max: (Problem, Solution),
}

impl Range {
    pub(crate) fn solve(context: &ExecutionContext, problem: &Problem) -> Result<Self> {
        let problems = [false, true].map(|is_maximum| Problem::from(problem.as_ref().with_sense(is_maximum)));
        let solve_side =
            |context: &ExecutionContext, side: usize| solve_problem(context, problems[side].as_ref());
        let mut results = [None, None];
        solve_batch(context, 2, solve_side, |side, result| results[side] = Some(result));
        // A side that a stop kept from starting returns at once, with the status of that stop.
        let [min, max] = std::array::from_fn(|side| {
            results[side].take().unwrap_or_else(|| solve_side(&context.create_child(), side))
        });
        let [minimization, maximization] = problems;
        Ok(Self { min: (minimization, min?), max: (maximization, max?) })
    }

    /// The first status of the two that is not [`Status::Solved`].
    pub fn status(&self) -> Status {
        if self.min.1.status() == Status::Solved { self.max.1.status() } else { self.min.1.status() }
    }
}
