//! The constants of a problem, from the buffers and lists that `_data.py` prepares.

use baresim::data::SparseMatrix;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::error::convert_error;

/// A constant. Clones share the entries.
#[pyclass(frozen, module = "baresim._native")]
pub struct Data(pub baresim::Data);

#[pymethods]
impl Data {
    #[staticmethod]
    fn from_expression(text: &str) -> Self {
        Self(text.into())
    }

    #[staticmethod]
    fn from_number(number: f64) -> Self {
        Self(number.into())
    }

    #[staticmethod]
    fn from_array(python: Python, array: PyBuffer<f64>) -> PyResult<Self> {
        let entries = array.to_vec(python)?;
        Ok(Self(baresim::Data::from_entries(entries, array.shape())))
    }

    #[staticmethod]
    fn from_mask(flags: &[u8]) -> Self {
        Self(baresim::Data::from_mask(flags.iter().map(|&flag| flag != 0)))
    }

    #[staticmethod]
    fn from_labels(labels: Vec<Option<pyo3::pybacked::PyBackedStr>>) -> Self {
        Self(baresim::Data::from_labels(labels))
    }

    #[staticmethod]
    fn from_targets(by: Vec<String>, rows: Vec<(Vec<String>, f64)>, keeps_missing: bool) -> Self {
        Self(baresim::Data::from_targets(by, rows, keeps_missing))
    }

    #[staticmethod]
    fn from_sparse(
        python: Python,
        shape: [usize; 2],
        rows: PyBuffer<i64>,
        columns: PyBuffer<i64>,
        values: PyBuffer<f64>,
    ) -> PyResult<Self> {
        let positions = rows.to_vec(python)?.into_iter().zip(columns.to_vec(python)?);
        let triplets = positions
            .zip(values.to_vec(python)?)
            .map(|((row, column), value)| (row as usize, column as usize, value));
        Ok(Self(SparseMatrix::from_triplets(shape, triplets).map_err(convert_error)?.into()))
    }

    fn with_names(&self, names: Vec<String>) -> Self {
        Self(self.0.clone().with_names(names))
    }
}

/// Copies `values` to a buffer that NumPy takes over with `frombuffer`.
pub fn create_buffer<'py>(python: Python<'py>, values: &[f64]) -> Bound<'py, PyByteArray> {
    PyByteArray::new(python, bytemuck::cast_slice(values))
}
