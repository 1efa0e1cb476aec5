//! Lowers indexing, slicing, masking, transposition, reshaping and sorting.

use std::sync::Arc;

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::{Lowering, Operands, Value, ValueKind};
use crate::expr::axis_labels::AxisLabels;
use crate::expr::shape::Shape;
use crate::expr::syntax::Subscript;

/// The indices selected along one axis.
#[derive(Clone)]
enum AxisSelection {
    /// A single index, which removes the axis.
    Single(usize),
    Range {
        start: usize,
        len: usize,
    },
    /// The indices at which a mask is true, in ascending order.
    Mask(Arc<Vec<u32>>),
    /// Indices in any order, possibly repeated.
    List(Arc<Vec<u32>>),
}

impl AxisSelection {
    /// The length of the output axis, or `None` if the axis is removed.
    fn output_length(&self) -> Option<usize> {
        match self {
            Self::Single(_) => None,
            Self::Range { len, .. } => Some(*len),
            Self::Mask(indices) | Self::List(indices) => Some(indices.len()),
        }
    }

    /// Selects from `labels`, or returns `None` if the axis is removed.
    fn select_labels(&self, labels: &Option<AxisLabels>) -> Option<AxisLabels> {
        let (labels, len) = (labels.clone()?, self.output_length()?);
        let indices = match self {
            Self::Range { start: 0, .. } if !matches!(labels, AxisLabels::Levels(_)) => return Some(labels),
            Self::Mask(indices) | Self::List(indices) => indices.clone(),
            _ => Arc::new((0..len).map(|index| self.get_source_index(index) as u32).collect()),
        };
        Some(AxisLabels::Subset(Arc::new(labels), indices))
    }

    fn get_source_index(&self, output_index: usize) -> usize {
        match self {
            Self::Single(start) | Self::Range { start, .. } => start + output_index,
            Self::Mask(indices) | Self::List(indices) => indices[output_index] as usize,
        }
    }
}

impl Lowering {
    pub(super) fn lower_index(&mut self, subscripts: &[Subscript], operands: Operands<'_>) -> Result<Value> {
        let value = &operands.values[0];
        let mut axes = value.shape.axes();
        if subscripts.is_empty() || subscripts.len() > axes.len() {
            let message = format!("{} cannot take {} indexes", value.shape, subscripts.len());
            return Err(DiagnosticKind::Shape.with_message(message));
        }
        if let ([Subscript::Single], [_, mask]) = (subscripts, operands.values)
            && mask.shape == value.shape
            && let ValueKind::Predicate(_) = mask.kind
        {
            let selection = self.resolve_mask(mask).map_err(operands.attach_span(1, 1))?;
            let is_vector = matches!(value.shape, Shape::Vector(_));
            let flat_value = if is_vector { value.clone() } else { value.clone().with_axes([None, None]) };
            return self.apply_selections(&flat_value, [AxisSelection::Single(0), selection]);
        }
        let (mut selections, mut next_operand) = (Vec::new(), 1);
        for (&subscript, len) in subscripts.iter().zip(axes.drain(..subscripts.len())) {
            let operand_range = next_operand..next_operand + subscript.operand_count();
            next_operand = operand_range.end;
            let selection = self.resolve_subscript(subscript, &operands.values[operand_range.clone()], len);
            selections
                .push(selection.map_err(operands.attach_span(operand_range.start, operand_range.end - 1))?);
        }
        selections.extend(axes.into_iter().map(|len| AxisSelection::Range { start: 0, len }));
        match &selections[..] {
            // As in NumPy, two lists select pairs.
            [AxisSelection::List(rows), AxisSelection::List(columns)] if rows.len() == columns.len() => {
                let (rows, columns, width) =
                    (rows.clone(), columns.clone(), value.shape.matrix_dimensions().1);
                Ok(self.create_view(value, Shape::Vector(rows.len()), (1, rows.len()), move |_, index| {
                    rows[index] as usize * width + columns[index] as usize
                }))
            }
            [
                AxisSelection::Mask(_) | AxisSelection::List(_),
                AxisSelection::Mask(_) | AxisSelection::List(_),
            ] => {
                let message = "two masks, or two lists of different lengths, cannot be used at once";
                let error = DiagnosticKind::Semantic.with_message(message);
                Err(error.with_help("write `A[rows, :][:, columns]`"))
            }
            [rows, columns] => self.apply_selections(value, [rows.clone(), columns.clone()]),
            _ => self.apply_selections(value, [AxisSelection::Single(0), selections.swap_remove(0)]),
        }
    }

    fn apply_selections(&mut self, value: &Value, [rows, columns]: [AxisSelection; 2]) -> Result<Value> {
        let shape = Shape::from_axes(&Vec::from_iter(
            rows.output_length().into_iter().chain(columns.output_length()),
        ))?;
        let (dimensions, width) = (
            (rows.output_length().unwrap_or(1), columns.output_length().unwrap_or(1)),
            value.shape.matrix_dimensions().1,
        );
        let mut axes =
            [rows.select_labels(&value.annotation.axes[0]), columns.select_labels(&value.annotation.axes[1])];
        if columns.output_length().is_none() {
            axes.swap(0, 1);
        }
        let is_reordered =
            [&rows, &columns].iter().any(|selection| matches!(selection, AxisSelection::List(_)));
        if shape.entry_count() == value.shape.entry_count() && !is_reordered {
            return Ok(Value { shape, ..value.clone() }.with_axes(axes));
        }
        let view = self.create_view(value, shape.validate_entry_count()?, dimensions, move |row, column| {
            rows.get_source_index(row) * width + columns.get_source_index(column)
        });
        Ok(view.with_axes(axes))
    }

