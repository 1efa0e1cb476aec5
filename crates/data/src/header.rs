//! Distinguishes the header from titles, comments and records in the first rows of a table.

use std::collections::HashSet;

use baresim_core::Result;

use super::cell;
use super::delimited_text::{DelimitedText, SampleRow};

/// Returns the indices of the candidate header rows, in order: the rows above the first record that have the
/// most nonempty cells, and then the first record, because a header may contain years. The other rows above
/// it are titles.
pub(super) fn find_header_candidates(sample: &[SampleRow]) -> Vec<usize> {
    let count_nonempty = |index: usize| sample[index].nonempty_cells().count();
    let uncommented_indices = (0..sample.len()).filter(|&index| !is_comment(&sample[index]));
    let max_nonempty_count = uncommented_indices.map(count_nonempty).max().unwrap_or(0);
    let has_values =
        |index: &usize| !is_comment(&sample[*index]) && sample[*index].nonempty_cells().any(cell::is_value);
    let is_record = |index: &usize| has_values(index) && 2 * count_nonempty(*index) > max_nonempty_count;
    let first_record = (0..sample.len()).find(is_record);
    let preamble_row_count = first_record.unwrap_or(sample.len());
    // A comment that contains the separator can be wider than the table.
    let header_cell_counts = (0..preamble_row_count).map(count_nonempty);
    let header_cell_count =
        header_cell_counts.filter(|&count| count <= max_nonempty_count).max().unwrap_or(0);
    // In a table without numbers, every record resembles a header, so only a title may precede the header.
    let candidate_count = if first_record.is_some() {
        preamble_row_count
    } else if header_cell_count == 1 {
        2
    } else {
        1
    };
    (0..preamble_row_count)
        .filter(|&index| count_nonempty(index) == header_cell_count)
        .take(candidate_count)
        .chain(first_record)
        .collect()
}

/// Returns the first candidate that contains the most of `names`, or the most likely header if none contains
/// any.
pub(super) fn find_header_by_names(
    source: &DelimitedText,
    sample: &[SampleRow],
    candidates: &[usize],
    names: &[String],
) -> usize {
    let count_matches = |index: usize| {
        let keys: HashSet<_> = sample[index].nonempty_cells().map(normalize_name).collect();
        names.iter().filter(|name| keys.contains(&normalize_name(name))).count()
    };
    let best_index = candidates.iter().rev().copied().max_by_key(|&index| count_matches(index));
    best_index
        .filter(|&index| count_matches(index) > 0)
        .unwrap_or_else(|| find_most_likely_header(source, sample, candidates))
}

/// Returns the first candidate that is not marked as a title, by a leading `#` or by a blank row below it.
fn find_most_likely_header(source: &DelimitedText, sample: &[SampleRow], candidates: &[usize]) -> usize {
    let is_title = |index: usize, next: usize| {
        let has_blank_line = source.compute_line_number(sample[index + 1].start_offset)
            > source.compute_line_number(sample[index].start_offset) + 1;
        (has_blank_line || sample[index].cells[0].starts_with('#'))
            && !sample[next].nonempty_cells().any(cell::is_value)
    };
    let title_count = candidates.windows(2).take_while(|pair| is_title(pair[0], pair[1])).count();
    candidates[title_count]
}

/// Splits `sample` into the header, if any, and the records, when no column names are given to identify the
/// header.
pub(super) fn split_header_and_records<'a>(
    source: &DelimitedText,
    sample: &'a [SampleRow],
    candidates: &[usize],
    has_header: Option<bool>,
) -> Result<(Option<&'a SampleRow>, &'a [SampleRow])> {
    let index = find_most_likely_header(source, sample, candidates);
    let (row, following_rows) = (&sample[index], &sample[index + 1..]);
    match has_header {
        Some(true) => return Ok((Some(row), following_rows)),
        Some(false) => {
            let comment_count = sample.iter().take_while(|row| is_comment(row)).count();
            return Ok((None, &sample[comment_count..]));
        }
        None => {}
    }
    if row.nonempty_cells().all(cell::is_value) {
        if source.separator != b' ' && resembles_numeric_header(row, following_rows) {
            let cause = format!(
                "the row {} could be a record or a header of numbers, such as pandas writes; set `header = true` \
                 or `header = false`",
                cell::quote_for_message(row.cells.join(", ").as_bytes())
            );
            return Err(source.build_error(row.start_offset, cause));
        }
        let is_first_record = |row: &SampleRow| !is_comment(row) && row.nonempty_cells().any(cell::is_value);
        return Ok((None, &sample[sample.iter().position(is_first_record).unwrap_or(index)..]));
    }
    let is_name = |text: &str| !cell::is_value(text) || text.len() == 4 && text.parse::<u16>().is_ok();
    if !row.nonempty_cells().all(is_name) || row.nonempty_cells().next().is_some_and(cell::is_value) {
        let text = row.nonempty_cells().find(|text| !cell::is_value(text)).unwrap_or_default();
        let cause = format!(
            "{} is not a number, but others in its row are; if the row is a header, set `header = true`",
            cell::quote_for_message(text.as_bytes())
        );
        return Err(source.build_error(row.start_offset, cause));
    }
    let is_title = row.has_cell(0)
        && (row.nonempty_cells().count() == 1 || is_comment(row))
        && !has_unnamed_row_names(source, row, following_rows)
        && following_rows
            .iter()
            .all(|record| record.nonempty_cells().count() != row.nonempty_cells().count());
    Ok(((following_rows.is_empty() || !is_title).then_some(row), following_rows))
}

