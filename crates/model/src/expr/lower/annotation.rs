//! Propagates names and axis labels through an expression, so that reports can name each entry.

use std::sync::Arc;

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::sparse::SparseView;
use super::{Operands, Value, ValueKind};
use crate::expr::axis_labels::{Axes, AxisLabels, LabeledShape};
use crate::expr::shape::Shape;
use crate::expr::syntax::{Expression, Instruction, Opcode, Operator};

/// What is known of a value besides its entries.
#[derive(Clone, Debug, Default)]
pub(crate) struct Annotation {
    /// The name by which the problem refers to the value.
    pub(super) name: Option<Arc<str>>,
    pub(crate) axes: Axes,
    /// The sparse form of a constant matrix. It is valid only while the value has its shape.
    pub(super) sparse_view: Option<SparseView>,
}

impl Value {
    pub(crate) fn with_axes(mut self, axes: Axes) -> Self {
        self.annotation.axes = axes;
        self
    }

    /// Labels a reduction along the rows of `segments` by those rows.
    pub(super) fn with_reduced_axes(self, segments: &Self) -> Self {
        let labels = segments.annotation.axes[0].clone().filter(|_| self.shape != Shape::Scalar);
        self.with_axes([None, labels])
    }

    pub(crate) fn to_labeled_shape(&self) -> LabeledShape {
        LabeledShape { shape: self.shape, axes: self.annotation.axes.clone() }
    }
}

/// Annotates `result`, the value of `instruction` in `expression`. Indexing, transposition, reductions and
/// `totals` set their own labels.
pub(super) fn annotate_result(
    expression: &Expression,
    Instruction { opcode, span }: &Instruction,
    operands: Operands<'_>,
    mut result: Value,
) -> Result<Value> {
    let values = operands.values;
    if *opcode == Opcode::Name && operands.source_span.is_some() {
        result.annotation.name = Some(expression.get_text(span).into());
    }
    if result.shape == Shape::Scalar && !matches!(opcode, Opcode::Chain(_))
        || matches!(result.kind, ValueKind::UnknownShape)
        || values.iter().all(|value| value.annotation.axes.iter().all(Option::is_none))
    {
        return Ok(result);
    }
    let [rows, columns] = values[0].annotation.axes.clone();
    let axes = match opcode {
        Opcode::Index(_) => return Ok(result),
        Opcode::List(_) => [None, values.iter().find_map(|item| item.annotation.axes[1].clone())],
        Opcode::Chain(operators) => fold_operands(values, |index| operators[index] == Operator::MatMul)?.axes,
        Opcode::Call { name, .. } => match expression.get_text(name) {
            "levels" | "totals" | "frequencies" | "dot" | "transpose" => return Ok(result),
            "reshape" | "solve" | "inv" | "cholesky" | "diag" | "diff" | "_sorted_by" => Axes::default(),
            "outer" => [columns, values[1].annotation.axes[1].clone()],
            "sum" | "prod" | "mean" | "min" | "max" | "any" | "all" => return Ok(result),
            _ => match fold_operands(values, |_| false) {
                Ok(broadcast) if broadcast.shape == result.shape => broadcast.axes,
                _ => Axes::default(),
            },
        },
        _ => [rows, columns],
    };
    Ok(result.with_axes(axes))
}

/// Folds the labels of `values` from the left. `is_matrix_product(i)` describes the operator after value i.
fn fold_operands(values: &[Value], is_matrix_product: impl Fn(usize) -> bool) -> Result<LabeledShape> {
    let mut operands = values.iter().map(Value::to_labeled_shape);
    let first = operands.next().expect("an operation has an operand");
    operands.enumerate().try_fold(first, |left, (index, right)| match is_matrix_product(index) {
        true => Ok(multiply_labels(left, right)),
        false => broadcast_labels(&left, &right),
    })
}

fn multiply_labels(left: LabeledShape, right: LabeledShape) -> LabeledShape {
    let ([rows, _], [_, columns]) = (left.axes, right.axes);
    let (shape, axes) = match (left.shape, right.shape) {
        (Shape::Matrix(row_count, _), Shape::Matrix(_, column_count)) => {
            (Shape::Matrix(row_count, column_count), [rows, columns])
        }
        (Shape::Matrix(row_count, _), _) => (Shape::Vector(row_count), [None, rows]),
        (_, Shape::Matrix(_, column_count)) => (Shape::Vector(column_count), [None, columns]),
        _ => (Shape::Scalar, Axes::default()),
    };
    LabeledShape { shape, axes }
}

fn broadcast_labels(left: &LabeledShape, right: &LabeledShape) -> Result<LabeledShape> {
    let get_length = |shape: Shape, axis: usize| <[usize; 2]>::from(shape.matrix_dimensions())[axis];
    // A sparse matrix may exceed the limit on dense shapes, which `broadcast` enforces.
    let shape = match (left.shape, right.shape) {
        (Shape::Scalar, shape) | (shape, Shape::Scalar) => shape,
        _ => left.shape.broadcast(right.shape)?,
    };
    reject_permuted_factors(&left.axes[1], &right.axes[1])?;
    let select_labels = |axis: usize| {
        let spanning_operands = [left, right]
            .into_iter()
            .filter(|operand| get_length(operand.shape, axis) == get_length(shape, axis));
        spanning_operands.filter_map(|operand| operand.axes[axis].clone()).next()
    };
    Ok(LabeledShape { shape, axes: [select_labels(0), select_labels(1)] })
}

/// Rejects operands that cross the same columns in different orders, because their entries would be paired
/// with the wrong levels.
fn reject_permuted_factors(left: &Option<AxisLabels>, right: &Option<AxisLabels>) -> Result<()> {
    let (Some(left @ AxisLabels::Levels(left_factors)), Some(right @ AxisLabels::Levels(right_factors))) =
        (left, right)
    else {
        return Ok(());
    };
    let is_permuted = left_factors.len() == right_factors.len()
        && left_factors != right_factors
        && left_factors.iter().all(|factor| right_factors.contains(factor));
    match left.format_factor_names().zip(right.format_factor_names()) {
        Some((left_names, right_names)) if is_permuted => {
            let message = format!("one side is crossed as {left_names}, and the other as {right_names}");
            Err(DiagnosticKind::Shape
                .with_message(message)
                .with_help("list the columns in the same order on both sides"))
        }
        _ => Ok(()),
    }
}
