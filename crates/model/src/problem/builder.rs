//! Builds a problem from code, or from a file with overrides.

use std::marker::PhantomData;
use std::path::Path;

use baresim_core::Result;
use baresim_core::error::{DiagnosticKind, SourceSpan};

use super::compile::ProblemTemplate;
use super::data::{Data, Datum};
use super::data_file::DataFileReader;
use super::declaration::{Declaration, RandomInput, Variable};
use super::definition::Definition;
use super::spec::{Clause, ProblemSpec};
use super::{Domain, Problem, data_entry, toml_file};
use crate::expr::{BatchFunction, Expression, validate_variable_count};

/// A problem under construction. It keeps the first error, which [`build`](Self::build) returns.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct ProblemBuilder<Output = Problem>(Result<ProblemSpec>, PhantomData<fn() -> Output>);

impl Problem {
    /// Starts a problem that minimizes the expression `objective`.
    pub fn minimize(objective: impl Into<String>) -> ProblemBuilder {
        ProblemBuilder::from_expression(objective, false)
    }
}

impl AsRef<Self> for Problem {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// The most outputs that a constraint function may have.
const MAX_OUTPUT_COUNT: usize = 100_000;

fn validate_output_count(function: BatchFunction, max_count: usize) -> Result<BatchFunction> {
    let (count, max_count) = (function.output_count(), if function.is_vectorized() { max_count } else { 1 });
    let message = || format!("`outputs` of this function must be between 1 and {max_count}, got {count}");
    (1..=max_count)
        .contains(&count)
        .then_some(function)
        .ok_or_else(|| DiagnosticKind::Shape.with_message(message()))
}

fn parse_clause(text: impl Into<String>) -> Result<Clause> {
    Expression::parse(SourceSpan::from_code(text)).map(Clause::Expression)
}

impl<Output: From<Problem>> ProblemBuilder<Output> {
    /// Starts a problem whose objective is an expression.
    #[doc(hidden)]
    pub fn from_expression(objective: impl Into<String>, is_maximum: bool) -> Self {
        Self::new(parse_clause(objective), is_maximum)
    }

    /// Starts a problem whose objective is a closure.
    #[doc(hidden)]
    pub fn from_closure(objective: impl Fn(&[f64]) -> f64 + Send + Sync + 'static, is_maximum: bool) -> Self {
        Self::from_batch_function(BatchFunction::from_point_fn(move |q| Ok(objective(q))), is_maximum)
    }

    /// Starts a problem whose objective is a batch function.
    #[doc(hidden)]
    pub fn from_batch_function(objective: BatchFunction, is_maximum: bool) -> Self {
        Self::new(validate_output_count(objective, 1).map(Clause::Function), is_maximum)
    }

    /// Starts an event of random inputs, which has no objective.
    #[doc(hidden)]
    pub fn from_event() -> Self {
        Self(Ok(ProblemSpec::new(None, false)), PhantomData)
    }

    fn new(objective: Result<Clause>, is_maximum: bool) -> Self {
        Self(objective.map(|objective| ProblemSpec::new(Some(objective), is_maximum)), PhantomData)
    }

    /// Reads a problem file. Its data files are not opened until [`build`](Self::build).
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        toml_file::read_spec(path.as_ref()).map(|spec| Self(Ok(spec), PhantomData))
    }

    fn update_spec(self, update: impl FnOnce(&mut ProblemSpec) -> Result<()>) -> Self {
        Self(self.0.and_then(|mut spec| update(&mut spec).map(|()| spec)), PhantomData)
    }

    /// Sets `field` of the specification to `value`, or records the error in `value`.
    fn set_field<T>(self, value: Result<T>, field: fn(&mut ProblemSpec) -> &mut Option<T>) -> Self {
        self.update_spec(|spec| value.map(|value| *field(spec) = Some(value)))
    }

    fn add_constraint(self, clause: Result<Clause>) -> Self {
        self.update_spec(|spec| clause.map(|clause| spec.constraints.push(clause)))
    }

    fn add_definition(self, name: String, datum: Result<Datum>, is_let: bool) -> Self {
        self.update_spec(|spec| spec.add_definition(Definition::from_code(name, datum, is_let)?))
    }

    /// Sets the domain of `q`. It is required unless variables are declared by name.
    pub fn over(self, domain: Domain) -> Self {
        self.set_field(Ok(domain), |spec| &mut spec.domain)
    }

    /// Sets the dimension K of `q`. It is required only if it cannot be inferred from the expressions.
    pub fn size(self, size: usize) -> Self {
        self.set_field(validate_variable_count(size), |spec| &mut spec.size)
    }

    /// Sets the centre of the first sampling pass. `point` is a hint, and may be infeasible.
    pub fn start(self, point: impl Into<Data>) -> Self {
        self.set_field(Definition::from_code("start".to_owned(), point.into().0, false), |spec| {
            &mut spec.start
        })
    }

    /// Declares a variable, as `[variables]` does, in place of `q`. Closures get all variables as one flat
    /// slice, in the order of their declarations.
    pub fn variable(self, name: impl Into<String>, variable: Variable) -> Self {
        self.update_spec(|spec| spec.add_declaration(Declaration::from_code(name.into(), false, variable.0)?))
    }

