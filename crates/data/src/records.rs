//! Iterates over the records of a table, validates their structure, and classifies cells that hold no value.

use baresim_core::{Error, Result};

use super::delimited_text::{DelimitedText, RowCursor};
use super::header::normalize_name;
use super::table_layout::TableLayout;
use super::{ReadOptions, build_input_error, cell};

/// The labels of a total row, as `normalize_name` returns them.
const TOTAL_LABELS: [&str; 10] =
    ["total", "totals", "total:", "grandtotal", "sum", "all", "overall", "gesamt", "summe", "totaal"];

/// The first cell of the margin row of pandas, which holds sums or means.
const PANDAS_MARGIN_LABEL: &[u8] = b"All";

const TOTAL_ROW_MESSAGE: &str = "this row is the total of those above, not a record; delete it";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MissingValuePolicy {
    Reject,
    Allow,
}

pub(super) struct RecordReader<'a> {
    pub(super) source: &'a DelimitedText,
    pub(super) options: &'a ReadOptions,
    pub(super) layout: TableLayout,
    pub(super) missing_value_policy: MissingValuePolicy,
}

impl<'a> RecordReader<'a> {
    /// Locates the columns in `names`, or all columns if it is `None`.
    pub(super) fn new(
        source: &'a DelimitedText,
        options: &'a ReadOptions,
        names: Option<&[String]>,
        missing_value_policy: MissingValuePolicy,
    ) -> Result<Self> {
        Ok(Self {
            source,
            options,
            layout: TableLayout::detect(source, options, names)?,
            missing_value_policy,
        })
    }

    /// Validates the structure of each record and calls `visit` on it. Returns the byte offset of the last
    /// record.
    pub(super) fn for_each_record(&self, mut visit: impl FnMut(&RowCursor) -> Result<()>) -> Result<usize> {
        let has_quotes = self.source.text.contains(&b'"');
        let mut cursor = self.source.read_rows_from(0);
        let (mut last_offset, mut first_margin_offset) = (0, None);
        while cursor.advance() {
            if has_quotes {
                cursor.check_quotes()?;
            }
            let is_record = match has_quotes && cursor.is_quoted_empty_row() {
                true => {
                    self.layout.column_count == 1 && self.layout.header_offset < Some(cursor.start_offset)
                }
                false => cursor.start_offset >= self.layout.first_record_offset,
            };
            if is_record {
                self.check_column_count(&cursor)?;
                last_offset = cursor.start_offset;
                if &cursor.cells[0] == PANDAS_MARGIN_LABEL && self.layout.column_count > 1 {
                    first_margin_offset.get_or_insert(last_offset);
                }
                visit(&cursor)?;
            }
        }
        // With missing values allowed, the empty cells of a total row would not be noticed.
        let mut last_row = self.source.read_rows_from(last_offset);
        let is_partial_total = last_row.advance()
            && is_total_label(&last_row.cells[0])
            && self.layout.selected_columns.iter().any(|&column| cell::is_blank(&last_row.cells[column]));
        if (first_margin_offset == Some(last_offset) || is_partial_total)
            && last_offset > self.layout.first_record_offset
        {
            return Err(self.source.build_error(last_offset, TOTAL_ROW_MESSAGE));
        }
        Ok(last_offset)
    }

    fn check_column_count(&self, row: &RowCursor) -> Result<()> {
        let (actual_count, expected_count) = (row.cells.len(), self.layout.column_count);
        if actual_count != expected_count {
            let hint = match actual_count < expected_count {
                true => format!("{} is missing", self.layout.describe_column(actual_count)),
                false => "a cell that contains the separator needs quotes".to_owned(),
            };
            let cell_noun = if actual_count == 1 { "cell" } else { "cells" };
            let cause = format!(
                "the row has {actual_count} {cell_noun} where the table has {expected_count}; {hint}"
            );
            return Err(self.source.build_error(row.start_offset, cause));
        }
        match self.layout.empty_columns.iter().find(|&&column| !cell::is_blank(&row.cells[column])) {
            Some(&column) => {
                let text = cell::quote_for_message(&row.cells[column]);
                Err(self.build_cell_error(row, column, &format!("{text} is outside the table's columns")))
            }
            None => Ok(()),
        }
    }

    /// Whether the trimmed cell `text` is a missing-value marker.
    pub(super) fn is_missing_marker(&self, text: &str) -> bool {
        match &self.options.missing_markers {
            Some(markers) => markers.iter().any(|marker| marker == text),
            None => cell::is_missing(text),
        }
    }

    /// Rejects a cell that is neither a value nor a missing value: an error value, a formula that was never
    /// evaluated, or a cell of a repeated header. `text` is the trimmed cell.
    pub(super) fn reject_invalid_cell(&self, row: &RowCursor, column: usize, text: &str) -> Result<()> {
        let is_header = |column: usize| {
            let name = self.layout.header.get(column).map_or("", String::as_str);
            cell::trim_padding(&String::from_utf8_lossy(&row.cells[column])).trim_start_matches('\u{feff}')
                == name
        };
        let quote_cell = || cell::quote_for_message(text.as_bytes());
        let cause = if text.starts_with('=') && self.source.strip_type_tag(&row.cells[column]).is_some() {
            format!(
                "{} is a formula with no computed value; recalculate the workbook in a spreadsheet and save it",
                quote_cell()
            )
        } else if cell::is_error_value(text) && !self.is_missing_marker(text) {
            format!("{} is the error value of a formula; correct the formula", quote_cell())
        } else if !text.is_empty() && is_header(column) && (0..self.layout.column_count).all(is_header) {
            "the header is repeated here; delete the row".to_owned()
        } else {
            return Ok(());
        };
        Err(self.build_cell_error(row, column, &cause))
    }

    /// Rejects a last row that has a total label and equals the sum of a column, because it would be read as
    /// a record. `values` holds the selected columns in row-major order.
    pub(super) fn reject_total_row(&self, last_row_offset: usize, values: &[f64]) -> Result<()> {
        /// Allows for entries that were rounded for display.
        const RELATIVE_TOLERANCE: f64 = 0.01;
        let mut row = self.source.read_rows_from(last_row_offset);
        row.advance();
        let column_count = self.layout.selected_columns.len();
        let (preceding_values, totals) = values.split_at(values.len() - column_count);
        let is_sum = |(column, total): (usize, &f64)| {
            let entries = preceding_values.iter().skip(column).step_by(column_count);
            let sum: f64 = entries.filter(|entry| !entry.is_nan()).sum();
            (sum - total).abs() <= RELATIVE_TOLERANCE * total.abs()
        };
        match row.cells.iter().any(is_total_label) && totals.iter().enumerate().any(is_sum) {
            true => Err(self.source.build_error(last_row_offset, TOTAL_ROW_MESSAGE)),
            false => Ok(()),
        }
    }

    pub(super) fn build_cell_error(&self, row: &RowCursor, column: usize, cause: &str) -> Error {
        let location = self.source.format_location(row.start_offset);
        build_input_error(format!("{location}, {}", self.layout.describe_column(column)), cause)
    }
}

fn is_total_label(text: &[u8]) -> bool {
    TOTAL_LABELS.contains(&normalize_name(&String::from_utf8_lossy(text)).as_str())
}
