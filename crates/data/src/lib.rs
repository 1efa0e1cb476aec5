//! Readers for data files: CSV, TSV, `.xlsx`, `.npy`, and sparse matrices in `.mtx` and `.npz`.
//!
//! A file yields the same values as its normalised form would, or an error that states the location and the
//! cause. An ambiguous cell is an error, and no record is dropped.

mod cell;
mod columns;
mod decimal_mark;
mod delimited_text;
mod header;
mod matrix_market;
mod npy;
mod npz;
mod records;
mod separator;
mod sparse;
mod table_layout;
mod workbook;

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::path::Path;

use baresim_core::{Error, Result};
pub use cell::DecimalMark;
use delimited_text::DelimitedText;
pub use npy::Array;
use records::{MissingValuePolicy, RecordReader};
pub use separator::parse_separator;
pub use sparse::SparseMatrix;

/// The maximum total number of entries in a problem's data.
const MAX_ENTRY_COUNT: usize = 1_000_000_000;

/// Numbers read from a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    /// The entries in row-major order. None is NaN, unless missing values were requested.
    pub values: Vec<f64>,
    /// The length of each axis: no axis for a scalar, one for a vector, two for a matrix.
    pub shape: Vec<usize>,
    /// The name of each column. Empty if the file has no header.
    pub column_names: Vec<String>,
    /// Whether every entry was written as a boolean.
    pub is_boolean: bool,
}

/// A column whose type was inferred from its cells.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// The name in the header, or the 1-based column number if there is no header.
    pub name: String,
    /// One value per record.
    pub values: ColumnValues,
}

/// The values of a [`Column`].
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnValues {
    /// NaN stands for a missing value.
    Numbers(Vec<f64>),
    /// `None` stands for a missing value.
    Labels(Vec<Option<String>>),
}

/// Settings for what a file leaves ambiguous. A field that is `None` is inferred.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReadOptions {
    /// The worksheet. The default is the first visible one.
    pub sheet: Option<String>,
    /// Whether the table has a header.
    pub header: Option<bool>,
    /// The decimal mark of the numbers that are stored as text.
    pub decimal: Option<DecimalMark>,
    /// The cell separator. A space stands for any run of spaces.
    pub separator: Option<u8>,
    /// The cell texts that mark a missing value, in place of `NA`, `NaN` and the like. An empty cell always
    /// does.
    pub missing_markers: Option<Vec<String>>,
}

/// An open data file, from which any number of columns can be taken.
///
/// ```no_run
/// use baresim_data::Table;
///
/// let survey = Table::open("survey.xlsx".as_ref(), Some("Wave 2"))?;
/// let ages = survey.read_numbers(Some(&["age".to_owned()]))?;
/// let regions = survey.read_labels("region")?;
/// assert_eq!(ages.shape, [regions.len(), 1]);
/// # Ok::<(), baresim_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Table {
    source: TableSource,
    options: ReadOptions,
}

#[derive(Debug)]
enum TableSource {
    Text(DelimitedText),
    Array(Array),
}

impl Table {
    /// Opens `path` in the format given by its extension; any other extension is read as delimited text.
    /// `sheet` selects a worksheet, and defaults to the first.
    pub fn open(path: &Path, sheet: Option<&str>) -> Result<Self> {
        Self::open_with(path, &ReadOptions { sheet: sheet.map(str::to_owned), ..ReadOptions::default() })
    }

    /// Like [`open`](Self::open), with explicit `options`.
    pub fn open_with(path: &Path, options: &ReadOptions) -> Result<Self> {
        let extension = get_extension(path);
        let reject = |cause: &str| Err(build_input_error(path.display(), cause));
        let source = match (extension.as_str(), options.sheet.as_deref()) {
            ("xlsx" | "xlsm", _) if options.separator.is_some() => {
                return reject("a workbook has no `separator`");
            }
            ("xlsx" | "xlsm", sheet) => TableSource::Text(workbook::read_sheet(path, sheet)?),
            ("xls" | "xlsb" | "ods" | "parquet" | "gz" | "zip" | "dta" | "sav" | "rds", _) => {
                return reject(&format!(
                    "cannot read .{extension} files; save it as .csv, .tsv, .xlsx or .npy"
                ));
            }
            _ if SparseMatrix::is_sparse_file(path) => {
                return reject("a sparse matrix is read whole, by an entry of `[data]` that has only `file`");
            }
            (_, Some(_)) => return reject("only an .xlsx file has a `sheet`"),
            ("npy", None) if *options != ReadOptions::default() => {
                return reject("an .npy file has no `header`, `decimal`, `separator` or `na`");
            }
            ("npy", None) => TableSource::Array(Array::open(path)?),
            (_, None) => {
                let mut text = DelimitedText::from_file(path)?;
                separator::select_separator(&mut text, options)?;
                TableSource::Text(text)
            }
        };
        Ok(Self { source, options: options.clone() })
    }

