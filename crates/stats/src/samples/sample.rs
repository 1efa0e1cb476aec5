//! A sample of observations, validated on construction.

use baresim_core::{Error, Result};

use super::Columns;

/// Each of five cross-validation folds needs two rows for a variance.
const MIN_ROW_COUNT: usize = 10;
/// Whitening takes memory quadratic, and time cubic, in the column count.
const MAX_COLUMN_COUNT: usize = 1000;
/// Sums of squares of larger entries could overflow.
const MAX_ENTRY_MAGNITUDE: f64 = 1e100;

/// Independent observations of one distribution: one row per observation, one column per coordinate.
#[derive(Clone, Debug)]
pub struct Sample {
    pub(super) source: String,
    pub(super) column_names: Option<Vec<String>>,
    pub(super) columns: Columns,
    /// The labels of each column, which are empty for a numeric column.
    pub(super) levels: Vec<Vec<String>>,
}

impl Sample {
    /// Creates a sample from row-major `entries`, with `dimension` entries per row. For categorical columns and
    /// missing values, use [`from_columns`](Self::from_columns).
    pub fn new(entries: &[f64], dimension: usize) -> Result<Self> {
        let source = "the sample".to_owned();
        check_dimension(&source, dimension)?;
        if !entries.len().is_multiple_of(dimension) {
            return Err(Error::Input(format!(
                "{source} has {} entries, which do not fill rows of {dimension}",
                entries.len()
            )));
        }
        if let Some(index) = entries.iter().position(|entry| entry.is_nan()) {
            return Err(Error::Input(format!(
                "{source} holds NaN in row {}, column {}",
                index / dimension + 1,
                index % dimension + 1
            )));
        }
        let columns =
            (0..dimension).map(|k| entries.iter().skip(k).step_by(dimension).copied().collect()).collect();
        Self { source, column_names: None, columns, levels: vec![Vec::new(); dimension] }.validate()
    }

    pub(super) fn validate(self) -> Result<Self> {
        let reject = |cause: String| Err(Error::Input(format!("{} {cause}", self.source)));
        check_dimension(&self.source, self.dimension())?;
        let row_count = self.rows();
        if row_count < MIN_ROW_COUNT {
            return reject(format!(
                "has too few rows: {row_count}, where at least {MIN_ROW_COUNT} are needed"
            ));
        }
        for (number, column) in (1..).zip(&self.columns) {
            if column.len() != row_count {
                return reject(format!(
                    "has {} values in column {number}, but {row_count} in column 1",
                    column.len()
                ));
            }
            if let Some(index) = column.iter().position(|x| x.abs() > MAX_ENTRY_MAGNITUDE) {
                let (row, entry) = (index + 1, column[index]);
                return reject(format!(
                    "holds {entry:e} in row {row}, column {number}, but entries must lie within ±{MAX_ENTRY_MAGNITUDE:e}"
                ));
            }
        }
        Ok(self)
    }

    /// The number of observations.
    pub fn rows(&self) -> usize {
        self.columns[0].len()
    }

    /// The number of coordinates of an observation.
    pub fn dimension(&self) -> usize {
        self.columns.len()
    }

    /// The values of each coordinate. NaN is a missing value, and a label is its index in [`levels`](Self::levels).
    pub fn columns(&self) -> &[Vec<f64>] {
        &self.columns
    }

    /// The name of each column: the file's header, or else `x0`, `x1` and so on.
    pub fn column_names(&self) -> Vec<String> {
        self.column_names.clone().unwrap_or_else(|| (0..self.dimension()).map(|k| format!("x{k}")).collect())
    }

    /// Returns this sample's columns in the column order of `other`. They are matched by name if both samples
    /// have a header, and otherwise by index.
    pub fn align_columns(&self, other: &Self) -> Result<Vec<&[f64]>> {
        Ok(self.match_columns(other)?.iter().map(|&k| self.columns[k].as_slice()).collect())
    }

    pub(super) fn match_columns(&self, other: &Self) -> Result<Vec<usize>> {
        let order: Option<Vec<usize>> = match (&self.column_names, &other.column_names) {
            (Some(actual_names), Some(expected_names)) if actual_names != expected_names => expected_names
                .iter()
                .map(|name| actual_names.iter().position(|candidate| candidate == name))
                .collect(),
            _ => Some((0..self.dimension()).collect()),
        };
        order.filter(|_| self.dimension() == other.dimension()).ok_or_else(|| {
            let (other_description, self_description) = (other.describe_columns(), self.describe_columns());
            Error::Input(format!("the columns differ: {other_description}, but {self_description}. Choose columns that both have"))
        })
    }

    /// Formats the source and the columns of the sample for an error message.
    pub(crate) fn describe_columns(&self) -> String {
        let plural_suffix = if self.dimension() == 1 { "" } else { "s" };
        let names =
            self.column_names.as_ref().map_or_else(String::new, |names| format!(" ({})", names.join(", ")));
        format!("{} has {} column{plural_suffix}{names}", self.source, self.dimension())
    }

    /// The file path, for error messages.
    pub(crate) fn source(&self) -> &str {
        &self.source
    }
}

fn check_dimension(source: &str, dimension: usize) -> Result<()> {
    match dimension {
        1..=MAX_COLUMN_COUNT => Ok(()),
        _ => Err(Error::Input(format!(
            "{source} has {dimension} columns, but it must have from 1 to {MAX_COLUMN_COUNT}"
        ))),
    }
}
