//! Selects the cell separator of a text file.

use baresim_core::Result;

use super::ReadOptions;
use super::cell::{self, DecimalMark};
use super::delimited_text::{DelimitedText, SampleRow, find_modal_width};

/// The candidate separators in order of priority. The comma is last, because it splits `1,5;2,5` as
/// consistently as the semicolon does.
const SEPARATORS: [u8; 4] = *b"\t;|,";

/// The separator for a single column, so that neither a comma nor a space splits its cells.
const SINGLE_COLUMN_SEPARATOR: u8 = b'\t';

/// Parses the value of the `separator` option.
pub fn parse_separator(text: &str) -> std::result::Result<u8, &'static str> {
    match text.as_bytes() {
        b"\\t" => Ok(b'\t'),
        &[byte] if byte != b'"' && (byte.is_ascii_punctuation() || b" \t".contains(&byte)) => Ok(byte),
        _ => Err("the separator must be one punctuation character, a space or \"\\t\""),
    }
}

/// Sets the separator of `source`: the one in `options`, the one that the file declares, or else the one that
/// gives the most rows of equal width.
pub(super) fn select_separator(source: &mut DelimitedText, options: &ReadOptions) -> Result<()> {
    let mut declared_separator = None;
    // Excel's `sep=` directive. Overwriting it with spaces preserves the line numbers.
    if let [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] = source.text[..] {
        declared_separator = Some(separator);
        source.text[..5].fill(b' ');
    }
    source.separator = match options.separator.or(declared_separator) {
        Some(separator) => separator,
        None => detect_separator(source, options)?,
    };
    Ok(())
}

fn detect_separator(source: &mut DelimitedText, options: &ReadOptions) -> Result<u8> {
    let (mut best_separator, mut max_row_count) = (None, 0);
    for separator in SEPARATORS {
        source.separator = separator;
        let sample = source.read_sample_rows();
        let (width, row_count) = find_modal_width(&sample);
        if width > 1
            && row_count > max_row_count
            && !(separator == b',' && is_decimal_comma_column(source, &sample, options)?)
        {
            (best_separator, max_row_count) = (Some(separator), row_count);
        }
    }
    if let Some(separator) = best_separator {
        return Ok(separator);
    }
    source.separator = b' ';
    Ok(if is_space_separated(source, &source.read_sample_rows())? { b' ' } else { SINGLE_COLUMN_SEPARATOR })
}

/// Whether `rows`, which were split at commas, are a single column of numbers that contain commas.
fn is_decimal_comma_column(
    source: &DelimitedText,
    rows: &[SampleRow],
    options: &ReadOptions,
) -> Result<bool> {
    let is_number = |row: &SampleRow| !row.starts_with_quote && cell::is_number(&row.cells.join(","));
    let Some(first_index) = rows.iter().position(is_number) else { return Ok(false) };
    let (preamble, records) = rows.split_at(first_index);
    if !records.iter().all(|row| row.cells.len() == 1 || is_number(row)) {
        return Ok(false);
    }
    if let Some(header) = preamble.last() {
        return Ok(header.cells.len() == 1);
    }
    let is_split_decimal = |row: &SampleRow| {
        row.cells.len() <= 2 && DecimalMark::Comma.parse_number(row.cells.join(",").as_bytes()).is_some()
    };
    // `1, 5` is two numbers.
    if !records.iter().all(is_split_decimal) || source.text.windows(2).any(|pair| pair == b", ") {
        return Ok(false);
    }
    match options.decimal {
        Some(mark) => Ok(mark == DecimalMark::Comma),
        None if options.header == Some(true) => Ok(records[0].cells.len() == 1),
        None => {
            let row = records.iter().find(|row| row.cells.len() == 2).unwrap_or(&records[0]);
            let cause = format!(
                "{} could be two integers or one number with a decimal comma; set `decimal = \".\"` for two \
                 columns, or `decimal = \",\"` for one",
                cell::quote_for_message(row.cells.join(",").as_bytes())
            );
            Err(source.build_error(row.start_offset, cause))
        }
    }
}

/// Whether `rows`, which were split at spaces, are columns as `numpy.savetxt` or R's `write.table` writes
/// them, and not one column of text or of numbers with thousands separators.
fn is_space_separated(source: &DelimitedText, rows: &[SampleRow]) -> Result<bool> {
    if rows.first().is_some_and(|header| header.starts_with_quote && header.cells.len() > 1) {
        return Ok(true);
    }
    let is_numeric = |row: &SampleRow| row.nonempty_cells().all(cell::is_value);
    let (preamble, records) = rows.split_at(rows.iter().position(is_numeric).unwrap_or(rows.len()));
    let (width, _) = find_modal_width(records);
    if width < 2 {
        return Ok(false);
    }
    let is_grouped_number = |row: &SampleRow| cell::is_number(&row.cells.join(" "));
    if !records.iter().all(|row| row.cells.len() == 1 || is_grouped_number(row)) {
        return Ok(records.iter().filter(|row| is_numeric(row)).count() * 2 > records.len());
    }
    let has_other_width = |row: &SampleRow| row.cells.len() != width;
    if records.iter().any(has_other_width)
        || preamble.last().is_some_and(|header| has_other_width(header) && !header.cells[0].starts_with('#'))
    {
        return Ok(false);
    }
    let cause = format!(
        "{} could be {width} numbers or one number with thousands separators; set `separator = \" \"` for \
         {width} columns, or `separator = \"|\"` for one",
        cell::quote_for_message(records[0].cells.join(" ").as_bytes())
    );
    Err(source.build_error(records[0].start_offset, cause))
}
