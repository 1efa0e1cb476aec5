//! The explanation of an infeasible problem: its cause, the entries that clash, and the least change of targets.

use baresim_model::expr::AxisLabels;
use baresim_model::problem::{self as model, Constraint};

use super::summary::{Section, Summary, select_top_indices};
use super::weighting::get_factor_names;
use crate::report::{Table, format_count, format_number, format_significant, sanitize_text};
use crate::{Conflict, ConflictCause, ConflictMember};

/// The number of members, and of entries of each, that the sentence on a conflict names.
const MAX_NAMED_COUNT: usize = 4;

const MAX_QUOTED_LENGTH: usize = 80;

impl Summary<'_> {
    pub(super) fn format_conflict_cause(&self) -> Option<String> {
        Some(describe_conflict(self.model(), self.solution.conflict()?))
    }

    pub(super) fn build_conflict_section(&self, max_rows: usize) -> Option<Section> {
        let members = &self.solution.conflict()?.members;
        let mut table = Table::new(["constraint", "state", "entries"]);
        for member in members.iter().take(max_rows) {
            let constraint = &self.model().constraints[member.constraint_index];
            table.add_row([
                &constraint.text,
                "clashes",
                &format_entries(self.model(), member, max_rows).unwrap_or("all".to_owned()),
            ]);
        }
        Section::new("The constraints that cannot hold together", table, members.len(), "the first")
    }

    pub(super) fn build_target_change_section(&self, max_rows: usize) -> Option<Section> {
        let changes = &self.solution.conflict()?.target_changes;
        let mut table = Table::new(["constraint", "entry", "target", "new target"]);
        let get_relative_change =
            |index: usize| (changes[index].new_target / changes[index].target - 1.0).abs();
        for change in select_top_indices(changes.len(), max_rows, get_relative_change)
            .into_iter()
            .map(|index| &changes[index])
        {
            let constraint = &self.model().constraints[change.constraint_index];
            let [target, new_target] = format_distinct([change.target, change.new_target], 6);
            table.add_row([
                constraint.text.clone(),
                constraint.format_label(change.entry).unwrap_or_default(),
                target,
                new_target,
            ]);
        }
        Section::new(
            "The least change of targets with which every constraint can hold",
            table,
            changes.len(),
            "the largest",
        )
    }
}

/// Describes the cause of `conflict` in one sentence.
pub(super) fn describe_conflict(problem: &model::Problem, conflict: &Conflict) -> String {
    let members = &conflict.members;
    let get_constraint = |member: &ConflictMember| &problem.constraints[member.constraint_index];
    let name_margin = |member| {
        get_factor_names(get_constraint(member)).unwrap_or_else(|| quote_constraint(get_constraint(member)))
    };
    let name_members = |members: &[ConflictMember]| {
        let name_member = |member| match format_entries(problem, member, MAX_NAMED_COUNT) {
            Some(entries) => format!("{} at {entries}", quote_constraint(get_constraint(member))),
            None => quote_constraint(get_constraint(member)),
        };
        join_limited(members.iter().map(name_member), MAX_NAMED_COUNT, " and ")
    };
    let name_cell = || {
        let label = get_constraint(&members[0]).format_label(members[0].entries[0]).unwrap_or_default();
        format!("In {}, the cell {label}", name_margin(&members[0]))
    };
    match conflict.cause {
        ConflictCause::ConstantEntry { value: 0.0, target } if has_levels(get_constraint(&members[0])) => {
            format!(
                "{} is empty: no record counts towards its target of {}.",
                name_cell(),
                format_number(target)
            )
        }
        ConflictCause::ConstantEntry { value, target } => {
            let [value, target] = format_distinct([value, target], 6);
            format!(
                "{} has the value {value} at every point, but its target is {target}.",
                name_members(&members[..1])
            )
        }
        ConflictCause::OutOfRange { limit, target } => {
            let bounds = if members.len() > 1 {
                format!(" under {}", name_members(&members[1..]))
            } else {
                String::new()
            };
            if let Some(weight) = compute_cell_weight(problem, &members[0]).filter(|_| members.len() > 1) {
                let limit_name = if limit < target { "cap" } else { "floor" };
                let [limit, target] = format_distinct([limit / weight, target / weight], 3);
                return format!(
                    "{} needs {target} times its weight, and the {limit_name} is {limit}{bounds}.",
                    name_cell()
                );
            }
            let extreme = if limit < target { "most" } else { "least" };
            let [limit, target] = format_distinct([limit, target], 6);
            format!(
                "{} needs {target}, and the {extreme} that it can reach is {limit}{bounds}.",
                name_members(&members[..1])
            )
        }
        ConflictCause::UnequalSums { sum, required_sum } => {
            let [sum, required_sum] = format_distinct([sum, required_sum], 6);
            let requirement = match members.get(1) {
                Some(member) => format!("those for {} sum to {required_sum}", name_margin(member)),
                None => format!("on the simplex they must sum to {required_sum}"),
            };
            format!("The targets for {} sum to {sum}, but {requirement}.", name_margin(&members[0]))
        }
        ConflictCause::BoundSum { sum } => {
            let (extreme, [sum, _]) =
                (if sum < 1.0 { "most" } else { "least" }, format_distinct([sum, 1.0], 6));
            format!(
                "Under {}, the entries sum to at {extreme} {sum}, but on the simplex they sum to 1.",
                name_members(members)
            )
        }
        _ => match members.len() {
            0 => "The objective is undefined on the whole domain.".to_owned(),
            1 => format!("{} cannot hold.", name_members(members)),
            _ => format!("{} cannot hold together.", name_members(members)),
        },
    }
}

