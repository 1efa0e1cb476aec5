//! Reads the Matrix Market exchange format (Boisvert, Pozo and Remington, 1996), except complex matrices.

use std::path::Path;
use std::str::FromStr;

use baresim_core::Result;

use super::delimited_text::DelimitedText;
use super::{SparseMatrix, build_input_error, cell};

type ParseResult<T> = std::result::Result<T, String>;

/// The format that the first line declares.
struct Banner {
    /// Whether each line has indices. Otherwise the lines list the entries in column-major order.
    is_coordinate: bool,
    /// Whether the lines omit the value, which is then 1.
    is_pattern: bool,
    /// If only the lower triangle is stored, the factor that gives the upper triangle.
    mirror_factor: Option<f64>,
}

pub(super) fn read_matrix(path: &Path) -> Result<SparseMatrix> {
    let source = DelimitedText::from_file(path)?;
    let text = String::from_utf8_lossy(&source.text);
    let mut line_number = 1;
    let lines = text.lines().zip(1..).filter(|&(line, number)| {
        number == 1 || !line.trim().is_empty() && !line.trim_start().starts_with('%')
    });
    let lines = lines.map(|(line, number)| {
        line_number = number;
        line
    });
    parse_lines(lines)
        .map_err(|cause| build_input_error(format!("{}, line {line_number}", source.name), cause))
}

fn parse_lines<'a>(mut lines: impl Iterator<Item = &'a str>) -> ParseResult<SparseMatrix> {
    let banner = parse_banner(lines.next().unwrap_or_default())?;
    let mut fields = lines.next().ok_or("the line with the shape is missing")?.split_whitespace();
    let shape: [usize; 2] =
        [parse_field(&mut fields, "the row count")?, parse_field(&mut fields, "the column count")?];
    let mut matrix = SparseMatrix::new(shape)?;
    if banner.mirror_factor.is_some() && shape[0] != shape[1] {
        return Err(format!("a symmetric matrix must be square, but the shape is {shape:?}"));
    }
    let get_first_row =
        |column: usize| banner.mirror_factor.map_or(0, |factor| column + usize::from(factor < 0.0));
    let mut array_positions =
        (0..shape[1]).flat_map(|column| (get_first_row(column)..shape[0]).map(move |row| (row, column)));
    let expected_count: usize = match banner.mirror_factor {
        _ if banner.is_coordinate => parse_field(&mut fields, "the entry count")?,
        Some(_) => (shape[0] - get_first_row(0)) * (shape[0] - get_first_row(0) + 1) / 2,
        None => shape[0] * shape[1],
    };
    let mut has_triangle = [false; 2];
    for entry_index in 0..expected_count {
        let truncation_error =
            || format!("the file ends after {entry_index} of its {expected_count} entries");
        let mut fields = lines.next().ok_or_else(truncation_error)?.split_whitespace();
        let (row, column) = match banner.is_coordinate {
            true => (parse_index(&mut fields, shape[0])?, parse_index(&mut fields, shape[1])?),
            false => array_positions.next().ok_or_else(truncation_error)?,
        };
        let value = if banner.is_pattern { 1.0 } else { parse_field(&mut fields, "a number")? };
        if let Some(extra_field) = fields.next() {
            return Err(format!(
                "unexpected {} after the entry",
                cell::quote_for_message(extra_field.as_bytes())
            ));
        }
        matrix.add_entry(row, column, value)?;
        if let Some(factor) = banner.mirror_factor.filter(|_| row != column) {
            has_triangle[usize::from(row < column)] = true;
            if has_triangle == [true; 2] {
                return Err(
                    "a symmetric matrix stores one triangle, but the file has entries in both".to_owned()
                );
            }
            matrix.add_entry(column, row, factor * value)?;
        }
    }
    match lines.next() {
        Some(_) => Err(format!("the file has more than the {expected_count} entries that it declares")),
        None => Ok(matrix),
    }
}

fn parse_banner(line: &str) -> ParseResult<Banner> {
    let line = line.to_lowercase();
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [
            "%%matrixmarket",
            "matrix",
            layout @ ("coordinate" | "array"),
            field @ ("real" | "double" | "integer" | "unsigned-integer" | "pattern"),
            symmetry @ ("general" | "symmetric" | "skew-symmetric"),
        ] => Ok(Banner {
            is_coordinate: layout == "coordinate",
            is_pattern: field == "pattern",
            mirror_factor: (symmetry != "general").then_some(if symmetry == "symmetric" {
                1.0
            } else {
                -1.0
            }),
        }),
        _ => Err(
            "expected the banner of a real matrix, such as `%%MatrixMarket matrix coordinate real general`"
                .to_owned(),
        ),
    }
}

fn parse_field<'a, T: FromStr>(fields: &mut impl Iterator<Item = &'a str>, expected: &str) -> ParseResult<T> {
    let field = fields.next().ok_or_else(|| format!("expected {expected}, found the end of the line"))?;
    field
        .parse()
        .map_err(|_| format!("expected {expected}, found {}", cell::quote_for_message(field.as_bytes())))
}

/// Parses a 1-based index on an axis of `length`, and returns it 0-based.
fn parse_index<'a>(fields: &mut impl Iterator<Item = &'a str>, length: usize) -> ParseResult<usize> {
    match parse_field(fields, "an index")? {
        index if (1..=length).contains(&index) => Ok(index - 1),
        index => Err(format!("the index {index} is outside the range from 1 to {length}")),
    }
}
