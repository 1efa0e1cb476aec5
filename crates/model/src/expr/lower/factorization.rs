//! Factorizations of constant matrices, and the matrix functions that use them.

use std::sync::Arc;

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;
use baresim_core::linalg::{compute_eigendecomposition, compute_infinity_norm};
use faer::linalg::solvers::Solve;
use faer::{Mat, Side};

use super::{Lowering, Value};
use crate::expr::graph::Op;
use crate::expr::shape::Shape;
use crate::expr::syntax::Operator;

/// After scaling to a unit diagonal, an eigenvalue or squared pivot below this magnitude is treated as 0.
const ZERO_TOLERANCE: f64 = 1e-11;

impl Lowering {
    /// Evaluates the constant, finite, square `matrix`, and returns its entries and its dimension.
    fn require_square_matrix(&mut self, matrix: &Value, description: &str) -> Result<(Arc<Vec<f64>>, usize)> {
        let dimension = matrix.shape.matrix_dimensions().1;
        if matrix.shape != Shape::Matrix(dimension, dimension) || dimension == 0 {
            let message = format!("{description} must be a square matrix, not {}", matrix.shape);
            return Err(DiagnosticKind::Shape.with_message(message));
        }
        let entries = self.require_constant(matrix, description)?;
        match entries.iter().find(|entry| !entry.is_finite()) {
            Some(entry) => {
                Err(DiagnosticKind::Value
                    .with_message(format!("{description} must be finite, but has {entry}")))
            }
            None => Ok((entries, dimension)),
        }
    }

    /// Returns a row-major L such that L Lᵀ is the symmetric part of `matrix`.
    pub(super) fn factorize_matrix(&mut self, matrix: &Value, description: &str) -> Result<Vec<f64>> {
        let (entries, dimension) = self.require_square_matrix(matrix, description)?;
        factorize_semidefinite(&entries, dimension).ok_or_else(|| {
            DiagnosticKind::Value.with_message(format!("{description} is not positive semi-definite"))
        })
    }

    /// Returns an L such that L Lᵀ is `matrix`, which must be symmetric and positive semi-definite.
    pub(crate) fn factorize_covariance(&mut self, matrix: &Value, description: &str) -> Result<Value> {
        const SYMMETRY_TOLERANCE: f64 = 1e-9;
        let (entries, dimension) = self.require_square_matrix(matrix, description)?;
        let get_entry = |i: usize, j: usize| entries[i * dimension + j];
        for (i, j) in (0..dimension).flat_map(|i| (0..i).map(move |j| (i, j))) {
            let (lower, upper) = (get_entry(i, j), get_entry(j, i));
            if (lower - upper).abs() > SYMMETRY_TOLERANCE * (get_entry(i, i) * get_entry(j, j)).abs().sqrt() {
                return Err(DiagnosticKind::Value.with_message(format!(
                    "{description} is not symmetric: entry [{i}, {j}] is {lower}, and entry [{j}, {i}] is {upper}"
                )));
            }
        }
        let factor = self.factorize_matrix(matrix, description)?;
        Ok(self.add_constant(factor, matrix.shape))
    }

    pub(super) fn lower_cholesky(&mut self, matrix: &Value) -> Result<Value> {
        const DESCRIPTION: &str = "the matrix of `cholesky`";
        let factor = self.factorize_covariance(matrix, DESCRIPTION)?;
        let (entries, dimension) = self.require_square_matrix(&factor, DESCRIPTION)?;
        let is_triangular =
            |(i, row): (usize, &[f64])| row[i] > 0.0 && row[i + 1..].iter().all(|&entry| entry == 0.0);
        if !entries.chunks(dimension).enumerate().all(is_triangular) {
            return Err(DiagnosticKind::Value.with_message(format!("{DESCRIPTION} is singular")));
        }
        Ok(factor)
    }

