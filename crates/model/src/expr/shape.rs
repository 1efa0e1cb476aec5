//! Array shapes and NumPy's broadcasting rule.

use std::fmt;

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

/// The maximum number of entries in all data combined, and in any single intermediate value.
pub const MAX_ENTRY_COUNT: usize = 1_000_000_000;

/// The maximum number K of decision variables.
pub(super) const MAX_VARIABLE_COUNT: usize = 10_000_000;

/// Returns `variable_count`, or an error if it is not a valid length of `q`.
pub fn validate_variable_count(variable_count: usize) -> Result<usize> {
    match variable_count {
        0 => Err(DiagnosticKind::Value.with_message("`q` must have at least one entry")),
        1..=MAX_VARIABLE_COUNT => Ok(variable_count),
        _ => Err(DiagnosticKind::Limit.with_message(format!(
            "there would be {variable_count} variables, past the limit of 10,000,000"
        ))),
    }
}

/// An array shape. `Matrix` holds the row count and then the column count; storage is row-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Scalar,
    Vector(usize),
    Matrix(usize, usize),
}

impl Shape {
    pub(crate) fn from_axes(axes: &[usize]) -> Result<Self> {
        match *axes {
            [] => Ok(Self::Scalar),
            [len] => Ok(Self::Vector(len)),
            [row_count, column_count] => Ok(Self::Matrix(row_count, column_count)),
            _ => Err(DiagnosticKind::Shape
                .with_message(format!("an array has at most 2 axes, not {}", axes.len()))),
        }
    }

    pub(crate) fn axes(self) -> Vec<usize> {
        match self {
            Self::Scalar => vec![],
            Self::Vector(len) => vec![len],
            Self::Matrix(row_count, column_count) => vec![row_count, column_count],
        }
    }

    /// The row and column counts, with a vector treated as one row.
    pub(super) fn matrix_dimensions(self) -> (usize, usize) {
        match self {
            Self::Scalar => (1, 1),
            Self::Vector(len) => (1, len),
            Self::Matrix(row_count, column_count) => (row_count, column_count),
        }
    }

    /// The subscript of the entry at the row-major `index`, such as `[1, 2]`. It is empty for a scalar.
    pub fn format_subscript(self, index: usize) -> String {
        match self {
            Self::Scalar => String::new(),
            Self::Vector(_) => format!("[{index}]"),
            Self::Matrix(_, column_count) => format!("[{}, {}]", index / column_count, index % column_count),
        }
    }

    pub fn entry_count(self) -> usize {
        let (row_count, column_count) = self.matrix_dimensions();
        row_count.saturating_mul(column_count)
    }

    pub(crate) fn validate_entry_count(self) -> Result<Self> {
        let (row_count, column_count) = self.matrix_dimensions();
        if self.entry_count().max(row_count).max(column_count) <= MAX_ENTRY_COUNT {
            return Ok(self);
        }
        Err(DiagnosticKind::Limit.with_message(format!("{self} is past the limit of 1,000,000,000 entries")))
    }

    pub(crate) fn broadcast(self, other: Self) -> Result<Self> {
        let broadcast_axis =
            |a: usize, b: usize| if a == 1 { Some(b) } else { (b == a || b == 1).then_some(a) };
        let (left, right) = (self.matrix_dimensions(), other.matrix_dimensions());
        match (broadcast_axis(left.0, right.0).zip(broadcast_axis(left.1, right.1)), self, other) {
            (None, ..) => Err(DiagnosticKind::Shape.with_message(format!("{self} does not match {other}"))),
            (_, Self::Scalar, Self::Scalar) => Ok(Self::Scalar),
            (Some((row_count, column_count)), Self::Matrix(..), _)
            | (Some((row_count, column_count)), _, Self::Matrix(..)) => {
                Self::Matrix(row_count, column_count).validate_entry_count()
            }
            (Some((_, len)), ..) => Ok(Self::Vector(len)),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar => write!(formatter, "a scalar"),
            Self::Vector(len) => write!(formatter, "a vector of length {len}"),
            Self::Matrix(row_count, column_count) => {
                write!(formatter, "a {row_count} by {column_count} matrix")
            }
        }
    }
}