    /// Reads `columns` as a matrix with one row per record, or every column if it is `None`. With `None`, a
    /// table of one column yields a vector. A missing value is an error.
    pub fn read_numbers(&self, columns: Option<&[String]>) -> Result<Matrix> {
        self.read_matrix(columns, MissingValuePolicy::Reject)
    }

    /// Like [`read_numbers`](Self::read_numbers), but a missing value in a table is read as NaN.
    pub fn read_numbers_with_gaps(&self, columns: Option<&[String]>) -> Result<Matrix> {
        self.read_matrix(columns, MissingValuePolicy::Allow)
    }

    /// The array, if the file is an `.npy` file, of which only the header has been read.
    pub fn as_array(&self) -> Option<&Array> {
        if let TableSource::Array(array) = &self.source { Some(array) } else { None }
    }

    /// Reads `column` as text, with each label trimmed of whitespace. A missing value is an error.
    pub fn read_labels(&self, column: &str) -> Result<Vec<String>> {
        let labels = self.read_text_column(column, MissingValuePolicy::Reject)?;
        Ok(labels.into_iter().flatten().collect())
    }

    /// Like [`read_labels`](Self::read_labels), but a missing value is read as `None`. By default a column
    /// has one convention: if it has empty cells, then `NA` and the like are labels.
    pub fn read_labels_with_gaps(&self, column: &str) -> Result<Vec<Option<String>>> {
        self.read_text_column(column, MissingValuePolicy::Allow)
    }

    /// Reads `columns`, or every column if it is `None`, with missing values. A column is numeric if every
    /// value in it is a number or a boolean.
    pub fn read_columns(&self, columns: Option<&[String]>) -> Result<Vec<Column>> {
        if let TableSource::Text(_) = self.source {
            return columns::read_typed_columns(self.create_reader(columns, MissingValuePolicy::Allow)?);
        }
        Ok(columns::split_columns(&self.read_numbers(columns)?))
    }

    fn read_matrix(&self, columns: Option<&[String]>, policy: MissingValuePolicy) -> Result<Matrix> {
        if let (TableSource::Array(array), None) = (&self.source, columns) {
            return array.to_matrix();
        }
        let mut matrix = columns::read_numbers(&self.create_reader(columns, policy)?)?;
        if columns.is_none() && matrix.shape[1] == 1 {
            matrix.shape.pop();
        }
        Ok(matrix)
    }

    fn read_text_column(&self, column: &str, policy: MissingValuePolicy) -> Result<Vec<Option<String>>> {
        let reader = self.create_reader(Some(&[column.to_owned()]), policy)?;
        columns::read_labels(&reader, reader.layout.selected_columns[0])
    }

    fn create_reader(
        &self,
        columns: Option<&[String]>,
        policy: MissingValuePolicy,
    ) -> Result<RecordReader<'_>> {
        match &self.source {
            TableSource::Text(text) => RecordReader::new(text, &self.options, columns, policy),
            TableSource::Array(array) => Err(array.build_unnamed_columns_error()),
        }
    }
}

fn get_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn build_read_error(path: &Path, error: io::Error) -> Error {
    Error::from_path_failure(format!("{}: cannot read the file", path.display()), error)
}

fn build_input_error(location: impl Display, cause: impl Display) -> Error {
    Error::Input(format!("{location}: {cause}"))
}

/// Opens `path`, and returns the file and its length in bytes.
fn open_file(path: &Path) -> Result<(File, u64)> {
    let to_read_error = |error| build_read_error(path, error);
    let file = File::open(path).map_err(to_read_error)?;
    let metadata = file.metadata().map_err(to_read_error)?;
    if metadata.is_dir() {
        return Err(build_input_error(path.display(), "this is a directory, not a file"));
    }
    Ok((file, metadata.len()))
}

/// Reserves capacity for `additional_count` entries. Allocation failure returns an error instead of aborting.
fn reserve_capacity<T>(values: &mut Vec<T>, additional_count: usize, file_name: impl Display) -> Result<()> {
    values
        .try_reserve(additional_count)
        .map_err(|_| Error::System(format!("{file_name}: not enough memory to read it")))
}

/// Formats the hint for an unknown `name`: the closest of `known_names`, or else a list of them.
fn format_suggestion(name: &str, known_names: &[String], kind: &str) -> String {
    match baresim_core::error::find_closest_name(name, known_names.iter().map(String::as_str)) {
        Some(closest_name) => format!("did you mean {}?", cell::quote_for_message(closest_name.as_bytes())),
        None => format!("the {kind} are {}", format_name_list(known_names)),
    }
}

/// Formats the first `MAX_LISTED_COUNT` nonempty `names` for an error message.
fn format_name_list(names: &[String]) -> String {
    const MAX_LISTED_COUNT: usize = 20;
    let nonempty_names = || names.iter().filter(|name| !name.is_empty());
    let quoted_names: Vec<_> = nonempty_names()
        .take(MAX_LISTED_COUNT)
        .map(|name| cell::quote_for_message(name.as_bytes()))
        .collect();
    let suffix = if nonempty_names().count() > MAX_LISTED_COUNT { " and more" } else { "" };
    quoted_names.join(", ") + suffix
}