    fn resolve_subscript(
        &mut self,
        subscript: Subscript,
        arguments: &[Value],
        len: usize,
    ) -> Result<AxisSelection> {
        let Subscript::Slice { has_start, has_end } = subscript else {
            return match (&arguments[0].kind, arguments[0].shape) {
                (ValueKind::Predicate(_), shape) if shape == Shape::Vector(len) => {
                    self.resolve_mask(&arguments[0])
                }
                (ValueKind::Predicate(_), shape) => Err(DiagnosticKind::Shape
                    .with_message(format!("the mask is {shape}, but the axis has length {len}"))),
                (ValueKind::Number, Shape::Vector(_)) => self.resolve_index_list(&arguments[0], len),
                _ => self.resolve_index(&arguments[0], len, false).map(AxisSelection::Single),
            };
        };
        let start = if has_start { self.resolve_index(&arguments[0], len, true)? } else { 0 };
        let end = if has_end { self.resolve_index(&arguments[arguments.len() - 1], len, true)? } else { len };
        match end.checked_sub(start) {
            Some(len) => Ok(AxisSelection::Range { start, len }),
            None => Err(DiagnosticKind::Shape
                .with_message(format!("the slice starts at {start}, after its end {end}"))),
        }
    }

    fn resolve_index(&mut self, index: &Value, len: usize, is_bound: bool) -> Result<usize> {
        wrap_index(self.require_integer(index, "an index")?, len, is_bound)
    }

    fn resolve_index_list(&mut self, list: &Value, len: usize) -> Result<AxisSelection> {
        let entries = self.require_constant(list, "an index")?;
        if len > 2 && entries.len() == len && entries.iter().all(|&entry| entry == 0.0 || entry == 1.0) {
            let error = DiagnosticKind::Semantic
                .with_message("a vector of 0s and 1s could be a mask or an index list");
            return Err(
                error.with_help("write `x[flag == 1]` for a mask, or `where(flag, x[1], x[0])` for indexes")
            );
        }
        let resolve_entry =
            |&entry: &f64| match entry.fract() == 0.0 {
                true => wrap_index(entry as i64, len, false).map(|index| index as u32),
                false => Err(DiagnosticKind::Value
                    .with_message(format!("an index must be a whole number, not {entry}"))),
            };
        Ok(AxisSelection::List(Arc::new(entries.iter().map(resolve_entry).collect::<Result<_>>()?)))
    }

    fn resolve_mask(&mut self, mask: &Value) -> Result<AxisSelection> {
        let mask_values = self
            .require_constant(mask, "a mask")
            .map_err(|error| error.with_help("write `where(test, x, 0)`"))?;
        let indices = (0..)
            .zip(mask_values.iter())
            .filter(|&(_, &mask_value)| mask_value != 0.0)
            .map(|(index, _)| index);
        Ok(AxisSelection::Mask(Arc::new(indices.collect())))
    }

    pub(super) fn lower_transpose(&mut self, x: &Value) -> Value {
        let Shape::Matrix(row_count, column_count) = x.shape else { return x.clone() };
        if let Some(transpose) = self.transpose_sparse(x) {
            return transpose;
        }
        let [rows, columns] = x.annotation.axes.clone();
        self.create_view(
            x,
            Shape::Matrix(column_count, row_count),
            (column_count, row_count),
            move |column, row| row * column_count + column,
        )
        .with_axes([columns, rows])
    }

    /// As in NumPy, a dimension of −1 is inferred from the entry count.
    pub(super) fn lower_reshape(&mut self, x: &Value, rows: &Value, columns: &Value) -> Result<Value> {
        let requested_dimensions =
            [self.require_integer(rows, "the rows")?, self.require_integer(columns, "the columns")?];
        let entry_count = x.shape.entry_count() as i64;
        let [rows, columns] = match requested_dimensions {
            [-1, columns] if columns > 0 => [entry_count / columns, columns],
            [rows, -1] if rows > 0 => [rows, entry_count / rows],
            dimensions => dimensions,
        };
        if rows < 1 || columns < 1 || rows.checked_mul(columns) != Some(entry_count) {
            let message = format!(
                "cannot reshape {} to {} rows of {}",
                x.shape, requested_dimensions[0], requested_dimensions[1]
            );
            return Err(DiagnosticKind::Shape.with_message(message));
        }
        Ok(Value { shape: Shape::Matrix(rows as usize, columns as usize), ..x.clone() }
            .with_axes([None, None]))
    }

    /// Sorts `values` in ascending order of the constant `points`.
    pub(super) fn sort_by_points(&mut self, values: &Value, points: &Value) -> Result<Value> {
        let values = self.broadcast_to_shape(values, values.shape.broadcast(points.shape)?);
        let points = self.require_constant(points, "the points")?;
        let mut permutation = Vec::from_iter(0..points.len() as u32);
        permutation.sort_by(|&i, &j| points[i as usize].total_cmp(&points[j as usize]));
        let permutation = Arc::new(permutation);
        Ok(self.create_view(&values, values.shape, (1, permutation.len()), move |_, rank| {
            permutation[rank] as usize
        }))
    }
}

/// Resolves `index`, which counts from the end if it is negative. A slice bound (`is_bound`) may equal `len`.
fn wrap_index(index: i64, len: usize, is_bound: bool) -> Result<usize> {
    match usize::try_from(if index < 0 { index + len as i64 } else { index }) {
        Ok(resolved_index) if resolved_index < len + usize::from(is_bound) => Ok(resolved_index),
        _ => {
            let message = format!("the index {index} is out of range for a length of {len}");
            let error = DiagnosticKind::Shape.with_message(message);
            Err(if index == len as i64 { error.with_help("indexes start at 0") } else { error })
        }
    }
}
