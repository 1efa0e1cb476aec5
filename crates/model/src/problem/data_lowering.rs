//! Lowers a definition to a value, according to the form of its datum.

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::data::Datum;
use super::definition::Definition;
use crate::expr::{AxisLabels, Lowering, Scope, Shape, Value, ValueKind};

impl Definition {
    pub(super) fn lower(&self, lowering: &mut Lowering, scope: &dyn Scope) -> Result<Value> {
        self.lower_datum(&self.datum, lowering, scope).map_err(|error| self.annotate_error(error))
    }

    fn lower_datum(&self, datum: &Datum, lowering: &mut Lowering, scope: &dyn Scope) -> Result<Value> {
        match datum {
            Datum::Numbers(values, shape) => Ok(lowering.add_constant(values.clone(), *shape)),
            Datum::Labels { codes, levels } => {
                let codes = lowering.add_constant(codes.clone(), Shape::Vector(codes.len()));
                Ok(Value { kind: ValueKind::Labels(levels.clone()), ..codes })
            }
            Datum::Expression(expression) => lowering.lower_expression(expression, scope),
            Datum::Targets { by, .. } if by.is_empty() => {
                Err(DiagnosticKind::Shape.with_message("`by` is empty"))
            }
            Datum::Targets { by, rows, keeps_missing } => {
                let columns = by.iter().map(|column| lowering.lower_expression(column, scope));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                lowering.lower_targets(&columns, rows, *keeps_missing)
            }
            Datum::Mask(numbers) => match self.lower_datum(numbers, lowering, scope)? {
                scalar if scalar.shape == Shape::Scalar => Ok(scalar),
                array => lowering.coerce_to_predicate(&array),
            },
            Datum::NamedColumns(array, names) => {
                let array = self.lower_datum(array, lowering, scope)?;
                if array.shape.axes().last() != Some(&names.len()) {
                    let message = format!("there are {} names for {}", names.len(), array.shape);
                    return Err(DiagnosticKind::Shape.with_message(message));
                }
                Ok(array.with_axes([None, Some(AxisLabels::Names(names.clone()))]))
            }
            Datum::Sparse(matrix) => Ok(lowering.add_sparse_matrix(matrix.clone())),
            Datum::Lazy(lazy_array, shape) => {
                let (lazy_array, definition) = (lazy_array.clone(), self.clone());
                Ok(lowering.defer_constant(*shape, move || {
                    lazy_array.load_values().map_err(|error| definition.annotate_error(error))
                }))
            }
            Datum::File(_) => unreachable!("the builder opens every file"),
        }
    }
}
