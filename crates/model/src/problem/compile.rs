//! Compiles a `ProblemSpec` into a `Problem`.
//!
//! All expressions are lowered to a lazy graph, and thereby validated, before the data are evaluated and the
//! expression graph is built.

use std::collections::HashMap;
use std::sync::Arc;

use baresim_core::error::{DiagnosticKind, quote_text};
use baresim_core::{Error, Result};

use super::annotations::{Annotations, apply_index};
use super::constraint::close_constraints;
use super::data::{Datum, reject_nan};
use super::definition::Definition;
use super::dependency_order::DependencyOrder;
use super::distribution::correlate_scores;
use super::layout::Layout;
use super::spec::{Clause, ProblemSpec};
use super::variable_table::{NamedVariable, VariableKind};
use super::{Constraint, Domain, Problem, divergence, size_inference};
use crate::expr::{Expression, Lowering, MAX_ENTRY_COUNT, ReferenceOverride, Scope, Shape, Value, ValueKind};

/// The inputs needed to recompile a problem without parsing or file I/O.
#[derive(Clone, Debug)]
pub(super) struct ProblemTemplate {
    pub(super) spec: Arc<ProblemSpec>,
    order: Arc<DependencyOrder>,
    /// Scalar overrides, as pairs of a definition index and a value.
    overrides: Vec<(usize, f64)>,
    /// Whether each definition was a scalar in the last compilation.
    is_scalar: Vec<bool>,
    /// The length of `q` in the last compilation, which lets the next one skip size inference.
    last_size: Option<usize>,
    pub(super) is_maximum: bool,
    pub(super) reference_override: Option<ReferenceOverride>,
}

impl ProblemTemplate {
    pub(super) fn new(spec: ProblemSpec) -> Result<Self> {
        let order = Arc::new(DependencyOrder::from_spec(&spec)?);
        Ok(Self {
            is_maximum: spec.is_maximum,
            spec: Arc::new(spec),
            order,
            overrides: Vec::new(),
            is_scalar: Vec::new(),
            last_size: None,
            reference_override: None,
        })
    }

    pub(super) fn with_datum(&self, name: &str, datum: Result<Datum>) -> Result<Self> {
        let (index, mut template) = (self.spec.find_data_index(name)?, self.clone());
        Arc::make_mut(&mut template.spec).add_definition(Definition::from_code(
            name.to_owned(),
            datum,
            false,
        )?)?;
        template.order = Arc::new(DependencyOrder::from_spec(&template.spec)?);
        template.overrides.retain(|&(overridden_index, _)| overridden_index != index);
        template.last_size = None;
        Ok(template)
    }

    pub(super) fn with_override(&self, name: &str, value: f64) -> Result<Self> {
        let index = self.spec.find_data_index(name)?;
        let add_context = |error| self.spec.definitions[index].annotate_error(error);
        if !self.is_scalar[index] {
            let message = format!("{} is not a scalar, so one number cannot replace it", quote_text(name));
            return Err(add_context(DiagnosticKind::Shape.with_message(message)));
        }
        reject_nan(&[value], Shape::Scalar).map_err(add_context)?;
        let mut template = self.clone();
        template.overrides.retain(|&(overridden_index, _)| overridden_index != index);
        template.overrides.push((index, value));
        Ok(template)
    }

    pub(super) fn compile(&self) -> Result<Problem> {
        let values = vec![None; self.spec.definitions.len()];
        let scope = DefinitionScope { spec: &self.spec, values, variables: HashMap::new() };
        let mut compiler = Compiler { template: self, lowering: Lowering::default(), scope, layout: None };
        compiler.lower_data()?;
        compiler.lowering.reference_override = self.reference_override.clone();
        if !self.spec.declarations.is_empty() {
            let lower_field =
                |lowering: &mut Lowering, field: &Definition| field.lower(lowering, &compiler.scope);
            let layout = Layout::new(&self.spec.declarations, &mut compiler.lowering, &lower_field)?;
            let (size, start) = (layout.size, layout.build_start());
            compiler.layout = Some(layout);
            let clauses = compiler.lower_clauses(Some(size))?;
            compiler.check_data()?;
            return compiler.build_problem(&clauses, start);
        }
        let start = self.spec.start.as_ref();
        let start =
            start.map(|start| Ok::<_, Error>((start, compiler.lower_definition(start)?))).transpose()?;
        let clauses = match self.spec.size {
            Some(size) => compiler.lower_clauses(Some(size))?,
            None if let Some(Ok(clauses)) = self.last_size.map(|size| compiler.lower_clauses(Some(size))) => {
                clauses
            }
            None => size_inference::infer_size(
                &mut compiler,
                start.as_ref().map(|(_, value)| value.shape.entry_count()),
            )?,
        };
        compiler.check_data()?;
        let start = start.map(|(start, value)| {
            compiler
                .evaluate_start_point(&value, clauses.variables.shape)
                .map_err(|error| start.annotate_error(error))
        });
        let start = start.transpose()?;
        compiler.build_problem(&clauses, start)
    }
}

