//! A sparse matrix in coordinate format.

use std::path::Path;

use baresim_core::{Error, Result};

use super::{MAX_ENTRY_COUNT, get_extension, matrix_market, npz};

/// A matrix stored as (row, column, value) triplets in any order. Entries at the same position add up.
#[derive(Clone, Debug, PartialEq)]
pub struct SparseMatrix {
    shape: [usize; 2],
    row_indices: Vec<u32>,
    column_indices: Vec<u32>,
    values: Vec<f64>,
}

impl SparseMatrix {
    /// Whether `path` has the extension `.mtx` or `.npz`.
    pub fn is_sparse_file(path: &Path) -> bool {
        matches!(get_extension(path).as_str(), "mtx" | "npz")
    }

    /// Reads a Matrix Market file, or an `.npz` file written by `scipy.sparse.save_npz`.
    pub fn open(path: &Path) -> Result<Self> {
        if get_extension(path) == "npz" { npz::read_matrix(path) } else { matrix_market::read_matrix(path) }
    }

    /// Creates a matrix of `shape` (rows, columns) from triplets with 0-based indices.
    pub fn from_triplets(
        shape: [usize; 2],
        triplets: impl IntoIterator<Item = (usize, usize, f64)>,
    ) -> Result<Self> {
        let mut matrix = Self::new(shape).map_err(Error::Input)?;
        for (row, column, value) in triplets {
            matrix.add_entry(row, column, value).map_err(Error::Input)?;
        }
        Ok(matrix)
    }

    pub(super) fn new(shape: [usize; 2]) -> std::result::Result<Self, String> {
        if shape.iter().any(|length| !(1..=MAX_ENTRY_COUNT).contains(length)) {
            return Err(format!(
                "the shape is {shape:?}, but each length must be from 1 to {MAX_ENTRY_COUNT}"
            ));
        }
        Ok(Self { shape, row_indices: Vec::new(), column_indices: Vec::new(), values: Vec::new() })
    }

    pub(super) fn add_entry(
        &mut self,
        row: usize,
        column: usize,
        value: f64,
    ) -> std::result::Result<(), String> {
        if row >= self.shape[0] || column >= self.shape[1] {
            return Err(format!(
                "the entry [{row}, {column}] (from 0) is outside the shape {:?}",
                self.shape
            ));
        }
        if !value.is_finite() {
            return Err(format!("the entry [{row}, {column}] (from 0) is {value}, but must be finite"));
        }
        if value != 0.0 {
            self.row_indices.push(row as u32);
            self.column_indices.push(column as u32);
            self.values.push(value);
        }
        Ok(())
    }

    /// The row count and the column count.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The row index and the column index of each stored entry.
    pub fn indices(&self) -> [&[u32]; 2] {
        [&self.row_indices, &self.column_indices]
    }

    /// The value of each stored entry. None is 0.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// Returns all entries in row-major order.
    pub fn to_dense(&self) -> Vec<f64> {
        let mut entries = vec![0.0; self.shape[0] * self.shape[1]];
        for ((&row, &column), value) in self.row_indices.iter().zip(&self.column_indices).zip(&self.values) {
            entries[row as usize * self.shape[1] + column as usize] += value;
        }
        entries
    }
}
