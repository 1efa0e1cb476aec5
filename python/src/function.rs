//! A Python callable as a batch function of the library.

use std::sync::{Mutex, PoisonError};

use baresim::BatchFunction;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

use crate::data::create_buffer;

/// A callable that `_function.py` has adapted: it takes the bytes of the points and their number, and returns
/// an array of float64.
#[pyclass(frozen, module = "baresim._native")]
pub struct Function(pub BatchFunction);

#[pymethods]
impl Function {
    #[new]
    fn new(callable: Py<PyAny>, output_count: usize) -> Self {
        // Python may switch threads inside a call, and most callables are not reentrant. The lock is taken
        // before the GIL, so the two cannot deadlock.
        let callable = Mutex::new(callable);
        let function = BatchFunction::new(move |points, values| {
            let callable = callable.lock().unwrap_or_else(PoisonError::into_inner);
            Ok(Python::attach(|python| {
                let result =
                    callable.call1(python, (create_buffer(python, points), values.len() / output_count))?;
                PyBuffer::<f64>::get(result.bind(python))?.copy_to_slice(python, values)
            })?)
        });
        Self(function.outputs(output_count))
    }
}
