//! A validated problem: the objective, the domain and the constraints, as nodes of one expression graph.

mod annotations;
mod builder;
mod compile;
mod constraint;
mod data;
mod data_entry;
mod data_file;
mod data_lowering;
mod declaration;
mod definition;
mod dependency_order;
mod distribution;
mod divergence;
mod layout;
mod size_inference;
mod spec;
mod target;
#[cfg(test)]
mod tests;
mod toml_file;
mod toml_item;
mod variable_table;

use std::path::PathBuf;
use std::sync::Arc;

pub use annotations::{Annotations, MAX_REPORTED_ENTRY_COUNT, ReportedArray};
use baresim_core::{Error, Result};
pub use builder::ProblemBuilder;
use compile::ProblemTemplate;
pub use constraint::Constraint;
pub use data::Data;
pub use declaration::{RandomInput, Variable};
pub use divergence::{Divergence, DivergenceForm};
pub use target::{Sense, SideValues, TargetComparison};
pub use variable_table::{NamedVariable, VariableKind};

use crate::expr::{Binary, Evaluator, Graph, NodeId, ReferenceOverride};

/// The domain of the decision vector `q`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Domain {
    /// q ≥ 0 with sum 1.
    Simplex,
    /// q ≥ 0.
    Positives,
    /// Any real vector.
    Reals,
}

impl Domain {
    /// Each domain with its name in a problem file.
    const BY_NAME: [(&str, Self); 3] =
        [("simplex", Self::Simplex), ("positives", Self::Positives), ("reals", Self::Reals)];

    fn name(self) -> &'static str {
        Self::BY_NAME[self as usize].0
    }
}

impl std::str::FromStr for Domain {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let domain =
            Self::BY_NAME.into_iter().find_map(|(known_name, domain)| (known_name == name).then_some(domain));
        domain.ok_or_else(|| Error::from_unknown_name("domain", name, Self::BY_NAME.map(|(name, _)| name)))
    }
}

/// A validated optimisation problem: an objective to minimise or maximise over a feasible set.
#[derive(Clone, Debug)]
pub struct Problem {
    pub graph: Graph,
    /// The node of the flat decision vector: `q`, or all of `variable_table` in order.
    pub variables: NodeId,
    pub variable_table: Vec<NamedVariable>,
    /// `Some` for an event of random inputs: the node of their normal scores, after the copula. The flat vector
    /// then holds independent standard normals u, and the objective is their rate function |u|²/2.
    pub normal_scores: Option<NodeId>,
    /// A domain that contains the flat vector.
    pub domain: Domain,
    /// The objective as written in the source, not negated for maximisation.
    pub objective: NodeId,
    pub is_maximum: bool,
    pub constraints: Vec<Constraint>,
    /// The name and node of each scalar of `[let]`.
    pub reported_scalars: Vec<(String, NodeId)>,
    pub annotations: Arc<Annotations>,
    pub start: Option<Vec<f64>>,
    pub observation_count: Option<f64>,
    /// `Some` if the objective is a positive multiple of a named divergence.
    pub divergence: Option<Divergence>,
    /// The same, if the divergence is of one variable among several.
    partial_divergence: Option<Divergence>,
    reference: Option<Arc<Vec<f64>>>,
    template: ProblemTemplate,
}

impl Problem {
    /// The dimension K of `q`.
    pub fn size(&self) -> usize {
        self.graph.len(self.variables)
    }

    /// The domain of `q`.
    pub fn domain(&self) -> Domain {
        self.domain
    }

    /// Whether this is an event of random inputs, which has a probability and no optimum.
    pub fn has_random_inputs(&self) -> bool {
        self.normal_scores.is_some()
    }

    /// Whether the variables are declared by name, in place of the lone vector `q`.
    pub fn has_declared_variables(&self) -> bool {
        !self.template.spec.declarations.is_empty()
    }

    /// Whether the objective is maximised.
    pub fn is_maximum(&self) -> bool {
        self.is_maximum
    }

    /// The source text of the objective, or a placeholder for a closure.
    pub fn objective_text(&self) -> &str {
        self.template.spec.objective.as_ref().map_or("", spec::Clause::text)
    }

    /// The paths of the problem file and of the data files that it references.
    pub fn inputs(&self) -> &[PathBuf] {
        &self.template.spec.inputs
    }

    /// The reference vector, of length K, of the divergence in the objective, or else of the first divergence
    /// in the constraints.
    pub fn reference(&self) -> Option<&[f64]> {
        self.reference.as_deref().map(Vec::as_slice)
    }

