//! Converts a sheet of an `.xlsx` workbook to delimited text, so that one parser handles both formats.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use baresim_core::Result;
use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxError};

use super::cell::TYPED_CELL_TAG;
use super::delimited_text::DelimitedText;
use super::{build_input_error, cell, format_suggestion, open_file};

/// The maximum number of rows in an Excel sheet.
const MAX_ROW_COUNT: u32 = 1 << 20;

/// The maximum ratio of all cells to nonempty cells. It prevents a few scattered cells from allocating a
/// large dense table.
const MAX_SPARSITY_RATIO: usize = 1000;

/// Maps each row index to its nonempty cells, as pairs of a column index and text.
type SparseRows = BTreeMap<u32, Vec<(u32, String)>>;

/// Reads `sheet`, or the first visible sheet if it is `None`.
pub(super) fn read_sheet(path: &Path, sheet: Option<&str>) -> Result<DelimitedText> {
    let to_workbook_error =
        |error| build_input_error(path.display(), format!("cannot read it as an .xlsx workbook: {error}"));
    let mut workbook = Xlsx::new(BufReader::new(open_file(path)?.0)).map_err(to_workbook_error)?;
    let mut other_sheets = if sheet.is_none() { workbook.sheet_names() } else { Vec::new() };
    let sheet = select_sheet(&workbook, sheet).map_err(|cause| build_input_error(path.display(), cause))?;
    other_sheets.retain(|sheet_name| *sheet_name != sheet);
    let cells = read_nonempty_cells(&mut workbook, &sheet, requests_recalculation(path))
        .map_err(to_workbook_error)?;
    let name = format!("{}, sheet {}", path.display(), cell::quote_for_message(sheet.as_bytes()));
    let text = encode_as_tsv(&cells).map_err(|cause| build_input_error(&name, cause))?;
    Ok(DelimitedText { name, is_sheet: true, text, separator: b'\t', other_sheets })
}

fn select_sheet<R: Read + Seek>(
    workbook: &Xlsx<R>,
    requested_name: Option<&str>,
) -> std::result::Result<String, String> {
    let mut sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let selected_sheet = match requested_name {
        // Sheet names in Excel are unique regardless of letter case.
        Some(name) => sheets.find(|sheet| sheet.name.trim().to_lowercase() == name.trim().to_lowercase()),
        None => sheets.find(|sheet| sheet.visible == SheetVisible::Visible),
    };
    selected_sheet.map(|sheet| sheet.name.clone()).ok_or_else(|| match requested_name {
        Some(name) => {
            let hint = format_suggestion(name, &workbook.sheet_names(), "sheets");
            format!("there is no sheet {}; {hint}", cell::quote_for_message(name.as_bytes()))
        }
        None => "the workbook has no visible worksheet".to_owned(),
    })
}

/// Whether the workbook asks to be recalculated on load. A library that cannot evaluate formulas sets that
/// flag, and XlsxWriter then stores 0 as the value of each. calamine does not expose the flag.
fn requests_recalculation(path: &Path) -> bool {
    const MAX_PART_BYTES: u64 = 64 << 20;
    let read_workbook_part = || {
        let mut archive = zip::ZipArchive::new(BufReader::new(open_file(path).ok()?.0)).ok()?;
        std::io::read_to_string(archive.by_name("xl/workbook.xml").ok()?.take(MAX_PART_BYTES)).ok()
    };
    let flags = ["fullCalcOnLoad=\"1\"", "fullCalcOnLoad=\"true\""];
    read_workbook_part().is_some_and(|xml| flags.iter().any(|flag| xml.contains(flag)))
}

/// Streams the cells, because the dimensions that a sheet declares are unreliable.
fn read_nonempty_cells<R: Read + Seek>(
    workbook: &mut Xlsx<R>,
    sheet: &str,
    is_uncalculated: bool,
) -> std::result::Result<SparseRows, XlsxError> {
    let mut reader = workbook.worksheet_cells_reader(sheet)?;
    let mut cells = SparseRows::new();
    while let Some(cell) = reader.next_cell_with_formula()? {
        let text = match (cell.value, cell.formula) {
            (DataRef::Empty, Some(formula)) => format!("{TYPED_CELL_TAG}={formula}"),
            (DataRef::Float(0.0), Some(formula)) if is_uncalculated => format!("{TYPED_CELL_TAG}={formula}"),
            (value, _) => format_cell(value),
        };
        if !text.is_empty() {
            cells.entry(cell.pos.0).or_default().push((cell.pos.1, text));
        }
    }
    Ok(cells)
}

/// Formats `value` as text that round-trips exactly. A date is formatted as a date, so that it is never
/// parsed as its serial day number.
fn format_cell(value: DataRef) -> String {
    match value {
        DataRef::Int(number) => format!("{TYPED_CELL_TAG}{number}"),
        DataRef::Float(number) => format!("{TYPED_CELL_TAG}{number}"),
        DataRef::Bool(flag) => flag.to_string().to_uppercase(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text,
        DataRef::SharedString(text) => text.to_owned(),
        DataRef::DateTime(time) => match time.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => format!("{year}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    }
}

/// Writes one line per sheet row, so that line numbers equal row numbers. Empty columns are omitted.
fn encode_as_tsv(cells: &SparseRows) -> std::result::Result<Vec<u8>, &'static str> {
    let used_columns: BTreeSet<u32> = cells.values().flatten().map(|&(column, _)| column).collect();
    let columns: Vec<u32> = used_columns.into_iter().collect();
    let nonempty: usize = cells.values().map(Vec::len).sum();
    if cells.keys().any(|&row| row >= MAX_ROW_COUNT)
        || cells.len() * columns.len() > MAX_SPARSITY_RATIO * nonempty
    {
        return Err("its cells are too sparse to form a table");
    }
    let (mut text, mut line) = (String::new(), 0);
    for (&row, nonempty) in cells {
        text.extend((line..row).map(|_| '\n'));
        line = row;
        let mut record = vec![""; columns.len()];
        for (column, value) in nonempty {
            record[columns.partition_point(|used_column| used_column < column)] = value;
        }
        for (index, value) in record.into_iter().enumerate() {
            text.push_str(if index == 0 { "" } else { "\t" });
            match value.contains(['"', '\t', '\r', '\n']) {
                true => text += &format!("\"{}\"", value.replace('"', "\"\"").replace(['\r', '\n'], " ")),
                false => text += value,
            }
        }
    }
    Ok(text.into_bytes())
}
