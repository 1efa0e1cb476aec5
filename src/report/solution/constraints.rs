//! The tables of the constraints and of their labeled entries.

use baresim_model::problem::{self as model, MAX_REPORTED_ENTRY_COUNT};

use super::summary::{Section, Summary, get_optimum_name, select_top_indices};
use crate::report::{Table, format_number, format_significant};
use crate::{ConditionReport, Multiplier, Solution};

/// The state of a constraint, in ascending order of reporting priority.
#[derive(Clone, Copy, PartialEq)]
enum ConstraintState {
    Satisfied,
    Active,
    Violated,
    Conflicting,
}

impl ConstraintState {
    fn from_report(constraint: &ConditionReport, has_point: bool) -> Self {
        match constraint {
            ConditionReport { clashes: true, .. } => Self::Conflicting,
            ConditionReport { binds: true, .. } => Self::Active,
            _ if has_point || constraint.slack >= 0.0 => Self::Satisfied,
            _ => Self::Violated,
        }
    }

    fn as_str(self) -> &'static str {
        ["holds", "binds", "fails", "clashes"][self as usize]
    }
}

/// Returns, for each vector or matrix constraint of `subject_to` with at most `MAX_REPORTED_ENTRY_COUNT`
/// entries, its index and the slack of each entry at the minimizer.
pub(super) fn compute_entry_slacks(problem: &model::Problem, solution: &Solution) -> Vec<(usize, Vec<f64>)> {
    let Some(point) = solution.minimizer() else { return Vec::new() };
    let candidates = problem.constraints.iter().enumerate().filter(|(_, constraint)| {
        !constraint.is_implied
            && (2..=MAX_REPORTED_ENTRY_COUNT).contains(&problem.graph.len(constraint.predicate))
    });
    let comparisons = Vec::from_iter(
        candidates.map(|(index, constraint)| (index, problem.list_entrywise_comparisons(constraint))),
    );
    let sides = problem.evaluate_sides(comparisons.iter().flat_map(|(_, comparisons)| comparisons), point);
    let compute_slacks = |(index, comparisons): &(usize, Vec<model::TargetComparison>)| {
        let compute_slack = |entry| {
            let slacks = comparisons.iter().map(|comparison| {
                let (value, target) = sides.get_sides(comparison, entry);
                comparison.sense.compute_slack(value, target)
            });
            slacks.fold(f64::INFINITY, f64::min)
        };
        Some((*index, (0..comparisons.first()?.entry_count).map(compute_slack).collect()))
    };
    comparisons.iter().filter_map(compute_slacks).collect()
}

/// The multiplier of `entry` of the constraint at `constraint_index`, if the solution has one.
pub(super) fn get_entry_multiplier(
    solution: &Solution,
    constraint_index: usize,
    entry: usize,
) -> Option<f64> {
    match solution.conditions().get(constraint_index)?.multiplier.as_ref()? {
        Multiplier::Scalar(multiplier) => Some(*multiplier),
        Multiplier::Vector(multipliers) => multipliers.get(entry).copied(),
        _ => None,
    }
}

impl Summary<'_> {
    /// Tabulates the constraints, unless a conflict is reported in their stead. If there are more than
    /// `max_rows`, violated and active ones come first.
    pub(super) fn build_constraint_section(&self, max_rows: usize) -> Option<Section> {
        let constraints = self.solution.conflict().is_none().then(|| self.solution.conditions())?;
        let has_point = self.solution.minimizer().is_some();
        let has_multipliers = constraints.iter().any(|constraint| constraint.multiplier.is_some());
        let mut table =
            Table::new(&["constraint", "state", "slack", "cost"][..3 + usize::from(has_multipliers)]);
        let get_state = |index: usize| ConstraintState::from_report(&constraints[index], has_point);
        for index in
            select_top_indices(constraints.len(), max_rows, |index| f64::from(get_state(index) as u8))
        {
            let constraint = &constraints[index];
            // The residual slack of an active constraint is rounding error.
            let slack = if get_state(index) == ConstraintState::Active { 0.0 } else { constraint.slack };
            table.add_row([
                constraint.text.as_str(),
                get_state(index).as_str(),
                &format_number(slack),
                &self.format_shadow_price(index),
            ]);
        }
        let subject = match (has_point, has_multipliers) {
            (false, _) => {
                "The constraints at the least infeasible point, where a negative slack is the violation"
                    .to_owned()
            }
            (true, false) => "The constraints".to_owned(),
            (true, true) => format!(
                "The constraints, with the change in the {} per unit added to the right side as cost",
                get_optimum_name(self.problem)
            ),
        };
        Section::new(&subject, table, constraints.len(), "the tightest")
    }

    /// Tabulates the entries of the constraints that have labels, unless the margins of a weighting show them.
    pub(super) fn build_entry_section(&self, max_rows: usize) -> Option<Section> {
        let constraints = self.weighting.is_none().then_some(&self.model().constraints)?;
        let has_labels =
            |index: usize| constraints[index].labels.as_ref().is_some_and(|labels| labels.has_labels());
        (0..constraints.len()).any(has_labels).then_some(())?;
        let labeled_slacks = compute_entry_slacks(self.model(), self.solution)
            .into_iter()
            .filter(|&(index, _)| has_labels(index));
        let entries = Vec::from_iter(labeled_slacks.flat_map(|(index, slacks)| {
            slacks.into_iter().enumerate().map(move |(entry, slack)| {
                (index, entry, slack, get_entry_multiplier(self.solution, index, entry))
            })
        }));
        let mut table = Table::new(["constraint", "entry", "slack", "cost"]);
        for row in select_top_indices(entries.len(), max_rows, |row| entries[row].3.unwrap_or(0.0).abs()) {
            let (index, entry, slack, multiplier) = entries[row];
            table.add_row([
                constraints[index].text.clone(),
                constraints[index].format_label(entry).unwrap_or_default(),
                format_number(slack.max(0.0)),
                multiplier.map_or_default(|multiplier| format_significant(multiplier, 4)),
            ]);
        }
        Section::new("The entries of the constraints", table, entries.len(), "the costliest")
    }

    /// Formats the multiplier of the constraint at `index`, or its entry of largest magnitude if it is a vector.
    fn format_shadow_price(&self, index: usize) -> String {
        match &self.solution.conditions()[index].multiplier {
            Some(Multiplier::Scalar(multiplier)) => format_significant(*multiplier, 4),
            Some(Multiplier::Vector(multipliers)) => {
                match select_top_indices(multipliers.len(), 1, |entry| multipliers[entry].abs())[..] {
                    [entry] if multipliers[entry] != 0.0 => {
                        let constraint = &self.model().constraints[index];
                        let is_entrywise = self.model().graph.len(constraint.predicate) == multipliers.len();
                        let label = is_entrywise.then(|| constraint.format_label(entry)).flatten();
                        let label = label.unwrap_or_else(|| format!("[{entry}]"));
                        format!("{} (largest, at {label})", format_significant(multipliers[entry], 4))
                    }
                    _ => "0".to_owned(),
                }
            }
            _ => String::new(),
        }
    }
}
