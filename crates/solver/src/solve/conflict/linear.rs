//! Translates a conflict among the model's linear rows to entries and targets of the problem.

use std::collections::{BTreeMap, HashSet};

use baresim_model::model::RowOrigin;
use baresim_model::problem::{Domain, Problem};
use baresim_optimize::conflict::{LinearCause, LinearConflict, find_linear_conflict};

use super::description::{Conflict, ConflictCause, ConflictMember, TargetChange};
use crate::solve::context::SolveContext;

/// A constraint with a smaller relative violation has only the residual of the elastic program.
const MIN_VIOLATION: f64 = 1e-7;

/// An entry with a smaller relative miss of its target has only rounding error.
const MIN_RELATIVE_CHANGE: f64 = 1e-9;

/// An entry of a constraint that misses its target at some point.
struct Miss {
    constraint_index: usize,
    entry: usize,
    value: f64,
    target: f64,
}

fn to_entry(origin: RowOrigin) -> Option<(usize, usize)> {
    let RowOrigin::Constraint { constraint_index, element_index } = origin else { return None };
    Some((constraint_index as usize, element_index as usize))
}

/// Lists the entries of the constraints at `constraint_indices` that miss their targets at `point`.
fn list_misses(
    problem: &Problem,
    constraint_indices: impl Iterator<Item = usize>,
    point: &[f64],
) -> Vec<Miss> {
    let comparisons = Vec::from_iter(constraint_indices.flat_map(|index| {
        problem
            .list_entrywise_comparisons(&problem.constraints[index])
            .into_iter()
            .map(move |comparison| (index, comparison))
    }));
    let sides = problem.evaluate_sides(comparisons.iter().map(|(_, comparison)| comparison), point);
    let mut misses = Vec::new();
    for &(constraint_index, ref comparison) in &comparisons {
        for entry in 0..comparison.entry_count {
            let (value, target) = sides.get_sides(comparison, entry);
            if comparison.sense.compute_slack(value, target)
                < -MIN_RELATIVE_CHANGE * value.abs().min(target.abs())
            {
                misses.push(Miss { constraint_index, entry, value, target });
            }
        }
    }
    misses
}

/// Finds an entry that misses its target at `point` and has no row, because presolve found it constant.
pub(super) fn find_constant_entry(context: &SolveContext, point: &[f64]) -> Option<Conflict> {
    let (problem, model) = (context.problem, &*context.model);
    (model.presolve_infeasibility > 0.0).then_some(())?;
    let origins =
        model.rows.iter().map(|row| row.origin).chain(model.bounds.iter().map(|bound| bound.origin));
    let varying_entries: HashSet<_> = origins.filter_map(to_entry).collect();
    let lowered_indices =
        (0..problem.constraints.len()).filter(|index| !model.omitted_constraints.contains(index));
    let Miss { constraint_index, entry, value, target } =
        list_misses(problem, lowered_indices, point).into_iter().find(|miss| {
            miss.target.is_finite() && !varying_entries.contains(&(miss.constraint_index, miss.entry))
        })?;
    Some(Conflict {
        cause: ConflictCause::ConstantEntry { value, target },
        members: vec![ConflictMember { constraint_index, entries: vec![entry] }],
        target_changes: Vec::new(),
    })
}

/// Proposes a conflict among the linear constraints. `point` is any point of the domain.
pub(super) fn find_conflict(context: &SolveContext, point: &[f64]) -> Option<Conflict> {
    let problem = context.problem;
    let domain_lower = if problem.domain == Domain::Reals { f64::NEG_INFINITY } else { 0.0 };
    let LinearConflict { cause, rows, bound_constraints, least_violation_point } =
        find_linear_conflict(context.execution, &context.model, domain_lower, &context.scaling.scales)?;
    let mut entries_by_constraint: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (constraint_index, entry) in rows.into_iter().filter_map(to_entry) {
        entries_by_constraint.entry(constraint_index).or_default().push(entry);
    }
    let bound_members = bound_constraints.into_iter().map(|index| (index as usize, Vec::new()));
    let to_member = |(constraint_index, mut entries): (usize, Vec<usize>)| {
        entries.sort_unstable();
        entries.dedup();
        if problem.list_entrywise_comparisons(&problem.constraints[constraint_index]).is_empty() {
            entries.clear();
        }
        ConflictMember { constraint_index, entries }
    };
    let members = Vec::from_iter(entries_by_constraint.into_iter().chain(bound_members).map(to_member));
    let cause = match cause {
        LinearCause::UnequalSums => describe_sums(problem, &members, point),
        LinearCause::OutOfRange { nearest_point } => {
            let misses = list_misses(problem, [members[0].constraint_index].into_iter(), &nearest_point);
            let miss = misses.into_iter().find(|miss| members[0].entries == [miss.entry]);
            miss.map(|miss| ConflictCause::OutOfRange { limit: miss.value, target: miss.target })
        }
        LinearCause::BoundSum { sum } => Some(ConflictCause::BoundSum { sum }),
        LinearCause::General => None,
    };
    let target_changes = least_violation_point.map_or_default(|point| list_target_changes(context, point));
    Some(Conflict { cause: cause.unwrap_or(ConflictCause::General), members, target_changes })
}

fn describe_sums(problem: &Problem, members: &[ConflictMember], point: &[f64]) -> Option<ConflictCause> {
    let sum_sides = |member: &ConflictMember| {
        let [comparison] =
            problem.list_entrywise_comparisons(&problem.constraints[member.constraint_index])[..]
        else {
            return None;
        };
        problem.graph.constant_values(comparison.target)?;
        let sides = problem.evaluate_sides([&comparison], point);
        let pairs = member.entries.iter().map(|&entry| sides.get_sides(&comparison, entry));
        pairs.reduce(|(value_sum, target_sum), (value, target)| (value_sum + value, target_sum + target))
    };
    let (value_sum, sum) = sum_sides(&members[0])?;
    let required_sum = members.get(1).map_or(Some(value_sum), |member| Some(sum_sides(member)?.1))?;
    Some(ConflictCause::UnequalSums { sum, required_sum })
}

/// Moves each target that `point` misses to its value there. Returns no changes unless `point` then satisfies
/// every constraint and only linear ones had to move.
fn list_target_changes(context: &SolveContext, mut point: Vec<f64>) -> Vec<TargetChange> {
    let (problem, model) = (context.problem, &*context.model);
    context.project_to_domain(&mut point);
    let affine_mask = model.compute_affine_mask();
    let nonlinear_rows = model.rows.iter().filter(|row| !model.is_affine(row.expr, &affine_mask));
    let mut is_fixed = Vec::from_iter(
        problem
            .constraints
            .iter()
            .map(|constraint| problem.list_entrywise_comparisons(constraint).is_empty()),
    );
    let nonlinear_indices = nonlinear_rows.filter_map(|row| Some(to_entry(row.origin)?.0));
    nonlinear_indices
        .chain(model.omitted_constraints.iter().copied())
        .for_each(|index| is_fixed[index] = true);
    let violations = context.checker().build_report(&point).violations;
    let is_violated = |index: &usize| violations[*index].is_nan() || violations[*index] > MIN_VIOLATION;
    let violated_indices = (0..violations.len()).filter(is_violated);
    if violated_indices.clone().any(|index| is_fixed[index]) {
        log::debug!("no change of targets is reported: the elastic solution violates a nonlinear constraint");
        return Vec::new();
    }
    let to_change = |Miss { constraint_index, entry, value, target }| TargetChange {
        constraint_index,
        entry,
        target,
        new_target: value,
    };
    list_misses(problem, violated_indices, &point).into_iter().map(to_change).collect()
}
