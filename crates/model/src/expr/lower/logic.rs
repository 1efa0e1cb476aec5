//! Lowers predicates: comparisons, `and`, `or`, `not` and `where`.

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::{Lowering, Operands, Value, ValueKind};
use crate::expr::graph::{Binary, Graph, NodeId, Op, Reduction};
use crate::expr::shape::Shape;
use crate::expr::syntax::{Comparison, Operator};

/// In a constraint, constant scalars such as `sum(q)` and `sum(p)` on the simplex are equal within this relative
/// tolerance, as the sides of any other constraint are.
const RELATIVE_TOLERANCE: f64 = 1e-9;

/// Large constants that differ by more than this, and by more than rounding, are meant to differ.
const MAX_ABSOLUTE_TOLERANCE: f64 = 1e-6;
const ROUNDING_TOLERANCE: f64 = 16.0 * f64::EPSILON;

impl Lowering {
    /// Lowers a chained comparison: `a < b <= c` is `a < b and b <= c`.
    pub(super) fn lower_comparison_chain(
        &mut self,
        operators: &[Operator],
        operands: Operands<'_>,
    ) -> Result<Value> {
        let mut comparisons = Vec::new();
        for (operator_index, (&operator, operand_pair)) in
            operators.iter().zip(operands.values.windows(2)).enumerate()
        {
            let comparison = self.lower_operator(operator, &operand_pair[0], &operand_pair[1]);
            comparisons.push(comparison.map_err(operands.attach_span(operator_index, operator_index + 1))?);
        }
        let first = comparisons.remove(0);
        comparisons
            .iter()
            .try_fold(first, |conjunction, comparison| self.lower_connective(false, &conjunction, comparison))
    }

    pub(super) fn lower_comparison(
        &mut self,
        comparison: Comparison,
        left: &Value,
        right: &Value,
    ) -> Result<Value> {
        let shape = left.shape.broadcast(right.shape)?;
        let (left, right) = self.encode_comparison_operands(comparison, left, right)?;
        let [left, right] = [left, right].map(|operand| self.broadcast_operand(&operand, shape).lazy_node);
        if comparison == Comparison::NotEqual
            && (self.lazy_graph.depends_on_variable(left) || self.lazy_graph.depends_on_variable(right))
        {
            let error =
                DiagnosticKind::Semantic.with_message("`!=` compares constants, and this depends on `q`");
            return Err(error.with_help(
                "to keep two values apart, write `abs(a - b) >= gap`; to count entries, `count(q > 0)`",
            ));
        }
        use Binary::{Equal, Less, LessEqual, NotEqual};
        let (functions, low, high) = match comparison {
            Comparison::Less => ([Less, LessEqual], left, right),
            Comparison::Greater => ([Less, LessEqual], right, left),
            Comparison::LessEqual => ([LessEqual, Less], left, right),
            Comparison::GreaterEqual => ([LessEqual, Less], right, left),
            Comparison::Equal => ([Equal, NotEqual], left, right),
            Comparison::NotEqual => ([NotEqual, Equal], left, right),
        };
        let lazy_nodes = std::array::from_fn(|variant_index| {
            let (function, is_negated, has_tolerance) =
                (functions[variant_index % 2], variant_index % 2 == 1, variant_index >= 2);
            let operand_pair = if is_negated { [high, low] } else { [low, high] };
            self.lazy_graph.defer_node(shape.entry_count(), &operand_pair, move |graph, operand_pair| {
                match has_tolerance && are_nearly_equal(graph, operand_pair) {
                    true => graph.add_scalar(f64::from(matches!(function, LessEqual | Equal))),
                    false => graph.add_binary(function, operand_pair[0], operand_pair[1]),
                }
            })
        });
        let mut value = Value::new_predicate(lazy_nodes, shape, false);
        if let ValueKind::Predicate(variants) = &mut value.kind {
            variants.right_side = Some(right);
            if !self.lazy_graph.depends_on_variable(value.lazy_node)
                && comparison != Comparison::NotEqual
                && shape.entry_count() > 0
            {
                variants.constant_slack =
                    Some(self.lazy_graph.defer_node(1, &[low, high], move |graph, operand_pair| {
                        let mut slack = graph.add_binary(Binary::Subtract, operand_pair[1], operand_pair[0]);
                        if comparison == Comparison::Equal {
                            let negated_slack =
                                graph.add_binary(Binary::Subtract, operand_pair[0], operand_pair[1]);
                            slack = graph.add_binary(Binary::Minimum, slack, negated_slack);
                        }
                        graph.add_reduction(Reduction::Minimum, slack)
                    }));
            }
        }
        Ok(value)
    }

