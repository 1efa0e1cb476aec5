//! The sparse LU factorization of a basis, with product-form updates (Dantzig and Orchard-Hays, 1954).
//!
//! The factors and the updates are all eta matrices, so each solve is one pass over a single list. The bases
//! of a relaxation are nearly triangular: singleton pivots leave a small nucleus for Gaussian elimination.

use super::sparse_matrix::SparseMatrix;

/// A column whose largest available pivot is below this value is linearly dependent on the earlier columns.
const MIN_PIVOT: f64 = 1e-11;

/// Threshold pivoting: a pivot of the nucleus is at least this fraction of the largest entry of its column.
const PIVOT_THRESHOLD: f64 = 0.1;

/// Entries below this magnitude are rounding errors, and are not stored.
const DROP_TOLERANCE: f64 = 1e-18;

/// A sequence of matrices, each the inverse of an identity matrix with one column replaced.
#[derive(Default)]
struct EtaFile {
    /// The index of each replaced column, and its diagonal entry.
    pivots: Vec<(usize, f64)>,
    off_diagonals: SparseMatrix,
}

impl EtaFile {
    fn clear(&mut self) {
        self.pivots.clear();
        self.off_diagonals.clear();
    }

    fn push_eta(&mut self, pivot: (usize, f64), entries: impl IntoIterator<Item = (usize, f64)>) {
        self.pivots.push(pivot);
        let is_stored = |&(row, value): &(usize, f64)| row != pivot.0 && value.abs() > DROP_TOLERANCE;
        self.off_diagonals.push_vector(entries.into_iter().filter(is_stored));
    }

    #[inline]
    fn apply_eta(&self, index: usize, vector: &mut [f64]) {
        let (row, pivot) = self.pivots[index];
        if vector[row] != 0.0 {
            vector[row] /= pivot;
            self.off_diagonals.add_scaled_vector(index, -vector[row], vector);
        }
    }

    #[inline]
    fn apply_transposed_eta(&self, index: usize, vector: &mut [f64]) {
        let (row, pivot) = self.pivots[index];
        let residual = vector[row] - self.off_diagonals.compute_dot_product(index, vector);
        vector[row] = if residual == 0.0 { 0.0 } else { residual / pivot };
    }
}

/// The inverse of a basis whose column `row` is the variable that was pivoted on `row`.
#[derive(Default)]
pub(super) struct Factorization {
    lower: EtaFile,
    upper: EtaFile,
    updates: EtaFile,
}

