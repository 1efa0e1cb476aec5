//! Detects the layout of a table in delimited text: the title rows, the header and the requested columns.

use std::collections::{HashMap, HashSet};

use baresim_core::{Error, Result};

use super::delimited_text::{DelimitedText, SampleRow, find_modal_width};
use super::header::{
    align_header, find_header_by_names, find_header_candidates, has_row_names, normalize_name,
    split_header_and_records,
};
use super::{ReadOptions, build_input_error, cell, format_name_list, format_suggestion};

/// The byte offsets of the table, and the indices of the selected columns.
pub(super) struct TableLayout {
    /// The name of every column. Empty if there is no header.
    pub(super) header: Vec<String>,
    /// The byte offset of the header, if there is one.
    pub(super) header_offset: Option<usize>,
    /// The byte offset of the first record that has a nonblank cell.
    pub(super) first_record_offset: usize,
    /// The number of cells in a record.
    pub(super) column_count: usize,
    /// The indices of the columns to read.
    pub(super) selected_columns: Vec<usize>,
    /// The indices of the columns skipped as empty, which must be empty in every record.
    pub(super) empty_columns: Vec<usize>,
}

impl TableLayout {
    /// Locates the columns in `names`, or all nonempty columns if it is `None`.
    pub(super) fn detect(
        source: &DelimitedText,
        options: &ReadOptions,
        names: Option<&[String]>,
    ) -> Result<Self> {
        Self::detect_in_sheet(source, options, names).map_err(|error| match &source.other_sheets[..] {
            [] => error,
            other_sheets => Error::Input(format!(
                "{error}. To read another sheet, set `sheet`: there is also {}",
                format_name_list(other_sheets)
            )),
        })
    }

    fn detect_in_sheet(
        source: &DelimitedText,
        options: &ReadOptions,
        names: Option<&[String]>,
    ) -> Result<Self> {
        let sample = source.read_sample_rows();
        if sample.is_empty() {
            return Err(build_input_error(&source.name, "it is empty"));
        }
        let candidates = find_header_candidates(&sample);
        if candidates.is_empty() {
            return Err(build_input_error(&source.name, "it has only comments"));
        }
        let (header, records) = match names {
            Some([]) => return Err(build_input_error(&source.name, "the list of columns is empty")),
            Some(_) if options.header == Some(false) => {
                let cause = "with `header = false` the columns have no names; read the whole file, and index it as `x[:, 0]`";
                return Err(build_input_error(&source.name, cause));
            }
            Some(names) => {
                let index = find_header_by_names(source, &sample, &candidates, names);
                (Some(&sample[index]), &sample[index + 1..])
            }
            None => split_header_and_records(source, &sample, &candidates, options.header)?,
        };
        let Some(first_record) = records.first() else {
            return Err(source.build_error(
                sample[sample.len() - 1].start_offset,
                "there are no records below the header",
            ));
        };
        let aligned_header = header.map(|header| align_header(source, header, records));
        let header = aligned_header.as_ref();
        let column_count = infer_column_count(header, records);
        let mut layout = Self {
            header: vec![],
            header_offset: header.map(|header| header.start_offset),
            first_record_offset: first_record.start_offset,
            column_count,
            selected_columns: vec![],
            empty_columns: vec![],
        };
        if let Some(header) = header {
            layout.header = header.cells.clone();
            reject_duplicate_name(source, header)?;
        }
        match header.zip(names) {
            Some((header, names)) => {
                layout.selected_columns = find_columns(source, header, names)?;
                layout.empty_columns = (header.cells.len()..column_count).collect();
            }
            None => layout.select_all_columns(source, header, records)?,
        }
        Ok(layout)
    }

