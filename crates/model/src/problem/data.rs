//! The values that a problem's names are bound to, and conversions from Rust types.

use std::collections::{HashMap, HashSet};
use std::slice;
use std::sync::Arc;

use baresim_core::Result;
use baresim_core::error::{DiagnosticKind, SourceSpan};
use baresim_data::SparseMatrix;
use ndarray::{ArrayBase, Dimension};
use unicode_normalization::UnicodeNormalization;

use super::data_file::{DataFile, LazyArray};
use crate::expr::{Expression, MISSING_LEVEL, Shape, TargetRow, sort_levels};

/// A constant of a problem: a number, a vector, a matrix, or an expression over other data.
///
/// It is made from numbers, slices, arrays, `Vec`s, rows of those, `ndarray` values, sparse matrices,
/// booleans and strings.
/// A `Vec<f64>` is moved, and the others are copied once.
#[derive(Clone, Debug)]
pub struct Data(pub(super) Result<Datum>);

impl Data {
    /// A scalar, a vector or a matrix with these `axes`, which takes over its row-major `entries`.
    pub fn from_entries(entries: Vec<f64>, axes: &[usize]) -> Self {
        Self(Shape::from_axes(axes).and_then(Shape::validate_entry_count).and_then(|shape| {
            if shape.entry_count() != entries.len() {
                return Err(DiagnosticKind::Shape
                    .with_message(format!("{} entries do not form {shape}", entries.len())));
            }
            Datum::from_numbers(entries, shape)
        }))
    }

    /// A column of text, in which each `None` has the level `missing`.
    pub fn from_labels<Label: AsRef<str>>(labels: impl IntoIterator<Item = Option<Label>>) -> Self {
        Self(Ok(Datum::from_optional_labels(&Vec::from_iter(labels))))
    }

    /// A vector over the crossed levels of the data columns `by`. Each row has a level of each, and a value.
    /// If `keeps_missing`, a `missing` level without targets keeps its share of the records.
    pub fn from_targets<Levels: IntoIterator<Item: Into<String>>>(
        by: impl IntoIterator<Item: AsRef<str>>,
        rows: impl IntoIterator<Item = (Levels, f64)>,
        keeps_missing: bool,
    ) -> Self {
        let by = by.into_iter().map(|name| Expression::parse(SourceSpan::from_code(name.as_ref())));
        let rows =
            rows.into_iter().map(|(levels, value)| (levels.into_iter().map(Into::into).collect(), value));
        Self(by.collect::<Result<_>>().map(|by| Datum::Targets { by, rows: rows.collect(), keeps_missing }))
    }

    /// A vector of booleans, which indexes as a mask and is 0 or 1 in arithmetic.
    pub fn from_mask(flags: impl IntoIterator<Item = bool>) -> Self {
        let numbers = Self::from(Vec::from_iter(flags.into_iter().map(f64::from)));
        Self(numbers.0.map(|datum| Datum::Mask(Box::new(datum))))
    }

    /// Names the columns of a matrix or the entries of a vector, for the reports.
    pub fn with_names(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names = Arc::new(names.into_iter().map(Into::into).collect());
        Self(self.0.map(|datum| Datum::NamedColumns(Box::new(datum), names)))
    }
}

#[derive(Clone, Debug)]
pub(super) enum Datum {
    Numbers(Arc<Vec<f64>>, Shape),
    /// A categorical column: for each record, `codes` holds an index into the distinct, ordered `levels`.
    Labels {
        codes: Arc<Vec<f64>>,
        levels: Arc<Vec<String>>,
    },
    Expression(Expression),
    /// A value for each combination of the levels of the columns `by`.
    Targets {
        by: Vec<Expression>,
        rows: Vec<TargetRow>,
        /// Whether a `missing` level without targets keeps its share of the records.
        keeps_missing: bool,
    },
    /// Booleans, which index as a mask.
    Mask(Box<Datum>),
    /// A matrix with the names of its columns, or a vector with the names of its entries.
    NamedColumns(Box<Datum>, Arc<Vec<String>>),
    Sparse(Arc<SparseMatrix>),
    /// A file that has not been opened.
    File(DataFile),
    /// An opened array file of which only the shape has been read. The entries are loaded on first use.
    Lazy(Arc<LazyArray>, Shape),
}

impl Datum {
    pub(super) fn from_numbers(values: Vec<f64>, shape: Shape) -> Result<Self> {
        reject_nan(&values, shape)?;
        Ok(Self::Numbers(Arc::new(values), shape))
    }

