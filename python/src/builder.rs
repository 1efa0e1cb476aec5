//! The library's `ProblemBuilder`, with one method for each key of a problem file.

use std::path::PathBuf;

use baresim::{Domain, ProblemBuilder, RandomInput, Variable};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::data::Data;
use crate::error::convert_error;
use crate::function::Function;
use crate::problem::Problem;

/// An expression or a callable.
#[derive(FromPyObject)]
enum Clause<'py> {
    Expression(String),
    Function(PyRef<'py, Function>),
}

/// A problem under construction. It is empty once it has been built.
#[pyclass(module = "baresim._native")]
pub struct Builder(Option<ProblemBuilder>);

impl Builder {
    fn update(&mut self, change: impl FnOnce(ProblemBuilder) -> ProblemBuilder) {
        self.0 = self.0.take().map(change);
    }
}

#[pymethods]
impl Builder {
    /// Without an `objective`, it starts an event of random inputs.
    #[new]
    fn new(objective: Option<Clause>, is_maximum: bool) -> Self {
        Self(Some(match objective {
            Some(Clause::Expression(text)) => ProblemBuilder::from_expression(text, is_maximum),
            Some(Clause::Function(function)) => {
                ProblemBuilder::from_batch_function(function.0.clone(), is_maximum)
            }
            None => ProblemBuilder::from_event(),
        }))
    }

    #[staticmethod]
    fn from_file(path: PathBuf) -> PyResult<Self> {
        ProblemBuilder::from_file(path).map(Some).map(Self).map_err(convert_error)
    }

    fn set_domain(&mut self, name: &str) -> PyResult<()> {
        let domain = name.parse::<Domain>().map_err(|error| convert_error(error.with_entry("over")))?;
        self.update(|builder| builder.over(domain));
        Ok(())
    }

    fn set_size(&mut self, size: usize) {
        self.update(|builder| builder.size(size));
    }

    fn set_start(&mut self, start: &Data) {
        self.update(|builder| builder.start(start.0.clone()));
    }

    fn set_observations(&mut self, count: usize) {
        self.update(|builder| builder.observations(count));
    }

    fn set_index(&mut self, name: &str) {
        self.update(|builder| builder.index(name));
    }

    fn set_correlation(&mut self, matrix: &Data) {
        self.update(|builder| builder.correlation(matrix.0.clone()));
    }

    fn add_data(&mut self, name: String, value: &Data) {
        self.update(|builder| builder.data(name, value.0.clone()));
    }

    fn add_let(&mut self, name: String, expression: String) {
        self.update(|builder| builder.define(name, expression));
    }

    fn add_variable(&mut self, name: String, fields: Vec<(String, PyRef<Data>)>) {
        let variable =
            fields.iter().fold(Variable::new(), |variable, (key, value)| variable.set(key, value.0.clone()));
        self.update(|builder| builder.variable(name, variable));
    }

    fn add_random(&mut self, name: String, fields: Vec<(String, PyRef<Data>)>) {
        let input =
            fields.iter().fold(RandomInput::default(), |input, (key, value)| input.set(key, value.0.clone()));
        self.update(|builder| builder.random(name, input));
    }

    fn add_constraint(&mut self, constraint: Clause, is_membership_test: bool) {
        self.update(|builder| match constraint {
            Clause::Expression(text) => builder.subject_to(text),
            Clause::Function(function) if is_membership_test => builder.subject_to_batch(function.0.clone()),
            Clause::Function(function) => builder.subject_to_margin_batch(function.0.clone()),
        });
    }

    fn build(&mut self, python: Python) -> PyResult<Problem> {
        let builder =
            self.0.take().ok_or_else(|| PyValueError::new_err("the problem has already been built"))?;
        python.detach(|| builder.build()).map(Problem::from).map_err(convert_error)
    }
}
