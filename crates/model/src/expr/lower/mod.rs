//! Lowers a parsed expression to lazy graph nodes, checking shapes and inlining calls.

mod annotation;
mod arithmetic;
mod call;
mod centering;
mod draws;
mod factorization;
mod index;
mod labels;
mod logic;
mod primitive;
mod reduction;
mod sparse;
mod targets;
mod transform;
mod value;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use baresim_core::error::{DiagnosticKind, SourceSpan};
use baresim_core::{Error, Result};
pub(crate) use draws::{DrawInputs, QuantileKind};
pub(crate) use labels::MISSING_LEVEL;
pub use labels::sort_levels;
pub(crate) use targets::TargetRow;
pub(crate) use value::{Value, ValueKind};

use super::distribution_family::find_family;
use super::lazy_graph::{LazyGraph, LazyNodeId};
use super::prelude::{self, Function};
use super::shape::Shape;
use super::syntax::{Expression, Instruction, Opcode, Operator, Span};

/// The name bindings visible to an expression.
pub trait Scope {
    fn get(&self, name: &str) -> Option<&Value>;

    /// All bound names, for spelling suggestions.
    fn names(&self) -> Vec<&str>;
}

impl Scope for &[(&str, Value)] {
    fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find(|(bound_name, _)| *bound_name == name).map(|(_, value)| value)
    }

    fn names(&self) -> Vec<&str> {
        self.iter().map(|&(name, _)| name).collect()
    }
}

/// A divergence call that has a variable itself as one of its first two arguments.
#[derive(Clone)]
pub struct DivergenceCall {
    pub(crate) name: &'static str,
    /// The value of `lowered_instruction_count` at the call.
    pub(crate) instruction_index: usize,
    /// The entries of the flat vector that the variable has.
    pub(crate) indices: Range<usize>,
    /// Whether the variable is the first argument.
    pub(crate) is_forward: bool,
    pub(crate) other_argument: Value,
    /// The arguments after the first two.
    pub(crate) extra_arguments: Vec<Value>,
    pub(crate) result: LazyNodeId,
}

/// Replaces the constant argument of the divergence call with this `instruction_index`.
#[derive(Clone, Debug)]
pub(crate) struct ReferenceOverride {
    pub(crate) instruction_index: usize,
    pub(crate) values: Arc<Vec<f64>>,
}

/// The lowering state shared by all expressions of a problem.
#[derive(Default)]
pub struct Lowering {
    pub(crate) lazy_graph: LazyGraph,
    pub(crate) divergence_calls: Vec<DivergenceCall>,
    /// The lengths of constants combined with `q` while its shape is unknown: the candidates for K.
    pub(crate) candidate_lengths: BTreeMap<usize, SourceSpan>,
    /// The number of user instructions lowered since the last `reset_variable`.
    pub(crate) lowered_instruction_count: usize,
    pub(crate) reference_override: Option<ReferenceOverride>,
    /// The node of each variable, with its entries in the flat vector.
    pub(crate) variable_parts: Vec<(LazyNodeId, Range<usize>)>,
    /// Empty unless a formula is being lowered.
    pub(crate) draw_inputs: DrawInputs,
    variable: Option<LazyNodeId>,
    /// The variables whose entries sum to 1 at every feasible point.
    unit_sum_nodes: Vec<LazyNodeId>,
}

/// The operands of an instruction, with their spans.
#[derive(Clone, Copy)]
struct Operands<'a> {
    values: &'a [Value],
    spans: &'a [Span],
    /// `None` inside the prelude, where an error is attributed to the user's call.
    source_span: Option<&'a SourceSpan>,
}

impl Operands<'_> {
    /// Returns a function that attaches the span of the operands `first..=last` to an error.
    fn attach_span(self, first: usize, last: usize) -> impl Fn(Error) -> Error {
        move |error| match self.source_span {
            Some(source_span) => {
                error.with_span(&source_span.slice(self.spans[first].start..self.spans[last].end))
            }
            None => error,
        }
    }
}

impl Lowering {
    /// Restarts lowering with a `q` of length `len`, or of unknown shape if `len` is `None`. Values lowered
    /// before the first call remain valid.
    pub(crate) fn reset_variable(&mut self, len: Option<usize>, sums_to_one: bool) -> Value {
        if let Some(previous_variable) = self.variable {
            self.lazy_graph.truncate(previous_variable);
        }
        let lazy_node = self.lazy_graph.add_variable(len.unwrap_or(0));
        (self.variable, self.lowered_instruction_count) = (Some(lazy_node), 0);
        self.unit_sum_nodes = Vec::from_iter(sums_to_one.then_some(lazy_node));
        self.variable_parts = vec![(lazy_node, 0..len.unwrap_or(0))];
        self.divergence_calls.clear();
        match len {
            Some(len) => Value::new_numeric(lazy_node, Shape::Vector(len)),
            None => Value { kind: ValueKind::UnknownShape, ..Value::new_numeric(lazy_node, Shape::Scalar) },
        }
    }