/// The symbol table: the values of the names lowered so far.
struct DefinitionScope<'a> {
    spec: &'a ProblemSpec,
    values: Vec<Option<Value>>,
    variables: HashMap<&'a str, Value>,
}

impl Scope for DefinitionScope<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.variables.get(name).or_else(|| self.values[self.spec.find_index(name)?].as_ref())
    }

    fn names(&self) -> Vec<&str> {
        let defined_names = self.spec.definitions.iter().map(|definition| definition.name.as_str());
        defined_names.chain(self.variables.keys().copied()).collect()
    }
}

/// The objective and the constraints, lowered for one dimension of `q`.
pub(super) struct LoweredClauses {
    variables: Value,
    objective: Value,
    constraints: Vec<Value>,
    /// The constraints that the declarations imply, each with its text.
    implied_constraints: Vec<(String, Value)>,
    /// The normal scores of the random inputs, if a copula correlates them.
    correlated_scores: Option<Value>,
}

pub(super) struct Compiler<'a> {
    template: &'a ProblemTemplate,
    pub(super) lowering: Lowering,
    scope: DefinitionScope<'a>,
    /// `None` if the one variable is `q`.
    layout: Option<Layout<'a>>,
}

impl Compiler<'_> {
    fn lower_definition(&mut self, definition: &Definition) -> Result<Value> {
        definition.lower(&mut self.lowering, &self.scope)
    }

    fn find_domain(&self) -> Domain {
        self.layout.as_ref().map(Layout::find_domain).or(self.template.spec.domain).unwrap_or(Domain::Reals)
    }

    fn lower_data(&mut self) -> Result<()> {
        let (template, mut entry_count) = (self.template, 0);
        for &index in &template.order.data_indices {
            let definition = &template.spec.definitions[index];
            let value =
                match template.overrides.iter().find(|&&(overridden_index, _)| overridden_index == index) {
                    Some(&(_, number)) => self.lowering.add_constant(vec![number], Shape::Scalar),
                    None => self.lower_definition(definition)?.into_data(),
                };
            entry_count += value.count_sparse_entries().unwrap_or(value.shape.entry_count());
            if entry_count > MAX_ENTRY_COUNT {
                let message = format!(
                    "the data contain {entry_count} entries, which exceeds the limit of 1,000,000,000"
                );
                return Err(definition.annotate_error(DiagnosticKind::Limit.with_message(message)));
            }
            self.scope.values[index] = Some(value);
        }
        Ok(())
    }

    /// Evaluates the data that the problem references, and returns an error for the first that contains NaN.
    fn check_data(&mut self) -> Result<()> {
        for &index in &self.template.order.data_indices[..self.template.order.used_data_count] {
            let definition = &self.template.spec.definitions[index];
            if let (Some(_), Some(value)) = (definition.datum.expression(), &self.scope.values[index])
                && value.count_sparse_entries().is_none()
            {
                let entries = self.lowering.lazy_graph.evaluate_constant(value.lazy_node)?;
                reject_nan(&entries, value.shape).map_err(|error| definition.annotate_error(error))?;
            }
        }
        Ok(())
    }

    /// Lowers every expression that may depend on `q`. `size` is the dimension of `q`, or `None` before it is
    /// inferred.
    pub(super) fn lower_clauses(&mut self, size: Option<usize>) -> Result<LoweredClauses> {
        let ProblemTemplate { spec, order, .. } = self.template;
        let variables = self.lowering.reset_variable(size, self.find_domain() == Domain::Simplex);
        let correlated_scores = spec.correlation.as_ref().map(|definition| {
            let matrix = self.lower_definition(definition)?;
            correlate_scores(&mut self.lowering, &variables, definition, &matrix)
        });
        let correlated_scores = correlated_scores.transpose()?;
        let index = spec.index.as_ref().map(|definition| {
            let column = self.lower_definition(definition)?;
            self.lowering.lower_index_column(&column).map_err(|error| definition.annotate_error(error))
        });
        let index = index.transpose()?;
        let (mut closure_argument, mut implied_constraints) = (variables.clone(), Vec::new());
        if let Some(layout) = &self.layout {
            let values =
                layout.lower_values(&mut self.lowering, correlated_scores.as_ref().unwrap_or(&variables))?;
            implied_constraints = layout.lower_constraints(&mut self.lowering, &values)?;
            if spec.has_random_inputs() {
                closure_argument = self.lowering.concatenate(&values);
            }
            let names = spec.declarations.iter().map(|declaration| declaration.name.as_str());
            self.scope
                .variables
                .extend(names.zip(values.into_iter().map(|value| apply_index(value, index.as_ref()))));
        } else {
            self.scope.variables.insert("q", apply_index(variables.clone(), index.as_ref()));
        }
        for &index in &order.let_indices {
            self.scope.values[index] = Some(self.lower_definition(&spec.definitions[index])?);
        }
        let objective = match &spec.objective {
            None => self.lowering.call_function("_normal_rate", std::slice::from_ref(&variables))?,
            Some(Clause::Expression(expression)) => {
                self.lower_and_check(expression, spec.objective_key(), check_objective)?
            }
            Some(Clause::Function(closure) | Clause::MembershipOracle(closure)) => {
                self.lowering.lower_closure(closure, &variables)
            }
        };
        let lower_constraint = |clause: &Clause| match clause {
            Clause::Expression(expression) => {
                self.lower_and_check(expression, "subject_to", check_constraint)
            }
            Clause::Function(closure) | Clause::MembershipOracle(closure) => {
                self.lowering.lower_closure_constraint(closure, &closure_argument)
            }
        };
        let constraints = spec.constraints.iter().map(lower_constraint).collect::<Result<_>>()?;
        Ok(LoweredClauses { variables, objective, constraints, implied_constraints, correlated_scores })
    }

    fn lower_and_check(
        &mut self,
        expression: &Expression,
        key: &str,
        check: fn(&Value) -> Result<()>,
    ) -> Result<Value> {
        let value =
            self.lowering.lower_expression(expression, &self.scope).and_then(|value| match value.kind {
                ValueKind::UnknownShape => Ok(value),
                _ => check(&value).map(|()| value),
            });
        value.map_err(|error| error.with_entry(key).with_span(&expression.source_span))
    }

    /// Attaches the objective's span to an `error` that concerns the whole problem.
    pub(super) fn with_objective_span(&self, error: Error) -> Error {
        let objective = self.template.spec.objective.as_ref().and_then(Clause::expression);
        objective.into_iter().fold(error, |error, expression| error.with_span(&expression.source_span))
    }

    fn evaluate_start_point(&mut self, value: &Value, shape: Shape) -> Result<Vec<f64>> {
        if value.require_numeric()?.shape != shape
            && (value.shape.entry_count(), shape.entry_count()) != (1, 1)
        {
            return Err(DiagnosticKind::Shape
                .with_message(format!("the start is {}, but `q` is {shape}", value.shape)));
        }
        let point = self.lowering.lazy_graph.evaluate_constant(value.lazy_node)?;
        match point.iter().position(|entry| !entry.is_finite()) {
            Some(index) => {
                Err(DiagnosticKind::Value.with_message(format!("entry {index} is {}", point[index])))
            }
            None => Ok(point.to_vec()),
        }
    }

    fn build_problem(self, clauses: &LoweredClauses, start: Option<Vec<f64>>) -> Result<Problem> {
        let domain = self.find_domain();
        let Self { template, mut lowering, scope, layout } = self;
        let spec = &template.spec;
        let variables = lowering.lazy_graph.build_node(clauses.variables.lazy_node)?;
        let objective = lowering.lazy_graph.build_node(clauses.objective.lazy_node)?;
        let (size, any_divergence) = (
            lowering.lazy_graph.graph.len(variables),
            divergence::detect_divergence(&mut lowering, objective)?,
        );
        let (divergence, partial_divergence) = match any_divergence {
            Some(divergence) if divergence.indices.len() < size => (None, Some(divergence)),
            divergence => (divergence, None),
        };
        let mut constraints = Vec::with_capacity(clauses.constraints.len());
        let written_constraints = spec.constraints.iter().zip(&clauses.constraints);
        let implied_constraints =
            clauses.implied_constraints.iter().map(|(text, value)| (text.as_str(), None, value));
        for (text, clause, value) in written_constraints
            .map(|(clause, value)| (clause.text(), Some(clause), value))
            .chain(implied_constraints)
        {
            let ValueKind::Predicate(variants) = value.kind else {
                unreachable!("`check_constraint` accepts only predicates")
            };
            let lazy_graph = &mut lowering.lazy_graph;
            let is_empty = value.shape.entry_count() == 0;
            let right_side = variants
                .right_side
                .filter(|_| clause.is_none_or(|clause| clause.expression().is_some()) && !is_empty);
            let exact_predicate = if is_empty {
                lazy_graph.graph.add_scalar(1.0)
            } else {
                lazy_graph.build_node(variants.tolerant)?
            };
            constraints.push(Constraint {
                text: text.to_owned(),
                predicate: exact_predicate,
                exact_predicate,
                right_side: right_side.map(|lazy_node| lazy_graph.build_node(lazy_node)).transpose()?,
                fixed_slack: variants
                    .constant_slack
                    .map(|lazy_node| lazy_graph.evaluate_constant(lazy_node))
                    .transpose()?
                    .map(|slack| slack[0]),
                is_membership_oracle: matches!(clause, Some(Clause::MembershipOracle(_))),
                is_implied: clause.is_none(),
                labels: Some(value.to_labeled_shape()),
            });
        }
        close_constraints(&mut lowering.lazy_graph.graph, &mut constraints, variables, domain);
        let reference = match &divergence {
            Some(divergence) => Some(divergence.reference.clone()),
            None => divergence::find_first_reference(&mut lowering, size)?,
        };
        let scalars = scope.values.iter().map(|value| {
            value.as_ref().filter(|value| value.shape == Shape::Scalar && value.require_numeric().is_ok())
        });
        let mut reported_scalars = Vec::new();
        for (definition, value) in spec.definitions.iter().zip(scalars.clone()) {
            if let Some(value) = value.filter(|_| definition.is_let) {
                reported_scalars
                    .push((definition.name.clone(), lowering.lazy_graph.build_node(value.lazy_node)?));
            }
        }
        let variable_table = match &layout {
            Some(layout) => layout.build_table(&mut lowering, &scope.variables)?,
            None => {
                let (name, shape, kind) = ("q".to_owned(), clauses.variables.shape, VariableKind::Real);
                vec![NamedVariable { name, offset: 0, shape, domain, kind, node: variables }]
            }
        };
        let named_variables =
            Vec::from_iter(variable_table.iter().map(|variable| &scope.variables[variable.name.as_str()]));
        let definitions = spec
            .definitions
            .iter()
            .zip(&scope.values)
            .filter_map(|(definition, value)| Some((definition, value.as_ref()?)));
        let annotations =
            Annotations::new(&mut lowering, spec.index.as_ref(), &named_variables, definitions)?;
        let normal_scores = clauses.correlated_scores.as_ref().unwrap_or(&clauses.variables);
        let normal_scores =
            spec.has_random_inputs().then(|| lowering.lazy_graph.build_node(normal_scores.lazy_node));
        let normal_scores = normal_scores.transpose()?;
        lowering.lazy_graph.check_evaluation_memory()?;
        Ok(Problem {
            graph: lowering.lazy_graph.graph,
            variables,
            variable_table,
            normal_scores,
            domain,
            objective,
            is_maximum: template.is_maximum,
            constraints,
            reported_scalars,
            annotations: Arc::new(annotations),
            start,
            observation_count: spec.observation_count,
            divergence,
            partial_divergence,
            reference,
            template: ProblemTemplate {
                is_scalar: scalars.map(|value| value.is_some()).collect(),
                last_size: Some(size),
                ..template.clone()
            },
        })
    }
}

