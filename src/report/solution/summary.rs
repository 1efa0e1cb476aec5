//! The status, the headline figures and the terminal text of a solution.

use std::fmt::{self, Display, Formatter};

use baresim_model::problem as model;

use super::weighting::Weighting;
use crate::report::{Table, format_count, format_significant, get_status_label, sanitize_text};
use crate::{Domain, Problem, Solution, Status};

/// The maximum number of rows per table in terminal output.
const MAX_TERMINAL_ROWS: usize = 10;

/// The report of a solution. `Display` gives the terminal text, and [`Summary::to_html`] the page.
pub struct Summary<'a> {
    pub(super) problem: &'a Problem,
    pub(super) solution: &'a Solution,
    pub(super) weighting: Option<Weighting<'a>>,
}

/// A table with its caption.
pub(super) struct Section {
    pub(super) caption: String,
    pub(super) table: Table,
}

/// Returns "maximum" or "minimum", according to the objective sense of `problem`.
pub fn get_optimum_name(problem: &Problem) -> &'static str {
    if problem.is_maximum() { "maximum" } else { "minimum" }
}

impl<'a> Summary<'a> {
    /// Creates the report of `solution`, which must be a solution of `problem`.
    pub fn new(problem: &'a Problem, solution: &'a Solution) -> Self {
        Self { problem, solution, weighting: Weighting::new(problem.as_ref(), solution) }
    }

    pub(super) fn model(&self) -> &'a model::Problem {
        self.problem.as_ref()
    }

    /// Describes the termination status and whether it is proved.
    pub(super) fn format_status(&self) -> String {
        let (status, optimum_name) = (self.solution.status(), get_optimum_name(self.problem));
        let incumbent_description = match self.solution.value() {
            Some(_) => "The point below is the best so far, and satisfies every constraint",
            None => "No point that satisfies every constraint had been found",
        };
        let explanation = match (status, self.solution.proved()) {
            (Status::Solved, true) => {
                format!("every constraint holds, and the {optimum_name} is proved to be global")
            }
            (Status::Solved, false) => {
                return format!(
                    "Best found: every constraint holds, but the {optimum_name} is not proved to be global."
                );
            }
            (Status::Infeasible, true) if self.problem.domain() == Domain::Simplex => {
                "it is proved that no point of the simplex satisfies every constraint".to_owned()
            }
            (Status::Infeasible, true) => "it is proved that no point satisfies every constraint".to_owned(),
            (Status::Infeasible, false) => {
                "the search found no point that satisfies every constraint".to_owned()
            }
            (Status::Unbounded, _) => {
                "the objective improves without limit; a constraint may be missing".to_owned()
            }
            (Status::Interrupted, _) => format!("the search was stopped. {incumbent_description}"),
            _ => format!("the time limit or the work budget was reached. {incumbent_description}"),
        };
        format!("{}: {explanation}.", get_status_label(status))
    }

    /// Returns the headline figures as (label, text) pairs.
    pub(super) fn format_metrics(&self) -> Vec<(&'static str, String)> {
        let solution = self.solution;
        let value_name = match (solution.proved(), self.problem.is_maximum()) {
            (true, true) => "Maximum",
            (true, false) => "Minimum",
            (false, _) => "Best value",
        };
        let mut metrics =
            Vec::from_iter(solution.value().map(|value| (value_name, format_significant(value, 8))));
        metrics.extend(solution.bound().filter(|bound| bound.is_finite()).map(|bound| {
            let gap = solution
                .gap()
                .map_or_default(|gap| format!(" (relative gap {})", format_significant(gap, 2)));
            let name = if self.problem.is_maximum() { "Upper bound" } else { "Lower bound" };
            (name, format!("{}{gap}", format_significant(bound, 8)))
        }));
        metrics.extend(solution.sampling_error().map(|std_error| {
            let std_error = format_significant(std_error, 3);
            ("Sampling error", format!("{std_error} (the standard error that comes from the observations)"))
        }));
        metrics.extend(solution.estimate().map(|estimate| {
            let (value, std_error) =
                (format_significant(estimate.value, 8), format_significant(estimate.std_error, 2));
            (
                "Simulation's estimate",
                format!("{value} ± {std_error} (from the probability of a hit, as a check)"),
            )
        }));
        metrics.extend(self.weighting.iter().flat_map(Weighting::format_metrics));
        metrics
    }

    /// Formats the methods that ran, the elapsed time, and any replicates with their backend and seed.
    pub(super) fn format_run_statistics(&self) -> String {
        let solution = self.solution;
        let methods =
            Vec::from_iter(solution.statistics().iter().map(|statistics| statistics.phase.to_string()));
        let methods = if methods.is_empty() { "presolve".to_owned() } else { methods.join(", ") };
        let sampling = match solution.replicates() {
            0 => String::new(),
            count => format!(
                " {} replicates were drawn on the {}.",
                format_count(count),
                solution.backend().as_str().to_uppercase()
            ),
        };
        let (seconds, seed) = (format_significant(solution.seconds(), 2), solution.seed());
        format!("Method: {methods}, in {seconds} s, from seed {seed}.{sampling}")
    }
}

impl Display for Summary<'_> {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        writeln!(formatter, "{}", self.format_status())?;
        if let Some(cause) = self.format_conflict_cause() {
            writeln!(formatter, "{}", sanitize_text(&cause, usize::MAX))?;
        }
        writeln!(formatter)?;
        let metrics = self.format_metrics();
        for (name, formatted_value) in &metrics {
            writeln!(formatter, "{name}: {formatted_value}")?;
        }
        if !metrics.is_empty() {
            writeln!(formatter)?;
        }
        let section_builders = [
            Self::build_conflict_section,
            Self::build_target_change_section,
            Self::build_margin_section,
            Self::build_variable_section,
            Self::build_constraint_section,
            Self::build_entry_section,
            Self::build_binding_section,
            Self::build_local_optima_section,
        ];
        for Section { caption, table } in
            section_builders.iter().filter_map(|build_section| build_section(self, MAX_TERMINAL_ROWS))
        {
            writeln!(formatter, "{caption}\n{table}")?;
        }
        writeln!(formatter, "{}", self.format_run_statistics())
    }
}

impl Section {
    /// Returns `None` if `table` is empty. The caption says how its rows were selected from `total_count`, if
    /// they are fewer.
    pub(super) fn new(subject: &str, table: Table, total_count: usize, selection: &str) -> Option<Self> {
        let caption = match table.row_count() {
            0 => return None,
            row_count if row_count < total_count => {
                format!("{subject} ({row_count} of {}: {selection}):", format_count(total_count as u64))
            }
            _ => format!("{subject}:"),
        };
        Some(Self { caption, table })
    }
}

/// Top-k selection: returns the `max_count` indices with the highest `score`, in descending order, or all
/// indices in ascending order if `total_count` <= `max_count`. A NaN score is the lowest.
pub(super) fn select_top_indices(
    total_count: usize,
    max_count: usize,
    score: impl Fn(usize) -> f64,
) -> Vec<usize> {
    if total_count <= max_count {
        return (0..total_count).collect();
    }
    let mut top_entries: Vec<(f64, usize)> = Vec::with_capacity(max_count + 1);
    for (score, index) in (0..total_count).map(|index| (score(index).max(f64::NEG_INFINITY), index)) {
        if top_entries.len() < max_count || score > top_entries[max_count - 1].0 {
            top_entries.insert(top_entries.partition_point(|candidate| candidate.0 >= score), (score, index));
            top_entries.truncate(max_count);
        }
    }
    top_entries.into_iter().map(|(_, index)| index).collect()
}