    /// Folds every later `sum(variable)` to 1.
    pub(crate) fn declare_unit_sum(&mut self, variable: &Value) {
        self.unit_sum_nodes.push(variable.lazy_node);
    }

    pub(crate) fn lower_expression(&mut self, expression: &Expression, scope: &dyn Scope) -> Result<Value> {
        self.lower_program(expression, scope, Some(&expression.source_span))
    }

    fn lower_program(
        &mut self,
        expression: &Expression,
        scope: &dyn Scope,
        source_span: Option<&SourceSpan>,
    ) -> Result<Value> {
        let (mut values, mut spans) = (Vec::new(), Vec::new());
        for instruction in &expression.program {
            let first_operand = values.len() - instruction.opcode.operand_count();
            let operands =
                Operands { values: &values[first_operand..], spans: &spans[first_operand..], source_span };
            let value = self.lower_instruction(expression, instruction, operands, scope);
            let value = value
                .and_then(|value| annotation::annotate_result(expression, instruction, operands, value))
                .map_err(|error| match source_span {
                    Some(source_span) => error.with_span(&source_span.slice(instruction.span.clone())),
                    None => error,
                })?;
            values.truncate(first_operand);
            values.push(value);
            spans.truncate(first_operand);
            spans.push(instruction.span.clone());
            self.lowered_instruction_count += usize::from(source_span.is_some());
        }
        Ok(values.swap_remove(0))
    }

    fn lower_instruction(
        &mut self,
        expression: &Expression,
        Instruction { opcode, span }: &Instruction,
        operands: Operands<'_>,
        scope: &dyn Scope,
    ) -> Result<Value> {
        let unknown_shape_operand =
            operands.values.iter().find(|value| matches!(value.kind, ValueKind::UnknownShape));
        match (opcode, unknown_shape_operand) {
            (Opcode::Call { name, .. }, _) => {
                if operands.source_span.is_some()
                    && !self.draw_inputs.scores.is_empty()
                    && let Some(family) = find_family(expression.get_text(name), operands.values.len())
                {
                    return self.lower_draw(expression.get_text(name), family, operands.values);
                }
                let function = Function::from_name(expression.get_text(name), operands.source_span.is_none())
                    .map_err(|error| error.with_span(&expression.source_span.slice(name.clone())))?;
                call::check_argument_count(function, operands.values.len())?;
                let Some(unknown_shape_operand) = unknown_shape_operand else {
                    return self.lower_call(function, operands);
                };
                self.record_candidate_lengths(operands, function.name == "reshape");
                Ok(unknown_shape_operand.clone())
            }
            (_, Some(unknown_shape_operand)) => {
                self.record_candidate_lengths(operands, false);
                Ok(unknown_shape_operand.clone())
            }
            (&Opcode::Number(number), _) => Ok(self.add_scalar(number)),
            (Opcode::Label, _) => Ok(self.lower_label(expression.get_text(&(span.start + 1..span.end - 1)))),
            (Opcode::Name, _) => self.resolve_name(expression.get_text(span), scope),
            (Opcode::Negate, _) => self.lower_negation(&operands.values[0]),
            (Opcode::Not, _) => self.lower_not(&operands.values[0]),
            (Opcode::Chain(operators), _) => match operators[0] {
                Operator::Compare(_) => self.lower_comparison_chain(operators, operands),
                _ => self.lower_chain(operators, operands),
            },
            (Opcode::List(_), _) => self.lower_list(operands),
            (Opcode::Index(subscripts), _) => self.lower_index(subscripts, operands),
        }
    }

    fn resolve_name(&mut self, name: &str, scope: &dyn Scope) -> Result<Value> {
        match scope.get(name) {
            Some(value) => Ok(value.clone()),
            None if name == "pi" => Ok(self.add_scalar(std::f64::consts::PI)),
            None if prelude::list_public_names().any(|function| function == name) => {
                let signature = Function::from_name(name, false)?.format_signature();
                let error = DiagnosticKind::UnknownName.with_message(format!("unknown name `{name}`"));
                Err(error.with_help(format!("define it, or call the function as `{signature}`")))
            }
            None => Err(Error::from_unknown_name("name", name, scope.names().into_iter().chain(["pi"]))),
        }
    }

    /// Records the axis lengths of constant operands as candidate lengths of `q`.
    fn record_candidate_lengths(&mut self, operands: Operands<'_>, is_reshape: bool) {
        let Some(source_span) = operands.source_span else { return };
        for (value, span) in operands.values.iter().zip(operands.spans) {
            for len in value.shape.axes() {
                self.candidate_lengths.entry(len).or_insert_with(|| source_span.slice(span.clone()));
            }
        }
        if is_reshape
            && let [Ok(row_count), Ok(column_count)] =
                [1, 2].map(|axis| self.require_integer(&operands.values[axis], ""))
            && let Ok(len) = usize::try_from(row_count.saturating_mul(column_count))
        {
            self.candidate_lengths
                .entry(len)
                .or_insert_with(|| source_span.slice(operands.spans[1].start..operands.spans[2].end));
        }
    }
}