impl Factorization {
    /// Factorizes the basis of `basic_columns` and of the slack variable of each row that is not in
    /// `is_open`. Returns the column pivoted on each row. A dependent column is left out, and a row without a
    /// pivot takes its slack variable.
    pub(super) fn factorize(
        &mut self,
        columns: &SparseMatrix,
        rows: &SparseMatrix,
        basic_columns: &[usize],
        mut is_open: Vec<bool>,
    ) -> Vec<Option<usize>> {
        [&mut self.lower, &mut self.upper, &mut self.updates].into_iter().for_each(EtaFile::clear);
        let mut pivot_columns = vec![None; is_open.len()];
        // The counts of the entries in the open rows of the remaining columns. A pivoted column has count 0.
        let (mut row_counts, mut column_counts) = (vec![0u32; is_open.len()], vec![0u32; columns.len()]);
        for &column in basic_columns {
            for &(row, _) in columns.get_vector(column).iter().filter(|entry| is_open[entry.0]) {
                row_counts[row] += 1;
                column_counts[column] += 1;
            }
        }
        let mut singleton_columns: Vec<usize> =
            basic_columns.iter().copied().filter(|&column| column_counts[column] == 1).collect();
        let mut singleton_rows: Vec<usize> = (0..is_open.len()).filter(|&row| row_counts[row] == 1).collect();
        loop {
            let pivot = if let Some(column) = singleton_columns.pop() {
                let entry = columns.get_vector(column).iter().find(|entry| is_open[entry.0]);
                entry.filter(|_| column_counts[column] == 1).map(|&(row, value)| (row, column, value))
            } else if let Some(row) = singleton_rows.pop() {
                let entry = rows.get_vector(row).iter().find(|entry| column_counts[entry.0] > 0);
                entry.filter(|_| is_open[row]).map(|&(column, value)| (row, column, value))
            } else {
                break;
            };
            let Some((row, column, value)) = pivot.filter(|pivot| pivot.2.abs() > MIN_PIVOT) else {
                continue;
            };
            self.push_column((row, value), columns.get_vector(column), &is_open);
            (is_open[row], column_counts[column], pivot_columns[row]) = (false, 0, Some(column));
            for &(other_row, _) in columns.get_vector(column).iter().filter(|entry| is_open[entry.0]) {
                row_counts[other_row] -= 1;
                singleton_rows.extend((row_counts[other_row] == 1).then_some(other_row));
            }
            for &(other_column, _) in rows.get_vector(row) {
                column_counts[other_column] = column_counts[other_column].saturating_sub(1);
                singleton_columns.extend((column_counts[other_column] == 1).then_some(other_column));
            }
        }

        let mut nucleus: Vec<usize> =
            basic_columns.iter().copied().filter(|&column| column_counts[column] > 0).collect();
        nucleus.sort_by_key(|&column| column_counts[column]);
        // The pivot rows of the singletons have no entry in the nucleus, or no eta matrix in `lower`.
        let first_nucleus_eta = self.lower.pivots.len();
        let (mut dense_column, mut entries) = (vec![0.0; is_open.len()], Vec::new());
        for column in nucleus {
            columns.add_scaled_vector(column, 1.0, &mut dense_column);
            (first_nucleus_eta..self.lower.pivots.len())
                .for_each(|index| self.lower.apply_eta(index, &mut dense_column));
            entries.clear();
            for (row, value) in dense_column.iter_mut().enumerate().filter(|entry| *entry.1 != 0.0) {
                entries.push((row, std::mem::take(value)));
            }
            let open_entries = || entries.iter().copied().filter(|entry| is_open[entry.0]);
            let max_magnitude = open_entries().fold(0.0, |maximum, entry| entry.1.abs().max(maximum));
            let pivot = open_entries()
                .filter(|entry| entry.1.abs() >= (PIVOT_THRESHOLD * max_magnitude).max(MIN_PIVOT))
                .min_by_key(|entry| row_counts[entry.0]);
            let Some(pivot) = pivot else { continue };
            self.push_column(pivot, &entries, &is_open);
            (is_open[pivot.0], pivot_columns[pivot.0]) = (false, Some(column));
            for &(row, _) in columns.get_vector(column) {
                row_counts[row] = row_counts[row].saturating_sub(1);
            }
        }
        pivot_columns
    }

    fn push_column(&mut self, pivot: (usize, f64), entries: &[(usize, f64)], is_open: &[bool]) {
        self.upper.push_eta(pivot, entries.iter().copied().filter(|entry| !is_open[entry.0]));
        let below_pivot = entries.iter().filter(|entry| is_open[entry.0] && entry.0 != pivot.0);
        if below_pivot.clone().next().is_some() {
            self.lower.push_eta((pivot.0, 1.0), below_pivot.map(|&(row, value)| (row, value / pivot.1)));
        }
    }

    /// Replaces the basic variable of `row` by the one whose column, after `solve`, is `solved_column`.
    pub(super) fn replace_column(&mut self, row: usize, solved_column: &[f64]) {
        self.updates.push_eta((row, solved_column[row]), solved_column.iter().copied().enumerate());
    }

    pub(super) fn update_count(&self) -> usize {
        self.updates.pivots.len()
    }

    pub(super) fn nonzero_count(&self) -> usize {
        [&self.lower, &self.upper, &self.updates].map(|file| file.off_diagonals.nonzero_count()).iter().sum()
    }

    /// Multiplies `vector` by the inverse of the basis (FTRAN).
    pub(super) fn solve(&self, vector: &mut [f64]) {
        (0..self.lower.pivots.len()).for_each(|index| self.lower.apply_eta(index, vector));
        (0..self.upper.pivots.len()).rev().for_each(|index| self.upper.apply_eta(index, vector));
        (0..self.updates.pivots.len()).for_each(|index| self.updates.apply_eta(index, vector));
    }

    /// Multiplies `vector` by the transposed inverse of the basis (BTRAN).
    pub(super) fn solve_transposed(&self, vector: &mut [f64]) {
        (0..self.update_count()).rev().for_each(|index| self.updates.apply_transposed_eta(index, vector));
        (0..self.upper.pivots.len()).for_each(|index| self.upper.apply_transposed_eta(index, vector));
        (0..self.lower.pivots.len()).rev().for_each(|index| self.lower.apply_transposed_eta(index, vector));
    }
}
