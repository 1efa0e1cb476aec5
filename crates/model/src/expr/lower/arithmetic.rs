//! Lowers arithmetic: elementwise operations, operator chains, matrix products and lists.

use std::ops::Range;

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::{Lowering, Operands, Value};
use crate::expr::graph::{Binary, Graph, NodeId, Op, Reduction, Unary};
use crate::expr::shape::Shape;
use crate::expr::syntax::Operator;

/// A chain of at most this many operands is folded from the left, so it rounds as in NumPy. A longer chain is
/// split in half recursively, which keeps the graph shallow.
const MAX_SEQUENTIAL_OPERAND_COUNT: usize = 16;

impl Lowering {
    pub(super) fn lower_unary(&mut self, function: Unary, x: &Value) -> Result<Value> {
        let lazy_node =
            self.lazy_graph.defer_op(x.shape.entry_count(), &[x.require_numeric()?.lazy_node], move |x| {
                Op::Unary(function, x[0])
            });
        Ok(Value::new_numeric(lazy_node, x.shape))
    }

    pub(super) fn lower_binary(&mut self, function: Binary, a: &Value, b: &Value) -> Result<Value> {
        if let Some(scaled_matrix) = self.scale_sparse(function, a, b)? {
            return Ok(scaled_matrix);
        }
        let shape = a.require_numeric()?.shape.broadcast(b.require_numeric()?.shape)?;
        let lazy_nodes = [a, b].map(|operand| self.broadcast_operand(operand, shape).lazy_node);
        let build = move |graph: &mut Graph, operand_nodes: &[NodeId]| {
            add_simplified_binary(graph, function, operand_nodes[0], operand_nodes[1])
        };
        Ok(Value::new_numeric(self.lazy_graph.defer_node(shape.entry_count(), &lazy_nodes, build), shape))
    }

    pub(super) fn lower_negation(&mut self, x: &Value) -> Result<Value> {
        let minus_one = self.add_scalar(-1.0);
        self.lower_binary(Binary::Multiply, &minus_one, x)
    }

    /// Lowers a chain of operators of equal precedence, other than comparisons.
    pub(super) fn lower_chain(&mut self, operators: &[Operator], operands: Operands<'_>) -> Result<Value> {
        let can_reassociate = !operators.iter().any(|op| matches!(op, Operator::Divide | Operator::MatMul));
        self.fold_operands(operators, operands, 0..operands.values.len(), can_reassociate)
    }

    /// Folds the operands in `operand_range`, with signs relative to the first: a minus sign before it is
    /// factored out.
    fn fold_operands(
        &mut self,
        operators: &[Operator],
        operands: Operands<'_>,
        operand_range: Range<usize>,
        can_reassociate: bool,
    ) -> Result<Value> {
        let is_negated = operand_range.start > 0 && operators[operand_range.start - 1] == Operator::Subtract;
        let preceding_operator = |operand_index: usize| match operators[operand_index - 1] {
            Operator::Add if is_negated => Operator::Subtract,
            Operator::Subtract if is_negated => Operator::Add,
            operator => operator,
        };
        if can_reassociate && operand_range.len() > MAX_SEQUENTIAL_OPERAND_COUNT {
            let middle = operand_range.start + operand_range.len() / 2;
            let left = self.fold_operands(operators, operands, operand_range.start..middle, true)?;
            let right = self.fold_operands(operators, operands, middle..operand_range.end, true)?;
            return self
                .lower_operator(preceding_operator(middle), &left, &right)
                .map_err(operands.attach_span(operand_range.start, operand_range.end - 1));
        }
        (operand_range.start + 1..operand_range.end).try_fold(
            operands.values[operand_range.start].clone(),
            |left, next_index| {
                self.lower_operator(preceding_operator(next_index), &left, &operands.values[next_index])
                    .map_err(operands.attach_span(operand_range.start, next_index))
            },
        )
    }

    pub(super) fn lower_operator(&mut self, operator: Operator, a: &Value, b: &Value) -> Result<Value> {
        match operator {
            Operator::Or | Operator::And => self.lower_connective(operator == Operator::Or, a, b),
            Operator::Compare(comparison) => self.lower_comparison(comparison, a, b),
            Operator::Add => self.lower_binary(Binary::Add, a, b),
            Operator::Subtract => self.lower_binary(Binary::Subtract, a, b),
            Operator::Multiply => self.lower_binary(Binary::Multiply, a, b),
            Operator::Divide => self.lower_binary(Binary::Divide, a, b),
            Operator::Power => self.lower_binary(Binary::Power, a, b),
            Operator::MatMul => self.lower_matrix_product(a, b),
        }
    }