    /// Selects every column that has a name or a value.
    fn select_all_columns(
        &mut self,
        source: &DelimitedText,
        header: Option<&SampleRow>,
        records: &[SampleRow],
    ) -> Result<()> {
        let is_used = |&column: &usize| header.into_iter().chain(records).any(|row| row.has_cell(column));
        (self.selected_columns, self.empty_columns) = (0..self.column_count).partition(is_used);
        let Some(header) = header else { return Ok(()) };
        if !header.has_cell(0) && self.selected_columns.len() > 1 && has_row_names(records) {
            self.selected_columns.retain(|&column| column != 0);
        }
        match self
            .selected_columns
            .iter()
            .find(|&&column| column < header.cells.len() && !header.has_cell(column))
        {
            Some(column) => {
                let cause =
                    format!("column {} has values but no name; list the `columns` to read", column + 1);
                Err(source.build_error(header.start_offset, cause))
            }
            None => {
                self.empty_columns
                    .extend(self.selected_columns.extract_if(.., |column| *column >= header.cells.len()));
                Ok(())
            }
        }
    }

    /// Formats `column` for an error message, by name or else by 1-based index.
    pub(super) fn describe_column(&self, column: usize) -> String {
        match self.header.get(column).filter(|name| !name.is_empty()) {
            Some(name) => format!("column {}", cell::quote_for_message(name.as_bytes())),
            None => format!("column {}", column + 1),
        }
    }
}

/// Returns the required cell count of a record: that of the header, unless the records and the header differ
/// only by trailing separators.
fn infer_column_count(header: Option<&SampleRow>, records: &[SampleRow]) -> usize {
    let (modal_width, _) = find_modal_width(records);
    let Some(header) = header else { return modal_width };
    let header_width = header.cells.len();
    let differs_by_blanks = (modal_width..header_width).all(|column| !header.has_cell(column))
        && (header_width..modal_width).all(|column| !records[0].has_cell(column));
    if differs_by_blanks { modal_width } else { header_width }
}

fn reject_duplicate_name(source: &DelimitedText, header: &SampleRow) -> Result<()> {
    let mut seen_names = HashSet::new();
    match header.nonempty_cells().find(|&name| !seen_names.insert(name)) {
        Some(name) if !cell::is_value(name) => {
            let cause =
                format!("the header has the column {} twice", cell::quote_for_message(name.as_bytes()));
            Err(source.build_error(header.start_offset, cause))
        }
        _ => Ok(()),
    }
}

/// Returns the index of the unique column with each of `names`. Without an exact match, it compares normalised
/// names.
fn find_columns(source: &DelimitedText, header: &SampleRow, names: &[String]) -> Result<Vec<usize>> {
    let index_columns = |to_key: fn(&str) -> String| {
        let mut columns_by_key: HashMap<String, Vec<usize>> = HashMap::new();
        for (column, name) in header.cells.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            columns_by_key.entry(to_key(name)).or_default().push(column);
        }
        columns_by_key
    };
    let (exact_index, normalized_index) = (index_columns(str::to_owned), index_columns(normalize_name));
    let find_column = |name: &String| {
        let matching_columns = exact_index.get(name).or_else(|| normalized_index.get(&normalize_name(name)));
        require_unique_column(source, header, name, matching_columns.map_or(&[], Vec::as_slice))
    };
    names.iter().map(find_column).collect()
}

fn require_unique_column(
    source: &DelimitedText,
    header: &SampleRow,
    name: &str,
    matching_columns: &[usize],
) -> Result<usize> {
    let quoted_name = cell::quote_for_message(name.as_bytes());
    let cause = match matching_columns[..] {
        [column] => return Ok(column),
        [first_match, second_match, ..] => {
            format!("{quoted_name} could be column {} or column {}", first_match + 1, second_match + 1)
        }
        [] if header.nonempty_cells().all(cell::is_value) => {
            format!("there is no header, so no column {quoted_name}")
        }
        [] if header.nonempty_cells().any(|name| name.contains('\u{fffd}')) && !name.is_ascii() => {
            format!(
                "there is no column {quoted_name}, and the header is not UTF-8; save the file as \"CSV UTF-8\""
            )
        }
        [] => {
            format!("there is no column {quoted_name}; {}", format_suggestion(name, &header.cells, "columns"))
        }
    };
    Err(source.build_error(header.start_offset, cause))
}
