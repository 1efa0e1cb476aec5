//! Engine tests and their shared fixtures.

mod generated_kernels;
mod rounding;
mod sampling_passes;
mod tapes;

use baresim_core::Result;
use baresim_model::problem::{Domain, Problem};

use super::{ExecutionContext, IntegrandSpec, LogWeight, Proposal, WeightAccumulator};
use crate::law::{Block, Law};
use crate::{Engine, Options};

pub(super) fn with_context<T: Send>(
    options: &Options,
    operation: impl FnOnce(&ExecutionContext) -> Result<T> + Send,
) -> T {
    Engine::new().run(options, operation).unwrap()
}

fn build_problem(variable_count: usize, objective: &str, constraint: &str) -> Problem {
    let builder = Problem::minimize(objective).over(Domain::Reals).size(variable_count);
    builder.subject_to(constraint).build().unwrap_or_else(|error| panic!("{error}"))
}

/// Returns `block_count` blocks of equal `size`, whose components of V have means from 1 to 2.
fn create_blocks(block_count: usize, size: f64) -> Vec<Block> {
    (0..block_count)
        .map(|k| Block { size, mean: 1.0 + k as f64 / block_count as f64, scale: 1.0 / size, offset: 0.0 })
        .collect()
}

fn create_integrand(problem: &Problem, law: Law, normalize: bool) -> IntegrandSpec<'_> {
    IntegrandSpec {
        graph: &problem.graph,
        law,
        normalize,
        indicator: problem.constraints[0].predicate,
        objective: Some(problem.objective),
        point_log_weight: None,
        sums_log_weight: None,
    }
}

/// Returns a mixture proposal with the given number of log weights.
fn create_proposal(blocks: Vec<Block>, log_weights: usize, replicate_count: u64) -> Proposal {
    let create_coefficients = |j: usize| {
        (0..blocks.len()).map(|k| ((k + 3 * j) as f64).sin() / (blocks.len() as f64).sqrt()).collect()
    };
    let log_weights = (0..log_weights)
        .map(|j| LogWeight { constant: -1e4 + j as f64, coefficients: create_coefficients(j) })
        .collect();
    Proposal { blocks, log_weights, replicate_count }
}

/// Executes an importance sampling pass that is long enough for `Backend::Auto` to offload it.
pub(super) fn execute_long_pass(
    context: &ExecutionContext,
    pass_index: u32,
) -> Result<Vec<WeightAccumulator>> {
    let problem = build_problem(20, "q[0] * q[1]", "dot(arange(20), q) >= 310");
    context.accumulate_weights(
        &create_integrand(&problem, Law::NORMAL, false),
        pass_index,
        &[create_proposal(create_blocks(20, 4.0), 1, 200_000)],
    )
}