    /// Lowers the x for which `matrix` x = `right_side`, by LU with full pivoting on the equilibrated matrix.
    pub(super) fn lower_linear_solve(&mut self, matrix: &Value, right_side: &Value) -> Result<Value> {
        const DESCRIPTION: &str = "the matrix of `inv` or `solve`";
        let (entries, dimension) = self.require_square_matrix(matrix, DESCRIPTION)?;
        if right_side.require_numeric()?.shape.axes().first() != Some(&dimension) {
            let message = format!("cannot solve with {} for {}", matrix.shape, right_side.shape);
            return Err(DiagnosticKind::Shape.with_message(message));
        }
        if self.lazy_graph.depends_on_variable(right_side.lazy_node) {
            let inverse = self.call_function("inv", std::slice::from_ref(matrix))?;
            return self.lower_operator(Operator::MatMul, &inverse, right_side);
        }
        // Powers of 2 scale without rounding.
        let find_scale =
            |entries: &mut dyn Iterator<Item = f64>| compute_infinity_norm(entries).log2().floor().exp2();
        let row_scales =
            Vec::from_iter(entries.chunks(dimension).map(|row| find_scale(&mut row.iter().copied())));
        let get_entry = |i: usize, j: usize| entries[i * dimension + j] / row_scales[i];
        let column_scales =
            Vec::from_iter((0..dimension).map(|j| find_scale(&mut (0..dimension).map(|i| get_entry(i, j)))));
        let scaled = Mat::from_fn(dimension, dimension, |i, j| get_entry(i, j) / column_scales[j]);
        let is_regular = |lu: &faer::linalg::solvers::FullPivLu<f64>| {
            (0..dimension).all(|k| lu.U()[(k, k)].abs() > 4.0 * f64::EPSILON * dimension as f64)
        };
        let Some(lu) = scaled.is_all_finite().then(|| scaled.full_piv_lu()).filter(is_regular) else {
            return Err(DiagnosticKind::Value.with_message(format!("{DESCRIPTION} is singular")));
        };
        let values = self.lazy_graph.evaluate_constant(right_side.lazy_node)?;
        let column_count = values.len() / dimension;
        let solution = lu.solve(Mat::from_fn(dimension, column_count, |i, j| {
            values[i * column_count + j] / row_scales[i]
        }));
        let unscale = |index: usize| {
            solution[(index / column_count, index % column_count)] / column_scales[index / column_count]
        };
        Ok(self.add_constant(Vec::from_iter((0..values.len()).map(unscale)), right_side.shape))
    }

    /// Lowers the diagonal matrix of a vector, or the diagonal of a matrix.
    pub(super) fn lower_diagonal(&mut self, x: &Value) -> Result<Value> {
        let (row_count, len) = x.require_numeric()?.shape.matrix_dimensions();
        if let Shape::Matrix(..) = x.shape {
            let diagonal_length = row_count.min(len);
            return Ok(self.create_view(
                x,
                Shape::Vector(diagonal_length),
                (1, diagonal_length),
                move |_, k| k * (len + 1),
            ));
        }
        let shape = Shape::Matrix(len, len).validate_entry_count()?;
        let indices = Arc::new(Vec::from_iter((0..len).map(|k| (k * (len + 1)) as u32)));
        Ok(self.defer_numeric_op(shape, [x], move |x| Op::Scatter(x[0], indices.clone())))
    }
}

/// Returns a square, row-major L such that L Lᵀ is the symmetric part of `matrix`. If that is positive
/// definite, L is its Cholesky factor: lower triangular with a positive diagonal.
fn factorize_semidefinite(matrix: &[f64], dimension: usize) -> Option<Vec<f64>> {
    // Scaling to a unit diagonal makes the definiteness test independent of the units of the entries.
    let diagonal_scale =
        |k: usize| Some(matrix[k * dimension + k].abs().sqrt()).filter(|&root| root > 0.0).unwrap_or(1.0);
    let scales = Vec::from_iter((0..dimension).map(diagonal_scale));
    let symmetric = |i: usize, j: usize| f64::midpoint(matrix[i * dimension + j], matrix[j * dimension + i]);
    let scaled = Mat::from_fn(dimension, dimension, |i, j| symmetric(i, j) / scales[i] / scales[j]);
    let to_unscaled_row_major = |entry: &dyn Fn(usize, usize) -> f64| {
        Vec::from_iter((0..dimension * dimension).map(|flat_index| {
            scales[flat_index / dimension] * entry(flat_index / dimension, flat_index % dimension)
        }))
    };
    if let Ok(cholesky) = scaled.llt(Side::Lower) {
        let lower = cholesky.L();
        if (0..dimension).all(|k| lower[(k, k)].powi(2) > ZERO_TOLERANCE) {
            return Some(to_unscaled_row_major(&|i, j| if j <= i { lower[(i, j)] } else { 0.0 }));
        }
    }
    match compute_eigendecomposition(&scaled) {
        Some((eigenvalues, eigenvectors)) if eigenvalues[0] >= -ZERO_TOLERANCE * dimension as f64 => {
            // Eigenvalues are in ascending order, so a singular factor starts with a zero column.
            let root = |j: usize| {
                if eigenvalues[j] > f64::EPSILON * dimension as f64 { eigenvalues[j].sqrt() } else { 0.0 }
            };
            Some(to_unscaled_row_major(&|i, j| eigenvectors[(i, j)] * root(j)))
        }
        _ => None,
    }
}
