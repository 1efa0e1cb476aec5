//! `baresim._native`: the bindings under the Python package. They convert arguments and results, and leave
//! all logic to the library.

mod applications;
mod builder;
mod data;
mod error;
mod function;
mod options;
mod problem;
mod report;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::applications::{Fit, compare_samples, prune_model};
    #[pymodule_export]
    use super::{builder::Builder, data::Data, function::Function, problem::Problem, report::Report};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
