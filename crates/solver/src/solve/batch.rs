//! Solves many instances of a problem in parallel, as a sweep, a range or a bootstrap does.

use std::convert::Infallible;

use baresim_core::Result;
use baresim_engine::ExecutionContext;
use rayon::prelude::*;

use super::Solution;

/// Instances are solved in groups. The group size doubles while every solve takes less than
/// `FAST_SOLVE_SECONDS` and a group's minimizers fit in `MAX_GROUP_ENTRY_COUNT`, which keeps both thread idle
/// time and result latency low.
const FAST_SOLVE_SECONDS: f64 = 0.02;
const MAX_GROUP_ENTRY_COUNT: usize = 1 << 22;
const MAX_GROUP_SIZE: usize = 1024;

/// Calls `solve_instance` for each index below `count`, in parallel and with a context of its own, and passes
/// the results to `on_result` in order.
///
/// The time limit applies to the whole batch. After a stop, instances that were not started are skipped.
pub fn solve_batch(
    execution: &ExecutionContext,
    count: usize,
    solve_instance: impl Fn(&ExecutionContext, usize) -> Result<Solution> + Sync,
    mut on_result: impl FnMut(usize, Result<Solution>) + Send,
) {
    let solve = |index: usize| solve_instance(&execution.create_child(), index);
    let (mut first_index, mut group_size) = (0, execution.total_thread_count());
    while first_index < count {
        // The first instance is always started, so that a batch that is stopped immediately reports a status.
        let solve_unless_stopped = |&offset: &usize| {
            (offset == 0 || !execution.is_stopped()).then(|| solve(first_index + offset).ok())
        };
        let Ok(results) = execution.distribute_tasks(group_size.min(count - first_index), |offsets| {
            Ok::<_, Infallible>(
                offsets.par_iter().with_max_len(1 + offsets.len() / 64).map(solve_unless_stopped).collect(),
            )
        });
        let solutions = || results.iter().flatten().flatten();
        let should_stop = execution.is_stopped() && solutions().any(Solution::is_unfinished);
        // The durations stored in the solutions are identical on every rank.
        let can_grow = solutions().all(|solution| {
            let entry_count = solution.minimizer().map_or(0, <[f64]>::len);
            solution.seconds() < FAST_SOLVE_SECONDS && entry_count * group_size <= MAX_GROUP_ENTRY_COUNT
        });
        for result in results {
            // Errors are not sent between ranks, so each rank repeats the solve to reproduce the error.
            if let Some(solution) = result {
                on_result(first_index, solution.map_or_else(|| solve(first_index), Ok));
            }
            first_index += 1;
        }
        if should_stop {
            return;
        }
        if can_grow {
            group_size = (2 * group_size).min(MAX_GROUP_SIZE.max(group_size));
        }
    }
}