/// Whether `row` starts with `#`, followed by a space or by nothing. A cell such as `#1` or `#N/A` is data.
fn is_comment(row: &SampleRow) -> bool {
    row.cells[0] == "#" || row.cells[0].starts_with("# ")
}

/// Whether the first cells of `rows` count up by 1, from 0 or 1.
fn has_row_numbers(rows: &[SampleRow]) -> bool {
    [0, 1]
        .into_iter()
        .any(|start: usize| (start..).zip(rows).all(|(number, row)| row.cells[0].parse() == Ok(number)))
}

/// Whether the first column of `records` is the index of pandas or the row names of R.
pub(super) fn has_row_names(records: &[SampleRow]) -> bool {
    let is_name = |row: &SampleRow| row.has_cell(0) && !cell::is_value(&row.cells[0]);
    has_row_numbers(records) || records.iter().all(is_name) || has_quoted_row_names(records)
}

/// Whether `records` start with quoted cells, as R writes its row names.
fn has_quoted_row_names(records: &[SampleRow]) -> bool {
    records.iter().all(|row| row.starts_with_quote)
}

/// Whether `header` lacks a cell for the row names, as R's `write.table` writes it. Between commas the names
/// must be quoted, because an unquoted decimal comma also adds a cell to each record.
fn has_unnamed_row_names(source: &DelimitedText, header: &SampleRow, records: &[SampleRow]) -> bool {
    let header_width = header.cells.len();
    records.iter().all(|row| row.cells.len() == header_width + 1)
        && records.iter().any(|row| row.has_cell(header_width))
        && match header.starts_with_quote {
            true => has_quoted_row_names(records),
            false => {
                header_width > 1
                    && source.separator != b','
                    && !is_comment(header)
                    && has_row_numbers(records)
            }
        }
}

/// Returns `header` with one cell for each column of `records`.
pub(super) fn align_header(source: &DelimitedText, header: &SampleRow, records: &[SampleRow]) -> SampleRow {
    let mut aligned_header = header.clone();
    if has_unnamed_row_names(source, header, records) {
        aligned_header.cells.insert(0, String::new());
    }
    aligned_header
}

/// Whether the numbers in `row` could be column names: the default names of pandas, consecutive years, or
/// ascending integers above decimal numbers.
fn resembles_numeric_header(row: &SampleRow, records: &[SampleRow]) -> bool {
    let integers = row.nonempty_cells().map(|text| text.parse::<u32>().ok()).collect::<Option<Vec<_>>>();
    let Some(integers) = integers.filter(|_| !records.is_empty()) else { return false };
    let is_consecutive = integers.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]));
    let is_decimal = |text: &str| cell::has_decimal_mark(text.as_bytes()) || text.contains(['e', 'E']);
    let has_only_decimals = records.iter().flat_map(SampleRow::nonempty_cells).all(is_decimal);
    match integers[..] {
        [0] => has_only_decimals || row.cells.len() == 2 && !row.has_cell(0),
        [0 | 1900..=2100, _, ..] if is_consecutive => true,
        [_, _, ..] => has_only_decimals && records.len() > 1 && integers.is_sorted_by(|a, b| a < b),
        _ => false,
    }
}

/// Normalises `name` for comparison: lowercases it, and removes whitespace, underscores and the `#` that
/// NumPy writes before a header.
pub(super) fn normalize_name(name: &str) -> String {
    let name = name.strip_prefix("# ").unwrap_or(name);
    cell::normalize_nfc(name).to_lowercase().chars().filter(|&c| !c.is_whitespace() && c != '_').collect()
}
