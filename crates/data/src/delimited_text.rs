//! Delimited text: row iteration, and source locations for error messages.
//!
//! A `DelimitedText` stores only the raw text, and parses it again for each request. That takes less memory
//! than an index of the cells would.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use baresim_core::{Error, Result};
use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{build_input_error, build_read_error, cell, open_file, reserve_capacity};

/// The number of leading rows used to detect the separator and the header.
const SAMPLE_ROW_COUNT: usize = 100;

/// Delimited text, from a file or from a sheet.
#[derive(Debug)]
pub(super) struct DelimitedText {
    /// The file path, and the sheet name if any, for error messages.
    pub(super) name: String,
    /// Whether the text encodes a worksheet, in which `TYPED_CELL_TAG` marks the typed cells.
    pub(super) is_sheet: bool,
    pub(super) text: Vec<u8>,
    pub(super) separator: u8,
    /// The other sheets of the workbook, which error messages suggest as alternatives.
    pub(super) other_sheets: Vec<String>,
}

/// One of the first `SAMPLE_ROW_COUNT` nonblank rows.
#[derive(Clone, Debug)]
pub(super) struct SampleRow {
    /// The offset of its first byte in the text.
    pub(super) start_offset: usize,
    pub(super) cells: Vec<String>,
    /// Whether the first cell is quoted.
    pub(super) starts_with_quote: bool,
}

impl SampleRow {
    /// Whether the row has a nonempty cell in `column`.
    pub(super) fn has_cell(&self, column: usize) -> bool {
        self.cells.get(column).is_some_and(|cell| !cell.is_empty())
    }

    pub(super) fn nonempty_cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !cell.is_empty())
    }
}

impl DelimitedText {
    /// Reads a text file. The caller sets `separator`.
    pub(super) fn from_file(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let (file, length) = open_file(path)?;
        let mut decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let mut text = Vec::new();
        let to_read_error = |error| build_read_error(path, error);
        decoder.by_ref().take(1024).read_to_end(&mut text).map_err(to_read_error)?;
        if text.iter().filter(|&&byte| byte == 0).count() > 1 {
            return Err(build_input_error(
                name,
                "this is not text in UTF-8, or in UTF-16 with a byte-order mark",
            ));
        }
        reserve_capacity(&mut text, usize::try_from(length).unwrap_or(usize::MAX), &name)?;
        decoder.read_to_end(&mut text).map_err(to_read_error)?;
        Ok(Self { name, is_sheet: false, text, separator: b',', other_sheets: Vec::new() })
    }

    /// Reads the first `SAMPLE_ROW_COUNT` nonblank rows, with trimmed cells.
    pub(super) fn read_sample_rows(&self) -> Vec<SampleRow> {
        let mut cursor = self.read_rows_from(0);
        let decode_cell = |cell: &[u8]| cell::trim_padding(&String::from_utf8_lossy(cell)).to_owned();
        let mut sample = Vec::new();
        while sample.len() < SAMPLE_ROW_COUNT && cursor.advance() {
            if cursor.is_quoted_empty_row() {
                continue;
            }
            sample.push(SampleRow {
                starts_with_quote: self.text[cursor.start_offset] == b'"',
                start_offset: cursor.start_offset,
                cells: cursor.cells.iter().map(decode_cell).collect(),
            });
        }
        sample
    }

    /// Returns a cursor over the rows from `offset`, which must be the start of a row.
    pub(super) fn read_rows_from(&self, offset: usize) -> RowCursor<'_> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(self.separator).has_headers(false).flexible(true);
        let reader = builder.from_reader(&self.text[offset..]);
        RowCursor {
            source: self,
            reader,
            base_offset: offset,
            start_offset: offset,
            cells: ByteRecord::new(),
        }
    }

    /// Returns the 1-based line number of `offset`. It scans the text in linear time, so it is meant for
    /// error messages.
    pub(super) fn compute_line_number(&self, offset: usize) -> usize {
        let is_line_break = |index: &usize| match self.text[*index] {
            b'\r' => self.text.get(index + 1) != Some(&b'\n'),
            byte => byte == b'\n',
        };
        1 + (0..offset).filter(is_line_break).count()
    }

    /// The term for a row in error messages.
    pub(super) fn get_row_noun(&self) -> &'static str {
        if self.is_sheet { "row" } else { "line" }
    }

    /// Returns the content of `cell` if the workbook typed it as a number or as a formula without a value.
    pub(super) fn strip_type_tag<'a>(&self, cell: &'a [u8]) -> Option<&'a [u8]> {
        cell.strip_prefix(&[cell::TYPED_CELL_TAG as u8]).filter(|_| self.is_sheet)
    }

    /// Formats the file name and the line number of `offset`.
    pub(super) fn format_location(&self, offset: usize) -> String {
        format!("{}, {} {}", self.name, self.get_row_noun(), self.compute_line_number(offset))
    }

    pub(super) fn build_error(&self, offset: usize, cause: impl Display) -> Error {
        build_input_error(self.format_location(offset), cause)
    }
}

