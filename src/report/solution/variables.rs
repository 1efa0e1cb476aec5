//! The tables of the variables, of the values of `[let]` and of other local optima, and the names of their rows.

use baresim_model::expr::Shape;
use baresim_model::problem as model;

use super::summary::{Section, Summary, select_top_indices};
use crate::Problem;
use crate::report::{Table, format_number};

/// Returns the position in the variable table of the variable that has entry `flat_index`, and the entry's
/// index within it.
fn locate_entry(problem: &model::Problem, flat_index: usize) -> (usize, usize) {
    let position = problem.variable_table.partition_point(|variable| variable.offset <= flat_index) - 1;
    (position, flat_index - problem.variable_table[position].offset)
}

/// Names the entry `flat_index` of the minimizer, such as `q[3]`, `w[north]` or `a`.
pub fn format_variable_entry(problem: &Problem, flat_index: usize) -> String {
    let problem: &model::Problem = problem.as_ref();
    let (position, index) = locate_entry(problem, flat_index);
    problem.annotations.variable_labels[position].format_entry(&problem.variable_table[position].name, index)
}

/// The text columns that precede the values in a CSV file of the minimizer.
pub struct KeyColumns<'a>(&'a model::Problem);

impl<'a> KeyColumns<'a> {
    /// One vector has no key column, unless the problem has an `index`. Any other layout has the label of the
    /// entry and the name of the variable.
    pub fn new(problem: &'a Problem) -> Self {
        Self(problem.as_ref())
    }

    fn get_lone_vector_name(&self) -> Option<&'a str> {
        match &self.0.variable_table[..] {
            [variable] if !matches!(variable.shape, Shape::Matrix(..)) => Some(&variable.name),
            _ => None,
        }
    }

    /// The header of the column of values.
    pub fn get_value_name(&self) -> &'a str {
        self.get_lone_vector_name().unwrap_or("value")
    }

    /// The headers of the key columns.
    pub fn list_names(&self) -> Vec<&'a str> {
        let index_name = self.0.annotations.index_name.as_deref();
        match self.get_lone_vector_name() {
            Some(_) => Vec::from_iter(index_name),
            None => vec![index_name.unwrap_or("entry"), "variable"],
        }
    }

    /// The keys of the entry `flat_index` of the minimizer.
    pub fn format_keys(&self, flat_index: usize) -> Vec<String> {
        let (position, index) = locate_entry(self.0, flat_index);
        let format_label = || self.0.annotations.variable_labels[position].format_label(index);
        match self.get_lone_vector_name() {
            Some(_) => Vec::from_iter(self.0.annotations.index_name.as_ref().map(|_| format_label())),
            None => vec![format_label(), self.0.variable_table[position].name.clone()],
        }
    }
}

impl Summary<'_> {
    /// The objective's reference vector, if it has one of the dimension of the minimizer.
    pub(super) fn reference(&self) -> Option<&[f64]> {
        self.problem.reference().filter(|reference| reference.len() == self.problem.size())
    }

    /// Tabulates the variables. If there are more than `max_rows`, selects the scalars and then the entries with
    /// the largest deviation from the reference, or the largest magnitude if there is no reference.
    pub(super) fn build_variable_section(&self, max_rows: usize) -> Option<Section> {
        let (point, reference, variables) =
            (self.solution.minimizer()?, self.reference(), &self.model().variable_table);
        let score = |index: usize| match variables[locate_entry(self.model(), index).0].shape {
            Shape::Scalar => f64::INFINITY,
            _ => (point[index] - reference.map_or(0.0, |reference| reference[index])).abs(),
        };
        let header = ["entry", KeyColumns::new(self.problem).get_value_name(), "reference", "change"];
        let mut table = Table::new(&header[..if reference.is_some() { 4 } else { 2 }]);
        for index in select_top_indices(point.len(), max_rows, score) {
            let reference_cells = reference.map(|reference| {
                [format_number(reference[index]), format_change(reference[index], point[index])]
            });
            let cells = [format_variable_entry(self.problem, index), format_number(point[index])];
            table.add_row(cells.into_iter().chain(reference_cells.into_iter().flatten()));
        }
        let [min_value, max_value] =
            [f64::min, f64::max].map(|select| format_number(point.iter().copied().fold(f64::NAN, select)));
        let selection =
            if reference.is_some() { "those that moved most" } else { "the largest in magnitude" };
        Section::new(
            "The point",
            table,
            point.len(),
            &format!("{selection}; all are from {min_value} to {max_value}"),
        )
    }

    /// Tabulates the scalars of `[let]`, and then the entries of its arrays.
    pub(super) fn build_binding_section(&self, max_rows: usize) -> Option<Section> {
        let (scalars, arrays) = (self.solution.lets(), self.solution.let_arrays());
        // An array that does not fit would crowd out the others.
        let labeled_arrays = arrays
            .iter()
            .zip(&self.model().annotations.arrays)
            .filter(|((_, values), _)| values.len() <= max_rows);
        let entries = labeled_arrays.flat_map(|((name, values), array)| {
            values.iter().enumerate().map(|(index, &value)| (array.labels.format_entry(name, index), value))
        });
        let mut table = Table::new(["name", "value"]);
        for (name, value) in scalars.iter().cloned().chain(entries).take(2 * max_rows) {
            table.add_row([name, format_number(value)]);
        }
        let total_count = scalars.len() + arrays.iter().map(|(_, values)| values.len()).sum::<usize>();
        Section::new("The named values at the point", table, total_count, "the JSON has all")
    }

    pub(super) fn build_local_optima_section(&self, max_rows: usize) -> Option<Section> {
        let (point, local_optima) = (self.solution.minimizer()?, self.solution.alternatives());
        let mut table = Table::new(["value", "differs most at", "where it has"]);
        for local_optimum in local_optima.iter().take(max_rows) {
            let index = select_top_indices(point.len(), 1, |index| {
                (local_optimum.minimizer[index] - point[index]).abs()
            })[0];
            table.add_row([
                format_number(local_optimum.value),
                format_variable_entry(self.problem, index),
                format_number(local_optimum.minimizer[index]),
            ]);
        }
        Section::new("Other local optima", table, local_optima.len(), "the best")
    }
}

/// Formats the change from `reference` to `value`: as a percentage if `reference` is positive, otherwise as a
/// difference.
fn format_change(reference: f64, value: f64) -> String {
    match reference > 0.0 {
        true => format!("{:+.1}%", 100.0 * (value / reference - 1.0)),
        false => format_number(value - reference),
    }
}
