//! The specification of a problem, from a file or from code: parsed, but not shape-checked.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use baresim_core::error::{DiagnosticKind, quote_text};
use baresim_core::{Error, Result};

use super::Domain;
use super::declaration::Declaration;
use super::definition::Definition;
use crate::expr::{BatchFunction, Expression, is_identifier};

/// The objective, or a constraint.
#[derive(Clone, Debug)]
pub(super) enum Clause {
    Expression(Expression),
    /// A real-valued callback. As a constraint, it is satisfied where its value is at least 0.
    Function(BatchFunction),
    /// A boolean callback that returns 1 for feasible and −1 for infeasible.
    MembershipOracle(BatchFunction),
}

impl Clause {
    pub(super) fn expression(&self) -> Option<&Expression> {
        if let Self::Expression(expression) = self { Some(expression) } else { None }
    }

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Expression(expression) => expression.source_span.text().trim(),
            Self::Function(_) => "<closure>",
            Self::MembershipOracle(_) => "<yes-or-no closure>",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct ProblemSpec {
    /// `None` for an event of random inputs.
    pub(super) objective: Option<Clause>,
    pub(super) is_maximum: bool,
    pub(super) domain: Option<Domain>,
    pub(super) constraints: Vec<Clause>,
    pub(super) definitions: Vec<Definition>,
    /// Maps each name to its index in `definitions`.
    index_by_name: HashMap<String, usize>,
    /// The entries of `[variables]` or of `[random]`. If there are none, the one variable is `q`.
    pub(super) declarations: Vec<Declaration>,
    declared_names: HashSet<String>,
    pub(super) correlation: Option<Definition>,
    /// The column that names the entries of the variables.
    pub(super) index: Option<Definition>,
    pub(super) size: Option<usize>,
    pub(super) start: Option<Definition>,
    pub(super) observation_count: Option<f64>,
    /// The problem file, if there is one, and then the data files that have been opened.
    pub(super) inputs: Vec<PathBuf>,
}

impl ProblemSpec {
    pub(super) fn new(objective: Option<Clause>, is_maximum: bool) -> Self {
        Self {
            objective,
            is_maximum,
            domain: None,
            constraints: Vec::new(),
            definitions: Vec::new(),
            index_by_name: HashMap::new(),
            declarations: Vec::new(),
            declared_names: HashSet::new(),
            correlation: None,
            index: None,
            size: None,
            start: None,
            observation_count: None,
            inputs: Vec::new(),
        }
    }

    /// The key of the objective: `minimize` or `maximize`.
    pub(super) fn objective_key(&self) -> &'static str {
        if self.is_maximum { "maximize" } else { "minimize" }
    }

    /// Adds `definition`, replacing any earlier one with the same name in the same table.
    pub(super) fn add_definition(&mut self, definition: Definition) -> Result<()> {
        let name = &definition.name;
        let message = match self.find_index(name) {
            _ if !is_identifier(name) => describe_invalid_name(name),
            Some(index) if self.definitions[index].is_let != definition.is_let => {
                format!("{} is defined in both `[data]` and `[let]`", quote_text(name))
            }
            Some(index) => {
                self.definitions[index] = definition;
                return Ok(());
            }
            None => {
                self.index_by_name.insert(name.clone(), self.definitions.len());
                self.definitions.push(definition);
                return Ok(());
            }
        };
        Err(definition.annotate_error(DiagnosticKind::Semantic.with_message(message)))
    }

    pub(super) fn add_declaration(&mut self, declaration: Declaration) -> Result<()> {
        let name = &declaration.name;
        let message = if !is_identifier(name) {
            describe_invalid_name(name)
        } else if self.declarations.first().is_some_and(|first| first.is_random != declaration.is_random) {
            "a problem has either `[variables]` or `[random]`, not both".to_owned()
        } else if !self.declared_names.insert(name.clone()) {
            format!("{} is declared twice", quote_text(name))
        } else {
            self.declarations.push(declaration);
            return Ok(());
        };
        Err(declaration.annotate_error(DiagnosticKind::Semantic.with_message(message)))
    }

