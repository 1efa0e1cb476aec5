//! The reports of a probability, and of a minimum that is estimated by simulation.

mod minimum;
mod probability;

use std::f64::consts::LN_10;

use baresim_model::expr::Shape;
use baresim_model::problem::NamedVariable;
pub use minimum::MinimumSummary;
pub use probability::ProbabilitySummary;
use serde::{Serialize, Serializer};

use super::format_significant;
use crate::Problem;

/// Formats `value` ± `std_error`, to the second significant digit of `std_error`.
fn format_with_error(value: f64, std_error: f64) -> String {
    let digit_count =
        (value.abs().log10().floor() - std_error.log10().floor() + 2.0).clamp(2.0, 15.0) as usize;
    format!("{} ± {}", format_significant(value, digit_count), format_significant(std_error, 2))
}

/// Formats exp(`log_value`) to four significant digits, even where it underflows f64.
fn format_exp(log_value: f64) -> String {
    let exponent = (log_value / LN_10).floor();
    if exponent > -300.0 {
        format_significant(log_value.exp(), 4)
    } else {
        format!("{:.3}e{exponent}", (log_value - exponent * LN_10).exp())
    }
}

/// Formats labels with their values, one pair on each line.
fn format_fields(fields: &[(&str, String)]) -> String {
    fields.iter().map(|(label, value)| format!("{label:<19}{value}\n")).collect()
}

/// Returns the expression that selects entry `index` of the flat vector of `problem`.
fn format_entry(problem: &Problem, index: usize) -> String {
    let table = &problem.as_ref().variable_table;
    let variable = &table[table.partition_point(|variable| variable.offset <= index) - 1];
    variable.format_entry(index - variable.offset)
}

/// A flat vector that serializes as an object, with a number, a list or a list of rows for each variable.
struct NamedEntries<'a>(&'a Problem, &'a [f64]);

#[derive(Serialize)]
#[serde(untagged)]
enum ArrayJson<'a> {
    Scalar(f64),
    Vector(&'a [f64]),
    Matrix(Vec<&'a [f64]>),
}

impl Serialize for NamedEntries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let to_array = |variable: &NamedVariable| {
            let entries = self.1.get(variable.indices())?;
            Some(match variable.shape {
                Shape::Scalar => ArrayJson::Scalar(entries[0]),
                Shape::Vector(_) => ArrayJson::Vector(entries),
                Shape::Matrix(_, column_count) => ArrayJson::Matrix(entries.chunks(column_count).collect()),
            })
        };
        let variables = self.0.as_ref().variable_table.iter();
        serializer.collect_map(variables.filter_map(|variable| Some((&variable.name, to_array(variable)?))))
    }
}