    fn lower_matrix_product(&mut self, a: &Value, b: &Value) -> Result<Value> {
        if let Some(product) = self.multiply_sparse(a, b)? {
            return Ok(product);
        }
        let mismatch_error =
            || DiagnosticKind::Shape.with_message(format!("cannot multiply {} by {}", a.shape, b.shape));
        let (inner_dimension, shape) = match (a.require_numeric()?.shape, b.require_numeric()?.shape) {
            (Shape::Vector(len), Shape::Vector(other_len)) if len == other_len => {
                let products = self.lower_binary(Binary::Multiply, a, b)?;
                return self.lower_reduction(Reduction::Sum, &products, None);
            }
            (Shape::Matrix(row_count, inner_dimension), Shape::Vector(len)) if inner_dimension == len => {
                (inner_dimension, Shape::Vector(row_count))
            }
            (Shape::Vector(len), Shape::Matrix(inner_dimension, column_count)) if inner_dimension == len => {
                (inner_dimension, Shape::Vector(column_count))
            }
            (Shape::Matrix(row_count, len), Shape::Matrix(inner_dimension, column_count))
                if inner_dimension == len =>
            {
                (inner_dimension, Shape::Matrix(row_count, column_count).validate_entry_count()?)
            }
            (Shape::Matrix(transposed_dimension, _), Shape::Vector(len))
            | (Shape::Vector(len), Shape::Matrix(_, transposed_dimension))
                if transposed_dimension == len =>
            {
                return Err(mismatch_error().with_help("the product fits with its two sides swapped"));
            }
            (Shape::Scalar, _) | (_, Shape::Scalar) => {
                return Err(mismatch_error().with_help("to scale, write `*`"));
            }
            _ => return Err(mismatch_error()),
        };
        let product = move |operand_nodes: &[NodeId]| Op::MatMul {
            left: operand_nodes[0],
            right: operand_nodes[1],
            inner_dimension,
        };
        let lazy_node = self.lazy_graph.defer_op(shape.entry_count(), &[a.lazy_node, b.lazy_node], product);
        Ok(Value::new_numeric(self.center_weighted_sums(lazy_node, shape.entry_count()), shape))
    }

    /// Lowers `[a, b, c]`: scalars form a vector and vectors form the rows of a matrix. The items may be
    /// predicates.
    pub(super) fn lower_list(&mut self, operands: Operands<'_>) -> Result<Value> {
        let items = operands.values;
        let first_shape = items.first().map_or(Shape::Scalar, |item| item.shape);
        for (item_index, item) in items.iter().enumerate() {
            if item.require_numeric().map_err(operands.attach_span(item_index, item_index))?.shape
                != first_shape
            {
                let message =
                    format!("this item is {}, but the first of the list is {first_shape}", item.shape);
                return Err(operands.attach_span(item_index, item_index)(
                    DiagnosticKind::Shape.with_message(message),
                ));
            }
        }
        let shape =
            Shape::from_axes(&[vec![items.len()], first_shape.axes()].concat())?.validate_entry_count()?;
        let mut concatenate = |lazy_nodes: Vec<_>| match lazy_nodes[..] {
            [single_node] => single_node,
            _ => {
                self.lazy_graph.defer_op(shape.entry_count(), &lazy_nodes, |parts| Op::Concat(parts.to_vec()))
            }
        };
        Ok(match items.iter().map(Value::predicate_variants).collect::<Option<Vec<_>>>() {
            Some(item_variants) if !item_variants.is_empty() => {
                let concatenate_variant = |variant_index| {
                    concatenate(
                        item_variants.iter().map(|(lazy_nodes, _)| lazy_nodes[variant_index]).collect(),
                    )
                };
                Value::new_predicate(
                    std::array::from_fn(concatenate_variant),
                    shape,
                    item_variants.iter().any(|item| item.1),
                )
            }
            _ => Value::new_numeric(concatenate(items.iter().map(|item| item.lazy_node).collect()), shape),
        })
    }
}

/// Adds an elementwise operation, algebraically simplified to expose the most structure to the solver.
fn add_simplified_binary(graph: &mut Graph, function: Binary, a: NodeId, b: NodeId) -> NodeId {
    let as_scalar =
        |node| graph.constant_values(node).filter(|values| values.len() == 1).map(|values| values[0]);
    let is_nonnegative_constant =
        |node| graph.constant_values(node).is_some_and(|values| values.iter().all(|&x| x >= 0.0));
    match (function, as_scalar(a), as_scalar(b)) {
        (Binary::Add | Binary::Subtract, _, Some(0.0)) => a,
        (Binary::Multiply | Binary::Divide | Binary::Power, _, Some(1.0)) => a,
        (Binary::Add, Some(0.0), _) | (Binary::Multiply, Some(1.0), _) => b,
        (Binary::Power, _, Some(exponent)) => graph.add_unary(Unary::Power(exponent), a),
        (Binary::DivergenceTerm(generator), ..)
            if graph.constant_values(b).is_none() && is_nonnegative_constant(a) =>
        {
            match crate::expr::find_adjoint_generator(generator) {
                Some(adjoint) => graph.add_binary(Binary::DivergenceTerm(adjoint), b, a),
                None => graph.add_binary(function, a, b),
            }
        }
        _ => graph.add_binary(function, a, b),
    }
}
