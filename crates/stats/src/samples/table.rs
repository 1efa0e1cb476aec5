//! Samples from tables, whose columns may be categorical and may have missing values.

use std::collections::BTreeSet;
use std::path::Path;

use baresim_core::{Error, Result};
use baresim_data::{Column, ColumnValues, ReadOptions, Table};
use baresim_model::expr::sort_levels;

use super::Sample;

/// A column with text and more distinct numbers than this is taken for a numeric column with invalid entries, if
/// most of its distinct values are numbers.
const MAX_NUMERIC_LEVEL_COUNT: usize = 12;

impl Sample {
    /// Reads `columns` of a data file, or all columns if it is `None`. `sheet` selects a worksheet.
    pub fn open(path: impl AsRef<Path>, sheet: Option<&str>, columns: Option<&[String]>) -> Result<Self> {
        Self::open_with(
            path,
            &ReadOptions { sheet: sheet.map(str::to_owned), ..ReadOptions::default() },
            columns,
        )
    }

    /// Reads `columns` of a data file with `options`. A column of text is categorical.
    pub fn open_with(
        path: impl AsRef<Path>,
        options: &ReadOptions,
        columns: Option<&[String]>,
    ) -> Result<Self> {
        let source = path.as_ref().display().to_string();
        let table = Table::open_with(path.as_ref(), options)?;
        if let Some(axis_count @ 3..) = table.as_array().map(|array| array.shape().len()) {
            return Err(Error::Input(format!(
                "{source} has {axis_count} axes, but a sample has rows and columns"
            )));
        }
        Self::from_table(source, table.read_columns(columns)?)
    }

    /// Creates a sample from numeric and categorical `columns` of equal length, which may have missing values.
    pub fn from_columns(columns: Vec<Column>) -> Result<Self> {
        Self::from_table("the sample".into(), columns)
    }

    fn from_table(source: String, table: Vec<Column>) -> Result<Self> {
        // The reader numbers the columns of a file that has no header.
        let has_header =
            (1..).zip(&table).any(|(number, column): (usize, _)| column.name != number.to_string());
        let (mut names, mut columns, mut levels) = (Vec::new(), Vec::new(), Vec::new());
        for Column { name, values } in table {
            let (values, column_levels) = match values {
                ColumnValues::Numbers(values) => (values, Vec::new()),
                ColumnValues::Labels(labels) => encode_labels(&labels),
            };
            if let Some(text) = find_invalid_number(&column_levels) {
                return Err(Error::Input(format!(
                    "{source}: the column {name:?} holds numbers, and also the text {text:?}. Correct that value, or \
                     declare it with `--missing`"
                )));
            }
            names.push(name);
            columns.push(values);
            levels.push(column_levels);
        }
        Self { source, column_names: has_header.then_some(names), columns, levels }.validate()
    }

    /// The labels of a categorical column, or `None` for a numeric column. The column's values index them.
    pub fn levels(&self, column_index: usize) -> Option<&[String]> {
        Some(&self.levels[column_index][..]).filter(|levels| !levels.is_empty())
    }

    /// Returns this sample and `other` with their columns in this sample's order, and with the same levels. A
    /// column that is categorical in either sample is categorical in both.
    pub fn harmonize(&self, other: &Self) -> Result<[Self; 2]> {
        let order = other.match_columns(self)?;
        let mut samples = [self.clone(), other.select_columns(&order)];
        samples[1].column_names.clone_from(&self.column_names);
        for index in 0..self.dimension() {
            if samples.iter().all(|sample| sample.levels(index).is_none()) {
                continue;
            }
            let (mut codes, levels) =
                encode_labels(&samples.each_ref().map(|sample| sample.decode_labels(index)).concat());
            if let Some(text) = find_invalid_number(&levels) {
                return Err(Error::Input(format!(
                    "the column {:?} holds numbers in one sample, and text such as {text:?} in the other",
                    self.column_names()[index]
                )));
            }
            samples[1].columns[index] = codes.split_off(self.rows());
            samples[0].columns[index] = codes;
            samples.iter_mut().for_each(|sample| sample.levels[index].clone_from(&levels));
        }
        Ok(samples)
    }

    /// Returns the sample without the rows that have a missing value.
    pub fn select_complete_rows(&self) -> Result<Self> {
        let is_complete = |&row: &usize| self.columns.iter().all(|column| !column[row].is_nan());
        let rows: Vec<usize> = (0..self.rows()).filter(is_complete).collect();
        let suffix = if rows.len() < self.rows() { ", without its incomplete rows," } else { "" };
        let (source, columns) =
            (format!("{}{suffix}", self.source), super::select_rows(&self.columns, &rows));
        let sample =
            Self { source, columns, column_names: self.column_names.clone(), levels: self.levels.clone() };
        Ok(Self { source: self.source.clone(), ..sample.validate()? })
    }

    pub(crate) fn select_columns(&self, indices: &[usize]) -> Self {
        fn select<T: Clone>(items: &[T], indices: &[usize]) -> Vec<T> {
            indices.iter().map(|&index| items[index].clone()).collect()
        }
        Self {
            source: self.source.clone(),
            column_names: self.column_names.as_ref().map(|names| select(names, indices)),
            columns: select(&self.columns, indices),
            levels: select(&self.levels, indices),
        }
    }

    fn decode_labels(&self, column_index: usize) -> Vec<Option<String>> {
        let decode = |&value: &f64| {
            let format_label = || {
                self.levels(column_index)
                    .map_or_else(|| value.to_string(), |levels| levels[value as usize].clone())
            };
            (!value.is_nan()).then(format_label)
        };
        self.columns[column_index].iter().map(decode).collect()
    }
}

/// Returns the index of each label's level, or NaN if it is missing, and the sorted levels.
fn encode_labels(labels: &[Option<String>]) -> (Vec<f64>, Vec<String>) {
    let mut levels: Vec<String> = BTreeSet::from_iter(labels.iter().flatten()).into_iter().cloned().collect();
    sort_levels(&mut levels);
    let codes: std::collections::HashMap<&String, usize> = levels.iter().zip(0..).collect();
    (
        labels.iter().map(|label| label.as_ref().map_or(f64::NAN, |label| codes[label] as f64)).collect(),
        levels,
    )
}

/// Returns a level that is not a number, if the other `levels` indicate a numeric column.
fn find_invalid_number(levels: &[String]) -> Option<&String> {
    let is_number = |level: &&String| level.replace(',', ".").parse::<f64>().is_ok();
    let number_count = levels.iter().filter(is_number).count();
    levels
        .iter()
        .find(|level| !is_number(level))
        .filter(|_| number_count > MAX_NUMERIC_LEVEL_COUNT.max(levels.len() / 2))
}