fn has_levels(constraint: &Constraint) -> bool {
    matches!(constraint.labels.as_ref().and_then(|labels| labels.first_axis()), Some(AxisLabels::Levels(_)))
}

/// If `member` is one cell of a table of totals, returns its total under the reference.
fn compute_cell_weight(problem: &model::Problem, member: &ConflictMember) -> Option<f64> {
    let constraint = &problem.constraints[member.constraint_index];
    let reference = problem
        .reference()
        .filter(|reference| has_levels(constraint) && reference.len() == problem.size())?;
    let comparison = *problem.list_entrywise_comparisons(constraint).first()?;
    problem.graph.constant_values(comparison.target)?;
    let (weight, _) =
        problem.evaluate_sides([&comparison], reference).get_sides(&comparison, member.entries[0]);
    let (offset, _) = problem
        .evaluate_sides([&comparison], &vec![0.0; reference.len()])
        .get_sides(&comparison, member.entries[0]);
    (weight > 0.0 && offset == 0.0).then_some(weight)
}

fn quote_constraint(constraint: &Constraint) -> String {
    format!("`{}`", sanitize_text(&constraint.text, MAX_QUOTED_LENGTH))
}

/// Lists the first `max_count` entries of `member`, or returns `None` if it is the whole constraint.
fn format_entries(problem: &model::Problem, member: &ConflictMember, max_count: usize) -> Option<String> {
    let constraint = &problem.constraints[member.constraint_index];
    (1..problem.graph.len(constraint.predicate)).contains(&member.entries.len()).then(|| {
        join_limited(
            member.entries.iter().map(|&entry| constraint.format_label(entry).unwrap_or_default()),
            max_count,
            "; ",
        )
    })
}

fn join_limited(items: impl ExactSizeIterator<Item = String>, max_count: usize, separator: &str) -> String {
    let omitted_count = items.len().saturating_sub(max_count);
    let remainder = (omitted_count > 0).then(|| format!("{} more", format_count(omitted_count as u64)));
    Vec::from_iter(items.take(max_count).chain(remainder)).join(separator)
}

/// Formats two numbers with at least `min_digit_count` significant digits, and enough to tell them apart.
fn format_distinct(values: [f64; 2], min_digit_count: usize) -> [String; 2] {
    let format_pair = |digit_count| values.map(|value| format_significant(value, digit_count));
    (min_digit_count..17).map(format_pair).find(|[a, b]| a != b).unwrap_or_else(|| format_pair(17))
}