    pub(super) fn from_rows<Row: AsRef<[f64]>>(rows: &[Row]) -> Result<Self> {
        let column_count = rows.first().map_or(0, |row| row.as_ref().len());
        if let Some(index) = rows.iter().position(|row| row.as_ref().len() != column_count) {
            let row_length = rows[index].as_ref().len();
            let message = format!(
                "the rows differ in length: row 0 has {column_count} entries, row {index} has {row_length}"
            );
            return Err(DiagnosticKind::Shape.with_message(message));
        }
        let shape = Shape::Matrix(rows.len(), column_count).validate_entry_count()?;
        let mut values = Vec::with_capacity(shape.entry_count());
        rows.iter().for_each(|row| values.extend(row.as_ref()));
        Self::from_numbers(values, shape)
    }

    pub(super) fn from_labels<Label: AsRef<str>>(labels: &[Label]) -> Self {
        let normalize_label =
            |label: &str| if label.is_ascii() { label.to_owned() } else { String::from_iter(label.nfc()) };
        let mut codes = HashMap::new();
        labels.iter().for_each(|label| _ = codes.insert(label.as_ref(), 0));
        let mut levels =
            Vec::from_iter(HashSet::<_>::from_iter(codes.keys().map(|label| normalize_label(label))));
        sort_levels(&mut levels);
        let index_by_level: HashMap<&String, usize> = levels.iter().zip(0..).collect();
        codes.iter_mut().for_each(|(label, code)| *code = index_by_level[&normalize_label(label)]);
        let codes = labels.iter().map(|label| codes[label.as_ref()] as f64).collect();
        Self::Labels { codes: Arc::new(codes), levels: Arc::new(levels) }
    }

    pub(super) fn from_optional_labels<Label: AsRef<str>>(labels: &[Option<Label>]) -> Self {
        Self::from_labels(&Vec::from_iter(
            labels.iter().map(|label| label.as_ref().map_or(MISSING_LEVEL, AsRef::as_ref)),
        ))
    }

    /// The expressions through which this datum references other names.
    pub(super) fn list_expressions(&self) -> &[Expression] {
        match self {
            Self::Expression(expression) => slice::from_ref(expression),
            Self::Targets { by, .. } => by,
            Self::NamedColumns(datum, _) => datum.list_expressions(),
            _ => &[],
        }
    }

    /// The first of `list_expressions`.
    pub(super) fn expression(&self) -> Option<&Expression> {
        self.list_expressions().first()
    }
}

pub(super) fn reject_nan(values: &[f64], shape: Shape) -> Result<()> {
    let Some(index) = values.iter().position(|value| value.is_nan()) else { return Ok(()) };
    let entry = match shape {
        Shape::Scalar => "the value".to_owned(),
        Shape::Vector(_) => format!("entry {index}"),
        Shape::Matrix(_, column_count) => {
            format!("entry [{}, {}]", index / column_count, index % column_count)
        }
    };
    Err(DiagnosticKind::Value.with_message(format!("{entry} is NaN, which the data cannot hold")))
}

impl From<f64> for Data {
    fn from(value: f64) -> Self {
        Self(Datum::from_numbers(vec![value], Shape::Scalar))
    }
}

impl From<SparseMatrix> for Data {
    fn from(matrix: SparseMatrix) -> Self {
        Self(Ok(Datum::Sparse(Arc::new(matrix))))
    }
}

impl From<Vec<f64>> for Data {
    fn from(values: Vec<f64>) -> Self {
        let shape = Shape::Vector(values.len());
        Self(Datum::from_numbers(values, shape))
    }
}

/// Implements `From<$source>` for `Data` for each listed type, with one conversion expression.
macro_rules! convert {
    ($([$($generics:tt)*] $source:ty),+ => |$value:ident| $datum:expr) => {$(
        impl<$($generics)*> From<$source> for Data {
            fn from($value: $source) -> Self {
                Self($datum)
            }
        }
    )+};
}

convert!([] &str, [] String, [] &String
    => |text| Expression::parse(SourceSpan::from_code(text)).map(Datum::Expression));
convert!([] &[f64], [] &Vec<f64>, [const N: usize] [f64; N], [const N: usize] &[f64; N]
    => |values| Self::from(values.to_vec()).0);
convert!([] Vec<Vec<f64>>, [] &Vec<Vec<f64>>, [] &[Vec<f64>],
    [const N: usize] Vec<[f64; N]>, [const N: usize] &[[f64; N]],
    [const N: usize, const M: usize] [[f64; N]; M], [const N: usize, const M: usize] &[[f64; N]; M]
    => |rows| Datum::from_rows(AsRef::<[_]>::as_ref(&rows)));
convert!([S: ndarray::Data<Elem = f64>, D: Dimension] ArrayBase<S, D>,
    [S: ndarray::Data<Elem = f64>, D: Dimension] &ArrayBase<S, D>
    => |array| Shape::from_axes(array.shape())
        .and_then(Shape::validate_entry_count)
        .and_then(|shape| Datum::from_numbers(array.iter().copied().collect(), shape)));
