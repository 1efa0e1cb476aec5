//! Loads the entries of `[data]` that reference files.

use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;
use std::slice;
use std::sync::{Arc, OnceLock};

use baresim_core::error::{DiagnosticKind, quote_text};
use baresim_core::{Error, Result};
use baresim_data::{Matrix, ReadOptions, SparseMatrix, Table};

use super::data::Datum;
use crate::expr::{Expression, MISSING_LEVEL, Shape};

#[derive(Clone, Debug)]
pub(super) struct DataFile {
    pub(super) path: PathBuf,
    pub(super) options: ReadOptions,
    pub(super) selection: ColumnSelection,
    pub(super) missing_value_policy: Option<MissingValuePolicy>,
}

/// The columns to read from a file.
#[derive(Clone, Debug)]
pub(super) enum ColumnSelection {
    All,
    Column(String),
    Columns(Vec<String>),
    Labels(String),
    /// The values in `column`, keyed by the columns that have the names of the entries `by`.
    Targets {
        by: Vec<Expression>,
        column: String,
    },
}

/// The value of the key `missing`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum MissingValuePolicy {
    /// Missing labels form a level.
    Level,
    /// A `missing` level without targets keeps its share of the records.
    Keep,
    /// Missing numbers are replaced by the mean of their column.
    Mean,
    Constant(f64),
}

/// An array that is loaded on first use, after the size limits have been checked.
#[derive(Debug)]
pub(super) struct LazyArray {
    table: Arc<Table>,
    values: OnceLock<Result<Arc<Vec<f64>>>>,
}

impl LazyArray {
    pub(super) fn load_values(&self) -> Result<Arc<Vec<f64>>> {
        let read_values =
            || Ok(Arc::new(self.table.read_numbers(None).map_err(convert_to_diagnostic)?.values));
        self.values.get_or_init(read_values).clone()
    }
}

/// Caches opened tables, so that each file is opened once for all the entries that read it in the same way.
#[derive(Default)]
pub(super) struct DataFileReader {
    tables: HashMap<(PathBuf, ReadOptions), Arc<Table>>,
}

impl DataFileReader {
    pub(super) fn read_datum(&mut self, file: &DataFile) -> Result<Datum> {
        self.read_selection(file).map_err(convert_to_diagnostic)
    }

    fn read_selection(&mut self, file: &DataFile) -> Result<Datum> {
        let DataFile { path, options, selection, missing_value_policy: policy } = file;
        let is_whole_file = matches!((selection, policy), (ColumnSelection::All, None));
        if SparseMatrix::is_sparse_file(path) && is_whole_file && *options == ReadOptions::default() {
            return Ok(Datum::Sparse(Arc::new(SparseMatrix::open(path)?)));
        }
        let table = match self.tables.entry((path.clone(), options.clone())) {
            Entry::Occupied(occupied) => occupied.into_mut(),
            Entry::Vacant(vacant) => vacant.insert(Arc::new(Table::open_with(path, options)?)),
        };
        if let Some(array) = table.as_array().filter(|_| is_whole_file) {
            let lazy_array = LazyArray { table: table.clone(), values: OnceLock::new() };
            let datum = Datum::Lazy(Arc::new(lazy_array), Shape::from_axes(array.shape())?);
            return Ok(if array.is_boolean() { Datum::Mask(Box::new(datum)) } else { datum });
        }
        let read_numbers = |names| match *policy {
            None => table.read_numbers(names),
            Some(policy) => fill_missing_values(table.read_numbers_with_gaps(names)?, policy),
        };
        let matrix = match selection {
            ColumnSelection::All => read_numbers(None)?,
            ColumnSelection::Columns(names) => read_numbers(Some(names))?,
            ColumnSelection::Column(name) => {
                let column = read_numbers(Some(slice::from_ref(name)))?;
                Matrix { shape: vec![column.values.len()], ..column }
            }
            ColumnSelection::Labels(name) if policy.is_none() => {
                return Ok(Datum::from_labels(&table.read_labels(name)?));
            }
            ColumnSelection::Labels(name) => {
                return Ok(Datum::from_optional_labels(&table.read_labels_with_gaps(name)?));
            }
            ColumnSelection::Targets { by, column } => {
                let rows = read_target_rows(table, by, column)?;
                return Ok(Datum::Targets { by: by.clone(), rows, keeps_missing: policy.is_some() });
            }
        };
        let mut datum = Datum::Numbers(Arc::new(matrix.values), Shape::from_axes(&matrix.shape)?);
        if matrix.is_boolean {
            datum = Datum::Mask(Box::new(datum));
        }
        if matrix.shape.get(1) == Some(&matrix.column_names.len()) {
            datum = Datum::NamedColumns(Box::new(datum), Arc::new(matrix.column_names));
        }
        Ok(datum)
    }
}

fn fill_missing_values(mut matrix: Matrix, policy: MissingValuePolicy) -> Result<Matrix> {
    let column_count = matrix.shape.get(1).copied().unwrap_or(1);
    for column in 0..column_count {
        let known_values =
            matrix.values.iter().skip(column).step_by(column_count).filter(|value| !value.is_nan());
        let fill_value = match policy {
            MissingValuePolicy::Constant(value) => value,
            _ => known_values.clone().sum::<f64>() / known_values.count() as f64,
        };
        if fill_value.is_nan() {
            let name = matrix
                .column_names
                .get(column)
                .map_or_else(|| (column + 1).to_string(), |name| quote_text(name));
            return Err(Error::Input(format!("column {name} has no values, so it has no mean")));
        }
        let entries = matrix.values.iter_mut().skip(column).step_by(column_count);
        entries.filter(|value| value.is_nan()).for_each(|value| *value = fill_value);
    }
    Ok(matrix)
}

/// Reads the keys verbatim, since the records decide whether `NA` is a label. An empty key is `missing`.
fn read_target_rows(table: &Table, by: &[Expression], column: &str) -> Result<Vec<(Vec<String>, f64)>> {
    let values = table.read_numbers(Some(&[column.to_owned()]))?.values;
    let mut rows = Vec::from_iter(values.into_iter().map(|value| (Vec::with_capacity(by.len()), value)));
    for name in by {
        for ((keys, _), key) in
            rows.iter_mut().zip(table.read_labels_with_gaps(name.source_span.text().trim())?)
        {
            keys.push(key.unwrap_or_else(|| MISSING_LEVEL.to_owned()));
        }
    }
    Ok(rows)
}

/// Converts an input error of a file reader to a diagnostic, which can carry the span of the entry that
/// references the file.
fn convert_to_diagnostic(error: Error) -> Error {
    match error {
        Error::Input(_) | Error::Io { is_invalid_input: true, .. } => {
            DiagnosticKind::File.with_message(error.to_string())
        }
        other => other,
    }
}
