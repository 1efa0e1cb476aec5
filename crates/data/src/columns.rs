//! Reads the selected columns of a table as numbers or as labels.

use baresim_core::{Error, Result};

use super::cell::{self, DecimalMark};
use super::decimal_mark::DecimalMarkResolver;
use super::delimited_text::RowCursor;
use super::records::{MissingValuePolicy, RecordReader};
use super::{Column, ColumnValues, MAX_ENTRY_COUNT, Matrix, reserve_capacity};

/// Reads the selected columns as a matrix with two axes.
pub(super) fn read_numbers(reader: &RecordReader) -> Result<Matrix> {
    let RecordReader { source, layout, options, .. } = reader;
    let selected_columns = &layout.selected_columns;
    let mut resolver = DecimalMarkResolver::new(reader);
    let (mut values, mut boolean_count) = (Vec::new(), 0);
    let last_row_offset = reader.for_each_record(|row| {
        if values.len() + selected_columns.len() > MAX_ENTRY_COUNT {
            let cause = format!("the data exceed the limit of {MAX_ENTRY_COUNT} entries");
            return Err(source.build_error(row.start_offset, cause));
        }
        reserve_capacity(&mut values, selected_columns.len(), &source.name)?;
        for &column in selected_columns {
            let bytes = &row.cells[column];
            let get_text = || String::from_utf8_lossy(bytes);
            let number = match source.strip_type_tag(bytes) {
                // An explicit marker may be a number, such as -99.
                _ if options.missing_markers.is_some()
                    && reader.is_missing_marker(cell::trim_padding(&get_text())) =>
                {
                    None
                }
                Some(typed_number) => DecimalMark::Point.parse_number(typed_number),
                None => resolver.parse_cell(row, column)?,
            };
            values.push(match number {
                Some(number) => number,
                None => {
                    let value = parse_non_numeric_cell(reader, row, column, cell::trim_padding(&get_text()))?;
                    boolean_count += usize::from(!value.is_nan());
                    value
                }
            });
        }
        Ok(())
    })?;
    reader.reject_total_row(last_row_offset, &values)?;
    values.shrink_to_fit();
    Ok(Matrix {
        shape: vec![values.len() / selected_columns.len(), selected_columns.len()],
        column_names: selected_columns
            .iter()
            .filter_map(|&column| layout.header.get(column).cloned())
            .collect(),
        is_boolean: boolean_count == values.len(),
        values,
    })
}

/// Returns 0 or 1 for a boolean, NaN for a permitted missing value, and an error for any other `text`.
#[cold]
fn parse_non_numeric_cell(reader: &RecordReader, row: &RowCursor, column: usize, text: &str) -> Result<f64> {
    reader.reject_invalid_cell(row, column, text)?;
    if text.is_empty() || reader.is_missing_marker(text) {
        let remedy = "fill it, delete the record, or set `missing` to a number or \"mean\"";
        return match reader.missing_value_policy {
            MissingValuePolicy::Allow => Ok(f64::NAN),
            MissingValuePolicy::Reject => Err(build_missing_value_error(reader, row, column, text, remedy)),
        };
    }
    cell::parse_boolean(text).ok_or_else(|| {
        let predicate = match text {
            _ if text.parse::<f64>().is_ok() => "is not a finite number",
            _ if text.starts_with('=') => "is a formula, not a number; export the values",
            _ if !text.contains(|character: char| character.is_ascii_digit()) => {
                "is not a number; a problem file reads categories with `labels`"
            }
            _ => "is not a number",
        };
        reader.build_cell_error(
            row,
            column,
            &format!("{} {predicate}", cell::quote_for_message(text.as_bytes())),
        )
    })
}

fn build_missing_value_error(
    reader: &RecordReader,
    row: &RowCursor,
    column: usize,
    text: &str,
    remedy: &str,
) -> Error {
    let cause = match text {
        "" => format!("the cell is empty; {remedy}"),
        _ => format!("{} marks a missing value; {remedy}", cell::quote_for_message(text.as_bytes())),
    };
    reader.build_cell_error(row, column, &cause)
}

/// Reads `column` as text, with `None` for each permitted missing value.
pub(super) fn read_labels(reader: &RecordReader, column: usize) -> Result<Vec<Option<String>>> {
    let mut labels = Vec::new();
    reader.for_each_record(|row| {
        let cause = "the text is not UTF-8; save the file as \"CSV UTF-8\"";
        let text =
            str::from_utf8(&row.cells[column]).map_err(|_| reader.build_cell_error(row, column, cause))?;
        let text = cell::trim_padding(text);
        reader.reject_invalid_cell(row, column, text)?;
        if reader.missing_value_policy == MissingValuePolicy::Reject
            && (text.is_empty() || reader.is_missing_marker(text))
        {
            let remedy = match text {
                "" => "fill it, delete the record, or set `missing = \"level\"`",
                _ => "set `missing = \"level\"` to keep the record, or `na = []` if it is a label",
            };
            return Err(build_missing_value_error(reader, row, column, text, remedy));
        }
        reserve_capacity(&mut labels, 1, &reader.source.name)?;
        labels.push((!text.is_empty()).then(|| cell::normalize_nfc(text)));
        Ok(())
    })?;
    // A program writes missing values in one way, so beside empty cells `NA` is an answer or a country code.
    if reader.options.missing_markers.is_some() || labels.iter().all(Option::is_some) {
        for label in &mut labels {
            label.take_if(|text| reader.is_missing_marker(text));
        }
    }
    Ok(labels)
}

/// Reads each selected column as numbers if all of its values are, and as labels otherwise.
pub(super) fn read_typed_columns(mut reader: RecordReader) -> Result<Vec<Column>> {
    let selected_columns = reader.layout.selected_columns.clone();
    let mut is_numeric = vec![true; reader.layout.column_count];
    reader.for_each_record(|row| {
        for &column in &selected_columns {
            if is_numeric[column] {
                let text = String::from_utf8_lossy(&row.cells[column]);
                let text = cell::trim_padding(&text);
                is_numeric[column] =
                    text.is_empty() || cell::is_value(text) || reader.is_missing_marker(text);
            }
        }
        Ok(())
    })?;
    reader.layout.selected_columns.retain(|&column| is_numeric[column]);
    let matrix = (!reader.layout.selected_columns.is_empty()).then(|| read_numbers(&reader)).transpose()?;
    let mut numeric_columns = matrix.as_ref().map_or_default(split_columns).into_iter();
    let read_column = |&column: &usize| {
        let values = match is_numeric[column].then(|| numeric_columns.next()).flatten() {
            Some(numeric_column) => numeric_column.values,
            None => ColumnValues::Labels(read_labels(&reader, column)?),
        };
        let name = reader.layout.header.get(column).cloned().unwrap_or_else(|| (column + 1).to_string());
        Ok(Column { name, values })
    };
    selected_columns.iter().map(read_column).collect()
}

/// Splits `matrix` into columns that are named by their 1-based numbers.
pub(super) fn split_columns(matrix: &Matrix) -> Vec<Column> {
    let column_count = matrix.shape.get(1).copied().unwrap_or(1);
    let extract_column = |column: usize| Column {
        name: (column + 1).to_string(),
        values: ColumnValues::Numbers(
            matrix.values.iter().skip(column).step_by(column_count).copied().collect(),
        ),
    };
    (0..column_count).map(extract_column).collect()
}
