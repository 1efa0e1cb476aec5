//! Explains why a problem is infeasible. A proposed conflict is reported only after a subproblem of its members
//! alone has been proved infeasible.

mod description;
mod linear;

use baresim_model::problem::Problem;
use baresim_optimize::conflict::find_minimal_subset;
pub use description::{Conflict, ConflictCause, ConflictMember, TargetChange};

use super::context::SolveContext;
use super::driver;
use super::feasibility::ACTIVE_TOLERANCE;
use super::state::Termination;

/// The filter over whole constraints may solve this many subproblems, divided by the size of the model.
const MAX_FILTER_WORK: usize = 20_000_000;
const MIN_FILTER_SOLVE_COUNT: usize = 12;

/// Returns a proved conflict, if one is found. `point` is the least infeasible point, and `violations` are those
/// of the constraints there.
pub(super) fn find_conflict(
    context: &SolveContext,
    termination: Termination,
    point: &[f64],
    violations: &[f64],
) -> Option<Conflict> {
    if !matches!(termination, Termination::ProvedInfeasible | Termination::NoFeasiblePoint)
        || context.execution.is_stopped()
    {
        return None;
    }
    let proposal =
        linear::find_constant_entry(context, point).or_else(|| linear::find_conflict(context, point));
    match proposal {
        Some(conflict)
            if is_proved_infeasible(context, &select_members(context.problem, &conflict.members)) =>
        {
            return Some(conflict);
        }
        _ => {
            log::debug!("no conflict among the linear constraints was proved; the proposal was {proposal:?}")
        }
    }
    (termination == Termination::ProvedInfeasible).then(|| Conflict {
        cause: ConflictCause::General,
        members: filter_constraints(context, violations),
        target_changes: Vec::new(),
    })
}

/// Returns whether each constraint clashes: it is a member of `conflict`, or an unproved search left it no slack.
pub(super) fn mark_clashes(
    conflict: Option<&Conflict>,
    termination: Termination,
    violations: &[f64],
) -> Vec<bool> {
    let is_unexplained = conflict.is_none()
        && matches!(termination, Termination::ProvedInfeasible | Termination::NoFeasiblePoint);
    let mut clashes =
        Vec::from_iter(violations.iter().map(|&violation| is_unexplained && violation >= -ACTIVE_TOLERANCE));
    conflict
        .iter()
        .flat_map(|conflict| &conflict.members)
        .for_each(|member| clashes[member.constraint_index] = true);
    clashes
}

fn is_proved_infeasible(context: &SolveContext, subproblem: &Problem) -> bool {
    let subcontext = SolveContext::new(context.execution, subproblem);
    driver::run_feasibility_search(&subcontext).get_termination() == Termination::ProvedInfeasible
}

fn select_members(problem: &Problem, members: &[ConflictMember]) -> Problem {
    let mut subproblem = problem.select_constraints(&[]);
    for ConflictMember { constraint_index, entries } in members {
        let constraint = &problem.constraints[*constraint_index];
        subproblem.constraints.push(match entries[..] {
            [] => constraint.clone(),
            _ => problem.select_entries(&mut subproblem.graph, constraint, entries),
        });
    }
    subproblem
}

/// Removes the constraints that the proof does not need, preferring to keep the most violated. Those that have
/// not been tested when the budget ends remain, so the result is still infeasible.
fn filter_constraints(context: &SolveContext, violations: &[f64]) -> Vec<ConflictMember> {
    let to_members = |indices: &[usize]| {
        Vec::from_iter(
            indices.iter().map(|&constraint_index| ConflictMember { constraint_index, entries: Vec::new() }),
        )
    };
    let mut indices = Vec::from_iter(0..violations.len());
    indices.sort_by(|&a, &b| violations[b].total_cmp(&violations[a]));
    let mut remaining_solves =
        0..(MAX_FILTER_WORK / context.model.nonzero_count()).max(MIN_FILTER_SOLVE_COUNT);
    let mut indices = find_minimal_subset(&indices, |subset| {
        remaining_solves.next().is_some()
            && !context.execution.is_stopped()
            && is_proved_infeasible(context, &select_members(context.problem, &to_members(subset)))
    });
    indices.sort_unstable();
    to_members(&indices)
}
