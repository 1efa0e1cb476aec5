//! Lowers operations on a sparse constant matrix without forming it. Any other operation uses its dense form.

use std::sync::Arc;

use baresim_core::Result;
use baresim_data::SparseMatrix;

use super::{Lowering, Value};
use crate::expr::graph::{Binary, Op};
use crate::expr::shape::Shape;

/// A sparse matrix, possibly transposed, times `scale`.
#[derive(Clone, Debug)]
pub(super) struct SparseView {
    matrix: Arc<SparseMatrix>,
    is_transposed: bool,
    scale: f64,
}

impl SparseView {
    /// The axis of `matrix` that is `axis` of the view.
    fn to_stored_axis(&self, axis: usize) -> usize {
        axis ^ usize::from(self.is_transposed)
    }

    fn get_length(&self, axis: usize) -> usize {
        self.matrix.shape()[self.to_stored_axis(axis)]
    }

    fn get_indices(&self, axis: usize) -> &[u32] {
        self.matrix.indices()[self.to_stored_axis(axis)]
    }

    fn get_shape(&self) -> Shape {
        Shape::Matrix(self.get_length(0), self.get_length(1))
    }

    fn to_dense(&self) -> Vec<f64> {
        let column_count = self.get_length(1);
        let mut entries = vec![0.0; self.get_shape().entry_count()];
        let positions = self.get_indices(0).iter().zip(self.get_indices(1));
        for ((&row, &column), value) in positions.zip(self.matrix.values()) {
            entries[row as usize * column_count + column as usize] += self.scale * value;
        }
        entries
    }
}

impl Value {
    fn get_sparse_view(&self) -> Option<&SparseView> {
        self.annotation.sparse_view.as_ref().filter(|view| view.get_shape() == self.shape)
    }

    /// The number of nonzero entries, if the value is a sparse matrix.
    pub(crate) fn count_sparse_entries(&self) -> Option<usize> {
        self.get_sparse_view().map(|view| view.matrix.values().len())
    }
}

impl Lowering {
    pub(crate) fn add_sparse_matrix(&mut self, matrix: Arc<SparseMatrix>) -> Value {
        self.add_sparse_view(SparseView { matrix, is_transposed: false, scale: 1.0 })
    }

    fn add_sparse_view(&mut self, view: SparseView) -> Value {
        let (shape, dense_source) = (view.get_shape(), view.clone());
        let mut value = self.defer_constant(shape, move || {
            shape.validate_entry_count()?;
            Ok(Arc::new(dense_source.to_dense()))
        });
        value.annotation.sparse_view = Some(view);
        value
    }

    /// Lowers the transpose of `x`, or returns `None` unless it is sparse.
    pub(super) fn transpose_sparse(&mut self, x: &Value) -> Option<Value> {
        let view = x.get_sparse_view()?;
        Some(self.add_sparse_view(SparseView { is_transposed: !view.is_transposed, ..view.clone() }))
    }

    /// Lowers a sparse matrix times, or divided by, a constant scalar. Returns `None` for other operands.
    pub(super) fn scale_sparse(&mut self, function: Binary, a: &Value, b: &Value) -> Result<Option<Value>> {
        let (view, scalar) = match (function, a.get_sparse_view(), b.get_sparse_view()) {
            (Binary::Multiply | Binary::Divide, Some(view), _) => (view, b),
            (Binary::Multiply, _, Some(view)) => (view, a),
            _ => return Ok(None),
        };
        if scalar.require_numeric()?.shape != Shape::Scalar
            || self.lazy_graph.depends_on_variable(scalar.lazy_node)
        {
            return Ok(None);
        }
        let number = self.lazy_graph.evaluate_constant(scalar.lazy_node)?[0];
        let scale = if function == Binary::Divide { view.scale / number } else { view.scale * number };
        Ok(scale.is_finite().then(|| self.add_sparse_view(SparseView { scale, ..view.clone() })))
    }

    /// Lowers `a @ b` for a sparse matrix and a vector of matching length. Returns `None` for other operands.
    pub(super) fn multiply_sparse(&mut self, a: &Value, b: &Value) -> Result<Option<Value>> {
        let (view, vector, inner_axis) = match (a.get_sparse_view(), b.get_sparse_view()) {
            (Some(view), _) => (view, b, 1),
            (_, Some(view)) => (view, a, 0),
            _ => return Ok(None),
        };
        if vector.require_numeric()?.shape != Shape::Vector(view.get_length(inner_axis)) {
            return Ok(None);
        }
        let (term_count, gather_source) = (view.matrix.values().len(), view.clone());
        let factors = self.create_view(vector, Shape::Vector(term_count), (1, term_count), move |_, term| {
            gather_source.get_indices(inner_axis)[term] as usize
        });
        let coefficients = self.add_coefficients(view);
        let terms = self.lower_binary(Binary::Multiply, &coefficients, &factors)?;
        Ok(Some(self.accumulate_terms(view, &terms, 1 - inner_axis)))
    }

    /// Lowers `sum(x)` or `sum(x, axis)`. Returns `None` unless `x` is sparse and `axis` is valid.
    pub(super) fn sum_sparse(&mut self, x: &Value, axis: Option<&Value>) -> Result<Option<Value>> {
        let Some(view) = x.get_sparse_view() else { return Ok(None) };
        let coefficients = self.add_coefficients(view);
        Ok(match axis.map(|axis| self.require_integer(axis, "an axis")).transpose()? {
            None => Some(self.call_function("sum", &[coefficients])?),
            Some(axis @ -2..=1) => {
                Some(self.accumulate_terms(view, &coefficients, 1 - axis.rem_euclid(2) as usize))
            }
            Some(_) => None,
        })
    }

    fn add_coefficients(&mut self, view: &SparseView) -> Value {
        let view = view.clone();
        self.defer_constant(Shape::Vector(view.matrix.values().len()), move || {
            Ok(Arc::new(view.matrix.values().iter().map(|value| view.scale * value).collect()))
        })
    }

    /// Adds each of `terms` to the position that its entry of `view` has along `output_axis`.
    fn accumulate_terms(&mut self, view: &SparseView, terms: &Value, output_axis: usize) -> Value {
        let view = view.clone();
        self.defer_numeric_op(Shape::Vector(view.get_length(output_axis)), [terms], move |terms| {
            Op::Scatter(terms[0], Arc::new(view.get_indices(output_axis).to_vec()))
        })
    }
}
