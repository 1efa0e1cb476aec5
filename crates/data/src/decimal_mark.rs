//! Determines the decimal mark of each numeric column.
//!
//! A cell such as `1.800` parses with either mark. It is settled by another cell of its column, by another
//! selected column or by the separator. An unselected column never changes a value: it can only cause an error.

use std::cell::OnceCell;

use baresim_core::Result;

use super::cell::{self, DecimalMark};
use super::delimited_text::RowCursor;
use super::records::RecordReader;

/// What the cells of one column show about the decimal mark.
#[derive(Clone, Copy, Default)]
struct ColumnEvidence {
    /// The mark of the first cell that parses with only one.
    proven_mark: Option<DecimalMark>,
    /// Whether a cell with a mark ends in 0, which the shortest format would omit.
    has_trailing_zero: bool,
    /// Whether a cell is three digits without a mark, which a fixed-precision format would not write.
    has_unmarked_hundreds: bool,
}

/// The evidence of the whole table.
struct TableEvidence {
    columns: Vec<ColumnEvidence>,
    /// The first mark that a selected column proves.
    selected_mark: Option<DecimalMark>,
    /// The marks that any column proves.
    proven_marks: Vec<DecimalMark>,
}

/// Resolves the decimal marks on demand. Only an ambiguous cell causes a second pass over the text.
pub(super) struct DecimalMarkResolver<'a> {
    reader: &'a RecordReader<'a>,
    /// The mark of the selected columns, and the byte offset of the row that first needed it.
    resolved_mark: Option<(DecimalMark, usize)>,
    /// For each column, whether its first cell with a mark has been checked.
    is_checked: Vec<bool>,
    evidence: OnceCell<TableEvidence>,
}

impl<'a> DecimalMarkResolver<'a> {
    pub(super) fn new(reader: &'a RecordReader<'a>) -> Self {
        let explicit_mark = reader.options.decimal;
        Self {
            reader,
            resolved_mark: explicit_mark.map(|mark| (mark, 0)),
            is_checked: vec![explicit_mark.is_some(); reader.layout.column_count],
            evidence: OnceCell::new(),
        }
    }

    /// Parses the text in `column` of `row`. Returns `None` if it is not a number with either mark.
    #[inline]
    pub(super) fn parse_cell(&mut self, row: &RowCursor, column: usize) -> Result<Option<f64>> {
        let text = &row.cells[column];
        if !self.is_checked[column] && cell::has_decimal_mark(text) {
            self.check_column(row, column)?;
        }
        let mark = self.resolved_mark.map_or(DecimalMark::Point, |(mark, _)| mark);
        match mark.parse_number(text) {
            None if mark.opposite().parse_number(text).is_some() => {
                Err(self.build_conflict_error(row, column))
            }
            value => Ok(value),
        }
    }

    #[cold]
    fn check_column(&mut self, row: &RowCursor, column: usize) -> Result<()> {
        let text = &row.cells[column];
        let mark = match [DecimalMark::Point, DecimalMark::Comma].map(|mark| mark.parse_number(text)) {
            [None, None] => return Ok(()),
            [Some(_), None] => DecimalMark::Point,
            [None, Some(_)] => DecimalMark::Comma,
            [Some(point_value), Some(comma_value)] => self.resolve_ambiguous_cell(text, column).ok_or_else(|| {
                let cause = format!(
                    "{} could be {point_value} or {comma_value}; set `decimal = \".\"` or `decimal = \",\"`",
                    cell::quote_for_message(text)
                );
                self.reader.build_cell_error(row, column, &cause)
            })?,
        };
        self.is_checked[column] = true;
        match self.resolved_mark.get_or_insert((mark, row.start_offset)).0 == mark {
            true => Ok(()),
            false => Err(self.build_conflict_error(row, column)),
        }
    }

    fn resolve_ambiguous_cell(&self, text: &[u8], column: usize) -> Option<DecimalMark> {
        let evidence = self.evidence.get_or_init(|| collect_evidence(self.reader));
        let column_evidence = evidence.columns[column];
        if let Some(mark) = column_evidence.proven_mark {
            return Some(mark);
        }
        let written_mark = if text.contains(&b',') { DecimalMark::Comma } else { DecimalMark::Point };
        let separator = self.reader.source.separator;
        if separator == b',' && written_mark == DecimalMark::Point {
            return (evidence.selected_mark != Some(DecimalMark::Comma)).then_some(DecimalMark::Point);
        }
        let conventional_mark = if separator == b';' { DecimalMark::Comma } else { DecimalMark::Point };
        let resembles_thousands = column_evidence.has_trailing_zero && column_evidence.has_unmarked_hundreds;
        match evidence.selected_mark {
            Some(mark) if mark != written_mark => Some(mark),
            _ if resembles_thousands => None,
            Some(mark) => Some(mark),
            None => (written_mark == conventional_mark
                && !evidence.proven_marks.contains(&written_mark.opposite()))
            .then_some(written_mark),
        }
    }

    #[cold]
    fn build_conflict_error(&self, row: &RowCursor, column: usize) -> baresim_core::Error {
        let (mark, offset) = self.resolved_mark.unwrap_or((DecimalMark::Point, row.start_offset));
        let source = self.reader.source;
        let contradiction = match self.reader.options.decimal {
            Some(_) => format!("`decimal` is \"{}\"", mark.to_char()),
            None => format!(
                "{} {} is read with a decimal {}; use one decimal mark",
                source.get_row_noun(),
                source.compute_line_number(offset),
                mark.name()
            ),
        };
        let text = cell::quote_for_message(&row.cells[column]);
        let cause =
            format!("{text} is written for a decimal {}, but {contradiction}", mark.opposite().name());
        self.reader.build_cell_error(row, column, &cause)
    }
}

fn collect_evidence(reader: &RecordReader) -> TableEvidence {
    let mut columns = vec![ColumnEvidence::default(); reader.layout.column_count];
    let mut cursor = reader.source.read_rows_from(reader.layout.first_record_offset);
    while cursor.advance() {
        for (evidence, text) in columns.iter_mut().zip(&cursor.cells) {
            if evidence.proven_mark.is_some() || reader.source.strip_type_tag(text).is_some() {
                continue;
            }
            let text = text.trim_ascii();
            evidence.proven_mark = DecimalMark::from_unambiguous_cell(text);
            evidence.has_trailing_zero |= cell::has_decimal_mark(text) && text.ends_with(b"0");
            evidence.has_unmarked_hundreds |= text.len() == 3 && text.iter().all(u8::is_ascii_digit);
        }
    }
    let is_proven = |mark: &DecimalMark| columns.iter().any(|evidence| evidence.proven_mark == Some(*mark));
    TableEvidence {
        selected_mark: reader.layout.selected_columns.iter().find_map(|&column| columns[column].proven_mark),
        proven_marks: [DecimalMark::Point, DecimalMark::Comma].into_iter().filter(is_proven).collect(),
        columns,
    }
}
