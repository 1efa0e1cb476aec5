//! Topological sort of the definitions for lowering. Rejects dependency cycles and chains that exceed the
//! depth limit.

use baresim_core::Result;
use baresim_core::error::{DiagnosticKind, quote_text};

use super::definition::Definition;
use super::spec::{Clause, ProblemSpec};
use crate::expr::{Expression, MAX_NESTING_DEPTH};

/// Indices of definitions in topological order: each follows its dependencies.
#[derive(Debug)]
pub(super) struct DependencyOrder {
    pub(super) data_indices: Vec<usize>,
    /// The length of the prefix of `data_indices` that the problem references.
    pub(super) used_data_count: usize,
    pub(super) let_indices: Vec<usize>,
}

impl DependencyOrder {
    pub(super) fn from_spec(spec: &ProblemSpec) -> Result<Self> {
        let definitions = &spec.definitions;
        let order = Self { data_indices: Vec::new(), used_data_count: 0, let_indices: Vec::new() };
        let mut traversal =
            DepthFirstSearch { spec, heights: vec![0; definitions.len()], stack: Vec::new(), order };
        let clauses = spec.constraints.iter().chain(&spec.objective);
        for expression in clauses.filter_map(Clause::expression) {
            traversal.visit_names(expression, true)?;
        }
        for constant in spec.list_other_constants() {
            traversal.visit_dependencies(constant)?;
        }
        if let Some(misplaced_index) =
            spec.find_index("subject_to").filter(|&index| traversal.heights[index] == 0)
        {
            let error = DiagnosticKind::Semantic
                .with_message("`subject_to` stands in a table, so it would be ignored");
            return Err(definitions[misplaced_index]
                .annotate_error(error.with_help("move it above `[data]` and `[let]`")));
        }
        for index in (0..definitions.len()).filter(|&index| definitions[index].is_let) {
            traversal.visit_definition(index)?;
        }
        traversal.order.used_data_count = traversal.order.data_indices.len();
        for index in 0..definitions.len() {
            traversal.visit_definition(index)?;
        }
        Ok(traversal.order)
    }
}

/// The state of the depth-first search. The limit on chain length bounds its recursion depth.
struct DepthFirstSearch<'a> {
    spec: &'a ProblemSpec,
    /// The length of the longest dependency chain that ends in each definition, or 0 if not yet computed.
    heights: Vec<usize>,
    stack: Vec<usize>,
    order: DependencyOrder,
}

impl DepthFirstSearch<'_> {
    /// Visits the definition at `index` and returns its height.
    fn visit_definition(&mut self, index: usize) -> Result<usize> {
        let definitions = &self.spec.definitions;
        let definition = &definitions[index];
        if self.heights[index] == 0 && self.stack.len() < MAX_NESTING_DEPTH {
            if let Some(cycle_start) = self.stack.iter().position(|&ancestor| ancestor == index) {
                let cycle = self.stack[cycle_start..].iter().chain([&index]);
                let cycle = Vec::from_iter(cycle.map(|&member| quote_text(&definitions[member].name)));
                let message = format!("the definitions form a cycle: {}", cycle.join(" uses "));
                return Err(definition.annotate_error(DiagnosticKind::Semantic.with_message(message)));
            }
            self.stack.push(index);
            self.heights[index] = 1 + self.visit_dependencies(definition)?;
            self.stack.pop();
            if definition.is_let { &mut self.order.let_indices } else { &mut self.order.data_indices }
                .push(index);
        }
        if self.stack.len() + self.heights[index].max(1) > MAX_NESTING_DEPTH {
            let message = format!("a chain of definitions is longer than the limit of {MAX_NESTING_DEPTH}");
            return Err(definitions[*self.stack.first().unwrap_or(&index)]
                .annotate_error(DiagnosticKind::Limit.with_message(message)));
        }
        Ok(self.heights[index])
    }

    fn visit_dependencies(&mut self, definition: &Definition) -> Result<usize> {
        let visit =
            |height: usize, expression| Ok(height.max(self.visit_names(expression, definition.is_let)?));
        definition
            .datum
            .list_expressions()
            .iter()
            .try_fold(0, visit)
            .map_err(|error| definition.annotate_error(error))
    }

    /// Visits the definitions that `expression` references and returns their maximum height.
    fn visit_names(&mut self, expression: &Expression, allows_variables: bool) -> Result<usize> {
        let mut height = 0;
        for (name, span) in expression.list_name_references() {
            let index = self.spec.find_index(name);
            let is_let = index.is_some_and(|index| self.spec.definitions[index].is_let);
            if !allows_variables && (is_let || self.spec.is_variable(name)) {
                let reason = if is_let { "is in `[let]`" } else { "is a variable" };
                let message = format!("a constant can use only `[data]`, and {} {reason}", quote_text(name));
                let error = DiagnosticKind::Semantic
                    .with_message(message)
                    .with_span(&expression.source_span.slice(span));
                return Err(error
                    .with_help("what depends on a variable belongs in `[let]`, and constants in `[data]`"));
            }
            if let Some(index) = index {
                height = height.max(self.visit_definition(index)?);
            }
        }
        Ok(height)
    }
}
