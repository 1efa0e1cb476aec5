//! Lowers reductions of numbers and predicates, over all entries or along an axis.

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::{Lowering, Value, ValueKind};
use crate::expr::graph::{Binary, Op, Reduction};
use crate::expr::lazy_graph::LazyNodeId;
use crate::expr::shape::Shape;

impl Lowering {
    pub(super) fn lower_reduction(
        &mut self,
        reduction: Reduction,
        x: &Value,
        axis: Option<&Value>,
    ) -> Result<Value> {
        let is_min_or_max = matches!(reduction, Reduction::Maximum | Reduction::Minimum);
        if is_min_or_max && axis.is_some_and(|axis| axis.shape != Shape::Scalar || x.shape.axes().len() < 2) {
            let name = if reduction == Reduction::Maximum { "max" } else { "min" };
            let message = format!("the second argument of `{name}` is an axis of a matrix");
            let help = format!("to compare two values entry by entry, write `{name}imum(a, b)`");
            return Err(DiagnosticKind::Semantic.with_message(message).with_help(help));
        }
        if is_min_or_max && x.shape.entry_count() == 0 {
            return Err(DiagnosticKind::Shape.with_message("there are no entries to choose from"));
        }
        if reduction == Reduction::Sum
            && let Some(sums) = self.sum_sparse(x, axis)?
        {
            return Ok(sums);
        }
        let (segments, shape) =
            self.arrange_segments(&Value { kind: ValueKind::Number, ..x.clone() }, axis)?;
        if reduction == Reduction::Sum
            && shape.entry_count() == 1
            && self.unit_sum_nodes.contains(&segments.lazy_node)
        {
            return Ok(self.add_constant(vec![1.0], shape));
        }
        let lazy_node = self.reduce_segments(reduction, segments.lazy_node, x.shape, shape);
        let lazy_node = self.center_weighted_sums(lazy_node, shape.entry_count());
        Ok(Value::new_numeric(lazy_node, shape).with_reduced_axes(&segments))
    }

    pub(super) fn lower_mean(&mut self, x: &Value, axis: Option<&Value>) -> Result<Value> {
        if x.shape.entry_count() == 0 {
            return Err(DiagnosticKind::Shape.with_message("there are no entries to take the mean of"));
        }
        let sums = self.lower_reduction(Reduction::Sum, x, axis)?;
        let segment_length = self.add_scalar((x.shape.entry_count() / sums.shape.entry_count()) as f64);
        Ok(self.lower_binary(Binary::Divide, &sums, &segment_length)?.with_axes(sums.annotation.axes))
    }

    /// Lowers `any(predicate)` if `is_any` is set, and `all(predicate)` otherwise.
    pub(super) fn lower_quantifier(
        &mut self,
        is_any: bool,
        predicate: &Value,
        axis: Option<&Value>,
    ) -> Result<Value> {
        let (segments, shape) = self.arrange_segments(predicate, axis)?;
        let (lazy_nodes, _) =
            segments.predicate_variants().expect("the argument's role makes it a condition");
        let lazy_nodes = std::array::from_fn(|variant_index| {
            let is_maximum = is_any == (variant_index % 2 == 0);
            if predicate.shape.entry_count() == 0 {
                let identity = f64::from(!is_maximum);
                return self.lazy_graph.defer_node(shape.entry_count(), &[], move |graph, _| {
                    graph.add_constant(vec![identity; shape.entry_count()])
                });
            }
            let reduction = if is_maximum { Reduction::Maximum } else { Reduction::Minimum };
            self.reduce_segments(reduction, lazy_nodes[variant_index], predicate.shape, shape)
        });
        Ok(Value::new_predicate(lazy_nodes, shape, false).with_reduced_axes(&segments))
    }

    /// Returns `x` arranged so that the inputs of each output entry are contiguous, and the output shape.
    fn arrange_segments(&mut self, x: &Value, axis: Option<&Value>) -> Result<(Value, Shape)> {
        let Some(axis) = axis else { return Ok((x.clone(), Shape::Scalar)) };
        match (x.shape, self.require_integer(axis, "an axis")?) {
            (Shape::Vector(_), 0 | -1) => Ok((x.clone(), Shape::Scalar)),
            (Shape::Matrix(rows, _), 1 | -1) => Ok((x.clone(), Shape::Vector(rows))),
            (Shape::Matrix(_, columns), 0 | -2) => Ok((self.lower_transpose(x), Shape::Vector(columns))),
            (shape, axis) => {
                let error = DiagnosticKind::Shape.with_message(format!("{shape} has no axis {axis}"));
                Err(error.with_help("axis 0 runs down the rows of a matrix, and axis 1 across its columns"))
            }
        }
    }

    fn reduce_segments(
        &mut self,
        reduction: Reduction,
        segments: LazyNodeId,
        input_shape: Shape,
        output_shape: Shape,
    ) -> LazyNodeId {
        if input_shape.entry_count() == output_shape.entry_count() {
            return segments;
        }
        self.lazy_graph.defer_op(output_shape.entry_count(), &[segments], move |segments| {
            Op::Reduce(reduction, segments[0])
        })
    }
}
