//! The result of a call, which formats its reports on demand.

use std::sync::Arc;

use baresim::report::{SolutionJson, Summary, get_status_name};
use baresim::{Problem, Solution};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::data::create_buffer;

/// The formats of a report.
#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Text,
    Html,
}

/// Any result, with its reports.
#[pyclass(frozen, module = "baresim._native")]
pub struct Report {
    format: Box<dyn Fn(Format) -> String + Send + Sync>,
    /// Gives the most used keys without the cost of the JSON.
    solution: Option<Arc<Solution>>,
}

impl Report {
    pub fn new(format: impl Fn(Format) -> String + Send + Sync + 'static) -> Self {
        Self { format: Box::new(format), solution: None }
    }

    pub fn from_solution(problem: Arc<Problem>, solution: Solution) -> Self {
        let solution = Arc::new(solution);
        let shared_solution = Some(solution.clone());
        let report = Self::new(move |format| match format {
            Format::Json => format_json(&SolutionJson::from_solution(&problem, &solution)),
            Format::Text => Summary::new(&problem, &solution).to_string(),
            Format::Html => Summary::new(&problem, &solution).to_html(TITLE).to_string(),
        });
        Self { solution: shared_solution, ..report }
    }
}

/// The title of an HTML report.
pub const TITLE: &str = "baresim";

pub fn format_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a report has string keys")
}

#[pymethods]
impl Report {
    fn to_json(&self, python: Python) -> String {
        python.detach(|| (self.format)(Format::Json))
    }

    fn to_text(&self, python: Python) -> String {
        python.detach(|| (self.format)(Format::Text))
    }

    /// The page, or an empty string for a result that has none.
    fn to_html(&self, python: Python) -> String {
        python.detach(|| (self.format)(Format::Html))
    }

    /// The status, the value and the proof of a solution.
    fn get_headline(&self) -> Option<(&'static str, Option<f64>, bool)> {
        let solution = self.solution.as_ref()?;
        Some((
            get_status_name(solution.status()),
            solution.value().filter(|value| value.is_finite()),
            solution.proved(),
        ))
    }

    fn copy_minimizer<'py>(&self, python: Python<'py>) -> Option<Bound<'py, PyByteArray>> {
        Some(create_buffer(python, self.solution.as_ref()?.minimizer()?))
    }
}
