//! Matrix routines that several solvers share.

use clarabel::algebra::CscMatrix;
use faer::Mat;
use faer::linalg::solvers::ColPivQr;

/// A normalized column this close to the span of the others is dependent.
const RANK_TOLERANCE: f64 = 1e-14;

/// An orthonormal basis of the span of a matrix's columns, by QR factorization with column pivoting. The rank
/// does not depend on the scales of the columns.
pub(crate) struct OrthogonalBasis {
    factorization: ColPivQr<f64>,
    /// For each independent column, its index and its norm.
    pivots: Vec<(usize, f64)>,
    column_count: usize,
    /// The ratio of the extreme diagonal entries of the triangular factor, with the columns' own scales.
    pub(crate) condition_number: f64,
}

impl OrthogonalBasis {
    /// Returns `None` if `matrix` is 0 or not finite.
    pub(crate) fn new(matrix: &Mat<f64>) -> Option<Self> {
        matrix.is_all_finite().then_some(())?;
        let norms: Vec<f64> =
            matrix.col_iter().map(|column| column.norm_l2().max(f64::MIN_POSITIVE)).collect();
        let factorization =
            Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)] / norms[j]).col_piv_qr();
        let (triangle, order) = (factorization.thin_R(), factorization.P().arrays().0);
        let rank = (0..triangle.nrows()).take_while(|&i| triangle[(i, i)].abs() > RANK_TOLERANCE).count();
        let pivots: Vec<(usize, f64)> = order[..rank].iter().map(|&column| (column, norms[column])).collect();
        let diagonal = (0..rank).map(|i| triangle[(i, i)].abs() * pivots[i].1);
        let condition_number = diagonal.clone().reduce(f64::max)? / diagonal.reduce(f64::min)?;
        Some(Self { factorization, pivots, column_count: matrix.ncols(), condition_number })
    }

    pub(crate) fn rank(&self) -> usize {
        self.pivots.len()
    }

    /// A matrix whose first `rank` columns are the basis.
    pub(crate) fn compute_vectors(&self) -> Mat<f64> {
        self.factorization.compute_thin_Q()
    }

    /// The combination of the original columns that has `coordinates` in the basis. Dependent columns get 0.
    pub(crate) fn solve(&self, coordinates: &[f64]) -> Vec<f64> {
        let rank = self.rank();
        let mut weights = Mat::from_fn(rank, 1, |i, _| coordinates[i]);
        self.factorization.thin_R().submatrix(0, 0, rank, rank).solve_upper_triangular_in_place(&mut weights);
        let mut solution = vec![0.0; self.column_count];
        self.pivots
            .iter()
            .enumerate()
            .for_each(|(i, &(column, norm))| solution[column] = weights[(i, 0)] / norm);
        solution
    }
}

/// Builds a matrix from (row, column, value) `entries`, summing duplicates. It sorts by counting, which is
/// several times faster than `CscMatrix::new_from_triplets`.
pub(crate) fn build_csc_matrix(
    row_count: usize,
    column_count: usize,
    entries: impl Iterator<Item = (usize, usize, f64)> + Clone,
) -> CscMatrix {
    let mut offsets = vec![0; column_count + 1];
    entries.clone().for_each(|(_, column, _)| offsets[column + 1] += 1);
    (0..column_count).for_each(|column| offsets[column + 1] += offsets[column]);
    let (mut sorted_entries, mut positions) = (vec![(0, 0.0); offsets[column_count]], offsets.clone());
    for (row, column, value) in entries {
        sorted_entries[positions[column]] = (row, value);
        positions[column] += 1;
    }
    let (mut column_starts, mut row_indices, mut values) = (vec![0], Vec::new(), Vec::new());
    for range in offsets.windows(2) {
        let column_entries = &mut sorted_entries[range[0]..range[1]];
        column_entries.sort_by_key(|entry| entry.0);
        for duplicates in column_entries.chunk_by(|a, b| a.0 == b.0) {
            row_indices.push(duplicates[0].0);
            values.push(duplicates.iter().map(|entry| entry.1).sum());
        }
        column_starts.push(values.len());
    }
    CscMatrix::new(row_count, column_count, column_starts, row_indices, values)
}