fn check_objective(value: &Value) -> Result<()> {
    if let ValueKind::Predicate(_) = value.require_numeric()?.kind {
        let error = DiagnosticKind::Semantic.with_message("the objective is a condition, not a number");
        return Err(error.with_help("conditions go in `subject_to`; `count(...)` is the number that hold"));
    }
    if value.shape.entry_count() != 1 {
        let error =
            DiagnosticKind::Shape.with_message(format!("the objective is {}, not a scalar", value.shape));
        return Err(error.with_help("reduce it to one number, as `sum(...)` or `max(...)` does"));
    }
    Ok(())
}

fn check_constraint(value: &Value) -> Result<()> {
    match value.require_numeric()?.kind {
        ValueKind::Predicate(variants) if variants.is_ambiguous => {
            let message = "`or` or `not` between vectors can be read in two ways";
            Err(DiagnosticKind::Semantic.with_message(message).with_help(
                "write `all(a or b)` if each entry may choose, or `all(a) or all(b)`; `any(...)` asks for one entry",
            ))
        }
        ValueKind::Predicate(_) => Ok(()),
        _ => {
            let error =
                DiagnosticKind::Semantic.with_message(format!("this is {}, not a condition", value.shape));
            Err(error.with_help("compare it with something, by `<=`, `>=` or `==`"))
        }
    }
}