    /// Declares a random input of an event, as `[random]` does. Closures get the draws of all inputs as one
    /// flat slice, in the order of their declarations.
    pub fn random(self, name: impl Into<String>, input: RandomInput) -> Self {
        self.update_spec(|spec| spec.add_declaration(Declaration::from_code(name.into(), true, input.0)?))
    }

    /// Joins all random inputs by a Gaussian copula with this correlation `matrix`.
    pub fn correlation(self, matrix: impl Into<Data>) -> Self {
        let definition = Definition::from_code("correlation".to_owned(), matrix.into().0, false);
        self.set_field(definition, |spec| &mut spec.correlation)
    }

    /// Declares that the objective's reference vector holds the frequencies of a sample of `count` records,
    /// so that the solution has a sampling error.
    pub fn observations(self, count: usize) -> Self {
        self.set_field(toml_file::validate_observation_count(count as f64), |spec| {
            &mut spec.observation_count
        })
    }

    /// Defines a constant, as `[data]` does. It replaces any earlier constant called `name`.
    pub fn data(self, name: impl Into<String>, value: impl Into<Data>) -> Self {
        self.add_definition(name.into(), value.into().0, false)
    }

    /// Names a column of text, for `==`, `!=`, `levels`, `frequencies` and `totals`.
    pub fn labels(self, name: impl Into<String>, labels: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.add_definition(name.into(), Ok(Datum::from_labels(&Vec::from_iter(labels))), false)
    }

    /// Defines a vector with a value for each level of `column`, in the order of `levels(column)`.
    pub fn data_by<Level: Into<String>>(
        self,
        name: impl Into<String>,
        column: &str,
        values: impl IntoIterator<Item = (Level, f64)>,
    ) -> Self {
        let rows = values.into_iter().map(|(level, value)| ([level], value));
        self.data(name, Data::from_targets([column], rows, false))
    }

    /// Names the entries of `q` by the data column `column`, as the key `index` does.
    pub fn index(self, column: &str) -> Self {
        self.set_field(Definition::from_code("index".to_owned(), Data::from(column).0, false), |spec| {
            &mut spec.index
        })
    }

    /// Defines an expression or a predicate that may depend on `q`, as `[let]` does.
    pub fn define(self, name: impl Into<String>, expression: impl Into<String>) -> Self {
        self.add_definition(name.into(), Data::from(expression.into()).0, true)
    }

    /// Overrides the existing data entry `name`. `text` is an expression, or a value in problem file syntax,
    /// such as `{ file = "wave2.csv", column = "age" }`.
    pub fn set(self, name: &str, text: &str) -> Self {
        self.update_spec(|spec| {
            spec.find_data_index(name)?;
            let datum = data_entry::parse_entry_text(text, spec.inputs.first().map(|path| path.as_path()));
            spec.add_definition(Definition::from_code(name.to_owned(), datum, false)?)
        })
    }

    /// Adds a constraint given as an expression.
    pub fn subject_to(self, constraint: impl Into<String>) -> Self {
        self.add_constraint(parse_clause(constraint))
    }

    /// Adds a constraint given as a boolean callback (a membership oracle).
    pub fn subject_to_fn(self, is_feasible: impl Fn(&[f64]) -> bool + Send + Sync + 'static) -> Self {
        self.subject_to_batch(BatchFunction::from_point_fn(move |q| Ok(f64::from(is_feasible(q)))))
    }

    /// Adds a membership test: a point is in the set if every output of `membership_test` is above 0. Only
    /// the sign is used.
    pub fn subject_to_batch(self, membership_test: BatchFunction) -> Self {
        let oracle = validate_output_count(membership_test, MAX_OUTPUT_COUNT)
            .map(BatchFunction::into_membership_oracle);
        self.add_constraint(oracle.map(Clause::MembershipOracle))
    }

    /// Adds the constraint `constraint_function(q) >= 0`, which gives the solver more information than a
    /// boolean callback does. NaN violates it.
    pub fn subject_to_margin_fn(
        self,
        constraint_function: impl Fn(&[f64]) -> f64 + Send + Sync + 'static,
    ) -> Self {
        self.subject_to_margin_batch(BatchFunction::from_point_fn(move |q| Ok(constraint_function(q))))
    }

    /// Adds the constraint that every output of `constraint_function` is at least 0. NaN violates it.
    pub fn subject_to_margin_batch(self, constraint_function: BatchFunction) -> Self {
        self.add_constraint(
            validate_output_count(constraint_function, MAX_OUTPUT_COUNT).map(Clause::Function),
        )
    }

    /// Reads any data files, and validates the whole problem.
    pub fn build(self) -> Result<Output> {
        let mut spec = self.0?;
        spec.validate()?;
        if spec.domain.is_none() && spec.declarations.is_empty() {
            let error = DiagnosticKind::Missing.with_message("the problem does not give the domain of `q`");
            return Err(error.with_help("call `over`, as in `.over(Domain::Simplex)`"));
        }
        let (mut reader, mut inputs) = (DataFileReader::default(), std::mem::take(&mut spec.inputs));
        for definition in spec.list_definitions_mut() {
            if let Datum::File(file) = &definition.datum {
                if !inputs.contains(&file.path) {
                    inputs.push(file.path.clone());
                }
                definition.datum =
                    reader.read_datum(file).map_err(|error| definition.annotate_error(error))?;
            }
        }
        // Frees the cached text of the tables before compilation evaluates the data.
        drop(reader);
        spec.inputs = inputs;
        ProblemTemplate::new(spec)?.compile().map(Output::from)
    }
}
