//! The library's errors as Python exceptions.

use baresim::Error;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// Invalid input raises `ValueError`. The exception of a callable is raised again, with its traceback.
pub fn convert_error(error: Error) -> PyErr {
    match &error {
        Error::Function(source) if let Some(exception) = source.downcast_ref::<PyErr>() => {
            Python::attach(|python| exception.clone_ref(python))
        }
        _ if error.is_invalid_input() => PyValueError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}