    /// Whether `name` is a variable or a random input.
    pub(super) fn is_variable(&self, name: &str) -> bool {
        if self.declarations.is_empty() { name == "q" } else { self.declared_names.contains(name) }
    }

    pub(super) fn has_random_inputs(&self) -> bool {
        self.declarations.first().is_some_and(|declaration| declaration.is_random)
    }

    /// The constants that are not entries of `[data]`.
    pub(super) fn list_other_constants(&self) -> impl Iterator<Item = &Definition> {
        let fields = self.declarations.iter().flat_map(Declaration::list_numeric_fields);
        self.start.iter().chain(&self.correlation).chain(&self.index).chain(fields)
    }

    /// Every value that may name a data file.
    pub(super) fn list_definitions_mut(&mut self) -> impl Iterator<Item = &mut Definition> {
        let fields = self.declarations.iter_mut().flat_map(|declaration| &mut declaration.fields);
        let named_values = self.definitions.iter_mut().chain(&mut self.start).chain(&mut self.correlation);
        named_values.chain(fields.map(|(_, field)| field))
    }

    /// Checks that the keys and tables that were given belong together.
    pub(super) fn validate(&self) -> Result<()> {
        let build_error = |message: String| DiagnosticKind::Semantic.with_message(message);
        if let Some(definition) =
            self.definitions.iter().find(|definition| self.is_variable(&definition.name))
        {
            let message = format!("{} is a variable, and cannot be defined", quote_text(&definition.name));
            return Err(definition.annotate_error(build_error(message)));
        }
        if let Some(correlation) = &self.correlation {
            if !self.has_random_inputs() {
                return Err(correlation.annotate_error(build_error("`correlation` needs `[random]`".into())));
            }
            if let Some(field) = self.declarations.iter().find_map(|input| input.get("covariance")) {
                let error =
                    build_error("`correlation` covers all inputs, so none can have a `covariance`".into());
                return Err(field.annotate_error(
                    error.with_help("give `std`, and put the correlations in `correlation`"),
                ));
            }
        }
        let Some(first) = self.declarations.first() else {
            return match self.objective {
                Some(_) => Ok(()),
                None => Err(DiagnosticKind::Missing.with_message("an event needs at least one random input")),
            };
        };
        let keys = [
            ("over", self.domain.is_some()),
            ("size", self.size.is_some()),
            ("start", self.start.is_some()),
            (self.objective_key(), first.is_random && self.objective.is_some()),
        ];
        if let Some((key, _)) = keys.into_iter().find(|&(_, is_given)| is_given) {
            let help = match first.is_random {
                true => "with `[random]`, `subject_to` is the event, and each input has its own `shape`",
                false => "give `over`, `shape` and `start` for each variable",
            };
            return Err(
                build_error(format!("`{key}` cannot be used with {}", first.table_name())).with_help(help)
            );
        }
        match (first.is_random, self.objective.is_some(), self.constraints.is_empty()) {
            (true, _, true) => Err(DiagnosticKind::Missing
                .with_message("the event is missing: give it as `subject_to`, above `[random]`")),
            (false, false, _) => {
                Err(DiagnosticKind::Missing.with_message("`[variables]` needs `minimize` or `maximize`"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn find_index(&self, name: &str) -> Option<usize> {
        self.index_by_name.get(name).copied()
    }

    /// Returns the index of the `[data]` entry `name` for an override, or an error if it is in `[let]` or
    /// undefined.
    pub(super) fn find_data_index(&self, name: &str) -> Result<usize> {
        match self.find_index(name) {
            Some(index) if !self.definitions[index].is_let => Ok(index),
            Some(_) => {
                let message =
                    format!("{} is in `[let]`, and only `[data]` can be replaced", quote_text(name));
                Err(DiagnosticKind::Semantic.with_message(message))
            }
            None => {
                let data = self.definitions.iter().filter(|definition| !definition.is_let);
                Err(Error::from_unknown_name(
                    "entry of `[data]`",
                    name,
                    data.map(|datum| datum.name.as_str()),
                ))
            }
        }
    }
}

fn describe_invalid_name(name: &str) -> String {
    format!(
        "{} cannot be a name, which has letters, digits and `_`, starts with no digit, and is not `and`, `or` \
         or `not`",
        quote_text(name)
    )
}