    /// The same problem with one scalar of its data replaced. Nothing is parsed or read again.
    pub fn with(&self, name: &str, value: f64) -> Result<Self> {
        self.template.with_override(name, value)?.compile()
    }

    /// The nodes that the objective and the constraints depend on, in topological order.
    pub fn find_used_nodes(&self) -> Vec<NodeId> {
        let predicates = self.constraints.iter().map(|constraint| constraint.predicate);
        self.graph.find_reachable_nodes(&Vec::from_iter(predicates.chain([self.objective])))
    }

    /// The same problem with the entry `name` of its data replaced by any `value`. No file is read again.
    pub fn with_data(&self, name: &str, value: impl Into<Data>) -> Result<Self> {
        self.template.with_datum(name, value.into().0)?.compile()
    }

    /// The same objective and feasible set, as a maximization or as a minimization.
    pub fn with_sense(&self, is_maximum: bool) -> Self {
        let mut problem = Self { is_maximum, ..self.clone() };
        problem.template.is_maximum = is_maximum;
        problem
    }

    /// The divergence of which the objective is a positive multiple, of all variables or of one of them.
    pub fn find_divergence(&self) -> Option<&Divergence> {
        self.divergence.as_ref().or(self.partial_divergence.as_ref())
    }

    /// The same problem with another `reference` in [`find_divergence`](Self::find_divergence) alone. Other
    /// uses of the same data keep their values.
    pub fn with_reference(&self, reference: Vec<f64>) -> Result<Self> {
        let divergence =
            self.find_divergence().filter(|divergence| divergence.indices.len() == reference.len());
        let divergence = divergence.ok_or_else(|| {
            Error::Input(format!("the objective is not a divergence of {} entries", reference.len()))
        })?;
        let mut template = self.template.clone();
        template.reference_override = Some(ReferenceOverride {
            instruction_index: divergence.instruction_index,
            values: Arc::new(reference),
        });
        template.compile()
    }

    /// The same problem with only the constraints for which `is_selected` is true.
    pub fn select_constraints(&self, is_selected: &[bool]) -> Self {
        let selected = self.constraints.iter().zip(is_selected).filter(|(_, is_selected)| **is_selected);
        Self { constraints: selected.map(|(constraint, _)| constraint.clone()).collect(), ..self.clone() }
    }

    /// A problem over the same variables that minimizes `objective` subject to `constraints`. `graph` must
    /// extend this problem's graph.
    pub fn derive(&self, graph: Graph, objective: NodeId, constraints: Vec<Constraint>) -> Self {
        let divergence = self.divergence.clone().filter(|_| objective == self.objective);
        Self { graph, objective, constraints, divergence, is_maximum: false, ..self.clone() }
    }

    /// Builds the objective that the solvers minimize, in `graph`, which must extend this problem's graph.
    pub fn build_minimized_objective(&self, graph: &mut Graph) -> NodeId {
        if !self.is_maximum {
            return self.objective;
        }
        let sign = graph.add_scalar(-1.0);
        graph.add_binary(Binary::Multiply, sign, self.objective)
    }

    /// Converts a value, a bound or a derivative of the minimized objective to the objective as written.
    pub fn restore_sense(&self, minimized_value: f64) -> f64 {
        if self.is_maximum { 0.0 - minimized_value } else { minimized_value }
    }

    /// Evaluates the objective, with its original sign, at a point `q` of the domain.
    pub fn objective_at(&self, q: &[f64]) -> Result<f64> {
        Ok(self.evaluate_scalars(&self.graph, &[self.objective], q)?[0])
    }

    /// Evaluates the slack of each constraint at a point `q` of the domain: the minimum over its entries, in
    /// the constraint's units. It is negative where the constraint is violated, and −∞ where it is undefined.
    pub fn conditions_at(&self, q: &[f64]) -> Result<Vec<f64>> {
        let mut graph = self.graph.clone();
        let slacks =
            Vec::from_iter(self.constraints.iter().map(|constraint| constraint.build_slack(&mut graph)));
        self.evaluate_scalars(&graph, &slacks, q)
    }

    fn evaluate_scalars(&self, graph: &Graph, nodes: &[NodeId], q: &[f64]) -> Result<Vec<f64>> {
        if q.len() != self.size() {
            return Err(Error::Input(format!(
                "the point has {} entries, but q has {}",
                q.len(),
                self.size()
            )));
        }
        let mut evaluator = Evaluator::<1>::new(graph, nodes);
        baresim_core::error::catch_function_error(|| {
            evaluator.evaluate_points(q);
            Ok(nodes.iter().map(|&node| evaluator.values(node)[0]).collect())
        })
    }
}
