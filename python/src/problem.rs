//! A built problem, with one method for each operation of the library.

use std::sync::{Arc, OnceLock};

use baresim::estimate::{Settings, estimate_minimum, estimate_probability};
use baresim::report::{MinimumSummary, ProbabilitySummary, format_bootstrap};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::data::Data;
use crate::error::convert_error;
use crate::options::run_detached;
use crate::report::{Format, Report, TITLE, format_json};

/// A validated problem.
#[pyclass(frozen, module = "baresim._native")]
pub struct Problem(Arc<baresim::Problem>);

impl From<baresim::Problem> for Problem {
    fn from(problem: baresim::Problem) -> Self {
        Self(Arc::new(problem))
    }
}

/// `n`, `precision`, `replicates` and `naive`.
type SettingValues = (Option<f64>, Option<f64>, Option<u64>, bool);

fn build_settings((n, precision, replicates, is_naive): SettingValues) -> Settings {
    let settings = n.into_iter().fold(Settings::default().naive(is_naive), Settings::n);
    replicates
        .into_iter()
        .fold(precision.into_iter().fold(settings, Settings::precision), Settings::replicates)
}

/// The report of an estimate whose summary has the type `$summary`.
macro_rules! report_estimate {
    ($summary:ident, $problem:expr, $estimate:expr) => {{
        let (problem, estimate) = ($problem, $estimate);
        Report::new(move |format| {
            let summary = $summary::new(&problem, &estimate);
            match format {
                Format::Json => format_json(&summary),
                Format::Text => summary.to_string(),
                Format::Html => summary.to_html(TITLE).to_string(),
            }
        })
    }};
}

#[pymethods]
impl Problem {
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    fn with_data(&self, name: &str, value: &Data) -> PyResult<Self> {
        self.0.with_data(name, value.0.clone()).map(Self::from).map_err(convert_error)
    }

    fn solve(&self, options: &Bound<PyDict>) -> PyResult<Report> {
        let solution = run_detached(options, |engine, options| engine.solve(&self.0, options))?;
        Ok(Report::from_solution(self.0.clone(), solution))
    }

    fn solve_range(&self, options: &Bound<PyDict>) -> PyResult<[Report; 2]> {
        let range = run_detached(options, |engine, options| engine.solve_range(&self.0, options))?;
        Ok([range.min, range.max]
            .map(|(problem, solution)| Report::from_solution(Arc::new(problem), solution)))
    }

    /// The solution, and the JSON and the text of its bootstrap.
    fn bootstrap(
        &self,
        resample_count: usize,
        options: &Bound<PyDict>,
    ) -> PyResult<(Report, String, Option<String>)> {
        let (solution, bootstrap) =
            run_detached(options, |engine, options| engine.bootstrap(&self.0, resample_count, options))?;
        Ok((
            Report::from_solution(self.0.clone(), solution),
            format_json(&bootstrap),
            bootstrap.as_ref().map(format_bootstrap),
        ))
    }

    fn sweep(&self, name: &str, values: Vec<PyRef<Data>>, options: &Bound<PyDict>) -> PyResult<Vec<Report>> {
        let values = Vec::from_iter(values.iter().map(|value| value.0.clone()));
        run_detached(options, |engine, options| {
            let problems = Vec::from_iter(values.iter().map(|_| OnceLock::new()));
            let build_problem = |index: usize| {
                let problem = self.0.with_data(name, values[index].clone())?;
                problems[index].get_or_init(|| Arc::new(problem.clone()));
                Ok(problem)
            };
            let mut reports = Vec::new();
            engine.solve_batch(values.len(), build_problem, options, |index, result| {
                reports.push(
                    result.map(|solution| Report::from_solution(problems[index].wait().clone(), solution)),
                );
            })?;
            reports.into_iter().collect()
        })
    }

    fn estimate_probability(&self, settings: SettingValues, options: &Bound<PyDict>) -> PyResult<Report> {
        let estimate = run_detached(options, |engine, options| {
            engine.run(options, |context| estimate_probability(context, &*self.0, &build_settings(settings)))
        })?;
        Ok(report_estimate!(ProbabilitySummary, self.0.clone(), estimate))
    }

    fn estimate_minimum(&self, settings: SettingValues, options: &Bound<PyDict>) -> PyResult<Report> {
        let estimate = run_detached(options, |engine, options| {
            engine.run(options, |context| estimate_minimum(context, &*self.0, &build_settings(settings)))
        })?;
        Ok(report_estimate!(MinimumSummary, self.0.clone(), estimate))
    }
}