/// Returns the most frequent cell count of `rows`, and the number of rows that have it. Ties select the
/// larger width.
pub(super) fn find_modal_width(rows: &[SampleRow]) -> (usize, usize) {
    let count_rows = |width| rows.iter().filter(|row| row.cells.len() == width).count();
    let widths = rows.iter().map(|row| (row.cells.len(), count_rows(row.cells.len())));
    widths.max_by_key(|&(width, rows)| (rows, width)).unwrap_or_default()
}

/// A cursor over the nonblank rows.
pub(super) struct RowCursor<'a> {
    source: &'a DelimitedText,
    reader: csv::Reader<&'a [u8]>,
    base_offset: usize,
    /// The offset of the current row's first byte in the text.
    pub(super) start_offset: usize,
    pub(super) cells: ByteRecord,
}

impl RowCursor<'_> {
    /// Advances to the next row. Returns `false` at the end of the text.
    pub(super) fn advance(&mut self) -> bool {
        loop {
            let previous_end = self.end_offset();
            // A flexible CSV reader over an in-memory byte slice cannot fail.
            if !self.reader.read_byte_record(&mut self.cells).unwrap_or(false) {
                return false;
            }
            let line_ends = self.source.text[previous_end..].iter().take_while(|byte| is_line_end(byte));
            let start_offset = previous_end + line_ends.count();
            let is_quoted_empty =
                self.cells.len() == 1 && self.source.text[start_offset..].starts_with(b"\"\"");
            if is_quoted_empty || !self.cells.iter().all(cell::is_blank) {
                self.start_offset = start_offset;
                if self.source.separator == b' ' && !is_quoted_empty {
                    self.collapse_spaces();
                }
                return true;
            }
        }
    }

    /// Whether the row is `""`. In a single-column table, pandas and spreadsheets write a missing value that
    /// way, to distinguish it from a blank row.
    pub(super) fn is_quoted_empty_row(&self) -> bool {
        self.cells.len() == 1 && cell::is_blank(&self.cells[0])
    }

    /// Treats a run of spaces as one separator, and joins NumPy's `#` to the column name that follows it.
    fn collapse_spaces(&mut self) {
        let mut cells = self.cells.iter().filter(|cell| !cell.is_empty()).peekable();
        let mut collapsed_cells = ByteRecord::new();
        if cells.next_if(|cell| *cell == b"#").is_some() {
            collapsed_cells.push_field(&[b"# ", cells.next().unwrap_or_default()].concat());
        }
        collapsed_cells.extend(cells);
        self.cells = collapsed_cells;
    }

    /// The offset just past the current row.
    pub(super) fn end_offset(&self) -> usize {
        self.base_offset + self.reader.position().byte() as usize
    }

    /// Rejects a multiline cell that is not properly quoted. The parser accepts an unmatched quote, and would
    /// merge the following records into that cell.
    pub(super) fn check_quotes(&self) -> Result<()> {
        for cell in self.cells.iter().filter(|cell| cell.iter().any(is_line_end)) {
            let raw_row = String::from_utf8_lossy(&self.source.text[self.start_offset..self.end_offset()]);
            let text = String::from_utf8_lossy(cell);
            let is_quoted =
                |content: &str| raw_row.contains(&format!("\"{}\"", content.replace('"', "\"\"")));
            // The parser appends any padding after the closing quote to the cell.
            if !is_quoted(&text) && !is_quoted(text.trim_end_matches(' ')) {
                let cause = "a quote is not closed at the end of its cell, so the cell would include the following records; close the quote";
                return Err(self.source.build_error(self.start_offset, cause));
            }
        }
        Ok(())
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