    /// Converts `value` to a predicate. A numeric constant, such as a column of 0s and 1s, is true where it
    /// is nonzero.
    pub(crate) fn coerce_to_predicate(&mut self, value: &Value) -> Result<Value> {
        match value.require_numeric()?.kind {
            ValueKind::Predicate(_) => Ok(value.clone()),
            _ if self.lazy_graph.depends_on_variable(value.lazy_node) => {
                let error = DiagnosticKind::Semantic.with_message("expected a condition, got a number");
                Err(error.with_help("compare it with something, as in `x > 0`"))
            }
            _ => {
                let zero = self.add_scalar(0.0);
                self.lower_comparison(Comparison::NotEqual, value, &zero).map(Value::into_data)
            }
        }
    }

    /// Returns the predicate variants of an operand of `and`, `or` or `not`, broadcast to `shape`.
    fn prepare_logical_operand(
        &mut self,
        value: &Value,
        shape: Shape,
    ) -> Result<([super::LazyNodeId; 4], bool)> {
        // Reject numeric scalars: `x >= 0.1 or 0.2` is a user error that would otherwise always be true.
        let is_numeric_scalar = matches!((&value.kind, value.shape), (ValueKind::Number, Shape::Scalar));
        let predicate = self.coerce_to_predicate(value)?;
        self.broadcast_operand(&predicate, shape)
            .predicate_variants()
            .filter(|_| !is_numeric_scalar)
            .ok_or_else(|| {
                let error = DiagnosticKind::Semantic
                    .with_message("`and`, `or` and `not` take conditions, not numbers");
                error.with_help("write each comparison in full, as in `x <= 1 or x >= 2`")
            })
    }

    pub(super) fn lower_not(&mut self, value: &Value) -> Result<Value> {
        let ([predicate, negated, tolerant, negated_tolerant], _) =
            self.prepare_logical_operand(value, value.shape)?;
        Ok(Value::new_predicate([negated, predicate, negated_tolerant, tolerant], value.shape, true))
    }

    /// Lowers `a or b` if `is_or` is set, and `a and b` otherwise. The negated variants follow from De
    /// Morgan's laws.
    pub(super) fn lower_connective(&mut self, is_or: bool, a: &Value, b: &Value) -> Result<Value> {
        let shape = a.shape.broadcast(b.shape)?;
        let ((a, a_is_ambiguous), (b, b_is_ambiguous)) =
            (self.prepare_logical_operand(a, shape)?, self.prepare_logical_operand(b, shape)?);
        let lazy_nodes = std::array::from_fn(|variant_index| {
            let function = if is_or == (variant_index % 2 == 0) { Binary::Maximum } else { Binary::Minimum };
            self.lazy_graph.defer_op(shape.entry_count(), &[a[variant_index], b[variant_index]], move |x| {
                Op::Binary(function, x[0], x[1])
            })
        });
        Ok(Value::new_predicate(lazy_nodes, shape, is_or || a_is_ambiguous || b_is_ambiguous))
    }

    /// Lowers `where(predicate, a, b)`. A branch that a constant predicate never selects is eliminated.
    pub(super) fn lower_select(&mut self, predicate: &Value, a: &Value, b: &Value) -> Result<Value> {
        let shape = predicate.shape.broadcast(a.shape.broadcast(b.shape)?)?;
        if predicate.shape.entry_count() == 1 && !self.lazy_graph.depends_on_variable(predicate.lazy_node) {
            let branch =
                if self.lazy_graph.evaluate_constant(predicate.lazy_node)?[0] != 0.0 { a } else { b };
            return Ok(self.broadcast_to_shape(&Value::new_numeric(branch.lazy_node, branch.shape), shape));
        }
        let (lazy_nodes, len) = (
            [predicate, a, b].map(|value| self.broadcast_operand(value, shape).lazy_node),
            shape.entry_count(),
        );
        let build = move |graph: &mut Graph, x: &[NodeId]| {
            let is_always = |truth_value: f64| {
                graph.constant_values(x[0]).is_some_and(|predicate_values| {
                    predicate_values.iter().all(|&predicate| predicate == truth_value)
                })
            };
            let constant_branch = [(1.0, x[1]), (0.0, x[2])]
                .into_iter()
                .find(|&(truth_value, x)| is_always(truth_value) && graph.len(x) == len);
            constant_branch
                .map_or_else(|| graph.add_node(Op::Select(x[0], x[1], x[2]), len), |(_, branch)| branch)
        };
        Ok(Value::new_numeric(self.lazy_graph.defer_node(len, &lazy_nodes, build), shape))
    }
}

fn are_nearly_equal(graph: &Graph, operand_pair: &[NodeId]) -> bool {
    let (Some(&[a]), Some(&[b])) =
        (graph.constant_values(operand_pair[0]), graph.constant_values(operand_pair[1]))
    else {
        return false;
    };
    let magnitude = a.abs().min(b.abs());
    (a - b).abs()
        <= (RELATIVE_TOLERANCE * magnitude).min(MAX_ABSOLUTE_TOLERANCE).max(ROUNDING_TOLERANCE * magnitude)
}
